"""Saves DelayLine and TimeAffine as stock nodes, marked so that they are read back as the same ops."""

import numpy as np

from hapqc.frontends.onnx.writer.builder import Builder
from hapqc.ir.ops.temporal import DelayLine, TimeAffine

OP_CLASS = "hapqc.temporal_op"  # node metadata: the class name of the op


def write_temporal_op(builder: Builder, op: DelayLine | TimeAffine, x: str, channel_count: int) -> str:
    """Add the nodes of `op` on `x`, which has the axes [T, B, C, H, W] and `channel_count` channels."""

    def mark_node(output: str) -> str:
        builder.nodes[-1].metadata_props.add(key=OP_CLASS, value=type(op).__name__)
        return output

    x = builder("Transpose", x, perm=[1, 2, 3, 4, 0])
    if isinstance(op, DelayLine):
        max_delay = max(op.delays)
        taps = np.equal.outer(op.delays, np.arange(max_delay, -1, -1)).astype(np.float32)
        weight = np.tile(taps, (channel_count, 1))[:, None, None, None]
        y = mark_node(builder("Conv", x, weight, group=channel_count, pads=[0, 0, max_delay, 0, 0, 0]))
    else:
        gain, offset = (array[:, None, None, :, 0] for array in (op.gain, op.offset))
        product = builder("MatMul", x, op.gain[0].T) if op.is_matrix else builder("Mul", x, gain)
        y = mark_node(builder("Add", mark_node(product), offset))
    return builder("Transpose", y, perm=[4, 0, 1, 2, 3])
