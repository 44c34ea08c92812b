"""The JSON file of a pH calibration. Its keys are a stored schema."""

import json
from pathlib import Path
from typing import Any, get_args

from spinscout.cest.dynamics.calibration import PhCalibration, RatioMetric
from spinscout.errors import InputError, attach_error_source
from spinscout.io.images.sidecar import normalise_key, parse_number_list, read_sidecar

_FORMAT_VERSION = 1
_REMEDY = "Give PeaksPpm, Ph, Ratio, Metric, SaturationB1uT, SaturationTimeS and MagneticFieldStrength"


def read_ph_calibration(path: str | Path) -> PhCalibration:
    """Read a calibration that `spinscout ph` wrote, or one that was typed with the same keys.

    Args:
        path: The JSON file.

    Raises:
        InputError: A key is missing, or a value is invalid.

    Examples:
        >>> import json, pathlib
        >>> import spinscout as ss
        >>> members = {"PeaksPpm": [4.2, 5.5], "Ph": [6, 6.5, 7], "Ratio": [2, 1, 0.6], "Metric": "inverse"}
        >>> members |= {"SaturationB1uT": 3, "SaturationTimeS": 5, "MagneticFieldStrength": 7}
        >>> _ = pathlib.Path("iopamidol.json").write_text(json.dumps(members))
        >>> ss.read_ph_calibration("iopamidol.json").peaks_ppm
        (4.2, 5.5)
    """
    members = read_sidecar(Path(path))

    def parse_numbers(key: str, count: int | None = None) -> tuple[float, ...]:
        values = parse_number_list(members, key)
        if values is None or len(values) != (count or len(values)):
            raise InputError(f"{key} is missing, or does not have {count or 'any'} value(s)", _REMEDY)
        return tuple(values.tolist())

    with attach_error_source(path):
        if members.get(normalise_key("FormatVersion"), _FORMAT_VERSION) != _FORMAT_VERSION:
            raise InputError("a newer SpinScout wrote it", "Update SpinScout")
        numerator_ppm, denominator_ppm = parse_numbers("PeaksPpm", 2)
        metric: Any = str(members.get("metric")).strip().lower()
        if metric not in get_args(RatioMetric):
            raise InputError(f"Metric is '{metric}'", 'Give "inverse" for 1/Z - 1/Zref, or "difference" for Zref - Z')
        return PhCalibration(
            peaks_ppm=(numerator_ppm, denominator_ppm),
            ph=parse_numbers("Ph"),
            ratios=parse_numbers("Ratio"),
            metric=metric,
            b1_ut=parse_numbers("SaturationB1uT", 1)[0],
            saturation_time_s=parse_numbers("SaturationTimeS", 1)[0],
            field_t=parse_numbers("MagneticFieldStrength", 1)[0],
        )


def write_ph_calibration(path: Path, calibration: PhCalibration) -> None:
    """Write a calibration for `read_ph_calibration`."""
    members = {
        "FormatVersion": _FORMAT_VERSION,
        "PeaksPpm": calibration.peaks_ppm,
        "Ph": calibration.ph,
        "Ratio": calibration.ratios,
        "Metric": calibration.metric,
        "SaturationB1uT": calibration.b1_ut,
        "SaturationTimeS": calibration.saturation_time_s,
        "MagneticFieldStrength": calibration.field_t,
    }
    path.write_text(json.dumps(members, indent=1), encoding="utf-8")
