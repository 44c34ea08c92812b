"""ADC, T1 and T2 maps. Each model is an amplitude times a curve with one rate, which is found by grid search."""

from collections.abc import Callable

import numpy as np

from spinscout.core.image import FloatArray, as_float32

_GRID_SIZE = 160  # logarithmically spaced rates; parabolic interpolation refines the best
_CHUNK_VOXELS = 16384  # bounds the memory of the (voxel, rate) product
_MIN_COSINE_SIMILARITY = 0.95  # between the signal and the best curve
_ADC_RANGE_MM2_S = (2e-5, 5e-3)
_R1_RANGE_PER_S = (0.1, 20)
_R2_RANGE_PER_S = (0.3, 300)
# Effective b-values vary with direction, so a new shell starts only after a gap above both limits.
_MIN_SHELL_GAP_S_MM2 = 20
_MIN_RELATIVE_SHELL_GAP = 0.1
_MIN_ECHOES_TO_DROP_FIRST = 6


def _fit_rate(
    signal: FloatArray, compute_curves: Callable[[FloatArray], FloatArray], rate_range: tuple[float, float]
) -> FloatArray:
    """Return the least-squares rate of (..., frame) `signal`; NaN outside `rate_range` or for a poor fit.

    The amplitude enters linearly, so one matrix product evaluates all voxels at all rates.
    """
    log_rates = np.linspace(np.log(rate_range[0]), np.log(rate_range[1]), _GRID_SIZE)
    atoms = compute_curves(np.exp(log_rates)[:, None])
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    rows = signal.reshape(-1, signal.shape[-1])
    rows = np.where(np.isfinite(rows).all(axis=1, keepdims=True), rows, 0)
    rates = []
    for chunk in np.array_split(rows, len(rows) // _CHUNK_VOXELS + 1):
        chunk = np.asarray(chunk, float)
        projections = chunk @ atoms.T
        best_index = projections.argmax(axis=1)
        neighbourhood = np.add.outer(np.clip(best_index, 1, _GRID_SIZE - 2), [-1, 0, 1])
        before, peak, after = np.take_along_axis(projections, neighbourhood, axis=1).T
        refined_index = best_index + 0.5 * (before - after) / np.minimum(before - 2 * peak + after, -1e-300)
        is_valid = (best_index > 0) & (best_index < _GRID_SIZE - 1)
        is_valid &= peak > _MIN_COSINE_SIMILARITY * np.linalg.norm(chunk, axis=1)
        rates.append(np.where(is_valid, np.exp(np.interp(refined_index, np.arange(_GRID_SIZE), log_rates)), np.nan))
    return as_float32(np.concatenate(rates).reshape(signal.shape[:-1]))


def _average_shells(signal: FloatArray, b_values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each shell's b-value in ascending order, and the (..., shell) geometric means over its directions."""
    order = np.argsort(b_values)
    min_gaps = np.maximum(_MIN_SHELL_GAP_S_MM2, _MIN_RELATIVE_SHELL_GAP * b_values[order][1:])
    shells = np.split(order, np.flatnonzero(np.diff(b_values[order]) > min_gaps) + 1)
    log_signal = np.log(np.maximum(signal, 1e-20))
    means = [np.exp(log_signal[..., shell].mean(axis=-1)) for shell in shells]
    return np.array([b_values[shell].mean() for shell in shells]), np.stack(means, axis=-1)


def fit_adc(signal: FloatArray, b_values: FloatArray) -> FloatArray:
    """Fit the mean diffusivity in mm2/s to (..., frame) `signal` at `b_values` in s/mm2; NaN where the fit fails."""
    shell_b_values, shell_means = _average_shells(signal, b_values)
    return _fit_rate(shell_means, lambda rates: np.exp(-rates * shell_b_values), _ADC_RANGE_MM2_S)


def compute_trace_image(signal: FloatArray, b_values: FloatArray) -> FloatArray:
    """Return the geometric mean of (..., frame) `signal` over the directions at the highest b-value."""
    _, shell_means = _average_shells(signal, b_values)
    return shell_means[..., -1]


def fit_t1(signal: FloatArray, repetition_times_s: FloatArray) -> FloatArray:
    """Fit T1 in s to (..., frame) saturation-recovery `signal`; NaN where the fit fails."""
    return 1 / _fit_rate(signal, lambda rates: -np.expm1(-rates * repetition_times_s), _R1_RANGE_PER_S)


def fit_t2(signal: FloatArray, echo_times_s: FloatArray) -> FloatArray:
    """Fit T2 in s to the (..., frame) `signal` of a spin-echo train; NaN where the fit fails.

    The first of six or more echoes is excluded, because it alone contains no stimulated echo.
    """
    is_long_train = len(np.unique(echo_times_s)) >= _MIN_ECHOES_TO_DROP_FIRST
    echoes = echo_times_s > echo_times_s.min() if is_long_train else slice(None)
    return 1 / _fit_rate(signal[..., echoes], lambda rates: np.exp(-rates * echo_times_s[echoes]), _R2_RANGE_PER_S)
