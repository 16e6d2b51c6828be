"""Adam with a peak rate per filter, a linear warm-up and a cosine decay."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from hapqc.options import Training
from hapqc.train.network import Network

_RELATIVE_RATE, _RELATIVE_RATE_FROM_SCRATCH = 0.02, 0.15
_WARM_UP_FRACTION = 0.1  # of all updates
_MOMENT_NAMES = ("exp_avg", "exp_avg_sq")  # they are checkpoint keys, as is "step"
_ADAM_OPTIONS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.99,
    "eps": 1e-8,
    "weight_decay": 0,
    "fused": True,
    "amsgrad": False,
    "maximize": False,
}


class Optimiser:
    """Adam runs at the highest rate, which is one kernel. Each update is then scaled down.

    It is torch's function, since the class takes seconds to import the compiler.
    """

    def __init__(self, network: Network, training: Training, update_count: int) -> None:
        relative_rate = training.relative_rate or (
            _RELATIVE_RATE_FROM_SCRATCH if training.from_scratch else _RELATIVE_RATE
        )
        self._parameters, magnitudes = zip(*network.list_parameter_magnitudes(), strict=True)
        rates = [
            x.new_tensor(training.learning_rate) if training.learning_rate else relative_rate * x
            for x in magnitudes
        ]
        self._peak_rate, self._update_count = max(rate.max().item() for rate in rates), update_count
        self._rate_factors = [rate / self._peak_rate for rate in rates]
        self._previous_values = [torch.empty_like(x) for x in self._parameters]
        self.states: dict[int, dict[str, Tensor]] = {}  # by the index of each parameter that had a gradient

    def load_states(self, states: Mapping[int, Mapping[str, Tensor]]) -> None:
        self.states = {
            index: {name: x.to(self._parameters[index]) for name, x in state.items()}
            for index, state in states.items()
        }

    @torch.no_grad()
    def apply_gradients(self, update: int) -> None:
        """Make the update with the index `update`, and clear the gradients."""
        rate = self._peak_rate * min(
            (update + 1) / (_WARM_UP_FRACTION * self._update_count + 1),
            0.5 + 0.5 * math.cos(math.pi * update / self._update_count),
        )
        gradients = {index: x.grad for index, x in enumerate(self._parameters) if x.grad is not None}
        for index in gradients.keys() - self.states.keys():
            x = self._parameters[index]
            self.states[index] = {"step": x.new_zeros(())} | {
                name: torch.zeros_like(x) for name in _MOMENT_NAMES
            }
        means, squares, steps = (
            [self.states[index][name] for index in gradients] for name in (*_MOMENT_NAMES, "step")
        )
        parameters = [self._parameters[index] for index in gradients]
        torch._foreach_copy_(self._previous_values, self._parameters)
        adam(parameters, list(gradients.values()), means, squares, [], steps, lr=rate, **_ADAM_OPTIONS)
        for x, previous, factor in zip(
            self._parameters, self._previous_values, self._rate_factors, strict=True
        ):
            torch.lerp(previous, x, factor, out=x)
            x.grad = None
