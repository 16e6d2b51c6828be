"""Placeholders that layers insert into a traced model, and the reshapes between steps and batch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from hapqc.train.nn.dynamics import NeuronConfig, NeuronParameters

PENDING = "Pending"  # the placeholder op for `ExportTrace.pending[index]`, replaced after tracing


class NeuronCall(NamedTuple):
    parameters: NeuronParameters
    config: NeuronConfig
    feedback: nn.Module | None
    shape: list[int]  # of one step of one sample


class Boundary(NamedTuple):
    name: str
    direction: Literal["inputs", "outputs"]


@dataclass
class ExportTrace:
    unroll: bool = False
    on_neuron: Callable[[Tensor], None] | None = None  # called with every neuron's input
    pending: list[NeuronCall | Boundary] = field(default_factory=list)
    placeholder_indices: Iterator[int] = field(default_factory=count)

    @contextmanager
    def activate(self) -> Iterator[None]:
        token = current_trace.set(self)
        try:
            yield
        finally:
            current_trace.reset(token)

    def defer_node(self, x: Tensor, item: NeuronCall | Boundary) -> tuple[Tensor, Tensor] | None:
        """Record `item` in an eager run; return the results of its placeholder in the traced run.

        The traced run sees tensors without values, so `pending` comes from the eager run before it.
        """
        if not torch.compiler.is_exporting():
            self.pending.append(item)
            return None
        first, second = torch.onnx.ops.symbolic_multi_out(
            f"hapqc::{PENDING}",
            [x],
            {"index": next(self.placeholder_indices)},
            dtypes=[x.dtype] * 2,
            shapes=[x.shape] * 2,
            version=1,
        )
        return first, second


current_trace: ContextVar[ExportTrace | None] = ContextVar("current_trace", default=None)


def is_tracing() -> bool:
    """Return whether either of torch's ONNX exporters is recording; users may call them on our layers."""
    return torch.compiler.is_exporting() or torch.onnx.is_in_onnx_export()


def get_static_shape(x: Tensor) -> list[int]:
    """Return the shape of `x` as a list. While tracing, only a size that depends on the batch is symbolic."""
    return list(x.shape)


def unfold_time(x: Tensor, steps: int) -> Tensor:
    """Reshape `x` from [T * B, ...] to [T, B, ...], where T is `steps`."""
    return x.reshape(steps, -1, *get_static_shape(x)[1:])


def fold_time(x: Tensor) -> Tensor:
    return x.reshape(-1, *get_static_shape(x)[2:])


def hardware_input(x: Tensor, name: str) -> Tensor:
    """Mark `x` as the hardware input `name`. The ops that compute it run on the host."""
    return _mark_boundary(x, Boundary(name, "inputs"))


def hardware_output(x: Tensor, name: str) -> Tensor:
    """Mark `x` as the hardware output `name`. The ops that consume it run on the host."""
    return _mark_boundary(x, Boundary(name, "outputs"))


def _mark_boundary(x: Tensor, boundary: Boundary) -> Tensor:
    trace = current_trace.get()
    placeholder = trace.defer_node(x, boundary) if trace else None
    return placeholder[0] if placeholder else x
