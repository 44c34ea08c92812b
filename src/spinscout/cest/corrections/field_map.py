"""B0 and B1 maps from a given image, a WASSR scan or a WASABI scan."""

from dataclasses import dataclass

import numpy as np

from spinscout.cest.companions import CompanionImage, sample_map
from spinscout.cest.corrections.frame_selection import drop_transient_frames
from spinscout.cest.corrections.normalisation import group_by_power
from spinscout.cest.corrections.wasabi import fit_wasabi
from spinscout.cest.corrections.wassr import estimate_b0_by_symmetry
from spinscout.cest.series import Series, ZSpectra
from spinscout.core.image import BoolArray, FloatArray, Image
from spinscout.errors import InputError, attach_error_source

_MIN_SWEEP_OFFSET_COUNT = 5  # a dip with two samples on each flank
_MAX_PLAUSIBLE_B0_PPM = 6  # beyond this, a map is in Hz
_PLAUSIBLE_B1_RANGE = (0.3, 1.5)  # as a fraction of the nominal value
_B1_UNIT_TOLERANCE = 0.15  # logarithmic; a calibrated coil's median is this close to nominal
_MIN_PLAUSIBLE_FRACTION = 0.5  # of the mask's voxels, for a given map


@dataclass(frozen=True)
class FieldMap:
    """The fields at a mask's voxels.

    Attributes:
        source: The method or origin, as text.
        water_ppm: (voxel,) water frequencies, relative to `carrier_mhz`.
        carrier_mhz: The carrier frequency of the scan that the map is from.
        relative_b1: (voxel,) B1 as a fraction of its nominal value, if the method measures it.
    """

    source: str
    water_ppm: FloatArray
    carrier_mhz: float | None = None
    relative_b1: FloatArray | None = None


def sample_b0_map(b0_map: CompanionImage, mask: Image) -> FieldMap:
    """Sample a map in ppm at the voxels of `mask`."""
    water_ppm = sample_map(b0_map, mask)
    if not np.mean(np.abs(water_ppm) < _MAX_PLAUSIBLE_B0_PPM) > _MIN_PLAUSIBLE_FRACTION:
        raise InputError("it does not cover the mask with values in ppm", "Convert it from Hz", b0_map.source)
    return FieldMap("the given map", water_ppm)


def sample_b1_map(b1_map: CompanionImage, mask: Image, powers_ut: FloatArray) -> FloatArray:
    """Sample a map of relative B1 at the voxels of `mask`; NaN where it is not positive.

    Raises:
        InputError: The values are not near 1, or are nearer to one of the nominal `powers_ut`, as in a map in uT.
    """
    relative_b1 = sample_map(b1_map, mask)
    min_b1, max_b1 = _PLAUSIBLE_B1_RANGE
    remedy = "Give it as a fraction of the nominal power, not in percent or uT"
    if not np.mean((relative_b1 > min_b1) & (relative_b1 < max_b1)) > _MIN_PLAUSIBLE_FRACTION:
        raise InputError("it does not cover the mask with values near 1", remedy, b1_map.source)
    median = float(np.median(relative_b1[relative_b1 > 0]))
    deviation = abs(np.log(median))
    nearer_powers_ut = powers_ut[np.abs(np.log(median / powers_ut)) < min(deviation / 2, _B1_UNIT_TOLERANCE)]
    if deviation > _B1_UNIT_TOLERANCE and len(nearer_powers_ut):
        cause = f"its median in the mask is {median:.3g}, near the nominal {nearer_powers_ut[0]:g} uT, so it is in uT"
        raise InputError(cause, "Divide it by the nominal power that it was measured for", b1_map.source)
    return np.where(relative_b1 > 0, relative_b1, np.nan)


def estimate_wassr_map(series: Series, mask: BoolArray) -> FieldMap:
    """Estimate B0 from a WASSR scan on the grid of `mask`."""
    sweep = _extract_sweep(series, mask)
    return FieldMap("WASSR", estimate_b0_by_symmetry(sweep.values, sweep.offsets_ppm), series.saturation.carrier_mhz)


def estimate_wasabi_map(series: Series, mask: BoolArray) -> FieldMap:
    """Estimate B0 and B1 from a WASABI scan on the grid of `mask`."""
    sweep = _extract_sweep(series, mask)
    saturation = series.saturation
    if not (sweep.b1_ut and saturation.time_s and saturation.field_t):
        raise InputError(
            "a WASABI fit needs the saturation power, the pulse duration and the field strength",
            "Add SaturationB1uT, SaturationTimeS and MagneticFieldStrength to its sidecar",
            series.source,
        )
    with attach_error_source(series.source):
        water_ppm, relative_b1 = fit_wasabi(
            sweep.values, sweep.offsets_ppm, sweep.b1_ut, saturation.time_s, saturation.field_t, mask
        )
    return FieldMap("WASABI", water_ppm, saturation.carrier_mhz, relative_b1)


def _extract_sweep(series: Series, mask: BoolArray) -> ZSpectra:
    series = drop_transient_frames(series, mask)
    values = series.image.frames[mask]
    powers = group_by_power(np.where(np.isinf(values), np.nan, values), series.saturation)
    if len(powers) != 1 or len(powers[0].offsets_ppm) < _MIN_SWEEP_OFFSET_COUNT:
        cause = f"it is not one sweep of at least {_MIN_SWEEP_OFFSET_COUNT} offsets at one power"
        raise InputError(cause, "Give another scan, or `none`", series.source)
    return powers[0]
