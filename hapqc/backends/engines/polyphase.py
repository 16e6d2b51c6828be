"""Transposed convolutions without their zeros.

They reach the backend as an Upsample that fills with zeros and a Conv. Which taps of that Conv are on
non-zero pixels depends only on the phase: the output position modulo the factor. The same pixels are at
fixed, dilated taps of the input upsampled with copies. An engine reads those, with weights for each phase.
"""

import math
from dataclasses import replace

import numpy as np

from hapqc import ir
from hapqc.backends.estimation.features import (
    Features,
    ParameterValues,
    count_counter_features,
    count_terminal_counter_features,
    sum_features,
)
from hapqc.ir.schedule import SINGLE_PIXEL
from hapqc.ir.types import Pair
from hapqc.support.integers import ceil_div

_MAX_FACTOR = 32  # of hapqc_word_counter


def find_phases(graph: ir.Graph, op: ir.Conv) -> Pair:
    """Return the factor of the Upsample whose zeros `op` can skip, or (1, 1) if there is none."""
    source = graph.by_name[op.inputs[0]]
    if not (
        isinstance(source, ir.Upsample)
        and source.fill == "zeros"
        and graph.sole_user(source.name)
        and max(source.factor) <= _MAX_FACTOR
        and op.stride == op.dilation == (1, 1)
        and op.groups == 1
    ):
        return SINGLE_PIXEL
    pads = _compute_pads(op, graph.types[source.name].shape[1:], source.factor)
    return source.factor if min(pads) >= 0 else SINGLE_PIXEL


def is_skipped_upsample(graph: ir.Graph, op: ir.Op) -> bool:
    """Return whether `op` is an Upsample that has no stream, because its Conv has a tiling with phases."""
    user = graph.sole_user(op.name) if isinstance(op, ir.Upsample) else None
    return isinstance(user, ir.Conv) and user.tiling is not None and user.tiling.phases != SINGLE_PIXEL


def split_phases(op: ir.Conv, input_size: tuple[int, ...], phases: Pair) -> ir.Conv:
    """Return a Conv of the input upsampled with copies. Its outputs run over (phase, output of `op`)."""
    kernel, phase_count = _compute_kernel(op, phases), math.prod(phases)
    weight = np.zeros((*phases, *op.weight.shape[:2], *kernel), op.weight.dtype)
    for row, column in np.ndindex(phases):
        first_row, first_column = (op.pads[0] - row) % phases[0], (op.pads[1] - column) % phases[1]
        taps = op.weight[..., first_row :: phases[0], first_column :: phases[1]]
        weight[row, column, ..., : taps.shape[2], : taps.shape[3]] = taps
    events = op.events
    if events is not None:
        events = events[..., :: phases[0], :: phases[1]].repeat(phases[0], -2).repeat(phases[1], -1)
    return replace(
        op,
        weight=weight.reshape(-1, *weight.shape[3:]),
        bias=np.tile(op.bias, phase_count),
        pads=_compute_pads(op, input_size, phases),
        dilation=phases,
        activity=None if op.activity is None else op.activity * phase_count,
        events=events,
        bit_rates=None,
        sampled_windows=None,
    )


def count_word_counter_features(parameters: ParameterValues) -> Features:
    """Return the features of the hapqc_word_counter of an engine with `parameters`."""
    count = parameters["WORD_COUNT"] * parameters["PASS_COUNT"]
    features = count_counter_features(count)
    if "PHASES" not in parameters:
        return features
    columns, rows, *loop_counts = (parameters["PHASES"] >> 32 * index & 0xFFFFFFFF for index in range(5))
    selection = {"wiring": count.bit_length() + columns + rows + 3, "ff_control": columns + rows}
    return sum_features(
        features, selection, count_terminal_counter_features(count // (columns * rows), *loop_counts)
    )


def _compute_kernel(op: ir.Conv, phases: Pair) -> Pair:
    return ceil_div(op.window.kernel[0], phases[0]), ceil_div(op.window.kernel[1], phases[1])


def _compute_pads(op: ir.Conv, input_size: tuple[int, ...], phases: Pair) -> tuple[int, int, int, int]:
    leading = np.subtract(op.pads[:2], phases) + 1
    span = np.subtract(_compute_kernel(op, phases), 1) * phases
    trailing = np.subtract(op.window.compute_output_size(*input_size), input_size) + span - leading
    return int(leading[0]), int(leading[1]), int(trailing[0]), int(trailing[1])
