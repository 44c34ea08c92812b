"""The `dynamic` job: from a series with an injection to maps of its change, and region time courses."""

from pathlib import Path
from typing import Any

import pandas as pd

from spinscout.cest.dynamics.time_course import TimeCourse, measure_time_course
from spinscout.cest.exam import Exam
from spinscout.cest.quantification.frames import compute_finite_mean
from spinscout.core import quantification
from spinscout.core.image import FloatArray
from spinscout.core.progress import ProgressCallback, ignore_progress
from spinscout.errors import InputError
from spinscout.io.exam.formats import Paths
from spinscout.settings import DynamicSettings
from spinscout.workflows.quantification_steps.inputs import parse_numbers, select_exam_scans
from spinscout.workflows.quantification_steps.result import JobResult, write_job_result


def dynamic(
    inputs: Paths, output: str | Path, settings: DynamicSettings, progress: ProgressCallback = ignore_progress
) -> dict[str, Any]:
    """Measure the change from baseline in one dynamic series, and write a result directory.

    Args:
        inputs: The exam's directory or file, or the paths of its CEST scans.
        output: The result directory.
        settings: The options of `spinscout dynamic`, with the number of baseline points.
        progress: Receives progress events.

    Returns:
        The content of `summary.json`.
    """
    baseline_count = settings.baseline
    if not baseline_count:
        raise InputError("it is required", "Give the number of time points before the injection", "--baseline")
    peaks_ppm = parse_numbers(settings.peak, "--peak") if settings.peak else []
    if len(peaks_ppm) > 1:
        raise InputError(f"'{settings.peak}' is {len(peaks_ppm)} numbers", "Give one offset, such as 1.2", "--peak")
    selection = select_exam_scans(inputs, Path(output), settings)

    def analyse_exam(exam: Exam, _: Path) -> JobResult:
        course = measure_time_course(
            exam,
            baseline_count,
            peak_ppm=next(iter(peaks_ppm), None),
            interval_s=settings.interval,
            drift=settings.drift,
            motion=settings.motion,
        )
        tables = {quantification.TIME_COURSES: _build_curve_table(course, "change", "time", course.times)}
        if "difference_spectrum" in course:
            table = _build_curve_table(course, "difference_spectrum", "offset_ppm", course.offsets_ppm)
            tables[quantification.DIFFERENCE_SPECTRA] = table
        summary = {"peak_ppm": course.peak_ppm, "times": course.times, "time_unit": course.time_unit}
        return JobResult(course, ["mean_change", "auc"], summary | {"offsets_ppm": course.offsets_ppm}, tables)

    return write_job_result("dynamic", selection, Path(output), settings, analyse_exam, progress=progress)


def _build_curve_table(course: TimeCourse, map_name: str, axis_name: str, axis: FloatArray) -> pd.DataFrame:
    """Return each region's mean and standard deviation in each frame of a map."""
    tables = []
    for region, voxels in course.frames.regions.items():
        values = course[map_name].values[voxels]
        columns = {"change": compute_finite_mean(values, axis=0), "sd": pd.DataFrame(values).std()}
        tables.append(pd.DataFrame({"region": region, axis_name: axis, **columns}))
    return pd.concat(tables)
