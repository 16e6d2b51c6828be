"""The training loop and its losses."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.events.scenes import make_scenes
from hapqc.options import Formats, Training
from hapqc.pruning.statistics import count_synaptic_operations
from hapqc.support.errors import InputError
from hapqc.train.tuning import fine_tune
from tests.train.classifiers import build_classifier, generate_stripes

QUICK = Training(updates=40, batch_size=16, relative_rate=0.1)


def flatten_weights(graph):
    return np.concatenate([op.weight.ravel() for op in graph.ops if isinstance(op, ir.Conv)])


@pytest.mark.parametrize("changes", [{}, {"batch_norm": True}, {"from_scratch": True}])
def test_fine_tune_trains_classifier_and_preserves_zeros(changes):
    graph = build_classifier()
    graph.by_name["second"].weight[:16, ::2] = 0
    tuned = fine_tune(graph, generate_stripes(200), replace(QUICK, **changes), generate_stripes(100, seed=1))
    assert tuned.history[0]["accuracy"] < 0.7
    assert tuned.metrics["accuracy"] > 0.95
    assert ((flatten_weights(tuned.graph) == 0) == (flatten_weights(graph) == 0)).all()


def test_fine_tune_returns_initial_weights_if_no_epoch_improves():
    trained = fine_tune(build_classifier(), generate_stripes(200), QUICK).graph
    mislabelled = generate_stripes(200)
    mislabelled.targets["label"][:] = (mislabelled.targets["label"] + 1) % 3
    tuned = fine_tune(trained, mislabelled, replace(QUICK, relative_rate=1), generate_stripes(100, seed=1))
    assert (flatten_weights(tuned.graph) == flatten_weights(trained)).all()


@pytest.mark.parametrize("formats", [None, Formats("spike", weight_bits=4)])
def test_spike_penalty_reduces_synaptic_operations(formats):
    trained = fine_tune(build_classifier(), generate_stripes(200), QUICK).graph
    validation = generate_stripes(100, seed=1)
    unpenalised, penalised = (
        fine_tune(
            trained, generate_stripes(200), replace(QUICK, spike_penalty=penalty), validation, formats=formats
        )
        for penalty in (0, 0.3)
    )
    before, after = (
        count_synaptic_operations(tuned.graph, validation)["second"] for tuned in (unpenalised, penalised)
    )
    assert after < 0.7 * before
    assert penalised.metrics["accuracy"] > 0.9


def test_fine_tune_scales_update_by_filter_magnitude():
    graph = build_classifier()
    before = graph.by_name["head"].weight
    before[0] /= 16
    after = fine_tune(graph, generate_stripes(32), Training(updates=1)).graph.by_name["head"].weight
    moved = np.abs(after - before).max(axis=(1, 2, 3)) / np.sqrt(np.square(before).mean(axis=(1, 2, 3)))
    assert moved == pytest.approx(moved.mean(), rel=0.01)


def test_segmentation_loss_excludes_ignore_label():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1, 60, 3, 5, 5))
    labels = np.where(rng.random((60, 5, 5)) < 0.7, 0, 1 + (x[0, :, 0] > 0))
    builder = NetworkBuilder(steps=1)
    hidden = builder.add_op(
        ir.Activation,
        builder.add_conv(builder.add_input((3, 5, 5), "real:-5:5", False, name="x"), 8),
        kind="relu",
    )
    graph = replace(
        builder.build_graph(builder.add_conv(hidden, 3, bias=0.1)), metadata={"task": {"ignore_label": 0}}
    )
    data = Dataset({"x": x}, {"label": labels})
    assert fine_tune(graph, data, replace(QUICK, updates=80), data).metrics["iou"] > 0.9


def test_fine_tune_trains_detector_with_separate_maps():
    builder = NetworkBuilder(steps=3)
    x = builder.add_input((2, 64, 64), "uint4", name="x")
    x = builder.add_neuron(builder.add_conv(x, 16, (8, 8), stride=(8, 8)))
    graph = builder.build_graph(
        *(builder.add_conv(x, width, (3, 3), bias=-0.1, pads=(1,) * 4) for width in (2, 1, 4))
    )
    events, boxes = make_scenes(64, 0)
    data = Dataset({"x": events}, {"boxes": boxes})
    history = fine_tune(
        graph, data, Training(updates=60, batch_size=16, from_scratch=True), data.select_spaced_samples(16)
    ).history
    assert history[-1]["loss"] < 0.6 * history[1]["loss"]
    assert history[-1]["map50"] > history[0]["map50"] + 0.05


def test_fine_tune_resumes_to_identical_result(tmp_path):
    arguments = (
        build_classifier(),
        generate_stripes(100),
        replace(QUICK, batch_norm=True, processor="cpu"),  # a GPU sums in no fixed order
        generate_stripes(30, seed=1),
    )
    batches = []

    def interrupt_once(batch, rng):
        batches.append(batch)
        if len(batches) == 18:
            raise KeyboardInterrupt
        return batch

    with pytest.raises(KeyboardInterrupt):
        fine_tune(*arguments, augment=interrupt_once, checkpoint=tmp_path / "run.npz")
    resumed = fine_tune(*arguments, augment=interrupt_once, checkpoint=tmp_path / "run.npz")
    uninterrupted = fine_tune(*arguments)
    assert len(batches) == 18 + 40 - 14
    assert resumed.history == uninterrupted.history
    assert (flatten_weights(resumed.graph) == flatten_weights(uninterrupted.graph)).all()
    with pytest.raises(InputError, match="another model, data or options"):
        fine_tune(build_classifier(seed=1), *arguments[1:], checkpoint=tmp_path / "run.npz")


@pytest.mark.parametrize(
    ("targets", "message"), [({}, "no `label`"), ({"label": np.full(9, 3)}, "classes are 0 to 2")]
)
def test_fine_tune_rejects_invalid_targets(targets, message):
    with pytest.raises(InputError, match=message):
        fine_tune(build_classifier(), replace(generate_stripes(9), targets=targets))
