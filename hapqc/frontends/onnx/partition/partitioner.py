"""Determines where the hardware ends, and which nodes before it can run on the host."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hapqc import ir
from hapqc.frontends.onnx.graph.flat_graph import LIF, WEIGHTED, FlatGraph, Node, UnsupportedNodesError
from hapqc.frontends.onnx.layouts.axes import (
    AxisSizes,
    compute_array_shape,
    compute_extent,
    iterate_output_layouts,
    to_axes,
)
from hapqc.frontends.onnx.rerolling.graph_builder import PendingOp
from hapqc.frontends.onnx.rerolling.reroller import LoopReroller
from hapqc.frontends.onnx.tracing.symbolic_values import SymbolicValue
from hapqc.frontends.onnx.tracing.views import BatchAxisError, View


class Exit(NamedTuple):
    """A tensor that the hardware computes."""

    layout: str
    pending_op: PendingOp


def group_by_source_index(flat_graph: FlatGraph) -> dict[int, list[Node]]:
    groups: dict[int, list[Node]] = {}
    for node in flat_graph.nodes:
        groups.setdefault(node.source_index, []).append(node)
    return groups


def list_external_inputs(flat_graph: FlatGraph, nodes: Sequence[Node]) -> list[str]:
    """Return the non-constant tensors that `nodes` read and do not compute."""
    outputs = {name for node in nodes for name in node.outputs}
    names = (name for node in nodes for name in node.inputs if name and name not in flat_graph.constants)
    return list(dict.fromkeys(name for name in names if name not in outputs))


def find_upstream_indices(flat_graph: FlatGraph, nodes: Iterable[Node]) -> set[int]:
    """Return the source indices of `nodes` and of the nodes that they depend on."""
    source_indices = {node.source_index for node in nodes}
    names = [
        name for node in flat_graph.nodes if node.source_index in source_indices for name in node.outputs
    ]
    return {node.source_index for node in flat_graph.find_upstream(names)}


def is_embedding(flat_graph: FlatGraph, source_indices: set[int]) -> bool:
    """Return whether the nodes `source_indices` are an embedding, not part of the spiking network.

    That holds if they have no LIF node, and either have no weights or apply their weights repeatedly.
    """
    nodes = [node for node in flat_graph.nodes if node.source_index in source_indices]
    weights = Counter(id(flat_graph.constants.get(node.inputs[1])) for node in nodes if node.op in WEIGHTED)
    return all(node.op != LIF for node in nodes) and max(weights.values(), default=2) > 1


def has_weights(flat_graph: FlatGraph, source_indices: set[int]) -> bool:
    return any(node.op in WEIGHTED and node.source_index in source_indices for node in flat_graph.nodes)


class Partitioner:
    """Searches backwards from the outputs for the tensors that the hardware can compute."""

    def __init__(self, reroller: LoopReroller, row_layout: str, hardware_nodes: set[Node]) -> None:
        self.reroller = reroller
        self.trace, self.flat_graph = reroller.trace, reroller.trace.flat_graph
        self.hardware_nodes = hardware_nodes  # the nodes that must not run on the host
        self.needed = set(
            self.flat_graph.find_upstream(name for node in hardware_nodes for name in node.outputs)
        )
        self.exits: dict[str, Exit] = {}
        self.epilogue_indices: set[int] = set()
        self.reasons: dict[Node, str] = {}
        self.has_failed = False
        folded = ["T*B", "B*T"] if row_layout in ("T,B", "T*B") else ["B*T", "T*B"]
        timed = [*(["B,T", "T,B"] if row_layout == "B,T" else ["T,B", "B,T"]), *folded]
        self._row_layouts = (
            ["B", *timed] if reroller.step_count == 1 and row_layout == "B" else [*timed[:2], "B", *folded]
        )

    def find_exits(self) -> None:
        groups = group_by_source_index(self.flat_graph)
        pending, visited = self.flat_graph.outputs[::-1], set()
        while pending:
            if (name := pending.pop()) in visited:
                continue
            visited.add(name)
            node = self.flat_graph.producers.get(name)
            is_hardware = node is None or not self.hardware_nodes.isdisjoint(groups[node.source_index])
            if self.try_add_exit(name, is_hardware):
                continue
            if self.has_failed and name in self.trace.views:
                continue
            if node is None or is_hardware:
                self.has_failed = True
                if node and not self.reasons and name in self.trace.views:
                    self.reasons[node] = (
                        "its result is not one value at every step; stack the steps, or use the last"
                    )
            if node and (not is_hardware or name not in self.trace.views):
                self.epilogue_indices.add(node.source_index)
                pending += list_external_inputs(self.flat_graph, groups[node.source_index])[::-1]

    def try_add_exit(self, name: str, is_required: bool, layout: str | None = None) -> bool:
        """Make the tensor `name` a hardware output if possible and useful. Return whether it is one."""
        if (view := self.trace.views.get(name)) is None:
            return False
        may_move = is_required or name in self.flat_graph.outputs
        for exit_layout, symbols, is_timed in self._iterate_exit_layouts(name, view, may_move, layout):
            if not is_required and (any(map(_is_decoding, symbols)) or _has_sigmoid_product(symbols[-1])):
                return False
            try:
                pending_op = (
                    self.reroller.reroll_timed(symbols)
                    if is_timed
                    else self.reroller.reroll_static(symbols[0])
                )
            except UnsupportedNodesError as error:
                self.reasons |= error.reasons
                self.has_failed |= not self.needed.isdisjoint(error.reasons)
                return False
            self.exits[name] = Exit(exit_layout, pending_op)
            return True
        return False

    def _iterate_exit_layouts(
        self, name: str, view: View, may_move: bool, requested_layout: str | None
    ) -> Iterator[tuple[str, tuple[SymbolicValue, ...], bool]]:
        """Yield the first layout in which `name` is one value, its symbols and whether it is timed."""
        size, view_factory, step_count = view.row.shape, self.trace.view_factory, self.reroller.step_count
        if 0 in size:
            return
        layouts = (
            [requested_layout]
            if requested_layout
            else list(iterate_output_layouts(len(size), self._row_layouts))
        )
        sized = [
            (layout, compute_extent(layout, size, step_count))
            for layout in layouts
            if layout.count(",") + 1 == len(size)
        ]
        symbol_shape = view_factory.get_first_symbol(view).shape
        for is_moved in (False, True)[: 1 + may_move]:
            if is_moved:  # an axis of size 1 is then more likely a channel than what is left of time
                sized.sort(key=lambda entry: "T" in entry[0] and entry[1].steps != step_count)
            for layout, (time_size, batch_size, shape) in sized:
                sizes = AxisSizes(time_size, batch_size, shape if is_moved else symbol_shape)
                if (
                    batch_size != view_factory.batch_size
                    or time_size not in (1, step_count)
                    or compute_array_shape(layout, sizes) != size
                ):
                    continue
                if np.prod(sizes.shape) != np.prod(shape) or (is_moved and "*W" in layout):
                    continue
                arranged = View(
                    to_axes(view.row, layout, sizes), to_axes(view.element, layout, sizes), view.mover
                )
                row, element = arranged.collapsed
                if not is_moved and (
                    row.shape[2:] != (1, 1, 1)
                    or (element[-1, 0] != view_factory.get_element_indices(symbol_shape)).any()
                ):
                    continue
                if not (node := view.mover or self.flat_graph.producers.get(name)):
                    node = self.flat_graph.nodes[0]
                try:
                    row_table = view_factory.split_rows(arranged, (0, 1), (2, 3, 4), sizes.shape, node)
                except UnsupportedNodesError, BatchAxisError:
                    continue
                if ((row_table.sample == np.arange(batch_size)) | (row_table.sample < 0)).all() and (
                    row_table.symbol_indices == row_table.symbol_indices[:, :1]
                ).all():
                    symbols = tuple(row_table.symbols[n] for n in row_table.symbol_indices[:, 0])
                    is_one_step = step_count == 1 and symbols[0].step is not None
                    yield layout, symbols, time_size > 1 or is_one_step
                    return


def _is_decoding(symbol: SymbolicValue) -> bool:
    """Return whether `symbol` is a final sigmoid: exact on the host, but a lookup table in hardware."""
    if _is_move(symbol):
        return any(map(_is_decoding, symbol.operands))
    return symbol.op == "Sigmoid" or (
        symbol.is_linear and len(symbol.variables) == 1 and _is_decoding(symbol.variables[0])
    )


def _has_sigmoid_product(symbol: SymbolicValue) -> bool:
    """Return whether `symbol` ends in a product of sigmoids, such as a detector's box sizes and scores."""
    pending, visited = [symbol], set()
    while pending:
        if (x := pending.pop()) in visited:
            continue
        visited.add(x)
        if x.op == "Mul" and not x.is_linear and all(map(_is_decoding, x.operands)):
            return True
        if _is_move(x) or ((x.is_linear or x.op == "Mul") and x.first_step == x.step and not x.neuron):
            pending += x.variables
    return False


def _is_move(symbol: SymbolicValue) -> bool:
    return symbol.category == "layer" and isinstance(symbol.detail.ops[0], ir.Concat | ir.Select | ir.Flatten)
