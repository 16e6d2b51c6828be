"""The Triton kernels of the fused neuron. A thread runs one neuron through all steps, in float32.

The forward pass stores the membrane before the reset, from which the backward pass derives all else.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from hapqc.train.nn.dynamics import NeuronConfig, compute_limits

_BLOCK_SIZE = 512
_LEARNT_ROW_COUNT = 3  # of the table: beta, threshold and v_init


class GpuNeuronFunction(torch.autograd.Function):
    """Binary spikes have the type of `x`, float32 or bfloat16. Counts and membranes are float32."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, table: Tensor, config: NeuronConfig, needs_membrane: bool
    ) -> tuple[Tensor, Tensor]:
        ctx.set_materialize_grads(False)
        ctx.config, ctx.dtype = config, x.dtype
        spikes = torch.empty_like(x, dtype=torch.float32 if config.fire == "count" else x.dtype)
        membranes = torch.empty_like(x, dtype=torch.float32) if needs_membrane else None
        charges = torch.empty_like(x, dtype=torch.float32)
        was_above = torch.empty_like(x, dtype=torch.int8) if config.reset == "subtract_snntorch" else None
        _launch_kernel(_run_forward, config, table, charges, was_above, x, spikes, membranes)
        ctx.save_for_backward(table, charges, was_above)
        return spikes, x.new_empty(0) if membranes is None else membranes

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        table, charges, was_above = ctx.saved_tensors
        x_grad = torch.empty_like(charges, dtype=ctx.dtype)
        row_grads = (
            charges.new_empty(_LEARNT_ROW_COUNT, charges[0].numel()) if ctx.needs_input_grad[1] else None
        )
        output_grads = (None if grad is None else grad.contiguous() for grad in grads)
        _launch_kernel(_run_backward, ctx.config, table, charges, was_above, *output_grads, x_grad, row_grads)
        if row_grads is None:
            return x_grad, None, None, None
        table_grad = torch.zeros_like(table)
        table_grad[:_LEARNT_ROW_COUNT] = row_grads.unflatten(1, (-1, table.shape[1])).sum(dim=1)
        return x_grad, table_grad, None, None


def _launch_kernel(
    kernel: Any, config: NeuronConfig, table: Tensor, charges: Tensor, *tensors: Tensor | None
) -> None:
    neuron_count = charges.shape[1:].numel()
    with torch.cuda.device_of(charges):
        kernel[(triton.cdiv(neuron_count, _BLOCK_SIZE),)](
            table,
            charges,
            *tensors,
            len(charges),
            neuron_count,
            table.shape[1],
            *compute_limits(config),
            config.fire,
            config.reset,
            config.fixed_point is not None,
            _BLOCK_SIZE,
            enable_fp_fusion=False,  # rounds as the CPU does
        )


@triton.jit
def _compute_spikes(
    u: tl.tensor, threshold: tl.tensor, max_count: tl.tensor, fire: tl.constexpr
) -> tl.tensor:
    if fire == "count":
        spikes = tl.minimum(tl.maximum(tl.floor(tl.div_rn(u, threshold)), 0.0), max_count)
    elif fire == "ge":
        spikes = (u >= threshold).to(tl.float32)
    elif fire == "gt":
        spikes = (u > threshold).to(tl.float32)
    else:
        spikes = tl.full(u.shape, 0.0, tl.float32)
    return spikes


@triton.jit
def _apply_reset(
    u: tl.tensor,
    s: tl.tensor,
    previous: tl.tensor,
    threshold: tl.tensor,
    v_reset: tl.tensor,
    reset: tl.constexpr,
) -> tl.tensor:
    v = u
    if reset == "subtract":
        v = u - threshold * s
    elif reset == "subtract_snntorch":
        v = u - threshold * (s - previous)
    elif reset == "value":
        v = tl.where(s > 0, v_reset, u)
    return v


@triton.jit(do_not_specialize=["step_count"])
def _run_forward(
    table: tl.tensor,
    charges: tl.tensor,
    was_above: tl.tensor,
    x: tl.tensor,
    spikes: tl.tensor,
    membranes: tl.tensor,
    step_count: tl.tensor,
    neuron_count: tl.tensor,
    period: tl.tensor,
    v_reset: tl.tensor,
    v_min: tl.tensor,
    v_max: tl.tensor,
    max_count: tl.tensor,
    fire: tl.constexpr,
    reset: tl.constexpr,
    is_integer: tl.constexpr,
    block_size: tl.constexpr,
) -> None:
    neurons = tl.program_id(0).to(tl.int64) * block_size + tl.arange(0, block_size)
    is_valid = neurons < neuron_count
    column = table + neurons % period
    beta = tl.load(column)
    threshold = tl.load(column + period)
    v = tl.load(column + 2 * period)
    if is_integer:
        input_gain = tl.load(column + 4 * period)
        input_bias = tl.load(column + 5 * period)
    s = tl.full(v.shape, 0.0, tl.float32)
    index = neurons
    for _ in range(step_count):
        current = tl.load(x + index, is_valid, 0.0).to(tl.float32)
        u = (
            tl.ceil(beta * v) + tl.floor(current * input_gain + input_bias)
            if is_integer
            else beta * v + current
        )
        previous = s
        if reset == "subtract_snntorch":
            previous = _compute_spikes(v, threshold, max_count, fire)
            tl.store(was_above + index, previous.to(tl.int8), is_valid)
            u -= threshold * previous
        elif reset == "subtract_next":
            u -= threshold * previous
        elif reset == "zero_next":
            u = tl.where(previous > 0, 0.0, u)
        s = _compute_spikes(u, threshold, max_count, fire)
        v = tl.maximum(tl.minimum(_apply_reset(u, s, previous, threshold, v_reset, reset), v_max), v_min)
        tl.store(charges + index, u, is_valid)
        tl.store(spikes + index, s, is_valid)
        if membranes is not None:
            tl.store(membranes + index, v, is_valid)
        index += neuron_count


@triton.jit(do_not_specialize=["step_count"])
def _run_backward(
    table: tl.tensor,
    charges: tl.tensor,
    was_above: tl.tensor,
    spike_grads: tl.tensor,
    membrane_grads: tl.tensor,
    x_grad: tl.tensor,
    row_grads: tl.tensor,
    step_count: tl.tensor,
    neuron_count: tl.tensor,
    period: tl.tensor,
    v_reset: tl.tensor,
    v_min: tl.tensor,
    v_max: tl.tensor,
    max_count: tl.tensor,
    fire: tl.constexpr,
    reset: tl.constexpr,
    is_integer: tl.constexpr,
    block_size: tl.constexpr,
) -> None:
    neurons = tl.program_id(0).to(tl.int64) * block_size + tl.arange(0, block_size)
    is_valid = neurons < neuron_count
    column = table + neurons % period
    beta = tl.load(column)
    threshold = tl.load(column + period)
    du = tl.full(beta.shape, 0.0, tl.float32)
    s_carry = tl.full(beta.shape, 0.0, tl.float32)
    beta_grad = tl.full(beta.shape, 0.0, tl.float32)
    threshold_grad = tl.full(beta.shape, 0.0, tl.float32)
    unit = tl.load(column + 3 * period) if is_integer else 1.0
    input_gain = tl.load(column + 4 * period) if is_integer else 1.0
    index = neurons + (step_count - 1).to(tl.int64) * neuron_count
    u = tl.load(charges + index, is_valid, 0.0)
    for _ in range(step_count):
        has_earlier_step = is_valid & (index >= neuron_count)
        earlier_u = tl.load(charges + index - neuron_count, has_earlier_step, 0.0)
        if reset == "subtract_snntorch":
            previous = tl.load(was_above + index, is_valid, 0).to(tl.float32)
        else:
            previous = tl.where(has_earlier_step, _compute_spikes(earlier_u, threshold, max_count, fire), 0.0)
        s = _compute_spikes(u, threshold, max_count, fire)
        v = tl.maximum(tl.minimum(_apply_reset(u, s, previous, threshold, v_reset, reset), v_max), v_min)
        beta_grad += du * v
        du *= beta
        ds = s_carry
        if membrane_grads is not None:
            du += tl.load(membrane_grads + index, is_valid, 0.0)
        if spike_grads is not None:
            ds += tl.load(spike_grads + index, is_valid, 0.0).to(tl.float32)
        du = tl.where((v > v_min) & (v < v_max), du, 0.0)
        if reset == "subtract":
            threshold_grad -= du * s
            if fire == "count":
                ds -= du * threshold
        elif reset == "subtract_snntorch":
            threshold_grad -= du * (s - previous)
        elif reset == "value":
            du = tl.where(s > 0, 0.0, du)
        if fire == "count":
            angle = 3.141592653589793 * tl.minimum(u / threshold - 1, 0.0)
            slope = ds / ((1 + angle * angle) * threshold)
            du += slope
            threshold_grad -= slope * u / threshold
        elif fire != "none":
            angle = 3.141592653589793 * (u - threshold) * unit
            slope = ds * unit / (1 + angle * angle)
            du += slope
            threshold_grad -= slope
        if reset == "subtract_next":
            threshold_grad -= du * previous
            if fire == "count":
                s_carry = -du * threshold
        elif reset == "subtract_snntorch":
            threshold_grad -= du * previous
        elif reset == "zero_next":
            du = tl.where(previous > 0, 0.0, du)
        tl.store(x_grad + index, du * input_gain, is_valid)
        u = earlier_u
        index -= neuron_count
    if row_grads is not None:
        row = row_grads + neurons
        tl.store(row, beta_grad + du * tl.load(column + 2 * period), is_valid)
        tl.store(row + neuron_count, threshold_grad, is_valid)
        tl.store(row + neuron_count + neuron_count, du * beta, is_valid)
