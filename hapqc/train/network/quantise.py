"""Quantise and RoundingShift in torch, with straight-through gradients."""

from collections.abc import Callable

import torch
from torch import Tensor

from hapqc import ir
from hapqc.ir.ops.quantise import Quantise, RoundingShift
from hapqc.train.device_constants import to_constant
from hapqc.train.network.stateless import evaluate_op
from hapqc.train.nn.dynamics import apply_straight_through, emit_spikes

_ROUNDING_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "half_even": torch.round,
    "half_up": lambda x: x.sign() * (x.abs() + 0.5).floor(),
    "half_down": lambda x: x.sign() * (x.abs() - 0.5).ceil(),
    "up": lambda x: x.sign() * x.abs().ceil(),
    "down": torch.trunc,
    "floor": torch.floor,
    "ceil": torch.ceil,
}


@evaluate_op.register
def _evaluate_quantise(op: Quantise, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    (x,) = inputs
    scale, low, high, zero_point = (to_constant(parameter, x) for parameter in op.parameters)
    x = x / scale + zero_point
    if op.is_comparison:  # a clamp would give no gradient to an input that never reaches the threshold
        levels = low + emit_spikes(x, low, "gt")
    else:
        levels = apply_straight_through(_ROUNDING_FUNCTIONS[op.rounding], x.clamp(low, high))
    return (levels - zero_point) * scale


@evaluate_op.register
def _evaluate_rounding_shift(op: RoundingShift, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    return apply_straight_through(_ROUNDING_FUNCTIONS[op.rounding], inputs[0] * 2.0**-op.shift)
