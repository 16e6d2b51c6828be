"""The search for the initiation interval, the time order and every layer's tiling."""

import math
from dataclasses import replace
from typing import NamedTuple

from hapqc import ir
from hapqc.backends import Design, build_design
from hapqc.backends.engines.registry import get_engine
from hapqc.backends.engines.workload import is_depthwise
from hapqc.backends.tiling.compaction import CompactingLayerSearch
from hapqc.backends.tiling.layer import CONSUMER_OPS
from hapqc.backends.tiling.memory_costs import balance_memory_costs
from hapqc.backends.tiling.patches import count_vectors, has_whole_window_support, select_patches
from hapqc.backends.tiling.time_order import TimeOrder, list_time_orders
from hapqc.backends.tiling.usage import UnallocatedUsage, tabulate_styles
from hapqc.ir.schedule import SINGLE_PIXEL
from hapqc.ir.types import Pair
from hapqc.options import LayerTiling, Target
from hapqc.targets.devices import Device
from hapqc.targets.resources import UNIT_COSTS, ResourceUsage

_DSP_COST = 8  # LUTs that a block must save
_LUT_RAM_SURCHARGE = 4  # in LUTs per LUT used as RAM, once the device has too few of those
_USABLE_LUT_FRACTION = 0.94  # of a LUT budget; the rest covers the error of the estimate
_DATA_DEPENDENT_MARGIN = 0.02  # of the cycles
_BURST_WEIGHT = 0.6  # see LayerSearch.select_min_cost_tiling
_SILENT_PATCH_FRACTION = 0.5  # leaves the rest of the interval to the active pixels
_MAX_OVERSHOOT = 1.08  # a design that is this much faster than the target is refined
_INTERVAL_TOLERANCE = 1.02  # of the bisection under an area budget
_DEFAULT_LUT_FRACTION = 0.1  # of the device, for a design with no target
_DEFAULT_BRAM_FRACTION = 0.5
_MAX_EFFICIENCY_RATIO = 1.2  # such a design is the smallest whose LUTs x cycles are within this of the best
_NEURON_LOOP_CYCLES = 9  # per vector; below it, a neuron unit might lose its pipeline registers
# For comparing time orders: a membrane RAM has a cost beyond the few LUTs that it takes.
_TIME_ORDER_COSTS = UNIT_COSTS._replace(bram36=200, uram=1600, dsp=_DSP_COST)


class _IntervalPlan(NamedTuple):
    patches: dict[str, Pair]
    layers: list[CompactingLayerSearch]


class DesignSearch:
    """Searches each layer separately: layers interact only through the interval and the cost of memory."""

    def __init__(self, graph: ir.Graph, target: Target, device: Device, target_cycles: int | None) -> None:
        self.graph, self.target, self.device = graph, target, device
        self.limits = ResourceUsage(
            lut=min(device.lut, target.max_lut or device.lut),
            ff=device.ff,
            bram36=min(device.bram36, device.bram36 if target.max_bram is None else target.max_bram),
            uram=device.uram,
            lut_sites=device.lut,
            dsp=min(device.dsp, target.max_dsp),
            lut_ram=device.lut_ram_capacity,
        )
        self._patch_fraction = 1.0  # of the interval, within which the patches must pass a sample
        time_orders = list_time_orders(graph, target.time_order)
        self._set_time_order(time_orders[0])
        if len(time_orders) > 1:
            time_order = self._select_time_order(time_orders, target_cycles)
            if time_order != self._time_order:
                self._set_time_order(time_order)

    def _select_time_order(self, time_orders: list[TimeOrder], target_cycles: int | None) -> TimeOrder:
        """Return the minimum-cost one of `time_orders`, with the tilings of the current one."""
        interval = (
            self._limit_interval(target_cycles)
            if target_cycles
            else math.sqrt(self._min_serial_interval * self.max_interval)
        )
        tilings = self._select_tilings(interval, UNIT_COSTS)
        if any(tiling.skips_silence for tiling in tilings.values()):  # only valid with time innermost
            return self._time_order
        device = replace(self.device, bram36=math.inf)

        def estimate_cost(time_order: TimeOrder) -> float:
            design = build_design(self._apply_tilings(tilings, interval, time_order, math.inf), device)
            # Stalls differ between the orders, and area would have to make up for them.
            return design.area.compute_cost(_TIME_ORDER_COSTS) * max(design.cycles, interval)

        return min(time_orders, key=estimate_cost)

    def _set_time_order(self, time_order: TimeOrder) -> None:
        self._time_order = time_order
        self._searches: dict[tuple[str, Pair, Pair, bool], CompactingLayerSearch] = {}
        self._plans: dict[float, _IntervalPlan] = {}
        layers = self._plan_interval(math.inf).layers
        # Below this interval, a layer needs whole windows or patches. Most searches never go there.
        self._min_serial_interval = self._compute_min_interval(math.inf)
        value_intervals = [
            2 * count_vectors(self.graph, name) * tensor_type.channels
            for name, tensor_type in self.graph.types.items()
        ]
        self.max_interval = max(value_intervals + [layer.max_interval for layer in layers])

    def _create_schedule(
        self, time_order: TimeOrder, interval: float, patches: dict[str, Pair]
    ) -> ir.Schedule:
        return ir.Schedule(
            time_order.time_innermost,
            math.ceil(interval),
            self.target.weights,
            portable=self.target.portable,
            patches=patches,
            outermost_ops=time_order.outermost_ops,
        )

    def _get_layer_search(
        self, op: ir.Conv, patches: dict[str, Pair], interval: float
    ) -> CompactingLayerSearch:
        """Return the search for `op` among the tilings that suit `patches` and `interval`."""
        schedule = self._create_schedule(self._time_order, 1 << 60, patches)
        is_patched = op.name in patches or op.inputs[0] in patches
        is_tap_bound = op.window.taps > 1 and op.window.taps * count_vectors(self.graph, op.name) > interval
        needs_whole_windows = is_patched or (is_tap_bound and has_whole_window_support(self.graph, op))
        key = op.name, schedule.get_patch(op.inputs[0]), schedule.get_patch(op.name), needs_whole_windows
        if key not in self._searches:
            pins = self.target.layers.get(op.name, LayerTiling())
            self._searches[key] = CompactingLayerSearch(
                self.graph, op, schedule, self.device, pins, self.limits.dsp, needs_whole_windows
            )
        return self._searches[key]

    def _plan_interval(self, interval: float) -> _IntervalPlan:
        """Return the patches and layer searches for `interval`, without those that pins or sizes rule out."""
        if interval not in self._plans:
            convs = [op for op in self.graph.ops if isinstance(op, ir.Conv) and not is_depthwise(op)]
            unpatchable: set[str] = set()
            while True:
                patches = select_patches(self.graph, self._patch_fraction * interval, unpatchable)
                layers = [self._get_layer_search(op, patches, interval) for op in convs]
                empty = {layer.workload.op.name for layer in layers if not layer.unit_counts_by_candidate}
                if empty <= unpatchable:
                    break
                unpatchable |= empty
            layers = [
                self._get_layer_search(op, {}, math.inf) if op.name in empty else layer
                for op, layer in zip(convs, layers, strict=True)
            ]
            self._plans[interval] = _IntervalPlan(patches, layers)
        return self._plans[interval]

    def _compute_min_interval(self, planned_interval: float) -> float:
        patches, layers = self._plan_interval(planned_interval)
        vector_counts = [
            count_vectors(self.graph, name, patches.get(name, SINGLE_PIXEL)) for name in self.graph.types
        ]
        return max(vector_counts + [layer.min_interval for layer in layers])

    @property
    def min_interval(self) -> float:
        """The shortest interval of any design, whatever its area."""
        return min(self._compute_min_interval(1), self._min_serial_interval)

    def find_slowest_layer(self) -> str | None:
        """Return the name of the layer that limits `min_interval`, if a layer does."""
        slowest = max(self._plan_interval(1).layers, key=lambda layer: layer.min_interval, default=None)
        return slowest.workload.op.name if slowest and slowest.min_interval >= self.min_interval else None

    def _limit_interval(self, interval: float) -> float:
        """Return `interval`, or `min_interval` if that is longer."""
        return interval if interval >= self._min_serial_interval else max(interval, self.min_interval)

    def _select_tilings(
        self, interval: float, unit_costs: ResourceUsage, burst_weight: float = 0
    ) -> dict[str, ir.Tiling]:
        """Return each layer's tiling by op name. DSP blocks go first where they save most per block."""
        layers = self._plan_interval(interval).layers
        tilings_by_layer = {
            layer: layer.select_min_cost_tiling(interval, unit_costs, burst_weight) for layer in layers
        }
        dsp_costs, free_dsp_count = unit_costs._replace(dsp=_DSP_COST), self.limits.dsp
        dsp_candidates = []
        for layer in layers if free_dsp_count else ():
            tiling = layer.select_min_cost_tiling(interval, dsp_costs, burst_weight)
            usage = layer.estimate_usage(tiling)
            if dsp_count := usage.logic.dsp:
                saving = layer.estimate_usage(tilings_by_layer[layer]).compute_cost(
                    dsp_costs
                ) - usage.compute_cost(dsp_costs)
                dsp_candidates.append((saving / dsp_count, dsp_count, layer, tiling))
        for _, dsp_count, layer, tiling in sorted(dsp_candidates, key=lambda candidate: -candidate[0]):
            if dsp_count <= free_dsp_count:
                tilings_by_layer[layer] = tiling
                free_dsp_count -= dsp_count
        return {layer.workload.op.name: tiling for layer, tiling in tilings_by_layer.items()}

    def _apply_tilings(
        self, tilings: dict[str, ir.Tiling], interval: float, time_order: TimeOrder, max_bram: float | None
    ) -> ir.Graph:
        ops = [
            replace(op, tiling=tilings.get(op.name)) if isinstance(op, ir.Conv) else op
            for op in self.graph.ops
        ]
        schedule = self._create_schedule(time_order, interval, self._plan_interval(interval).patches)
        graph = replace(self.graph, ops=tuple(ops), schedule=replace(schedule, max_bram=max_bram))
        # Tiling changes no type, and type inference reads every weight.
        vars(graph)["types"] = self.graph.types
        return graph

    def _find_min_area_design(self, interval: float, burst_weight: float = 0) -> Design:
        """Return the smallest design for `interval`, raising the cost of a memory type that runs out."""
        designs: dict[tuple[ir.Tiling, ...], Design] = {}
        limits = self.limits._replace(lut=math.inf)

        def select_best(candidate_costs: list[ResourceUsage]) -> Design:
            """Build the designs at `candidate_costs`, and return the smallest so far that fits."""
            for unit_costs in candidate_costs:
                tilings = self._select_tilings(interval, unit_costs, burst_weight)
                if (key := tuple(tilings.values())) not in designs:
                    graph = self._apply_tilings(tilings, interval, self._time_order, self.target.max_bram)
                    designs[key] = build_design(graph, self.device)
            return min(
                designs.values(),
                key=lambda design: (not design.area.is_within(limits), design.area.lut_sites),
            )

        best = select_best([UNIT_COSTS])
        memory_costs = []
        if best.area.bram36 > self.limits.bram36 - 2 or best.area.uram:
            can_load = bool(self.device.uram) and self.target.weights in ("auto", "loaded")
            memory_costs = self._balance_memory_costs(interval, burst_weight, best, can_load)
            best = select_best(memory_costs)
            if can_load and not best.netlist.has_loaded_memories:
                memory_costs += self._balance_memory_costs(interval, burst_weight, best, can_load=False)
                best = select_best(memory_costs)
        if best.area.lut_ram > self.limits.lut_ram:
            best = select_best(
                [costs._replace(lut_ram=_LUT_RAM_SURCHARGE) for costs in (UNIT_COSTS, *memory_costs)]
            )
        return best

    def _balance_memory_costs(
        self, interval: float, burst_weight: float, design: Design, can_load: bool
    ) -> list[ResourceUsage]:
        """Return unit costs at which the layers fill the memory that the other ops of `design` leave."""
        layers = self._plan_interval(interval).layers
        other_memories = [
            instance.memory
            for instance in design.netlist.instances
            if instance.memory and not isinstance(self.graph.by_name[instance.op], (ir.Conv, *CONSUMER_OPS))
        ]
        others = UnallocatedUsage(
            ResourceUsage(), tabulate_styles(other_memories, self.target.weights, self.device)
        )

        def estimate_demand(unit_costs: ResourceUsage) -> ResourceUsage:
            tilings = self._select_tilings(interval, unit_costs, burst_weight).values()
            usages = [
                others,
                *(layer.estimate_usage(tiling) for layer, tiling in zip(layers, tilings, strict=True)),
            ]
            return sum((usage.compute_demand(unit_costs) for usage in usages), ResourceUsage())

        return balance_memory_costs(estimate_demand, self.limits, can_load)

    def _select_patch_fraction(self, interval: float) -> Design:
        """Return the smallest design for `interval`, with larger patches if skipping silence needs them."""
        design, plans = self._find_min_area_design(interval), self._plans
        tilings = self._select_tilings(interval, UNIT_COSTS)
        if plans[interval].patches and any(
            layer.is_mostly_silent and not tilings[layer.workload.op.name].skips_silence
            for layer in plans[interval].layers
        ):
            self._patch_fraction, self._plans = _SILENT_PATCH_FRACTION, {}
            candidate = self._find_min_area_design(interval)
            if _compute_area_delay(candidate, interval) < _compute_area_delay(design, interval):
                return candidate
            self._patch_fraction, self._plans = 1.0, plans
        return design

    def find_design_for_rate(self, target_cycles: float) -> Design:
        """Return the smallest design within `target_cycles` per sample, or the fastest if there is none.

        Stalls and loop latency add to the layers' interval, which may therefore have to be shorter.
        """
        interval = infeasible_interval = self._limit_interval(target_cycles)
        design, factor, burst_weight = self._select_patch_fraction(interval), 1.0, 0.0
        if _add_margin(design) > target_cycles:
            # A layer with bursts stalls the others, and speeding it up may cost less than speeding up all.
            candidate = self._find_min_area_design(interval, _BURST_WEIGHT)
            if _compute_area_delay(candidate, target_cycles) < _compute_area_delay(design, target_cycles):
                design, burst_weight = candidate, _BURST_WEIGHT
        while _add_margin(design) > target_cycles and self._limit_interval(0.999 * interval) < interval:
            factor *= 0.99 * target_cycles / _add_margin(design)  # compounds while the target is missed
            infeasible_interval, interval = interval, self._limit_interval(interval * factor)
            design = self._find_min_area_design(interval, burst_weight)
        while (
            infeasible_interval > _MAX_OVERSHOOT * interval
            and _MAX_OVERSHOOT * _add_margin(design) < target_cycles
        ):
            midpoint = math.sqrt(infeasible_interval * interval)
            candidate = self._find_min_area_design(midpoint, burst_weight)
            if _add_margin(candidate) <= target_cycles:
                interval, design = (
                    midpoint,
                    min(design, candidate, key=lambda design: design.area.compute_cost(UNIT_COSTS)),
                )
            else:
                infeasible_interval = midpoint
        return design

    def find_design_for_budget(self) -> Design:
        """Return the fastest design within `limits`, or the smallest if there is none."""
        limits = self.limits._replace(
            lut=self.limits.lut * _USABLE_LUT_FRACTION, lut_sites=self.device.lut * _USABLE_LUT_FRACTION
        )
        best = self._find_min_area_design(self.max_interval)
        best, interval = self._bisect_interval(best, limits, self._min_serial_interval, self.max_interval)
        if interval <= _INTERVAL_TOLERANCE * self._min_serial_interval:
            best, _ = self._bisect_interval(best, limits, self.min_interval, interval)
        return best

    def _bisect_interval(
        self, best: Design, limits: ResourceUsage, min_interval: float, upper_bound: float
    ) -> tuple[Design, float]:
        """Return the fastest design within `limits` and its interval, given `best` at `upper_bound`."""
        lower_bound = min_interval / _INTERVAL_TOLERANCE
        while upper_bound > _INTERVAL_TOLERANCE * lower_bound:
            interval = math.sqrt(lower_bound * upper_bound)
            design = self._find_min_area_design(max(interval, min_interval))
            if design.area.is_within(limits):
                best, upper_bound = min(design, best, key=lambda candidate: candidate.cycles), interval
            else:
                lower_bound = interval
        return best, upper_bound

    def find_balanced_design(self) -> Design:
        """Return the knee point: fixed costs dominate a slower design, and idle lanes a faster one."""
        interval = self.max_interval
        design = self._find_min_area_design(interval)
        designs, min_area = [design], design.area
        max_lut = max(_DEFAULT_LUT_FRACTION * self.device.lut, 1.3 * min_area.lut)
        max_bram = max(_DEFAULT_BRAM_FRACTION * self.device.bram36, 1.3 * min_area.bram36)
        limits = self.limits._replace(
            lut=min(max_lut, self.limits.lut * _USABLE_LUT_FRACTION), bram36=max_bram
        )
        pixel_counts = [
            self.graph.types[op.name].pixels for op in self.graph.ops if isinstance(op, ir.FixedNeuron)
        ]
        min_interval = max(
            self._min_serial_interval, _NEURON_LOOP_CYCLES * self.graph.steps * max(pixel_counts, default=0)
        )
        while interval > min_interval:
            # Take large steps while speed costs almost no area.
            speedup = 4 if design.area.lut < 1.15 * min_area.lut else 1.5
            interval = max(min(interval, design.cycles) / speedup, min_interval)
            design = self._find_min_area_design(interval)
            if not design.area.is_within(limits):
                break
            designs = self._select_efficient([*designs, design])  # those of large frames take much memory
        return designs[0]

    def _select_efficient(self, designs: list[Design]) -> list[Design]:
        """Return those of `designs` near the smallest area x cycles, among those that fit if any does."""
        designs = [design for design in designs if design.area.is_within(self.limits)] or designs
        max_product = _MAX_EFFICIENCY_RATIO * min(design.area.lut * design.cycles for design in designs)
        return [design for design in designs if design.area.lut * design.cycles <= max_product]


def _add_margin(design: Design) -> float:
    """Return the cycles of `design`, with a margin for the estimate's error if they depend on the data."""
    tilings = [op.tiling for op in design.graph.ops if isinstance(op, ir.Conv) and op.tiling]
    is_data_dependent = any(get_engine(tiling.engine).is_data_dependent for tiling in tilings)
    return design.cycles * (1 + _DATA_DEPENDENT_MARGIN * is_data_dependent)


def _compute_area_delay(design: Design, target_cycles: float) -> float:
    """Return the cost of `design` times its cycles, of which those below `target_cycles` are no gain."""
    unit_costs = UNIT_COSTS._replace(uram=0, dsp=0)
    return design.area.compute_cost(unit_costs) * max(_add_margin(design), target_cycles)
