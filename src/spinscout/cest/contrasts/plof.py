"""Polynomial and Lorentzian line-shape fitting (PLOF; Chen 2017 and 2019) of the amide and guanidinium peaks.

In steady state, the relaxation rates of the pools add in 1/Z. Between 1 and 5 ppm, 1/Z is therefore fitted as direct
saturation, a quadratic background and two Lorentzian peaks. The peaks have fixed shapes, so the fit is linear.
"""

from dataclasses import dataclass

import numpy as np

from spinscout.cest.contrasts.lorentzian import LOW_FIELD_WIDTH_RATIO, is_low_field
from spinscout.cest.contrasts.sampling import find_sampled_offsets, find_widest_step
from spinscout.cest.series import ZSpectra
from spinscout.core.image import FloatArray

PEAKS_PPM = {"amide": (3.55, 1.0), "guanidinium": (2.0, 0.7)}  # centre and FWHM in brain at 7 T
SAMPLING_REQUIREMENT = "it needs eight offsets from 1 to 5 ppm, at most 0.5 ppm apart, from 1.5 ppm to past the peak"

_WINDOW_PPM = (0.99, 5.01)
_POLYNOMIAL_DEGREE = 2
_MIN_OFFSET_COUNT = 7  # one more than the coefficients; B0 can move an eighth offset out of the sampled range
_MAX_FIRST_OFFSET_PPM = 1.55  # without the flank of water, the background trades against the peaks
_MAX_STEP_PPM = 0.55
_MIN_FLANK_PPM = 0.4  # of sampled range beyond a peak's centre
_MAX_FITTED_Z = 1.3  # a fit that implies more has followed the noise
_MIN_Z = 0.1  # below this, noise dominates 1/Z
_MAX_NOISE_AMPLIFICATION = 6  # of a peak's standard error to the noise
_RIDGE = 1e-9  # keeps the normal equations of an undersampled voxel invertible


@dataclass(frozen=True)
class Peak:
    """One peak's fit; NaN in voxels whose offsets do not determine it.

    Attributes:
        amplitude: (voxel,) Z of the background minus fitted Z, at the peak's centre.
        unit_error: (voxel,) its standard error for noise of SD 1 in Z.
    """

    amplitude: FloatArray
    unit_error: FloatArray


def _build_design(offsets_ppm: FloatArray, width_ratio: float) -> FloatArray:
    """Return the (offset, coefficient) columns: the peaks, direct saturation, and the polynomial."""
    peaks = [1 / (1 + (2 * (offsets_ppm - centre) / (width_ratio * fwhm)) ** 2) for centre, fwhm in PEAKS_PPM.values()]
    polynomial = np.vander(offsets_ppm - np.mean(_WINDOW_PPM), _POLYNOMIAL_DEGREE + 1)
    return np.column_stack([*peaks, offsets_ppm**-2.0, polynomial])


def fit_plof(spectra: ZSpectra, field_t: float | None = None) -> dict[str, Peak]:
    """Fit the peaks that the offsets resolve, and return them by name."""
    in_window = (spectra.offsets_ppm >= _WINDOW_PPM[0]) & (spectra.offsets_ppm <= _WINDOW_PPM[1])
    if in_window.sum() <= _MIN_OFFSET_COUNT:
        return {}
    window = ZSpectra(spectra.values[:, in_window], spectra.offsets_ppm[in_window])
    width_ratio = LOW_FIELD_WIDTH_RATIO if is_low_field(field_t) else 1
    design = _build_design(window.offsets_ppm, width_ratio)
    is_used = window.values > _MIN_Z
    # Voxels differ only in which offsets they lack, so few distinct normal matrices need inverting.
    packed_patterns = np.packbits(is_used, axis=1)
    keys = np.ascontiguousarray(packed_patterns).view(f"V{packed_patterns.shape[1]}")[:, 0]
    _, first_voxels, pattern_index = np.unique(keys, return_index=True, return_inverse=True)
    patterns = is_used[first_voxels]
    covariances = np.linalg.inv(design.T @ (patterns[..., None] * design) + _RIDGE * np.eye(design.shape[1]))
    moments = (is_used / np.where(is_used, window.values, 1)) @ design
    coefficients = np.einsum("vij,vj->vi", covariances[pattern_index], moments)

    sampled_ppm = find_sampled_offsets(window)
    reaches_water = patterns[:, window.offsets_ppm <= _MAX_FIRST_OFFSET_PPM].any(axis=1)
    peaks = {}
    for index, (name, (centre_ppm, fwhm_ppm)) in enumerate(PEAKS_PPM.items()):
        if find_widest_step(sampled_ppm, centre_ppm - fwhm_ppm, centre_ppm + fwhm_ppm) > _MAX_STEP_PPM:
            continue
        amplification = np.sqrt(np.abs(covariances[:, index, index]))
        is_determined = (patterns.sum(axis=1) >= _MIN_OFFSET_COUNT) & (amplification < _MAX_NOISE_AMPLIFICATION)
        is_determined &= reaches_water
        for side in (-1, 1):
            is_determined &= patterns[:, side * (window.offsets_ppm - centre_ppm) >= _MIN_FLANK_PPM].any(axis=1)
        label = coefficients @ _build_design(np.array([centre_ppm]), width_ratio)[0]
        background = label - coefficients[:, index]
        is_valid = is_determined[pattern_index] & (np.minimum(label, background) > 1 / _MAX_FITTED_Z)
        label, background = np.where(is_valid, [label, background], np.nan)
        peaks[name] = Peak(1 / background - 1 / label, amplification[pattern_index] * (label / background) ** 2)
    return peaks
