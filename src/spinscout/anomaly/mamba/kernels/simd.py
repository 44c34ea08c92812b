"""A 16-lane float32 vector type for numba kernels whose loops are too short for automatic vectorisation.

LLVM maps the type to the processor's vector registers. A scalar operand is broadcast to all lanes. Bounds are not
checked: the length of a row that is loaded or stored must be a multiple of `LANE_COUNT`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANE_COUNT = 16
LOG2_E = 1.4426950408889634
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INTEGER_VECTOR = ir.VectorType(ir.IntType(32), LANE_COUNT)

# For functions that only kernels call: they are compiled and cached with the calling kernel.
compile_subroutine = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
_compile_inline = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: Any) -> None:
        super().__init__(manager, value_type, _FLOAT_VECTOR)


_VECTOR = _VectorType("lanes")


def _create_code_generator(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Return a code generator for `operation(builder, *vectors)` that broadcasts scalar operands."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def broadcast_scalar(value: Any, value_type: Any) -> Any:
            number = context.cast(builder, value, value_type, types.float32)
            first = builder.insert_element(_FLOAT_VECTOR(None), number, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, _INTEGER_VECTOR(None))

        pairs = zip(values, signature.args, strict=True)
        return operation(
            builder,
            *(value if value_type == _VECTOR else broadcast_scalar(value, value_type) for value, value_type in pairs),
        )

    return generate_code


def _register_operator(instruction: str, *operators: Any) -> None:
    # Only fused multiply-add is allowed, so operations keep their source order.
    generate_code = _create_code_generator(
        lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"])
    )
    for python_operator in operators:
        type_callable(python_operator)(
            lambda context: lambda left, right: _VECTOR if _VECTOR in (left, right) else None
        )
        for operand_types in (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType):
            lower_builtin(python_operator, *operand_types)(generate_code)


_register_operator("fadd", operator.add, operator.iadd)
_register_operator("fsub", operator.sub)
_register_operator("fmul", operator.mul)
_register_operator("fdiv", operator.truediv)


def _get_element_pointer(context: Any, builder: Any, signature: Any, values: Any, value_type: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    index = [context.cast(builder, values[axis], signature.args[axis], types.intp) for axis in (1, 2)]
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, signature.args[0], array, index), value_type.as_pointer()
    )


@intrinsic
def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """Load array[row, column : column + LANE_COUNT]."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_element_pointer(context, builder, signature, values, _FLOAT_VECTOR), align=4)

    return _VECTOR(array, row, column), generate_code


@intrinsic
def load_scalar(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """Load array[row, column] without numba's check for negative indices."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_element_pointer(context, builder, signature, values, ir.FloatType()))

    return types.float32(array, row, column), generate_code


@intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """Store `value` in array[row, column : column + LANE_COUNT]."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _get_element_pointer(context, builder, signature, values, _FLOAT_VECTOR), align=4)

    return types.none(array, row, column, _VECTOR), generate_code


@intrinsic
def accumulate(typing: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """Add `value` to array[row, column : column + LANE_COUNT]."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _get_element_pointer(context, builder, signature, values, _FLOAT_VECTOR)
        builder.store(builder.fadd(builder.load(address, align=4), values[3], flags=["contract"]), address, align=4)

    return types.none(array, row, column, _VECTOR), generate_code


@intrinsic
def create_zeros(typing: Any) -> Any:
    """Return a vector of zeros."""
    return _VECTOR(), _create_code_generator(lambda builder: _FLOAT_VECTOR(None))


@intrinsic
def sum_lanes(typing: Any, value: Any) -> Any:
    """Return the sum of the lanes of `value`."""

    def add_halves(builder: Any, vector: Any) -> Any:
        for half in (8, 4, 2, 1):
            upper = builder.shuffle_vector(vector, vector, _INTEGER_VECTOR([lane ^ half for lane in range(LANE_COUNT)]))
            vector = builder.fadd(vector, upper, flags=["contract"])
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(_VECTOR), _create_code_generator(add_halves)


@intrinsic
def _clip_lanes(typing: Any, value: Any, low: Any, high: Any) -> Any:
    def clip(builder: Any, vector: Any, low: Any, high: Any) -> Any:  # NaN stays NaN
        vector = builder.select(builder.fcmp_ordered(">", low, vector), low, vector)
        return builder.select(builder.fcmp_ordered("<", high, vector), high, vector)

    return _VECTOR(_VECTOR, low, high), _create_code_generator(clip)


@intrinsic
def _shift_into_exponent(typing: Any, value: Any) -> Any:
    def shift(builder: Any, vector: Any) -> Any:
        return builder.bitcast(
            builder.shl(builder.bitcast(vector, _INTEGER_VECTOR), _INTEGER_VECTOR([23] * LANE_COUNT)), _FLOAT_VECTOR
        )

    return _VECTOR(_VECTOR), _create_code_generator(shift)


_ROUNDING_OFFSET = 1.5 * 2**23 + 127  # adding it puts round(x) + the exponent bias in the low mantissa bits


@_compile_inline
def exp2(x: Any) -> Any:
    """Compute 2 ** x to a relative error of 2e-7, with `x` clipped to [-58, 58] to avoid slow denormals."""
    x = _clip_lanes(x, -58, 58)
    rounded = x + _ROUNDING_OFFSET
    r = x - (rounded - _ROUNDING_OFFSET)
    square = r * r  # Estrin's scheme shortens the dependency chain
    series = 1 + r * 0.69314718 + square * (0.24022107 + r * 0.055503272 + square * (0.0096760362 + r * 0.0013400432))
    return series * _shift_into_exponent(rounded)


@_compile_inline
def sigmoid(x: Any) -> Any:
    """Compute 1 / (1 + exp(-x))."""
    return 1 / (1 + exp2(-LOG2_E * x))


@_compile_inline
def softplus(x: Any) -> Any:
    """Compute max(x, 0) + log(1 + exp(-|x|)), with the logarithm from the series of artanh."""
    positive = _clip_lanes(x, 0, np.inf)
    decay = exp2(LOG2_E * (x - 2 * positive))
    s = decay / (2 + decay)
    q = s * s
    r = (s * s) * (s * s)
    return positive + s * (2 + q * (2 / 3) + r * (2 / 5 + q * (2 / 7) + r * (2 / 9 + q * (2 / 11) + r * (2 / 13))))
