"""Groups the ops of a graph into the layers that reports and mismatches name."""

from hapqc import ir


def assign_layers(graph: ir.Graph) -> dict[str, str]:
    """Return the layer of each op of `graph`. A Conv or Pool starts one; other ops join an input's."""
    indices_by_name = {op.name: index for index, op in enumerate(graph.ops)}
    layers_by_op: dict[str, str] = {}
    for op in graph.ops:
        layers = [layers_by_op[name] for name in op.inputs if name in layers_by_op]
        is_head = isinstance(op, ir.Conv | ir.Pool) or not layers
        layers_by_op[op.name] = op.name if is_head else max(layers, key=indices_by_name.__getitem__)
    return layers_by_op


def extend_layers(layers_by_op: dict[str, str], expanded: ir.Graph) -> dict[str, str]:
    """Return `layers_by_op` with the ops that only `expanded` has. Each precedes the op that it computes."""
    extended, layer = {}, ""
    for op in reversed(expanded.ops):
        extended[op.name] = layer = layers_by_op.get(op.name, layer)
    return extended
