"""Rounds leaks to sums of shifts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hapqc import ir
from hapqc.ir import Array
from hapqc.passes.manager.base import Context, Pass
from hapqc.quantisation.adaptation import round_coupling
from hapqc.quantisation.calibration import build_calibrator
from hapqc.quantisation.layer_error import measure_layer_errors, record_errors
from hapqc.quantisation.neurons import LEAK_BITS, MAX_DRIFT_STEPS, compute_integration_gain
from hapqc.quantisation.parameters import count_fraction_bits
from hapqc.quantisation.refinement import is_error_above, measure_worst_errors
from hapqc.quantisation.settings import FormatSettings, has_fixed_width
from hapqc.quantisation.weights import Weights, find_grid
from hapqc.support.errors import InputError, Problem

Decay = tuple[ir.Neuron, str, Array]  # a neuron, the name of a decay factor, and that attribute's value

_MAX_LEAK_ERROR = 0.005
_MAX_ROUNDS = 3


@dataclass(frozen=True)
class ShiftLeaks(Pass):
    """Rounds each decay to the fewest signed shifts that change a membrane by at most `tolerance`."""

    name = "shift-leaks"
    keeps_function = False

    tolerance: float = 2.0**-9

    def apply(self, graph: ir.Graph, context: Context) -> ir.Graph:
        if graph.is_integer:
            return graph
        settings = FormatSettings(graph, context.formats)
        decays = [
            (op, key, decay)
            for op in graph.ops
            if isinstance(op, ir.Neuron)
            for key in ("beta", "alpha", "adaptation_decay")[: 2 + op.modes.is_adaptive]
            if (decay := vars(op)[key]) is not None
        ]
        hint = "must lie in 0..1; check the time constants against the step"
        if problems := [
            Problem(op.name, f"{key} {hint}") for op, key, x in decays if np.abs(x - 0.5).max() > 0.500001
        ]:
            raise InputError("some neurons do not decay", problems)
        decays = [
            (op, key, x) for op, key, x in decays if "leak_shift" not in settings.get_stored_choices(op.name)
        ]
        has_ties, tolerances = _has_weights_on_grids(graph), {}
        for op, _, _ in decays:
            if (formats := settings.get_formats(op.name)).leak != "pow2":
                is_finer = has_ties and formats.membrane_bits is None
                tolerances[op.name] = self.tolerance / (2048 if is_finer else 1)
        _tighten_tolerances(graph, decays, tolerances, settings, context)
        result = _round_decays(graph, decays, tolerances)
        max_forced_change = 0.0
        for op, key, decay in decays:
            if op.coupling.any():
                context.exact_decays.setdefault(op.name, {}).setdefault("coupling", op.coupling)
            if change := float(np.abs(vars(result.by_name[op.name])[key] - decay).max()):
                context.exact_decays.setdefault(op.name, {}).setdefault(key, decay)
                max_forced_change = max(max_forced_change, 0 if op.name in tolerances else change)
        if max_forced_change:
            note = f"Single-shift leaks move a decay by up to {max_forced_change:.3g}"
            if context.calibration:
                layers = [op.name for op in graph.ops if isinstance(op, ir.Neuron | ir.Activation)]
                errors = measure_layer_errors(graph, result, context.calibration, layers)
                relative_errors = {name: error.relative for name, error in errors.items()}
                note += f", and {record_errors(context.findings, 'leak_loss', relative_errors)}"
            context.notes.append(f"{note}.")
        return result


def _round_decays(graph: ir.Graph, decays: list[Decay], tolerances: Mapping[str, float]) -> ir.Graph:
    """Round each of `decays` within its neuron's entry in `tolerances`, or to one shift if there is none."""
    ops: dict[str, Any] = dict(graph.by_name)
    steps = max(graph.steps, MAX_DRIFT_STEPS) if graph.stateful else graph.steps
    for op, key, decay in decays:
        leak = np.clip(1 - decay.astype(np.float64), 0, 1)
        if op.name in tolerances:
            rounded = round_to_min_shifts(leak, tolerances[op.name] / compute_integration_gain(decay, steps))
        else:
            rounded = round_to_single_shift(leak)
        ops[op.name] = replace(ops[op.name], **{key: (1 - rounded).astype(np.float32)})
        if key == "adaptation_decay" and op.coupling.any():
            tolerance = tolerances.get(op.name, ShiftLeaks.tolerance)
            ops[op.name] = replace(ops[op.name], coupling=round_coupling(op, tolerance, steps))
    return graph.with_ops(ops.values())


def _tighten_tolerances(
    graph: ir.Graph,
    decays: list[Decay],
    tolerances: dict[str, float],
    settings: FormatSettings,
    context: Context,
) -> None:
    """Lower `tolerances` for the neurons in default formats whose error exceeds `_MAX_LEAK_ERROR`."""
    calibrator = build_calibrator(graph, context.formats, context.calibration, [])
    pending = {name for name in tolerances if not has_fixed_width(settings.get_formats(name))}
    for _ in range(_MAX_ROUNDS):
        result = _round_decays(graph, decays, tolerances)
        pending &= {
            op.name
            for op, key, _ in decays
            for name in (key, "coupling")
            if (vars(result.by_name[op.name])[name] != vars(op)[name]).any()
        }
        errors = measure_worst_errors(result, calibrator, pending)
        pending = {
            name for name in pending if is_error_above(calibrator, name, errors[name], _MAX_LEAK_ERROR)
        }
        if not pending:
            break
        for name in pending:
            tolerances[name] /= 16


def _has_weights_on_grids(graph: ir.Graph) -> bool:
    """Return whether all weights of `graph` stay exact, so that the leak alone decides ties."""
    convs = [op for op in graph.ops if isinstance(op, ir.Conv)]
    return bool(convs) and all(
        find_grid([Weights.from_conv(op, np.ones(1), None)], None) is not None for op in convs
    )


def round_to_single_shift(leak: Array) -> Array:
    """Round `leak` to the nearest power of two, or to 0 below 2^-LEAK_BITS."""
    return np.where(leak >= 2.0**-LEAK_BITS, 2 ** np.floor(np.log2(np.maximum(leak, 1e-9) * 4 / 3)), 0)


def round_to_min_shifts(leak: Array, error: Array) -> Array:
    """Round `leak` within `error` to a value that needs the minimum number of adders."""
    if (leak != leak.flat[0]).any():  # each bit of a leak that varies costs an adder, be it one or zero
        bits = count_fraction_bits(leak, LEAK_BITS, error)
        steps = 2.0 ** (LEAK_BITS if bits is None else bits)
        return np.rint(leak * steps) / steps
    total = 0.0
    while abs(remainder := leak.flat[0] - total) > max(error.min(), 2.0**-LEAK_BITS):
        total += math.copysign(float(round_to_single_shift(np.abs(remainder))), remainder)
    return np.full((1, 1, 1), total)
