"""The definitions of the CEST contrasts, for corrected spectra at one power."""

import numpy as np

from spinscout.cest.contrasts import line_fitting
from spinscout.cest.contrasts.pool_fit import PoolFit
from spinscout.cest.corrections.b0 import OFFSET_TOLERANCE_PPM, interpolate_z
from spinscout.cest.series import ZSpectra
from spinscout.core.image import BoolArray, FloatArray

AMIDE_PPM = 3.5
APT_OFFSETS_PPM = (3.0, 4.0, AMIDE_PPM)
_MAX_LABEL_GAP_PPM = 0.55  # across a wider gap, interpolation misses part of a solute's peak
_MAX_REFERENCE_GAP_PPM = 1.1  # the lines at negative offsets are broad
_MAX_PEAK_DISTANCE_PPM = 0.17  # at 7 T, interpolation from a more distant sample loses up to half of the amide peak
_MIN_INVERTIBLE_Z = 0.01  # below this, noise dominates 1/Z


def _get_max_gap_ppm(offset_ppm: float) -> float:
    return _MAX_LABEL_GAP_PPM if offset_ppm > 0 else _MAX_REFERENCE_GAP_PPM


def _sample_z(spectra: ZSpectra, offset_ppm: float) -> FloatArray:
    return interpolate_z(spectra, offset_ppm, _get_max_gap_ppm(offset_ppm))


def describe_missing_offsets(offsets_ppm: FloatArray, required_ppm: tuple[float, ...]) -> str:
    """Describe why the ascending `offsets_ppm` give no Z at one of `required_ppm`."""
    for offset_ppm in required_ppm:
        if np.abs(offsets_ppm - offset_ppm).min() < OFFSET_TOLERANCE_PPM:
            continue
        above = int(np.searchsorted(offsets_ppm, offset_ppm))
        if not 0 < above < len(offsets_ppm):
            span = f"{offsets_ppm[0]:.3g} to {offsets_ppm[-1]:.3g} ppm"
            return f"it needs Z at {offset_ppm:g} ppm, and the offsets span {span}"
        if offsets_ppm[above] - offsets_ppm[above - 1] > _get_max_gap_ppm(offset_ppm):
            return (
                f"it needs Z at {offset_ppm:g} ppm, in the gap between the offsets {offsets_ppm[above - 1]:.3g} and "
                f"{offsets_ppm[above]:.3g} ppm (maximum {_get_max_gap_ppm(offset_ppm):g} ppm)"
            )
    return "B0 moves its offsets away from the sampled ones in every voxel"


def compute_mtr_asymmetry(spectra: ZSpectra, offset_ppm: float = AMIDE_PPM) -> FloatArray:
    """Return (voxel,) Z(-offset) - Z(+offset) (Zhou 2003); NaN where either side was not sampled."""
    return _sample_z(spectra, -offset_ppm) - _sample_z(spectra, offset_ppm)


def compute_asymmetry_error(
    spectra: ZSpectra, offset_ppm: float, noise_sd: FloatArray, b0_error_ppm: FloatArray
) -> FloatArray:
    """Return the (voxel,) standard error of MTRasym, from the noise at two offsets and the error of B0."""
    slopes = []
    for ppm in (-offset_ppm, offset_ppm):
        above = int(np.clip(np.searchsorted(spectra.offsets_ppm, ppm), 1, len(spectra.offsets_ppm) - 1))
        step = slice(above - 1, above + 1)
        slopes.append(np.diff(spectra.values[:, step])[:, 0] / np.diff(spectra.offsets_ppm[step]))
    return np.asarray(np.hypot(np.sqrt(2) * noise_sd, np.nan_to_num((slopes[1] - slopes[0]) * b0_error_ppm)))


def compute_three_point_apt(spectra: ZSpectra) -> FloatArray:
    """Return (voxel,) APT* (Jin 2013) centred on 3.5 ppm: the mean of Z(3) and Z(4), minus Z(3.5)."""
    lower_z, upper_z, label_z = (_sample_z(spectra, offset_ppm) for offset_ppm in APT_OFFSETS_PPM)
    return np.asarray((lower_z + upper_z) / 2 - label_z)


def is_amide_peak_missed(offsets_ppm: FloatArray, shift_ppm: FloatArray) -> BoolArray:
    """Return (voxel,) whether a B0 error of `shift_ppm` leaves no offset near the narrow amide peak of high fields."""
    nearby_ppm = offsets_ppm[np.abs(offsets_ppm - AMIDE_PPM) <= np.fmax.reduce(np.abs(shift_ppm)) + 1]
    distances_ppm = np.abs(nearby_ppm - shift_ppm[:, None] - AMIDE_PPM)
    grid_distance_ppm = np.abs(offsets_ppm - AMIDE_PPM).min()  # the corrected spectrum is interpolated from this grid
    return np.asarray(distances_ppm.min(axis=1, initial=np.inf).clip(grid_distance_ppm) > _MAX_PEAK_DISTANCE_PPM)


def compute_lorentzian_difference(spectra: ZSpectra, fit: PoolFit, offset_ppm: float) -> FloatArray:
    """Return (voxel,) Z of the fitted water and MT lines minus the spectrum's Z, at one offset."""
    lines = line_fitting.compute_line_shapes(fit.parameters, np.array([offset_ppm]))[:, :, 0]
    background = lines[:, [pool.is_background for pool in fit.pools]].sum(axis=1)
    return np.asarray((fit.parameters[:, 0] - background - interpolate_z(spectra, offset_ppm)) / fit.scale)


def compute_mtr_rex(fit: PoolFit, pool_index: int) -> tuple[FloatArray, FloatArray]:
    """Return (voxel,) 1/Z - 1/Zref at a pool's fitted centre, and its standard error.

    Zref is the fit without that pool (Zaiss 2014).
    """
    centres_ppm = fit.parameters[:, 3 + 3 * pool_index, None]
    label_z = line_fitting.compute_model_spectra(fit.parameters, centres_ppm)[:, 0] / fit.scale
    reference_z = label_z + fit.get_amplitude(pool_index)
    label_z, reference_z = np.where(
        np.minimum(label_z, reference_z) > _MIN_INVERTIBLE_Z, [label_z, reference_z], np.nan
    )
    return 1 / label_z - 1 / reference_z, fit.amplitude_errors[:, pool_index] / reference_z**2
