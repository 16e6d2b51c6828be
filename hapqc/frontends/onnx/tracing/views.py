"""A tensor as a map from each of its elements to a symbol, a sample and an element of that symbol.

Reshapes, slices and stacks are applied to the map, so no representation of time needs its own rule. The two
index arrays stay broadcast where possible, so the cost is near that of one step of one sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from hapqc.frontends.onnx.graph.flat_graph import Node, UnsupportedNodesError, UnsupportedOpError
from hapqc.frontends.onnx.graph.numpy_ops import collapse_axes
from hapqc.frontends.onnx.graph.reader import MAX_ROW_ELEMENTS, MAX_ROWS
from hapqc.frontends.onnx.tracing.moves import gather_elements
from hapqc.frontends.onnx.tracing.symbolic_values import SymbolicValue, SymbolTable
from hapqc.ir import Array, Shape
from hapqc.support.errors import InputError

Axes = tuple[int, ...]
MAX_CONSTANT_COUNT = 4096  # distinct values in a constant that is joined to the data


class BatchAxisError(Exception):
    """The node in `args` combines different samples, so the assumed batch axis is wrong."""


class RowTable(NamedTuple):
    """A tensor split into rows. `symbol_indices` selects each row's symbol; `sample` is -1 if constant."""

    symbols: list[SymbolicValue]
    symbol_indices: Array
    sample: Array


@dataclass(eq=False)
class View:
    row: Array  # symbol * batch + sample
    element: Array  # -1 in a constant
    mover: Node | None = None  # the last node that did more than reshape it
    row_tables: dict[tuple[Axes, Axes, Shape], RowTable] = field(default_factory=dict)

    @cached_property
    def collapsed(self) -> tuple[Array, Array]:
        return collapse_axes(self.row), collapse_axes(self.element)

    @cached_property
    def feature_axes(self) -> Axes:
        """The axes that index the elements of a symbol, the outermost first."""
        row, element = self.collapsed
        axes = [axis for axis, size in enumerate(element.shape) if size > 1]
        if element.min() < 0:
            return tuple(
                a for a in axes if ((element != element.max(a, keepdims=True)) & (element >= 0)).any()
            )
        origin = [0] * element.ndim
        strides = {a: element[(*origin[:a], 1, *origin[a + 1 :])] - element[tuple(origin)] for a in axes}
        is_one_symbol = all(row.shape[axis] == 1 and strides[axis] > 0 for axis in axes)
        return tuple(sorted(axes, key=lambda axis: -strides[axis]) if is_one_symbol else axes)


class ViewFactory:
    def __init__(self, symbol_table: SymbolTable, batch_size: int) -> None:
        self.symbol_table = symbol_table
        self.batch_size = batch_size
        self._element_indices: dict[Axes, Array] = {}

    def get_element_indices(self, dims: Axes) -> Array:
        if prod(dims) > MAX_ROW_ELEMENTS:
            limit = f"the limit is {MAX_ROW_ELEMENTS:,}; use a smaller input"
            raise InputError(f"a tensor has {prod(dims):,} elements for one step of one sample; {limit}")
        if dims not in self._element_indices:
            self._element_indices[dims] = np.arange(prod(dims), dtype=np.int32).reshape(dims)
        return self._element_indices[dims]

    def from_constant(self, value: Array) -> View:
        """Return the view of `value`, with one scalar symbol for each distinct element."""
        collapsed = collapse_axes(value) if value.size else np.zeros(())
        distinct_values, inverse = np.unique(collapsed, return_inverse=True)
        if len(distinct_values) > MAX_CONSTANT_COUNT:
            raise UnsupportedOpError(
                f"joins {len(distinct_values):,} distinct constants to the data, and the limit is "
                f"{MAX_CONSTANT_COUNT:,}; add them as a bias instead"
            )
        indices = np.array(
            [
                self.symbol_table.intern_constant(x, (1, 1, 1)).index
                for x in distinct_values.reshape(-1, 1, 1, 1)
            ]
        )
        row = indices[inverse].reshape(collapsed.shape) * self.batch_size
        return View(np.broadcast_to(row, value.shape), np.broadcast_to(np.int32(-1), value.shape))

    def join_rows(self, row_table: RowTable, shape: Axes, row_axes: Axes, feature_axes: Axes) -> View:
        """Return the view of `shape` whose rows are the complete symbols of `row_table`."""
        indices = np.array([symbol.index for symbol in row_table.symbols])
        row = indices[row_table.symbol_indices] * self.batch_size + row_table.sample.clip(0)
        dims = tuple(shape[axis] for axis in feature_axes)
        inverse_order = np.argsort(row_axes + feature_axes)
        row = np.reshape(row, np.shape(row) + (1,) * len(feature_axes)).transpose(inverse_order)
        element = self.get_element_indices(dims).reshape((1,) * len(row_axes) + dims).transpose(inverse_order)
        view = View(np.broadcast_to(row, shape), np.broadcast_to(element, shape))
        view.collapsed = (row, element)
        view.feature_axes = tuple(axis for axis in feature_axes if shape[axis] > 1)
        view.row_tables[row_axes, feature_axes, row_table.symbols[0].shape] = row_table
        return view

    def get_first_symbol(self, view: View) -> SymbolicValue:
        row, element = view.collapsed
        index = (
            np.unravel_index(np.argmax(element >= 0), element.shape)
            if element.flat[0] < 0
            else (0,) * row.ndim
        )
        return self.symbol_table.symbols[int(view.row[index]) // self.batch_size]

    def infer_row_shape(self, view: View, dims: Axes) -> Shape:
        """Return the most likely (C, H, W) of the rows of `view`, whose axes have the sizes `dims`."""
        source = self.get_first_symbol(view).shape
        sizes = [n for n in dims if n > 1]
        pixels = [n for n in source[1:] if n > 1]
        if pixels and sizes[-len(pixels) :] == pixels and len(sizes) <= len(pixels) + 1:
            return prod(sizes[: -len(pixels)]), source[1], source[2]
        if len(sizes) > 1 and prod(sizes) == prod(source):
            return source
        if len(sizes) > 3:
            raise UnsupportedOpError(
                f"works on {len(sizes)} axes of a sample; keep to channels, height and width"
            )
        return (sizes[0], 1, sizes[1]) if len(sizes) == 2 else (*sizes, 1, 1, 1)[:3]  # type: ignore[return-value]

    def split_rows(
        self, view: View, row_axes: Axes, feature_axes: Axes, shape: Shape, consumer: Node
    ) -> RowTable:
        """Return one symbol of `shape` per row of `view`, with the layers that move its elements."""
        if (key := (row_axes, feature_axes, shape)) not in view.row_tables:
            try:
                view.row_tables[key] = self._compute_rows(
                    view, row_axes, feature_axes, shape, view.mover or consumer
                )
            except UnsupportedOpError as error:
                raise UnsupportedNodesError({view.mover or consumer: str(error)}) from None
        return view.row_tables[key]

    def _compute_rows(
        self, view: View, row_axes: Axes, feature_axes: Axes, shape: Shape, mover: Node
    ) -> RowTable:
        size = tuple(view.row.shape[axis] for axis in row_axes)
        dims = tuple(view.row.shape[axis] for axis in feature_axes)
        row, element = (collapsed.transpose(row_axes + feature_axes) for collapsed in view.collapsed)
        inner = tuple(range(len(row_axes), row.ndim))
        if prod(size) > MAX_ROWS:
            raise UnsupportedOpError(
                f"has {prod(size):,} steps times samples; the limit is {MAX_ROWS:,}, so export fewer"
            )
        source, sample = np.divmod(row, self.batch_size)
        if element.min() < 0:
            is_constant = np.array(
                [self.symbol_table.symbols[n].category == "constant" for n in range(source.max() + 1)]
            )
            sample = np.where(is_constant[source], -1, sample)
        owner = sample.max(inner, keepdims=True)
        if ((sample != owner) & (sample >= 0)).any():
            raise BatchAxisError(mover)
        source = collapse_axes(source)
        grid = np.broadcast_shapes(source.shape[: len(row_axes)], element.shape[: len(row_axes)])
        source = np.broadcast_to(source, grid + source.shape[len(row_axes) :])
        element = np.broadcast_to(element, grid + dims)
        is_shared = not any(element.strides[axis] and grid[axis] > 1 for axis in range(len(row_axes)))
        is_in_order = is_shared and np.array_equal(
            element[(0,) * len(row_axes)], self.get_element_indices(dims)
        )
        indices_by_symbol: dict[SymbolicValue, int] = {}
        symbol_indices = np.zeros(grid, int)
        memo: dict[bytes, SymbolicValue] = {}
        for index in np.ndindex(grid):
            sources = source[(*index, ...)]
            symbol = self.symbol_table.symbols[sources.flat[0]]
            if not (is_in_order and sources.size == 1 and symbol.shape == shape):
                key = sources.tobytes() + (b"" if is_shared else element[index].tobytes())
                if key not in memo:
                    broadcast_sources = np.broadcast_to(sources, dims).reshape(shape)
                    memo[key] = gather_elements(
                        self.symbol_table,
                        collapse_axes(broadcast_sources),
                        element[index].reshape(shape),
                        mover,
                    )
                symbol = memo[key]
            symbol_indices[index] = indices_by_symbol.setdefault(symbol, len(indices_by_symbol))
        sample = owner.reshape(owner.shape[: len(row_axes)])
        return RowTable(
            list(indices_by_symbol), np.broadcast_to(symbol_indices, size), np.broadcast_to(sample, size)
        )


def broadcast_view(view: View, output_shape: Axes) -> View:
    if view.row.shape == output_shape:
        return view
    return View(
        np.broadcast_to(view.row, output_shape), np.broadcast_to(view.element, output_shape), view.mover
    )


def combine_rows(row_tables: Sequence[RowTable], node: Node) -> tuple[list[list[SymbolicValue]], RowTable]:
    """Return the distinct tuples of operands of `node`, and its rows, which index them and lack symbols."""
    choices, indices = find_distinct_tuples([np.atleast_1d(table.symbol_indices) for table in row_tables])
    operands = [[table.symbols[n] for table, n in zip(row_tables, choice, strict=True)] for choice in choices]
    sample = find_common_sample([table.sample for table in row_tables], node)
    return operands, RowTable([], indices.reshape(sample.shape), sample)


def find_common_sample(samples: Sequence[Array], node: Node) -> Array:
    """Return the sample index of rows that `node` combines. Raise BatchAxisError if `samples` differ."""
    owner = samples[0]
    for sample in samples[1:]:
        if sample is not owner and (differs := sample != owner).any():
            if (differs & (sample >= 0) & (owner >= 0)).any():
                raise BatchAxisError(node)
            owner = np.maximum(owner, sample)
    return owner


def find_distinct_tuples(index_arrays: Sequence[Array]) -> tuple[list[tuple[int, ...]], Array]:
    """Return the distinct tuples across `index_arrays`, and the index of each row's tuple among them."""
    collapsed = np.broadcast_arrays(*map(collapse_axes, index_arrays))
    indices_by_tuple: dict[tuple[int, ...], int] = {}
    tuple_indices = [
        indices_by_tuple.setdefault(row, len(indices_by_tuple))
        for row in zip(*(x.ravel().tolist() for x in collapsed), strict=True)
    ]
    return list(indices_by_tuple), np.broadcast_to(
        np.reshape(tuple_indices, collapsed[0].shape), index_arrays[0].shape
    )
