"""Reader for NRRD files and Slicer's .seq.nrrd sequences, using SimpleITK."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from spinscout.core.image import LPS_TO_RAS
from spinscout.core.results import SIDECAR_KEY
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.limits import check_shape
from spinscout.io.scan import Role, Scan, check_affine


def open_nrrd(path: Path) -> Scan:
    """Read the header of a NRRD file whose frame axis, if any, is first or last."""
    import SimpleITK as sitk

    reader = _read_header(path)
    with convert_read_errors(path, "NRRD"):
        size = reader.GetSize()
        component_count = reader.GetNumberOfComponents()
        check_shape((*size, component_count))
        if len(size) > 4 or (len(size) == 4 and component_count > 1):
            raise InputError("it has more than four dimensions", "Save it as (x, y, slice, frame)")
        spatial_axes = slice(min(len(size), 3))
        axes_mm = np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing()
        affine = np.eye(4)
        affine[spatial_axes, spatial_axes] = axes_mm[spatial_axes, spatial_axes]
        affine[spatial_axes, 3] = reader.GetOrigin()[spatial_axes]
        check_affine(affine)

    def read_voxels() -> np.ndarray:
        with _convert_itk_errors(path):
            image = reader.Execute()
        voxels = sitk.GetArrayFromImage(image)  # the axes in reverse order, then the components
        return np.moveaxis(voxels.T, 0, -1) if component_count > 1 else voxels.T

    grid_shape = (*size, 1)[:3]
    shape = (*grid_shape, size[3] if len(size) == 4 else component_count)
    scan = Scan(
        path.name,
        str(path),
        Role.OTHER,
        shape=shape,
        affine=LPS_TO_RAS @ affine,
        read_voxels=read_voxels,
        files=(path,),
    )
    return scan if reader.HasMetaDataKey("NRRD_space") else scan.mark_unoriented()


def read_embedded_sidecar(path: Path) -> str | None:
    """Return the JSON that `write_nrrd` stores in the header, which Slicer preserves, or None if there is none."""
    reader = _read_header(path)
    return reader.GetMetaData(SIDECAR_KEY) if reader.HasMetaDataKey(SIDECAR_KEY) else None


def _read_header(path: Path) -> Any:
    """Return a SimpleITK reader that has parsed the header."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO")
    reader.SetFileName(str(path))
    with _convert_itk_errors(path):
        reader.ReadImageInformation()
    return reader


@contextmanager
def _convert_itk_errors(path: Path) -> Iterator[None]:
    with convert_read_errors(path, "NRRD"):
        try:
            yield
        except RuntimeError as error:  # ITK reports its source location first and the cause last
            raise ValueError(str(error).strip().splitlines()[-1]) from error
