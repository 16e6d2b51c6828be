"""Training through delay lines, affine maps along time and quantisers."""

import numpy as np
import pytest
import torch
from spikingjelly.activation_based.neuron import PSN

import hapqc
from benchmarks.networks import build_random_network
from hapqc import ir
from hapqc.frontends.onnx import write_onnx
from hapqc.interpreter import Interpreter
from hapqc.interpreter.ports import encode_inputs
from hapqc.options import Formats, Training
from hapqc.passes.stored_formats import to_canonical, to_integers
from hapqc.train.network import Network, QuantisedNetwork, to_tensors
from tests.frontends.onnx.test_quantised import write_quantised_cnn
from tests.frontends.onnx.test_temporal import Model, build_psn, export_stock, mix_by_addmm

SEEDS = (126, 258, 313, 215, 259, 270)  # with temporal or quantised blocks


@pytest.mark.parametrize("seed", SEEDS)
def test_torch_matches_interpreter_in_floats_and_integers(seed, tmp_path):
    graph, samples = build_random_network(seed)
    assert any(isinstance(op, ir.TimeAffine | ir.Quantise) for op in graph.ops)
    actual = dict(Network(graph).eval().trace_values(to_tensors(samples)))
    for name, expected in Interpreter(graph).trace(samples):
        assert np.isclose(actual[name].detach(), expected, atol=1e-4).mean() > 0.99  # a tie may flip
    network = QuantisedNetwork(graph, Formats(weight_bits=6), samples).eval()
    deployed = network.get_deployed_graph()
    expected = Interpreter(deployed).run(encode_inputs(deployed, samples))
    np.testing.assert_equal(network.predict(samples), expected)
    (saved := tmp_path / "saved.onnx").write_bytes(write_onnx(network.to_graph()))
    reloaded = to_integers(hapqc.load_graph(saved))
    np.testing.assert_equal(Interpreter(reloaded).run(encode_inputs(reloaded, samples)), expected)


@pytest.mark.parametrize("is_quantised", [False, True])
def test_gradient_passes_through_matrix_over_steps(is_quantised, tmp_path):
    x, _ = export_stock(lambda: build_psn(mix_by_addmm), model := tmp_path / "model.onnx")
    graph = hapqc.load_graph(model)
    samples = {graph.inputs[0].value: x}
    network = QuantisedNetwork(graph, Formats(weight_bits=6), samples) if is_quantised else Network(graph)
    (y,) = network.train()(to_tensors(samples)).values()
    y.square().sum().backward()
    for layer in network.layers.values():
        assert torch.isfinite(layer.weight.grad).all() and layer.weight.grad.any()


def test_train_keeps_quantised_model_in_its_formats(tmp_path):
    model, x, _ = write_quantised_cnn(tmp_path, per_channel=True)
    np.savez(data := tmp_path / "data.npz", input=x, label=(x[:, 0].mean((1, 2)) > x[:, 1].mean((1, 2))) * 1)
    hapqc.train_model(model, data, trained := tmp_path / "trained.onnx", training=Training(epochs=4))
    before, after = (to_integers(to_canonical(hapqc.load_graph(path))) for path in (model, trained))
    assert [(op.format, op.clip) for op in (before.ops[0], after.ops[0])] == [
        (before.ops[0].format, True)
    ] * 2
    for old, new in zip(
        *([op for op in g.ops if isinstance(op, ir.Conv)] for g in (before, after)), strict=True
    ):
        assert new.weight_bits == 8 and (new.weight != old.weight).any()
        assert after.types[new.inputs[0]].range == before.types[old.inputs[0]].range


def test_export_keeps_fake_quantisation_and_parallel_neurons(tmp_path):
    def forward(m, x):
        zero_points = torch.zeros(6, dtype=torch.int32)
        weight = torch.fake_quantize_per_channel_affine(
            m.fc.weight, torch.linspace(0.05, 0.1, 6), zero_points, 0, -4, 3
        )
        return m.neuron(8 * torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15) @ weight.T)

    torch.manual_seed(0)
    model, x = Model(forward, fc=torch.nn.Linear(7, 6), neuron=PSN(4)), 2 * torch.rand(4, 3, 7) - 0.5
    hapqc.export(model, x, path := tmp_path / "model.onnx")
    expected = model(x).detach().numpy()
    assert expected.std() > 0
    np.testing.assert_array_equal(*hapqc.run(path, x.numpy()).outputs.values(), expected)
    (conv,) = (op for op in to_integers(to_canonical(hapqc.load_graph(path))).ops if isinstance(op, ir.Conv))
    assert conv.weight_bits == 3
