"""Pruning blocks: consecutive output channels of one input channel and tap."""

from dataclasses import replace

import numpy as np

from hapqc.ir.graph import Graph
from hapqc.ir.ops.windowed import BLOCK
from hapqc.ir.types import Array
from hapqc.support.errors import InputError

MAX_BLOCK_SIZE = 512


def get_block_size(graph: Graph) -> int:
    """Return the output channels per block that `graph` stores, or the default."""
    block_size = graph.metadata.get("block_size", BLOCK)
    if type(block_size) is not int or not 1 <= block_size <= MAX_BLOCK_SIZE:
        raise InputError(
            f"the model's metadata has block_size {block_size!r}; "
            f"pass --block-size with an integer from 1 to {MAX_BLOCK_SIZE}"
        )
    return block_size


def set_block_size(graph: Graph, block_size: int | None) -> Graph:
    """Return `graph` with `block_size` stored, or unchanged if that is None."""
    if block_size is None:
        return graph
    return replace(graph, metadata={**graph.metadata, "block_size": int(block_size)})


def compute_block_mask(is_used: Array, block_size: int) -> Array:
    """Return whether any of each `block_size` consecutive rows of `is_used` is set."""
    return np.logical_or.reduceat(is_used, np.arange(0, len(is_used), block_size))


def expand_block_mask(mask: Array, block_size: int, channel_count: int) -> Array:
    return mask.repeat(block_size, axis=0)[:channel_count]
