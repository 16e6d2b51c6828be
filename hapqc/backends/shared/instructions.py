"""The fields of an instruction, and their values for a task. The top module uses the same names."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hapqc.backends.shared.hardware import Parameters, compute_result_offset
from hapqc.backends.shared.support import FIRE_MODES, RESET_MODES
from hapqc.backends.shared.tasks import Task
from hapqc.backends.shared.tensors import count_exponent
from hapqc.backends.shared.walks import Loop, Walk
from hapqc.support.integers import ceil_div

Values = dict[str, int | list[int]]

# Each entry is an element width, or the parameter that gives it, and the fields; `name*n` has n elements.
_FIELD_GROUPS: list[tuple[int | str, str]] = [
    ("ADDRESS_WIDTH", "next_address segment_addresses*4 segment_word_counts*4"),
    ("ADDRESS_WIDTH", "load_address load_words load_deltas*2 load_row_limit operand_address operand_words"),
    ("ADDRESS_WIDTH", "result_address result_words result_stride"),
    (
        "COUNT_WIDTH",
        "load_plane_limit load_rows load_capacity position_limits*5 tap_limits*5 vector_limits*4",
    ),
    ("COUNT_WIDTH", "x_start x_stride x_dilation width y_start y_stride y_dilation y_end result_line_limit"),
    ("BUFFER_ADDRESS_WIDTH", "first_position position_deltas*5 tap_deltas*5"),
    ("STREAM_ADDRESS_WIDTH", "operand_chunk_bits operand_line_bits"),
    ("WEIGHT_ROW_WIDTH", "weight_row weight_row_step"),
    ("ELEMENT_WIDTH", "pad_value"),
    ("RESULT_WIDTH", "min_result max_result"),
    ("POTENTIAL_WIDTH", "max_current max_amount"),
    (8, "port_index"),
    (6, "count_shift"),
    (4, "result_chunk state_chunk"),
    (3, "input_size operand_size result_size reset_mode"),
    (2, "fire_mode initialises"),
    (1, "overwrites_weights ends_sample walks is_conv reduces takes_maximum pads_copies has_second_operand"),
    (1, "uses_table is_neuron emits_membrane stores_state is_line_short is_output is_last_output_step"),
    (1, "elides_repeats"),
]
_PREFETCHED_NAMES = ("next_address", "segment_addresses", "segment_word_counts", "overwrites_weights")


class Field(NamedTuple):
    name: str
    offset: int
    element_width: int
    element_count: int

    @property
    def width(self) -> int:
        return self.element_width * self.element_count

    @property
    def is_prefetched(self) -> bool:
        """Whether the sequencer reads the field before the instruction starts."""
        return self.name in _PREFETCHED_NAMES


def list_fields(parameters: Parameters) -> list[Field]:
    fields, offset = [], 0
    for width, names in _FIELD_GROUPS:
        for entry in names.split():
            name, _, count = entry.partition("*")
            fields.append(
                Field(name, offset, width if isinstance(width, int) else parameters[width], int(count or 1))
            )
            offset += fields[-1].width
    return fields


def count_instruction_words(parameters: Parameters) -> int:
    return max(ceil_div(sum(field.width for field in list_fields(parameters)), parameters["BUS_WIDTH"]), 2)


def encode_instruction(fields: Sequence[Field], values: Mapping[str, int | list[int]]) -> int:
    """Return the bits of an instruction with `values` by field name. An absent field is 0."""
    bits = 0
    for field in fields:
        value = values.get(field.name, 0)
        for index, element in enumerate(value if isinstance(value, list) else [value]):
            bits |= (int(element) % (1 << field.element_width)) << field.offset + index * field.element_width
    return bits


def _compute_deltas(loops: Sequence[Loop]) -> list[int]:
    """Return, for each of `loops`, the change of the address when it steps and the inner ones wrap."""
    deltas, inner_distance = [], 0
    for count, stride in loops:
        deltas.append(stride - inner_distance)
        inner_distance += (count - 1) * stride
    return deltas


def count_buffer_rows(walk: Walk, parameters: Parameters) -> int:
    return (1 << parameters["BUFFER_ADDRESS_WIDTH"]) // walk.row_bits


def _describe_walk(walk: Walk, parameters: Parameters, scratch_address: int) -> Values:
    source, tensor, planes = walk.source, walk.tensor, walk.planes
    plane_stride = planes[1].address - planes[0].address if len(planes) > 1 else 0
    capacity = count_buffer_rows(walk, parameters)
    return {
        "walks": 1,
        "load_address": scratch_address + planes[0].address + tensor.first_word,
        "load_words": tensor.row_words,
        "load_deltas": _compute_deltas([(len(planes), plane_stride), (1, tensor.row_words + tensor.row_gap)]),
        "load_plane_limit": len(planes) - 1,
        "load_rows": walk.row_count,
        "load_row_limit": walk.row_words - 1,
        "load_capacity": capacity if capacity < walk.row_count else walk.row_count - min(walk.rows[0], 0),
        "position_limits": [count - 1 for count, _ in walk.position_loops],
        "position_deltas": _compute_deltas(walk.position_loops),
        "first_position": walk.first_position,
        "tap_limits": [count - 1 for count, _ in walk.tap_loops],
        "tap_deltas": _compute_deltas(walk.tap_loops),
        "x_start": walk.columns[0],
        "x_stride": walk.x_stride,
        "x_dilation": walk.columns.step,
        "width": walk.width,
        "y_start": walk.rows[0],
        "y_stride": walk.y_stride,
        "y_dilation": walk.rows.step,
        "y_end": walk.rows[-1] + 1,
        "input_size": count_exponent(tensor.storage.bits),
        "pad_value": 0 if source.takes_maximum else tensor.storage.offset,
        "reduces": walk.reduces,
        "takes_maximum": source.takes_maximum,
        "pads_copies": source.pads_copies,
        "initialises": source.pads_all,
    }


def _describe_last_stage(task: Task, parameters: Parameters) -> Values:
    expression, op = task.expression, task.expression.neuron
    if op is None:
        offset, bound = compute_result_offset(task), 1 << parameters["RESULT_WIDTH"] - 1
        limits = expression.limits
        return {
            "min_result": limits.lo + offset if limits else -bound,
            "max_result": limits.hi + offset if limits else bound - 1,
            "uses_table": expression.table is not None,
        }
    assert task.result is not None
    current_bits = parameters["POTENTIAL_WIDTH"] if op.synapse_leak is None else op.current_bits
    threshold = int(op.threshold.max()) if op.fire == "count" else 1
    x_count, step_count, _ = task.loop_counts
    return {
        "is_neuron": 1,
        "min_result": task.result.tensor.storage.offset,
        "max_result": (1 << op.bits - 1) - 1,
        "max_current": (1 << current_bits - 1) - 1,
        "max_amount": threshold * op.max_count,
        "count_shift": count_exponent(threshold),
        "fire_mode": FIRE_MODES.index(op.fire),
        "reset_mode": RESET_MODES.index(op.reset),
        "emits_membrane": op.emit == "membrane",
        "initialises": task.state.initialises,
        "stores_state": task.state.is_stored,
        "is_line_short": step_count > 1 and x_count * task.vector_count < parameters["STATE_CYCLES"],
    }


def describe_task(task: Task, parameters: Parameters, scratch_address: int) -> Values:
    """Return the fields of `task`, apart from those that locate its constants and its successor."""
    values: Values = {
        "vector_limits": [count - 1 for count in (task.vector_count, *task.loop_counts)],
        "port_index": task.port_index,
        "is_output": task.result is None,
        "is_last_output_step": task.is_last_step,
        "has_second_operand": task.expression.operand is not None,
        **(_describe_walk(task.walk, parameters, scratch_address) if task.walk else {}),
        **_describe_last_stage(task, parameters),
    }
    if task.part:
        values |= {"is_conv": 1, "weight_row_step": task.part.mapping.rows_per_word}
    if task.result:
        tensor = task.result.tensor
        values |= {
            "result_address": scratch_address + task.result.address,
            "result_words": task.result.word_count // task.result.transfer_count,
            "result_stride": tensor.line_words + tensor.row_gap,
            "result_line_limit": task.result.transfer_count - 1,
            "elides_repeats": task.result.plane.elides_repeats,
            "result_size": count_exponent(tensor.storage.bits),
            "result_chunk": count_exponent(task.lane_count * tensor.storage.bits),
        }
    if task.operand:
        tensor = task.operand.tensor
        chunk_bits = task.lane_count * tensor.storage.bits
        padding = -tensor.width * tensor.layout.slot_count * tensor.storage.bits % tensor.bus_width
        values |= {
            "operand_address": scratch_address + task.operand.address,
            "operand_words": task.operand.word_count,
            "operand_size": count_exponent(tensor.storage.bits),
            "operand_chunk_bits": chunk_bits,
            "operand_line_bits": chunk_bits + padding,
            "state_chunk": count_exponent(chunk_bits),
        }
    return values
