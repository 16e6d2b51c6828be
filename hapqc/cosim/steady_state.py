"""Finds the steady-state interval between samples from the cycles at which each stream completes them.

Intervals at the outputs alone mislead: while a pipeline fills, or drains its start-up backlog, samples
leave faster than the slowest layer accepts them. With the samples repeated, the mean interval over whole
repetitions is at most that of the slowest stream and at least that of the fastest.
"""

import math

_TOLERANCE = 0.003
_MIN_WINDOW_CYCLES = 4096  # short intervals alternate between values, so they are averaged
_CONFIRMATION_COUNT = 2  # samples over which the slowest stream's interval must stay constant
_MAX_TRANSIENT_COUNT = 16  # samples; the window then doubles, which ends the search for aperiodic timing
MIN_STALLED_COUNT = 8


class SteadyStateDetector:
    """Measures a run that repeats `sample_count` samples, of about `estimated_cycles` cycles each."""

    def __init__(self, stream_count: int, sample_count: int, estimated_cycles: int, has_stalls: bool) -> None:
        self._completions: list[list[int]] = [[] for _ in range(stream_count)]
        self._has_stalls = has_stalls
        self._window = sample_count * math.ceil(
            _MIN_WINDOW_CYCLES / (sample_count * max(estimated_cycles, 1))
        )
        self._required_count = self._window + 1
        if has_stalls:
            # The design drains after `sample_count` samples, so the window lies before or after that gap.
            self._window = max(sample_count, MIN_STALLED_COUNT) - 1
            self._required_count = self._window + 1 + (sample_count if sample_count <= self._window else 0)

    def record_completion(self, stream_index: int, cycle: int) -> None:
        self._completions[stream_index].append(cycle)

    def find_interval(self) -> float | None:
        """Return the cycles per sample, or None if the simulation has to continue."""
        completed_count = min(map(len, self._completions))
        if completed_count < self._required_count:
            return None
        self._required_count = completed_count + 1
        intervals = [self._compute_interval(cycles) for cycles in self._completions]
        interval = max(intervals)
        # Random stalls are not periodic, so there is nothing to converge to.
        if self._has_stalls or min(intervals) >= interval * (1 - _TOLERANCE):
            return interval
        transient_count = completed_count - self._window - 1
        if transient_count >= _CONFIRMATION_COUNT:
            slowest = self._completions[intervals.index(interval)]
            earlier = (self._compute_interval(slowest, n + 1) for n in range(_CONFIRMATION_COUNT))
            if all(math.isclose(value, interval, rel_tol=_TOLERANCE) for value in earlier):
                return interval
        if transient_count >= max(self._window, _MAX_TRANSIENT_COUNT):
            self._window *= 2
        return None

    def _compute_interval(self, cycles: list[int], offset: int = 0) -> float:
        """Return the mean interval in the window that ends `offset` samples before the end of `cycles`."""
        return (cycles[-1 - offset] - cycles[-1 - offset - self._window]) / self._window
