"""Estimation of the noise level in each frame and voxel from the data alone, and Rician bias correction."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage, special

from spinscout.core.image import BoolArray, FloatArray, as_float32
from spinscout.numerics.pca import (
    compute_principal_axes,
    compute_residual_energy,
    compute_second_moments,
    decompose_moments,
    estimate_signal_rank,
)
from spinscout.numerics.smoothing import compute_local_mean

_TINY = 1e-30  # prevents division by zero in float32

_BACKGROUND_SAMPLE_VOXELS = 4096  # enough to estimate the leading axes
_BACKGROUND_RANK = 4  # describes a tissue spectrum to well within _MAX_TISSUE_ROUGHNESS
_MAX_TISSUE_ROUGHNESS = 0.1  # residual RMS over the voxel's maximum
_MIN_BACKGROUND_NOISE_RATIO = 6  # over the tissue's median: division by an S0 near 0 amplifies the noise

_MIN_SPECTRAL_FRAMES = 12  # with fewer, the frames alone do not separate signal from noise
_HIGH_PASS_GAIN = np.sqrt(1 - 2 / (2 * np.pi) + 1 / (4 * np.pi))  # for white noise minus its 1-voxel Gaussian mean
_MIN_VOXELS_PER_FRAME = 3  # for a stable regression of each frame on the others
_RIDGE = 1e-13  # of the trace; keeps the moments of noise-free data invertible
_MEDIAN_WINDOW_FRAMES = 11  # wider than a spectral line
_MAX_RATIO_TO_RUNNING_MEDIAN = 1.1
_FRAME_SD_RANGE = (0.2, 5)  # relative to the median frame; bounds the effect of a degenerate frame

_MIN_VARIANCE_SAMPLES = 600  # determines an SD to 3%
_MIN_SIGMA_VOXELS = 2.0
_VARIANCE_TOLERANCE_SDS = 4  # of the log of a single voxel's variance estimate
_MIN_SD_PER_MEDIAN = 0.05  # bounds the weight of a nearly constant voxel
_MIN_SD_PER_MAXIMUM = 1e-6  # about the precision of float32

_MAX_TABLE_SNR = 16  # above this, the Rician variance is constant
_TABLE_STEPS_PER_SD = 1024
_RICIAN_ITERATIONS = 3
_RICIAN_FRAME_STRIDE = 4  # the mean variance over the frames needs only a sample of them


@dataclass(frozen=True)
class NoiseModel:
    """A separable noise level: the SD of a value is the product of its frame's and its voxel's factor.

    Attributes:
        per_frame: (frame,) SDs in the data's units.
        per_voxel: (voxel,) factors with a median of 1.
    """

    per_frame: FloatArray
    per_voxel: FloatArray


def find_normalised_background(values: FloatArray) -> BoolArray:
    """Flag the air voxels of a normalised (voxel, frame) series: mostly noise, and far noisier than the others."""
    frame_count = values.shape[1]
    maxima = np.maximum(np.abs(values).max(axis=1), _TINY)
    shapes = values / maxima[:, None]
    _, axes = compute_principal_axes(shapes[:: len(shapes) // _BACKGROUND_SAMPLE_VOXELS + 1])
    rank = min(_BACKGROUND_RANK, frame_count // 3)
    roughness = np.sqrt(compute_residual_energy(shapes, axes[:, :rank]) / frame_count)
    is_smooth = roughness < _MAX_TISSUE_ROUGHNESS
    if not is_smooth.any():
        return np.zeros(len(values), bool)
    noise_sd = roughness * maxima
    return np.asarray(~is_smooth & (noise_sd > _MIN_BACKGROUND_NOISE_RATIO * np.median(noise_sd[is_smooth])))


def estimate_noise(values: FloatArray, mask: BoolArray) -> NoiseModel:
    """Estimate the noise level of the (voxel, frame) `values` of the voxels in an (x, y, slice) `mask`."""
    if values.shape[1] < _MIN_SPECTRAL_FRAMES:
        values = (values - compute_local_mean(values, mask, 1.0)) / as_float32(_HIGH_PASS_GAIN)
    moments = compute_second_moments(values)
    per_frame = _estimate_relative_frame_sd(moments, len(values))
    scaled = values / as_float32(per_frame)
    per_voxel = _estimate_voxel_sd(scaled, mask, moments / np.outer(per_frame, per_frame))
    # The second pass takes the axes from whitened values, so that the noisiest voxels do not dominate them.
    per_voxel = _estimate_voxel_sd(scaled, mask, compute_second_moments(scaled / per_voxel[:, None]))
    median_sd = np.median(per_voxel)
    return NoiseModel(as_float32(per_frame * median_sd), per_voxel / median_sd)


def remove_rician_floor(mean_magnitude: FloatArray) -> FloatArray:
    """Correct the upward bias that noise gives a magnitude image at low SNR.

    Args:
        mean_magnitude: (voxel, frame) denoised magnitudes, in units of the measured noise SD.

    Returns:
        The signal whose magnitude has that mean, in the same units.
    """
    mean = np.maximum(mean_magnitude, 0)
    sample = np.ascontiguousarray(mean[:, ::_RICIAN_FRAME_STRIDE])
    # At low SNR the measured SD is up to a third lower than that of the real and imaginary channels.
    sd_ratio = np.ones((1, 1), np.float32)
    for _ in range(_RICIAN_ITERATIONS):
        sd_ratio = np.sqrt(_look_up_rician_variance(sample * sd_ratio).mean(axis=1, keepdims=True))
    mean *= sd_ratio
    # A magnitude's mean square is the signal's square plus the noise variance of both channels.
    signal_squared = mean**2 + _look_up_rician_variance(mean) - 2
    return np.asarray(np.sqrt(np.maximum(signal_squared, 0)) / sd_ratio)


def _estimate_relative_frame_sd(moments: FloatArray, voxel_count: int) -> FloatArray:
    """Estimate each frame's relative SD from its regression on the other frames (HySime; Bioucas-Dias 2008)."""
    frame_count = len(moments)
    if voxel_count <= _MIN_VOXELS_PER_FRAME * frame_count:
        return np.ones(frame_count)
    precision = np.linalg.inv(moments + _RIDGE * np.trace(moments) * np.eye(frame_count))
    sd = 1 / np.sqrt(np.diag(precision))
    # A frame with unique contrast, such as the one at 0 ppm, also has a large residual. Only a run of frames
    # therefore counts as noisier.
    running_median = ndimage.median_filter(sd, _MEDIAN_WINDOW_FRAMES, mode="mirror")
    sd = np.minimum(sd, _MAX_RATIO_TO_RUNNING_MEDIAN * running_median)
    log_ratio = np.log(np.clip(sd / np.median(sd), *_FRAME_SD_RANGE))
    # Soft thresholding sets ratios within the sampling error to 1.
    sampling_error = 2 / np.sqrt(voxel_count - frame_count)
    return np.asarray(np.exp(np.sign(log_ratio) * np.maximum(np.abs(log_ratio) - sampling_error, 0)))


def _estimate_voxel_sd(values: FloatArray, mask: BoolArray, moments: FloatArray) -> FloatArray:
    """Estimate each voxel's SD from the residuals outside the signal axes of `moments`."""
    voxel_count, frame_count = values.shape
    variances, axes = decompose_moments(moments)
    rank = min(estimate_signal_rank(variances, voxel_count), frame_count // 2)
    degrees_of_freedom = frame_count - rank
    energy = compute_residual_energy(values, axes[:, :rank])
    raw_variance = energy / degrees_of_freedom * voxel_count / max(voxel_count - rank, 1)
    sigma_voxels = max(_MIN_SIGMA_VOXELS, np.sqrt(_MIN_VARIANCE_SAMPLES / (4 * np.pi * degrees_of_freedom)))
    variance = compute_local_mean(raw_variance, mask, sigma_voxels)
    # At a sharp change in the noise level, a voxel stays within the range that its samples support.
    tolerance = float(np.exp(_VARIANCE_TOLERANCE_SDS * np.sqrt(2 / degrees_of_freedom)))
    variance = np.clip(variance, raw_variance / tolerance, raw_variance * tolerance**1.5)
    min_sd = max(
        _MIN_SD_PER_MAXIMUM * float(max(values.max(), -values.min())),
        _MIN_SD_PER_MEDIAN * float(np.sqrt(np.median(variance))),
        _TINY,
    )
    return np.asarray(np.maximum(np.sqrt(variance), as_float32(min_sd)))


@cache
def _build_rician_table() -> FloatArray:
    """Tabulate a magnitude's variance at equal steps of its mean, both in units of the noise in each channel."""
    signal = np.linspace(0, _MAX_TABLE_SNR, 2001)
    argument = signal**2 / 4
    mean = np.sqrt(np.pi / 2) * ((1 + 2 * argument) * special.i0e(argument) + 2 * argument * special.i1e(argument))
    bin_centres = (np.arange(_MAX_TABLE_SNR * _TABLE_STEPS_PER_SD + 1) + 0.5) / _TABLE_STEPS_PER_SD
    return as_float32(np.interp(bin_centres, mean, signal**2 + 2 - mean**2))


def _look_up_rician_variance(mean: FloatArray) -> FloatArray:
    return _build_rician_table().take((np.minimum(mean, _MAX_TABLE_SNR) * _TABLE_STEPS_PER_SD).astype(np.intp))
