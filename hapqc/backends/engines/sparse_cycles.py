"""The cycle model of the sparse engine, which counts events in a sample of the layer's windows."""

import math
from functools import lru_cache

import numpy as np

from hapqc.backends.engines.workload import EngineMapping, pad_axis
from hapqc.backends.estimation.window_samples import count_set_bits
from hapqc.ir import Array
from hapqc.support.integers import ceil_div


def assign_elements(mapping: EngineMapping) -> Array:
    """Return the index in the window of each [word, bank, element], or -1 for a spare one."""
    workload, tiling = mapping.workload, mapping.tiling
    channel_count = workload.input_count if tiling.masked else workload.unflattened.input_count
    return _assign_elements(
        workload.tap_count, workload.input_count, channel_count, tiling.banks, tiling.word
    )


@lru_cache(maxsize=256)
def _assign_elements(
    tap_count: int, input_count: int, channel_count: int, bank_count: int, word_size: int
) -> Array:
    """Interleave the inputs over the banks, since events cluster in pixels and in channels.

    In a whole window, each pixel's channels rotate if a bank would otherwise see only some of them.
    """
    pixels, channels = np.divmod(np.arange(input_count), channel_count)
    rotation = pixels * (math.gcd(channel_count, bank_count) > 1)
    indices = (
        np.arange(tap_count)[:, None] * input_count
        + pixels * channel_count
        + (channels + rotation) % channel_count
    )
    padded_count = ceil_div(input_count, bank_count * word_size) * bank_count * word_size
    return (pad_axis(indices + 1, 1, padded_count) - 1).reshape(-1, word_size, bank_count).swapaxes(1, 2)


def count_sampled_cycles(mapping: EngineMapping, has_queue: bool) -> Array:
    """Return the cycles of one pass over each sampled window: the events of its busiest bank."""
    events, _ = mapping.workload.count_sampled_events(mapping.tiling.digit_bits)
    counts = events[assign_elements(mapping)].sum(axis=2, dtype=np.int32)  # [word, bank, window]
    # An all-zero word takes a cycle too. A queue drops all of those but the last of a window.
    counts[-1 if has_queue else 0 :] = np.maximum(counts[-1 if has_queue else 0 :], 1)
    return np.maximum(counts.sum(axis=0).max(axis=0), mapping.words_per_window)


def estimate_mean_cycles(cycles: Array, replica_count: int) -> float:
    """Return the mean over `cycles` of the slowest of `replica_count` neighbouring windows.

    Neighbours are partly correlated, so this is midway between equal and independent windows.
    """
    if replica_count == 1:
        return float(cycles.mean())
    probabilities = np.diff(np.linspace(0, 1, len(cycles) + 1) ** replica_count)
    return float(cycles.mean() + np.sort(cycles) @ probabilities) / 2


def interpolate_cycles(mapping: EngineMapping, cycles: Array) -> Array:
    """Return the mean of `cycles`, which has one entry per sampled window, at each level of activity."""
    workload = mapping.workload
    loads, indices = np.unique(count_set_bits(workload.sampled_windows), return_inverse=True)
    activity = workload.window_activity
    scale = loads[indices].mean() / max(float(activity.fractions @ activity.levels), 1e-9)
    return np.interp(activity.levels * scale, loads, np.bincount(indices, cycles) / np.bincount(indices))
