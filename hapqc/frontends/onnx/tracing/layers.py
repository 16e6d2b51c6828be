"""Reads the shapes and constant inputs of ONNX nodes, and the parameters of LIF nodes."""

from collections.abc import Callable, Sequence
from typing import Any, get_args

import numpy as np

from hapqc import ir
from hapqc.frontends.onnx.graph.flat_graph import FlatGraph, Node, UnsupportedOpError
from hapqc.frontends.onnx.graph.numpy_ops import collapse_axes
from hapqc.frontends.onnx.writer.lif import PARAMETERS
from hapqc.frontends.thresholds import INFINITE_THRESHOLD
from hapqc.ir import Array, Shape
from hapqc.ir.ops.neuron_modes import MODE_NAMES, parse_modes
from hapqc.support.errors import InputError, Problem


def to_row_shape(dims: Sequence[int]) -> Shape:
    """Return the (C, H, W) for `dims`, the sizes of a tensor's axes after the first."""
    match dims:
        case [channels]:
            return channels, 1, 1
        case [channels, width]:
            return channels, 1, width
        case [channels, height, width]:
            return channels, height, width
    raise UnsupportedOpError(
        f"works on {len(dims) - 1} spatial axes; use a 1-D or 2-D layer, or kernel and stride 1 over time"
    )


def build_affine(gain: Array | float, offset: Array | float = 0.0) -> ir.Affine:
    return ir.Affine("", (), collapse_axes(ir.to_parameter(gain)), collapse_axes(ir.to_parameter(offset)))


def read_constant_inputs(node: Node, flat_graph: FlatGraph, input_count: int) -> list[Any]:
    """Return `input_count` inputs of `node` after the first, with None for omitted ones."""
    names = [*node.inputs[1:], *[""] * input_count][:input_count]
    if any(name and name not in flat_graph.constants for name in names):
        raise UnsupportedOpError(
            "Gemm multiplies two signals; write the product as a MatMul with a batch axis"
            if node.op == "Gemm"
            else f"{node.op} has parameters that depend on the data; only its first input may vary"
        )
    return [flat_graph.constants[name] if name else None for name in names]


def import_lif(node: Node, flat_graph: FlatGraph, to_parameter: Callable[[Array], Array]) -> ir.Neuron:
    """Return the Neuron for the LIF `node`. `to_parameter` converts a constant to a per-element parameter."""
    attributes = {"fire": "ge", "reset": "subtract_next"} | node.attributes
    values: dict[str, Array] = {
        name: np.asarray(attributes.pop(name)) for name in ("v_reset", "v_min") if name in attributes
    }
    inputs = zip(PARAMETERS, read_constant_inputs(node, flat_graph, len(PARAMETERS)), strict=True)
    values |= {name: value for name, value in inputs if value is not None}
    messages = [f"lacks the input {name}" for name in PARAMETERS[:2] if name not in values]
    modes = {name: attributes.pop(name) for name in ("fire", "reset")}
    for name, choices in (("fire", get_args(ir.Fire)), ("reset", get_args(ir.Reset))):
        if modes[name] not in choices:
            messages.append(f'has {name}="{modes[name]}"; use one of {", ".join(choices)}')
    problems: list[Problem] = []
    modes["modes"] = parse_modes(attributes, problems)
    messages += [f"{problem.place} {problem.message}" for problem in problems]
    messages += [
        f'has the unknown attribute "{name}"; use fire, reset, v_reset, v_min, {", ".join(MODE_NAMES)}'
        for name in attributes
        if name not in MODE_NAMES
    ]
    parameters = {}
    for name, value in values.items():
        try:
            parameters[name] = np.array(to_parameter(value), np.float32)
        except ValueError:
            step_shape = list(flat_graph.get_shape(node.inputs[0])[1:])
            messages.append(
                f"{name} of shape {list(value.shape)} must broadcast against {step_shape}, "
                "equally for all samples"
            )
    if messages:
        raise InputError("a LIF node is not valid", map(node.to_problem, messages))
    parameters["threshold"] = parameters["threshold"].clip(max=INFINITE_THRESHOLD)
    return ir.Neuron("", (), **parameters, **modes)  # type: ignore[arg-type]
