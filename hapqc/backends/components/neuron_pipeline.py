"""Schedules a neuron module, whose pipeline must return each state before that neuron's next step."""

from dataclasses import dataclass, replace

from hapqc import ir
from hapqc.backends.components.parameter_lookup import ParameterField, emit_parameter_lookup
from hapqc.backends.components.rescale import ZERO_PARAMETER
from hapqc.backends.components.stream_adapters import create_fifo_memory
from hapqc.backends.components.transpose import emit_transpose
from hapqc.backends.modules.definition import get_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Parameter, pack_constants
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import Interval
from hapqc.support.integers import ceil_div

_MAX_GROUP_SIZE = 128


@dataclass(frozen=True)
class NeuronDatapath:
    """A neuron module with its own ports, parameters and area hints. `stored_width` is the state per lane."""

    module_name: str
    stored_width: int
    fields: dict[str, ParameterField]
    parameters: dict[str, Parameter]
    hints: dict[str, float]


def build_potential_fields(op: ir.FixedNeuron) -> dict[str, ParameterField]:
    """Return the parameter ports of `op` that every neuron module has."""
    v_min = ZERO_PARAMETER if op.v_min is None else op.v_min
    return {
        "threshold_i": ParameterField(op.threshold, op.bits, is_trainable=op.fire in ("ge", "gt")),
        "v_reset_i": ParameterField(op.v_reset, op.bits, is_trainable=op.reset == "value"),
        "v_min_i": ParameterField(v_min, op.bits, is_trainable=op.v_min is not None),
    }


def emit_neuron_pipeline(
    builder: Builder, op: ir.FixedNeuron, current: Stream, datapath: NeuronDatapath
) -> Stream:
    """Add the instance of `datapath` that integrates `current` with the dynamics of `op`."""
    fields, has_v_min = datapath.fields, op.v_min is not None
    is_stateful = builder.graph.stateful
    has_state = current.step_count > 1 or is_stateful
    count_width, has_count_limit = op.max_count.bit_length(), 0 < op.modes.count_limit <= op.max_count
    parameters: dict[str, Parameter] = {
        "LANE_COUNT": current.lane_count,
        "INPUT_WIDTH": current.element_width,
        "STEP_COUNT": current.step_count,
        "IS_STATEFUL": pack_constants([is_stateful], 1),
        "EMIT_MEMBRANE": pack_constants([op.emit == "membrane"], 1),
        "MEMBRANE_WIDTH": op.bits,
        "FIRE_MODE": op.fire,
        "RESET_MODE": op.reset,
        "HAS_V_MIN": pack_constants([has_v_min], 1),
        "COUNT_SHIFT": int(op.threshold.max()).bit_length() - 1 if op.fire == "count" else 0,
        "COUNT_WIDTH": count_width,
        "MAX_COUNT": pack_constants([op.modes.count_limit if has_count_limit else op.max_count], count_width),
        "ROUNDS_TO_NEAREST": pack_constants([op.modes.rounding == "nearest"], 1),
        "HAS_COUNT_LIMIT": pack_constants([has_count_limit], 1),
        **datapath.parameters,
    }
    module = get_module(f"hapqc_{datapath.module_name}")
    stage_count = int(module.compute_latency(parameters | {"IS_PIPELINED": 1}))
    # Each step of a neuron depends on its previous step. If too few words lie between them to fill the
    # pipeline, and the stalls would miss the target rate, a group of pixels takes each step together.
    # Where that is impossible, the unit is combinational.
    word_count, max_cycles = (
        current.step_stride if has_state else 1,
        max(builder.schedule.cycles, current.word_count),
    )
    can_interleave = current.inner_step_count > 1 and all(
        field.values.shape[1:] == (1, 1) for field in fields.values()
    )
    is_too_slow = _count_cycles(builder, current, word_count, stage_count) > max_cycles
    group_size = _select_group_size(current, stage_count) if can_interleave and is_too_slow else 1
    if group_size > 1:
        current = emit_transpose(builder, current, group_size, current.step_count)
        word_count *= group_size
    current, signals, stored_names = emit_parameter_lookup(builder, current, fields)
    cycles = _count_cycles(builder, current, word_count, stage_count)
    is_pipelined = cycles <= max_cycles
    # The module checks LATENCY against its own pipeline at elaboration.
    parameters |= {
        "WORD_COUNT": word_count,
        "IS_PIPELINED": int(is_pipelined),
        "LATENCY": stage_count * is_pipelined,
    }
    interval = Interval.from_bits(op.bits) if op.emit == "membrane" else Interval(0, op.max_count)
    output = builder.add_stream_instance(
        datapath.module_name,
        parameters,
        current.get_consumer_ports("in") | signals | builder.declare_saturation_port(),
        replace(current, element_width=interval.bits, interval=interval),
        cycles=cycles if is_pipelined else current.word_count,
        worst_cycles=current.word_count // word_count * (word_count + stage_count + 3),
        memory=create_fifo_memory(
            current.lane_count * datapath.stored_width,
            word_count,
            "membrane" if word_count > group_size * current.beat_count else "buffer",
        ),
        hints={
            "leaks": bool(op.leak.any()),
            "varying_threshold": "threshold_i" in stored_names,
            "stored": datapath.stored_width * has_state,
            **datapath.hints,
        },
    )
    return output if group_size == 1 else emit_transpose(builder, output, output.step_count, group_size)


def _count_cycles(builder: Builder, current: Stream, word_count: int, stage_count: int) -> int:
    """Return the cycles per sample of `stage_count` stages, with a step every `word_count` words."""
    iteration_count = current.word_count // word_count
    independent_count = 0 if builder.graph.stateful else iteration_count // current.step_count
    stall_cycles = max(stage_count + min(word_count, 2) - word_count, 0)
    return current.word_count + (iteration_count - independent_count) * stall_cycles


def _select_group_size(current: Stream, stage_count: int) -> int:
    """Return how many pixels of `current` to interleave to fill `stage_count` stages, or 1 if none suits."""
    sizes = range(ceil_div(stage_count + 2, current.beat_count), _MAX_GROUP_SIZE + 1)
    return next((size for size in sizes if current.pixel_count % size == 0), 1)
