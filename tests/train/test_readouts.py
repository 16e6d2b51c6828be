"""Readouts of the libraries: through `export`, down to integers."""

import math

import numpy as np
import pytest
import sinabs.layers as sl
import snntorch as snn
import torch
from spikingjelly.activation_based import neuron
from torch import nn

import hapqc
from hapqc.options import Formats
from hapqc.support.errors import InputError
from hapqc.train import LIF, export
from tests.norse_import import norse
from tests.train.support import assert_outputs_close, generate_spikes, import_graph, run_graph, run_onnx

STEP_COUNT = 5


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


class Readout(nn.Module):
    """A Linear layer and a neuron, whose membrane at each step is `read_membrane(neuron, current, state)`."""

    def __init__(self, cell, read_membrane):
        super().__init__()
        self.fc, self.cell, self.read_membrane = nn.Linear(6, 4), cell, read_membrane

    def forward(self, x):
        state, membranes = None, []
        for frame in x:
            membrane, state = self.read_membrane(self.cell, self.fc(frame), state)
            membranes.append(membrane)
        return torch.stack(membranes)


def read_snntorch(cell, current, state):
    membrane = cell(current, torch.zeros_like(current) if state is None else state)[1]
    return membrane, membrane


def read_norse(cell, current, state):
    state = cell(current, state)[1]
    return state.v, state


def read_spikingjelly(cell, current, _):
    cell(current)
    return cell.v, None


class LastOutput(nn.Sequential):
    def forward(self, x):
        return super().forward(x)[-1]


class MultiStepMembrane(nn.Sequential):
    def forward(self, x):
        super().forward(x)
        return self[-1].v_seq


def build_snntorch_step(threshold, reset):
    cell = snn.Leaky(0.75, threshold, reset_mechanism=reset, init_hidden=True, output=True)
    return LastOutput(nn.Linear(6, 4), cell)


READOUTS = {
    "snntorch_loop_zero": lambda v: Readout(snn.Leaky(0.75, v, reset_mechanism="zero"), read_snntorch),
    # With an infinite threshold, this loop computes NaN.
    "snntorch_loop_subtract": lambda v: Readout(snn.Leaky(0.75, min(v, 1e38)), read_snntorch),
    "snntorch_step_zero": lambda v: build_snntorch_step(v, "zero"),
    "snntorch_step_subtract": lambda v: build_snntorch_step(v, "subtract"),
    "norse_loop": lambda v: Readout(
        norse.LIFBoxCell(norse.LIFBoxParameters(torch.tensor(250.0), v_th=torch.tensor(v))), read_norse
    ),
    "spikingjelly_loop": lambda v: Readout(neuron.LIFNode(4.0, False, v), read_spikingjelly),
    "spikingjelly_multi_step": lambda v: MultiStepMembrane(
        nn.Linear(6, 4), neuron.LIFNode(4.0, False, v, step_mode="m", store_v_seq=True)
    ),
    "hapqc": lambda v: LastOutput(nn.Linear(6, 4), LIF(0.75, v, membrane=True)),
}


def assert_compiles(path, x, expected):
    hapqc.compile(path, build := path.with_name("build"), formats=Formats(input_format="spike"))
    (actual,) = hapqc.run(build, x.numpy()).outputs.values()
    np.testing.assert_allclose(actual, expected, atol=0.03 * np.abs(np.asarray(expected)).max())


@pytest.mark.parametrize("threshold", [math.inf, 1e6])
@pytest.mark.parametrize("readout", READOUTS)
def test_export_readout_integrates(readout, threshold, tmp_path):
    module, x = READOUTS[readout](threshold), generate_spikes(STEP_COUNT, 2, 6)
    currents = next(module.children())(x).detach() * (0.25 if readout == "norse_loop" else 1)
    expected = torch.stack([sum(0.75 ** (t - k) * currents[k] for k in range(t + 1)) for t in range(len(x))])
    content = export(module, x, path := tmp_path / "model.onnx")
    assert_outputs_close(run_onnx(content, x), [expected])
    assert_outputs_close(run_graph(import_graph(path), x), [expected])
    assert_compiles(path, x, expected)


@pytest.mark.parametrize(
    "build_neuron",
    [lambda: sl.ExpLeak(3.0, min_v_mem=-0.1), lambda: sl.LIF(3.0, 2.0, spike_fn=None, min_v_mem=0.0)],
)
def test_export_sinabs_outputs_the_membrane_before_the_floor(build_neuron, tmp_path):
    module, x = nn.Sequential(nn.Linear(6, 4, bias=False), build_neuron()), generate_spikes(3, STEP_COUNT, 6)
    content = export(module, torch.zeros(2, STEP_COUNT, 6), path := tmp_path / "model.onnx")
    module[1].init_state_with_shape((3, 4))
    expected = module(x).detach()
    assert expected.min() < module[1].min_v_mem
    assert_outputs_close(run_onnx(content, x), [expected])
    assert_outputs_close(run_graph(import_graph(path), x), [expected])
    assert_compiles(path, x, expected)


def test_export_check_does_not_depend_on_the_example():
    class Rectified(sl.ExpLeak):
        def forward(self, x):
            return super().forward(x.relu())

    with pytest.raises(InputError, match="does not behave as its library class"):
        export(nn.Sequential(nn.Linear(6, 4, bias=False), Rectified(3.0)), torch.zeros(2, STEP_COUNT, 6))
