"""Integer vectors for Numba, which stay in registers and keep their width.

Numba's own operators widen to 64 bits, and its loops hold their sums in memory. These wrap around, take a
scalar as their second operand, and compare to 0 or 1. LLVM splits them to fit the processor. A kernel is
given a `Vector` as an argument, and is compiled once for each.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir as llvm
from numba import extending, types
from numba.core import cgutils
from numpy.typing import DTypeLike

intrinsic: Any = extending.intrinsic  # its declared type does not match how the result is called


class Vector(types.Type):
    def __init__(self, dtype: DTypeLike, lane_count: int) -> None:
        self.element: Any = numba.from_dtype(np.dtype(dtype))
        self.lane_count = lane_count
        super().__init__(f"{self.element}x{lane_count}")

    @property
    def _numba_type_(self) -> types.Type:
        """The type of this object as a kernel's argument, which Numba otherwise infers on every call."""
        return _get_type_reference(self)


_get_type_reference = cache(types.TypeRef)


@extending.register_model(Vector)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Vector) -> None:
        super().__init__(
            manager,
            vector_type,
            llvm.VectorType(llvm.IntType(vector_type.element.bitwidth), vector_type.lane_count),
        )


def _emit_conversion(builder: Any, x: Any, vector_type: Any) -> Any:
    """Convert the vector or scalar `x` to the LLVM type `vector_type`."""
    is_scalar = isinstance(x.type, llvm.IntType)
    source_type, target_type = (x.type, vector_type.element) if is_scalar else (x.type.element, vector_type)
    x = (
        builder.sext(x, target_type)
        if source_type.width < vector_type.element.width
        else builder.trunc(x, target_type)
    )
    if not is_scalar:
        return x
    first = builder.insert_element(vector_type(None), x, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, llvm.VectorType(cgutils.int32_t, vector_type.count)(None))


def _emit_address(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, lane_count: int
) -> tuple[Any, Any]:
    vector_type = llvm.VectorType(context.get_data_type(array_type.dtype), lane_count)
    return builder.bitcast(
        builder.gep(context.make_array(array_type)(context, builder, array).data, [index]),
        vector_type.as_pointer(),
    ), vector_type


@intrinsic
def get_lane_count(_: Any, vector_type: Any) -> Any:
    lane_count = vector_type.instance_type.lane_count
    return types.int64(vector_type), lambda context, builder, signature, arguments: cgutils.intp_t(lane_count)


@intrinsic
def to_vector(_: Any, vector_type: Any, x: Any) -> Any:
    """Convert the vector `x` to the width of `vector_type`, or broadcast the scalar `x`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_conversion(builder, arguments[1], context.get_value_type(signature.return_type))

    return vector_type.instance_type(vector_type, x), generate_code


@intrinsic
def load_vector(_: Any, vector_type: Any, array: Any, index: Any) -> Any:
    """Load from the flat `index` of a contiguous signed `array`, without a bounds check."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, _ = _emit_address(
            context, builder, array, arguments[1], arguments[2], vector_type.instance_type.lane_count
        )
        return _emit_conversion(
            builder, builder.load(address, align=1), context.get_value_type(signature.return_type)
        )

    return vector_type.instance_type(vector_type, array, types.int64), generate_code


@intrinsic
def store_vector(_: Any, array: Any, index: Any, x: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, stored = _emit_address(context, builder, array, arguments[0], arguments[1], x.lane_count)
        builder.store(_emit_conversion(builder, arguments[2], stored), address, align=1)

    return types.void(array, types.int64, x), generate_code


@intrinsic
def compute_nonzero_mask(_: Any, x: Any) -> Any:
    """Return a mask with one bit per lane of `x`, set if the lane is nonzero."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask = builder.icmp_signed("!=", arguments[0], arguments[0].type(None))
        return builder.zext(builder.bitcast(mask, llvm.IntType(x.lane_count)), llvm.IntType(64))

    return types.int64(x), generate_code


@intrinsic
def sum_lanes(_: Any, x: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = arguments[0].type.element
        function_type, name = (
            llvm.FunctionType(element, [arguments[0].type]),
            f"llvm.vector.reduce.add.v{x.lane_count}{element}",
        )
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)

    return x.element(x), generate_code


@intrinsic
def count_ones(_: Any, mask: Any) -> Any:
    return mask(mask), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def select_lanes(_: Any, condition: Any, x: Any, y: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = arguments[0].type
        is_selected = builder.icmp_signed("!=", arguments[0], vector_type(None))
        return builder.select(
            is_selected, *(_emit_conversion(builder, choice, vector_type) for choice in arguments[1:])
        )

    return condition(condition, x, y), generate_code


def _define_operator(function: Any, emit_operation: Callable[[Any, Any, Any], Any]) -> None:
    @extending.type_callable(function)
    def infer_type(_: Any) -> Any:
        return lambda x, y: x if isinstance(x, Vector) and (y == x or isinstance(y, types.Integer)) else None

    @extending.lower_builtin(function, Vector, Vector)
    @extending.lower_builtin(function, Vector, types.Integer)
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_operation(
            builder, arguments[0], _emit_conversion(builder, arguments[1], arguments[0].type)
        )


def _build_comparison(predicate: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, x, y: builder.zext(builder.icmp_signed(predicate, x, y), x.type)


for _function, _emit in {
    operator.add: llvm.IRBuilder.add,
    operator.iadd: llvm.IRBuilder.add,
    operator.sub: llvm.IRBuilder.sub,
    operator.isub: llvm.IRBuilder.sub,
    operator.mul: llvm.IRBuilder.mul,
    operator.lshift: llvm.IRBuilder.shl,
    operator.rshift: llvm.IRBuilder.ashr,
    operator.ge: _build_comparison(">="),
    operator.gt: _build_comparison(">"),
    operator.lt: _build_comparison("<"),
    operator.ne: _build_comparison("!="),
    min: lambda builder, x, y: builder.select(builder.icmp_signed("<", x, y), x, y),
    max: lambda builder, x, y: builder.select(builder.icmp_signed(">", x, y), x, y),
}.items():
    _define_operator(_function, _emit)
