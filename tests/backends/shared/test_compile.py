import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import hapqc
from benchmarks.designs import lower_graph, tile_graph
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.backends import build_any_design
from hapqc.backends.shared.constants import encode_segments
from hapqc.backends.shared.residency import place_weights
from hapqc.frontends.onnx import write_onnx
from hapqc.support.errors import CheckError, InputError
from hapqc.targets.devices import find_device
from tests.cli.support import read_directory, write_model

FORMATS = ("--weight-bits", 4, "--membrane-bits", 8, "--calib", "data.npz")


def write_device(path, **overrides):
    keys = {
        "name": "tiny",
        "family": "xc7",
        "part": "tiny",
        "lut": 12_000,
        "ff": 24_000,
        "bram36": 8,
    } | overrides
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
    return str(path)


def build_wide_graph(channel_count, branch_count=1):
    builder = NetworkBuilder(steps=2)
    x = builder.add_input((channel_count, 2, 2))
    weight = builder.rng.normal(0, 0.1, (channel_count, channel_count, 3, 3))
    outputs = [builder.add_conv(x, weight=weight, pads=(1, 1, 1, 1)) for _ in range(branch_count)]
    return lower_graph(builder.build_graph(*outputs), weight_bits=8)


def test_retrained_model_needs_only_a_new_image(cli):
    summary = cli("compile", "net.onnx", "-o", "first", "--architecture", "shared", *FORMATS)
    assert "waiting for memory" in summary and "memory.bin" in summary
    assert "waiting for memory" in Path("first/report.html").read_text()
    estimate = json.loads(Path("first/report.json").read_text())["estimate"]
    result = cli.json("cosim", "first", "--input", "data.npz", "--samples", 3)
    assert result["mismatches"] == 0
    assert result["cycles_per_sample"] == pytest.approx(estimate["cycles_per_sample"], rel=0.15)
    assert result["bytes_per_sample"] == pytest.approx(estimate["bytes_per_sample"], rel=0.02)

    write_model(Path("retrained.onnx"), seed=1)
    cli("compile", "retrained.onnx", "-o", "second", "--hardware", "first", *FORMATS)
    assert read_directory(Path("second/rtl")) == read_directory(Path("first/rtl"))
    assert Path("second/memory.bin").read_bytes() != Path("first/memory.bin").read_bytes()
    assert (
        cli.json("cosim", "second", "--input", "data.npz", "--samples", 3, "--stall", 0.3)["mismatches"] == 0
    )
    wider = cli("compile", "net.onnx", "-o", "third", "--hardware", "first", "--weight-bits", 6, status=1)
    assert "WEIGHT_WIDTH" in wider and "must be 6, and is 4" in wider
    assert "not a build with shared engines" in cli("compile", "net.onnx", "--hardware", "out", status=2)

    image = bytearray(Path("first/memory.bin").read_bytes())
    design = build_any_design(hapqc.load_graph("first"), find_device("xczu7ev"))
    task = next(task for task in design.program.tasks if task.layer == "second")
    weights = encode_segments(task, design.parameters)[3]
    Path("first/memory.bin").write_bytes(image.replace(weights, weights[::-1]))
    result = cli.json("cosim", "first", "--input", "data.npz", "--samples", 3, status=1)
    assert result["first_mismatch"].startswith('layer "second", op "last"')
    Path("first/memory.bin").write_bytes(image[:-1])
    assert "compile the model again" in cli("cosim", "first", status=2)


def test_report_names_only_the_ops_of_the_model(tmp_path):
    builder = NetworkBuilder(steps=1)
    x = builder.add_input((2, 1, 2), "int4", name="x")
    graph = builder.build_graph(builder.add_op(ir.OuterProductSum, x, x, name="attention"))
    (tmp_path / "net.onnx").write_bytes(write_onnx(graph))
    target = hapqc.Target(architecture="shared")
    report = hapqc.compile(tmp_path / "net.onnx", tmp_path / "out", target=target).report
    ops = hapqc.load_graph(tmp_path / "out").ops
    assert [name for layer in report["layers"] for name in layer["ops"]] == [op.name for op in ops]
    assert any(isinstance(op, ir.OuterProductSum) for op in ops)


def test_auto_selects_shared_engines_only_if_pipeline_does_not_fit(tmp_path):
    device = write_device(tmp_path / "tiny.toml")
    assert tile_graph(build_wide_graph(8), device=device).schedule.shared is None
    graph = build_wide_graph(144)
    assert tile_graph(graph, device=device).schedule.shared is not None
    with pytest.raises(CheckError, match="does not fit tiny"):
        tile_graph(graph, device=device, architecture="pipeline")
    with pytest.raises(CheckError, match=r"(?s)does not fit tiny.*no shared engines fit"):
        tile_graph(graph, device=device, max_lut=500)
    with pytest.raises(CheckError, match="target of 100 cycles per sample cannot be reached"):
        tile_graph(graph, architecture="shared", target_cycles=100)


def test_shared_weights_are_stored_once():
    device = find_device("xczu7ev")
    single, double = (
        build_any_design(tile_graph(build_wide_graph(64, count), architecture="shared"), device)
        for count in (1, 2)
    )
    assert len(single.image) > 64 * 64 * 9 and len(double.image) <= len(single.image) + 8192


def test_recurrent_weights_stay_on_chip_between_steps():
    builder = NetworkBuilder(steps=6)
    x = builder.add_conv(builder.add_input((8, 1, 1)), 8)
    feedback = builder.add_conv(builder.add_delay("lif", (8, 1, 1)), 8)
    graph = builder.build_graph(builder.add_neuron(builder.add_op(ir.Add, x, feedback), name="lif"))
    design = build_any_design(tile_graph(lower_graph(graph), architecture="shared"), find_device("xczu7ev"))
    tasks = design.program.tasks
    placements = place_weights(tasks, 1 << design.parameters["WEIGHT_ROW_WIDTH"])
    loads = [
        not placement.is_resident for task, placement in zip(tasks, placements, strict=True) if task.part
    ]
    assert len(loads) == 12 and sum(loads) == 2


def test_calibrated_model_keeps_membranes_on_chip():
    builder = NetworkBuilder()
    x = builder.add_neuron(builder.add_conv(builder.add_input((4, 3, 3)), 8, (3, 3)))
    graph = lower_graph(builder.build_graph(x), builder.samples)
    windows = np.zeros((5, 9, 4), np.int64)  # three axes, like a per-pixel parameter
    graph = graph.with_ops(
        replace(op, sampled_windows=windows) if isinstance(op, ir.Conv) else op for op in graph.ops
    )
    assert tile_graph(graph, architecture="shared").schedule.shared.keeps_steps_together


def test_estimate_follows_memory_bandwidth(tmp_path):
    graph = tile_graph(build_wide_graph(64), architecture="shared")
    fast, slow = (
        build_any_design(
            graph, find_device(write_device(tmp_path / "a.toml", memory_bytes_per_cycle=rate))
        ).cycles
        for rate in (4, 1)
    )
    assert slow - fast > 64 * 64 * 9 * 0.7
    with pytest.raises(InputError, match=r"memory_latency +must be from 1 to 10000, got 0"):
        find_device(write_device(tmp_path / "a.toml", memory_latency=0))


@dataclass(frozen=True, eq=False)
class CustomRepeat(ir.Repeat):
    pass


def test_unknown_ops_fields_and_options_are_rejected_by_name():
    builder = NetworkBuilder()
    x = builder.add_op(ir.Repeat, builder.add_input((2, 1, 1), timed=False), name="copy")
    graph = lower_graph(builder.build_graph(builder.add_neuron(x, name="lif")))
    changes = {
        "copy": CustomRepeat("copy", graph.by_name["copy"].inputs),
        "lif": replace(graph.by_name["lif"], adaptation_shift=2),
    }
    with pytest.raises(
        InputError, match=r"(?s)copy +CustomRepeat is not.*lif +it sets adaptation_shift to 2"
    ):
        tile_graph(graph.with_ops((graph.by_name | changes).values()), architecture="shared")
    with pytest.raises(InputError, match=r'--weights +is "rom"'):
        tile_graph(graph, architecture="shared", weights="rom")
