"""A Conv as a matrix product, and its mapping onto an engine: the sizes that estimates and emitters share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hapqc.backends.engines.polyphase import split_phases
from hapqc.backends.engines.registry import get_engine
from hapqc.backends.estimation.activity import WindowActivity, estimate_window_activity, sum_windows
from hapqc.backends.estimation.window_samples import draw_windows
from hapqc.backends.netlist.patches import count_patches, fold_shape
from hapqc.ir import BLOCK, Array, Conv, Interval, TensorType, Tiling
from hapqc.ir.schedule import SINGLE_PIXEL
from hapqc.ir.types import Pair
from hapqc.support.integers import ceil_div

if TYPE_CHECKING:
    from hapqc.backends.engines.base import Engine

MAX_EVENT_VALUE = 15  # an event-driven engine takes one cycle per unit of an input's value,
MAX_EVENT_BITS = 16  # or one per set bit, with a row of weights for each bit
DEFAULT_FIRING_RATE = 0.2  # the firing rate that is assumed without calibration data


def is_depthwise(op: Conv) -> bool:
    """Return whether each group of `op` has one input and one output channel. Such a Conv has no engine."""
    return op.groups > 1 and op.weight.shape[:2] == (op.groups, 1)


def pad_axis(array: Array, axis: int, size: int) -> Array:
    """Return `array` with zeros appended along `axis` up to `size`."""
    padded = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    padded[(slice(None),) * axis + (slice(array.shape[axis]),)] = array
    return padded


class ConvWorkload:
    """A Conv as a matrix of [output, tap, input], applied to `vector_count` windows per sample."""

    def __init__(
        self, op: Conv, input_type: TensorType, step_count: int, patches: Mapping[str, Pair] | None = None
    ) -> None:
        self.op = op
        self.input_type = input_type
        self.step_count = step_count
        self.original = self  # the workload as the graph has it; see `by_bit`
        self.unflattened = self  # see `flattened`
        self.window_elements: Array | slice = slice(None)  # of [tap * input]; see `unpruned_window`
        self.phase_count = 1  # see `get_polyphase`
        self.input_patch = (patches or {}).get(op.inputs[0], SINGLE_PIXEL)
        self.output_patch = (patches or {}).get(op.name, SINGLE_PIXEL)
        self.input_count = input_type.channels
        self.output_count = len(op.weight)
        self.tap_count = op.window.taps
        self.output_size = op.window.compute_output_size(*input_type.shape[1:])
        input_step_count = step_count if input_type.timed else 1
        self.vector_count = self.output_size[0] * self.output_size[1] * input_step_count
        self.input_vector_count = count_patches(input_type.shape, self.input_patch) * input_step_count
        self.input_range = input_type.range
        self.has_event_inputs = self.input_range.lo >= 0 and self.input_range.hi <= MAX_EVENT_VALUE
        self.is_splittable_by_bit = self.input_range.lo >= 0 and 1 < self.input_range.bits <= MAX_EVENT_BITS
        # A later pass may have resized the input without updating the recorded events.
        has_current_events = np.asarray(op.events).shape[1:] == (input_step_count, *input_type.shape[1:])
        self.events = op.events if has_current_events else None
        self._masks_by_lane_count: dict[int, Array] = {}
        self._polyphase_workloads: dict[Pair, ConvWorkload] = {}
        self._sampled_events: dict[int, tuple[Array, float]] = {}

    @cached_property
    def weight(self) -> Array:
        """[output, tap, input], with zeros between the groups of a grouped Conv."""
        group_count = self.op.groups
        outputs_per_group, inputs_per_group = (
            self.output_count // group_count,
            self.input_count // group_count,
        )
        grouped = self.op.weight.reshape(group_count, outputs_per_group, -1, self.tap_count).swapaxes(2, 3)
        if group_count == 1:
            return grouped[0]
        matrix = np.zeros((*grouped.shape[:3], group_count, inputs_per_group), grouped.dtype)
        matrix[np.arange(group_count), :, :, np.arange(group_count)] = grouped
        return matrix.reshape(self.output_count, self.tap_count, self.input_count)

    @cached_property
    def weight_bits(self) -> int:
        """The signed width of the current weights."""
        return Interval.from_values(self.op.weight).signed_bits

    @property
    def window_bits(self) -> int:
        return self.tap_count * self.input_count * self.input_range.bits

    @cached_property
    def sum_bounds(self) -> tuple[Array, Array]:
        return self.original.op.compute_sum_bounds(self.original.input_range)

    @cached_property
    def by_bit(self) -> ConvWorkload:
        """The equivalent binary workload: bit n of each input is a channel with the weights times 2^n."""
        op, input_bits = self.op, self.input_range.bits
        channel_count = self.input_count * input_bits
        weight = op.weight[:, :, None] * (1 << np.arange(input_bits))[:, None, None]
        rates = (
            np.asarray(op.bit_rates) if self.has_bit_rates else np.full(channel_count, DEFAULT_FIRING_RATE)
        )
        binary_op = replace(
            op,
            weight=weight.reshape(self.output_count, -1, *op.window.kernel),
            weight_bits=op.weight_bits and op.weight_bits + input_bits - 1,
            activity=rates.ravel(),
        )
        binary_type = TensorType(
            (channel_count, *self.input_type.shape[1:]), self.input_type.timed, Interval(0, 1)
        )
        workload = ConvWorkload(binary_op, binary_type, self.step_count)
        workload.original, workload.unflattened = self, self.unflattened
        return workload

    @cached_property
    def flattened(self) -> ConvWorkload:
        """The 1x1 workload of one engine that takes whole windows: each tap of each input is a channel."""
        return self._flatten_window(slice(None))

    @cached_property
    def unpruned_window(self) -> ConvWorkload:
        """As `flattened`, but only with the elements that have a non-zero weight, or else with the first."""
        is_used = self.weight.any(axis=0).ravel()
        is_used[0] |= not is_used.any()
        return self._flatten_window(np.flatnonzero(is_used))

    def _flatten_window(self, elements: Array | slice) -> ConvWorkload:
        op, weight = self.op, self.weight.reshape(self.output_count, -1, 1, 1)[:, elements]
        bit_rates = np.tile(np.asarray(op.bit_rates), (self.tap_count, 1)) if self.has_bit_rates else None
        flat_op = Conv(
            op.name,
            op.inputs,
            weight,
            op.bias,
            weight_bits=op.weight_bits,
            activity=np.tile(self.activity, self.tap_count)[elements],
            bit_rates=None if bit_rates is None else bit_rates[elements],
            dispersion=op.dispersion,
        )
        size = fold_shape((1, *self.output_size), self.output_patch)[1:]
        flat_type = TensorType((weight.shape[1], *size), self.input_type.timed, self.input_range)
        workload = ConvWorkload(flat_op, flat_type, self.step_count)
        workload.unflattened, workload.events, workload.window_elements = self, self.events, elements
        return workload

    def get_polyphase(self, phases: Pair) -> ConvWorkload:
        """Return the workload of `split_phases`. One of its vectors stands for a window of each phase."""
        if phases not in self._polyphase_workloads:
            op = split_phases(self.op, self.input_type.shape[1:], phases)
            workload = self._polyphase_workloads[phases] = ConvWorkload(op, self.input_type, self.step_count)
            workload.phase_count = math.prod(phases)
            workload.vector_count = ceil_div(self.vector_count, workload.phase_count)
        return self._polyphase_workloads[phases]

    @property
    def is_flattened(self) -> bool:
        return self.unflattened is not self.original

    @property
    def replica_count(self) -> int:
        """The number of engines, one per pixel of an output word."""
        return math.prod(self.unflattened.output_patch)

    @property
    def has_sampled_windows(self) -> bool:
        layer = self.unflattened
        return np.asarray(layer.op.sampled_windows).shape[1:] == (layer.tap_count, layer.input_count)

    @cached_property
    def sampled_windows(self) -> Array:
        """Typical inputs as [window, tap, input] of the Conv: those of calibration, or else random ones."""
        if self.is_flattened:
            return self.unflattened.sampled_windows
        if self.has_sampled_windows:
            return np.asarray(self.op.sampled_windows)
        return draw_windows(
            self.activity, self.input_range.hi, self.tap_count, self.window_activity.by_window
        )

    def count_sampled_events(self, digit_bits: int) -> tuple[Array, float]:
        """Return the addends up to 2^`digit_bits` per [input, window] of the sample, and the mean per window.

        A last row of zeros stands for spare inputs.
        """
        cache = self._sampled_events
        if digit_bits not in cache:
            windows = self.sampled_windows.reshape(len(self.sampled_windows), -1)
            values = windows[:, self.window_elements].T.astype(np.int32)
            events = pad_axis(values + (1 << digit_bits) - 1 >> digit_bits, 0, len(values) + 1)
            cache[digit_bits] = events, float(events.sum()) / events.shape[1]
        return cache[digit_bits]

    @property
    def has_bit_rates(self) -> bool:
        return np.asarray(self.op.bit_rates).shape == (self.input_count, self.input_range.bits)

    def map_to_engine(self, tiling: Tiling) -> EngineMapping:
        """Map the workload onto the engine of `tiling`. Raise InputError if that engine is unknown."""
        engine = get_engine(tiling.engine, self.op.name)
        if tiling.phases != SINGLE_PIXEL:
            return EngineMapping(self.get_polyphase(tiling.phases), tiling, engine)
        if tiling.masked and engine.omits_pruned_inputs:
            return EngineMapping(self.unpruned_window, tiling, engine)
        workload = self.flattened if tiling.whole_window else self
        if tiling.by_bit:
            return EngineMapping(
                workload.by_bit, replace(tiling, word=tiling.word * self.input_range.bits), engine
            )
        return EngineMapping(workload, tiling, engine)

    @cached_property
    def min_sum_bits(self) -> int:
        """The bits that the output channel with the widest range of sums needs."""
        lower_bounds, upper_bounds = self.sum_bounds
        return int(np.max(upper_bounds - lower_bounds)).bit_length()

    @cached_property
    def activity(self) -> Array:
        """The mean value of each input channel."""
        means = (
            DEFAULT_FIRING_RATE * self.input_range.magnitude if self.op.activity is None else self.op.activity
        )
        return np.broadcast_to(means, self.input_count)

    @cached_property
    def window_activity(self) -> WindowActivity:
        if self.is_flattened:
            return self.unflattened.window_activity
        variances = self.activity * (1 - np.minimum(self.activity / max(self.input_range.hi, 1), 1))
        return estimate_window_activity(
            self.op.window, self.input_type.shape[1:], self.events, float(variances.sum())
        )

    @cached_property
    def unpadded_fraction(self) -> float:
        """The fraction of the taps of all windows that are not in the padding, and at least one tap."""
        tap_counts = sum_windows(self.op.window, np.ones((1, 1, *self.input_type.shape[1:])))
        return max(float(tap_counts.mean()), 1) / self.tap_count

    def compute_block_mask(self, lane_count: int) -> Array:
        """Return [group, tap, input]: whether any output in a group of `lane_count` has a weight there."""
        if lane_count not in self._masks_by_lane_count:
            if lane_count > BLOCK and lane_count % BLOCK == 0:
                rows, group_size = self.compute_block_mask(BLOCK), lane_count // BLOCK
            else:
                rows, group_size = self.weight != 0, lane_count
            padded = pad_axis(rows, 0, ceil_div(len(rows), group_size) * group_size)
            groups = padded.reshape(-1, group_size, self.tap_count, self.input_count)
            self._masks_by_lane_count[lane_count] = np.asarray(groups.any(axis=1))
        return self._masks_by_lane_count[lane_count]

    @cached_property
    def block_density(self) -> float:
        """The fraction of weight blocks that are not pruned."""
        return float(self.compute_block_mask(BLOCK).mean())

    @cached_property
    def spikes_per_window(self) -> float:
        activity = self.window_activity
        return float(activity.fractions @ activity.levels * self.tap_count * self.activity.sum())


def can_select_phases(workload: ConvWorkload, tiling: Tiling) -> bool:
    """Return whether `tiling` suits `Tiling.phases`, for which each pass must lie within one phase."""
    is_supported = get_engine(tiling.engine, workload.op.name).supports_phases(tiling)
    return is_supported and not tiling.whole_window and workload.output_count % tiling.lanes == 0


@dataclass(frozen=True)
class EngineMapping:
    """A workload on an engine.

    Input channel `(beat * stream_count + stream) * word + n` is element n of that stream's word in that beat.
    """

    workload: ConvWorkload
    tiling: Tiling
    engine: Engine

    @property
    def stream_count(self) -> int:
        if self.engine.stores_windows(self.tiling):
            return 1
        return self.tiling.banks * self.engine.streams_per_bank

    @property
    def channels_per_beat(self) -> int:
        return self.stream_count * self.tiling.word

    @property
    def input_lane_count(self) -> int:
        """The lanes of the input stream: fewer than `channels_per_beat` if inputs are split by bit."""
        return self.channels_per_beat * self.workload.original.input_count // self.workload.input_count

    @property
    def source_lane_count(self) -> int:
        """The lanes in which the layer takes its input without repacking."""
        layer = self.workload.unflattened
        return (
            layer.input_count * math.prod(layer.input_patch)
            if self.tiling.whole_window
            else self.input_lane_count
        )

    @property
    def input_beat_count(self) -> int:
        return ceil_div(self.workload.input_count, self.channels_per_beat)

    @property
    def words_per_window(self) -> int:
        return self.workload.tap_count * self.input_beat_count

    @property
    def pass_count(self) -> int:
        return ceil_div(self.workload.output_count, self.tiling.lanes)

    @property
    def passes_per_window(self) -> int:
        return self.pass_count // self.workload.phase_count

    @property
    def window_repeat_count(self) -> int:
        """How often the line buffer outputs each window."""
        return 1 if self.engine.stores_windows(self.tiling) else self.passes_per_window

    @property
    def lanes_per_group(self) -> int:
        return self.engine.lanes_per_group or self.tiling.lanes

    @property
    def group_count(self) -> int:
        return self.tiling.lanes // self.lanes_per_group

    @property
    def output_beat_count(self) -> int:
        """Per pass."""
        return ceil_div(self.tiling.lanes, self.tiling.units)

    @property
    def max_input_value(self) -> int:
        return max(self.workload.input_range.hi, 1)

    @property
    def rows_per_word(self) -> int:
        """In a memory that is addressed by {word index, element index}."""
        return 1 << (self.tiling.word - 1).bit_length()

    def split_by_stream(self, array: Array) -> Array:
        """Reshape `array` from [..., input] to [..., beat, stream, element]."""
        padded = pad_axis(array, array.ndim - 1, self.input_beat_count * self.channels_per_beat)
        return padded.reshape(*array.shape[:-1], self.input_beat_count, self.stream_count, self.tiling.word)

    @cached_property
    def row_mask(self) -> Array:
        """[pass, group, tap, beat, stream, element]: the rows of weights that are not entirely zero."""
        rows = pad_axis(
            self.workload.compute_block_mask(self.lanes_per_group), 0, self.pass_count * self.group_count
        )
        return self.split_by_stream(rows.reshape(self.pass_count, self.group_count, *rows.shape[1:]))

    def arrange_weights(self) -> Array:
        """Return the weights as [pass, group, tap, beat, stream, element, lane]."""
        rows = pad_axis(self.workload.weight, 0, self.pass_count * self.tiling.lanes)
        grouped = rows.reshape(self.pass_count, self.group_count, self.lanes_per_group, *rows.shape[1:])
        return np.moveaxis(self.split_by_stream(grouped), 2, -1)
