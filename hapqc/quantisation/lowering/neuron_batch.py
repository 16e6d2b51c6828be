"""Quantises the potentials of many layers of neurons in one call, as the channels of one layer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hapqc import ir
from hapqc.ir import Array
from hapqc.quantisation import neurons
from hapqc.quantisation.lowering.neuron import get_stored_format
from hapqc.quantisation.settings import FormatSettings

_CHANNEL_FIELDS = ("threshold", "gain", "offset", "v_init")


class NeuronBatch:
    """The Neurons `ops` of `graph`, which `group_neurons` has put together."""

    def __init__(self, graph: ir.Graph, settings: FormatSettings, ops: Sequence[ir.Neuron]) -> None:
        self.ops, self.channel_counts = ops, [graph.types[op.name].channels for op in ops]
        self.paths = [_find_current_path(graph, op) for op in ops]
        fields: dict[str, Any] = {
            name: self._concatenate_channels([vars(op)[name] for op in ops]) for name in _CHANNEL_FIELDS
        }
        self._merged_op = replace(ops[0], **fields, v_reset=ir.to_parameter(0), v_min=None)
        formats = [x.to_potential_format() for op in ops if (x := get_stored_format(op, settings))]
        self.format = neurons.PotentialFormat(*map(self._concatenate_channels, zip(*formats, strict=True)))

    def quantise_potentials(self, scales: Array, biases: Array) -> neurons.Potentials:
        """Return the potentials of all channels, for the `scales` and `biases` of their convolutions."""
        scale, offset = (x[:, None, None] * self._merged_op.gain for x in (scales, biases))
        return neurons.quantise_potentials(self._merged_op, scale, offset, self.format)

    def _concatenate_channels(self, values: Sequence[Array | int]) -> Array:
        pairs = zip(values, self.channel_counts, strict=True)
        return np.concatenate([np.broadcast_to(x, (count, 1, 1)) for x, count in pairs])


def group_neurons(graph: ir.Graph, settings: FormatSettings) -> list[NeuronBatch]:
    """Group the neurons of `graph` whose input is a Conv of their own, and whose result is binary spikes."""
    groups = defaultdict(list)
    for op in graph.ops:
        if isinstance(op, ir.Neuron) and _is_batchable(graph, op) and get_stored_format(op, settings):
            groups[op.fire, op.reset, op.alpha is None].append(op)
    return [NeuronBatch(graph, settings, ops) for ops in groups.values()]


def _find_current_path(graph: ir.Graph, op: ir.Op) -> list[ir.Op]:
    """Return the Conv that only `op` reads, and the ops between them, which keep its scale and offset.

    The result is empty if there is no such Conv.
    """
    source = graph.by_name[op.inputs[0]]
    if graph.sole_user(source.name) is not op:
        return []
    if isinstance(source, ir.Repeat) or (isinstance(source, ir.Pool) and source.kind == "max"):
        return (path := _find_current_path(graph, source)) and [*path, source]
    return [source] if isinstance(source, ir.Conv) else []


def _is_batchable(graph: ir.Graph, op: ir.Neuron) -> bool:
    """Return whether `op` is lowered with no other op, and only `Potentials` depend on its Conv."""
    return (
        bool(_find_current_path(graph, op))
        and (op.fire in ("ge", "gt") and op.emit == "spikes")
        and not (op.modes.levels or op.modes.is_adaptive)
        and not (op.reset == "value" and op.v_reset.any())
        and (op.v_min is None or not op.v_min.any())
        and all(vars(op)[name].shape[1:] == (1, 1) for name in _CHANNEL_FIELDS)
        and bool((op.gain > 0).all())
    )
