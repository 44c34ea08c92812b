"""The reader for CSV and TSV records, which offset lists and sheets share."""

import csv
import re
from collections.abc import Iterator, Sequence

from spinscout.errors import InputError

DELIMITERS = "\t;|,"  # a comma is last, because it can also be a decimal mark

Records = Iterator[tuple[int, list[str]]]  # (1-based number of the first line, cells)


def split_line(line: str, delimiter: str) -> list[str]:
    """Split a single line that may be a title, and so may have unbalanced quotes."""
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def parse_records(lines: Sequence[str], delimiter: str, *, start: int = 0) -> Records:
    """Parse `lines`, with their line endings, from the index `start`. A quoted cell can span lines."""
    # Strict parsing rejects alignment spaces after a closing quote, so they are removed first.
    padding = re.compile(rf'(?<=[^"]") +(?={re.escape(delimiter)}|$)')
    unpadded_lines = (padding.sub("", line) for line in lines[start:])
    reader = csv.reader(unpadded_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = start + 1
    try:
        for cells in reader:
            yield line_number, cells
            line_number = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"the quotes from line {line_number} on are unbalanced", "Close or remove them") from error
