"""Scan discovery in a ParaVision study, scan directory, pdata/N, 2dseq or .PvDatasets archive."""

import os
import re
import zipfile
from pathlib import Path

from spinscout.errors import InputError, convert_read_errors
from spinscout.io.bruker.dialects import parse_dialect
from spinscout.io.bruker.parameters import DatasetPath
from spinscout.io.bruker.scan import open_reconstruction
from spinscout.io.scan import Scan

_SORT_KEY_DIGIT_COUNT = 20  # longer than any scan number or timestamp in a name


def get_natural_sort_key(name: str) -> list[str]:
    """Return a case-insensitive sort key that orders 9 before 10."""
    return [part.zfill(_SORT_KEY_DIGIT_COUNT) if part.isdigit() else part.lower() for part in re.split(r"(\d+)", name)]


def find_scan_directory(path: Path) -> Path | None:
    """Return the scan directory that is `path` or contains it, or None if `path` is not part of a scan."""
    directories = _locate_scan(path)
    return directories[0] if directories else None


def open_scan(path: Path, offset_parameter: str | None = None) -> Scan | None:
    """Read the header of the scan at `path`, or return None if `path` is not part of a scan."""
    directories = _locate_scan(path)
    if directories is None:
        return None
    scan_directory, reconstruction_directory = directories
    return _open_scan_directory(scan_directory, offset_parameter, reconstruction_directory)


def open_study(path: Path, offset_parameter: str | None = None) -> list[Scan]:
    """Read the headers of the scans in a study directory or archive. A directory may yield an empty list."""
    with convert_read_errors(path, "a ParaVision study"):
        directories = _list_archived_scans(path) if path.is_file() else _list_scan_directories(path)
        return [_open_scan_directory(directory, offset_parameter) for directory in directories]


def _list_subdirectories(directory: DatasetPath) -> list[DatasetPath]:
    children = [
        child for child in directory.iterdir() if child.is_dir() and not child.name.startswith((".", "__MACOSX"))
    ]
    return sorted(children, key=lambda child: get_natural_sort_key(child.name))


def _is_scan_directory(directory: DatasetPath) -> bool:
    return any((directory / name).exists() for name in ("acqp", "method", "pdata/"))


def _list_scan_directories(directory: DatasetPath) -> list[DatasetPath]:
    return [child for child in _list_subdirectories(directory) if _is_scan_directory(child)]


def _list_archived_scans(path: Path) -> list[DatasetPath]:
    """Return the scan directories of an archive, descending through directories that have a single child."""
    root: DatasetPath = zipfile.Path(path)
    if _is_scan_directory(root):
        return [root]
    while not (scan_directories := _list_scan_directories(root)):
        children = _list_subdirectories(root)
        if len(children) != 1:
            cause = f"it contains {len(children)} studies" if children else "it contains no ParaVision scans"
            raise InputError(cause, "Extract it and give the directory of one study")
        root = children[0]
    return scan_directories


def _locate_scan(path: Path) -> tuple[Path, Path | None] | None:
    """Return the scan directory and, if `path` specifies one, the reconstruction directory."""
    path = Path(os.path.normpath(path.absolute()))  # not resolved: a study may contain symbolic links to scans
    if path.is_file() and path.name in ("2dseq", "visu_pars", "method", "acqp"):
        path = path.parent
    if not path.is_dir():
        return None
    if path.parent.name == "pdata":
        return path.parents[1], path
    if (path / "2dseq").is_file():  # a reconstruction that was copied out of its scan directory
        return path, path
    directory = path.parent if path.name == "pdata" else path
    return (directory, None) if _is_scan_directory(directory) else None


def _open_scan_directory(
    directory: DatasetPath, offset_parameter: str | None, reconstruction_directory: DatasetPath | None = None
) -> Scan:
    if reconstruction_directory is None:  # the first reconstruction is the scanner's; later ones are derived from it
        reconstructions = _list_subdirectories(directory / "pdata") if (directory / "pdata/").exists() else []
        reconstruction_directory = reconstructions[0] if reconstructions else directory / "pdata" / "1"
    user_dialect = parse_dialect(offset_parameter) if offset_parameter else None
    return open_reconstruction(directory, reconstruction_directory, user_dialect=user_dialect)
