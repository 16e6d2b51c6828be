"""Numba intrinsics on 16 floats at a time. LLVM's auto-vectoriser is ineffective on loops this short.

Arrays are flat, and there are no bounds checks.
"""

from collections.abc import Sequence
from typing import Any

import numba
from llvmlite import ir as llvm
from numba import extending
from numba.core import cgutils, registry

LANES = 16
SCAN_LENGTH = 64  # inputs per `compute_non_zero_mask`
# Accumulators of `sum_products`. AVX2 has 16 registers of half the width, and the operands need three.
PIXEL_GROUP_SIZE = 8 if "+avx512f" in registry.cpu_target.target_context.codegen().magic_tuple()[2] else 6

intrinsic: Any = extending.intrinsic  # its declared type does not match how the result is called
_VECTOR = llvm.VectorType(llvm.FloatType(), LANES)


def _unwrap_arrays(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return `arguments` with each array replaced by its data pointer."""
    return [
        context.make_array(value_type)(context, builder, value).data
        if isinstance(value_type, numba.types.Array)
        else value
        for value_type, value in zip(signature.args, arguments, strict=True)
    ]


def _emit_address(builder: Any, data: Any, index: Any, value_type: Any = _VECTOR) -> Any:
    return builder.bitcast(builder.gep(data, [index]), value_type.as_pointer())


def _emit_multiply_add(builder: Any, total: Any, vector: Any, factor: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), factor, cgutils.int32_t(0))
    factors = builder.shuffle_vector(first, first, llvm.VectorType(cgutils.int32_t, LANES)(None))
    return builder.fadd(total, builder.fmul(vector, factors, flags=["contract"]), flags=["contract"])


@intrinsic
def add_scaled(_: Any, target: Any, offset: Any, source: Any, start: Any, factor: Any) -> Any:
    """Add `factor` times the vector at `source[start]` to the vector at `target[offset]`."""

    def generate_code(context: Any, builder: Any, *call: Any) -> None:
        target, offset, source, start, factor = _unwrap_arrays(context, builder, *call)
        sums = _emit_address(builder, target, offset)
        terms = builder.load(_emit_address(builder, source, start), align=4)
        builder.store(_emit_multiply_add(builder, builder.load(sums, align=4), terms, factor), sums, align=4)

    return numba.void(target, numba.int64, source, numba.int64, numba.float32), generate_code


@intrinsic
def copy_vector(_: Any, target: Any, offset: Any, source: Any, start: Any) -> Any:
    """Copy the vector at `source[start]` to `target[offset]`."""

    def generate_code(context: Any, builder: Any, *call: Any) -> None:
        target, offset, source, start = _unwrap_arrays(context, builder, *call)
        builder.store(
            builder.load(_emit_address(builder, source, start), align=4),
            _emit_address(builder, target, offset),
            align=4,
        )

    return numba.void(target, numba.int64, source, numba.int64), generate_code


@intrinsic
def compute_non_zero_mask(_: Any, values: Any, start: Any) -> Any:
    """Return one bit for each of `values[start : start + 64]`, set if it is non-zero."""

    def generate_code(context: Any, builder: Any, *call: Any) -> Any:
        value_type = llvm.VectorType(llvm.FloatType(), SCAN_LENGTH)
        values, start = _unwrap_arrays(context, builder, *call)
        chunk = builder.load(_emit_address(builder, values, start, value_type), align=4)
        return builder.bitcast(
            builder.fcmp_unordered("!=", chunk, value_type(None)), llvm.IntType(SCAN_LENGTH)
        )

    return numba.int64(values, numba.int64), generate_code


@intrinsic
def count_trailing_zeros(_: Any, mask: Any) -> Any:
    return mask(mask), lambda context, builder, signature, arguments: builder.cttz(
        arguments[0], cgutils.true_bit
    )


@intrinsic
def sum_products(
    _: Any,
    results: Any,
    offset: Any,
    values: Any,
    start: Any,
    pixel_group: Any,
    weights: Any,
    first: Any,
    bounds: Any,
) -> Any:
    """Accumulate one vector per pixel. `pixel_group` holds their offsets in `results`, then in `values`.

    `bounds` holds the row and column counts, and the row lengths of `values` and of `weights`.
    Each value scales one vector of `weights`; `first` and its row length are counted in vectors.
    """

    def generate_code(context: Any, builder: Any, *call: Any) -> None:
        results, offset, values, start, pixel_group, weights, first, bounds = _unwrap_arrays(
            context, builder, *call
        )
        (row_count, column_count, pitch, row_length) = cgutils.unpack_tuple(builder, bounds)
        index_type = start.type
        offsets = [
            builder.load(builder.gep(pixel_group, [index_type(n)])) for n in range(2 * PIXEL_GROUP_SIZE)
        ]
        totals = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(PIXEL_GROUP_SIZE)]
        with cgutils.for_range(builder, row_count) as row:
            line = builder.gep(values, [builder.add(start, builder.mul(row.index, pitch))])
            sources = [builder.gep(line, [pixel_offset]) for pixel_offset in offsets[PIXEL_GROUP_SIZE:]]
            with cgutils.for_range(builder, column_count) as column:
                weight_index = builder.add(
                    builder.add(first, builder.mul(row.index, row_length)), column.index
                )
                vector = builder.load(
                    _emit_address(builder, weights, builder.mul(weight_index, index_type(LANES))), align=4
                )
                for total, source in zip(totals, sources, strict=True):
                    builder.store(
                        _emit_multiply_add(
                            builder,
                            builder.load(total),
                            vector,
                            builder.load(builder.gep(source, [column.index])),
                        ),
                        total,
                    )
        for total, pixel_offset in zip(totals, offsets, strict=False):
            builder.store(
                builder.load(total),
                _emit_address(builder, results, builder.add(offset, pixel_offset)),
                align=4,
            )

    n = numba.int64
    return numba.void(results, n, values, n, pixel_group, weights, n, bounds), generate_code


@intrinsic
def prefetch_range(_: Any, values: Any, start: Any, stop: Any) -> Any:
    """Prefetch `values[start:stop]` into the cache. The range may lie outside the array."""

    def generate_code(context: Any, builder: Any, *call: Any) -> None:
        values, start, stop = _unwrap_arrays(context, builder, *call)
        hints = [cgutils.int32_t(n) for n in (0, 2, 1)]  # read access, L2 cache, data
        value_type = llvm.FunctionType(llvm.VoidType(), [values.type, *(hint.type for hint in hints)])
        function = cgutils.get_or_insert_function(builder.module, value_type, "llvm.prefetch.p0")
        with cgutils.for_range_slice(builder, start, stop, start.type(LANES)) as (index, _):
            builder.call(function, [builder.gep(values, [index]), *hints])

    return numba.void(values, numba.int64, numba.int64), generate_code


def define_linear_map(matrix: Sequence[Sequence[float]]) -> Any:
    """Return an intrinsic that multiplies vectors of `source` by the constant `matrix`, into `target`.

    Its arguments are `target` and `source`, each followed by its first index and its stride.
    """

    def apply_matrix(
        _: Any, target: Any, offset: Any, pitch: Any, source: Any, start: Any, stride: Any
    ) -> Any:
        def generate_code(context: Any, builder: Any, *call: Any) -> None:
            target, offset, pitch, source, start, stride = _unwrap_arrays(context, builder, *call)

            def emit_address(data: Any, first: Any, step: Any, index: int) -> Any:
                return _emit_address(builder, data, builder.add(first, builder.mul(step, step.type(index))))

            vectors = [
                builder.load(emit_address(source, start, stride, n), align=4) for n in range(len(matrix[0]))
            ]
            for index, row in enumerate(matrix):
                total = _VECTOR([-0.0] * LANES)
                for vector, factor in zip(vectors, row, strict=True):
                    if factor:
                        total = _emit_multiply_add(builder, total, vector, llvm.FloatType()(factor))
                builder.store(total, emit_address(target, offset, pitch, index), align=4)

        n = numba.int64
        return numba.void(target, n, n, source, n, n), generate_code

    return intrinsic(apply_matrix)
