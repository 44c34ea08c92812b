"""The relation between pH and the ratio of an agent's two CEST effects, under one saturation."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.interpolate import PchipInterpolator

from spinscout.core.image import FloatArray
from spinscout.errors import InputError

# `inverse` is 1/Z - 1/Zref, from which direct saturation cancels; `difference` is Zref - Z.
RatioMetric = Literal["inverse", "difference"]

MIN_POINT_COUNT = 3
_MAX_EXTRAPOLATION_PH = 0.1  # so that noise does not remove half of the voxels at an end of the range
_PROTOCOL_TOLERANCE = 0.03  # relative; allows for nominal and actual field strengths


@dataclass(frozen=True)
class PhCalibration:
    """Measured ratios at known pH, from `calibrate_ph` or `read_ph_calibration`.

    Attributes:
        peaks_ppm: The offsets of the ratio's numerator and denominator.
        ph: The known values.
        ratios: The ratio at each.
        metric: How each peak's effect is measured.
        b1_ut: The saturation amplitude.
        saturation_time_s: The saturation time.
        field_t: The static field.

    Raises:
        InputError: There are too few points, or the ratio does not rise or fall strictly with pH.
    """

    peaks_ppm: tuple[float, float]
    ph: tuple[float, ...]
    ratios: tuple[float, ...]
    metric: RatioMetric
    b1_ut: float
    saturation_time_s: float
    field_t: float

    def __post_init__(self) -> None:
        if len(self.ph) != len(self.ratios) or len(set(self.ph)) < max(MIN_POINT_COUNT, len(self.ph)):
            cause = f"the calibration has {len(set(self.ph))} distinct pH values and {len(self.ratios)} ratios"
            raise InputError(cause, f"Give one ratio at each of {MIN_POINT_COUNT} or more pH values")
        if not all(0 < ph < 14 for ph in self.ph) or not all(0 < ratio < np.inf for ratio in self.ratios):
            raise InputError("the calibration has a pH outside 0 to 14, or a ratio that is not positive", "Correct it")
        points = sorted(zip(self.ph, self.ratios, strict=True))
        steps = np.diff([ratio for _, ratio in points])
        if not ((steps > 0).all() or (steps < 0).all()):
            listing = ", ".join(f"{ratio:.3g} at pH {ph:g}" for ph, ratio in points)
            cause = f"the ratio does not rise or fall strictly with pH ({listing})"
            raise InputError(cause, "Check the order of the pH values, and omit those beyond the agent's range")

    def check_protocol(self, b1_ut: float, saturation_time_s: float, field_t: float) -> None:
        """Raise an InputError unless an exam's saturation is that of the calibration."""
        for label, actual, expected in (
            ("saturation power in uT", b1_ut, self.b1_ut),
            ("saturation time in s", saturation_time_s, self.saturation_time_s),
            ("field strength in T", field_t, self.field_t),
        ):
            if not np.isclose(actual, expected, rtol=_PROTOCOL_TOLERANCE):
                cause = f"its {label} is {actual:.3g}, but that of the calibration is {expected:.3g}"
                raise InputError(cause, "Calibrate on a phantom that is scanned with this protocol")

    def convert_ratios(self, ratios: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the pH of positive `ratios`, NaN outside the calibrated range, and its derivative by ln(ratio)."""
        order = np.argsort(self.ratios)
        knots = np.log(self.ratios)[order]
        values = np.array(self.ph)[order]
        curve = PchipInterpolator(knots, values)
        log_ratios = np.log(ratios)
        clipped = np.clip(log_ratios, knots[0], knots[-1])
        secants = np.diff(values) / np.diff(knots)
        end_slopes = np.where(log_ratios < knots[0], secants[0], secants[-1])
        excess = end_slopes * (log_ratios - clipped)
        ph = np.where(np.abs(excess) <= _MAX_EXTRAPOLATION_PH, curve(clipped) + excess, np.nan)
        return ph, np.where(excess == 0, curve(clipped, 1), end_slopes)
