"""The `train` job: a model file from healthy exams."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress, scale_progress
from spinscout.errors import InputError
from spinscout.io.exam.companions import select_companions
from spinscout.io.exam.formats import Paths, normalise_paths
from spinscout.io.exam.reader import get_companion_choices, load_exam
from spinscout.io.exam.selection import ScanSelection, open_scan_selection
from spinscout.io.results.staging import check_output_files, stage_files
from spinscout.io.results.weights import check_replaceable
from spinscout.io.scan import Role
from spinscout.lesions.options import check_training_options
from spinscout.settings import TrainSettings, broadcast_setting

if TYPE_CHECKING:
    from spinscout.cest.pipeline import Spectra

_CORRECTION_TIME_FRACTION = 0.15  # of the job's run time, for progress


def train(
    inputs: Paths,
    output: str | Path,
    settings: TrainSettings | None = None,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Train and calibrate a model, and write it to a file.

    Args:
        inputs: Healthy exams of one protocol.
        output: The model file.
        settings: The options of `spinscout train`.
        progress: Receives progress events.

    Returns:
        A JSON object that documents the training.
    """
    settings = settings or TrainSettings()
    paths = normalise_paths(inputs)
    check_training_options(settings.detector, settings.preset, settings.epochs)
    for index, path in enumerate(paths):
        if path.resolve() in map(Path.resolve, paths[:index]):
            raise InputError("it is given twice, so calibration would test on training data", "Give it once", path)
    masks = broadcast_setting(settings.mask, len(paths), "mask")
    choices_by_exam = [get_companion_choices(settings) | {Role.MASK: mask} for mask in masks]
    selections = [
        select_companions(open_scan_selection([path], settings, settings.scans), choices)
        for path, choices in zip(paths, choices_by_exam, strict=True)
    ]
    check_output_files([Path(output)], [file for selection in selections for file in selection.files])
    check_replaceable(Path(output))

    # Deferred, so that bad input is rejected before the seconds that importing torch takes.
    from spinscout.lesions.model import write_model
    from spinscout.lesions.training import summarise_training, train_model

    correction_progress = scale_progress(progress, 0, _CORRECTION_TIME_FRACTION)
    with stage_files(Path(output), []) as staged_path:  # rejects an unwritable output before the training
        model = train_model(
            _correct_controls(selections, choices_by_exam, settings, correction_progress),
            detector=settings.detector,
            preset=settings.preset,
            epochs=settings.epochs,
            device=settings.device,
            seed=settings.seed,
            progress=scale_progress(progress, _CORRECTION_TIME_FRACTION, 1),
        )
        write_model(staged_path, model)
    return summarise_training(model)


def _correct_controls(
    selections: list[ScanSelection],
    choices_by_exam: list[dict[Role, str | None]],
    settings: TrainSettings,
    progress: ProgressCallback,
) -> Iterator["Spectra"]:
    from spinscout.cest.pipeline import correct_spectra

    exam_count = len(selections)
    for index, (selection, choices) in enumerate(zip(selections, choices_by_exam, strict=True)):
        exam_progress = scale_progress(
            progress, index / exam_count, (index + 1) / exam_count, f"{selection.path.name}: "
        )
        exam_progress(ProgressEvent(0, "Reading"))
        yield correct_spectra(
            load_exam(selection, choices),
            denoise=settings.denoise,
            motion=settings.motion,
            device=settings.device,
            seed=settings.seed,
            progress=exam_progress,
        )
