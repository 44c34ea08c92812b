"""The `info` job: the scans in an input and their roles. Only headers are read."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from spinscout.errors import InputError
from spinscout.io.exam.companions import add_companion
from spinscout.io.exam.formats import is_collection
from spinscout.io.exam.selection import COMPANION_ROLES, ScanSelection, list_scans, select_scans
from spinscout.io.images.sidecar import build_sidecar
from spinscout.io.scan import Role, Scan
from spinscout.settings import ReadSettings
from spinscout.workflows.study_steps.draft import draft_study_sheet, write_draft

_SATURATED_ROLES = (Role.CEST, Role.WASSR, Role.WASABI)


def info(path: str | Path, settings: ReadSettings | None = None, sheet: str | Path | None = None) -> dict[str, Any]:
    """Describe each scan's role, size and offsets, and the options that `cest` would need.

    Args:
        path: A scan, an exam, or a directory of exams.
        settings: What the files do not state.
        sheet: For a directory of exams, the file to which a draft sheet for `study` is written.

    Returns:
        A JSON object with `path`, `scans` and `notes`; for a directory of exams, also the rows of the draft as `sheet`.
    """
    path = Path(path)
    settings = settings or ReadSettings()
    listing_error = None
    try:
        scans = list_scans(path, settings)
    except InputError as error:
        scans = []
        listing_error = error
    description = {"path": str(path), "scans": [_describe_scan(scan) for scan in scans]}
    if path.is_dir() and is_collection(path) and not any(scan.role is Role.CEST or scan.study_id for scan in scans):
        rows, notes = draft_study_sheet(path, settings)
        if rows:
            if sheet:
                write_draft(Path(sheet), rows)
            return description | {"sheet": rows, "notes": notes}
    if listing_error:
        raise listing_error
    if sheet:
        raise InputError("it is one exam or scan, so there is no sheet to draft", "Give a directory of exams", path)
    if len(scans) == 1 and scans[0].role is Role.UNREADABLE:
        scans[0].load()  # raises the cause
    return description | {"notes": _describe_ambiguities(path, scans) if is_collection(path) else []}


def _describe_ambiguities(path: Path, scans: list[Scan]) -> list[str]:
    """Describe every choice that the user must or may make, so that one call shows all the options needed."""
    errors = []
    try:
        # The scan table already shows what the selection's diagnostics say.
        selection = replace(select_scans(path, scans), diagnostics=())
    except InputError as error:
        errors.append(error)
        selection = ScanSelection(path, [scan for scan in scans if scan.role is Role.CEST and scan.read_voxels], scans)
    for role in COMPANION_ROLES if selection.cest else ():
        try:
            selection = add_companion(selection, role, None)
        except InputError as error:
            errors.append(error)
    error_notes = [f"For `spinscout cest`: {error.cause}. {error.remedy}." for error in errors]
    return error_notes + [diagnostic.message for diagnostic in selection.diagnostics]


def _describe_scan(scan: Scan) -> dict[str, Any]:
    description: dict[str, Any] = {"name": scan.name, "role": scan.role.value, "title": scan.title, "path": scan.path}
    if scan.read_voxels:
        description["shape"] = [int(size) for size in scan.shape]
        description["oriented"] = scan.has_orientation
        if scan.has_geometry:
            description["voxel_mm"] = np.linalg.norm(scan.affine[:3, :3], axis=0).round(5).tolist()
    if scan.saturation and (scan.has_offsets or scan.role in _SATURATED_ROLES):
        description |= build_sidecar(scan.saturation)
    if scan.saturation and scan.has_offsets:
        description["offset_origin"] = scan.offset_origin
        description["offset_unit"] = scan.offset_unit
        description["reference_frames"] = int(scan.saturation.is_reference.sum())
    for role, key, values in (
        (Role.DWI, "b_values", scan.b_values),
        (Role.T1, "repetition_times_ms", scan.repetition_times_ms),
        (Role.T2, "echo_times_ms", scan.echo_times_ms),
    ):
        if scan.role is role and values is not None:
            description[key] = values.round(2).tolist()
    lacks_offsets = scan.role in _SATURATED_ROLES and not scan.has_offsets
    if lacks_offsets or (scan.read_voxels is None and scan.role is not Role.LOCALISER):
        problem = scan.error or scan.missing_offsets_error
        description["problem"] = f"{problem.cause}. {problem.remedy}."
    return description
