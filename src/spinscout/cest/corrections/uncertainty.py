"""The uncertainty of normalised spectra: each voxel's noise, and whether the spectra contradict their S0."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from spinscout.cest.series import SpectrumSet, ZSpectra
from spinscout.core.image import FloatArray
from spinscout.numerics.statistics import SD_PER_MAD

_DIFFERENCE_ORDER = 3  # a divided difference of this order removes a local parabola
_WATER_RADIUS_PPM = 1.4  # nearer to water, the spectrum is no local parabola
_MIN_WING_WINDOW_COUNT = 4
_PLATEAU_OFFSET_COUNT = 2
_MAX_PLATEAU_EXCESS = 0.01  # of S0, beyond the noise
_PLATEAU_NOISE_MULTIPLE = 2  # times the noise of one frame; the noise of S0 adds to that of the plateau
_MAX_EXCESS_FRACTION = 0.05  # of the voxels


@dataclass(frozen=True)
class SpectrumErrors:
    """The uncertainty of an exam's spectra before denoising.

    Attributes:
        noise_sd: (voxel, power) noise of Z at one offset; NaN with under four offsets.
        b0_error_ppm: (voxel,) standard error of the water frequency; NaN unless it is from the water line.
        has_s0_mismatch: Whether Z significantly exceeds 1, as with an S0 from another scan.
        shift_ppm: (voxel,) how far B0 correction moved the samples from the result's offsets; None if it did not.
    """

    noise_sd: FloatArray
    b0_error_ppm: FloatArray
    has_s0_mismatch: bool = False
    shift_ppm: FloatArray | None = None


def estimate_spectral_noise(spectra: ZSpectra) -> FloatArray:
    """Estimate the (voxel,) noise SD from the roughness of each spectrum, which must not have been interpolated.

    Structure that the offsets do not resolve counts as noise, as it also limits the interpolation.
    """
    window_size = _DIFFERENCE_ORDER + 1
    if len(spectra.offsets_ppm) < window_size:
        return np.full(len(spectra.values), np.nan, np.float32)
    windows_ppm = sliding_window_view(spectra.offsets_ppm, window_size)
    weights = 1 / (windows_ppm[:, :, None] - windows_ppm[:, None] + np.eye(window_size)).prod(axis=2)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    is_wing = (windows_ppm[:, 0] > _WATER_RADIUS_PPM) | (windows_ppm[:, -1] < -_WATER_RADIUS_PPM)
    filters = np.zeros((len(weights), len(spectra.offsets_ppm)), spectra.values.dtype)
    np.put_along_axis(filters, np.add.outer(np.arange(len(weights)), np.arange(window_size)), weights, axis=1)
    if is_wing.sum() >= _MIN_WING_WINDOW_COUNT:
        filters = filters[is_wing]
    return np.asarray(SD_PER_MAD * np.median(np.abs(spectra.values @ filters.T), axis=1))


def measure_s0_excess(measured: SpectrumSet, noise_sd: FloatArray) -> float:
    """Return the fraction of voxels whose Z significantly exceeds 1, or 0 if noise explains that fraction.

    Args:
        measured: The spectra before denoising and B0 correction.
        noise_sd: (voxel, power) their noise.
    """
    values = measured.powers[0].values
    is_complete = np.isfinite(values).all(axis=1)
    if measured.relative or not is_complete.any():
        return 0.0
    values = values[is_complete]
    plateau = values[:, np.argsort(values.mean(axis=0))[-_PLATEAU_OFFSET_COUNT:]].mean(axis=1)
    limit = 1 + _MAX_PLATEAU_EXCESS + _PLATEAU_NOISE_MULTIPLE * noise_sd[is_complete, 0]
    fraction = float(np.mean(plateau > limit))
    return fraction if fraction > _MAX_EXCESS_FRACTION else 0.0
