"""Measures a neuron's parameters from its arithmetic, and verifies them on random input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from hapqc.frontends.onnx.graph.flat_graph import UnsupportedOpError
from hapqc.frontends.onnx.rerolling.recurrence import (
    TOLERANCE,
    Evaluator,
    NeuronInput,
    Recurrence,
    is_close,
    list_symbols,
)
from hapqc.frontends.onnx.rerolling.unrolled_neurons import UnrolledNeuron
from hapqc.frontends.onnx.tracing.symbolic_values import SymbolicValue
from hapqc.frontends.thresholds import INFINITE_THRESHOLD, LARGE_THRESHOLD
from hapqc.interpreter.neuron import NeuronState, NeuronStep, step_neuron
from hapqc.ir import Array, Fire, Neuron, Reset
from hapqc.ir.ops.neuron_modes import PLAIN, NeuronModes

ZERO = np.zeros((1, 1, 1))
RESETS: tuple[Reset, ...] = ("subtract", "subtract_next", "none", "value", "zero_next", "subtract_snntorch")
FLOOR_PROBE_FACTOR = 2.0**20  # times the threshold: below any floor

RestValueFunction = Callable[[SymbolicValue], Array]  # the value of a feedback path while its source is 0


@dataclass(frozen=True, eq=False)
class Dynamics:
    """`hapqc.ir.Neuron` in float64.

    Its current is the sum of `gains` times the inputs, `bias`, and `self_feedback_gain` times its previous
    spikes.
    """

    gains: dict[NeuronInput, Array]
    beta: Array
    alpha: Array = field(default_factory=ZERO.copy)
    bias: Array = field(default_factory=ZERO.copy)
    offset: Array = field(default_factory=ZERO.copy)
    v_init: Array = field(default_factory=ZERO.copy)
    fire: Fire = "none"
    threshold: Array = field(default_factory=lambda: ZERO + 1)
    reset: Reset = "none"
    v_reset: Array = field(default_factory=ZERO.copy)
    v_min: Array | None = None
    self_feedback_gain: Array = field(default_factory=ZERO.copy)
    modes: NeuronModes = PLAIN
    adaptation_decay: Array = field(default_factory=ZERO.copy)
    coupling: Array = field(default_factory=ZERO.copy)
    adaptation_jump: Array = field(default_factory=ZERO.copy)
    adaptation_init: Array = field(default_factory=ZERO.copy)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                object.__setattr__(self, name, remove_noise(value))

    @property
    def has_valid_decays(self) -> bool:
        return all(np.abs(decay - 0.5).max() <= 0.500001 for decay in (self.beta, self.alpha))

    @property
    def has_stale_state(self) -> bool:
        """Whether `v_init` differs between neurons, as for the constant-folded state of an earlier run."""
        differences = (self.v_init, self.v_init - self.v_reset, self.v_init - self.threshold)
        return all(np.ptp(x) > 1e-5 * (1e-3 + np.abs(x).max()) for x in differences)


class Fit(NamedTuple):
    """Each of `matches` is equivalent to the arithmetic, and has its steps for the input of `evaluator`."""

    evaluator: Evaluator
    matches: list[tuple[Dynamics, list[NeuronStep[Array]]]]
    best: Dynamics  # the first match, or else what was measured
    folded_step_count: int = 0  # constant steps before the first root; a match has these steps too
    tolerance: float = TOLERANCE  # the relative accuracy of the matches


def remove_noise(value: Array) -> Array:
    """Return `value` without measurement noise, so that uniform or zero entries are exactly so."""
    value = np.where(np.abs(value) < 1e-11, 0, value).reshape((1, 1, 1, *np.shape(value))[-3:])
    for axis in range(3):
        if value.shape[axis] > 1 and np.allclose(value, first := value.take([0], axis), 1e-10, 1e-11):
            value = first
    return value


def divide_or_zero(x: Array, y: Array) -> Array:
    return np.divide(
        x, y, out=np.zeros(np.broadcast_shapes(np.shape(x), np.shape(y))), where=np.abs(y) > 1e-11
    )


def simulate_neuron(
    neuron: Dynamics, inputs: dict[NeuronInput, Array], step_count: int
) -> Iterator[NeuronStep[Array]]:
    names = ("beta", "threshold", "fire", "reset", "alpha", "offset", "v_init", "v_reset", "v_min", "modes")
    op, state = Neuron("", (), **{name: getattr(neuron, name) for name in names}), NeuronState()
    for step in range(step_count):
        drive = sum(gain * inputs[neuron_input][step] for neuron_input, gain in neuron.gains.items())
        yield step_neuron(op, drive + neuron.bias + neuron.self_feedback_gain * state.s, state)


def generate_random_inputs(
    recurrence: Recurrence, neuron: Dynamics, get_rest_value: RestValueFunction, seed: int = 0
) -> dict[NeuronInput, Array]:
    """Generate currents for `neuron`, on scales from far below its threshold to far above it."""
    step_count, rng = len(recurrence.roots), np.random.default_rng(seed)
    sample_count = int(np.clip(4096 // (prod(recurrence.shape) * step_count), 24, 256))
    inputs = {}
    unit = np.where(neuron.threshold, np.abs(neuron.threshold), 1)
    if (is_large := neuron.threshold > LARGE_THRESHOLD).any():
        # Every third sample has unit scale, where an error in a bias or an offset is not negligible.
        unit = np.where(is_large & (np.arange(sample_count) % 3 == 0).reshape(-1, 1, 1, 1), 1, unit)
    for neuron_input, gain in neuron.gains.items():
        amplitude = divide_or_zero(unit, gain) + (gain == 0)
        values = rng.normal(0.3, 1, (1 if neuron_input.is_static else step_count, sample_count, 1, 1, 1))
        inputs[neuron_input] = (
            np.broadcast_to(values, (step_count, sample_count, 1, 1, 1))
            * rng.choice([0.4, 1, 4], (sample_count, 1, 1, 1))
            * amplitude
        )
        if neuron_input.is_feedback:
            rest = get_rest_value(list_symbols(neuron_input.steps)[0])
            inputs[neuron_input] = np.concatenate(
                np.broadcast_arrays(
                    *(x[None] for x in (rest + 0 * inputs[neuron_input][0], *inputs[neuron_input][1:]))
                )
            )
    return inputs


def _fit_constants(neuron: Dynamics, residues: list[Array], get_rest_value: RestValueFunction) -> Dynamics:
    """Return `neuron` with bias, offset and v_init. `residues` are u - beta * u[t - 1] for zero input."""
    feedback_currents = [
        gain * get_rest_value(list_symbols(neuron_input.steps)[0])
        for neuron_input, gain in neuron.gains.items()
        if neuron_input.is_feedback
    ]
    alpha = neuron.alpha
    first, second, *third = (
        x - alpha**step * sum(feedback_currents, ZERO) for step, x in enumerate(residues)
    )
    bias = (
        divide_or_zero(third[0] - second, alpha**2)
        if third
        else divide_or_zero(second, 1 + alpha) * (alpha != 0)
    )
    offset = second - bias * (1 + alpha)
    return replace(
        neuron, bias=bias, offset=offset, v_init=divide_or_zero(first - offset - bias, neuron.beta)
    )


def fit_spiking_neuron(
    recurrence: Recurrence, unrolled: UnrolledNeuron, get_rest_value: RestValueFunction
) -> Fit:
    """Fit `unrolled` by fixing one step's membrane at chosen values and measuring the next step's."""
    membranes = unrolled.membranes
    comparisons = [comparison for comparison in unrolled.comparisons if comparison.membrane is membranes[1]]
    comparison = max(
        comparisons, key=lambda comparison: (comparison.fire == "count", comparison.threshold.mean())
    )
    threshold = np.minimum(comparison.threshold, INFINITE_THRESHOLD)
    unit = np.where(threshold, np.abs(threshold), 1)
    # Near a large threshold, float64 would lose the gains and biases, so they are measured at a lower value.
    spacing = np.where(threshold > LARGE_THRESHOLD, LARGE_THRESHOLD, unit) / 8
    firing_level = threshold / 2 if comparison.modes.rounding == "nearest" else threshold
    subthreshold, step = np.minimum(firing_level, LARGE_THRESHOLD) - spacing, min(2, len(membranes) - 1)

    def measure_membrane(
        index: int, previous: Array = subthreshold, pulse: tuple[NeuronInput, int] | None = None
    ) -> Array:
        def get_pulse(neuron_input: NeuronInput, time: int) -> float:
            return float(
                pulse is not None
                and neuron_input is pulse[0]
                and (time == pulse[1] or neuron_input.is_static)
            )

        # A first membrane that is an input as well cannot be held; it is set through that input.
        held = {u: subthreshold for u in membranes[:index] if u not in leaves} | (
            {membranes[index - 1]: previous} if index else {}
        )
        return recurrence.evaluate_steps(get_pulse, held, index + 1)(membranes[index])

    leaves = {neuron_input.steps[0] for neuron_input in recurrence.inputs if neuron_input.is_static}
    leaves |= {membranes[0]} if membranes[0].step is None else set()
    base = measure_membrane(step)
    beta = (base - measure_membrane(step, subthreshold - spacing)) / spacing
    gains = {}
    for neuron_input in recurrence.inputs:
        index = 0 if neuron_input.is_static else step
        gains[neuron_input] = remove_noise(
            measure_membrane(index, pulse=(neuron_input, index)) - measure_membrane(index)
        )
    main_input = max(
        gains, key=lambda neuron_input: (not neuron_input.is_feedback, np.count_nonzero(gains[neuron_input]))
    )
    impulse_response = divide_or_zero(
        measure_membrane(step, pulse=(main_input, step - 1)) - base, gains[main_input]
    )
    if main_input.is_static:  # the response is 1 + alpha + ... + alpha ** step
        impulse_response = (
            (np.sqrt(np.maximum(4 * impulse_response - 3, 1)) - 1) / 2 if step == 2 else impulse_response - 1
        )
    neuron = Dynamics(
        gains, beta, impulse_response, fire=comparison.fire, threshold=threshold, modes=comparison.modes
    )
    residues = [
        measure_membrane(0),
        *(measure_membrane(index) - beta * subthreshold for index in range(1, step + 1)),
    ]
    if membranes[0] in leaves and step == 2:  # holding it would have changed the input too
        residues[1] = residues[2] if not neuron.alpha.any() else residues[1] * 0
    neuron = _fit_constants(neuron, residues, get_rest_value)

    def measure_stored_membrane(previous: Array) -> Array:
        """Return the value that the membrane `previous` carries into the next step."""
        return subthreshold + divide_or_zero(measure_membrane(step, previous) - base, beta)

    floor = measure_stored_membrane(-FLOOR_PROBE_FACTOR * unit)
    if (has_floor := (floor > -FLOOR_PROBE_FACTOR * unit / 2) & (remove_noise(beta) != 0)).any():
        neuron = replace(neuron, v_min=np.where(has_floor, floor, floor[has_floor].min()))
    above = threshold + unit / 4
    candidates = [
        replace(neuron, reset=r, v_reset=measure_stored_membrane(above) if r == "value" else ZERO)
        for r in RESETS
    ]
    feedback_response = measure_membrane(step, above) - base - beta * (above - subthreshold)
    candidates.append(
        replace(neuron, reset="subtract_next", self_feedback_gain=feedback_response + threshold)
    )
    if neuron.modes.count_limit == 1:  # min(count, 1) may serve only the reset
        candidates += [replace(x, modes=replace(x.modes, count_limit=0)) for x in candidates]

    inputs = generate_random_inputs(recurrence, neuron, get_rest_value)
    evaluator = recurrence.evaluate_steps(lambda neuron_input, time: inputs[neuron_input][time])
    matches = []
    for candidate in candidates:
        if comparison.fire == "count" and candidate.reset == "subtract_snntorch":
            continue
        history = []
        for u, result in zip(membranes, simulate_neuron(candidate, inputs, len(membranes)), strict=True):
            if not is_close([result.u], [evaluator(u)]):
                break
            history.append(result)
        else:
            matches.append((candidate, history))
    return Fit(evaluator, matches, matches[0][0] if matches else neuron)


def fit_integrator(recurrence: Recurrence, get_rest_value: RestValueFunction) -> tuple[Dynamics, Array]:
    """Fit the linear `recurrence` from its impulse response.

    The second result is a constant to add, which is nonzero only if just the last step is known.
    """
    roots = list_symbols(recurrence.roots)
    last = max(step for step, root in enumerate(recurrence.roots) if root)
    zero_input = recurrence.evaluate_steps(lambda neuron_input, time: 0.0)

    def measure_response(target: NeuronInput, delay: int) -> Array:
        if target.is_static:
            return recurrence.evaluate_steps(lambda neuron_input, _: float(neuron_input is target))(
                roots[0]
            ) - zero_input(roots[0])
        pulse = recurrence.evaluate_steps(
            lambda neuron_input, time: float(neuron_input is target and time == last - delay)
        )
        return pulse(roots[-1]) - zero_input(roots[-1])

    gains = {
        neuron_input: remove_noise(measure_response(neuron_input, 0)) for neuron_input in recurrence.inputs
    }
    main_input = max(
        gains,
        key=lambda neuron_input: (
            not neuron_input.is_feedback and not neuron_input.is_static,
            np.count_nonzero(gains[neuron_input]),
        ),
    )
    total = divide_or_zero(measure_response(main_input, 1), gains[main_input])  # alpha + beta
    product = (
        remove_noise(total**2 - divide_or_zero(measure_response(main_input, 2), gains[main_input]))
        if last > 1
        else ZERO
    )
    gap = np.sqrt(np.maximum(remove_noise(total**2 - 4 * product), 0))
    neuron, constant = Dynamics(gains, (total + gap) / 2, np.where(product, (total - gap) / 2, 0)), ZERO
    if len(roots) > 1:
        zero_responses = [ZERO, *map(zero_input, roots[:3])]
        residues = [now - neuron.beta * before for before, now in pairwise(zero_responses)]
        neuron = _fit_constants(neuron, residues, get_rest_value)
    else:
        constant = remove_noise(zero_input(roots[0]))
    inputs = generate_random_inputs(recurrence, neuron, get_rest_value)
    evaluator = recurrence.evaluate_steps(lambda neuron_input, time: inputs[neuron_input][time])
    history = [result.u + constant for result in simulate_neuron(neuron, inputs, last + 1)]
    is_stable = neuron.alpha.min() >= 0 and neuron.beta.max() <= 1 + 1e-7
    if not (is_stable and is_close(history[-len(roots) :], [evaluator(root) for root in roots])):
        raise UnsupportedOpError("does not follow the recurrence")
    return neuron, constant
