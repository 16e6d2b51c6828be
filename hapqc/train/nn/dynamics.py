"""The neuron of `hapqc.ir.Neuron` in stock torch ops, one step at a time.

Gradients: a spike has the arctangent surrogate, and a count has slope 1 / threshold once it fires.
The reset passes no gradient to the spike, except where counts are subtracted: without that, every input
would receive the gradient of all later spikes. A count at its limit passes none, and levels are
straight-through within their range.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from hapqc.ir import Fire, Reset
from hapqc.ir.ops.neuron_modes import PLAIN, NeuronModes


class FixedPointConfig(NamedTuple):
    """Selects the arithmetic of `hapqc.ir.FixedNeuron`: decays round up and stored values saturate."""

    unit: Tensor  # the real value of 1, which keeps the surrogate as wide as it is in float
    bits: int
    current_bits: int = 0
    max_count: int = 1
    adaptation_bits: int = 0
    input_rescale: tuple[Tensor, Tensor] | None = None  # the current is floor(x * first + second)


class NeuronConfig(NamedTuple):
    fire: Fire = "ge"
    reset: Reset = "subtract_next"
    v_reset: float | Tensor = 0.0
    v_min: float | Tensor | None = None
    fixed_point: FixedPointConfig | None = None
    modes: NeuronModes = PLAIN


class NeuronParameters(NamedTuple):
    """The LIF op's inputs after x. Each broadcasts against one step; None omits it."""

    beta: Tensor
    threshold: Tensor
    alpha: Tensor | None = None
    gain: Tensor | None = None
    offset: Tensor | None = None
    v_init: Tensor | None = None
    adaptation_decay: Tensor | None = None
    coupling: Tensor | None = None
    adaptation_jump: Tensor | None = None
    adaptation_init: Tensor | None = None


class NeuronState(NamedTuple):
    """The values after a step, named as in `hapqc.ir.ops.neuron`."""

    s: Tensor
    v: Tensor
    i: Tensor
    w: Tensor
    refractory_count: Tensor

    @classmethod
    def from_initial_values(cls, template: Tensor, parameters: NeuronParameters) -> NeuronState:
        zeros = torch.zeros_like(template)
        v, w = (zeros if x is None else zeros + x for x in (parameters.v_init, parameters.adaptation_init))
        return cls(zeros, v, zeros, w, zeros)


def compute_limits(config: NeuronConfig) -> tuple[float, float, float, float]:
    """Return the reset value, the min and max stored membrane, and the max count of a scalar `config`."""
    fixed_point = config.fixed_point
    max_magnitude, max_count = (
        (2.0 ** (fixed_point.bits - 1), fixed_point.max_count) if fixed_point else (math.inf, math.inf)
    )
    v_min = -max_magnitude if config.v_min is None else max(float(config.v_min), -max_magnitude)
    return float(config.v_reset), v_min, max_magnitude - 1, float(max_count)


def run_steps(
    x: Tensor,
    parameters: NeuronParameters,
    config: NeuronConfig,
    feedback: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Return spikes and stored membranes for `x` of [T, B, ...]. `feedback` maps spikes to a current."""
    currents = x.unbind(0)
    state = NeuronState.from_initial_values(currents[0], parameters)
    spikes, membranes = [], []
    for current in currents:
        state = run_step(
            current if feedback is None else current + feedback(state.s), state, parameters, config
        )
        spikes.append(state.s)
        membranes.append(state.v)
    return torch.stack(spikes), torch.stack(membranes)


def run_step(
    current: Tensor, state: NeuronState, parameters: NeuronParameters, config: NeuronConfig
) -> NeuronState:
    beta, threshold, alpha, gain, offset, *_ = parameters
    (_, v, i, w, refractory_count), fixed_point, modes = state, config.fixed_point, config.modes
    if fixed_point and fixed_point.input_rescale:
        input_gain, input_bias = fixed_point.input_rescale
        current = apply_straight_through(torch.floor, torch.addcmul(input_bias, current, input_gain))
    if alpha is not None:
        i = _apply_decay(alpha, i, fixed_point) + current
        i = _saturate_to_bits(i, fixed_point.current_bits) if fixed_point else i
        current = state.i if modes.delays_input else i
        i = torch.where(state.s > 0, 0.0, i) if modes.resets_synapse else i
    u = _apply_decay(beta, v, fixed_point) + (current if gain is None else gain * current)
    if offset is not None:
        u = u + offset
    compared = threshold
    if modes.is_adaptive:
        w, adaptation = _update_adaptation(state, parameters, fixed_point)
        u, compared = (
            (u - adaptation, threshold) if modes.adapts == "current" else (u, threshold + adaptation)
        )
    s, v = _apply_threshold_and_reset(
        u, state, compared, compared if modes.adapts == "threshold" else threshold, config
    )
    if modes.refractory_steps:
        v = torch.where(refractory_count > 0, state.v, v) if modes.holds_membrane else v
        refractory_count = torch.where(s > 0, modes.refractory_steps, (refractory_count - 1).clamp(min=0))
    return NeuronState(
        s, _saturate_to_bits(v, fixed_point.bits) if fixed_point else v, i, w, refractory_count
    )


def _apply_decay(factor: Tensor, x: Tensor, fixed_point: FixedPointConfig | None) -> Tensor:
    return apply_straight_through(torch.ceil, factor * x) if fixed_point else factor * x


def _update_adaptation(
    state: NeuronState, parameters: NeuronParameters, fixed_point: FixedPointConfig | None
) -> tuple[Tensor, Tensor]:
    """Return the next adaptation as it is stored, and on the membrane's scale."""
    decay, coupling, jump = parameters.adaptation_decay, parameters.coupling, parameters.adaptation_jump
    w = torch.zeros_like(state.w) if decay is None else _apply_decay(decay, state.w, fixed_point)
    if coupling is not None:
        w = w + (
            apply_straight_through(torch.floor, coupling * state.v) if fixed_point else coupling * state.v
        )
    if jump is not None:
        w = w + jump * state.s
    if not fixed_point:
        return w, w
    w = _saturate_to_bits(w, fixed_point.bits + fixed_point.adaptation_bits)
    return w, apply_straight_through(torch.floor, w / 2**fixed_point.adaptation_bits)


def _round_to_levels(u: Tensor, levels: tuple[float, ...]) -> Tensor:
    table = torch.tensor(levels, dtype=u.dtype, device=u.device)

    def find_nearest(x: Tensor) -> Tensor:
        index = torch.bucketize(x.contiguous(), table).clamp(1, len(levels) - 1)
        lower, upper = table[index - 1], table[index]
        return torch.where(upper - x < x - lower, upper, lower)

    return apply_straight_through(find_nearest, u.clamp(levels[0], levels[-1]))


def apply_straight_through(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return `function(x)` with the gradient of `x` (a straight-through estimator)."""
    return function(x.detach()) + (x - x.detach()) if x.requires_grad else function(x)


def _saturate_to_bits(x: Tensor, bits: int) -> Tensor:
    return x.clamp(-(2.0 ** (bits - 1)), 2.0 ** (bits - 1) - 1)


def _apply_threshold_and_reset(
    u: Tensor, state: NeuronState, threshold: Tensor, subtracted: Tensor, config: NeuronConfig
) -> tuple[Tensor, Tensor]:
    """Return the spikes and stored membrane. A subtractive reset takes `subtracted` per spike."""
    s, v, modes = state.s, state.v, config.modes

    def compute_reset_amount(spikes: Tensor) -> Tensor:
        return subtracted * (spikes if config.fire == "count" else spikes.detach())

    if config.reset == "subtract_next":
        u = u - compute_reset_amount(s)
    elif config.reset == "zero_next":
        u = torch.where(s > 0, 0.0, u)
    elif config.reset == "subtract_snntorch":
        was_above = emit_spikes(v, threshold, config.fire, config.fixed_point)
        u = u - compute_reset_amount(was_above)
    u = _round_to_levels(u, modes.levels) if modes.levels else u
    s = emit_spikes(u, threshold, config.fire, config.fixed_point, modes)
    s = torch.where(state.refractory_count > 0, 0.0, s) if modes.refractory_steps else s
    if config.reset == "subtract":
        v = u - compute_reset_amount(s)
    elif config.reset == "subtract_snntorch":
        v = u - compute_reset_amount(s - was_above)
    else:
        v = torch.where(s > 0, config.v_reset, u) if config.reset == "value" else u
    return s, v if config.v_min is None else v.clamp(min=config.v_min)


def emit_spikes(
    u: Tensor,
    threshold: Tensor,
    fire: Fire,
    fixed_point: FixedPointConfig | None = None,
    modes: NeuronModes = PLAIN,
) -> Tensor:
    if fire == "none":
        return torch.zeros_like(u)
    if fire == "count":
        limits = [n for n in (modes.count_limit, fixed_point and fixed_point.max_count) if n]
        round_count = torch.round if modes.rounding == "nearest" else torch.floor
        spikes = round_count(u / threshold).clamp(0, min(limits, default=None))
    else:
        spikes = (u >= threshold if fire == "ge" else u > threshold).to(u.dtype)
    if not torch.is_grad_enabled():
        return spikes
    first_count = 0.5 if modes.rounding == "nearest" else 1  # the membrane that fires once, in thresholds
    margin = u / threshold - first_count if fire == "count" else u - threshold
    if fixed_point and fire != "count":
        margin = margin * fixed_point.unit
    surrogate = torch.atan(math.pi * margin) / math.pi
    if fire == "count":
        surrogate = torch.where(margin > 0, margin, surrogate)
        surrogate = surrogate.clamp(max=modes.count_limit - 0.5) if modes.count_limit else surrogate
    return spikes.detach() + (surrogate - surrogate.detach())
