"""The chains of flip-flops in a compressor tree that synthesis replaces with one shift-register LUT each."""

from functools import cache

import numpy as np

_MIN_CHAIN_LENGTH = 3


@cache
def count_shift_registers(encoded_plan: bytes, input_count: int) -> tuple[int, int]:
    """Return the number of chains in `encoded_plan`, a tree over `input_count` bits, and their flip-flops."""
    fields = np.frombuffer(encoded_plan, "<u2").tolist()
    row_count, site_count, delay_count = fields[3:6]
    first_sum = 2 + input_count
    first_delay = first_sum + 2 * site_count + row_count
    sources = fields[7 + row_count + 4 * site_count :][:delay_count]
    # A site's output register starts a chain. An input's register has a reset, and therefore does not.
    lengths_by_last_node: dict[int, int] = {}
    for node, source in enumerate(sources, first_delay):
        lengths_by_last_node[node] = lengths_by_last_node.pop(source, source >= first_sum) + 1
    lengths = [length for length in lengths_by_last_node.values() if length >= _MIN_CHAIN_LENGTH]
    return len(lengths), sum(lengths)
