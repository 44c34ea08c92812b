"""The `ph` job: ratiometric pH of one exam, with a calibration that is given, or fitted if the exam is a phantom."""

from pathlib import Path
from typing import Any

from spinscout.cest.dynamics.ph import calibrate_ph, measure_ph
from spinscout.cest.exam import Exam
from spinscout.core import quantification
from spinscout.core.progress import ProgressCallback, ignore_progress
from spinscout.errors import InputError
from spinscout.io.exam.formats import Paths
from spinscout.io.exam.ph_calibration import read_ph_calibration, write_ph_calibration
from spinscout.settings import PhSettings
from spinscout.workflows.quantification_steps.inputs import parse_numbers, select_exam_scans
from spinscout.workflows.quantification_steps.result import JobResult, write_job_result

_REMEDY = "Give --calibration FILE, or a phantom with --labels, --peaks and --label-ph"


def ph(
    inputs: Paths, output: str | Path, settings: PhSettings, progress: ProgressCallback = ignore_progress
) -> dict[str, Any]:
    """Map the pH of one exam, and write a result directory.

    Args:
        inputs: The exam's directory or file, or the paths of its CEST scans.
        output: The result directory. For a phantom it includes `calibration.json`.
        settings: The options of `spinscout ph`.
        progress: Receives progress events.

    Returns:
        The content of `summary.json`.
    """
    if settings.calibration and (settings.peaks or settings.label_ph):
        raise InputError("a calibration is both given and requested", _REMEDY, "--calibration")
    if not settings.calibration and not (settings.peaks and settings.label_ph):
        raise InputError("pH needs a calibration for this agent and protocol", _REMEDY, "--calibration")
    given_calibration = read_ph_calibration(settings.calibration) if settings.calibration else None
    peaks_ppm = parse_numbers(settings.peaks, "--peaks") if settings.peaks else []
    label_ph = parse_numbers(settings.label_ph, "--label-ph") if settings.label_ph else []
    selection = select_exam_scans(inputs, Path(output), settings)

    def analyse_exam(exam: Exam, staging_directory: Path) -> JobResult:
        calibration = given_calibration
        if calibration is None:
            calibration = calibrate_ph(
                exam, peaks_ppm, label_ph, baseline_count=settings.baseline, motion=settings.motion
            )
            write_ph_calibration(staging_directory / quantification.CALIBRATION, calibration)
        maps = measure_ph(exam, calibration, baseline_count=settings.baseline, motion=settings.motion)
        points = {"ph": calibration.ph, "ratio": calibration.ratios}
        record = {"peaks_ppm": calibration.peaks_ppm, "metric": calibration.metric, **points}
        return JobResult(maps, ["ph", "ratio"], {"calibration": record})

    other_inputs = [Path(settings.calibration)] if settings.calibration else []
    return write_job_result(
        "ph", selection, Path(output), settings, analyse_exam, other_inputs=other_inputs, progress=progress
    )
