"""Test data for a system: the bytes to send, and a comparison of the received bytes with the interpreter."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hapqc.artifacts.reader import Build
from hapqc.cosim.words import from_octets, to_bits
from hapqc.interpreter import Interpreter
from hapqc.interpreter.ports import to_outputs
from hapqc.ir import Array, Graph
from hapqc.loading.sensor_streams import SensorStreams
from hapqc.metrics.box_file import write_box_file
from hapqc.metrics.box_records import split_records
from hapqc.support.arrays import write_arrays


@dataclass(frozen=True)
class TensorComparison:
    """The expected output tensors of `build`, as integers by op name."""

    build: Build
    graph: Graph
    expected: Mapping[str, Array]

    def compare_outputs(
        self, received: Mapping[str, bytes], results: Path | None
    ) -> tuple[int, dict[str, Array]]:
        """Return the count of wrong elements in `received`, and its arrays, also written to `results`."""
        actual = {}
        for value, layout in _list_layouts(self.build, self.graph, "output"):
            words = np.frombuffer(received[layout["prefix"]], np.uint8).reshape(-1, layout["tdata_bits"] // 8)
            actual[value] = from_octets(words, layout, self.build.report["time_innermost"])
        outputs = to_outputs(self.graph, actual)
        if results:
            write_arrays(results, outputs)
        return sum(int(np.count_nonzero(actual[value] != self.expected[value])) for value in actual), outputs


@dataclass(frozen=True)
class BoxComparison:
    """The expected box records. With an input of frames they have no time, and `end_times_us` gives it."""

    streams: SensorStreams
    expected: bytes
    end_times_us: Sequence[int] = ()

    def compare_outputs(
        self, received: Mapping[str, bytes], results: Path | None
    ) -> tuple[int, dict[str, Array]]:
        """Return the count of wrong records in `received`, and no arrays. `results` gets the boxes."""
        (records,) = received.values()
        if results:
            samples = list(self.streams.decode_records([records]))
            times = self.end_times_us or [end_us for end_us, _ in samples]
            write_box_file(results, zip(times, (detections for _, detections in samples), strict=False))
        pairs = itertools.zip_longest(split_records([records]), split_records([self.expected]))
        return sum(actual != expected for actual, expected in pairs), {}


@dataclass(frozen=True)
class Workload:
    inputs: Mapping[str, bytes | Iterable[bytes]]  # as the driver takes them
    sample_count: int
    comparison: TensorComparison | BoxComparison

    @classmethod
    def from_tensors(cls, build: Build, graph: Graph, inputs: Mapping[str, Array]) -> Workload:
        """Create the workload of `inputs`, which are integers by op name."""
        comparison: TensorComparison | BoxComparison
        if "box_output" in build.report:
            streams = SensorStreams(build)
            comparison = BoxComparison(streams, b"".join(streams.compute_box_records(inputs)))
        else:
            comparison = TensorComparison(build, graph, Interpreter(graph).run(inputs))
        return cls(_pack_inputs(build, graph, inputs), next(iter(inputs.values())).shape[1], comparison)

    @classmethod
    def from_recording(cls, build: Build, streams: SensorStreams, path: Path) -> Workload:
        """Create the workload of the recording at `path`, for a `build` with sensor ports."""
        frames, values, end_times_us = [], [], list[int]()
        for batch in streams.run_batches(streams.open_detector(path)):
            frames += [] if streams.event_format else [batch.inputs]
            values += [] if "box_output" in build.report else [batch.values]
            end_times_us += [sample.end_us for sample in batch.samples]
        comparison: TensorComparison | BoxComparison
        if values:
            comparison = TensorComparison(build, streams.graph, _concatenate_samples(values))
        else:
            comparison = BoxComparison(
                streams, b"".join(streams.compute_box_records(path)), end_times_us if frames else ()
            )
        if frames:
            return cls(
                _pack_inputs(build, streams.graph, _concatenate_samples(frames)),
                len(end_times_us),
                comparison,
            )
        return cls({"s_axis": streams.read_event_words(path)}, len(end_times_us), comparison)


def _concatenate_samples(batches: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([batch[name] for batch in batches], axis=1) for name in batches[0]}


def _pack_inputs(build: Build, graph: Graph, inputs: Mapping[str, Array]) -> dict[str, bytes]:
    def pack_port(values: Array, layout: Mapping[str, Any]) -> bytes:
        samples = (values[:, index : index + 1] for index in range(values.shape[1]))
        rows = (to_bits(sample, layout, build.report["time_innermost"]) for sample in samples)
        return b"".join(np.packbits(bits, axis=1, bitorder="little").tobytes() for bits in rows)

    return {
        layout["prefix"]: pack_port(inputs[value], layout)
        for value, layout in _list_layouts(build, graph, "input")
    }


def _list_layouts(build: Build, graph: Graph, direction: str) -> list[tuple[str, Mapping[str, Any]]]:
    """Return the op name and the layout of each tensor port in `direction`."""
    values = {port.name: port.value for port in (graph.inputs if direction == "input" else graph.outputs)}
    return [(values[port["name"]], port) for port in build.report["ports"] if port["direction"] == direction]
