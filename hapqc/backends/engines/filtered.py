"""The filtered engine: groups of lanes share the decoders, and each group drops spikes on its pruned rows."""

from functools import cache, partial
from typing import cast

import numpy as np

from hapqc.backends.engines.accumulators import (
    build_accumulator,
    emit_accumulating_instance,
)
from hapqc.backends.engines.base import AccumulationCycles, UtilisationProbe
from hapqc.backends.engines.lanes import count_accumulator_features
from hapqc.backends.engines.registry import register_engine
from hapqc.backends.engines.sizes import (
    list_block_lane_counts,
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
    count_queue_features,
    sum_features,
)
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder, to_bit_rows
from hapqc.backends.netlist.instances import Instance, Memory, Parameter
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import BLOCK, Array, Tiling
from hapqc.options import LayerTiling
from hapqc.support.integers import count_index_bits, list_divisors


def _count_features(parameters: ParameterValues) -> Features:
    group_count, bank_count, address_width = (
        parameters["GROUP_COUNT"],
        parameters["BANK_COUNT"],
        parameters["ADDRESS_WIDTH"],
    )
    queue_count = group_count * bank_count
    word_index_width = count_index_bits(parameters["WORD_COUNT"] * parameters["PASS_COUNT"])
    return sum_features(
        {"block_queue": queue_count * (address_width + 7), "ff_data": queue_count * (5 * address_width + 9)},
        count_queue_features(2 * address_width + 3, queue_count, parameters["family"]),
        count_decoder_features(parameters, 2 * bank_count, word_index_width, has_fifo=True),
        count_accumulator_features(parameters, 1, group_count),
    )


@register_engine
class FilteredEngine(SpikeDrivenEngine):
    name = "filtered"
    module = register_module(
        RtlModule(
            name="hapqc_filtered_engine",
            latency=lambda parameters: 13 + count_index_bits(parameters["BANK_COUNT"]),
            area_features=_count_features,
        )
    )
    skips_pruned_blocks = True
    streams_per_bank = 2
    lanes_per_group = BLOCK

    def list_lane_counts(self, workload: ConvWorkload, pins: LayerTiling) -> list[int]:
        if pins.lanes:
            return [] if pins.lanes % BLOCK else [pins.lanes]
        return [count for count in list_block_lane_counts(workload) if count > BLOCK]

    def list_unit_counts(self, workload: ConvWorkload, tiling: Tiling, pins: LayerTiling) -> list[int]:
        return list_divisors(BLOCK)

    def explain_sizes(self, workload: ConvWorkload, pins: LayerTiling) -> str:
        if pins.lanes and pins.lanes % BLOCK:
            return f"lanes must be a multiple of {BLOCK} in the filtered engine, got {pins.lanes}"
        if not pins.lanes and workload.output_count <= BLOCK:
            return (
                f"the filtered engine shares its decoders among groups of {BLOCK} output channels, and this "
                f"layer has only {workload.output_count}; use the ranked engine, or pin lanes = {BLOCK}"
            )
        if pins.word == 1 and workload.input_range.bits == 1:
            return "word must be at least 2 in the filtered engine, got 1"
        return super().explain_sizes(workload, pins)

    def explain_unit_count(self, workload: ConvWorkload, tilings: list[Tiling], pins: LayerTiling) -> str:
        return f"units must divide {BLOCK}, the lanes of one group of the filtered engine, got {pins.units}"

    def estimate_accumulation_cycles(self, mapping: EngineMapping) -> AccumulationCycles:
        """Model a barrier per pair of decoders and one per group. The queues absorb most other variation."""
        spike_moments = self.estimate_spike_moments(mapping)
        spike_mean, spike_variance = spike_moments.reshape(*spike_moments.shape[:2], 1, -1, 2)
        decoder_pairs = estimate_maximum(
            spike_mean + self.estimate_zero_word_cycles(mapping, spike_mean), spike_variance
        )
        hit_moments = self.estimate_hit_moments(mapping)
        hit_mean, hit_variance = hit_moments.reshape(*hit_moments.shape[:-1], -1, 2).sum(axis=-1)
        groups = estimate_maximum(hit_mean + 0.25, hit_variance)
        means, deviations = (
            np.concatenate(
                [np.broadcast_to(by_pair, (*by_group.shape[:2], by_pair.shape[-1])), by_group], axis=-1
            )
            for by_pair, by_group in zip(decoder_pairs, groups, strict=True)
        )
        return estimate_maximum(means, 0.05 * deviations**2)[0], deviations.mean(axis=-1)

    def count_min_features(self, mapping: EngineMapping, family_name: str) -> Features:
        queue_count = mapping.group_count * mapping.tiling.banks
        return sum_features(
            super().count_min_features(mapping, family_name),
            {"block_queue": 10 * queue_count, "queue": 17 * queue_count, "queue_memory": 8 * queue_count},
        )

    def emit_datapath(
        self, builder: Builder, mapping: EngineMapping, windows: Stream, cycles: float | None
    ) -> Stream:
        """Add the engine, a memory of unpruned rows per group and bank, and an index to them per stream."""
        bank_count, group_count = mapping.tiling.banks, mapping.group_count
        accumulator = build_accumulator(builder, mapping)
        index_depth = mapping.pass_count * mapping.words_per_window * mapping.rows_per_word

        def split_by_memory(array: Array) -> Array:
            """Reshape [pass, group, tap, beat, stream, element, ...] to [group, bank, row, ...]."""
            padded = np.moveaxis(pad_axis(array, 5, mapping.rows_per_word), (1, 4), (0, 1))
            return padded.reshape(group_count, bank_count, 2 * index_depth, *array.shape[6:])

        mask = split_by_memory(mapping.row_mask)
        depths = mask.sum(axis=2)
        address_width = count_index_bits(int(depths.max()))
        get_weights = cache(lambda: split_by_memory(mapping.arrange_weights()))

        def build_weight_rows(group: int, bank: int) -> Array:
            return accumulator.encode_rows(get_weights()[group, bank][mask[group, bank]])

        def build_index_rows(bank: int, stream: int) -> Array:
            entries = np.where(mask[:, bank], np.cumsum(mask[:, bank], axis=1) - 1 + (1 << address_width), 0)
            return to_bit_rows(
                entries[:, stream * index_depth : (stream + 1) * index_depth].T, address_width + 1
            )

        weight_memories = [
            Memory(
                BLOCK * accumulator.weight_bits,
                max(int(depth), 1),
                "weights",
                partial(build_weight_rows, *index),
            )
            for index, depth in np.ndenumerate(depths)
        ]
        index_memories = [
            Memory(group_count * (address_width + 1), index_depth, "index", partial(build_index_rows, *index))
            for index in np.ndindex(bank_count, 2)
        ]
        memory_ports = builder.add_memories("weights", address_width, weight_memories)
        memory_ports |= builder.add_memories("index", count_index_bits(index_depth), index_memories)
        parameters: dict[str, Parameter] = {
            "GROUP_COUNT": group_count,
            "WORD_WIDTH": mapping.tiling.word,
            "MAX_INPUT_VALUE": mapping.max_input_value,
            "ADDRESS_WIDTH": address_width,
        }
        return emit_accumulating_instance(
            builder, mapping, accumulator, windows, cycles, parameters, memory_ports
        )

    def list_utilisation_probes(self, instance: Instance, path: str) -> list[UtilisationProbe]:
        bank_count, group_count = (
            cast(int, instance.parameters[name]) for name in ("BANK_COUNT", "GROUP_COUNT")
        )
        return [
            UtilisationProbe(
                bank_count,
                f"{scope}.enable",
                f"{scope}.block_valid",
                f"{scope}.block_issue",
                f"{scope}.block_hit",
            )
            for scope in (f"{path}.g_group[{group}]" for group in range(group_count))
        ]
