"""The check of a fitted peak against its neighbourhood, which tells a failed model from a noisy voxel."""

import numpy as np
from scipy import ndimage

from spinscout.core.image import BoolArray, FloatArray

_NEIGHBOURHOOD_SIGMA_VOXELS = 1.5
_NEIGHBOURHOOD_VOXELS = 4 * np.pi * _NEIGHBOURHOOD_SIGMA_VOXELS**2  # the effective size of its mean
_MAX_FAILED_FRACTION = 0.5
_MIN_LOCAL_AMPLITUDE = -0.015  # of S0; the error of a model that suits the tissue is smaller
_MIN_SIGNIFICANCE = 4  # standard errors of the neighbourhood's mean


def find_failed_regions(
    amplitudes: FloatArray, errors: FloatArray, is_attempted: BoolArray, mask: BoolArray
) -> BoolArray:
    """Flag the voxels around which a peak's fit mostly failed, or its amplitude is negative beyond the noise.

    The values that pass there are a biased selection, so they are no measurement either.

    Args:
        amplitudes: (voxel,) values; NaN where the fit failed.
        errors: (voxel,) their standard errors.
        is_attempted: (voxel,) whether the voxel has a spectrum.
        mask: (x, y, slice) positions of the voxels.
    """
    is_finite = np.isfinite(amplitudes)
    volume = np.zeros((*mask.shape, 3), np.float32)
    volume[mask] = np.column_stack([is_attempted, is_finite, np.nan_to_num(amplitudes)])
    blurred = ndimage.gaussian_filter(volume, _NEIGHBOURHOOD_SIGMA_VOXELS, mode="constant", truncate=3, axes=(0, 1))
    attempted, finite, total = blurred[mask].T
    mean_errors = errors / np.sqrt(np.maximum(_NEIGHBOURHOOD_VOXELS * finite**2, 1))
    is_negative = total < finite * np.fmin(_MIN_LOCAL_AMPLITUDE, -_MIN_SIGNIFICANCE * mean_errors)
    return np.asarray(is_negative | (finite < (1 - _MAX_FAILED_FRACTION) * attempted))
