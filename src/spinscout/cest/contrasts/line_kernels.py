"""Numba kernels for the restarts, priors and covariances of Lorentzian fits.

`line_solver` describes the work arrays. Numba invalidates its cache per file, so touch this file after editing it.
"""

import numpy as np

from spinscout.cest.contrasts.line_solver import (
    FINE_TOLERANCE,
    factorize_cholesky,
    get_block_rows,
    minimize_cost,
    multiply_block,
    substitute_backward,
    substitute_forward,
)
from spinscout.compute.kernels import compile_kernel, inline_kernel
from spinscout.core.image import FloatArray, IntArray

RESTART_COUNT = 12  # alternative shapes per line; a multiple of 3, for `multiply_block`
_COARSE_TOLERANCE = 1e-3  # relative change of the cost; sufficient to rank two minima
_MAX_RESTART_ROUNDS = 3
_MAX_NOISE_UPDATES = 16  # alternations between the fit and the noise variance that scales its priors
_NOISE_VARIANCE_TOLERANCE = 0.2  # relative; a smaller change barely moves the fit
_INITIAL_NOISE_VARIANCE = 1e-4  # 1% of S0, squared
_PRIOR_TOLERANCE = 1e-5  # relative change of the cost; far below one standard error
_MAX_PREDICTED_COST_RATIO = 1.02  # a restart is run if its predicted cost is below this multiple of the current one
_NEW_MINIMUM_COST_RATIO = 0.995  # a restart that reaches it causes all lines to be tried again
INTERIOR_TOLERANCE = 1e-6  # of a parameter's range; a parameter nearer to a bound is at that bound
# Initial damping scales, which decrease as the start gets closer to a minimum.
_INITIAL_DAMPING = 1.0
_RESTART_DAMPING = 0.1
_FINAL_DAMPING = 0.01
_PREDICTION_DAMPING = 0.03
_COVARIANCE_DAMPING = 1e-6  # just above float32 rounding, so that the errors of degenerate lines stay finite
# A restart within these limits of the current shape would converge to the same minimum.
_MIN_SIMILAR_WIDTH_RATIO = 0.6
_MAX_SIMILAR_WIDTH_RATIO = 1.67
_MAX_SIMILAR_CENTRE_SHIFT = 0.4  # of the restart's width
_SWAPPED_AMPLITUDE_FRACTION = 0.6  # of a wide line, which a swap transfers to its neighbour


@inline_kernel
def _is_interior(p: FloatArray, lower: FloatArray, upper: FloatArray, a: int) -> bool:
    return bool(min(p[a] - lower[a], upper[a] - p[a]) > INTERIOR_TOLERANCE * (upper[a] - lower[a]))


@inline_kernel
def _list_free_parameters(p: FloatArray, lower: FloatArray, upper: FloatArray, excluded: int, free: IntArray) -> int:
    """Fill `free` with the parameters inside their bounds, except the three from `excluded`; return their count."""
    free_count = 0
    for a in range(len(p)):
        if _is_interior(p, lower, upper, a) and not excluded <= a < excluded + 3:
            free[free_count] = a
            free_count += 1
    return free_count


@compile_kernel
def _propose_restart(
    p: FloatArray,
    cost: float,
    lower: FloatArray,
    upper: FloatArray,
    restarts: FloatArray,
    shapes: FloatArray,
    jacobian: FloatArray,
    normal: FloatArray,
    trial: FloatArray,
) -> float:
    """Write one line's best restart to `trial`, and return its cost as predicted with the other lines linearised."""
    n = len(p)
    line = int(restarts[0, 0])
    factor = np.empty((n, n))
    free = np.empty(n, np.int64)
    projected_residual, column, damping = np.empty((3, n))
    free_count = _list_free_parameters(p, lower, upper, line, free)
    overlaps = np.empty((RESTART_COUNT, n + 1))
    for k in range(free_count):
        a = free[k]
        damping[a] = _PREDICTION_DAMPING * cost / (upper[a] - lower[a]) ** 2
        projected_residual[k] = normal[n, a] + p[line] * normal[max(a, line), min(a, line)]
    factorize_cholesky(normal, free, free_count, damping, factor)
    substitute_forward(factor, free_count, projected_residual)
    cost_without_line = cost + p[line] * (2 * normal[n, line] + p[line] * normal[line, line])
    for k in range(free_count):
        cost_without_line -= projected_residual[k] ** 2
    for restart in range(0, RESTART_COUNT, 3):
        for b in range(1, n + 1, 3):
            multiply_block(shapes, (restart, restart + 1, restart + 2), jacobian, get_block_rows(b, n), overlaps)
    best_cost = np.inf
    for restart in range(RESTART_COUNT):
        width, centre = restarts[restart, 2], restarts[restart, 3]
        is_similar = (
            _MIN_SIMILAR_WIDTH_RATIO < width / p[line + 1] < _MAX_SIMILAR_WIDTH_RATIO
            and abs(centre - p[line + 2]) < _MAX_SIMILAR_CENTRE_SHIFT * width
        )
        if is_similar and p[line] > lower[line]:
            continue
        for k in range(free_count):
            column[k] = -overlaps[restart, free[k]]
        substitute_forward(factor, free_count, column)
        shape_energy = np.float32(0)
        for i in range(jacobian.shape[1]):
            shape_energy += jacobian[0, i] * shapes[restart, i] * shapes[restart, i]
        correlation = -overlaps[restart, n] - p[line] * overlaps[restart, line]
        squared_norm = shape_energy + 1e-9
        for k in range(free_count):
            correlation = correlation - column[k] * projected_residual[k]
            squared_norm = squared_norm - column[k] ** 2
        amplitude = min(correlation / squared_norm, upper[line])
        predicted_cost = cost_without_line - amplitude * (2 * correlation - amplitude * squared_norm)
        if amplitude > lower[line] and predicted_cost < best_cost:
            best_cost = predicted_cost
            for k in range(free_count):
                column[k] = projected_residual[k] - amplitude * column[k]
            substitute_backward(factor, free_count, column)
            for a in range(n):
                trial[a] = p[a]
            trial[line], trial[line + 1], trial[line + 2] = amplitude, width, centre
            for k in range(free_count):
                a = free[k]
                trial[a] = min(max(p[a] + column[k], lower[a]), upper[a])
    return best_cost


@compile_kernel
def _propose_swap(p: FloatArray, restarts: FloatArray, lower: FloatArray, upper: FloatArray, trial: FloatArray) -> bool:
    """Write to `trial` a narrow first restart line and a wide neighbour; return whether that applies.

    A wide line may have absorbed the signal of its neighbour.
    """
    line = int(restarts[0, 0])
    if not p[line + 1] > upper[line + 1] / 2:
        return False
    for restart in range(RESTART_COUNT, len(restarts), RESTART_COUNT):
        neighbour = int(restarts[restart, 0])
        max_width = upper[neighbour + 1]
        if abs(p[neighbour + 2] - p[line + 2]) < max_width / 2 and p[neighbour + 1] < max_width:
            for a in range(len(p)):
                trial[a] = p[a]
            trial[line] = max((1 - _SWAPPED_AMPLITUDE_FRACTION) * p[line], lower[line])
            trial[line + 1] = lower[line + 1]
            trial[neighbour] = min(p[neighbour] + _SWAPPED_AMPLITUDE_FRACTION * p[line], upper[neighbour])
            trial[neighbour + 1] = max_width
            return True
    return False


@compile_kernel
def _compute_unit_errors(
    p: FloatArray, lower: FloatArray, upper: FloatArray, normal: FloatArray, probes: FloatArray, errors: FloatArray
) -> None:
    """Write to `errors` the standard errors, for noise of SD 1, of the parameters and then of the probes.

    A row of `probes` is an offset, then 1 for each line that is summed there with the baseline. An amplitude at a
    bound is still uncertain, so it counts as free. Any other parameter at a bound counts as fixed, and has no error.
    """
    n = len(p)
    factor = np.empty((n, n))
    free = np.empty(n, np.int64)
    column, damping, gradient = np.empty((3, n))
    free_count = 0
    for a in range(n):
        damping[a] = _COVARIANCE_DAMPING * normal[a, a] + 1e-12
        if _is_interior(p, lower, upper, a) or (a % 3 == 1 and lower[a] < upper[a]):
            free[free_count] = a
            free_count += 1
    factorize_cholesky(normal, free, free_count, damping, factor)
    for k in range(free_count):
        variance = 0.0
        for j in range(k, free_count):  # forward substitution of a unit vector, whose first k results are 0
            total = 1.0 if j == k else 0.0
            for b in range(k, j):
                total -= factor[j, b] * column[b]
            column[j] = total * factor[j, j]
            variance += column[j] ** 2
        errors[free[k]] = np.sqrt(variance)
    for probe in range(len(probes)):
        gradient[0] = 1.0
        for line in range(1, n, 3):
            u = 2.0 * (probes[probe, 0] - p[line + 2]) / p[line + 1]
            shape = probes[probe, 1 + line // 3] / (1.0 + u * u)
            slope = 2.0 * p[line] * shape * shape * u / p[line + 1]
            gradient[line], gradient[line + 1], gradient[line + 2] = -shape, -slope * u, -2.0 * slope
        for k in range(free_count):
            column[k] = gradient[free[k]]
        substitute_forward(factor, free_count, column)
        variance = 0.0
        for k in range(free_count):
            variance += column[k] ** 2
        errors[n + probe] = np.sqrt(variance)


@inline_kernel
def _load_spectrum(values: FloatArray, weights: FloatArray, data: FloatArray, jacobian: FloatArray) -> int:
    """Fill `data` and the baseline's row of `jacobian` from one spectrum; return the number of its samples."""
    sample_count = 0
    for i in range(len(values)):
        is_measured = np.isfinite(values[i])
        data[0, i] = weights[i] * values[i] if is_measured else 0.0
        data[1, i] = jacobian[0, i] = weights[i] * is_measured
        sample_count += is_measured
    return sample_count


@compile_kernel
def fit_rows(
    start_row: int,
    stop_row: int,
    values: FloatArray,
    offsets: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    probes: FloatArray,
    restarts: FloatArray,
    shapes: FloatArray,
    parameters: FloatArray,
    errors: FloatArray,
    costs: FloatArray,
) -> None:
    """Fit a range of rows of `values`, from the initial `parameters`, into `parameters`, `errors` and `costs`.

    `restarts` has RESTART_COUNT rows per restart line, and `shapes` their unit-amplitude profiles at `offsets`.
    """
    n = len(lower)
    line_count = len(restarts) // RESTART_COUNT
    data = np.zeros((3, len(offsets)))
    weights = np.ones(len(offsets))
    prior = np.zeros((2, n))
    trial = np.empty(n)
    jacobian = np.zeros((n + 1, len(offsets)), np.float32)
    trial_jacobian = np.zeros((n + 1, len(offsets)), np.float32)
    normal = np.empty((n + 1, n + 1))
    trial_normal = np.empty((n + 1, n + 1))
    unknown_count = 0
    for a in range(n):
        unknown_count += lower[a] < upper[a]
    for voxel in range(start_row, stop_row):
        p = parameters[voxel]
        if _load_spectrum(values[voxel], weights, data, jacobian) <= unknown_count:
            continue
        for i in range(len(offsets)):
            trial_jacobian[0, i] = jacobian[0, i]
        cost = minimize_cost(
            p, offsets, data, prior, lower, upper, _INITIAL_DAMPING, _COARSE_TOLERANCE, jacobian, normal
        )
        untried_count = line_count
        for attempt in range(_MAX_RESTART_ROUNDS * line_count):
            if not untried_count:
                break
            untried_count -= 1
            line = attempt % line_count
            rows = slice(line * RESTART_COUNT, (line + 1) * RESTART_COUNT)
            prediction = _propose_restart(p, cost, lower, upper, restarts[rows], shapes[rows], jacobian, normal, trial)
            is_promising = prediction < _MAX_PREDICTED_COST_RATIO * cost
            if not is_promising and not (line == 0 and _propose_swap(p, restarts, lower, upper, trial)):
                continue
            trial_cost = minimize_cost(
                trial,
                offsets,
                data,
                prior,
                lower,
                upper,
                _RESTART_DAMPING,
                _COARSE_TOLERANCE,
                trial_jacobian,
                trial_normal,
            )
            if trial_cost < cost:
                if trial_cost < _NEW_MINIMUM_COST_RATIO * cost:
                    untried_count = line_count
                for a in range(n):
                    p[a] = trial[a]
                cost = trial_cost
                jacobian, trial_jacobian = trial_jacobian, jacobian
                normal, trial_normal = trial_normal, normal
        costs[voxel] = minimize_cost(
            p, offsets, data, prior, lower, upper, _FINAL_DAMPING, FINE_TOLERANCE, jacobian, normal
        )
        _compute_unit_errors(p, lower, upper, normal, probes, errors[voxel])


@compile_kernel
def fit_rows_with_prior(
    start_row: int,
    stop_row: int,
    values: FloatArray,
    offsets: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    probes: FloatArray,
    weights: FloatArray,
    means_and_precisions: FloatArray,
    unknown_count: float,
    noise_variances: FloatArray,
    parameters: FloatArray,
    errors: FloatArray,
    costs: FloatArray,
) -> None:
    """Find the posterior mode of a range of rows, like `fit_rows`, with (2, n) `means_and_precisions` of the priors.

    The priors are weighted by the voxel's entry in `noise_variances`. A NaN there is replaced by the estimate from the
    residual, so the priors vanish for a spectrum that the lines describe exactly. `unknown_count` is the number of
    parameters that the data, not the priors, determine.
    """
    n = len(lower)
    data = np.zeros((3, len(offsets)))
    prior = means_and_precisions.copy()
    jacobian = np.zeros((n + 1, len(offsets)), np.float32)
    normal = np.empty((n + 1, n + 1))
    for voxel in range(start_row, stop_row):
        p = parameters[voxel]
        degrees_of_freedom = _load_spectrum(values[voxel], weights, data, jacobian) - unknown_count
        if degrees_of_freedom < 1 or np.isnan(p[0]):
            continue
        is_converged = np.isfinite(noise_variances[voxel])
        variance = noise_variances[voxel] if is_converged else _INITIAL_NOISE_VARIANCE
        damping = _FINAL_DAMPING if is_converged else _INITIAL_DAMPING
        for update in range(_MAX_NOISE_UPDATES + 1):
            is_final = is_converged or update == _MAX_NOISE_UPDATES
            for a in range(n):
                prior[1, a] = variance * means_and_precisions[1, a]
            tolerance = _PRIOR_TOLERANCE if is_final else _COARSE_TOLERANCE
            minimize_cost(p, offsets, data, prior, lower, upper, damping, tolerance, jacobian, normal)
            cost = 0.0
            for i in range(len(offsets)):
                cost += data[2, i] * data[2, i]
            costs[voxel] = cost
            if is_final:
                break
            is_converged = abs(cost / degrees_of_freedom - variance) < _NOISE_VARIANCE_TOLERANCE * variance
            variance = cost / degrees_of_freedom
            damping = _FINAL_DAMPING
        noise_variances[voxel] = variance
        _compute_unit_errors(p, lower, upper, normal, probes, errors[voxel])
