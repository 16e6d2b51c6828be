"""The logic engine: constant weights in lookup tables, with each bit of a window as an input of one table."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hapqc.backends.components.stream_adapters import emit_downsizer, emit_register_slice, emit_upsizer
from hapqc.backends.engines.base import Engine, MinResources
from hapqc.backends.engines.registry import register_engine
from hapqc.backends.engines.sizes import (
    MAX_LANE_COUNT,
)
from hapqc.backends.engines.workload import ConvWorkload, EngineMapping, pad_axis
from hapqc.backends.estimation.features import (
    Features,
    ParameterValues,
)
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder, to_bit_rows
from hapqc.backends.netlist.instances import Memory, concatenate_signals, encode_constant
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import ZERO, Array, Interval, Tiling
from hapqc.ir.schedule import Weights
from hapqc.options import LayerTiling
from hapqc.support.integers import ceil_div, count_index_bits, list_divisors
from hapqc.targets.families import get_family

_MAX_WINDOW_BITS = 6000
_MAX_AUTOMATIC_PRODUCT_COUNT = 1 << 16  # does not apply under --weights logic
_SAMPLED_SUM_COUNT = 2048  # (table, output) pairs from which the fraction of distinct columns is estimated


def _count_features(parameters: ParameterValues) -> Features:
    mean_entry_bits = parameters["table_bits"] / max(parameters["term_count"], 1)
    column_count = parameters["table_bits"] * parameters["distinct"]
    adder_count = parameters["adder_count"]
    return {
        "table": column_count,
        # Adders of equal columns share some LUTs, but neither their carry bits nor their registers.
        "table_adder": adder_count * (mean_entry_bits + 0.7) * parameters["distinct"] ** 0.25,
        "carry_table": adder_count * 1.4,
        "ff_table": column_count + adder_count * (mean_entry_bits + 2),
    }


@register_engine
class LogicEngine(Engine):
    name = "logic"
    module = register_module(
        RtlModule(
            name="hapqc_logic_engine",
            latency=lambda parameters: 1 + count_index_bits(parameters["TABLE_COUNT"]),
            area_features=_count_features,
        )
    )
    min_window_cycles = 1

    def is_candidate(self, workload: ConvWorkload, weights: Weights) -> bool:
        is_small = workload.window_bits * workload.output_count <= _MAX_AUTOMATIC_PRODUCT_COUNT
        return weights == "auto" and is_small

    def is_required(self, workload: ConvWorkload, weights: Weights) -> bool:
        is_within_limits = (
            workload.window_bits <= _MAX_WINDOW_BITS and workload.output_count <= MAX_LANE_COUNT
        )
        return weights == "logic" and is_within_limits

    def enumerate_tilings(
        self, workload: ConvWorkload, weights: Weights, pins: LayerTiling
    ) -> Iterator[Tiling]:
        if weights != "loaded" and workload.window_bits <= _MAX_WINDOW_BITS:
            yield Tiling(self.name, workload.output_count, workload.input_count, 1, 1)

    def list_unit_counts(self, workload: ConvWorkload, tiling: Tiling, pins: LayerTiling) -> list[int]:
        return list_divisors(tiling.lanes)

    def explain_rejection(self, workload: ConvWorkload, weights: Weights, pins: LayerTiling) -> str:
        if weights == "loaded":
            return (
                "the logic engine has constant weights, which --weights loaded rules out; use another engine"
            )
        return (
            f"the logic engine takes at most {_MAX_WINDOW_BITS:,} input bits per window, and this layer has "
            f"{workload.window_bits:,}; use another engine"
        )

    def explain_unit_count(self, workload: ConvWorkload, tilings: list[Tiling], pins: LayerTiling) -> str:
        return (
            f"units must divide the {workload.output_count} output channels in the logic engine, "
            f"got {pins.units}"
        )

    def estimate_min_resources(self, mapping: EngineMapping, family_name: str) -> MinResources:
        workload, tiling = mapping.workload, mapping.tiling
        return MinResources(
            tiling.lanes * tiling.banks * workload.weight_bits * workload.input_range.bits / 4
        )

    def emit_datapath(
        self, builder: Builder, mapping: EngineMapping, windows: Stream, cycles: float | None
    ) -> Stream:
        workload, address_width = mapping.workload, get_family(builder.family).lut_input_count
        output_count = workload.output_count
        windows = emit_upsizer(builder, windows, windows.beat_count)
        table_count = ceil_div(windows.width, address_width)
        weights = _split_weights_by_table(workload, windows, table_count, address_width)
        min_entries, entry_ranges = np.minimum(weights, 0).sum(axis=2), np.abs(weights).sum(axis=2)
        interval = Interval.from_values(entry_ranges.sum(axis=1)) | ZERO
        entry_bits = max(int(entry_ranges.max()).bit_length(), 1)

        def build_table_rows(table: int) -> Array:
            addresses = to_bit_rows(np.arange(1 << address_width)[:, None], address_width)
            return to_bit_rows(addresses @ weights[:, table].T - min_entries[:, table], entry_bits)

        tables = [
            Memory(
                output_count * entry_bits,
                1 << address_width,
                "weights",
                partial(build_table_rows, table),
                styles=("logic",),
            )
            for table in range(table_count)
        ]
        ports = windows.get_consumer_ports("in") | builder.add_memories("tables", address_width, tables)
        ports["in_data_i"] = concatenate_signals(
            [windows.data, encode_constant(0, table_count * address_width - windows.width)]
        )
        template = replace(
            windows,
            shape=(output_count, *workload.output_size),
            lane_count=output_count,
            element_width=interval.bits,
            interval=interval,
            bias=workload.op.bias.astype(np.int64) + min_entries.sum(axis=1),
        )
        parameters = {
            "LANE_COUNT": output_count,
            "TABLE_COUNT": table_count,
            "TABLE_ADDRESS_WIDTH": address_width,
            "TERM_WIDTH": entry_bits,
            "SUM_WIDTH": interval.bits,
        }
        # Synthesis builds equal columns once. A sample of the tables shows what fraction is distinct.
        column_counts = np.ceil(np.log2(entry_ranges + 1)).sum(axis=0)
        sampled = range(0, table_count, ceil_div(table_count, max(_SAMPLED_SUM_COUNT // output_count, 16)))
        distinct_count = sum(
            len({column.tobytes() for column in build_table_rows(table).T if column.any()})
            for table in sampled
        )
        term_counts = np.count_nonzero(entry_ranges, axis=1)  # synthesis removes the adder of a zero term
        hints = {
            "term_count": float(term_counts.sum()),
            "adder_count": float(np.maximum(term_counts - 1, 0).sum()),
            "table_bits": float(column_counts.sum()),
            "distinct": distinct_count / max(float(column_counts[sampled].sum()), 1),
        }
        latency = self.module.compute_latency(parameters)
        sums = builder.add_stream_instance(
            self.module.short_name, parameters, ports, template, latency=latency, hints=hints
        )
        if mapping.output_beat_count == 1:
            return sums
        return emit_downsizer(builder, emit_register_slice(builder, sums), mapping.output_beat_count)


def _split_weights_by_table(
    workload: ConvWorkload, windows: Stream, table_count: int, address_width: int
) -> Array:
    """Return the weight of each bit of a window, as [output, table, address bit]."""
    output_count = workload.output_count
    significance = 1 << np.arange(windows.element_width)
    significance[-1] *= -1 if windows.interval.signed else 1
    by_bit = (workload.weight.reshape(output_count, -1, 1) * significance).reshape(output_count, -1)
    return pad_axis(by_bit, 1, table_count * address_width).reshape(output_count, table_count, address_width)
