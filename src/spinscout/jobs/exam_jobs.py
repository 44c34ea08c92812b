"""The `cest` and `denoise` workflows for Slicer, with sequence nodes as input and NRRD files as output."""

import json
import shutil
from pathlib import Path
from typing import Any

from spinscout.core import results
from spinscout.core.image import Image
from spinscout.core.progress import ProgressCallback
from spinscout.errors import InputError
from spinscout.io.exam.selection import open_single_scan
from spinscout.io.images.nifti import open_nifti, write_nifti
from spinscout.io.images.sequence import write_nrrd
from spinscout.io.results.exam_result import is_exam_result
from spinscout.io.results.staging import check_output_directory, compute_sha256, stage_files
from spinscout.jobs.exports import check_exports
from spinscout.settings import CestSettings, DenoiseSettings
from spinscout.workflows.cest import cest
from spinscout.workflows.denoise import denoise
from spinscout.workflows.denoising_report import check_report_output, list_report_files


def run_cest_job(
    paths: list[Path],
    output_directory: Path,
    settings: CestSettings,
    *,
    is_temporary: bool,
    exports: dict[str, Path],
    progress: ProgressCallback,
) -> dict[str, Any]:
    """Run `cest`, write the exports, and return the summary.

    Args:
        paths: An exam, its CEST scans, or a result to update.
        output_directory: The result directory.
        settings: The settings of `cest`.
        is_temporary: Whether the result is deleted with the job. A persistent result also gets each series as a
            Slicer sequence file.
        exports: The paths of additional files to write, by result name.
        progress: Receives the progress events.
    """
    check_exports(exports, paths)
    is_update = len(paths) == 1 and is_exam_result(paths[0])
    is_scored = (
        results.ANOMALY in results.read_summary(paths[0])["maps"] if is_update else settings.model or settings.healthy
    )
    if not is_scored and (results.ANOMALY in exports or (results.LESION in exports and not settings.lesion)):
        raise InputError("an anomaly map or a lesion output requires a detector", "Give a model or a healthy region")
    if not (is_temporary or is_update):
        check_output_directory(output_directory, paths)
    write_extra_files = None if is_temporary else _write_sequences
    summary = cest(paths, output_directory, settings, progress, write_extra_files=write_extra_files)
    export_results(output_directory, summary, exports, paths)
    return summary


def export_results(
    output_directory: Path, summary: dict[str, Any], exports: dict[str, Path], paths: list[Path]
) -> None:
    """Write an exam's results to the paths of `exports`, none of which may be one of its inputs."""
    # The summary records no absolute paths, so an export that is an input is recognised by its name and content.
    input_files = {(Path(name).name, checksum) for name, checksum in summary["inputs"].items()}
    existing_targets = [target for target in exports.values() if target.is_file()]
    inputs = [*paths, *(target for target in existing_targets if (target.name, compute_sha256(target)) in input_files)]
    for name, target in exports.items():
        _export_result(output_directory, name, target, inputs)


def run_denoise_job(
    path: Path,
    output_directory: Path,
    settings: DenoiseSettings,
    *,
    exports: dict[str, Path],
    progress: ProgressCallback,
) -> dict[str, Any]:
    """Write the measured and the denoised series into `output_directory`, write the exports, return the metrics."""
    scan = open_single_scan(path, settings)
    inputs = [path, *scan.files]
    if settings.mask:
        inputs.append(Path(settings.mask))
    check_exports(exports, inputs)
    series_path = results.get_image_path(output_directory, results.DENOISED)
    report_target = exports.get(results.DENOISED) if settings.report else None
    if report_target:
        check_report_output(report_target, inputs)
    metrics = denoise(path, series_path, settings, progress)
    if report_target:
        for source, target in zip(list_report_files(series_path), list_report_files(report_target), strict=True):
            with stage_files(target, inputs) as staged_path:
                shutil.copyfile(source, staged_path)
    write_nifti(results.get_image_path(output_directory, results.MEASURED), scan.load())
    for name, target in exports.items():
        _export_result(output_directory, name, target, inputs)
    return metrics | {"dorsal_ras": None if scan.dorsal_ras is None else scan.dorsal_ras.tolist()}


def _write_sequences(staging_directory: Path, images: dict[str, Image], sidecar: dict[str, Any]) -> None:
    for name in images.keys() & results.SERIES:
        write_nrrd(staging_directory / f"{name}.seq.nrrd", images[name], sidecar)


def _export_result(result_directory: Path, name: str, target: Path, inputs: list[Path]) -> None:
    with stage_files(target, inputs) as staged_path:
        if Path(name).suffix:  # a table
            shutil.copyfile(result_directory / name, staged_path)
            return
        image = open_nifti(results.get_image_path(result_directory, name)).load()
        if name == results.LESION:
            image = image.with_data(image.data > 0)
        sidecar_path = results.get_sidecar_path(result_directory, name)
        sidecar = json.loads(sidecar_path.read_bytes()) if sidecar_path.exists() else None
        write_image = write_nrrd if target.suffix.lower() == ".nrrd" else write_nifti
        write_image(staged_path, image, sidecar)
