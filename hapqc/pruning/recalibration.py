"""Corrects each layer of a pruned graph towards its original output, without labels or gradients.

The correction goes into the layer's own weights and bias, so it works whether batch norm follows the layer,
is folded into it or is absent. Zero weights stay zero.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.interpreter.executor import count_max_elements
from hapqc.ir import Array
from hapqc.ir.loops import find_components
from hapqc.options import Recalibration
from hapqc.pruning.masks import WeightOp
from hapqc.pruning.refit import refit_layer
from hapqc.pruning.staged_interpreter import StagedInterpreter
from hapqc.pruning.statistics import Moments

_MAX_SAMPLES = 512
_MAX_ELEMENTS = 1 << 26  # elements of one value, over all the samples in use
_MAX_GAIN = 8  # a higher gain would amplify the noise of a channel's few remaining inputs
_LOOP_ROUND_COUNT = 3  # correcting a layer inside a feedback loop changes its own input
_log = logging.getLogger(__name__)


def select_recalibration_samples(graph: ir.Graph, data: Dataset) -> Dataset:
    """Select as many samples of `data` as fit in memory; consecutive ones if `graph` is stateful."""
    count = min(_MAX_SAMPLES, max(_MAX_ELEMENTS // count_max_elements(graph), 1))
    return data.select_samples(slice(count)) if graph.stateful else data.select_spaced_samples(count)


def recalibrate_graph(
    pruned: ir.Graph,
    original: ir.Graph,
    sample: Dataset,
    method: Recalibration,
    channel_masks: Mapping[str, Array] | None = None,
) -> ir.Graph:
    """Correct the layers of `pruned` in order on `sample`. `channel_masks` identifies removed channels.

    The `method` "statistics" restores each channel's mean and deviation. "refit" refits the remaining
    weights, but uses "statistics" for transposed convolutions and inside feedback loops.
    """
    if method == "none":
        return pruned
    reference = StagedInterpreter(original, sample, original)
    corrected = StagedInterpreter(pruned, sample, original)
    ops = dict(pruned.by_name)
    for stage in find_components(original):
        names = [op.name for op in stage.ops]
        if isinstance(stage.ops[0], ir.Input):
            continue
        reference.run_stage(stage.ops)
        for name in names * (_LOOP_ROUND_COUNT if stage.is_loop else 1):
            if isinstance(layer := ops[name], WeightOp):
                _log.info("recalibrating %s", name)
                targets = [
                    y[:, :, channel_masks[name]] if channel_masks else y for y in reference.values[name]
                ]
                if method == "refit" and isinstance(layer, ir.Conv) and not stage.is_loop:
                    weight, bias = refit_layer(layer, corrected.values[layer.inputs[0]], targets)
                else:
                    corrected.run_stage(tuple(ops[name] for name in names))
                    weight, bias = _match_moments(layer, corrected.values[name], targets)
                is_removed = ~layer.weight.any(axis=(1, 2, 3)) & (layer.bias == 0)  # a pruned filter
                bias = np.where(is_removed, 0, bias)
                ops[name] = replace(layer, weight=weight.astype(np.float32), bias=bias.astype(np.float32))
        corrected.run_stage(tuple(ops[name] for name in names))
        reference.release_inputs(stage.ops)
        corrected.release_inputs(stage.ops)
    return replace(pruned, ops=tuple(ops.values()))


def _match_moments(layer: WeightOp, results: list[Array], targets: list[Array]) -> tuple[Array, Array]:
    """Return weights and bias that give `results` the moments of `targets`; only the mean if constant."""
    actual, expected = (reduce(add, map(Moments.from_values, batches)) for batches in (results, targets))
    varies = actual.deviation > 1e-6 * (np.abs(actual.mean) + expected.deviation)
    gain = np.divide(expected.deviation, actual.deviation, out=np.ones_like(actual.mean), where=varies)
    gain = gain.clip(1 / _MAX_GAIN, _MAX_GAIN)
    return layer.weight * gain[:, None, None, None], gain * (layer.bias - actual.mean) + expected.mean
