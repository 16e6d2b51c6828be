"""Draws samples with their boxes, and writes them picture by picture as a GIF or an MP4 file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image, ImageColor, ImageDraw

from hapqc.events.framing import Framing
from hapqc.ir import Array
from hapqc.support.errors import ToolError
from hapqc.support.files import open_atomic

VIDEO_SUFFIXES = (".gif", ".mp4")
_MIN_SIDE = 320  # pixels; a smaller input is enlarged
_MIN_PICTURE_MS, _MAX_PICTURE_MS = 20, 1000  # players slow down a GIF with shorter pictures
_EVENT_COLOURS = ("white", "#7fa8e8", "#f08f8f", "#9a7fb8")  # none, OFF, ON, both
_BOX_COLOURS = ("darkgreen", "darkorange", "black", "deeppink", "darkcyan", "saddlebrown")
_PALETTE = [value for name in _EVENT_COLOURS + _BOX_COLOURS for value in ImageColor.getrgb(name)]

_PictureWriter = Callable[[Image.Image], None]


@contextmanager
def open_video(path: Path, framing: Framing, class_names: object) -> Iterator[Callable[[Array, Array], None]]:
    """Yield a function that appends a sample's frames and detections to `path`.

    The video plays in real time, if a sample lasts from 20 ms to 1 s.
    """
    names = dict(enumerate(class_names)) if isinstance(class_names, list | tuple) else {}
    duration_ms = min(max(round(framing.stride * framing.window_us / 1000), _MIN_PICTURE_MS), _MAX_PICTURE_MS)
    open_writer = _open_gif if path.suffix == ".gif" else _open_mp4
    with open_atomic(path) as file, open_writer(file, duration_ms) as write_picture:
        yield lambda frames, detections: write_picture(_draw_sample(frames, detections, framing, names))


def _draw_sample(frames: Array, detections: Array, framing: Framing, names: dict[int, object]) -> Image.Image:
    off, on = frames.reshape(-1, 2, *framing.size).any(axis=0)
    zoom = -(-_MIN_SIDE // max(framing.size))
    indices = (off + 2 * on).astype(np.uint8).repeat(zoom, axis=0).repeat(zoom, axis=1)
    image = Image.fromarray(
        np.pad(indices, [(0, side % 2) for side in indices.shape])
    )  # MP4 needs even sides
    image.putpalette(_PALETTE)
    canvas, factor = ImageDraw.Draw(image), float(zoom * framing.scale)
    for left, top, width, height, class_index, score in detections[::-1].tolist():
        x, y = (left - framing.crop.left) * factor, (top - framing.crop.top) * factor
        colour = len(_EVENT_COLOURS) + int(class_index) % len(_BOX_COLOURS)
        corners = np.clip([x, y, x + abs(width) * factor, y + abs(height) * factor], -9, max(image.size) + 9)
        canvas.rectangle(corners.tolist(), outline=colour, width=2)
        label = f"{names.get(int(class_index), int(class_index))} {score:.2f}"
        canvas.text(
            (max(corners[0], 3), max(corners[1] - 13, 2)), label, colour, stroke_width=1, stroke_fill=0
        )
    return image


@contextmanager
def _open_gif(file: BinaryIO, duration_ms: int) -> Iterator[_PictureWriter]:
    """Write the blocks of a GIF one by one, since `Image.save` holds every picture in memory."""

    def write_picture(image: Image.Image) -> None:
        if not file.tell():
            file.writelines(GifImagePlugin.getheader(image, info={"loop": 0, "optimize": False})[0])
        file.writelines(GifImagePlugin.getdata(image, duration=duration_ms))

    yield write_picture
    file.write(b";")


@contextmanager
def _open_mp4(file: BinaryIO, duration_ms: int) -> Iterator[_PictureWriter]:
    try:
        import av
    except ImportError:
        raise ToolError("an .mp4 video needs PyAV; run `pip install av`, or name a .gif") from None
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", Fraction(1000, duration_ms))

        def write_picture(image: Image.Image) -> None:
            if not stream.cctx.is_open:
                stream.cctx.width, stream.cctx.height = image.size
            container.mux(stream.encode(av.VideoFrame.from_image(image)))

        yield write_picture
        container.mux(stream.encode())
