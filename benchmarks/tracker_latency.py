"""Simulates the pupil tracker on single samples, since its latency depends on their events.

python -m benchmarks.tracker_latency tracker/found/build tracker/test
"""

from pathlib import Path

import numpy as np
import typer

import hapqc
from examples.eye_tracking.prepare import SIZE, STEPS, WINDOW_US
from hapqc.events import load_recordings


def main(build: Path, recordings: Path, sample_count: int = 16) -> None:
    """Simulate `sample_count` evenly spaced samples, and the quarter as many with the most active pixels."""
    frames = load_recordings(recordings, STEPS, SIZE, WINDOW_US)["input"][::-1]
    active_counts = [np.count_nonzero(sample) for sample in frames.swapaxes(0, 1)]
    indices_by_group = {
        "evenly spaced": np.linspace(0, len(active_counts) - 1, sample_count).astype(int),
        "busiest": np.argsort(active_counts)[-max(sample_count // 4, 1) :],
    }
    for group, indices in indices_by_group.items():
        results = [hapqc.cosimulate(build, frames[:, [index]]) for index in indices]
        latencies = [result.latency_cycles for result in results]
        print(
            f"{len(indices)} {group} of {len(active_counts):,} samples: "
            f"{sum(result.mismatches for result in results)} mismatches, "
            f"median latency {np.median(latencies):,.0f} cycles, maximum {max(latencies):,}"
        )


if __name__ == "__main__":
    typer.run(main)
