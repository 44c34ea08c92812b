"""NIfTI exchange between Slicer and a job. Slicer's reader rejects 4D files and replaces NaN with 0."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from spinscout.core import results
from spinscout.core.image import Image
from spinscout.errors import InputError, convert_read_errors
from spinscout.slicer.nodes import get_voxel_array


def read_image(directory: Path, name: str) -> Image:
    """Read the 3D or 4D image `name` from a result directory."""
    path = results.get_image_path(directory, name)
    reader = vtk.vtkNIFTIImageReader()
    reader.SetFileName(str(path))
    reader.TimeAsVectorOn()
    reader.Update()
    if reader.GetErrorCode() or not reader.GetSFormMatrix():
        raise InputError("the file is missing or corrupted", "Run the job again", path)
    header = reader.GetNIFTIHeader()
    affine = np.array([header.GetSRowX(), header.GetSRowY(), header.GetSRowZ(), (0, 0, 0, 1)])
    # VTK reverses the slices of a left-handed grid.
    data = get_voxel_array(reader.GetOutput())[:, :, :: int(reader.GetQFac())]
    return Image(np.array(data if data.shape[3] > 1 else data[..., 0]), affine)


def read_sidecar(directory: Path, name: str) -> dict[str, Any]:
    """Read the JSON sidecar of the image `name` from a result directory."""
    path = results.get_sidecar_path(directory, name)
    with convert_read_errors(path, "JSON"):
        return dict(json.loads(path.read_bytes()))


def write_image(directory: Path, name: str, image: Image, sidecar: dict[str, Any]) -> Path:
    """Write `image` as float32 NIfTI, with `sidecar` unless it is empty, and return the image path."""
    frames = np.ascontiguousarray(image.frames.transpose(2, 1, 0, 3), np.float32)
    grid = vtk.vtkImageData()
    grid.SetDimensions(*image.grid_shape)
    grid.SetSpacing(*image.spacing_mm)
    grid.GetPointData().SetScalars(numpy_support.numpy_to_vtk(frames.reshape(-1, frames.shape[3]), deep=True))
    path = results.get_image_path(directory, name)
    writer = vtk.vtkNIFTIImageWriter()
    writer.SetFileName(str(path))
    writer.SetInputData(grid)
    writer.SetTimeDimension(frames.shape[3])
    writer.SetSFormMatrix(slicer.util.vtkMatrixFromArray(image.affine / [*image.spacing_mm, 1]))
    writer.Write()
    if writer.GetErrorCode():
        raise InputError("the file cannot be written", "Free disk space in Slicer's temporary directory", path)
    if sidecar:
        results.get_sidecar_path(directory, name).write_text(json.dumps(sidecar), encoding="utf-8")
    return path
