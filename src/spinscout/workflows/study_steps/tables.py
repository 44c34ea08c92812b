"""A study's tables and report, built from its exams' results. One animal's images are in memory at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from spinscout.anomaly import metrics
from spinscout.core import results
from spinscout.io.results.paths import InputRoot
from spinscout.io.tables.writing import write_table
from spinscout.report.methods.study import compose_study_methods, describe_mixed_conditions
from spinscout.report.study import comparisons
from spinscout.report.study.content import StudyContent, StudyExam
from spinscout.report.study.page import write_report
from spinscout.report.study.statistics import Cohort
from spinscout.workflows.executors.outcome import capture_outcome
from spinscout.workflows.study_steps import measurements
from spinscout.workflows.study_steps.extra_columns import add_extra_cells
from spinscout.workflows.study_steps.measurements import ExamMeasurements, TableRow
from spinscout.workflows.study_steps.sheet import SheetEntry
from spinscout.workflows.study_steps.tracking import TIMECOURSE_COLUMNS, TrackedExam, track_subjects

_NAME_COLUMNS = (results.SUBJECT, results.GROUP, results.TIMEPOINT)
_PATH_COLUMNS = ("path", "truth")
_RESULT_COLUMNS = (
    *_NAME_COLUMNS, "role", results.STATUS, results.ERROR, *measurements.LESION_COLUMNS, "lesion_score",
    "lesion_source", *measurements.MISMATCH_REGIONS, "mask_mm3", "scoring", *metrics.METRIC_NAMES,
    *measurements.QUALITY_COLUMNS, "doubtful", "notes", results.DIRECTORY_COLUMN, *_PATH_COLUMNS,
)  # fmt: skip


def write_tables_and_report(
    staging_directory: Path,
    study_directory: Path,
    entries: Sequence[SheetEntry],
    errors: Mapping[int, str],
    summary: dict[str, Any],
    root: InputRoot,
) -> dict[str, Any]:
    """Write a study's tables, figures and report.

    Args:
        staging_directory: The directory to write into.
        study_directory: The directory that contains the exams' results.
        entries: The rows of the sheet.
        errors: The error messages of the rows that have no result, by row index.
        summary: The study's summary so far.
        root: The directory that recorded paths are relative to.

    Returns:
        A copy of `summary` with `rows`, `failed`, `methods`, `references` and further notes.
    """
    exams: dict[int, ExamMeasurements] = {}  # by row index
    rows = []
    for index, entry in enumerate(entries):
        row = _create_row(entry, root)
        error = errors.get(index, "")
        if not error:
            outcome = capture_outcome(partial(measurements.measure_exam, study_directory), entry)
            error = outcome.error
            row[results.DIRECTORY_COLUMN] = entry.result_subdirectory
            if outcome.value:
                exams[index] = outcome.value
                row |= outcome.value.cells
        rows.append(row | {results.STATUS: results.FAILED if error else results.OK, results.ERROR: root.redact(error)})
    tracked, diagnostics = track_subjects(study_directory, entries, exams, summary["settings"]["track"])

    exam_summaries = [exam.summary for exam in exams.values()]
    notes = [*summary["notes"], *describe_mixed_conditions(exam_summaries), *(item.message for item in diagnostics)]
    summary = summary | results.to_json_value({"rows": rows, "failed": len(rows) - len(exams), "notes": notes})
    cohort = _build_cohort(rows, exams, tracked)
    content = StudyContent(
        summary=summary,
        exams=[
            _describe_exam(study_directory, summary["rows"][index], exam, tracked.get(index))
            for index, exam in exams.items()
        ],
        cohort=cohort,
        comparisons=comparisons.compare_cohort(cohort),
        timecourse=[exam.cells for exam in tracked.values()],
    )
    table_rows = add_extra_cells(rows, entries)
    for name in (results.RESULTS, results.RESULTS_WORKBOOK):
        write_table(staging_directory / name, list(table_rows[0]), table_rows)
    _write_analysis_tables(staging_directory, content)
    methods = compose_study_methods(content)
    write_report(staging_directory, content, methods)
    return summary | {"methods": "\n\n".join(methods.paragraphs), "references": methods.references}


def _create_row(entry: SheetEntry, root: InputRoot) -> TableRow:
    """Return a row of results.csv with the cells that the sheet gives. A path relative to the sheet stays as typed."""
    row: TableRow = dict.fromkeys(_RESULT_COLUMNS) | {"role": entry.role, results.DIRECTORY_COLUMN: ""}
    row |= {column: entry.cells[column] for column in _NAME_COLUMNS}
    for column in _PATH_COLUMNS:
        cell = entry.cells[column]
        row[column] = root.format_path(cell) if Path(cell).is_absolute() else cell
    return row


def _build_cohort(
    rows: list[TableRow], exams: Mapping[int, ExamMeasurements], tracked: Mapping[int, TrackedExam]
) -> Cohort:
    cohort = Cohort()
    for index, exam in exams.items():
        values = exam.collect_values(tracked[index].region_rows if index in tracked else ())
        is_source = index in tracked and tracked[index].is_source
        circular = [measure for measure in values if exam.is_circular(measure, is_tracking_source=is_source)]
        names = (rows[index][column] for column in _NAME_COLUMNS)
        cohort.add_exam(*names, values=values, circular=circular, curve=exam.roc_curve)
    return cohort


def _describe_exam(
    study_directory: Path, row: TableRow, exam: ExamMeasurements, tracked: TrackedExam | None
) -> StudyExam:
    return StudyExam(
        row=row,
        directory=study_directory / row[results.DIRECTORY_COLUMN],
        summary=exam.summary,
        region_rows=exam.region_rows + (tracked.region_rows if tracked else []),
        tracked_region=tracked.region if tracked else None,
    )


def _write_analysis_tables(directory: Path, content: StudyContent) -> None:
    exam_columns = (*_NAME_COLUMNS, results.DIRECTORY_COLUMN)
    region_rows = (
        {column: exam.row[column] for column in exam_columns} | row
        for exam in content.exams
        for row in exam.region_rows
    )
    region_columns = [*_NAME_COLUMNS, *results.REGION_COLUMNS, results.DIRECTORY_COLUMN]
    write_table(directory / results.REGIONS, region_columns, region_rows)
    write_table(directory / results.GROUPS, Cohort.COLUMNS, content.cohort.iterate_rows())
    write_table(directory / results.STATISTICS, comparisons.COLUMNS, map(asdict, content.comparisons))
    if content.timecourse:
        write_table(directory / results.TIMECOURSE, TIMECOURSE_COLUMNS, content.timecourse)
