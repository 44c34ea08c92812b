"""The files and the text of the results of `quantify`, `dynamic` and `ph`. Standard library only."""

from typing import Any

from spinscout.core.text import format_notes

JOBS = ("quantify", "dynamic", "ph")
CHANGE = "change"
DIFFERENCE_SPECTRUM = "difference_spectrum"
FIRST_SOLUTE = "<solute>"  # in the result name of a CLI module's output node
ANATOMY = "anatomy"
REGION_SIGNALS = "region_signals.csv"
TIME_COURSES = "time_courses.csv"
DIFFERENCE_SPECTRA = "difference_spectra.csv"
CALIBRATION = "calibration.json"
ERROR_SUFFIX = "_se"
REGION_COLUMNS = ("region", "voxels", "volume_mm3", "map", "unit", "n", "mean", "sd", "median", "median_se")

_MAX_LISTED_REGIONS = 12


def format_quantification_summary(summary: dict[str, Any]) -> list[str]:
    """Return the console output of a job: the notes, the withheld maps, and each region's main medians."""
    lines = format_notes(summary["notes"])
    names_by_cause: dict[str, list[str]] = {}
    for name, cause in summary["left_out"].items():
        names_by_cause.setdefault(cause, []).append(name)
    lines += [f"Withheld {', '.join(names)}: {cause}." for cause, names in names_by_cause.items()]
    for region, medians in list(summary["medians"].items())[:_MAX_LISTED_REGIONS]:
        values = [f"{name} {value:.4g}" for name, value in medians.items() if value is not None]
        if values:
            lines.append(f"Median in {region}: {', '.join(values)}.")
    return lines
