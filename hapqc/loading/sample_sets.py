"""A model's samples, held in arrays or binned from recordings when they are selected."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from hapqc.dataset import Dataset
from hapqc.interpreter.host import from_samples_first, to_samples_first
from hapqc.interpreter.ports import encode_inputs, get_model_inputs, to_internal, try_encode_integer_inputs
from hapqc.ir import Array, Graph
from hapqc.loading.recordings import FrameInput, ModelFrames
from hapqc.loading.streaming import StreamedDataset
from hapqc.metrics.prophesee import SENSOR_KEYS
from hapqc.support.arrays import allocate_array

TARGET_KEYS = ("label", "boxes", "points")
_CHUNK_ELEMENTS = 1 << 22


@dataclass(frozen=True, eq=False)
class Samples(ABC):
    """`count` samples for `graph`. `targets` are the data's arrays other than the inputs."""

    graph: Graph
    targets: Mapping[str, Array]
    count: int

    @property
    @abstractmethod
    def element_count(self) -> int:
        """The number of input elements of all samples."""

    @abstractmethod
    def select_inputs(self, samples: slice | Array) -> dict[str, Array]:
        """Return the inputs of `samples` in the model's own layouts."""

    @abstractmethod
    def to_dataset(self, indices: Array | None = None) -> Dataset:
        """Return the samples at `indices`, or all, as they arrive at the hardware's ports."""

    def read_internal_inputs(self, samples: slice | Array = slice(None)) -> dict[str, Array]:
        """Return the inputs of `samples` in the interpreter's layout, before encoding."""
        return to_internal(self.graph, self.select_inputs(samples))

    def select_typical_indices(self, indices: Array, count: int) -> Array:
        """Return the `count` of `indices` whose number of nonzero inputs is nearest to the mean of all."""
        inputs = self.read_internal_inputs(indices).values()
        activity = np.sum([np.count_nonzero(x, axis=(0, 2, 3, 4)) for x in inputs], axis=0)
        return np.sort(indices[np.argsort(np.abs(activity - activity.mean()), kind="stable")[:count]])

    def encode_batch(self, graph: Graph, batch: slice) -> dict[str, Array]:
        """Return the samples of `batch` for the interpreter of `graph`."""
        return encode_inputs(graph, self.read_internal_inputs(batch), batch.start)

    def encode_inputs(self, graph: Graph, sample_count: int) -> dict[str, Array]:
        """Return the first `sample_count` samples in the input format of `graph`."""
        return self._gather_chunks(sample_count, lambda batch: Samples.encode_batch(self, graph, batch))

    def _select_targets(self, indices: Array | None) -> dict[str, Array]:
        keys = [key for key in (*TARGET_KEYS, *SENSOR_KEYS) if key in self.targets]
        return {key: self.targets[key] if indices is None else self.targets[key][indices] for key in keys}

    def _gather_chunks(
        self, sample_count: int, read_batch: Callable[[slice], Mapping[str, Array]]
    ) -> dict[str, Array]:
        """Concatenate the results of `read_batch` for `sample_count` samples, file-backed if large."""
        batch_size = max(_CHUNK_ELEMENTS * self.count // self.element_count, 1)
        arrays_by_name: dict[str, Array] = {}
        for start in range(0, sample_count, batch_size):
            batch = slice(start, min(start + batch_size, sample_count))
            for name, chunk in read_batch(batch).items():
                if not start:
                    arrays_by_name[name] = allocate_array(
                        (len(chunk), sample_count, *chunk.shape[2:]), chunk.dtype
                    )
                arrays_by_name[name][:, batch] = chunk
        return arrays_by_name


@dataclass(frozen=True, eq=False)
class ArraySamples(Samples):
    inputs: Mapping[str, Array]  # by name, in the model's own layouts

    @property
    def element_count(self) -> int:
        return sum(array.size for array in self.inputs.values())

    def select_inputs(self, samples: slice | Array) -> dict[str, Array]:
        selected = {}
        for port in get_model_inputs(self.graph):
            array = self.inputs[port.name]
            if "B" in port.layout:
                array = from_samples_first(
                    to_samples_first(array, port.layout, self.graph.steps)[samples], port.layout
                )
            selected[port.name] = array
        return selected

    def to_dataset(self, indices: Array | None = None) -> Dataset:
        inputs = self._gather_chunks(
            self.count if indices is None else len(indices),
            lambda batch: self.read_internal_inputs(batch if indices is None else indices[batch]),
        )
        return Dataset(inputs, self._select_targets(indices), is_preprocessed=self.graph.prologue is not None)

    def encode_batch(self, graph: Graph, batch: slice) -> dict[str, Array]:
        return try_encode_integer_inputs(graph, self.inputs, batch) or super().encode_batch(graph, batch)


@dataclass(frozen=True, eq=False)
class RecordingSamples(Samples):
    frames: ModelFrames

    @property
    def element_count(self) -> int:
        return math.prod(self.frames.source.shape)

    def select_inputs(self, samples: slice | Array) -> dict[str, Array]:
        frame_input, frames = self.frames.frame_input, self.frames.read_frames(np.arange(self.count)[samples])
        return {frame_input.name: frame_input.arrange_frames(frames)}

    def to_dataset(self, indices: Array | None = None) -> Dataset:
        return StreamedDataset.from_frames(
            self.frames.read_frames,
            _build_frame_converter(self.graph, self.frames.frame_input),
            np.arange(self.count) if indices is None else indices,
            self._select_targets(indices),
            is_cached=self.frames.source.cached_frames is not None,
        )


def _build_frame_converter(graph: Graph, frame_input: FrameInput) -> Callable[[Array], dict[str, Array]]:
    """Return a function from frames to the inputs of the hardware of `graph`."""
    if graph.prologue:
        return lambda frames: to_internal(graph, {frame_input.name: frame_input.arrange_frames(frames)})
    name = graph.inputs[0].value  # counts keep their narrow dtype, in which workers send them
    return lambda frames: {name: frames.reshape(*frames.shape[:2], *frame_input.frame_shape)}
