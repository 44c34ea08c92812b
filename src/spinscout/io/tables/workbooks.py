"""The reader for xlsx workbooks, which offset lists and sheets share."""

import bisect
import datetime
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

from spinscout.errors import InputError
from spinscout.io.limits import MAX_WORKSHEET_AREA, check_cell_count, check_text_size
from spinscout.io.tables.number_formats import apply_number_format

SparseRows = dict[int, dict[int, str]]  # the non-empty cells, by 1-based row and column
ValueFormatter = Callable[[float | str, str], str]  # of a value and its number format

_MEDIA_DIRECTORY = "xl/media/"  # embedded pictures, which are not read


@dataclass(frozen=True)
class _Layout:
    """What openpyxl's read-only mode omits. Its normal mode creates an object for every cell of a merged range."""

    merged_ranges: list[str]
    has_formulas: bool


def is_workbook(path: Path) -> bool:
    """Return whether `path` has an xlsx suffix, or raise InputError for an unsupported spreadsheet format."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path.suffix} spreadsheets are not supported", "Save it as xlsx or CSV")
    return path.suffix.lower() in (".xlsx", ".xlsm")


def read_visible_worksheets(
    path: Path, *, max_cell_count: int, format_value: ValueFormatter = apply_number_format
) -> dict[str, SparseRows]:
    """Read the cells of each visible worksheet as text, keyed by the worksheet's title.

    Args:
        path: The xlsx file.
        max_cell_count: The limit on the cells that one worksheet stores.
        format_value: Converts numbers and strings; by default to the text that a spreadsheet displays.
    """
    from openpyxl import load_workbook
    from openpyxl.reader.excel import ExcelReader

    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.filename.startswith(_MEDIA_DIRECTORY)]
        check_text_size(sum(member.file_size for member in members), is_decompressed=True)
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # the warnings concern styles, not values
        reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
        reader.read()
        member_names = {sheet.name: relationship.target for sheet, relationship in reader.parser.find_sheets()}
        layouts = {}
        for worksheet in reader.wb.worksheets:
            if worksheet.sheet_state == "visible":
                with reader.archive.open(member_names[worksheet.title]) as source:
                    layouts[worksheet.title] = _read_layout(source, max_cell_count)
        has_formulas = any(layout.has_formulas for layout in layouts.values())
        formula_book = load_workbook(file, read_only=True, keep_links=False) if has_formulas else None
        return {
            title: _read_worksheet(
                reader.wb[title], formula_book[title] if formula_book else None, layout, format_value
            )
            for title, layout in layouts.items()
        }


def _read_layout(source: IO[bytes], max_cell_count: int) -> _Layout:
    merged_ranges = []
    has_formulas = False
    cell_count = 0
    for _, element in ElementTree.iterparse(source):
        match element.tag.rpartition("}")[2]:
            case "c":
                cell_count += 1
                check_cell_count(cell_count, max_cell_count)
            case "f":
                has_formulas = True
            case "mergeCell":
                merged_ranges.append(element.attrib["ref"])
        element.clear()
    return _Layout(merged_ranges, has_formulas)


def _iterate_stored_cells(worksheet: Any) -> Iterator[Any]:
    from openpyxl.cell import ReadOnlyCell

    worksheet.reset_dimensions()  # otherwise every row is padded, or truncated, to the declared dimensions
    area = 0
    for row in worksheet.iter_rows():
        area += len(row) + 1  # empty rows count too
        check_cell_count(area, MAX_WORKSHEET_AREA)
        yield from (cell for cell in row if isinstance(cell, ReadOnlyCell))


def _read_worksheet(
    value_sheet: Any, formula_sheet: Any | None, layout: _Layout, format_value: ValueFormatter
) -> SparseRows:
    formula_cells = _iterate_stored_cells(formula_sheet) if formula_sheet else ()
    formulas = {cell.coordinate: str(cell.value) for cell in formula_cells if cell.data_type == "f"}
    rows: SparseRows = {}
    for cell in _iterate_stored_cells(value_sheet):
        has_no_result = cell.value is None and cell.data_type == "n"  # a formula that no spreadsheet has evaluated
        if text := formulas.get(cell.coordinate, "") if has_no_result else _format_cell(cell, format_value):
            rows.setdefault(cell.row, {})[cell.column] = text
    _apply_merged_ranges(rows, layout.merged_ranges)
    return rows


def _apply_merged_ranges(rows: SparseRows, merged_ranges: list[str]) -> None:
    """Remove the cells that a range hides, and repeat its value in each of its rows, as for a group's name."""
    from openpyxl.utils import range_boundaries

    lines = sorted(rows)
    for min_column, min_line, max_column, max_line in map(range_boundaries, merged_ranges):
        text = rows.get(min_line, {}).get(min_column, "")
        for line in lines[bisect.bisect_left(lines, min_line) : bisect.bisect_right(lines, max_line)]:
            rows[line] = {column: cell for column, cell in rows[line].items() if not min_column <= column <= max_column}
            if text:
                rows[line][min_column] = text


def _format_cell(cell: Any, format_value: ValueFormatter) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float | str):
        return format_value(value, cell.number_format)
    return "" if value is None else str(value)
