"""The attributes that tracing interprets or can ignore, for ops without a registered importer."""

from hapqc.frontends.onnx.graph.flat_graph import LIF, Node, UnsupportedOpError
from hapqc.frontends.onnx.graph.numpy_ops import NEAREST_LEVEL, QUANTISE
from hapqc.frontends.onnx.registry import IMPORTERS

_REDUCTION = "axes keepdims noop_with_empty_axes"
SUPPORTED_ATTRIBUTES = {
    op: frozenset(names.split())
    for op, names in {
        "Cast": "to saturate round_mode",
        "Concat": "axis",
        "DepthToSpace": "blocksize mode",
        "Dropout": "ratio seed",
        "Flatten": "axis",
        "Gather": "axis",
        "LeakyRelu": "alpha",
        NEAREST_LEVEL: "levels",
        "Pad": "mode",
        QUANTISE: "rounding",
        "ReduceMax": _REDUCTION,
        "ReduceMean": _REDUCTION,
        "ReduceSum": _REDUCTION,
        "Reshape": "allowzero",
        "ScatterElements": "axis reduction",
        "ScatterND": "reduction",
        "Split": "axis num_outputs outputs split",
        "Squeeze": "axes",
        "Swish": "alpha",
        "Transpose": "perm",
        "Unsqueeze": "axes",
    }.items()
}


def validate_attributes(node: Node) -> None:
    """Raise UnsupportedOpError if `node` has an attribute that would be ignored, as from a later opset."""
    importer = IMPORTERS.get(node.op)
    supported = importer.attributes if importer else SUPPORTED_ATTRIBUTES.get(node.op, frozenset())
    names = node.attributes.keys() - supported
    if names and node.op != LIF:  # import_lif validates its own
        raise UnsupportedOpError(
            f'{node.op} has the unsupported attribute "{min(names)}"; export with an earlier opset'
        )
