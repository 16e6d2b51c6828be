import numpy as np
import pytest

from benchmarks.delay_network import build_delay_network
from benchmarks.designs import lint_design, lower_graph, tile_graph, write_design
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.backends import build_design
from hapqc.cosim import cosimulate_build
from hapqc.interpreter.ports import encode_inputs
from hapqc.options import LayerTiling
from hapqc.targets.devices import find_device


def test_indexed_engine_matches_interpreter_with_signed_inputs_and_several_slots(tmp_path):
    builder = NetworkBuilder(steps=2, batch=3)
    weight = builder.rng.normal(0, 1, (5, 13, 1, 2)) * (builder.rng.random((5, 13, 1, 2)) < 0.25)
    x = builder.add_conv(builder.add_input((13, 1, 3), "int3"), weight=weight, bias=0.5, name="conv")
    graph = lower_graph(builder.build_graph(x), builder.samples, weight_bits=4)
    graph = tile_graph(graph, layers={"conv": LayerTiling("indexed", lanes=2, banks=2, word=5)})
    design = write_design(graph, tmp_path)
    (engine,) = (x for x in design.netlist.instances if x.module == "hapqc_indexed_engine")
    assert 1 < engine.parameters["SLOT_COUNT"] < 5
    assert not lint_design(tmp_path, design.top)
    inputs = encode_inputs(graph, builder.samples)
    results = [cosimulate_build(tmp_path, graph, inputs, stall, 0) for stall in (0.0, 0.6)]
    assert [result.mismatches for result in results] == [0, 0]
    assert design.cycles == pytest.approx(results[0].cycles_per_sample, rel=0.05)


def test_tiler_stores_one_entry_per_delayed_synapse():
    graph = lower_graph(*build_delay_network((64, 64), tap_count=25, step_count=30), weight_bits=8)
    graph = tile_graph(graph, target_cycles=30 * 300, max_bram=4)
    assert [op.tiling.engine for op in graph.ops if isinstance(op, ir.Conv)] == ["indexed"]
    memories = [instance.memory for instance in build_design(graph, find_device("xczu7ev")).netlist.instances]
    assert np.sum([x.width * x.depth for x in memories if x and x.role == "weights"]) == 64 * 64 * (8 + 5)
