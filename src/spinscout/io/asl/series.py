"""Reading one ASL scan from its files."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from spinscout.asl.rodent import has_rodent_size
from spinscout.asl.series.acquisition import AslSeries, InterpretationError, VolumeType, VolumeTypes
from spinscout.errors import InputError, attach_error_source
from spinscout.io.asl.bids import get_stem
from spinscout.io.asl.context import read_context
from spinscout.io.asl.discovery import AslFiles
from spinscout.io.asl.sidecar import get_text, merge_sidecars, parse_acquisition
from spinscout.io.images.nifti import open_nifti

_MAX_SCAN_VALUES = 2**30  # 4 GiB as float32
_MIN_SLICES = 3  # for a three-dimensional alignment
_DIFFERENCE_NAME_PATTERN = re.compile(r"deltam|(?<![a-z])(diff|difference|pwi)(?![a-z])")
_CBF_NAME_PATTERN = re.compile(r"(?<![a-z])(mean|q)?cbf|perfusion_calib$")
_CBF_UNITS_PATTERN = re.compile(r"ml/\(?100 ?g")


def read_series(files: AslFiles) -> AslSeries:
    """Read the image, its parameters, its volume types and, if it needs one, its separate M0."""
    scan = open_nifti(files.image)
    with attach_error_source(files.image):
        if not scan.has_orientation:
            raise InputError("the header does not specify the orientation", "Convert it again, with its orientation")
        if np.prod(scan.shape, dtype=float) > _MAX_SCAN_VALUES:
            raise InputError(f"it exceeds the limit of {_MAX_SCAN_VALUES:,} values for ASL", "Split or resample it")
        if min(scan.shape[:3]) < _MIN_SLICES and not has_rodent_size(scan.shape, scan.affine):
            raise InputError(f"alignment needs at least {_MIN_SLICES} slices", "Give a scan of the whole brain")
    fields = merge_sidecars(files.sidecars)
    volume_types, source = _determine_volume_types(files, scan.frame_count, get_text(fields, "Units").lower())
    with attach_error_source(files.sidecars[-1] if files.sidecars else files.image):
        acquisition, diagnostics = parse_acquisition(fields, scan.shape, volume_types)
    image = scan.load()
    acquisition = acquisition.with_values(source, volume_types=volume_types)
    series = AslSeries(image.with_data(image.frames), acquisition, diagnostics=tuple(diagnostics))

    if volume_types and (VolumeType.M0 in volume_types or set(volume_types) <= {VolumeType.CBF, VolumeType.MAP}):
        return series
    if files.m0:
        m0 = _read_m0(files.m0, files.m0_sidecars)
        return replace(series, m0=m0, diagnostics=(*series.diagnostics, *m0.diagnostics))
    if files.is_m0_ambiguous:
        stem = get_stem(files.image)
        name = f"{stem.removesuffix('_asl')}_m0scan.nii.gz"
        message = f"The M0 for this scan is ambiguous, so none was used: name it {name}, or set its IntendedFor."
        return series.with_diagnostic("m0-ambiguous", "warning", message)
    return series


def _read_m0(path: Path, sidecars: tuple[Path, ...]) -> AslSeries:
    with attach_error_source(path):
        image = open_nifti(path).load()
        volume_types = (VolumeType.M0,) * image.frames.shape[3]
        acquisition, diagnostics = parse_acquisition(merge_sidecars(sidecars), image.frames.shape, volume_types)
    return AslSeries(image.with_data(image.frames), acquisition, diagnostics=tuple(diagnostics))


def _determine_volume_types(files: AslFiles, volume_count: int, units: str) -> tuple[VolumeTypes | None, str]:
    """Return the types from the aslcontext, the file name or the units, and their source; None to infer them."""
    if files.context:
        volume_types = read_context(files.context)
        if len(volume_types) == volume_count:
            return volume_types, files.context.name
        if volume_count > 1 and not files.is_difference:
            cause = f"it lists {len(volume_types)} volumes, but {files.image.name} has {volume_count}"
            raise InterpretationError(cause, "Write one line per volume", files.context)
    if files.is_difference:
        return (VolumeType.DIFFERENCE,) * volume_count, "GE's pair of a difference image and an M0"
    stem = get_stem(files.image).lower()
    if _DIFFERENCE_NAME_PATTERN.search(stem):
        return (VolumeType.DIFFERENCE,) * volume_count, "the file name"
    if _CBF_UNITS_PATTERN.match(units) or (not units and _CBF_NAME_PATTERN.search(stem)):
        return (VolumeType.CBF,) * volume_count, "Units" if units else "the file name"
    return (VolumeType.MAP,) if volume_count == 1 else None, "the number of volumes"
