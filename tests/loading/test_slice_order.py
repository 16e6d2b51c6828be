"""A host embedding gets its slices in the number, size, layout and order that it takes."""

import numpy as np
import pytest
import torch
from torch import nn

import hapqc
from hapqc.loading.samples import load_with_data
from hapqc.loading.training_inputs import save_model
from hapqc.train import ARSNN, LIF, export, hardware_input
from tests.events.support import write_csv

SLICE_COUNT, HEIGHT, WIDTH = 4, 6, 8


class Network(nn.Module):
    def __init__(self, embedding, preprocess=lambda x: x, steps=3):
        super().__init__()
        self.embedding, self.preprocess, self.steps = embedding, preprocess, steps
        self.stem, self.neuron = nn.Conv2d(2, 4, 3), LIF()

    def forward(self, x):
        current = self.stem(hardware_input(self.embedding(self.preprocess(x)), "frame"))
        return self.neuron(torch.stack([current] * self.steps))


class SliceSum(nn.Module):
    def forward(self, slices):
        return slices.sqrt().sum(dim=1)


@pytest.fixture
def recording(tmp_path):
    """Return a recording that covers less than the model's input, and its slices, oldest first."""
    rows = [(10 * n, n, 1, n % 2) for n in range(SLICE_COUNT)]
    slices = torch.zeros(1, SLICE_COUNT, 2, HEIGHT, WIDTH)
    for t, x, y, p in rows:
        slices[0, t // 10, p, y, x] = 1
    return write_csv(tmp_path / "a.csv", rows), slices


def assert_input(model, recording_path, expected):
    samples = load_with_data(model, recording_path, window_us=10)
    np.testing.assert_array_equal(samples.select_inputs(slice(None))["input"], expected)


@pytest.mark.parametrize("steps", [2, 3, 4])
def test_arsnn_gets_the_newest_slice_first(tmp_path, recording, steps):
    path, slices = recording
    export(Network(ARSNN(), steps=steps), slices, model := tmp_path / "model.onnx")
    assert_input(model, path, slices.flip(1))


def test_slice_order_survives_saving_and_compiling(tmp_path, recording):
    path, slices = recording
    export(Network(ARSNN(), lambda x: x.clamp(max=2) / 2), slices, model := tmp_path / "model.onnx")
    save_model(hapqc.load_graph(model), tmp_path / "saved.onnx")
    hapqc.compile(tmp_path / "saved.onnx", tmp_path / "build", calib=path)
    assert_input(tmp_path / "build", path, slices.flip(1))


def test_model_that_reverses_its_slices_gets_the_oldest_first(tmp_path, recording):
    path, slices = recording
    export(Network(ARSNN(), lambda x: x.flip(1)), slices, model := tmp_path / "model.onnx")
    assert_input(model, path, slices)


def test_other_embeddings_get_the_oldest_first_unless_stated(tmp_path, recording):
    (path, slices), model = recording, tmp_path / "model.onnx"
    export(Network(SliceSum()), slices, model)
    assert_input(model, path, slices)
    export(Network(SliceSum()), slices, model, metadata={"slice_order": "newest_first"})
    assert_input(model, path, slices.flip(1))


def test_channels_last_input_gets_slices(tmp_path, recording):
    (path, slices), model = recording, tmp_path / "model.onnx"
    channels_last = slices.permute(0, 1, 3, 4, 2)
    export(Network(ARSNN(), lambda x: x.permute(0, 1, 4, 2, 3)), channels_last, model)
    assert_input(model, path, channels_last.flip(1))


def test_six_axis_input_gets_slices(tmp_path, recording):
    (path, slices), model = recording, tmp_path / "model.onnx"
    export(Network(ARSNN(), lambda x: x[:, 0]), slices[:, None], model)
    assert_input(model, path, slices.flip(1)[:, None])
