"""Random layers whose neurons use `NeuronModes`: adaptation, refractory periods, levels, rounding."""

from dataclasses import replace

import numpy as np

from hapqc import ir
from hapqc.ir.ops.neuron_modes import NeuronModes

FEATURES = ("count", "current", "threshold", "comparison", "delay", "clear", "refractory", "levels")


def add_neuron_block(builder, x):
    """Add three layers with different features to the random network `builder`, after `x`."""
    x = builder.make_timed(x)
    for feature in builder.rng.choice(FEATURES, 3, replace=False):
        x = add_neuron_layer(builder, x, str(feature), is_recurrent=builder.rng.random() < 0.15)
    return x


def add_neuron_layer(builder, x, feature, is_recurrent=False, emit="spikes", mix_probability=0.12):
    """Add a Conv on `x`, and a neuron with `feature` and, each with `mix_probability`, the other features."""
    rng, name = builder.rng, f"{feature}{len(builder.ops)}"
    channels = int(rng.choice([2, 3, 5, 9]))
    x = builder.add_conv(x, channels, bias=rng.normal(0.4, 0.2, channels))
    if is_recurrent:
        previous = builder.add_delay(name, builder.types[x].shape)
        x = builder.add_op(ir.Add, x, builder.add_conv(previous, weight=rng.normal(0, 0.2, (channels,) * 2)))
    features = {feature, *(other for other in FEATURES if rng.random() < mix_probability)}
    return _add_neuron(builder, x, name, feature, features, emit)


def _add_neuron(builder, x, name, main_feature, features, emit):
    """Add a neuron on `x` with `main_feature`, and with those of `features` that combine with it."""
    rng, channels = builder.rng, builder.types[x].channels

    def draw_parameter(lo, hi):
        return ir.to_parameter(rng.uniform(lo, hi, ((), (channels,))[rng.integers(2)]))

    excludes_count = {"threshold", "comparison", "levels"}
    is_count = main_feature == "count" or ("count" in features and main_feature not in excludes_count)
    features = features - excludes_count if is_count else features
    adapts = next((x for x in (main_feature, *sorted(features)) if x in FEATURES[1:4]), "none")
    reset = "zero_next" if "clear" in features else rng.choice(["subtract_next", "subtract", "value", "none"])
    modes = NeuronModes(
        rounding="nearest" if is_count and rng.random() < 0.8 else "floor",
        count_limit=int(rng.choice([0, 1, 3, 4, 4])) * is_count,
        adapts=adapts,
        delays_input="delay" in features,
        resets_synapse="clear" in features,
        refractory_steps=int(rng.integers(1, 4)) * ("refractory" in features),
    )
    if modes.refractory_steps and reset in ("subtract", "value") and rng.random() < 0.7:
        modes = replace(modes, holds_membrane=True)
    if "levels" in features:
        levels = np.linspace(-1, 1.7, rng.choice([3, 8, 21])) + rng.uniform(-0.03, 0.03)
        modes = replace(modes, levels=tuple(levels.astype(np.float32).tolist()))
    limits = {"beta": (0.4, 0.95), "threshold": (0.6, 1.2)}
    optional = {"alpha": (0.2, 0.7), "offset": (-0.1, 0.2), "v_min": (-1.0, -0.2)}
    limits |= {key: bounds for key, bounds in optional.items() if rng.random() < 0.2}
    limits |= {"v_reset": (-0.3, 0.3)} if reset == "value" and rng.random() < 0.4 else {}
    limits |= {"alpha": optional["alpha"]} if modes.delays_input or modes.resets_synapse else {}
    if modes.is_adaptive:
        limits |= {"adaptation_decay": (0.6, 0.98), "adaptation_jump": (-0.1, 0.6)}
        limits |= {"coupling": (-0.05, 0.2)} if adapts == "current" and rng.random() < 0.8 else {}
        limits |= {"adaptation_init": (-0.2, 0.2)} if rng.random() < 0.2 else {}
    parameters = {key: draw_parameter(*bounds) for key, bounds in limits.items()}
    parameters |= {"v_init": ir.to_parameter(rng.uniform(-0.3, 0.5))} if rng.random() < 0.2 else {}
    fire = "count" if is_count else str(rng.choice(["ge", "gt"]))
    return builder.add_op(
        ir.Neuron, x, name=name, fire=fire, reset=str(reset), emit=emit, modes=modes, **parameters
    )
