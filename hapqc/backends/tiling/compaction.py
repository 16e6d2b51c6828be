"""The search for a layer that may also skip its silent pixels."""

from bisect import bisect_left
from dataclasses import replace
from functools import cached_property

from hapqc import ir
from hapqc.backends.engines.compaction import CompactedLayer, can_skip_silence
from hapqc.backends.ops.compacted_layer import INNER_SCHEDULE_CYCLES, emit_active_pixels
from hapqc.backends.tiling.layer import LayerSearch
from hapqc.backends.tiling.patches import has_whole_window_support
from hapqc.backends.tiling.usage import UnallocatedUsage
from hapqc.ir import Tiling
from hapqc.options import LayerTiling
from hapqc.targets.resources import ResourceUsage

_MAX_ACTIVE_FRACTION = 0.2
_ACTIVITY_MARGIN = 1.75  # the interval holds for this many times the active pixels of calibration
_CYCLES_PER_STEP = [round(2 * 1.15**exponent, 1) for exponent in range(56)]  # tried for an active pixel
_MAX_ATTEMPT_COUNT = 4


class _ActivePixelSearch(LayerSearch):
    """Its input is whole windows already, so it needs no window buffer."""

    def _enumerate_device_candidates(
        self, pins: LayerTiling, max_dsp_count: float, needs_whole_windows: bool
    ) -> list[Tiling]:
        candidates = super()._enumerate_device_candidates(pins, max_dsp_count, needs_whole_windows)
        return [candidate for candidate in candidates if not candidate.whole_window]


class CompactingLayerSearch(LayerSearch):
    """Also tries `Tiling.skips_silence`, if calibration left most pixels silent and nothing is pinned."""

    @cached_property
    def _layer(self) -> CompactedLayer | None:
        workload = self.workload
        if not (
            workload.events is not None
            and self.pins == LayerTiling()
            and can_skip_silence(self.graph, workload.op, self.schedule)
            and has_whole_window_support(self.graph, workload.op, workload.output_patch)
            and (workload.events > 0).mean() <= _MAX_ACTIVE_FRACTION
        ):
            return None
        layer = CompactedLayer(self.graph, workload)
        return layer if layer.active_fraction <= _MAX_ACTIVE_FRACTION else None

    @property
    def is_mostly_silent(self) -> bool:
        return self._layer is not None

    @cached_property
    def _inner_search(self) -> LayerSearch:
        assert self._layer is not None
        graph = self._layer.graph
        assert isinstance(graph.ops[1], ir.Conv)
        schedule = replace(self.schedule, cycles=INNER_SCHEDULE_CYCLES, patches={})
        return _ActivePixelSearch(graph, graph.ops[1], schedule, self.device, self.pins)

    @cached_property
    def _cycles_per_pixel(self) -> dict[Tiling, float]:
        return {}

    def select_min_cost_tiling(
        self, interval: float, unit_costs: ResourceUsage, burst_weight: float = 0
    ) -> Tiling:
        tilings = [super().select_min_cost_tiling(interval, unit_costs, burst_weight)]
        if layer := self._layer:

            def is_fast_enough(cycles_per_pixel: float) -> bool:
                return layer.estimate_cycles(cycles_per_pixel, _ACTIVITY_MARGIN) <= interval

            budgets = [cycles * self.graph.steps for cycles in _CYCLES_PER_STEP]
            index = bisect_left(budgets, True, key=lambda cycles: not is_fast_enough(cycles))
            # The inner search knows only the engine's cycles, so a smaller budget may be needed.
            for budget in budgets[:index][::-1][:_MAX_ATTEMPT_COUNT]:
                inner = self._inner_search.select_min_cost_tiling(budget * layer.active_count, unit_costs)
                tiling = replace(inner, whole_window=True, skips_silence=True)
                self.estimate_usage(tiling)
                if is_fast_enough(self._cycles_per_pixel[tiling]):
                    tilings.append(tiling)
                    break
        return min(tilings, key=lambda tiling: self.estimate_usage(tiling).compute_cost(unit_costs))

    def estimate_usage(self, tiling: Tiling) -> UnallocatedUsage:
        if tiling.skips_silence and tiling not in self._usages:
            assert self._layer is not None
            builder = self._create_builder()
            stream = self._declare_input(builder, self.workload.map_to_engine(tiling))
            _, self._cycles_per_pixel[tiling] = emit_active_pixels(builder, self._layer, tiling, stream)
            self._usages[tiling] = self._sum_usage(builder)
        return super().estimate_usage(tiling)
