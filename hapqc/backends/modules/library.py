"""Definitions of the RTL modules other than engines, which are defined with their `Engine` classes."""

from collections.abc import Callable

from hapqc.backends.estimation.features import (
    Features,
    ParameterValues,
    count_counter_features,
    count_downsizer_features,
    count_fifo_features,
    count_terminal_counter_features,
    sum_features,
)
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.support.integers import ceil_div, count_index_bits

_SAMPLE_GATE_COST = 45  # LUTs, and flip-flops, of the gates at two data ports of a design that loads weights


def _define_module(
    name: str,
    latency: int | Callable[[ParameterValues], int],
    area_features: Callable[[ParameterValues], Features],
) -> None:
    register_module(RtlModule(name=name, latency=latency, area_features=area_features))


def _count_simple_features(lut_count: float, register_count: float, *counter_moduli: int) -> Features:
    """Return the features of a handshake, `lut_count` LUTs, `register_count` registers and some counters."""
    return sum_features(
        {"handshake": 2, "wiring": lut_count, "ff_data": register_count},
        count_counter_features(*counter_moduli),
    )


def _count_line_buffer_features(parameters: ParameterValues) -> Features:
    binary_counts = [
        parameters[name]
        for name in ("KERNEL_X", "KERNEL_Y", "PASS_COUNT", "OUTPUT_COLUMN_COUNT", "OUTPUT_ROW_COUNT")
    ]
    terminal_counts = [parameters["BEAT_COUNT"], parameters["STEP_COUNT"]]
    loop_counts = binary_counts + terminal_counts
    words_per_pixel, address_width = (
        parameters["STEP_COUNT"] * parameters["BEAT_COUNT"],
        count_index_bits(parameters["DEPTH"]),
    )
    pixel_count = parameters["ROW_COUNT"] * parameters["COLUMN_COUNT"]
    is_sliding = parameters["KERNEL_X"] * parameters["KERNEL_Y"] * pixel_count > 1
    features = {
        "window": 18 + 2 * count_index_bits(parameters["DEPTH"] // words_per_pixel),
        "window_address": address_width * (1 + 0.25 * sum(count > 1 for count in loop_counts)),
        "window_padding": 4 * (parameters["PAD_TOP"] > 0) + 4 * (parameters["PAD_LEFT"] > 0),
        "window_slide": is_sliding * 10,
        "carry_address": 1.5 * address_width,
        "ff_control": 3 * address_width + 6,
        "ff_data": parameters["WIDTH"],
    }
    return sum_features(
        features,
        count_counter_features(*binary_counts),
        count_terminal_counter_features(*terminal_counts, words_per_pixel, pixel_count),
    )


def _compute_rescale_latency(parameters: ParameterValues) -> int:
    term_count = parameters["TERM_COUNT"]
    return (term_count > 1) + count_index_bits(term_count + 1) + 1 + parameters["HAS_CLAMP"]


def _count_rescale_features(parameters: ParameterValues) -> Features:
    lane_count, term_count = parameters["LANE_COUNT"], parameters["TERM_COUNT"]
    input_width, output_width = parameters["INPUT_WIDTH"], parameters["OUTPUT_WIDTH"]
    shifted_width = max(parameters["SUM_WIDTH"] - parameters["SHIFT"], 1)
    has_clamp = parameters["HAS_CLAMP"]
    return {
        "product": lane_count * max(parameters["products"] - 1, 0) * (input_width + 2),
        "bias": lane_count * input_width * parameters["varying_bias"],
        "bias_constant": lane_count * input_width * (not parameters["varying_bias"]) / 4,
        "shifter": lane_count * shifted_width * ceil_div((parameters["shifts"] - 1).bit_length(), 2),
        "clamp": lane_count * has_clamp * (output_width + 3),
        "handshake": 2,
        "carry_rescale": lane_count * (term_count + 1),
        "ff_rescale": lane_count
        * (2 * (term_count - 1) * (input_width + 2) + 2 * shifted_width + has_clamp * output_width),
    }


def _compute_neuron_latency(parameters: ParameterValues) -> int:
    has_extra_stage = parameters["HAS_V_MIN"] or parameters["FIRE_MODE"] == "count"
    return parameters["IS_PIPELINED"] * (
        5 + (parameters["LEAK_TERM_COUNT"] - 1).bit_length() + has_extra_stage
    )


def _count_neuron_features(parameters: ParameterValues) -> Features:
    """Count a neuron layer's features. With one step it has no state, and synthesis removes that logic."""
    lane_count, membrane_width, sum_width = (
        parameters["LANE_COUNT"],
        parameters["MEMBRANE_WIDTH"],
        parameters["ARITHMETIC_WIDTH"],
    )
    fire_mode, reset_mode, leak_term_count = (
        parameters["FIRE_MODE"],
        parameters["RESET_MODE"],
        parameters["LEAK_TERM_COUNT"],
    )
    state_width = parameters["stored"]
    has_state = state_width > 0
    has_membrane_update = has_state or parameters["EMIT_MEMBRANE"]
    has_comparator = fire_mode in ("ge", "gt")
    has_reset = has_membrane_update and fire_mode != "none"
    has_leak = has_state and parameters["leaks"]
    is_snntorch_reset = reset_mode == "subtract_snntorch"
    is_immediate_reset = reset_mode in ("subtract", "value") or is_snntorch_reset
    compared_width = sum_width if reset_mode in ("subtract", "subtract_snntorch") else membrane_width
    register_count = (
        2 * sum_width
        + has_membrane_update * 3 * sum_width
        + has_state * (3 + leak_term_count * 2) * membrane_width
    )
    features = {
        "charge": lane_count * (sum_width * has_state + membrane_width * has_leak),
        "fire": lane_count * has_comparator * (compared_width if parameters["varying_threshold"] else 0),
        "fire_constant": lane_count
        * has_comparator
        * (0 if parameters["varying_threshold"] else compared_width / 2),
        "count": lane_count * (fire_mode == "count") * (2 * parameters["COUNT_WIDTH"] + 2),
        "reset": lane_count * has_reset * is_immediate_reset * sum_width / 2,
        "reset_next": lane_count * has_state * has_reset * (reset_mode == "subtract_next") * membrane_width,
        "reset_snntorch": lane_count * has_state * is_snntorch_reset * 3 * sum_width,
        "saturate": lane_count * has_membrane_update * (membrane_width + 3),
        "overflow": lane_count * has_membrane_update * (sum_width - membrane_width) / 2,
        "floor": lane_count
        * has_membrane_update
        * parameters["HAS_V_MIN"]
        * (membrane_width + sum_width)
        / 2,
        "leak": lane_count * has_leak * (leak_term_count - 1) * (membrane_width + 2),
        "start": lane_count * state_width * (reset_mode != "zero_next"),
        "leak_long": lane_count * has_leak * max(leak_term_count - 4, 0) * membrane_width / 2,
        "neuron": 4 + 4 * has_state,
        "carry_neuron": lane_count * (2 + leak_term_count * has_leak),
        "ff_neuron": lane_count * parameters["IS_PIPELINED"] * register_count,
    }
    state_depth = parameters["WORD_COUNT"] * has_state
    return sum_features(
        features,
        count_terminal_counter_features(state_depth, parameters["STEP_COUNT"]),
        count_fifo_features(lane_count * state_width, state_depth, not parameters["IS_PIPELINED"]),
    )


def _count_reduce_features(parameters: ParameterValues) -> Features:
    width, operation = parameters["LANE_COUNT"] * parameters["ELEMENT_WIDTH"], parameters["OPERATION"]
    luts_per_bit = {"sum": 1.5, "max": 2.0 if parameters["ELEMENT_WIDTH"] > 1 else 1.0, "last": 0}[operation]
    return sum_features(
        {"reduce": width * luts_per_bit, "handshake": 6, "ff_data": width},
        count_terminal_counter_features(parameters["WORD_COUNT"], parameters["ITERATION_COUNT"]),
        count_fifo_features(width, parameters["WORD_COUNT"] * (operation != "last")),
    )


def _count_add_features(parameters: ParameterValues) -> Features:
    width = parameters["LANE_COUNT"] * parameters["ELEMENT_WIDTH"]
    return _count_simple_features(width, width)


def _count_concat_features(parameters: ParameterValues) -> Features:
    width = parameters["WIDTH"]
    return _count_simple_features(width + 4, width, parameters["A_BEAT_COUNT"] + parameters["B_BEAT_COUNT"])


def _count_delay_features(parameters: ParameterValues) -> Features:
    counter_moduli = [parameters["WORD_COUNT"], parameters["STEP_COUNT"]] * 2
    return sum_features(
        _count_simple_features(6, parameters["WIDTH"], *counter_moduli),
        count_fifo_features(parameters["WIDTH"], parameters["DEPTH"]),
    )


def _count_loader_features(parameters: ParameterValues) -> Features:
    memory_count = parameters["MEMORY_COUNT"]
    return _count_simple_features(
        30 + _SAMPLE_GATE_COST + 1.5 * memory_count,
        _SAMPLE_GATE_COST + parameters["WIDTH"] + memory_count,
        memory_count,
    )


def _count_lookup_features(parameters: ParameterValues) -> Features:
    register_count = 2 * parameters["WIDTH"] + parameters["ENTRY_WIDTH"]
    return _count_simple_features(
        1, register_count, parameters["BEAT_COUNT"], parameters["STEP_COUNT"], parameters["PIXEL_COUNT"]
    )


def _count_upsizer_features(parameters: ParameterValues) -> Features:
    beat_count = parameters["BEAT_COUNT"]
    return sum_features(
        _count_simple_features(1, parameters["WIDTH"] * beat_count),
        count_terminal_counter_features(beat_count),
    )


# The memory of any instance is counted from its storage, so a ROM or RAM has no features of its own.
_define_module("hapqc_ram", latency=1, area_features=lambda _: {})
_define_module("hapqc_rom", latency=1, area_features=lambda _: {})
_define_module("hapqc_gated_rom", latency=2, area_features=lambda _: {})
_define_module(
    "hapqc_gating_register", latency=1, area_features=lambda parameters: {"ff_lane": parameters["WIDTH"]}
)
_define_module("hapqc_deep_logic_rom", latency=1, area_features=lambda _: {})
_define_module("hapqc_dual_port_rom", latency=1, area_features=lambda _: {})
_define_module("hapqc_shared_ram", latency=1, area_features=lambda _: {})
_define_module("hapqc_ram_adapter", latency=0, area_features=lambda _: {})
_define_module("hapqc_input", latency=0, area_features=lambda _: {})  # two gates, merged into their consumers
_define_module(
    "hapqc_output",
    latency=0,
    area_features=lambda parameters: sum_features(
        _count_simple_features(0, 0), count_terminal_counter_features(parameters["WORD_COUNT"])
    ),
)
_define_module("hapqc_weight_loader", latency=0, area_features=_count_loader_features)

_define_module(
    "hapqc_fifo",
    latency=2,
    area_features=lambda parameters: count_fifo_features(
        parameters["WIDTH"], parameters["DEPTH"], parameters.get("HAS_SPARE_WORD", True)
    ),
)
_define_module(
    "hapqc_fork",
    latency=0,
    area_features=lambda parameters: _count_simple_features(
        2 * parameters["OUTPUT_COUNT"], parameters["OUTPUT_COUNT"]
    ),
)
_define_module(
    "hapqc_upsizer",
    latency=lambda parameters: parameters["BEAT_COUNT"],
    area_features=_count_upsizer_features,
)
_define_module(
    "hapqc_downsizer",
    latency=lambda parameters: ceil_div(count_index_bits(parameters["BEAT_COUNT"]), 2),
    area_features=lambda parameters: count_downsizer_features(parameters["WIDTH"], parameters["BEAT_COUNT"]),
)
_define_module(
    "hapqc_skid_buffer",
    latency=1,
    area_features=lambda parameters: _count_simple_features(parameters["WIDTH"] + 1, 2 * parameters["WIDTH"]),
)
_define_module(
    "hapqc_register_slice",
    latency=1,
    area_features=lambda parameters: _count_simple_features(0, parameters["WIDTH"]),
)

_define_module("hapqc_add", latency=1, area_features=_count_add_features)
_define_module("hapqc_concat", latency=1, area_features=_count_concat_features)
_define_module("hapqc_delay", latency=3, area_features=_count_delay_features)
_define_module("hapqc_parameter_lookup", latency=2, area_features=_count_lookup_features)
_define_module("hapqc_neuron", latency=_compute_neuron_latency, area_features=_count_neuron_features)
_define_module("hapqc_rescale", latency=_compute_rescale_latency, area_features=_count_rescale_features)
_define_module(
    "hapqc_table",
    latency=2,
    area_features=lambda parameters: _count_simple_features(
        0, parameters["LANE_COUNT"] * parameters["OUTPUT_WIDTH"]
    ),
)
# The emitters of these two add the cycles that an instance waits for its input words.
_define_module("hapqc_reduce", latency=0, area_features=_count_reduce_features)
_define_module("hapqc_line_buffer", latency=3, area_features=_count_line_buffer_features)
