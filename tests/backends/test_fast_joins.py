"""Residual connections and concatenations at one or more pixels per cycle."""

import pytest

from benchmarks.designs import lower_graph, tile_graph
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.cosim import cosimulate_build
from hapqc.interpreter.ports import encode_inputs
from hapqc.ir.text import format_graph, parse_graph
from tests.backends.icarus import assert_exact_in_icarus

VECTOR_COUNT = 2 * 8 * 16


@pytest.mark.parametrize("target_cycles", [VECTOR_COUNT * 3 // 2, VECTOR_COUNT * 3 // 4])
def test_cross_stage_block_meets_its_target(target_cycles, tmp_path):
    network = NetworkBuilder(2, batch=3)
    x = network.add_input((2, 8, 16), name="x")
    bypass = network.add_neuron(network.add_conv(x, 1))
    inner = network.add_neuron(network.add_conv(x, 1))
    residual = network.add_op(
        ir.Add, network.add_neuron(network.add_conv(inner, 2, (3, 1), pads=(1, 0, 1, 0))), x
    )
    y = network.add_op(ir.Concat, residual, bypass, name="y")
    graph = lower_graph(network.build_graph(y), network.samples, weight_bits=4, membrane_bits=6)
    graph = parse_graph(format_graph(tile_graph(graph, target_cycles=target_cycles)))
    assert ("y" in graph.schedule.patches) == (target_cycles < VECTOR_COUNT)
    inputs = encode_inputs(graph, network.samples)
    assert_exact_in_icarus(graph, inputs, tmp_path)
    result = cosimulate_build(tmp_path, graph, inputs)
    assert result.mismatches == 0
    assert result.cycles_per_sample <= target_cycles
