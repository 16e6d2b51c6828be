"""The resource usage of an instance: its area features times the family's regression weights."""

from collections.abc import Iterable

from hapqc.backends.estimation.features import QUEUE_LUT_RAM, Features
from hapqc.backends.modules.definition import get_module
from hapqc.backends.netlist.instances import Instance, Memory
from hapqc.targets.families import get_family
from hapqc.targets.memory import (
    MAX_SHALLOW_DEPTH,
    estimate_memory_styles,
    estimate_shared_ultra_ram,
    estimate_ultra_ram,
)
from hapqc.targets.resources import ResourceUsage

_MAX_INSPECTED_BITS = 1 << 15  # of a ROM in logic; a larger one is assumed to have random contents


def get_feature_resource(feature_name: str) -> str:
    """Return what `feature_name` counts: "lut", "ff" or "carry"."""
    prefix = feature_name.partition("_")[0]
    return prefix if prefix in ("ff", "carry") else "lut"


def apply_area_weights(features: Features, family_name: str) -> dict[str, float]:
    """Return the weighted sums of `features` by resource. Raise LookupError if one has no weight."""
    weights = get_family(family_name).area_weights
    totals = {"lut": 0.0, "ff": 0.0, "carry": 0.0}
    for name, count in features.items():
        if name not in weights:
            raise LookupError(
                f'the area feature "{name}" has no weight for the family "{family_name}"; add it to '
                "hapqc/targets/area_weights.json with the weight 1.0, then refit with benchmarks.cost_model"
            )
        totals[get_feature_resource(name)] += count * weights[name]
    return totals


def count_weighted_features(instance: Instance, family_name: str) -> Features:
    """Return the regression's inputs for `instance`, with those of its memory once that has a style."""
    return {
        name: count for name, count in _count_features(instance, family_name).items() if name != QUEUE_LUT_RAM
    }


def estimate_instance_usage(instance: Instance, family_name: str) -> ResourceUsage:
    """Estimate the resource usage of `instance`, its memory included."""
    features = _count_features(instance, family_name)
    queue_lut_ram = features.pop(QUEUE_LUT_RAM, 0.0)
    totals = apply_area_weights(features, family_name)
    memory_usage = _estimate_memory_usage(instance, family_name)
    return memory_usage._replace(
        lut=totals["lut"],
        ff=totals["ff"],
        lut_sites=totals["lut"] + totals["carry"],
        uram=memory_usage.uram + instance.hints.get("uram", 0),
        dsp=instance.hints.get("dsp", 0),
        lut_ram=memory_usage.lut_ram + queue_lut_ram,
    )


def count_queue_lut_ram(instances: Iterable[Instance], family_name: str) -> float:
    """Return the LUT RAM of the queues inside `instances`, which cannot move to block RAM."""
    return sum(_count_logic_features(instance, family_name).get(QUEUE_LUT_RAM, 0.0) for instance in instances)


def _count_logic_features(instance: Instance, family_name: str) -> Features:
    return get_module(instance.module).count_features({**instance.parameters, **instance.hints}, family_name)


def _count_features(instance: Instance, family_name: str) -> Features:
    features = _count_logic_features(instance, family_name)
    if get_family(family_name).carry_uses_luts:
        features = {name.replace("carry_", "chain_"): count for name, count in features.items()}
    memory = instance.memory
    if memory and memory.style:
        usage = _estimate_memory_usage(instance, family_name)
        suffix = memory.style if memory.style in ("logic", "distributed") else "select"
        suffix += "_deep" * (suffix == "logic" and memory.depth > MAX_SHALLOW_DEPTH)
        features |= {f"memory_{suffix}": usage.lut, "ff_memory": usage.ff}
    return features


def _estimate_memory_usage(instance: Instance, family_name: str) -> ResourceUsage:
    memory = instance.memory
    if not memory or not memory.style or memory.styles == ("logic",):  # the logic engine counts its tables
        return ResourceUsage()
    if memory.style == "ultra":
        return estimate_ultra_ram(memory.width, memory.depth)
    if memory.style == "ultra_shared":  # its blocks are separate instances
        return estimate_shared_ultra_ram(memory.width, memory.depth)._replace(uram=0)
    writable = memory.is_loaded or not memory.contents
    usage = estimate_memory_styles(memory.width, memory.depth, writable, family_name)[memory.style]
    return _adjust_for_contents(memory, usage) if memory.style == "logic" else usage


def _adjust_for_contents(rom: Memory, usage: ResourceUsage) -> ResourceUsage:
    """Scale `usage`, which has one flip-flop per column, to the columns of `rom` that synthesis keeps."""
    if not usage.ff or rom.width * rom.depth > _MAX_INSPECTED_BITS:
        return usage
    return usage._replace(lut=usage.lut / usage.ff * rom.distinct_column_count, ff=rom.distinct_column_count)
