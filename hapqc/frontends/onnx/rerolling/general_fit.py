"""Fits a neuron with any modes to unrolled arithmetic, and verifies it on random input.

Each structure, the simplest first, is solved by least squares on the margins under forced spikes. A result
counts only if it is exact, and if it then reproduces every step with the neuron's own spikes.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from hapqc.frontends.onnx.rerolling.least_squares import solve_systems
from hapqc.frontends.onnx.rerolling.margins import Inputs, MarginProbe
from hapqc.frontends.onnx.rerolling.neuron_fit import (
    Dynamics,
    Fit,
    RestValueFunction,
    divide_or_zero,
    generate_random_inputs,
    remove_noise,
)
from hapqc.frontends.onnx.rerolling.recurrence import NeuronInput, Recurrence, list_symbols
from hapqc.interpreter.neuron import NeuronState, NeuronStep, compute_adaptive_threshold, step_neuron
from hapqc.ir import Array, Neuron, Reset
from hapqc.ir.ops.base import InvalidOpError
from hapqc.ir.ops.neuron_modes import PLAIN, NeuronModes

_MAX_RESIDUAL = 3e-8  # relative; constants that were folded in float32 leave some
_MARGIN_TOLERANCE = 1e-5
_FITTED_STEP_COUNT = 9
_MIN_STEP_COUNT = 3
_SAMPLE_COUNT = 16
_SCREENED_NEURON_COUNT = 3  # a structure is tried on these before all others
_CHUNK_SIZE = 1024  # neurons that are solved at once
_MAX_FOLDED_STEPS = 8
_MAX_AMBIGUOUS_PERIODS = 32
_DECAYS = ("beta", "alpha", "adaptation_decay")
_OTHER_STARTS = ((0.9, 0.5, 0.6), (0.5, 0.85, 0.99), (0.7, 0.2, 0.3))  # values of _DECAYS
_ADAPTED = ("current", "threshold", "comparison")

# Parameter arrays, whose last axis is the neuron. A NeuronInput is the key of its gain.
Values = dict[Any, Array]


class _Structure(NamedTuple):
    reset: Reset
    modes: NeuronModes
    names: tuple[Any, ...]  # the keys of the free parameters
    folded_step_count: int = 0  # steps before the first root, which the exporter folded into constants


class _Trajectory(NamedTuple):
    steps: list[NeuronStep[Array]]  # the folded ones first
    margins: list[Array]  # from the first root on; NaN during a refractory period


def fit_general_neuron(
    recurrence: Recurrence, get_rest_value: RestValueFunction, folded_step_counts: range
) -> Fit | None:
    """Return the fit of `recurrence` after one of `folded_step_counts` constant steps, or None."""
    if not folded_step_counts:
        return None
    with np.errstate(all="ignore"):
        fitter = _Fitter(recurrence, get_rest_value, folded_step_counts[: _MAX_FOLDED_STEPS + 1])
        # Two steps of many identify no neuron; they arise from a wrong guess of the time axis.
        is_unidentifiable = fitter.step_count < _MIN_STEP_COUNT < len(folded_step_counts)
        return None if is_unidentifiable else fitter.find_fit()


class _Fitter:
    def __init__(
        self, recurrence: Recurrence, get_rest_value: RestValueFunction, folded_step_counts: range
    ) -> None:
        self.recurrence, self.get_rest_value = recurrence, get_rest_value
        self.folded_step_counts = folded_step_counts
        self.rests = {x: get_rest_value(list_symbols(x.steps)[0]) for x in recurrence.inputs}
        recurrence.shape = np.broadcast_shapes(recurrence.shape, *(x.shape for x in self.rests.values()))
        self.neuron_count, self.probe = prod(recurrence.shape), MarginProbe(recurrence)
        comparison = self.probe.comparison
        self.fire = comparison.fire if comparison else "none"
        self.threshold = self._flatten_neurons(comparison.threshold if comparison else np.zeros((1, 1, 1)))
        self.modes = replace(comparison.modes if comparison else PLAIN, levels=self.probe.levels)
        is_gated = recurrence.neuron is not None and recurrence.neuron.is_gated
        self.period = self.probe.count_refractory_steps() if is_gated else 0
        self.periods = [self.period]
        if self.period >= self.probe.observed_steps[-1] > 0:  # the margins leave it open; the spikes decide
            self.periods = list(range(1, min(self.probe.step_count, _MAX_AMBIGUOUS_PERIODS)))
            self.period = self.periods[-1]
        fitted_step_count = max(_FITTED_STEP_COUNT + self.period, self.probe.observed_steps[0] + 1)
        self.step_count = min(self.probe.step_count, fitted_step_count)
        self._measure_responses()
        self._measure_random_margins()

    def _flatten_neurons(self, x: Array) -> Array:
        """Return `x`, whose last three axes broadcast against the layer, with one axis of neurons."""
        leading_shape = x.shape[:-3]
        return np.broadcast_to(x, (*leading_shape, *self.recurrence.shape)).reshape(*leading_shape, -1)

    def _unflatten_neurons(self, x: Array) -> Array:
        return x.reshape(self.recurrence.shape)

    def _measure_margins(self, inputs: Inputs, spikes: Array) -> Array:
        return self._flatten_neurons(self.probe.measure_margins(inputs, spikes))

    def _measure_responses(self) -> None:
        """Estimate the gains and decays from impulse responses, as the starting points of the solver."""
        last = max(step for step in self.probe.observed_steps if step < self.step_count)
        pulses = np.zeros((self.step_count, 5, 1, 1, 1))  # sample n has a pulse n steps before the last
        for delay in range(min(last + 1, 4)):
            pulses[last - delay, delay] = 1
        responses = {}
        for target in self.recurrence.inputs:
            pulse = np.ones_like(pulses) * pulses.any(0) if target.is_static else pulses
            margins = self._measure_margins({x: pulse * (x is target) for x in self.rests}, 0 * pulses)[last]
            responses[target] = margins[:4] - margins[4]
        is_late = not any((np.abs(response[0]) > 1e-12).any() for response in responses.values())
        self.modes = replace(self.modes, delays_input=is_late)
        self.gains = {x: response[int(is_late)] for x, response in responses.items()}
        first, second, third = responses[self.recurrence.inputs[0]][int(is_late) :][:3]
        total = divide_or_zero(second, first)  # alpha + beta, if there is no coupling
        gap = np.sqrt(np.maximum(4 * divide_or_zero(third, first) - 3 * total**2, 0))
        fast, slow = np.clip([(total - gap) / 2, (total + gap) / 2], 0.01, 1)
        self.decay_starts = [(slow, fast, 0.95), (fast, slow, 0.95), (slow, fast, 0.6), *_OTHER_STARTS]

    def _measure_random_margins(self) -> None:
        """Measure the margins for random inputs and spikes, and which kinds of structure can give them."""
        rng, size = np.random.default_rng(0), (self.step_count, _SAMPLE_COUNT, 1, 1, 1)
        spikes = (rng.random(size) < 0.3) * (self.fire != "none")
        for step in range(self.step_count):
            spikes[step] &= ~spikes[max(step - self.period, 0) : step].any(0)
        self.unit = np.where(self.threshold, np.abs(self.threshold), 1)
        inputs = {}
        for x, gain in self.gains.items():
            values = rng.normal(size=(1 if x.is_static else size[0], *size[1:])) * rng.choice(
                [1, 4], size[1:]
            )
            amplitude = self._unflatten_neurons(
                np.where(np.abs(gain) > 1e-9, divide_or_zero(self.unit, gain), 1)
            )
            inputs[x] = np.broadcast_to(values, size) * amplitude
        self.spikes, self.inputs = (
            spikes[..., 0, 0] * 1.0,
            {x: self._flatten_neurons(y) for x, y in inputs.items()},
        )
        responses = [
            self._measure_margins({x: y * sign for x, y in inputs.items()}, spikes * is_firing * 1.0)
            for is_firing, sign in ((1, 1), (1, -1), (1, 0), (0, 1), (0, 0))
        ]
        self.margins, negated, resting, silent, silent_resting = responses

        def is_zero(x: Array) -> bool:
            return bool((np.nan_to_num(np.abs(x)) < 1e-9 * np.nanmax(np.abs(self.margins))).all())

        self.has_floor = not is_zero(self.margins + negated - 2 * resting)
        self.is_additive = is_zero(self.margins - resting - silent + silent_resting)

    def find_fit(self) -> Fit | None:
        # A constant drive is first a bias alone; then potentials are added, and last a shifted threshold.
        is_threshold_free = self.fire in ("ge", "gt") and not self.modes.levels
        fallback = None
        for group in self._iterate_structures():
            screened = [
                x for x in group if self._solve_structure(self._free_constants(x, is_threshold_free), True)
            ]
            for is_shifted, has_potentials in ((is_threshold_free, False), (False, True), (True, True)):
                if is_shifted and not is_threshold_free:
                    continue
                for folded_step_count, structure in product(self.folded_step_counts, screened):
                    names = ["bias", *["threshold"] * is_shifted]
                    names += self._list_potentials(structure, is_shifted) * has_potentials
                    fit = self._try_structure(
                        structure._replace(
                            names=(*structure.names, *names), folded_step_count=folded_step_count
                        )
                    )
                    if fit and not fit.best.has_stale_state:
                        return fit
                    fallback = fallback or fit
            if fallback:
                break
        return fallback

    def _iterate_structures(self) -> Iterator[list[_Structure]]:
        """Yield the possible structures by increasing state, in groups that differ only in their reset."""
        resets: list[tuple[Reset, dict[str, Any]]] = []
        if self.is_additive or self.has_floor or self.period:
            resets += [("subtract", {}), ("subtract_next", {}), ("none", {})]
        if not self.is_additive:
            resets += [("value", {}), ("zero_next", {}), ("zero_next", {"resets_synapse": True})]
        if self.fire == "none":
            resets = [("none", {})]
        refractory: list[dict[str, Any]] = [{}]
        if self.period:
            refractory = [{"refractory_steps": self.period, "holds_membrane": x} for x in (True, False)]
            refractory += [{}] * (self.period == 1)  # "zero_next" also ignores one input
        adaptations = [("none", False), *((x, is_coupled) for is_coupled in (False, True) for x in _ADAPTED)]
        if self.fire == "none":
            adaptations = [("none", False), ("current", True)]
        for (adapts, is_coupled), has_synapse in product(adaptations, (False, True)):
            names = ["beta", *self.gains, *["alpha"] * has_synapse, *["v_min"] * self.has_floor]
            names += ["adaptation_decay", "adaptation_jump"] * (adapts != "none") + ["coupling"] * is_coupled
            # Any structure explains too few steps, and each would be solved for every count of folded steps.
            decay_count = sum(name in _DECAYS for name in names)
            if len(self.folded_step_counts) > 1 and decay_count > max(self.step_count - 1, 1):
                continue
            group = []
            for extra, (reset, options) in product(refractory, resets):
                modes = replace(self.modes, adapts=adapts, **options, **extra)  # type: ignore[arg-type]
                try:
                    modes.validate_combination(self.fire, reset, has_synapse)
                except InvalidOpError:
                    continue
                if adapts != "comparison" or reset.startswith("subtract"):
                    group.append(_Structure(reset, modes, tuple(names)))
            yield group

    def _list_potentials(self, structure: _Structure, is_shifted: bool) -> list[str]:
        """List the constants of `structure` beyond the bias. A shifted threshold stands for `v_reset`."""
        names = ["v_init", *["offset"] * ("alpha" in structure.names)]
        names += ["adaptation_init"] * structure.modes.is_adaptive
        return names + ["v_reset"] * (structure.reset == "value" and not is_shifted)

    def _free_constants(self, structure: _Structure, is_shifted: bool) -> _Structure:
        """Return `structure` with a free initial state, which stands for any number of folded steps."""
        names = ["bias", *self._list_potentials(structure, is_shifted), *["threshold"] * is_shifted]
        names += ["i_init"] * ("alpha" in structure.names)
        return structure._replace(names=(*structure.names, *names))

    def _try_structure(self, structure: _Structure) -> Fit | None:
        values = self._solve_structure(structure, True) and self._solve_structure(structure, False)
        if not values:
            return None
        parameters = {
            name: self._unflatten_neurons(x.clip(0, 1) if name in _DECAYS else x)
            for name, x in {"threshold": self.threshold + (self.fire == "none"), **values}.items()
        }
        gains = {x: remove_noise(parameters.pop(x)) for x in self.gains}
        if "alpha" not in parameters:  # the offset then acts as the bias does, and needs no op
            parameters["offset"] = parameters.pop("bias")
        neuron = Dynamics(gains, fire=self.fire, reset=structure.reset, modes=structure.modes, **parameters)
        # A second input rules out a spike that the residual has flipped.
        return self._verify_neuron(structure, neuron, 0) or self._verify_neuron(structure, neuron, 1)

    def _verify_neuron(self, structure: _Structure, neuron: Dynamics, seed: int) -> Fit | None:
        """Return the fit if `neuron` reproduces all steps for the random input of `seed`."""
        inputs = generate_random_inputs(self.recurrence, neuron, self.get_rest_value, seed)
        evaluator, sample_count = self.probe.evaluate_freely(inputs), next(iter(inputs.values())).shape[1]
        expected = self.probe.read_margins(evaluator, self.probe.step_count, sample_count)
        tolerance = _MARGIN_TOLERANCE * (1 + np.maximum.accumulate(np.nan_to_num(np.abs(expected))))
        matches = []
        for period in self.periods if structure.modes.refractory_steps else [0]:
            candidate = replace(neuron, modes=replace(neuron.modes, refractory_steps=period))
            values = vars(candidate) | candidate.gains
            trajectory = self._simulate(structure._replace(modes=candidate.modes), values, inputs, self.rests)
            if not (np.abs(np.array(np.broadcast_arrays(*trajectory.margins)) - expected) > tolerance).any():
                matches.append((candidate, trajectory.steps))
        if not matches:
            return None
        return Fit(evaluator, matches, matches[0][0], structure.folded_step_count, _MARGIN_TOLERANCE)

    def _solve_structure(self, structure: _Structure, is_screening: bool) -> Values | None:
        """Return the free parameters of `structure` for a few neurons, or all. Return None if inexact."""
        defaults = {"threshold": self.threshold, "adaptation_jump": self.unit / 8, "v_min": -self.unit / 8}
        starts = np.zeros((len(self.decay_starts), len(structure.names), self.neuron_count))
        for start, decays in zip(starts, self.decay_starts, strict=True):
            values: dict[Any, Any] = {**defaults, **self.gains, **dict(zip(_DECAYS, decays, strict=True))}
            for row, name in zip(start, structure.names, strict=True):
                row[:] = values.get(name, 0)
        scales = np.stack(
            [np.ones_like(self.unit) if x in (*_DECAYS, "coupling") else self.unit for x in structure.names]
        )

        def compute_residuals(parameters: Array, indices: Array) -> Array:
            rows = (parameters * scales[:, indices]).swapaxes(0, 1)[:, :, None]
            trajectory = self._simulate(
                structure,
                {"threshold": self.threshold[indices], **dict(zip(structure.names, rows, strict=True))},
                {x: y[..., indices] for x, y in self.inputs.items()},
                {x: self._flatten_neurons(y)[indices] for x, y in self.rests.items()},
                self.spikes,
            )
            expected = self.margins[..., indices]
            errors = np.stack(np.broadcast_arrays(*trajectory.margins), 1) - expected
            errors /= self.unit[indices] + np.nanmax(np.abs(expected), (0, 1))
            return np.where(np.isnan(errors), 0, errors).reshape(len(parameters), -1, len(indices))

        starts /= scales
        if is_screening:
            indices = np.unique(np.linspace(0, self.neuron_count - 1, _SCREENED_NEURON_COUNT).astype(int))
            tiled = np.concatenate(starts[..., indices], axis=1)
            solutions, residuals = solve_systems(compute_residuals, tiled, np.tile(indices, len(starts)))
            is_solved = (residuals < _MAX_RESIDUAL).reshape(len(starts), -1).any(0).all()
            return dict(zip(structure.names, solutions, strict=True)) if is_solved else None
        solutions, residuals = np.empty_like(scales), np.empty(self.neuron_count)
        for pending in np.array_split(np.arange(self.neuron_count), self.neuron_count // _CHUNK_SIZE + 1):
            for start in starts:
                solutions[:, pending], residuals[pending] = solve_systems(
                    compute_residuals, start[:, pending], pending
                )
                factors = solutions[[name in _DECAYS for name in structure.names]][:, pending]
                is_valid = (residuals[pending] < _MAX_RESIDUAL) & (np.abs(factors - 0.5) < 0.5 + 1e-6).all(0)
                if not (pending := pending[~is_valid]).size:
                    break
            else:
                return None
        noise = max(1e-10, 100 * residuals.max())
        rows = zip(structure.names, solutions * scales, noise * scales, strict=True)
        return {name: _remove_residual(x, error) for name, x, error in rows}

    def _simulate(
        self,
        structure: _Structure,
        values: Mapping[Any, Any],
        inputs: Inputs,
        rests: Mapping[NeuronInput, Array],
        spikes: Array | None = None,
    ) -> _Trajectory:
        """Run `structure` with the parameter `values` on `inputs`, and with the forced `spikes` if any."""
        modes = structure.modes if spikes is None else replace(structure.modes, levels=())
        fields: dict[str, Any] = {
            name: x for name, x in values.items() if name in Neuron.__dataclass_fields__
        }
        fields |= {"fire": self.fire, "reset": structure.reset, "modes": modes}
        op = Neuron("", (), **fields)
        state, trajectory = NeuronState(i=values.get("i_init", 0)), _Trajectory([], [])
        for step in range(-structure.folded_step_count, len(next(iter(inputs.values())))):
            current = values["bias"] + sum(
                values[x] * (inputs[x][step] if step >= 0 and x.steps[step] else rests[x]) for x in inputs
            )
            is_refractory = state.refractory_count
            forced_spikes = None if spikes is None or step < 0 else spikes[step]
            trajectory.steps.append(step_neuron(op, current, state, forced_spikes))
            if step >= 0:
                threshold = 0 if self.fire == "none" else compute_adaptive_threshold(op, state)
                trajectory.margins.append(np.where(is_refractory, np.nan, trajectory.steps[-1].u - threshold))
        return trajectory


def _remove_residual(x: Array, error: Array) -> Array:
    """Return `x`, but uniform, or a short binary fraction, where it is within `error` of that."""
    x = np.full_like(x, np.median(x)) if (np.abs(x - np.median(x)) <= error).all() else x
    rounded = np.rint(x * 256) / 256
    return np.where(np.abs(x - rounded) <= error, rounded, x)
