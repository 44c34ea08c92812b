"""Normalisation of frames to Z: the scale and drift of S0, and the averaging of repeated offsets."""

from dataclasses import replace

import numpy as np

from spinscout.cest.series import Saturation, Series, ZSpectra
from spinscout.core.image import BoolArray, FloatArray, as_float32
from spinscout.errors import InputError

REPEAT_TOLERANCE_PPM = 0.005  # frames whose offsets differ by less are repeats
_GAIN_TOLERANCE = 1e-3  # relative
_PLATEAU_TOLERANCE = 0.05  # relative; frames this close to the brightest form the spectrum's plateau
# Plausible values of the brightest frame's Z. The minima are well below those of muscle, the tissue with the most MT.
_MAX_Z = 1.08
_MIN_REFERENCE_Z = 0.85
_NEAR_WATER_PPM = 4
_MIN_Z_NEAR_WATER = 0.02
_MIN_Z_AT_UNKNOWN_POWER = 0.1
_MIN_Z_AT_ZERO_POWER = 0.7
_MT_SATURATION_PER_UT2 = 0.35
_UNSATURATED_OFFSET_PPM = 200  # references beyond it are equivalent
_MIN_REFERENCE_OFFSET_RATIO = 0.95  # of the furthest reference's offset
_MIN_OUTERMOST_OFFSET_RATIO = 0.995


def _compute_min_plausible_z(saturation: Saturation, z: FloatArray, frame: int) -> float:
    """Return the lower limit for the brightest `frame` of the (frame,) median spectrum `z`."""
    if saturation.is_reference[frame]:
        return _MIN_REFERENCE_Z
    is_plateau = np.abs(z - z[frame]) <= _PLATEAU_TOLERANCE * abs(z[frame])
    if np.abs(saturation.offsets_ppm[is_plateau]).max() < _NEAR_WATER_PPM:
        return _MIN_Z_NEAR_WATER
    b1_ut = saturation.b1_ut[frame]
    if np.isnan(b1_ut):
        return _MIN_Z_AT_UNKNOWN_POWER
    return float(_MIN_Z_AT_ZERO_POWER / (1 + _MT_SATURATION_PER_UT2 * b1_ut**2))


def _select_scale_factor(scan: Series, m0: Series, z: FloatArray) -> float:
    """Return the ratio of receiver gains or 1, whichever makes the (frame,) median spectrum `z` plausible."""
    frame = int(np.argmax(z))
    min_z = _compute_min_plausible_z(scan.saturation, z, frame)
    factors = [1.0]
    if scan.gain and m0.gain and not np.isclose(scan.gain.value, m0.gain.value, rtol=_GAIN_TOLERANCE):
        factors.insert(0, m0.gain.value / scan.gain.value)
    plausible_factors = [factor for factor in factors if min_z <= z[frame] * factor <= _MAX_Z]
    if not plausible_factors:
        raise InputError(
            f"with S0 from {m0.name}, Z of {scan.name} at {scan.saturation.offsets_ppm[frame]:.3g} ppm would be "
            f"{z[frame] * factors[0]:.3g}, outside {min_z:.2f} to {_MAX_Z}, so their scales or sequences differ",
            "Specify the matching scan with --m0, or use --m0 none for relative results",
        )
    if len(plausible_factors) > 1 and scan.gain and not scan.gain.in_pixels:
        raise InputError(
            f"{scan.name} and its S0, {m0.name}, have different receiver gains, and it is unknown whether this "
            "version of ParaVision compensates for the gain",
            "Use an S0 with the same gain, or --m0 none for relative results",
        )
    return plausible_factors[0]


def match_s0_scale(scans: list[Series], m0: Series, tissue: BoolArray) -> list[Series]:
    """Rescale `scans` to the receiver gain of the separate S0 scan `m0`.

    Raises:
        InputError: No scale gives a plausible Z in `tissue` far from water, or the scale is ambiguous.
    """
    s0 = m0.image.frames[tissue].mean(axis=1)
    is_valid = np.isfinite(s0) & (s0 > 0)
    rescaled = []
    for scan in scans:
        z = np.median(scan.image.frames[tissue][is_valid] / s0[is_valid, None], axis=0)
        factor = np.float32(_select_scale_factor(scan, m0, z))
        rescaled.append(replace(scan, image=scan.image.with_data(scan.image.frames * factor)))
    return rescaled


def select_reference_frames(saturation: Saturation) -> BoolArray:
    """Return the (frame,) mask of the least saturated reference frames, which serve as S0."""
    distance_ppm = np.where(saturation.b1_ut == 0, np.inf, np.abs(saturation.offsets_ppm)) * saturation.is_reference
    min_distance_ppm = min(_MIN_REFERENCE_OFFSET_RATIO * distance_ppm.max(), _UNSATURATED_OFFSET_PPM)
    return np.asarray(saturation.is_reference & (distance_ppm >= min_distance_ppm))


def select_outermost_frames(offsets_ppm: FloatArray) -> BoolArray:
    """Return the (frame,) mask of the offsets furthest from water, which substitute for a missing S0."""
    return np.asarray(np.abs(offsets_ppm) >= _MIN_OUTERMOST_OFFSET_RATIO * np.abs(offsets_ppm).max())


def estimate_drift(levels: FloatArray, is_reference: BoolArray) -> FloatArray:
    """Interpolate the signal drift linearly between runs of consecutive reference frames.

    Args:
        levels: (frame,) mean intensities in tissue.
        is_reference: (frame,) mask of reference frames with equal saturation.

    Returns:
        (frame,) signal relative to the mean of the reference frames.
    """
    frames = np.flatnonzero(is_reference)
    runs = np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1)
    trend = np.interp(np.arange(len(levels)), [run.mean() for run in runs], [levels[run].mean() for run in runs])
    return np.asarray(trend / levels[frames].mean())


def group_by_power(values: FloatArray, saturation: Saturation) -> tuple[ZSpectra, ...]:
    """Sort (voxel, frame) `values` by power and offset, average repeats, and exclude reference frames."""
    powers = []
    for label in np.unique(saturation.power_labels[~saturation.is_reference]):
        frames = np.flatnonzero((saturation.power_labels == label) & ~saturation.is_reference)
        frames = frames[np.argsort(saturation.offsets_ppm[frames], kind="stable")]
        starts = np.r_[0, np.flatnonzero(np.diff(saturation.offsets_ppm[frames]) > REPEAT_TOLERANCE_PPM) + 1]
        counts = np.diff(starts, append=len(frames))
        offsets = np.add.reduceat(saturation.offsets_ppm[frames], starts) / counts
        means = np.add.reduceat(values[:, frames], starts, axis=1) / as_float32(counts)
        b1_ut = round(float(saturation.b1_ut[frames[0]]), 4) if label > 0 else None
        powers.append(ZSpectra(means, offsets, b1_ut))
    return tuple(powers)
