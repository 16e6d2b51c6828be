"""Samples with their targets, in the form that training and pruning read."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from hapqc.ir import Array

_DIGEST_ELEMENTS = 1 << 22


@dataclass(frozen=True, eq=False)
class Dataset:
    """`inputs` are [T, B, C, H, W] by Input op name, in any dtype. The targets are `label`, `boxes` or
    `points`.
    """

    inputs: Mapping[str, Array]
    targets: Mapping[str, Array] = field(default_factory=dict)
    is_preprocessed: bool = False  # by a host part, so that `inputs` need not be images

    def __len__(self) -> int:
        return next(iter(self.inputs.values())).shape[1]

    def select_samples(self, samples: Array | slice) -> Dataset:
        """Return the data set of `samples`, an index array or a slice."""
        inputs = {name: array[:, samples] for name, array in self.inputs.items()}
        return Dataset(
            inputs, {key: array[samples] for key, array in self.targets.items()}, self.is_preprocessed
        )

    def select_spaced_samples(self, count: int) -> Dataset:
        """Return at most `count` evenly spaced samples, since data is often sorted by class."""
        return self if len(self) <= count else self.select_samples(np.arange(count) * len(self) // count)

    def split_batches(self, batch_size: int) -> Iterator[Dataset]:
        return (
            self.select_samples(slice(start, start + batch_size)) for start in range(0, len(self), batch_size)
        )

    def to_float_inputs(self) -> dict[str, Array]:
        return {name: np.asarray(array, np.float32) for name, array in self.inputs.items()}

    def compute_digest(self) -> str:
        """Hash all inputs and targets by shape and value, in any dtype. Checkpoints and studies store it."""
        digest = hashlib.sha256()
        arrays = [(self.inputs[key].swapaxes(0, 1), "<f4") for key in sorted(self.inputs)]
        for array, dtype in arrays + [(self.targets[key], "<f8") for key in sorted(self.targets)]:
            digest.update(repr(array.shape).encode())
            chunk_size = max(_DIGEST_ELEMENTS // max(array[:1].size, 1), 1)
            for start in range(0, len(array), chunk_size):
                digest.update(np.ascontiguousarray(array[start : start + chunk_size], dtype))
        return digest.hexdigest()
