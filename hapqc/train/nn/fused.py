"""The neuron of `dynamics` over all steps as one autograd node, on the CPU or a GPU.

The kernels read their parameters from a table of [row, neuron], which repeats along the flattened neurons.
The rows are beta, threshold and v_init; for integers also the unit, and the input's gain and bias.
"""

import warnings
from functools import cache

import torch
from torch import Tensor

from hapqc.ir import Fire, Reset
from hapqc.ir.ops.neuron_modes import PLAIN
from hapqc.train.nn.cpu_neuron import TILE_SIZE, CpuNeuronFunction
from hapqc.train.nn.dynamics import FixedPointConfig, NeuronConfig, NeuronParameters, run_steps


def has_fused_kernel(x: Tensor, config: NeuronConfig) -> bool:
    """Return whether `run_fused` supports the currents `x` and `config`."""
    if config.modes != PLAIN or any(map(torch.is_tensor, config)):
        return False
    if x.is_cuda and x.dtype in (torch.float32, torch.bfloat16):
        return _is_gpu_kernel_correct(x.device, config.fire, config.reset, config.fixed_point is not None)
    return x.is_cpu and x.dtype == torch.float32


def run_fused(
    x: Tensor, parameters: NeuronParameters, config: NeuronConfig, needs_membrane: bool
) -> tuple[Tensor, Tensor]:
    """Compute what `dynamics.run_steps` does without modes. Membranes are empty unless `needs_membrane`."""
    beta, threshold, alpha, gain, offset, v_init, *_ = parameters
    fixed_point = config.fixed_point
    if alpha is not None:
        synapse = NeuronConfig(
            "none", "none", fixed_point=fixed_point and fixed_point._replace(bits=fixed_point.current_bits)
        )
        x = run_fused(x, NeuronParameters(alpha, threshold.detach()), synapse, needs_membrane=True)[1]
        fixed_point = fixed_point and fixed_point._replace(input_rescale=None)
    if gain is not None:
        x = gain * x
    zero = beta.new_zeros(())
    rows = [beta, threshold, zero if v_init is None else v_init]
    if fixed_point:
        input_gain, input_bias = fixed_point.input_rescale or (zero + 1, zero)
        rows += [fixed_point.unit, input_gain, input_bias if offset is None else input_bias + offset]
    elif offset is not None:
        x = x + offset
    table = _build_table(rows, x.shape[2:], 2 * TILE_SIZE if x.is_cpu else 1)
    return _get_function(x.device).apply(x.contiguous(), table, config, needs_membrane)


def _get_function(device: torch.device) -> type[torch.autograd.Function]:
    if device.type == "cpu":
        return CpuNeuronFunction
    from hapqc.train.nn.gpu_neuron import GpuNeuronFunction  # only GPU builds of torch include Triton

    return GpuNeuronFunction


def _build_table(rows: list[Tensor], shape: torch.Size, min_period: int) -> Tensor:
    """Stack `rows`, which broadcast against neurons of `shape`, over a period of at least `min_period`."""
    table = torch.stack(torch.broadcast_tensors(*rows))
    table = table.reshape(len(rows), *[1] * (len(shape) + 1 - table.ndim), *table.shape[1:])
    while shape and table.shape[1] == 1 and shape[1:].numel() >= min_period:
        table, shape = table[:, 0], shape[1:]
    return table.expand(-1, *shape).reshape(len(rows), -1).float().contiguous()


@cache
def _is_gpu_kernel_correct(device: torch.device, fire: Fire, reset: Reset, is_integer: bool) -> bool:
    """Compare the kernel with stock ops, since Triton compiles it for a GPU that no test may have covered."""
    try:
        compare_with_stock_ops(device, fire, reset, is_integer)
    except Exception as error:  # also a missing Triton or C compiler
        message = f"the fused neuron kernel failed on {device}, so slower ops are used: {error!s:.200}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return False
    return True


@torch.inference_mode(False)
@torch.enable_grad()
def compare_with_stock_ops(device: torch.device, fire: Fire, reset: Reset, is_integer: bool) -> None:
    """Raise AssertionError unless `run_fused` on `device` has the results and gradients of `run_steps`."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randint(-8, 16, (4, 2, 33, 16), generator=generator).float().to(device).requires_grad_()
    ramp = torch.arange(16.0, device=device)
    parameters = NeuronParameters(0.5 + ramp % 2 / 4, 2 ** (2 + ramp % 3), v_init=ramp % 4)
    rescale = 2 ** -(ramp % 2), ramp / 8
    fixed_point = FixedPointConfig(0.1 + ramp / 64, 12, 0, 255, 0, rescale) if is_integer else None
    config = NeuronConfig(fire, reset, -1.0, None, fixed_point)
    fused, stock = (
        (spikes, membranes, torch.autograd.grad((spikes * ramp + membranes / 4).sum(), x))
        for spikes, membranes in (run_fused(x, parameters, config, True), run_steps(x, parameters, config))
    )
    torch.testing.assert_close(fused[:2], stock[:2], rtol=0, atol=0)
    torch.testing.assert_close(fused[2], stock[2], rtol=1e-3, atol=1e-3)
