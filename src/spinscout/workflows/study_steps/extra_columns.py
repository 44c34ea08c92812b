"""The columns of a study's sheet that are only copied to results.csv."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spinscout.core import results
from spinscout.workflows.study_steps.sheet import SETTING_COLUMNS, SheetEntry

_INTERPRETED_COLUMNS = (results.SUBJECT, results.GROUP, results.TIMEPOINT, "role", "path", "truth")


def _format_cell(cell: str, column: str) -> str:
    """Reduce a setting's absolute path to its file name, since a directory may be named after a person."""
    return Path(cell).name if column in SETTING_COLUMNS and Path(cell).is_absolute() else cell


def add_extra_cells(rows: Sequence[dict[str, Any]], entries: Sequence[SheetEntry]) -> list[dict[str, Any]]:
    """Return the result rows with the sheet's other non-empty columns, renamed where a result column has the name."""
    names = {
        column: f"{column} (sheet)" if column.lower() in rows[0] else column
        for column in entries[0].cells
        if column not in _INTERPRETED_COLUMNS and any(entry.cells[column] for entry in entries)
    }
    return [
        row | {name: _format_cell(entry.cells[column], column) for column, name in names.items()}
        for row, entry in zip(rows, entries, strict=True)
    ]
