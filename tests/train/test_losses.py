"""Learnt neurons, distillation and the silence penalty."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.frontends.round_trip import reload_graph
from hapqc.interpreter import Interpreter
from hapqc.options import Formats, Training
from hapqc.train.distillation import Distiller
from hapqc.train.network import Network
from hapqc.train.tuning import fine_tune, train_network
from tests.train.classifiers import build_classifier, generate_stripes

QUICK = Training(updates=40, batch_size=16, relative_rate=0.1)


@cache
def train_classifier():
    return fine_tune(build_classifier(), generate_stripes(200), QUICK).graph


def compute_outputs(graph, data):
    return Interpreter(graph).run(data.to_float_inputs())[graph.outputs[0].value]


def test_learnt_neurons_are_saved_and_keep_structure():
    graph, data = build_classifier(), generate_stripes(100)
    graph = graph.with_ops(
        replace(op, beta=ir.to_parameter(1)) if op.name == "lif1" else op for op in graph.ops
    )
    network = Network(graph)
    network.add_neuron_parameters()
    tuned = train_network(network, data, QUICK).graph
    first, second = (tuned.by_name[name] for name in ("lif1", "lif2"))
    assert first.beta.item() == 1
    assert 0.001 < abs(second.beta.item() - 0.8) < 0.2
    assert all(
        abs(op.threshold.item() - graph.by_name[op.name].threshold.item()) > 1e-3 for op in (first, second)
    )
    (expected,) = network.eval().predict(data.inputs).values()
    np.testing.assert_allclose(compute_outputs(reload_graph(tuned), data), expected, atol=1e-4)


@pytest.mark.parametrize("formats", [None, Formats("spike", weight_bits=4)])
def test_distillation_follows_teacher_against_labels(formats):
    teacher, data = train_classifier(), generate_stripes(200)
    mislabelled = replace(data, targets={"label": (data.targets["label"] + 1) % 3})
    students = (
        fine_tune(
            build_classifier(1),
            mislabelled,
            replace(QUICK, distillation=weight),
            formats=formats,
            teacher=teacher,
        )
        for weight in (0, 20)
    )
    plain, distilled = (
        (compute_outputs(x.graph, data).argmax(axis=2).ravel() == data.targets["label"]).mean()
        for x in students
    )
    assert plain < 0.1
    assert distilled > 0.9


def test_detector_distillation_ignores_boxes_of_background():
    builder = NetworkBuilder(steps=1)
    graph = builder.build_graph(builder.add_conv(builder.add_input((2, 4, 4), name="x"), 7, name="y"))
    distiller = Distiller(graph, Network(graph), Dataset({}, {"boxes": np.zeros((1, 0, 5))}))
    expected = torch.zeros(1, 1, 7, 4, 4)
    expected[:, :, 4] = -20
    expected[:, :, 4, 0, 0] = 20
    losses = []
    for channel, row in ((0, 0), (0, 1), (5, 0), (5, 1)):
        actual = expected.clone()
        actual[:, :, channel, row, 0] = 1
        losses.append(distiller.compute_loss({"y": actual}, {"y": expected}).item())
    assert losses == pytest.approx([1, 0, np.log(np.cosh(0.5)), 0], abs=1e-5)


@pytest.mark.parametrize("formats", [None, Formats("spike", weight_bits=4)])
def test_silence_penalty_removes_spikes_of_empty_input(formats):
    graph, data = train_classifier(), generate_stripes(200)
    graph = graph.with_ops(replace(op, bias=op.bias + 0.5) if op.name == "first" else op for op in graph.ops)
    empty = {"x": np.zeros((3, 1, 2, 6, 6), np.float32)}
    plain, penalised = (
        fine_tune(graph, data, replace(QUICK, updates=80, silence_penalty=weight), data, formats=formats)
        for weight in (0, 3)
    )
    before, after = (dict(Interpreter(x.graph).trace(empty))["lif1"].sum() for x in (plain, penalised))
    assert after < 0.25 * before
    assert penalised.metrics["accuracy"] > 0.95
