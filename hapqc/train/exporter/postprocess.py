"""Finalises a traced model: LIF nodes and Scans, hardware boundaries and readable node names."""

from ast import literal_eval
from dataclasses import replace

import numpy as np
from onnx import ModelProto, NodeProto
from torch import Tensor, nn

from hapqc.frontends.onnx import attach_lif_bodies
from hapqc.frontends.onnx.graph.annotations import ModelAnnotations
from hapqc.frontends.onnx.writer.builder import Builder, Operand
from hapqc.frontends.onnx.writer.lif import DOMAIN, LifStep, add_lif_node
from hapqc.ir import Array, create_unique_name
from hapqc.support.errors import InputError, Problem
from hapqc.train.nn.export_markers import PENDING, Boundary, ExportTrace, NeuronCall
from hapqc.train.nn.layers import SelfFeedback

# These take the name of their torch module alone; other nodes add their op type to it.
_LAYER_OP_TYPES = ("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", PENDING)


def finalise_model(model: ModelProto, trace: ExportTrace, annotations: ModelAnnotations) -> ModelProto:
    graph = model.graph
    _rename_nodes(list(graph.node))
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        item.ClearField("metadata_props")  # torch stores stack traces there, with the user's file paths
    builder = Builder({name for node in graph.node for name in (node.name, *node.input, *node.output)})
    boundaries: dict[str, list[str]] = {"inputs": [], "outputs": []}
    for node in graph.node:
        if (node.domain, node.op_type) != (DOMAIN, PENDING):
            builder.nodes.append(node)
            continue
        item = trace.pending[node.attribute[0].i]
        if isinstance(item, Boundary):
            boundaries[item.direction].append(
                builder("Identity", node.input[0], output=builder.create_name(item.name))
            )
            builder("Identity", boundaries[item.direction][-1], output=node.output[0])
        elif item.feedback is None:
            add_lif_node(builder, node.input[0], node.output, _build_lif_step(item)).name = node.name
        else:
            _write_scan(builder, node, item)
    graph.ClearField("node")
    graph.node.extend(builder.nodes)
    graph.ClearField("value_info")  # it holds the example's batch size
    replace(annotations, inputs=boundaries["inputs"], outputs=boundaries["outputs"]).write_metadata(model)
    return attach_lif_bodies(model)


def _rename_nodes(nodes: list[NodeProto]) -> None:
    """Name `nodes` by the path of their module, such as "dark2.0.conv"."""
    used_names: set[str] = set()
    for node in nodes:
        properties = {entry.key: entry.value for entry in node.metadata_props}
        *_, scope, _ = literal_eval(properties.get("pkg.torch.onnx.name_scopes", "['', '']"))
        path = scope.removeprefix("runner").removeprefix(".module").removeprefix(".")
        op_type = "LIF" if node.op_type == PENDING else node.op_type
        node.name = create_unique_name(
            path if path and node.op_type in _LAYER_OP_TYPES else f"{path}/{op_type}".lstrip("/"), used_names
        )


def _build_lif_step(call: NeuronCall) -> LifStep:
    config = call.config
    parameters: dict[str, Operand] = {
        name: _to_array(value) for name, value in call.parameters._asdict().items() if value is not None
    }
    limits = {"v_reset": config.v_reset, "v_min": config.v_min}
    parameters |= {name: float(value) for name, value in limits.items() if value is not None}
    return LifStep(parameters, config.fire, config.reset, config.modes)


def _write_scan(builder: Builder, node: NodeProto, call: NeuronCall) -> None:
    step, batch = _build_lif_step(call), builder("Shape", node.input[0], start=1, end=2)
    zeros = builder("ConstantOfShape", builder("Concat", batch, np.array(call.shape, np.int64), axis=0))
    initial_state = step.emit_initial_state(builder, zeros)
    body_builder = Builder(builder.used_names)
    body_builder.label = f"{node.name}.feedback"
    current, state = (
        body_builder.create_name("current"),
        {x: body_builder.create_name(x) for x in initial_state},
    )
    feedback = _write_feedback(body_builder, state["s"], call, node.name)
    body_builder.label = node.name
    after = step.emit_next_state(body_builder, body_builder("Add", current, feedback), state)
    body = body_builder.build_body([*state.values(), current], [*after.values(), after["s"], after["v"]])
    results = [*(builder.create_name("final") for _ in after), *node.output]
    builder.add_node("Scan", [*initial_state.values(), node.input[0]], results, body=body, num_scan_inputs=1)


def _write_feedback(builder: Builder, spikes: str, call: NeuronCall, location: str) -> str:
    layer = call.feedback
    if isinstance(layer, SelfFeedback):
        # As a depthwise convolution on a 1x1 map, which the front end imports as a layer under any reset.
        weight = np.broadcast_to(_to_array(layer.weight), (1, *call.shape)).reshape(-1, 1, 1, 1)
        flat = builder("Conv", builder("Reshape", spikes, [-1, len(weight), 1, 1]), weight, group=len(weight))
        return builder("Reshape", flat, [-1, *call.shape])
    if isinstance(layer, nn.Linear | nn.Conv2d):
        weights = [_to_array(tensor) for tensor in (layer.weight, layer.bias) if tensor is not None]
        if isinstance(layer, nn.Linear):
            return builder("Gemm", spikes, *weights, transB=1)
        if layer.padding_mode == "zeros":
            # Feedback keeps the size of the map, which leaves only this padding.
            spans = [
                (size - 1) * dilation
                for size, dilation in zip(layer.kernel_size, layer.dilation, strict=True)
            ]
            pads = [*(span // 2 for span in spans), *(span - span // 2 for span in spans)]
            return builder("Conv", spikes, *weights, pads=pads, dilations=layer.dilation, group=layer.groups)
    hint = f"its feedback is {layer}; use one Linear or one zero-padded Conv2d"
    raise InputError("a recurrent layer cannot be exported", [Problem(location, hint)])


def _to_array(tensor: Tensor) -> Array:
    return tensor.detach().float().cpu().numpy()
