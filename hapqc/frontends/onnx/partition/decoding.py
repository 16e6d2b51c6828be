"""Finds the weighted nodes that decode a network's output, and so belong on the host."""

from hapqc.frontends.onnx.graph.flat_graph import FlatGraph, Node
from hapqc.frontends.onnx.graph.numpy_ops import RESHAPES


def is_softmax_expectation(node: Node, flat_graph: FlatGraph) -> bool:
    """Return whether `node` is a Conv of one 1x1 filter on a Softmax, as in YOLOv8's box decoding."""
    weight = flat_graph.constants.get(node.inputs[1]) if node.op == "Conv" else None
    if weight is None or weight.size != weight.shape[1]:
        return False
    source = flat_graph.producers.get(node.inputs[0])
    while source and source.op in RESHAPES:
        source = flat_graph.producers.get(source.inputs[0])
    return source is not None and source.op == "Softmax"
