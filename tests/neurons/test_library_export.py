"""`export` on the libraries' neurons that need modes, and on our own layer."""

import pytest
import sinabs.layers as sl
import snntorch as snn
import torch
from snntorch.functional.quant import state_quant
from spikingjelly.activation_based import neuron
from torch import nn

from hapqc.train import LIF, RecurrentLIF, export
from tests.norse_import import norse
from tests.train.support import assert_outputs_close, generate_spikes, import_graph, run_graph, run_onnx

SIZE, STEP_COUNT = 5, 10


class Branches(nn.Module):
    """Gives the same input to each of `branches`, so that one export covers them all."""

    def __init__(self, *branches):
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x):
        results = (branch(x) for branch in self.branches)
        return tuple(y[0] if isinstance(y, tuple) else y for y in results)


def build_branches(*neurons):
    torch.manual_seed(0)
    layers = [nn.Linear(SIZE, SIZE) for _ in neurons]
    for layer in layers:
        nn.init.uniform_(layer.weight, -0.3, 1.2)
    return Branches(*map(nn.Sequential, layers, neurons, strict=True))


def run_per_step(module, x):
    return tuple(map(torch.stack, zip(*map(module, x), strict=True)))


def run_with_state(module, x):
    state, spikes = None, []
    for frame in x:
        s, state = module(frame, state)
        spikes.append(s)
    return [torch.stack(spikes)]


def assert_export_matches(module, reference, tmp_path, batch_axis=1):
    example, x = (
        generate_spikes(STEP_COUNT, size, SIZE, seed=size).movedim(1, batch_axis) for size in (2, 4)
    )
    content = export(module, example, tmp_path / "model.onnx")
    with torch.no_grad():
        expected = list(reference(module.eval(), x))
    assert all(y.any() for y in expected)
    graph = import_graph(tmp_path / "model.onnx")
    assert not graph.prologue and not graph.epilogue
    assert_outputs_close(run_onnx(content, x), expected)
    assert_outputs_close(run_graph(graph, x), expected)


def test_export_matches_single_step_neurons(tmp_path):
    module = build_branches(
        snn.Alpha(0.9, 0.7, init_hidden=True),
        snn.Alpha(0.9, 0.7, reset_mechanism="none", init_hidden=True),
        snn.Leaky(0.9, state_quant=state_quant(4), init_hidden=True),
        snn.Leaky(0.9, reset_mechanism="zero", state_quant=state_quant(5, uniform=False), init_hidden=True),
        neuron.ILIFNode(v_threshold=0.5),
    )
    assert_export_matches(module, run_per_step, tmp_path)


def test_export_matches_norse_cells(tmp_path):
    fast = {"tau_mem_inv": torch.tensor(400.0), "v_th": torch.tensor(0.3)}
    adaptive = norse.LSNNParameters(tau_adapt_inv=torch.tensor(100.0), beta=torch.tensor(0.4), **fast)
    refractory = norse.LIFRefracParameters(norse.LIFParameters(**fast), torch.tensor(2.0))
    torch.manual_seed(0)
    cells = (
        norse.LSNNCell(adaptive),
        norse.LIFRefracCell(refractory),
        norse.LSNNRecurrentCell(SIZE, SIZE, adaptive),
    )
    layers = [layer for branch in build_branches(*cells).branches for layer in branch]
    assert_export_matches(norse.SequentialState(*layers), run_with_state, tmp_path)


def test_export_matches_sinabs_alif(tmp_path):
    module = build_branches(sl.ALIF(3.0, 10.0, norm_input=False, min_v_mem=-0.2))
    assert_export_matches(module, nn.Module.__call__, tmp_path, batch_axis=0)


def test_export_matches_sequence_layers(tmp_path):
    torch.manual_seed(0)
    adaptation = {"adaptation_decay": torch.rand(SIZE), "coupling": 0.1, "adaptation_jump": 0.4}
    module = build_branches(
        snn.LeakyParallel(SIZE, SIZE, beta=0.8),
        LIF(0.8, reset="value", delays_input=True, refractory_steps=2, holds_membrane=True, **adaptation),
        RecurrentLIF(nn.Linear(SIZE, SIZE, bias=False), 0.8, learn_adaptation=True, **adaptation),
    )
    assert_export_matches(module, nn.Module.__call__, tmp_path)


def test_adaptation_parameters_receive_gradients():
    lif = LIF(0.8, adaptation_decay=0.9, coupling=0.1, adaptation_jump=0.4, learn_adaptation=True)
    lif(2 * generate_spikes(STEP_COUNT, 2, SIZE)).sum().backward()
    assert [bool(parameter.grad.any()) for parameter in lif.parameters()] == [True] * 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"refractory": 2}, TypeError, "no parameter 'refractory'"),
        ({"rounding": "up"}, ValueError, "one of floor, nearest"),
        ({"count_limit": 4}, ValueError, 'count_limit needs fire "count"'),
        ({"adaptation_decay": 1.5}, ValueError, "adaptation_decay is a decay factor"),
    ],
)
def test_layer_rejects_invalid_modes(options, error, message):
    with pytest.raises(error, match=message):
        LIF(**options)
