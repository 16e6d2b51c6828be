"""The formats that a quantised model prescribes for its inputs, and for activations between quantisers."""

from dataclasses import replace

import numpy as np

from hapqc import ir
from hapqc.interpreter.quantise import apply_quantiser
from hapqc.interpreter.stateless import apply_activation
from hapqc.ir.formats import InputFormat
from hapqc.ir.ops.quantise import Quantise
from hapqc.quantisation.parameters import QuantisationParameters

COMMUTING_OPS = (ir.Flatten, ir.Repeat, ir.SpaceToDepth)  # a per-tensor quantiser is moved ahead of these
_MAX_TABLE_SIZE = 1 << 12
_TABLE_SUBDIVISION = 256  # table units per step of the quantiser that follows


def has_quantised_source(graph: ir.Graph) -> bool:
    """Return whether `graph` was imported from a file with quantisers."""
    return bool(graph.metadata.get("quantised"))


def _find_quantiser(graph: ir.Graph, name: str) -> Quantise | None:
    user = graph.sole_user(name)
    return user if isinstance(user, Quantise) else None


def find_input_grid(graph: ir.Graph, name: str) -> QuantisationParameters | None:
    """Return the grid of the quantiser on the input `name`, if input encoding rounds as it does."""
    op = _find_quantiser(graph, name)
    if not op or not op.is_uniform or op.rounding != "half_even" or op.zero_point.any():
        return None
    return QuantisationParameters(int(op.low.item()), int(op.high.item()), op.scale.item())


def assign_input_formats(graph: ir.Graph) -> ir.Graph:
    """Return `graph` in which each quantised input is clipped to the range of its quantiser."""
    ops = list(graph.ops)
    for index, op in enumerate(ops):
        if (
            isinstance(op, ir.Input)
            and (text := find_input_format(graph, op.name))
            and op.format in (None, text)
        ):
            ops[index] = replace(op, format=text, clip=True)
    return graph.with_ops(ops)


def find_input_format(graph: ir.Graph, name: str) -> str | None:
    """Return the format beyond which the quantiser on the input `name` saturates, or None without one."""
    while isinstance(user := graph.sole_user(name), COMMUTING_OPS):
        name = user.name
    if not (op := _find_quantiser(graph, name)):
        return None
    margin = 0 if find_input_grid(graph, name) else 1
    lo, hi = ((level - op.zero_point) * op.scale for level in (op.low - margin, op.high + margin))
    return str(InputFormat(float(lo.min()), float(max(hi.max(), lo.min() + op.scale.min())), is_real=True))


def build_activation_table(
    graph: ir.Graph, op: ir.Activation, x_name: str, x: ir.TensorType
) -> ir.Table | None:
    """Return `op` as a table on `x_name` if it lies between two quantisers. The second then is exact."""
    source, user = graph.by_name[op.inputs[0]], _find_quantiser(graph, op.name)
    if not (isinstance(source, Quantise) and source.is_uniform and user and user.is_uniform):
        return None
    if x.range.hi - x.range.lo >= _MAX_TABLE_SIZE:
        return None
    exact = apply_activation(
        op, np.arange(x.range.lo, x.range.hi + 1, dtype=np.float32) * np.float32(x.scales[0])
    )
    scale, low, high, zero_point = (parameter.ravel() for parameter in user.parameters)
    # Of the nearest entry and its neighbours, take the first that rounds to the level of the exact value.
    candidates = np.rint(exact / scale.astype(np.float64) * _TABLE_SUBDIVISION) + np.array([[0], [-1], [1]])
    levels = apply_quantiser(
        candidates / _TABLE_SUBDIVISION, np.ones(1), low, high, zero_point, user.rounding
    )
    errors = np.abs(levels - apply_quantiser(exact, scale, low, high, zero_point, user.rounding) / scale)
    entries = candidates[(errors < 0.5).argmax(axis=0), np.arange(len(exact))].astype(np.int64)
    return ir.Table(op.name, (x_name,), entries, x.range.lo, scale.astype(np.float64) / _TABLE_SUBDIVISION)
