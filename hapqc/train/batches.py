"""The batches of a training run. Each depends only on the seed and the update, so resuming is exact."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

import numpy as np

from hapqc.dataset import Dataset
from hapqc.loading.augmentation import draw_transforms
from hapqc.loading.batch_reader import BatchRequest, prefetch_batches, read_batch
from hapqc.loading.streaming import StreamedDataset
from hapqc.options import Training
from hapqc.support.integers import ceil_div

Augment = Callable[[Dataset, np.random.Generator], Dataset]

_MAX_DEFAULT_WORKER_COUNT = 4


def iterate_batches(
    data: Dataset,
    training: Training,
    updates: range,
    augment: Augment | None = None,
    rank: int = 0,
    rank_count: int = 1,
) -> Generator[Dataset]:
    """Yield the samples `[rank::rank_count]` of the batch of each of `updates`, which may be none."""
    shard = slice(rank, None, rank_count)
    requests = _iterate_requests(data, training, updates, slice(None) if augment else shard)
    if worker_count := _count_workers(data, training):
        batches = prefetch_batches(data, requests, worker_count)
    else:
        batches = (read_batch(data, request) for request in requests)
    with closing(batches):
        for update, batch in zip(updates, batches, strict=True):
            if augment:  # draws for the whole batch, so that the result does not depend on `rank_count`
                epoch, index = divmod(update, _count_batches(data, training))
                rng = np.random.default_rng([training.seed, epoch, index + 1])
                batch = augment(batch, rng).select_samples(shard)
            yield batch


def count_batch_samples(data: Dataset, training: Training, update: int) -> int:
    """Return the size of the batch of `update`, over all ranks."""
    batch_count = _count_batches(data, training)
    return len(range(update % batch_count, len(data), batch_count))


def _count_batches(data: Dataset, training: Training) -> int:
    return ceil_div(len(data), training.batch_size)


def _count_workers(data: Dataset, training: Training) -> int:
    if not isinstance(data, StreamedDataset) or data.is_cached:
        return 0
    default_count = min(max((os.process_cpu_count() or 1) - 1, 1), _MAX_DEFAULT_WORKER_COUNT)
    return default_count if training.data_workers is None else training.data_workers


def _iterate_requests(
    data: Dataset, training: Training, updates: range, shard: slice
) -> Iterator[BatchRequest]:
    batch_count = _count_batches(data, training)
    for update in updates:
        epoch, index = divmod(update, batch_count)
        if update == updates.start or not index:
            order = np.random.default_rng([training.seed, epoch]).permutation(len(data))
        indices = np.sort(order[index::batch_count])
        rng = np.random.default_rng([training.seed, epoch, index + 1, 1])
        transforms = draw_transforms(training, len(indices), rng)
        yield BatchRequest(indices[shard], None if transforms is None else transforms[shard])
