"""Reader for classic and enhanced DICOM.

Planes are sorted by position and time with pydicom, because other readers stack the frames of a series as slices.
"""

import functools
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spinscout.cest.series import GYROMAGNETIC_MHZ_PER_T, Saturation
from spinscout.core.image import LPS_TO_RAS, FloatArray
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.images.dicom_files import find_dicom_files
from spinscout.io.limits import check_plane_count, check_shape
from spinscout.io.scan import Role, Scan, check_affine, check_slice_spacing

# Both tolerances cover the rounding of DICOM decimal strings.
_AXIS_TOLERANCE_MM = 1e-3
_POSITION_TOLERANCE_MM = 0.005

_MAGNITUDE = "magnitude"
# As ImageType or ComplexImageComponent names them.
_COMPONENTS = {"P": "phase", "PHASE": "phase", "R": "real", "REAL": "real", "I": "imaginary", "IMAGINARY": "imaginary"}
# Private attributes, as (group, element offset, creator).
_GE_COMPONENT = (0x0043, 0x2F, "GEMS_PARM_01")
_GE_COMPONENTS = {1: "phase", 2: "real", 3: "imaginary"}
_PHILIPS_SCALE_SLOPE = (0x2005, 0x0E, "Philips MR Imaging DD 001")
_PHILIPS_FRAME_SEQUENCE = (0x2005, 0x0F, "Philips MR Imaging DD 005")

_Instance = tuple[Path, Any]  # a file and its pydicom header


@dataclass(frozen=True, kw_only=True)
class _Plane:
    """One two-dimensional image in a file."""

    path: Path
    index: int  # within the file
    time_key: tuple[int, ...]  # sorts the planes of one slice chronologically
    position_mm: FloatArray
    axes_mm: FloatArray  # (3, 3); the columns are the steps along a row, along a column and through the slice
    shape: tuple[int, int]  # (columns, rows)
    slope: float
    intercept: float
    component: str  # of the complex signal


def open_dicom(path: Path, *, recursive: bool = True) -> list[Scan]:
    """Read the headers of the series in a file or directory. An unreadable series has the role `UNREADABLE`."""
    all_series = _group_by_series(path, recursive)
    scans: list[Scan] = []
    for instances in sorted(all_series, key=lambda instances: int(_get_series_number(instances) or 0)):
        name = str(_get_series_number(instances) or len(scans) + 1)
        source = str(path / name) if len(all_series) > 1 else str(path)
        try:
            with convert_read_errors(source, "DICOM"):
                scans.append(_build_scan(name, source, instances))
        except InputError as error:
            scans.append(Scan(name, source, Role.UNREADABLE, error=error))
    return scans


def _group_by_series(path: Path, recursive: bool) -> list[list[_Instance]]:
    instances_by_uid = defaultdict(list)
    study_uids = set()
    for file_path in find_dicom_files(path, recursive=recursive) if path.is_dir() else [path]:
        from pydicom import dcmread  # deferred, because most directories contain no DICOM

        with convert_read_errors(file_path, "DICOM"):
            header = dcmread(file_path, stop_before_pixels=True)
            if "Rows" not in header:
                continue
            instances_by_uid[header.SeriesInstanceUID].append((file_path, header))
        study_uids.add(header.get("StudyInstanceUID"))
        if len(study_uids) > 1 and file_path.parent != path:
            remedy = "Give one exam's directory, or list them in a sheet for `spinscout study`"
            raise InputError("its subdirectories contain several DICOM studies", remedy, path)
    return list(instances_by_uid.values())


def _get_series_number(instances: list[_Instance]) -> Any:
    _, header = instances[0]
    return header.get("SeriesNumber")


def _get_frame_attribute(header: Any, index: int, group: str, name: str, default: Any = None) -> Any:
    """Look up an attribute in the functional `group` of an enhanced file, or else at the top level."""
    for sequence, item_index in (("PerFrameFunctionalGroupsSequence", index), ("SharedFunctionalGroupsSequence", 0)):
        items = header.get(sequence)
        if items and group in items[item_index]:
            return items[item_index].get(group)[0].get(name) or default
    return header.get(name) or default


def _parse_planes(path: Path, header: Any) -> list[_Plane]:
    if "MOSAIC" in header.get("ImageType", ()):
        raise InputError("it is a Siemens mosaic", "Convert it to NIfTI with dcm2niix")
    plane_count = int(header.get("NumberOfFrames") or 1)
    check_plane_count((header.Columns, header.Rows), plane_count)
    return [_parse_plane(path, header, index) for index in range(plane_count)]


def _parse_plane(path: Path, header: Any, index: int) -> _Plane:
    get_attribute = functools.partial(_get_frame_attribute, header, index)
    position = get_attribute("PlanePositionSequence", "ImagePositionPatient")
    orientation = get_attribute("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = get_attribute("PixelMeasuresSequence", "PixelSpacing")
    if position is None or orientation is None or spacing is None:
        raise InputError("its position, orientation or pixel spacing is missing", "Export the original MR series")
    row, column = np.array(orientation, float).reshape(2, 3)
    thickness_mm = float(get_attribute("PixelMeasuresSequence", "SliceThickness", 0))
    axes_mm = [row * float(spacing[1]), column * float(spacing[0]), np.cross(row, column) * thickness_mm]
    time_key = (
        get_attribute("FrameContentSequence", "TemporalPositionIndex", header.get("TemporalPositionIdentifier")),
        header.get("AcquisitionNumber"),
        header.get("InstanceNumber"),
        *np.ravel(get_attribute("FrameContentSequence", "DimensionIndexValues", [])),
        index,
    )
    image_type = get_attribute("MRImageFrameTypeSequence", "ComplexImageComponent", header.get("ImageType", ()))
    component = next((_COMPONENTS[word] for word in np.ravel(image_type) if word in _COMPONENTS), _MAGNITUDE)
    slope = float(get_attribute("PixelValueTransformationSequence", "RescaleSlope", 1))
    intercept = float(get_attribute("PixelValueTransformationSequence", "RescaleIntercept", 0))
    # Philips rescales each series for display. Only the precise values are comparable between series.
    display_gain = slope * scale_slope if (scale_slope := _get_philips_scale_slope(header, index)) else 1.0
    return _Plane(
        path=path,
        index=index,
        time_key=tuple(int(number or 0) for number in time_key),
        position_mm=np.array(position, float),
        axes_mm=np.column_stack(axes_mm),
        shape=(int(header.Columns), int(header.Rows)),
        slope=slope / display_gain,
        intercept=intercept / display_gain,
        component=_GE_COMPONENTS.get(_get_private_value(header, _GE_COMPONENT), component),
    )


def _get_private_value(dataset: Any, attribute: tuple[int, int, str]) -> Any:
    try:
        return dataset.get_private_item(*attribute).value
    except KeyError:
        return None


def _get_philips_scale_slope(header: Any, index: int) -> float | None:
    if frames := header.get("PerFrameFunctionalGroupsSequence"):
        header = (_get_private_value(frames[index], _PHILIPS_FRAME_SEQUENCE) or [header])[0]
    scale_slope = _get_private_value(header, _PHILIPS_SCALE_SLOPE)
    return float(scale_slope) if scale_slope else None


def _select_magnitude_planes(planes: list[_Plane]) -> list[_Plane]:
    magnitude_planes = [plane for plane in planes if plane.component == _MAGNITUDE]
    if not magnitude_planes:
        components = " and ".join(sorted({plane.component for plane in planes}))
        raise InputError(f"it contains {components} images, but no magnitudes", "Export the magnitude images")
    return magnitude_planes


def _sort_planes(planes: list[_Plane]) -> list[list[_Plane]]:
    """Return the planes indexed by slice, then by frame."""
    first = planes[0]
    for plane in planes:
        if plane.shape != first.shape or not np.allclose(plane.axes_mm, first.axes_mm, atol=_AXIS_TOLERANCE_MM):
            raise InputError("its images differ in size or orientation, as in a localiser", "Give one stack of slices")
    normal = np.cross(first.axes_mm[:, 0], first.axes_mm[:, 1])
    depths_mm = np.array([plane.position_mm for plane in planes]) @ (normal / np.linalg.norm(normal))
    order = np.argsort(depths_mm)
    slice_starts = np.flatnonzero(np.diff(depths_mm[order]) > _POSITION_TOLERANCE_MM) + 1
    slices = [
        sorted((planes[index] for index in indices), key=lambda plane: plane.time_key)
        for indices in np.split(order, slice_starts)
    ]
    if len({len(frames) for frames in slices}) > 1:
        raise InputError("its slices have different frame counts, so files are missing", "Copy the series again")
    if any(len({plane.time_key for plane in frames}) < len(frames) for frames in slices):
        raise InputError("two images have the same position and instance number", "Remove the duplicate files")
    return slices


def _compute_affine(slices: list[list[_Plane]]) -> FloatArray:
    """Return the voxel-to-RAS affine."""
    positions_mm = np.array([frames[0].position_mm for frames in slices])
    check_slice_spacing(positions_mm)
    affine = np.eye(4)
    affine[:3, :3] = slices[0][0].axes_mm
    affine[:3, 3] = positions_mm[0]
    if len(slices) > 1:
        affine[:3, 2] = (positions_mm[-1] - positions_mm[0]) / (len(slices) - 1)
    check_affine(affine)
    return LPS_TO_RAS @ affine


def _read_voxels(slices: list[list[_Plane]], shape: tuple[int, ...]) -> np.ndarray:
    from pydicom.pixels import pixel_array

    planes_by_path = defaultdict(list)  # so that each file is decoded once
    for slice_index, frames in enumerate(slices):
        for frame_index, plane in enumerate(frames):
            planes_by_path[plane.path].append((plane, slice_index, frame_index))
    voxels = np.empty(shape, np.float32, order="F")
    for path, planes in planes_by_path.items():
        with convert_read_errors(path, "DICOM"):
            pixels = pixel_array(path).reshape(-1, shape[1], shape[0])
        for plane, slice_index, frame_index in planes:
            voxels[:, :, slice_index, frame_index] = pixels[plane.index].T * plane.slope + plane.intercept
    return voxels


def _parse_saturation(header: Any, frame_count: int) -> Saturation:
    """Read the carrier frequency and field strength. DICOM defines no attributes for offsets or B1."""
    frequency = _get_frame_attribute(header, 0, "MRImagingModifierSequence", "TransmitterFrequency")
    carrier_mhz = float(np.ravel(frequency or header.get("ImagingFrequency") or 0)[0])
    field_t = carrier_mhz / GYROMAGNETIC_MHZ_PER_T if carrier_mhz else float(header.get("MagneticFieldStrength") or 0)
    unknown = np.full(frame_count, np.nan)
    return Saturation(unknown, unknown, field_t=field_t or None, carrier_mhz=carrier_mhz or None)


def _build_scan(name: str, source: str, instances: list[_Instance]) -> Scan:
    planes = [plane for path, header in instances for plane in _parse_planes(path, header)]
    slices = _sort_planes(_select_magnitude_planes(planes))
    shape = (*slices[0][0].shape, len(slices), len(slices[0]))
    check_shape(shape)
    _, header = instances[0]
    return Scan(
        name,
        source,
        Role.OTHER,
        shape=shape,
        affine=_compute_affine(slices),
        read_voxels=functools.partial(_read_voxels, slices, shape),
        files=tuple(path for path, _ in instances),
        title=str(header.get("SeriesDescription", "")),
        saturation=_parse_saturation(header, shape[3]),
    )
