"""Converts arrays between the model's own layouts and the interpreter's."""

from collections.abc import Mapping

import numpy as np

from hapqc import ir
from hapqc.interpreter.host import run_epilogue, run_prologue
from hapqc.interpreter.stateless import select_min_dtype
from hapqc.ir import Array, Graph, HostArray, Port
from hapqc.ir.formats import InputFormat
from hapqc.ir.layouts import AxisSizes, compute_array_shape, from_axes, parse_layout, to_axes
from hapqc.support.errors import InputError, Problem


def get_model_inputs(graph: Graph) -> tuple[Port | HostArray, ...]:
    """Return the arrays that the user passes to `graph`: those of its prologue, if it has one."""
    return graph.prologue.arrays if graph.prologue else graph.inputs


def get_model_outputs(graph: Graph) -> tuple[Port | HostArray, ...]:
    return graph.epilogue.arrays if graph.epilogue else graph.outputs


def count_samples(graph: Graph, arrays: Mapping[str, Array]) -> int:
    """Return the sample count of `arrays`. Raise InputError if a name, dtype or shape is invalid."""
    counts, problems = {}, []
    for port in get_model_inputs(graph):
        if (array := arrays.get(port.name)) is None:
            problems.append(Problem(port.name, "this input is missing"))
        elif array.dtype.kind not in "biuf":
            problems.append(Problem(port.name, f"holds {array.dtype}, not real numbers"))
        elif count := _count_port_samples(graph, port, array.shape):
            counts[port.name] = count
        else:
            expected = f"{_describe_expected_shape(graph, port)} with at least one sample"
            problems.append(
                Problem(port.name, f"has the shape {list(array.shape)}; the model takes {expected}")
            )
    if len(set(counts.values())) > 1:
        problems += [
            Problem(name, f"holds {count} samples; all need the same") for name, count in counts.items()
        ]
    if problems:
        raise InputError("the input does not match the model", problems)
    return max(counts.values())


def to_internal(graph: Graph, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Convert the model's inputs `arrays` to real-valued [T, B, C, H, W] arrays by Input op name."""
    count = count_samples(graph, arrays)
    at_ports = run_prologue(graph, arrays)
    internal = {}
    for port in graph.inputs:
        array = to_axes(np.asarray(at_ports[port.name]), port.layout, _get_axis_sizes(graph, port, count))
        # float32 is what the float graph computes in, and it holds every integer format exactly.
        with np.errstate(over="ignore"):
            internal[port.value] = array.astype(np.float32, order="C")
        if not np.isfinite(internal[port.value]).all():
            problem = Problem(port.name, "holds NaN or infinity; remove those samples")
            raise InputError("the input does not match the model", [problem])
    return internal


def encode_inputs(graph: Graph, internal: Mapping[str, Array], first_sample: int = 0) -> dict[str, Array]:
    """Quantise `internal` to the integers that the hardware takes. A float `graph` takes it unchanged.

    Errors number the samples from `first_sample`.
    """
    encoded: dict[str, Array] = {}
    problems: list[Problem] = []
    for port in graph.inputs:
        op, x = graph.by_name[port.value], internal[port.value]
        assert isinstance(op, ir.Input)
        if op.interval is None:
            encoded[op.name] = x
            continue
        scales = graph.types[op.name].scales[:, None, None]
        integers = np.rint(x if (scales == 1).all() else x / scales)
        if not op.clip:
            problems += [
                Problem(port.name, message) for message in _list_format_errors(op, x, integers, first_sample)
            ]
        encoded[op.name] = integers.clip(op.interval.lo, op.interval.hi, out=integers).astype(np.int64)
    if problems:
        hint = "compile with a wider --input-format, or with --calib data like this; or give --clip-input"
        raise InputError(
            "the input does not fit the design's input format", [*problems, Problem("hint", hint)]
        )
    return encoded


def try_encode_integer_inputs(
    graph: Graph, arrays: Mapping[str, Array], samples: slice
) -> dict[str, Array] | None:
    """Return the encoded `samples` of `arrays` if they already are the hardware's integers, else None.

    This is a fast path for `to_internal` followed by `encode_inputs`.
    """
    if (
        graph.prologue
        or not graph.is_integer
        or not all(arrays[port.name].flags.c_contiguous for port in graph.inputs)
    ):
        return None
    count = count_samples(graph, arrays)
    internal = {
        port.value: to_axes(np.asarray(arrays[port.name]), port.layout, _get_axis_sizes(graph, port, count))
        for port in graph.inputs
    }
    return try_cast_to_integers(graph, {name: x[:, samples] for name, x in internal.items()})


def try_cast_to_integers(graph: Graph, internal: Mapping[str, Array]) -> dict[str, Array] | None:
    """Return `internal` in narrow dtypes if `encode_inputs` would change no value, else None."""
    if not graph.is_integer:
        return None
    encoded = {}
    for port in graph.inputs:
        op, tensor_type, x = graph.by_name[port.value], graph.types[port.value], internal[port.value]
        assert isinstance(op, ir.Input)
        if (op.format and InputFormat.from_text(op.format).is_real) or (tensor_type.scales != 1).any():
            return None
        with np.errstate(invalid="ignore"):
            integers = encoded[op.name] = x.astype(select_min_dtype(tensor_type.range), order="C")
        if not (
            tensor_type.range.is_superset(ir.Interval.from_values(integers)) and np.array_equal(integers, x)
        ):
            return None
    return encoded


def to_outputs(graph: Graph, values: Mapping[str, Array]) -> dict[str, Array]:
    """Convert `values`, by op name, to the model's outputs: dequantised and in its own layouts."""
    at_ports = {}
    for port in graph.outputs:
        value, tensor_type = values[port.value], graph.types[port.value]
        real = value * tensor_type.scales[:, None, None] if tensor_type.is_integer else value
        at_ports[port.name] = from_axes(real.astype(np.float32), port.layout)
    return run_epilogue(graph, at_ports)


def _list_format_errors(op: ir.Input, x: Array, integers: Array, first_sample: int) -> list[str]:
    assert op.interval is not None
    input_format = InputFormat.from_text(op.format) if op.format else None
    if input_format and input_format.is_real:
        # Half a step of slack lets a bound through that float32 rounds outwards.
        slack = np.max(op.scale if op.scale is not None else 1.0) / 2
        masks_by_cause = {
            f"is outside {input_format}": (x < input_format.lo - slack) | (x > input_format.hi + slack)
        }
    else:
        outside = (integers < op.interval.lo) | (integers > op.interval.hi)
        masks_by_cause = {f"is outside {input_format or 'the range'} ({op.interval})": outside}
        if input_format:
            masks_by_cause[f"is a fraction, and the format is {input_format}"] = x != integers
    messages = []
    for cause, is_invalid in masks_by_cause.items():
        if is_invalid.any():
            by_sample = is_invalid.swapaxes(0, 1)
            sample, step, *element = map(int, np.unravel_index(by_sample.argmax(), by_sample.shape))
            location = f"sample {first_sample + sample}, step {step}, element {element}"
            messages.append(f"{x[step, sample, *element]!s} at {location} {cause}")
    return messages


def _get_axis_sizes(graph: Graph, port: Port, batch_size: int) -> AxisSizes:
    tensor_type = graph.types[port.value]
    return AxisSizes(graph.steps if tensor_type.timed else 1, batch_size, tensor_type.shape)


def _count_port_samples(graph: Graph, port: Port | HostArray, shape: tuple[int, ...]) -> int:
    """Return the sample count of `shape`, or 0 if it is invalid. A host part checks its other axes."""
    axes = port.layout.split(",")
    if len(axes) != len(shape):
        return 0
    size, axis = next(((n, axis) for n, axis in zip(shape, axes, strict=True) if "B" in axis), (1, "B"))
    count, rest = divmod(size, graph.steps if "T" in axis else 1)
    is_valid = not isinstance(port, Port) or shape == compute_array_shape(
        port.layout, _get_axis_sizes(graph, port, count)
    )
    return count if is_valid and not rest else 0


def _describe_expected_shape(graph: Graph, port: Port | HostArray) -> str:
    if not isinstance(port, Port):
        return f"{port.layout.count(',') + 1} axes ({port.layout})"
    sizes = zip(
        parse_layout(port.layout),
        compute_array_shape(port.layout, _get_axis_sizes(graph, port, 1)),
        strict=True,
    )
    labels = ["B" if group == "B" else f"{size}*B" if "B" in group else str(size) for group, size in sizes]
    return f"[{', '.join(labels)}] ({port.layout})"
