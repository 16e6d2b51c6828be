"""Splits 3ET+ by subject, and writes the training samples and an untrained spiking pupil tracker.

python examples/eye_tracking/prepare.py event_data/train tracker
"""

import shutil
from pathlib import Path

import numpy as np
import torch
import typer
from torch import nn

from hapqc.events import load_recordings
from hapqc.train import LIF, EachStep, export

VALIDATION_SUBJECTS, TEST_SUBJECTS = {"2", "10"}, {"3", "6", "9"}
STEPS, SIZE, WINDOW_US = 4, (60, 80), 50_000
MAX_COUNT = 15
LAYERS = [(8, 2), (16, 2), (32, 2), (32, 1), (32, 1)]  # channels and stride
SAMPLE_LIMITS = {"train": 4600, "validation": 800}  # labels are 10 ms apart, so neighbours add little


def build_tracker() -> nn.Module:
    """Return a network from event counts to a heat map with a cell per 8x8 pixels."""
    layers, input_channels = [EachStep(nn.Hardtanh(0, MAX_COUNT))], 2
    for channels, stride in LAYERS:
        layers += [EachStep(nn.Conv2d(input_channels, channels, 3, stride, padding=1)), LIF(beta=0.5)]
        input_channels = channels
    return nn.Sequential(*layers, EachStep(nn.Conv2d(input_channels, 1, 3, padding=1)))


def split_subjects(recordings: Path, output_directory: Path) -> None:
    """Link each SUBJECT_TAKE directory of `recordings` into train, validation or test."""
    for take in sorted(recordings.glob("*_*/")):
        subject = take.name.split("_")[0]
        split = (
            "test"
            if subject in TEST_SUBJECTS
            else "validation"
            if subject in VALIDATION_SUBJECTS
            else "train"
        )
        (output_directory / split).mkdir(exist_ok=True)
        (output_directory / split / take.name).symlink_to(take.resolve())


def main(recordings: Path, output_directory: Path) -> None:
    if output_directory.exists():
        raise typer.BadParameter(f"{output_directory} exists; name a new directory")
    if not any(recordings.glob("*_*/label.txt")):
        raise typer.BadParameter(f"{recordings} has no SUBJECT_TAKE/label.txt; give 3ET+'s train directory")
    output_directory.mkdir(parents=True)
    split_subjects(recordings, output_directory)
    # Decompressing a sample takes longer than training this network on it, so the samples are binned once.
    for split, limit in SAMPLE_LIMITS.items():
        data = load_recordings(output_directory / split, STEPS, SIZE, WINDOW_US, limit)
        np.savez(output_directory / f"{split}.npz", input=data["input"][::-1], points=data["points"])
    # The heat map is the mean over all steps. With the newest frame first, every step has seen it.
    metadata = {"task": {"kind": "points"}, "window_us": WINDOW_US, "slice_order": "newest_first"}
    torch.manual_seed(0)
    example = torch.zeros(STEPS, 1, 2, *SIZE)
    export(build_tracker(), example, output_directory / "untrained.onnx", "uint16", metadata=metadata)
    shutil.copy(Path(__file__).with_name("hapqc.toml"), output_directory)


if __name__ == "__main__":
    typer.run(main)
