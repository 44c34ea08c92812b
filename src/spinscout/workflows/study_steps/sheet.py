"""Reading a study's sheet into the exams to process."""

import difflib
import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from spinscout.core import results
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.text import format_exam_label
from spinscout.errors import InputError
from spinscout.io.tables.sheets import Row, read_sheet
from spinscout.io.text import format_truncated_list, normalise_unicode
from spinscout.settings import CestSettings, format_setting, split_list

REQUIRED_COLUMNS = (results.SUBJECT, "path")
OPTIONAL_COLUMNS = (results.GROUP, results.TIMEPOINT, "role", "truth")
# The columns that override an option for one row.
SETTING_COLUMNS = ("scans", "mask", "lesion", "labels", "offsets", "wassr", "m0", "t2w", "dwi")

NO_TRACKING = "none"  # a value of --track

_TRAIN_ROLE = "train"
_TEST_ROLE = "test"
_ROLE_SPELLINGS = {"train": _TRAIN_ROLE, "training": _TRAIN_ROLE, "test": _TEST_ROLE, "testing": _TEST_ROLE}
_MISSING_VALUES = ("", "-", "na", "n/a", "nan")  # in the columns of the role, the truth and the settings
_WINDOWS_RESERVED_NAME = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)
_MAX_NAME_LENGTH = 48  # characters of a directory name before its digest; Windows limits a path to 260
_DIGEST_LENGTH = 8


@dataclass(frozen=True, kw_only=True)
class SheetEntry:
    """One row of a study's sheet.

    Attributes:
        cells: The text of its cells, by column.
        role: `train` or `test`.
        path: The exam.
        truth: The ground-truth lesion mask, if any.
        settings: The study's settings with this row's overrides.
        result_subdirectory: The directory of its result, relative to the study's.
        error: Why the row is invalid; empty if it is valid.
    """

    cells: dict[str, str]
    role: str
    path: Path
    truth: Path | None
    settings: CestSettings
    result_subdirectory: str
    error: str

    @property
    def subject(self) -> str:
        """The name of the animal."""
        return self.cells[results.SUBJECT]

    @property
    def timepoint(self) -> str:
        """The name of the time point; may be empty."""
        return self.cells[results.TIMEPOINT]

    @property
    def label(self) -> str:
        """The subject and the time point, for display."""
        return format_exam_label(self.cells)

    @property
    def is_training(self) -> bool:
        """Whether the row is marked `train`."""
        return self.role == _TRAIN_ROLE


@dataclass(frozen=True)
class StudySheet:
    """A sheet's rows, and the diagnostics on its format and its names."""

    entries: list[SheetEntry]
    diagnostics: list[Diagnostic]


def read_study_sheet(path: Path, settings: CestSettings) -> StudySheet:
    """Read a sheet. `settings` apply to each row that does not override them.

    Raises:
        InputError: The sheet cannot be read, has no rows, or contains an unknown role. An incomplete or duplicate row
            raises nothing, and gets an `error`.
    """
    sheet = read_sheet(path, REQUIRED_COLUMNS, (*OPTIONAL_COLUMNS, *SETTING_COLUMNS))
    if not sheet.rows:
        raise InputError("it has no row under its header", "Add a row for each exam", path)
    exam_settings = CestSettings(**{setting.name: getattr(settings, setting.name) for setting in fields(CestSettings)})
    entries = []
    first_lines: dict[tuple[str, ...], int] = {}
    for row in sheet.rows:
        entry = _parse_row(row, path, exam_settings)
        first_line = first_lines.setdefault(_get_identity(entry), row.line)
        if first_line != row.line and not entry.error:
            error = InputError(f"line {row.line} repeats line {first_line}", "Remove it", path)
            entry = replace(entry, error=str(error))
        entries.append(entry)
    entries = _disambiguate_subdirectories(entries)
    diagnostics = [
        *sheet.diagnostics,
        *_diagnose_misspelt_columns(sheet.columns),
        *_diagnose_similar_names(entries),
        *_diagnose_groups(entries),
    ]
    return StudySheet(entries, diagnostics)


def check_tracked_timepoint(choice: str | None, entries: list[SheetEntry]) -> None:
    """Raise an InputError if the value of --track is not a time point of the sheet."""
    timepoints = [name for name in dict.fromkeys(entry.timepoint for entry in entries) if name]
    if choice not in (None, NO_TRACKING, *timepoints):
        remedy = f"Give {NO_TRACKING}" + (f", or one of {format_truncated_list(timepoints)}" if timepoints else "")
        raise InputError(f"the sheet has no time point '{choice}'", remedy, "--track")


def _get_identity(entry: SheetEntry) -> tuple[str, ...]:
    """Return the cells that distinguish two rows."""
    return tuple(entry.cells[column] for column in (*REQUIRED_COLUMNS, results.TIMEPOINT, *SETTING_COLUMNS))


def _parse_row(row: Row, sheet_path: Path, settings: CestSettings) -> SheetEntry:
    cells = row.cells
    base_directory = sheet_path.absolute().parent
    values = {column: cell for column, cell in cells.items() if cell.lower() not in _MISSING_VALUES}
    role = _ROLE_SPELLINGS.get(normalise_unicode(values.get("role", _TEST_ROLE)).lower().rstrip("."))
    if role is None:
        cause = f"line {row.line} has the role '{cells['role']}'"
        raise InputError(cause, "Write train or test, or leave the cell empty", sheet_path)
    overrides: dict[str, Any] = {
        name: _resolve_setting(name, values[name], base_directory) for name in SETTING_COLUMNS if name in values
    }
    has_truth = values.get("truth", "none").lower() != "none"
    error = ""
    if empty_columns := [column for column in REQUIRED_COLUMNS if not cells[column]]:
        error = str(InputError(f"line {row.line} has no {empty_columns[0]}", "Fill it in", sheet_path))
    directory_name = _build_directory_name(cells[results.SUBJECT], cells[results.TIMEPOINT])
    return SheetEntry(
        cells=cells,
        role=role,
        path=_resolve_path(cells["path"], base_directory),
        truth=_resolve_path(values["truth"], base_directory) if has_truth else None,
        settings=replace(settings, **overrides),
        result_subdirectory=f"{results.EXAMS}/{directory_name}",
        error=error,
    )


def _resolve_path(text: str, base_directory: Path) -> Path:
    """Return the literal path if it exists; otherwise interpret quotes, backslashes and `~/`."""
    if _is_existing_path(base_directory / text):
        return base_directory / text
    normalised = text.strip('"').replace("\\", "/")  # Windows' "Copy as path" adds the quotes
    if normalised.startswith("~/"):
        return Path.home() / normalised.removeprefix("~/")
    return base_directory / normalised


def _is_existing_path(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # too long, or not permitted; opening the path reports that
        return False


def _resolve_setting(name: str, text: str, base_directory: Path) -> str:
    """Resolve a path relative to the sheet, and leave a scan's name or number, `none` and `tissue` unchanged."""
    if name == "scans":
        return text
    if name == "offsets" and not _is_existing_path(base_directory / text):  # one list per series
        return format_setting([_resolve_path(part, base_directory) for part in split_list(text)])
    path = _resolve_path(text, base_directory)
    is_path = name == "offsets" or "/" in text or "\\" in text or (_is_existing_path(path) and not text.isdigit())
    return str(path) if is_path else text


def _compute_short_digest(texts: tuple[str, ...]) -> str:
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:_DIGEST_LENGTH]


def _build_directory_name(subject: str, timepoint: str) -> str:
    """Return a name that is valid on every file system, with a digest if characters were lost."""
    name = "_".join(filter(None, (subject, timepoint)))
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    safe_name = re.sub(r"[^\w-]+", "-", ascii_name).strip("-")[:_MAX_NAME_LENGTH]
    if safe_name == name.replace(" ", "-") and not _WINDOWS_RESERVED_NAME.fullmatch(name):
        return safe_name
    return f"{safe_name or 'exam'}-{_compute_short_digest((subject, timepoint))}"


def _disambiguate_subdirectories(entries: list[SheetEntry]) -> list[SheetEntry]:
    """Append a digest to all names that collide case-insensitively, so that no name depends on the row order."""
    counts = Counter(entry.result_subdirectory.lower() for entry in entries if not entry.error)
    return [
        replace(entry, result_subdirectory=f"{entry.result_subdirectory}-{_compute_short_digest(_get_identity(entry))}")
        if counts[entry.result_subdirectory.lower()] > 1
        else entry
        for entry in entries
    ]


def _diagnose_misspelt_columns(columns: list[str]) -> Iterator[Diagnostic]:
    absent_columns = [column for column in OPTIONAL_COLUMNS if column not in columns]
    for column in columns:
        if column in (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS, *SETTING_COLUMNS):
            continue
        for suggestion in difflib.get_close_matches(column.lower(), absent_columns, n=1):
            message = f"The column '{column}' is only copied to the results. Did you mean {suggestion}?"
            yield Diagnostic("unknown-column", "warning", message)


def _diagnose_similar_names(entries: list[SheetEntry]) -> Iterator[Diagnostic]:
    """Report names that differ only in case or spacing. They are not merged: AA and Aa can be two genotypes."""
    for column in (results.SUBJECT, results.GROUP, results.TIMEPOINT):
        first_spellings: dict[str, str] = {}
        for name in dict.fromkeys(entry.cells[column] for entry in entries):
            canonical_name = "".join(normalise_unicode(name).casefold().split()).rstrip(".")
            first_spelling = first_spellings.setdefault(canonical_name, name)
            if first_spelling != name:
                message = f"'{first_spelling}' and '{name}' count as two {column}s. If they are one, use one spelling."
                yield Diagnostic("similar-names", "warning", message)


def _diagnose_groups(entries: list[SheetEntry]) -> Iterator[Diagnostic]:
    """Report subject numbers that restart in each group, and a group that is written only in its first row."""
    groups_by_subject = defaultdict[str, set[str]](set)
    for entry in entries:
        if not entry.error:
            groups_by_subject[entry.subject].add(entry.cells[results.GROUP])
    if subjects := [subject for subject, groups in groups_by_subject.items() if len(groups - {""}) > 1]:
        message = (
            "These subjects are in more than one group, and each counts as one animal: "
            f"{format_truncated_list(subjects)}. If they are different animals, give them different names."
        )
        yield Diagnostic("subject-in-several-groups", "warning", message)
    has_groups = any(groups - {""} for groups in groups_by_subject.values())
    if has_groups and (subjects := [subject for subject, groups in groups_by_subject.items() if "" in groups]):
        message = (
            "These subjects have a row with an empty group, which is merged with no other group: "
            f"{format_truncated_list(subjects)}."
        )
        yield Diagnostic("missing-group", "warning", message)
