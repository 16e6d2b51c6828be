"""The lowering functions of the ops without state."""

from dataclasses import replace

import numpy as np

from hapqc import ir
from hapqc.quantisation import activations, quantised_models
from hapqc.quantisation.emitter import QuantisedValue
from hapqc.quantisation.lowering.state import Lowering, lower_op
from hapqc.quantisation.parameters import select_input_grid


@lower_op.register
def _lower_input(op: ir.Input, lowering: Lowering) -> QuantisedValue:
    input_format, extra_bits = lowering.calibrator.formats[op.name], lowering.select_extra_bits(op.name)
    is_centred = all(isinstance(x, ir.Affine) and x.offset.any() for x in lowering.source.users[op.name])
    grid = select_input_grid(input_format, lowering.settings.get_formats(op.name), is_centred, extra_bits)
    grid = lowering.select_grid(op.name, "grid", lambda: grid) if input_format.is_real else grid
    clip, scale = op.clip or lowering.clip_input, np.array([grid.scale])
    if input_format.is_real and (prescribed := quantised_models.find_input_grid(lowering.source, op.name)):
        grid, scale = prescribed, np.array([prescribed.scale], np.float32)  # the model divides in float32
    if op.format and op.format == quantised_models.find_input_format(lowering.source, op.name) != str(
        input_format
    ):
        clip = lowering.clip_input  # the model clips to its own range, not to the one that replaces it
    quantised_op = replace(op, format=str(input_format), clip=clip, interval=grid.interval, scale=scale)
    return QuantisedValue(lowering.emitter.emit_op(quantised_op))


@lower_op.register
def _lower_add(op: ir.Add, lowering: Lowering) -> QuantisedValue:
    operands = [lowering.get_value(name) for name in op.inputs]
    y = lowering.emitter.emit_add(op, operands, lowering.select_extra_bits(op.name))
    has_product = any(isinstance(lowering.source.by_name[name], ir.Multiply) for name in op.inputs)
    is_reused = any(isinstance(user, ir.Multiply | ir.Add) for user in lowering.source.users[op.name])
    if y.is_wide and has_product and is_reused:  # each further sum would add the bits of another scale
        grid = lowering.select_activation_grid(op.name, *lowering.emitter.compute_bounds(y))
        return lowering.narrow_value(y, grid, op.name)
    return y


@lower_op.register
def _lower_affine(op: ir.Affine, lowering: Lowering) -> QuantisedValue:
    x = lowering.get_value(op.inputs[0])
    y = lowering.emitter.apply_gain(x, op.gain, op.name, lowering.select_extra_bits(op.name))
    return y._replace(offset=y.offset + op.offset)


@lower_op.register
def _lower_activation(op: ir.Activation, lowering: Lowering) -> QuantisedValue:
    x, emitter = lowering.get_value(op.inputs[0]), lowering.emitter
    if table := quantised_models.build_activation_table(lowering.source, op, x.name, emitter.types[x.name]):
        return QuantisedValue(emitter.emit_op(table))
    lo, hi = emitter.compute_bounds(x)
    bounds, extra_bits = (
        activations.compute_activation_bounds(op, lo, hi),
        lowering.select_extra_bits(op.name),
    )
    grid = lowering.select_activation_grid(op.name, *bounds, min_range=activations.get_min_range(op))
    saturation = lowering.find_saturation(op.name, grid, *bounds)
    if op.kind == "relu":
        return activations.lower_relu(emitter, op, x, grid, saturation, extra_bits)
    index_grid = lowering.select_grid(
        op.name, "index", lambda: activations.select_index_grid(op, lo, hi, grid, extra_bits)
    )
    return activations.lower_smooth_activation(emitter, op, x, grid, index_grid, saturation, extra_bits)


@lower_op.register
def _lower_pool(op: ir.Pool, lowering: Lowering) -> QuantisedValue:
    factor = 1 if op.kind == "max" else 0 if any(op.pads) else op.window.taps
    return _propagate_offset(op, lowering, factor * _has_channel_offset(op, lowering))


@lower_op.register
def _lower_upsample(op: ir.Upsample, lowering: Lowering) -> QuantisedValue:
    return _propagate_offset(op, lowering, int(op.fill == "nearest" and _has_channel_offset(op, lowering)))


@lower_op.register
def _lower_repeat(op: ir.Repeat, lowering: Lowering) -> QuantisedValue:
    return _propagate_offset(op, lowering, 1)


@lower_op.register
def _lower_time_reduce(op: ir.TimeReduce, lowering: Lowering) -> QuantisedValue:
    return _propagate_offset(op, lowering, lowering.source.steps if op.kind == "sum" else 1)


def _has_channel_offset(op: ir.Op, lowering: Lowering) -> bool:
    """Return whether the pending offset of the input of `op` is the same at every pixel."""
    return lowering.get_value(op.inputs[0]).offset.shape[1:] == (1, 1)


def _propagate_offset(op: ir.Op, lowering: Lowering, factor: int) -> QuantisedValue:
    """Emit `op`, which multiplies its input's pending offset by `factor`. With 0, add the offset first."""
    x = lowering.get_value(op.inputs[0]) if factor else lowering.materialise_bias(op.inputs[0])
    return QuantisedValue(
        lowering.emitter.emit_op(replace(op, inputs=(x.name,))), x.offset * factor, x.is_wide
    )
