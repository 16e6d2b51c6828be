"""The emitters for OuterProductSum and MatrixVectorProduct. Products stream as [head, row, column]."""

from dataclasses import replace

import numpy as np

from hapqc import ir
from hapqc.backends.components.broadcast import broadcast_pixel, repeat_channels
from hapqc.backends.components.multiplier import multiply_streams, prepare_factors
from hapqc.backends.components.reduction import emit_reduction
from hapqc.backends.components.stream_adapters import repack_stream
from hapqc.backends.components.tap_reduction import emit_tap_reducer
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import concatenate_signals
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.ops.pool import reduce_pixels
from hapqc.backends.ops.registry import register_emitter
from hapqc.support.integers import list_divisors


@register_emitter(ir.OuterProductSum)
def emit_outer_product_sum(builder: Builder, op: ir.OuterProductSum, inputs: list[Stream]) -> Stream:
    a, b = prepare_factors(builder, op, inputs)
    row_count, column_count = a.channel_count // op.head_count, b.channel_count // op.head_count
    lane_count = _select_product_lanes(builder, a, op.head_count, row_count, column_count)
    a = repeat_channels(builder, a, 1, column_count, lane_count)
    b = repeat_channels(builder, b, column_count, row_count, lane_count)
    return reduce_pixels(builder, multiply_streams(builder, a, b), "sum")


@register_emitter(ir.MatrixVectorProduct)
def emit_matrix_vector_product(builder: Builder, op: ir.MatrixVectorProduct, inputs: list[Stream]) -> Stream:
    x, matrix = prepare_factors(builder, op, inputs)
    row_count, column_count = matrix.channel_count // x.channel_count, x.channel_count // op.head_count
    lane_count = _select_product_lanes(builder, x, op.head_count, row_count, column_count)
    matrix = broadcast_pixel(builder, repack_stream(builder, matrix, lane_count), x.shape[1:])
    x = repeat_channels(builder, x, column_count, row_count, lane_count)
    return _sum_runs(builder, multiply_streams(builder, x, replace(matrix, timing=x.timing)), column_count)


def _select_product_lanes(
    builder: Builder, stream: Stream, head_count: int, row_count: int, column_count: int
) -> int:
    """Return the fewest products per cycle that meet the interval, as a part of a row, rows or heads."""
    matrix_size = row_count * column_count
    lane_counts = [
        unit * divisor
        for unit, count in ((1, column_count), (column_count, row_count), (matrix_size, head_count))
        for divisor in list_divisors(count)
    ]
    min_lane_count = builder.select_lane_count(head_count * matrix_size, stream.vector_count)
    return min(count for count in lane_counts if count >= min_lane_count)


def _sum_runs(builder: Builder, stream: Stream, run_length: int) -> Stream:
    """Sum each run of `run_length` channels of `stream`: first within a word, then across words."""
    term_count = min(run_length, stream.lane_count)
    word_count = run_length // term_count
    lanes = np.arange(stream.lane_count).reshape(-1, term_count).T.ravel()
    terms = replace(stream, data=concatenate_signals(map(stream.get_lane, lanes.tolist())))
    sums = emit_tap_reducer(builder, terms, term_count)
    template = replace(
        sums,
        shape=(stream.channel_count // run_length, *stream.shape[1:]),
        beat_count=sums.beat_count // word_count,
        interval=sums.interval * ir.Interval(0, word_count),
    )
    return emit_reduction(builder, sums, "sum", 1, word_count, template)
