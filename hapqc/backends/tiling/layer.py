"""The search for the minimum-cost tiling of one layer at a given initiation interval."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from hapqc import ir
from hapqc.backends.components.stream_adapters import repack_stream
from hapqc.backends.engines.base import AccumulationCycles
from hapqc.backends.engines.polyphase import find_phases
from hapqc.backends.engines.whole_windows import emit_from_whole_windows
from hapqc.backends.engines.workload import ConvWorkload, EngineMapping
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Memory
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.ops import EMITTERS
from hapqc.backends.tiling.candidates import (
    enumerate_candidates,
    enumerate_polyphase_candidates,
    list_unit_counts,
)
from hapqc.backends.tiling.pins import explain_rejection, format_pins
from hapqc.backends.tiling.usage import (
    MAX_STYLE_COUNT,
    UnallocatedUsage,
    estimate_unallocated_usage,
    tabulate_styles,
)
from hapqc.ir import Array, Tiling
from hapqc.ir.schedule import SINGLE_PIXEL
from hapqc.ir.types import Pair
from hapqc.options import LayerTiling
from hapqc.support.errors import InputError, Problem
from hapqc.support.integers import ceil_div
from hapqc.targets.devices import Device
from hapqc.targets.families import get_family
from hapqc.targets.resources import ResourceUsage

CONSUMER_OPS = (ir.FixedNeuron, ir.Rescale, ir.Table)  # costed with the engine that precedes them
_DEFAULT_CONSUMER_LUTS_PER_BIT = 6  # for a consumer that is neither a neuron nor a requantisation
_MIN_OVERHEAD_FRACTION = 0.8  # of the smallest overhead so far, since a later tiling may have less
_BAND_COUNT = 16  # per sample; buffers absorb shorter bursts
_MAX_BURST_FACTOR = 2


class LayerSearch:
    """Costs each candidate by emitting its instances, so that the search and the report use one model."""

    def __init__(
        self,
        graph: ir.Graph,
        op: ir.Conv,
        schedule: ir.Schedule,
        device: Device,
        pins: LayerTiling,
        max_dsp_count: float = 0,
        needs_whole_windows: bool = False,
    ) -> None:
        self.graph, self.schedule, self.device, self.pins = graph, schedule, device, pins
        self.workload = workload = ConvWorkload(op, graph.types[op.inputs[0]], graph.steps, schedule.patches)
        candidates = self._enumerate_device_candidates(pins, max_dsp_count, needs_whole_windows)
        self.unit_counts_by_candidate = {
            candidate: counts
            for candidate in candidates
            if (counts := list_unit_counts(workload, candidate, pins))
        }
        if not self.unit_counts_by_candidate and not needs_whole_windows:
            cause = explain_rejection(workload, schedule.weights, pins, candidates)
            raise InputError(
                "a pinned tiling cannot be built", [Problem(op.name, f"{format_pins(pins)}: {cause}")]
            )
        self._candidates = list(self.unit_counts_by_candidate)
        self._indices = {candidate: index for index, candidate in enumerate(self._candidates)}
        self._mappings = [workload.map_to_engine(candidate) for candidate in self._candidates]
        self._min_cycles = np.array(
            [mapping.engine.estimate_min_cycles(mapping) for mapping in self._mappings]
        )
        self._is_data_dependent = np.array([mapping.engine.is_data_dependent for mapping in self._mappings])
        self._min_usages = np.full(
            (len(self._candidates), MAX_STYLE_COUNT, len(ResourceUsage._fields)), np.nan
        )
        self._accumulation_cycles: dict[int, AccumulationCycles] = {}
        self._cycles: dict[tuple[int, int], float] = {}
        self._usages: dict[Tiling, UnallocatedUsage] = {}
        self._buffer_usages: dict[tuple[bool, Pair, int, int], UnallocatedUsage] = {}
        self._consumer_usages: dict[tuple[int, int], UnallocatedUsage] = {}

    def _enumerate_device_candidates(
        self, pins: LayerTiling, max_dsp_count: float, needs_whole_windows: bool
    ) -> list[Tiling]:
        """Return the candidates within the family's decoder width, followed by their DSP variants."""
        max_decoder_width = get_family(self.device.family).max_decoder_width
        candidates, dsp_candidates = [], list[Tiling]()
        workload, weights = self.workload, self.schedule.weights
        # Without its zeros, a layer may reach a rate that would otherwise need whole windows.
        phases = find_phases(self.graph, workload.op) if workload.replica_count == 1 else SINGLE_PIXEL
        for candidate in (
            *enumerate_candidates(workload, weights, pins, needs_whole_windows),
            *enumerate_polyphase_candidates(workload, phases, weights, pins),
        ):
            mapping = self.workload.map_to_engine(candidate)
            if pins.word or max_decoder_width is None or mapping.tiling.word <= max_decoder_width:
                candidates.append(candidate)
                dsp_candidates += mapping.engine.enumerate_dsp_tilings(
                    mapping, self.device.family, max_dsp_count
                )
        return candidates + dsp_candidates

    def select_min_cost_tiling(
        self, interval: float, unit_costs: ResourceUsage, burst_weight: float = 0
    ) -> Tiling:
        """Return the minimum-cost tiling within `interval` cycles or, failing that, within `min_interval`.

        The cycles of a data-dependent tiling count `burst_factor` ** `burst_weight` times.
        """
        limits = interval / self.burst_factor ** (burst_weight * self._is_data_dependent)
        indices = np.flatnonzero(self._min_cycles <= limits)
        min_costs = (self._get_min_usages(indices) @ unit_costs).min(axis=1)
        best, best_cost, max_engine_cost = None, math.inf, math.inf
        for min_cost, index in sorted(zip(min_costs.tolist(), indices.tolist(), strict=True)):
            if min_cost >= max_engine_cost:
                break
            tiling = self._select_min_units(index, limits[index])
            if not tiling:
                continue
            is_estimated = tiling in self._usages
            if (
                best
                and not is_estimated
                and min_cost + self._estimate_overhead(tiling, unit_costs) >= best_cost
            ):
                continue
            if (cost := self.estimate_usage(tiling).compute_cost(unit_costs)) < best_cost:
                best, best_cost = tiling, cost
                max_engine_cost = cost - self._estimate_min_overhead(unit_costs)
        return best or self.select_min_cost_tiling(max(interval, self.min_interval), unit_costs)

    @cached_property
    def burst_factor(self) -> float:
        """The activity in the busiest bands of rows of the calibration samples, relative to the mean."""
        activity = self.workload.window_activity.by_window
        is_time_innermost = self.schedule.is_time_innermost(self.workload.op.name)
        by_sample = (activity.swapaxes(1, 2) if is_time_innermost else activity).reshape(len(activity), -1)
        bands = np.array_split(by_sample, min(_BAND_COUNT, by_sample.shape[1]), axis=1)
        means = np.sort(np.ravel([band.mean(axis=1) for band in bands]))
        peak = means[-ceil_div(len(means), _BAND_COUNT // 2) :].mean()
        return float(np.clip(peak / max(means.mean(), 1e-9), 1, _MAX_BURST_FACTOR))

    def _get_min_usages(self, indices: Array) -> Array:
        """Return a lower bound on the engines of candidates `indices`, as [candidate, style, resource]."""
        missing = indices[np.isnan(self._min_usages[indices, 0, 0])]
        mappings = [self._mappings[index] for index in missing]
        bounds = [mapping.engine.estimate_min_resources(mapping, self.device.family) for mapping in mappings]
        memories = [
            Memory(bound.memory_width, bound.memory_depth, "weights", mapping.arrange_weights)
            for mapping, bound in zip(mappings, bounds, strict=True)
        ]
        styles = tabulate_styles(memories, self.schedule.weights, self.device)
        for index, bound, usages in zip(missing, bounds, styles, strict=True):
            logic = ResourceUsage(bound.lut_count, dsp=self._candidates[index].on_dsp)
            self._min_usages[index] = self.workload.replica_count * (bound.memory_count * usages + logic)
        return self._min_usages[indices]

    def _select_min_units(self, index: int, interval: float) -> Tiling | None:
        """Return candidate `index` with the fewest units that reach `interval`, or None if no count does."""
        candidate = self._candidates[index]
        unit_counts = self.unit_counts_by_candidate[candidate]
        if self._estimate_candidate_cycles(index, unit_counts[-1]) > interval:
            return None
        sum_count = self.workload.output_count * self.workload.vector_count / self.workload.replica_count
        unit_count = next(
            count
            for count in unit_counts
            if count == unit_counts[-1]
            or (sum_count / count <= interval and self._estimate_candidate_cycles(index, count) <= interval)
        )
        return replace(candidate, units=unit_count)

    @cached_property
    def min_interval(self) -> float:
        best = math.inf
        for index in np.argsort(self._min_cycles, kind="stable").tolist():
            if self._min_cycles[index] >= best:
                break
            max_unit_count = self.unit_counts_by_candidate[self._candidates[index]][-1]
            best = min(best, self._estimate_candidate_cycles(index, max_unit_count))
        return best

    @property
    def max_interval(self) -> float:
        return float(self._min_cycles.max())

    def estimate_cycles(self, tiling: Tiling) -> float:
        return self._estimate_candidate_cycles(self._indices[replace(tiling, units=1)], tiling.units)

    def _estimate_candidate_cycles(self, index: int, unit_count: int) -> float:
        if (index, unit_count) not in self._cycles:
            mapping = self._mappings[index]
            if index not in self._accumulation_cycles:
                self._accumulation_cycles[index] = mapping.engine.estimate_accumulation_cycles(mapping)
            mapping = replace(mapping, tiling=replace(mapping.tiling, units=unit_count))
            cycles = mapping.engine.estimate_cycles(mapping, self._accumulation_cycles[index])
            self._cycles[index, unit_count] = max(cycles, float(self._min_cycles[index]))
        return self._cycles[index, unit_count]

    def estimate_usage(self, tiling: Tiling) -> UnallocatedUsage:
        """Return the resource usage of the layer with `tiling`, and of the ops that consume its sums."""
        if tiling not in self._usages:
            mapping, builder = self.workload.map_to_engine(tiling), self._create_builder()
            stream = self._declare_input(builder, mapping)
            sums = mapping.engine.emit(builder, mapping, stream, self.estimate_cycles(tiling))
            layout = sums.lane_count, sums.beat_count
            if layout not in self._consumer_usages:
                self._consumer_usages[layout] = self._estimate_consumer_usage(sums)
            self._usages[tiling] = self._sum_usage(builder) + self._consumer_usages[layout]
        return self._usages[tiling]

    def _declare_input(self, builder: Builder, mapping: EngineMapping) -> Stream:
        reads_port = isinstance(self.graph.by_name[self.workload.op.inputs[0]], ir.Input)
        patch = self.workload.input_patch
        lane_count = mapping.source_lane_count if reads_port or patch != SINGLE_PIXEL else 1
        return builder.declare_stream("x", self.workload.input_type, lane_count, patch)

    def _estimate_min_overhead(self, unit_costs: ResourceUsage) -> float:
        """Return a cost that any tiling has beyond its engine, from the line buffers and consumers so far."""
        return _MIN_OVERHEAD_FRACTION * sum(
            min((usage.logic.lut_sites * unit_costs.lut for usage in usages), default=0)
            for usages in (self._buffer_usages.values(), self._consumer_usages.values())
        )

    def _estimate_overhead(self, tiling: Tiling, unit_costs: ResourceUsage) -> float:
        """Return the cost of the line buffer and, if known, of the consumers. Many tilings share them."""
        mapping = self.workload.map_to_engine(tiling)
        key = tiling.whole_window, tiling.phases, mapping.input_lane_count, mapping.window_repeat_count
        if key not in self._buffer_usages:
            builder = self._create_builder()
            stream = self._declare_input(builder, mapping)
            if tiling.whole_window:
                emit_from_whole_windows(builder, mapping, stream, lambda windows: windows)
            else:
                mapping.engine.emit_windows(builder, mapping, stream)
            self._buffer_usages[key] = self._sum_usage(builder)
        layout = (
            self.workload.replica_count * tiling.units,
            mapping.passes_per_window * mapping.output_beat_count,
        )
        consumers = self._consumer_usages.get(layout)
        consumer_cost = consumers.compute_cost(unit_costs) if consumers else 0
        return self._buffer_usages[key].compute_cost(unit_costs) + consumer_cost

    def _estimate_consumer_usage(self, stream: Stream) -> UnallocatedUsage:
        """Return the usage of the ops that follow the engine, which have as many lanes as `stream`."""
        builder, op = self._create_builder(), self.graph.sole_user(self.workload.op.name)
        while isinstance(op, CONSUMER_OPS):
            stream, op = EMITTERS[type(op)](builder, op, [stream]), self.graph.sole_user(op.name)
        default_usage = ResourceUsage(
            lut_sites=0 if builder.instances else _DEFAULT_CONSUMER_LUTS_PER_BIT * stream.width
        )
        if stream.slot_count != stream.channel_count:
            repack_stream(builder, stream, 1)
        usage = self._sum_usage(builder)
        return UnallocatedUsage(usage.logic + default_usage, usage.memories)

    def _create_builder(self) -> Builder:
        builder = Builder(self.graph, self.schedule, self.device.family)
        builder.op, builder.has_timing = self.workload.op.name, False
        return builder

    def _sum_usage(self, builder: Builder) -> UnallocatedUsage:
        return estimate_unallocated_usage(builder.instances, self.schedule.weights, self.device)
