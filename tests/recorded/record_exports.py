"""Records exports that the latest torch cannot make: Norse's, and TorchScript's scripted loops.

With torch 2.13: python -m tests.recorded.record_exports
"""

from pathlib import Path

import nir
import norse.torch as norse
import numpy as np
import torch
from norse.torch.functional.reset import reset_subtract
from torch import nn

from benchmarks.onnx_builder import export_torch_module
from benchmarks.onnx_cases import CASES, export_case

DIRECTORY = Path(__file__).with_name("exports")
ONNX_CASES = {"Norse-LIFRecurrentCell-to 0": "norse_recurrent", "Norse-LICell-none": "norse_integrator"}


def build_vector(value):
    return torch.full((4,), float(value))


def build_box(dt=1e-3, **options):
    parameters = {"tau_mem_inv": build_vector(200), "v_leak": build_vector(0), "v_th": build_vector(0.5)}
    return norse.LIFBoxCell(norse.LIFBoxParameters(**parameters, **options), dt=dt)


def record_nir(name, neuron):
    torch.manual_seed(0)
    linear = nn.Linear(4, 4)
    nn.init.uniform_(linear.weight, -2, 3)
    module, state, outputs = norse.SequentialState(linear, neuron), None, []
    x = (np.random.default_rng(0).random((12, 3, 4)) < 0.5).astype(np.float32)
    for frame in torch.from_numpy(x):
        spikes, state = module(frame, state)
        outputs.append(spikes.detach())
    nir.write(DIRECTORY / f"{name}.nir", norse.to_nir(module, torch.zeros(1, 4)))
    np.savez_compressed(DIRECTORY / f"{name}.npz", input=x, output=np.stack(outputs))


def run_lif(x: torch.Tensor) -> torch.Tensor:
    v, spikes = torch.zeros_like(x[0]), []
    for step in range(x.shape[0]):
        v = 0.5 * v + x[step]
        spikes.append((v >= 1).to(x.dtype))
        v = v * (1 - spikes[-1])
    return torch.stack(spikes)


class ScriptedNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.neuron = nn.Linear(8, 8), nn.Linear(8, 8), torch.jit.script(run_lif)
        for layer in (self.first, self.second):
            nn.init.uniform_(layer.weight, -0.5, 1)

    def forward(self, x):
        return self.neuron(self.second(self.neuron(self.first(x))))


if __name__ == "__main__":
    record_nir("norse_v_reset", build_box(v_reset=build_vector(-0.7)))
    record_nir("norse_subtract", build_box(reset_method=reset_subtract))
    record_nir("norse_dt", build_box(dt=2e-3))
    record_nir("norse_iaf", norse.IAFCell(norse.IAFParameters(build_vector(2), build_vector(-1.5))))
    for case in CASES:
        if name := ONNX_CASES.get(str(case)):
            x, outputs = export_case(case, False, DIRECTORY / f"{name}.onnx")
            np.savez_compressed(DIRECTORY / f"{name}.npz", input=x, **outputs)
    torch.manual_seed(0)
    export_torch_module(
        ScriptedNetwork(), torch.rand(5, 3, 8), DIRECTORY / "scripted_loops.onnx", input_names=["x"]
    )
