"""Observes an unrolled neuron through its margins: at each step, the membrane minus the threshold.

With its spikes forced to a chosen pattern, every supported neuron is an affine system, apart from its floor.
"""

from collections.abc import Mapping

import numpy as np

from hapqc.frontends.onnx.graph.numpy_ops import COMPARISONS, NEAREST_LEVEL
from hapqc.frontends.onnx.rerolling.comparisons import ThresholdComparison
from hapqc.frontends.onnx.rerolling.recurrence import Evaluator, NeuronInput, Recurrence
from hapqc.frontends.onnx.tracing.symbolic_values import SymbolicValue
from hapqc.ir import Array

Inputs = Mapping[NeuronInput, Array]  # each of [step, sample, C, H, W], or broadcasting to that
_MAX_REFRACTORY_STEPS = 128


class MarginProbe:
    """Evaluates `recurrence`. Where it never fires, the margins are its roots."""

    def __init__(self, recurrence: Recurrence) -> None:
        self.recurrence, self.step_count = recurrence, len(recurrence.roots)
        steps_by_root = {root: step for step, root in enumerate(recurrence.roots) if root}
        self._comparisons: dict[int, list[ThresholdComparison]] = {}
        for comparison in recurrence.neuron.comparisons if recurrence.neuron else ():
            self._comparisons.setdefault(steps_by_root[comparison.membrane], []).append(comparison)
        for step, group in self._comparisons.items():
            highest = max(group, key=lambda x: (x.fire == "count", x.threshold.mean()))
            self._comparisons[step] = [x for x in group if np.array_equal(x.threshold, highest.threshold)]
        self.observed_steps = sorted(self._comparisons or steps_by_root.values())
        self.comparison = self._comparisons[self.observed_steps[0]][0] if self._comparisons else None
        root = recurrence.roots[-1]
        is_rounded = root is not None and root.op == NEAREST_LEVEL
        self.levels: tuple[float, ...] = dict(root.detail[1])["levels"] if root and is_rounded else ()

    def evaluate_freely(self, inputs: Inputs) -> Evaluator:
        """Evaluate all steps with the neuron's own spikes."""
        return self.recurrence.evaluate_steps(lambda neuron_input, step: inputs[neuron_input][step])

    def measure_margins(self, inputs: Inputs, spikes: Array) -> Array:
        """Return the margins for the forced `spikes`, of [step, sample, 1, 1, 1], without any levels."""
        held = {
            comparison.symbol: _encode_spikes(comparison, spikes[step])
            for step, group in self._comparisons.items()
            for comparison in group
            if step < len(spikes)
        }
        evaluator = self.recurrence.evaluate_steps(
            lambda neuron_input, step: inputs[neuron_input][step], held, len(spikes), skipped_op=NEAREST_LEVEL
        )
        return self.read_margins(evaluator, len(spikes), spikes.shape[1])

    def read_margins(self, evaluator: Evaluator, step_count: int, sample_count: int) -> Array:
        """Return the margins of the first `step_count` steps in `evaluator`; NaN where a step has none."""
        margins = np.full((step_count, sample_count, *self.recurrence.shape), np.nan)
        for step in (step for step in self.observed_steps if step < step_count):
            if self._comparisons:
                margins[step] = _evaluate_margin(self._comparisons[step][0], evaluator)
            elif root := self.recurrence.roots[step]:
                margins[step] = evaluator(root)
        return margins

    def count_refractory_steps(self) -> int:
        """Return for how many steps after a spike the neuron ignores either a second spike or its input."""
        step_count = min(self.observed_steps[-1] + 1, _MAX_REFRACTORY_STEPS)
        spikes = np.eye(step_count)[..., None, None, None]  # sample n fires at the steps 0 and n
        spikes[0] = 1
        rng, size = np.random.default_rng(0), (step_count, 1, 1, 1, 1)
        margins, other_margins = (
            self.measure_margins({x: rng.normal(size=size) for x in self.recurrence.inputs}, spikes)
            for _ in range(2)
        )
        for step in range(1, step_count):
            ignores_spike = np.allclose(margins[step + 1 :, step], margins[step + 1 :, 0], equal_nan=True)
            if not (ignores_spike or np.allclose(margins[step, 0], other_margins[step, 0])):
                return step - 1
        return step_count - 1


def _encode_spikes(comparison: ThresholdComparison, spikes: Array) -> Array:
    """Return the value that the symbol of `comparison` has when the neuron fires `spikes`."""
    symbol = comparison.symbol
    if symbol.op not in COMPARISONS:
        return spikes
    return (spikes > 0) == (symbol.op.startswith("Greater") == comparison.is_membrane_first)


def _evaluate_margin(comparison: ThresholdComparison, evaluator: Evaluator) -> Array:
    if comparison.fire == "count":
        return evaluator(comparison.membrane) + (comparison.shift - 1) * comparison.threshold
    value, reference = comparison.symbol.operands[:: 1 if comparison.is_membrane_first else -1]
    while reference.is_zero and _is_positive_scaling(value):
        value = value.variables[0]
    return evaluator(value) - evaluator(reference)


def _is_positive_scaling(symbol: SymbolicValue) -> bool:
    """Return whether `symbol` scales a variable by a positive constant, or divides it by a threshold."""
    constants = [x.detail for x in symbol.operands if x.category == "constant"]
    is_scaling = (symbol.op == "Mul" and symbol.is_linear) or (
        symbol.op == "Div" and symbol.operands[0].category != "constant"
    )
    return is_scaling and all((x > 0).all() for x in constants)
