"""DelayLine and TimeAffine in torch."""

import torch
from torch import Tensor

from hapqc import ir
from hapqc.interpreter.temporal import to_step_parameter
from hapqc.ir.ops.temporal import DelayLine, TimeAffine
from hapqc.train.device_constants import to_constant
from hapqc.train.network.stateless import evaluate_op


@evaluate_op.register
def _evaluate_delay_line(op: DelayLine, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    (x,), max_delay = inputs, max(op.delays)
    extended = torch.cat([x.new_zeros(max_delay, *x.shape[1:]), x])
    return torch.stack([extended.narrow(0, max_delay - delay, len(x)) for delay in op.delays], dim=3).flatten(
        2, 3
    )


@evaluate_op.register
def _evaluate_time_affine(op: TimeAffine, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    (x,) = inputs
    offset = to_constant(to_step_parameter(op.offset), x)
    if op.is_matrix:
        return torch.tensordot(to_constant(op.gain[0], x), x, dims=1) + offset
    return torch.addcmul(offset, x, to_constant(to_step_parameter(op.gain), x))
