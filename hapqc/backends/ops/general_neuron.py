"""The datapath and area model of a FixedNeuron with general modes."""

from hapqc import ir
from hapqc.backends.components.neuron_pipeline import NeuronDatapath, build_potential_fields
from hapqc.backends.components.parameter_lookup import ParameterField
from hapqc.backends.components.rescale import ZERO_PARAMETER
from hapqc.backends.components.signed_digits import SignedDigits, to_signed_digits
from hapqc.backends.estimation.features import (
    Features,
    ParameterValues,
    count_counter_features,
    count_fifo_features,
    sum_features,
)
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Parameter, pack_constants
from hapqc.ir import Array, Interval

# By the prefix of a multiplier's Verilog parameters.
_DIGIT_PORTS = {
    "LEAK": "leak_i",
    "SYNAPSE": "synapse_leak_i",
    "ADAPTATION": "adaptation_leak_i",
    "COUPLING": "coupling_i",
}


def build_general_datapath(builder: Builder, op: ir.FixedNeuron, current: Interval) -> NeuronDatapath:
    """Return the hapqc_neuron_general datapath of `op` for inputs in `current`."""
    modes, has_synapse = op.modes, op.synapse_leak is not None
    current_width, adaptation_width = op.current_bits * has_synapse, op.bits + op.adaptation_bits
    synapse_leak = ZERO_PARAMETER if op.synapse_leak is None else op.synapse_leak
    factors = (op.leak, synapse_leak, op.adaptation_leak, op.coupling)
    digits_by_prefix = dict(zip(_DIGIT_PORTS, map(_to_leading_positive_digits, factors), strict=True))
    count_width = op.max_count.bit_length()
    term_count = max(count_width, *(len(digits.positions) for digits in digits_by_prefix.values()))
    arithmetic_width, adaptation_sum_width = _compute_widths(builder, op, current)
    level_index_width = (len(modes.levels) - 1).bit_length() if modes.levels else 0
    levels = [*modes.levels, *(modes.levels[-1:] or [0]) * ((1 << level_index_width) - len(modes.levels))]
    parameters: dict[str, Parameter] = {
        "ARITHMETIC_WIDTH": arithmetic_width,
        "TERM_COUNT": term_count,
        "LEAK_SHIFT": op.leak_shift,
        "CURRENT_WIDTH": current_width,
        "SYNAPSE_SHIFT": op.synapse_shift,
        "DELAYS_INPUT": pack_constants([modes.delays_input], 1),
        "RESETS_SYNAPSE": pack_constants([modes.resets_synapse], 1),
        "ADAPTS": modes.adapts,
        "ADAPTATION_WIDTH": adaptation_width,
        "ADAPTATION_SUM_WIDTH": adaptation_sum_width,
        "ADAPTATION_SHIFT": op.adaptation_shift,
        "COUPLING_SHIFT": op.coupling_shift,
        "REFRACTORY_STEP_COUNT": modes.refractory_steps,
        "HOLDS_MEMBRANE": pack_constants([modes.holds_membrane], 1),
        "LEVEL_INDEX_WIDTH": level_index_width,
        "LEVELS": pack_constants(map(int, levels), op.bits),
    }
    fields = {
        **build_potential_fields(op),
        "v_init_i": ParameterField(op.v_init, op.bits),
        "offset_i": ParameterField(op.offset * has_synapse, op.bits, has_synapse),
        "adaptation_init_i": ParameterField(op.adaptation_init, adaptation_width, modes.is_adaptive),
        "adaptation_jump_i": ParameterField(op.adaptation_jump, adaptation_width, modes.is_adaptive),
    }
    for prefix, digits in digits_by_prefix.items():
        padding = [0] * (term_count - len(digits.positions))
        parameters[f"{prefix}_POSITIONS"] = pack_constants([*digits.positions, *padding], 8)
        parameters[f"{prefix}_NEGATIVE"] = pack_constants([*digits.is_negative, *padding], 1)
        fields[_DIGIT_PORTS[prefix]] = ParameterField(digits.masks, term_count, is_trainable=False)

    stores_spikes = modes.is_adaptive or op.reset in ("subtract_next", "zero_next")
    stored_width = op.bits + current_width + adaptation_width * modes.is_adaptive
    stored_width += count_width * stores_spikes + modes.refractory_steps.bit_length()
    operand_widths = (op.bits, current_width, adaptation_width, op.bits)
    multipliers = list(zip(operand_widths, digits_by_prefix.values(), strict=True))
    hints: dict[str, float] = {
        "adder_bits": sum((len(digits.positions) - 1) * (width + 2) for width, digits in multipliers),
        "masked_bits": sum(
            len(digits.positions) * width for width, digits in multipliers if digits.masks.size > 1
        ),
    }
    return NeuronDatapath("neuron_general", stored_width, fields, parameters, hints)


def _to_leading_positive_digits(values: Array) -> SignedDigits:
    """Return the digits of `values`, after an unused term if the first is negative."""
    digits = to_signed_digits(values)
    if not digits.is_negative[0]:
        return digits
    return SignedDigits([0, *digits.positions], [False, *digits.is_negative], digits.masks << 1)


def _compute_widths(builder: Builder, op: ir.FixedNeuron, current: Interval) -> tuple[int, int]:
    """Return the signed widths of the intermediate values of the membrane and of the adaptation."""
    membrane, adaptation = Interval.from_bits(op.bits), Interval.from_bits(op.bits + op.adaptation_bits)
    symmetric = membrane * Interval(-1, 1)
    if op.fire == "count":
        decrement = Interval(-op.max_count * int(op.threshold.max()), 0)
    else:
        decrement = symmetric + symmetric if op.modes.adapts == "threshold" else symmetric
    if op.synapse_leak is not None:
        synapse = Interval.from_bits(op.current_bits)
        current = (synapse + current) | (synapse + synapse) | (synapse + membrane)
    charged = membrane + current + decrement + (symmetric if op.modes.is_adaptive else ir.ZERO)
    coupled = membrane * Interval.from_values(op.coupling)
    jump = builder.widen_for_reload(Interval.from_values(op.adaptation_jump), adaptation.signed_bits)
    total = adaptation + Interval(coupled.lo >> op.coupling_shift, coupled.hi >> op.coupling_shift)
    total = (total + jump * Interval(0, op.max_count)) | (adaptation + adaptation)
    return (charged | (membrane + membrane) | Interval(0, 2 * op.max_count)).signed_bits, total.signed_bits


def _compute_latency(parameters: ParameterValues) -> int:
    level_stage_count = parameters["LEVEL_INDEX_WIDTH"] and parameters["LEVEL_INDEX_WIDTH"] + 2
    return parameters["IS_PIPELINED"] * (9 + (parameters["TERM_COUNT"] - 1).bit_length() + level_stage_count)


def _count_features(parameters: ParameterValues) -> Features:
    membrane_width, sum_width = parameters["MEMBRANE_WIDTH"], parameters["ARITHMETIC_WIDTH"]
    current_width, stored_width = parameters["CURRENT_WIDTH"], parameters["stored"]
    adaptation_width = parameters["ADAPTATION_WIDTH"] * (parameters["ADAPTS"] != "none")
    index_width = parameters["LEVEL_INDEX_WIDTH"]
    state_bits = membrane_width + current_width + adaptation_width
    per_lane = {
        "charge": 2 * state_bits + sum_width * (bool(current_width) + 2 * bool(adaptation_width)),
        "fire": sum_width * (parameters["FIRE_MODE"] != "none"),
        "reset": sum_width * (parameters["RESET_MODE"] != "none"),
        "saturate": state_bits + 3,
        "floor": parameters["HAS_V_MIN"] * (membrane_width + sum_width) / 2,
        "leak": parameters["adder_bits"],
        "wiring": parameters["masked_bits"]
        + membrane_width * (index_width + bool(index_width) * (2 + (1 << index_width) / 32))
        + parameters["IS_PIPELINED"] * (2 * state_bits + membrane_width * parameters["HOLDS_MEMBRANE"]),
        "start": stored_width,
        "ff_neuron": parameters["IS_PIPELINED"]
        * (6 * sum_width + 4 * state_bits + 2 * parameters["adder_bits"] + index_width * membrane_width),
    }
    state_depth = parameters["WORD_COUNT"] * bool(stored_width)
    return sum_features(
        {name: parameters["LANE_COUNT"] * count for name, count in per_lane.items()} | {"neuron": 8},
        count_counter_features(state_depth, parameters["STEP_COUNT"]),
        count_fifo_features(parameters["LANE_COUNT"] * stored_width, state_depth),
    )


register_module(
    RtlModule(name="hapqc_neuron_general", latency=_compute_latency, area_features=_count_features)
)
