"""Runs a file in onnxruntime on random input, and reads the values of the lifted graph's ops."""

from collections.abc import Mapping
from math import prod

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto

from hapqc import ir
from hapqc.frontends.onnx.graph.flat_graph import FlatGraph
from hapqc.frontends.onnx.graph.node_order import replace_nodes
from hapqc.frontends.onnx.layouts.axes import AxisSizes, to_axes
from hapqc.frontends.onnx.tracing.symbolic_values import Steps, TensorLocation
from hapqc.frontends.onnx.writer.builder import Builder
from hapqc.frontends.onnx.writer.lif import attach_lif_bodies
from hapqc.interpreter.host import Session
from hapqc.ir import Array

MAX_EXPOSED_ELEMENTS = 1 << 27  # elements that onnxruntime is asked to hold at once
SAMPLE_COUNT = 2  # compared samples; onnxruntime runs the file's full batch


class ExpectedValues:
    """The results of `model` for the ops of `graph`. `symbols_by_op` holds each op's symbols per step."""

    def __init__(
        self,
        model: ModelProto,
        flat_graph: FlatGraph,
        graph: ir.Graph,
        symbols_by_op: Mapping[str, Steps],
        batch_size: int,
    ) -> None:
        self._graph, self._batch_size, self._ports = graph, batch_size, (*graph.inputs, *graph.outputs)
        self._locations_by_op = _select_locations(flat_graph, graph, symbols_by_op)
        for port in self._ports:  # the port holds all of the op's values
            self._locations_by_op.pop(port.value, None)
        self._located_names = [x.tensor for entries in self._locations_by_op.values() for x in entries]
        self._tensors = _run_onnxruntime(
            model, flat_graph, [*(port.name for port in self._ports), *self._located_names]
        )

    def list_arrays(self, name: str) -> list[Array]:
        """List the [T, B, C, H, W] arrays that the op `name` must equal. It may have none."""
        tensor_type = self._graph.types[name]
        if name in self._locations_by_op:
            arrays = [_read_steps(self._tensors, self._locations_by_op[name], tensor_type.shape)]
        else:
            step_count = self._graph.steps if tensor_type.timed else 1
            sizes = AxisSizes(step_count, self._batch_size, tensor_type.shape)
            ports = [port for port in self._ports if port.value == name]
            arrays = [to_axes(self._tensors[port.name], port.layout, sizes) for port in ports]
        return [array[:, :SAMPLE_COUNT].astype(np.float32, copy=False) for array in arrays]

    def release_ports(self, name: str) -> None:
        """Free the tensors at the ports of the op `name`, unless other ops are read from them."""
        for port in self._ports:
            if port.value == name and port.name not in self._located_names:
                self._tensors.pop(port.name, None)


def _select_locations(
    flat_graph: FlatGraph, graph: ir.Graph, symbols_by_op: Mapping[str, Steps]
) -> dict[str, list[TensorLocation]]:
    """Return the location per step of each op that onnxruntime is to expose."""
    locations_by_op = {
        name: entries
        for name, steps in symbols_by_op.items()
        if (entries := _list_locations(graph, name, steps))
    }
    tensor_names = {location.tensor for entries in locations_by_op.values() for location in entries}
    if sum(prod(flat_graph.get_shape(name)) for name in tensor_names) <= MAX_EXPOSED_ELEMENTS:
        return locations_by_op
    # The other ops are checked through the neurons that they feed.
    return {name: x for name, x in locations_by_op.items() if isinstance(graph.by_name[name], ir.Neuron)}


def _list_locations(graph: ir.Graph, name: str, steps: Steps) -> list[TensorLocation]:
    locations = [symbol.location for symbol in steps if symbol and symbol.location]
    return locations if len(locations) == (graph.steps if graph.types[name].timed else 1) else []


def _run_onnxruntime(model: ModelProto, flat_graph: FlatGraph, names: list[str]) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    feeds = {name: _draw_input(flat_graph, name, rng) for name in flat_graph.inputs}
    exposed = attach_lif_bodies(model)
    _hide_ceil_mode_shapes(exposed, flat_graph)
    del exposed.graph.output[:], exposed.graph.value_info[:]
    exposed.graph.output.extend(
        ValueInfoProto(name=name) for name in dict.fromkeys(names) if name not in feeds
    )
    exposed.ir_version = min(exposed.ir_version, 10)
    outputs = [value.name for value in exposed.graph.output]
    if not outputs:
        return feeds
    return feeds | Session(exposed.SerializeToString(), optimise=False, use_arena=True).run(feeds, outputs)


def _draw_input(flat_graph: FlatGraph, name: str, rng: np.random.Generator) -> Array:
    shape = flat_graph.get_shape(name)
    is_float = flat_graph.tensors[name].dtype in (TensorProto.FLOAT, TensorProto.DOUBLE)
    amplitudes = rng.random(shape, np.float32) * 2 + 0.5 if is_float else 1
    return (rng.random(shape, np.float32) < 0.4) * amplitudes


def _hide_ceil_mode_shapes(model: ModelProto, flat_graph: FlatGraph) -> None:
    """Make the input shape of each ceil-mode pool in `model` dynamic.

    Before opset 22, onnxruntime may infer one window more than it computes, and then reject the next layer.
    """
    indices = {node.source_index for node in flat_graph.nodes if node.attributes.get("ceil_mode")}
    if not indices:
        return
    builder = Builder({*flat_graph.tensors, *(node.name for node in model.graph.node)})
    for index, node in enumerate(model.graph.node):
        if index in indices and node.op_type.endswith("Pool"):
            node.input[0] = builder("Reshape", node.input[0], builder("Abs", builder("Shape", node.input[0])))
        builder.nodes.append(node)
    replace_nodes(model.graph, builder.nodes)


def _read_steps(tensors: Mapping[str, Array], locations: list[TensorLocation], shape: ir.Shape) -> Array:
    """Return the [T, B, C, H, W] array at `locations`, one per step; a view if they tile one tensor."""
    first, row_indices = locations[0], np.concatenate([location.row_indices for location in locations])
    has_one_layout = len({(x.tensor, x.row_axes, x.feature_axes) for x in locations}) == 1
    array = _move_rows_first(tensors, first)
    if has_one_layout and np.array_equal(row_indices, np.arange(array.size // prod(shape))):
        return array.reshape(len(locations), -1, *shape)
    return np.stack([_read_samples(tensors, location, shape) for location in locations])


def _read_samples(tensors: Mapping[str, Array], location: TensorLocation, shape: ir.Shape) -> Array:
    array = _move_rows_first(tensors, location)
    row_shape = array.shape[: max(len(location.row_axes), 1)]
    return array[np.unravel_index(location.row_indices[:SAMPLE_COUNT], row_shape)].reshape(-1, *shape)


def _move_rows_first(tensors: Mapping[str, Array], location: TensorLocation) -> Array:
    array = tensors[location.tensor].transpose(location.row_axes + location.feature_axes)
    return array if location.row_axes else array[None]
