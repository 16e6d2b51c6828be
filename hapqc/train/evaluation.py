"""Evaluates the task metrics of a network during training."""

from hapqc.dataset import Dataset
from hapqc.interpreter.batching import iterate_batches
from hapqc.metrics import score_batches, score_dataset
from hapqc.train.network import Network

_MAX_BATCH_ELEMENTS = 1 << 21  # of the largest value in one batch


def evaluate_network(network: Network, data: Dataset) -> dict[str, float]:
    """Return the metrics that `hapqc eval` reports for the deployed graph of `network` on `data`."""
    graph = network.eval().get_deployed_graph()
    if graph.stateful:  # the module carries no state between samples
        return score_dataset(graph, data)
    # `predict` takes real values, so the batches are encoded for the float graph.
    batches = iterate_batches(network.graph, data, _MAX_BATCH_ELEMENTS)
    return score_batches(graph, map(network.predict, batches), data.targets)
