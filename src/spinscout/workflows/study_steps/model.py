"""The model of a study's training rows, which is reused if it is up to date and trained otherwise."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spinscout.core import results
from spinscout.core.progress import ProgressCallback, ProgressEvent, scale_progress
from spinscout.errors import InputError
from spinscout.io.bruker.study import get_natural_sort_key
from spinscout.io.results.staging import compute_cache_key
from spinscout.settings import StudySettings
from spinscout.workflows.executors.outcome import Executor, capture_outcome
from spinscout.workflows.study_steps.cache_keys import read_intact_summary
from spinscout.workflows.study_steps.tasks import ExamTask, Scoring, preprocess_training_exam, train_study_model

_PREPROCESSING_PROGRESS_FRACTION = 0.1  # the training takes the rest


@dataclass(frozen=True)
class StudyModel:
    """A model in a study's directory.

    Attributes:
        checksums: The SHA-256 of its files, by name.
        training_record: The JSON summary of its training.
        training_tasks: The tasks of the exams that it was trained on, in the model's order.
        is_new: Whether this run trained it.
    """

    checksums: dict[str, str]
    training_record: dict[str, Any]
    training_tasks: list[ExamTask]
    is_new: bool

    def assign_to(self, task: ExamTask) -> ExamTask:
        """Return `task` set to be scored by this model or, for a training animal, by the fold that excludes it."""
        scans_keys = [training_task.keys.scans for training_task in self.training_tasks]
        subjects = [training_task.entry.subject for training_task in self.training_tasks]
        training_index = None
        scoring = Scoring.NEW_ANIMAL
        if task.keys.scans in scans_keys:
            training_index = scans_keys.index(task.keys.scans)
            scoring = Scoring.IN_SAMPLE
        elif task.entry.subject in subjects:
            training_index = subjects.index(task.entry.subject)
            scoring = Scoring.SAME_ANIMAL
        return replace(
            task,
            result_key=compute_cache_key(task.result_key, self.checksums, training_index),
            model_path=str(task.study_directory / results.STUDY_MODEL),
            scoring=scoring,
            training_index=training_index,
        )


def load_or_train_model(
    tasks: dict[int, ExamTask],
    settings: StudySettings,
    executor: Executor,
    *,
    check_settings: Callable[[], None],
    progress: ProgressCallback,
) -> tuple[StudyModel | None, dict[int, str]]:
    """Reuse the study's model if its settings and usable training rows are unchanged, and train it otherwise.

    Args:
        tasks: The tasks of the training rows, by row index.
        settings: The study's settings.
        executor: Preprocesses the exams, and trains if it is remote.
        check_settings: Called before the first long computation with new settings.
        progress: Receives the progress events.

    Returns:
        The model, or None if all rows failed; and the error messages by row index.
    """
    # The model must not depend on the order of the sheet.
    rows = sorted(tasks, key=lambda row: (get_natural_sort_key(tasks[row].entry.label), tasks[row].keys.training))
    training_keys = {row: tasks[row].keys.training for row in rows}
    model_directory = (tasks[rows[0]].study_directory / results.STUDY_MODEL).parent
    settings_key = compute_cache_key(settings.detector, settings.preset, settings.epochs, settings.seed)
    summary = read_intact_summary(model_directory)
    previous_keys = summary["candidates"] if summary.get("key") == settings_key else []
    if not previous_keys:
        check_settings()

    def preprocess_rows(selected_rows: list[int]) -> dict[int, str]:
        row_errors = {}
        outcomes = executor.run(preprocess_training_exam, [tasks[row] for row in selected_rows])
        for completed_count, (item_index, outcome) in enumerate(outcomes, 1):
            outcome.raise_output_error()
            row = selected_rows[item_index]
            fraction = _PREPROCESSING_PROGRESS_FRACTION * completed_count / len(rows)
            progress(ProgressEvent(fraction, f"Preprocessed {tasks[row].entry.label}"))
            if outcome.error:
                row_errors[row] = outcome.error
        return row_errors

    # Rows that are new or failed previously come first: if they all fail, the model is up to date.
    errors = preprocess_rows([row for row in rows if training_keys[row] not in previous_keys])
    is_outdated = [training_keys[row] for row in rows if row not in errors] != previous_keys
    if is_outdated:
        errors |= preprocess_rows([row for row in rows if training_keys[row] in previous_keys])
    candidates = [tasks[row] for row in rows if row not in errors]
    if not candidates:
        return None, errors
    if is_outdated:
        if training_error := _run_training(candidates, settings, settings_key, executor, progress):
            if summary:  # without a model, every exam's result would be replaced by one without a lesion
                cause = f"training failed, so the previous results are unchanged. {training_error.removesuffix('.')}"
                raise InputError(cause, "Correct this, and run again", model_directory)
            return None, dict.fromkeys(rows, f"Training failed. {training_error}") | errors
        summary = read_intact_summary(model_directory)

    errors |= {row: summary["refused"][key] for row, key in training_keys.items() if key in summary["refused"]}
    tasks_by_key = {key: tasks[row] for row, key in training_keys.items()}
    training_tasks = [tasks_by_key[key] for key in summary["trained"]]
    return StudyModel(summary["sha256"], summary["training"], training_tasks, is_new=is_outdated), errors


def _run_training(
    candidates: list[ExamTask],
    settings: StudySettings,
    settings_key: str,
    executor: Executor,
    progress: ProgressCallback,
) -> str:
    """Train the model, and return the error message, which is empty on success."""
    train = partial(train_study_model, settings=settings, settings_key=settings_key)
    progress(ProgressEvent(_PREPROCESSING_PROGRESS_FRACTION, "Training"))
    if executor.is_remote:
        ((_, outcome),) = executor.run(train, [candidates])
    else:  # in this process, the training can use all cores and report its progress
        training_progress = scale_progress(progress, _PREPROCESSING_PROGRESS_FRACTION, 1)
        outcome = capture_outcome(partial(train, progress=training_progress), candidates)
    outcome.raise_output_error()
    return outcome.error
