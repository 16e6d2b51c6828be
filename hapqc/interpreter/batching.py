"""Runs a graph over many samples, in batches of bounded size."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from hapqc.dataset import Dataset
from hapqc.interpreter.executor import Interpreter, count_max_elements
from hapqc.interpreter.ports import encode_inputs, try_cast_to_integers
from hapqc.ir import Array, Graph

MAX_BATCH_ELEMENTS = 1 << 19  # of the largest value in one batch, which then fits the CPU cache

BatchRunner = Callable[[Mapping[str, Array]], Mapping[str, Array]]


def split_samples(graph: Graph, sample_count: int, max_elements: int = MAX_BATCH_ELEMENTS) -> list[slice]:
    """Split `sample_count` samples into batches in which no value of `graph` exceeds `max_elements`.

    A batch holds at least one sample.
    """
    size = max(max_elements // count_max_elements(graph), 1)
    return [slice(start, min(start + size, sample_count)) for start in range(0, sample_count, size)]


def iterate_batches(
    graph: Graph, data: Dataset, max_elements: int = MAX_BATCH_ELEMENTS
) -> Iterator[dict[str, Array]]:
    """Yield the inputs of `data` batch by batch, encoded for `graph`: float32, or any integer dtype."""
    for samples in split_samples(graph, len(data), max_elements):
        batch = {name: x[:, samples] for name, x in data.inputs.items()}
        yield try_cast_to_integers(graph, batch) or encode_inputs(
            graph, {name: np.asarray(x, np.float32) for name, x in batch.items()}, samples.start
        )


def validate_inputs(graph: Graph, data: Dataset) -> None:
    """Raise InputError, as `run` would, if a sample of `data` does not fit the input format of `graph`."""
    for _ in iterate_batches(graph, data):
        pass


def concatenate_batches(batches: Iterable[Mapping[str, Array]]) -> dict[str, Array]:
    """Concatenate the [T, B, C, H, W] arrays of `batches` along B, name by name."""
    chunks = list(batches)
    if len(chunks) == 1:
        return dict(chunks[0])
    return {name: np.concatenate([chunk[name] for chunk in chunks], axis=1) for name in chunks[0]}


def run_dataset(
    graph: Graph, data: Dataset, run_batch: BatchRunner | None = None, max_elements: int = MAX_BATCH_ELEMENTS
) -> dict[str, Array]:
    """Run `graph` on the real-valued inputs of `data`, and return its [T, B, C, H, W] outputs by op name.

    `run_batch` replaces the interpreter. It receives encoded inputs, as `Interpreter.run` does.
    """
    run_batch = run_batch or Interpreter(graph, samples=len(data)).run
    return concatenate_batches(map(run_batch, iterate_batches(graph, data, max_elements)))
