"""The semantics of DelayLine and TimeAffine."""

import numpy as np

from hapqc.interpreter.stateless import interpret_op
from hapqc.ir import Array, TensorType
from hapqc.ir.ops.temporal import DelayLine, TimeAffine


def run_delay_line(op: DelayLine, x: Array, history: Array | None = None) -> tuple[Array, Array]:
    """Return the result of `op` on `x` after the steps `history`, and the history of the next call."""
    max_delay = max(op.delays)
    history = np.zeros((max_delay, *x.shape[1:]), x.dtype) if history is None else history
    extended = np.concatenate([history, x], dtype=x.dtype)
    taps = np.stack([extended[max_delay - delay :][: len(x)] for delay in op.delays], axis=3)
    return taps.reshape(*x.shape[:2], x.shape[2] * len(op.delays), *x.shape[3:]), extended[-max_delay:]


def to_step_parameter(array: Array) -> Array:
    """Arrange `array`, of [channel, step, 1], to broadcast against [T, B, C, H, W]."""
    return array.transpose(1, 2, 0)[..., None, None]


@interpret_op.register
def _evaluate_delay_line(op: DelayLine, inputs: list[Array], x_type: TensorType, steps: int) -> Array:
    return run_delay_line(op, inputs[0])[0]


@interpret_op.register
def _evaluate_time_affine(op: TimeAffine, inputs: list[Array], x_type: TensorType, steps: int) -> Array:
    (x,) = inputs
    product = np.tensordot(op.gain[0], x, 1) if op.is_matrix else x * to_step_parameter(op.gain)
    return product + to_step_parameter(op.offset)
