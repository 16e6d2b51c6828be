"""Emits an engine whose lanes accumulate rows of weights: the format and timing of its sums."""

from dataclasses import replace
from functools import partial

import numpy as np

from hapqc.backends.components.rescale import rescale_stream
from hapqc.backends.engines.lanes import Accumulator, count_min_lane_features
from hapqc.backends.engines.workload import EngineMapping
from hapqc.backends.estimation.features import (
    Features,
)
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Parameter, Signal, pack_constants
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import BLOCK, Array, FixedNeuron, Interval
from hapqc.ir.types import Pair
from hapqc.support.integers import count_index_bits
from hapqc.targets.dsp import count_dsp_blocks
from hapqc.targets.families import get_family


def build_accumulator(builder: Builder, mapping: EngineMapping, plane_count: int = 1) -> Accumulator:
    """Return the accumulator of one group of lanes in `mapping`, for inputs of `plane_count` gates each."""
    workload, tiling = mapping.workload, mapping.tiling
    # Reloadable weights have the width of their format, and others the minimum.
    weight_bits = (builder.is_reloadable and workload.op.weight_bits) or workload.weight_bits
    is_ternary = builder.uses_primitives and mapping.engine.has_ternary_lanes and not tiling.on_dsp
    return Accumulator(
        mapping.lanes_per_group, tiling.banks, plane_count, weight_bits + tiling.paired, is_ternary
    )


def count_min_accumulator_features(
    mapping: EngineMapping, family_name: str, plane_count: int = 1
) -> Features:
    """Return a lower bound on the area features of the lanes of `mapping`."""
    workload, tiling = mapping.workload, mapping.tiling
    has_primitives = bool(get_family(family_name).primitive_library) and mapping.engine.has_ternary_lanes
    return count_min_lane_features(
        tiling.lanes,
        tiling.banks * plane_count,
        workload.weight_bits + tiling.paired,
        workload.min_sum_bits,
        has_primitives,
    )


def emit_accumulating_instance(
    builder: Builder,
    mapping: EngineMapping,
    accumulator: Accumulator,
    windows: Stream,
    cycles: float | None,
    parameters: dict[str, Parameter],
    memory_ports: dict[str, Signal],
    input_offset: int = 0,
    weights_per_dsp: int = 0,
    distinct_fraction: float = 1.0,
) -> Stream:
    """Add the engine's module with `parameters` and those of the accumulators, and return the stream of sums.

    `input_offset` is what the engine adds to every input to make it unsigned. `distinct_fraction` of a
    bank's weight bits differ from each other; synthesis merges the gating registers of the others.
    """
    workload, tiling, engine = mapping.workload, mapping.tiling, mapping.engine
    weight_bits = accumulator.weight_bits
    offset_correction = workload.weight.sum(axis=(1, 2), dtype=np.int64) * input_offset if input_offset else 0
    bias = workload.op.bias.astype(np.int64) - offset_correction
    can_absorb_bias = mapping.pass_count == 1 and not builder.is_reloadable
    accumulator_init = bias + _get_neuron_bias(builder, mapping) if can_absorb_bias else 0 * bias
    if builder.is_reloadable:
        fan_in = int(workload.compute_block_mask(BLOCK).sum(axis=(1, 2)).max())
        input_range = Interval(0, windows.interval.hi + input_offset)
        interval = Interval.from_bits(weight_bits) * input_range * Interval(0, max(fan_in, 1))
    else:
        interval = Interval.from_values(
            *(bound + offset_correction + accumulator_init for bound in workload.sum_bounds)
        )
    accumulator_width = max(interval.bits, weight_bits + (windows.element_width if weights_per_dsp else 0))
    biases = (bias - accumulator_init).reshape(workload.phase_count, -1)
    is_bias_periodic = workload.phase_count > 1 and input_offset > 0
    has_bias = not is_bias_periodic and (biases.any() or builder.is_reloadable)
    template = replace(
        windows,
        shape=(biases.shape[1], *workload.output_size),
        lane_count=tiling.units,
        beat_count=mapping.passes_per_window * mapping.output_beat_count,
        element_width=accumulator_width,
        interval=interval,
        bias=biases[0] if has_bias else None,
    )
    init_by_lane = accumulator_init[: tiling.lanes].tolist() + [0] * (tiling.lanes - len(accumulator_init))
    parameters = {
        "LANE_COUNT": mapping.lanes_per_group,
        "BANK_COUNT": tiling.banks,
        "WORD_COUNT": mapping.words_per_window,
        "PASS_COUNT": mapping.pass_count,
        "RETIME": int(get_family(builder.family).needs_engine_retiming),
        **parameters,
        **accumulator.parameters,
        "WEIGHT_WIDTH": weight_bits,
        "ACCUMULATOR_WIDTH": accumulator_width,
        "UNIT_COUNT": tiling.units,
        "INITIAL_VALUES": pack_constants(init_by_lane, accumulator_width),
    }
    if workload.phase_count > 1:
        loop_counts = windows.inner_step_count, *workload.output_size[::-1]
        parameters["PHASES"] = pack_constants([*tiling.phases[::-1], *loop_counts], 32)
    window_count = workload.vector_count * workload.phase_count
    cycles = cycles or engine.estimate_cycles(mapping)
    serialiser_latency = count_index_bits(mapping.output_beat_count) / 2
    queued_windows = engine.select_queue_depth(mapping) / (
        engine.count_scan_cycles(mapping) * mapping.passes_per_window
    )
    has_profile = engine.is_data_dependent and workload.events is not None
    sums = builder.add_stream_instance(
        engine.module.short_name,
        parameters,
        windows.get_consumer_ports("in") | memory_ports,
        template,
        latency=cycles / window_count + engine.module.compute_latency(parameters) + serialiser_latency,
        cycles=cycles,
        worst_cycles=engine.count_max_cycles(mapping),
        pass_count=mapping.passes_per_window,
        slack=(1 + queued_windows) / window_count,
        profile=partial(_compute_cycle_profile, mapping, windows.is_time_innermost) if has_profile else None,
        hints={
            "unread_bits": _count_unread_bits(builder, mapping, weight_bits),
            "distinct_fraction": distinct_fraction,
            "dsp": count_dsp_blocks(tiling.lanes, tiling.banks, weights_per_dsp),
        },
    )
    return _add_periodic_bias(builder, sums, biases, tiling.phases) if is_bias_periodic else sums


def _add_periodic_bias(builder: Builder, sums: Stream, biases: Array, phases: Pair) -> Stream:
    """Add `biases`, [phase, channel], to `sums`, with a memory for one period of the rows."""
    channel_count, row_count, column_count = sums.shape
    period = row_count if row_count % phases[0] else phases[0]
    by_pixel = biases.T.reshape(-1, *phases)[:, np.arange(period) % phases[0]][
        ..., np.arange(column_count) % phases[1]
    ]
    rows = replace(sums, shape=(channel_count, period, column_count))
    return replace(rescale_stream(builder, rows, bias=by_pixel), shape=sums.shape)


def _get_neuron_bias(builder: Builder, mapping: EngineMapping) -> Array | int:
    """Return the bias of the following neuron. In the accumulators, it saves each neuron unit an adder."""
    neuron = builder.graph.sole_user(mapping.workload.op.name)
    if not isinstance(neuron, FixedNeuron) or neuron.bias.shape[1:] != (1, 1):
        return 0
    return neuron.bias.ravel() >> neuron.widen


def _count_unread_bits(builder: Builder, mapping: EngineMapping, weight_bits: int) -> int:
    """Count the low bits of a sum that the following neuron shifts out, and synthesis therefore removes."""
    neuron = builder.graph.sole_user(mapping.workload.op.name)
    if not isinstance(neuron, FixedNeuron) or mapping.pass_count > 1 or builder.is_reloadable:
        return 0
    return int(np.clip(neuron.shift.min() - neuron.widen, 0, weight_bits - 1))


def _compute_cycle_profile(mapping: EngineMapping, is_time_innermost: bool) -> Array:
    """Return the cycles of each window of the calibration samples, as [sample, vector] in stream order."""
    activity = mapping.workload.window_activity
    cycles = np.interp(activity.by_window, activity.levels, mapping.engine.estimate_window_cycles(mapping))
    cycles /= mapping.workload.replica_count * mapping.workload.phase_count
    return (cycles.swapaxes(1, 2) if is_time_innermost else cycles).reshape(len(cycles), -1)
