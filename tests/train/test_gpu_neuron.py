"""The Triton neuron kernels match stock ops: on a GPU if there is one, else in Triton's interpreter."""

import importlib
from typing import get_args

import pytest
import torch

from hapqc.ir import Reset
from hapqc.train.nn import fused
from hapqc.train.nn.dynamics import FixedPointConfig, NeuronConfig, NeuronParameters, run_steps

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
MODES = [(("ge", "gt")[index % 2], reset) for index, reset in enumerate(get_args(Reset))]
MODES += [("count", "subtract"), ("count", "subtract_next")]


@pytest.fixture(autouse=True)
def select_triton_kernels(monkeypatch):
    if DEVICE.type == "cpu":
        monkeypatch.setenv("TRITON_INTERPRET", "1")
        function = importlib.import_module("hapqc.train.nn.gpu_neuron").GpuNeuronFunction
        monkeypatch.setattr(fused, "_get_function", lambda device: function)


@pytest.mark.parametrize("is_integer", [False, True])
@pytest.mark.parametrize(("fire", "reset"), MODES)
def test_triton_kernel_matches_stock_ops(fire, reset, is_integer):
    generator = torch.Generator().manual_seed(0)
    x = torch.randint(-8, 16, (4, 2, 5, 3), generator=generator).float().to(DEVICE).requires_grad_()
    values = 0.5, [4.0, 8.0, 16.0], 0.25, None, -1.0, [[1.0]] * 5
    parameters = NeuronParameters(*(v and torch.tensor(v, device=DEVICE, requires_grad=True) for v in values))
    rescale = torch.tensor([[1, 0.5, 2], [0, 0.25, -1]], device=DEVICE).unbind()
    fixed_point = FixedPointConfig(x.new_tensor(0.2), 12, 12, 255, 0, rescale) if is_integer else None
    config = NeuronConfig(fire, reset, 1.0, -6 - 2**-10, fixed_point)
    weights = torch.randn(2, *x.shape, generator=generator).to(DEVICE)
    results = [
        torch.stack(outputs)
        for outputs in (fused.run_fused(x, parameters, config, True), run_steps(x, parameters, config))
    ]
    torch.testing.assert_close(*results, rtol=0, atol=0)
    leaves = [x, parameters.beta, parameters.threshold, parameters.alpha, parameters.v_init]
    gradients = (torch.autograd.grad((y * weights).sum(), leaves, materialize_grads=True) for y in results)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_wrong_kernel_is_replaced_by_stock_ops(monkeypatch):
    is_correct = fused._is_gpu_kernel_correct.__wrapped__
    assert is_correct(DEVICE, "ge", "subtract", True)
    run_fused = fused.run_fused
    monkeypatch.setattr(fused, "run_fused", lambda x, *arguments: run_fused(x + 1, *arguments))
    with pytest.warns(RuntimeWarning, match="slower ops are used"):
        assert not is_correct(DEVICE, "ge", "subtract", True)
