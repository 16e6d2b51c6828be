import os
from contextlib import closing
from dataclasses import replace

import h5py
import numpy as np
import pytest

from benchmarks.networks import NetworkBuilder
from hapqc.events import RecordingOptions, load_recordings
from hapqc.frontends.onnx import write_onnx
from hapqc.loading.samples import load_with_data
from hapqc.options import Training
from hapqc.support.errors import InputError
from hapqc.train.batches import count_batch_samples, iterate_batches
from tests.events.support import to_events, write_csv, write_dat, write_npy

BOX = [("t", "u8"), *((name, "f4") for name in "xywh"), ("class_id", "u1")]
STEPS, SIZE, WINDOW_US = 3, (8, 10), 100
OPTIONS = RecordingOptions(sensor="24x20", crop="2,1,20,16")
AUGMENTED = Training(batch_size=5, flip="both", shift=0.2, zoom=1.5, data_workers=0)


def write_hdf5(path, rows):
    with h5py.File(path, "w") as file:
        file["events"] = to_events(rows)


WRITERS = {".dat": write_dat, ".h5": write_hdf5, ".npy": write_npy, ".csv": write_csv}


@pytest.fixture(autouse=True)
def stream_small_sets(monkeypatch):
    monkeypatch.setattr("hapqc.loading.recordings.MAX_CACHED_CELLS", 0)
    monkeypatch.setattr("hapqc.events.recording.CHUNK_SIZE", 64)


def write_directory(directory, suffix=".dat", seed=0, has_boxes=True):
    """Write recordings that are slightly out of order, have a gap, and cross the wrap of a 32-bit clock."""
    rng, start_us = np.random.default_rng(seed), 2**32 - 2000
    for name in "01":
        times = np.sort(np.r_[rng.integers(1500, size=200), rng.integers(2200, 4000, 200)])
        times += start_us + rng.integers(30, size=400)
        rows = np.column_stack([times, rng.integers((24, 20, 2), size=(400, 3))]).tolist()
        (directory / name).mkdir(parents=True)
        WRITERS[suffix](directory / name / f"a_td{suffix}", rows)
        if has_boxes:
            boxes = [(start_us + t, 4, 4, 9, 9, 0) for t in (2100, *rng.integers(4500, size=8))]
            np.save(directory / name / "a_bbox.npy", np.array(boxes, BOX))
    return directory


def load_dataset(directory, notes=None, indices=None):
    builder = NetworkBuilder(steps=STEPS, seed=0)
    graph = builder.build_graph(builder.add_conv(builder.add_input((2, *SIZE), name="x"), 6))
    (model := directory.with_suffix(".onnx")).write_bytes(write_onnx(graph))
    return load_with_data(model, directory, None, notes, WINDOW_US, recording=OPTIONS).to_dataset(indices)


def list_digests(*arguments, **options):
    return [batch.compute_digest() for batch in iterate_batches(*arguments, **options)]


@pytest.mark.parametrize("has_boxes", [True, False])
@pytest.mark.parametrize(("seed", "suffix"), list(enumerate(WRITERS)))
def test_streamed_samples_equal_those_binned_at_once(tmp_path, seed, suffix, has_boxes):
    directory = write_directory(tmp_path / "data", suffix, seed, has_boxes)
    expected = load_recordings(directory, STEPS, SIZE, WINDOW_US, recording=OPTIONS)["input"]
    data = load_dataset(directory, notes := [])
    assert data.is_cached == (suffix == ".csv" and has_boxes) == ("binned beforehand" in " ".join(notes))
    assert expected.any() and len(data) == expected.shape[1]
    for samples in (slice(None), *np.random.default_rng(seed).integers(len(data), size=(3, 4))):
        (actual,) = data.select_samples(samples).inputs.values()
        np.testing.assert_array_equal(actual, expected[:, samples])


def test_streamed_digest_depends_on_samples_but_not_on_caching(tmp_path, monkeypatch):
    directory = write_directory(tmp_path / "data")
    digest = load_dataset(directory).compute_digest()
    monkeypatch.setattr("hapqc.loading.recordings.MAX_CACHED_CELLS", 1 << 20)
    assert load_dataset(directory).compute_digest() == digest
    write_dat(directory / "1/a_td.dat", [(0, 5, 5, 1)])
    assert load_dataset(directory).compute_digest() != digest


def test_batches_depend_only_on_seed_and_update(tmp_path):
    data = load_dataset(write_directory(tmp_path / "data"), indices=np.arange(3, 16))
    digests = list_digests(data, AUGMENTED, range(8))
    assert len(set(digests)) == 8
    assert list_digests(data, replace(AUGMENTED, data_workers=2), range(2, 8)) == digests[2:]
    assert set(list_digests(data, replace(AUGMENTED, seed=1), range(8))).isdisjoint(digests)


@pytest.mark.parametrize("rank", [0, 1, 5])
def test_rank_gets_its_slice_of_each_batch(tmp_path, rank):
    data = load_dataset(write_directory(tmp_path / "data"))
    batches = list(iterate_batches(data, AUGMENTED, range(4)))
    assert [count_batch_samples(data, AUGMENTED, update) for update in range(4)] == list(map(len, batches))
    expected = [batch.select_samples(slice(rank, None, 6)).compute_digest() for batch in batches]
    assert list_digests(data, AUGMENTED, range(4), rank=rank, rank_count=6) == expected


def test_worker_reports_a_recording_that_changed(tmp_path):
    data = load_dataset(write_directory(tmp_path / "data"))
    os.truncate(tmp_path / "data/1/a_td.dat", 100)
    with (
        closing(iterate_batches(data, Training(data_workers=1), range(3))) as batches,
        pytest.raises(InputError, match="changed or removed while in use"),
    ):
        next(batches)
