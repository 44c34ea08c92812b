"""The scans of an `asl` or `asl-train` job, from NIfTI and DICOM inputs, with the names that results give them."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spinscout.core.diagnostics import Diagnostic
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.asl.bids import DATASET_DESCRIPTION, find_dataset_root, get_stem
from spinscout.io.asl.context import read_context
from spinscout.io.asl.dicom import convert_dicom, find_dicom_directories
from spinscout.io.asl.discovery import AslFiles, contains_nifti_scans, find_scans
from spinscout.io.results.paths import InputRoot
from spinscout.io.results.staging import compute_cache_key, compute_sha256
from spinscout.settings import AslScanSettings
from spinscout.workflows.provenance import collect_setting_paths

DIGEST_LENGTH = 32  # hexadecimal digits; stored in reference files and verdicts


@dataclass(frozen=True, kw_only=True)
class ScanInput:
    """One scan to measure.

    Attributes:
        files: Its files, which are temporary if they were converted from DICOM.
        location: The absolute path of its image; for DICOM, that of the converted image if it were beside its source.
        name: `location` relative to the input root, which results show.
        digest: The digest of its image file, which identifies it in references and verdicts.
        cache_key: The digest of everything that its measurement depends on.
        read_error: The message if a file could not be read; `digest` and `cache_key` are then empty.
    """

    files: AslFiles
    location: Path
    name: str
    digest: str = ""
    cache_key: str = ""
    read_error: str = ""


@dataclass(frozen=True)
class ResolvedInputs:
    """The scans of a job, the root that their names are relative to, and the findings of the search."""

    scans: list[ScanInput]
    root: InputRoot
    diagnostics: list[Diagnostic]


def resolve_inputs(paths: Sequence[Path], settings: AslScanSettings, work_directory: Path) -> ResolvedInputs:
    """Validate the settings that `asl` and `asl-train` share, and find the scans.

    Args:
        paths: NIfTI files, and directories of NIfTI or DICOM files.
        settings: The job's settings.
        work_directory: Receives the files that are converted from DICOM. It need not exist.
    """
    if settings.epochs == 0:
        raise InputError("the network would be untrained", "Give 1 or more, or use --no-network", "--epochs 0")
    context = Path(settings.context).absolute() if settings.context else None
    if context:
        read_context(context)  # an invalid table fails the run, not every scan
    paths = list(dict.fromkeys(Path(os.path.normpath(path.absolute())) for path in paths))
    dicom_roots = []
    diagnostics = []
    for path in paths:
        with convert_read_errors(path, "a directory"):
            has_dicom = path.is_dir() and any(find_dicom_directories(path))
        if has_dicom and contains_nifti_scans(path):
            message = "An input has both NIfTI and DICOM files, and only NIfTI is read. Give DICOM as its own input."
            diagnostics.append(Diagnostic("dicom-skipped", "warning", message))
        elif has_dicom:
            dicom_roots.append(path)

    scans, nifti_diagnostics = find_scans([path for path in paths if path not in dicom_roots], default_context=context)
    diagnostics += nifti_diagnostics
    locations = {files: files.image for files in scans}
    for index, dicom_root in enumerate(dicom_roots):
        dicom_locations, dicom_diagnostics = _find_dicom_scans(dicom_root, work_directory / str(index), context)
        locations |= dicom_locations
        diagnostics += dicom_diagnostics

    other_paths = [*(path for files in locations for path in files.paths), *collect_setting_paths(settings).values()]
    anchors = [_get_anchor(path) for path in paths]
    root = InputRoot.from_inputs(anchors, other_paths)
    names = _make_unique([_format_name(location, root, anchors) for location in locations.values()])
    inputs = [_identify_scan(files, locations[files], name) for files, name in zip(locations, names, strict=True)]
    return ResolvedInputs(inputs, root, diagnostics)


def _find_dicom_scans(
    dicom_root: Path, work_directory: Path, context: Path | None
) -> tuple[dict[AslFiles, Path], list[Diagnostic]]:
    studies, diagnostics = convert_dicom(dicom_root, work_directory)
    locations: dict[AslFiles, Path] = {}
    for study in studies:
        if contains_nifti_scans(study.directory):
            scans, study_diagnostics = find_scans([study.directory], default_context=context)
            locations |= {files: study.location / files.image.name for files in scans}
            diagnostics += study_diagnostics
    if not locations:
        details = "".join(f"; {diagnostic.message.rstrip('.')}" for diagnostic in diagnostics[:1])
        remedy = "Give a directory with an ASL series, or convert the series with dcm2niix and give its NIfTI file"
        raise InputError(f"the DICOM directory contains no ASL scan{details}", remedy, dicom_root)
    return locations, diagnostics


def _get_anchor(path: Path) -> Path:
    """Return a path whose parent is the root for `path`. A scan in a BIDS data set has one name in every run."""
    directory = path if path.is_dir() else path.parent
    return (find_dataset_root(directory) or directory) / DATASET_DESCRIPTION


def _format_name(location: Path, root: InputRoot, anchors: Sequence[Path]) -> str:
    """Return the path below `root` or, if the inputs share no root, the path from the scan's own input onward."""
    if root.directory:
        return root.format_path(location)
    directory = next(anchor.parent for anchor in anchors if location.is_relative_to(anchor.parent))
    return location.relative_to(directory.parent).as_posix()


def _make_unique(names: list[str]) -> list[str]:
    """Number the repeated names, and prefix `./` to those that a spreadsheet would evaluate as a formula."""
    counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        counts[name] += 1
        numbered = name if counts[name] == 1 else f"{counts[name]}/{name}"
        unique_names.append(f"./{numbered}" if re.match(r"['\s=+@-]", numbered) else numbered)
    return unique_names


def _identify_scan(files: AslFiles, location: Path, name: str) -> ScanInput:
    hashes: dict[Path | None, str] = {}
    try:
        for path in files.paths:
            with convert_read_errors(path, "a file"):
                hashes[path] = compute_sha256(path)
    except InputError as error:
        return ScanInput(files=files, location=location, name=name, read_error=str(error))
    roles = ([files.image], files.sidecars, [files.context], [files.m0], files.m0_sidecars)
    contents = [[hashes.get(path) for path in role] for role in roles]
    cache_key = compute_cache_key(contents, get_stem(files.image), files.is_m0_ambiguous, files.is_difference)
    digest = hashes[files.image][:DIGEST_LENGTH]
    return ScanInput(files=files, location=location, name=name, digest=digest, cache_key=cache_key)
