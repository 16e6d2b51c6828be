"""The unit costs of block RAM and UltraRAM at which the layers' demand meets the supply."""

from collections.abc import Callable

from hapqc.targets.resources import UNIT_COSTS, ResourceUsage

_INITIAL_COSTS = {"bram36": 120, "uram": 480}
_MIN_COSTS = {"bram36": UNIT_COSTS.bram36, "uram": 3 * UNIT_COSTS.bram36}
_MAX_COST_RATIO = 100  # to the minimum; beyond it, a memory is cheaper in LUTs
_INITIAL_STEP = 1.6  # the factor by which a cost changes
_MIN_STEP = 1.04
_MAX_ITERATION_COUNT = 14


def balance_memory_costs(
    estimate_demand: Callable[[ResourceUsage], ResourceUsage],
    limits: ResourceUsage,
    can_load: bool,
) -> list[ResourceUsage]:
    """Adjust the cost of block RAM, and with `can_load` of UltraRAM, until the demand is close to `limits`.

    The demand is a step function, so no costs need to meet `limits` exactly. Return the costs with the fewest
    LUTs among those whose demand is within `limits`, and among the others with their excess paid for.
    """
    resources = ("bram36", "uram") if can_load else ("bram36",)
    unit_costs = UNIT_COSTS._replace(**{name: _INITIAL_COSTS[name] for name in resources})
    steps, directions = dict.fromkeys(resources, _INITIAL_STEP), dict.fromkeys(resources, 0)
    trials = []
    for _ in range(_MAX_ITERATION_COUNT):
        demand = estimate_demand(unit_costs)
        trials.append((unit_costs, demand))
        changed_costs = {}
        for name in resources:
            direction = 1 if getattr(demand, name) > getattr(limits, name) else -1
            if direction == -directions[name]:
                steps[name] **= 0.5
            directions[name] = direction
            cost = getattr(unit_costs, name) * steps[name] ** direction
            changed_costs[name] = min(max(cost, _MIN_COSTS[name]), _MAX_COST_RATIO * _MIN_COSTS[name])
        unit_costs, previous_costs = unit_costs._replace(**changed_costs), unit_costs
        if unit_costs == previous_costs or max(steps.values()) < _MIN_STEP:
            break

    def compute_excess_cost(demand: ResourceUsage) -> float:
        excesses = {name: max(getattr(demand, name) - getattr(limits, name), 0) for name in resources}
        return 2 * ResourceUsage(**excesses).compute_cost(unit_costs)

    trials.sort(key=lambda trial: trial[1].lut + compute_excess_cost(trial[1]))
    best_by_fit = {not compute_excess_cost(demand): costs for costs, demand in reversed(trials)}
    return sorted(best_by_fit.values(), key=[costs for costs, _ in trials].index)
