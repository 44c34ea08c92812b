"""A subject's exams over time: their registration, the tracked lesion, and the lesion's growth."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spinscout.anatomy.longitudinal import MIN_MASK_DICE, ExamRegistration, register_exams, transfer_region
from spinscout.core import exam_result, results
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.exam_result import ExamResult
from spinscout.core.image import BoolArray
from spinscout.io.results.exam_result import read_exam_result
from spinscout.io.text import format_truncated_list
from spinscout.report.study.statistics import sort_timepoints
from spinscout.workflows.study_steps.measurements import ExamMeasurements, TableRow, measure_study_region
from spinscout.workflows.study_steps.sheet import NO_TRACKING, SheetEntry

TIMECOURSE_COLUMNS = (
    results.SUBJECT, results.GROUP, results.TIMEPOINT, "lesion_mm3", "growth_mm3", "new_mm3", "recovered_mm3",
    "low_adc_mm3", "mismatch_mm3", "tracked_mm3", "tracked_from", "rotation_degrees", "mask_dice",
    results.DIRECTORY_COLUMN,
)  # fmt: skip


@dataclass(frozen=True)
class TrackedExam:
    """One exam of a subject with several time points.

    Attributes:
        cells: Its row of timecourse.csv.
        region: The (x, y, slice) tracked lesion on its grid; None if it has none.
        region_rows: The rows of regions.csv for that region and its contralateral one.
        is_source: Whether the tracked lesion is this exam's own.
    """

    cells: TableRow
    region: BoolArray | None
    region_rows: list[TableRow]
    is_source: bool


def track_subjects(
    study_directory: Path, entries: Sequence[SheetEntry], exams: Mapping[int, ExamMeasurements], choice: str | None
) -> tuple[dict[int, TrackedExam], list[Diagnostic]]:
    """Measure one lesion of each subject at all its time points.

    Args:
        study_directory: The directory that contains the exams' results.
        entries: The rows of the sheet.
        exams: The exams that succeeded, by row index.
        choice: The time point whose lesion is tracked, `none`, or None for each subject's last.

    Returns:
        The exams of the subjects with several time points and a lesion image, by row index and in time order.
    """
    if choice == NO_TRACKING:
        return {}, []
    timepoints = sort_timepoints(list(dict.fromkeys(entry.timepoint for entry in entries)))
    indices_by_subject = defaultdict(list)
    for index in sorted(exams, key=lambda index: timepoints.index(entries[index].timepoint)):
        if entries[index].timepoint:
            indices_by_subject[entries[index].subject].append(index)
    tracked: dict[int, TrackedExam] = {}
    sourceless_subjects = []
    for subject, indices in indices_by_subject.items():
        candidates = [index for index in indices if exams[index].has_valid_lesion]
        if len({entries[index].timepoint for index in indices}) < 2 or not candidates:
            continue
        if sources := [index for index in candidates if choice in (None, entries[index].timepoint)]:
            subject_entries = {index: entries[index] for index in indices}
            tracked |= _track_subject(study_directory, subject_entries, exams, sources[-1])
        else:
            sourceless_subjects.append(subject)
    failed_labels = [entries[index].label for index, exam in tracked.items() if exam.region is None]
    return tracked, _diagnose_tracking(sourceless_subjects, failed_labels, choice)


def _track_subject(
    study_directory: Path, entries: Mapping[int, SheetEntry], exams: Mapping[int, ExamMeasurements], source_index: int
) -> dict[int, TrackedExam]:
    """Register each of the chronological `entries` to the one at `source_index`, and measure that one's lesion."""
    stored = {index: read_exam_result(study_directory / entry.result_subdirectory) for index, entry in entries.items()}
    source = stored[source_index]
    registrations = {
        index: ExamRegistration(np.eye(4), 0, 1) if index == source_index else _register_to_source(result, source)
        for index, result in stored.items()
    }

    def transfer_lesion(from_index: int, to_index: int) -> BoolArray | None:
        if not (registrations[from_index].is_reliable and registrations[to_index].is_reliable):
            return None
        transform = np.linalg.solve(registrations[to_index].transform, registrations[from_index].transform)
        return transfer_region(stored[from_index].images[results.LESION], transform, stored[to_index].mask)

    tracked: dict[int, TrackedExam] = {}
    for index, entry in entries.items():
        result = stored[index]
        region = transfer_lesion(source_index, index)
        cells: dict[str, Any] = dict.fromkeys(TIMECOURSE_COLUMNS)
        cells |= {column: exams[index].cells[column] for column in cells.keys() & exams[index].cells.keys()}
        cells |= {column: entry.cells[column] for column in (results.SUBJECT, results.GROUP, results.TIMEPOINT)}
        cells |= {
            "tracked_mm3": None if region is None else region.sum() * result.voxel_mm3,
            "tracked_from": entries[source_index].timepoint,
            "rotation_degrees": registrations[index].rotation_degrees,
            "mask_dice": registrations[index].mask_dice,
            results.DIRECTORY_COLUMN: entry.result_subdirectory,
        }
        earlier = [other for other in tracked if entries[other].timepoint != entry.timepoint]
        if earlier and exams[index].has_valid_lesion and exams[earlier[-1]].has_valid_lesion:
            cells |= _measure_growth(result, stored[earlier[-1]], transfer_lesion(earlier[-1], index))
        has_region = region is not None and region.any()
        rows = measure_study_region(result, exam_result.TRACKED, region) if region is not None and has_region else []
        tracked[index] = TrackedExam(cells, region, rows, is_source=index == source_index)
    return tracked


def _register_to_source(result: ExamResult, source: ExamResult) -> ExamRegistration:
    return register_exams(result.images[results.S0], result.mask, source.images[results.S0], source.mask)


def _measure_growth(result: ExamResult, previous: ExamResult, previous_lesion: BoolArray | None) -> TableRow:
    """Compare a lesion with that of the previous time point, which `previous_lesion` gives on this exam's grid."""
    volume_mm3, previous_mm3 = (exam.summary["lesion_voxels"] * exam.voxel_mm3 for exam in (result, previous))
    cells = {"growth_mm3": volume_mm3 - previous_mm3}
    if previous_lesion is not None:
        lesion = result.images[results.LESION].data
        cells["new_mm3"] = (lesion & ~previous_lesion).sum() * result.voxel_mm3
        cells["recovered_mm3"] = (previous_lesion & ~lesion).sum() * result.voxel_mm3
    return cells


def _diagnose_tracking(
    sourceless_subjects: list[str], failed_labels: list[str], choice: str | None
) -> list[Diagnostic]:
    diagnostics = []
    if sourceless_subjects:
        names = format_truncated_list(sourceless_subjects)
        message = f"These subjects have no lesion image at {choice}, so no region is tracked in them: {names}."
        diagnostics.append(Diagnostic("no-tracked-lesion", "warning", message))
    if failed_labels:
        message = (
            f"After registration, the masks of these exams overlap that of the tracked exam with a Dice under "
            f"{MIN_MASK_DICE}, so the tracked lesion is not measured in them: {format_truncated_list(failed_labels)}."
        )
        diagnostics.append(Diagnostic("exams-not-registered", "warning", message))
    return diagnostics
