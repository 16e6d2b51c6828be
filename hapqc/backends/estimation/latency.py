"""The cycles from a sample's first input word to its last output word, in an empty pipeline."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hapqc.backends.netlist.instances import Instance
from hapqc.backends.netlist.timing import Timing
from hapqc.ir import Array


class _VectorTimes(NamedTuple):
    """For each vector of a stream, the cycle of its first word and the cycle after its last."""

    first: Array
    end: Array


def estimate_latency(instances: list[Instance], interval: float) -> float:
    """Estimate the mean latency of a design whose mean cycles per sample are `interval`.

    Each vector is followed through `instances` without backpressure. The stalls and feedback loops that
    lengthen the interval are then added, since they delay a single sample as much.
    """
    producers = {instance.timing: instance for instance in reversed(instances) if instance.timing}
    timings = _sort_topologically(list(reversed(producers)))
    consumer_counts = Counter(source for timing in timings for source in timing.sources)
    times_by_timing: dict[Timing, _VectorTimes] = {}
    latency = 0.0
    for timing in timings:
        times = _merge_sources(timing, [times_by_timing[source] for source in timing.sources])
        if timing in producers:
            times = _apply_instance(producers[timing], times)
        times_by_timing[timing] = times
        latency = max(latency, float(times.end[-1]))
        for source in timing.sources:  # a large design would otherwise keep gigabytes of times
            consumer_counts[source] -= 1
            if not consumer_counts[source]:
                del times_by_timing[source]
    return latency + interval - max(instance.cycles for instance in instances)


def estimate_vector_loop_latency(members: list[Instance], step_count: int) -> float:
    """Return the cycles of one step around a feedback loop on a single pixel, from last word to last word.

    `members` are the loop's instances in order, and end with the delay.
    """
    steps = [replace(x, cycles=x.cycles / step_count, profile=None) for x in members if x.cycles]
    times = _VectorTimes(np.array([-steps[-1].cycles]), np.zeros(1))
    for instance in steps:
        times = _apply_instance(instance, times)
    return float(times.end[0])


def _sort_topologically(roots: list[Timing]) -> list[Timing]:
    """Return `roots` and their sources, sources first. `roots` are in that order, so recursion is shallow."""
    ordered: dict[Timing, None] = {}

    def visit_timing(timing: Timing) -> None:
        if timing not in ordered:
            for source in timing.sources:
                visit_timing(source)
            ordered[timing] = None

    for root in roots:
        visit_timing(root)
    return list(ordered)


def _merge_sources(timing: Timing, sources: list[_VectorTimes]) -> _VectorTimes:
    """Return when the inputs of each vector of `timing` arrive from `sources`."""
    if not sources:
        return _VectorTimes(np.zeros(timing.vector_count), np.zeros(timing.vector_count))
    if timing.dependencies is not None:
        ends = np.append(sources[0].end, 0.0)[np.maximum(timing.dependencies, -1)]
        return _VectorTimes(ends, ends)
    return sources[0] if len(sources) == 1 else _VectorTimes(*np.max(sources, axis=0))


def _apply_instance(instance: Instance, inputs: _VectorTimes) -> _VectorTimes:
    """Return the output times of `instance`, which takes its vectors in order."""
    if instance.is_reduction:
        return _VectorTimes(inputs.end + 1 - instance.beat_count, inputs.end + 1)
    mean_duration = instance.cycles / len(inputs.end)
    durations = _compute_durations(instance, len(inputs.end))
    # done[k] = max(done[k - 1] + durations[k], inputs.first[k] + durations[k], inputs.end[k])
    total = durations.cumsum()
    done = total + np.maximum.accumulate(np.maximum(inputs.first + durations, inputs.end) - total)
    del durations, total  # each has an entry per pixel and step
    start = np.maximum(inputs.first, np.append(0.0, done[:-1]))
    # The latency is a fraction of a vector's duration, which stalls stretch, plus pipeline registers.
    fraction = min(instance.latency / max(mean_duration, 1e-9), 1)
    register_count = instance.latency - fraction * mean_duration
    first = start + (done - start) * fraction / instance.pass_count + register_count
    end = done + instance.latency + instance.beat_count / instance.pass_count - mean_duration
    return _VectorTimes(first, np.maximum(end, done, out=end))


def _compute_durations(instance: Instance, vector_count: int) -> Array:
    """Return the mean cycles of `instance` for each of its `vector_count` vectors."""
    if not instance.profile:
        return np.full(vector_count, instance.cycles / vector_count)
    cumulative = np.append(0, instance.profile().mean(axis=0).cumsum())
    positions = np.linspace(0, len(cumulative) - 1, vector_count + 1)
    return np.diff(np.interp(positions, np.arange(len(cumulative)), cumulative))
