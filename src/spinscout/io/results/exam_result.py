"""Reading an exam's result directory."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from spinscout.core import results
from spinscout.core.exam_result import ExamResult
from spinscout.core.image import Image
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.images.nifti import open_nifti
from spinscout.io.results.staging import compute_sha256
from spinscout.io.scan import Scan


class _StoredImages(Mapping[str, Image]):
    """The images of a result directory, each read on first use."""

    def __init__(self, directory: Path, names: list[str]) -> None:
        self._directory = directory
        self._images: dict[str, Image | None] = dict.fromkeys(names)

    def __getitem__(self, name: str) -> Image:
        image = self._images[name]
        if image is None:
            image = open_nifti(results.get_image_path(self._directory, name)).load()
            if name in (results.MASK, results.LESION):
                image = image.with_data(image.data > 0)
            self._images[name] = image
        return image

    def __contains__(self, name: object) -> bool:
        return name in self._images

    def __iter__(self) -> Iterator[str]:
        return iter(self._images)

    def __len__(self) -> int:
        return len(self._images)


def is_exam_result(path: Path) -> bool:
    """Return whether `path` is a directory that `cest` wrote."""
    try:
        return results.read_summary(path).get("job") == "cest"
    except (InputError, OSError):
        return False


def is_lesion_modified(directory: Path, summary: dict[str, Any]) -> bool:
    """Return whether the lesion image of a result differs from the one that was written with `summary`."""
    path = results.get_image_path(directory, results.LESION)
    checksum = summary.get("sha256", {}).get(path.name)
    return checksum is not None and path.is_file() and compute_sha256(path) != checksum


def open_result_grid(directory: Path, summary: dict[str, Any]) -> Scan:
    """Open the mask of a result, as a scan with the orientation that its exam had."""
    scan = open_nifti(results.get_image_path(directory, results.MASK))
    return scan if summary["has_orientation"] else scan.mark_unoriented()


def read_exam_result(directory: Path) -> ExamResult:
    """Open a directory that `cest` wrote. Its images are read on first use."""
    summary = results.read_summary(directory)
    sidecar_path = results.get_sidecar_path(directory, results.ZSPECTRUM)
    with convert_read_errors(sidecar_path, "JSON"):
        sidecar = json.loads(sidecar_path.read_bytes())
    return ExamResult(summary, _StoredImages(directory, results.list_image_names(summary)), sidecar)
