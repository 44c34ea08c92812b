"""Tokeniser for numeric tables in text, CSV or xlsx files."""

import itertools
import re
from pathlib import Path

from spinscout.errors import InputError
from spinscout.io.limits import MAX_CELL_COUNT, check_cell_count
from spinscout.io.offset_units import parse_unit
from spinscout.io.tables.delimited import DELIMITERS, parse_records, split_line
from spinscout.io.tables.printouts import strip_printout_syntax
from spinscout.io.tables.workbooks import SparseRows, is_workbook, read_visible_worksheets
from spinscout.io.text import normalise_unicode, parse_number, read_text

Table = list[list[str]]  # one row per line, including empty lines, so that messages can give line numbers

COMMENT_PREFIXES = ("#", "%")

_UNIT_SUFFIX = re.compile(r"(?<=\d) ?(ppm|hz)\b", re.IGNORECASE)
_COMMENT = re.compile(r"[#%]+ ")
_QUOTED_CELL = re.compile(r'(?<![^\s,;|])"(?:[^"]|"")*"(?![^\s,;|])')
# A word with its unit, as in `3.5 ppm` or `offset (Hz)`
_TOKEN = re.compile(r"\S+(?:(?<=\d) (?:ppm|hz)\b)?(?: [(\[][a-z\u03bc]+[)\]])?", re.IGNORECASE)
_NUMERIC_CELL = re.compile(r"(^|[\t;|,]|\w: )\s*[+-]?\.?\d[\d.eE+-]*($|[\t;|,]|\s+[\d+-])")
_LETTER_EXCEPT_EXPONENT = re.compile(r"[^\W\deE]")
_DIGITS_COMMA_DIGITS = re.compile(r"[+-]?\d+,\d+")
_GROUPED_NUMBER = re.compile(r"[+-]?\d{1,3}(,\d{3})*(\.\d+)?")
_UNIT_AFTER_COMMA = re.compile(r",\s*(ppm|hz)$", re.IGNORECASE)
_NON_DECIMAL_COMMA_EVIDENCE = re.compile(r"\.|,(?!\d)|(?<!\d),|,\d+,")


def strip_unit(cell: str) -> str:
    """Remove `ppm` or `Hz` after a number."""
    return _UNIT_SUFFIX.sub("", cell)


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with an optional unit."""
    return parse_number(strip_unit(cell)) is not None


def is_index_sequence(cells: list[str]) -> bool:
    """Return whether `cells` are consecutive integers that start at 0 or 1."""
    numbers = [parse_number(cell) for cell in cells]
    return any(numbers == list(range(start, start + len(cells))) for start in (0, 1))


def read_cells(path: Path) -> Table:
    """Read the cells of a text file, or of the only numeric worksheet of a workbook."""
    return _read_numeric_worksheet(path) if is_workbook(path) else _split_text(normalise_unicode(read_text(path)))


def _read_numeric_worksheet(path: Path) -> Table:
    worksheets = [
        rows
        for rows in read_visible_worksheets(path, max_cell_count=MAX_CELL_COUNT, format_value=_append_unit).values()
        if sum(is_number(cell) for row in rows.values() for cell in row.values()) > 1
    ]
    if len(worksheets) > 1:
        raise InputError(f"{len(worksheets)} of its sheets contain numbers", "Keep only the sheet with the list")
    return _fill_empty_cells(worksheets[0]) if worksheets else []


def _append_unit(value: float | str, number_format: str) -> str:
    """Keep a cell's exact value, with the unit that a format such as `0.0 "Hz"` displays."""
    unit = None if isinstance(value, str) else parse_unit(number_format.replace("\\", ""))
    return f"{value} {unit}" if unit else str(value)


def _fill_empty_cells(rows: SparseRows) -> Table:
    width = max(itertools.chain(*rows.values()))
    check_cell_count(len(rows) * width + max(rows), MAX_CELL_COUNT)
    table: Table = [[] for _ in range(max(rows))]
    for line, row in rows.items():
        table[line - 1] = [normalise_unicode(row.get(column, "")).strip() for column in range(1, width + 1)]
    return table


def _split_text(text: str) -> Table:
    check_cell_count(max(map(text.count, "\n\r\t ,;|")), MAX_CELL_COUNT)
    lines = [line.replace('"', "") if _COMMENT.match(line) else line for line in strip_printout_syntax(text)]
    masked_lines = _mask_quoted_cells("\n".join(lines)).split("\n")
    delimiter = _detect_delimiter([line for line in masked_lines if line.strip()])
    if delimiter is None:
        return _split_commented_header(_split_at_whitespace([line.replace('"', "") for line in lines]))

    start = next((index for index, line in enumerate(lines) if not _is_title_line(line, delimiter)), 0)
    table = [split_line(line, delimiter) for line in lines[:start]] + [[] for _ in lines[start:]]
    for line_number, cells in parse_records([f"{line}\n" for line in lines], delimiter, start=start):
        is_numeric_comment = _COMMENT.match(lines[line_number - 1]) and any(map(is_number, cells))
        table[line_number - 1] = [lines[line_number - 1]] if is_numeric_comment else cells
    return [[cell.strip() for cell in row] for row in table]


def _is_title_line(line: str, delimiter: str) -> bool:
    """Return whether `line` has no delimiter and no open quote, so that it need not be a valid CSV record."""
    return delimiter not in line and line.count('"') % 2 == 0


def _split_commented_header(table: Table) -> Table:
    """Split a comment that has one name for each number in the next line, as `numpy.savetxt` writes it."""
    for index, (row, next_row) in enumerate(itertools.pairwise(table)):
        if row and _COMMENT.match(row[0]) and len(next_row) > 1 and all(map(is_number, next_row)):
            names = _TOKEN.findall(row[0])[1:]
            if len(names) == len(next_row) and not any(map(is_number, names)):
                return [*table[:index], names, *table[index + 1 :]]
            break
    return table


def _split_at_whitespace(lines: list[str]) -> Table:
    """Split lines into tokens. A comment remains one cell, as does a title with a number in it."""
    token_rows = [_TOKEN.findall(line) for line in lines]
    numeric_rows = [tokens for tokens in token_rows if tokens and is_number(tokens[0])]
    has_text_column = len(numeric_rows) > 1 and all(map(_is_mostly_text, numeric_rows))
    table = []
    for line, tokens in zip(lines, token_rows, strict=True):
        is_title = _is_mostly_text(tokens) and not (has_text_column and is_number(tokens[0]))
        table.append([line] if is_title or line.startswith(COMMENT_PREFIXES) else tokens)
    return table


def _is_mostly_text(tokens: list[str]) -> bool:
    return 0 < sum(map(is_number, tokens)) <= len(tokens) / 2


def _mask_quoted_cells(text: str) -> str:
    """Remove units, and replace quoted cells with placeholders that contain no delimiter or line break."""
    return _QUOTED_CELL.sub(lambda cell: "0.0" if is_number(cell[0][1:-1]) else "x", strip_unit(text))


def _select_data_lines(lines: list[str]) -> list[str]:
    """Exclude titles, which can contain any punctuation."""
    data_lines = [line for line in lines if _NUMERIC_CELL.search(line) and not _COMMENT.match(line)]
    numeric_lines = [line for line in data_lines if not _LETTER_EXCEPT_EXPONENT.search(line)]
    return numeric_lines if len(numeric_lines) >= len(data_lines) / 2 else data_lines


def _count_delimited_lines(lines: list[str], delimiter: str) -> int:
    """Count the lines in which `delimiter` bounds a number, rather than being part of a text cell."""
    return sum(delimiter in line and any(map(is_number, line.split(delimiter))) for line in lines)


def _detect_delimiter(masked_lines: list[str]) -> str | None:
    """Return the cell delimiter, or None for whitespace."""
    data_lines = _select_data_lines(masked_lines)
    line_counts = {delimiter: _count_delimited_lines(data_lines, delimiter) for delimiter in DELIMITERS}
    comma_line_count = line_counts.pop(",")
    delimiter = max(line_counts, key=line_counts.__getitem__)
    if comma_line_count > line_counts[delimiter]:
        first_data_index = masked_lines.index(data_lines[0])
        header = masked_lines[first_data_index - 1].strip(",") if first_data_index else ""
        if _is_comma_delimited(header, data_lines):
            return ","
    return delimiter if line_counts[delimiter] else None


def _is_comma_delimited(header: str, data_lines: list[str]) -> bool:
    """Distinguish a comma between cells from a decimal or thousands separator."""
    if len(data_lines) > 1 and all(map(_DIGITS_COMMA_DIGITS.fullmatch, data_lines)):
        has_index_column = is_index_sequence([line.split(",")[0] for line in data_lines])
        if "," in header and (has_index_column or not _UNIT_AFTER_COMMA.search(header)):
            return True
        if "," in header or has_index_column:  # "offset, ppm" may be the header of a single column
            raise InputError(f"'{data_lines[-1]}' could be one number or two columns", "Write decimals with a point")
    if "," not in header and all(map(_GROUPED_NUMBER.fullmatch, data_lines)):
        return False
    return any(map(_NON_DECIMAL_COMMA_EVIDENCE.search, data_lines))
