"""Transposed convolutions that do not read the zeros of their Upsample."""

from dataclasses import replace

import pytest

from benchmarks.designs import lint_design, lower_graph, tile_graph, write_design
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.backends import build_design
from hapqc.cosim import cosimulate_build
from hapqc.interpreter.ports import encode_inputs
from hapqc.ir.text import format_graph, parse_graph
from hapqc.support.errors import InputError
from hapqc.targets.devices import find_device
from tests.backends.icarus import assert_exact_in_icarus


def lower_layer(shape, input_format, channel_count, kernel, **geometry):
    network = NetworkBuilder(2, batch=3)
    x = network.add_input(shape, input_format, name="x")
    sums = network.add_conv(
        x, channel_count, kernel, bias=0.3, kind=ir.ConvTranspose, name="conv", **geometry
    )
    graph = lower_graph(network.build_graph(network.add_neuron(sums)), network.samples, weight_bits=4)
    return graph, encode_inputs(graph, network.samples)


def apply_tiling(graph, tiling, is_time_innermost=True, weights="auto"):
    ops = tuple(replace(op, tiling=tiling) if op.name == "conv" else op for op in graph.ops)
    return replace(graph, ops=ops, schedule=ir.Schedule(is_time_innermost, 5000, weights))


@pytest.mark.parametrize(
    ("input_format", "kernel", "pads", "tiling", "is_time_innermost", "weights"),
    [
        ("int3", (4, 4), (1, 1, 1, 1), ir.Tiling("dense", 2, 2, 1, 1, phases=(2, 2)), True, "auto"),
        ("int3", (3, 5), (1, 1, 1, 0), ir.Tiling("dense", 4, 3, 1, 3, phases=(2, 3)), False, "loaded"),
        ("spike", (2, 2), (0, 0, 0, 0), ir.Tiling("event", 4, 1, 3, 2, phases=(2, 2)), False, "auto"),
        ("uint2", (3, 3), (0, 1, 0, 1), ir.Tiling("ranked", 2, 1, 3, 1, phases=(3, 1)), True, "auto"),
    ],
)
def test_polyphase_tiling_is_exact(input_format, kernel, pads, tiling, is_time_innermost, weights, tmp_path):
    graph, inputs = lower_layer((3, 3, 2), input_format, 4, kernel, stride=tiling.phases, pads=pads)
    assert_exact_in_icarus(apply_tiling(graph, tiling, is_time_innermost, weights), inputs, tmp_path)


def test_tiler_skips_the_zeros_at_the_estimated_rate(tmp_path):
    graph, inputs = lower_layer((16, 6, 6), "spike", 8, (4, 4), stride=(2, 2), pads=(1,) * 4)
    target_cycles = 12 * 12 * 2 * 12  # fewer than the 16 taps of a window
    graph = parse_graph(format_graph(tile_graph(graph, target_cycles=target_cycles)))
    assert graph.by_name["conv"].tiling.phases == (2, 2)
    design = write_design(graph, tmp_path)
    assert not lint_design(tmp_path, design.top)
    result = cosimulate_build(tmp_path, graph, inputs)
    assert result.mismatches == 0
    assert result.cycles_per_sample <= target_cycles
    assert result.cycles_per_sample == pytest.approx(design.cycles, rel=0.1)


@pytest.mark.parametrize(("lane_count", "phases"), [(4, (3, 3)), (3, (2, 2))])
def test_edited_phases_are_rejected(lane_count, phases):
    graph, _ = lower_layer((3, 3, 2), "spike", 4, (2, 2), stride=(2, 2))
    graph = apply_tiling(graph, ir.Tiling("dense", lane_count, 1, 1, 1, phases=phases))
    with pytest.raises(InputError, match="cannot skip the zeros"):
        build_design(graph, find_device("xczu7ev"))
