"""The indexed engine: it stores only the non-zero weights, and each lane selects the input for its own.

It suits layers with few weights in every group of consecutive inputs, such as one delay per synapse.
"""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from hapqc.backends.engines.accumulators import build_accumulator, emit_accumulating_instance
from hapqc.backends.engines.base import Engine, MinResources, UtilisationProbe
from hapqc.backends.engines.lanes import count_accumulator_features
from hapqc.backends.engines.registry import register_engine
from hapqc.backends.engines.sizes import list_chunk_sizes, list_lane_counts
from hapqc.backends.engines.workload import ConvWorkload, EngineMapping, pad_axis
from hapqc.backends.estimation.area import apply_area_weights
from hapqc.backends.estimation.features import Features, ParameterValues, count_counter_features, sum_features
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder, to_bit_rows
from hapqc.backends.netlist.instances import Instance, Memory, Parameter, pack_constants
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import Array, Tiling
from hapqc.ir.schedule import Weights
from hapqc.options import LayerTiling
from hapqc.support.integers import ceil_div, count_index_bits, list_divisors

_MAX_GROUP_SIZE = 256
_MAX_TERMS_PER_LANE = 64
_MAX_STORAGE_FRACTION = 0.4  # of the bits that storing every weight takes

_slot_counts_by_workload: WeakKeyDictionary[ConvWorkload, dict[int, int]] = WeakKeyDictionary()


def _count_slots(workload: ConvWorkload, group_size: int) -> int:
    """Return the most non-zero weights that one output has in `group_size` consecutive inputs."""
    counts = _slot_counts_by_workload.setdefault(workload, {})
    if group_size not in counts:
        padded = pad_axis(workload.weight != 0, 2, ceil_div(workload.input_count, group_size) * group_size)
        counts[group_size] = max(int(padded.reshape(-1, group_size).sum(axis=1).max()), 1)
    return counts[group_size]


def _compute_storage_fraction(workload: ConvWorkload, group_size: int) -> float:
    """Return the memory bits with groups of `group_size`, over those of storing every weight."""
    entry_bits = workload.weight_bits + count_index_bits(group_size)
    return _count_slots(workload, group_size) * entry_bits / (group_size * workload.weight_bits)


def _select_group_size(workload: ConvWorkload) -> int:
    sizes = [size for size in list_divisors(workload.input_count) if size <= _MAX_GROUP_SIZE]
    return min(sizes, key=lambda size: _compute_storage_fraction(workload, size))


def _count_selector_luts(group_size: int) -> int:
    """Return the LUTs of one multiplexer of `group_size` bits, each of which selects one of four."""
    return ceil_div(group_size - 1, 3)


def _count_features(parameters: ParameterValues) -> Features:
    lane_count, bank_count, input_bits = (
        parameters[key] for key in ("LANE_COUNT", "BANK_COUNT", "INPUT_WIDTH")
    )
    group_size, weight_bits = parameters["GROUP_SIZE"], parameters["WEIGHT_WIDTH"]
    term_count, word_count, slot_count = (
        bank_count * input_bits,
        parameters["WORD_COUNT"],
        parameters["SLOT_COUNT"],
    )
    term_bits = min(weight_bits + input_bits - 1, parameters["ACCUMULATOR_WIDTH"])
    selection = {
        "multiplexer": lane_count * term_count * _count_selector_luts(group_size),
        "gate": lane_count * term_count,
        "ff_data": term_count * (group_size + lane_count) + lane_count * bank_count * weight_bits,
    }
    return sum_features(
        selection,
        count_accumulator_features({**parameters, "BANK_COUNT": term_count, "WEIGHT_WIDTH": term_bits}, 1),
        count_counter_features(slot_count, word_count, slot_count * word_count * parameters["PASS_COUNT"]),
    )


@register_engine
class IndexedEngine(Engine):
    name = "indexed"
    module = register_module(
        RtlModule(
            name="hapqc_indexed_engine",
            latency=lambda parameters: (
                5 + count_index_bits(parameters["BANK_COUNT"] * parameters["INPUT_WIDTH"])
            ),
            area_features=_count_features,
        )
    )

    def is_candidate(self, workload: ConvWorkload, weights: Weights) -> bool:
        if np.count_nonzero(workload.weight) > _MAX_STORAGE_FRACTION * workload.weight.size:
            return False
        return _compute_storage_fraction(workload, _select_group_size(workload)) <= _MAX_STORAGE_FRACTION

    def enumerate_tilings(
        self, workload: ConvWorkload, weights: Weights, pins: LayerTiling
    ) -> Iterator[Tiling]:
        group_size = pins.word or _select_group_size(workload)
        max_bank_count = max(_MAX_TERMS_PER_LANE // workload.input_range.bits, 1)
        group_count = ceil_div(workload.input_count, group_size)
        bank_counts = [pins.banks] if pins.banks else list_chunk_sizes(group_count, max_bank_count)
        for lane_count in [pins.lanes] if pins.lanes else list_lane_counts(workload):
            yield from (
                Tiling(self.name, lane_count, bank_count, group_size, 1) for bank_count in bank_counts
            )

    def count_scan_cycles(self, mapping: EngineMapping) -> int:
        return mapping.words_per_window * _count_slots(mapping.workload, mapping.tiling.word)

    def estimate_min_resources(self, mapping: EngineMapping, family_name: str) -> MinResources:
        workload, tiling = mapping.workload, mapping.tiling
        term_count = tiling.lanes * tiling.banks * workload.input_range.bits
        features: Features = {
            "multiplexer": term_count * _count_selector_luts(tiling.word),
            "adder": term_count * workload.weight_bits,
        }
        return MinResources(
            apply_area_weights(features, family_name)["lut"],
            memory_count=1,
            memory_width=tiling.lanes * tiling.banks * (workload.weight_bits + count_index_bits(tiling.word)),
            memory_depth=mapping.pass_count * self.count_scan_cycles(mapping),
        )

    def emit_datapath(
        self, builder: Builder, mapping: EngineMapping, windows: Stream, cycles: float | None
    ) -> Stream:
        """Add the engine and one memory, whose row {pass, tap, beat, slot} has an entry per bank and lane."""
        accumulator, tiling = build_accumulator(builder, mapping), mapping.tiling
        slot_count, weight_bits = _count_slots(mapping.workload, tiling.word), accumulator.weight_bits
        entry_bits = weight_bits + count_index_bits(tiling.word)
        depth = mapping.pass_count * self.count_scan_cycles(mapping)

        def build_rows() -> Array:
            groups = mapping.arrange_weights().reshape(-1, tiling.banks, tiling.word, tiling.lanes)
            indices = np.argsort(groups == 0, axis=2, kind="stable")[:, :, :slot_count]
            weights = np.take_along_axis(groups, indices, axis=2).astype(np.int64)
            entries = indices << weight_bits | weights % (1 << weight_bits)
            return to_bit_rows(entries.swapaxes(1, 2).reshape(depth, -1), entry_bits)

        memory = Memory(tiling.banks * tiling.lanes * entry_bits, depth, "weights", build_rows)
        parameters: dict[str, Parameter] = {
            "GROUP_SIZE": tiling.word,
            "SLOT_COUNT": slot_count,
            "INPUT_WIDTH": windows.element_width,
            "IS_SIGNED": pack_constants([windows.interval.signed], 1),
        }
        memory_ports = builder.add_memories("weights", count_index_bits(depth), [memory])
        input_offset = windows.interval.signed << windows.element_width - 1
        return emit_accumulating_instance(
            builder, mapping, accumulator, windows, cycles, parameters, memory_ports, input_offset
        )

    def list_utilisation_probes(self, instance: Instance, path: str) -> list[UtilisationProbe]:
        return [UtilisationProbe(1, f"{path}.enable", f"{path}.in_valid_i", f"{path}.in_valid_i", "1'b1")]
