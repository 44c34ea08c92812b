"""Table writers that prevent spreadsheets from evaluating text as a formula.

In CSV and TSV (UTF-8), a cell is escaped with one leading apostrophe if it starts with =, +, - or @, after any
apostrophes or spaces, and is not a plain number. Other text, such as 007 or NA, is written unchanged. `unguarded` is
the exact inverse. In xlsx, cells have a text type and need no escaping.
"""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TextIO

_FORMULA_PREFIX = re.compile(r"['\s]*[=+@-]")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?", re.ASCII)
_INVALID_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_SIGNIFICANT_DIGIT_COUNT = 6  # the precision of float32

_CellValue = str | float | None


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    return f"'{text}" if _FORMULA_PREFIX.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def unguarded(text: str) -> str:
    """Return the original text of a CSV or TSV cell that SpinScout wrote: the inverse of `escape_formula`.

    Examples:
        >>> unguarded("'-2h")
        '-2h'
    """
    return text[1:] if text.startswith("'") and escape_formula(text[1:]) == text else text


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write CSV, TSV or xlsx, by the suffix. None, NaN and missing keys are empty cells, or n/a in TSV, as in BIDS."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        _write_workbook(path, columns, rows)
        return
    with path.open("w", newline="", encoding="utf-8") as file:
        write_delimited(file, columns, rows, "\t" if suffix == ".tsv" else ",")


def write_delimited(
    file: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, Any]], delimiter: str = ","
) -> None:
    """Write a header and `rows` to a text stream, with formulas escaped."""

    def format_cell(value: _CellValue) -> str | float:
        if value is None:
            return "n/a" if delimiter == "\t" else ""
        return escape_formula(value.replace("\r", "\n")) if isinstance(value, str) else value

    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(format_cell, columns))
    writer.writerows(map(format_cell, _convert_row(row, columns)) for row in rows)


def _convert_row(row: Mapping[str, Any], columns: Sequence[str]) -> list[_CellValue]:
    return [_convert_value(row.get(column)) for column in columns]


def _convert_value(value: Any) -> _CellValue:
    if hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    if value is None:
        return None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return None if math.isnan(value) else float(f"{float(value):.{_SIGNIFICANT_DIGIT_COUNT}g}")
    return str(value).encode(errors="backslashreplace").decode()  # a file name need not be valid Unicode


def _write_workbook(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    import openpyxl

    workbook = openpyxl.Workbook()
    worksheet = workbook.active
    table: list[Sequence[_CellValue]] = [columns, *(_convert_row(row, columns) for row in rows)]
    for row_number, values in enumerate(table, 1):
        for column_number, value in enumerate(values, 1):
            if isinstance(value, str):
                cell = worksheet.cell(row_number, column_number, _INVALID_XML_CHARACTER.sub(" ", value))
                cell.data_type = "s"
                cell.number_format = "@"
            elif value is not None:
                worksheet.cell(row_number, column_number, value)
    worksheet.freeze_panes = "B2"
    buffer = io.BytesIO()  # openpyxl leaks its file handle if the disk is full
    workbook.save(buffer)
    path.write_bytes(buffer.getvalue())
