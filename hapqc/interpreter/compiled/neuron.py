"""The integer neuron as one loop: a vector of neurons does all its steps while its state is in registers."""

from typing import Any, get_args

import numpy as np

from hapqc.interpreter.compiled.memory import (
    LANE_COUNT,
    allocate_aligned_array,
    build_parameter_rows,
    from_rows,
    select_word_dtype,
    to_rows,
)
from hapqc.interpreter.stateless import select_min_dtype
from hapqc.ir import Array, Fire, FixedNeuron, Interval, Reset, TensorType
from hapqc.jit.kernels import compile_kernel
from hapqc.jit.vectors import Vector, load_vector, select_lanes, store_vector, sum_lanes, to_vector

_GT, _COUNT, _NEVER = map(get_args(Fire).index, ("gt", "count", "none"))
_SUBTRACT_NEXT, _SUBTRACT, _VALUE, _SNNTORCH, _ZERO_NEXT = map(
    get_args(Reset).index, ("subtract_next", "subtract", "value", "subtract_snntorch", "zero_next")
)
_LANE_INDICES = np.arange(LANE_COUNT)


class CompiledNeuron:
    """The kernel of a FixedNeuron without general modes, for complete samples from the initial state."""

    def __init__(self, op: FixedNeuron, x: TensorType, result: TensorType, steps: int) -> None:
        max_saturation_count = 3 * steps * LANE_COUNT  # they are counted in the same word
        word = select_word_dtype(max(_count_sum_bits(op, x.range), max_saturation_count.bit_length() + 1))
        v_min = np.full((1, 1, 1), np.iinfo(word).min) if op.v_min is None else op.v_min
        synapse = np.zeros((1, 1, 1), np.int64) if op.synapse_leak is None else op.synapse_leak
        arrays = (op.bias, op.shift, op.leak, op.offset, op.threshold, op.v_reset, v_min, synapse, op.v_init)
        self.parameters = build_parameter_rows(arrays, result.shape, word)
        modes = (get_args(Fire).index(op.fire), get_args(Reset).index(op.reset), op.emit == "membrane")
        count_shift = max(int(op.threshold.max()).bit_length() - 1, 0)
        max_current = 0 if op.synapse_leak is None else Interval.from_bits(op.current_bits).hi
        limits = Interval.from_bits(op.bits).hi, max_current, op.max_count
        shifts = op.widen, op.leak_shift, op.synapse_shift, count_shift
        half_count = (op.modes.rounding == "nearest") << count_shift >> 1
        self.settings = np.array([*modes, *shifts, *limits, half_count, op.modes.count_limit])
        self.vector_type, self.dtype = Vector(word, LANE_COUNT), select_min_dtype(result.range)

    def __call__(self, x: Array) -> tuple[Array, int]:
        """Return the result for the currents `x`, and the saturation count."""
        currents = to_rows(x)
        result = allocate_aligned_array(currents.shape, self.dtype)
        saturation_count = _run_neurons(
            self.vector_type, currents, x[0].size, self.parameters, self.settings, result
        )
        return from_rows(result, x.shape), saturation_count


def _count_sum_bits(op: FixedNeuron, x: Interval) -> int:
    """Return a width for every intermediate of `op`: sums of a current in `x` and up to seven other terms."""
    max_subtracted = op.max_count * Interval.from_values(op.threshold).magnitude
    term_bits = max(
        op.bits + op.leak_shift,
        op.current_bits + op.synapse_shift,
        max_subtracted.bit_length() + 1,
        op.modes.count_limit.bit_length(),
        Interval.from_values(op.offset).signed_bits,
    )
    current_bits = max(op.compute_unshifted_range(x).signed_bits, int(op.shift.max()), op.widen + 1)
    return ((7 << term_bits) + (1 << current_bits) - 1).bit_length()


@compile_kernel
def _run_neurons(
    vector_type: Any, currents: Array, element_count: int, parameters: Array, settings: Array, result: Array
) -> int:
    (
        fire,
        reset,
        emits_membrane,
        widen,
        leak_shift,
        synapse_shift,
        count_shift,
        max_membrane,
        max_current,
        max_count,
        half_count,
        count_limit,
    ) = settings
    steps, length = currents.shape
    pitch, index, saturation_count = parameters.shape[1], 0, 0
    zero, lane = to_vector(vector_type, 0), load_vector(vector_type, _LANE_INDICES, 0)
    for start in range(0, length, LANE_COUNT):
        bias, shift = (
            load_vector(vector_type, parameters, index),
            load_vector(vector_type, parameters, index + pitch),
        )
        leak, offset = (
            load_vector(vector_type, parameters, index + 2 * pitch),
            load_vector(vector_type, parameters, index + 3 * pitch),
        )
        threshold, v_reset = (
            load_vector(vector_type, parameters, index + 4 * pitch),
            load_vector(vector_type, parameters, index + 5 * pitch),
        )
        v_min, synapse_leak = (
            load_vector(vector_type, parameters, index + 6 * pitch),
            load_vector(vector_type, parameters, index + 7 * pitch),
        )
        v, i, s, was_above, clipped = (
            load_vector(vector_type, parameters, index + 8 * pitch),
            zero,
            zero,
            zero,
            zero,
        )
        min_firing_membrane = threshold + int(fire == _GT)
        for step in range(steps):
            x = ((load_vector(vector_type, currents, step * length + start) << widen) + bias) >> shift
            if max_current:
                exact = i - ((i * synapse_leak) >> synapse_shift) + x
                x = i = min(max(exact, ~max_current), max_current)
                clipped += i != exact
            u = v - ((v * leak) >> leak_shift) + x + offset
            if reset == _SUBTRACT_NEXT:
                u -= threshold * s
            elif reset == _ZERO_NEXT:
                u = select_lanes(s, 0, u)
            elif reset == _SNNTORCH and fire != _NEVER:
                was_above = v >= min_firing_membrane
                u -= threshold * was_above
            if fire == _COUNT:
                exact = u >> count_shift
                if half_count:
                    is_odd = exact - ((exact >> 1) << 1)
                    exact = (u + is_odd + (half_count - 1)) >> count_shift
                exact = max(exact, 0)
                if count_limit:
                    exact = min(exact, count_limit)
                s = min(exact, max_count)
                clipped += s != exact
            elif fire != _NEVER:
                s = u >= min_firing_membrane
            if reset == _VALUE:
                u = select_lanes(s, v_reset, u)
            elif reset in (_SUBTRACT, _SNNTORCH):
                u -= threshold * (s - was_above)
            exact = max(u, v_min)
            v = min(max(exact, ~max_membrane), max_membrane)
            clipped += v != exact
            store_vector(result, step * length + start, v if emits_membrane else s)
        saturation_count += sum_lanes(select_lanes(lane < min(element_count - start, LANE_COUNT), clipped, 0))
        index += LANE_COUNT
        index -= (pitch - LANE_COUNT) * (index >= pitch - LANE_COUNT)
    return saturation_count
