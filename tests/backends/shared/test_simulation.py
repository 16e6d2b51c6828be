import json
from dataclasses import replace

import numpy as np
import pytest
from cocotb_tools.runner import get_runner

from benchmarks.designs import lint_design, lower_graph
from benchmarks.networks import NetworkBuilder
from benchmarks.neuron_networks import add_neuron_layer
from benchmarks.shared_networks import check_shared_design, generate_shared_design, write_files
from hapqc import ir
from hapqc.backends import build_any_design
from hapqc.cosim import cosimulate_build
from hapqc.cosim.words import from_octets, to_bits
from hapqc.interpreter import Interpreter
from hapqc.interpreter.ports import encode_inputs
from hapqc.ir.shared_schedule import SharedEngine, SharedSchedule
from hapqc.targets.devices import find_device

# These share a simulator, and have every firing mode and reset, and the ops of random networks.
SEEDS = (32, 34, 35, 23, 30, 26, 5, 3, 7, 22)


def build_design(graph, engine, device="xck26", **schedule):
    shared = SharedSchedule(engine, keeps_steps_together=True, **schedule)
    return build_any_design(
        replace(graph, schedule=ir.Schedule(False, 1, shared=shared)), find_device(device)
    )


def test_random_networks_equal_interpreter(tmp_path):
    op_types, digests, partial_count = set(), set(), 0
    for seed in SEEDS:
        graph, design, inputs = generate_shared_design(seed)
        check_shared_design(graph, design, inputs, tmp_path, seed)
        op_types |= {type(op).__name__ for op in design.graph.ops}
        digests.add(design.logic_digest)
        partial_count += sum(task.is_partial for task in design.program.tasks)
    assert len(op_types) == 14 and len(digests) == 1 and partial_count
    assert not lint_design(tmp_path, design.top)


@pytest.mark.parametrize("stateful", [False, True])
def test_delay_lines_and_time_affines_equal_interpreter(tmp_path, stateful):
    builder = NetworkBuilder(steps=3, batch=3)
    x = builder.add_op(ir.DelayLine, builder.add_input((3, 2, 2), "int4"), delays=(0, 1, 5))
    x = builder.add_op(ir.Flatten, builder.add_neuron(builder.add_conv(x, 3)))
    for shape in ((1, 3, 3), (12, 3, 1)):
        gain, offset = (builder.rng.normal(0, 1, size).astype(np.float32) for size in (shape, (1, 3, 1)))
        x = builder.add_op(ir.TimeAffine, x, gain=gain, offset=offset)
    graph = builder.build_graph(builder.add_op(ir.DelayLine, x, delays=(2, 0)), stateful=stateful)
    graph, design, _ = generate_shared_design(0, network=(graph, builder.samples))
    assert {"DelayLine", "TimeAffine", "Flatten"} <= {type(op).__name__ for op in design.graph.ops}
    check_shared_design(graph, design, encode_inputs(design.graph, builder.samples), tmp_path, 0)


def test_silent_regions_are_not_transferred(tmp_path):
    builder = NetworkBuilder(steps=2, batch=2)
    x = builder.add_input((4, 2, 101), "uint8", name="x")
    y = builder.add_op(ir.Activation, builder.add_conv(x, 4, (3, 3), pads=(1, 1, 1, 1), bias=1), kind="relu")
    y = builder.add_op(ir.Add, builder.add_conv(y, 4), y)
    graph = builder.build_graph(y, builder.add_neuron(y, emit="membrane"), stateful=True)
    graph, design, dense = generate_shared_design(0, network=(graph, builder.samples))
    sparse = {"x": dense["x"] * (builder.rng.random((2, 2, 1, 2, 101)) < 0.01)}
    check_shared_design(graph, design, sparse, tmp_path, 0)
    silent_bytes, sparse_bytes, dense_bytes = (
        cosimulate_build(tmp_path, design.graph, inputs).bytes_per_sample
        for inputs in ({"x": 0 * dense["x"]}, sparse, dense)
    )
    assert silent_bytes < sparse_bytes < dense_bytes and silent_bytes < 0.6 * dense_bytes


def test_expanded_ops_equal_interpreter(tmp_path):
    builder = NetworkBuilder(steps=3, batch=2)
    x = builder.add_input((2, 1, 2), "int4")
    spikes = add_neuron_layer(builder, builder.add_op(ir.Multiply, x, x), "threshold")
    y = builder.add_op(ir.MatrixVectorProduct, spikes, builder.add_op(ir.OuterProductSum, x, spikes))
    graph, design, inputs = generate_shared_design(0, network=(builder.build_graph(y), builder.samples))
    check_shared_design(graph, design, inputs, tmp_path, 0)


def test_dsp_array_skips_background_and_pruned_inputs(tmp_path):
    builder = NetworkBuilder(steps=1, batch=1)
    weight = builder.rng.normal(0, 1, (4, 16, 3, 3))
    weight[:, 12:] = 0
    x = builder.add_conv(builder.add_input((16, 12, 12), "uint8", name="x"), weight=weight, name="conv")
    graph = lower_graph(builder.build_graph(x), weight_bits=8)
    engine = SharedEngine(4, 2, 2, 16, 4, 8, has_background=True, array_uses_dsp=True, units_use_dsp=True)
    design = build_design(graph, engine, backgrounds={"conv": (7,) * 16})
    assert design.parameters["WEIGHTS_PER_DSP"] == 2
    write_files(design, tmp_path)

    def measure_cycles(noisy_channels):
        values = np.full((1, 1, 16, 12, 12), 7)
        values[:, :, noisy_channels] = builder.rng.integers(0, 256, values[:, :, noisy_channels].shape)
        result = cosimulate_build(tmp_path, design.graph, {"x": values})
        assert result.mismatches == 0 and result.bytes_per_sample > 16 * 144 * 2
        return result.cycles_per_sample

    silent, pruned, dense = map(measure_cycles, (slice(0), slice(12, 16), slice(16)))
    assert pruned == silent
    assert dense - silent == pytest.approx(50 * (54 - 9), rel=0.1)  # groups of windows x (events - words)


def test_axi_ram_serves_design(tmp_path):
    builder = NetworkBuilder(steps=2, batch=2)
    x = builder.add_neuron(
        builder.add_conv(builder.add_input((4, 3, 4), name="x"), 8, (3, 3), pads=(1, 1, 1, 1))
    )
    x = builder.add_conv(x, 56, (3, 4))
    graph = lower_graph(builder.build_graph(x, stateful=True), builder.samples, weight_bits=8)
    design = build_design(graph, SharedEngine(8, 2, 1, 8, 2, 1, elides_repeats=True))
    write_files(design, tmp_path)
    inputs, (input_port, output_port) = encode_inputs(graph, builder.samples), design.ports
    words = np.packbits(to_bits(inputs["x"], input_port, False), axis=1, bitorder="little")
    (tmp_path / "input.bin").write_bytes(words.tobytes())

    runner = get_runner("icarus")
    sources = [tmp_path / "rtl" / name for name in (tmp_path / "rtl/files.f").read_text().split()]
    runner.build(
        sources=sources, hdl_toplevel=design.top, build_dir=tmp_path / "icarus", timescale=("1ns", "1ps")
    )
    environment = {"CLIENT_DIRECTORY": str(tmp_path), "SAMPLE_COUNT": "2", "COCOTB_LOG_LEVEL": "WARNING"}
    runner.test("tests.backends.shared.axi_ram_client", design.top, extra_env=environment)

    octets = np.fromfile(tmp_path / "output.bin", np.uint8).reshape(-1, output_port["tdata_bits"] // 8)
    np.testing.assert_array_equal(
        from_octets(octets, output_port, False), Interpreter(graph).run(inputs)[output_port["value"]]
    )
    addresses, lengths = np.transpose(json.loads((tmp_path / "bursts.json").read_text()))
    ends = addresses % 4096 + lengths
    assert ends.max() == 4096 and lengths.max() == 16 * 32
