"""The files that an exam depends on, listed without parsing them, for cache keys."""

import os
from pathlib import Path

from spinscout.io.bruker import study
from spinscout.io.exam.formats import get_role_for_stem
from spinscout.io.images.dicom_files import find_dicom_files
from spinscout.io.scan import Role

_SCAN_FILE_NAMES = ("acqp", "method")
_RECONSTRUCTION_FILE_NAMES = ("2dseq", "visu_pars", "reco", "d3proc")


def list_source_files(path: Path) -> dict[str, Path]:
    """List the files that can affect how `path` is read. Raw k-space, notes and images without a role are excluded.

    Returns:
        Absolute paths, keyed by their POSIX path relative to `path`.
    """
    path = Path(os.path.normpath(path.absolute()))
    if not path.exists():
        is_container_member = path.parent.is_file() or (path.name.isdigit() and path.parent.is_dir())
        container_files = list_source_files(path.parent) if is_container_member else {}
        return {f"{path.name}/{name}": file for name, file in container_files.items()}
    if scan_directory := study.find_scan_directory(path):  # sibling scans provide its S0, B0 map and anatomy
        files = [file for sibling in scan_directory.parent.glob("*/") for file in _list_bruker_files(sibling)]
    elif path.is_dir():
        files = _list_exam_files(path)
    else:  # an image with its sidecar, b-values or detached voxel data
        files = [file for file in path.parent.iterdir() if _get_stem(file) == _get_stem(path)]
    return {Path(os.path.relpath(file, path)).as_posix(): file for file in sorted(files) if file.is_file()}


def _get_stem(path: Path) -> str:
    return path.name.lower().partition(".")[0]


def _list_bruker_files(scan_directory: Path) -> list[Path]:
    """List the paths that the reader may open, whether or not they exist."""
    files = [scan_directory / name for name in _SCAN_FILE_NAMES]
    for directory in (scan_directory, *scan_directory.glob("pdata/*/")):
        files += [directory / name for name in _RECONSTRUCTION_FILE_NAMES]
    return files


def _list_exam_files(directory: Path) -> list[Path]:
    files = find_dicom_files(directory)
    for child in directory.iterdir():
        if child.is_dir():
            files += _list_bruker_files(child)
        elif get_role_for_stem(_get_stem(child)) is not Role.OTHER:
            files.append(child)
    return files
