"""Selects the number format of convolutions on a GPU. On the CPU, they are always IEEE float."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from hapqc import ir

TF32_BITS = 11  # of the significand, so integers of this many bits are exact operands


def to_full_precision(x: Tensor) -> Tensor:
    return x.float() if x.dtype == torch.bfloat16 else x


def is_exact_in_bfloat16(op: ir.Op) -> bool:
    """Return whether `op` maps spikes to values that bfloat16 holds: copies, maxima or short sums."""
    return op.is_data_movement or isinstance(op, ir.Add) or (isinstance(op, ir.Pool) and op.kind == "max")


@contextmanager
def set_tf32(is_allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 operands in convolutions and matrix products, within the context."""
    backends = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    previous = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "tf32" if is_allowed else "ieee"
        yield
    finally:
        for backend, precision in zip(backends, previous, strict=True):
            backend.fp32_precision = precision
