"""Neurons with modes, recovered from stock ONNX exports."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import hapqc
from benchmarks.onnx_builder import export_torch_module, load_file, run_graph
from hapqc import ir
from hapqc.support.errors import InputError
from tests.neurons import stock_models as models
from tests.neurons.stock_models import SIZE, SteppedNetwork, generate_frames

CASES_DIRECTORY = Path(__file__).with_name("cases")
# By recorded export: the modes of its neurons.
EXPECTED_MODES = {
    "adaptive_lif": [{"adapts"}],
    "ilif": [{"rounding", "count_limit"}] * 2,
    "integer_lif": [{"rounding", "count_limit"}],
    "leaky_parallel": [set()] * 3,
    "norse_lsnn": [{"adapts"}] * 2,
    "refractory": [{"refractory_steps", "holds_membrane"}] * 2,
    "snntorch_alpha": [{"delays_input", "resets_synapse"}] * 2,
    "state_quant": [{"levels"}] * 2,
}
NETWORKS = {
    "adLIF that subtracts less than 1": (partial(models.step_adlif, threshold=0.7), True),
    "symplectic adLIF": (models.step_symplectic_adlif,),
    "LSNN with a scaled margin": (models.step_scaled_lsnn,),
    "ALIF with a base reset": (models.step_alif_with_base_reset,),
    "clamped refractory": (models.step_clamped_refractory,),
    "gated refractory": (models.step_gated_refractory, True, "sum"),
    "late input with a sum": (models.step_late_input, True, "sum"),
    "late input with a leaky readout": (models.step_late_input, False, "leaky"),
    "late input with the last membrane": (models.step_late_input, False, "last"),
    "normalised count": (models.step_normalised_count,),
    "count rounded half up": (models.step_half_up_count,),
}


def export_network(network, example, tmp_path):
    return export_torch_module(network, example, tmp_path / "model.onnx", input_names=["input"])


def assert_graph_matches(graph, x, expected):
    assert not graph.prologue and not graph.epilogue and np.ptp(expected) > 0
    (actual,) = run_graph(graph, input=x).values()
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("name", EXPECTED_MODES)
def test_recorded_export_matches_its_library(name):
    arrays = np.load(CASES_DIRECTORY / name / "io.npz")
    graph = load_file(CASES_DIRECTORY / name / "model.onnx")
    assert_graph_matches(graph, arrays["input"], arrays["output"])
    neurons = [op for op in graph.ops if isinstance(op, ir.Neuron)]
    assert [set(op.modes.to_attributes()) for op in neurons] == EXPECTED_MODES[name]


@pytest.mark.parametrize("name", NETWORKS)
def test_written_out_neuron_matches_torch(name, tmp_path):
    network, x = SteppedNetwork(*NETWORKS[name]), generate_frames(batch_size=16)
    graph = load_file(export_network(network, x[:, :2], tmp_path))
    assert_graph_matches(graph, x.numpy(), network(x).detach().numpy())


def test_count_without_state_is_one_neuron(tmp_path):
    network, x = SteppedNetwork(lambda x, _: torch.round(x.clamp(0, 4))), generate_frames(1, 16)
    graph = load_file(export_network(network, x[:, :2], tmp_path), layout="T,B,F")
    assert_graph_matches(graph, x.numpy(), network(x).detach().numpy())


class ShortcutDetector(nn.Module):
    """One step of integer neurons on membrane shortcuts, and a box decoder with a weighted softmax."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.convs = nn.ModuleList(nn.Conv2d(4, 4, 1) for _ in range(4))
        self.expectation = nn.Conv2d(4, 1, 1, bias=False)

    def forward(self, x):
        x = self.convs[0](4 * x)
        for conv in self.convs[1:]:
            x = x + conv(torch.round(x.clamp(0, 4)))
        return self.expectation(x.softmax(1))


def test_shortcuts_of_one_step_are_no_neuron_and_decoder_is_on_host(tmp_path):
    network, x = ShortcutDetector(), generate_frames(8, 4, 9).reshape(8, 4, 3, 3)
    path = export_network(network, x[:1], tmp_path)
    graph = load_file(path)
    assert graph.steps == 1 and graph.epilogue
    assert sum(isinstance(op, ir.Conv) for op in graph.ops) == 4
    (actual,) = hapqc.run(path, x.numpy()).outputs.values()
    np.testing.assert_allclose(actual, network(x).detach().numpy(), atol=1e-4)


def test_unknown_neuron_is_named_as_not_recognised(tmp_path):
    path = export_network(SteppedNetwork(models.step_izhikevich), generate_frames(5), tmp_path)
    with pytest.raises(InputError, match="this neuron is not recognised") as error:
        load_file(path)
    assert "single step" not in str(error.value) and "not reset" not in str(error.value)


class RefractoryStep(nn.Module):
    """One step with state ports, whose refractory period is `period`."""

    def __init__(self, period):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.period = nn.Linear(SIZE, SIZE), period

    def forward(self, x, v, count):
        u = 0.9 * v + 3 * self.layer(x)
        is_active = 1 - (count > 0).float()
        s = (u > 1).float() * is_active
        return s, u * (1 - s) * is_active, torch.relu(count - 1) + self.period * s


def export_refractory_step(period, tmp_path):
    example = tuple(torch.rand(3, 2, SIZE))
    names = {"input_names": ["input", "v", "count"], "output_names": ["s", "v_next", "count_next"]}
    return export_torch_module(RefractoryStep(period), example, tmp_path / "model.onnx", **names)


def test_state_ports_give_a_period_longer_than_the_first_unrolling(tmp_path):
    graph = load_file(export_refractory_step(6, tmp_path), steps=20)
    assert [op.modes.refractory_steps for op in graph.ops if isinstance(op, ir.Neuron)] == [6]


def test_period_beyond_the_exported_steps_raises_for_kept_state(tmp_path):
    path = export_network(SteppedNetwork(models.step_clamped_refractory), generate_frames(4), tmp_path)
    with pytest.raises(InputError, match=r"refractory period .* cannot be determined"):
        load_file(path, keep_state=True)
