"""Area features of the circuits that several RTL modules contain.

A feature is an unweighted count of LUTs; of flip-flops if its name starts with "ff_"; or, with "carry_", of
carry bits that occupy a LUT site but no LUT.
"""

from collections.abc import Mapping
from typing import Any

from hapqc.support.integers import ceil_div, count_index_bits
from hapqc.targets.memory import estimate_memory_styles

Features = dict[str, float]
ParameterValues = Mapping[str, Any]  # an instance's Verilog parameters, its hints, and "family"
QUEUE_LUT_RAM = "queue_lut_ram"  # the part of "queue_memory" that is RAM; it has no regression weight


def sum_features(*parts: Features) -> Features:
    total: Features = {}
    for part in parts:
        for name, count in part.items():
            total[name] = total.get(name, 0) + count
    return total


def count_counter_features(*moduli: int) -> Features:
    """Return the features of one counter for each of `moduli` that exceeds 1."""
    widths = [count_index_bits(modulus) for modulus in moduli if modulus > 1]
    return {
        "counter": sum(2.5 + width / 4 for width in widths),
        "ff_control": sum(widths) + len(widths),
        "carry_control": sum(widths),
    }


def count_terminal_counter_features(*moduli: int) -> Features:
    """Return the features of one hapqc_terminal_counter for each of `moduli`."""
    widths = [modulus.bit_length() for modulus in moduli if modulus > 6]
    return {
        "lfsr": sum(max(3, width / 2 + 0.5) + 2 * (width == 8) for width in widths),
        "ff_control": sum(widths) + len(widths) + sum(modulus for modulus in moduli if 1 < modulus <= 6),
    }


def count_fifo_features(width: int, depth: int, has_spare_word: bool = True) -> Features:
    """Return the features of a FIFO without its memory, which is allocated separately."""
    if depth <= 1:
        return {"ff_data": width * depth}
    address_width = count_index_bits(depth)
    if not has_spare_word and depth.bit_count() == 1 and 4 <= depth <= 65536:
        return {"lfsr": 6.5 + 0.8 * address_width, "ff_control": 2 * address_width + 2}
    return {
        "fifo": 8 + address_width * (1.0 if depth.bit_count() == 1 else 2.0),
        "carry_control": 2 * address_width,
        "ff_control": 2 * address_width + 3,
    }


def count_queue_features(width: int, queue_count: int, family_name: str) -> Features:
    """Return the features of `queue_count` instances of hapqc_lfsr_fifo, whose memory is always LUT RAM."""
    memory = estimate_memory_styles(width, 32, True, family_name)["distributed"]
    return {
        "queue": queue_count * 17,
        "queue_memory": queue_count * memory.lut,
        QUEUE_LUT_RAM: queue_count * memory.lut_ram,
        "ff_control": queue_count * 12,
    }


def count_downsizer_features(width: float, beat_count: int) -> Features:
    """Return the features of a tree of registered 4:1 multiplexers over `beat_count` words of `width`."""
    multiplexer_count, register_count, input_count = 0, 0, beat_count
    while input_count > 1:
        multiplexer_count += input_count // 4 + (input_count % 4 > 1)
        input_count = ceil_div(input_count, 4)
        register_count += input_count
    tree: Features = {
        "multiplexer": width * multiplexer_count,
        "ff_data": width * max(register_count, 1),
        "handshake": 3,
    }
    return sum_features(tree, count_counter_features(beat_count))
