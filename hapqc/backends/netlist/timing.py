"""The times at which a stream's vectors are valid, in units of the interval between samples."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hapqc.ir import Array


@dataclass(frozen=True, eq=False)
class Section:
    """Instances without a buffer between them, which therefore advance in lockstep."""

    feeders: tuple[tuple[Section, float], ...] = ()  # each upstream section, with its buffer's slack


@dataclass(frozen=True, eq=False)
class Timing:
    """Two schedules of a stream's vectors, which determine the FIFO depths at joins.

    `earliest_by_origin` is the time of each vector without latency or backpressure. It is relative to the
    inputs, and to each fork that dominates this stream, nearest last.
    In the steady-state schedule every stream has a constant rate, and this one begins at `start`.
    """

    vector_count: int
    earliest_by_origin: dict[str, Array] = field(default_factory=dict)
    start: float = 0.0
    section: Section = field(default_factory=Section)
    # The timings that this one derives from. Vector k needs their vector k, or else `dependencies[k]`.
    sources: tuple[Timing, ...] = field(default=(), repr=False)
    dependencies: Array | None = None

    @classmethod
    def create_source(cls, vector_count: int) -> Timing:
        return cls(vector_count).add_origin("inputs")

    @classmethod
    def from_join(cls, timings: list[Timing]) -> Timing:
        """Return the timing of a stream whose vectors wait for those of all `timings`."""
        earliest = [timing.earliest_by_origin for timing in timings]
        origins = [origin for origin in earliest[0] if all(origin in times for times in earliest)]
        return cls(
            timings[0].vector_count,
            {origin: np.max([times[origin] for times in earliest], axis=0) for origin in origins},
            max(timing.start for timing in timings),
            Section(tuple((timing.section, 0.0) for timing in timings)),
            tuple(timings),
        )

    def add_origin(self, name: str) -> Timing:
        """Return a copy in which this stream is also the time origin `name`."""
        times = np.arange(1, self.vector_count + 1) / self.vector_count
        return self._derive_timing(earliest_by_origin=self.earliest_by_origin | {name: times})

    def apply_dependencies(self, dependencies: Array) -> Timing:
        """Return the timing of a stream whose vector k needs vector `dependencies[k]` here; -1 is none."""
        dependencies = np.maximum.accumulate(dependencies)
        count = len(dependencies)
        lag = np.max((dependencies + 1) / self.vector_count - np.arange(count) / count)
        earliest_by_origin = {
            origin: np.append(times, -1.0)[np.maximum(dependencies, -1)]
            for origin, times in self.earliest_by_origin.items()
        }
        return Timing(count, earliest_by_origin, self.start + float(lag), self.section, (self,), dependencies)

    def compute_max_lead(self, others: list[Timing]) -> int:
        """Return how many vectors this stream can produce while a join waits for a vector of `others`."""
        other_times = Timing.from_join(others).earliest_by_origin
        origin = [origin for origin in self.earliest_by_origin if origin in other_times][-1]
        produced_counts = np.searchsorted(self.earliest_by_origin[origin], other_times[origin], side="right")
        return int(np.max(produced_counts - np.arange(self.vector_count)))

    def add_delay(self, delay: float, slack: float) -> Timing:
        """Return the timing after an instance with latency `delay` and surplus buffer capacity `slack`."""
        section = Section(((self.section, slack),)) if slack else self.section
        return self._derive_timing(start=self.start + delay, section=section)

    def _derive_timing(self, **changes: Any) -> Timing:
        return replace(self, sources=(self,), dependencies=None, **changes)
