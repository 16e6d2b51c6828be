"""The semantics of Quantise and RoundingShift."""

from collections.abc import Callable

import numpy as np

from hapqc.interpreter.stateless import interpret_op
from hapqc.ir import Array, TensorType
from hapqc.ir.ops.quantise import Quantise, RoundingShift

ROUNDING_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "half_even": np.rint,
    "half_up": lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    "half_down": lambda x: np.sign(x) * np.ceil(np.abs(x) - 0.5),
    "up": lambda x: np.sign(x) * np.ceil(np.abs(x)),
    "down": np.trunc,
    "floor": np.floor,
    "ceil": np.ceil,
}


def apply_quantiser(
    x: Array, scale: Array, low: Array, high: Array, zero_point: Array, rounding: str
) -> Array:
    """Return `x` rounded as a Quantise with these fields does."""
    return (np.clip(ROUNDING_FUNCTIONS[rounding](x / scale + zero_point), low, high) - zero_point) * scale


@interpret_op.register
def _evaluate_quantise(op: Quantise, inputs: list[Array], x_type: TensorType, steps: int) -> Array:
    return apply_quantiser(inputs[0], *op.parameters, op.rounding)


@interpret_op.register
def _evaluate_rounding_shift(op: RoundingShift, inputs: list[Array], x_type: TensorType, steps: int) -> Array:
    (x,), (if_clear, if_set) = inputs, op.increments
    selector = x >> op.shift & 1 if op.rounding == "half_even" else x < 0
    return x + np.where(selector, if_set, if_clear) >> op.shift
