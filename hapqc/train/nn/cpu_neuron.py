"""The Numba kernel of the fused neuron, for float32 on the CPU.

Only the input is kept for the backward pass, which recomputes one cache-sized tile of neurons at a time.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
import numpy as np
import torch
from numba.core.cgutils import alloca_once
from numba.extending import intrinsic
from torch import Tensor

from hapqc.ir import Array, Fire, Reset
from hapqc.jit.float_vectors import prefetch_range
from hapqc.jit.kernels import compile_kernel
from hapqc.train.buffers import acquire_buffer
from hapqc.train.nn.dynamics import NeuronConfig, compute_limits

TILE_SIZE = 256
_ZERO, _ONE, _PI = np.float32(0), np.float32(1), np.float32(np.pi)
_EMPTY = np.empty((0, 1, 1), np.float32)
_compile = partial(compile_kernel, nogil=True, error_model="numpy")


class CpuNeuronFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, table: Tensor, config: NeuronConfig, needs_membrane: bool
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, table)
        ctx.set_materialize_grads(False)
        ctx.kernel = _build_kernel(config.fire, config.reset, config.fixed_point is not None)
        ctx.limits = np.array(compute_limits(config), np.float32)
        spikes, membranes = acquire_buffer(*x.shape), acquire_buffer(*(x.shape if needs_membrane else (0, 0)))
        flatten = partial(_flatten_neurons, period=table.shape[1])
        results = flatten(spikes), flatten(membranes), _EMPTY, _EMPTY[:, 0]
        ctx.kernel(flatten(x), table.detach().numpy(), *ctx.limits, *results)
        return torch.from_numpy(spikes), torch.from_numpy(membranes)

    @staticmethod
    def backward(ctx: Any, spikes: Tensor | None, membranes: Tensor | None) -> tuple[Tensor | None, ...]:
        x, table = ctx.saved_tensors
        x_grad = acquire_buffer(*x.shape)
        table_grad = np.zeros(table.shape, np.float32) if ctx.needs_input_grad[1] else _EMPTY[:, 0]
        flatten = partial(_flatten_neurons, period=table.shape[1])
        grads = flatten(spikes), flatten(membranes), flatten(x_grad), table_grad
        ctx.kernel(flatten(x), table.detach().numpy(), *ctx.limits, *grads)
        return torch.from_numpy(x_grad), torch.from_numpy(table_grad) if table_grad.size else None, None, None


def _flatten_neurons(values: Tensor | Array | None, period: int) -> Array:
    """Reshape `values` to [T, n, period]; return an empty array if they are None or empty."""
    if isinstance(values, Tensor):
        values = values.detach().contiguous().numpy()
    return _EMPTY if values is None or not values.size else values.reshape(len(values), -1, period)


@cache
def _build_kernel(fire: Fire, reset: Reset, is_integer: bool) -> Callable[..., None]:
    """Build a kernel specialised for the arguments, so that its inner loops are branch-free and vectorise."""
    fires, is_count, is_strict = fire != "none", fire == "count", fire == "gt"
    subtracts_next, subtracts_both = reset == "subtract_next", reset == "subtract_snntorch"
    subtracts, zeroes_next, sets_value = reset == "subtract", reset == "zero_next", reset == "value"

    @_compile
    def run_kernel(
        x: Array,
        table: Array,
        v_reset: np.float32,
        v_min: np.float32,
        v_max: np.float32,
        max_count: np.float32,
        spikes: Array,
        membranes: Array,
        x_grad: Array,
        table_grad: Array,
    ) -> None:
        """Fill `spikes` and `membranes`; or, if `x_grad` is not empty, read them as gradients and fill it."""

        def compute_spikes(u: Any, threshold: Any) -> Any:
            if not fires:
                return _ZERO
            if is_count:
                count = max(np.floor(u / threshold), _ZERO)
                return min(count, max_count) if is_integer else count
            return _ONE if (u > threshold if is_strict else u >= threshold) else _ZERO

        step_count, sample_count, neuron_count = x.shape
        u_history, v_history = np.empty(
            (2, step_count + 1, TILE_SIZE), np.float32
        )  # row 0 is the state before the first step
        u_history[0], zeros = -np.inf, np.zeros(TILE_SIZE, np.float32)
        u_new, s_new, v_new = _allocate_tile(), _allocate_tile(), _allocate_tile()
        v_carry = _allocate_tile()
        s_carry = _allocate_tile()
        x_tile_grad = _allocate_tile()
        threshold_tile_grad = _allocate_tile()
        for start in range(0, neuron_count, TILE_SIZE):
            stop = min(start + TILE_SIZE, neuron_count)
            width = stop - start
            betas, thresholds, units = table[0, start:stop], table[1, start:stop], table[-3, start:stop]
            input_gains, input_biases = table[-2, start:stop], table[-1, start:stop]
            _copy_array(v_history[0, :width], table[2, start:stop])
            for sample in range(sample_count):
                for n in range(width):
                    v_new[n], s_new[n], v_carry[n], s_carry[n] = v_history[0, n], 0, 0, 0
                for t in range(step_count):
                    current = x[t, sample, start:stop]
                    prefetch_index = (t * sample_count + sample + 1) * neuron_count + start
                    prefetch_range(x, prefetch_index, prefetch_index + width)
                    if not x_grad.size:
                        prefetch_range(spikes, prefetch_index, prefetch_index + width)
                    for n in range(width):
                        threshold, u = thresholds[n], betas[n] * v_new[n]
                        if is_integer:
                            u = np.ceil(u) + np.floor(current[n] * input_gains[n] + input_biases[n])
                        else:
                            u += current[n]
                        previous_spikes = compute_spikes(v_new[n], threshold) if subtracts_both else s_new[n]
                        if subtracts_next or subtracts_both:
                            u -= threshold * previous_spikes
                        elif zeroes_next:
                            u = _ZERO if previous_spikes > 0 else u
                        s, v = compute_spikes(u, threshold), u
                        if subtracts or subtracts_both:
                            v -= threshold * (s - previous_spikes if subtracts_both else s)
                        elif sets_value:
                            v = v_reset if s > 0 else u
                        v = min(v, v_max) if is_integer else v
                        u_new[n], s_new[n], v_new[n] = u, s, max(v, v_min)
                    if x_grad.size:
                        for n in range(width):
                            u_history[t + 1, n], v_history[t + 1, n] = u_new[n], v_new[n]
                        continue
                    _copy_array(spikes[t, sample, start:stop], s_new)
                    if membranes.size:
                        _copy_array(membranes[t, sample, start:stop], v_new)
                for t in range(step_count - 1 if x_grad.size else -1, -1, -1):
                    prefetch_index = (t * sample_count + sample + 1) * neuron_count + start
                    prefetch_range(spikes, prefetch_index, prefetch_index + min(width, spikes.size))
                    prefetch_range(x_grad, prefetch_index, prefetch_index + width)
                    s_grad = spikes[t, sample, start:stop] if spikes.size else zeros
                    v_grad = membranes[t, sample, start:stop] if membranes.size else zeros
                    for n in range(width):
                        threshold, u, v = thresholds[n], u_history[t + 1, n], v_history[t + 1, n]
                        s = compute_spikes(u, threshold)
                        previous_spikes = compute_spikes(
                            v_history[t, n] if subtracts_both else u_history[t, n], threshold
                        )
                        du, ds, dthreshold = v_carry[n] + v_grad[n], s_grad[n] + s_carry[n], _ZERO
                        du = du if v > v_min and (v < v_max or not is_integer) else _ZERO
                        if subtracts or subtracts_both:
                            dthreshold -= du * (s - previous_spikes if subtracts_both else s)
                            ds -= du * threshold if is_count else _ZERO
                        elif sets_value:
                            du = _ZERO if s > 0 else du
                        if fires:
                            margin = min(u / threshold - _ONE, _ZERO) if is_count else u - threshold
                            unit = units[n] if is_integer and not is_count else _ONE
                            angle = _PI * margin * unit
                            slope = ds * unit / (_ONE + angle * angle)
                            du += slope / threshold if is_count else slope
                            dthreshold -= slope * u / (threshold * threshold) if is_count else slope
                        if subtracts_next or subtracts_both:
                            dthreshold -= du * previous_spikes
                            s_carry[n] = -du * threshold if is_count else _ZERO
                        elif zeroes_next:
                            du = _ZERO if previous_spikes > 0 else du
                        x_tile_grad[n], v_carry[n], threshold_tile_grad[n] = du, du * betas[n], dthreshold
                    step_grad = x_grad[t, sample, start:stop]
                    for n in range(width):
                        step_grad[n] = x_tile_grad[n] * input_gains[n] if is_integer else x_tile_grad[n]
                    if table_grad.size:
                        beta_grad, threshold_grad = table_grad[0, start:stop], table_grad[1, start:stop]
                        for n in range(width):
                            beta_grad[n] += x_tile_grad[n] * v_history[t, n]
                            threshold_grad[n] += threshold_tile_grad[n]
                for n in range(width if table_grad.size else 0):
                    table_grad[2, start + n] += v_carry[n]

    return run_kernel


@numba.njit(inline="always")
def _copy_array(target: Array, source: Array) -> None:
    for n in range(len(target)):  # unlike a slice assignment, this vectorises
        target[n] = source[n]


def _define_stack_array(typing: Any) -> Any:
    """Define a stack array of one tile. It cannot alias, so LLVM vectorises loops that write only to it."""

    def generate_code(context: Any, builder: Any, *_: Any) -> Any:
        return alloca_once(builder, context.get_data_type(numba.float32), size=TILE_SIZE)

    return numba.types.CPointer(numba.float32)(), generate_code


_allocate_tile: Any = intrinsic(_define_stack_array)
