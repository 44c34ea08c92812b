"""Numba kernels for the bounded Levenberg-Marquardt descent of one spectrum's Lorentzian fit.

They work in place on these arrays, with n parameters:
    p: (n,) parameters, ordered as in `line_fitting`.
    data: (3, offset) the weighted spectrum, its weights (0 if not measured), and the residual in double precision.
    prior: (2, n) the mean of each parameter's Gaussian prior, and its weight in the cost; 0 without a prior.
    jacobian: (n + 1, offset) float32 columns of the Jacobian J, and last the residual r.
    normal: (n + 1, n + 1) the lower triangle of J'J, with J'r as its last row.
    free: Indices of the `free_count` parameters that are not held at a bound.
    factor: (n, n) the Cholesky factor for the free parameters, with its diagonal inverted.
"""

import numpy as np

from spinscout.compute.kernels import compile_kernel, inline_kernel
from spinscout.core.image import FloatArray, IntArray

FINE_TOLERANCE = 1e-8  # relative change of the cost
_MAX_ITERATIONS = 200
_BOUND_TOLERANCE = 1e-9  # of a parameter's range
_MIN_RELATIVE_PIVOT = 1e-7  # the rounding error of float32 products
_DAMPING_DECREASE = 0.3  # after an accepted step
_DAMPING_INCREASE = 6.0  # after a rejected step
_MIN_REJECTED_DAMPING = 1e-3
_MAX_MIXING_IMPROVEMENT = 0.01  # of the cost; Anderson mixing starts once steps gain less
_MIN_MIXING = -5  # limits the extrapolation to six times the step

Triple = tuple[int, int, int]


@inline_kernel
def _evaluate_model(
    p: FloatArray, offsets: FloatArray, data: FloatArray, prior: FloatArray, jacobian: FloatArray
) -> float:
    """Fill `jacobian`, except for the baseline's constant row, and return the cost."""
    n = len(p)
    for i in range(len(offsets)):
        data[2, i] = data[0, i] - data[1, i] * p[0]
    for line in range(1, n, 3):
        amplitude = p[line]
        inverse_half_width = 2.0 / p[line + 1]
        centre = p[line + 2]
        for i in range(len(offsets)):
            u = (offsets[i] - centre) * inverse_half_width
            profile = 1.0 / (1.0 + u * u)
            shape = data[1, i] * profile
            slope = amplitude * shape * profile * u * inverse_half_width
            data[2, i] += amplitude * shape
            jacobian[line, i] = -shape
            jacobian[line + 1, i] = -slope * u
            jacobian[line + 2, i] = -2.0 * slope
    cost = 0.0
    for i in range(len(offsets)):
        jacobian[n, i] = data[2, i]
        cost += data[2, i] * data[2, i]
    for a in range(n):
        cost += prior[1, a] * (p[a] - prior[0, a]) ** 2
    return cost


@inline_kernel
def multiply_block(left: FloatArray, a: Triple, right: FloatArray, b: Triple, out: FloatArray) -> None:
    """Write the nine dot products of rows `a` of `left` and rows `b` of `right`, loading each row only once."""
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = np.float32(0)
    for i in range(left.shape[1]):
        u0, u1, u2 = left[a[0], i], left[a[1], i], left[a[2], i]
        v0, v1, v2 = right[b[0], i], right[b[1], i], right[b[2], i]
        s00, s01, s02 = s00 + u0 * v0, s01 + u0 * v1, s02 + u0 * v2
        s10, s11, s12 = s10 + u1 * v0, s11 + u1 * v1, s12 + u1 * v2
        s20, s21, s22 = s20 + u2 * v0, s21 + u2 * v1, s22 + u2 * v2
    out[a[0], b[0]], out[a[0], b[1]], out[a[0], b[2]] = s00, s01, s02
    out[a[1], b[0]], out[a[1], b[1]], out[a[1], b[2]] = s10, s11, s12
    out[a[2], b[0]], out[a[2], b[1]], out[a[2], b[2]] = s20, s21, s22


@inline_kernel
def get_block_rows(first: int, n: int) -> Triple:
    """Return the rows of the line that starts at `first`; after the last line, the residual's and the baseline's."""
    return (first, first + 1, first + 2) if first < n else (n, 0, 0)


@compile_kernel
def _compute_normal_equations(p: FloatArray, prior: FloatArray, jacobian: FloatArray, normal: FloatArray) -> None:
    n = len(jacobian) - 1
    for a in range(1, n + 1, 3):
        for b in range(1, a + 1, 3):
            multiply_block(jacobian, get_block_rows(a, n), jacobian, get_block_rows(b, n), normal)
    for a in range(1, n):
        normal[a, 0] = normal[0, a]
    for a in range(n):
        normal[a, a] += prior[1, a]
        normal[n, a] += prior[1, a] * (prior[0, a] - p[a])


@compile_kernel
def factorize_cholesky(
    normal: FloatArray, free: IntArray, free_count: int, damping: FloatArray, factor: FloatArray
) -> None:
    """Fill `factor` for the free parameters' normal matrix plus the diagonal `damping`."""
    for b in range(np.uint64(free_count)):  # unsigned indices avoid numba's check for negative ones
        column = np.uint64(free[b])
        total = normal[column, column] + damping[column]
        for c in range(b):
            total -= factor[b, c] * factor[b, c]
        inverse = 1.0 / np.sqrt(max(total, _MIN_RELATIVE_PIVOT * normal[column, column] + 1e-30))
        factor[b, b] = inverse
        for a in range(b + np.uint64(1), np.uint64(free_count)):
            total = normal[np.uint64(free[a]), column]
            for c in range(b):
                total -= factor[a, c] * factor[b, c]
            factor[a, b] = total * inverse


@inline_kernel
def substitute_forward(factor: FloatArray, free_count: int, vector: FloatArray) -> None:
    """Solve L x = `vector` in place."""
    for a in range(free_count):
        total = vector[a]
        for b in range(a):
            total -= factor[a, b] * vector[b]
        vector[a] = total * factor[a, a]


@inline_kernel
def substitute_backward(factor: FloatArray, free_count: int, vector: FloatArray) -> None:
    """Solve L' x = `vector` in place."""
    for a in range(free_count - 1, -1, -1):
        vector[a] *= factor[a, a]
        for b in range(a):
            vector[b] -= factor[a, b] * vector[a]


@compile_kernel
def minimize_cost(
    p: FloatArray,
    offsets: FloatArray,
    data: FloatArray,
    prior: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    damping_scale: float,
    tolerance: float,
    jacobian: FloatArray,
    normal: FloatArray,
) -> float:
    """Move `p` to the nearest local minimum and return its cost; `jacobian` and `normal` then describe that point."""
    n = len(p)
    factor = np.empty((n, n))
    free = np.empty(n, np.int64)
    step, trial, damping = np.empty((3, n))
    previous = np.zeros((3, n))  # the previous parameters, step and J'r
    use_mixing = False
    improvement = 0.0
    cost = _evaluate_model(p, offsets, data, prior, jacobian)
    _compute_normal_equations(p, prior, jacobian, normal)
    for _ in range(_MAX_ITERATIONS):
        free_count = 0
        for a in range(n):
            # Damping grows near the bound that a parameter approaches (Coleman and Li 1996), so that no line reaches
            # zero amplitude, where its width and centre have no gradient, before the others have converged.
            bound_distance = upper[a] - p[a] if normal[n, a] > 0 else p[a] - lower[a]
            span = upper[a] - lower[a]
            if bound_distance > _BOUND_TOLERANCE * span:
                damping[a] = damping_scale * (cost / (span * span) + abs(normal[n, a]) / bound_distance)
                free[free_count] = a
                step[free_count] = normal[n, a]
                free_count += 1
            trial[a] = 0.0
        factorize_cholesky(normal, free, free_count, damping, factor)
        substitute_forward(factor, free_count, step)
        substitute_backward(factor, free_count, step)
        for k in range(free_count):
            trial[free[k]] = step[k]
        # With a large residual, convergence is only linear; Anderson mixing extrapolates the steps to their limit.
        numerator = 0.0
        denominator = 1e-300
        for a in range(n if use_mixing else 0):
            gradient_change = normal[n, a] - previous[2, a]
            numerator += gradient_change * trial[a]
            denominator += gradient_change * (trial[a] - previous[1, a])
        mixing = numerator / denominator if denominator > 0 and _MIN_MIXING < numerator / denominator < 1 else 0.0
        for a in range(n):
            mixed_step = trial[a] - mixing * (p[a] - previous[0, a] + trial[a] - previous[1, a]) * (trial[a] != 0)
            previous[0, a], previous[1, a], previous[2, a] = p[a], trial[a], normal[n, a]
            trial[a] = min(max(p[a] + mixed_step, lower[a]), upper[a])
        improvement = cost - _evaluate_model(trial, offsets, data, prior, jacobian)
        use_mixing = 0 < improvement < _MAX_MIXING_IMPROVEMENT * cost
        if improvement > 0:
            for a in range(n):
                p[a] = trial[a]
            cost = cost - improvement
            damping_scale = damping_scale * _DAMPING_DECREASE
            _compute_normal_equations(p, prior, jacobian, normal)
        elif not mixing:
            damping_scale = max(damping_scale * _DAMPING_INCREASE, _MIN_REJECTED_DAMPING)
        if abs(improvement) <= (tolerance if improvement > 0 else FINE_TOLERANCE) * cost + 1e-20:
            break
    return cost if improvement > 0 else _evaluate_model(p, offsets, data, prior, jacobian)
