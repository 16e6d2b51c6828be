"""Saves a float graph as ONNX with `hapqc::LIF` nodes."""

from functools import partial
from math import prod

import numpy as np
import onnx
from onnx import TensorProto, ValueInfoProto, helper

from hapqc import ir
from hapqc.frontends.onnx.graph.annotations import ModelAnnotations
from hapqc.frontends.onnx.layouts.axes import AXES, parse_layout
from hapqc.frontends.onnx.registry import export_op
from hapqc.frontends.onnx.temporal.writer import write_temporal_op
from hapqc.frontends.onnx.writer.builder import Builder, get_opset
from hapqc.frontends.onnx.writer.lif import (
    PARAMETERS,
    LifStep,
    add_lif_node,
    attach_lif_bodies,
    iterate_nodes,
)
from hapqc.ir.loops import find_components
from hapqc.ir.ops.neuron import ADAPTATION_PARAMETERS
from hapqc.support.errors import InputError

OPSET = 20
PRODUCER = "hapqc"


def write_onnx(graph: ir.Graph) -> bytes:
    """Serialise `graph` with its host parts, as a file that onnxruntime runs and `load_model` reads."""
    if any(value.is_integer for value in graph.types.values()):
        raise InputError(
            f'the graph "{graph.name}" is in fixed point; only a float graph can be saved as ONNX'
        )
    if graph.stateful and graph.steps < 3 and any(isinstance(op, ir.Delay) for op in graph.ops):
        hint = "a file of fewer than 3 steps would not show its delays; use --steps 3 or more"
        raise InputError(f'the graph "{graph.name}" keeps state across samples, and {hint}')
    prologue, epilogue = (
        onnx.load_from_string(p.model) if p else None for p in (graph.prologue, graph.epilogue)
    )
    parts = [part for part in (prologue, epilogue) if part]
    opset = max([OPSET, *map(get_opset, parts)])
    for part in parts:
        if get_opset(part) < opset:
            part.CopyFrom(onnx.version_converter.convert_version(part, opset))
    used_names = {
        name for part in parts for node in iterate_nodes(part.graph) for name in (node.name, *node.output)
    }
    used_names |= {value.name for part in parts for value in (*part.graph.input, *part.graph.initializer)}
    writer = _Writer(graph, Builder(used_names | {port.name for port in (*graph.inputs, *graph.outputs)}))
    writer.write_graph(
        {value.name: value.type.tensor_type.elem_type for value in prologue.graph.output} if prologue else {}
    )

    batch_sizes = [part.batch for part in (graph.prologue, graph.epilogue) if part and part.batch]
    batch_size = batch_sizes[0] if batch_sizes else None
    merged = helper.make_graph(
        [
            *(prologue.graph.node if prologue else ()),
            *writer.builder.nodes,
            *(epilogue.graph.node if epilogue else ()),
        ],
        graph.name,
        prologue.graph.input
        if prologue
        else [writer.declare_port(port, batch_size) for port in graph.inputs],
        epilogue.graph.output
        if epilogue
        else [writer.declare_port(port, batch_size) for port in graph.outputs],
        list({tensor.name: tensor for part in parts for tensor in part.graph.initializer}.values()),
    )
    _merge_constants(merged)
    imports = {entry.domain: entry.version for part in parts for entry in part.opset_import} | {"": opset}
    model = helper.make_model(
        merged,
        producer_name=PRODUCER,
        ir_version=max([10, *(part.ir_version for part in parts)]),
        opset_imports=[helper.make_opsetid(*entry) for entry in imports.items()],
    )
    model.functions.extend(
        {(f.domain, f.name, f.overload): f for part in parts for f in part.functions}.values()
    )
    _build_annotations(graph).write_metadata(model)
    return attach_lif_bodies(model).SerializeToString()


def _merge_constants(graph: onnx.GraphProto) -> None:
    """Turn the constants of `graph` into initializers, and remove the nodes that both host parts contain."""
    defined = {tensor.name for tensor in graph.initializer}
    kept = []
    for node in graph.node:
        if node.output[0] in defined:
            continue
        defined.add(node.output[0])
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
        else:
            kept.append(node)
    del graph.node[:]
    graph.node.extend(kept)


def _build_annotations(graph: ir.Graph) -> ModelAnnotations:
    inputs = {port.name: graph.by_name[port.value] for port in graph.inputs}
    formats = {name: op.format for name, op in inputs.items() if isinstance(op, ir.Input) and op.format}
    is_format_shared = len(formats) == len(inputs) and len(set(formats.values())) == 1
    outer = [array for part in (graph.prologue, graph.epilogue) if part for array in part.arrays]
    return ModelAnnotations(
        inputs=list(inputs),
        outputs=[port.name for port in graph.outputs],
        input_format=next(iter(formats.values())) if is_format_shared else "",
        formats={} if is_format_shared else formats,
        metadata=dict(graph.metadata),
        layouts={a.name: a.layout for a in outer}
        | {p.name: p.layout for p in (*graph.inputs, *graph.outputs)},
        input_ops={name: op.name for name, op in inputs.items()},
        steps=graph.steps,
        stateful=graph.stateful,
    )


class _Writer:
    """Writes each value as [T*B, C, H, W], or as [B, C, H, W] if it is static."""

    def __init__(self, graph: ir.Graph, builder: Builder) -> None:
        self.graph = graph
        self.builder = builder
        self.tensors: dict[str, str] = {}

    def write_graph(self, input_types: dict[str, int]) -> None:
        for port in self.graph.inputs:
            x = port.name
            if input_types.get(x, TensorProto.FLOAT) != TensorProto.FLOAT:
                x = self.builder("Cast", x, to=TensorProto.FLOAT)
            sizes = self._get_axis_sizes(port.value)
            order = "".join(parse_layout(port.layout))
            order += "".join(axis for axis in AXES if axis not in order)
            x = self.builder("Reshape", x, [sizes[axis] for axis in order])
            self.tensors[port.value] = self._merge_time_axis(self._add_transpose(x, order, AXES), port.value)
        for component in find_components(self.graph):
            if component.is_loop and self.graph.steps > 1:
                self.builder.label = component.ops[0].name
                self._write_loop(component.ops)
                continue
            for op in component.ops:
                self.builder.label = op.name
                if component.is_loop and isinstance(op, ir.Delay):  # in a single step, nothing is fed back
                    self.tensors[op.name] = self._add_zeros(op, self.graph.inputs[0].value)
                elif not isinstance(op, ir.Input):
                    self.tensors[op.name] = self._write_op(op)
        self.builder.label = ""
        for port in self.graph.outputs:
            sizes, groups = self._get_axis_sizes(port.value), parse_layout(port.layout)
            order = "".join(groups) + "".join(axis for axis in AXES if axis not in "".join(groups))
            x = self._add_transpose(self._split_time_axis(port.value), AXES, order)
            shape = [max(prod(sizes[axis] for axis in group), -1) for group in groups]
            self.builder("Reshape", x, shape, output=port.name)

    def declare_port(self, port: ir.Port, batch_size: int | None) -> ValueInfoProto:
        sizes = self._get_axis_sizes(port.value) | {"B": batch_size or 1}
        shape = [
            "*".join(group) if "B" in group and not batch_size else prod(sizes[axis] for axis in group)
            for group in parse_layout(port.layout)
        ]
        return helper.make_tensor_value_info(port.name, TensorProto.FLOAT, shape)

    def _get_axis_sizes(self, name: str) -> dict[str, int]:
        value = self.graph.types[name]
        return dict(zip(AXES, (self.graph.steps if value.timed else 1, -1, *value.shape), strict=True))

    def _add_transpose(self, x: str, source: str, target: str) -> str:
        return (
            x
            if source == target
            else self.builder("Transpose", x, perm=[source.index(axis) for axis in target])
        )

    def _merge_time_axis(self, x: str, name: str) -> str:
        return self.builder("Reshape", x, [-1, *self.graph.types[name].shape])

    def _split_time_axis(self, name: str) -> str:
        return self.builder("Reshape", self.tensors[name], list(self._get_axis_sizes(name).values()))

    def _add_zeros(self, op: ir.Op, template: str) -> str:
        """Add zeros for one step of `op`, with the batch size of the value `template`."""
        batch_size = self.builder("Shape", self._split_time_axis(template), start=1, end=2)
        return self.builder(
            "ConstantOfShape", self.builder("Concat", batch_size, self.graph.types[op.name].shape, axis=0)
        )

    def _write_op(self, op: ir.Op) -> str:
        builder, step_count = self.builder, self.graph.steps
        if isinstance(op, ir.DelayLine | ir.TimeAffine):
            x, channel_count = self._split_time_axis(op.inputs[0]), self.graph.types[op.inputs[0]].channels
            return self._merge_time_axis(write_temporal_op(builder, op, x, channel_count), op.name)
        if not isinstance(op, ir.Neuron | ir.Delay | ir.Repeat | ir.TimeReduce):
            inputs = [self.tensors[name] for name in op.inputs]
            return export_op(builder, op, inputs, self.graph.types[op.inputs[0]].shape)
        x = self._split_time_axis(op.inputs[0])
        match op:
            case ir.Neuron():
                y = self._write_lif(op, x)
            case ir.Delay():
                y = builder("Slice", builder("Pad", x, [1, *[0] * 9]), [0], [step_count], [0])
            case ir.Repeat():
                y = builder("Tile", x, [step_count, 1, 1, 1, 1])
            case ir.TimeReduce(kind="last"):
                y = builder("Gather", x, step_count - 1)
            case _:
                y = builder(f"Reduce{op.kind.title()}", x, [0], keepdims=0)
        return self._merge_time_axis(y, op.name)

    def _write_lif(self, op: ir.Neuron, x: str) -> str:
        outputs = [
            self.builder.create_name(name) for name in ("spikes", "membrane")[: 1 + (op.emit == "membrane")]
        ]
        add_lif_node(self.builder, x, outputs, _build_lif_step(op))
        return outputs[-1]

    def _write_loop(self, ops: tuple[ir.Op, ...]) -> None:
        """Add a Scan for the loop `ops`, whose state is that of their neurons and delays."""
        builder, types = self.builder, self.graph.types
        step_builder = Builder(builder.used_names)
        loop_names = [op.name for op in ops]
        external_names = list(
            dict.fromkeys(name for op in ops for name in op.inputs if name not in loop_names)
        )
        step_tensors = {name: step_builder.create_name("x") for name in external_names}
        scanned = [self._split_time_axis(name) for name in external_names]
        zeros = partial(
            self._add_zeros, template=external_names[0] if external_names else self.graph.inputs[0].value
        )
        initial_states: list[str] = []
        state_inputs: list[str] = []
        state_outputs: list[str] = []
        delays = [op for op in ops if isinstance(op, ir.Delay)]
        for op in (*delays, *(op for op in ops if op not in delays)):
            step_builder.label = op.name
            if isinstance(op, ir.Delay):
                initial_states.append(zeros(op))
                state_inputs.append(step_builder.create_name("previous"))
                step_tensors[op.name] = step_builder("Identity", state_inputs[-1])
            elif isinstance(op, ir.Neuron):
                step = _build_lif_step(op)
                initial_state = step.emit_initial_state(builder, zeros(op))
                state = {name: step_builder.create_name(name) for name in initial_state}
                result = step.emit_next_state(step_builder, step_tensors[op.inputs[0]], state)
                initial_states += initial_state.values()
                state_inputs += state.values()
                state_outputs += result.values()
                step_tensors[op.name] = result["s" if op.emit == "spikes" else "v"]
            else:
                inputs = [step_tensors[name] for name in op.inputs]
                step_tensors[op.name] = export_op(step_builder, op, inputs, types[op.inputs[0]].shape)
        results = [
            *(step_tensors[op.inputs[0]] for op in delays),
            *state_outputs,
            *(step_tensors[name] for name in loop_names),
        ]
        body = step_builder.build_body(
            [*state_inputs, *(step_tensors[name] for name in external_names)], results
        )
        outputs = [builder.create_name("result") for _ in results]
        builder.label = ""
        builder.add_node(
            "Scan", [*initial_states, *scanned], outputs, body=body, num_scan_inputs=len(scanned)
        )
        for name, output in zip(loop_names, outputs[len(initial_states) :], strict=True):
            self.tensors[name] = self._merge_time_axis(output, name)


def _build_lif_step(op: ir.Neuron) -> LifStep:
    """Return the step of `op`, with the parameters that differ from their defaults."""
    defaults = {"gain": 1} | dict.fromkeys(("offset", "v_init", "v_reset", *ADAPTATION_PARAMETERS), 0)
    values = {name: getattr(op, name) for name in PARAMETERS}
    parameters = {k: v for k, v in values.items() if v is not None and np.any(v != defaults.get(k, np.nan))}
    return LifStep(parameters, op.fire, op.reset, op.modes)
