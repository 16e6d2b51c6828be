"""Blocks that multiply two signals, for the random networks. Each takes the network builder and an op."""

import numpy as np

from hapqc import ir


def add_product_block(builder, x):
    """Add a block with an elementwise product after `x`, and return its result."""
    add_block = builder.draw_choice(
        add_spike_gate, add_value_gate, add_squeeze_and_excite, add_gated_feedback
    )
    return add_block(builder, x)


def add_attention_block(builder, x):
    """Add attention without softmax on the pixels of `x`. One of the three projections may be multi-bit."""
    x, head_count = builder.make_timed(x), builder.draw_choice(1, 2, 3)
    key_size, value_size = builder.draw_choice(1, 2, 3, 4), builder.draw_choice(1, 2, 4)
    multi_bit_index = builder.rng.integers(9)
    query, key, value = (
        builder.add_same_size_conv(x, head_count * size)
        if index == multi_bit_index
        else add_projection(builder, x, head_count * size)
        for index, size in enumerate((key_size, key_size, value_size))
    )
    matrix = builder.add_op(ir.OuterProductSum, value, key, head_count=head_count)
    attended = builder.add_op(ir.MatrixVectorProduct, query, matrix, head_count=head_count)
    return builder.add_random_neuron(builder.add_affine(attended, 4 / key_size / builder.types[x].pixels))


def add_projection(builder, x, channel_count):
    """Add a layer of binary spikes with the pixels of `x`."""
    return builder.add_random_neuron(builder.add_same_size_conv(x, channel_count), fire="ge")


def add_spike_gate(builder, x):
    """Add the AND or IAND of SEW-ResNet."""
    x = builder.make_timed(x)
    gate = add_projection(builder, x, builder.types[x].channels)
    return builder.add_op(
        ir.Multiply, x, builder.add_affine(gate, -1, 1) if builder.draw_boolean(0.5) else gate
    )


def add_value_gate(builder, x):
    """Add a product of two multi-bit values, each signed or not."""
    channel_count = builder.draw_choice(1, 3, 4)
    gate, value = (builder.add_same_size_conv(x, channel_count) for _ in range(2))
    gate = builder.add_op(ir.Activation, gate, kind=builder.draw_choice("sigmoid", "tanh", "relu"))
    return builder.add_op(ir.Multiply, gate, value)


def add_squeeze_and_excite(builder, x):
    channel_count, *size = builder.types[x].shape
    mean = builder.add_affine(builder.add_op(ir.Pool, x, kind="sum", kernel=tuple(size)), 1 / np.prod(size))
    gate = builder.add_op(ir.Activation, builder.add_normalised_conv(mean, channel_count), kind="sigmoid")
    return builder.add_op(ir.Multiply, x, builder.add_op(ir.Upsample, gate, factor=tuple(size)))


def add_gated_feedback(builder, x):
    """Add y = gate * previous y + current, with a gate in 0..1."""
    x, channel_count = builder.make_timed(x), builder.draw_choice(1, 3)
    gate, current = (builder.add_same_size_conv(x, channel_count) for _ in range(2))
    gate, name = builder.add_op(ir.Activation, gate, kind="sigmoid"), f"gated{len(builder.ops)}"
    kept = builder.add_op(ir.Multiply, gate, builder.add_delay(name, builder.types[gate].shape))
    return builder.add_op(ir.Add, kept, current, name=name)
