"""Moves each Quantise to where it rounds once, and folds the ReLU before it into its limits."""

from dataclasses import dataclass, replace

import numpy as np

from hapqc import ir
from hapqc.interpreter.quantise import ROUNDING_FUNCTIONS
from hapqc.ir.ops.quantise import Quantise
from hapqc.passes.manager.base import Context, Pass
from hapqc.passes.manager.rewriter import rewrite
from hapqc.quantisation.quantised_models import COMMUTING_OPS


@dataclass(frozen=True)
class FoldQuantisers(Pass):
    """Folds a ReLU into the quantiser after it, and moves quantisers ahead of ops that only move elements."""

    name = "fold-quantisers"

    def apply(self, graph: ir.Graph, context: Context) -> ir.Graph:
        return rewrite(graph, _fold_relu, _hoist_quantiser)


def _is_relu(op: ir.Op) -> bool:
    return isinstance(op, ir.Activation) and op.kind == "relu" and not op.slope


def _fold_relu(op: ir.Op, graph: ir.Graph) -> ir.Op | None:
    """Rounding is monotonic, so the ReLU's bounds become limits on the levels."""
    if not isinstance(op, Quantise) or not _is_relu(relu := graph.by_name[op.inputs[0]]):
        return None
    assert isinstance(relu, ir.Activation)

    def compute_level(value: float) -> ir.Array:
        level = ROUNDING_FUNCTIONS[op.rounding](np.float32(value) / op.scale + op.zero_point)
        level = np.clip(level, op.low, op.high)
        return level if np.ptp(level) else level[:1]

    high = op.high if relu.ceiling is None else compute_level(relu.ceiling)
    return replace(op, inputs=relu.inputs, low=np.minimum(compute_level(0), high), high=high)


def _hoist_quantiser(op: ir.Op, graph: ir.Graph) -> list[ir.Op] | None:
    """Swap `op` with the op before it, so that it meets a ReLU or an input, or a Flatten meets its Conv."""
    if not isinstance(op, Quantise) or not op.is_uniform or not graph.sole_user(op.inputs[0]):
        return None
    source = graph.by_name[op.inputs[0]]
    is_max_pool = isinstance(source, ir.Pool) and source.kind == "max"
    if not (isinstance(source, COMMUTING_OPS) or (is_max_pool and _is_relu(graph.by_name[source.inputs[0]]))):
        return None
    used_names = set(graph.by_name)
    first, second = (ir.create_unique_name(x.name, used_names) for x in (op, source))
    return [replace(op, name=first, inputs=source.inputs), replace(source, name=second, inputs=(first,))]
