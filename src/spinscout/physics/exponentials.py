"""Ordered products of the exponentials of many small matrices."""

import numpy as np
import torch
from torch import Tensor

from spinscout.compute.kernels import compile_kernel

_LANE_COUNT = 32  # matrices that the kernel processes together, in SIMD lanes
# Scaling and squaring: at this norm, the Taylor series' truncation error is 3e-13.
_TAYLOR_DEGREE = 6
_MAX_SCALED_NORM = 0.055
_MAX_SQUARING_COUNT = 60  # bounds the loop for an infinite norm


def multiply_exponentials(exponents: Tensor, weights: np.ndarray, *, use_kernel: bool) -> Tensor:
    """Return the product of weighted sums of matrix exponentials, with the first segment rightmost.

    Args:
        exponents: (node, ..., n, n) matrices.
        weights: (segment, node) the weight of each node's exponential in each factor.
        use_kernel: Whether to run the numba kernel, which needs CPU tensors, instead of tensor operations.
    """
    if not use_kernel:
        exponentials = torch.linalg.matrix_exp(exponents)
        factors = (torch.tensordot(row, exponentials, 1) for row in exponents.new_tensor(weights))
        product = next(factors)
        for factor in factors:
            product = factor @ product
        return product
    size = exponents.shape[-1]
    product = exponents.new_empty(exponents.shape[1:])
    _multiply_exponentials_kernel(
        exponents.reshape(len(exponents), -1, size * size).contiguous().numpy(),
        np.ascontiguousarray(weights),
        tuple(range(size)),
        product.view(-1, size * size).numpy(),
    )
    return product


@compile_kernel
def _multiply_lanes(left: np.ndarray, right: np.ndarray, indices: tuple[int, ...], product: np.ndarray) -> None:
    """Multiply matrices that are stored flat as (row, column, lane)."""
    size = len(indices)
    for row in range(size):
        for column in range(size):
            for lane in range(_LANE_COUNT):
                total = 0.0
                for inner in range(size):
                    left_index = np.uint64((row * size + inner) * _LANE_COUNT + lane)
                    total += left[left_index] * right[np.uint64((inner * size + column) * _LANE_COUNT + lane)]
                product[np.uint64((row * size + column) * _LANE_COUNT + lane)] = total


@compile_kernel
def _exponentiate_lanes(exponent: np.ndarray, indices: tuple[int, ...], result: np.ndarray) -> None:
    """Write the exponentials of (row, column, lane) `exponent`, which is overwritten, to `result`."""
    size = len(indices)
    norm = 0.0
    for row in range(size):
        for lane in range(_LANE_COUNT):
            row_sum = 0.0
            for column in range(size):
                row_sum += abs(exponent[(row * size + column) * _LANE_COUNT + lane])
            norm = max(norm, row_sum)
    squaring_count = 0
    while norm > _MAX_SCALED_NORM * 2.0**squaring_count and squaring_count < _MAX_SQUARING_COUNT:
        squaring_count += 1
    exponent *= 0.5**squaring_count
    # The series and the squarings omit the identity, in whose rounding error the slow rates would be lost.
    scratch = np.empty_like(result)
    for index in range(len(result)):
        result[index] = exponent[index] / _TAYLOR_DEGREE
    for order in range(_TAYLOR_DEGREE - 1, 0, -1):
        _multiply_lanes(exponent, result, indices, scratch)
        for index in range(len(result)):
            result[index] = (exponent[index] + scratch[index]) / order
    for _ in range(squaring_count):
        _multiply_lanes(result, result, indices, scratch)
        for index in range(len(result)):
            result[index] = 2 * result[index] + scratch[index]
    for row in range(size):
        for lane in range(_LANE_COUNT):
            result[row * (size + 1) * _LANE_COUNT + lane] += 1


@compile_kernel
def _multiply_exponentials_kernel(
    exponents: np.ndarray, weights: np.ndarray, indices: tuple[int, ...], products: np.ndarray
) -> None:
    """Fill (matrix, n * n) `products`. The length of `indices`, n, is part of its type, so the products unroll."""
    node_count, matrix_count, element_count = exponents.shape
    exponentials = np.empty((node_count, element_count * _LANE_COUNT))
    factor = np.empty(element_count * _LANE_COUNT)
    product = np.empty_like(factor)
    scratch = np.empty_like(factor)
    for start in range(0, matrix_count, _LANE_COUNT):
        for node in range(node_count):
            for lane in range(_LANE_COUNT):
                for element in range(element_count):
                    factor[element * _LANE_COUNT + lane] = exponents[node, min(start + lane, matrix_count - 1), element]
            _exponentiate_lanes(factor, indices, exponentials[node])
        for segment in range(len(weights)):
            factor[:] = 0
            for node in range(node_count):
                weight = weights[segment, node]
                exponential = exponentials[node]
                for index in range(len(factor)):
                    factor[index] += weight * exponential[index]
            if segment:
                _multiply_lanes(factor, product, indices, scratch)
                product, scratch = scratch, product
            else:
                product, factor = factor, product
        for lane in range(min(_LANE_COUNT, matrix_count - start)):
            for element in range(element_count):
                products[start + lane, element] = product[element * _LANE_COUNT + lane]
