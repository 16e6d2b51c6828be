"""Traces a module into ONNX with `torch.export`."""

import gc
import logging
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import onnx
import onnxscript.optimizer
import torch
from torch import Tensor, nn
from torch.onnx._internal.exporter import _core, _registration
from torch.overrides import TorchFunctionMode

from hapqc.frontends.onnx.graph.annotations import ModelAnnotations
from hapqc.frontends.onnx.writer.model import OPSET
from hapqc.support.errors import InputError
from hapqc.train.exporter.fake_quantisation import FakeQuantisationAsQdq
from hapqc.train.exporter.libraries import ModuleRunner
from hapqc.train.exporter.postprocess import finalise_model
from hapqc.train.nn.export_markers import ExportTrace

_VALUE_READS = {
    Tensor.__bool__,
    Tensor.__float__,
    Tensor.__index__,
    Tensor.__int__,
    Tensor.item,
    Tensor.tolist,
}
_MAX_FOLDED_SIZE = 16  # folds shape arithmetic, but no weights


class _FrozenValues(TorchFunctionMode):
    """Records the Python values that an eager run reads from tensors, and replays them in the traced run."""

    def __init__(self) -> None:
        super().__init__()
        self.values: deque[Any] = deque()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _VALUE_READS and torch.compiler.is_exporting():
            return self.values.popleft()
        result = function(*args, **(kwargs or {}))
        if function in _VALUE_READS:
            self.values.append(result)
        return result


class _FrozenRunner(nn.Module):
    def __init__(self, runner: ModuleRunner) -> None:
        super().__init__()
        self.runner, self.frozen_values = runner, _FrozenValues()
        self.train(False)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        with self.frozen_values, FakeQuantisationAsQdq():
            return self.runner(x)


def trace_module(
    runner: ModuleRunner,
    x: Tensor,
    output_names: list[str],
    batch_axis: int | None,
    annotations: ModelAnnotations,
    unroll: bool,
) -> onnx.ModelProto:
    """Return the model of `runner` on the example `x`, with `batch_axis` dynamic unless it is None."""
    if batch_axis is not None and x.shape[batch_axis] == 1:  # torch takes a size of 1 as constant
        x = torch.cat([x, x], batch_axis)
    trace, module = ExportTrace(unroll), _FrozenRunner(runner)
    with trace.activate(), _suppress_diagnostics(), _pause_garbage_collection():
        runner.reset_state()
        module(x)
        runner.reset_state()
        try:
            program = _core.export(
                torch.export.export(
                    module,
                    (x,),
                    dynamic_shapes=None if batch_axis is None else ({batch_axis: torch.export.Dim.AUTO},),
                ),
                registry=_build_op_registry(),
                opset_version=OPSET,
                input_names=["input"],
                output_names=output_names,
                optimize=False,  # leaves batch norm apart from the weights, for later training
                verbose=False,
            )
        except RuntimeError as error:
            cause = error.__cause__ or error
            raise InputError(
                f"torch cannot write the module as ONNX: {str(cause).splitlines()[0]}"
            ) from error
        onnxscript.optimizer.fold_constants(
            program.model, input_size_limit=_MAX_FOLDED_SIZE, output_size_limit=_MAX_FOLDED_SIZE
        )
        onnxscript.optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    for dimension in model.graph.input[0].type.tensor_type.shape.dim:
        if dimension.HasField("dim_param"):
            dimension.dim_param = "batch"
    return finalise_model(model, trace, annotations)


@cache
def _build_op_registry() -> _registration.ONNXRegistry:
    """Build torch's table of ONNX translations, which takes `torch.onnx.export` a second on every call."""
    return _registration.ONNXRegistry.from_torchlib(OPSET)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the collector, which would repeatedly scan the modules that the first export imports."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _suppress_diagnostics() -> Iterator[None]:
    """Hide torch's warnings about its own internals and about optional packages."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
