"""Lowers the convolutions whose results are added, which share their scales."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hapqc import ir
from hapqc.quantisation.emitter import QuantisedValue
from hapqc.quantisation.neurons import MAX_EVENT_COUNT
from hapqc.quantisation.quantised_models import has_quantised_source
from hapqc.quantisation.resolution import estimate_resolution
from hapqc.quantisation.weights import Threshold, Weights, choose_scales, find_own_grids, quantise_weights

if TYPE_CHECKING:
    from hapqc.quantisation.lowering.state import Lowering


def lower_convs(ops: list[ir.Conv], lowering: Lowering, threshold: Threshold | None) -> None:
    """Lower `ops` together. `threshold` is that of the neuron that consumes their sum, if there is one."""
    emitter, settings = lowering.emitter, lowering.settings
    inputs = [lowering.conv_inputs[op.inputs[0]] for op in ops]
    layers = [
        Weights.from_conv(op, emitter.get_scale(x), settings.get_formats(op.name).weight_bits)
        for op, x in zip(ops, inputs, strict=True)
    ]
    stored_scales = [settings.get_stored_choices(op.name).get("scale") for op in ops]
    if all(scale and layer.bits for scale, layer in zip(stored_scales, layers, strict=True)):
        formats = [(np.array(x), layer.bits or 0) for x, layer in zip(stored_scales, layers, strict=True)]
    elif has_quantised_source(lowering.source) and (own_formats := find_own_grids(layers)):
        formats = own_formats
    else:
        layers = [_limit_step(op, lowering, layer, threshold) for op, layer in zip(ops, layers, strict=True)]
        formats = choose_scales(layers, threshold)
    for op, x, layer, (scale, bits) in zip(ops, inputs, layers, formats, strict=True):
        scale = np.broadcast_to(scale, len(op.weight)).astype(np.float64)
        weight = quantise_weights(layer.rows, scale, bits).reshape(op.weight.shape)
        if not np.allclose(weight.reshape(layer.rows.shape), layer.rows / scale[:, None], 0, 0.01):
            lowering.rounded.add(op.name)
        bias = np.zeros(len(weight), np.int64)
        emitter.emit_op(
            replace(op, inputs=(x.name,), weight=weight, bias=bias, weight_bits=bits, scale=scale)
        )
        lowering.values[op.name] = QuantisedValue(op.name, ir.to_parameter(op.bias, np.float64), is_wide=True)
        lowering.choices[op.name] |= {"weight_bits": bits, "scale": scale.tolist()}


def _limit_step(op: ir.Conv, lowering: Lowering, layer: Weights, threshold: Threshold | None) -> Weights:
    """Return `layer` with the resolution that `op` needs, unless the user fixed its width."""
    if layer.bits:
        return layer
    threshold_value, error_gain = (
        (threshold.value, threshold.error_gain) if threshold and threshold.error_gain else (None, 1)
    )
    (source,), calibrator = op.inputs, lowering.calibrator
    input_type = lowering.emitter.types[lowering.conv_inputs[source].name]
    max_input: float = input_type.range.magnitude
    if max_input > MAX_EVENT_COUNT and not isinstance(lowering.source.by_name[source], ir.Input):
        # The range of a count or activation includes headroom, so it overstates the typical magnitude.
        peak = calibrator.get_observed_range(source).max_peak / input_type.scales.min()
        max_input = min(max_input, 2 * peak or max_input)
    is_calibrated = calibrator.calibration is not None
    max_step, lowering.masked_bits[op.name] = estimate_resolution(
        layer.rows * layer.input_magnitudes, op.bias, max_input, threshold_value, error_gain, is_calibrated
    )
    return layer._replace(max_step=max_step, extra_bits=lowering.select_extra_bits(op.name))
