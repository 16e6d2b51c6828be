"""Runs loaded samples in batches, and assembles the outputs in the model's own layouts."""

import logging
from collections.abc import Iterator, Mapping, Sequence

from hapqc.interpreter.host import to_samples_first
from hapqc.interpreter.ports import get_model_outputs, to_outputs
from hapqc.interpreter.saturation import MonitoredInterpreter
from hapqc.ir import Array
from hapqc.loading.sample_sets import Samples
from hapqc.support.arrays import allocate_array

_log = logging.getLogger(__name__)


def run_batches(
    interpreter: MonitoredInterpreter, samples: Samples, batches: Sequence[slice]
) -> Iterator[Mapping[str, Array]]:
    """Yield the values of the output ops for each of `batches`."""
    for batch in batches:
        _log.info("running sample %d of %d", batch.start + 1, samples.count)
        yield interpreter.run(samples.encode_batch(interpreter.graph, batch))


def compute_outputs(
    interpreter: MonitoredInterpreter, samples: Samples, batches: Sequence[slice]
) -> dict[str, Array]:
    """Run `interpreter` on each of `batches`, which partition `samples`. Large outputs are file-backed."""
    graph = interpreter.graph
    outputs: dict[str, Array] = {}
    for batch, values in zip(batches, run_batches(interpreter, samples, batches), strict=True):
        batch_outputs = to_outputs(graph, values)
        if len(batches) == 1:
            return batch_outputs
        for port in get_model_outputs(graph):
            chunk = batch_outputs[port.name]
            if not batch.start:
                outputs[port.name] = _allocate_output(chunk, port.layout, batch.stop, samples.count)
            by_sample = to_samples_first(outputs[port.name], port.layout, graph.steps)
            by_sample[batch] = to_samples_first(chunk, port.layout, graph.steps)
    return outputs


def _allocate_output(chunk: Array, layout: str, batch_size: int, sample_count: int) -> Array:
    """Return an array like `chunk`, of `batch_size` samples in `layout`, for `sample_count` samples."""
    axes = zip(chunk.shape, layout.split(","), strict=True)
    shape = tuple(size // batch_size * sample_count if "B" in axis else size for size, axis in axes)
    return allocate_array(shape, chunk.dtype)
