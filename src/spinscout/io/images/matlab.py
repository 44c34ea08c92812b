"""Reader for MATLAB files. The series, offsets, S0 and mask are identified by shape, or named by the user."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from spinscout.cest.series import MIN_OFFSET_COUNT, Saturation
from spinscout.core.image import FloatArray
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.images.matlab_variables import Variables, read_numeric_variables
from spinscout.io.limits import check_shape
from spinscout.io.offset_units import OffsetList, build_offset_list, parse_unit
from spinscout.io.scan import Role, Scan
from spinscout.io.tables.offsets import OFFSET_KEYWORD, UNIT_KEYWORD
from spinscout.io.text import format_truncated_list, parse_number

_Assignments = dict[str, str | None]  # variable names by the ROLE of `--variable ROLE=NAME`; None if there is none

_IMAGE_ROLES = {"m0": Role.M0, "mask": Role.MASK, "b0map": Role.B0MAP, "b1map": Role.B1MAP, "t1map": Role.T1}
# A parameter map has the shape of S0 and no stated unit, so it is used only if the user names it.
_MAP_NAME = re.compile(r"b0|b1|t1|t2|r1|r2|map|adc|mtr|apt", re.IGNORECASE)
_S0_NAME = re.compile(r"(^|\.)[ms]0[^.]*$", re.IGNORECASE)
# Of several images in a file that the user gave for a role, the one whose name matches is used.
_NAME_PATTERNS = {
    Role.M0: _S0_NAME,
    Role.MASK: re.compile("mask", re.IGNORECASE),
    Role.LABELS: re.compile("label|roi|seg", re.IGNORECASE),
    Role.B0MAP: re.compile("b_?0", re.IGNORECASE),
    Role.B1MAP: re.compile("b_?1", re.IGNORECASE),
    Role.T1: re.compile(r"t_?1(?!\d|_?(w|rho))", re.IGNORECASE),
    Role.T2W: re.compile("t2_?w", re.IGNORECASE),
}
_OFFSETS_OPTION = re.compile(r"\s*offsets\s*=", re.IGNORECASE)
_NEGATIVE_OFFSET_THRESHOLD = -0.5  # ppm or Hz; times and noisy Z values stay above it
_MAX_LISTED_VARIABLE_COUNT = 30  # in an error message


def open_matlab(
    path: Path,
    *,
    variable_options: Sequence[str] = (),
    voxel_size: str | None = None,
    find_offsets: bool = True,
    offset_unit: str = "stated",
    field_t: float | None = None,
) -> list[Scan]:
    """Read a .mat file of version 5 or 7.3.

    Args:
        path: The file.
        variable_options: The values of `--variable ROLE=NAME`.
        voxel_size: The value of `--voxel-size`, such as `0.2x0.2x1`, in mm.
        find_offsets: False if the offsets come from another file.
        offset_unit: The value of `--offset-unit`.
        field_t: The field strength, which offsets in Hz require.

    Returns:
        The CEST series, followed by its S0, mask and maps, where present; or the only image of a file without a series.
    """
    with convert_read_errors(path, "a MATLAB file"):
        variables = read_numeric_variables(path)
        options = [option for option in variable_options if find_offsets or not _OFFSETS_OPTION.match(option)]
        assignments = _parse_variable_options(options, variables)
        series_name = _select_variable("series", _list_series_candidates(variables), assignments)
        if series_name is None or not _is_series(variables[series_name]):
            no_series = InputError("it contains no series", "Save one as (x, y, frame) or (x, y, slice, frame)", path)
            images = _select_images(variables)
            if len(images) != 1:
                raise no_series
            ((image_name, image),) = images.items()
            scan = _build_scan(path, image_name, (*image.shape, 1, 1)[:4], image, voxel_size)
            return [replace(scan, error=no_series)]
        voxels = variables[series_name]
        shape = voxels.shape if voxels.ndim == 4 else (*voxels.shape[:2], 1, voxels.shape[2])
        template = replace(_build_scan(path, series_name, shape, voxels, voxel_size), role=Role.CEST)
        assignments = _assign_mask_and_s0(variables, voxels.shape, shape[:3], assignments | {"series": series_name})
        try:
            offset_name = None
            if find_offsets:
                offset_name = _select_variable("offsets", _list_offset_candidates(variables, shape[3]), assignments)
            scans = [_add_offsets(template, offset_name, variables, offset_unit=offset_unit, field_t=field_t)]
        except InputError as error:  # deferred, because denoising needs no offsets
            scans = [replace(template, error=InputError(error.cause, error.remedy, path))]
        for key, role in _IMAGE_ROLES.items():
            if name := assignments.get(key):
                scans.append(_build_auxiliary_scan(template, name, role, variables[name]))
        return scans


def open_matlab_image(path: Path, role: Role, grid: Scan) -> Scan | None:
    """Open a mask or a map that the user gave as `FILE.mat` or `FILE.mat/NAME`.

    Only `role` and the shape of `grid` distinguish a map of several slices from a series.

    Returns:
        None if `path` is not a .mat file, if `role` is not that of an image, or if `open_matlab` identifies it.
    """
    file, name = (path.parent, path.name) if path.parent.is_file() else (path, None)
    if file.suffix.lower() != ".mat" or role not in _NAME_PATTERNS:
        return None
    with convert_read_errors(file, "a MATLAB file"):
        variables = read_numeric_variables(file)
        images = _select_images(variables)
        grid_shape = grid.shape[:3]
        names = [key for key, array in images.items() if (*array.shape, 1, 1)[:4] == (*grid_shape, 1)]
        is_exam = any(_is_series(array) for key, array in images.items() if key not in names)
        if name is not None:
            names = [name] if name in images else []
        elif is_exam and role in (Role.M0, Role.MASK) and len(images) > 1:
            return None
        elif len(images) > 1:
            is_mask = role is Role.MASK
            names = [key for key in names if _NAME_PATTERNS[role].search(key) or (is_mask and _is_binary(images[key]))]
        else:
            names = list(images)
        if len(names) != 1:
            listing = format_truncated_list([f"{key} {array.shape}" for key, array in images.items()]) or "none"
            raise InputError(
                f"{len(names)} of its images ({listing}) match the {role} on the grid {grid_shape}",
                f"Name one, as {file / 'NAME'}",
            )
        template = _build_scan(file, names[0], (*grid_shape, 1), images[names[0]], None)
        return _build_auxiliary_scan(template, names[0], role, images[names[0]])


def read_matlab_offsets(
    path: Path, frame_counts: Collection[int], *, variable_options: Sequence[str] = (), offset_unit: str = "stated"
) -> OffsetList:
    """Read the offsets of another file's series.

    Args:
        path: The .mat file.
        frame_counts: The lengths that the list can have.
        variable_options: The values of `--variable ROLE=NAME`, of which only `offsets` applies.
        offset_unit: The value of `--offset-unit`.
    """
    with convert_read_errors(path, "a MATLAB file"):
        variables = read_numeric_variables(path)
        assignments = _parse_variable_options(list(filter(_OFFSETS_OPTION.match, variable_options)), variables)
        candidates = [name for count in set(frame_counts) for name in _list_offset_candidates(variables, count)]
        name = _select_variable("offsets", list(variables) if len(variables) == 1 else candidates, assignments)
        if name is None or variables[name].size != max(variables[name].shape, default=0):
            counts = " or ".join(map(str, sorted(set(frame_counts))))
            raise InputError(f"no vector was identified as {counts} offsets", "Name one with --variable offsets=NAME")
        values = variables[name].ravel().real.astype(float)
        return build_offset_list(values, stated_unit=parse_unit(name), offset_unit=offset_unit)


def _select_images(variables: Variables) -> Variables:
    return {name: array for name, array in variables.items() if array.ndim >= 2 and min(array.shape[:2]) > 1}


def _build_scan(path: Path, name: str, shape: tuple[int, ...], voxels: np.ndarray, voxel_size: str | None) -> Scan:
    check_shape(shape)
    return Scan(
        name,
        str(path),
        Role.OTHER,
        shape=shape,
        affine=_build_affine(voxel_size),
        read_voxels=lambda: voxels,
        files=(path,),
        has_geometry=bool(voxel_size),
        has_orientation=False,
    )


def _parse_variable_options(options: Sequence[str], variables: Variables) -> _Assignments:
    assignments: _Assignments = {}
    roles = ("series", "offsets", *_IMAGE_ROLES)
    for option in options:
        role, _, name = (part.strip() for part in option.partition("="))
        if role.lower() not in roles:
            remedy = f"Write ROLE=NAME with one of {', '.join(roles)}"
            raise InputError(f"--variable {option} has no valid role", remedy)
        if name not in variables and name.lower() != "none":
            names = list(variables)[:_MAX_LISTED_VARIABLE_COUNT]
            raise InputError(f"it has no numeric array '{name}'", f"Choose from {', '.join(names)}")
        assignments[role.lower()] = name if name in variables else None
    return assignments


def _select_variable(role: str, candidates: list[str], assignments: _Assignments) -> str | None:
    """Return the variable already assigned to `role`, or else the only unassigned candidate."""
    if role in assignments:
        return assignments[role]
    candidates = [name for name in candidates if name not in assignments.values()]
    if len(candidates) > 1:
        raise InputError(f"{', '.join(candidates)} could each be the {role}", f"Name one with --variable {role}=NAME")
    return candidates[0] if candidates else None


def _is_binary(array: np.ndarray) -> bool:
    return bool(((array == 0) | (array == 1) | np.isnan(array)).all())


def _is_series(array: np.ndarray) -> bool:
    return array.ndim in (3, 4) and array.shape[-1] >= MIN_OFFSET_COUNT


def _list_series_candidates(variables: Variables) -> list[str]:
    names = [name for name, array in variables.items() if array.ndim in (3, 4) and not _is_binary(array)]
    names = [name for name in names if not _S0_NAME.search(name)] or names
    max_dimension_count = max((variables[name].ndim for name in names), default=0)
    return [name for name in names if variables[name].ndim == max_dimension_count]


def _assign_mask_and_s0(
    variables: Variables, series_shape: tuple[int, ...], grid_shape: tuple[int, ...], assignments: _Assignments
) -> _Assignments:
    image_names = [name for name, array in variables.items() if array.ndim < 4 and (*array.shape, 1)[:3] == grid_shape]
    mask_names = [name for name in image_names if _is_binary(variables[name])]
    assignments = assignments | {"mask": _select_variable("mask", mask_names, assignments)}

    series_names = [name for name, array in variables.items() if array.shape == series_shape]
    s0_names = [name for name in (*image_names, *series_names) if _S0_NAME.search(name)]
    if not s0_names:
        s0_names = [name for name in image_names if name not in mask_names and not _MAP_NAME.search(name)]
    return assignments | {"m0": _select_variable("m0", s0_names, assignments)}


def _list_offset_candidates(variables: Variables, frame_count: int) -> list[str]:
    """List distinct vectors with one value per frame. Without negative values, the name must indicate offsets."""
    names_by_content: dict[bytes, str] = {}
    for name, array in variables.items():
        if not array.size == frame_count == max(array.shape, default=0):
            continue
        values = array.ravel().real.astype(float)
        if values.min() < _NEGATIVE_OFFSET_THRESHOLD or OFFSET_KEYWORD.search(name) or UNIT_KEYWORD.search(name):
            names_by_content.setdefault(values.tobytes(), name)
    return list(names_by_content.values())


def _build_affine(voxel_size: str | None) -> FloatArray:
    """A .mat file has no orientation. This affine displays its images as MATLAB's imagesc does."""
    parts = re.split(r"[x*\s]+", (voxel_size or "1x1x1").strip().lower())
    sizes_mm = [parse_number(part) or 0.0 for part in parts]
    if len(sizes_mm) != 3 or min(sizes_mm) <= 0:
        raise InputError(f"--voxel-size {voxel_size} is not three sizes", "Write it as 0.2x0.2x1, in mm")
    row_mm, column_mm, slice_mm = sizes_mm
    return np.array([[0, -column_mm, 0, 0], [-row_mm, 0, 0, 0], [0, 0, slice_mm, 0], [0, 0, 0, 1]])


def _add_offsets(
    scan: Scan, name: str | None, variables: Variables, *, offset_unit: str, field_t: float | None
) -> Scan:
    if name is None:
        raise InputError(
            f"no variable was identified as the offsets of the {scan.frame_count} frames (last axis) of {scan.name}",
            "Name one with --variable offsets=NAME, or give --offsets FILE",
        )
    values = variables[name].ravel().real.astype(float)
    if len(values) != scan.frame_count:
        raise InputError(f"{name} has {len(values)} values for {scan.frame_count} frames", "Name another variable")
    offsets = build_offset_list(values, stated_unit=parse_unit(name), offset_unit=offset_unit)
    saturation = Saturation(offsets.to_ppm(field_t), np.full(len(values), np.nan), field_t=field_t)
    return replace(scan, saturation=saturation, offset_origin=name, offset_unit=offsets.unit)


def _build_auxiliary_scan(series: Scan, name: str, role: Role, array: np.ndarray) -> Scan:
    grid_shape = series.shape[:3]
    frame_count, remainder = divmod(array.size, math.prod(grid_shape))
    if array.shape[:2] != grid_shape[:2] or remainder:
        raise InputError(
            f"{name} has shape {array.shape}, but the series' grid is {grid_shape}", "Name another variable"
        )
    return replace(series, name=name, role=role, shape=(*grid_shape, frame_count), read_voxels=lambda: array)
