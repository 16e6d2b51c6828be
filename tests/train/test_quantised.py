"""The QAT module, the integer interpreter and the RTL agree exactly."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from benchmarks.designs import lower_graph, tile_graph, write_design
from benchmarks.networks import build_random_network
from hapqc import ir
from hapqc.cosim import cosimulate_build
from hapqc.frontends.round_trip import reload_graph
from hapqc.interpreter import Interpreter
from hapqc.interpreter.ports import encode_inputs
from hapqc.options import Formats, LayerFormat, Training
from hapqc.passes.stored_formats import to_canonical, to_integers, unfreeze_formats
from hapqc.train.evaluation import evaluate_network
from hapqc.train.network import Network, QuantisedNetwork, to_tensors
from hapqc.train.network.neurons import translate_neuron
from hapqc.train.network.quantised import _compute_max_bits
from hapqc.train.network.weight_rounding import CpuWeightRounder, FlatWeightRounder
from hapqc.train.ranks import select_device
from hapqc.train.tuning import fine_tune, train_network
from tests.hostile_networks import build_hostile_layer
from tests.train.classifiers import build_classifier, generate_stripes

FORMATS = (
    Formats(weight_bits=4, membrane_bits=6, activation_bits=6, leak="pow2"),
    Formats(weight_bits=3),
    Formats(membrane_bits=8),
)


@cache
def build_perturbed_network(seed):
    """Build a random network, and update every weight, bias and scale."""
    graph, samples = build_random_network(seed)
    network = QuantisedNetwork(
        reload_graph(to_canonical(replace(graph, stateful=False))), FORMATS[seed % 3], samples
    ).to(select_device(Training()))
    optimiser = torch.optim.Adam(network.parameters(), 0.03)
    for _ in range(2):
        optimiser.zero_grad()
        values = dict(network.trace_values(to_tensors(samples, network.device)))
        sum((x - 1).square().mean() for x in values.values()).backward()
        optimiser.step()
    return network, samples


@pytest.mark.parametrize("seed", range(36))
def test_quantised_network_matches_interpreter_on_saved_model(seed):
    network, samples = build_perturbed_network(seed)
    saved = reload_graph(network.eval().to_graph())
    integer, compiled = (
        to_integers(to_canonical(saved)),
        lower_graph(saved),
    )  # with no options and no calibration
    values = dict(network.trace_values(to_tensors(samples, network.device)))
    for name, expected in Interpreter(integer).trace(encode_inputs(integer, samples)):
        np.testing.assert_array_equal(values[name].cpu(), expected, name)
    np.testing.assert_equal(
        network.predict(samples), Interpreter(compiled).run(encode_inputs(compiled, samples))
    )


def assert_equal_operands(actual, expected):
    """Compare nested tuples of tensors with those of arrays, which broadcast. None stands for zeros."""
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_equal_operands(*pair)
    elif torch.is_tensor(actual):
        assert (actual.cpu().numpy() == np.float32(0 if expected is None else expected)).all()
    else:
        assert actual == expected


@pytest.mark.parametrize("seed", range(36))
def test_training_pass_uses_integers_of_compiler(seed):
    network, samples = build_perturbed_network(seed)
    expected = network.get_deployed_graph()
    graph, weights, _, translations, _ = network.train().compute_integer_parameters()
    assert {(op.name, op.inputs) for op in graph.ops} == {(op.name, op.inputs) for op in expected.ops}
    batches = network.get_rounder()._lowering.batches
    unread_ranges = {op.name for batch in batches for path in batch.paths for op in path}
    for op in expected.ops:
        if op.name not in unread_ranges:
            assert graph.types[op.name].range == expected.types[op.name].range
        if isinstance(op, ir.Conv):
            np.testing.assert_array_equal(weights[op.name].detach().cpu(), op.weight)
        elif isinstance(op, ir.FixedNeuron) and op.name in translations:
            assert_equal_operands(translations[op.name], translate_neuron(op))
        else:
            np.testing.assert_equal(vars(graph.by_name[op.name]), vars(op))
    if _compute_max_bits(expected) <= 24:
        values = dict(network.trace_values(to_tensors(samples, network.device)))
        for name, integers in Interpreter(expected).trace(encode_inputs(expected, samples)):
            np.testing.assert_array_equal(values[name].detach().cpu(), integers, name)


@pytest.mark.parametrize("seed", range(6))
def test_gpu_weight_rounder_matches_cpu_kernels(seed):
    network, _ = build_perturbed_network(seed)
    integer, results = network.get_deployed_graph(), []
    layers = {name: deepcopy(layer).cpu() for name, layer in network.layers.items()}
    scales = torch.tensor(0.7 * np.concatenate([integer.types[name].scales for name in layers]))
    for rounder in CpuWeightRounder(integer, layers), FlatWeightRounder(integer, layers):
        rounder.round_weights(scales)
        integers = rounder.attach_gradients(log_scales := scales.log().requires_grad_()).values()
        leaves = [log_scales, *rounder.weights.values()]
        gradients = torch.autograd.grad(sum(x.sin().sum() for x in integers), leaves)
        results.append(([rounder.sum_by_sign(), *integers], gradients))
    torch.testing.assert_close(results[0][0], results[1][0], rtol=0, atol=0)
    torch.testing.assert_close(results[0][1], results[1][1], rtol=1e-4, atol=1e-6)


def test_quantised_network_matches_rtl_after_training(tmp_path):
    data, validation = generate_stripes(200), generate_stripes(60, seed=1)
    graph = build_classifier()
    graph.by_name["second"].weight[:16, ::2] = 0
    network = QuantisedNetwork(graph, FORMATS[0], data.to_float_inputs())
    tuned = train_network(network, data, Training(updates=50, batch_size=16, relative_rate=0.1), validation)
    assert tuned.metrics == evaluate_network(network, validation)
    assert tuned.metrics["accuracy"] > 0.95
    assert all(step.any() for step in network.log_scales.values())
    integer = tile_graph(lower_graph(reload_graph(tuned.graph)), target_cycles=2000)
    assert not integer.by_name["second"].weight[:16, ::2].any()
    assert {op.weight_bits for op in integer.ops if isinstance(op, ir.Conv)} == {4}
    assert {(op.bits, op.leak.item()) for op in integer.ops if isinstance(op, ir.FixedNeuron)} == {(6, 1)}
    write_design(integer, tmp_path)
    samples = validation.select_spaced_samples(8).to_float_inputs()
    result = cosimulate_build(tmp_path, integer, encode_inputs(integer, samples))
    assert result.mismatches == 0
    np.testing.assert_equal(dict(result.outputs), network.predict(samples))


def test_quantised_gradients_match_float_in_wide_formats():
    graph, samples = build_classifier(), generate_stripes(16).to_float_inputs()
    gradients = []
    for network in Network(graph), QuantisedNetwork(graph, Formats(weight_bits=12), samples):
        (y,) = network(to_tensors(samples)).values()
        y.square().sum().backward()
        gradients.append([p.grad.ravel() for layer in network.layers.values() for p in layer.parameters()])
    for exact, quantised in zip(*gradients, strict=True):
        assert (exact - quantised).norm() < 0.1 * exact.norm()


def test_requested_widths_override_only_named_widths():
    data = generate_stripes(32)
    requested = Formats(weight_bits=3, layers={"first": LayerFormat(weight_bits=8, membrane_bits=9)})
    trained = fine_tune(build_classifier(), data, Training(updates=1), formats=requested).graph
    assert unfreeze_formats(trained, Formats(membrane_bits=5)).metadata["formats"] == {
        "weight_bits": 3,
        "membrane_bits": 5,
        "layers": {"first": {"weight_bits": 8}},
    }


@pytest.mark.parametrize("is_pruned", [True, False])
def test_second_qat_run_masks_pruned_but_not_rounded_zeros(is_pruned):
    graph, training = build_classifier(), Training(updates=8, relative_rate=0.5)
    graph.by_name["second"].weight[::2] *= not is_pruned
    once = reload_graph(
        fine_tune(graph, generate_stripes(32), training, formats=Formats(weight_bits=3)).graph
    )
    twice = fine_tune(once, generate_stripes(32), training, formats=Formats()).graph
    before, after = (g.by_name["second"].weight[::2] for g in (once, twice))
    assert after[before == 0].any() != is_pruned


@pytest.mark.parametrize("seed", range(12))
def test_quantised_network_matches_interpreter_in_wide_default_formats(seed):
    graph, calibration, samples = build_hostile_layer(seed)
    network = QuantisedNetwork(reload_graph(to_canonical(graph)), Formats(), calibration).eval()
    compiled = lower_graph(reload_graph(network.to_graph()))
    np.testing.assert_equal(
        network.predict(samples), Interpreter(compiled).run(encode_inputs(compiled, samples))
    )
