"""Runs a graph, float or integer, on [T, B, C, H, W] arrays. A static value has T = 1."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hapqc import ir
from hapqc.interpreter import quantise  # noqa: F401  it registers with interpret_op
from hapqc.interpreter.neuron import NeuronState, run_neuron
from hapqc.interpreter.stateless import count_saturations, interpret_op, select_min_dtype
from hapqc.interpreter.temporal import run_delay_line
from hapqc.ir import Array
from hapqc.ir.loops import StronglyConnectedComponent, find_components

_JIT_MIN_ELEMENTS = 1e8  # elements; below this, loading the JIT kernels takes longer than they save
_NUMPY_MAX_ELEMENTS = 1 << 22  # of one value per sample; above this, int64 takes too much memory
_BATCH_ELEMENTS = 5e6  # of all values in one NumPy batch
_JIT_BATCH_ELEMENTS = 1 << 20  # of the largest value in one batch of the kernels


def count_max_elements(graph: ir.Graph) -> int:
    """Return the element count per sample of the largest value in `graph`."""
    return max(x.channels * x.pixels * (graph.steps if x.timed else 1) for x in graph.types.values())


class Interpreter:
    """Runs `graph`. For a stateful graph, state carries from call to call.

    Floats are float32 and integers int64, but `trace` may yield narrower integers on a large job, which runs
    in JIT kernels with equal results. `samples` is the total sample count of all calls, if known, and
    `compiled` forces or forbids the kernels.
    """

    def __init__(self, graph: ir.Graph, compiled: bool | None = None, samples: int = 0) -> None:
        self.graph = graph
        self._compiled = compiled if graph.is_integer else False
        self._kernels: dict[str, Any] = {}
        self._sample_elements = graph.steps * sum(x.channels * x.pixels for x in graph.types.values())
        self._sample_count, self._expected_sample_count = 0, samples
        self.saturations: Counter[str] = Counter()
        self.checked_saturations: Counter[str] = Counter()  # at limits that the compiler chose
        self._components = find_components(graph)
        self._dead_names = _list_dead_names(self._components)
        self._max_elements = count_max_elements(graph)
        self._neurons: defaultdict[str, NeuronState] = defaultdict(NeuronState)
        self._delayed: dict[str, Array] = {}

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Return the outputs for `inputs`. Both are keyed by op name."""
        output_names = {port.value for port in self.graph.outputs}
        batch_size = self._record_batch(inputs)
        chunk_size = max(
            _JIT_BATCH_ELEMENTS // self._max_elements
            if self._compiled
            else int(_BATCH_ELEMENTS / self._sample_elements),
            1,
        )
        chunks = [
            {
                k: y
                for k, y in self._trace_samples({k: x[:, n : n + chunk_size] for k, x in inputs.items()})
                if k in output_names
            }
            for n in range(0, max(batch_size, 1), chunk_size)
        ]
        return {
            name: np.concatenate(
                [chunk[name] for chunk in chunks], 1, dtype=self._get_dtype(self.graph.by_name[name])
            )
            for name in chunks[0]
        }

    def trace(self, inputs: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
        """Yield the result of every op on `inputs` in topological order, keeping only live values."""
        self._record_batch(inputs)
        return self._trace_samples(inputs)

    def _record_batch(self, inputs: Mapping[str, Array]) -> int:
        """Return the batch size of `inputs`, and enable the JIT kernels once the job is large."""
        batch_size = next(iter(inputs.values())).shape[1]
        self._sample_count += batch_size
        element_count = max(self._sample_count, self._expected_sample_count) * self._sample_elements
        is_large = element_count >= _JIT_MIN_ELEMENTS or self._max_elements > _NUMPY_MAX_ELEMENTS
        if self._compiled is None and is_large:
            self._compiled = True
        return batch_size

    def _trace_samples(self, inputs: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
        if not self.graph.stateful:
            self._neurons.clear()
            self._delayed.clear()
            yield from self._trace_batch(inputs)
            self._neurons.clear()  # frees the membranes between batches
            return
        batch_size = next(iter(inputs.values())).shape[1]
        chunks = [
            dict(self._trace_batch({k: x[:, [n]] for k, x in inputs.items()})) for n in range(batch_size)
        ]
        for name in chunks[0]:
            yield name, np.concatenate([chunk[name] for chunk in chunks], axis=1)

    def _trace_batch(self, inputs: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
        values: dict[str, Array] = {}
        batch_size = next(iter(inputs.values())).shape[1]
        for component, dead_names in zip(self._components, self._dead_names, strict=True):
            op = component.ops[0]
            if component.is_loop:
                values |= self._run_loop(component.ops, values, batch_size)
            elif isinstance(op, ir.Input):
                dtype = (
                    select_min_dtype(self.graph.types[op.name].range)
                    if self._compiled
                    else self._get_dtype(op)
                )
                values[op.name] = inputs[op.name].astype(dtype, copy=False)
            elif self._compiled:
                values[op.name] = self._apply_kernel(op, [values[name] for name in op.inputs])
            else:
                values[op.name] = self._apply_op(op, [values[name] for name in op.inputs])
            for op in component.ops:
                yield op.name, values[op.name]
            for name in dead_names:
                del values[name]

    def _run_loop(
        self, ops: tuple[ir.Op, ...], values: dict[str, Array], batch_size: int
    ) -> dict[str, Array]:
        history: dict[str, list[Array]] = {op.name: [] for op in ops}
        external_names = {name for op in ops for name in op.inputs} - history.keys()
        delays = [op for op in ops if isinstance(op, ir.Delay)]
        for step in range(self.graph.steps):
            step_values = {name: values[name][step : step + 1] for name in external_names}
            step_values |= {op.name: self._get_previous_step(op, batch_size) for op in delays}
            for op in ops:
                if op.name not in step_values:
                    step_values[op.name] = self._apply_op(op, [step_values[name] for name in op.inputs])
                history[op.name].append(step_values[op.name])
            self._delayed |= {op.name: step_values[op.inputs[0]] for op in delays}
        return {name: np.concatenate(results) for name, results in history.items()}

    def _apply_kernel(self, op: ir.Op, inputs: list[Array]) -> Array:
        if op.name not in self._kernels:
            self._kernels[op.name] = self._compile_op(op, inputs[0])
        if kernel := self._kernels[op.name]:
            y, saturation_count = kernel(*inputs) if isinstance(op, ir.FixedNeuron) else (kernel(*inputs), 0)
            self._record_saturations(op, inputs[0], y, saturation_count)
            return y
        x, dtype = self.graph.types[op.inputs[0]], select_min_dtype(self.graph.types[op.name].range)
        if isinstance(op, ir.DelayLine):
            return self._apply_delay_line(op, inputs[0]).astype(dtype, copy=False)
        if op.preserves_scale and not isinstance(op, ir.Delay):
            working_dtype = np.result_type(dtype, *inputs)
            inputs = [y.astype(working_dtype, copy=False) for y in inputs]
            return interpret_op(op, inputs, x, self.graph.steps).astype(dtype, copy=False)
        return self._apply_op(op, inputs).astype(dtype)

    def _compile_op(self, op: ir.Op, example: Array) -> Callable[..., Any] | None:
        from hapqc.interpreter import compiled

        x, result = self.graph.types[op.inputs[0]], self.graph.types[op.name]
        match op:
            case ir.Conv():
                return compiled.compile_conv(op, x, result, np.count_nonzero(example) / example.size)
            case ir.FixedNeuron() if not (self.graph.stateful or op.modes.is_general):
                return compiled.CompiledNeuron(op, x, result, self.graph.steps)
            case ir.Concat():
                return compiled.compile_concat([self.graph.types[name] for name in op.inputs], result)
            case ir.Pool():
                return compiled.compile_pool(op, x, result)
            case ir.Rescale():
                return compiled.compile_rescale(op, x, result)
            case ir.Table():
                return compiled.compile_table(op, x, result)
        return None

    def _apply_op(self, op: ir.Op, inputs: list[Array]) -> Array:
        inputs = [x.astype(self._get_dtype(op), copy=False) for x in inputs]
        if isinstance(op, ir.Neuron | ir.FixedNeuron):
            state = self._neurons[op.name]
            result = run_neuron(op, inputs[0], state)
            self._record_saturations(op, inputs[0], result, state.saturation_count)
            state.saturation_count = 0
            return result
        if isinstance(op, ir.Delay):
            result = np.concatenate([self._get_previous_step(op, inputs[0].shape[1]), inputs[0][:-1]])
            self._delayed[op.name] = inputs[0][-1:]
            return result
        if isinstance(op, ir.DelayLine):
            return self._apply_delay_line(op, inputs[0])
        result = self._evaluate_op(op, inputs)
        self._record_saturations(op, inputs[0], result)
        return result

    def _apply_delay_line(self, op: ir.DelayLine, x: Array) -> Array:
        result, self._delayed[op.name] = run_delay_line(op, x, self._delayed.get(op.name))
        return result

    def _evaluate_op(self, op: ir.Op, inputs: list[Array]) -> Array:
        return interpret_op(op, inputs, self.graph.types[op.inputs[0]], self.graph.steps)

    def _record_saturations(self, op: ir.Op, x: Array, result: Array, count: int = 0) -> None:
        """Add the saturations of `op` to the totals. A neuron's kernel supplies its own `count`."""
        is_checked = False
        if isinstance(op, ir.Rescale):
            count, is_checked = count_saturations(op, x, result), op.is_checked
        elif isinstance(op, ir.FixedNeuron) and count:
            is_checked = op.checked_limits == "all" or (
                op.checked_limits == "count" and (op.emit == "membrane" or result.max() == op.max_count)
            )
        if count:
            self.saturations[op.name] += count
            if is_checked:
                self.checked_saturations[op.name] += count

    def _get_previous_step(self, op: ir.Delay, batch_size: int) -> Array:
        return self._delayed.get(op.name, np.zeros((1, batch_size, *op.shape), self._get_dtype(op)))

    def _get_dtype(self, op: ir.Op) -> type:
        return np.int64 if self.graph.types[op.name].is_integer else np.float32


def _list_dead_names(components: Sequence[StronglyConnectedComponent]) -> list[list[str]]:
    """List, for each of `components`, the values that no later one reads."""
    last_uses = {
        name: index
        for index, component in enumerate(components)
        for op in component.ops
        for name in (op.name, *op.inputs)
    }
    dead_names: list[list[str]] = [[] for _ in components]
    for name, index in last_uses.items():
        dead_names[index].append(name)
    return dead_names
