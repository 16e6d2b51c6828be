"""The dense engine: it multiplies every input by its weights, in LUTs or in DSP blocks."""

from collections.abc import Iterator
from dataclasses import replace

from hapqc.backends.engines.accumulators import (
    build_accumulator,
    count_min_accumulator_features,
    emit_accumulating_instance,
)
from hapqc.backends.engines.base import Engine, MinResources
from hapqc.backends.engines.gather import (
    arrange_gathered_weights,
    count_kept_inputs,
    count_pass_cycles,
    count_pass_rows,
    emit_gather,
)
from hapqc.backends.engines.lanes import count_accumulator_features, count_adder_tree_bits
from hapqc.backends.engines.polyphase import count_word_counter_features
from hapqc.backends.engines.registry import register_engine
from hapqc.backends.engines.sizes import (
    list_chunk_sizes,
    list_lane_counts,
)
from hapqc.backends.engines.workload import ConvWorkload, EngineMapping
from hapqc.backends.estimation.area import apply_area_weights
from hapqc.backends.estimation.features import (
    Features,
    ParameterValues,
    count_terminal_counter_features,
    sum_features,
)
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Memory, Parameter, pack_constants
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import BLOCK, Array, Tiling
from hapqc.ir.schedule import Weights
from hapqc.options import LayerTiling
from hapqc.support.integers import ceil_div, count_index_bits, list_divisors
from hapqc.targets.dsp import count_dsp_blocks, count_weights_per_dsp

_MAX_TERMS_PER_LANE = 256
_MAX_MASKED_DENSITY = 0.8
_MAX_MASKED_WORD_COUNT = 64  # per window; each bank stores its part of two windows in LUT RAM
_MASKED_WORD_SIZE_COUNT = 3
_MAX_MERGED_DEPTH = 16  # a deeper ROM has almost no equal columns


def _count_features(parameters: ParameterValues) -> Features:
    word_count, bank_count = parameters["WORD_COUNT"], parameters["BANK_COUNT"]
    input_bits, weight_bits = parameters["INPUT_WIDTH"], parameters["WEIGHT_WIDTH"]
    counters = sum_features(
        count_terminal_counter_features(word_count),
        count_word_counter_features(parameters),
    )
    if not parameters["WEIGHTS_PER_DSP"]:
        return sum_features(count_accumulator_features(parameters, input_bits), counters)
    product_sums = count_accumulator_features(
        {**parameters, "WEIGHT_WIDTH": weight_bits + input_bits, "RETIME": 0}, 1
    )
    input_sum = {
        "adder": count_adder_tree_bits(bank_count, input_bits, bank_count)[0],
        "correction": parameters["UNIT_COUNT"] * input_bits,
    }
    weight_registers = {"ff_tree": parameters["LANE_COUNT"] * bank_count * weight_bits}
    return sum_features(product_sums, input_sum, counters, weight_registers)


def _estimate_distinct_fraction(column_count: int, depth: int) -> float:
    """Return the expected fraction of the columns of a random ROM of `depth` rows that are distinct."""
    if depth > _MAX_MERGED_DEPTH:
        return 1.0
    pattern_count = 1 << depth
    return pattern_count * (1 - (1 - 1 / pattern_count) ** column_count) / column_count


def _count_rows_per_pass(mapping: EngineMapping) -> int:
    return count_pass_rows(mapping) if mapping.tiling.masked else mapping.words_per_window


@register_engine
class DenseEngine(Engine):
    name = "dense"
    has_ternary_lanes = True
    module = register_module(
        RtlModule(
            name="hapqc_dense_engine",
            latency=lambda parameters: 4 + count_index_bits(parameters["BANK_COUNT"]),
            area_features=_count_features,
        )
    )

    def enumerate_tilings(
        self, workload: ConvWorkload, weights: Weights, pins: LayerTiling
    ) -> Iterator[Tiling]:
        max_bank_count = _MAX_TERMS_PER_LANE // workload.input_range.bits
        bank_counts = [pins.banks] if pins.banks else list_chunk_sizes(workload.input_count, max_bank_count)
        for lane_count in [pins.lanes] if pins.lanes else list_lane_counts(workload):
            yield from (Tiling(self.name, lane_count, bank_count, 1, 1) for bank_count in bank_counts)
        if workload.input_range.bits > 1 and workload.block_density < _MAX_MASKED_DENSITY:
            yield from self._enumerate_masked_tilings(workload, pins, max_bank_count)

    def _enumerate_masked_tilings(
        self, workload: ConvWorkload, pins: LayerTiling, max_bank_count: int
    ) -> Iterator[Tiling]:
        """Yield tilings of one pruning block per pass, with the narrowest words that sustain their rate."""
        lane_count = min(BLOCK, workload.output_count)
        if pins.lanes not in (None, lane_count):
            return
        kept_count = count_kept_inputs(workload, lane_count)
        pass_count = ceil_div(workload.output_count, lane_count)
        input_count = workload.tap_count * workload.input_count
        for bank_count in [pins.banks] if pins.banks else list_chunk_sizes(kept_count, max_bank_count):
            max_word_count = min(ceil_div(kept_count, bank_count) * pass_count, _MAX_MASKED_WORD_COUNT)
            sizes = [
                size for size in list_divisors(workload.input_count) if size * max_word_count >= input_count
            ]
            for word_size in [pins.word] if pins.word else sizes[:_MASKED_WORD_SIZE_COUNT]:
                yield Tiling(self.name, lane_count, bank_count, word_size, 1, masked=True)

    def supports_phases(self, tiling: Tiling) -> bool:
        return not tiling.masked

    def stores_windows(self, tiling: Tiling) -> bool:
        return tiling.masked

    def count_scan_cycles(self, mapping: EngineMapping) -> int:
        return count_pass_cycles(mapping) if mapping.tiling.masked else mapping.words_per_window

    def enumerate_dsp_tilings(
        self, mapping: EngineMapping, family_name: str, max_dsp_count: float
    ) -> Iterator[Tiling]:
        workload, tiling = mapping.workload, mapping.tiling
        weights_per_dsp = count_weights_per_dsp(workload.weight_bits, workload.input_range.bits, family_name)
        if 0 < count_dsp_blocks(tiling.lanes, tiling.banks, weights_per_dsp) <= max_dsp_count:
            yield replace(tiling, on_dsp=True)

    def estimate_min_resources(self, mapping: EngineMapping, family_name: str) -> MinResources:
        workload, tiling = mapping.workload, mapping.tiling
        row_width = tiling.lanes * tiling.banks * workload.weight_bits
        plane_count = 1 if tiling.on_dsp else workload.input_range.bits
        return MinResources(
            apply_area_weights(
                count_min_accumulator_features(mapping, family_name, plane_count), family_name
            )["lut"],
            memory_count=1,
            memory_width=row_width,
            memory_depth=mapping.pass_count * _count_rows_per_pass(mapping),
        )

    def emit_datapath(
        self, builder: Builder, mapping: EngineMapping, windows: Stream, cycles: float | None
    ) -> Stream:
        """Add the engine and one memory, whose row {pass, tap, beat} has all banks' and lanes' weights."""
        accumulator = build_accumulator(builder, mapping, windows.element_width)
        tiling, weight_bits = mapping.tiling, accumulator.weight_bits
        depth = mapping.pass_count * _count_rows_per_pass(mapping)

        def build_rows() -> Array:
            weights = arrange_gathered_weights(mapping) if tiling.masked else mapping.arrange_weights()
            return accumulator.encode_rows(weights.reshape(depth, -1))

        if tiling.masked:
            windows = emit_gather(builder, mapping, windows)
        memory = Memory(tiling.banks * tiling.lanes * weight_bits, depth, "weights", build_rows)
        memory_ports = builder.add_memories("weights", count_index_bits(depth), [memory])
        weights_per_dsp = (
            count_weights_per_dsp(weight_bits, windows.element_width, builder.family) if tiling.on_dsp else 0
        )
        parameters: dict[str, Parameter] = {
            "WORD_COUNT": _count_rows_per_pass(mapping),
            "INPUT_WIDTH": windows.element_width,
            "IS_SIGNED": pack_constants([windows.interval.signed], 1),
            "WEIGHTS_PER_DSP": weights_per_dsp,
        }
        input_offset = windows.interval.signed << windows.element_width - 1
        return emit_accumulating_instance(
            builder,
            mapping,
            accumulator,
            windows,
            cycles,
            parameters,
            memory_ports,
            input_offset,
            weights_per_dsp,
            1.0 if builder.is_reloadable else _estimate_distinct_fraction(tiling.lanes * weight_bits, depth),
        )
