"""Saves a torch module as ONNX with time inside the LIF op."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from hapqc.frontends import load_model
from hapqc.frontends.onnx import write_onnx
from hapqc.frontends.onnx.graph.annotations import ModelAnnotations
from hapqc.interpreter.host import import_onnxruntime
from hapqc.ir import Array
from hapqc.ir.formats import InputFormat
from hapqc.options import ModelOptions
from hapqc.support.errors import InputError
from hapqc.support.files import StrPath, write_file
from hapqc.train.exporter.libraries import ModuleRunner, substitute_neurons
from hapqc.train.nn.export_markers import ExportTrace


def export(
    module: nn.Module,
    example: Tensor | Array,
    path: StrPath | None = None,
    input_format: str | None = None,
    *,
    steps: int | None = None,
    metadata: Mapping[str, Any] | None = None,
    output_names: Sequence[str] | None = None,
    unroll: bool = False,
) -> bytes:
    """Return the ONNX file of `module` in evaluation mode, and write it to `path` if that is given.

    The module may be built from the layers of `hapqc.train`, snnTorch, SpikingJelly, Norse or Sinabs.
    `example` is one input; for a module that computes a single step it is [T, B, ...], or with `steps` a
    static [B, ...] that is repeated that many times. `metadata` holds JSON values to store in the model.
    `unroll` writes every step in standard ops instead, at the example's batch size.
    """
    from hapqc.train.exporter.tracer import trace_module  # onnxscript takes a second to import

    stored_format = str(InputFormat.from_text(input_format)) if input_format else ""
    annotations = ModelAnnotations(input_format=stored_format, metadata=dict(metadata or {}))
    x = torch.as_tensor(example).detach().float()
    with torch.no_grad(), _use_eval_mode(module), substitute_neurons(module, x, steps) as runner:
        results = runner.run_from_reset(x)
        names = _resolve_output_names(output_names, len(results))
        batch_axis = None if unroll or runner.has_own_loop else _find_batch_axis(runner, x)
        model = trace_module(runner, x, names, batch_axis, annotations, unroll)
        if not unroll and (batch_axis is None or not _try_dynamic_batch(model, x, results, batch_axis)):
            fixed = model if batch_axis is None else trace_module(runner, x, names, None, annotations, unroll)
            model = _reimport_model(fixed, type(module).__name__)
    content = model.SerializeToString()
    if path is not None:
        write_file(Path(path), content)
    return content


@contextmanager
def _use_eval_mode(module: nn.Module) -> Iterator[None]:
    was_training = {layer: layer.training for layer in module.modules()}
    try:
        module.eval()
        yield
    finally:
        for layer, training in was_training.items():
            layer.training = training


def _resolve_output_names(requested: Sequence[str] | None, count: int) -> list[str]:
    if not count:
        raise InputError("the module returns no tensor, so there is nothing to export")
    names = list(requested or (["output"] if count == 1 else (f"output{n}" for n in range(count))))
    if len(set(names) - {"input"}) != count or len(names) != count:
        raise InputError(f'output_names is {names}; the module needs {count} distinct names, none "input"')
    return names


class _FirstNeuronError(Exception):
    """Aborts a forward pass at the first neuron. Its argument is that neuron's input."""


def _capture_first_current(runner: ModuleRunner, x: Tensor) -> Tensor | None:
    def capture_current(current: Tensor) -> None:
        raise _FirstNeuronError(current)

    try:
        with ExportTrace(on_neuron=capture_current).activate():
            runner.run_from_reset(x)
    except _FirstNeuronError as error:
        return error.args[0]
    return None


def _find_batch_axis(runner: ModuleRunner, example: Tensor) -> int | None:
    """Find the axis of `example` that sets only the neurons' batch size; None if the batch is fixed."""
    probe = example + torch.rand(example.shape, generator=torch.Generator().manual_seed(0)).to(example)
    single = _capture_first_current(runner, probe)
    if single is None:
        return 0
    matches_by_axis = {}
    for axis in range(min(example.ndim, 2)):
        with suppress(RuntimeError, ValueError, AssertionError, IndexError):
            double = _capture_first_current(runner, torch.cat([probe, probe], dim=axis))
            expected = torch.cat([single, single], dim=1)
            if double is not None and double.shape == expected.shape:
                matches_by_axis[axis] = torch.allclose(double, expected, atol=1e-3)
    # A module that reshapes to a fixed number of steps matches both axes by shape, but only one by value.
    return max(matches_by_axis, key=matches_by_axis.__getitem__, default=None)


def _try_dynamic_batch(model: onnx.ModelProto, x: Tensor, results: Sequence[Tensor], batch_axis: int) -> bool:
    """Run `model` on twice the batch of `x` and declare its output shapes; False if the size is constant."""
    onnxruntime = import_onnxruntime()
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    try:
        doubled = session.run(None, {"input": np.concatenate([x.cpu().numpy()] * 2, batch_axis)})
    except Exception:  # onnxruntime's errors share no narrower base
        return False
    for output, single, double in zip(model.graph.output, results, doubled, strict=True):
        if double.size != 2 * single.numel() or double.ndim != single.ndim:
            return False
        for before, after in zip(single.shape, double.shape, strict=True):
            size = (
                {"dim_value": before}
                if before == after
                else {"dim_param": _get_dimension_name(before, x, batch_axis)}
            )
            output.type.tensor_type.shape.dim.add(**size)
    return True


def _get_dimension_name(size: int, x: Tensor, batch_axis: int) -> str:
    return "batch" if size == x.shape[batch_axis] else f"rows_{size}"


def _reimport_model(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """Pass `model` through the front end, which rerolls time and makes the batch dynamic."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"{name}.onnx")
        onnx.save(model, path)
        return onnx.load_from_string(write_onnx(load_model(path, ModelOptions())))
