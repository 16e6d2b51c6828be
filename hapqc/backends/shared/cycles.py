"""Estimates the cycles and the memory traffic of each task."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from hapqc.backends.shared.constants import count_segment_words
from hapqc.backends.shared.convolution import ConvMapping
from hapqc.backends.shared.expressions import ALWAYS
from hapqc.backends.shared.hardware import Parameters
from hapqc.backends.shared.instructions import count_buffer_rows
from hapqc.backends.shared.residency import place_weights
from hapqc.backends.shared.tasks import Task
from hapqc.backends.shared.tensors import BURST_WORDS
from hapqc.support.integers import ceil_div
from hapqc.targets.devices import Device

_PIPELINE_CYCLES = 45  # from a task's start to its first write, and from its last response to the next start
_ARRAY_CYCLES = 16  # more, through the array
_REQUEST_CYCLES = 9  # in the sequencer and the AXI reader, around the memory's latency
_MAX_BURSTS = 8  # in flight per client

# The mean cycles per group of windows of a convolution, or None if it was not measured.
WindowCycles = Callable[[ConvMapping], float | None]


class TaskEstimate(NamedTuple):
    cycles: float
    compute_cycles: float  # if the memory took no time
    byte_count: float


def _estimate_compute_cycles(task: Task, parameters: Parameters, window_cycles: WindowCycles | None) -> float:
    """Return the cycles that the engines need for `task`; without `window_cycles`, for the densest input."""
    x_count, step_count, row_count = task.loop_counts
    line_cycles: float = x_count * task.vector_count
    if task.part:
        part, mapping, pixel_count = task.part, task.part.mapping, parameters["PIXEL_COUNT"]
        cycles: float = part.weight_rows * mapping.digit_count
        if window_cycles:
            total = window_cycles(mapping) or mapping.estimate_nominal_cycles()
            cycles = max(total * part.word_count / prod(mapping.tap_shape), part.entry_count)
        line_cycles = max(line_cycles, ceil_div(x_count, pixel_count) * cycles)
    elif task.result is None:
        line_cycles = x_count * max(
            task.vector_count, (task.elements[0] >= 0).sum() / parameters["OUTPUT_LANE_COUNT"]
        )
    elif task.walk:
        line_cycles *= prod(count for count, _ in task.walk.tap_loops[:4])
    if (
        task.expression.neuron
        and step_count > 1
        and (length := x_count * task.vector_count) < parameters["STATE_CYCLES"]
    ):
        line_cycles = max(line_cycles, length + parameters["STATE_CYCLES"])
    return (line_cycles * step_count + (task.walk is not None)) * row_count


def _count_transferred_words(task: Task, has_repeats: bool) -> tuple[float, int]:
    """Return the tensor words that `task` moves over the bus, and those that it reads, with any repeats."""
    reads, writes = [], []  # each a word count, and the fraction of it that repeats
    if task.walk:
        reads.append((task.walk.row_count * task.walk.row_words, task.walk.repeat_rate))
    if task.operand and task.state.initialises != ALWAYS:
        reads.append((task.operand.word_count, task.operand.plane.repeat_rate))
    if task.operand and task.state.is_stored:
        writes.append((task.operand.word_count, 0.0))
    if task.result:
        writes.append((task.result.word_count, task.result.plane.repeat_rate))
    word_count = sum(count * (1 - rate * has_repeats) for count, rate in reads + writes)
    return word_count, sum(count for count, _ in reads)


def estimate_tasks(
    tasks: Sequence[Task], parameters: Parameters, device: Device, window_cycles: WindowCycles | None
) -> list[TaskEstimate]:
    """Return the estimate of each of `tasks`, which includes loading the constants of its successor."""
    word_bytes = parameters["BUS_WIDTH"] // 8
    word_cycles = word_bytes / device.memory_bytes_per_cycle
    latency = device.memory_latency + _REQUEST_CYCLES
    stream_cycles = max(word_cycles, latency / (_MAX_BURSTS * BURST_WORDS))  # per word of one client
    placements, estimates = place_weights(tasks, 1 << parameters["WEIGHT_ROW_WIDTH"]), []
    for index, task in enumerate(tasks):
        successor_index = (index + 1) % len(tasks)
        segments = [parameters["INSTRUCTION_WORDS"], *count_segment_words(tasks[successor_index], parameters)]
        if placements[successor_index].is_resident:
            segments[-1] = 0
        late_words = segments.pop() if placements[successor_index].overwrites_previous else 0
        fetch_cycles = sum(count * stream_cycles + latency if count else 3 for count in segments)

        compute_cycles = _estimate_compute_cycles(task, parameters, window_cycles)
        word_count, read_count = _count_transferred_words(task, window_cycles is not None)
        startup_cycles: float = (
            _PIPELINE_CYCLES + _ARRAY_CYCLES * bool(task.part) + device.memory_latency * bool(task.result)
        )
        busy_cycles, first_words = compute_cycles, 0
        if walk := task.walk:
            first_words = min(max(walk.rows[-1] + 1, 0), walk.row_count) * walk.row_words
            load_words = walk.row_count * walk.row_words
            # The successor's constants share the memory with the first rows.
            startup_cycles += latency + (first_words + min(first_words, sum(segments))) * word_cycles
            load_fraction = 1 - walk.repeat_rate * (window_cycles is not None)
            burst_count = walk.row_count * len(walk.planes) * ceil_div(walk.tensor.row_words, BURST_WORDS)
            load_cycles = max(
                (load_words - first_words) * max(stream_cycles * load_fraction, 1),
                (burst_count * load_fraction / _MAX_BURSTS - 1) * latency,
            )
            spare_rows = count_buffer_rows(walk, parameters) - walk.count_buffered_rows(False)
            if count_buffer_rows(walk, parameters) < walk.row_count:
                overlap = min(spare_rows / walk.y_stride, 1)
                load_cycles += walk.source.position_counts[0] * latency / max(spare_rows // walk.y_stride, 1)
                busy_cycles += (1 - overlap) * load_cycles
            busy_cycles = max(busy_cycles, load_cycles)
        later_words = sum(segments) - first_words - min(first_words, sum(segments))
        memory_cycles = max((word_count + later_words) * word_cycles, read_count + later_words)
        cycles = max(startup_cycles + max(busy_cycles, memory_cycles), fetch_cycles)
        cycles += late_words * stream_cycles + latency * bool(late_words)
        estimates.append(
            TaskEstimate(cycles, compute_cycles, (word_count + sum(segments) + late_words) * word_bytes)
        )
    return estimates
