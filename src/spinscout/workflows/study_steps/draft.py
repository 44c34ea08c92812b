"""A draft study sheet for a directory of exams, filled only with what their headers state."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from spinscout.core import results
from spinscout.errors import InputError
from spinscout.io.bruker.study import get_natural_sort_key
from spinscout.io.exam.formats import is_collection
from spinscout.io.exam.selection import list_scans, select_scans
from spinscout.io.images.sidecar import IMAGE_SUFFIX
from spinscout.io.results.staging import stage_files
from spinscout.io.scan import Role, Scan
from spinscout.io.tables.writing import write_table
from spinscout.settings import ReadSettings
from spinscout.workflows.study_steps.sheet import OPTIONAL_COLUMNS, REQUIRED_COLUMNS

COLUMNS = (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS, "acquired", "remark")

_MAX_SEARCH_DEPTH = 4  # as in study/group/animal/visit
_TIMESTAMP_LENGTH = len("YYYY-MM-DDThh:mm")


def draft_study_sheet(directory: Path, settings: ReadSettings) -> tuple[list[dict[str, str]], list[str]]:
    """Search `directory` recursively for exams.

    Returns:
        One row per exam, keyed by `COLUMNS` and with an absolute path, and notes for the user.
    """
    rows = []
    notes = []
    for path, scans in _find_exams(directory, settings, _MAX_SEARCH_DEPTH):
        name = path.relative_to(directory).as_posix()
        if _may_contain_cest(scans):
            rows.append(_build_row(path, scans, default_subject=name))
        else:
            notes.append(f"{name} contains no CEST scan, so it is not listed.")
    for subject, exam_count in Counter(row[results.SUBJECT] for row in rows).items():
        if exam_count > 1:
            notes.append(
                f"{exam_count} exams have the subject ID '{subject}'. Give each a timepoint or, if they are of "
                "different animals, another subject."
            )
    return rows, notes


def write_draft(path: Path, rows: list[dict[str, str]]) -> None:
    """Write a new sheet. Exam paths are made relative to it, unless they are on another drive."""
    if path.suffix.lower() not in (".csv", ".tsv", ".xlsx"):
        raise InputError("it is not the name of a sheet", "Use the suffix .csv, .tsv or .xlsx", path)
    if path.exists():
        raise InputError("it exists, and a draft would overwrite its content", "Choose another name", path)
    sheet_directory = path.resolve().parent
    relative_rows = [row | {"path": _format_relative_path(Path(row["path"]), sheet_directory)} for row in rows]
    with stage_files(path, []) as staged_path:
        write_table(staged_path, COLUMNS, relative_rows)


def _may_contain_cest(scans: list[Scan]) -> bool:
    return any(scan.role in (Role.CEST, Role.UNREADABLE) for scan in scans)


def _find_exams(directory: Path, settings: ReadSettings, max_depth: int) -> Iterator[tuple[Path, list[Scan]]]:
    """Yield each path that contains a CEST scan or is a scanner study, with its scans."""
    if (directory / results.SUMMARY).is_file() and (directory / results.REPORT).is_file():
        return  # a result directory, whose Z-spectra are not exams
    for path in sorted(directory.glob("[!.]*"), key=lambda path: get_natural_sort_key(path.name)):
        if not (is_collection(path) or IMAGE_SUFFIX.search(path.name)):
            continue
        try:
            scans = list_scans(path, settings)
        except InputError as error:
            is_corrupted_study = path.suffix.lower() == ".pvdatasets"
            scans = [Scan(path.name, str(path), Role.UNREADABLE, error=error)] if is_corrupted_study else []
        if _may_contain_cest(scans) or any(scan.study_id for scan in scans):
            yield path, scans
        elif path.is_dir() and max_depth > 1:
            yield from _find_exams(path, settings, max_depth - 1)


def _build_row(path: Path, scans: list[Scan], *, default_subject: str) -> dict[str, str]:
    start_time = min((scan.start_time for scan in scans if scan.study_id and scan.start_time), default="")
    row = dict.fromkeys(COLUMNS, "") | {
        results.SUBJECT: next((scan.subject for scan in scans if scan.subject), default_subject),
        "path": str(path.absolute()),
        "acquired": start_time[:_TIMESTAMP_LENGTH],
    }
    try:
        select_scans(path, scans)
    except InputError as error:
        row["remark"] = f"{error.cause}. {error.remedy}."
    return row


def _format_relative_path(path: Path, base_directory: Path) -> str:
    path = path.parent.resolve() / path.name  # an exam that is a symbolic link keeps its name
    if path.anchor == base_directory.anchor:
        path = Path(os.path.relpath(path, base_directory))
    return path.as_posix()
