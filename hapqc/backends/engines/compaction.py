"""A Conv and its neurons as a smaller layer that computes only the active pixels.

A pixel is active if its window has a non-zero input in any step. With time innermost, all other pixels have
the same outputs, which are constants whatever the bias and the leak.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from hapqc import ir
from hapqc.backends.engines.workload import ConvWorkload
from hapqc.backends.estimation.activity import sum_windows
from hapqc.backends.estimation.window_samples import count_set_bits
from hapqc.backends.netlist.patches import count_patches, fold_patches
from hapqc.interpreter import Interpreter
from hapqc.ir import Array
from hapqc.support.integers import ceil_div

_MAX_STEP_COUNT = 8  # the outputs of all steps of a word are in registers
_SHALLOW_DEPTH, _DEEP_DEPTH = 32, 512  # of the queues, in LUT RAM and in block RAM
_MIN_DEEP_GROUP_COUNT = 4096


def can_skip_silence(graph: ir.Graph, op: ir.Conv, schedule: ir.Schedule) -> bool:
    """Return whether all silent pixels of `op` and its neurons have outputs that are known when compiling."""
    neuron = graph.sole_user(op.name)
    return (
        isinstance(neuron, ir.FixedNeuron)
        and all(
            x.shape[1:] == (1, 1) for x in vars(neuron).values() if isinstance(x, np.ndarray) and x.ndim == 3
        )
        and graph.types[op.name].timed
        and graph.steps <= _MAX_STEP_COUNT
        and not graph.stateful
        and all(map(schedule.is_time_innermost, (op.name, neuron.name)))
        and schedule.weights != "loaded"
    )


class CompactedLayer:
    """The layer of `workload`, a Conv of `graph` for which `can_skip_silence` holds."""

    def __init__(self, graph: ir.Graph, workload: ConvWorkload) -> None:
        neuron = graph.sole_user(workload.op.name)
        assert isinstance(neuron, ir.FixedNeuron)
        self.workload, self.neuron = workload, neuron
        self.group_count = count_patches((1, *workload.output_size), workload.output_patch)
        self.queue_depth = _DEEP_DEPTH if self.group_count >= _MIN_DEEP_GROUP_COUNT else _SHALLOW_DEPTH

    @cached_property
    def active_counts(self) -> Array:
        """The active pixels of each [sample, word]. Without calibration data, all are active."""
        workload = self.workload
        is_active = np.ones((1, 1, *workload.output_size), np.bool_)
        if workload.events is not None:
            is_active = sum_windows(workload.op.window, workload.events.any(axis=1, keepdims=True)) > 0
        return fold_patches(is_active, workload.output_patch).sum(axis=1).reshape(len(is_active), -1)

    @cached_property
    def active_count(self) -> int:
        """The mean number of active pixels in a sample, and at least 1."""
        return max(round(float(self.active_counts.sum(axis=1).mean())), 1)

    @property
    def active_fraction(self) -> float:
        return self.active_count / math.prod(self.workload.output_size)

    @cached_property
    def graph(self) -> ir.Graph:
        """A 1x1 Conv and the neurons, on one row of `active_count` windows."""
        flat, fraction = self.workload.flattened, self.active_fraction
        windows = flat.sampled_windows.reshape(-1, 1, flat.input_count)
        order = np.argsort(count_set_bits(windows), kind="stable")
        conv = replace(
            flat.op,
            scale=self.workload.op.scale,
            activity=np.minimum(flat.activity / fraction, flat.input_range.hi),
            bit_rates=None,
            sampled_windows=windows[order[-math.ceil(len(order) * fraction) :]],
        )
        return self._build_graph(conv, self.active_count)

    def compute_silent_outputs(self) -> tuple[Array, bool]:
        """Return the outputs of a silent pixel as [step, channel], and whether a neuron saturates."""
        conv = self.graph.ops[1]
        interpreter = Interpreter(self._build_graph(conv, 1))
        zeros = np.zeros((self.workload.step_count, 1, self.workload.flattened.input_count, 1, 1), np.int64)
        outputs = interpreter.run({conv.inputs[0]: zeros})[self.neuron.name]
        return outputs[:, 0, :, 0, 0], interpreter.saturations.total() > 0

    def _build_graph(self, conv: ir.Op, pixel_count: int) -> ir.Graph:
        flat, name = self.workload.flattened, conv.inputs[0]
        source = ir.Input(
            name,
            (),
            (flat.input_count, 1, pixel_count),
            interval=flat.input_range,
            scale=np.ones(flat.input_count),
        )
        ports = (ir.Port("", name, ""),), (ir.Port("", self.neuron.name, ""),)
        return ir.Graph("", self.workload.step_count, (source, conv, self.neuron), *ports)

    def estimate_block_cycles(self, cycles_per_pixel: float, activity_factor: float = 1) -> Array:
        """Return the cycles of each [sample, block of words], with `activity_factor` times the active pixels.

        Within a block, the queues let the active pixels be computed while the silent ones pass.
        """
        block_count = ceil_div(self.group_count, self.queue_depth // 2)
        starts = np.arange(block_count) * self.group_count // block_count
        counts = activity_factor * np.add.reduceat(self.active_counts, starts, axis=1)
        word_count = self.workload.step_count * self.group_count / block_count
        return np.maximum(word_count + counts, cycles_per_pixel * counts)

    def estimate_cycles(self, cycles_per_pixel: float, activity_factor: float = 1) -> float:
        return float(self.estimate_block_cycles(cycles_per_pixel, activity_factor).sum(axis=1).mean())
