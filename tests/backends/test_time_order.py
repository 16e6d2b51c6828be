"""Time innermost on the feature maps of a network whose feedback is on a single pixel."""

from dataclasses import replace

import pytest

from benchmarks.designs import lower_graph, tile_graph
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.backends import build_design
from hapqc.interpreter.ports import encode_inputs
from hapqc.support.errors import InputError
from hapqc.targets.devices import find_device
from tests.backends.icarus import assert_exact_in_icarus


def lower_recurrent_network(pool_size):
    network = NetworkBuilder(3, batch=3)
    x = network.add_neuron(network.add_conv(network.add_input((1, 8, 8)), 4, (3, 3), pads=(1,) * 4))
    x = network.add_op(ir.Pool, x, kind="sum", kernel=(pool_size,) * 2, stride=(pool_size,) * 2)
    feedback = network.add_delay("y", (3, *network.types[x].shape[1:]))
    current = network.add_op(ir.Add, network.add_conv(x, 3), network.add_conv(feedback, 3, name="recurrent"))
    graph = lower_graph(network.build_graph(network.add_neuron(current, name="y")), network.samples)
    return graph, encode_inputs(graph, network.samples)


@pytest.mark.parametrize("whole_window", [False, True])
def test_recurrent_head_needs_no_membrane_memory_for_the_feature_maps(whole_window, tmp_path):
    graph, inputs = lower_recurrent_network(8)
    graph = tile_graph(graph, target_cycles=2000, time_order="inner")
    tiling = ir.Tiling("sparse", 1, 1, 3, 1, whole_window=whole_window)
    graph = replace(
        graph, ops=tuple(replace(op, tiling=tiling) if op.name == "recurrent" else op for op in graph.ops)
    )
    estimate = build_design(graph, find_device("xczu7ev")).describe_hardware()["estimate"]
    assert estimate["membrane_memory_bits"] == 0
    assert_exact_in_icarus(graph, inputs, tmp_path)


def test_feedback_on_a_feature_map_needs_time_outermost():
    graph, _ = lower_recurrent_network(4)
    assert not tile_graph(graph, target_cycles=2000).schedule.time_innermost
    with pytest.raises(InputError, match="feedback on a feature map"):
        tile_graph(graph, time_order="inner")
