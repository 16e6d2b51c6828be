"""Parameters that the libraries' NIR exporters omit, against the libraries themselves."""

from pathlib import Path

import nir
import numpy as np
import pytest
import sinabs
import sinabs.activation as sa
import sinabs.layers as sl
import snntorch as snn
import torch
from snntorch.export_nir import export_to_nir
from torch import nn

from tests.frontends.nir.support import run_file

RECORDED = Path(__file__).parents[2] / "recorded/exports"
X = (np.random.default_rng(0).random((12, 3, 4)) < 0.5).astype(np.float32)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def build_linear():
    layer = nn.Linear(4, 4)
    nn.init.uniform_(layer.weight, -2, 3)
    return layer


def assert_reproduced(path, graph, expected, **options):
    nir.write(path, graph)
    np.testing.assert_allclose(run_file(path, X, **options), expected, atol=1e-4)
    assert not np.allclose(run_file(path, X, source=options["source"]), expected, atol=1e-4)


def build_vector(value):
    return torch.full((4,), float(value))


def build_sinabs_lif(**options):
    return sl.LIF(build_vector(3), spike_threshold=build_vector(1), **options)


@pytest.mark.parametrize(
    ("build_neurons", "options"),
    [
        (lambda: [build_sinabs_lif(norm_input=False)], {"norm_input": "off"}),
        (lambda: [build_sinabs_lif(tau_syn=2.5)], {"tau_syn": 2.5}),
        (lambda: [sl.IAF(tau_syn=2.0, min_v_mem=-0.5)], {"tau_syn": 2.0, "v_min": -0.5}),
        (
            lambda: [
                build_sinabs_lif(spike_fn=sa.SingleSpike, reset_fn=sa.MembraneReset(0.2), min_v_mem=-0.1)
            ],
            {"fire": "ge", "v_reset": 0.2, "v_min": -0.1},
        ),
        (lambda: [sl.ExpLeak(build_vector(3), norm_input=True)], {"norm_input": "on"}),
        (lambda: [sl.ExpLeak(build_vector(3), min_v_mem=-0.2)], {"v_min": -0.2}),
        (
            lambda: [build_sinabs_lif(spike_fn=None, tau_syn=2.0, min_v_mem=0.0)],
            {"fire": "none", "tau_syn": 2.0, "v_min": 0.0},
        ),
        (
            lambda: [
                build_sinabs_lif(tau_syn=2.0, norm_input=False),
                sl.ExpLeak(build_vector(3), min_v_mem=0.0),
            ],
            {"neuron": ["1:tau_syn=2,norm-input=off", "3:v_min=0"]},
        ),
    ],
)
def test_sinabs_options_reproduce_the_library(tmp_path, build_neurons, options):
    module = nn.Sequential(*(layer for neuron in build_neurons() for layer in (build_linear(), neuron)))
    x = torch.from_numpy(X).transpose(0, 1)
    with torch.no_grad():
        expected = module(x).transpose(0, 1)
        graph = sinabs.to_nir(module, x[:, :1])
    assert_reproduced(tmp_path / "model.nir", graph, expected, source="sinabs", **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("norse_v_reset", {"v_reset": -0.7}),
        ("norse_subtract", {"reset": "subtract"}),
        ("norse_dt", {"dt": 2e-3, "export_dt": 1e-3}),
        ("norse_iaf", {"v_reset": -1.5}),
    ],
)
def test_norse_options_reproduce_the_library(name, options):
    path, arrays = RECORDED / f"{name}.nir", np.load(RECORDED / f"{name}.npz")
    x, expected = arrays["input"], arrays["output"]
    np.testing.assert_allclose(run_file(path, x, source="norse", **options), expected, atol=1e-4)
    assert not np.allclose(run_file(path, x, source="norse"), expected, atol=1e-4)


def test_snntorch_resets_differ_between_layers(tmp_path):
    options = {"threshold": build_vector(1), "reset_mechanism": "zero", "init_hidden": True}
    leaky, synaptic = (
        snn.Leaky(build_vector(0.8), **options),
        snn.Synaptic(build_vector(0.5), build_vector(0.8), **options),
    )
    module = nn.Sequential(build_linear(), leaky, build_linear(), synaptic)
    with torch.no_grad():
        expected = np.stack([module(frame) for frame in torch.from_numpy(X)])
        graph = export_to_nir(module, torch.zeros(1, 4), ignore_dims=[0])
    overrides = {"reset": "value", "neuron": ["3:reset=zero_next"]}
    assert_reproduced(tmp_path / "model.nir", graph, expected, source="snntorch", **overrides)
