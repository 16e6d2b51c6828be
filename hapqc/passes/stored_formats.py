"""Freezes every format that lowering selects into a float graph's metadata, and unfreezes them.

Beside those choices, `metadata["requested_formats"]` keeps the requested widths, from which to select again.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hapqc import ir
from hapqc.ir import Array
from hapqc.options import Formats
from hapqc.passes.default import CANONICAL
from hapqc.passes.fixed_point import FixedPoint, choose_formats
from hapqc.passes.manager.base import Context
from hapqc.quantisation.quantised_models import has_quantised_source
from hapqc.quantisation.settings import LAYER_FORMAT_KEYS, FormatSettings

CALIBRATION_SAMPLES = 256
_REQUESTED_KEY = "requested_formats"


def to_canonical(graph: ir.Graph) -> ir.Graph:
    """Return the float `graph` as the default pipeline passes it to fixed-point."""
    for step in CANONICAL:
        graph = step.apply(graph, Context())
    return graph


def to_integers(graph: ir.Graph, context: Context | None = None) -> ir.Graph:
    """Lower the canonical `graph` without reporting its quantisation error."""
    return FixedPoint(measure=False).apply(graph, context or Context())


def freeze_formats(graph: ir.Graph, formats: Formats, calibration: Mapping[str, Array]) -> ir.Graph:
    """Return the canonical `graph` with all formats stored. Stored ones stay unless `formats` has widths."""
    graph = to_canonical(unfreeze_formats(graph, formats) if _get_requested_widths(formats) else graph)
    requested = graph.metadata.get(_REQUESTED_KEY, graph.metadata.get("formats", {}))
    context = Context(Formats(formats.input_format, formats.clip_input), calibration=calibration)
    stored = {"formats": choose_formats(graph, context), _REQUESTED_KEY: requested}
    graph = replace(graph, metadata={**graph.metadata, **stored})
    integer_graph = to_integers(graph, context)
    return graph.with_ops(
        replace(quantised_op, interval=None, scale=None)
        if isinstance(quantised_op := integer_graph.by_name.get(op.name), ir.Input)
        else op
        for op in graph.ops
    )


def unfreeze_formats(graph: ir.Graph, formats: Formats) -> ir.Graph:
    """Return `graph` without stored scales and shifts: with its requested widths and those of `formats`."""
    FormatSettings(graph, formats)  # raises for unknown layers and invalid widths
    metadata = dict(graph.metadata)
    previous, requested = (
        metadata.pop(_REQUESTED_KEY, metadata.get("formats", {})),
        _get_requested_widths(formats),
    )
    metadata.pop("formats", None)
    layers = {
        name: _extract_widths(layer, requested)
        for name, layer in previous.get("layers", {}).items()
        if name in graph.by_name
    }
    layers |= {name: layers.get(name, {}) | layer for name, layer in requested.get("layers", {}).items()}
    layers = {name: layer for name, layer in layers.items() if layer}
    merged = _extract_widths(previous) | _extract_widths(requested) | ({"layers": layers} if layers else {})
    return replace(graph, metadata=metadata | ({"formats": merged} if merged else {}))


def has_widths(graph: ir.Graph, formats: Formats) -> bool:
    """Return whether `formats` or `graph` requests any width or leak mode, as a quantised model does."""
    return bool(
        _get_requested_widths(formats) or graph.metadata.get("formats") or has_quantised_source(graph)
    )


def _get_requested_widths(formats: Formats) -> dict[str, Any]:
    layers = {name: _extract_widths(vars(layer)) for name, layer in formats.layers.items()}
    return _extract_widths(vars(formats)) | ({"layers": layers} if layers else {})


def _extract_widths(values: Mapping[str, Any], excluded: Mapping[str, Any] | None = None) -> dict[str, Any]:
    return {
        key: values[key]
        for key in LAYER_FORMAT_KEYS
        if values.get(key) is not None and key not in (excluded or {})
    }
