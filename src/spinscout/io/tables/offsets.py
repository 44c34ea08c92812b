"""Reader for offset lists: a column or a row in a text, CSV or xlsx file, in ppm or Hz."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spinscout.core.image import FloatArray
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.offset_units import OffsetList, build_offset_list, parse_unit
from spinscout.io.tables.cells import COMMENT_PREFIXES, Table, is_index_sequence, is_number, read_cells, strip_unit
from spinscout.io.text import MAX_QUOTED_LENGTH, check_thousands_separator, format_truncated_list, parse_number

OFFSET_KEYWORD = re.compile(r"offs|freq|shift", re.IGNORECASE)
UNIT_KEYWORD = re.compile("ppm|hz", re.IGNORECASE)

_INDEX_KEYWORD = re.compile(r"frame|index|image|n(o|r|umber)\b|#", re.IGNORECASE)
# Quantities that are listed beside the offsets, often in the same units. A condition, as in "offset at B1 = 2",
# is not the column's quantity.
_OTHER_QUANTITY = re.compile(
    r"(?<![a-z])(d?b_?[01](?!\d)|(z|sd|std|tr|mhz|ut)(?![a-z-]))"
    r"|power|amplitude|signal|intensity|drift|error|width|fwhm|larmor|carrier|time|duration"
    r"|mtr|asym|residual|water.?(shift|offs|freq)",
    re.IGNORECASE,
)
_CONDITION = re.compile(r" (at|for|with) .*|\w+ ?=.*", re.IGNORECASE)
_MIN_WRAPPED_WIDTH = 3  # numbers per line; two are more likely to be columns
_ROUNDING_TOLERANCE_PPM = 0.06  # between columns in ppm and in Hz, if the former has one decimal
_MISSING_VALUE = re.compile(r"[+-]?(nan|inf|n/?a|null|none)|#(n/a|[A-Z/0]+[!?])", re.IGNORECASE)
_MALFORMED_NUMBER = re.compile(r"(?![#%] )[\W\d]*\d[\W\d]*")
_PANDAS_HEADER = ["", "0"]  # of an unnamed Series
_LAYOUT_REMEDY = "Save only the offsets, one per line, under the header ppm or Hz"

_NumberedRows = list[tuple[int, list[str]]]  # (line number, cells)


@dataclass(frozen=True)
class _Vector:
    """A column or a row of a table."""

    header: str
    locations: list[str]  # of each cell, for messages
    cells: list[str]


def read_offsets(path: Path, *, offset_unit: str = "stated") -> OffsetList:
    """Read one offset per frame. `offset_unit` is the value of `--offset-unit`: `stated`, `ppm` or `hz`."""
    with convert_read_errors(path, "an offset list"):
        title, vectors = _extract_vectors(read_cells(path))
        vector = _select_offset_vector(vectors)
        _check_numeric(vector)
        numbers = [strip_unit(cell) for cell in vector.cells]
        suffixes = {cell.removeprefix(text).strip().lower() for cell, text in zip(vector.cells, numbers, strict=True)}
        if {"ppm", "hz"} <= suffixes:
            raise InputError("it mixes ppm and Hz", _LAYOUT_REMEDY)
        stated_unit = parse_unit(" ".join(suffixes)) or parse_unit(vector.header) or parse_unit(title)
        unit = (stated_unit or offset_unit).lower()
        if unit != "ppm":
            check_thousands_separator(numbers, expect_thousands=unit == "hz")
        return build_offset_list(_parse_values(numbers), stated_unit=stated_unit, offset_unit=offset_unit)


def _check_numeric(vector: _Vector) -> None:
    remedy = "Give every frame a plain number, and a reference frame 50 ppm or more"
    for location, cell in zip(vector.locations, vector.cells, strict=True):
        if not cell:
            raise InputError(f"{location} has no offset", remedy)
        if not is_number(cell):
            raise InputError(f"{location} contains {cell[:MAX_QUOTED_LENGTH]!r}, not a number", remedy)


def _is_data_cell(cell: str) -> bool:
    """Match numbers, and also missing or malformed ones, which must not be mistaken for a header."""
    return is_number(cell) or bool(_MISSING_VALUE.fullmatch(cell) or _MALFORMED_NUMBER.fullmatch(cell))


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith(COMMENT_PREFIXES) and not _MISSING_VALUE.fullmatch(row[0])


def _join_cells(rows: Iterable[list[str]]) -> str:
    return " ".join(itertools.chain(*rows))


def _get_cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _extract_vectors(table: Table) -> tuple[str, list[_Vector]]:
    """Return the text above the header, and the numeric columns (or rows, if the table is wider than it is long)."""
    rows = [(line, row) for line, row in enumerate(table, 1) if any(row)]
    number_counts = [sum(map(is_number, row)) for _, row in rows]
    if not any(number_counts):
        raise InputError("it contains no numbers", _LAYOUT_REMEDY)
    if wrapped := _join_wrapped_rows(rows):
        return wrapped
    width = max(number_counts)
    if width <= np.count_nonzero(number_counts):
        return _extract_columns(rows)
    data_indices = [index for index, count in enumerate(number_counts) if count > width / 2]
    title = _join_cells(row for _, row in rows[: data_indices[0]])
    return title, [_extract_row(*rows[index]) for index in data_indices]


def _join_wrapped_rows(rows: _NumberedRows) -> tuple[str, list[_Vector]] | None:
    """Return the title and the vector of a list that continues over several lines, or None for any other layout."""
    start = next((index for index, (_, row) in enumerate(rows) if _is_numeric_row(row)), len(rows))
    body = [(line, row) for line, row in rows[start:] if not _is_comment(row)]
    if len(body) < 2 or not all(_is_numeric_row(row) for _, row in body):
        return None
    parts = [_extract_row(line, row) for line, row in body]
    widths = [len(part.cells) for part in parts]
    width = max(widths)
    has_column_names = start > 0 and sum(map(bool, rows[start - 1][1])) == width
    if width < _MIN_WRAPPED_WIDTH or min(widths[:-1]) <= width / 2 or has_column_names:
        return None
    cells = [cell for part in parts for cell in part.cells]
    steps = np.diff(_parse_values(cells[1:]))  # the first frame may be a reference
    is_sorted = (steps > 0).all() or (steps < 0).all()
    if len(set(widths)) == 1 and not is_sorted:  # a matrix
        return None
    locations = [location for part in parts for location in part.locations]
    return _join_cells(row for _, row in rows[:start]), [_Vector("", locations, cells)]


def _is_numeric_row(row: list[str]) -> bool:
    """Return whether `row` has only numbers, apart from trailing empty cells."""
    return all(map(is_number, row[: sum(map(bool, row))]))


def _parse_values(cells: list[str]) -> FloatArray:
    """Return NaN for a cell that is not a number."""
    return np.array([parse_number(strip_unit(cell)) for cell in cells], float)


def _find_first_data_row(rows: _NumberedRows, columns: list[int]) -> int:
    # A title line such as "B1, 1.5" has no number in the first numeric column.
    start = next(index for index, (_, row) in enumerate(rows) if is_number(_get_cell(row, columns[0])))
    for _, row in reversed(rows[:start]):
        if row == _PANDAS_HEADER or not any(_is_data_cell(_get_cell(row, column)) for column in columns):
            break
        start -= 1
    return start


def _extract_columns(rows: _NumberedRows) -> tuple[str, list[_Vector]]:
    number_counts = Counter(column for _, row in rows for column, cell in enumerate(row) if is_number(cell))
    length = max(number_counts.values())
    columns = sorted(column for column, count in number_counts.items() if count > length / 2)
    start = _find_first_data_row(rows, columns)
    body = {line: row for line, row in rows[start:] if not _is_comment(row)}
    if not body:
        raise InputError("it contains no numbers outside comments", _LAYOUT_REMEDY)

    preamble = [row for _, row in rows[:start]]
    if max(map(len, body.values())) == 1:  # the header of a single column may have been split at its spaces
        preamble = [[" ".join(row)] for row in preamble]
    # The header is the last row of the preamble. If that is a row of units, the names are in the row above it.
    name_rows = [row for row in preamble[-2:-1] if sum(map(bool, row)) > 1]
    header_rows = [row for row in name_rows + preamble[-1:] if len(row) > columns[-1]]
    title = _join_cells(row for row in preamble if row not in header_rows)

    width = max(map(len, header_rows), default=columns[-1] + 1)
    headers = [" ".join(_get_cell(row, column) for row in header_rows).strip() for column in range(width)]
    labelled_columns = [column for column, header in enumerate(headers) if _is_offset_header(header)]
    if all(headers[column] for column in columns) and not set(labelled_columns) & set(columns):
        columns += labelled_columns[:1]  # no other column may replace one whose numbers are missing or malformed

    locations = [f"line {line}" for line in body]
    cells = {column: [_get_cell(row, column) for row in body.values()] for column in columns}
    return title, [_Vector(headers[column], locations, cells[column]) for column in columns]


def _names_other_quantity(header: str) -> bool:
    return bool(_OTHER_QUANTITY.search(_CONDITION.sub("", header)))


def _is_offset_header(header: str) -> bool:
    return bool(OFFSET_KEYWORD.search(header) or UNIT_KEYWORD.search(header)) and not _names_other_quantity(header)


def _extract_row(line: int, row: list[str]) -> _Vector:
    start = next(index for index, cell in enumerate(row) if _is_data_cell(cell))
    end = max(index for index, cell in enumerate(row) if cell) + 1
    locations = [f"line {line}, cell {index + 1}" for index in range(start, end)]
    return _Vector(" ".join(row[:start]), locations, row[start:end])


def _has_offset_label(vector: _Vector) -> bool:
    return bool(OFFSET_KEYWORD.search(vector.header) or UNIT_KEYWORD.search(f"{vector.header} {vector.cells[0]}"))


def _is_frame_index(vector: _Vector, *, table_has_negatives: bool) -> bool:
    """An unlabelled 0, 1, 2, ... could be offsets in ppm, unless another vector has negative values."""
    if not is_index_sequence(vector.cells) or OFFSET_KEYWORD.search(vector.header):
        return False
    return bool(_INDEX_KEYWORD.search(vector.header)) or (table_has_negatives and not _has_offset_label(vector))


def _select_offset_vector(vectors: list[_Vector]) -> _Vector:
    has_negatives = any(cell.startswith("-") for vector in vectors for cell in vector.cells)
    candidates = [vector for vector in vectors if not _is_frame_index(vector, table_has_negatives=has_negatives)]
    if not candidates:
        raise InputError("it contains frame numbers, but no offsets", _LAYOUT_REMEDY)
    if len(vectors) > 1:
        candidates = [vector for vector in candidates if not _names_other_quantity(vector.header)]
    if not candidates:
        raise InputError("none of its columns or rows is named as the offsets", _LAYOUT_REMEDY)
    candidates = list(filter(_has_offset_label, candidates)) or candidates
    if any(cell.startswith("-") for vector in candidates if not _is_constant(vector) for cell in vector.cells):
        candidates = [vector for vector in candidates if not _is_constant(vector)]
    selected = next((vector for vector in candidates if "ppm" in vector.header.lower()), candidates[0])
    if not all(_is_equivalent(selected, vector) for vector in candidates):
        headers = [repr(vector.header[:MAX_QUOTED_LENGTH]) for vector in candidates if vector.header]
        listing = f" ({format_truncated_list(headers)})" if headers else ""
        raise InputError(f"{len(candidates)} of its columns or rows{listing} could contain the offsets", _LAYOUT_REMEDY)
    return selected


def _is_constant(vector: _Vector) -> bool:
    return len(set(vector.cells)) == 1


def _is_equivalent(selected: _Vector, other: _Vector) -> bool:
    """Return whether `other` repeats `selected`, or is `selected` converted from ppm to Hz."""
    if other.cells == selected.cells:
        return True
    if "ppm" not in selected.header.lower() or "ppm" in other.header.lower() or len(other.cells) != len(selected.cells):
        return False
    offsets_ppm = _parse_values(selected.cells)
    other_values = _parse_values(other.cells)
    is_known = np.isfinite(offsets_ppm) & np.isfinite(other_values)
    (ppm_per_hz,), *_ = np.linalg.lstsq(other_values[is_known, None], offsets_ppm[is_known])
    errors_ppm = np.abs(ppm_per_hz * other_values[is_known] - offsets_ppm[is_known])
    return bool(0 < ppm_per_hz < 1 and (errors_ppm <= _ROUNDING_TOLERANCE_PPM).all())
