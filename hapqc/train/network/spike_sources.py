"""Finds the values that hold only spikes."""

from hapqc import ir


def has_spike_source(graph: ir.Graph, name: str) -> bool:
    """Return whether value `name` derives only from binary spikes."""
    visited, pending = {name}, [name]
    while pending:
        op = graph.by_name[pending.pop()]
        if op.preserves_scale and not isinstance(op, ir.Repeat | ir.TimeReduce):
            pending += set(op.inputs) - visited
            visited.update(op.inputs)
        elif not (isinstance(op, ir.Neuron) and op.emit == "spikes" and op.fire != "count"):
            return False
    return True
