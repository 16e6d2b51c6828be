"""The line buffer for large windows of stride 1."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.designs import lower_graph
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.backends import build_design
from hapqc.interpreter.ports import encode_inputs
from hapqc.targets.devices import find_device
from tests.backends.icarus import assert_exact_in_icarus


@pytest.mark.parametrize(
    ("kernel", "pads", "shape", "stall"),
    [
        ((5, 5), (2, 2, 2, 2), (1, 64, 5), 0),
        ((2, 8), (1, 5, 0, 2), (2, 9, 9), 25_000),
        ((6, 3), (4, 0, 1, 2), (1, 64, 2), 0),
    ],
)
def test_sliding_window_matches_interpreter_with_stalls_and_reset(kernel, pads, shape, stall, tmp_path):
    network = NetworkBuilder(2, batch=3)
    x = network.add_conv(network.add_input(shape, "spike", rate=0.1), 1, kernel, pads=pads, name="conv")
    graph = lower_graph(network.build_graph(x), network.samples, weight_bits=3)
    tiling = ir.Tiling("sparse", 1, 1, int(np.prod(kernel)) * shape[0], 1, whole_window=True)
    graph = graph.with_ops(replace(op, tiling=tiling) if op.name == "conv" else op for op in graph.ops)
    graph = replace(graph, schedule=ir.Schedule(False, 10_000, "auto", portable=True))
    modules = {instance.module for instance in build_design(graph, find_device("xczu7ev")).netlist.instances}
    assert "hapqc_sliding_window" in modules
    assert_exact_in_icarus(graph, encode_inputs(graph, network.samples), tmp_path, stall, interrupt=131)
