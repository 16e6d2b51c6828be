"""The marginal hardware cost of each weight."""

from functools import cache, partial

import numpy as np

from hapqc import ir
from hapqc.backends.engines.workload import ConvWorkload, is_depthwise
from hapqc.dataset import Dataset
from hapqc.ir import Array
from hapqc.options import Formats
from hapqc.passes.manager.base import Context
from hapqc.passes.stored_formats import to_canonical, to_integers, unfreeze_formats
from hapqc.pruning.masks import find_weight_layers
from hapqc.pruning.statistics import measure_input_activity

_SAMPLE_COUNT = 64


def estimate_weight_costs(graph: ir.Graph, data: Dataset) -> dict[str, Array]:
    """Estimate, up to a factor, the adder bits x cycles saved on `data` by removing each weight's block.

    An event-driven engine spends one cycle of a weight-wide lane per spike, and one per set bit of a large
    count. Other inputs go to the masked dense engine, which adds the weight once per input bit and window.
    """
    sample = data.select_spaced_samples(_SAMPLE_COUNT)
    context = Context(Formats(), calibration=sample.to_float_inputs())
    integer = to_integers(to_canonical(unfreeze_formats(graph, Formats())), context)
    measure_activity, costs = cache(partial(measure_input_activity, graph, sample)), {}
    for name, op in find_weight_layers(graph).items():
        quantised_op = integer.by_name[name]
        assert isinstance(quantised_op, ir.Conv) and quantised_op.weight_bits
        x = integer.types[quantised_op.inputs[0]]
        layer = ConvWorkload(quantised_op, x, graph.steps)
        if layer.has_event_inputs:
            additions = measure_activity(np.abs)[name] / x.scales.mean()
        elif layer.is_splittable_by_bit and _is_count(integer, quantised_op.inputs[0]):
            additions = measure_activity(np.sign)[name]
        else:
            additions = np.array(layer.vector_count * layer.input_range.bits)
        costs[name] = np.broadcast_to(
            additions * quantised_op.weight_bits * (not is_depthwise(quantised_op)), op.weight.shape
        )
    return costs


def _is_count(integer: ir.Graph, name: str) -> bool:
    op = integer.by_name[name]
    if isinstance(op, ir.Input | ir.FixedNeuron):
        return bool((integer.types[name].scales == 1).all())
    preserves_counts = op.preserves_scale and not isinstance(op, ir.Delay)
    return preserves_counts and all(_is_count(integer, source) for source in op.inputs)
