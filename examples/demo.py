"""Compiles the example detector, streams a synthetic EVT2 recording through its RTL, and draws the boxes.

python examples/demo.py
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from hapqc.events.scenes import CLASSES, Scenes, make_scenes
from hapqc.events.synthetic import SENSOR_ZOOM, WINDOW_US, write_scene_recording
from hapqc.ir import Array

MODEL_PATH = Path(__file__).with_name("detector.onnx")
BUILD_DIRECTORY = Path("build")
CALIBRATION_SEED, TEST_SEED = 2, 3  # training and validation used 0 and 1
START_US = 1_000_000
ZOOM = 5
BOX_COLOURS = ("darkgreen", "darkorange")


def run_hapqc(*arguments: str | Path) -> None:
    print("\n$ hapqc", *arguments, flush=True)
    if status := subprocess.run([sys.executable, "-m", "hapqc", *arguments], check=False).returncode:
        sys.exit(status)


def save_scenes(name: str, scenes: Scenes) -> Path:
    path = BUILD_DIRECTORY / "scenes" / f"{name}.npz"
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, input=scenes.input, boxes=scenes.boxes)
    return path


def draw_detections(scenes: Scenes, detections: list[Array]) -> Image.Image:
    """Draw `scenes` in a row, with OFF events blue, ON events red, labels grey and `detections` by class."""
    off, on = np.minimum(scenes.input.sum(axis=0) / 6, 1).swapaxes(0, 1)
    colours = 255 * (1 - np.stack([off, np.maximum(off, on), on], axis=-1) * 0.8)
    colours[:, :, -1] = 0  # a line between scenes
    strip = np.hstack(list(colours.astype(np.uint8)))
    image = Image.fromarray(strip.repeat(ZOOM, axis=0).repeat(ZOOM, axis=1))
    canvas = ImageDraw.Draw(image)
    for index, (labels, detected) in enumerate(zip(scenes.boxes, detections, strict=True)):
        offset = np.array([index * colours.shape[2], 0])
        for box in (*labels[labels[:, 4] >= 0], *detected):
            corners = (np.concatenate([box[:2] + offset, box[:2] + box[2:4] + offset]) * ZOOM).tolist()
            if len(box) == 5:
                canvas.rectangle(corners, outline="grey")
            else:
                colour = BOX_COLOURS[int(box[4])]
                canvas.rectangle(corners, outline=colour, width=2)
                label = f"{CLASSES[int(box[4])]} {box[5]:.2f}"
                canvas.text(
                    (corners[0], max(corners[1] - 13, 0)), label, colour, stroke_width=2, stroke_fill="white"
                )
    return image


def read_detections(path: Path, scene_count: int) -> list[Array]:
    """Return the rows (left, top, width, height, class, score) of each scene in `path`, in scene pixels."""
    rows = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)
    scene_indices = (rows[:, 0] - START_US) // (3 * WINDOW_US) - 1
    detections = np.column_stack([rows[:, 3:] / SENSOR_ZOOM, rows[:, 1:3]])
    return [detections[scene_indices == index] for index in range(scene_count)]


def main() -> None:
    design, recording = BUILD_DIRECTORY / "detector", BUILD_DIRECTORY / "scenes" / "synthetic_evt2.raw"
    boxes, image = BUILD_DIRECTORY / "boxes.csv", BUILD_DIRECTORY / "demo.png"
    calibration = save_scenes("calibration", make_scenes(64, CALIBRATION_SEED))
    ports = ["--event-input", "evt2", "--sensor", "128x128", "--window-us", str(WINDOW_US), "--box-output"]
    run_hapqc("compile", MODEL_PATH, "-o", design, "--calib", calibration, *ports)
    run_hapqc("eval", design, "--data", save_scenes("test", make_scenes(500, TEST_SEED)))
    scenes = write_scene_recording(recording, 4, TEST_SEED, START_US)
    run_hapqc("cosim", design, "--input", recording, "-o", boxes)
    draw_detections(scenes, read_detections(boxes, len(scenes.boxes))).save(image)
    print(f"\nThe RTL's boxes are in {boxes}, and drawn over the synthetic events in {image}")


if __name__ == "__main__":
    main()
