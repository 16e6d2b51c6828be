import shutil

import numpy as np
import pytest

import hapqc
from hapqc.artifacts.reader import open_build
from hapqc.cosim.execution import start_simulator
from hapqc.cosim.sensor import SensorSimulation
from hapqc.cosim.simulator import get_or_build_testbench
from hapqc.cosim.testbench import Testbench as CoreTestbench
from hapqc.cosim.words import from_hex
from hapqc.events.scenes import make_scenes
from hapqc.events.synthetic import write_scene_recording
from hapqc.events.words import encode_evt2
from hapqc.loading.sensor_streams import SensorStreams
from hapqc.metrics import compute_mean_average_precision
from hapqc.support.tools import run_tool
from tests.cli.support import ROOT
from tests.events.support import write_csv, write_evt3, write_evt21
from tests.sensor.support import generate_events, read_boxes, write_model, write_raw

YOLOX_TASK = {"task": {"decoded": False, "logits": True}}


def compile_model(model, sensor="8x8", crop=None, window_us=1000, **arguments):
    recording = hapqc.RecordingOptions(sensor=sensor, crop=crop)
    result = hapqc.compile(
        model, model.with_suffix(""), window_us=window_us, recording=recording, **arguments
    )
    arguments = ["--lint-only", "-Wall", "-f", "files.f", "--top-module", result.report["top"]]
    run_tool("verilator", arguments, result.folder / "rtl")
    return result.folder


def assert_cosim_equals_detect(directory, recording):
    actual, expected = directory.parent / "rtl.csv", directory.parent / "software.csv"
    result = hapqc.cosimulate(directory, recording, actual, stall=0.4)
    assert result.passed and result.mismatches == 0, result.first_mismatch
    hapqc.detect_boxes(directory, recording, expected)
    assert actual.read_bytes() == expected.read_bytes()
    return read_boxes(actual)


def simulate_identity(directory, recording, **arguments):
    """Return the log and the RTL's frames, [T, B, C, H, W], from a build whose core is an identity."""
    build, work_directory = open_build(directory), recording.parent
    streams, testbench = SensorStreams(build), CoreTestbench(directory)
    simulation = SensorSimulation(build, streams, recording, work_directory)
    log = simulation.run_design(seed=1, **arguments)
    (port,) = testbench.streams["outputs"]
    values = from_hex((work_directory / "m_axis.out").read_text(), port, testbench.is_time_innermost)
    return log, np.rint(values * streams.graph.types[port["value"]].scales[:, None, None])


def count_events(events, shape, window_us):
    """Return [T, B, 2, H, W] counts of `shape`, with frames from the first of `events`."""
    samples, steps = np.divmod((events["t"] - events["t"][0]) // window_us, shape[0])
    counts = np.zeros(shape)
    np.add.at(counts, (steps, samples, events["p"], events["y"], events["x"]), 1)
    return counts


def test_example_detector_gives_boxes_from_evt2_words(cli, tmp_path):
    np.savez("scenes.npz", input=make_scenes(8, 2).input)
    scenes = write_scene_recording("scenes.raw", 3, seed=5, start_us=2**34 - 45_000)  # the clock wraps
    ports = ["--event-input", "evt2", "--sensor", "128x128", "--window-us", 10_000, "--box-output"]
    report = cli.json(
        "compile", ROOT / "examples/detector.onnx", "-o", "rtl", "--calib", "scenes.npz", *ports
    )
    stages = [*report["layers"], report["event_input"], report["box_output"]]
    assert report["estimate"]["lut"] == pytest.approx(
        sum(stage["estimate"]["lut"] for stage in stages), abs=5
    )
    assert (
        cli.json("cosim", "rtl", "--input", "scenes.raw", "-o", "rtl.csv", "--stall", 0.3)["mismatches"] == 0
    )
    cli("detect", "rtl", "scenes.raw", "-o", "software.csv")
    assert (tmp_path / "rtl.csv").read_bytes() == (tmp_path / "software.csv").read_bytes()
    rows = read_boxes(tmp_path / "rtl.csv")
    times = 2**34 - 45_000 + 30_000 * np.arange(1, 4)
    detections = [np.column_stack([rows[:, 3:] / 2, rows[:, 1:3]])[rows[:, 0] == t] for t in times]
    assert compute_mean_average_precision(detections, scenes.boxes)["map50"] > 0.8


@pytest.fixture(scope="module")
def identity_build(tmp_path_factory):
    model = write_model(
        tmp_path_factory.mktemp("identity") / "net.ir", (2, 8, 8), 3, [], "uint8", is_averaged=False
    )
    return compile_model(model, event_input="evt2", target=hapqc.Target(time_order="outer"))


def test_event_input_counts_events_and_closes_empty_samples(identity_build, tmp_path):
    events = generate_events(3000, 8, 8, 5000, 20_000)
    words = np.append(encode_evt2(events), np.uint32(8 << 28 | 33_000 >> 6))
    log, frames = simulate_identity(identity_build, write_raw(tmp_path / "a.raw", "evt2", words), stall=0.5)
    assert (frames == count_events(events, (3, 10, 2, 8, 8), 1000)).all()
    assert log.end_times_us == [events["t"][0] + 3000 * n for n in range(1, 11)]
    assert not any(log.status.values())


def test_event_input_takes_one_word_per_cycle(identity_build, tmp_path):
    words = encode_evt2(generate_events(20_000, 8, 8, 0, 9000))
    log, _ = simulate_identity(identity_build, write_raw(tmp_path / "a.raw", "evt2", words), stall=0)
    assert log.cycles_by_event["end s_axis"][0] - log.cycles_by_event["start s_axis"][0] + 1 == len(words)


def test_event_input_counts_dropped_events_and_keeps_the_rest_in_their_frames(identity_build, tmp_path):
    events = generate_events(2000, 8, 8, 0, 600_000)
    recording = write_raw(tmp_path / "a.raw", "evt2", encode_evt2(events))
    log, frames = simulate_identity(identity_build, recording, stall=0, drop=True)
    assert 0 < log.status["lost_event_count"] == len(events) - frames.sum()
    assert (frames <= count_events(events, frames.shape, 1000)).all()


def test_event_input_flags_saturated_and_late_events(identity_build, tmp_path):
    events = generate_events(400, 8, 8, 0, 1000)
    events["x"], events["y"], events["p"] = 1, 2, 1
    events["t"][-2:] = 2500, 1500
    log, frames = simulate_identity(
        identity_build, write_raw(tmp_path / "a.raw", "evt2", encode_evt2(events)), stall=0
    )
    assert frames[:, 0, 1, 2, 1].tolist() == [255, 0, 2]
    assert log.status == {"lost_event_count": 0, "count_saturated": 1, "out_of_range": 0, "late_event": 1}
    notes = " ".join(hapqc.cosimulate(identity_build, tmp_path / "a.raw").notes)
    assert "1 events of a.raw are out of order" in notes and "1 values of the frames exceed" in notes


def test_cosim_reports_a_damaged_address_table(identity_build, tmp_path):
    directory = shutil.copytree(identity_build, tmp_path / "build")
    table = directory / "rtl/event_input_column.mem"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[::-1]))
    recording = write_raw(tmp_path / "a.raw", "evt2", encode_evt2(generate_events(50, 8, 8, 0, 2000)))
    result = hapqc.cosimulate(directory, recording)
    assert not result.passed and result.mismatches and "of m_axis: expected" in result.first_mismatch


def test_separate_maps_of_two_levels_give_boxes_from_cropped_evt3(tmp_path):
    maps = [(3, 4), (4, 2), (4, 4), (1, 2), (1, 4), (3, 2)]
    model = write_model(tmp_path / "net.ir", (2, 8, 12), 2, maps, metadata=YOLOX_TASK)
    directory = compile_model(model, "40x30", "3,5,31,17", 3333, event_input="evt3", box_output=True)
    events = generate_events(1500, 42, 30, 2**24 - 9000, 50_000)  # wraps, and has events outside the sensor
    recording = write_evt3(tmp_path / "a.raw", events.tolist())
    recording.write_bytes(b"% geometry 40x30\n" + recording.read_bytes())
    rows = assert_cosim_equals_detect(directory, recording)
    assert set(rows[:, 1]) == {0, 1, 2} and len(set(rows[:, 0])) > 4


def test_patched_input_gives_boxes_from_evt21(tmp_path):
    model = write_model(tmp_path / "net.ir", (2, 16, 16), 2, [(7, 4)], metadata=YOLOX_TASK)
    target = hapqc.Target(target_cycles=150)
    directory = compile_model(model, "48x48", event_input="evt21", box_output=True, target=target)
    assert open_build(directory).report["ports"][0]["patch"] != [1, 1]
    recording = write_evt21(tmp_path / "a.raw", generate_events(1500, 48, 48, 77, 9000).tolist())
    assert len(assert_cosim_equals_detect(directory, recording)) > 10


def test_shared_engines_give_boxes_from_evt2(tmp_path):
    model = write_model(tmp_path / "net.ir", (2, 8, 8), 2, [(7, 2), (7, 4)], metadata=YOLOX_TASK)
    target = hapqc.Target(architecture="shared", target_cycles=100_000)
    directory = compile_model(model, event_input="evt2", box_output=True, target=target)
    recording = write_raw(tmp_path / "a.raw", "evt2", encode_evt2(generate_events(400, 8, 8, 0, 5000)))
    assert len(assert_cosim_equals_detect(directory, recording)) > 3


def test_second_recording_follows_tlast_without_reset(tmp_path):
    model = write_model(tmp_path / "net.ir", (2, 8, 8), 2, [(7, 2)], metadata=YOLOX_TASK)
    build = open_build(compile_model(model, event_input="evt2", box_output=True))
    streams = SensorStreams(build)
    words = [encode_evt2(generate_events(300, 8, 8, start_us, 5000, start_us)) for start_us in (90_000, 70)]
    paths = [write_raw(tmp_path / f"{index}.raw", "evt2", chunk) for index, chunk in enumerate(words)]
    expected = b"".join(record for path in paths for record in streams.compute_box_records(path))
    (tmp_path / "s_axis.hex").write_text("".join(f"{word:x}\n" for word in np.concatenate(words)))
    source = (build.directory / "sim/sensor_testbench.v").read_text()
    source = source.replace("s_axis_tlast <= ", f"s_axis_tlast <= s_axis_count == {len(words[0]) - 1} || ")
    program = get_or_build_testbench(build.directory, source, 0, has_trace=False)
    with start_simulator(program, build.directory, {"directory": tmp_path, "packets": 8}) as process:
        assert "flushed\n" in process.stdout
    lines = (tmp_path / "m_axis.out").read_text().split()
    assert b"".join(bytes.fromhex(line)[::-1] for line in lines) == expected


def test_binary_slices_newest_first_give_maps_from_aer_with_unix_times(tmp_path):
    metadata = {**YOLOX_TASK, "slice_order": "newest_first", "representation": "binary"}
    directory = compile_model(
        write_model(tmp_path / "net.ir", (4, 8, 8), 3, [(6, 2)], metadata=metadata),
        event_input="aer",
        target=hapqc.Target(weights="loaded"),
    )
    recording = write_csv(
        tmp_path / "a.csv", generate_events(900, 8, 8, 400_000 * 2**32 - 4000, 20_000).tolist()
    )
    assert assert_cosim_equals_detect(directory, recording)[0, 0] > 1.7e15


def test_box_output_alone_is_close_to_float_decoding(tmp_path):
    model = write_model(tmp_path / "net.ir", (2, 8, 8), 2, [(7, 2)], metadata=YOLOX_TASK)
    detection = hapqc.DetectionOptions(nms_iou=1.0, min_score=0.4)
    recording = write_raw(tmp_path / "a.raw", "evt2", encode_evt2(generate_events(600, 8, 8, 0, 9000)), "8x8")
    actual = assert_cosim_equals_detect(compile_model(model, box_output=True, detection=detection), recording)
    hapqc.compile(model, tmp_path / "maps", window_us=1000, detection=detection)
    hapqc.detect_boxes(tmp_path / "maps", recording, tmp_path / "maps.csv")
    expected = read_boxes(tmp_path / "maps.csv")
    assert len(actual) == len(expected) > 5
    for row in expected[expected[:, 5:].max(axis=1) < 2900]:
        tolerance = [0.1, 0.1, 0.005, *[0.1 + 0.01 * row[5:].max()] * 4]
        assert (abs(actual - row) < tolerance).all(axis=1).any()


def test_budget_covers_the_sensor_ports(tmp_path):
    model = write_model(tmp_path / "net.ir", (2, 16, 16), 2, [(7, 2)], metadata=YOLOX_TASK)
    report = open_build(compile_model(model, event_input="evt2", target=hapqc.Target(max_lut=1500))).report
    assert report["estimate"]["lut"] <= 1500 == report["budget"]["lut"]
    with pytest.raises(hapqc.CheckError, match="does not fit with its sensor ports"):
        compile_model(model, event_input="evt2", target=hapqc.Target(max_lut=500))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--event-input evt2 --window-us 9", "give --sensor WxH"),
        ("--event-input evt2 --sensor 8x8", "give --window-us N"),
        ("--event-input evt3 --sensor 4000x8 --window-us 9", "at most 2048 pixels"),
        ("--event-input aer --sensor 8x8 --window-us 9 --stride 1", "--stride must be the 4 frames"),
        ("--event-input aer --sensor 8x8 --window-us 9 --representation time-surface", "not time surfaces"),
        ("--event-input aer --sensor 8x8 --window-us 9 --input-format real:0:1", "--input-format uintN"),
        ("--box-output", "average the head over time"),
        ("--box-output --head anchors", "only a YOLOX head"),
    ],
)
def test_compile_rejects_impossible_ports(cli, arguments, message):
    assert message in cli("compile", "net.onnx", "-o", "new", *arguments.split(), status=2)


def test_box_output_rejects_another_decoding(tmp_path):
    model = write_model(tmp_path / "net.ir", (2, 8, 8), 2, [(7, 2)], metadata={"task": {"decoded": True}})
    with pytest.raises(hapqc.InputError, match="computes other boxes"):
        compile_model(model, box_output=True)


def test_cosim_rejects_recordings_that_the_design_cannot_take(cli, identity_build, tmp_path):
    events = generate_events(50, 8, 8, 0, 2000)
    write_raw(tmp_path / "large.raw", "evt2", encode_evt2(events), "9x8")
    write_evt3(tmp_path / "evt3.raw", events.tolist())
    assert "sensor of 9x8" in cli("cosim", identity_build, "--input", "large.raw", status=2)
    assert "--event-input evt3" in cli("cosim", identity_build, "--input", "evt3.raw", status=2)
    assert "has 1000" in cli("cosim", identity_build, "--input", "evt3.raw", "--window-us", 5, status=2)
    assert "has neither" in cli("cosim", "out", "--input", "evt3.raw", "-o", "boxes.csv", status=2)
