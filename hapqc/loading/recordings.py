"""Bins recordings into the frames that a model takes: their number, size, layout and order."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hapqc.detection_options import DetectionOptions
from hapqc.events.classes import Classes
from hapqc.events.directories import load_recording_set
from hapqc.events.frame_source import MAX_CACHED_CELLS, FrameSource
from hapqc.events.options import RecordingOptions
from hapqc.events.recording import Size
from hapqc.interpreter.host import Session
from hapqc.interpreter.ports import get_model_inputs
from hapqc.ir import Array, Graph, Port
from hapqc.ir.layouts import from_axes
from hapqc.support.errors import InputError

_log = logging.getLogger(__name__)

# Candidates for the axes other than B, most likely first, for an input that only the prologue reads.
_HOST_AXES_BY_RANK = {
    1: ["F"],
    2: ["T,F"],
    3: ["C,H,W", "H,W,C"],
    4: ["T,C,H,W", "T,H,W,C", "C,T,H,W", "C,H,W,T"],
}


class FrameInput(NamedTuple):
    """The input of a model, as frames."""

    name: str
    layout: str
    frame_count: int
    frame_shape: tuple[int, ...]  # (C, H, W)
    host_shape: tuple[int, ...] = ()  # of one batch of the prologue, with the unit axes that `layout` omits
    unit_axes: tuple[int, ...] = ()

    @property
    def size(self) -> Size | None:
        return (self.frame_shape[1], self.frame_shape[2]) if self.frame_shape[0] == 2 else None

    @property
    def time_axis(self) -> int | None:
        axes = self.layout.split(",")
        for index in self.unit_axes:
            axes.insert(index, "1")
        return axes.index("T") if "T" in axes else None

    def is_newest_first(self, graph: Graph) -> bool:
        from hapqc.loading.slice_order import is_newest_first

        return is_newest_first(graph, self.time_axis, self.host_shape)

    def arrange_frames(self, frames: Array) -> Array:
        """Convert `frames`, [T, B, C, H, W], to the model's own input."""
        arranged = from_axes(frames.reshape(*frames.shape[:2], *self.frame_shape), self.layout)
        return np.expand_dims(arranged, self.unit_axes)


@dataclass(frozen=True, eq=False)
class ModelFrames:
    """The frames of recordings, and their conversion to the input of a model."""

    source: FrameSource
    frame_input: FrameInput
    is_binary: bool
    is_newest_first: bool

    def read_frames(self, indices: Array) -> Array:
        """Return [T, B, 2, H, W] for the samples at `indices`, in the model's representation and order."""
        frames = self.source.read_frames(indices)
        frames = np.minimum(frames, 1) if self.is_binary else frames
        return frames[::-1] if self.is_newest_first else frames


class RecordingData(NamedTuple):
    frames: ModelFrames
    targets: dict[str, Array]
    metadata: dict[str, object]  # for the model to store, so that later commands load recordings identically


def load_model_frames(
    graph: Graph,
    path: Path,
    options: RecordingOptions,
    *,
    has_open_steps: bool,
    window_us: int | None,
    limit: int | None,
    needs_labels: bool,
    notes: list[str],
) -> RecordingData:
    """Load the recordings at `path` for `graph`. With `has_open_steps`, they determine the frame count."""
    frame_input = describe_frame_input(graph)
    is_open = has_open_steps and "T" in frame_input.layout and frame_input.frame_count == graph.steps
    if has_open_steps and not is_open:
        raise InputError(f"the recordings in {path} do not determine the model's step count; give --steps T")
    detection = DetectionOptions.from_metadata(graph.metadata)
    if detection.representation == "time-surface" or detection.scale:
        raise InputError(
            f"the model stores {f'--scale {detection.scale}' if detection.scale else 'time surfaces'}, and "
            f"{path} would be loaded as counts scaled to fit; use `hapqc detect`, or give the samples as a "
            ".npz"
        )
    if window_us is None and type(stored := graph.metadata.get("window_us")) is int:
        window_us = stored
    if options.crop is None and isinstance(stored := graph.metadata.get("crop"), str):
        options = replace(options, crop=stored)
        notes.append(f"recordings are cropped to {stored}, which the model stores; --crop overrides it")
    _log.info("reading the recordings in %s", path)
    frames, targets, class_names = load_recording_set(
        path,
        None if is_open else frame_input.frame_count,
        frame_input.size,
        window_us,
        limit,
        notes,
        options,
        _get_classes(graph) if needs_labels else None,
        MAX_CACHED_CELLS,
    )
    if frame_input.frame_shape not in (frames.shape[2:], (math.prod(frames.shape[2:]), 1, 1)):
        raise InputError(
            f"the recordings in {path} do not match the model: their frames are {list(frames.shape[2:])}, "
            f"and it takes {list(frame_input.frame_shape)}; --sensor WxH or --crop sets their size"
        )
    if "B" not in frame_input.layout and frames.shape[1] > 1:
        raise InputError(
            f"{path} holds {frames.shape[1]} samples, but the model's input ({frame_input.layout}) has no "
            "batch axis; give one recording, or export the model with a batch axis"
        )
    if is_newest_first := frame_input.is_newest_first(graph):
        notes.append("the model takes its slices newest first")
    crop = options.parse_crop()
    metadata = {"class_names": class_names and list(class_names), "crop": crop and str(crop)}
    return RecordingData(
        ModelFrames(frames, frame_input, detection.representation == "binary", is_newest_first),
        targets,
        {key: value for key, value in metadata.items() if value},
    )


def _get_classes(graph: Graph) -> Classes | None:
    """Return the classes of `graph`, or None if it is not a classifier and subdirectories are not classes."""
    from hapqc.metrics.tasks import count_classes

    names, count = graph.metadata.get("class_names"), count_classes(graph)
    if count is None or names is None:
        return Classes(count) if count else None
    is_text_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if not is_text_list or not len(set(names)) == len(names) <= count:
        raise InputError(
            f"the model's `class_names` is {names!r}; it must be a list of at most {count} distinct strings"
        )
    return Classes(count, tuple(names))


def describe_frame_input(graph: Graph) -> FrameInput:
    port, *other_ports = get_model_inputs(graph)
    if other_ports:
        raise InputError(
            f"recordings feed one input, but the model has {len(other_ports) + 1}; "
            "give a .npz with a key for each"
        )
    if isinstance(port, Port):
        tensor_type = graph.types[port.value]
        return FrameInput(port.name, port.layout, graph.steps if tensor_type.timed else 1, tensor_type.shape)
    assert graph.prologue
    declared = Session(graph.prologue.model, optimise=False).inputs[port.name].shape
    axes = port.layout.split(",")
    # Only the batch axis of a host part is symbolic.
    shape = tuple(
        size if isinstance(size, int) else graph.steps if "T" in axis else 1
        for size, axis in zip(declared, axes, strict=True)
    )
    batch_index = next(index for index, axis in enumerate(axes) if "B" in axis)
    unit_axes = [index for index, size in enumerate(shape) if size == 1 and index != batch_index]
    unit_axes = unit_axes[: max(len(shape) - 5, 0)]  # as in [B, 1, slices, C, H, W]
    kept_axes = [index for index in range(len(shape)) if index not in unit_axes]
    position = kept_axes.index(batch_index)
    candidates = [candidate.split(",") for candidate in _HOST_AXES_BY_RANK.get(len(kept_axes) - 1, [])]
    layouts = [[axes[index] for index in kept_axes]]
    layouts += [[*candidate[:position], axes[batch_index], *candidate[position:]] for candidate in candidates]
    for layout in layouts:
        sizes = dict(zip(layout, (shape[index] for index in kept_axes), strict=True))
        is_merged = "*" in axes[batch_index]
        frame_count = graph.steps if is_merged else sizes.get("T", 1)
        is_image = sizes.get("C") == 2 and {"H", "W"} <= sizes.keys()
        if "X" not in sizes and not (is_merged and "T" in sizes) and (is_image or "F" in sizes):
            frame_shape = (2, sizes["H"], sizes["W"]) if is_image else (sizes["F"], 1, 1)
            return FrameInput(port.name, ",".join(layout), frame_count, frame_shape, shape, tuple(unit_axes))
    raise InputError(
        f'the input "{port.name}" has the shape {declared}, which is not frames of two polarities such as '
        "[B, slices, 2, H, W]; give the samples as a .npz"
    )
