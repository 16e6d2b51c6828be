"""The candidate tilings of a layer, over all engines."""

from dataclasses import replace

import numpy as np

from hapqc.backends.engines.base import Engine
from hapqc.backends.engines.registry import get_engine, list_engines
from hapqc.backends.engines.workload import ConvWorkload, can_select_phases
from hapqc.ir import Tiling
from hapqc.ir.schedule import SINGLE_PIXEL, Weights
from hapqc.ir.types import Pair
from hapqc.options import LayerTiling

_MAX_BY_BIT_WEIGHT_COUNT = 1 << 21  # with a separate weight for every input bit
_MAX_OPTIONAL_WINDOW_BITS = 1536  # a larger window costs more to buffer than it saves in cycles


def select_engines(workload: ConvWorkload, weights: Weights, pins: LayerTiling) -> list[Engine]:
    """Return the engine in `pins`, else those that `weights` requires, else the candidates for `workload`."""
    if pins.engine:
        return [get_engine(pins.engine)]
    required = [engine for engine in list_engines() if engine.is_required(workload, weights)]
    return required or [engine for engine in list_engines() if engine.is_candidate(workload, weights)]


def enumerate_candidates(
    workload: ConvWorkload, weights: Weights, pins: LayerTiling, needs_whole_windows: bool = False
) -> list[Tiling]:
    """Return the tilings of `workload` with `units` = 1 that match the engine and sizes in `pins`.

    With `needs_whole_windows`, all take whole windows. Otherwise only the engines that prefer those do.
    """
    if needs_whole_windows:
        serial, whole = [], _enumerate_engine_candidates(workload.flattened, weights, pins)
        whole = [tiling for tiling in whole if pins.lanes in (None, tiling.lanes)]
    else:
        serial, whole = _enumerate_engine_candidates(workload, weights, pins), []
        if workload.window_bits <= _MAX_OPTIONAL_WINDOW_BITS:
            flattened = workload.flattened
            engines = [
                engine for engine in select_engines(flattened, weights, pins) if engine.prefers_whole_windows
            ]
            whole = [
                tiling for engine in engines for tiling in engine.enumerate_tilings(flattened, weights, pins)
            ]
    return serial + [replace(tiling, whole_window=True) for tiling in whole]


def enumerate_polyphase_candidates(
    workload: ConvWorkload, phases: Pair, weights: Weights, pins: LayerTiling
) -> list[Tiling]:
    """Return the tilings of `workload` that skip the zeros of an Upsample by the factor `phases`."""
    if phases == SINGLE_PIXEL:
        return []
    return [
        replace(tiling, phases=phases)
        for tiling in _enumerate_engine_candidates(workload.get_polyphase(phases), weights, pins)
        if can_select_phases(workload, tiling)
    ]


def _enumerate_engine_candidates(workload: ConvWorkload, weights: Weights, pins: LayerTiling) -> list[Tiling]:
    engines = select_engines(workload, weights, pins)
    candidates = [
        tiling for engine in engines for tiling in engine.enumerate_tilings(workload, weights, pins)
    ]
    if workload.is_splittable_by_bit and (not candidates or _is_cheaper_by_bit(workload, weights)):
        for engine in engines if pins.engine else list_engines():
            candidates += engine.enumerate_by_bit_tilings(workload, pins)
    return list(dict.fromkeys(candidates))


def list_unit_counts(workload: ConvWorkload, candidate: Tiling, pins: LayerTiling) -> list[int]:
    """Return the ascending values of `units` that are legal for `candidate` and match `pins`."""
    counts = get_engine(candidate.engine).list_unit_counts(workload, candidate, pins)
    if workload.replica_count > 1:  # a patch is one word
        counts = [count for count in counts if count == candidate.lanes == workload.output_count]
    return [count for count in counts if pins.units in (None, count)]


def _is_cheaper_by_bit(workload: ConvWorkload, weights: Weights) -> bool:
    """Return whether so few input bits are set that the wider rows need under half the dense adders."""
    input_bits, weight_bits = workload.input_range.bits, workload.weight_bits
    if (
        weights not in ("auto", "rom")
        or not workload.has_bit_rates
        or workload.weight.size * input_bits > _MAX_BY_BIT_WEIGHT_COUNT
    ):
        return False
    return bool(np.mean(np.asarray(workload.op.bit_rates)) * (weight_bits + input_bits - 1) < weight_bits / 2)
