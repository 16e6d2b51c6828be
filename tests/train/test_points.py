"""Point targets through training and the commands."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.frontends.onnx import write_onnx
from hapqc.options import Training
from hapqc.train.tuning import fine_tune
from tests.train.classifiers import save_dataset


def generate_spots(count, seed=0):
    """Generate `count` samples of 12x16 spikes, which are dense around the point."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(1, (15, 11), (count, 2))
    distances = np.linalg.norm(
        np.dstack(np.meshgrid(range(16), range(12))) + 0.5 - points[:, None, None], axis=3
    )
    spikes = rng.random((2, count, 2, 12, 16)) < np.where(distances < 2, 0.9, 0.02)[:, None]
    return Dataset({"x": spikes.astype(np.uint8)}, {"points": points})


def build_tracker(has_heat_map=True):
    builder, pads = NetworkBuilder(steps=2, seed=0), (1, 1, 1, 1)
    x = builder.add_neuron(
        builder.add_conv(builder.add_input((2, 12, 16), name="x"), 8, (3, 3), stride=(2, 2), pads=pads)
    )
    if has_heat_map:
        x = builder.add_conv(x, 1, (3, 3), pads=pads)
    else:
        x = builder.add_conv(builder.add_op(ir.Flatten, x), 2, bias=0.5)
    return replace(builder.build_graph(x), metadata={"task": {"radius": 2}})


@pytest.mark.parametrize(("has_heat_map", "max_distance"), [(True, 0.8), (False, 2.5)])
def test_fine_tune_learns_points(has_heat_map, max_distance):
    training = Training(updates=60, from_scratch=True, flip="both")
    result = fine_tune(build_tracker(has_heat_map), generate_spots(300), training, generate_spots(60, seed=1))
    assert result.history[0]["distance"] > 4 and result.metrics["distance"] < max_distance


def test_commands_score_points_within_the_radius(cli, tmp_path):
    (tmp_path / "tracker.onnx").write_bytes(write_onnx(build_tracker()))
    data = "--data", save_dataset(generate_spots(200), "spots.npz")
    trained = cli.json(
        "train", "tracker.onnx", *data, "-o", "a.onnx", "--from-scratch", "--updates", 40, "--shift", 0.1
    )
    pruned = cli.json(
        "prune", "a.onnx", *data, "-o", "b.onnx", "--method", "taylor", "--sparsity", 0.1, "--updates", 8
    )
    assert trained["accuracy"] > 0.9 and pruned["accuracy"] > 0.9
    assert cli.json("eval", "b.onnx", *data)["distance"] < 1
    assert cli.json("eval", "b.onnx", *data, "--point-radius", 0.1)["accuracy"] < 0.2
    assert "must be above 0" in cli("eval", "b.onnx", *data, "--point-radius", 0, status=2)
