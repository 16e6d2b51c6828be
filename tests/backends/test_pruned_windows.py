"""The sparse engine on whole windows, without the inputs whose weights are all zero."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.designs import lint_design, lower_graph, tile_graph, tile_randomly, write_design
from benchmarks.networks import NetworkBuilder
from hapqc.backends import build_design
from hapqc.backends.tiling.patches import count_vectors
from hapqc.cosim import cosimulate_build
from hapqc.interpreter.ports import encode_inputs
from hapqc.options import LayerTiling
from hapqc.support.errors import InputError
from hapqc.targets.devices import find_device
from tests.backends.icarus import assert_exact_in_icarus

DEVICE = find_device("xczu7ev")
SPARSE = {"conv": LayerTiling("sparse")}


def build_pruned_layer(shape, output_count, kept_fraction, input_format="spike", seed=0):
    """Return the integer graph of a 3x3 layer with `kept_fraction` of its window's elements, and inputs."""
    network, rng = NetworkBuilder(2, seed, batch=3), np.random.default_rng(seed)
    x = network.add_input(shape, input_format)
    weight = rng.normal(0.05, 0.3, (output_count, shape[0], 3, 3))
    weight *= rng.random(weight.shape[1:]) < kept_fraction
    spikes = network.add_neuron(network.add_conv(x, weight=weight, bias=0.3, pads=(1,) * 4, name="conv"))
    graph = lower_graph(network.build_graph(spikes), network.samples, weight_bits=4, membrane_bits=6)
    return graph, encode_inputs(graph, network.samples)


@pytest.mark.parametrize("seed", range(6))
def test_random_tiling_matches_interpreter_in_icarus(seed, tmp_path):
    graph, inputs = build_pruned_layer(
        (3, 4, 6), 4, (0.5, 0.2, 0.7)[seed % 3], ("spike", "uint2")[seed % 2], seed
    )
    rng, interval = np.random.default_rng(seed), count_vectors(graph, "conv") // (1 + seed // 3)
    tilings = (tile_randomly(graph, rng, interval, ["sparse"]) for _ in range(20))
    graph = next(tiled for tiled in tilings if tiled.by_name["conv"].tiling.masked)
    assert_exact_in_icarus(graph, inputs, tmp_path, seed % 2 * 25_000)


def test_pruned_inputs_cost_no_cycles_and_no_area(tmp_path):
    target_cycles = 7 * 2 * 8 * 8
    (full, _), (pruned, inputs) = (build_pruned_layer((16, 8, 8), 16, fraction) for fraction in (1, 0.3))
    design = write_design(tile_graph(pruned, target_cycles=target_cycles, layers=SPARSE), tmp_path)
    unpruned_design = build_design(tile_graph(full, target_cycles=target_cycles, layers=SPARSE), DEVICE)
    assert design.area.lut < 0.6 * unpruned_design.area.lut
    result = cosimulate_build(tmp_path, design.graph, inputs)
    assert result.mismatches == 0
    assert result.cycles_per_sample == pytest.approx(design.cycles, rel=0.1)
    assert not lint_design(tmp_path, design.top)


def test_loaded_weights_keep_every_input():
    graph, _ = build_pruned_layer((4, 4, 4), 4, 0.3)
    assert (
        not tile_graph(graph, target_cycles=200, weights="loaded", layers=SPARSE)
        .by_name["conv"]
        .tiling.masked
    )


def test_masked_tiling_without_whole_windows_is_rejected():
    graph = tile_graph(build_pruned_layer((4, 4, 4), 4, 0.3)[0], target_cycles=200, layers=SPARSE)
    conv = graph.by_name["conv"]
    edited = replace(conv, tiling=replace(conv.tiling, whole_window=False))
    with pytest.raises(InputError, match="masked needs whole_window"):
        build_design(replace(graph, ops=tuple(edited if op is conv else op for op in graph.ops)), DEVICE)
