"""Recomputes the per-channel integers of a graph with stored formats, without reading its weights.

Training rounds the weights on its own device. The biases, thresholds and multipliers after them depend only
on each convolution's scales, biases and weight sums, and come from the same rules as in `lower_graph`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from hapqc import ir
from hapqc.ir import Array
from hapqc.ir.loops import find_components
from hapqc.options import Formats
from hapqc.quantisation.calibration import build_calibrator
from hapqc.quantisation.emitter import QuantisedValue
from hapqc.quantisation.lowering.driver import assemble_graph, finish_lowering, visit_op
from hapqc.quantisation.lowering.neuron_batch import group_neurons
from hapqc.quantisation.lowering.state import Lowering
from hapqc.quantisation.neurons import Potentials
from hapqc.quantisation.settings import FormatSettings
from hapqc.quantisation.weights import Threshold


class ConvSummary(NamedTuple):
    """One float64 per output channel. The sums are those of its positive and negative integer weights."""

    scale: Array
    bias: Array
    positive_sum: Array
    negative_sum: Array


@dataclass(frozen=True, eq=False)
class WeightlessConv(ir.Op):
    """Has the result type of an integer Conv whose weights are stored elsewhere."""

    shape: tuple[int, int, int]
    summary: ConvSummary

    def infer_type(self, inputs: list[ir.TensorType], steps: int) -> ir.TensorType:
        x, (scale, _, positive, negative) = inputs[0].range | ir.ZERO, self.summary
        lows, highs = positive * x.lo + negative * x.hi, positive * x.hi + negative * x.lo
        interval = ir.Interval(int(lows.min()), int(highs.max()))
        return ir.TensorType(self.shape, inputs[0].timed, interval, scale)


class LoweredConstants(NamedTuple):
    """The integer form of the float graph `source`, for one set of convolution parameters."""

    source: ir.Graph
    fixed_ops: Mapping[str, ir.Op]  # from the initial parameters; the other fields take precedence
    changed_ops: Mapping[str, ir.Op]
    potentials: list[Potentials]  # by NeuronBatch
    types: dict[str, ir.TensorType]
    output_names: tuple[str, ...]

    def build_graph(self) -> ir.Graph:
        """Return the graph, in which batched neurons and their `paths` have the initial arrays and types."""
        unsorted, ops = {**self.fixed_ops, **self.changed_ops}, {}

        def add_op(name: str) -> None:  # an op that the initial graph lacks comes last in `unsorted`
            if op := unsorted.pop(name, None):
                for source in () if isinstance(op, ir.Delay) else op.inputs:
                    add_op(source)
                ops[name] = op

        for name in list(unsorted):
            add_op(name)
        graph = assemble_graph(self.source, ops.values(), self.output_names)
        vars(graph)["types"] = self.types  # fills the cached property
        return graph


class ConstantLowering:
    """Lowers the canonical `graph`, which stores every format, for changing convolution parameters.

    `integer` is its integer form for the initial ones. The type of binary spikes never changes, so most
    neurons are quantised in `batches`, and the ops between them and the next Conv are lowered only once.
    """

    def __init__(self, graph: ir.Graph, integer: ir.Graph) -> None:
        self._graph, self._integer, self._settings = graph, integer, FormatSettings(graph, Formats())
        self._calibrator = build_calibrator(graph, Formats(), None, [])
        self.batches = group_neurons(graph, self._settings)
        self.batched_convs = [path[0].name for batch in self.batches for path in batch.paths]
        convs = [op.name for op in graph.ops if isinstance(op, ir.Conv)]
        self.summed_convs = [name for name in convs if name not in self.batched_convs]
        row_counts = [graph.types[name].channels for name in self.summed_convs]
        row_counts += [sum(batch.channel_counts) for batch in self.batches]
        self._row_ranges = [slice(*bounds) for bounds in pairwise(accumulate(row_counts, initial=0))]
        self._fixed, self._changing_ops = self._create_lowering(), list[tuple[int, ir.Op]]()
        self._lower_fixed_ops()

    def lower_constants(self, scales: Array, biases: Array, sums: Array) -> LoweredConstants:
        """Lower for the `scales` and `biases` of all channels of `summed_convs`, then of `batched_convs`.

        `sums` is [2, channels of `summed_convs`], as in `ConvSummary`.
        """
        lowering, fixed = self._create_lowering(), self._fixed
        lowering.values, lowering.conv_inputs = dict(fixed.values), dict(fixed.conv_inputs)
        lowering.emitter.continue_from(fixed.emitter)
        lowering.summaries = {
            name: ConvSummary(scales[rows], biases[rows], *sums[:, rows])
            for name, rows in zip(self.summed_convs, self._row_ranges, strict=False)
        }
        self._visit_ops(self._changing_ops, lowering)
        output_names, emitter = finish_lowering(lowering), lowering.emitter
        potentials = [
            batch.quantise_potentials(scales[rows], biases[rows])
            for batch, rows in zip(self.batches, self._row_ranges[len(self.summed_convs) :], strict=True)
        ]
        return LoweredConstants(
            self._graph, fixed.emitter.ops, emitter.ops, potentials, emitter.types, output_names
        )

    def _create_lowering(self) -> _WeightlessLowering:
        return _WeightlessLowering(self._graph, self._settings, self._calibrator, False, {})

    def _lower_fixed_ops(self) -> None:
        """Lower into `_fixed` the ops that no parameter affects, and list the others in `_changing_ops`."""
        fixed, batched_neurons = self._fixed, {op.name for batch in self.batches for op in batch.ops}
        fixed.emitter.ops, fixed.emitter.types = dict(self._integer.by_name), dict(self._integer.types)
        fixed.values = {name: QuantisedValue(name) for name in batched_neurons}
        path_ops = {op.name for batch in self.batches for path in batch.paths for op in path[1:]}
        ops = [(op, is_loop) for ops, is_loop in find_components(self._graph) for op in ops]
        for index, (op, is_in_loop) in enumerate(ops):
            if op.name in batched_neurons or op.name in path_ops:
                continue
            if is_in_loop or op.name in self.summed_convs or not fixed.values.keys() >= set(op.inputs):
                self._changing_ops.append((index, op))
            else:
                self._visit_ops([(index, op)], fixed)

    def _visit_ops(self, ops: Iterable[tuple[int, ir.Op]], lowering: Lowering) -> None:
        for index, op in ops:
            if op.name in self.batched_convs:
                lowering.narrow_conv_input(op.inputs[0])
                inputs = (lowering.conv_inputs[op.inputs[0]].name,)
                lowering.emitter.ops[op.name] = replace(self._integer.by_name[op.name], inputs=inputs)
            else:
                visit_op(index, op, lowering)


class _WeightlessLowering(Lowering):
    summaries: Mapping[str, ConvSummary]

    def emit_convs(self, ops: list[ir.Conv], threshold: Threshold | None) -> None:
        for op in ops:
            summary, inputs = self.summaries[op.name], (self.conv_inputs[op.inputs[0]].name,)
            self.emitter.emit_op(WeightlessConv(op.name, inputs, self.source.types[op.name].shape, summary))
            bias = ir.to_parameter(summary.bias, np.float64)
            self.values[op.name] = QuantisedValue(op.name, bias, is_wide=True)
