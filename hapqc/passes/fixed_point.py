"""Lowers a float graph to integers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.interpreter.batching import validate_inputs
from hapqc.ir.ops.windowed import broadcast_input_channels
from hapqc.passes.manager.base import Context, Pass
from hapqc.quantisation.calibration import build_calibrator
from hapqc.quantisation.layer_error import compare_end_to_end, record_errors
from hapqc.quantisation.refinement import FormatRefiner
from hapqc.quantisation.settings import FormatSettings


@dataclass(frozen=True)
class FixedPoint(Pass):
    """Chooses every format, and replaces floats by integers. `measure` reports each layer's error."""

    name = "fixed-point"
    keeps_function = False

    measure: bool = True

    def apply(self, graph: ir.Graph, context: Context) -> ir.Graph:
        if graph.is_integer:
            return graph
        refiner = _refine_formats(graph, context)
        result = refiner.result
        _report_weights(graph, result, context)
        if refiner.settings.is_overridden:
            context.notes.append(
                "The options differ from the model's stored formats, so its scales were chosen anew."
            )
        if self.measure:
            _report_errors(refiner, context)
        return result


def choose_formats(graph: ir.Graph, context: Context) -> dict[str, Any]:
    """Return every format that lowering selects for `graph`, to store as `metadata["formats"]`."""
    return {"layers": dict(_refine_formats(graph, context).choices)}


def _refine_formats(graph: ir.Graph, context: Context) -> FormatRefiner:
    settings = FormatSettings(graph, context.formats)
    calibrator = build_calibrator(graph, context.formats, context.calibration, context.notes)
    refiner = FormatRefiner(graph, settings, calibrator, context.formats.clip_input)
    if context.calibration:
        validate_inputs(refiner.result, Dataset(context.calibration))
    refiner.refine()
    return refiner


def _report_errors(refiner: FormatRefiner, context: Context) -> None:
    graph, samples = refiner.graph, context.calibration
    if errors := {name: error.relative for name, error in refiner.measure_all_layers().items()}:
        if samples:
            context.notes.append(f"Fixed point changes {record_errors(context.findings, 'loss', errors)}.")
        else:
            context.notes.append(
                f"On synthetic inputs, fixed point changes {record_errors({}, 'loss', errors)}. "
                "--calib measures this on your data."
            )
    context.format_problems += refiner.find_problems()
    if samples:
        decays: dict[str, Any] = context.exact_decays
        source = graph.with_ops(replace(op, **decays.get(op.name, {})) for op in graph.ops)
        context.notes += compare_end_to_end(source, refiner.result, samples, context.labels)


def _report_weights(graph: ir.Graph, result: ir.Graph, context: Context) -> None:
    errors = {}
    for op in result.ops:
        if isinstance(op, ir.Conv) and isinstance(exact := graph.by_name[op.name], ir.Conv):
            errors[op.name] = _compute_weight_error(exact, op, result)
            context.findings.setdefault(op.name, {})["weight_error"] = errors[op.name]
            if not op.weight.any():
                context.notes.append(f'All weights of "{op.name}" are zero.')
    if errors and max(errors.values()) > 0.01:
        worst = max(errors, key=errors.__getitem__)
        context.notes.append(
            f'Rounding changes the weights by at most {errors[worst]:.1%} (RMS), in "{worst}".'
        )


def _compute_weight_error(exact: ir.Conv, op: ir.Conv, graph: ir.Graph) -> float:
    scales = graph.types[op.name].scales[:, None, None, None] / broadcast_input_channels(
        op, graph.types[op.inputs[0]].scales
    )
    return float(np.linalg.norm(op.weight * scales - exact.weight) / (np.linalg.norm(exact.weight) or 1))
