"""The initiation interval between samples that the instances of a design reach together."""

from collections import defaultdict

import numpy as np

from hapqc import ir
from hapqc.backends.estimation.latency import estimate_vector_loop_latency
from hapqc.backends.netlist.instances import Instance
from hapqc.backends.netlist.timing import Section
from hapqc.ir import Array
from hapqc.ir.loops import find_components
from hapqc.support.integers import ceil_div

_SLICES_PER_SAMPLE = 512  # a slice averages out the bursts within it, so longer ones hide stalls
_MAX_SEGMENT_LENGTH = 1024  # slices; segments of the calibration samples are simulated in parallel

# For each section, (index, distance): it starts slice n once section `index` has finished slice n - distance.
Dependencies = list[list[tuple[int, int]]]


def estimate_initiation_interval(graph: ir.Graph, instances: list[Instance]) -> tuple[float, Instance]:
    """Estimate the mean cycles per sample, and the bottleneck instance. A loop's latency counts per step."""
    bottleneck = max(instances, key=lambda instance: instance.cycles)
    cycles = max(bottleneck.cycles, _estimate_interval_with_stalls(instances))
    for component in find_components(graph):
        if component.is_loop:
            op_names = {op.name for op in component.ops}
            members = [instance for instance in instances if instance.op in op_names]
            loop_cycles = _estimate_loop_cycles(graph, members, instances)
            if loop_cycles > cycles:
                cycles, bottleneck = loop_cycles, max(members, key=lambda member: member.latency)
    return cycles, bottleneck


def _estimate_loop_cycles(graph: ir.Graph, members: list[Instance], instances: list[Instance]) -> float:
    """Return the cycles per sample of the feedback loop that consists of `members` among `instances`."""
    max_cycles, op_names = max(member.cycles for member in members), {member.op for member in members}
    if any(graph.types[name].pixels > 1 for name in op_names):
        latency = sum(member.latency + member.lookahead * max_cycles for member in members)
    else:
        # An engine that feeds the loop in several passes stalls while the loop waits for its feedback.
        sources = [graph.by_name[source] for name in op_names for source in graph.by_name[name].inputs]
        source_names = {op.inputs[0] if isinstance(op, ir.Rescale) else op.name for op in sources}
        feed_cycles = [x.cycles for x in instances if x.op in source_names and x.pass_count > 1]
        stall_cycles = max([max_cycles, *feed_cycles]) - max_cycles
        latency = estimate_vector_loop_latency(members, graph.steps) + stall_cycles / graph.steps
    # Unless the state persists, a sample's first step does not wait for the feedback.
    return latency * (graph.steps - 1) + (latency if graph.stateful else max_cycles / graph.steps)


def compute_max_initiation_interval(graph: ir.Graph, instances: list[Instance]) -> int:
    """Return a bound on the cycles per sample: the sum over `instances`, since one is always active."""
    return round(sum(instance.worst_cycles + (instance.latency + 8) * graph.steps for instance in instances))


def _estimate_interval_with_stalls(instances: list[Instance]) -> float:
    """Simulate the calibration samples slice by slice, and return the mean cycles per sample.

    Engines are slow at different times, and one stalls the others once the buffers between are full or empty.
    """
    profiles = {instance: instance.profile() for instance in instances if instance.profile}
    if not profiles:
        return 0.0
    sample_count = max(len(profile) for profile in profiles.values())
    max_vector_count = max(profile.shape[1] for profile in profiles.values())
    slices_per_sample = min(max_vector_count, max(_SLICES_PER_SAMPLE, _MAX_SEGMENT_LENGTH // sample_count))
    slice_count = sample_count * slices_per_sample
    durations_by_section: defaultdict[Section, Array] = defaultdict(lambda: np.zeros(slice_count))
    for instance in instances:
        if timing := instance.timing:
            positions = np.arange(slice_count + 1) / slices_per_sample - timing.start
            duration = (
                np.diff(_integrate_profile(profiles[instance], positions))
                if instance in profiles
                else instance.cycles / slices_per_sample
            )
            durations_by_section[timing.section] = np.maximum(durations_by_section[timing.section], duration)
    dependencies = _list_dependencies(list(durations_by_section), slices_per_sample)
    durations = np.zeros((slice_count, len(dependencies)))
    durations[:, : len(durations_by_section)] = np.transpose(list(durations_by_section.values()))
    segment_count = ceil_div(slice_count, _MAX_SEGMENT_LENGTH)
    segment_length = ceil_div(slice_count, segment_count)
    # The preceding segment fills the buffers, and is not measured.
    slices = np.arange(-segment_length, segment_length)[:, None] + np.arange(segment_count) * segment_length
    end_times = _simulate_schedule(durations[slices % slice_count].swapaxes(1, 2), dependencies)
    cycles = end_times[-1].max(axis=0) - end_times[segment_length - 1].max(axis=0)
    return float(cycles.mean()) * slices_per_sample / segment_length


def _integrate_profile(profile: Array, positions: Array) -> Array:
    """Return the cumulative cycles of the periodic `profile` at `positions`, which are in samples."""
    cumulative = np.concatenate([[0], profile.cumsum()])
    period_counts, offsets = np.divmod(positions, len(profile))
    within_period = np.interp(offsets * profile.shape[1], np.arange(len(cumulative)), cumulative)
    return period_counts * cumulative[-1] + within_period


def _list_dependencies(sections: list[Section], slices_per_sample: int) -> Dependencies:
    indices = {section: index for index, section in enumerate(sections)}
    dependencies = [[(index, 1)] for index in indices.values()]
    for section in sections:  # the list grows: a section that only joins others has no instance
        for producer, slack in section.feeders:
            if producer not in indices:
                indices[producer] = len(sections)
                sections.append(producer)
                dependencies.append([(indices[producer], 1)])
            dependencies[indices[section]].append((indices[producer], 1))
            dependencies[indices[producer]].append((indices[section], 1 + round(slack * slices_per_sample)))
    return dependencies


def _simulate_schedule(durations: Array, dependencies: Dependencies) -> Array:
    """Return the end time in cycles of each [slice, section, segment] of `durations`."""
    slice_count, section_count, segment_count = durations.shape
    max_count = max(map(len, dependencies))
    padded = [entries + entries[:1] * (max_count - len(entries)) for entries in dependencies]
    indices, distances = np.transpose(padded)
    offsets = indices - np.minimum(distances, slice_count) * section_count
    end_times = np.zeros((2 * slice_count, section_count, segment_count))  # the first half precedes the start
    flat_times = end_times.reshape(-1, segment_count)
    for row, duration in enumerate(durations, slice_count):
        end_times[row] = flat_times.take(offsets + row * section_count, axis=0).max(axis=0) + duration
    return end_times[slice_count:]
