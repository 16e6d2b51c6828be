"""The trainable threshold and decays of one Neuron."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from hapqc import ir
from hapqc.frontends.thresholds import INFINITE_THRESHOLD
from hapqc.train.nn.dynamics import apply_straight_through


class LearntNeuron(nn.Module):
    """Learns a factor on the threshold and on each leak, which is 1 - decay.

    Each keeps its shape and sign, and a leak of zero stays zero, so the hardware keeps its structure.
    """

    def __init__(self, op: ir.Neuron) -> None:
        super().__init__()
        self.op, self.log_factors = op, nn.ParameterDict()
        names = [name for name in ("beta", "alpha") if vars(op)[name] is not None]
        names += ["adaptation_decay"] * op.modes.is_adaptive
        if op.fire != "none" and not op.modes.levels and op.threshold.max() < INFINITE_THRESHOLD:
            names.append("threshold")
        for name in names:
            initial = torch.tensor(vars(op)[name], dtype=torch.float32)
            self.register_buffer(name, initial, persistent=False)
            self.log_factors[name] = nn.Parameter(torch.zeros_like(initial))

    def compute_values(self) -> dict[str, Tensor]:
        """Return the current [C, H, W] value of each learnt field of the op."""
        values = {}
        for name, log_factor in self.log_factors.items():
            initial, change = self.get_buffer(name), log_factor.expm1()
            values[name] = (
                initial + initial * change
                if name == "threshold"
                else apply_straight_through(torch.relu, initial - (1 - initial) * change)
            )
        return values

    def to_op(self) -> ir.Op:
        arrays: dict[str, Any] = {name: x.detach().cpu().numpy() for name, x in self.compute_values().items()}
        return replace(self.op, **arrays)
