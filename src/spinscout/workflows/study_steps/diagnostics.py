"""Diagnostics of a study as a whole: its model, duplicate exams and stale results."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from spinscout.core import results
from spinscout.core.diagnostics import Diagnostic
from spinscout.io.text import format_truncated_list
from spinscout.workflows.study_steps.execution import StudyRun
from spinscout.workflows.study_steps.model import StudyModel
from spinscout.workflows.study_steps.sheet import SheetEntry
from spinscout.workflows.study_steps.tasks import ExamTask


def diagnose_study(
    entries: Sequence[SheetEntry],
    run: StudyRun,
    study_directory: Path,
    *,
    has_given_model: bool,
    has_healthy_region: bool,
) -> list[Diagnostic]:
    """Return the diagnostics of a run. The flags state whether --model and --healthy were given."""
    successful_tasks = [task for index, task in run.tasks.items() if index not in run.errors]
    has_training_rows = any(entry.is_training for entry in entries)
    diagnostics: list[Diagnostic] = []
    if run.model:
        diagnostics += _diagnose_training(run.model, successful_tasks)
    elif not (has_given_model or has_healthy_region):
        cause = "every training row failed" if has_training_rows else "no row is marked train, and no --model is given"
        diagnostics.append(Diagnostic("no-detector", "warning", f"Lesion detection was skipped: {cause}."))
    elif has_training_rows:
        option = "--model" if has_given_model else "--healthy"
        message = f"The rows marked train were not used for training, because {option} is given."
        diagnostics.append(Diagnostic("training-skipped", "info", message))
    diagnostics += _diagnose_duplicates(successful_tasks)
    uses_model = run.model is not None or has_given_model
    diagnostics += _diagnose_stale_results(study_directory, successful_tasks, uses_model=uses_model)
    return diagnostics


def _diagnose_training(model: StudyModel, tasks: list[ExamTask]) -> Iterator[Diagnostic]:
    for note in model.training_record["notes"]:
        yield Diagnostic("training", "info", note)
    used_keys = {task.keys.training for task in model.training_tasks}
    labels = [task.entry.label for task in tasks if task.entry.is_training and task.keys.training not in used_keys]
    if labels:
        message = f"Training uses one exam per animal, so these are only scored: {format_truncated_list(labels)}."
        yield Diagnostic("training-exam-unused", "info", message)


def _diagnose_duplicates(tasks: list[ExamTask]) -> Iterator[Diagnostic]:
    seen_keys = set()
    labels = []
    for task in tasks:
        if task.keys.scans in seen_keys:
            labels.append(task.entry.label)
        seen_keys.add(task.keys.scans)
    if labels:
        message = f"The scans of these rows are identical to those of a previous row: {format_truncated_list(labels)}."
        yield Diagnostic("duplicate-exams", "warning", message)


def _diagnose_stale_results(study_directory: Path, tasks: list[ExamTask], *, uses_model: bool) -> Iterator[Diagnostic]:
    summary_paths = study_directory.glob(f"{results.EXAMS}/*/{results.SUMMARY}")
    existing_names = [f"{results.EXAMS}/{path.parent.name}" for path in summary_paths]
    if not uses_model and (study_directory / results.STUDY_MODEL).exists():
        existing_names.append(results.STUDY_MODEL)
    current_names = {task.entry.result_subdirectory.lower() for task in tasks}
    if stale_names := sorted(name for name in existing_names if name.lower() not in current_names):
        message = f"These results of previous runs are kept, but are in no table: {format_truncated_list(stale_names)}."
        yield Diagnostic("stale-results", "info", message)
