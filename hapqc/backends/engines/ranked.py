"""The ranked engine: an event engine that masks spikes on pruned rows, and stores only the other rows."""

from functools import cache

import numpy as np

from hapqc.backends.engines.event import EventEngine, emit_weight_memories
from hapqc.backends.engines.lanes import Accumulator
from hapqc.backends.engines.registry import register_engine
from hapqc.backends.engines.sizes import (
    list_block_lane_counts,
)
from hapqc.backends.engines.workload import ConvWorkload, EngineMapping
from hapqc.backends.estimation.features import (
    Features,
)
from hapqc.backends.netlist.builder import Builder, to_bit_rows
from hapqc.backends.netlist.instances import Memory, Signal
from hapqc.ir import BLOCK, Array, Tiling
from hapqc.ir.schedule import Weights
from hapqc.options import LayerTiling
from hapqc.support.integers import count_index_bits

_MIN_ADDRESS_WIDTH = 3


@register_engine
class RankedEngine(EventEngine):
    name = "ranked"
    skips_pruned_blocks = True

    def list_lane_counts(self, workload: ConvWorkload, pins: LayerTiling) -> list[int]:
        """Return the lane counts at which rows are almost as sparse as the pruning blocks."""
        if pins.lanes:
            return [pins.lanes]
        counts = [
            min(count, workload.output_count) for count in (BLOCK // 2, *list_block_lane_counts(workload))
        ]
        return [
            count
            for count in counts
            if workload.compute_block_mask(count).mean() <= workload.block_density + 0.05
        ]

    def list_variants(self, mapping: EngineMapping, weights: Weights) -> list[Tiling]:
        return [mapping.tiling]

    def estimate_decoded_fraction(self, workload: ConvWorkload) -> float:
        return workload.block_density

    def estimate_decoded_moments(self, mapping: EngineMapping) -> Array:
        return self.estimate_hit_moments(mapping)[:, :, :, 0]

    def count_min_features(self, mapping: EngineMapping, family_name: str) -> Features:
        rank_luts = mapping.tiling.banks * (3.2 * mapping.tiling.word + _MIN_ADDRESS_WIDTH)
        return super().count_min_features(mapping, family_name) | {"rank": rank_luts}

    def emit_memories(
        self, builder: Builder, mapping: EngineMapping, accumulator: Accumulator
    ) -> tuple[int, dict[str, Signal]]:
        """Add a memory of unpruned rows per bank, and one with each word's mask and base address."""
        tiling = mapping.tiling
        word_count = mapping.pass_count * mapping.words_per_window
        mask = mapping.row_mask.reshape(word_count, tiling.banks, tiling.word)
        depths = mask.sum(axis=(0, 2)).tolist()
        address_width = max(count_index_bits(max(depths)), _MIN_ADDRESS_WIDTH)
        get_weights = cache(mapping.arrange_weights)

        def build_bank_rows(bank: int) -> Array:
            rows = get_weights()[..., bank, :, :].reshape(word_count, tiling.word, tiling.lanes)
            return accumulator.encode_rows(rows[mask[:, bank]])

        def build_mask_rows() -> Array:
            row_counts = mask.sum(axis=2)
            base_addresses = to_bit_rows(np.cumsum(row_counts, axis=0) - row_counts, address_width)
            fields = [mask, base_addresses.reshape(word_count, tiling.banks, address_width)]
            return np.concatenate(fields, axis=2).reshape(word_count, -1)

        mask_memory = Memory(
            tiling.banks * (address_width + tiling.word), word_count, "index", build_mask_rows
        )
        ports = emit_weight_memories(builder, accumulator, address_width, depths, build_bank_rows)
        return address_width, ports | builder.add_memories(
            "masks", count_index_bits(word_count), [mask_memory]
        )
