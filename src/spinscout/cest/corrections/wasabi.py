"""B0 and B1 from the Rabi oscillations after one short block pulse (WASABI; Schuenke 2017)."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from spinscout.cest.series import GYROMAGNETIC_MHZ_PER_T
from spinscout.core.image import BoolArray, FloatArray, IntArray, as_float32

# The dictionary of initial guesses, which is needed because the cost has many local minima.
_B0_GRID_SIZE = 71
_B0_GRID_EXTENT = 0.7  # of the largest offset
_RELATIVE_B1_GRID = np.linspace(0.4, 1.7, 40)
_DEPTH_GRID = (0.4, 0.8, 1.2, 1.6, 2.0)  # of the baseline; 2 without relaxation or dephasing within the voxel
_CHUNK_VOXELS = 2048  # bounds the memory of the (voxel, atom) product
_ITERATION_COUNT = 8
_DIFFERENCE_STEP = 1e-5
_DAMPING = 1e-3
_MAX_STEP = 0.05  # per parameter; about the grid spacing, which keeps the fit in the initial guess's basin
_MAX_UNEXPLAINED_VARIANCE = 0.5  # a fraction; a worse fit is noise
# The curve is nearly periodic in B0, so a damped one also fits with water at its first side lobe. A voxel whose B0
# is far from its neighbours' is refitted from theirs, and fails if that fits much worse.
_NEIGHBOURHOOD_SIZE = 11  # voxels, in plane
_MAX_NEIGHBOUR_DIFFERENCE = 0.2  # of the largest offset
_MAX_REFIT_COST_RATIO = 10
_REFIT_ROUNDS = 6  # each shrinks a wrong patch from its rim


def _compute_flip_fraction(distance_ppm: FloatArray, b1_ut: FloatArray, time_s: float, field_t: float) -> FloatArray:
    """Return (1 - Mz/M0) / 2 after the pulse: 0 without effect, and 1 for an inversion."""
    nutation_hz = GYROMAGNETIC_MHZ_PER_T * b1_ut
    detuning_hz = GYROMAGNETIC_MHZ_PER_T * field_t * distance_ppm
    effective_hz = np.hypot(nutation_hz, detuning_hz)
    return np.asarray((nutation_hz / effective_hz * np.sin(np.pi * effective_hz * time_s)) ** 2)


def _refine_parameters(
    compute_curves: Callable[[FloatArray], FloatArray], parameters: FloatArray, target: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Fit (voxel, 4) `parameters` to the (voxel, offset) `target`; also return the unexplained variance fraction."""
    identity = np.eye(parameters.shape[1])
    for _ in range(_ITERATION_COUNT):
        curves = compute_curves(parameters)
        differences = [compute_curves(parameters + _DIFFERENCE_STEP * direction) - curves for direction in identity]
        jacobian = np.stack(differences, axis=1) / _DIFFERENCE_STEP
        normal_matrix = jacobian @ jacobian.mT + _DAMPING * identity
        step = np.linalg.solve(normal_matrix, jacobian @ (target - curves)[..., None])[..., 0]
        parameters = parameters + np.clip(step, -_MAX_STEP, _MAX_STEP)
    mean_squared_error = ((compute_curves(parameters) - target) ** 2).mean(axis=1)
    return parameters, np.where(target.any(axis=1), mean_squared_error / np.maximum(target.var(axis=1), 1e-30), np.inf)


def _compute_neighbourhood_medians(values: FloatArray, is_valid: BoolArray, mask: BoolArray) -> FloatArray:
    """Return the (voxel,) in-plane medians of `values`, with invalid voxels replaced by the nearest valid one."""
    volume = np.full(mask.shape, np.nan)
    volume[mask] = np.where(is_valid, values, np.nan)
    nearest = ndimage.distance_transform_edt(np.isnan(volume), return_distances=False, return_indices=True)
    return np.asarray(ndimage.median_filter(volume[tuple(nearest)], _NEIGHBOURHOOD_SIZE, axes=(0, 1))[mask])


def fit_wasabi(
    signal: FloatArray,
    offsets_ppm: FloatArray,
    b1_ut: float,
    time_s: float,
    field_t: float,
    mask: BoolArray | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Fit |baseline - depth * flip fraction| to each voxel's sweep.

    Args:
        signal: (voxel, offset) magnitudes.
        offsets_ppm: (offset,) frequencies of the pulse.
        b1_ut: The pulse's nominal amplitude.
        time_s: The pulse's duration.
        field_t: The static field.
        mask: (x, y, slice) positions of the voxels. If given, their neighbours resolve an ambiguous fit.

    Returns:
        (voxel,) water frequencies in ppm, and (voxel,) B1 relative to `b1_ut`; both NaN where the fit fails.
    """

    def compute_curves(parameters: FloatArray) -> FloatArray:
        water_ppm, relative_b1, baseline, depth = parameters.T[:, :, None]
        flip_fraction = _compute_flip_fraction(offsets_ppm - water_ppm, relative_b1 * b1_ut, time_s, field_t)
        return np.asarray(np.abs(baseline - depth * flip_fraction))

    max_b0_ppm = _B0_GRID_EXTENT * np.abs(offsets_ppm).max()
    b0_grid = np.linspace(-max_b0_ppm, max_b0_ppm, _B0_GRID_SIZE)
    initial_guesses = np.stack(np.meshgrid(b0_grid, _RELATIVE_B1_GRID, [1.0], _DEPTH_GRID), axis=-1).reshape(-1, 4)
    dictionary = compute_curves(initial_guesses)
    norms = np.linalg.norm(dictionary, axis=1)
    unit_atoms = as_float32(dictionary / norms[:, None]).T
    unit_signal = np.nan_to_num(signal / np.maximum(np.linalg.norm(signal, axis=1, keepdims=True), 1e-30))

    def fit_voxels(voxels: IntArray, near_ppm: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
        fits = []
        for chunk in np.array_split(voxels, len(voxels) // _CHUNK_VOXELS + 1):
            similarity = as_float32(unit_signal[chunk]) @ unit_atoms
            if near_ppm is not None:
                similarity *= np.abs(initial_guesses[:, 0] - near_ppm[chunk, None]) < max_difference_ppm
            best_atom = similarity.argmax(axis=1)
            target = unit_signal[chunk] * norms[best_atom, None]
            fits.append(_refine_parameters(compute_curves, initial_guesses[best_atom], target))
        return np.concatenate([fit[0] for fit in fits]), np.concatenate([fit[1] for fit in fits])

    max_difference_ppm = _MAX_NEIGHBOUR_DIFFERENCE * np.abs(offsets_ppm).max()
    parameters, costs = fit_voxels(np.arange(len(signal)))
    for _ in range(_REFIT_ROUNDS):
        is_valid = costs < _MAX_UNEXPLAINED_VARIANCE
        if mask is None or not is_valid.any():
            break
        medians_ppm = _compute_neighbourhood_medians(parameters[:, 0], is_valid, mask)
        outliers = np.flatnonzero(is_valid & (np.abs(parameters[:, 0] - medians_ppm) > max_difference_ppm))
        if not len(outliers):
            break
        refitted, refit_costs = fit_voxels(outliers, medians_ppm)
        is_accepted = refit_costs < _MAX_REFIT_COST_RATIO * costs[outliers]
        parameters[outliers[is_accepted]] = refitted[is_accepted]
        costs[outliers] = np.where(is_accepted, refit_costs, np.inf)
    parameters[~(costs < _MAX_UNEXPLAINED_VARIANCE)] = np.nan
    return parameters[:, 0], parameters[:, 1]
