"""The digit detection set, and the untrained detector for it."""

import os
from pathlib import Path

import numpy as np

from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.events.digits import digit_sets
from hapqc.support.arrays import read_arrays

CLASS_COUNT, FRAME_SIZE, STEP_COUNT = 10, (64, 64), 3
SCENE_SEED, TEST_SCENE_SEED = 7, 8  # the tests and examples use 0
# Width, kernel, stride and padding.
LAYERS = {"stem": (32, 4, 4, 0), "down": (128, 3, 2, 1), "body1": (128, 3, 1, 1), "body2": (128, 3, 1, 1)}


def load_sets(scene_counts=(32000, 1000, 2000)):
    """Return the train, validation and test sets, with `scene_counts` scenes."""
    directory = Path(os.environ["HAPQC_TEST_DATA"], "nmnist")
    splits = [read_arrays(directory / f"{name}.npz") for name in ("train", "test")]
    sets = digit_sets(*splits, (*scene_counts[:2], 0), SCENE_SEED)
    sets["test"] = digit_sets(*splits, (0, 0, scene_counts[2]), TEST_SCENE_SEED)["test"]
    return [Dataset({"events": scenes.input}, {"boxes": scenes.boxes}) for scenes in sets.values()]


def build_architecture():
    """Return the detector, with placeholder weights for `Training(from_scratch=True)`."""
    ops = [ir.Input("events", (), (2, *FRAME_SIZE), format="uint4")]
    input_count = 2
    for name, (width, kernel, stride, padding) in LAYERS.items():
        weight, bias = np.ones((width, input_count, kernel, kernel), np.float32), np.zeros(width, np.float32)
        ops.append(ir.Conv(name, (ops[-1].name,), weight, bias, (stride, stride), (padding,) * 4))
        ops.append(ir.Neuron(f"{name}.lif", (name,), ir.to_parameter(0.75), ir.to_parameter(1)))
        input_count = width
    prior = np.array([0.5, 0.5, 0.8, 0.8, -3, *[-2] * CLASS_COUNT], np.float32)
    ops.append(ir.Conv("head", (ops[-1].name,), np.ones((len(prior), input_count, 1, 1), np.float32), prior))
    ops.append(ir.TimeReduce("predictions", ("head",), "mean"))
    task = {"kind": "detection", "strides": [8], "decoded": False, "logits": True}
    ports = (ir.Port("input", "events", "T,B,C,H,W"),), (ir.Port("predictions", "predictions", "B,C,H,W"),)
    return ir.verify_graph(ir.Graph("digits", STEP_COUNT, tuple(ops), *ports, metadata={"task": task}))
