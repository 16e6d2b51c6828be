"""Runs the host parts of a graph in onnxruntime, on arrays in the model's own layouts."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from hapqc.ir import Array, Graph, HostArray, HostPart, Port
from hapqc.support.errors import InputError, Problem

CHUNK_SIZE = 32  # samples per call, if the part takes any batch size

Arrays = Mapping[str, Array]
Ports = Sequence[HostArray | Port]


def run_prologue(graph: Graph, arrays: Arrays) -> dict[str, Array]:
    """Convert the model's inputs `arrays` to the arrays at the input ports of `graph`."""
    if graph.prologue is None:
        return dict(arrays)
    return _run_part(graph.prologue, arrays, graph.prologue.arrays, graph.inputs, graph.steps)


def has_computing_prologue(graph: Graph) -> bool:
    """Return whether `graph` has a prologue that does more than merge the slices of a hardware embedding."""
    return graph.prologue is not None and "input_slices" not in graph.metadata


def run_epilogue(graph: Graph, arrays: Arrays) -> dict[str, Array]:
    """Convert `arrays` at the output ports of `graph` to the model's outputs."""
    if graph.epilogue is None:
        return dict(arrays)
    return _run_part(graph.epilogue, arrays, graph.outputs, graph.epilogue.arrays, graph.steps)


def import_onnxruntime() -> Any:
    """Import onnxruntime with telemetry off, also if the caller's program imported it before hapqc."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class Session:
    """An ONNX model in onnxruntime, with logging off. Without `optimise`, it runs exactly as written.

    Such a model runs once, so it has no memory arena unless `use_arena` is set. An arena keeps large
    temporaries from fragmenting the heap, but stays allocated until every result is freed.
    """

    def __init__(self, model: bytes, optimise: bool = True, use_arena: bool = False) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._run_options = onnxruntime.RunOptions()
        if use_arena:
            self._run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        if not optimise:
            options.enable_cpu_mem_arena = use_arena
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower class
            raise InputError("onnxruntime cannot load the model", [_to_problem(error)]) from None
        self.inputs: dict[str, Any] = {value.name: value for value in self._session.get_inputs()}

    def run(self, arrays: Arrays, names: Sequence[str]) -> dict[str, Array]:
        feeds = {
            name: np.asarray(arrays[name], _to_numpy_dtype(value.type)) for name, value in self.inputs.items()
        }
        try:
            return dict(zip(names, self._session.run(list(names), feeds, self._run_options), strict=True))
        except Exception as error:
            if "bad_alloc" in str(error):
                raise MemoryError from None
            raise InputError("onnxruntime cannot run the model", [_to_problem(error)]) from None


def _to_problem(error: Exception) -> Problem:
    return Problem("onnxruntime", " ".join(str(error).split())[:600])


def _to_numpy_dtype(onnx_type: str) -> str:
    name = onnx_type.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64"}.get(name, name)


_open_session = lru_cache(maxsize=4)(Session)


def _run_part(part: HostPart, arrays: Arrays, inputs: Ports, outputs: Ports, steps: int) -> dict[str, Array]:
    session = _open_session(part.model)
    if problems := [
        problem for port in inputs if (problem := _find_shape_problem(session, port, arrays, steps))
    ]:
        raise InputError("the input does not match the model", problems)
    by_sample = {port.name: to_samples_first(arrays[port.name], port.layout, steps) for port in inputs}
    sample_count = len(by_sample[inputs[0].name])
    if not sample_count or any(len(array) != sample_count for array in by_sample.values()):
        sizes = [Problem(name, f"holds {len(array)} samples") for name, array in by_sample.items()]
        raise InputError("the inputs need the same number of samples, and at least one", sizes)
    size = part.batch or min(CHUNK_SIZE, sample_count)
    chunks = []
    for start in range(0, sample_count, size):
        # A fixed batch is padded with copies of the last sample.
        indices = np.arange(start, start + size if part.batch else min(start + size, sample_count)).clip(
            max=sample_count - 1
        )
        feeds = {port.name: from_samples_first(by_sample[port.name][indices], port.layout) for port in inputs}
        chunks.append(session.run(feeds, [port.name for port in outputs]))
    results = {}
    for port in outputs:
        joined = np.concatenate([to_samples_first(chunk[port.name], port.layout, steps) for chunk in chunks])
        results[port.name] = from_samples_first(joined[:sample_count], port.layout)
    return results


def _find_shape_problem(
    session: Session, port: HostArray | Port, arrays: Arrays, steps: int
) -> Problem | None:
    if port.name not in arrays:
        return Problem(port.name, "this input is missing")
    shape, axes = arrays[port.name].shape, port.layout.split(",")
    declared = session.inputs[port.name].shape or axes
    expected = [
        n if isinstance(n, int) and "B" not in axis else axis for n, axis in zip(declared, axes, strict=True)
    ]
    if len(shape) == len(expected) and all(
        n == size if isinstance(size, int) else size not in ("T*B", "B*T") or n % steps == 0
        for n, size in zip(shape, expected, strict=True)
    ):
        return None
    return Problem(
        port.name, f"has the shape {list(shape)}; the model takes [{', '.join(map(str, expected))}]"
    )


def _find_batch_axis(layout: str) -> tuple[int, str]:
    return next((index, axis) for index, axis in enumerate(layout.split(",")) if "B" in axis)


def to_samples_first(array: Array, layout: str, steps: int) -> Array:
    """Move the sample axis of `array` to the front, followed by the steps if `layout` merges the two."""
    index, axis = _find_batch_axis(layout)
    array = np.moveaxis(array, index, 0)
    if axis == "T*B":
        return array.reshape(steps, -1, *array.shape[1:]).swapaxes(0, 1)
    return array.reshape(-1, steps, *array.shape[1:]) if axis == "B*T" else array


def from_samples_first(array: Array, layout: str) -> Array:
    """Convert `array`, whose first axis is samples, back to `layout`."""
    index, axis = _find_batch_axis(layout)
    if axis != "B":
        array = (array.swapaxes(0, 1) if axis == "T*B" else array).reshape(-1, *array.shape[2:])
    return np.ascontiguousarray(np.moveaxis(array, 0, index))
