"""B0 from the centre of symmetry of a low-power sweep (WASSR; Kim 2009)."""

import numpy as np

from spinscout.core.image import FloatArray
from spinscout.numerics.interpolation import RowSplines

_CHUNK_VOXELS = 4096  # bounds the memory of intermediate arrays
_MIN_VOXELS_FOR_SKEW = 50
_CENTROID_DEPTH_FRACTION = 0.6  # of the dip's depth; only deeper samples enter its centroid
_SYMMETRY_ITERATIONS = 4
_MIN_WASSR_DEPTH = 0.15  # of the spectrum's maximum
_MIN_DEPTH_PER_ASYMMETRY = 3  # a shallower dip is noise


def estimate_b0_by_symmetry(signal: FloatArray, offsets_ppm: FloatArray) -> FloatArray:
    """Estimate the water frequency by WASSR (Kim 2009), as the centre of symmetry of each spectrum.

    The paper reflects the samples. Here the spline is compared with itself at equal distances on both sides, which
    keeps the cost continuous as samples leave the range.

    Fast exchange widens the dip on the solute's side, which appears as twice the true shift of water. Fitting that
    skew per voxel would double the noise, so its median is subtracted from all voxels.

    Args:
        signal: (voxel, offset) intensities.
        offsets_ppm: (offset,) ascending offsets.

    Returns:
        (voxel,) frequencies in ppm; NaN without a dip that has a flank on each side.
    """
    chunks = np.array_split(signal, len(signal) // _CHUNK_VOXELS + 1)
    centre, skew = np.concatenate([_fit_symmetry_centre(chunk, offsets_ppm) for chunk in chunks], axis=1)
    is_valid = np.isfinite(centre)
    return np.asarray(centre - np.median(skew[is_valid]) if is_valid.sum() >= _MIN_VOXELS_FOR_SKEW else centre)


def _regress_rows(values: FloatArray, regressor: FloatArray) -> FloatArray:
    """Return the least-squares coefficient of each row of `regressor` for the same row of `values`."""
    return np.asarray((values * regressor).sum(axis=1) / np.maximum((regressor**2).sum(axis=1), 1e-30))


def _fit_symmetry_centre(signal: FloatArray, offsets_ppm: FloatArray) -> FloatArray:
    """Return (2, voxel) values in ppm: the centre, and its bias from a width that varies along the spectrum."""
    spline = RowSplines(offsets_ppm, signal)
    step = float(np.median(np.diff(offsets_ppm)))
    depth = np.maximum(signal.max(axis=1, keepdims=True) - signal, 0)
    # Strong or short pulses flatten or split the minimum, so the iteration starts from the dip's centroid.
    weight = np.maximum(depth - _CENTROID_DEPTH_FRACTION * depth.max(axis=1, keepdims=True), 0)
    weight = weight * np.gradient(offsets_ppm)
    centre = weight @ offsets_ppm / np.maximum(weight.sum(axis=1), 1e-30)
    distances = step * np.arange(0.25, len(offsets_ppm) / 2, 0.5)
    max_distance = np.minimum(centre - offsets_ppm[0], offsets_ppm[-1] - centre)
    is_sampled = distances < max_distance[:, None] - step / 2

    def compute_asymmetry(centres: FloatArray) -> FloatArray:
        difference = spline(centres[:, None] + distances) - spline(centres[:, None] - distances)
        return np.where(is_sampled, np.nan_to_num(difference), 0)

    for _ in range(_SYMMETRY_ITERATIONS):  # Gauss-Newton; differencing over a whole step suppresses noise
        slope = (compute_asymmetry(centre + step / 2) - compute_asymmetry(centre - step / 2)) / step
        centre = centre - np.clip(_regress_rows(compute_asymmetry(centre), slope), -step, step)
    asymmetry = compute_asymmetry(centre)
    rms_asymmetry = np.sqrt((asymmetry**2).sum(axis=1) / np.maximum(is_sampled.sum(axis=1), 1))
    min_depth = np.maximum(_MIN_WASSR_DEPTH * signal.max(axis=1), _MIN_DEPTH_PER_ASYMMETRY * rms_asymmetry)
    has_dip = (depth.max(axis=1) > min_depth) & is_sampled.any(axis=1)
    # For a Lorentzian, a linearly varying width has the effect of a shift times the distance squared.
    widening = slope * distances**2
    shift_per_widening = _regress_rows(widening, slope)
    widening -= shift_per_widening[:, None] * slope
    skew = -shift_per_widening * _regress_rows(asymmetry, widening)
    return np.stack([np.where(has_dip, centre, np.nan), skew])
