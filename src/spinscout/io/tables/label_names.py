"""The names of labels, from a lookup table or from the header of a Slicer segmentation."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from spinscout.errors import InputError, convert_read_errors
from spinscout.io.images.sidecar import normalise_key
from spinscout.io.tables.sheets import read_sheet
from spinscout.io.text import read_text

_SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")
_VALUE_COLUMNS = ("labelvalue", "index", "value", "label", "id")  # Slicer's name, BIDS's, and common ones
_LINE_PATTERNS = (
    re.compile(r'(\d+)(?:\s+[\d.]+){6}\s+"(.*)"'),  # ITK-SNAP
    re.compile(r"(\d+)\s+(.+?)(?:\s+\d+){4}"),  # Slicer and FreeSurfer, with a colour after the name
    re.compile(r"(\d+)\s+(.+)"),
)
_REMEDY = "Give a colour table of Slicer, FreeSurfer or ITK-SNAP, or a table with the columns index and name"


@dataclass(frozen=True)
class Segment:
    """A segment of a .seg.nrrd file: the voxels that equal `value` in the frame `layer`."""

    name: str
    layer: int
    value: int


def read_label_names(path: Path) -> dict[int, str]:
    """Read a lookup table, and return its names by label value."""
    names: dict[int, str] = {}
    with convert_read_errors(path, "a lookup table"):
        entries = _read_sheet_entries(path) if path.suffix.lower() in _SHEET_SUFFIXES else _read_text_entries(path)
        for line, value, name in entries:
            if not value.isdecimal():
                raise InputError(f"line {line} has the label '{value}', which is not an integer", _REMEDY)
            if name and names.setdefault(int(value), name) != name:
                raise InputError(f"line {line} gives the label {value} a second name", "Keep one of them")
        if not names:
            raise InputError("it names no label", _REMEDY)
    return names


def _read_sheet_entries(path: Path) -> Iterator[tuple[int, str, str]]:
    sheet = read_sheet(path, ["name"])
    columns = {normalise_key(column): column for column in sheet.columns}
    value_column = next((columns[key] for key in _VALUE_COLUMNS if key in columns), None)
    if value_column is None:
        raise InputError("it has no column of label values", _REMEDY)
    for row in sheet.rows:
        yield row.line, row.cells[value_column], row.cells["name"]


def _read_text_entries(path: Path) -> Iterator[tuple[int, str, str]]:
    for line, text in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if not text or text.startswith("#"):
            continue
        match = next(filter(None, (pattern.fullmatch(text) for pattern in _LINE_PATTERNS)), None)
        if match is None:
            raise InputError(f"line {line} is not a label value and a name", _REMEDY)
        yield line, match[1], match[2]


def read_segments(path: Path) -> list[Segment]:
    """Return the segments in the header of a Slicer segmentation; none for any other image."""
    if path.suffix.lower() not in (".nrrd", ".nhdr"):
        return []

    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO")
    reader.SetFileName(str(path))
    with convert_read_errors(path, "a Slicer segmentation"):
        reader.ReadImageInformation()
        header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
        indices = sorted(int(match[1]) for key in header if (match := re.fullmatch(r"Segment(\d+)_Name", key)))
        # Before Slicer 4.11, each segment had its own layer, with the value 1.
        return [
            Segment(
                header[f"Segment{index}_Name"].encode(errors="replace").decode(),
                int(header.get(f"Segment{index}_Layer", index)),
                int(header.get(f"Segment{index}_LabelValue", 1)),
            )
            for index in indices
        ]
