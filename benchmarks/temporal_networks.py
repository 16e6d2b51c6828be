"""Blocks with ops across steps or quantisers, for the random networks. Each takes the builder and an op."""

from dataclasses import replace
from typing import get_args

import numpy as np

from hapqc import ir
from hapqc.ir.ops.quantise import Quantise, Rounding
from hapqc.ir.ops.temporal import DelayLine, TimeAffine


def add_temporal_block(builder, x):
    """Add synaptic delays, then per-step parameters or a matrix over steps, and return the result."""
    x = add_synaptic_delays(builder, builder.make_timed(x))
    x = add_time_affine(builder, x, is_matrix=builder.draw_boolean(0.5))
    return builder.add_random_neuron(x) if builder.draw_boolean(0.8) else x


def add_synaptic_delays(builder, x):
    if builder.draw_boolean(0.3):  # the mask of a sequence that ends early
        gain = (np.arange(builder.steps) < max(builder.steps - 1, 1)).astype(np.float32)[None, :, None]
        x = builder.add_op(TimeAffine, x, gain=gain, offset=0 * gain)
    delays = builder.draw_choice((1, 0), (2, 1, 0), (3, 0), (2,), (0, 7, 1))
    taps = builder.add_op(DelayLine, x, delays=delays)
    name = builder.add_same_size_conv(taps, builder.draw_choice(1, 3, 6, 17))
    if builder.draw_boolean(0.6):  # one delay per synapse
        weight = builder.ops[name].weight
        indices = builder.rng.integers(len(delays), size=(len(weight), builder.types[x].channels, 1))
        is_kept = (indices == np.arange(len(delays))).reshape(len(weight), -1, 1, 1)
        builder.ops[name] = replace(builder.ops[name], weight=weight * is_kept)
    return name


def add_time_affine(builder, x, is_matrix):
    step_count, channel_count = builder.steps, builder.types[x].channels
    if is_matrix:
        gain = builder.rng.normal(0.2, 1, (1, step_count, step_count)) / np.sqrt(step_count)
    else:
        gain = builder.rng.normal(0.8, 0.6, (builder.draw_choice(1, channel_count), step_count, 1))
    offset = builder.rng.normal(0, 0.2, (builder.draw_choice(1, channel_count), step_count, 1))
    return builder.add_op(TimeAffine, x, gain=gain.astype(np.float32), offset=offset.astype(np.float32))


def add_quantised_block(builder, x):
    """Add a layer between quantisers, then a quantiser whose input is often halfway between two levels."""
    x = builder.add_same_size_conv(add_quantiser(builder, x), builder.draw_choice(1, 3, 6))
    if builder.draw_boolean(0.4):
        x = builder.add_op(ir.Activation, x, kind="relu")
    x = add_quantiser(builder, x, scale=2**-4)
    if builder.draw_boolean(0.3):
        x = builder.add_op(ir.Activation, x, kind=builder.draw_choice("sigmoid", "tanh", "silu"))
    return add_quantiser(builder, x, scale=builder.draw_choice(2**-3, 2**-2))


def add_quantiser(builder, x, scale=None):
    """Add a Quantise in any rounding mode. Without `scale`, its scales are random."""

    def draw_shape():
        return builder.draw_choice((), (), (builder.types[x].channels,))

    levels = ir.Interval.from_bits(builder.draw_choice(3, 6, 8), signed=builder.draw_boolean(0.7))
    shift = builder.rng.integers(-2, 3, draw_shape())
    parameters = {
        "scale": scale or builder.rng.uniform(2, 6, draw_shape()) / (levels.hi - levels.lo),
        "low": levels.lo + shift,
        "high": levels.hi + shift,
        "zero_point": builder.draw_choice(0, 0, 0, 0.25, builder.rng.integers(4, size=draw_shape())),
    }
    return builder.add_op(
        Quantise,
        x,
        rounding=builder.draw_choice("half_even", "half_even", *get_args(Rounding)),
        **{name: ir.to_parameter(value) for name, value in parameters.items()},
    )
