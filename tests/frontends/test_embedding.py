"""ARSNN in hardware."""

import numpy as np
import pytest
import torch
from torch import nn

import hapqc
from benchmarks.onnx_builder import export_torch_module
from hapqc.events.synthetic import write_scene_recording
from hapqc.frontends.onnx import write_onnx
from hapqc.support.errors import InputError
from hapqc.train import LIF, export, hardware_input
from hapqc.train.models.arsnn import ARSNN
from hapqc.train.models.synthetic_weights import make_lively

IN_HARDWARE = hapqc.ModelOptions(embedding="hardware")


def generate_slices(*shape):
    return torch.from_numpy(np.random.default_rng(1).poisson(0.7, shape)).float()


class MaskedEmbedding(nn.Module):
    """Reads its slices last to first, subtracts the threshold, and writes its result through masks."""

    def __init__(self, readout="sum"):
        super().__init__()
        self.first, self.second, self.readout = (
            nn.Conv2d(2, 4, 3, padding=1),
            nn.Conv2d(2, 4, 3, padding=1),
            readout,
        )
        self.norm, self.head = nn.BatchNorm2d(2), nn.Conv2d(2, 3, 3)
        nn.init.uniform_(self.norm.weight, 0.5, 2)

    def forward(self, slices):
        s = v = total = is_done = torch.zeros_like(slices[:, 0])
        frame = torch.zeros_like(s)
        for index in (2, 1, 0):
            gate, current = (self.first(s) + self.second(slices[:, index])).chunk(2, dim=1)
            u = gate.sigmoid() * v + current
            s = (u > 0.6).float()
            v, total = u - 0.6 * s, total + u if self.readout == "sum" else u
            indices = (1 - is_done).nonzero(as_tuple=True)
            frame = frame.index_put(indices, total[indices])
            is_done = torch.maximum(is_done, s)
        current, v, spikes = self.head(self.norm(frame)), 0, []
        for _ in range(3):
            v = 0.5 * v + current
            spikes.append((v >= 1).float())
            v = v * (1 - spikes[-1])
        return sum(spikes)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = ARSNN()
        self.stem, self.lif, self.head = nn.Conv2d(2, 4, 4, 4), LIF(), nn.Conv2d(4, 6, 1)

    def forward(self, slices):
        current = self.stem(hardware_input(self.embedding(slices), "frame"))
        return self.head(self.lif(torch.stack([current] * 3)).mean(0))


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    torch.manual_seed(0)
    module, x = Detector(), generate_slices(4, 2, 2, 12, 12)
    make_lively(module, x)
    path = tmp_path_factory.mktemp("embedding") / "detector.onnx"
    export(module, x, path, metadata={"task": {"kind": "detection", "decoded": False, "logits": True}})
    return path, module, x


def test_arsnn_in_hardware_equals_torch_and_survives_saving(detector, tmp_path):
    path, module, x = detector
    graph = hapqc.load_graph(path, IN_HARDWARE)
    assert graph.metadata["slice_order"] == "newest_first" and b"Conv" not in graph.prologue.model
    (tmp_path / "saved.onnx").write_bytes(write_onnx(graph))
    with torch.no_grad():
        expected = module(x).numpy()
    assert expected.std(axis=(0, 2, 3)).min() > 0
    for result in (
        hapqc.run(path, x.numpy(), options=IN_HARDWARE),
        hapqc.run(tmp_path / "saved.onnx", x.numpy()),
    ):
        np.testing.assert_allclose(result.outputs["output"], expected, atol=1e-4)
    assert hapqc.load_graph(tmp_path / "saved.onnx").metadata["input_slices"] == 2


def test_variant_with_masks_and_batch_norm_is_identified(tmp_path):
    torch.manual_seed(0)
    module, x = MaskedEmbedding(), generate_slices(2, 3, 2, 16, 16)
    path = export_torch_module(module, x, tmp_path / "model.onnx", output_names=["y"])
    assert hapqc.load_graph(path, IN_HARDWARE).metadata["slice_order"] == "oldest_first"
    with torch.no_grad():
        expected = module(x).numpy()
    assert expected.any()
    np.testing.assert_array_equal(hapqc.run(path, x.numpy(), options=IN_HARDWARE).outputs["y"], expected)


def test_other_embedding_is_rejected(tmp_path):
    torch.manual_seed(0)
    path = export_torch_module(
        MaskedEmbedding("last"), generate_slices(2, 3, 2, 16, 16), tmp_path / "model.onnx"
    )
    with pytest.raises(InputError, match=r"the nearest ARSNN differs.*--embedding host"):
        hapqc.load_graph(path, IN_HARDWARE)


def test_detector_with_arsnn_gives_the_same_boxes_from_events_in_rtl(detector, tmp_path):
    path, _, x = detector
    write_scene_recording(recording := tmp_path / "scenes.raw", 2, seed=0)
    build = hapqc.compile(
        path,
        tmp_path / "build",
        calib=x.numpy(),
        formats=hapqc.Formats("uint3", weight_bits=4, membrane_bits=8, activation_bits=6),
        target=hapqc.Target(target_cycles=40_000, portable=True),
        window_us=10_000,
        recording=hapqc.RecordingOptions(sensor="128x128"),
        event_input="evt2",
        box_output=True,
        detection=hapqc.DetectionOptions(min_score=0.1),
    )
    simulation = hapqc.cosimulate(build.folder, recording, tmp_path / "rtl.csv", stall=0.3)
    hapqc.detect_boxes(build.folder, recording, tmp_path / "software.csv")
    rows = (tmp_path / "rtl.csv").read_text().splitlines()
    assert simulation.mismatches == 0 and len(rows) > 3
    assert rows == (tmp_path / "software.csv").read_text().splitlines()
