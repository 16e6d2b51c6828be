"""Selects the tensors whose repeated bursts are not transferred, and estimates how many those are.

A silent region has one value per channel, whatever the layer's response to silence is, so its bursts repeat.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from hapqc.backends.shared.tasks import Task
from hapqc.backends.shared.tensors import BURST_WORDS, Tensor, count_exponent
from hapqc.ir import Array

_MIN_LINE_WORDS = 2 * BURST_WORDS  # a burst and the one that it repeats
_MAX_MEASURED_ROWS = 64


def measure_repeat_rates(values: Array) -> tuple[float, ...]:
    """Return, for n = 0, 1, ..., the fraction of the blocks of 2^n pixels that equal their left neighbour.

    `values` is [frame, C, H, W].
    """
    frame_count, _, height, width = values.shape
    indices = np.linspace(0, frame_count * height - 1, min(frame_count * height, _MAX_MEASURED_ROWS))
    frames, rows = np.divmod(indices.astype(np.int64), height)
    lines, rates = values[frames, :, rows], []
    for exponent in range(width.bit_length() - 1):
        size = 1 << exponent
        end = width // size * size
        is_equal = (lines[..., size:end] == lines[..., : end - size]).all(axis=1)
        rates.append(int(is_equal.reshape(-1, size).all(axis=1).sum()) * size / (len(lines) * width))
    return tuple(rates)


def mark_repeats(
    tasks: list[Task], tensors: Iterable[tuple[str, Tensor]], rates_by_name: Mapping[str, tuple[float, ...]]
) -> None:
    """Set `elides_repeats` in the planes that `tasks` write, and `repeat_rate` in those of `tensors`."""
    if any(task.expression.varies_by_pixel for task in tasks):
        return  # such a task starts within a line, without the burst that its first one repeats
    for task in tasks:
        if task.result:
            task.result.plane.elides_repeats = task.result.tensor.line_words >= _MIN_LINE_WORDS
    for name, tensor in tensors:
        pixel_bits = tensor.layout.slot_count * tensor.storage.bits
        exponent = count_exponent(BURST_WORDS * tensor.bus_width) - count_exponent(pixel_bits)
        if 0 <= exponent < len(rates := rates_by_name.get(name, ())):
            for plane in tensor.planes:
                plane.repeat_rate = max(plane.repeat_rate, rates[exponent] * plane.elides_repeats)
