"""Each layer's formats, from the options and from what the model stores under `metadata["formats"]`."""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from hapqc import ir
from hapqc.options import Formats, LayerFormat
from hapqc.support.errors import InputError, Problem
from hapqc.support.option_fields import Range, get_ranges

LAYER_FORMAT_KEYS = tuple(field.name for field in fields(LayerFormat))
_CHOICE_LIMITS = {
    "widen": Range(0, 59),
    "shift": Range(0, 59),
    "current_bits": Range(0, 60),
    "max_count": Range(1, 2**32),
    "tie_slack": Range(-(2**32), 2**32),
    "trim": Range(0, 8),
    "extra_bits": Range(0, 32),
    "leak_shift": Range(0, 24),
    "synapse_shift": Range(0, 24),
    "adaptation_bits": Range(0, 24),
}
_GRID_KEYS = ("grid", "index")
_LAYER_OPS = (ir.Conv, ir.ConvTranspose, ir.Neuron, ir.Activation)


class FormatSettings:
    """The formats of each op. Precedence: layer option, model option, stored layer, stored model."""

    def __init__(self, graph: ir.Graph, options: Formats) -> None:
        stored = graph.metadata.get("formats", {})
        overrides = {name: vars(layer) for name, layer in options.layers.items()}
        problems = [*_find_option_problems(graph, options, overrides), *_find_stored_problems(graph, stored)]
        if problems:
            raise InputError("the formats cannot be used", problems)
        self._stored: Mapping[str, Mapping[str, Any]] = stored.get("layers", {})
        self._options = [_expand_layer_formats(graph, overrides), defaultdict(lambda: vars(options))]
        self._tables = [
            *self._options,
            _expand_layer_formats(graph, self._stored),
            defaultdict(lambda: stored),
        ]
        # Scales and shifts depend on one another, so one changed width invalidates all of them.
        self.is_overridden = any(
            _find_first_value(self._options, name, key) not in (None, layer[key])
            for name, layer in self._stored.items()
            for key in LAYER_FORMAT_KEYS
            if key in layer
        )

    def get_formats(self, name: str) -> LayerFormat:
        """Return the widths and leak mode of the op `name`."""
        return LayerFormat(*(_find_first_value(self._tables, name, key) for key in LAYER_FORMAT_KEYS))

    @property
    def has_stored_choices(self) -> bool:
        """Whether scales or shifts that the model stores are in effect."""
        return any(self.get_stored_choices(name).keys() - LAYER_FORMAT_KEYS for name in self._stored)

    def get_stored_choices(self, name: str) -> Mapping[str, Any]:
        """Return the scales and shifts that the model stores for the op `name`, unless overridden."""
        return {} if self.is_overridden else self._stored.get(name, {})


def has_fixed_width(formats: LayerFormat) -> bool:
    return bool(formats.weight_bits or formats.membrane_bits)


def _find_first_value(tables: list[Any], name: str, key: str) -> Any:
    return next((value for table in tables if (value := table[name].get(key)) is not None), None)


def _expand_layer_formats(
    graph: ir.Graph, layers: Mapping[str, Mapping[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Apply each entry of `layers` to both the Conv and the neuron or activation of its layer."""
    table: dict[str, dict[str, Any]] = defaultdict(dict)
    overrides = {
        name: {k: v for k in LAYER_FORMAT_KEYS if (v := layer.get(k)) is not None}
        for name, layer in layers.items()
    }
    for name, values in overrides.items():
        for partner in _find_paired_ops(graph, graph.by_name[name]):
            table[partner] |= values
    for name, values in overrides.items():
        table[name] |= values
    return table


def _is_within_layer(op: ir.Op) -> bool:
    """Return whether a Conv and a neuron or activation with `op` between them still form one layer."""
    is_scaling = op.preserves_scale or isinstance(op, ir.Affine | ir.TimeAffine)
    return op.is_channelwise and is_scaling and not isinstance(op, ir.TimeReduce)


def _find_paired_ops(graph: ir.Graph, op: ir.Op) -> set[str]:
    is_conv = isinstance(op, ir.Conv | ir.ConvTranspose)
    paired, visited = set(), {op.name}
    pending: list[ir.Op] = [op] if isinstance(op, _LAYER_OPS) else []
    while pending:
        current = pending.pop()
        for other in graph.users[current.name] if is_conv else [graph.by_name[x] for x in current.inputs]:
            if _is_within_layer(other) and other.name not in visited:
                visited.add(other.name)
                pending.append(other)
            elif isinstance(other, _LAYER_OPS) and isinstance(other, ir.Conv | ir.ConvTranspose) != is_conv:
                paired.add(other.name)
    return paired


def _find_option_problems(graph: ir.Graph, options: Formats, layers: Mapping[str, Any]) -> Iterator[Problem]:
    yield from _find_value_problems("formats", vars(options))
    names = [op.name for op in graph.ops if isinstance(op, (*_LAYER_OPS, ir.Input))]
    for name, layer in layers.items():
        yield from _find_value_problems(name, layer)
        if name not in names:
            nearest = difflib.get_close_matches(name, names, n=3, cutoff=0)
            yield Problem(name, f"no layer has this name; the nearest are {', '.join(nearest)}")


def _find_value_problems(location: str, values: Mapping[str, Any]) -> Iterator[Problem]:
    for key, valid_range in (get_ranges(LayerFormat) | _CHOICE_LIMITS).items():
        value = values.get(key)
        entries = value if key == "shift" and isinstance(value, list) else [value]
        if value is not None and not all(type(n) is int and n in valid_range for n in entries):
            yield Problem(location, f"{key} is {value}; use an integer {valid_range}")
    if values.get("leak") not in (None, "auto", "pow2"):
        yield Problem(location, f'leak is "{values["leak"]}"; use "auto" or "pow2"')


def _find_stored_problems(graph: ir.Graph, stored: Any) -> Iterator[Problem]:
    hint = "train the model again, or export it without stored formats"
    layers = stored.get("layers", {}) if isinstance(stored, dict) else None
    if not isinstance(layers, dict) or not all(isinstance(layer, dict) for layer in layers.values()):
        yield Problem("metadata", f"the stored formats are not a table of layers; {hint}")
        return
    yield from _find_value_problems("metadata", stored)
    for name, layer in layers.items():
        if name not in graph.by_name:
            yield Problem(name, f"the model stores formats for this layer but does not have it; {hint}")
            continue
        yield from _find_value_problems(name, layer)
        for key, value in layer.items():
            if not _is_valid_choice(key, value, graph.types[name].channels):
                yield Problem(name, f'the stored "{key}" does not match this layer; {hint}')


def _is_valid_choice(key: str, value: Any, channels: int) -> bool:
    if key in _GRID_KEYS:
        is_triple = isinstance(value, list) and [type(x) for x in value] == [int, int, float]
        return is_triple and -(2**32) <= value[0] <= value[1] <= 2**32 and 0 < value[2] < np.inf
    if key not in ("scale", "shift"):
        return key in LAYER_FORMAT_KEYS or key in _CHOICE_LIMITS
    if not isinstance(value, list) or len(value) not in (1, channels):
        return False
    return key == "shift" or all(type(x) in (int, float) and 0 < x < np.inf for x in value)
