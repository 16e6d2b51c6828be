"""ARSNN as static ops: one copy of its layers per slice, so that a frame streams through without state."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hapqc import ir
from hapqc.ir import Array, to_parameter


class Layer(NamedTuple):
    """A convolution of stride 1 that keeps the size of the map."""

    weight: Array
    bias: Array


@dataclass(frozen=True, eq=False)
class Arsnn:
    """u = sigmoid(gate) * v + current; the result sums u up to and including the first spike.

    Both branches are one layer, or two with a ReLU between them. Their sum is the gate, then the current.
    """

    input_layers: tuple[Layer, ...]
    recurrent_layers: tuple[Layer, ...]
    slice_order: tuple[int, ...]  # the index of the slice that each step reads
    threshold: float = 1.0
    v_reset: float | None = 0.0  # None subtracts the threshold
    is_zero_without_spike: bool = True
    has_relu: bool = False


class ArsnnBuilder:
    """Builds the ops of `arsnn`. They read an Input whose channels are those of all slices in turn."""

    def __init__(self, arsnn: Arsnn, used_names: set[str]) -> None:
        self.ops: list[ir.Op] = []
        self._arsnn, self._used_names, self._prefix = arsnn, used_names, "embedding"
        self._channel_count = len(arsnn.input_layers[-1].weight) // 2

    def add_embedding(self, slices: str) -> str:
        """Add the ops that read the value `slices`, and return the name of their result."""
        arsnn, input_count = self._arsnn, self._arsnn.input_layers[0].weight.shape[1]
        spikes = membrane = total = is_unfired = ""
        for step, index in enumerate(arsnn.slice_order):
            self._prefix = f"embedding.{step}"
            frame = self._select_channels("slice", slices, index * input_count, input_count)
            u = self._add_update(frame, spikes, membrane) if step else self._add_first_update(frame)
            spikes = self._add_spikes(u)
            is_silent = self._add_affine("is_silent", spikes, -1, 1)
            membrane = self._add_reset(u, spikes, is_silent)
            if step:
                total = self._add_op(ir.Add, "total", total, self._add_op(ir.Multiply, "term", is_unfired, u))
                is_unfired = self._add_op(ir.Multiply, "is_unfired", is_unfired, is_silent)
            else:
                total, is_unfired = u, is_silent
        self._prefix = "embedding"
        if arsnn.is_zero_without_spike:
            total = self._add_op(
                ir.Multiply, "frame", self._add_affine("has_fired", is_unfired, -1, 1), total
            )
        return self._add_op(ir.Activation, "relu", total, kind="relu") if arsnn.has_relu else total

    def _add_first_update(self, frame: str) -> str:
        """Add the current alone, since the membrane and the spikes are zero before the first step."""
        *hidden_layers, last = self._arsnn.input_layers
        recurrent_layers, currents = self._arsnn.recurrent_layers, slice(self._channel_count, None)
        weight, bias = last.weight[currents], (last.bias + recurrent_layers[-1].bias)[currents]
        if hidden_layers:
            # The recurrent hidden layer is constant, but zero in the padding, like a channel of ones.
            (first,) = hidden_layers
            ones = Layer(np.concatenate([first.weight, 0 * first.weight[:1]]), np.append(first.bias, 1))
            frame = self._add_hidden_layers("input", frame, [ones])
            hidden = recurrent_layers[0].bias.clip(min=0)[:, None, None]
            constant = (recurrent_layers[1].weight[currents] * hidden).sum(axis=1, keepdims=True)
            weight = np.concatenate([weight, constant], axis=1)
        return self._add_conv("output", frame, Layer(weight, bias))

    def _add_update(self, frame: str, spikes: str, membrane: str) -> str:
        *input_layers, input_last = self._arsnn.input_layers
        *recurrent_layers, recurrent_last = self._arsnn.recurrent_layers
        hidden = self._add_op(
            ir.Concat,
            "hidden",
            self._add_hidden_layers("input", frame, input_layers),
            self._add_hidden_layers("recurrence", spikes, recurrent_layers),
        )
        weight = np.concatenate([input_last.weight, recurrent_last.weight], axis=1)
        sums = self._add_conv("output", hidden, Layer(weight, input_last.bias + recurrent_last.bias))
        count = self._channel_count
        gate = self._add_op(
            ir.Activation, "gate", self._select_channels("logit", sums, 0, count), kind="sigmoid"
        )
        kept = self._add_op(ir.Multiply, "kept", gate, membrane)
        return self._add_op(ir.Add, "potential", kept, self._select_channels("current", sums, count, count))

    def _add_spikes(self, u: str) -> str:
        """Add u > threshold, which is ceil(u - threshold) within 0 to 1."""
        excess = self._add_affine("excess", u, 1, -self._arsnn.threshold)
        one = to_parameter(1)
        return self._add_op(ir.Quantise, "spikes", excess, scale=one, low=0 * one, high=one, rounding="ceil")

    def _add_reset(self, u: str, spikes: str, is_silent: str) -> str:
        v_reset = self._arsnn.v_reset
        kept = u if v_reset is None else self._add_op(ir.Multiply, "unreset", is_silent, u)
        if not (jump := -self._arsnn.threshold if v_reset is None else v_reset):
            return kept
        return self._add_op(ir.Add, "membrane", kept, self._add_affine("reset", spikes, jump, 0))

    def _add_hidden_layers(self, name: str, x: str, layers: list[Layer]) -> str:
        for layer in layers:
            x = self._add_op(ir.Activation, f"{name}.relu", self._add_conv(name, x, layer), kind="relu")
        return x

    def _add_conv(self, name: str, x: str, layer: Layer) -> str:
        weight, bias = (array.astype(np.float32) for array in layer)
        pads = tuple(size // 2 for size in weight.shape[2:]) * 2
        return self._add_op(ir.Conv, name, x, weight=weight, bias=bias, pads=pads)

    def _add_affine(self, name: str, x: str, gain: float, offset: float) -> str:
        return self._add_op(ir.Affine, name, x, gain=to_parameter(gain), offset=to_parameter(offset))

    def _select_channels(self, name: str, x: str, start: int, count: int) -> str:
        return self._add_op(ir.Select, name, x, channels=np.arange(start, start + count))

    def _add_op(self, op_class: type[ir.Op], name: str, /, *inputs: str, **attributes: Any) -> str:
        name = ir.create_unique_name(f"{self._prefix}.{name}", self._used_names)
        self.ops.append(op_class(name, inputs, **attributes))
        return name
