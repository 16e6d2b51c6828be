"""The parameters, weight layout and area of hapqc_accumulator.v, which sums and outputs an engine's lanes."""

from dataclasses import dataclass

import numpy as np

from hapqc.backends.engines.compressor_tree import encode_plan, plan_tree
from hapqc.backends.engines.workload import pad_axis
from hapqc.backends.estimation.features import (
    Features,
    ParameterValues,
    count_downsizer_features,
    count_terminal_counter_features,
    sum_features,
)
from hapqc.backends.estimation.shift_registers import count_shift_registers
from hapqc.backends.netlist.builder import to_bit_rows
from hapqc.backends.netlist.instances import Parameter, encode_constant
from hapqc.ir import Array
from hapqc.support.integers import ceil_div


@dataclass(frozen=True)
class Accumulator:
    """The sizes of one hapqc_accumulator. With `is_ternary`, it is built from vendor primitives."""

    lane_count: int
    bank_count: int
    plane_count: int
    weight_bits: int
    is_ternary: bool

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The parameter PLAN, or nothing for binary adders."""
        if not self.is_ternary:
            return {}
        plan = encode_plan(self.weight_bits, _list_term_shifts(self.bank_count, self.plane_count))
        return {"PLAN": encode_constant(int.from_bytes(plan, "little"), 8 * len(plan))}

    @property
    def clear_value(self) -> int | None:
        """A row of zero weights, for the gating registers of HAS_GATED_MEMORIES; None without those."""
        top_bits = (1 << self.lane_count) - 1 << self.lane_count * (self.weight_bits - 1)
        return top_bits if self.is_ternary and self.plane_count == 1 else None

    def encode_rows(self, weights: Array) -> Array:
        """Return `weights`, [row, {bank, lane}], as [row, bit] in offset binary, with at least one row."""
        padded = pad_axis(weights, 0, max(len(weights), 1)).astype(np.int64)
        rows = to_bit_rows(padded + (1 << self.weight_bits - 1), self.weight_bits)
        if not self.is_ternary:
            return rows
        by_lane = rows.reshape(len(rows), -1, self.lane_count, self.weight_bits)
        return by_lane.swapaxes(2, 3).reshape(len(rows), -1)


def _list_term_shifts(bank_count: int, plane_count: int) -> tuple[int, ...]:
    return tuple(index // bank_count for index in range(bank_count * plane_count))


def count_accumulator_features(
    parameters: ParameterValues, plane_count: int, group_count: int = 1, has_gated_memories: bool = False
) -> Features:
    """Return the area features of `group_count` groups of lanes that add one term per bank and plane."""
    if parameters.get("PLAN"):
        return _count_ternary_features(parameters, plane_count, has_gated_memories)
    return _count_binary_features(parameters, plane_count, group_count)


def count_min_lane_features(
    lane_count: int, term_count: int, weight_bits: int, accumulator_width: int, has_primitives: bool
) -> Features:
    """Return a lower bound on the features of the lanes, for a family with or without vendor primitives."""
    if not has_primitives:
        return {"adder": lane_count * term_count * weight_bits}
    # A site of the tree removes at most 2 bits, and the accumulator takes at most 2 per column.
    tree_sites = max(term_count * weight_bits / 2 - accumulator_width, (term_count - 2) * weight_bits / 3, 0)
    return {"lane_site": lane_count * (accumulator_width + tree_sites)}


def _count_ternary_features(
    parameters: ParameterValues, plane_count: int, has_gated_memories: bool
) -> Features:
    lane_count, unit_count = parameters["LANE_COUNT"], parameters["UNIT_COUNT"]
    width, weight_bits = parameters["ACCUMULATOR_WIDTH"], parameters["WEIGHT_WIDTH"]
    shifts = _list_term_shifts(parameters["BANK_COUNT"], plane_count)
    plan = plan_tree(weight_bits, shifts)
    read_columns = range(int(parameters["unread_bits"]), width)
    multiplexed_count = sum(column in read_columns for column in plan.ternary_columns)
    result_width = len(read_columns) + min(read_columns.start, plan.ternary_columns.start)
    beat_count = ceil_div(lane_count, unit_count)
    skid_width = unit_count * len(read_columns) * (beat_count > 1)
    gating_bits = 0 if has_gated_memories else len(shifts) * weight_bits * parameters["distinct_fraction"]
    chain_count, chained_count = count_shift_registers(
        encode_plan(weight_bits, shifts), len(shifts) * weight_bits
    )
    register_count = gating_bits + plan.flip_flop_count - chained_count + width + result_width
    features = {
        "lane_site": lane_count * (chain_count + plan.site_count + width)
        + multiplexed_count * ceil_div(lane_count - unit_count, 2),
        "lane_control": 9 + skid_width + len(shifts),
        "ff_lane": lane_count * register_count + 2 * skid_width,
        "ff_control": len(plan.stages) + 6,
    }
    return sum_features(features, count_terminal_counter_features(beat_count))


def count_adder_tree_bits(term_count: int, term_bits: float, bank_count: int) -> tuple[float, float]:
    """Return the adder and register bits of one lane's tree. The shift rises every `bank_count` terms."""
    shifts = [index // bank_count for index in range(term_count)]
    nodes = [(shift, (2**term_bits - 1) * 2**shift) for shift in shifts]  # lowest bit, maximum value
    adder_bits, register_bits = 0.0, term_count * term_bits
    while len(nodes) > 1:
        pairs = list(zip(nodes[::2], nodes[1::2], strict=False))
        adder_bits += sum(
            int(min(left_max, right_max)).bit_length() - max(left_shift, right_shift)
            for (left_shift, left_max), (right_shift, right_max) in pairs
        )
        sums = [(shift, left_max + right_max) for (shift, left_max), (_, right_max) in pairs]
        nodes = sums + nodes[2 * len(pairs) :]
        register_bits += sum(int(max_value).bit_length() - shift for shift, max_value in nodes)
    return adder_bits + int(nodes[0][1]).bit_length(), register_bits


def _count_binary_features(parameters: ParameterValues, plane_count: int, group_count: int) -> Features:
    lane_count, bank_count, unit_count = (
        parameters["LANE_COUNT"] * group_count,
        parameters["BANK_COUNT"],
        parameters["UNIT_COUNT"],
    )
    accumulator_width, weight_bits = parameters["ACCUMULATOR_WIDTH"], parameters["WEIGHT_WIDTH"]
    adder_bits, register_bits = count_adder_tree_bits(bank_count * plane_count, weight_bits, bank_count)
    tree_growth_bits = (bank_count * 2**plane_count - bank_count - 1).bit_length()
    correction_width = accumulator_width - weight_bits + 1
    features = {
        "adder": lane_count * adder_bits,
        "carry_sum": lane_count * max(accumulator_width - weight_bits - tree_growth_bits, 0),
        "gate": group_count * bank_count * plane_count * 2.5,
        "engine": group_count * 5,
        "correction": unit_count * correction_width + (group_count - 1) * correction_width / 3,
        "ff_tree": lane_count * (register_bits + parameters["RETIME"] * bank_count * weight_bits),
        "ff_data": (2 * lane_count + unit_count) * accumulator_width + group_count * 2 * correction_width,
    }
    output_width = unit_count * (accumulator_width - parameters["unread_bits"])
    return sum_features(features, count_downsizer_features(output_width, ceil_div(lane_count, unit_count)))
