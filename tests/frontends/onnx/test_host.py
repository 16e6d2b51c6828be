"""The partition into host and hardware, and its notes."""

import json

import numpy as np
import pytest

from benchmarks.onnx_builder import Net, assert_matches_onnxruntime, describe_ops, list_op_types, load_file
from hapqc.frontends.round_trip import reload_graph
from hapqc.interpreter.host import run_prologue
from hapqc.support.errors import InputError


def add_spiking_layer(net, x, input_count=4):
    return net.add_lif(net("MatMul", x, net.create_weights(input_count, 4) + 0.3))


@pytest.mark.parametrize("batch", [1, 3, "B"])
def test_partition_reports_prologue_and_epilogue(batch, tmp_path):
    net = Net(x=[3, batch, 4])
    rates = net(
        "ReduceMean", add_spiking_layer(net, net("Sqrt", net("Abs", "x"))), [0], keepdims=0, output="rates"
    )
    path, notes = net.save_model(tmp_path, net("Softmax", rates)), []
    graph = assert_matches_onnxruntime(path, {"x": (3, 40 if batch == "B" else batch, 4)}, notes=notes)
    assert list_op_types(graph) == ["Input", "Conv", "Neuron", "TimeReduce"]
    assert [array.layout for array in (*graph.prologue.arrays, *graph.epilogue.arrays)] == ["T,B,F", "B,F"]
    assert "Abs, Sqrt" in notes[0] and "Softmax; the hardware ends at rates" in notes[1]


def test_partition_moves_box_decoding_to_host(tmp_path):
    net = Net(x=["B", 2, 4, 4])
    raw = net("Conv", "x", net.create_weights(6, 2, 1, 1), output="raw")
    centres = net("Mul", net("Add", net("Slice", raw, [0], [2], [1]), net.create_weights(2, 4, 4)), 8.0)
    parts = [
        centres,
        net("Exp", net("Slice", raw, [2], [4], [1])),
        net("Sigmoid", net("Slice", raw, [4], [6], [1])),
    ]
    boxes = net("Transpose", net("Reshape", net("Concat", *parts, axis=1), [0, 6, 16]), perm=[0, 2, 1])
    graph = assert_matches_onnxruntime(net.save_model(tmp_path, boxes), {"x": (3, 2, 4, 4)})
    assert "Activation" not in list_op_types(graph) and "raw" in [port.name for port in graph.outputs]


def test_partition_follows_annotations(tmp_path):
    net = Net(x=[3, 3, 4])
    frame = net(
        "MatMul",
        net("Transpose", "x", perm=[1, 0, 2]),
        net.create_weights(4, 4),
        output="frame",
        name="embed",
    )
    spikes = add_spiking_layer(net, frame)
    annotations, notes = {"inputs": '["frame"]', "outputs": json.dumps([spikes])}, []
    graph = assert_matches_onnxruntime(
        net.save_model(tmp_path, net("Mul", spikes, 2.0), **annotations), {"x": (3, 3, 4)}, notes=notes
    )
    assert list_op_types(graph) == ["Input", "Conv", "Neuron"]
    assert graph.prologue.arrays[0].layout == "B,T,F" and "with the layers embed" in notes[0]


def test_prologue_rejects_wrong_shape(tmp_path):
    net = Net(x=[3, 2, 4])
    graph = load_file(net.save_model(tmp_path, add_spiking_layer(net, net("Sin", "x"))))
    with pytest.raises(InputError, match=r"x +has the shape \[3, 9, 5\]; the model takes \[3, B, 4\]"):
        run_prologue(graph, {"x": np.zeros((3, 9, 5))})


def test_epilogue_rejects_cross_sample_op(tmp_path):
    net = Net(x=[3, 4, 4])
    with pytest.raises(InputError, match="sample by sample"):
        load_file(net.save_model(tmp_path, net("CumSum", add_spiking_layer(net, "x"), 1)))


def build_frame_network(net, frame, step_count=3):
    """Add a spiking network on the [B, 2, 4, 4] `frame`, repeated for `step_count`."""
    x = net("Reshape", net("Tile", frame, [step_count, 1, 1, 1, 1]), [-1, 2, 4, 4])
    x = net(
        "Concat", *(net("Slice", x, corner, [4, 4], [2, 3], [2, 2]) for corner in np.ndindex(2, 2)), axis=1
    )
    y = net("Reshape", net("Conv", x, net.create_weights(3, 8, 1, 1)), [step_count, -1, 3, 2, 2])
    return net("ReduceMean", net.add_lif(y), [0], keepdims=0)


@pytest.mark.parametrize("batch", [1, 2, "B"])
@pytest.mark.parametrize("embedding", ["sum", "conv", "lif", "six axes"])
def test_repeat_of_embedded_frame_is_in_hardware(embedding, batch, tmp_path):
    slices = [1, 4] if embedding == "six axes" else [4]
    net = Net(x=[batch, *slices, 2, 4, 4])
    y = net("Reshape", "x", [-1, 2, 4, 4])
    if embedding in ("conv", "lif"):
        y = net("Relu", net("Conv", y, net.create_weights(2, 2, 1, 1)))
    y = net("Transpose", net("Reshape", y, [-1, 4, 2, 4, 4]), perm=[1, 0, 2, 3, 4])
    frame = net("ReduceSum", net.add_lif(y) if embedding == "lif" else y, [0])
    path = net.save_model(tmp_path, build_frame_network(net, frame))
    graph = assert_matches_onnxruntime(path, {"x": (3 if batch == "B" else batch, *slices, 2, 4, 4)})
    assert not graph.ops[0].timed and list_op_types(graph)[-4:] == ["Conv", "Repeat", "Neuron", "TimeReduce"]
    assert describe_ops(reload_graph(graph)) == describe_ops(graph)


@pytest.mark.parametrize("opset", [9, 20])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Exp"])
def test_readout_integrator_is_computed_once(op, opset, tmp_path):
    net = Net(opset=opset, x=[4, 2, 4])
    currents, membrane, results = (
        net("MatMul", add_spiking_layer(net, "x"), net.create_weights(4, 3)),
        None,
        [],
    )
    for step in range(4):
        current = net("Gather", currents, step)
        membrane = net("Add", net("Mul", membrane, 0.5), current) if step else current
        results.append(net(op, membrane))
    graph = assert_matches_onnxruntime(net.save_model(tmp_path, net("Sum", *results)), net.inputs)
    (port,) = graph.outputs
    assert graph.by_name[port.value].emit == "membrane" and graph.types[port.value].timed


@pytest.mark.parametrize("layout", [None, "T,B,F"])
@pytest.mark.parametrize("layer_count", [1, 2])
def test_model_without_hardware_layer_raises(layer_count, layout, tmp_path):
    net = Net(x=[5, 3, 4])
    y = "x"
    for index in range(layer_count):
        weights = (net.create_weights(1, 4, 4), net.create_weights(1, 4, 4))
        y = net("RNN", y, *weights, activations=["Relu"], hidden_size=4, name=f"layer{index}")
        y = net("Cast", net("Greater", net("Squeeze", y, [1]), 1.0), to=1)
    with pytest.raises(InputError, match=r"(?s)no layer of net.onnx.*layer0 +RNN .*LeakyParallel"):
        load_file(net.save_model(tmp_path, y), layout=layout)


def test_model_of_host_ops_raises(tmp_path):
    net = Net(x=[3, 4])
    with pytest.raises(InputError, match=r"(?s)no layer of net.onnx.*Softmax"):
        load_file(net.save_model(tmp_path, net("Softmax", net("Mul", "x", 2.0))))
