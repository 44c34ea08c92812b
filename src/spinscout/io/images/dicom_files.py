"""The search for DICOM files, whose names need no suffix."""

from pathlib import Path

from spinscout.errors import InputError
from spinscout.io.limits import MAX_PLANE_COUNT

_PREAMBLE_BYTES = 128
_MAGIC = b"DICM"
_MAX_DEPTH = 4  # exports nest as DICOM/patient/study/series
_PARAVISION_MARKERS = frozenset({"acqp", "method", "pdata"})


def is_dicom(path: Path) -> bool:
    """Return whether `path` is a DICOM file other than a DICOMDIR or a macOS resource fork."""
    if not path.is_file() or path.name.startswith("._") or path.name.upper() == "DICOMDIR":
        return False
    with path.open("rb") as file:
        file.seek(_PREAMBLE_BYTES)
        return file.read(len(_MAGIC)) == _MAGIC


def find_dicom_files(directory: Path, *, recursive: bool = True) -> list[Path]:
    """List the DICOM files in a directory, in sorted order.

    Hidden subdirectories are skipped, and so are ParaVision scans, which contain a copy of their images as DICOM.
    """
    paths: list[Path] = []
    for parent, subdirectory_names, file_names in directory.walk():
        is_subdirectory = parent != directory
        if is_subdirectory and _PARAVISION_MARKERS & {*subdirectory_names, *file_names}:
            subdirectory_names.clear()
            continue
        paths += [parent / name for name in file_names]
        if len(paths) > MAX_PLANE_COUNT:
            raise InputError(f"it exceeds the limit of {MAX_PLANE_COUNT:,} files", "Give one exam or series", directory)
        should_descend = recursive and len(parent.relative_to(directory).parts) < _MAX_DEPTH
        subdirectory_names[:] = [name for name in subdirectory_names if should_descend and not name.startswith(".")]
    return list(filter(is_dicom, sorted(paths)))
