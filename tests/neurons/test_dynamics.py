"""The interpreters, the torch layers, the lowering and the saved forms agree on every neuron mode."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

from hapqc import ir
from hapqc.frontends.onnx import write_onnx
from hapqc.frontends.round_trip import read_onnx
from hapqc.interpreter import Interpreter
from hapqc.interpreter.neuron import NeuronState, run_neuron
from hapqc.ir.ops.neuron_modes import NeuronModes
from hapqc.ir.text import format_graph, parse_graph
from hapqc.options import Formats
from hapqc.train.network import Network, QuantisedNetwork
from hapqc.train.network.module import to_tensors
from tests.lowering import compute_error, compute_outputs, quantise_inputs, run_lowering
from tests.neurons.support import build_neuron_network

SEEDS = range(8)


def run_single_neuron(currents, modes, beta=0.5, fire="ge", reset="value", **parameters):
    arrays = {name: ir.to_parameter(value) for name, value in {"threshold": 1, **parameters}.items()}
    op = ir.Neuron("", (), ir.to_parameter(beta), fire=fire, reset=reset, modes=modes, **arrays)
    return run_neuron(op, np.float32(currents).reshape(-1, 1, 1, 1), NeuronState()).ravel().tolist()


@pytest.mark.parametrize(
    ("currents", "modes", "attributes", "expected"),
    [
        (
            [0.5, 1.5, 2.5, 9, -3],
            NeuronModes("nearest", 4),
            {"beta": 0, "fire": "count", "reset": "subtract"},
            [0, 2, 2, 4, 0],
        ),
        ([1, 1.5, 1.25, 1], NeuronModes(adapts="threshold"), {"adaptation_jump": 0.5}, [1, 1, 0, 1]),
        ([1, 1.25, 1], NeuronModes(adapts="current"), {"adaptation_jump": 0.5}, [1, 0, 1]),
        ([0.5, 1, 0.75], NeuronModes(adapts="current"), {"coupling": 1}, [0, 0, 0]),
        ([1, 0, 0, 1], NeuronModes(delays_input=True), {"alpha": 0}, [0, 1, 0, 0]),
        ([2, 2, 2, 0.5, 2], NeuronModes(refractory_steps=2, holds_membrane=True), {}, [1, 0, 0, 0, 1]),
        ([2, 2, 2, 0.5, 2], NeuronModes(refractory_steps=2), {}, [1, 0, 0, 1, 0]),
        ([4, 4, 0], NeuronModes(resets_synapse=True), {"alpha": 0.5, "reset": "zero_next"}, [1, 0, 0]),
        ([0.6, 0.5, 0.4], NeuronModes(levels=(0.0, 1.0)), {}, [1, 0, 0]),
    ],
)
def test_interpreter_gives_spikes_derived_from_the_definition(currents, modes, attributes, expected):
    assert run_single_neuron(currents, modes, **attributes) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_default_formats_keep_the_outputs(seed):
    graph, samples = build_neuron_network(seed)
    lowered = run_lowering(graph, samples)[0]
    interpreter = Interpreter(lowered, compiled=False)
    assert compute_outputs(graph, samples)[0].any()
    assert compute_error(graph, lowered, samples, interpreter) < 0.02
    assert not interpreter.saturations.total()
    for each in (graph, lowered):
        assert format_graph(parse_graph(format_graph(each))) == format_graph(each)


def test_rounded_count_keeps_ties_in_both_integer_interpreters():
    shape, modes = (1, 1, 1), NeuronModes("nearest", 4)
    neuron = ir.Neuron("y", ("x",), *map(ir.to_parameter, (0.25, 2)), "count", "subtract", modes=modes)
    ports = [(ir.Port(name, name, "T,B,C,H,W"),) for name in "xy"]
    graph = ir.verify_graph(ir.Graph("net", 4, (ir.Input("x", (), shape, True, "int5"), neuron), *ports))
    samples = {"x": np.random.default_rng(0).integers(-4, 14, (4, 200, *shape)).astype(np.float32)}
    lowered = run_lowering(graph, samples)[0]
    for is_compiled in (False, True):
        interpreter = Interpreter(lowered, compiled=is_compiled)
        actual = interpreter.run(quantise_inputs(lowered, samples))["y"]
        np.testing.assert_array_equal(actual, compute_outputs(graph, samples)[0])
        assert not interpreter.saturations.total()


@pytest.mark.parametrize(
    ("seed", "is_recurrent"),
    [*((seed, False) for seed in SEEDS), *((seed, True) for seed in (0, 1, 5, 6, 7))],
)
def test_saved_model_runs_in_onnxruntime_and_reads_back(seed, is_recurrent):
    graph, samples = build_neuron_network(seed, is_recurrent)
    content, (expected,) = write_onnx(graph), compute_outputs(graph, samples)
    (actual,) = onnxruntime.InferenceSession(content).run(None, samples)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    np.testing.assert_allclose(compute_outputs(read_onnx(content), samples)[0], expected, atol=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_training_networks_equal_the_interpreters_and_have_gradients(seed):
    graph, samples = build_neuron_network(seed, is_recurrent=seed % 4 == 1)
    quantised = QuantisedNetwork(graph, Formats(weight_bits=6, membrane_bits=(8, None)[seed % 2]), samples)
    for network in (Network(graph), quantised):
        deployed = network.eval().get_deployed_graph()
        inputs = quantise_inputs(deployed, samples) if deployed.is_integer else samples
        expected = Interpreter(deployed, compiled=False).run(inputs)
        for name, actual in network.predict(samples).items():
            np.testing.assert_allclose(actual, expected[name], atol=1e-4)
        sum(y.sum() for y in network.train()(to_tensors(samples)).values()).backward()
        for layer in network.layers.values():
            assert torch.isfinite(layer.weight.grad).all()
            assert layer.weight.grad.any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"modes": NeuronModes("nearest")}, 'rounding needs fire "count"'),
        ({"modes": NeuronModes(delays_input=True)}, "delays_input needs a synapse"),
        ({"modes": NeuronModes(levels=(1.0, 0.0))}, "ascending"),
        ({"modes": NeuronModes(refractory_steps=-1)}, "refractory_steps must be from 0"),
        ({"modes": NeuronModes(adapts="threshold"), "fire": "count"}, 'adapts needs fire "ge" or "gt"'),
        ({"coupling": ir.to_parameter(1)}, 'adapts is "none"'),
    ],
)
def test_verifier_rejects_undefined_combinations(changes, message):
    op = ir.Neuron("y", ("x",), ir.to_parameter(0.5), ir.to_parameter(1))
    with pytest.raises(ValueError, match=message):
        replace(op, **changes).infer_type([ir.TensorType((1, 1, 1), True)], 4)
