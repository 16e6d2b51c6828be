"""The event engine: each bank decodes its input spikes and adds one row of weights per spike."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import cast

from hapqc.backends.engines.accumulators import build_accumulator, emit_accumulating_instance
from hapqc.backends.engines.base import AccumulationCycles, MinResources, UtilisationProbe
from hapqc.backends.engines.lanes import Accumulator, count_accumulator_features
from hapqc.backends.engines.pairs import GROUP_SIZE, PAIR_PATTERNS, estimate_pair_moments, sum_pairs
from hapqc.backends.engines.registry import register_engine
from hapqc.backends.engines.sizes import (
    list_lane_counts,
)
from hapqc.backends.engines.spike_driven import (
    SpikeDrivenEngine,
    count_decoder_features,
)
from hapqc.backends.engines.statistics import estimate_maximum
from hapqc.backends.engines.workload import ConvWorkload, EngineMapping, pad_axis
from hapqc.backends.estimation.features import (
    Features,
    ParameterValues,
    sum_features,
)
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Instance, Memory, Parameter, Signal, pack_bits, pack_constants
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import Array, Tiling
from hapqc.ir.schedule import Weights
from hapqc.options import LayerTiling
from hapqc.support.errors import InputError, Problem
from hapqc.support.integers import count_index_bits

_MAX_MASK_COUNT = 32  # beyond this, the mask of an input takes several LUTs
_MAX_MASKED_DENSITY = 0.8
_MAX_PAIRED_DEPTH = 1024  # pairs take 2.5 times the rows, so they pay only where block RAM has unused depth
_MIN_PAIRED_LANE_COUNT = 16
_MIN_PAIRED_ACTIVITY = 0.1  # at this firing rate, pairs save 13% of the cycles


def _compute_latency(parameters: ParameterValues) -> int:
    return (
        (12 if parameters["IS_RANKED"] else 8)
        + (not parameters["HAS_FIFO"])
        + count_index_bits(parameters["BANK_COUNT"])
    )


def _count_features(parameters: ParameterValues) -> Features:
    bank_count, word_width, address_width = (
        parameters["BANK_COUNT"],
        parameters["WORD_WIDTH"],
        parameters["ADDRESS_WIDTH"],
    )
    word_index_width = count_index_bits(parameters["WORD_COUNT"] * parameters["PASS_COUNT"])
    tag_width = address_width + word_width if parameters["IS_RANKED"] else word_index_width
    rank_unit_count = bank_count * parameters["IS_RANKED"]
    rank_units = {
        "rank": rank_unit_count * (3.2 * word_width + address_width),
        "ff_data": rank_unit_count * (4 * word_width + 3 * address_width),
    }
    return sum_features(
        rank_units,
        count_decoder_features(parameters, bank_count, tag_width, parameters["HAS_FIFO"]),
        _count_variant_features(parameters, word_index_width),
        count_accumulator_features(parameters, 1, has_gated_memories=True),
    )


def _count_variant_features(parameters: ParameterValues, word_index_width: int) -> Features:
    """Return the features of the address adders of IS_PAIRED and of the mask logic."""
    bank_count = parameters["BANK_COUNT"]
    masked_input_count = bank_count * parameters["WORD_WIDTH"] * (parameters.get("MASK_COUNT", 1) > 1)
    return {
        "pair_address": bank_count * parameters["IS_PAIRED"] * (word_index_width + 2),
        "mask": masked_input_count * (1 if word_index_width <= 4 else 2.3),
        "ff_data": masked_input_count,
    }


def emit_weight_memories(
    builder: Builder,
    accumulator: Accumulator,
    address_width: int,
    depths: list[int],
    build_rows: Callable[[int], Array],
) -> dict[str, Signal]:
    """Add a memory for each of `depths`, with the contents `build_rows(bank)`, and return their ports."""
    width, clear_value = accumulator.lane_count * accumulator.weight_bits, accumulator.clear_value
    memories = [
        Memory(width, max(depth, 1), "weights", partial(build_rows, bank), clear_value=clear_value)
        for bank, depth in enumerate(depths)
    ]
    return builder.add_memories("weights", address_width, memories, has_clear_port=True)


def _count_bank_rows(mapping: EngineMapping) -> int:
    row_count = mapping.pass_count * mapping.words_per_window * mapping.rows_per_word
    return row_count // GROUP_SIZE * len(PAIR_PATTERNS) if mapping.tiling.paired else row_count


@register_engine
class EventEngine(SpikeDrivenEngine):
    name = "event"
    module = register_module(
        RtlModule(name="hapqc_event_engine", latency=_compute_latency, area_features=_count_features)
    )
    skips_pruned_blocks = False
    has_ternary_lanes = True

    def list_lane_counts(self, workload: ConvWorkload, pins: LayerTiling) -> list[int]:
        return [pins.lanes] if pins.lanes else list_lane_counts(workload)

    def enumerate_tilings(
        self, workload: ConvWorkload, weights: Weights, pins: LayerTiling
    ) -> Iterator[Tiling]:
        for tiling in super().enumerate_tilings(workload, weights, pins):
            yield from self.list_variants(EngineMapping(workload, tiling, self), weights)

    def supports_phases(self, tiling: Tiling) -> bool:
        return not tiling.by_bit

    def list_variants(self, mapping: EngineMapping, weights: Weights) -> list[Tiling]:
        """Return `mapping.tiling` and its variants with `masked` or `paired` that may be cheaper."""
        workload, tiling = mapping.workload, mapping.tiling
        variants = [tiling]
        if weights == "loaded":  # the logic and the image must suit any retrained weights
            return variants
        can_mask = mapping.pass_count * mapping.words_per_window <= _MAX_MASK_COUNT
        if (
            can_mask
            and workload.block_density < _MAX_MASKED_DENSITY
            and workload.compute_block_mask(tiling.lanes).mean() < _MAX_MASKED_DENSITY
        ):
            variants.append(replace(tiling, masked=True))
        if (
            mapping.max_input_value == 1
            and tiling.word >= GROUP_SIZE
            and tiling.lanes >= _MIN_PAIRED_LANE_COUNT
            and _count_bank_rows(replace(mapping, tiling=replace(tiling, paired=True))) <= _MAX_PAIRED_DEPTH
            and workload.activity.mean() >= _MIN_PAIRED_ACTIVITY
        ):
            variants += [replace(variant, paired=True) for variant in variants]
        return variants

    def estimate_decoded_moments(self, mapping: EngineMapping) -> Array:
        """Return the moments of a window's decoded spikes, as [moment, activity level, pass, stream]."""
        if mapping.tiling.masked:
            return self.estimate_hit_moments(mapping)[:, :, :, 0]
        return self.estimate_spike_moments(mapping).repeat(mapping.pass_count, axis=2)[:, :, :, 0]

    def estimate_accumulation_cycles(self, mapping: EngineMapping) -> AccumulationCycles:
        mean, variance = self.estimate_decoded_moments(mapping)
        zero_word_cycles = self.estimate_zero_word_cycles(mapping, mean)
        if mapping.tiling.paired:
            mean, variance = estimate_pair_moments(mapping)
        return estimate_maximum(mean + zero_word_cycles, variance)

    def estimate_min_hit_fraction(self, mapping: EngineMapping) -> float:
        tiling = mapping.tiling
        kept_fraction = (
            0.9 * mapping.workload.compute_block_mask(tiling.lanes).mean() if tiling.masked else 1.0
        )
        return super().estimate_min_hit_fraction(mapping) * kept_fraction / (1 + tiling.paired)

    def estimate_min_resources(self, mapping: EngineMapping, family_name: str) -> MinResources:
        resources = super().estimate_min_resources(mapping, family_name)
        if not mapping.tiling.paired:
            return resources
        return resources._replace(
            memory_width=resources.memory_width + mapping.tiling.lanes, memory_depth=_count_bank_rows(mapping)
        )

    def emit_datapath(
        self, builder: Builder, mapping: EngineMapping, windows: Stream, cycles: float | None
    ) -> Stream:
        if mapping.tiling.paired and (self.skips_pruned_blocks or mapping.tiling.word < GROUP_SIZE):
            message = (
                f"paired requires the event engine and a word of at least {GROUP_SIZE}, got {self.name} and "
                f"{mapping.tiling.word}; remove paired from the tiling"
            )
            raise InputError("a tiling cannot be built", [Problem(mapping.workload.op.name, message)])
        accumulator = build_accumulator(builder, mapping)
        address_width, memory_ports = self.emit_memories(builder, mapping, accumulator)
        parameters: dict[str, Parameter] = {
            "WORD_WIDTH": mapping.tiling.word,
            "MAX_INPUT_VALUE": mapping.max_input_value,
            "HAS_FIFO": pack_constants([self.select_queue_depth(mapping) > 0], 1),
            "IS_PAIRED": pack_constants([mapping.tiling.paired], 1),
            "IS_RANKED": pack_constants([self.skips_pruned_blocks], 1),
            "ADDRESS_WIDTH": address_width,
        }
        if mapping.tiling.masked:
            parameters["MASK_COUNT"] = mapping.pass_count * mapping.words_per_window
            parameters["MASKS"] = pack_bits(mapping.row_mask)
        return emit_accumulating_instance(
            builder, mapping, accumulator, windows, cycles, parameters, memory_ports
        )

    def emit_memories(
        self, builder: Builder, mapping: EngineMapping, accumulator: Accumulator
    ) -> tuple[int, dict[str, Signal]]:
        """Add a memory per bank with rows {pass, tap, beat, element}. Return address width and ports."""
        tiling, depth = mapping.tiling, _count_bank_rows(mapping)
        word_count = mapping.pass_count * mapping.words_per_window
        address_width = count_index_bits(depth)
        get_weights = cache(mapping.arrange_weights)

        def build_bank_rows(bank: int) -> Array:
            words = get_weights()[..., bank, :, :].reshape(word_count, tiling.word, tiling.lanes)
            rows = pad_axis(words, 1, mapping.rows_per_word).reshape(-1, tiling.lanes)
            return accumulator.encode_rows(sum_pairs(rows) if tiling.paired else rows)

        ports = emit_weight_memories(
            builder, accumulator, address_width, [depth] * tiling.banks, build_bank_rows
        )
        mask_width = tiling.banks * (address_width + tiling.word)
        return address_width, ports | builder.tie_off_memory_port(
            "masks", count_index_bits(word_count), mask_width
        )

    def list_utilisation_probes(self, instance: Instance, path: str) -> list[UtilisationProbe]:
        bank_count = cast(int, instance.parameters["BANK_COUNT"])
        return [
            UtilisationProbe(
                bank_count, f"{path}.enable", f"{path}.event_valid", f"{path}.issue", f"{path}.hit"
            )
        ]
