"""Conversion of one scan to NIfTI."""

import json
from pathlib import Path

from spinscout.core.image import Image
from spinscout.errors import InputError
from spinscout.io.exam.selection import open_single_scan
from spinscout.io.images.nifti import write_nifti
from spinscout.io.images.sidecar import build_sidecar, find_sibling_file
from spinscout.io.results.staging import check_output_files, stage_files
from spinscout.io.scan import Role, Scan
from spinscout.settings import ReadSettings

_PROVENANCE = {"ConversionSoftware": "SpinScout"}  # identifies the files that a later run may overwrite
_RENAME_REMEDY = "Move it, or choose another name with -o"
_TIME_DECIMAL_COUNT = 8  # in seconds; removes only the rounding error of the conversion from milliseconds


def convert(path: str | Path, output: str | Path, settings: ReadSettings | None = None) -> Path:
    """Write a scan's scaled frames, in acquisition order, as NIfTI with a JSON sidecar.

    Args:
        path: A scan, or an exam with a single CEST series, in any supported format.
        output: A .nii or .nii.gz file.
        settings: The reading options.

    Returns:
        The path of the NIfTI file.
    """
    output_path = Path(output)
    scan = open_single_scan(Path(path), settings or ReadSettings())
    if scan.role is Role.CEST and scan.error and not scan.has_offsets:
        raise scan.error
    input_paths = list(scan.files)
    check_series_output(output_path, input_paths)
    write_derived_series(scan, scan.load(), output_path, input_paths)
    return output_path


def check_series_output(output: Path, inputs: list[Path]) -> None:
    """Reject an output that is not a NIfTI name, or that would overwrite an input or another program's file."""
    if not output.name.lower().endswith((".nii", ".nii.gz")):
        raise InputError("it is not a NIfTI name", "Use the suffix .nii.gz or .nii", output)
    sidecar_path = find_sibling_file(output, ".json")
    check_output_files([output, sidecar_path], inputs)
    signature = json.dumps(_PROVENANCE).strip("{}").encode()
    if sidecar_path.is_file() and signature in sidecar_path.read_bytes():
        return
    for path in (output, sidecar_path):
        if path.is_file() and path.stat().st_size:
            raise InputError("it exists, and SpinScout did not write it", _RENAME_REMEDY, path)


def write_derived_series(scan: Scan, image: Image, output: Path, inputs: list[Path], **extra_fields: object) -> None:
    """Write an image with the sidecar and b-values of the scan that it derives from.

    Args:
        scan: The source of the acquisition parameters.
        image: The voxels, with the frames of `scan`.
        output: A .nii or .nii.gz file.
        inputs: Files that must not be overwritten.
        **extra_fields: Additional sidecar fields.
    """
    if scan.b_values is None and (stale_path := find_sibling_file(output, ".bval")).exists():
        raise InputError("it would be read as the new file's b-values", _RENAME_REMEDY, stale_path)
    history = {"Denoising": {"method": scan.denoising}} if scan.denoising else {}
    fields = build_sidecar(scan.saturation) | _PROVENANCE | history | extra_fields
    for key, times_ms in (("EchoTime", scan.echo_times_ms), ("RepetitionTime", scan.repetition_times_ms)):
        if times_ms is not None and key not in fields:
            times_s = (times_ms / 1000).round(_TIME_DECIMAL_COUNT).tolist()
            fields[key] = times_s[0] if len(set(times_s)) == 1 else times_s
    with stage_files(output, inputs) as staged_path:
        write_nifti(staged_path, image, fields)
        if scan.b_values is not None:
            text = " ".join(f"{b_value:g}" for b_value in scan.b_values)
            find_sibling_file(staged_path, ".bval").write_text(f"{text}\n", encoding="utf-8")
