"""Rates above one tap per cycle: whole windows, patches of pixels and the sparse engine."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.designs import lower_graph, tile_graph, tile_randomly, write_design
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.backends import build_design
from hapqc.backends.tiling.patches import count_vectors
from hapqc.cosim import cosimulate_build
from hapqc.interpreter.ports import encode_inputs
from hapqc.ir.text import format_graph, parse_graph
from hapqc.options import LayerTiling
from hapqc.support.errors import InputError
from hapqc.targets.devices import find_device
from tests.backends.icarus import assert_exact_in_icarus

GEOMETRY_SEEDS = range(14)
SENSOR_SHAPE, STEP_COUNT = (2, 22, 40), 3
WINDOW_COUNT = 11 * 20 * STEP_COUNT


def generate_geometry_design(seed):
    """Return two tiled windowed ops of random geometry, and a silent, a saturated and a random input."""
    rng = np.random.default_rng(seed)

    def choose_option(*options):
        return options[rng.integers(len(options))]

    def choose_window():
        sizes = {
            "stride": (choose_option(1, 2, 3), choose_option(1, 2, 2)),
            "dilation": (choose_option(1, 1, 2), choose_option(1, 1, 2)),
        }
        return (choose_option(1, 2, 3), choose_option(1, 2, 3)), sizes

    network = NetworkBuilder(choose_option(1, 2, 3), seed, batch=3)
    x = network.add_input(
        (choose_option(1, 2, 3), choose_option(5, 6), choose_option(7, 12, 16)),
        choose_option("spike", "uint2", "uint4", "int3"),
    )
    kernel, sizes = choose_window()
    pads = tuple(choose_option(0, 1, 2, 4) for _ in range(4))
    x = network.add_conv(x, choose_option(1, 2, 3), kernel, bias=0.3, pads=pads, **sizes)
    x = network.add_neuron(x, emit=choose_option("spikes", "spikes", "membrane"))
    channel_count, (kernel, sizes) = network.types[x].channels, choose_window()
    pads = tuple((size - 1) * dilation for size, dilation in zip(kernel, sizes["dilation"], strict=True)) * 2
    if seed % 4 < 2:
        x = network.add_conv(
            x, channel_count, kernel, pads=pads, groups=(1, channel_count)[seed % 4], **sizes
        )
    else:
        pads = tuple(size - 1 for size in kernel) * 2
        x = network.add_op(
            ir.Pool, x, kind=("max", "sum")[seed % 2], kernel=kernel, stride=sizes["stride"], pads=pads
        )
    graph = lower_graph(
        network.build_graph(x), network.samples, weight_bits=choose_option(3, 4), membrane_bits=6
    )
    inputs = encode_inputs(graph, network.samples)
    for name, values in inputs.items():
        values[:, 0], values[:, 1] = 0, graph.types[name].range.hi
    interval = max(max(count_vectors(graph, name) for name in graph.types) // choose_option(1, 2, 2, 5), 1)
    is_unsigned = all(graph.types[op.inputs[0]].range.lo >= 0 for op in graph.ops if isinstance(op, ir.Conv))
    return tile_randomly(graph, rng, interval, ["sparse"] if is_unsigned and seed % 5 else None), inputs


@pytest.mark.parametrize("seed", GEOMETRY_SEEDS)
def test_random_geometry_matches_interpreter_in_icarus(seed, tmp_path):
    graph, inputs = generate_geometry_design(seed)
    assert_exact_in_icarus(graph, inputs, tmp_path, seed % 2 * 25_000, seed % 3 * 31)


def test_geometry_seeds_cover_every_variant():
    graphs = [generate_geometry_design(seed)[0] for seed in GEOMETRY_SEEDS]
    instances = [
        instance
        for graph in graphs
        for instance in build_design(graph, find_device("xczu7ev")).netlist.instances
    ]
    modules = {instance.module for instance in instances}
    assert {"hapqc_join", "hapqc_tap_reducer", "hapqc_transpose", "hapqc_window_buffer"} <= modules
    tilings = [op.tiling for graph in graphs for op in graph.ops if isinstance(op, ir.Conv) and op.tiling]
    assert {tiling.multiplies for tiling in tilings if tiling.digit_bits} == {True, False}
    assert any(min(patch) > 1 for graph in graphs for patch in graph.schedule.patches.values())
    assert {graph.schedule.time_innermost for graph in graphs} == {True, False}


def generate_events(seed):
    rng, size = np.random.default_rng(seed), (STEP_COUNT, 6, *SENSOR_SHAPE)
    return (rng.random(size) < 0.01) * rng.geometric(0.5, size)


@pytest.fixture(scope="module")
def sensor_layer():
    network = NetworkBuilder(STEP_COUNT)
    x = network.add_input(SENSOR_SHAPE, "uint8", name="x")
    spikes = network.add_neuron(
        network.add_conv(x, 4, (3, 3), bias=0.4, stride=(2, 2), pads=(1,) * 4, name="conv")
    )
    return lower_graph(
        network.build_graph(spikes),
        {"x": generate_events(0).astype(np.float32)},
        weight_bits=4,
        membrane_bits=6,
    )


def test_tiler_reaches_several_windows_per_cycle_as_estimated(sensor_layer, tmp_path):
    target_cycles = int(0.65 * WINDOW_COUNT)
    graph = parse_graph(format_graph(tile_graph(sensor_layer, target_cycles=target_cycles)))
    design = write_design(graph, tmp_path)
    assert all(instance.parameters.get("IS_PIPELINED", 1) for instance in design.netlist.instances)
    result = cosimulate_build(tmp_path, graph, {"x": generate_events(1)})
    assert result.mismatches == 0
    assert result.cycles_per_sample <= target_cycles
    assert result.cycles_per_sample == pytest.approx(design.cycles, rel=0.1)

    silent = np.zeros((STEP_COUNT, 2, *SENSOR_SHAPE), np.int64)
    result = cosimulate_build(tmp_path, graph, {"x": silent})
    assert (result.mismatches, result.cycles_per_sample) == (0, WINDOW_COUNT / 2)
    result = cosimulate_build(tmp_path, graph, {"x": silent + 255})
    assert result.mismatches == 0
    assert result.cycles_per_sample <= design.worst_cycles


def test_ports_keep_one_pixel_per_word_while_that_reaches_the_target(sensor_layer):
    assert not tile_graph(sensor_layer, target_cycles=2 * count_vectors(sensor_layer, "x")).schedule.patches


def test_budget_buys_rates_above_one_window_per_cycle(sensor_layer):
    design = build_design(tile_graph(sensor_layer, max_lut=4000), find_device("xczu7ev"))
    assert design.cycles < WINDOW_COUNT
    assert design.area.lut <= 4000


def test_pins_that_rule_out_patches_limit_the_rate(sensor_layer):
    graph = tile_graph(sensor_layer, max_lut=4000, layers={"conv": LayerTiling(lanes=2)})
    assert "conv" not in graph.schedule.patches
    assert graph.by_name["conv"].tiling.lanes == 2


@pytest.mark.parametrize(
    ("patches", "message"),
    [
        ({"x": (3, 3)}, "must share one of"),
        ({"y": (1, 2)}, "not an op"),
        ({"x": (2, 2)}, "needs whole_window"),
    ],
)
def test_edited_patches_are_rejected(sensor_layer, patches, message):
    graph = tile_graph(sensor_layer, target_cycles=10**6, layers={"conv": LayerTiling("dense")})
    with pytest.raises(InputError, match=message):
        build_design(
            replace(graph, schedule=replace(graph.schedule, patches=patches)), find_device("xczu7ev")
        )
