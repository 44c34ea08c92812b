"""Reader for one ParaVision reconstruction: its geometry, frames and role."""

import math
import re
import zipfile
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
from brukerapi.dataset import LOAD_STAGES, Dataset

from spinscout.cest.series import Gain
from spinscout.core.image import LPS_TO_RAS, FloatArray
from spinscout.errors import InputError, attach_error_source, convert_read_errors
from spinscout.io.bruker.dialects import Dialect
from spinscout.io.bruker.groups import FrameGroups, broadcast_to_frames, count_frames
from spinscout.io.bruker.parameters import DatasetPath, Parameters, check_parameter_file, get_file_size
from spinscout.io.bruker.saturation import get_module_state, read_saturation, read_saturation_without_offsets
from spinscout.io.limits import check_plane_count, check_shape
from spinscout.io.scan import Role, Scan, check_affine, check_slice_spacing

_FORMAT_NAME = "a ParaVision scan"
_COPY_REMEDY = "Copy the scan again from the scanner, or reconstruct it there"
_DIRECTION_COSINE_TOLERANCE = 1e-4  # covers rounding in the header
_MAX_SCALE = 1e28  # a larger slope overflows float32 for 32-bit voxels
# The sets of VisuCoreFrameType from which magnitudes can be computed.
_MAGNITUDE_FRAME_TYPES = ({"MAGNITUDE_IMAGE"}, {"COMPLEX_IMAGE"}, {"REAL_IMAGE", "IMAGINARY_IMAGE"})
_MAX_ANATOMICAL_FRAME_COUNT = 2  # a scan with more frames is a series
_MIN_B_VALUE_COUNT = 2  # distinct values that an ADC requires
_MIN_RELAXATION_TIME_COUNT = 3  # distinct TRs or TEs that a relaxation fit requires
# A spin echo is T2-weighted if both TE and TR are long.
_MIN_T2W_ECHO_TIME_MS = 20
_MIN_T2W_REPETITION_TIME_MS = 1000


def open_reconstruction(
    scan_directory: DatasetPath, reconstruction_directory: DatasetPath, *, user_dialect: Dialect | None = None
) -> Scan:
    """Read the header of one reconstruction.

    Args:
        scan_directory: The directory that contains `method` and `acqp`.
        reconstruction_directory: The directory that contains `2dseq` and `visu_pars`.
        user_dialect: From `--offset-parameter`.

    Returns:
        The scan. If it is unreadable, its role is `UNREADABLE` and its `error` states the cause.
    """
    scan = Scan(scan_directory.name, str(scan_directory).rstrip("/"), Role.OTHER)
    try:
        with convert_read_errors(scan.path, _FORMAT_NAME):
            return _read_header(scan, scan_directory, reconstruction_directory, user_dialect)
    except InputError as error:
        return replace(scan, role=Role.UNREADABLE, error=error)


def _read_header(
    scan: Scan, scan_directory: DatasetPath, reconstruction_directory: DatasetPath, user_dialect: Dialect | None
) -> Scan:
    pixel_path = reconstruction_directory / "2dseq"
    visu_path = reconstruction_directory / "visu_pars"
    if not pixel_path.is_file():
        raise InputError("it has no image (2dseq)", _COPY_REMEDY)
    if get_file_size(pixel_path) == 0:
        raise InputError("its 2dseq is empty, as after an aborted scan", _COPY_REMEDY)
    if not visu_path.is_file():
        raise InputError("its reconstruction has no visu_pars", _COPY_REMEDY)
    header_paths = [path for path in (visu_path, scan_directory / "method", scan_directory / "acqp") if path.is_file()]
    parameters = Parameters(*header_paths)
    dataset = _open_dataset(reconstruction_directory, parameters)

    files = (*header_paths, pixel_path) if isinstance(pixel_path, Path) else (Path(str(pixel_path.root.filename)),)
    scan = replace(
        scan,
        files=tuple(path for path in files if not isinstance(path, zipfile.Path)),
        title=parameters.get_text("ACQ_scan_name") or parameters.get_text("VisuAcquisitionProtocol"),
        subject=parameters.get_text("VisuSubjectId"),
        study_id=parameters.get_text("VisuStudyUid"),
        start_time=_normalise_timestamp(parameters.get_text("VisuAcqDate")),
    )
    if not _has_single_orientation(parameters):
        error = InputError("it is a localiser: its slices have several orientations", "Give another scan", scan.path)
        return replace(scan, role=Role.LOCALISER, shape=(*map(int, dataset.shape_final[:3]), 1), error=error)
    scan, groups = _add_geometry(scan, dataset, parameters)
    scan = _add_acquisition_parameters(scan, parameters, groups)
    return _classify_scan(scan, parameters, groups, user_dialect)


def _open_dataset(reconstruction_directory: DatasetPath, parameters: Parameters) -> Dataset:
    """Check the limits and the size of 2dseq, without reading its voxels."""
    plane_shape = [int(size) for size in parameters.get_numbers("VisuCoreSize")]
    check_plane_count(plane_shape, int(parameters.get_number("VisuCoreFrameCount") or 1))
    for name in ("reco", "d3proc"):  # brukerapi parses these too
        if (path := reconstruction_directory / name).is_file():
            check_parameter_file(path)

    for name in ("VisuCoreDataSlope", "VisuCoreDataOffs"):
        if not all(abs(float(text)) <= _MAX_SCALE for text in parameters.get_texts(name)):
            raise InputError(f"its intensity scale, {name}, is not a finite number", _COPY_REMEDY)
    frame_types = set(parameters.get_texts("VisuCoreFrameType"))
    if frame_types and frame_types not in _MAGNITUDE_FRAME_TYPES and not _is_derived(parameters):
        cause = f"its frames are {' and '.join(sorted(frame_types))}, not magnitudes"
        raise InputError(cause, "Reconstruct it as a magnitude or complex image")

    pixel_path = reconstruction_directory / "2dseq"
    dataset = Dataset(pixel_path, load=LOAD_STAGES["properties"])
    expected_bytes = math.prod(map(int, dataset.shape_storage)) * dataset.numpy_dtype.itemsize
    actual_bytes = get_file_size(pixel_path)
    if actual_bytes != expected_bytes:
        sizes = f"it has {actual_bytes:,} bytes, but the header specifies {expected_bytes:,}"
        raise InputError(f"its 2dseq is truncated or corrupted: {sizes}", _COPY_REMEDY)
    return dataset


def _is_derived(parameters: Parameters) -> bool:
    """Return whether the frames are maps that the scanner computed from another scan."""
    has_fit_group = any(kind in ("FG_ISA", "FG_DTI") for kind in parameters.get_texts("VisuFGOrderDesc"))
    return has_fit_group or parameters.get_text("VisuSeriesTypeId").startswith("DERIVED")


def _normalise_timestamp(timestamp: str) -> str:
    if re.match(r"\d\d:\d\d:\d\d ", timestamp):  # ParaVision 5 writes the time first
        return datetime.strptime(timestamp, "%H:%M:%S %d %b %Y").isoformat()
    return timestamp


def _has_single_orientation(parameters: Parameters) -> bool:
    orientations = parameters.get_numbers("VisuCoreOrientation").reshape(-1, 9)
    return bool(np.allclose(orientations, orientations[:1], atol=_DIRECTION_COSINE_TOLERANCE))


def _add_geometry(scan: Scan, dataset: Dataset, parameters: Parameters) -> tuple[Scan, FrameGroups]:
    """Return `scan` with its shape, affine and voxel reader, and its frame groups."""
    axes = [
        (str(kind), int(size))
        for kind, size in zip(dataset.dim_type, dataset.shape_final, strict=True)
        if str(kind) != "FG_COMPLEX"  # brukerapi combines this axis into complex values
    ]
    is_split_complex = "IMAGINARY_IMAGE" in parameters.get_texts("VisuCoreFrameType")
    if is_split_complex and "FG_COMPLEX" not in parameters.get_texts("VisuFGOrderDesc"):
        raise InputError("its real and imaginary frames are not paired", "Reconstruct it as a magnitude image")
    kinds = [kind for kind, _ in axes]
    sizes = [size for _, size in axes]
    if kinds[:2] != ["spatial", "spatial"]:
        raise InputError("it is a spectrum, not an image", "Give an imaging scan")
    slice_axis = _find_slice_axis(kinds)
    groups = [axis for index, axis in enumerate(axes) if index > 1 and index != slice_axis]
    slice_count = 1 if slice_axis is None else sizes[slice_axis]
    shape = (*sizes[:2], slice_count, count_frames(groups))
    check_shape(shape)
    if (slab_count := dict(groups).get("FG_SLICE", 1)) > 1:
        raise InputError(f"it has {slab_count} separate 3D slabs", "Reconstruct each slab as a separate scan")
    is_multislice = slice_axis is not None and kinds[slice_axis] == "FG_SLICE"
    affine = _read_affine(dataset, parameters, slice_count=slice_count, is_multislice=is_multislice)

    def read_voxels() -> np.ndarray:
        with convert_read_errors(scan.path, _FORMAT_NAME):
            voxels = np.reshape(Dataset(dataset.path).data, sizes, order="F")
            if slice_axis is not None:
                voxels = np.moveaxis(voxels, slice_axis, 2)
            return voxels.reshape(shape, order="F")

    dorsal_ras = _read_dorsal_direction(parameters)
    return replace(scan, shape=shape, affine=affine, read_voxels=read_voxels, dorsal_ras=dorsal_ras), groups


def _find_slice_axis(kinds: list[str]) -> int | None:
    if kinds[2:3] == ["spatial"]:
        return 2
    return kinds.index("FG_SLICE") if "FG_SLICE" in kinds else None


def _read_affine(dataset: Dataset, parameters: Parameters, *, slice_count: int, is_multislice: bool) -> FloatArray:
    """Return the voxel-to-RAS affine."""
    affine = dataset.affine_of_package(0)
    positions_mm = parameters.get_numbers("VisuCorePosition").reshape(-1, 3)
    if is_multislice and len(positions_mm) == slice_count > 1:
        check_slice_spacing(positions_mm)
        if len(dataset.slice_packages_index()) > 1:  # parallel packages that form one evenly spaced stack
            step_mm = positions_mm[1] - positions_mm[0]
            affine[:3, 2] = step_mm if np.allclose(affine[:3, 3], positions_mm[0]) else -step_mm
    if slice_count == 1 and (thickness_mm := parameters.get_number("VisuCoreFrameThickness")):
        # brukerapi uses the slice distance, which is meaningless for a single slice.
        affine[:3, 2] = parameters.get_numbers("VisuCoreOrientation")[6:9] * thickness_mm
    check_affine(affine)
    return LPS_TO_RAS @ affine


def _read_dorsal_direction(parameters: Parameters) -> FloatArray | None:
    """Scanner coordinates follow human anatomy: for an animal registered as prone, dorsal is posterior."""
    return np.array([0.0, -1, 0]) if parameters.get_text("VisuSubjectPosition").endswith("Prone") else None


def _get_sequence_name(parameters: Parameters) -> str:
    return parameters.get_text("Method") or parameters.get_text("VisuAcqSequenceName")


def _add_acquisition_parameters(scan: Scan, parameters: Parameters, groups: FrameGroups) -> Scan:
    b_values = parameters.get_numbers("PVM_DwEffBval")
    echo_times_ms = parameters.get_numbers("VisuAcqEchoTime")
    repetition_times_ms = parameters.get_numbers("VisuAcqRepetitionTime")
    flip_angle = parameters.get_number("VisuAcqFlipAngle")
    sequence_name = _get_sequence_name(parameters)
    gain = parameters.get_number("PVM_RgValue", "RG")
    is_paravision_6 = parameters.get_text("VisuCreatorVersion").startswith("6")
    return replace(
        scan,
        b_values=broadcast_to_frames(b_values, groups, kinds=("FG_DIFFUSION", "FG_MOVIE")),
        echo_times_ms=broadcast_to_frames(echo_times_ms, groups, kinds=("FG_ECHO",)),
        repetition_times_ms=broadcast_to_frames(repetition_times_ms, groups, kinds=("FG_MOVIE",)),
        gain=Gain(gain, is_paravision_6) if gain else None,
        readout=f"{sequence_name} {echo_times_ms.round(2)} {repetition_times_ms.round(0)} {flip_angle}",
        saturation=read_saturation_without_offsets(parameters, groups),
    )


def _classify_scan(scan: Scan, parameters: Parameters, groups: FrameGroups, user_dialect: Dialect | None) -> Scan:
    """Return `scan` with its role, and with its offsets or the reason why it has none."""
    if _is_derived(parameters):
        return replace(scan, title=f"{scan.title} (maps derived on the scanner)", b_values=None, readout="")
    try:
        with attach_error_source(scan.path):
            if match := read_saturation(parameters, groups, user_dialect=user_dialect):
                _check_one_image_per_offset(scan, groups)
    except InputError as error:
        is_cest = scan.frame_count > _MAX_ANATOMICAL_FRAME_COUNT and scan.b_values is None
        readout = scan.readout if get_module_state(parameters) == "Off" else ""  # a saturated scan cannot be an S0
        return replace(scan, role=Role.CEST if is_cest else Role.OTHER, error=error, readout=readout)
    if match:
        saturation, dialect = match
        unit = dialect.unit or ""
        return replace(scan, role=Role.CEST, saturation=saturation, offset_origin=dialect.parameter, offset_unit=unit)

    sequence_name = _get_sequence_name(parameters)
    scan = replace(scan, role=_infer_anatomical_role(scan, sequence_name))
    if not parameters.get_text("Method"):
        cause = "it has no method file, in which the offsets are stored"
        return replace(scan, error=InputError(cause, "Copy the whole scan directory", scan.path), readout="")
    cause = f"it is not a CEST scan: {sequence_name} ran with no saturation offsets"
    remedy = "Give a CEST scan (`spinscout info` lists a study's scans), or use --offsets or --offset-parameter"
    return replace(scan, error=InputError(cause, remedy, scan.path))


def _check_one_image_per_offset(scan: Scan, groups: FrameGroups) -> None:
    sizes = dict(groups)
    # Some sequences iterate over the offsets in the echo loop.
    is_echo_loop_reused = sizes.get("FG_ECHO") == scan.frame_count and _count_distinct(scan.echo_times_ms) <= 1
    if sizes.get("FG_ECHO", 1) > 1 and not is_echo_loop_reused:
        raise InputError(f"it has {sizes['FG_ECHO']} echoes at each offset", "Reconstruct a single echo")
    if sizes.get("FG_COIL", 1) > 1:
        raise InputError(f"it has an image for each of {sizes['FG_COIL']} coils", "Reconstruct with coil combination")


def _count_distinct(values: FloatArray | None) -> int:
    return 0 if values is None else len(np.unique(values))


def _infer_anatomical_role(scan: Scan, sequence_name: str) -> Role:
    if _count_distinct(scan.b_values) >= _MIN_B_VALUE_COUNT:
        return Role.DWI
    if _count_distinct(scan.repetition_times_ms) >= _MIN_RELAXATION_TIME_COUNT:
        return Role.T1
    is_gradient_echo = "MGE" in sequence_name  # decays with T2*, not T2
    if _count_distinct(scan.echo_times_ms) >= _MIN_RELAXATION_TIME_COUNT and not is_gradient_echo:
        return Role.T2
    if scan.echo_times_ms is None or scan.repetition_times_ms is None or scan.frame_count > _MAX_ANATOMICAL_FRAME_COUNT:
        return Role.OTHER
    is_spin_echo = re.search("RARE|MSME", sequence_name, re.IGNORECASE)
    has_long_te = scan.echo_times_ms.max() >= _MIN_T2W_ECHO_TIME_MS
    has_long_tr = scan.repetition_times_ms.min() >= _MIN_T2W_REPETITION_TIME_MS
    return Role.T2W if is_spin_echo and has_long_te and has_long_tr else Role.OTHER
