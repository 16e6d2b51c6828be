"""ONNX's elementwise and data-movement ops in NumPy. Each takes its attributes and then its inputs."""

from collections.abc import Callable, Mapping
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from onnx import helper

from hapqc.interpreter.neuron import round_to_levels
from hapqc.interpreter.quantise import apply_quantiser
from hapqc.ir import Array

Attributes = Mapping[str, Any]
NEAREST_LEVEL = "hapqc::NearestLevel"  # in flat graphs only; see `neuron_idioms`
QUANTISE = "hapqc::Quantise"  # in flat graphs only; see `quantisers`


def _ignore_attributes(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda _, *inputs: function(*inputs)


def _to_variadic(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda _, *inputs: reduce(function, inputs)


def _evaluate_div(x: Array, y: Array) -> Array:
    return np.sign(x) * np.sign(y) * (abs(x) // abs(y)) if x.dtype.kind in "iu" else x / y


def _evaluate_clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _evaluate_sigmoid(x: Array) -> Array:
    return (0.5 + 0.5 * np.tanh(0.5 * x.astype(np.float64))).astype(x.dtype)


COMPARISONS = {
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}

ELEMENTWISE: dict[str, Callable[..., Array]] = {
    **{name: _ignore_attributes(function) for name, function in COMPARISONS.items()},
    **{
        name: _ignore_attributes(getattr(np, name.lower()))
        for name in ("Abs", "Floor", "Ceil", "Sign", "Sqrt", "Exp")
    },
    "Add": _ignore_attributes(np.add),
    "Sub": _ignore_attributes(np.subtract),
    "Mul": _ignore_attributes(np.multiply),
    "Div": _ignore_attributes(_evaluate_div),
    "Neg": _ignore_attributes(np.negative),
    "Pow": lambda _, x, y: np.power(x, y).astype(x.dtype),
    "Reciprocal": _ignore_attributes(np.reciprocal),
    "Atan": _ignore_attributes(np.arctan),
    NEAREST_LEVEL: lambda a, x: round_to_levels(x, np.array(a["levels"])),
    "Round": _ignore_attributes(np.rint),
    "Trunc": _ignore_attributes(np.trunc),  # not in ONNX: what a cast to integers does
    QUANTISE: lambda a, x, scale, low, high, zero_point: apply_quantiser(
        x, scale, low, high, zero_point, a["rounding"]
    ),
    "Sum": _to_variadic(np.add),
    "Max": _to_variadic(np.maximum),
    "Min": _to_variadic(np.minimum),
    "Mean": lambda _, *inputs: reduce(np.add, inputs) / len(inputs),
    "Equal": _ignore_attributes(np.equal),
    "Not": _ignore_attributes(np.logical_not),
    "And": _ignore_attributes(np.logical_and),
    "Or": _ignore_attributes(np.logical_or),
    "Where": _ignore_attributes(np.where),
    "Clip": _ignore_attributes(_evaluate_clip),
    "Relu": lambda _, x: np.maximum(x, 0),
    "LeakyRelu": lambda a, x: np.where(x < 0, x * a.get("alpha", 0.01), x),
    "PRelu": lambda _, x, slope: np.where(x < 0, x * slope, x),
    "Sigmoid": _ignore_attributes(_evaluate_sigmoid),
    "Swish": lambda a, x: x * _evaluate_sigmoid(x * a.get("alpha", 1.0)),
    "Tanh": _ignore_attributes(np.tanh),
    "Cast": lambda a, x: x.astype(helper.tensor_dtype_to_np_dtype(a["to"])),
}


def remove_broadcast(x: Array) -> Array:
    """Return `x` with size 1 on each axis along which it is only broadcast."""
    return x[tuple(slice(None) if stride else slice(1) for stride in x.strides)] if x.ndim else x


def collapse_axes(x: Array) -> Array:
    """Return `x` with size 1 on each axis along which it does not vary."""
    x = remove_broadcast(x)
    for axis, size in enumerate(x.shape):
        if size > 1:
            first, second = (x[(slice(None),) * axis + (slice(n, n + 1),)] for n in (0, 1))
            if (first == second).all() and (size == 2 or (x == first).all()):
                x = first
    return x


def get_axes(attributes: Attributes, axes_input: Array | None) -> tuple[int, ...]:
    """Return the axes from `attributes` in old opsets, or from `axes_input` in new ones."""
    return tuple(attributes.get("axes", ()) if axes_input is None else axes_input.ravel().tolist())


def _broadcast_axis(x: Array, axis: int, size: int) -> Array:
    """Return `x` broadcast only along `axis`, to `size` entries."""
    shape = list(remove_broadcast(x).shape)
    shape[axis] = size
    return np.broadcast_to(remove_broadcast(x), shape)


def _evaluate_reshape(attributes: Attributes, x: Array, shape: Array) -> Array:
    allows_zero = attributes.get("allowzero", 0)
    return x.reshape([n if n or allows_zero else x.shape[axis] for axis, n in enumerate(shape.tolist())])


def _evaluate_slice(
    _: Attributes, x: Array, starts: Array, ends: Array, axes: Any = None, steps: Any = None
) -> Array:
    index = [slice(None)] * x.ndim
    for n, axis in enumerate(range(starts.size) if axes is None else axes.ravel()):
        index[axis] = slice(
            int(starts.flat[n]), int(ends.flat[n]), 1 if steps is None else int(steps.flat[n])
        )
    return x[tuple(index)]


def _evaluate_gather(attributes: Attributes, x: Array, indices: Array) -> Array:
    axis = attributes.get("axis", 0) % x.ndim
    if not indices.ndim:
        return x[(slice(None),) * axis + (int(indices), ...)]
    gathered = np.take(_broadcast_axis(x, axis, x.shape[axis]), indices, axis)
    return np.broadcast_to(gathered, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _evaluate_concat(attributes: Attributes, *inputs: Array) -> Array:
    axis = attributes["axis"] % inputs[0].ndim
    shape = list(inputs[0].shape)
    shape[axis] = sum(x.shape[axis] for x in inputs)
    chunks = [remove_broadcast(x) for x in inputs if x.shape[axis]]
    if not chunks:
        return inputs[0]
    if all(x.shape[axis] == 1 and (x is chunks[0] or np.array_equal(x, chunks[0])) for x in chunks):
        return np.broadcast_to(chunks[0], shape)
    common = [max(sizes) for sizes in zip(*(x.shape for x in chunks), strict=True)]
    sizes = [x.shape[axis] for x in inputs if x.shape[axis]]
    expanded = [
        np.broadcast_to(x, (*common[:axis], n, *common[axis + 1 :]))
        for x, n in zip(chunks, sizes, strict=True)
    ]
    return np.broadcast_to(np.concatenate(expanded, axis), shape)


def _evaluate_split(attributes: Attributes, x: Array, sizes: Array | None = None) -> list[Array]:
    axis, output_count = attributes.get("axis", 0), attributes["outputs"]
    split_sizes = attributes.get("split") if sizes is None else sizes
    return np.split(
        x,
        np.cumsum([-(-x.shape[axis] // output_count)] * output_count if split_sizes is None else split_sizes)[
            :-1
        ],
        axis,
    )


def _evaluate_tile(_: Attributes, x: Array, repeats: Array) -> Array:
    collapsed = remove_broadcast(x)
    return np.broadcast_to(
        np.tile(collapsed, np.where(np.array(collapsed.shape) > 1, repeats, 1)), repeats * x.shape
    )


def _evaluate_pad(
    attributes: Attributes, x: Array, pads: Array, value: Any = None, axes: Any = None
) -> Array:
    widths = np.zeros((x.ndim, 2), int)
    widths[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    x = x[tuple(slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(x.shape, widths, strict=True))]
    if (mode := attributes.get("mode", "constant")) != "constant":
        return np.pad(x, widths.clip(0), mode)
    return np.pad(x, widths.clip(0), constant_values=0 if value is None or not value.size else value.item())


def _evaluate_scatter_elements(attributes: Attributes, x: Array, indices: Array, updates: Array) -> Array:
    axis = attributes.get("axis", 0)
    if indices.shape == updates.shape and (collapsed := collapse_axes(indices)).size == 1:
        offset = collapsed.item() % x.shape[axis]
        before, old, after = np.split(x, [offset, offset + 1], axis)
        if old.shape == updates.shape:  # a complete step is replaced, so the rest needs no copy
            return _evaluate_concat({"axis": axis}, before, updates, after)
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    result = x.copy()
    result[tuple(index)] = updates
    return result


def _evaluate_scatter_nd(_: Attributes, x: Array, indices: Array, updates: Array) -> Array:
    if indices.size == 1:
        return _evaluate_scatter_elements(
            {}, x, np.broadcast_to(indices.item(), (1, *x.shape[1:])), updates.reshape(1, *x.shape[1:])
        )
    result = x.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


def _evaluate_depth_to_space(attributes: Attributes, x: Array) -> Array:
    n, (batch_size, _, height, width) = attributes["blocksize"], x.shape
    if attributes.get("mode", "DCR") == "DCR":
        blocks = x.reshape(batch_size, n, n, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch_size, -1, n, n, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch_size, -1, height * n, width * n)


RESHAPES: dict[str, Callable[..., Array]] = {
    "Identity": lambda _, x: x,
    "Dropout": lambda _, x, *rest: x,
    "Reshape": _evaluate_reshape,
    "Flatten": lambda a, x: x.reshape(prod(x.shape[: a.get("axis", 1)]), -1),
    "Squeeze": lambda a, x, axes=None: x.squeeze(get_axes(a, axes) or None),
    "Unsqueeze": lambda a, x, axes=None: np.expand_dims(x, get_axes(a, axes)),
    "Transpose": lambda a, x: x.transpose(a.get("perm")),
}

MOVES: dict[str, Callable[..., Any]] = {
    **RESHAPES,
    "Expand": lambda _, x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Slice": _evaluate_slice,
    "Gather": _evaluate_gather,
    "Concat": _evaluate_concat,
    "Split": _evaluate_split,
    "Tile": _evaluate_tile,
    "Pad": _evaluate_pad,
    "ScatterElements": _evaluate_scatter_elements,
    "ScatterND": _evaluate_scatter_nd,
    "DepthToSpace": _evaluate_depth_to_space,
}


def get_data_input_indices(op_type: str, input_count: int) -> tuple[int, ...]:
    """Return the indices of the inputs that `op_type` moves. The other inputs are its parameters."""
    if op_type == "Concat":
        return tuple(range(input_count))
    return (0, 2) if op_type in ("ScatterElements", "ScatterND", "Pad") else (0,)
