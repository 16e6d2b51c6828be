"""The sparse engine: one event per non-zero input, from a whole window per cycle if the rate needs it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hapqc.backends.engines.accumulators import (
    build_accumulator,
    count_min_accumulator_features,
    emit_accumulating_instance,
)
from hapqc.backends.engines.base import AccumulationCycles, Engine, MinResources, UtilisationProbe
from hapqc.backends.engines.event import emit_weight_memories
from hapqc.backends.engines.lanes import count_accumulator_features
from hapqc.backends.engines.registry import register_engine
from hapqc.backends.engines.sizes import list_lane_counts
from hapqc.backends.engines.sparse_cycles import (
    assign_elements,
    count_sampled_cycles,
    estimate_mean_cycles,
    interpolate_cycles,
)
from hapqc.backends.engines.spike_driven import QUEUE_DEPTH
from hapqc.backends.engines.workload import (
    MAX_EVENT_BITS,
    MAX_EVENT_VALUE,
    ConvWorkload,
    EngineMapping,
    pad_axis,
)
from hapqc.backends.estimation.area import apply_area_weights
from hapqc.backends.estimation.features import (
    Features,
    ParameterValues,
    count_counter_features,
    count_queue_features,
    sum_features,
)
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Instance, Parameter, concatenate_signals, pack_constants
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import Array, Tiling
from hapqc.ir.schedule import Weights
from hapqc.options import LayerTiling
from hapqc.support.integers import ceil_div, count_index_bits

_BANK_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32)
_MAX_WORD_SIZES = (1, 2, 4, 8, 16)  # elements per bank, when a window has several words
_MAX_PRODUCT_BITS = 1 << 20  # of a layer's stored products
_MAX_EVENT_COUNT_BITS = 6  # the largest input takes at most 64 events
_MAX_MASKED_DENSITY = 0.95  # omitting inputs gives up the rotation that balances the banks
_WIDE_LANE_COUNT = 64  # below it, more lanes cost less than a third bank


def _count_selector_levels(element_count: int) -> int:
    """Return LEVEL_COUNT of hapqc_event_encoder."""
    index_width = (element_count - 1).bit_length()
    return 1 if index_width == 1 else index_width // 2


def _has_skid_buffer(parameters: ParameterValues) -> bool:
    """Return whether hapqc_event_encoder registers its events in a skid buffer."""
    return parameters["ELEMENT_COUNT"] > 1 and not parameters["HAS_QUEUE"]


def _count_encoder_features(parameters: ParameterValues) -> Features:
    """Return the features of one bank's encoder, without its queue."""
    element_count, input_width = parameters["ELEMENT_COUNT"], parameters["MAX_INPUT_VALUE"].bit_length()
    tag_width = (parameters["WORD_COUNT"] * parameters["PASS_COUNT"] - 1).bit_length()
    control_luts, data_luts, register_count = 3.0 + parameters["PLANE_COUNT"], 0.0, 0
    for level in reversed(range(_count_selector_levels(element_count))):
        chunk_count, chunk_width = ceil_div(element_count, 4**level), 4**level * input_width
        data_width = element_count * input_width * (chunk_width > 1)
        tag_width += (chunk_count - 1).bit_length()
        control_luts += 4 + 2 * chunk_count
        data_luts += data_width / 5 + (chunk_width > 1) * chunk_width * ceil_div(chunk_count - 1, 3)
        register_count += data_width + chunk_count + tag_width + 2
        element_count = 4**level
    if parameters["MAX_INPUT_VALUE"] > 1 << parameters["DIGIT_WIDTH"]:
        control_luts += 6 + 2 * input_width
        register_count += input_width + tag_width + 4
    if _has_skid_buffer(parameters):
        event_width = tag_width + parameters["DIGIT_WIDTH"] + 2
        control_luts += event_width + 2
        register_count += 2 * event_width + 2
    return {"selector_control": control_luts, "selector_data": data_luts, "ff_data": register_count}


def _count_features(parameters: ParameterValues) -> Features:
    bank_count, word_count = parameters["BANK_COUNT"], parameters["WORD_COUNT"]
    plane_count = parameters["PLANE_COUNT"]
    index_count = word_count * parameters["PASS_COUNT"]
    word_width = parameters["ELEMENT_COUNT"] * parameters["MAX_INPUT_VALUE"].bit_length()
    level_count = _count_selector_levels(parameters["ELEMENT_COUNT"])
    flag_count = ceil_div(parameters["ELEMENT_COUNT"], 4 ** (level_count - 1)) if level_count else 0
    entry_width = word_width + flag_count + count_index_bits(index_count) + 1
    return sum_features(
        {name: bank_count * count for name, count in _count_encoder_features(parameters).items()},
        count_queue_features(entry_width, bank_count * parameters["HAS_QUEUE"], parameters["family"]),
        count_counter_features(word_count, index_count),
        count_accumulator_features(parameters, plane_count, has_gated_memories=plane_count == 1),
    )


def _compute_latency(parameters: ParameterValues) -> int:
    buffer_latency = parameters["HAS_QUEUE"] or _has_skid_buffer(parameters)
    encoder_latency = _count_selector_levels(parameters["ELEMENT_COUNT"]) + 1 + buffer_latency
    return encoder_latency + 4 + count_index_bits(parameters["BANK_COUNT"] * parameters["PLANE_COUNT"])


@register_engine
class SparseEngine(Engine):
    name = "sparse"
    module = register_module(
        RtlModule(name="hapqc_sparse_engine", latency=_compute_latency, area_features=_count_features)
    )
    is_data_dependent = True
    prefers_whole_windows = True
    has_ternary_lanes = True
    omits_pruned_inputs = True

    def is_candidate(self, workload: ConvWorkload, weights: Weights) -> bool:
        # On one word of spikes per tap, the event engine does the same with fewer row reads.
        is_distinct = workload.input_range.hi > 1 or workload.is_flattened
        return is_distinct and _has_supported_input(workload)

    def enumerate_tilings(
        self, workload: ConvWorkload, weights: Weights, pins: LayerTiling
    ) -> Iterator[Tiling]:
        if not _has_supported_input(workload):
            return
        # With loaded weights, the logic and the image must suit any retrained ones.
        masked = workload.is_flattened and weights != "loaded" and _has_pruned_inputs(workload, pins)
        workload = workload.unflattened.unpruned_window if masked else workload
        digits = _list_digit_options(workload)
        for lane_count in [pins.lanes] if pins.lanes else list_lane_counts(workload):
            is_narrow = lane_count < min(workload.output_count, _WIDE_LANE_COUNT)
            for bank_count in [pins.banks] if pins.banks else _BANK_COUNTS[: 2 if is_narrow else None]:
                for word_size in _list_word_sizes(workload, bank_count, pins):
                    for digit_bits, multiplies in digits:
                        sizes = lane_count, bank_count, word_size
                        yield Tiling(
                            self.name, *sizes, 1, masked=masked, digit_bits=digit_bits, multiplies=multiplies
                        )

    def explain_rejection(self, workload: ConvWorkload, weights: Weights, pins: LayerTiling) -> str:
        if _has_supported_input(workload):
            return (
                f"the sparse engine cannot divide {workload.input_count} inputs among banks = {pins.banks}; "
                "lower banks, or pin word as well"
            )
        return (
            f"the sparse engine needs unsigned inputs of at most {MAX_EVENT_BITS} bits, and this "
            f"layer's input is from {workload.input_range.lo} to {workload.input_range.hi}; "
            "use the dense engine"
        )

    def select_queue_depth(self, mapping: EngineMapping) -> int:
        return QUEUE_DEPTH * _has_queue(mapping)

    def estimate_accumulation_cycles(self, mapping: EngineMapping) -> AccumulationCycles:
        """Return the exact cycles of one pass over each sampled window, in place of the activity levels."""
        cycles = count_sampled_cycles(mapping, _has_queue(mapping))
        return cycles, np.zeros(len(cycles))

    def estimate_cycles(
        self, mapping: EngineMapping, accumulation: AccumulationCycles | None = None
    ) -> float:
        cycles = self._count_window_cycles(mapping, accumulation)
        return estimate_mean_cycles(cycles, mapping.workload.replica_count) * mapping.workload.vector_count

    def estimate_window_cycles(
        self, mapping: EngineMapping, accumulation: AccumulationCycles | None = None
    ) -> Array:
        accumulation = accumulation or self.estimate_accumulation_cycles(mapping)
        cycles = interpolate_cycles(mapping, self._count_window_cycles(mapping, accumulation))
        activity = mapping.workload.window_activity
        total = (
            float(activity.fractions @ cycles) * activity.by_window[0].size / mapping.workload.replica_count
        )
        return cycles * self.estimate_cycles(mapping, accumulation) / total

    def _count_window_cycles(self, mapping: EngineMapping, accumulation: AccumulationCycles | None) -> Array:
        cycles, _ = accumulation or self.estimate_accumulation_cycles(mapping)
        return np.maximum(cycles, mapping.output_beat_count) * mapping.pass_count

    def estimate_min_accumulation_cycles(self, mapping: EngineMapping) -> float:
        event_count = mapping.workload.count_sampled_events(mapping.tiling.digit_bits)[1]
        return max(mapping.words_per_window, event_count / mapping.tiling.banks)

    def count_max_accumulation_cycles(self, mapping: EngineMapping) -> int:
        events_per_input = ceil_div(mapping.max_input_value, 1 << mapping.tiling.digit_bits)
        return mapping.words_per_window * mapping.tiling.word * events_per_input

    def estimate_min_resources(self, mapping: EngineMapping, family_name: str) -> MinResources:
        tiling, workload = mapping.tiling, mapping.workload
        entry_bits = workload.weight_bits + _count_stored_digit_bits(tiling)
        features = count_min_accumulator_features(mapping, family_name, _count_planes(mapping))
        encoder = _count_encoder_features(_get_encoder_parameters(mapping))
        features |= {name: tiling.banks * count for name, count in encoder.items()}
        return MinResources(
            apply_area_weights(features, family_name)["lut"],
            tiling.banks,
            tiling.lanes * entry_bits,
            _count_rows(mapping),
        )

    def emit_datapath(
        self, builder: Builder, mapping: EngineMapping, windows: Stream, cycles: float | None
    ) -> Stream:
        tiling, depth = mapping.tiling, _count_rows(mapping)
        plane_count, address_width = _count_planes(mapping), count_index_bits(depth)
        accumulator = build_accumulator(builder, mapping, plane_count)
        accumulator = replace(
            accumulator, weight_bits=accumulator.weight_bits + _count_stored_digit_bits(tiling)
        )

        def build_bank_rows(bank: int) -> Array:
            return accumulator.encode_rows(_list_bank_entries(mapping, bank))

        parameters: dict[str, Parameter] = {
            **_get_encoder_parameters(mapping),
            "HAS_QUEUE": pack_constants([_has_queue(mapping)], 1),
            "ADDRESS_WIDTH": address_width,
        }
        ports = emit_weight_memories(
            builder, accumulator, address_width, [depth] * tiling.banks, build_bank_rows
        )
        if builder.has_timing:  # the order of the wires does not affect the cost
            windows = replace(windows, data=concatenate_signals(map(windows.get_lane, _order_lanes(mapping))))
        return emit_accumulating_instance(builder, mapping, accumulator, windows, cycles, parameters, ports)

    def list_utilisation_probes(self, instance: Instance, path: str) -> list[UtilisationProbe]:
        signals = [f"{path}.{name}" for name in ("enable", "event_valid", "issue", "hit")]
        return [UtilisationProbe(int(str(instance.parameters["BANK_COUNT"])), *signals)]


def _has_supported_input(workload: ConvWorkload) -> bool:
    input_range = workload.input_range
    return input_range.lo >= 0 < input_range.hi and input_range.bits <= MAX_EVENT_BITS


def _has_pruned_inputs(workload: ConvWorkload, pins: LayerTiling) -> bool:
    """Return whether the whole window `workload` has enough of them to omit, and `pins` permit that."""
    kept_count = workload.unflattened.unpruned_window.input_count
    return (pins.banks or 1) <= kept_count <= _MAX_MASKED_DENSITY * workload.input_count and not pins.word


def _has_queue(mapping: EngineMapping) -> bool:
    return mapping.words_per_window > 1 and mapping.channels_per_beat > 1


def _list_digit_options(workload: ConvWorkload) -> list[tuple[int, bool]]:
    """Return the promising values of (`digit_bits`, `multiplies`), by events times adder width."""
    weight_bits, max_digit_bits = workload.weight_bits, (workload.input_range.hi - 1).bit_length()
    # Without calibration data, the cycles must not depend on a guess at the size of wide inputs.
    is_guessed = not workload.has_sampled_windows and workload.input_range.hi > MAX_EVENT_VALUE
    min_digit_bits = max_digit_bits if is_guessed else max(max_digit_bits - _MAX_EVENT_COUNT_BITS, 0)
    widths = range(min_digit_bits, max_digit_bits + 1)
    cycles = {width: workload.count_sampled_events(width)[1] + 0.5 for width in widths}
    storable = [
        width
        for width in widths
        if width == 0 or workload.weight.size * (weight_bits + width) << width <= _MAX_PRODUCT_BITS
    ]
    stored = sorted(storable, key=lambda width: cycles[width] * (weight_bits + width + 4))[:2]
    multiplied = min(widths, key=lambda width: cycles[width] * (weight_bits * (width + 1) + 24))
    return [(width, False) for width in stored] + [(multiplied, True)] * (multiplied > 1 or not stored)


def _list_word_sizes(workload: ConvWorkload, bank_count: int, pins: LayerTiling) -> list[int]:
    """Return the sizes that leave no bank without inputs. A whole window is always one word."""
    input_count = workload.input_count
    if workload.is_flattened:
        size = ceil_div(input_count, bank_count)
        return [size] if bank_count <= input_count and pins.word in (None, size) else []
    if pins.word:
        return [pins.word]
    beat_counts = {ceil_div(input_count, bank_count * size) for size in _MAX_WORD_SIZES}
    return sorted(
        {ceil_div(input_count, bank_count * count) for count in beat_counts if bank_count <= input_count}
    )


def _count_stored_digit_bits(tiling: Tiling) -> int:
    return 0 if tiling.multiplies else tiling.digit_bits


def _count_planes(mapping: EngineMapping) -> int:
    tiling = mapping.tiling
    return min(tiling.digit_bits + 1, mapping.workload.input_range.bits) if tiling.multiplies else 1


def _get_encoder_parameters(mapping: EngineMapping) -> dict[str, int]:
    return {
        "ELEMENT_COUNT": mapping.tiling.word,
        "MAX_INPUT_VALUE": mapping.max_input_value,
        "DIGIT_WIDTH": mapping.tiling.digit_bits,
        "PLANE_COUNT": _count_planes(mapping),
        "WORD_COUNT": mapping.words_per_window,
        "PASS_COUNT": mapping.pass_count,
        "HAS_QUEUE": _has_queue(mapping),
    }


def _count_rows(mapping: EngineMapping) -> int:
    index_count = (
        mapping.pass_count * mapping.words_per_window - 1
    ) * mapping.rows_per_word + mapping.tiling.word
    return index_count << _count_stored_digit_bits(mapping.tiling)


def _order_lanes(mapping: EngineMapping) -> list[int]:
    """Return the lane of an input word that each [bank, element] reads. Spare ones read the spare lanes."""
    lanes = assign_elements(mapping)[0].flatten()
    lanes[lanes < 0] = np.arange(np.count_nonzero(lanes >= 0), len(lanes))
    return lanes.tolist()


def _list_bank_entries(mapping: EngineMapping, bank: int) -> Array:
    """Return the signed entries of the memory of `bank`, as [row, lane]."""
    workload, tiling = mapping.workload, mapping.tiling
    weights = workload.weight.reshape(workload.output_count, -1).astype(np.int64)
    weights = pad_axis(pad_axis(weights, 0, mapping.pass_count * tiling.lanes), 1, weights.shape[1] + 1)
    selected = weights.reshape(mapping.pass_count, tiling.lanes, -1)[:, :, assign_elements(mapping)[:, bank]]
    rows = pad_axis(np.moveaxis(selected, 1, -1), 2, mapping.rows_per_word)  # [pass, word, element, lane]
    addends = np.roll(np.arange(1 << _count_stored_digit_bits(tiling)) + 1, 1)  # digit 0 is the largest
    return (rows[..., None, :] * addends[:, None]).reshape(-1, tiling.lanes)[: _count_rows(mapping)]
