"""Spiking layers for torch. They take complete sequences, [T, B, ...], and keep no state between calls."""

from typing import Any, get_args

import torch
from torch import Tensor, nn

from hapqc.frontends.thresholds import INFINITE_THRESHOLD
from hapqc.ir import Fire, Reset
from hapqc.ir.ops.neuron_modes import MODE_NAMES, NeuronModes, parse_modes
from hapqc.support.errors import Problem
from hapqc.train.nn.dynamics import NeuronConfig, NeuronParameters, run_steps
from hapqc.train.nn.export_markers import (
    NeuronCall,
    current_trace,
    fold_time,
    get_static_shape,
    is_tracing,
    unfold_time,
)
from hapqc.train.nn.fused import has_fused_kernel, run_fused

ParameterValue = float | Tensor
_DECAYS = ("beta", "alpha", "adaptation_decay")


class LIF(nn.Module):
    """The neuron of the ONNX op `hapqc::LIF`.

    Parameters broadcast against one step, so a per-channel parameter has the shape [C, 1, 1]. It returns
    the spikes; with `membrane`, spikes and stored membranes; with fire "none", only the membranes.
    `modes` are the fields of `NeuronModes`; with adaptation parameters, `adapts` defaults to "current".
    """

    beta: Tensor
    threshold: Tensor

    def __init__(
        self,
        beta: ParameterValue = 0.5,
        threshold: ParameterValue = 1.0,
        *,
        fire: Fire = "ge",
        reset: Reset = "subtract_next",
        alpha: ParameterValue | None = None,
        gain: ParameterValue | None = None,
        offset: ParameterValue | None = None,
        v_init: ParameterValue | None = None,
        v_reset: float = 0.0,
        v_min: float | None = None,
        adaptation_decay: ParameterValue | None = None,
        coupling: ParameterValue | None = None,
        adaptation_jump: ParameterValue | None = None,
        adaptation_init: ParameterValue | None = None,
        learn_beta: bool = False,
        learn_threshold: bool = False,
        learn_adaptation: bool = False,
        membrane: bool = False,
        **modes: Any,
    ) -> None:
        super().__init__()
        for name, mode, choices in (("fire", fire, get_args(Fire)), ("reset", reset, get_args(Reset))):
            if mode not in choices:
                raise ValueError(f"{name} is {mode!r}; it must be one of {', '.join(choices)}")
        if (fire, reset) == ("count", "subtract_snntorch"):
            raise ValueError('reset "subtract_snntorch" does not support fire "count"; use reset "subtract"')
        adaptation = (adaptation_decay, coupling, adaptation_jump, adaptation_init)
        parsed_modes = _parse_layer_modes(modes, any(x is not None for x in adaptation))
        alpha = 0.0 if alpha is None and parsed_modes.delays_input else alpha
        parsed_modes.validate_combination(fire, reset, alpha is not None)
        self.config = NeuronConfig(fire, reset, float(v_reset), v_min, modes=parsed_modes)
        self.membrane = membrane
        is_learnt = {"beta": learn_beta, "threshold": learn_threshold}
        is_learnt |= dict.fromkeys(("adaptation_decay", "coupling", "adaptation_jump"), learn_adaptation)
        for name, value in zip(
            NeuronParameters._fields, (beta, threshold, alpha, gain, offset, v_init, *adaptation), strict=True
        ):
            tensor = None if value is None else torch.as_tensor(value, dtype=torch.float32).detach().clone()
            if tensor is not None and name in _DECAYS and not ((tensor >= 0) & (tensor <= 1)).all():
                raise ValueError(f"{name} is a decay factor and must be in [0, 1], got {value}")
            if tensor is not None and name == "threshold":
                tensor = tensor.clamp(max=INFINITE_THRESHOLD)
            if tensor is not None and is_learnt.get(name):
                self.register_parameter(name, nn.Parameter(tensor))
            else:
                self.register_buffer(name, tensor)

    def get_neuron_parameters(self) -> NeuronParameters:
        parameters = NeuronParameters(*(getattr(self, name) for name in NeuronParameters._fields))
        learnt = {name: x for name in _DECAYS if isinstance(x := getattr(self, name), nn.Parameter)}
        return parameters._replace(**{name: _clamp_decay(x) for name, x in learnt.items()})

    def run_sequence(self, x: Tensor) -> tuple[Tensor, Tensor]:
        needs_membrane = self.membrane or self.config.fire == "none"
        return run_neuron(x, self.get_neuron_parameters(), self.config, needs_membrane)

    def forward(self, x: Tensor) -> Any:
        spikes, membranes = self.run_sequence(x)
        if self.config.fire == "none":
            return membranes
        return (spikes, membranes) if self.membrane else spikes

    def extra_repr(self) -> str:
        return f"fire={self.config.fire}, reset={self.config.reset}"


def _clamp_decay(decay: Tensor) -> Tensor:
    """Clamp `decay` to 0..1, straight through, so that an out-of-range value still receives a gradient."""
    clamped = decay.detach().clamp(0, 1)
    return clamped + (decay - decay.detach()) if torch.is_grad_enabled() else clamped


def _parse_layer_modes(values: dict[str, Any], has_adaptation: bool) -> NeuronModes:
    """Return the modes in the keyword arguments `values` of LIF. Raise TypeError or ValueError if invalid."""
    if unknown := values.keys() - set(MODE_NAMES):
        raise TypeError(f"LIF has no parameter {min(unknown)!r}; its modes are {', '.join(MODE_NAMES)}")
    levels = torch.as_tensor(values.get("levels", ()), dtype=torch.float32).tolist()
    problems: list[Problem] = []
    modes = parse_modes(
        {"adapts": "current" if has_adaptation else "none", **values, "levels": levels}, problems
    )
    if problems:
        raise ValueError(f"{problems[0].place} {problems[0].message}")
    if has_adaptation and not modes.is_adaptive:
        raise ValueError('adapts is "none", but adaptation parameters are given; omit either')
    return modes


class SelfFeedback(nn.Module):
    """Feeds each neuron's spikes back to that neuron only. `weight` broadcasts against one step."""

    def __init__(self, weight: ParameterValue) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.as_tensor(weight, dtype=torch.float32).detach().clone())

    def forward(self, spikes: Tensor) -> Tensor:
        return spikes * self.weight


class RecurrentLIF(LIF):
    """A LIF that adds `feedback(spikes of the previous step)` to its input. It is exported as a Scan."""

    def __init__(
        self, feedback: nn.Linear | nn.Conv2d | SelfFeedback, *values: ParameterValue, **options: Any
    ) -> None:
        super().__init__(*values, **options)
        self.feedback = feedback

    def run_sequence(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return run_neuron(x, self.get_neuron_parameters(), self.config, True, self.feedback)


class EachStep(nn.Sequential):
    """Applies stateless layers to every step of [T, B, ...]."""

    def forward(self, x: Tensor) -> Tensor:
        return unfold_time(super().forward(fold_time(x)), get_static_shape(x)[0])


def run_neuron(
    x: Tensor,
    parameters: NeuronParameters,
    config: NeuronConfig,
    needs_membrane: bool,
    feedback: nn.Module | None = None,
) -> tuple[Tensor, Tensor]:
    """Return spikes and membranes for `x`, fused if possible. Membranes may be empty unless requested."""
    x = x if x.is_floating_point() else x.float()
    if trace := current_trace.get():
        if trace.on_neuron:
            trace.on_neuron(x)
        call = NeuronCall(parameters, config, feedback, get_static_shape(x)[2:])
        if not trace.unroll and (placeholder := trace.defer_node(x, call)):
            return placeholder
    if feedback is None and not is_tracing() and has_fused_kernel(x, config):
        return run_fused(x, parameters, config, needs_membrane)
    return run_steps(x, parameters, config, feedback)
