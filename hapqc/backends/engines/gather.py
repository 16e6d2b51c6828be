"""The static schedule with which the dense engine skips pruned inputs, and hapqc_gather.v."""

from dataclasses import replace

import numpy as np

from hapqc.backends.engines.workload import ConvWorkload, EngineMapping, pad_axis
from hapqc.backends.estimation.features import (
    QUEUE_LUT_RAM,
    Features,
    ParameterValues,
    count_counter_features,
    sum_features,
)
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder, to_bit_rows
from hapqc.backends.netlist.instances import Memory, Parameter, pack_constants
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import Array
from hapqc.support.integers import ceil_div, count_index_bits
from hapqc.targets.memory import estimate_memory_styles

_RELEASE_LATENCY = 3  # cycles from a window's last row until its slot can be written
_MAX_SHORT_WORD_COUNT = 8  # 4 such windows fit the smallest LUT RAM


def _count_features(parameters: ParameterValues) -> Features:
    bank_count, element_width = parameters["BANK_COUNT"], parameters["ELEMENT_WIDTH"]
    word_index_width = count_index_bits(parameters["WORD_COUNT"])
    depth = parameters["SLOT_COUNT"] << word_index_width
    source_counts = [parameters["SOURCE_COUNTS"] >> 16 * bank & 0xFFFF for bank in range(bank_count)]
    memories = [
        estimate_memory_styles(count * element_width, depth, True, parameters["family"])["distributed"]
        for count in source_counts
    ]
    features = {
        "gather": 14 + sum(element_width * ceil_div(count - 1, 3) for count in source_counts),
        "queue_memory": sum(memory.lut for memory in memories),
        QUEUE_LUT_RAM: sum(memory.lut_ram for memory in memories),
        "ff_data": bank_count * (element_width + parameters["SOURCE_WIDTH"] + word_index_width) + 12,
    }
    return sum_features(features, count_counter_features(parameters["WORD_COUNT"], parameters["ROW_COUNT"]))


_GATHER = register_module(RtlModule(name="hapqc_gather", latency=3, area_features=_count_features))


def count_kept_inputs(workload: ConvWorkload, lane_count: int) -> int:
    """Return the most inputs of a window for which any group of `lane_count` outputs has weights."""
    return max(int(workload.compute_block_mask(lane_count).sum(axis=(1, 2)).max()), 1)


def count_pass_rows(mapping: EngineMapping) -> int:
    return ceil_div(count_kept_inputs(mapping.workload, mapping.tiling.lanes), mapping.tiling.banks)


def count_pass_cycles(mapping: EngineMapping) -> int:
    """Return the cycles per pass, which writing the windows may limit."""
    row_count, word_count = count_pass_rows(mapping) * mapping.pass_count, mapping.words_per_window
    slot_cycles = ceil_div(word_count + row_count + _RELEASE_LATENCY, _count_slots(mapping))
    return ceil_div(max(row_count, word_count, slot_cycles), mapping.pass_count)


def _count_slots(mapping: EngineMapping) -> int:
    return 4 if mapping.words_per_window <= _MAX_SHORT_WORD_COUNT else 2


def schedule_inputs(mapping: EngineMapping) -> Array:
    """Return the input of each [pass, row, bank] as lane * words + word, or -1 for none.

    Each pass divides its inputs evenly in that order, so that a bank needs only a few neighbouring lanes.
    """
    mask = mapping.row_mask.reshape(mapping.pass_count, mapping.words_per_window, -1).swapaxes(1, 2)
    bank_count = mapping.tiling.banks
    schedule = np.full((mapping.pass_count, count_pass_rows(mapping), bank_count), -1)
    for pass_schedule, pass_mask in zip(schedule, mask, strict=True):
        inputs = np.flatnonzero(pass_mask)
        positions = np.arange(len(inputs))
        banks = positions * bank_count // max(len(inputs), 1)
        pass_schedule[positions - np.searchsorted(banks, banks), banks] = inputs
    return schedule


def arrange_gathered_weights(mapping: EngineMapping) -> Array:
    """Return the weights of the scheduled inputs, as [pass, row, bank, lane]."""
    pass_count, lane_count = mapping.pass_count, mapping.tiling.lanes
    by_word = mapping.arrange_weights().reshape(pass_count, mapping.words_per_window, -1, lane_count)
    weights = by_word.swapaxes(1, 2).reshape(pass_count, -1, lane_count)
    padded = pad_axis(weights, 1, weights.shape[1] + 1)  # input -1 has zero weights
    return padded[np.arange(pass_count)[:, None, None], schedule_inputs(mapping)]


def emit_gather(builder: Builder, mapping: EngineMapping, windows: Stream) -> Stream:
    """Return the scheduled inputs of each of `windows`, with one lane per bank."""
    bank_count, word_count = mapping.tiling.banks, mapping.words_per_window
    schedule = schedule_inputs(mapping).reshape(-1, bank_count)
    is_used = schedule >= 0
    lanes, words = np.divmod(schedule, word_count)
    first_lanes = lanes.min(axis=0, where=is_used, initial=windows.lane_count - 1)
    sources = is_used * (lanes - first_lanes)
    source_counts = sources.max(axis=0) + 1
    source_width, word_index_width = count_index_bits(int(source_counts.max())), count_index_bits(word_count)
    entries, entry_width = sources << word_index_width | words, source_width + word_index_width
    index = Memory(
        bank_count * entry_width, len(schedule), "index", lambda: to_bit_rows(entries, entry_width)
    )
    parameters: dict[str, Parameter] = {
        "LANE_COUNT": windows.lane_count,
        "ELEMENT_WIDTH": windows.element_width,
        "WORD_COUNT": word_count,
        "ROW_COUNT": len(schedule),
        "BANK_COUNT": bank_count,
        "SLOT_COUNT": _count_slots(mapping),
        "FIRST_LANES": pack_constants(first_lanes.tolist(), 16),
        "SOURCE_COUNTS": pack_constants(source_counts.tolist(), 16),
        "SOURCE_WIDTH": source_width,
    }
    vector_count = mapping.workload.vector_count
    return builder.add_stream_instance(
        _GATHER.short_name,
        parameters,
        windows.get_consumer_ports("in")
        | builder.add_memories("index", count_index_bits(len(schedule)), [index]),
        replace(windows, lane_count=bank_count, beat_count=len(schedule)),
        latency=word_count + _GATHER.compute_latency(parameters),
        cycles=count_pass_cycles(mapping) * mapping.pass_count * vector_count,
        worst_cycles=(word_count + len(schedule) + _RELEASE_LATENCY) * vector_count,
        slack=1 / vector_count,
    )
