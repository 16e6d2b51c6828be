"""Trains for one epoch on two synthetic Gen1-layout directories, one ten times as large as the other.

python -m benchmarks.streaming [--recordings N]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import typer

import hapqc
from benchmarks.networks import NetworkBuilder
from hapqc.frontends.onnx import write_onnx

SAMPLES_PER_RECORDING, EVENTS_PER_SAMPLE, SAMPLE_US = 80, 20_000, 50_000
TRAINING = hapqc.Training(epochs=1, batch_size=8, flip="horizontal", shift=0.1, zoom=1.2, data_workers=1)
BOX = [("t", "u8"), *((name, "f4") for name in "xywh"), ("class_id", "u1")]


def write_recordings(directory: Path, recording_count: int) -> None:
    """Write recordings of 304x240 in which each sample's events fill one box."""
    directory.mkdir()
    for index in range(recording_count):
        rng = np.random.default_rng(index)
        boxes = np.zeros(SAMPLES_PER_RECORDING, BOX)
        boxes["t"], boxes["w"], boxes["h"] = SAMPLE_US * np.arange(1, len(boxes) + 1), 100, 80
        boxes["x"], boxes["y"], boxes["class_id"] = rng.integers((200, 160, 2), size=(len(boxes), 3)).T
        t = np.sort(rng.integers(SAMPLE_US * len(boxes), size=EVENTS_PER_SAMPLE * len(boxes)))
        x, y, p = rng.integers((100, 80, 2), size=(len(t), 3)).T
        x, y = x + boxes["x"][t // SAMPLE_US].astype(int), y + boxes["y"][t // SAMPLE_US].astype(int)
        records = np.column_stack([t, x | y << 14 | p << 28]).astype("<u4")
        (directory / f"{index}_td.dat").write_bytes(b"% Height 240\n% Width 304\n\0\10" + records.tobytes())
        np.save(directory / f"{index}_bbox.npy", boxes)


def write_detector(path: Path) -> None:
    """Write a small detector for 3 steps of 2x256x320. Its short step makes the loader harder to hide."""
    builder = NetworkBuilder(steps=3, seed=0)
    x = builder.add_input((2, 256, 320))
    for channel_count in (8, 16, 32, 32):
        x = builder.add_neuron(builder.add_conv(x, channel_count, (3, 3), stride=(2, 2), pads=(1, 1, 1, 1)))
    path.write_bytes(write_onnx(builder.build_graph(builder.add_conv(x, 7, bias=0.1))))


def train_one_epoch(model: str, data: str) -> None:
    """Train, and print the seconds of the loop and of its waits for a batch."""
    from hapqc.train import batches, loop

    waits, steps = [], []

    def iterate_timed_batches(*arguments, **options):
        with closing(batches.iterate_batches(*arguments, **options)) as source:
            start = time.perf_counter()
            for batch in source:
                waits.append(time.perf_counter() - start)
                yield batch
                steps.append(time.perf_counter() - start)
                start = time.perf_counter()

    with patch.object(loop, "iterate_batches", iterate_timed_batches):
        hapqc.train_model(model, data, Path(data).with_suffix(".onnx"), training=TRAINING)
    # The first wait starts the worker, and the last step includes validation.
    print(json.dumps({"start": waits[0], "wait": sum(waits[1:-1]), "loop": sum(steps[1 : len(waits) - 1])}))


def measure_epoch(model: Path, data: Path) -> dict[str, float]:
    """Run `train_one_epoch` in a process, and poll its peak memory and its temporary files."""
    temporary_directory = data.with_suffix(".tmp")
    temporary_directory.mkdir()
    code = "import sys, benchmarks.streaming as s; s.train_one_epoch(*sys.argv[1:])"
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    process = subprocess.Popen(
        [sys.executable, "-c", code, model, data], env=environment, stdout=subprocess.PIPE
    )
    peak_mib_by_id, temporary_mib = {}, 0.0
    while process.poll() is None:
        with suppress(OSError, IndexError):  # a process or file ended meanwhile
            lists = Path(f"/proc/{process.pid}/task").glob("*/children")
            process_ids = [process.pid, *(int(x) for path in lists for x in path.read_text().split())]
            for process_id in process_ids:
                status = Path(f"/proc/{process_id}/status").read_text()
                peak_mib_by_id[process_id] = int(status.split("VmHWM:")[1].split()[0]) / 1024
            # Temporary files have no name, so they show only as descriptors.
            descriptors = [x for process_id in process_ids for x in Path(f"/proc/{process_id}/fd").iterdir()]
            files = [x for x in descriptors if x.readlink().is_relative_to(temporary_directory)]
            files += [x for x in temporary_directory.rglob("*") if x.is_file()]
            temporary_mib = max(temporary_mib, sum(x.stat().st_size for x in files) / 2**20)
        time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"training on {data} exited with status {process.returncode}")
    memory = {"main": peak_mib_by_id.pop(process.pid), "worker": max(peak_mib_by_id.values())}
    return json.loads(process.stdout.read()) | memory | {"temporary": temporary_mib}


def main(recordings: int = 2) -> None:
    print("| samples | peak MiB, training | peak MiB, worker | temporary MiB | worker start | waiting |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        write_detector(model := Path(directory, "detector.onnx"))
        for recording_count in (recordings, 10 * recordings):
            write_recordings(data := Path(directory, f"set{recording_count}"), recording_count)
            row = measure_epoch(model, data)
            print(
                f"| {recording_count * SAMPLES_PER_RECORDING:,} | {row['main']:.0f} | {row['worker']:.0f} | "
                f"{row['temporary']:.0f} | {row['start']:.1f} s | {row['wait'] / row['loop']:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
