"""Checks for a graph that was measured over few steps and is to run for more."""

from hapqc import ir
from hapqc.support.errors import InputError, Problem


def has_long_dynamics(graph: ir.Graph) -> bool:
    """Return whether `graph` has a general neuron or a delay outside a loop, which need more steps."""
    indices = {op.name: index for index, op in enumerate(graph.ops)}
    return any(
        (isinstance(op, ir.Neuron) and op.modes.is_general)
        or (isinstance(op, ir.Delay) and indices[op.inputs[0]] < indices[op.name])
        for op in graph.ops
    )


def validate_refractory_periods(graph: ir.Graph, model_name: str) -> None:
    """Raise InputError if a refractory period of `graph` does not end within the measured steps."""
    hint = "export more steps, or use hapqc.export"
    if problems := [
        Problem(op.name, f"is still refractory after the {graph.steps} steps that were measured; {hint}")
        for op in graph.ops
        if isinstance(op, ir.Neuron) and op.modes.refractory_steps >= max(graph.steps - 1, 1)
    ]:
        raise InputError(f"the refractory period in {model_name} cannot be determined", problems)
