"""NIfTI reader and writer. They use nibabel, because SimpleITK pads a truncated file and converts NaN to 0."""

import gzip
import io
import json
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from spinscout.core.image import Image
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.images.sidecar import find_sibling_file
from spinscout.io.limits import check_shape
from spinscout.io.scan import Role, Scan, check_affine

_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_COPY_REMEDY = "Copy or export it again"
_MAX_VERIFIED_ON_OPEN_BYTES = 2**20  # takes about 10 ms
_MAX_UNREAD_BYTES = 2**26  # bounds the time spent on a file that inflates without limit
_MAX_GZIP_RATIO = 1032  # the theoretical limit of DEFLATE


def open_nifti(path: Path) -> Scan:
    """Read the header of a NIfTI-1 or NIfTI-2 file, without its sidecar."""
    import nibabel

    is_compressed = path.suffix.lower() == ".gz"
    with convert_read_errors(path, "NIfTI"):
        # In a small file, a corrupted bit is often in the header, where it would be reported with a false cause.
        if is_compressed and path.stat().st_size <= _MAX_VERIFIED_ON_OPEN_BYTES:
            with _open_gzip(path):
                pass
        nifti = nibabel.load(path, mmap=False)
        check_shape(nifti.shape)
        frame_axis_sizes = [size for size in nifti.shape[3:] if size > 1]
        if len(frame_axis_sizes) > 1:
            raise InputError(f"it has {len(nifti.shape)} dimensions", "Save it as (x, y, slice, frame)")
        affine = np.array(nifti.affine)
        affine[:3] *= _MM_PER_UNIT.get(nifti.header.get_xyzt_units()[0], 1.0)
        check_affine(affine)
        data_bytes = math.prod(map(int, nifti.shape)) * nifti.get_data_dtype().itemsize
        _check_file_size(path, nifti.dataobj.offset + data_bytes)
        transforms = [nifti.get_sform(coded=True)[0], nifti.get_qform(coded=True)[0]]
        handedness = {bool(np.linalg.det(transform) > 0) for transform in transforms if transform is not None}
        if len(handedness) > 1:
            cause = "its qform and sform disagree on left and right"
            raise InputError(cause, "Export it again, or clear the incorrect transform")

    def read_voxels() -> np.ndarray:
        with convert_read_errors(path, "NIfTI"):
            dtype = np.complex64 if nifti.get_data_dtype().kind == "c" else np.float32
            if not is_compressed:
                return np.asarray(nifti.dataobj, dtype)
            with _open_gzip(path) as file:
                return np.asarray(type(nifti).from_stream(file).dataobj, dtype)

    grid_shape = (*nifti.shape, 1, 1)[:3]
    shape = (*grid_shape, math.prod(frame_axis_sizes))
    scan = Scan(path.name, str(path), Role.OTHER, shape=shape, affine=affine, read_voxels=read_voxels, files=(path,))
    return scan if handedness else scan.mark_unoriented()


@contextmanager
def _open_gzip(path: Path) -> Iterator[gzip.GzipFile]:
    """Open a gzip file, and on exit read to its end: nibabel stops before the checksum."""
    try:
        with gzip.open(path) as file:
            yield file
            file.seek(_MAX_UNREAD_BYTES, io.SEEK_CUR)
    except EOFError as error:
        raise InputError("it is truncated or corrupted: its gzip stream has no end", _COPY_REMEDY) from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"it is corrupted: it fails the gzip checksum or format ({error})", _COPY_REMEDY) from error


def _check_file_size(path: Path, expected_bytes: int) -> None:
    """Reject a truncated file early: nibabel allocates the size in the header before it detects the truncation."""
    max_ratio = _MAX_GZIP_RATIO if path.suffix.lower() == ".gz" else 1
    if path.stat().st_size * max_ratio < expected_bytes:
        raise InputError(f"it is truncated: its header specifies {expected_bytes:,} bytes", _COPY_REMEDY)


def write_nifti(path: Path, image: Image, sidecar: dict[str, Any] | None = None) -> None:
    """Write an image in scanner coordinates (masks as uint8, all else as float32) and, if given, its JSON sidecar."""
    import nibabel

    data = image.data.astype(np.uint8 if image.data.dtype == bool else np.float32, copy=False)
    nifti = nibabel.Nifti1Image(data, image.affine)
    nifti.set_sform(image.affine, code="scanner")
    nifti.set_qform(image.affine, code="scanner")
    nifti.header.set_xyzt_units("mm", "sec")
    with path.open("wb") as file:
        if path.suffix.lower() == ".gz":  # no file name or timestamp, so that the output is reproducible
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as compressed_file:
                nifti.to_stream(compressed_file)
        else:
            nifti.to_stream(file)
    if sidecar is not None:
        find_sibling_file(path, ".json").write_text(json.dumps(sidecar, indent=1), encoding="utf-8")
