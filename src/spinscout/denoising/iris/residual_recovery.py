"""Recovery of the faint, spectrally narrow signal that a denoiser removes with the noise, such as a lesion's."""

import numpy as np

from spinscout.core.image import BoolArray, FloatArray, IntArray, as_float32
from spinscout.numerics.masks import compute_row_indices
from spinscout.numerics.smoothing import make_gaussian_kernel, pool_neighbours, sum_neighbours

# The matched filter: a Gaussian spot in space times a Gaussian CEST line along the spectrum.
_SPOT_SIGMAS_VOXELS = (1.4, 2.4)
_SPOT_RADIUS_SDS = 3
_LINE_SIGMA_PPM = 0.28
_MAX_LINE_DISTANCE_SDS = 8  # avoids denormal numbers
_PEAK_RADIUS_VOXELS = 2
_SCALE_VOXEL_STRIDE = 3  # pooled neighbours are correlated, so a sample suffices for their median
_SD_PER_MEDIAN_RESPONSE = 1.48  # rounded as when the thresholds were tuned
# CEST effects are a few percent of the signal. Where the noise is far higher, a peak is much more likely to be noise.
_THRESHOLD_SNRS = (15, 50)
_THRESHOLD_SDS = (5.2, 3.5)

_REGION_SIGMA_VOXELS = 1.5
_REGION_RADIUS_SDS = 3.1
_REGION_SIGMA_PPM = 0.17
_REGION_CONTRAST = 0.003  # prior SD of a regional change, as a fraction of the signal

# Real tissue also has unstructured variation that no model predicts. It matters only at high SNR.
_REMOVAL_SNRS = (12, 40)
_REMOVED_FRACTIONS = (1, 0.88)


def recover_residual_signal(
    residuals: FloatArray, snr: FloatArray, mask: BoolArray, offsets_ppm: FloatArray
) -> FloatArray:
    """Estimate the signal that remains in the residuals of one denoised slice.

    A change below the noise of each value can be significant when pooled over its voxels and the frames of its line.

    Args:
        residuals: (voxel, frame) noisy minus denoised values, in noise SDs.
        snr: (voxel,) maximum signal, in noise SDs.
        mask: (x, y) mask of the voxels.
        offsets_ppm: (frame,) saturation offsets.

    Returns:
        (voxel, frame) signal to add to the denoised values, in noise SDs.
    """
    noise = _subtract_spots(residuals, snr, mask, offsets_ppm)
    noise -= _estimate_regional_signal(noise, snr, mask, offsets_ppm)
    noise *= as_float32(np.interp(snr, _REMOVAL_SNRS, _REMOVED_FRACTIONS))[:, None]
    return np.subtract(residuals, noise, out=noise)


def _subtract_spots(residuals: FloatArray, snr: FloatArray, mask: BoolArray, offsets_ppm: FloatArray) -> FloatArray:
    """Return `residuals` minus a least-squares fit at each significant peak of the matched filter."""
    remainder = residuals.copy()
    lines = _make_line_shapes(np.unique(offsets_ppm.round(1)), offsets_ppm, _LINE_SIGMA_PPM)
    lines /= np.linalg.norm(lines, axis=1, keepdims=True)
    threshold = as_float32(np.interp(snr, _THRESHOLD_SNRS, _THRESHOLD_SDS))[:, None]
    for sigma in _SPOT_SIGMAS_VOXELS:
        response = pool_neighbours(remainder @ lines.T, mask, sigma)
        np.abs(response, out=response)
        sample = np.ascontiguousarray(response[::_SCALE_VOXEL_STRIDE].T)
        middle = sample.shape[1] // 2
        response /= np.maximum(1, _SD_PER_MEDIAN_RESPONSE * np.partition(sample, middle)[:, middle])
        voxels, line_indices = _find_peaks(response, threshold, mask)
        radius = int(_SPOT_RADIUS_SDS * sigma)
        squared_distances = (np.mgrid[-radius : radius + 1, -radius : radius + 1] ** 2).sum(axis=0).ravel() / sigma**2
        for neighbours, line in zip(_find_neighbours(mask, voxels, radius), lines[line_indices], strict=True):
            is_in_spot = (neighbours >= 0) & (squared_distances < _SPOT_RADIUS_SDS**2)
            rows = neighbours[is_in_spot]
            spot = as_float32(np.exp(-0.5 * squared_distances[is_in_spot]))
            remainder[rows] -= np.outer(spot / (spot @ spot), line * (spot @ remainder[rows] @ line))
    return remainder


def _estimate_regional_signal(
    residuals: FloatArray, snr: FloatArray, mask: BoolArray, offsets_ppm: FloatArray
) -> FloatArray:
    """Return the local mean of `residuals` times a Wiener gain. The noise averages out, so no threshold is needed."""
    smoothing = _make_line_shapes(offsets_ppm, offsets_ppm, _REGION_SIGMA_PPM)
    smoothing /= smoothing.sum(axis=1, keepdims=True)
    noise_variance = (smoothing**2).sum(axis=1).mean() / (4 * np.pi * _REGION_SIGMA_VOXELS**2)
    signal_variance = (_REGION_CONTRAST * snr[:, None]) ** 2
    gain = signal_variance / (signal_variance + noise_variance)
    kernel = make_gaussian_kernel(_REGION_SIGMA_VOXELS, radius_sds=_REGION_RADIUS_SDS)
    signal = sum_neighbours(residuals @ smoothing.T, mask, kernel)
    signal *= gain / sum_neighbours(np.ones_like(signal_variance), mask, kernel)
    return signal


def _make_line_shapes(centres_ppm: FloatArray, offsets_ppm: FloatArray, sigma_ppm: float) -> FloatArray:
    """Return (centre, frame) Gaussians, each of which spans all powers and repeats."""
    distances = np.minimum(np.abs(offsets_ppm - centres_ppm[:, None]) / sigma_ppm, _MAX_LINE_DISTANCE_SDS)
    return as_float32(np.exp(-0.5 * distances**2))


def _find_peaks(response: FloatArray, threshold: FloatArray, mask: BoolArray) -> tuple[IntArray, IntArray]:
    """Return the voxel and line indices of the local maxima of a (voxel, line) `response` above `threshold`."""
    line_count = response.shape[1]
    voxels, lines = np.divmod(np.flatnonzero(response > threshold), line_count)
    neighbours = _find_neighbours(mask, voxels, _PEAK_RADIUS_VOXELS)[..., None]
    adjacent_lines = np.clip(lines[:, None, None] + [-1, 0, 1], 0, line_count - 1)
    local_maxima = np.where(neighbours >= 0, response[neighbours, adjacent_lines], 0).max(axis=(1, 2))
    is_peak = response[voxels, lines] >= local_maxima
    return voxels[is_peak], lines[is_peak]


def _find_neighbours(mask: BoolArray, voxels: IntArray, radius: int) -> IntArray:
    """Return the row indices of the square around each of `voxels`; -1 outside `mask`."""
    width = 2 * radius + 1
    rows = np.pad(compute_row_indices(mask), radius, constant_values=-1)
    squares = np.lib.stride_tricks.sliding_window_view(rows, (width, width))[*np.argwhere(mask)[voxels].T]
    return np.asarray(squares.reshape(len(voxels), width**2))
