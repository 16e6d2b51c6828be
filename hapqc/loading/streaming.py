"""A data set whose samples are binned from recordings when they are selected."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hapqc.dataset import Dataset
from hapqc.ir import Array

_DIGEST_SAMPLE_COUNT = 8


@dataclass(frozen=True, eq=False)
class StreamedArray:
    """Stands for an array of `shape`, [T, B, C, H, W]. Only `array[:, samples]` reads from it."""

    shape: tuple[int, ...]
    read_samples: Callable[[Array | slice], Array]

    def __getitem__(self, key: tuple[slice, Array | slice]) -> Array:
        steps, samples = key
        return self.read_samples(samples)[steps]


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamedDataset(Dataset):
    """`read_frames` maps sample indices to [T, B, 2, H, W] counts, and `to_inputs` maps those to inputs."""

    read_frames: Callable[[Array], Array]
    to_inputs: Callable[[Array], Mapping[str, Array]]
    is_cached: bool  # whether `read_frames` reads no recording

    @classmethod
    def from_frames(
        cls,
        read_frames: Callable[[Array], Array],
        to_inputs: Callable[[Array], Mapping[str, Array]],
        indices: Array,
        targets: Mapping[str, Array],
        is_cached: bool,
    ) -> StreamedDataset:
        """Return the data set of the samples that `read_frames` has at `indices`."""

        def read_subset(samples: Array | slice) -> Array:
            return read_frames(indices[samples])

        def build_array(name: str, shape: tuple[int, ...]) -> Any:
            shape = (shape[0], len(indices), *shape[2:])
            return StreamedArray(shape, lambda samples: to_inputs(read_subset(samples))[name])

        inputs = {name: build_array(name, x.shape) for name, x in to_inputs(read_subset(slice(1))).items()}
        return cls(inputs, targets, read_frames=read_subset, to_inputs=to_inputs, is_cached=is_cached)

    def select_frames(self, samples: Array | slice) -> Dataset:
        """Return the frames of `samples`, before any host part of the model, as the input `frames`."""
        frames = self.read_frames(np.arange(len(self))[samples])
        return Dataset({"frames": frames}, {key: array[samples] for key, array in self.targets.items()})

    def convert_frames(self, batch: Dataset) -> Dataset:
        """Convert `batch`, from `select_frames`, to the inputs of the hardware."""
        if not len(batch):
            inputs = {name: np.empty((x.shape[0], 0, *x.shape[2:])) for name, x in self.inputs.items()}
            return Dataset(inputs, batch.targets)
        return Dataset(self.to_inputs(batch.inputs["frames"]), batch.targets)

    def select_samples(self, samples: Array | slice) -> Dataset:
        return self.convert_frames(self.select_frames(samples))

    def select_spaced_samples(self, count: int) -> Dataset:
        return super().select_spaced_samples(count).select_samples(slice(None))

    def compute_digest(self) -> str:
        """Hash all frames and targets, and the first sample's inputs, which stand for a host part."""
        return self._digest

    @cached_property
    def _digest(self) -> str:
        parts = self.select_samples(slice(1)), Dataset({}, self.targets)
        digest = hashlib.sha256("".join(part.compute_digest() for part in parts).encode())
        for start in range(0, len(self), _DIGEST_SAMPLE_COUNT):
            frames = self.read_frames(np.arange(start, min(start + _DIGEST_SAMPLE_COUNT, len(self))))
            digest.update(np.ascontiguousarray(frames.swapaxes(0, 1), "<u2"))
        return digest.hexdigest()
