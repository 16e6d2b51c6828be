"""Runs the property tests of every stage on random networks that multiply two signals."""

import numpy as np
import pytest
import torch

import hapqc
from benchmarks.networks import NetworkBuilder, build_random_network
from benchmarks.transformer.model import Block, build_spiking_conv
from hapqc import ir
from hapqc.interpreter import Interpreter
from hapqc.interpreter.ports import encode_inputs
from hapqc.ir.text import format_graph, parse_graph
from hapqc.pruning.widths import ChannelGraph
from hapqc.train import export
from tests.frontends.onnx import test_round_trip
from tests.lowering import compute_error, run_lowering
from tests.pruning import test_channels
from tests.train import test_network, test_quantised
from tests.train.support import generate_spikes

SEEDS = (101, 144, 166, 200, 232)  # spike attention, squeeze-and-excite, IAND, multi-bit attention, feedback


@pytest.mark.parametrize("seed", SEEDS)
def test_products_round_trip_through_onnx(seed, tmp_path):
    test_round_trip.test_random_networks_keep_their_function_and_layers(seed, tmp_path)


@pytest.mark.parametrize("seed", SEEDS)
def test_products_train_in_floats_and_integers(seed):
    test_network.test_network_matches_interpreter_for_every_op(seed)
    test_quantised.test_quantised_network_matches_interpreter_on_saved_model(seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_products_allow_channel_pruning(seed):
    test_channels.test_channel_pruning_meets_predicted_operation_count(seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_products_round_trip_through_ir_text(seed):
    graph, samples = build_random_network(seed)
    lowered, _ = run_lowering(graph, samples)
    inputs = encode_inputs(lowered, samples)
    np.testing.assert_equal(
        Interpreter(parse_graph(format_graph(lowered))).run(inputs), Interpreter(lowered).run(inputs)
    )


def build_attention(is_spiking):
    """Return a graph of attention with 3 heads, and its samples."""
    builder = NetworkBuilder()
    x = builder.add_input((4, 2, 3), rate=0.5)
    query, key, value = (builder.add_conv(x, 6, bias=0.3, name=name) for name in ("query", "key", "value"))
    if is_spiking:
        query, key, value = map(builder.add_neuron, (query, key, value))
    matrix = builder.add_op(ir.OuterProductSum, value, key, head_count=3)
    attended = builder.add_op(ir.MatrixVectorProduct, query, matrix, head_count=3, name="attended")
    return builder.build_graph(builder.add_conv(attended, 2)), builder.samples


@pytest.mark.parametrize("is_spiking", [True, False])
def test_lowered_attention_is_close_to_floats(is_spiking):
    graph, samples = build_attention(is_spiking)
    assert compute_error(graph, run_lowering(graph, samples)[0], samples) < 0.02


@pytest.mark.parametrize("has_feedback", [False, True])
def test_lowered_sigmoid_gate_is_close_to_floats(has_feedback):
    builder = NetworkBuilder(steps=6)
    x = builder.add_input((8, 2, 2))
    gate, value = (
        builder.add_op(ir.Activation, builder.add_conv(x, 4), kind="sigmoid"),
        builder.add_conv(x, 4),
    )
    gated = builder.add_op(ir.Multiply, gate, builder.add_delay("y", (4, 2, 2)) if has_feedback else value)
    graph = builder.build_graph(builder.add_op(ir.Add, gated, value, name="y"))
    assert compute_error(graph, run_lowering(graph, builder.samples)[0], builder.samples) < 0.01


def test_channel_pruning_removes_whole_heads():
    graph, samples = build_attention(is_spiking=True)
    channels = ChannelGraph(graph)
    pruned = channels.remove_channels(np.arange(channels.count) != channels.ids_by_value["key"][2])
    assert pruned.by_name["attended"].head_count == 2
    expected, actual = (dict(Interpreter(x).trace(samples))["attended"] for x in (graph, pruned))
    assert expected.any()
    np.testing.assert_array_equal(actual, expected[:, :, [0, 1, 4, 5]])


def test_export_of_transformer_block_matches_torch(tmp_path):
    torch.manual_seed(0)
    model = torch.nn.Sequential(build_spiking_conv(2, 8), Block(8, 2))
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.bias.data.fill_(0.6)
    x = generate_spikes(3, 4, 2, 3, 3)
    export(model.eval(), x[:, :2], path := tmp_path / "model.onnx")
    graph = hapqc.load_graph(path)
    assert [op.head_count for op in graph.ops if op.arity == 2] == [2, 2]
    attention_spikes = []
    model[1].neuron.register_forward_hook(lambda *arguments: attention_spikes.append(arguments[2].mean()))
    np.testing.assert_array_equal(hapqc.run(path, x.numpy()).outputs["output"], model(x).detach())
    assert 0 < attention_spikes[0] < 1
