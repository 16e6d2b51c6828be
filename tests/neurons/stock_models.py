"""Neurons as papers write them: each is a step function on a dictionary of states that start at 0."""

from collections import defaultdict

import torch
from torch import nn

SIZE = 6
DECAY, SLOW_DECAY = torch.linspace(0.6, 0.9, SIZE), torch.linspace(0.97, 0.85, SIZE)


def fire(margin):
    return (margin > 0).float()


def step_adlif(x, state, threshold=1.0):
    state["w"] = SLOW_DECAY * state["w"] + torch.linspace(-0.1, 0.9, SIZE) * state["u"] + DECAY * state["s"]
    state["u"] = DECAY * (state["u"] - state["s"]) + (1 - DECAY) * (4 * x - state["w"])
    state["s"] = fire(state["u"] - threshold)
    return state["s"]


def step_symplectic_adlif(x, state):
    u = DECAY * state["u"] + x - state["w"]
    s = fire(u - 1)
    state["u"] = u * (1 - s)
    state["w"] = SLOW_DECAY * state["w"] + 0.1 * state["u"] + 0.3 * s
    return s


def step_scaled_lsnn(x, state):
    state["b"] = SLOW_DECAY * state["b"] + (1 - SLOW_DECAY) * state["s"]
    threshold = 0.6 + 1.8 * state["b"]
    state["u"] = DECAY * state["u"] + x - threshold * state["s"]
    state["s"] = fire((state["u"] - threshold) / threshold)
    return state["s"]


def step_alif_with_base_reset(x, state):
    state["a"] = 0.95 * state["a"] + state["s"]
    state["u"] = DECAY * state["u"] + x - 0.8 * state["s"]
    state["s"] = (state["u"] >= 0.8 + 0.3 * state["a"]).float()
    return state["s"]


def step_clamped_refractory(x, state):
    u = torch.where(state["count"] > 0, 0.0, DECAY * state["u"] + x)
    s = fire(u - 1)
    state["u"], state["count"] = u * (1 - s), torch.where(s > 0, 3.0, (state["count"] - 1).clamp(min=0))
    return s


def step_gated_refractory(x, state):
    state["u"] = DECAY * state["u"] + x - state["s"]
    state["s"] = fire(state["u"] - 1) * (1 - state["s"])
    return state["s"]


def step_late_input(x, state):
    u = DECAY * state["u"] + state["i"]
    s = fire(u - 1)
    state["u"], state["i"] = u * (1 - s), 0.5 * state["i"] + x
    return s


def step_normalised_count(x, state):
    u = 0.25 * state["u"] + x
    count = torch.round(u / 0.5).clamp(0, 3)
    state["u"] = u - 0.5 * count
    return count / 3


def step_half_up_count(x, state):
    u = 0.5 * state["u"] + x
    count = torch.floor(u.clamp(0, 4) + 0.5)
    state["u"] = u - count
    return count


def step_izhikevich(x, state):
    u = state["u"] + 0.2 * state["u"] * state["u"] - state["w"] + x
    s = fire(u - 1)
    state["u"], state["w"] = u * (1 - s), 0.9 * state["w"] + 0.05 * u + 0.2 * s
    return s


class SteppedNetwork(nn.Module):
    """Two layers of `step`, the first with feedback if `is_recurrent`, and a `readout` of the last."""

    def __init__(self, step, is_recurrent=False, readout="spikes"):
        super().__init__()
        torch.manual_seed(0)
        self.step, self.readout = step, readout
        self.layers = nn.ModuleList(nn.Linear(SIZE, SIZE) for _ in range(3))
        self.feedback = nn.Linear(SIZE, SIZE, bias=False) if is_recurrent else None
        for layer in self.layers:
            nn.init.uniform_(layer.weight, -0.4, 0.9)

    def forward(self, frames):
        zeros = torch.zeros_like(frames[0])
        first_state, second_state = (defaultdict(lambda: zeros) for _ in range(2))
        hidden, total, outputs = zeros, zeros, []
        for frame in frames:
            current = self.layers[0](frame)
            hidden = self.step(current + self.feedback(hidden) if self.feedback else current, first_state)
            y = self.step(self.layers[1](hidden), second_state)
            if self.readout != "spikes":
                y = total = (1 if self.readout == "sum" else 0.8) * total + self.layers[2](y)
            outputs.append(y)
        return total if self.readout in ("sum", "last") else torch.stack(outputs)


def generate_frames(step_count=10, batch_size=3, size=SIZE):
    return (
        torch.rand(step_count, batch_size, size, generator=torch.Generator().manual_seed(1)) < 0.5
    ).float()
