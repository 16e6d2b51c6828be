"""Layers whose engine and neurons get only the pixels with an input."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.designs import lower_graph, tile_graph, write_design
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.backends import build_design
from hapqc.cosim import cosimulate_build
from hapqc.interpreter import Interpreter
from hapqc.ir.text import format_graph, parse_graph
from hapqc.options import LayerTiling
from hapqc.support.errors import InputError
from hapqc.targets.devices import find_device
from tests.backends.icarus import assert_exact_in_icarus


def generate_events(shape, step_count, rate, seed=0):
    rng, size = np.random.default_rng(seed), (step_count, 3, *shape)
    return (rng.random(size) < rate) * rng.integers(1, 4, size)


def lower_layer(events, channel_count, emit="spikes", has_bypass=False):
    network = NetworkBuilder(len(events))
    x = network.add_input(events.shape[2:], "uint2", name="x")
    bias = np.linspace(-0.5, 0.9, channel_count, dtype=np.float32)
    sums = network.add_conv(x, channel_count, (3, 3), pads=(1,) * 4, name="conv")
    y = network.add_neuron(sums, emit=emit, name="neuron")
    graph = network.build_graph(network.add_op(ir.Add, x, y) if has_bypass else y)
    graph = graph.with_ops(replace(op, bias=bias) if op.name == "conv" else op for op in graph.ops)
    return lower_graph(graph, {"x": events.astype(np.float32)}, weight_bits=4, membrane_bits=6)


def apply_tiling(graph, tiling, patch=(1, 1), is_time_innermost=True):
    tiling = replace(tiling, whole_window=True, skips_silence=True)
    ops = tuple(replace(op, tiling=tiling) if op.name == "conv" else op for op in graph.ops)
    patches = dict.fromkeys(graph.by_name if patch != (1, 1) else (), patch)
    return replace(graph, ops=ops, schedule=ir.Schedule(is_time_innermost, 200, patches=patches))


@pytest.mark.parametrize(
    ("step_count", "tiling", "patch", "options"),
    [
        (3, ir.Tiling("sparse", 2, 1, 9, 1), (1, 3), {"has_bypass": True}),
        (1, ir.Tiling("dense", 1, 5, 1, 1), (1, 1), {"emit": "membrane"}),
        (4, ir.Tiling("event", 2, 2, 9, 2), (1, 6), {}),
    ],
)
def test_silent_sparse_and_saturated_samples_are_exact(step_count, tiling, patch, options, tmp_path):
    events = generate_events((2, 7, 6), step_count, 0.01)
    graph = apply_tiling(lower_layer(events, 2, **options), tiling, patch)
    events[:, 0], events[:, 2] = 0, 3
    assert dict(Interpreter(graph).trace({"x": events}))["neuron"][:, 0].any()  # silence has a response
    assert_exact_in_icarus(graph, {"x": events}, tmp_path)


def test_tiler_skips_silence_at_the_estimated_rate(tmp_path):
    shape, window_count = (2, 64, 96), 3 * 64 * 96
    graph, target_cycles = lower_layer(generate_events(shape, 3, 0.0002), 8), int(0.35 * window_count)
    tiled = parse_graph(format_graph(tile_graph(graph, target_cycles=target_cycles)))
    assert tiled.by_name["conv"].tiling.skips_silence
    design = write_design(tiled, tmp_path)
    replicated = tile_graph(graph, target_cycles=target_cycles, layers={"conv": LayerTiling("sparse")})
    assert design.area.lut_sites < 0.6 * build_design(replicated, design.device).area.lut_sites

    result = cosimulate_build(tmp_path, tiled, {"x": generate_events(shape, 3, 0.0002, seed=1)})
    assert result.mismatches == 0
    assert result.cycles_per_sample <= target_cycles
    assert result.cycles_per_sample == pytest.approx(design.cycles, rel=0.1)
    result = cosimulate_build(tmp_path, tiled, {"x": np.full((3, 1, *shape), 3)})
    assert result.mismatches == 0
    assert result.cycles_per_sample <= design.worst_cycles


def test_time_outermost_is_rejected():
    graph = lower_layer(generate_events((2, 4, 4), 2, 0.1), 2)
    graph = apply_tiling(graph, ir.Tiling("dense", 1, 1, 1, 1), is_time_innermost=False)
    with pytest.raises(InputError, match=r"skips_silence needs .* time innermost"):
        build_design(graph, find_device("xczu7ev"))
