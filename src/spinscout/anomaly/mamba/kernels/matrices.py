"""Small matrix operations for kernels, where the overhead of a BLAS call would exceed the work."""

import numpy as np

from spinscout.anomaly.mamba.kernels.simd import LANE_COUNT, compile_subroutine, create_zeros, load, load_scalar, store
from spinscout.core.image import FloatArray


@compile_subroutine
def allocate_matrix(row_count: int, column_count: int) -> FloatArray:
    """Return zeros whose rows are padded to a multiple of `LANE_COUNT` and aligned to cache lines."""
    column_count = -(-column_count // LANE_COUNT) * LANE_COUNT
    buffer = np.zeros(row_count * column_count + LANE_COUNT, np.float32)
    start = -np.intp(buffer.ctypes.data) % 64 // 4
    return buffer[start : start + row_count * column_count].reshape(row_count, column_count)


@compile_subroutine
def clear_matrix(array: FloatArray) -> None:
    """Set all elements of `array` to zero."""
    for row in range(array.shape[0]):
        for column in range(0, array.shape[1], LANE_COUNT):
            store(array, row, column, create_zeros())


@compile_subroutine
def transpose_matrix(array: FloatArray) -> FloatArray:
    """Return a padded, aligned copy of the transpose of `array`."""
    result = allocate_matrix(array.shape[1], array.shape[0])
    for row in range(array.shape[0]):
        for column in range(array.shape[1]):
            result[column, row] = load_scalar(array, row, column)
    return result


@compile_subroutine
def add_product(result: FloatArray, left: FloatArray, right: FloatArray) -> None:
    """Compute result += left @ right over the columns common to `result` and `right`. `left` may be a strided view."""
    last_row = len(result) - 1
    column_count = min(result.shape[1], right.shape[1])
    for i in range(0, last_row + 1, 4):
        # Indices past the end repeat the last row.
        j = min(i + 1, last_row)
        k = min(i + 2, last_row)
        m = min(i + 3, last_row)
        for column in range(0, column_count, LANE_COUNT):
            sum_i = load(result, i, column)
            sum_j = load(result, j, column)
            sum_k = load(result, k, column)
            sum_m = load(result, m, column)
            for inner in range(len(right)):
                row = load(right, inner, column)
                sum_i += load_scalar(left, i, inner) * row
                sum_j += load_scalar(left, j, inner) * row
                sum_k += load_scalar(left, k, inner) * row
                sum_m += load_scalar(left, m, inner) * row
            store(result, i, column, sum_i)
            store(result, j, column, sum_j)
            store(result, k, column, sum_k)
            store(result, m, column, sum_m)
