"""The names of the result files, and the summary that lists them."""

import json
from pathlib import Path
from typing import Any

from spinscout.errors import InputError, convert_read_errors

FORMAT_VERSION = 1

# An exam.
SUMMARY = "summary.json"
REPORT = "report.html"
OVERLAY = "overlay.png"
REGIONS = "regions.csv"
REGION_COLUMNS = ("region", "voxels", "volume_mm3", "map", "b1_ut", "unit", "n", "mean", "sd", "median")
REGION_SPECTRA = "region_spectra.csv"

# A study. DIRECTORY_COLUMN of RESULTS gives each exam's result directory, relative to the study directory.
RESULTS = "results.csv"
RESULTS_WORKBOOK = "results.xlsx"
GROUPS = "groups.csv"
STATISTICS = "statistics.csv"
TIMECOURSE = "timecourse.csv"
EXAMS = "exams"
FIGURES = "figures"
STUDY_MODEL = "model/model.safetensors"

# Columns of RESULTS, and the values of STATUS.
SUBJECT = "subject"
GROUP = "group"
TIMEPOINT = "timepoint"
STATUS = "status"
ERROR = "error"
DIRECTORY_COLUMN = "folder"
OK = "ok"
FAILED = "failed"

# Image names, without the suffix.
ZSPECTRUM = "zspectrum"
MEASURED = "measured"
FITTED = "fitted"
EXPECTED = "expected"
SERIES = (ZSPECTRUM, MEASURED, FITTED, EXPECTED)
DENOISED = "denoised"  # the output of the denoising job, whose input is MEASURED
MASK = "mask"
S0 = "s0"
B0 = "b0"
B1 = "b1"
ANOMALY = "anomaly"
LESION = "lesion"
CORRECTED_LESION = "corrected-lesion"  # the user's file, which no summary lists
T2W = "t2w"
DWI = "dwi"
ADC = "adc"
T1MAP = "t1map"
T2MAP = "t2map"

# Scores are in units of the model's threshold, so one colour scale serves every exam.
THRESHOLD = 1.0
MAX_DISPLAYED_SCORE = 4.0
HEAT_COLOURS = ((0.80, 0.05, 0.10), (1.00, 0.55, 0.00), (1.00, 1.00, 0.55))

# A frame this far from water is a reference frame; the margin allows for rounding.
REFERENCE_OFFSET_PPM = 49.95

# The node attribute, and the NRRD header key, that stores a series' sidecar as JSON.
SIDECAR_KEY = "SpinScout.Sidecar"

_IMAGE_SUFFIX = ".nii.gz"


def get_image_path(directory: Path, name: str) -> Path:
    """Return the path of the result image `name`."""
    return directory / f"{name}{_IMAGE_SUFFIX}"


def get_sidecar_path(directory: Path, name: str) -> Path:
    """Return the path of the JSON sidecar of the result image `name`."""
    return directory / f"{name}.json"


def list_image_names(summary: dict[str, Any]) -> list[str]:
    """List the names of the images that `summary` records, without their suffix."""
    return [file.removesuffix(_IMAGE_SUFFIX) for file in summary["files"] if file.endswith(_IMAGE_SUFFIX)]


def to_json_value(value: dict[str, Any]) -> dict[str, Any]:
    """Convert NumPy values to built-in numbers and lists, other objects to strings, and NaN to None."""
    text = json.dumps(value, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item))
    return dict(json.loads(text, parse_constant=lambda _: None))


def read_summary(directory: Path) -> dict[str, Any]:
    """Read the summary of the finished result in `directory`.

    Raises:
        InputError: If the summary is missing, unreadable or of a newer format.
    """
    path = directory / SUMMARY
    if not path.is_file():
        raise InputError(
            f"the directory contains no {SUMMARY}", "Give a directory that `spinscout cest` wrote", directory
        )
    with convert_read_errors(path, "a SpinScout summary"):
        summary: dict[str, Any] = json.loads(path.read_bytes())
        if summary["format_version"] > FORMAT_VERSION:
            raise InputError("the file was written by a newer SpinScout", "Update SpinScout")
    return summary
