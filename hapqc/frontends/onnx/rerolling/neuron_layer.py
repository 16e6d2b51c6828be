"""Builds the IR ops for a neuron that was recovered from unrolled arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hapqc import ir
from hapqc.frontends.onnx.rerolling.graph_builder import GraphBuilder, PendingOp
from hapqc.frontends.onnx.rerolling.neuron_fit import Dynamics, Fit, remove_noise
from hapqc.frontends.onnx.rerolling.recurrence import is_close
from hapqc.frontends.onnx.tracing.layers import build_affine
from hapqc.frontends.onnx.tracing.symbolic_values import Steps
from hapqc.ir import Array, Shape
from hapqc.ir.ops.neuron import ADAPTATION_PARAMETERS


@dataclass(eq=False)
class NeuronLayer:
    """`inputs` are the ops for the keys of `Dynamics.gains`."""

    graph_builder: GraphBuilder
    inputs: Sequence[PendingOp]
    shape: Shape
    label: str
    source_order: int
    sum_label: str = ""

    def __post_init__(self) -> None:
        self._self_feedback: PendingOp | None = None

    def _add_op(self, op: ir.Op, *inputs: PendingOp) -> PendingOp:
        return self.graph_builder.add_op(op, inputs, self.label, self.source_order)

    def _build_delay(self, *source: PendingOp) -> PendingOp:
        return PendingOp(ir.Delay("", (), self.shape), list(source), self.label, self.source_order)

    def _add_affine(self, x: PendingOp, gain: Array, offset: Array | float = 0.0) -> PendingOp:
        op = build_affine(gain, offset)
        return x if (op.gain == 1).all() and not op.offset.any() else self._add_op(op, x)

    def build_current(self, neuron: Dynamics) -> tuple[PendingOp, Array]:
        """Return the sum of the inputs of `neuron`, and the gain that remains to be applied."""
        gains = list(neuron.gains.values())
        common = gains[0] if gains[0].all() else np.ones((1, 1, 1))
        parts = [
            self._add_affine(x, remove_noise(gain / common))
            for x, gain in zip(self.inputs, gains, strict=True)
            if gain.any()
        ]
        if neuron.self_feedback_gain.any():
            self._self_feedback = self._self_feedback or self._build_delay()
            parts.append(self._add_affine(self._self_feedback, neuron.self_feedback_gain / common))
        parts = parts or [self._add_affine(self.inputs[0], gains[0])]
        if len(parts) > 1:
            parts = [
                self.graph_builder.add_op(
                    ir.Add("", ()), parts, self.sum_label or self.label, self.source_order
                )
            ]
        if neuron.bias.any():
            label = parts[0].label if isinstance(parts[0].op, ir.Conv) else self.label
            parts = [
                self.graph_builder.add_op(
                    build_affine(1, neuron.bias / common), parts, label, self.source_order
                )
            ]
        return parts[0], common

    def build_output(self, neuron: Dynamics, emit: str) -> PendingOp:
        x, gain = self.build_current(neuron)
        parameters = {
            name: ir.to_parameter(getattr(neuron, name))
            for name in ("beta", "threshold", "offset", "v_init", "v_reset", *ADAPTATION_PARAMETERS)
        }
        has_synapse = neuron.alpha.any() or neuron.modes.delays_input or neuron.modes.resets_synapse
        op = ir.Neuron(
            "",
            (),
            fire=neuron.fire,
            reset=neuron.reset,
            alpha=ir.to_parameter(neuron.alpha) if has_synapse else None,
            modes=neuron.modes,
            gain=ir.to_parameter(gain),
            v_min=None if neuron.v_min is None else ir.to_parameter(neuron.v_min),
            **parameters,  # type: ignore[arg-type]
        )
        if self._self_feedback and not self._self_feedback.inputs:
            self._self_feedback.inputs = [self._add_op(op, x)]
        return self._add_op(replace(op, emit=emit), x)  # type: ignore[arg-type]

    def build_pre_reset_membrane(self, neuron: Dynamics) -> PendingOp:
        """Return the membrane of `neuron` before the reset, computed from the previous stored membrane."""
        x, gain = self.build_current(neuron)
        if neuron.alpha.any():
            x = self._add_op(
                ir.Neuron(
                    "", (), ir.to_parameter(neuron.alpha), ir.to_parameter(1), "none", "none", "membrane"
                ),
                x,
            )
        previous = self._build_delay(
            self._add_affine(self.build_output(neuron, "membrane"), np.ones(1), -neuron.v_init)
        )
        decayed = self._add_affine(previous, neuron.beta, neuron.beta * neuron.v_init + neuron.offset)
        return self._add_op(ir.Add("", ()), decayed, self._add_affine(x, gain))

    def match_output(self, fit: Fit, steps: Steps) -> PendingOp | None:
        """Return the op for `steps` if they are an affine function of the spikes or membrane, else None."""
        step_indices = [step for step, symbol in enumerate(steps) if symbol]
        if step_indices[-1] >= len(fit.matches[0][1]):
            return None
        with np.errstate(all="ignore"):
            observed = np.array(
                np.broadcast_arrays(*(fit.evaluator(symbol) for symbol in steps if symbol)), np.float64
            )
        for fit_line in (_fit_identity, _fit_affine):
            for part in ("s", "v", "u"):
                for neuron, history in fit.matches:
                    if part == "u" and (neuron.reset not in ("value", "subtract") or neuron.modes.is_general):
                        continue
                    basis = np.array(
                        np.broadcast_arrays(*(getattr(history[step], part) for step in step_indices))
                    )
                    gain, offset = fit_line(*np.broadcast_arrays(basis, observed))
                    if is_close(observed, basis * gain + offset, fit.tolerance):
                        emit = "spikes" if part == "s" else "membrane"
                        x = (
                            self.build_pre_reset_membrane(neuron)
                            if part == "u"
                            else self.build_output(neuron, emit)
                        )
                        return self._add_affine(x, gain, offset)
        return None


def _fit_identity(x: Array, y: Array) -> tuple[Array, Array]:
    return np.ones((1, 1, 1)), np.zeros((1, 1, 1))


def _fit_affine(x: Array, y: Array) -> tuple[Array, Array]:
    """Return each neuron's gain and offset from `x` to `y`, by least squares on the relative error."""
    weights = 1 / (1 + x**2)
    mean_x, mean_y = (np.average(values, (0, 1), weights) for values in (x, y))
    variance = (weights * (x - mean_x) ** 2).sum((0, 1))
    gain = (weights * (x - mean_x) * (y - mean_y)).sum((0, 1)) / np.where(variance, variance, np.nan)
    return remove_noise(gain), remove_noise(mean_y - gain * mean_x)
