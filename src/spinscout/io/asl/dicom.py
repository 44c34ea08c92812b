"""Conversion of the ASL series in a DICOM directory to NIfTI, with dcm2niix."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import dcm2niix

from spinscout.core.diagnostics import Diagnostic
from spinscout.errors import InputError
from spinscout.io.asl.discovery import is_excluded_directory
from spinscout.io.images.dicom_files import is_dicom
from spinscout.io.text import format_truncated_list

_SERIES_LIST = "dcm2niix_series.json"
_ASL_SERIES_PATTERN = re.compile(r"asl|cbf|perf|fair|(?<![a-z0-9])m0|calib")
_NAME_FORMAT = "%s_%d"  # the series' number and description; neither identifies a person
_STUDY_FORMAT = "%k"  # the study's UID
_MAX_SEARCH_DEPTH = "9"  # dcm2niix's limit
_MAX_PROBED_FILES = 20  # per directory; an export may start with a few files that are not DICOM


@dataclass(frozen=True)
class ConvertedStudy:
    """The converted ASL series of one DICOM study.

    Attributes:
        directory: Contains the NIfTI files and their sidecars.
        location: The deepest directory that contains the series' DICOM files. If several studies share it, a
            subdirectory `study-N` that does not exist.
    """

    directory: Path
    location: Path


def find_dicom_directories(root: Path) -> Iterator[Path]:
    """Yield `root` and its subdirectories, if they contain DICOM files."""
    entries = sorted(path for path in root.iterdir() if not path.name.startswith("."))
    files = [path for path in entries if path.suffix.lower() not in (".nii", ".gz", ".json", ".tsv") and path.is_file()]
    if any(map(is_dicom, files[:_MAX_PROBED_FILES])):
        yield root
    for path in entries:
        if path.is_dir() and not is_excluded_directory(path):
            yield from find_dicom_directories(path)


def convert_dicom(root: Path, work_directory: Path) -> tuple[list[ConvertedStudy], list[Diagnostic]]:
    """Convert the ASL and M0 series below `root` into the new `work_directory`, with one subdirectory per study."""
    work_directory.mkdir(parents=True)
    sources: dict[str, list[Path]] = {}
    descriptions = {}
    skipped_names = []
    for directory in find_dicom_directories(root):
        for series in _list_series(directory, work_directory):
            description = f"{series.get('SeriesNumber', '')} {series.get('SeriesDescription', '')}"
            keys = ("SeriesDescription", "ProtocolName", "ImageType", "BidsGuess")
            if _ASL_SERIES_PATTERN.search(" ".join(str(series.get(key, "")) for key in keys).lower()):
                sources.setdefault(series["CRC"], []).append(directory)
                descriptions[series["CRC"]] = description
            else:
                skipped_names.append(description)

    diagnostics = []
    study_sources: dict[Path, list[Path]] = {}
    for checksum, directories in sources.items():
        previous_images = set(work_directory.glob("*/*.nii"))
        depth = _MAX_SEARCH_DEPTH if len(directories) > 1 else "0"
        options = ("-n", checksum, "-d", depth, "-f", f"{_STUDY_FORMAT}/{_NAME_FORMAT}")
        output = _run_dcm2niix(Path(os.path.commonpath(directories)), work_directory, *options)
        new_images = set(work_directory.glob("*/*.nii")) - previous_images
        for image in new_images:
            study_sources.setdefault(image.parent, []).extend(directories)
        problems = [line.strip() for line in output.splitlines() if re.search("Error|[Mm]issing images", line)]
        if problems or not new_images:
            outcome = "converted with a problem" if new_images else "not converted"
            message = f"DICOM series {descriptions[checksum]} was {outcome}: {(problems or ['no image'])[0]}"
            diagnostics.append(Diagnostic("dicom-conversion", "warning", message))
    if skipped_names:
        message = f"DICOM series skipped as not ASL: {len(skipped_names)} ({format_truncated_list(skipped_names)})."
        diagnostics.append(Diagnostic("series-skipped", "info", message))
    return _locate_studies(study_sources), diagnostics


def _locate_studies(study_sources: dict[Path, list[Path]]) -> list[ConvertedStudy]:
    locations = {study: Path(os.path.commonpath(sources)) for study, sources in sorted(study_sources.items())}
    studies = []
    for directory, location in locations.items():
        sharing = [other for other in locations if locations[other] == location]
        suffix = f"study-{sharing.index(directory) + 1}" if len(sharing) > 1 else ""
        studies.append(ConvertedStudy(directory, location / suffix))
    return sorted(studies, key=lambda study: study.location)


def _list_series(directory: Path, work_directory: Path) -> list[dict[str, str]]:
    list_path = work_directory / _SERIES_LIST
    list_path.unlink(missing_ok=True)
    _run_dcm2niix(directory, work_directory, "-n", "-2", "-d", "0")
    return list(json.loads(list_path.read_text("utf-8", "replace"), strict=False)) if list_path.exists() else []


def _run_dcm2niix(directory: Path, output_directory: Path, *options: str) -> str:
    """Run dcm2niix without the user's defaults file, and return its output."""
    arguments = ["-g", "i", "-z", "n", "-b", "y", *options, "-o", str(output_directory), str(directory)]
    try:
        return str(dcm2niix.main(arguments, capture_output=True, text=True, errors="replace").stdout)
    except OSError as error:
        raise InputError(
            f"dcm2niix cannot be started ({error.strerror})", "Reinstall it with pip", directory
        ) from error
