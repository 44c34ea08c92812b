"""The JSON sidecar that describes the saturation of a series."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from spinscout.cest.series import GYROMAGNETIC_MHZ_PER_T, Saturation
from spinscout.core.image import FloatArray
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.images.saturation_keys import check_misspelt_keys
from spinscout.io.offset_units import build_offset_list
from spinscout.io.text import MAX_QUOTED_LENGTH, parse_number, read_text

IMAGE_SUFFIX = re.compile(r"\.(nii|nii\.gz|(se[gq]\.)?(nrrd|nhdr))$", re.IGNORECASE)

# A larger value indicates a wrong unit, such as MHz for tesla or milliseconds for seconds.
MAX_FIELD_T = 30
_MAX_B1_UT = 50
_MAX_CARRIER_MHZ = 1500
_MAX_SATURATION_TIME_S = 60
_MAX_REPETITION_TIME_S = 300
_MAX_PULSE_COUNT = 100_000
_MAX_FLIP_ANGLE_DEGREES = 180

_DECIMAL_COUNT = 6  # in written values; far below the precision of any scanner setting
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def find_sibling_file(image_path: Path, suffix: str) -> Path:
    """Return `image_path` with another suffix, in the letter case that it has on disk if it exists."""
    expected = image_path.with_name(IMAGE_SUFFIX.sub("", image_path.name) + suffix)
    if expected.exists() or not expected.parent.is_dir():
        return expected
    return next((path for path in expected.parent.iterdir() if path.name.lower() == expected.name.lower()), expected)


def normalise_key(key: str) -> str:
    """Convert a JSON key to lower case, write the micro sign as u, and remove spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]", "", re.sub("[\u00b5\u03bc]", "u", key)).lower()


def read_sidecar(path: Path, *, embedded_json: str | None = None) -> dict[str, Any]:
    """Read a JSON object and normalise its keys.

    Args:
        path: The JSON file, or the image whose header provided `embedded_json`.
        embedded_json: Text to parse instead of the file's content.
    """
    with convert_read_errors(path, "JSON"):
        try:
            fields = json.loads(embedded_json or read_text(path), object_pairs_hook=_build_json_object)
        except json.JSONDecodeError as error:
            remedy = "Correct it: JSON has double quotes, decimal points, and no comments or trailing commas"
            raise InputError(f"line {error.lineno} is not valid JSON ({error.msg})", remedy) from error
        if not isinstance(fields, dict):
            raise InputError("it is not a JSON object", 'Write it as {"OffsetsPpm": [...]}')
        return {normalise_key(key): value for key, value in fields.items()}


def _build_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Reject a key that is repeated with another value, of which the JSON parser would keep the last."""
    values_by_key: dict[str, Any] = {}
    for key, value in pairs:
        if values_by_key.setdefault(normalise_key(key), value) != value:
            raise InputError(f"the key '{key[:MAX_QUOTED_LENGTH]}' appears twice", "Rename or remove one of the two")
    return dict(pairs)


def parse_number_list(fields: dict[str, Any], key: str) -> FloatArray | None:
    """Parse a number or a list of numbers as a 1D array, with NaN for null. Return None if `key` has no value."""
    value = fields.get(normalise_key(key))
    if value is None or value == "":
        return None
    items = np.ravel(np.array(value, dtype=object))
    numbers = [np.nan if item is None else parse_number(str(item)) for item in items]
    if None in numbers:
        invalid_text = str(items[numbers.index(None)])[:MAX_QUOTED_LENGTH]
        raise InputError(f"{key} contains {invalid_text!r}, not a number", "Give only numbers")
    return np.array(numbers, float)


def parse_frame_times_ms(fields: dict[str, Any], key: str, frame_count: int) -> FloatArray | None:
    """Convert EchoTime or RepetitionTime to milliseconds. Return None unless it is a list with one value per frame."""
    if not isinstance(fields.get(normalise_key(key)), list):
        return None
    times_s = parse_number_list(fields, key)
    return 1000 * times_s if times_s is not None and len(times_s) == frame_count else None


def parse_saturation(fields: dict[str, Any], frame_count: int) -> Saturation:
    """Validate the saturation fields of a sidecar. The offsets are NaN if OffsetsPpm is absent."""
    fields = {"normalized" if key == "normalised" else key: value for key, value in fields.items()}
    check_misspelt_keys(fields.keys())
    offsets_ppm = parse_number_list(fields, "OffsetsPpm")
    b1_ut = parse_number_list(fields, "SaturationB1uT")
    _check_length("OffsetsPpm", offsets_ppm, frame_count, allow_scalar=False)
    _check_length("SaturationB1uT", b1_ut, frame_count, allow_scalar=True)
    b1_ut = np.broadcast_to(np.nan if b1_ut is None else b1_ut, frame_count)
    if (is_implausible := (b1_ut < 0) | (b1_ut > _MAX_B1_UT)).any():
        cause = f"SaturationB1uT is {b1_ut[is_implausible][0]:g}, outside 0 to {_MAX_B1_UT}"
        raise InputError(cause, "Give the amplitude in uT, not in nT or Hz, and 0 for no saturation")
    if offsets_ppm is None:
        offsets_ppm = np.full(frame_count, np.nan)
    elif np.isfinite(offsets_ppm[b1_ut != 0]).all():
        offsets_ppm = build_offset_list(np.nan_to_num(offsets_ppm), stated_unit="ppm").values
    else:
        remedy = "Give every frame an offset, and a reference frame 50 ppm or more"
        raise InputError("OffsetsPpm has a missing value", remedy)

    normalized = str(fields.get("normalized") or False).strip().lower()
    if normalized not in _BOOLEANS:
        raise InputError(f"Normalized is {normalized!r}", "Give true or false")
    carrier_mhz = _parse_positive_number(fields, "ImagingFrequency", maximum=_MAX_CARRIER_MHZ, unit="MHz")
    nominal_field_t = _parse_positive_number(fields, "MagneticFieldStrength", maximum=MAX_FIELD_T, unit="tesla")
    time_s, frame_times_s = _parse_saturation_times(fields, frame_count)
    field_t = carrier_mhz / GYROMAGNETIC_MHZ_PER_T if carrier_mhz else nominal_field_t
    pulse_count = _parse_positive_number(fields, "PulseCount", maximum=_MAX_PULSE_COUNT, unit="pulses")
    return Saturation(
        offsets_ppm,
        b1_ut,
        time_s,
        field_t,
        carrier_mhz,
        _BOOLEANS[normalized],
        duty_cycle=_parse_positive_number(fields, "DutyCycle", maximum=1, unit="fractions of SaturationTimeS"),
        pulse_count=round(pulse_count) if pulse_count else None,
        repetition_times_s=_parse_repetition_times(fields, frame_count),
        flip_angle_degrees=_parse_flip_angle(fields),
        frame_times_s=frame_times_s,
    )


def _parse_saturation_times(fields: dict[str, Any], frame_count: int) -> tuple[float | None, FloatArray | None]:
    """Return the saturation time of all frames, or else (frame,) times that differ."""
    times_s = parse_number_list(fields, "SaturationTimeS")
    if times_s is None or len(np.unique(times_s)) < 2:
        return _parse_positive_number(fields, "SaturationTimeS", maximum=_MAX_SATURATION_TIME_S, unit="seconds"), None
    _check_length("SaturationTimeS", times_s, frame_count, allow_scalar=True)
    if not ((times_s >= 0) & (times_s <= _MAX_SATURATION_TIME_S)).all():
        cause = f"SaturationTimeS has a value outside 0 to {_MAX_SATURATION_TIME_S:g}"
        raise InputError(cause, "Give each frame's saturation time in seconds")
    return None, times_s


def parse_denoising_method(fields: dict[str, Any]) -> str | None:
    """Return the method that the `denoise` job recorded in the sidecar of its output."""
    record = fields.get("denoising")
    return str(record["method"]) if isinstance(record, dict) and "method" in record else None


def build_sidecar(saturation: Saturation | None) -> dict[str, Any]:
    """Return the sidecar fields for `saturation`, omitting unknown values."""
    if saturation is None:
        return {}
    offsets_ppm = saturation.offsets_ppm.astype(float).round(_DECIMAL_COUNT)
    fields = {
        "OffsetsPpm": offsets_ppm.tolist() if np.isfinite(offsets_ppm).all() else None,
        "SaturationB1uT": _format_frame_values(saturation.b1_ut),
        "SaturationTimeS": _format_frame_values(saturation.get_frame_times_s()),
        "MagneticFieldStrength": saturation.field_t and round(saturation.field_t, _DECIMAL_COUNT),
        "ImagingFrequency": saturation.carrier_mhz,
        "Normalized": saturation.normalized,
        "DutyCycle": saturation.duty_cycle and round(saturation.duty_cycle, _DECIMAL_COUNT),
        "PulseCount": saturation.pulse_count,
        "RepetitionTime": _format_frame_values(saturation.repetition_times_s),
        "FlipAngle": saturation.flip_angle_degrees,
    }
    return {key: value for key, value in fields.items() if value is not None}


def _format_frame_values(values: FloatArray | None) -> float | list[float | None] | None:
    """Return one number if all frames share it, and otherwise a list with null for NaN."""
    if values is None:
        return None
    numbers = [None if np.isnan(value) else round(float(value), _DECIMAL_COUNT) for value in values]
    return numbers[0] if len(set(numbers)) == 1 else numbers


def _parse_repetition_times(fields: dict[str, Any], frame_count: int) -> FloatArray | None:
    times_s = parse_number_list(fields, "RepetitionTime")
    if times_s is None or not times_s.any():  # converters write 0 if they find none
        return None
    _check_length("RepetitionTime", times_s, frame_count, allow_scalar=True)
    if (is_implausible := (times_s <= 0) | (times_s > _MAX_REPETITION_TIME_S)).any():
        cause = f"RepetitionTime is {times_s[is_implausible][0]:g}, outside 0 to {_MAX_REPETITION_TIME_S}"
        raise InputError(cause, "Give it in seconds")
    return np.broadcast_to(times_s, frame_count)


def _parse_flip_angle(fields: dict[str, Any]) -> float | None:
    angles = parse_number_list(fields, "FlipAngle")
    if angles is None or not angles.any():
        return None
    return _parse_positive_number(fields, "FlipAngle", maximum=_MAX_FLIP_ANGLE_DEGREES, unit="degrees")


def _check_length(key: str, values: FloatArray | None, frame_count: int, *, allow_scalar: bool) -> None:
    if values is None or len(values) == frame_count or (allow_scalar and len(values) == 1):
        return
    remedy = "Give one value per frame, and save the series as (x, y, slice, frame)"
    raise InputError(f"{key} has {len(values)} values for {frame_count} frames", remedy)


def _parse_positive_number(fields: dict[str, Any], key: str, *, maximum: float, unit: str) -> float | None:
    values = parse_number_list(fields, key)
    if values is None:
        return None
    if len(set(values.tolist())) != 1 or not 0 < values[0] <= maximum:
        raise InputError(f"{key} is {values.tolist()}", f"Give one number in {unit}, above 0 and up to {maximum:g}")
    return float(values[0])
