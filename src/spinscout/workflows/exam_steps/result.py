"""Computing and writing one exam's result directory, for the `cest` and `study` jobs."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from spinscout.cest.alignment import MaskKind
from spinscout.cest.contrasts.maps import fit_maps
from spinscout.compute.blas import limit_blas_threads
from spinscout.compute.device import select_device
from spinscout.core import results
from spinscout.core.exam_result import ExamResult
from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress, scale_progress
from spinscout.errors import attach_error_source
from spinscout.io.exam.companions import NO_SCAN, TISSUE_MASK
from spinscout.io.exam.selection import ScanSelection
from spinscout.io.images.nifti import write_nifti
from spinscout.io.images.sidecar import build_sidecar
from spinscout.io.results.paths import InputRoot
from spinscout.io.results.staging import compute_sha256, stage_result
from spinscout.lesions.detection import detect_lesions
from spinscout.lesions.model import LesionModel
from spinscout.report.exam import write_report
from spinscout.settings import CestSettings
from spinscout.workflows.cest import ExtraFileWriter
from spinscout.workflows.exam_steps.analysis import analyse_exam
from spinscout.workflows.exam_steps.preprocessing import PreprocessedExam, parse_asymmetry_offsets, preprocess_exam
from spinscout.workflows.exam_steps.regions import analyse_regions, write_region_tables
from spinscout.workflows.exam_steps.summary import summarise_exam
from spinscout.workflows.provenance import collect_setting_paths, record_settings

_RECORDED_LIBRARIES = ("numpy", "scipy", "torch", "numba", "SimpleITK", "nibabel", "brukerapi")
# The fractions of the run time at which steps end, for progress.
_CORRECTION_END = 0.55
_CORRECTION_END_WITH_TRAINING = 0.04
_DETECTION_END = 0.85
_WRITING_END = 0.9


@limit_blas_threads
def write_exam_result(
    source: ScanSelection | PreprocessedExam,
    output_directory: Path,
    model: LesionModel | None,
    settings: CestSettings,
    progress: ProgressCallback = ignore_progress,
    *,
    write_extra_files: ExtraFileWriter | None = None,
    extra_summary: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Compute an exam's result and write it atomically.

    Args:
        source: The exam's scans, or the exam already preprocessed with the same settings.
        output_directory: The result directory.
        model: The model that `settings.model` names, or a part of it.
        settings: The options of `spinscout cest`.
        progress: Receives progress events.
        write_extra_files: Adds files to the result before it is committed.
        extra_summary: Further keys for the summary.

    Returns:
        The content of `summary.json`.
    """
    device_type = select_device(settings.device).type
    if model and isinstance(source, ScanSelection):
        _check_protocol(source, model)
    asymmetry_ppm = parse_asymmetry_offsets(settings.asymmetry)
    require_b0 = NO_SCAN not in ((settings.b0map or "").lower(), (settings.wassr or "").lower())
    summary = {**(extra_summary or {}), "job": "cest"}
    input_files = [Path(name) for name in (settings.model, settings.pools) if name and Path(name).is_file()]
    correction_end = _CORRECTION_END_WITH_TRAINING if settings.healthy else _CORRECTION_END
    with stage_result(output_directory, summary, lambda: input_files) as staging_directory:
        exam = source
        if isinstance(exam, ScanSelection):
            exam = preprocess_exam(
                exam, _match_model_mask(settings, model), scale_progress(progress, 0, correction_end)
            )
        input_files = [*exam.files, *exam.region_inputs.list_protected_files(output_directory), *input_files]
        spectra = exam.spectra

        progress(ProgressEvent(correction_end, "Fitting"))
        maps = fit_maps(spectra, pools=exam.pools, asymmetry_ppm=asymmetry_ppm, require_b0=require_b0)
        detection = None
        if model or exam.healthy:
            detection = detect_lesions(
                spectra,
                model,
                healthy=exam.healthy,
                device=settings.device,
                seed=settings.seed,
                progress=scale_progress(progress, correction_end, _DETECTION_END),
            )
        analysis = analyse_exam(spectra, maps, detection)

        progress(ProgressEvent(_DETECTION_END, "Writing"))
        root = InputRoot.from_inputs([exam.path], collect_setting_paths(settings).values())
        diagnostics = tuple(replace(item, message=root.redact(item.message)) for item in analysis.diagnostics)
        analysis = replace(analysis, diagnostics=diagnostics)
        provenance = {
            "exam": root.format_path(exam.path),
            "scans": exam.scan_names,
            "pool_parameters": [asdict(pool) for pool in exam.pools],
            "device": device_type,
            "settings": record_settings(settings, root),
            "versions": {name: version(name) for name in _RECORDED_LIBRARIES},
            "inputs": root.format_keys({path: compute_sha256(path) for path in input_files}),
        }
        summary |= results.to_json_value(summarise_exam(spectra, maps, detection, analysis) | provenance)
        sidecar = build_sidecar(spectra.corrected.saturation)
        result, tables = analyse_regions(ExamResult(summary, analysis.images, sidecar), exam.region_inputs)
        summary |= result.summary
        for name, image in result.images.items():
            path = results.get_image_path(staging_directory, name)
            is_denoised = name == results.ZSPECTRUM and summary["denoising"]["method"] != "none"
            history = {"Denoising": summary["denoising"]} if is_denoised else {}
            write_nifti(path, image, sidecar | history if name in results.SERIES else None)
        write_region_tables(staging_directory, tables)
        if write_extra_files:
            write_extra_files(staging_directory, dict(result.images), sidecar)

        progress(ProgressEvent(_WRITING_END, "Drawing the report"))
        write_report(staging_directory, result, tables.maps, tables.spectra)
    progress(ProgressEvent(1, "Drawing the report"))
    return summary


def _check_protocol(selection: ScanSelection, model: LesionModel) -> None:
    """Reject an exam of another protocol from its headers, before any image is read."""
    saturations = [scan.saturation for scan in selection.cest if scan.saturation]
    power_labels = np.concatenate([saturation.power_labels[~saturation.is_reference] for saturation in saturations])
    b1_ut = tuple(float(label) if label > 0 else None for label in np.unique(power_labels))
    first = saturations[0]
    with attach_error_source(selection.path):
        model.detector.protocol.check(
            b1_ut, first.time_s, first.field_t, model.description, duty_cycle=first.duty_cycle
        )


def _match_model_mask(settings: CestSettings, model: LesionModel | None) -> CestSettings:
    """Make all tissue the default mask for a model that was trained on all tissue."""
    if model and model.mask_kind is MaskKind.TISSUE and not settings.mask:
        return replace(settings, mask=TISSUE_MASK)
    return settings
