"""Reader for CSV, TSV and xlsx tables with a header. Every cell is returned as text."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from spinscout.core.diagnostics import Diagnostic
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.limits import MAX_ROW_COUNT, MAX_SHEET_CELL_COUNT, MAX_WORKSHEET_AREA, check_cell_count
from spinscout.io.tables.delimited import DELIMITERS, Records, parse_records, split_line
from spinscout.io.tables.workbooks import is_workbook, read_visible_worksheets
from spinscout.io.tables.writing import unguarded
from spinscout.io.text import FALLBACK_ENCODING, normalise_unicode, read_text

# These bound the header search in a file that is not a table.
_MAX_HEADER_LINE_NUMBER = 100
_MAX_HEADER_LENGTH = 10_000  # characters
# Text in another code page, when decoded as Windows-1252: runs of non-ASCII letters, and rare symbols
_MOJIBAKE = re.compile(r"[^\x00-\x7f]{3}|[\ufffd\u0192\u02c6\u02dc\u0178\u2020\u2021\xa4-\xa6\xa8\xaf\xb8\xb9]")
_NON_ASCII_WORD = re.compile(r"\w*[^\x00-\x7f]\w*")
_INVISIBLE_CHARACTERS = "\ufeff\u200b\x1a\x00"  # byte order mark, zero-width space, DOS end of file, padding


@dataclass(frozen=True)
class Row:
    """One data row.

    Attributes:
        line: The 1-based line number, as an editor or a spreadsheet shows it.
        cells: The text of each column, stripped of surrounding whitespace.
    """

    line: int
    cells: dict[str, str]


@dataclass(frozen=True)
class Sheet:
    """A table with named columns.

    Attributes:
        columns: Required and optional columns in the caller's spelling, and the others as written.
        rows: The data rows, without empty lines, comments and repeated headers.
        diagnostics: Assumptions about the file's encoding.
    """

    columns: list[str]
    rows: list[Row]
    diagnostics: tuple[Diagnostic, ...] = ()


def read_sheet(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
    """Read the rows below the first line that contains the required column names, in any order and letter case.

    Args:
        path: A CSV, TSV or xlsx file.
        required: The column names that identify the header.
        optional: Column names that every row gets, with an empty cell if the file lacks the column.
    """
    with convert_read_errors(path, "a table"):
        if path.is_dir():
            raise InputError("it is a directory, not a table", "Give a CSV, TSV or xlsx file")
        diagnostics: tuple[Diagnostic, ...] = ()
        if is_workbook(path):
            records = _read_workbook_records(path, required)
        else:
            records, diagnostics = _read_text_records(path, required)
        _, header_cells = next(records)
        header = _parse_header(header_cells, (*required, *optional))
        rows = list(islice(_build_rows(records, header, required, optional), MAX_ROW_COUNT + 1))
        if len(rows) > MAX_ROW_COUNT:
            raise InputError(f"it exceeds the limit of {MAX_ROW_COUNT:,} rows", "Split it")
        return Sheet(list(dict.fromkeys(filter(None, header))), rows, diagnostics)


def _normalise_column_name(name: str) -> str:
    return re.sub(r"[\W_]", "", normalise_unicode(name)).casefold()


def _is_header(cells: Iterable[str], required: Sequence[str]) -> bool:
    return set(map(_normalise_column_name, required)) <= set(map(_normalise_column_name, cells))


def _build_missing_header_error(required: Sequence[str]) -> InputError:
    return InputError(f"no line names the columns {' and '.join(required)}", "Add a header with these names")


def _parse_header(cells: list[str], known_columns: Sequence[str]) -> list[str]:
    canonical_names = {_normalise_column_name(name): name for name in known_columns}
    header = [canonical_names.get(_normalise_column_name(cell), cell.strip()) for cell in cells]
    for name in canonical_names.values():
        if header.count(name) > 1:
            raise InputError(f"it has two columns called {name}", "Keep one of them")
    return header


def _build_rows(records: Records, header: list[str], required: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    empty_cells = dict.fromkeys(filter(None, (*header, *optional)), "")
    for line, raw_cells in records:
        cells = [unguarded(cell.strip().strip(_INVISIBLE_CHARACTERS)) for cell in raw_cells]
        values = [cell for cell in cells if cell]
        is_comment = len(values) == 1 and values[0].startswith(("# ", "```"))
        if not values or is_comment or _is_header(cells, required):
            continue
        if any(cells[len(header) :]):
            remedy = "Quote any cell that contains the delimiter, or name the extra column"
            raise InputError(f"line {line} has more cells than the header", remedy)
        yield Row(line, empty_cells | {name: cell for name, cell in zip(header, cells, strict=False) if name})


def _read_text_records(path: Path, required: Sequence[str]) -> tuple[Records, tuple[Diagnostic, ...]]:
    text = read_text(path)
    lines = io.StringIO(text, newline=None).readlines()
    header_index, delimiter = _find_header(lines, required)
    is_encoding_uncertain = "\ufffd" in text or text.encode(FALLBACK_ENCODING, "replace") == path.read_bytes()
    diagnostics = _diagnose_encoding(path, lines, header_index) if is_encoding_uncertain else ()
    return parse_records(lines, delimiter, start=header_index), diagnostics


def _find_header(lines: list[str], required: Sequence[str]) -> tuple[int, str]:
    """Return the index of the header line and its delimiter."""
    for index, line in enumerate(lines[:_MAX_HEADER_LINE_NUMBER]):
        for delimiter in DELIMITERS:
            if _is_header(split_line(line[:_MAX_HEADER_LENGTH], delimiter), required):
                return index, delimiter
    raise _build_missing_header_error(required)


def _diagnose_encoding(path: Path, lines: list[str], header_index: int) -> tuple[Diagnostic, ...]:
    """A non-Unicode file does not declare its code page. Report the assumed one, or reject evident mojibake."""
    for line_number, line in enumerate(lines[header_index:], header_index + 1):
        if _MOJIBAKE.search(line):
            cause = f"line {line_number} has characters that are corrupted, or neither Unicode nor Windows-1252"
            raise InputError(cause, "Save it from the original as 'CSV UTF-8' or xlsx")
    example = _NON_ASCII_WORD.search("".join(lines[header_index:]))
    if example is None:
        return ()
    message = f"{path.name} is not Unicode, and is read as Western European, as in '{example[0]}'."
    return (Diagnostic("encoding-assumed", "info", message),)


def _read_workbook_records(path: Path, required: Sequence[str]) -> Records:
    tables = {}
    for title, rows in read_visible_worksheets(path, max_cell_count=MAX_SHEET_CELL_COUNT).items():
        lines = sorted(rows)
        header_line = next((line for line in lines if _is_header(rows[line].values(), required)), None)
        if header_line:
            columns = sorted({column for row in rows.values() for column in row})
            check_cell_count(len(lines) * len(columns), MAX_WORKSHEET_AREA)
            tables[title] = [
                (line, [rows[line].get(column, "") for column in columns]) for line in lines if line >= header_line
            ]
    if len(tables) > 1:
        cause = f"its sheets {' and '.join(tables)} each contain the required columns"
        raise InputError(cause, "Delete or hide all but one of them")
    if not tables:
        raise _build_missing_header_error(required)
    (records,) = tables.values()
    return iter(records)
