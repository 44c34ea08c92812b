"""Reading an aslcontext table, which lists the type of each volume."""

import re
from pathlib import Path

from spinscout.asl.series.acquisition import VolumeType, VolumeTypes
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.images.sidecar import normalise_key
from spinscout.io.tables.sheets import read_sheet
from spinscout.io.text import normalise_unicode, read_text

_COLUMN = "volume_type"
_MAX_EXCERPT_LENGTH = 40  # characters of an invalid cell in an error message
_TYPES_BY_SPELLING = {str(volume_type): volume_type for volume_type in VolumeType if volume_type != VolumeType.MAP} | {
    "moscan": VolumeType.M0,
    "m0": VolumeType.M0,
    "tag": VolumeType.LABEL,
    "norf": VolumeType.UNUSED,
    "dummy": VolumeType.UNUSED,
    "discard": VolumeType.UNUSED,
    "na": VolumeType.UNUSED,
}


def _normalise_cell(cell: str) -> str:
    return normalise_key(normalise_unicode(cell))


def read_context(path: Path) -> VolumeTypes:
    """Read the volume types. Older data sets omit the header, and spell m0scan with the letter O."""
    with convert_read_errors(path, "an aslcontext table"):
        lines = [] if path.suffix.lower() == ".xlsx" else read_text(path).splitlines()
        cells = [(line_number, line.strip(' \t,;"\x1a')) for line_number, line in enumerate(lines, 1)]
        if not lines or any(_normalise_cell(_COLUMN) in _normalise_cell(line) for line in lines):
            cells = [(row.line, row.cells[_COLUMN]) for row in read_sheet(path, [_COLUMN]).rows]
        for line_number, cell in cells:
            if cell and _normalise_cell(cell) not in _TYPES_BY_SPELLING:
                excerpt = re.sub(r"\s+", " ", cell)[:_MAX_EXCERPT_LENGTH]
                remedy = f"Write one of control, label, m0scan, deltam, cbf, noRF and n/a, under the header {_COLUMN}"
                raise InputError(f"'{excerpt}' in line {line_number} is not a volume type", remedy)
        if not any(cell for _, cell in cells):
            raise InputError("it lists no volumes", "Write one volume type per line")
        return tuple(_TYPES_BY_SPELLING[_normalise_cell(cell)] for _, cell in cells if cell)
