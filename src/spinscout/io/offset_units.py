"""Resolution of the unit, ppm or Hz, of saturation offsets."""

import re
from dataclasses import dataclass

import numpy as np

from spinscout.cest.series import GYROMAGNETIC_MHZ_PER_T
from spinscout.core.image import FloatArray
from spinscout.errors import InputError

CANONICAL_UNITS = {"ppm": "ppm", "hz": "Hz"}  # by lower-case spelling

# A spectrum in ppm has at least half of its offsets near water; one in Hz does not.
_NEAR_WATER_PPM = 20
_MIN_NEAR_WATER_FRACTION = 0.5
# A long list with a larger median offset is in Hz. A short one may consist of reference frames.
_MAX_MEDIAN_OFFSET_PPM = 200
_MIN_SWEEP_OFFSET_COUNT = 10

_UNIT = re.compile(r"(?<![a-z])(ppm|khz|hz|hertz)(?![a-z])", re.IGNORECASE)
_OTHER_QUANTITY = re.compile(r"(?<![\w.])[\d.]+ ?(ppm|[km]?hz)|mhz", re.IGNORECASE)  # as in the title "B1 = 100 Hz"
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?<![^a-z]k)(?<!^k)(?=Ppm|Hz|PPM)")  # in offsetHz, but not in kHz


@dataclass(frozen=True)
class OffsetList:
    """(frame,) saturation offsets and their unit, `ppm` or `Hz`."""

    values: FloatArray
    unit: str

    def to_ppm(self, field_t: float | None) -> FloatArray:
        """Return the offsets in ppm. `field_t` is required only if they are in Hz."""
        if self.unit == "ppm":
            return self.values
        if not field_t:
            raise InputError(
                "the offsets are in Hz and the scan does not state its field strength",
                "Give the exact field strength with --field-strength (7.05 for 300 MHz)",
            )
        return self.values / (field_t * GYROMAGNETIC_MHZ_PER_T)


def parse_unit(label: str) -> str | None:
    """Return the unit in a column header or variable name, or None if it has neither ppm nor Hz, or both."""
    words = _CAMEL_CASE_BOUNDARY.sub(" ", _OTHER_QUANTITY.sub(" ", label))
    units = {unit.lower() for unit in _UNIT.findall(words)}
    if units == {"khz"}:
        raise InputError("the offsets are in kHz", "Give them in Hz or ppm")
    if units == {"ppm"}:
        return "ppm"
    return "Hz" if units and "ppm" not in units else None


def build_offset_list(values: FloatArray, *, stated_unit: str | None, offset_unit: str = "stated") -> OffsetList:
    """Validate offsets and resolve their unit. Without one, they are ppm only if they are implausible in Hz.

    Args:
        values: (frame,) offsets.
        stated_unit: `ppm` or `Hz`, if the file states it.
        offset_unit: The value of `--offset-unit`: `stated`, `ppm` or `hz`.
    """
    user_unit = CANONICAL_UNITS.get(offset_unit)
    if user_unit and stated_unit and user_unit != stated_unit:
        cause = f"it states {stated_unit}, but --offset-unit is {user_unit}"
        raise InputError(cause, "Remove the option, or correct the file")
    if not np.isfinite(values).all():
        raise InputError("an offset is not a finite number", "Give a reference frame an offset of 50 ppm or more")
    unit = user_unit or stated_unit
    magnitudes = np.abs(np.unique(values))
    subject = f"the offsets, {values.min():g} to {values.max():g},"
    if unit is None and np.mean(magnitudes <= _NEAR_WATER_PPM) < _MIN_NEAR_WATER_FRACTION:
        raise InputError(f"{subject} state no unit and could be Hz", "Add --offset-unit hz or --offset-unit ppm")
    is_sweep = len(magnitudes) >= _MIN_SWEEP_OFFSET_COUNT
    if unit == "ppm" and is_sweep and np.median(magnitudes) > _MAX_MEDIAN_OFFSET_PPM:
        cause = f"{subject} are given as ppm but appear to be in Hz"
        raise InputError(cause, "Convert them, or list them under the header Hz")
    return OffsetList(values, unit or "ppm")
