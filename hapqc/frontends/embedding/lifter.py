"""Finds the ARSNN that reproduces a prologue, and puts its ops in front of the graph."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from hapqc import ir
from hapqc.frontends.embedding.arsnn import Arsnn, ArsnnBuilder
from hapqc.frontends.embedding.candidates import iterate_candidates
from hapqc.interpreter import Interpreter
from hapqc.interpreter.host import Session, run_prologue
from hapqc.ir import Array
from hapqc.support.errors import InputError, Problem

_PROBE_RATES = (
    0.2,
    1.0,
    6.0,
    40.0,
)  # mean events per pixel and slice, so that any weights both fire and rest
_PROBE_MARGIN = 6  # pixels beyond the receptive field, in the corner that ranks the candidates
_FULL_COMPARISON_COUNT = 4
_MAX_MISMATCH_FRACTION = 0.002  # a potential within rounding of the threshold changes its neighbourhood
_SUPPORTED = (
    "hardware takes an ARSNN on [B, slices, C, H, W]: two branches of one or two convolutions, a gate and a "
    "current, and the sum of the potentials up to the first spike; use --embedding host for another embedding"
)


def has_embedding(graph: ir.Graph) -> bool:
    """Return whether the prologue of `graph` has convolutions."""
    nodes = onnx.load_from_string(graph.prologue.model).graph.node if graph.prologue else ()
    return any(node.op_type == "Conv" for node in nodes)


def lift_embedding(graph: ir.Graph) -> ir.Graph:
    """Return `graph` with the ARSNN of its prologue as ops. Raises InputError if that is no ARSNN.

    The remaining prologue only merges the slice and channel axes; `metadata["input_slices"]` states that.
    """
    assert graph.prologue
    (array, *other_arrays), (port, *other_ports) = graph.prologue.arrays, graph.inputs
    model, source = onnx.load_from_string(graph.prologue.model), graph.by_name[port.value]
    declared = Session(graph.prologue.model, optimise=False).inputs[array.name].shape
    assert isinstance(source, ir.Input)
    is_one_frame = not (other_arrays or other_ports or (source.timed and graph.steps > 1))
    is_slices = len(declared) >= 5 and set(declared[1:-4]) <= {1} and array.layout.startswith("B")
    if not (is_one_frame and is_slices and tuple(declared[-2:]) == source.shape[1:]):
        raise _create_error(f"it does not make one frame from its input of the shape {declared}")
    slice_count, channel_count = declared[-4:-2]
    rates = np.reshape(_PROBE_RATES, (-1, 1, 1, 1, 1))
    probe = np.random.default_rng(0).poisson(rates, (len(rates), *declared[-4:])).astype(np.float32)
    (frames,) = run_prologue(graph, {array.name: probe.reshape(-1, *declared[1:])}).values()
    x, expected = probe.reshape(len(probe), -1, *source.shape[1:]), frames.reshape(-1, *source.shape)
    candidates = [
        arsnn
        for arsnn in iterate_candidates(model.graph, slice_count, channel_count)
        if len(arsnn.input_layers[-1].weight) == 2 * source.shape[0]
    ]
    if not candidates:
        raise _create_error("its convolutions are not an input branch and a recurrent branch")
    if not np.ptp(expected, axis=(0, 2, 3)).all():
        raise _create_error("a channel of its frame is constant on random events, so it cannot be identified")
    ranked = sorted(candidates, key=lambda candidate: _compare_corner(candidate, x, expected))
    fits = {arsnn: _fit_affine(_run_arsnn(arsnn, x), expected) for arsnn in ranked[:_FULL_COMPARISON_COUNT]}
    arsnn = min(fits, key=lambda candidate: fits[candidate][2])
    gain, offset, mismatch_fraction = fits[arsnn]
    if mismatch_fraction > _MAX_MISMATCH_FRACTION:
        raise _create_error(f"the nearest ARSNN differs from it in {mismatch_fraction:.0%} of the values")

    used_names = set(graph.by_name)
    slices = ir.Input(ir.create_unique_name("slices", used_names), (), x.shape[1:], timed=False)
    builder = ArsnnBuilder(arsnn, used_names)
    frame = builder.add_embedding(slices.name)
    ops = [slices, *builder.ops]
    if not np.allclose([gain - 1, offset], 0, atol=1e-4):  # a batch norm follows
        name = ir.create_unique_name("embedding.norm", used_names)
        ops.append(ir.Affine(name, (frame,), ir.to_parameter(gain), ir.to_parameter(offset)))
        frame = name
    if source.timed:
        ops.append(ir.Repeat(ir.create_unique_name("embedding.steps", used_names), (frame,)))
        frame = ops[-1].name
    slices_port = ir.Port(f"{array.name}_slices", slices.name, "B,C,H,W")
    order = "oldest_first" if arsnn.slice_order[0] else "newest_first"
    lifted = replace(
        graph,
        inputs=(slices_port,),
        prologue=ir.HostPart(_build_reshape(model, array.name, slices_port.name, x.shape[1:]), (array,)),
        metadata={"slice_order": order, **graph.metadata, "input_slices": slice_count},
    )
    network_ops = [op for op in graph.ops if op is not source]
    return ir.verify_graph(lifted.with_ops([*ops, *network_ops], {source.name: frame}))


def _create_error(cause: str) -> InputError:
    return InputError(
        "the embedding cannot be built in hardware", [Problem("prologue", f"{cause}; {_SUPPORTED}")]
    )


def _run_arsnn(arsnn: Arsnn, x: Array) -> Array:
    builder = ArsnnBuilder(arsnn, set())
    result = builder.add_embedding("x")
    ports = (ir.Port("x", "x", "B,C,H,W"),), (ir.Port("y", result, "B,C,H,W"),)
    graph = ir.Graph("", 1, (), *ports).with_ops([ir.Input("x", (), x.shape[1:], timed=False), *builder.ops])
    return Interpreter(graph).run({"x": x[None]})[result][0]


def _compare_corner(arsnn: Arsnn, x: Array, expected: Array) -> float:
    """Return the fraction of mismatches of `arsnn` in a corner of `x`, which is quicker than the frame."""
    layers = (*arsnn.input_layers, *arsnn.recurrent_layers * (len(arsnn.slice_order) - 1))
    size = _PROBE_MARGIN + sum(max(layer.weight.shape[2:]) // 2 for layer in layers)
    corner = np.s_[..., :_PROBE_MARGIN, :_PROBE_MARGIN]
    return _fit_affine(_run_arsnn(arsnn, x[..., :size, :size])[corner], expected[corner])[2]


def _fit_affine(actual: Array, expected: Array) -> tuple[Array, Array, float]:
    """Return a gain and offset per channel from `actual` to `expected`, and the fraction that they miss."""
    x, y = (
        array.swapaxes(0, 1).reshape(array.shape[1], -1).astype(np.float64) for array in (actual, expected)
    )
    # Medians ignore the few pixels where rounding changed a spike.
    x_change, y_change = x - np.roll(x, x.shape[1] // 3, 1), y - np.roll(y, y.shape[1] // 3, 1)
    gain = np.array(
        [
            np.median(dy[dx != 0] / dx[dx != 0]) if dx.any() else 1
            for dx, dy in zip(x_change, y_change, strict=True)
        ]
    )
    offset = np.median(y - gain[:, None] * x, axis=1)
    is_equal = np.isclose(gain[:, None] * x + offset[:, None], y, rtol=1e-3, atol=1e-4 * y.std())
    return gain, offset, float(1 - is_equal.mean())


def _build_reshape(
    model: onnx.ModelProto, input_name: str, output_name: str, shape: tuple[int, ...]
) -> bytes:
    """Return a model that reshapes the input `input_name` of `model` to samples of `shape`."""
    source = next(value for value in model.graph.input if value.name == input_name)
    source.type.tensor_type.shape.dim[0].dim_param = "batch"
    sizes = numpy_helper.from_array(np.array([-1, *shape], np.int64), f"{output_name}_shape")
    graph = helper.make_graph(
        [helper.make_node("Reshape", [input_name, sizes.name], [output_name], f"{output_name}_reshape")],
        "prologue",
        [source],
        [helper.make_tensor_value_info(output_name, TensorProto.FLOAT, ["batch", *shape])],
        [sizes],
    )
    return helper.make_model(
        graph, ir_version=model.ir_version, opset_imports=model.opset_import
    ).SerializeToString()
