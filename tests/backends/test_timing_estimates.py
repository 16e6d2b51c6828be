"""The estimated latency and stall cycles, against simulation."""

import numpy as np
import pytest

from benchmarks.designs import lower_graph, tile_graph, write_design
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.backends.estimation import throughput
from hapqc.backends.netlist.instances import Instance
from hapqc.backends.netlist.timing import Timing
from hapqc.cosim import cosimulate_build
from hapqc.interpreter.ports import encode_inputs


def build_classifier():
    builder = NetworkBuilder(steps=3)
    spikes = builder.add_neuron(builder.add_conv(builder.add_input((2, 8, 8)), 4, (3, 3), pads=(1, 1, 1, 1)))
    logits = builder.add_conv(builder.add_op(ir.Flatten, spikes), 6)
    return builder, builder.add_op(ir.TimeReduce, logits, kind="sum")


@pytest.mark.parametrize("time_order", ["inner", "outer"])
def test_latency_estimate_matches_simulation(time_order, tmp_path):
    builder, output = build_classifier()
    graph = lower_graph(builder.build_graph(output), builder.samples, weight_bits=4, membrane_bits=6)
    graph = tile_graph(graph, target_cycles=4000, time_order=time_order)
    design = write_design(graph, tmp_path)
    result = cosimulate_build(tmp_path, graph, encode_inputs(graph, builder.samples))
    assert result.latency_cycles > 1.2 * result.cycles_per_sample
    assert design.describe_hardware()["estimate"]["latency_cycles"] == pytest.approx(
        result.latency_cycles, rel=0.08
    )


@pytest.mark.parametrize("sample_count", [1, 3, 16])
@pytest.mark.parametrize(("buffered_vector_count", "expected"), [(1, 3), (32, 2)])
def test_interval_includes_stalls_only_if_bursts_exceed_buffer(sample_count, buffered_vector_count, expected):
    # Two engines alternate between 1 and 3 cycles per vector every 32 vectors, in opposite phases.
    profile = np.tile(np.repeat([1.0, 3.0], 32), (sample_count, 8))
    timing, instances = Timing.create_source(512), []
    for shifted in (profile, 4 - profile):
        timing = timing.add_delay(0, buffered_vector_count / 512)
        instances.append(
            Instance("engine", "", "", "", {}, {}, cycles=1024, timing=timing, profile=shifted.copy)
        )
    graph = ir.Graph("empty", 1, (), (), ())
    cycles, _ = throughput.estimate_initiation_interval(graph, instances)
    assert cycles == pytest.approx(expected * 512, rel=0.05)
