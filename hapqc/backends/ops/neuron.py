"""The emitter for FixedNeuron: rescaling of the current, an optional synaptic filter, and the membranes."""

import numpy as np

from hapqc import ir
from hapqc.backends.components.neuron_pipeline import (
    NeuronDatapath,
    build_potential_fields,
    emit_neuron_pipeline,
)
from hapqc.backends.components.parameter_lookup import ParameterField
from hapqc.backends.components.rescale import ONE_PARAMETER, ZERO_PARAMETER, rescale_stream
from hapqc.backends.components.signed_digits import to_signed_digits
from hapqc.backends.components.stream_adapters import emit_skid_buffer
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Parameter, pack_constants
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.ops.general_neuron import build_general_datapath
from hapqc.backends.ops.registry import register_emitter
from hapqc.ir import Array, Interval

_MAX_CURRENT_BITS = 48  # keeps the bias within 64-bit integers
_RESETS_WITH_FLAG = ("zero_next", "subtract_snntorch")


@register_emitter(ir.FixedNeuron)
def emit_neuron(builder: Builder, op: ir.FixedNeuron, inputs: list[Stream]) -> Stream:
    # Retraining changes the scales, so reloadable logic has extra bits to shift in either direction.
    extra_bits = (
        max(min(op.bits, _MAX_CURRENT_BITS - inputs[0].element_width) - op.widen, 0)
        if builder.is_reloadable
        else 0
    )
    multiplier = ONE_PARAMETER << op.widen + extra_bits
    bias, shift = op.bias << extra_bits, op.shift + extra_bits
    if op.synapse_leak is None:
        current = rescale_stream(builder, inputs[0], multiplier, bias + (op.offset << shift), shift)
    else:
        current = rescale_stream(builder, inputs[0], multiplier, bias, shift)
    if op.synapse_leak is not None and not op.modes.is_general:
        zero = ZERO_PARAMETER
        synapse = ir.FixedNeuron(
            op.name, op.inputs, op.current_bits, zero, zero, zero, op.synapse_leak, op.synapse_shift,
            fire="none", reset="none", emit="membrane",
        )  # fmt: skip
        current = rescale_stream(builder, _emit_integrator(builder, synapse, current), bias=op.offset)
    return emit_skid_buffer(builder, _emit_integrator(builder, op, current))


def _emit_integrator(builder: Builder, op: ir.FixedNeuron, current: Stream) -> Stream:
    """Add the instance that integrates `current` with the dynamics of `op`."""
    current = current.resize_elements(current.interval | Interval(-1, 0))
    build_datapath = build_general_datapath if op.modes.is_general else _build_plain_datapath
    return emit_neuron_pipeline(builder, op, current, build_datapath(builder, op, current.interval))


def _build_plain_datapath(builder: Builder, op: ir.FixedNeuron, current: Interval) -> NeuronDatapath:
    """Return the hapqc_neuron datapath of `op` for inputs in `current`."""
    state_width, arithmetic_width = _compute_widths(builder, op, current)
    stored_width = state_width + (op.reset in _RESETS_WITH_FLAG)
    leak = to_signed_digits(op.leak)
    fields = {
        "initial_state_i": ParameterField(_encode_initial_state(op, state_width), stored_width),
        **build_potential_fields(op),
        "leak_i": ParameterField(leak.masks, len(leak.positions), is_trainable=False),
    }
    parameters: dict[str, Parameter] = {
        "ARITHMETIC_WIDTH": arithmetic_width,
        "STATE_WIDTH": state_width,
        "LEAK_TERM_COUNT": len(leak.positions),
        "LEAK_POSITIONS": pack_constants(leak.positions, 8),
        "LEAK_NEGATIVE": pack_constants(leak.is_negative, 1),
        "LEAK_SHIFT": op.leak_shift,
    }
    return NeuronDatapath("neuron", stored_width, fields, parameters, {})


def _compute_widths(builder: Builder, op: ir.FixedNeuron, current: Interval) -> tuple[int, int]:
    """Return the signed widths of the state of `op` and of its intermediate values, given `current`."""
    membrane, thresholds = Interval.from_bits(op.bits), Interval.from_values(op.threshold)
    if op.fire != "count":
        thresholds = builder.widen_for_reload(thresholds, op.bits)
    decrement = thresholds * Interval(-op.max_count, 0)
    state = membrane + decrement if op.reset == "subtract_next" else membrane
    intermediate = (state + current + decrement + decrement) | Interval(0, op.max_count) | state + state
    return state.signed_bits, intermediate.signed_bits


def _encode_initial_state(op: ir.FixedNeuron, state_width: int) -> Array:
    """Return `op.v_init` as hapqc_neuron_unit stores it: leaked, with any flag at bit `state_width`."""
    leaked = op.v_init - ((op.v_init * op.leak) >> op.leak_shift)
    if op.reset not in _RESETS_WITH_FLAG:
        return leaked
    is_above = {"ge": op.v_init >= op.threshold, "gt": op.v_init > op.threshold}.get(op.fire, False)
    flag = np.asarray(is_above & (op.reset == "subtract_snntorch"), np.int64)
    return leaked % (1 << state_width) + (flag << state_width)
