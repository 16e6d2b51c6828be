"""Tracks the values of a graph during lowering, and stores, converts and adds them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hapqc import ir
from hapqc.backends.shared.expressions import (
    ONE,
    Expression,
    Filter,
    Source,
)
from hapqc.backends.shared.tasks import TaskBuilder
from hapqc.backends.shared.tensors import (
    Storage,
    Tensor,
    round_up_to_power,
)
from hapqc.ir import Array, Interval
from hapqc.ir.ops.windowed import Window
from hapqc.ir.shared_schedule import PortFormat, SharedSchedule

Value = Tensor | Expression


class ValueStore:
    """The value of each op at each step so far. An expression becomes a tensor when a user needs one."""

    def __init__(
        self,
        graph: ir.Graph,
        schedule: SharedSchedule,
        filters: Mapping[str, Filter],
        layers_by_op: Mapping[str, str],
        bus_width: int,
        state_bits: int,
        step_count: int,
    ) -> None:
        self.graph, self.schedule, self.filters, self.state_bits = graph, schedule, filters, state_bits
        self.builder = TaskBuilder(schedule.engine, bus_width)
        # A timed value is `group_count` tensors of `group_steps` steps.
        self.group_steps = step_count if schedule.keeps_steps_together else 1
        self.group_count = step_count // self.group_steps
        self.values: dict[tuple[str, int], Value] = {}
        self.states: dict[str, Tensor] = {}  # of neurons
        # By delaying op: its input before this sample, latest first; and copies that are 0 after a reset.
        self.histories: dict[str, list[Tensor]] = {}
        self.visible_histories: dict[tuple[str, int], Tensor] = {}
        self.neurons_with_currents: set[str] = set()  # whose input is already scaled and shifted
        self.inputs: dict[int, tuple[PortFormat, int]] = {}
        self.layers_by_op = layers_by_op
        self.concats_by_input = {
            name: op for op in reversed(graph.ops) if isinstance(op, ir.Concat) for name in op.inputs
        }

    def count_groups(self, name: str) -> int:
        return self.group_count if self.graph.types[name].timed else 1

    def get_tensor(self, name: str, step: int) -> Tensor:
        value = self.values[name, step]
        if isinstance(value, Expression):
            value = self.values[name, step] = self.store_result(name, value)
        return value

    def get_standard(self, name: str, step: int) -> Tensor:
        """Return a tensor of `name` whose planes are no wider than the lanes; an input's may be wider."""
        tensor = self.get_tensor(name, step)
        if tensor.layout.slot_count > self.schedule.engine.lanes:
            tensor = self.values[name, step] = self.store_result(name, self.convert_layout(tensor))
        return tensor

    def get_linear(self, name: str, step: int) -> Expression:
        value = self.values[name, step]
        if isinstance(value, Expression) and value.is_linear:
            return value
        return self.get_plain(name, step)

    def get_plain(self, name: str, step: int) -> Expression:
        return Expression.from_tensor(self.get_standard(name, step))

    def select_format(self, name: str) -> tuple[Storage, int]:
        """Return the storage and the minimum slot count of `name`: those of a Concat that includes it."""
        tensor_type = self.graph.types[name]
        storage, concat = Storage.from_interval(tensor_type.range), self.concats_by_input.get(name)
        if concat is None:
            return storage, 1
        concat_storage, slot_count = self.select_format(concat.name)
        channel_count = max(self.graph.types[operand].channels for operand in concat.inputs)
        if isinstance(self.graph.by_name[name], ir.FixedNeuron) and concat_storage.offset != storage.offset:
            concat_storage = storage  # the offset might exceed the width of a potential
        return concat_storage, max(slot_count, round_up_to_power(channel_count))

    def create_result(
        self,
        expression: Expression,
        interval: Interval,
        storage: Storage | None = None,
        min_slot_count: int = 1,
    ) -> Tensor:
        source = expression.source
        if expression.operand or not source.filter:
            layout = (expression.operand or source.tensor).layout
        else:
            layout = self.builder.create_layout(len(source.filter.weight), min_slot_count)
        return self.builder.create_tensor(layout, interval, (*source.size, source.step_count), storage)

    def store_result(self, name: str, expression: Expression) -> Tensor:
        result = self.create_result(expression, self.graph.types[name].range, *self.select_format(name))
        self.builder.add_expression(self.layers_by_op[name], expression, result)
        return result

    def store_temporary(
        self, name: str, expression: Expression, storage: Storage | None = None, min_slot_count: int = 1
    ) -> Tensor:
        result = self.create_result(expression, expression.interval, storage, min_slot_count)
        self.builder.add_expression(self.layers_by_op[name], expression, result)
        return result

    def copy_into(self, name: str, tensor: Tensor, result: Tensor) -> None:
        is_equal = tensor.layout.is_equal(result.layout)
        expression = Expression.from_tensor(tensor) if is_equal else self.convert_layout(tensor)
        self.builder.add_expression(self.layers_by_op[name], expression, result)

    def convert_layout(self, tensor: Tensor) -> Expression:
        """Return `tensor` as a convolution, whose result can have any layout."""
        return self.move_elements(tensor, np.arange(len(tensor.layout.slots)), Window((1, 1)))

    def move_elements(self, tensor: Tensor, indices: Array, window: Window) -> Expression:
        weights = Filter.from_indices(indices, (len(tensor.layout.slots), *window.kernel))
        return Expression(self.create_conv_source(tensor, window, weights), tensor.interval)

    def create_conv_source(self, tensor: Tensor, window: Window, weights: Filter) -> Source:
        background = None
        if self.schedule.engine.has_background:
            zeros = (0,) * weights.weight.shape[1]
            background = (
                np.array(self.schedule.backgrounds.get(weights.name or "", zeros)) + tensor.storage.offset
            )
        return Source(tensor, window, weights, background)

    def add_expressions(self, name: str, first: Expression, second: Expression) -> Expression:
        def is_operand(expression: Expression) -> bool:
            return expression.source.is_plain and expression.operand is None

        if not is_operand(second):
            first, second = second, first
        if not is_operand(second):
            second = Expression.from_tensor(self.store_temporary(name, second))
        operand = second.source.tensor
        is_aligned = first.source.filter is not None or first.source.tensor.layout.is_equal(operand.layout)
        if first.operand or not (is_aligned or first.source.is_plain):
            first = Expression.from_tensor(self.store_temporary(name, first))
        if not first.source.filter and not first.source.tensor.layout.is_equal(operand.layout):
            first = replace(first, source=self.convert_layout(first.source.tensor).source)
        interval = first.interval + second.interval
        return replace(
            first, operand=operand, operand_gain=second.gain, bias=first.bias + second.bias, interval=interval
        )

    def compute_current(self, op: ir.FixedNeuron, x: Expression) -> Expression:
        interval = op.compute_unshifted_range(self.graph.types[op.inputs[0]].range)
        return replace(x.apply_gain(ONE << op.widen, op.bias, interval), shift=op.shift)
