"""A model as one list of nodes with known shapes, without loops or functions."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from onnx import NodeProto

from hapqc.frontends.onnx.writer.builder import LABEL
from hapqc.ir import Array
from hapqc.support.errors import InputError, Problem

LIF = "hapqc::LIF"
WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
RECURRENT = {"RNN", "GRU", "LSTM"}
# Written as a function call, not a module, so the enclosing module's name alone would mislead.
_CALLS = {"Add", "Sub", "Mul", "Div", "Sum", "Concat", "Slice", "Split", "Gather", "ReduceMean", "ReduceSum"}


class Tensor(NamedTuple):
    shape: tuple[int, ...] | None  # None if it depends on the data or on an unknown op
    dtype: int


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    source: NodeProto
    source_index: int  # the index of the model's node that it is, or was unrolled from

    @cached_property
    def ir_name(self) -> str:
        """The name of the IR op that `write_onnx` wrote this node for."""
        return self.get_metadata(LABEL)

    @cached_property
    def module(self) -> str:
        """The torch module of this node, as far as the exporter recorded it."""
        if scopes := re.findall(r"'([^']*)'", self.get_metadata("pkg.torch.onnx.name_scopes")):
            return scopes[-2] if len(scopes) > 1 else ""
        if scoped := re.fullmatch(r"([^/]+)/[A-Z][A-Za-z]+(_\d+)?", self.source.name):
            return scoped[1]
        path: list[str] = []
        for part in self.source.name.split("/")[1:-1] if self.source.name.startswith("/") else ():
            path = path[: -part.count(".")] if path and part.split(".")[0] in path and "." in part else path
            path += part.split(".")
        return ".".join(path)

    @cached_property
    def label(self) -> str:
        """The most readable name of this node in the source model."""
        if self.ir_name or not self.has_generated_name:
            return self.ir_name or self.source.name
        weight = self.source.input[1] if len(self.source.input) > 1 else ""
        if self.module:
            return f"{self.module}.{self.op.lower()}" if self.op in _CALLS else self.module
        if weight.endswith(".weight"):
            return weight.removesuffix(".weight")
        return self.source.name.removeprefix("node_").lstrip("/") or self.source.output[0]

    @property
    def has_generated_name(self) -> bool:
        """Whether an exporter generated the name of this node."""
        return not self.source.name or bool(
            re.match(r"/|node_|n\d+(_\d+)?$|[A-Z][A-Za-z]+_\d+$", self.source.name)
        )

    def to_problem(self, message: str) -> Problem:
        name = self.source.name
        return Problem(self.label, message if name in ("", self.label) else f'{message} (node "{name}")')

    def get_metadata(self, key: str) -> str:
        return next((entry.value for entry in self.source.metadata_props if entry.key == key), "")


class UnsupportedNodesError(Exception):
    """Nodes that have no form in hardware, each with the reason and a hint."""

    def __init__(self, reasons: dict[Node, str]) -> None:
        self.reasons = reasons


class NoBatchAxisError(InputError):
    """No axis of the model's inputs indexes independent samples."""


class UnsupportedOpError(Exception):
    """The current node has no form in hardware. The message is the reason."""


@dataclass
class FlatGraph:
    """`nodes` compute the tensors that depend on the inputs; all other tensors are in `constants`."""

    inputs: list[str]
    outputs: list[str]
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    def get_shape(self, name: str) -> tuple[int, ...]:
        if (shape := self.tensors[name].shape) is None:
            raise UnsupportedOpError(f'the shape of "{name}" depends on the data; give it a fixed shape')
        return shape

    def find_upstream(self, names: Iterable[str], stop: Iterable[str] = ()) -> list[Node]:
        """Return the nodes that compute the tensors `names` from the inputs or the tensors `stop`."""
        needed, boundary, nodes = set(names), set(stop), []
        for node in reversed(self.nodes):
            if any(name in needed and name not in boundary for name in node.outputs):
                needed.update(filter(None, node.inputs))
                nodes.append(node)
        return nodes[::-1]

    def find_downstream(self, nodes: Iterable[Node]) -> set[Node]:
        """Return the nodes that depend on a result of `nodes`."""
        reached, consumers = {name for node in nodes for name in node.outputs} - {""}, set()
        for node in self.nodes:
            if not reached.isdisjoint(node.inputs):
                reached.update(filter(None, node.outputs))
                consumers.add(node)
        return consumers
