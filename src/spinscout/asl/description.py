"""An acquisition as text: the name of its protocol, and its parameters with their sources."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from spinscout.asl.perfusion import PerfusionUnit
from spinscout.asl.series.acquisition import Acquisition, AslSeries, VolumeType
from spinscout.asl.series.subtraction import Subtraction
from spinscout.core.image import FloatArray

_SPACING_TOLERANCE_MM = 1e-3  # makes a spacing such as 3.75 mm round the same way in every file
# These are part of the stored protocol names.
_SOURCE_NAMES = {
    VolumeType.CONTROL: "pairs",
    VolumeType.DIFFERENCE: "deltam",
    VolumeType.CBF: "CBF map",
    VolumeType.MAP: "map",
}
_TIME_LABELS = {
    "plds_s": "PLD or inversion time (s)",
    "labelling_durations_s": "Labelling duration (s)",
    "echo_times_s": "Echo time (s)",
    "repetition_times_s": "Repetition time (s)",
}


class Parameter(NamedTuple):
    """A row of the acquisition's description."""

    label: str
    value: str
    source: str


def format_protocol(series: AslSeries, subtraction: Subtraction, unit: PerfusionUnit) -> str:
    """Return the protocol's name. Reference files are keyed by it, so its wording is part of their format."""

    def format_times(name: str, times_s: FloatArray) -> str:
        times_s = times_s[subtraction.volume_indices]
        distinct_s = sorted(set(times_s[np.isfinite(times_s)].round(2)))
        return f"{name} {'/'.join(f'{time_s:g}' for time_s in distinct_s)} s" if distinct_s else ""

    acquisition = series.acquisition
    spacing_mm = [round(float(size) + _SPACING_TOLERANCE_MM, 1) for size in sorted(series.image.spacing_mm)]
    phrases = [
        acquisition.vendor,
        f"{round(2 * acquisition.field_strength_t) / 2:g} T" if acquisition.field_strength_t else "",
        f"{acquisition.readout} {acquisition.labelling_type}".strip(),
        format_times("bolus", acquisition.labelling_durations_s),
        format_times("delay", acquisition.plds_s),
        "suppressed" if acquisition.is_background_suppressed else "",
        "x".join(f"{size:g}" for size in spacing_mm) + " mm",
        f"{_SOURCE_NAMES[subtraction.source_type]} in {unit}",
    ]
    return ", ".join(filter(None, phrases))


def list_parameters(acquisition: Acquisition, subtraction: Subtraction) -> tuple[Parameter, ...]:
    """Describe the volume types, the timing of the perfusion volumes, and M0."""
    counts = ", ".join(f"{count} {name}" for name, count in Counter(acquisition.volume_types).items())
    parameters = [Parameter("Volumes", counts, acquisition.sources.get("volume_types", ""))]
    for attribute, label in _TIME_LABELS.items():
        times_s = getattr(acquisition, attribute)[subtraction.volume_indices]
        text = ", ".join(f"{time_s:.4g}" for time_s in np.unique(times_s[np.isfinite(times_s)]))
        parameters.append(Parameter(label, text or "unknown", acquisition.sources.get(attribute, "") if text else ""))
    m0 = subtraction.m0
    parameters.append(Parameter("M0", "found" if m0 else "none", m0.source if m0 else ""))
    if acquisition.is_background_suppressed is not None:
        source = acquisition.sources.get("is_background_suppressed", "BackgroundSuppression")
        parameters.append(
            Parameter("Background suppression", str(acquisition.is_background_suppressed).lower(), source)
        )
    if acquisition.labelling_efficiency:
        parameters.append(Parameter("Efficiency", f"{acquisition.labelling_efficiency:g}", "LabelingEfficiency"))
    return tuple(parameters)
