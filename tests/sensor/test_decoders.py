from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from hapqc.backends.modules.definition import read_sources
from hapqc.cosim.execution import start_simulator
from hapqc.cosim.simulator import get_or_build_program
from hapqc.events import open_recording
from hapqc.events.words import WORD_BITS, read_words
from tests.events.support import write_dat, write_evt21
from tests.sensor.support import write_raw

RECORD = np.dtype([("t", ">u8"), ("x", ">u2"), ("y", ">u2"), ("p", "u1")])


@pytest.fixture(scope="module")
def program():
    sources = read_sources(["hapqc_event_decoder", "hapqc_vector_expander"])
    sources["testbench.v"] = Path(__file__).with_name("decoder_testbench.v").read_bytes()
    sources["harness.cpp"] = (files("hapqc.cosim") / "harness.cpp").read_bytes()
    return get_or_build_program(sources, cycle_count=1e6)


def assert_decoder_equals_reader(program, directory, event_format, paths, has_stalls):
    """Decode the recordings `paths` back to back. Return the cycles, the words and the events."""
    recordings = list(map(open_recording, paths))
    chunks = [np.concatenate(list(read_words(recording, event_format))) for recording in recordings]
    words = np.zeros(sum(map(len, chunks)), [("last", "u1"), ("word", ">u8")])
    words["word"] = np.concatenate(chunks)
    words["last"][np.cumsum(list(map(len, chunks))) - 1] = 1
    (directory / "rtl").mkdir()
    (directory / "rtl/in").write_text(words.tobytes().hex("\n", words.itemsize))
    options = {"input": "in", "output": "out", "format": list(WORD_BITS).index(event_format)}
    with start_simulator(program, directory, options | ({"stall": 1} if has_stalls else {})) as process:
        cycle_count = int(process.stdout.readline())
        assert "flushed\n" in process.stdout
    actual = np.frombuffer(bytes.fromhex((directory / "rtl/out").read_text()), RECORD)
    expected = np.concatenate([recording.read_all_events() for recording in recordings])
    assert len(actual) == len(expected) > 1000
    assert (actual["t"] == expected["t"] % 2**40).all()
    assert (actual["y"] == expected["y"]).all() and (actual["p"] == expected["p"]).all()
    limit = 2**14 if event_format == "aer" else 2048  # past the last column, EVT3 vectors stop advancing
    assert (actual["x"].clip(0, limit) == expected["x"].clip(0, limit)).all()
    return cycle_count, len(words), len(actual)


def generate_words(rng, event_format):
    """Return random words of every type, whose time high bits wrap, step back, repeat and jump."""
    high_bits = 12 if event_format == "evt3" else 28
    period, count = 1 << high_bits, 3000
    types = rng.choice([0, 0, 1, 2, 3, 4, 5, 6, 8, 10, 14, 15], count)
    payloads = rng.integers(period, size=count)
    boundaries = [period // 2 + n for n in (-1, 0, 1)] + [-period // 256 + n for n in (-1, 0, 1)]
    steps = rng.choice([0, 0, 1, 1, -1, period // 3, period // 7, *boundaries], np.sum(types == 8))
    payloads[types == 8] = np.cumsum(steps) % period
    words = (types << high_bits | payloads).astype(np.uint64)
    if event_format == "evt21":
        masks = np.bitwise_and.reduce(rng.integers(2**32, size=(4, count), dtype=np.uint64))
        words = words << 32 | masks
    return words.astype(f"<u{WORD_BITS[event_format] // 8}")


@pytest.mark.parametrize("event_format", ["evt2", "evt21", "evt3"])
def test_decoder_equals_reader_on_random_words(program, tmp_path, event_format):
    rng = np.random.default_rng(1)
    paths = [
        write_raw(tmp_path / f"{n}.raw", event_format, generate_words(rng, event_format)) for n in range(12)
    ]
    assert_decoder_equals_reader(program, tmp_path, event_format, paths, has_stalls=True)


def test_aer_decoder_equals_reader_across_wraps(program, tmp_path):
    rng = np.random.default_rng(2)
    times = np.cumsum(rng.choice([0, 1, -3, 2**30], 2000)) + 100
    rows = np.column_stack([times, *rng.integers(2**14, size=(2, 2000)), times % 2]).tolist()
    paths = [write_dat(tmp_path / "a.dat", rows), write_dat(tmp_path / "b.dat", rows[:50])]
    assert_decoder_equals_reader(program, tmp_path, "aer", paths, has_stalls=True)


def test_evt21_words_of_legacy_file_are_swapped(program, tmp_path):
    rows = [(t, t % 640, t % 480, t % 2) for t in range(1500)]
    assert_decoder_equals_reader(
        program, tmp_path, "evt21", [write_evt21(tmp_path / "a.raw", rows, "legacy")], False
    )


@pytest.mark.parametrize(
    ("name", "event_format"),
    [
        ("events/sparklers_evt2.raw", "evt2"),
        ("events/pedestrians_evt3.raw", "evt3"),
        ("automotive/traffic.raw", "evt2"),
    ],
)
def test_decoder_equals_reader_on_camera_file(program, tmp_path, test_data, name, event_format):
    cycle_count, word_count, event_count = assert_decoder_equals_reader(
        program, tmp_path, event_format, [test_data / name], has_stalls=False
    )
    assert cycle_count < word_count + 10 + event_count * (event_format == "evt3")
