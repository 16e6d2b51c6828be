"""Reads and augments training batches, in this process or ahead of time in worker processes."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable
from typing import NamedTuple

from hapqc.dataset import Dataset
from hapqc.ir import Array
from hapqc.loading.augmentation import transform_samples
from hapqc.loading.streaming import StreamedDataset
from hapqc.support.errors import InputError, ToolError

_BATCHES_PER_WORKER = 2
_PARENT_POLL_SECONDS = 1

_worker_data: Dataset


class BatchRequest(NamedTuple):
    indices: Array
    transforms: Array | None  # one per index, from `draw_transforms`


def read_batch(data: Dataset, request: BatchRequest) -> Dataset:
    """Return the samples of `data` that `request` names. Recordings are augmented before any host part."""
    if request.transforms is None or not len(request.indices):
        return data.select_samples(request.indices)
    if isinstance(data, StreamedDataset):
        frames = data.select_frames(request.indices)
        return data.convert_frames(transform_samples(frames, request.transforms))
    if data.is_preprocessed:
        raise InputError(
            "--flip, --shift and --zoom cannot transform arrays for a model that begins on the host; "
            "give --data as a directory of recordings, or omit them"
        )
    return transform_samples(data.select_samples(request.indices), request.transforms)


def prefetch_batches(
    data: Dataset, requests: Iterable[BatchRequest], worker_count: int
) -> Generator[Dataset]:
    """Yield the batch of each of `requests` in order, while `worker_count` processes read the next ones."""
    # Unlike multiprocessing, loky neither forks torch's threads nor runs the caller's script again.
    import loky

    executor = loky.ProcessPoolExecutor(worker_count, initializer=_start_worker, initargs=(data, os.getpid()))
    pending: deque[loky.Future] = deque()
    try:
        for request in requests:
            pending.append(executor.submit(_read_worker_batch, request))
            if len(pending) > _BATCHES_PER_WORKER * worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except loky.BrokenProcessPool as error:
        raise ToolError(
            f"one of {worker_count} data workers ended, as when memory runs out; lower --data-workers"
        ) from error
    finally:
        executor.shutdown()


def _start_worker(data: Dataset, parent_id: int) -> None:
    global _worker_data
    _worker_data = data
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports an interrupt
    threading.Thread(target=_exit_with_parent, args=(parent_id,), daemon=True).start()


def _exit_with_parent(parent_id: int) -> None:
    """End this process once `parent_id` has been killed, and so cannot end it."""
    while os.getppid() == parent_id:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _read_worker_batch(request: BatchRequest) -> Dataset:
    return read_batch(_worker_data, request)
