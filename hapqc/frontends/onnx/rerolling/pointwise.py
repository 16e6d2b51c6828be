"""Builds the IR ops for stateless elementwise symbols."""

from collections.abc import Iterator

import numpy as np

from hapqc import ir
from hapqc.frontends.onnx.graph.flat_graph import UnsupportedOpError
from hapqc.frontends.onnx.graph.numpy_ops import QUANTISE
from hapqc.frontends.onnx.ops.quantise import import_quantiser
from hapqc.frontends.onnx.registry import Ops
from hapqc.frontends.onnx.rerolling.neuron_fit import remove_noise
from hapqc.frontends.onnx.rerolling.recurrence import Evaluator, is_close
from hapqc.frontends.onnx.tracing.layers import build_affine
from hapqc.frontends.onnx.tracing.symbolic_values import SymbolicValue
from hapqc.ir import Array
from hapqc.ir.ops.neuron_modes import MAX_COUNT_LIMIT, NeuronModes

MAX_DEPTH = 16  # symbols that are searched for a function of one value
_SPAN = np.geomspace(1e-3, 1e4, 48)
PROBE_POINTS = np.concatenate([[0, 1, -1], _SPAN, -_SPAN]).reshape(-1, 1, 1, 1)


def decompose_sum(symbol: SymbolicValue, template: SymbolicValue) -> list[tuple[SymbolicValue, Ops]]:
    """Return `symbol` as a sum of operands, each with the ops that are applied to it first.

    `template` is a later step. Its variables are variables here too, although a delay starts as a constant.
    """
    is_sum = template.is_linear and len(template.variables) == len(symbol.operands) > 1
    variables = list(symbol.operands) if is_sum else symbol.variables
    if symbol.is_linear and len(variables) > 1:
        if len(variables) < len(symbol.operands):
            raise UnsupportedOpError(f"{symbol.op} of several signals and a constant; add them one by one")
        mean_gain = 1 / len(variables) if symbol.op == "Mean" else 1.0
        gains = [1.0, -1.0] if symbol.op == "Sub" else [mean_gain] * len(variables)
        return [
            (x, () if gain == 1 else (build_affine(gain),)) for x, gain in zip(variables, gains, strict=True)
        ]
    return [_match_by_op_type(symbol) or _match_by_values(symbol)]


def is_product(symbol: SymbolicValue) -> bool:
    """Return whether `symbol` multiplies two signals, and is not a known function of one, such as SiLU."""
    if symbol.op != "Mul" or symbol.is_linear:
        return False
    try:
        decompose_sum(symbol, symbol)
    except UnsupportedOpError:
        return True
    return False


def build_channel_padding(concat: SymbolicValue, is_constant: list[bool]) -> Ops:
    """Return the ops that turn the joined variable operands of `concat` into `concat` itself."""
    is_data = ~np.repeat(is_constant, [x.shape[0] for x in concat.operands])
    offsets = [
        np.broadcast_to(x.detail if flag else 0.0, x.shape)
        for x, flag in zip(concat.operands, is_constant, strict=True)
    ]
    if not all(np.isfinite(x).all() for x in offsets):
        raise UnsupportedOpError("joins infinite constants to the data; use finite values")
    channels = (np.cumsum(is_data) - 1).clip(0)
    return ir.Select("", (), channels), build_affine(is_data * 1.0, np.concatenate(offsets))


def _match_by_op_type(symbol: SymbolicValue) -> tuple[SymbolicValue, Ops] | None:
    variables = symbol.variables
    constants = [x.detail for x in symbol.operands if x.category == "constant"]
    if symbol.op == "Mul" and len(variables) == 2:
        gated = [
            x for x, gate in (variables, variables[::-1]) if gate.op == "Sigmoid" and gate.operands[0] is x
        ]
        return (gated[0], (ir.Activation("", (), "silu"),)) if gated else None
    if len(variables) != 1:
        return None
    (x,) = variables
    if symbol.op == QUANTISE:
        return x, (import_quantiser(symbol),)
    if symbol.is_linear:
        zeros = {c: np.zeros(()) for c in symbol.operands if c.category == "constant"}
        gain = Evaluator({x: np.ones(())}, zeros if symbol.op not in ("Mul", "Div") else None)(symbol)
        with np.errstate(all="ignore"):
            return x, (build_affine(gain, Evaluator({x: np.zeros(())})(symbol) + 0.0),)
    attributes = dict(symbol.detail[1])
    constant_values = [float(value.item()) for value in constants if value.size == 1]
    if len(constant_values) < len(constants) or (
        symbol.op in ("Clip", "PRelu") and symbol.operands[0] is not x
    ):
        return None
    match symbol.op, constant_values:
        case "Sigmoid" | "Tanh" | "Relu", _:
            return x, (ir.Activation("", (), symbol.op.lower()),)  # type: ignore[arg-type]
        case "Swish", _ if attributes.get("alpha", 1) == 1:
            return x, (ir.Activation("", (), "silu"),)
        case "LeakyRelu" | "PRelu", _:
            return x, (
                ir.Activation(
                    "", (), "relu", constant_values[0] if constant_values else attributes.get("alpha", 0.01)
                ),
            )
        case "Clip", [low, high]:
            return _build_clip(x, low, high)
        case "Max", [low]:
            return _build_clip(x, low, np.inf)
        case "Min", [high]:
            return _build_clip(x, -np.inf, high)
    return None


def _build_clip(x: SymbolicValue, low: float, high: float) -> tuple[SymbolicValue, Ops]:
    if low < -1e30 and high > 1e30:
        return x, ()
    if low < -1e30 and high > 0 and x.op in ("Relu", "LeakyRelu"):
        slope = dict(x.detail[1]).get("alpha", 0.01) if x.op == "LeakyRelu" else 0.0
        return x.operands[0], (ir.Activation("", (), "relu", slope, high),)
    if low < -1e30:
        return x, (build_affine(-1, high), ir.Activation("", (), "relu"), build_affine(-1, high))
    relu = ir.Activation("", (), "relu", ceiling=high - low if high < 1e30 else None)
    return x, (build_affine(1, -low), relu, build_affine(1, low)) if low else (relu,)


def _match_by_values(symbol: SymbolicValue) -> tuple[SymbolicValue, Ops]:
    """Match a sequence of ops on one value, such as sign(x) * relu(abs(x)) in torch's sum pooling."""
    frontier, constant_values = {symbol}, [np.zeros((1, 1, 1))]
    for _ in range(MAX_DEPTH):
        latest = max(frontier, key=lambda x: x.index)
        if latest.category != "map":
            break
        frontier = frontier - {latest} | set(latest.variables)
        constant_values += [x.detail for x in latest.operands if x.category == "constant"]
        if len(frontier) == 1 and not _is_boolean(x := next(iter(frontier))):
            with np.errstate(all="ignore"):
                for ops in _iterate_matching_ops(symbol, x, constant_values):
                    return x, ops
        if not frontier:
            break
    if symbol.op == "Div" and len(symbol.variables) > 1:
        raise UnsupportedOpError("Div of two signals; only sums and products of signals can be built")
    raise UnsupportedOpError(
        f"{symbol.op} has no form in hardware here; use ReLU, SiLU, sigmoid, tanh or a neuron"
    )


def _is_boolean(symbol: SymbolicValue) -> bool:
    return symbol.op.startswith(("Greater", "Less")) or symbol.op in ("Equal", "Not", "And", "Or")


def _iterate_matching_ops(
    symbol: SymbolicValue, x: SymbolicValue, constant_values: list[Array]
) -> Iterator[Ops]:
    ties = [factor * value for value in (np.ones((1, 1, 1)), *constant_values) for factor in (0.5, 1.5)]
    points = np.concatenate(np.broadcast_arrays(*(p[None] for p in (*PROBE_POINTS, *constant_values, *ties))))
    points = points[np.isfinite(points).all((1, 2, 3))]
    y = Evaluator({x: points})(symbol) * np.ones_like(points)
    at_zero, gain, slope = y[0], remove_noise(y[1] - y[0]), remove_noise(y[0] - y[2])
    if is_close(y, points * gain + at_zero):
        yield () if (gain == 1).all() and not at_zero.any() else (build_affine(gain, at_zero),)
    if slope.size == 1 and is_close(y, np.where(points < 0, slope * points, points)):
        yield (ir.Activation("", (), "relu", slope.item()),)
    yield from _iterate_matching_counts(points, y, [np.ones((1, 1, 1)), *constant_values])
    for threshold in constant_values:
        spikes_by_fire = {
            "ge": points >= threshold,
            "gt": points > threshold,
            "count": np.maximum(np.floor(points / threshold), 0),
        }
        for fire, spikes in spikes_by_fire.items():
            if np.isfinite(spikes).all() and is_close(y, spikes * 1.0):
                yield (ir.Neuron("", (), ir.to_parameter(0), ir.to_parameter(threshold), fire, "none"),)  # type: ignore[arg-type]


def _iterate_matching_counts(points: Array, y: Array, thresholds: list[Array]) -> Iterator[Ops]:
    """Yield the neurons without state that give the rounded or clamped counts `y` at `points`."""
    limit = float(y.max())
    if not 2 <= limit <= MAX_COUNT_LIMIT or (y % 1).any():
        return
    for threshold in (x for x in thresholds if (x > 0).all()):
        for is_nearest, shift in ((True, 0.0), (False, 0.0), (False, 0.5)):
            counts = (np.rint if is_nearest else np.floor)(points / threshold + shift)
            if is_close(y, counts.clip(0, limit)):
                modes = NeuronModes(
                    "nearest" if is_nearest else "floor", int(limit) * bool(counts.max() > limit)
                )
                beta, unit, offset = map(ir.to_parameter, (0, threshold, shift * threshold if shift else 0))
                yield (ir.Neuron("", (), beta, unit, "count", "none", offset=offset, modes=modes),)
