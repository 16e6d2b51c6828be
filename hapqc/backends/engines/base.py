"""The interface between an engine and the tiler, the estimates, the emitter and the testbench."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import numpy as np

from hapqc.backends.components.line_buffer import emit_sliding_window
from hapqc.backends.components.stream_adapters import emit_skid_buffer, repack_stream
from hapqc.backends.engines.sizes import list_chunk_sizes
from hapqc.backends.engines.statistics import estimate_clamped_mean
from hapqc.backends.engines.whole_windows import emit_from_whole_windows
from hapqc.backends.engines.workload import ConvWorkload, EngineMapping
from hapqc.backends.modules.definition import RtlModule
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Instance
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import ZERO, Array, Tiling
from hapqc.ir.schedule import Weights
from hapqc.options import LayerTiling
from hapqc.support.integers import list_divisors
from hapqc.targets.families import get_family

# The mean and deviation of the cycles to accumulate one window, each as [activity level, pass].
AccumulationCycles = tuple[Array, Array]


class MinResources(NamedTuple):
    """A lower bound on the area of a tiling, with which the search skips most candidates."""

    lut_count: float
    memory_count: int = 0  # weight memories of this width and at least this depth
    memory_width: int = 1
    memory_depth: int = 1


class UtilisationProbe(NamedTuple):
    """Verilog expressions for the state of `banks` adder slots in a cycle. Except `run`, one bit each."""

    banks: int
    run: str  # the pipeline is enabled
    valid: str  # an input is available
    issue: str  # the input is consumed
    hit: str  # the input has weights to add


class Engine(ABC):
    """A hardware implementation of Conv. Subclass it in a module of this package, with `@register_engine`.

    The defaults describe an engine that consumes one word of a window per cycle, whatever the data.
    """

    name: ClassVar[str]  # the value of `Tiling.engine`
    module: ClassVar[RtlModule]
    is_data_dependent: ClassVar[bool] = False  # whether its cycles depend on the input activity
    streams_per_bank: ClassVar[int] = 1  # each stream takes `Tiling.word` input channels per beat
    lanes_per_group: ClassVar[int | None] = None  # lanes that share a weight address; None means all
    has_ternary_lanes: ClassVar[bool] = False  # whether its module passes PLAN to hapqc_accumulator
    omits_pruned_inputs: ClassVar[bool] = False  # whether `masked` selects `ConvWorkload.unpruned_window`
    min_window_cycles: ClassVar[int] = 2
    prefers_whole_windows: ClassVar[bool] = (
        False  # tried with whole windows even if the rate does not need them
    )

    # Tilings

    def is_candidate(self, workload: ConvWorkload, weights: Weights) -> bool:
        """Return whether the tiler tries this engine for `workload` when no engine is pinned."""
        return True

    def is_required(self, workload: ConvWorkload, weights: Weights) -> bool:
        """Return whether the option `weights` selects this engine to the exclusion of the candidates."""
        return False

    @abstractmethod
    def enumerate_tilings(
        self, workload: ConvWorkload, weights: Weights, pins: LayerTiling
    ) -> Iterable[Tiling]:
        """Return the tilings to try, with `units` = 1. A size in `pins` replaces the candidate sizes."""

    def enumerate_by_bit_tilings(self, workload: ConvWorkload, pins: LayerTiling) -> Iterable[Tiling]:
        """Return the tilings that take each set bit of an input as one spike."""
        return ()

    def enumerate_dsp_tilings(
        self, mapping: EngineMapping, family_name: str, max_dsp_count: float
    ) -> Iterable[Tiling]:
        """Return the variants of `mapping.tiling` that multiply in at most `max_dsp_count` DSP blocks."""
        return ()

    def list_unit_counts(self, workload: ConvWorkload, tiling: Tiling, pins: LayerTiling) -> list[int]:
        """Return the ascending values of `units` for `tiling`. Only a vector's last beat may be partial."""
        if tiling.lanes < workload.output_count:
            return list_divisors(tiling.lanes)
        return (
            list(range(1, tiling.lanes + 1)) if pins.units else list_chunk_sizes(tiling.lanes, tiling.lanes)
        )

    def explain_rejection(self, workload: ConvWorkload, weights: Weights, pins: LayerTiling) -> str:
        """Return the constraint that is violated when `enumerate_tilings` is empty, and the fix."""
        return f"the {self.name} engine has no such tiling for this layer; change the pins or the engine"

    def explain_unit_count(self, workload: ConvWorkload, tilings: list[Tiling], pins: LayerTiling) -> str:
        """Return the constraint that `pins.units` violates in all of `tilings`."""
        return explain_units_by_lanes(workload, tilings, pins)

    def supports_phases(self, tiling: Tiling) -> bool:
        """Return whether `module` passes PHASES to hapqc_word_counter with `tiling`."""
        return False

    def stores_windows(self, tiling: Tiling) -> bool:
        """Return whether the engine takes each window once for all passes, `Tiling.word` inputs per beat."""
        return False

    # Estimates. Cycles assume that the input is always valid and the output always ready.

    def count_scan_cycles(self, mapping: EngineMapping) -> int:
        """Return the cycles to read one window in one pass."""
        return mapping.words_per_window

    def select_queue_depth(self, mapping: EngineMapping) -> int:
        """Return the depth of the queue between the input and the accumulators."""
        return 0

    def estimate_accumulation_cycles(self, mapping: EngineMapping) -> AccumulationCycles:
        """Estimate the cycles to accumulate one window. They do not depend on `Tiling.units`."""
        shape = 1, mapping.pass_count
        return np.full(shape, float(self.count_scan_cycles(mapping))), np.zeros(shape)

    def estimate_window_cycles(
        self, mapping: EngineMapping, accumulation: AccumulationCycles | None = None
    ) -> Array:
        """Estimate the cycles per window at each activity level. A caller may cache `accumulation`."""
        mean, deviation = accumulation or self.estimate_accumulation_cycles(mapping)
        # A window cannot end before the previous one has been output.
        cycles = estimate_clamped_mean(
            mean, deviation, max(mapping.output_beat_count, self.min_window_cycles)
        )
        # The scan runs ahead by a queue, which absorbs part of the deviation.
        scan_cycles = self.count_scan_cycles(mapping)
        unabsorbed_fraction = min(1.0, (scan_cycles / 64) ** 0.5)
        return estimate_clamped_mean(cycles, unabsorbed_fraction * deviation, scan_cycles).sum(axis=1)

    def estimate_cycles(
        self, mapping: EngineMapping, accumulation: AccumulationCycles | None = None
    ) -> float:
        """Estimate the mean cycles per sample. A caller may cache `accumulation`."""
        workload = mapping.workload
        fractions = workload.window_activity.fractions if self.is_data_dependent else np.ones(1)
        return float(fractions @ self.estimate_window_cycles(mapping, accumulation)) * workload.vector_count

    def estimate_min_accumulation_cycles(self, mapping: EngineMapping) -> float:
        """Return a lower bound on the mean cycles for one window in one pass."""
        return self.count_scan_cycles(mapping)

    def count_max_accumulation_cycles(self, mapping: EngineMapping) -> int:
        """Return the cycles for one window in one pass when every input has its maximum value."""
        return self.count_scan_cycles(mapping)

    def estimate_min_cycles(self, mapping: EngineMapping) -> float:
        """Return a quick lower bound on the cycles per sample, from the input rate and the accumulation."""
        workload = mapping.workload
        input_beat_count = 1 if mapping.tiling.whole_window else mapping.input_beat_count
        input_cycles = input_beat_count * workload.unflattened.input_vector_count
        return max(
            input_cycles,
            self.estimate_min_accumulation_cycles(mapping) * mapping.pass_count * workload.vector_count,
        )

    def count_max_cycles(self, mapping: EngineMapping) -> int:
        """Return the worst-case cycles per sample, with no overlap between accumulation and output."""
        pass_cycles = self.count_max_accumulation_cycles(mapping) + mapping.output_beat_count + 1
        return pass_cycles * mapping.pass_count * mapping.workload.vector_count

    @abstractmethod
    def estimate_min_resources(self, mapping: EngineMapping, family_name: str) -> MinResources:
        """Return a quick lower bound on the area. If it is too high, the tiler misses the best tiling."""

    # Emission

    def emit(
        self, builder: Builder, mapping: EngineMapping, stream: Stream, cycles: float | None = None
    ) -> Stream:
        """Add the instances that compute the Conv of `stream`, and return the stream of sums.

        `cycles` is the caller's estimate per sample, if it has one.
        """

        def emit_replica(windows: Stream) -> Stream:
            if get_family(builder.family).needs_engine_retiming:
                return emit_skid_buffer(
                    builder, self.emit_datapath(builder, mapping, emit_skid_buffer(builder, windows), cycles)
                )
            return self.emit_datapath(builder, mapping, windows, cycles)

        if mapping.tiling.whole_window:
            return emit_from_whole_windows(builder, mapping, stream, emit_replica)
        return emit_replica(self.emit_windows(builder, mapping, stream))

    def emit_windows(self, builder: Builder, mapping: EngineMapping, stream: Stream) -> Stream:
        """Repack `stream` to the engine's input width, and add a line buffer for the windows."""
        stream = stream.resize_elements(mapping.workload.original.input_range | ZERO)
        stream = repack_stream(builder, stream, mapping.input_lane_count)
        return emit_sliding_window(builder, stream, mapping.workload.op.window, mapping.window_repeat_count)

    @abstractmethod
    def emit_datapath(
        self, builder: Builder, mapping: EngineMapping, windows: Stream, cycles: float | None
    ) -> Stream:
        """Add an instance of `module` that reads `windows`, and its memories. Return the stream of sums."""

    def list_utilisation_probes(self, instance: Instance, path: str) -> list[UtilisationProbe]:
        """Return the testbench's probes of `instance`, whose hierarchical name is `path`."""
        return [UtilisationProbe(1, f"{path}.in_ready_o", f"{path}.in_valid_i", f"{path}.in_valid_i", "1'b1")]


def explain_units_by_lanes(workload: ConvWorkload, tilings: list[Tiling], pins: LayerTiling) -> str:
    """Return the constraint of the default `Engine.list_unit_counts` that `pins.units` violates."""
    lane_counts = sorted({tiling.lanes for tiling in tilings})
    relation = "be at most" if lane_counts[0] >= workload.output_count else "divide"
    if pins.lanes:
        return f"units must {relation} lanes ({pins.lanes}), got {pins.units}"
    return (
        f"units must {relation} lanes, which for {workload.output_count} output channels is one of "
        f"{', '.join(map(str, lane_counts))}, got {pins.units}; change units, or pin lanes as well"
    )
