"""Writes torch's fake quantisation, which its exporter rejects, as QCDQ nodes."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from hapqc.frontends.onnx.writer.model import OPSET
from hapqc.support.errors import InputError


class FakeQuantisationAsQdq(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_exporting():
            function = _WRITERS.get(function, function)
        return function(*args, **(kwargs or {}))


# The parameters are named as in torch, since callers may pass them by keyword.
def _write_per_tensor(input: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int) -> Tensor:
    scale, zero_point = (torch.as_tensor(x).reshape(()) for x in (scale, zero_point))
    return _write_per_channel(input, scale, zero_point, 0, quant_min, quant_max)


def _write_per_channel(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    dtype = torch.int8 if quant_min < 0 else torch.uint8
    if quant_min < torch.iinfo(dtype).min or quant_max > torch.iinfo(dtype).max:
        raise InputError(
            f"a fake quantiser has the levels {quant_min}..{quant_max}; use at most 8 bits, or export the "
            "model without it and set activation_bits or weight_bits"
        )

    def add_node(op_type: str, inputs: list[Tensor], result_dtype: torch.dtype, **attributes: int) -> Tensor:
        return torch.onnx.ops.symbolic(
            op_type, inputs, dict(attributes), dtype=result_dtype, shape=input.shape, version=OPSET
        )

    parameters = [scale.float(), zero_point.to(dtype)]
    levels = add_node("QuantizeLinear", [input, *parameters], dtype, axis=axis)
    levels = add_node(
        "Clip", [levels, *(torch.tensor(x, dtype=dtype) for x in (quant_min, quant_max))], dtype
    )
    return add_node("DequantizeLinear", [levels, *parameters], input.dtype, axis=axis)


_WRITERS: dict[Any, Any] = {
    torch.fake_quantize_per_tensor_affine: _write_per_tensor,
    torch.fake_quantize_per_channel_affine: _write_per_channel,
}
