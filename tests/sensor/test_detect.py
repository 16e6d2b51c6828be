from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import hapqc
from hapqc.events import Recording, open_recording
from hapqc.events.framing import Framing
from hapqc.events.sample_stream import SampleStream
from hapqc.events.scenes import make_scenes
from hapqc.events.synthetic import write_scene_recording
from hapqc.metrics import detect
from hapqc.metrics.anchor_head import decode_anchor_maps
from tests.cli.support import ROOT
from tests.events.support import to_events, write_csv
from tests.sensor.support import generate_events, read_boxes, write_model

DETECTOR = ROOT / "examples/detector.onnx"


def collect_samples(chunks, frame_count, frame_shape, sensor=(8, 8), **metadata):
    recording = Recording(ROOT / "memory", "test", lambda: iter(chunks), sensor)
    return list(SampleStream(recording, Framing.from_metadata(metadata, sensor, frame_count, frame_shape)))


@pytest.mark.parametrize("seed", range(20))
def test_samples_equal_direct_counts_in_any_event_order(seed):
    rng = np.random.default_rng(seed)
    frame_count, stride, window_us = map(int, rng.integers(1, (4, 5, 300)))
    events = generate_events(200, 8, 8, 12345, 2000, seed)
    events = rng.permutation(events) if seed % 2 else events
    metadata = {"window_us": window_us, "stride": stride, "crop": "1,2,6,6"}
    samples = collect_samples(np.array_split(events, 7), frame_count, (2, 4, 4), **metadata)
    kept = events[(events["x"] >= 1) & (events["x"] < 7) & (events["y"] >= 2)]
    indices = (kept["t"] - kept["t"].min()) // window_us
    expected = np.zeros((indices.max() + 9, 2, 4, 4))
    np.add.at(expected, (indices, kept["p"], (kept["y"] - 2) * 2 // 3, (kept["x"] - 1) * 2 // 3), 1)
    for index, sample in enumerate(samples):
        assert (sample.frames == expected[index * stride :][:frame_count]).all()
        assert sample.end_us == kept["t"].min() + (index * stride + frame_count) * window_us
    last_start = (len(samples) - 1) * stride
    assert last_start <= indices.max() < last_start + max(frame_count, stride)


def test_samples_are_generated_before_the_recording_is_read_twice():
    read_counts = []

    def decode_chunks():
        for index in range(1000):
            read_counts.append(index)
            yield to_events([(100 * index, 0, 0, 0)])

    framing = Framing.from_metadata({"window_us": 100}, (8, 8), 2, (2, 8, 8))
    next(iter(SampleStream(Recording(ROOT / "memory", "test", decode_chunks, (8, 8)), framing)))
    assert len(read_counts) == 1000 + 2


def test_time_surface_holds_last_event_of_each_slice():
    events = to_events([(100, 0, 0, 0), (110, 1, 0, 1), (130, 1, 0, 1), (160, 1, 0, 1)])
    (sample,) = collect_samples([events], 1, (4, 8, 8), window_us=100, representation="time-surface")
    assert (
        sample.frames[0, :, 0, 1] == pytest.approx([0, 0.6, 0, 0.2]) and np.count_nonzero(sample.frames) == 2
    )


def test_time_surfaces_equal_reference_frames(test_data):
    expected = np.load(test_data / "automotive/frames.npz")["input"][0]
    recording = open_recording(test_data / "automotive/traffic.raw")
    metadata = {"window_us": 50_000, "representation": "time-surface"}
    stream = SampleStream(recording, Framing.from_metadata(metadata, recording.size, 1, (6, 360, 640)))
    for index, sample in zip(range(24), stream, strict=False):
        assert index < 16 or abs(sample.frames[0] - expected[index - 16]).max() < 0.004  # stored in 8 bits


def test_anchor_head_decodes_offsets_and_softmax():
    options = hapqc.DetectionOptions(anchor_size=10, anchor_shapes="1:1,4:2", anchor_variances="0.5:2")
    fine, coarse = np.zeros((1, 14, 2, 4)), np.zeros((1, 14, 1, 2))
    coarse[0, 4:8, 0, 1], coarse[0, 11:, 0, 1] = (1, -1, np.log(3) / 2, 0), np.log([1, 2, 5])
    predictions = decode_anchor_maps({"coarse": coarse, "fine": fine}, (16, 32), options)[0]
    assert predictions[0] == pytest.approx([4, 4, 10, 10, 1, 1 / 3, 1 / 3])
    assert predictions[-1] == pytest.approx([24 + 40, 8 - 10, 240, 20, 1, 2 / 8, 5 / 8])


def test_detect_equals_boxes_of_the_scenes_own_frames(cli, tmp_path):
    write_scene_recording("scenes.raw", 3, seed=5, start_us=500)
    arguments = ["detect", DETECTOR, "scenes.raw", "--window-us", 10_000, "-o", "boxes.csv", "--video"]
    assert cli.json(*arguments, "boxes.gif")["samples"] == 3
    outputs = hapqc.run(DETECTOR, make_scenes(3, 5).input).outputs
    expected = [
        [500 + 30_000 * (index + 1), *row[4:], *2 * row[:4]]
        for index, rows in enumerate(detect(hapqc.load_graph(DETECTOR), outputs, 0.3))
        for row in rows
    ]
    np.testing.assert_allclose(read_boxes(tmp_path / "boxes.csv"), expected, atol=0.006)
    with Image.open("boxes.gif") as video:
        assert video.n_frames == 3 and video.info["duration"] == 30
        assert {(0, 100, 0), (255, 140, 0)} & {colour for _, colour in video.convert("RGB").getcolors()}
    cli(*arguments, "boxes.mp4")
    with av.open("boxes.mp4") as container:
        assert len(list(container.decode(video=0))) == 3


def test_classifier_gives_one_class_per_sample(cli, tmp_path):
    events = generate_events(60, 4, 4, 0, 1200)
    write_csv(tmp_path / "events.csv", events.tolist())
    cli(
        "detect",
        "net.onnx",
        "events.csv",
        "--window-us",
        100,
        "--representation",
        "binary",
        "-o",
        "boxes.csv",
    )
    samples = collect_samples([events], 4, (2, 4, 4), (4, 4), window_us=100, representation="binary")
    (spikes,) = hapqc.run("net.onnx", np.stack([sample.frames for sample in samples], 1)).outputs.values()
    rows = read_boxes(tmp_path / "boxes.csv")
    assert (rows[:, 1] == spikes.mean(axis=0).reshape(len(rows), -1).argmax(axis=1)).all()
    assert (rows[:, 3:] == (0, 0, 4, 4)).all() and rows[:, 2].max() > 0


def test_detect_keeps_state_between_samples(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("hapqc.loading.recording_detector._MAX_BATCH_ELEMENTS", 1)
    events = generate_events(1500, 4, 4, 0, 30_000)
    write_csv(tmp_path / "events.csv", events.tolist())
    frames = np.stack(
        [sample.frames for sample in collect_samples([events], 4, (2, 4, 4), (4, 4), window_us=100)], 1
    )
    cli("detect", "net.onnx", "events.csv", "--window-us", 100, "--keep-state", "-o", "boxes.csv")
    scores = [
        next(iter(hapqc.run("net.onnx", frames, options=options).outputs.values()))
        .mean(axis=0)
        .max(axis=(1, 2, 3))
        for options in (hapqc.ModelOptions(keep_state=True), None)
    ]
    assert read_boxes(tmp_path / "boxes.csv")[:, 2].tolist() == scores[0].tolist() != scores[1].tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give --window-us N"),
        ("--window-us 0", "from 1 to"),
        ("--window-us 9 --scale 1", "give at most 1/2"),
        ("--window-us 9 --scale 1,5", "such as 0.5 or 1/3"),
        ("--window-us 9 --keep-state --stride 1", "--stride must be 4"),
        ("--window-us 9 --crop 0,0,2,2", "no events within the region 0,0,2,2"),
        ("--window-us 1", "check --window-us and --time-unit"),
        ("--window-us 9 -o events.csv", "is an input of this command"),
        ("--window-us 9 --video a.avi", ".gif or .mp4"),
    ],
)
def test_detect_rejects_invalid_options(cli, tmp_path, arguments, message):
    write_csv(tmp_path / "events.csv", [(0, 7, 7, 1), (2 * 10**8, 5, 5, 0)])
    assert message in cli("detect", "net.onnx", "events.csv", *arguments.split(), status=2)


def test_detect_requires_representation_and_head_where_ambiguous(cli, tmp_path):
    write_model(tmp_path / "slices.ir", (6, 8, 8), 1, [(48, 2)])
    write_csv(tmp_path / "events.csv", generate_events(50, 8, 8, 0, 90).tolist())
    arguments = ["detect", "slices.ir", "events.csv", "--window-us", 100, "-o", "boxes.csv"]
    assert "give --representation" in cli(*arguments, status=2)
    assert "give --head" in cli(*arguments, "--representation", "time-surface", status=2)
    assert not (tmp_path / "boxes.csv").exists()
    assert cli.json(*arguments, "--representation", "time-surface", "--head", "anchors")["boxes"]


def test_options_round_trip_through_metadata():
    options = hapqc.DetectionOptions(scale=" 1 / 3", stride=2, head="anchors", min_score=0.5)
    assert hapqc.DetectionOptions.from_metadata(options.update_metadata({})) == options
    assert options.parse_scale() == Fraction(1, 3)
    with pytest.raises(hapqc.InputError, match="stride"):
        hapqc.DetectionOptions.from_metadata({"stride": "2"})
