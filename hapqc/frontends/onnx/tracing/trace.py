"""The state of the symbolic execution of a flat graph."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from hapqc.frontends.onnx.graph.flat_graph import FlatGraph, Node
from hapqc.frontends.onnx.graph.numpy_ops import collapse_axes
from hapqc.frontends.onnx.layouts.axes import AxisSizes, from_axes
from hapqc.frontends.onnx.tracing.symbolic_values import (
    Call,
    Layer,
    SymbolicValue,
    SymbolTable,
    TensorLocation,
)
from hapqc.frontends.onnx.tracing.views import (
    Axes,
    RowTable,
    View,
    ViewFactory,
)
from hapqc.ir import Array


class Scores(NamedTuple):
    """The two token maps of Q @ K^T, by the axis of the result that indexes their tokens."""

    head_count: int
    along_pixels: SymbolicValue
    along_channels: SymbolicValue


class Trace:
    def __init__(self, flat_graph: FlatGraph, batch_size: int) -> None:
        self.flat_graph = flat_graph
        self.symbol_table = SymbolTable()
        self.view_factory = ViewFactory(self.symbol_table, batch_size)
        self.views: dict[str, View] = {}
        self.unsupported: dict[Node, str] = {}
        self.stale_state_nodes: list[Node] = []  # nodes with a constant that differs between samples
        self.names: dict[tuple[str, SymbolicValue], str] = {}  # of the temporal ops that `write_onnx` marked
        self.layers: dict[Hashable, Layer] = {}
        self.constants: dict[Hashable, SymbolicValue] = {}
        self.calls: dict[Hashable, Call] = {}
        self.scores: dict[SymbolicValue, Scores] = {}

    def define_input(self, name: str, layout: str, sizes: AxisSizes, is_timed: bool) -> None:
        steps: Sequence[int | None] = range(sizes.steps) if is_timed else [None]
        symbols = [self.symbol_table.intern_source("input", name, step, sizes.shape, None) for step in steps]
        symbol_indices, sample = np.indices((sizes.steps, sizes.batch))
        view = self.view_factory.join_rows(
            RowTable(symbols, symbol_indices, sample), tuple(sizes.sizes.values()), (0, 1), (2, 3, 4)
        )
        self.views[name] = View(from_axes(view.row, layout), from_axes(view.element, layout))

    def define_tensor(self, name: str, row_table: RowTable, row_axes: Axes, feature_axes: Axes) -> None:
        self.views[name] = self.view_factory.join_rows(
            row_table, self.flat_graph.get_shape(name), row_axes, feature_axes
        )
        if "#" in name:  # inside a loop or function, where onnxruntime cannot expose it
            return
        row_indices = np.full((len(row_table.symbols), self.view_factory.batch_size + 1), -1)
        row_indices[row_table.symbol_indices.ravel(), row_table.sample.ravel()] = np.arange(
            row_table.symbol_indices.size
        )
        for symbol, indices in zip(row_table.symbols, row_indices[:, :-1], strict=True):
            if symbol.location is None and indices.min() >= 0:
                symbol.location = TensorLocation(name, row_axes, feature_axes, indices)

    def get_operand(self, name: str) -> View:
        return self.views.get(name) or self.view_factory.from_constant(
            self.flat_graph.constants.get(name, np.zeros(()))
        )

    def split_axes(self, views: Sequence[View], constants: Sequence[Array]) -> tuple[Axes, Axes]:
        """Return the axes of `views` that index rows, and those within a row."""
        rank = views[0].row.ndim
        feature_axes = max((view.feature_axes for view in views), key=len)
        others = {axis for view in views for axis in view.feature_axes}
        for constant in constants:
            varying = (rank - constant.ndim + axis for axis, size in enumerate(constant.shape) if size > 1)
            rest = [
                a
                for a in varying
                if a not in others and all(view.collapsed[0].shape[a] == 1 for view in views)
            ]
            others.update(axis for axis in rest if collapse_axes(constant).shape[axis - rank] > 1)
        feature_axes = feature_axes if others == set(feature_axes) else tuple(sorted(others))
        return tuple(axis for axis in range(rank) if axis not in feature_axes), feature_axes
