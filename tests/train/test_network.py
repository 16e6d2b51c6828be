"""The torch module against the interpreter."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.networks import NetworkBuilder, build_random_network
from hapqc import ir
from hapqc.interpreter import Interpreter
from hapqc.train.network import Network, to_tensors
from hapqc.train.network.stateless import apply_convolution


@pytest.mark.parametrize("seed", range(80))
def test_network_matches_interpreter_for_every_op(seed):
    graph, samples = build_random_network(seed)
    graph = replace(graph, stateful=False)
    network = Network(graph)
    values = dict(network.trace_values(to_tensors(samples)))
    for name, expected in Interpreter(graph).trace(samples):
        assert values[name].shape == expected.shape
        # Sums round differently, so a spike exactly at the threshold may differ.
        assert np.isclose(values[name].detach(), expected, rtol=1e-3, atol=1e-4).mean() > 0.99, name
    sum(values[name].square().sum() + values[name].sum() for name in network.layers).backward()
    assert all(layer.weight.grad.isfinite().all() for layer in network.layers.values())


@pytest.mark.parametrize("op_class", [ir.Conv, ir.ConvTranspose])
@pytest.mark.parametrize("channels", [1, 2, 5, 12])
def test_strided_pointwise_gradients_match_float64(op_class, channels):
    weight = np.ones((channels, channels, 1, 1), np.float32)
    op = op_class("layer", ("x",), weight, np.zeros(channels, np.float32), stride=(2, 2))
    x = np.random.default_rng(0).integers(-2, 3, (32, 32, 32, channels)).transpose(0, 3, 1, 2)
    gradients = []
    for dtype in torch.float32, torch.float64:
        inputs = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in (x, weight)]
        gradients.append(torch.autograd.grad(apply_convolution(op, *inputs, None).square().sum(), inputs))
    for single, double in zip(*gradients, strict=True):
        assert torch.equal(single.double(), double)


def build_two_layers():
    builder = NetworkBuilder()
    x = builder.add_neuron(builder.add_conv(builder.add_input((3, 6, 6)), 8, (3, 3), bias=0.2, name="hidden"))
    return builder.build_graph(builder.add_conv(x, 4, name="head")), builder.samples


def test_batch_norm_starts_as_identity_and_folds_back():
    graph, samples = build_two_layers()
    network = Network(graph)
    network.add_batch_norm(to_tensors(samples))
    assert [layer.norm is not None for layer in network.layers.values()] == [True, False]
    folded = network.to_graph().by_name["hidden"]
    np.testing.assert_allclose(folded.weight, graph.by_name["hidden"].weight, rtol=1e-5)
    np.testing.assert_allclose(folded.bias, 0.2, rtol=1e-4)
    with torch.no_grad():
        training = dict(network.train().trace_values(to_tensors(samples)))["hidden"]
    np.testing.assert_allclose(training, dict(Interpreter(graph).trace(samples))["hidden"], atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_bfloat16_layers_keep_gradients(seed):
    graph, samples = build_random_network(seed)
    gradients = []
    for uses_bfloat16 in (False, True):
        network = Network(graph)
        for layer in network.layers.values():
            layer.uses_bfloat16 = uses_bfloat16
        sum(y.float().sum() for y in network(to_tensors(samples)).values()).backward()
        gradients.append(torch.cat([layer.weight.grad.ravel() for layer in network.layers.values()]))
    assert (gradients[1] - gradients[0]).norm() <= 0.2 * gradients[0].norm()
