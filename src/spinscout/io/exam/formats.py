"""Format detection: dispatches a path to its reader."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from spinscout.errors import InputError, attach_error_source, convert_read_errors
from spinscout.io.bruker import study
from spinscout.io.images import sidecar
from spinscout.io.images.bval import read_b_values
from spinscout.io.images.dicom import open_dicom
from spinscout.io.images.dicom_files import find_dicom_files, is_dicom
from spinscout.io.images.matlab import open_matlab
from spinscout.io.images.nifti import open_nifti
from spinscout.io.images.nrrd import open_nrrd, read_embedded_sidecar
from spinscout.io.scan import Role, Scan, format_scan_names
from spinscout.settings import ReadSettings

Paths = str | Path | Iterable[str | Path]

_ROLES_BY_STEM = {
    "wassr": Role.WASSR,
    "wasabi": Role.WASABI,
    "m0": Role.M0,
    "s0": Role.M0,
    "mask": Role.MASK,
    "labels": Role.LABELS,
    "t2w": Role.T2W,
    "dwi": Role.DWI,
    "t1map": Role.T1,
    "b0map": Role.B0MAP,
    "b1map": Role.B1MAP,
}
_ARCHIVE_SUFFIXES = (".pvdatasets", ".zip")


def normalise_paths(inputs: Paths) -> list[Path]:
    """Convert one or more paths to a non-empty list."""
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else list(map(Path, inputs))
    if not paths:
        raise InputError("no input is given", "Give one or more paths; a pattern may have matched nothing")
    return paths


def is_collection(path: Path) -> bool:
    """Return whether `path` is a container of scans rather than a single scan."""
    if path.is_dir():
        return study.find_scan_directory(path) is None
    return path.suffix.lower() in (*_ARCHIVE_SUFFIXES, ".mat")


def open_path(path: Path, settings: ReadSettings) -> list[Scan]:
    """Read the header of every scan at `path`.

    Args:
        path: A scan, an exam, or a member of a container, such as `study.PvDatasets/5` or `dicom/12`.
        settings: The reading options. `apply_user_offsets` applies the offset list afterwards.

    Returns:
        At least one scan. An exam's unreadable scans are included, with their `error` set.
    """
    if not path.exists():
        _check_container_member(path)
        return [find_scan_by_name(open_path(path.parent, settings), path.name, path.parent)]
    with convert_read_errors(path, "a scan or an exam"):
        if scan := study.open_scan(path, settings.offset_parameter):
            return [scan]
        if path.is_dir():
            images = _open_named_images(path)
            is_converted = any(scan.role is Role.CEST for scan in images)  # the originals may be in a subdirectory
            scans = study.open_study(path, settings.offset_parameter) or open_dicom(path, recursive=not is_converted)
            scans += images
        elif path.suffix.lower() in _ARCHIVE_SUFFIXES:
            scans = study.open_study(path, settings.offset_parameter)
        elif path.suffix.lower() == ".mat":
            scans = open_matlab(
                path,
                variable_options=settings.variable,
                voxel_size=settings.voxel_size,
                find_offsets=not settings.offsets,
                offset_unit=settings.offset_unit,
                field_t=settings.field_strength,
            )
        elif sidecar.IMAGE_SUFFIX.search(path.name):
            scans = [_open_image_file(path)]
        else:
            scans = open_dicom(path) if is_dicom(path) else []
    if not scans:
        remedy = "Give a Bruker study or scan, a DICOM or cest*.nii.gz directory, or a NIfTI, NRRD or .mat file"
        if path.is_dir() and any(child.is_dir() for child in path.iterdir()):
            remedy += ". If its subdirectories are exams, give those, or list them in a sheet for `spinscout study`"
        raise InputError("it contains no scan", remedy, path)
    return scans


def find_scan_by_name(scans: list[Scan], name: str, path: Path) -> Scan:
    """Return the scan called `name`, or raise an InputError that lists the scans in `path`."""
    for scan in scans:
        if scan.name == name:
            return scan
    raise InputError(f"it has no scan '{name}'", f"Choose from {format_scan_names(scans)}", path)


def get_role_for_stem(stem: str) -> Role:
    """Return the role of an image in an exam directory, given its lower-case name without the suffix."""
    return Role.CEST if stem.startswith("cest") else _ROLES_BY_STEM.get(stem, Role.OTHER)


def _get_role_for_image(path: Path) -> Role:
    return get_role_for_stem(sidecar.IMAGE_SUFFIX.sub("", path.name).lower())


def _check_container_member(path: Path) -> None:
    """Reject a nonexistent path unless it can refer to a DICOM series or to a scan in a container file."""
    parent = path.parent
    is_dicom_series = path.name.isdigit() and parent.is_dir() and bool(find_dicom_files(parent))
    if not is_dicom_series and not (parent.is_file() and is_collection(parent)):
        raise InputError("there is no such file or directory", "Check the path", path)


def _open_named_images(directory: Path) -> list[Scan]:
    """Open the NIfTI and NRRD files whose names define a role."""
    scans = []
    for path in sorted(directory.iterdir(), key=lambda path: study.get_natural_sort_key(path.name)):
        role = _get_role_for_image(path)
        if role is Role.OTHER or not sidecar.IMAGE_SUFFIX.search(path.name):
            continue
        try:
            scan = _open_image_file(path)
        except InputError as error:  # the role is kept, so that a job that needs this scan fails instead of omitting it
            scans.append(Scan(path.name, str(path), role, error=error))
        else:
            is_derived_map = role is Role.CEST and scan.frame_count == 1 and not scan.has_offsets
            scans.append(replace(scan, role=Role.OTHER if is_derived_map else role))
    return scans


def _open_image_file(path: Path) -> Scan:
    """Open a NIfTI or NRRD file with its sidecar and b-values."""
    is_nifti = path.name.lower().endswith((".nii", ".nii.gz"))
    scan = open_nifti(path) if is_nifti else open_nrrd(path)
    scan = replace(scan, role=_get_role_for_image(path))
    if (sidecar_path := sidecar.find_sibling_file(path, ".json")).is_file():
        scan = _add_sidecar(replace(scan, files=(*scan.files, sidecar_path)), sidecar_path)
    elif not is_nifti and (embedded_json := read_embedded_sidecar(path)):
        scan = _add_sidecar(scan, path, embedded_json=embedded_json)
    if (bval_path := sidecar.find_sibling_file(path, ".bval")).is_file():
        b_values = read_b_values(bval_path, scan.frame_count)
        scan = replace(scan, role=Role.DWI, b_values=b_values, files=(*scan.files, bval_path))
    return scan


def _add_sidecar(scan: Scan, path: Path, *, embedded_json: str | None = None) -> Scan:
    try:
        with attach_error_source(path):
            return _apply_sidecar_fields(scan, path, sidecar.read_sidecar(path, embedded_json=embedded_json))
    except InputError as error:
        if scan.frame_count > 1:
            raise
        return replace(scan, error=error)  # a mask or a map does not depend on its sidecar


def _apply_sidecar_fields(scan: Scan, path: Path, fields: dict[str, Any]) -> Scan:
    offsets_key = sidecar.normalise_key("OffsetsPpm")
    scan = replace(
        scan,
        role=Role.CEST if scan.role is Role.OTHER and fields.get(offsets_key) is not None else scan.role,
        denoising=sidecar.parse_denoising_method(fields),
        echo_times_ms=sidecar.parse_frame_times_ms(fields, "EchoTime", scan.frame_count),
        repetition_times_ms=sidecar.parse_frame_times_ms(fields, "RepetitionTime", scan.frame_count),
    )
    try:
        with attach_error_source(path):
            saturation = sidecar.parse_saturation(fields, scan.frame_count)
    except InputError as error:  # a series with invalid offsets can still be denoised, or be given --offsets
        saturation = sidecar.parse_saturation(fields | {offsets_key: None}, scan.frame_count)
        return replace(scan, saturation=saturation, error=error)
    return replace(scan, saturation=saturation, offset_origin=path.name, offset_unit="ppm")
