"""The hardware of the products of two signals, against the integer interpreter."""

from dataclasses import replace

import pytest

from benchmarks.designs import lint_design, lower_graph, write_design
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.backends import build_design
from hapqc.cosim import cosimulate_build
from hapqc.interpreter.ports import encode_inputs
from hapqc.targets.devices import DEVICES

STEP_COUNT, MAP_SIZE = 3, (2, 3)
VECTOR_COUNT = STEP_COUNT * MAP_SIZE[0] * MAP_SIZE[1]


def add_attention(builder, x, head_count, row_count, column_count):
    """Add attention whose three inputs are random channels of `x`."""
    query, key, value = (
        builder.add_op(
            ir.Select, x, channels=builder.rng.integers(builder.types[x].channels, size=head_count * size)
        )
        for size in (column_count, column_count, row_count)
    )
    matrix = builder.add_op(ir.OuterProductSum, value, key, head_count=head_count)
    return builder.add_op(ir.MatrixVectorProduct, query, matrix, head_count=head_count)


def schedule_graph(builder, outputs, cycles, is_time_innermost=True):
    graph = lower_graph(builder.build_graph(*outputs), builder.samples)
    return replace(graph, schedule=ir.Schedule(is_time_innermost, cycles, "rom"))


@pytest.mark.parametrize("is_time_innermost", [True, False])
def test_products_match_interpreter_and_meet_interval(is_time_innermost, tmp_path):
    builder = NetworkBuilder(STEP_COUNT, batch=12)
    spikes = builder.add_input((5, *MAP_SIZE), rate=0.5)
    signed = builder.add_input((2, *MAP_SIZE), "int3")
    # With 4 beats per vector, a word is one product, a part of a row, two rows, and two heads.
    outputs = [
        add_attention(builder, spikes, *sizes) for sizes in ((1, 2, 2), (1, 2, 4), (2, 4, 3), (8, 1, 2))
    ]
    outputs.append(add_attention(builder, signed, 2, 1, 2))
    # Matrices that do not depend on the latest input wait for it instead.
    matrix = builder.add_op(ir.OuterProductSum, spikes, signed)
    last = builder.add_op(ir.Repeat, builder.add_op(ir.TimeReduce, signed, kind="last"))
    outputs.append(builder.add_op(ir.MatrixVectorProduct, last, matrix))
    cycles = 5 * VECTOR_COUNT
    graph = schedule_graph(builder, outputs, cycles, is_time_innermost)
    inputs = encode_inputs(graph, builder.samples)
    assert not lint_design(tmp_path, write_design(graph, tmp_path).top)
    unstalled, stalled = (cosimulate_build(tmp_path, graph, inputs, stall, 0) for stall in (0.0, 0.6))
    assert (unstalled.mismatches, stalled.mismatches) == (0, 0)
    assert unstalled.cycles_per_sample <= cycles


@pytest.mark.parametrize(("beat_count", "lane_count"), [(128, 1), (32, 4), (8, 16), (1, 128)])
def test_attention_lanes_follow_interval_and_need_only_gates(beat_count, lane_count):
    builder = NetworkBuilder(STEP_COUNT)
    output = add_attention(builder, builder.add_input((16, *MAP_SIZE)), 2, 8, 8)
    design = build_design(
        schedule_graph(builder, [output], beat_count * VECTOR_COUNT * 5 // 4), DEVICES["xczu7ev"]
    )
    multipliers = [x.parameters for x in design.netlist.instances if x.module == "hapqc_multiply"]
    assert [(x["LANE_COUNT"], x["A_WIDTH"]) for x in multipliers] == [(lane_count, 1)] * 2
    assert design.area.dsp == 0
