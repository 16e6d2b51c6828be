"""The dense engine with a static schedule that skips pruned inputs."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.designs import lint_design, lower_graph, tile_graph, write_design
from benchmarks.workloads import Stage, generate_weight
from hapqc import ir
from hapqc.backends import build_design
from hapqc.cosim import cosimulate_build
from hapqc.targets.devices import find_device


def lower_layer(shape, stage, input_format):
    rng = np.random.default_rng(0)
    weight = generate_weight(rng, shape[0], stage).astype(np.float32)
    pads = (stage.kernel // 2,) * 4
    ops = (
        ir.Input("x", (), shape, format=input_format),
        ir.Conv("conv", ("x",), weight, np.arange(stage.channels, dtype=np.float32), pads=pads),
    )
    ports = (ir.Port("x", "x", "T,B,C,H,W"),), (ir.Port("y", "conv", "T,B,C,H,W"),)
    return lower_graph(ir.Graph("layer", 2, ops, *ports), weight_bits=4)


@pytest.mark.parametrize(
    ("tiling", "input_format"),
    [
        (ir.Tiling("dense", 16, 3, 2, 4, masked=True), "real:-1:1"),
        (ir.Tiling("dense", 16, 7, 18, 16, masked=True, whole_window=True), "uint2"),
    ],
)
def test_masked_tiling_is_exact_at_the_estimated_rate(tiling, input_format, tmp_path):
    shape = (6, 4, 5)
    graph = lower_layer(shape, Stage(40, 3, keep=0.5), input_format)
    ops = (graph.ops[0], replace(graph.by_name["conv"], tiling=tiling), *graph.ops[2:])
    design = write_design(replace(graph, ops=ops, schedule=ir.Schedule(True, 400)), tmp_path)
    assert not lint_design(tmp_path, design.top)
    input_range = graph.types["x"].range
    inputs = np.random.default_rng(1).integers(input_range.lo, input_range.hi + 1, (2, 4, *shape))
    inputs[:, 0], inputs[:, 1] = input_range.lo, input_range.hi
    result = cosimulate_build(tmp_path, design.graph, {"x": inputs})
    assert result.mismatches == 0
    assert result.cycles_per_sample == pytest.approx(design.cycles, rel=0.01)
    assert result.cycles_per_sample < 0.7 * 40 * 54 * 3 / tiling.banks  # windows x inputs x passes
    assert cosimulate_build(tmp_path, design.graph, {"x": inputs}, stall=0.5, interrupt=70).mismatches == 0


def test_pruning_shrinks_a_layer_with_multi_bit_inputs():
    areas = []
    for keep in (1, 0.5):
        graph = tile_graph(
            lower_layer((16, 8, 8), Stage(32, 3, keep=keep), "real:-1:1"), target_cycles=128 * 18
        )
        assert graph.by_name["conv"].tiling.masked == (keep < 1)
        areas.append(build_design(graph, find_device("xczu7ev")).area.lut_sites)
    assert areas[1] < 0.75 * areas[0]
