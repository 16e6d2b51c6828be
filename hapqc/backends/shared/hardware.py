"""Derives the Verilog parameters from a program. Widths are rounded up, as a margin for retraining."""

from collections.abc import Iterable, Mapping
from math import gcd

from hapqc import ir
from hapqc.backends.shared.lowering import Program
from hapqc.backends.shared.residency import count_reused_rows
from hapqc.backends.shared.support import compute_potential_bits
from hapqc.backends.shared.tasks import Task
from hapqc.backends.shared.tensors import BURST_WORDS, count_exponent, round_up_to_power
from hapqc.ir import Interval
from hapqc.ir.shared_schedule import SharedSchedule
from hapqc.support.integers import ceil_div, count_index_bits
from hapqc.targets.devices import Device
from hapqc.targets.families import get_family

Parameters = dict[str, int]

_MIN_BUS_WIDTH = 32
_STREAM_WORDS = 128  # of the operand's buffer; more than the memory's latency in cycles
_MIN_DSP_PRODUCT_BITS = 9  # synthesis builds a narrower product from LUTs


def select_bus_width(device: Device) -> int:
    return max(round_up_to_power(int(8 * device.memory_bytes_per_cycle + 0.999)), _MIN_BUS_WIDTH)


def _round_up(number: int, multiple: int = 4) -> int:
    return ceil_div(number, multiple) * multiple


def _apply_minima(parameters: Parameters, minima: Mapping[str, int]) -> Parameters:
    return {name: max(value, minima.get(name, 0)) for name, value in parameters.items()}


def derive_neuron_parameters(graph: ir.Graph, minima: Mapping[str, int]) -> Parameters:
    """Return the parameters of the neuron units, each at least its entry in `minima`."""
    neurons = [op for op in graph.ops if isinstance(op, ir.FixedNeuron)]
    widths = [compute_potential_bits(op, graph.types[op.inputs[0]].range) for op in neurons]
    shifts = [max(op.leak_shift, 0 if op.synapse_leak is None else op.synapse_shift) for op in neurons]
    required = {
        "HAS_NEURONS": int(bool(neurons)),
        "HAS_COUNTS": int(any(op.fire == "count" for op in neurons)),
        "CURRENT_WIDTH": int(any(op.synapse_leak is not None for op in neurons)),
        "POTENTIAL_WIDTH": _round_up(max(widths, default=1) + 1) - 1,  # with the flag, a multiple of 4
        "LEAK_SHIFT": _round_up(max(shifts, default=0), 2),
    }
    parameters = _apply_minima(required, minima)
    leak_width = parameters["LEAK_SHIFT"] + 2
    return parameters | {
        "CURRENT_WIDTH": parameters["POTENTIAL_WIDTH"] if parameters["CURRENT_WIDTH"] else 0,
        "LEAK_WIDTH": leak_width,
        "LEAK_CYCLES": max(count_exponent(leak_width), 2),
    }


def count_state_bits(parameters: Parameters) -> int:
    return parameters["POTENTIAL_WIDTH"] + 1 + parameters["CURRENT_WIDTH"]


def count_affine_bits(parameters: Parameters) -> int:
    return sum(parameters[f"{name}_WIDTH"] for name in ("GAIN", "OPERAND_GAIN", "TOTAL", "SHIFT"))


def count_neuron_bits(parameters: Parameters) -> int:
    leak_width, current_width = parameters["LEAK_WIDTH"], parameters["CURRENT_WIDTH"]
    synapse_bits = current_width + leak_width if current_width else 0
    return parameters["HAS_NEURONS"] * (4 * parameters["POTENTIAL_WIDTH"] + 1 + leak_width + synapse_bits)


def count_entry_bits(parameters: Parameters) -> int:
    return parameters["SLOT_COUNT"] * (1 + parameters["HAS_BACKGROUND"] * parameters["DIGIT_WIDTH"])


def count_product_bits(parameters: Parameters) -> int:
    value_width = parameters["DIGIT_WIDTH"] + parameters["HAS_BACKGROUND"]
    return parameters["WEIGHT_WIDTH"] + parameters["DIGIT_WIDTH"] - (value_width == 1)


def get_dsp_port_bits(family_name: str) -> tuple[int, int]:
    """Return the signed widths of a DSP block's two ports. Both are 18 on an ECP5, which has a sign input."""
    wide, narrow = get_family(family_name).dsp_port_bits
    return (wide, narrow) if wide == narrow else (wide + 1, narrow + 1)


def compute_result_offset(task: Task) -> int:
    """Return what the units add to the shifted value of `task`, before its clip."""
    expression = task.expression
    if expression.neuron or task.result is None:
        return 0
    return -expression.table.first if expression.table else task.result.tensor.storage.offset


def _list_requirements(task: Task) -> Iterable[tuple[str, int]]:
    """Yield the minimum of each parameter that `task` constrains."""
    expression, walk = task.expression, task.walk
    offset = compute_result_offset(task)
    if expression.neuron:
        offset = Interval.from_values(expression.neuron.offset).magnitude
    shifts = Interval.from_values(expression.shift)
    total = expression.interval.magnitude + (abs(offset) << shifts.hi)
    yield "TOTAL_WIDTH", total.bit_length() + 1
    yield "SHIFT_WIDTH", shifts.hi.bit_length()
    if not expression.neuron:
        limits = expression.limits.magnitude + abs(offset) if expression.limits else 0
        yield "RESULT_WIDTH", max((total >> shifts.lo) + 1, limits).bit_length() + 1
    yield "GAIN_WIDTH", Interval.from_values(expression.gain).signed_bits
    yield "PARAMETER_ROW_WIDTH", count_index_bits(task.vector_count)
    yield "COUNT_WIDTH", (2 * max(task.vector_count, *task.loop_counts)).bit_length()
    if task.result:
        yield "RESULT_WIDTH", task.result.tensor.element_width
        yield "RESULT_ENTRY_WIDTH", task.lane_count * task.result.tensor.storage.bits
        yield "COUNT_WIDTH", task.result.transfer_count.bit_length()
    if expression.table and task.result:
        yield "TABLE_ROW_WIDTH", count_index_bits(expression.table.entries.size)
        yield (
            "TABLE_WIDTH",
            (int(expression.table.entries.max()) + task.result.tensor.storage.offset).bit_length(),
        )
    if expression.operand:
        yield "OPERAND_WIDTH", expression.operand.element_width
        yield "OPERAND_GAIN_WIDTH", Interval.from_values(expression.operand_gain).signed_bits
    if task.operand:
        chunk_bits = task.lane_count * task.operand.tensor.storage.bits
        yield "STREAM_CHUNK_WIDTH", chunk_bits
        yield "STATE_ENTRY_WIDTH", chunk_bits if task.state.tensor else 0
    if expression.neuron and task.loop_counts[1] > 1:
        yield "STATE_ROW_WIDTH", count_index_bits(task.vector_count * task.loop_counts[0])
    if walk is None:
        return
    yield "SUM_WIDTH", walk.source.max_magnitude.bit_length() + 1
    yield "ELEMENT_WIDTH", walk.tensor.element_width
    yield "BUFFER_CHUNK_WIDTH", walk.chunk_bits
    yield "BUFFER_ADDRESS_WIDTH", count_exponent(walk.count_buffered_rows(False) * walk.row_bits)
    window = walk.source.window
    extent = max(walk.tensor.height, walk.tensor.width) + sum(window.pads) + walk.y_stride + walk.x_stride
    counts = [count for count, _ in walk.tap_loops]
    yield "COUNT_WIDTH", (2 * max(extent + len(walk.columns), *counts)).bit_length() + 1
    if task.part:
        yield "INPUT_WIDTH", walk.tensor.element_width
        yield "WEIGHT_WIDTH", task.part.mapping.filter.weight_bits
        yield "WEIGHT_ROW_WIDTH", count_index_bits(task.part.weight_rows)
        yield "ENTRY_ROW_WIDTH", count_index_bits(task.part.entry_count)


def _collect_requirements(program: Program, schedule: SharedSchedule, bus_width: int) -> Parameters:
    engine = schedule.engine
    required = dict.fromkeys(("TABLE_ROW_WIDTH", "STATE_ENTRY_WIDTH"), 0)
    required |= dict.fromkeys(("INPUT_WIDTH", "TABLE_WIDTH", "SHIFT_WIDTH", "OPERAND_WIDTH"), 1)
    required |= dict.fromkeys(("WEIGHT_WIDTH", "OPERAND_GAIN_WIDTH", "STATE_ROW_WIDTH", "ENTRY_ROW_WIDTH"), 2)
    required |= dict.fromkeys(("RESULT_ENTRY_WIDTH", "STREAM_CHUNK_WIDTH", "BUFFER_CHUNK_WIDTH"), bus_width)
    required |= {"COUNT_WIDTH": 8, "ELEMENT_WIDTH": max(port.bits for port in program.input_formats)}
    required["WEIGHT_ROW_WIDTH"] = count_exponent(engine.word // engine.banks) + 1
    block_count = program.scratch_words // BURST_WORDS + 2
    required["FLAG_ROW_WIDTH"] = count_index_bits(block_count) * engine.elides_repeats
    for task in program.tasks:
        for name, value in _list_requirements(task):
            required[name] = max(required.get(name, 0), value)
    # Up to the engine's limits, the memories also hold what is loaded while the previous contents are in use.
    buffer_bits = max(
        task.walk.count_buffered_rows(True) * task.walk.row_bits for task in program.tasks if task.walk
    )
    weight_rows = 2 * max((task.part.weight_rows for task in program.tasks if task.part), default=1)
    weight_rows = max(weight_rows, count_reused_rows(program.tasks))
    preferred = {
        "BUFFER_ADDRESS_WIDTH": count_exponent(min(buffer_bits, engine.max_buffer_bits)),
        "WEIGHT_ROW_WIDTH": count_exponent(min(weight_rows, engine.max_weight_rows)),
        "RESULT_WIDTH": max(
            (port.bits for port in schedule.port_formats[len(program.input_formats) :]), default=0
        ),
    }
    return _apply_minima(_apply_minima(required, preferred), schedule.min_parameters)


def _count_output_lanes(program: Program, schedule: SharedSchedule) -> int:
    """Return the largest word that divides the channels in every vector of every output."""
    if schedule.port_formats:
        return schedule.port_formats[-1].lanes
    outputs = [task.elements[0] for task in program.tasks if task.result is None]
    return gcd(schedule.engine.units, *(int(count) for rows in outputs for count in (rows >= 0).sum(axis=1)))


def derive_parameters(
    program: Program, schedule: SharedSchedule, neuron_parameters: Parameters, device: Device
) -> Parameters:
    """Return the integer parameters of the hardware that runs `program`."""
    engine, bus_width = schedule.engine, select_bus_width(device)
    result = _collect_requirements(program, schedule, bus_width) | neuron_parameters
    result |= {
        "BUS_WIDTH": bus_width,
        "ADDRESS_WIDTH": count_index_bits(device.memory_bytes * 8 // bus_width),
        "LANE_COUNT": engine.lanes,
        "BANK_COUNT": engine.banks,
        "PIXEL_COUNT": engine.pixels,
        "SLOT_COUNT": engine.word,
        "UNIT_COUNT": engine.units,
        "DIGIT_WIDTH": engine.digit_bits,
        "HAS_BACKGROUND": int(engine.has_background),
        "UNITS_USE_DSP": int(engine.units_use_dsp),
        "OUTPUT_LANE_COUNT": _count_output_lanes(program, schedule),
    }

    def raise_to(name: str, *minima: int, multiple: int = 1) -> None:
        result[name] = _round_up(max(result[name], *minima, 0), multiple)

    product_bits = count_product_bits(result)
    state_bits = count_state_bits(result) * result["HAS_NEURONS"]
    raise_to("INPUT_WIDTH", multiple=engine.digit_bits)
    raise_to("ELEMENT_WIDTH", result["INPUT_WIDTH"], multiple=2)
    raise_to(
        "SUM_WIDTH", result["ELEMENT_WIDTH"] + 1, product_bits + count_exponent(engine.banks) + 1, multiple=2
    )
    raise_to("GAIN_WIDTH", multiple=2)
    raise_to("OPERAND_GAIN_WIDTH", multiple=2)
    raise_to(
        "RESULT_WIDTH",
        result["POTENTIAL_WIDTH"],
        result["TABLE_ROW_WIDTH"],
        result["TABLE_WIDTH"],
        multiple=2,
    )
    raise_to("TOTAL_WIDTH", result["RESULT_WIDTH"], multiple=4)
    raise_to("COUNT_WIDTH", multiple=2)
    raise_to("ADDRESS_WIDTH", result["FLAG_ROW_WIDTH"] + count_exponent(BURST_WORDS))
    raise_to("RESULT_ENTRY_WIDTH", round_up_to_power(result["RESULT_WIDTH"]))
    raise_to("BUFFER_ADDRESS_WIDTH", count_exponent(result["BUFFER_CHUNK_WIDTH"]) + 1)
    if result["STATE_ENTRY_WIDTH"]:
        raise_to("STATE_ENTRY_WIDTH", bus_width, round_up_to_power(state_bits))
    stream_bits = max(_STREAM_WORDS * bus_width, 4 * result["STREAM_CHUNK_WIDTH"])
    port_field_width = count_index_bits(engine.units // result["OUTPUT_LANE_COUNT"]) + 2
    parameter_bits = engine.units * count_affine_bits(result) + port_field_width
    wide_port, narrow_port = get_dsp_port_bits(device.family)
    weights_per_dsp = 1 + max(wide_port - result["WEIGHT_WIDTH"] - 1, 0) // product_bits
    fits_dsp = result["WEIGHT_WIDTH"] <= wide_port and engine.digit_bits < narrow_port
    fits_dsp &= weights_per_dsp * product_bits >= _MIN_DSP_PRODUCT_BITS and engine.digit_bits > 1
    return result | {
        "HAS_DIGITS": int(result["INPUT_WIDTH"] > engine.digit_bits),
        "WEIGHTS_PER_DSP": weights_per_dsp if engine.array_uses_dsp and fits_dsp else 0,
        "WEIGHT_BANK_WIDTH": _align_bank(engine.lanes * result["WEIGHT_WIDTH"], bus_width),
        "MULTIPLY_CYCLES": max(count_exponent(max(result["GAIN_WIDTH"], result["OPERAND_GAIN_WIDTH"])), 2),
        "PORT_FIELD_WIDTH": port_field_width,
        "PARAMETER_BANK_WIDTH": _align_bank(
            max(parameter_bits, engine.units * count_neuron_bits(result)), bus_width
        ),
        "STREAM_WIDTH": max(result["OPERAND_WIDTH"], state_bits),
        "STREAM_ADDRESS_WIDTH": count_exponent(stream_bits),
        "STATE_CYCLES": (2 if result["CURRENT_WIDTH"] else 0) + result["LEAK_CYCLES"] + 9,
    }


def _align_bank(width: int, bus_width: int) -> int:
    """Return `width`, rounded up to a divisor or a multiple of `bus_width`."""
    return round_up_to_power(width) if width < bus_width else _round_up(width, bus_width)
