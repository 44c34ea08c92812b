"""Masked Gaussian smoothing, and binning.

The means are normalised convolutions: excluded voxels have zero weight, so they do not bias their neighbours.
"""

from typing import Literal

import numpy as np
from scipy import ndimage

from spinscout.core.image import BoolArray, FloatArray, Image, as_float32
from spinscout.numerics.masks import find_bounding_box, split_into_slices

_FWHM_PER_SIGMA = 2.3548
_MEAN_RADIUS_SDS = 3  # includes 99.7% of a Gaussian
_POOLING_RADIUS_SDS = 2.5  # a matched filter gains nothing from longer tails
_BAND_ROWS = 16  # rows of the band matrix per product; more would mostly multiply zeros
_BIN_FACTOR_TOLERANCE = 0.01  # allows for the rounding of voxel sizes in file headers


def smooth_finite_voxels(volume: FloatArray, spacing_mm: FloatArray, fwhm_mm: float | FloatArray) -> FloatArray:
    """Compute the Gaussian-weighted mean over the finite voxels. NaN stays NaN and does not propagate.

    Args:
        volume: (x, y, slice) values.
        spacing_mm: (3,) voxel size.
        fwhm_mm: The Gaussian's full width at half maximum, for all axes or per axis.
    """
    sigma_voxels = fwhm_mm / _FWHM_PER_SIGMA / spacing_mm
    is_finite = np.isfinite(volume)
    if is_finite.all():
        return _apply_gaussian(volume, sigma_voxels, mode="nearest")
    total = _apply_gaussian(np.where(is_finite, volume, 0), sigma_voxels, mode="nearest")
    weight = _apply_gaussian(as_float32(is_finite), sigma_voxels, mode="nearest")
    return total / np.where(is_finite, weight, np.nan)


def compute_local_mean(
    values: FloatArray, mask: BoolArray, sigma_voxels: float, weights: FloatArray | float = 1
) -> FloatArray:
    """Compute the Gaussian-weighted mean over each voxel's in-plane neighbours within a mask.

    Args:
        values: (voxel, ...) values of the voxels in `mask`.
        mask: (x, y) or (x, y, slice) mask.
        sigma_voxels: The Gaussian's SD.
        weights: (voxel,) weights that multiply the Gaussian.

    Returns:
        Means with the shape of `values`.
    """

    def smooth_rows(rows: FloatArray) -> FloatArray:
        volume = np.zeros(mask.shape + rows.shape[1:], np.float32)
        volume[mask] = rows
        return _apply_gaussian(volume, sigma_voxels, mode="constant", axes=(0, 1))[mask]

    total = smooth_rows((values.T * weights).T)
    total_weight = smooth_rows(np.ones(len(values)) * weights)
    return np.asarray((total.T / total_weight).T)


def pool_neighbours(values: FloatArray, mask: BoolArray, sigma_voxels: float) -> FloatArray:
    """Sum (voxel, frame) `values` over in-plane neighbours, with Gaussian weights that preserve white noise's SD."""
    kernel = make_gaussian_kernel(sigma_voxels, radius_sds=_POOLING_RADIUS_SDS)
    sums = sum_neighbours(values, mask, kernel)
    sums /= np.sqrt(sum_neighbours(np.ones((len(values), 1), np.float32), mask, kernel**2))
    return sums


def make_gaussian_kernel(sigma_voxels: float, *, radius_sds: float) -> FloatArray:
    """Return a 1D Gaussian with a peak of 1, truncated at `radius_sds` standard deviations."""
    radius = round(radius_sds * sigma_voxels)
    return as_float32(np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma_voxels) ** 2))


def sum_neighbours(values: FloatArray, mask: BoolArray, kernel: FloatArray) -> FloatArray:
    """Sum each voxel's in-plane neighbours within a mask, with separable weights.

    This uses band matrix products, which are far faster than ndimage on many frames but need finite values.

    Args:
        values: Finite (voxel, frame) values of the voxels in `mask`.
        mask: (x, y) or (x, y, slice) mask.
        kernel: 1D weights of odd length, applied along x and y.

    Returns:
        (voxel, frame) sums.
    """
    slices = split_into_slices(np.atleast_3d(mask))
    if len(slices) == 1:
        return _sum_slice_neighbours(values, slices[0][1], kernel)
    sums = np.empty(values.shape, np.float32)
    for rows, slice_mask in slices:
        sums[rows] = _sum_slice_neighbours(values[rows], slice_mask, kernel)
    return sums


def bin_image(image: Image, min_spacing_mm: float) -> Image:
    """Average blocks of voxels, by the largest integer factors that keep the blocks within `min_spacing_mm`."""
    factors = np.floor(min_spacing_mm / image.spacing_mm + _BIN_FACTOR_TOLERANCE)
    factors = np.clip(factors, 1, image.grid_shape).astype(int)
    if (factors == 1).all():
        return image
    data = image.data
    for axis, factor in enumerate(factors):
        planes = np.moveaxis(data, axis, 0)
        end = len(planes) // factor * factor
        total = as_float32(sum(planes[start:end:factor] for start in range(factor)))
        data = np.moveaxis(total / np.float32(factor), 0, axis)
    index_from_bin = np.diag([*factors, 1.0])
    index_from_bin[:3, 3] = (factors - 1) / 2
    return Image(data, image.affine @ index_from_bin)


def _apply_gaussian(
    volume: FloatArray,
    sigma_voxels: FloatArray | float,
    *,
    mode: Literal["nearest", "constant"],
    axes: tuple[int, ...] | None = None,
) -> FloatArray:
    return np.asarray(
        ndimage.gaussian_filter(as_float32(volume), sigma_voxels, mode=mode, truncate=_MEAN_RADIUS_SDS, axes=axes)
    )


def _sum_slice_neighbours(values: FloatArray, mask: BoolArray, kernel: FloatArray) -> FloatArray:
    mask = mask[find_bounding_box(mask)]
    is_full = mask.all()
    if is_full:
        plane = as_float32(values).reshape(*mask.shape, -1)
    else:
        plane = np.zeros((*mask.shape, values.shape[1]), np.float32)
        plane[mask] = values
    y_sums = _correlate_middle_axis(plane, kernel)
    sums = _correlate_middle_axis(y_sums.reshape(1, len(mask), -1), kernel).reshape(mask.size, -1)
    return sums if is_full else sums[mask.ravel()]


def _correlate_middle_axis(values: FloatArray, kernel: FloatArray) -> FloatArray:
    """Correlate a 3D array with `kernel` along axis 1, with zero padding."""
    size = values.shape[1]
    radius = len(kernel) // 2
    band = np.zeros((_BAND_ROWS, _BAND_ROWS + 2 * radius), np.float32)
    for row in range(_BAND_ROWS):
        band[row, row : row + len(kernel)] = kernel
    result = np.empty_like(values)
    for start in range(0, size, _BAND_ROWS):
        first = max(start - radius, 0)
        stop = min(start + _BAND_ROWS + radius, size)
        block = band[: size - start, first - start + radius : stop - start + radius]
        np.matmul(block, values[:, first:stop], out=result[:, start : start + _BAND_ROWS])
    return result
