"""Planning a study's tasks, and running those whose results are out of date."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from spinscout.core import results
from spinscout.core.progress import ProgressCallback, ProgressEvent, scale_progress
from spinscout.io.results.exam_result import is_lesion_modified
from spinscout.io.results.staging import compute_cache_key
from spinscout.settings import StudySettings
from spinscout.workflows.executors.outcome import Executor, capture_outcome
from spinscout.workflows.provenance import hash_source_files
from spinscout.workflows.study_steps.cache_keys import compute_exam_keys, read_intact_summary
from spinscout.workflows.study_steps.model import StudyModel, load_or_train_model
from spinscout.workflows.study_steps.sheet import SheetEntry
from spinscout.workflows.study_steps.tasks import ExamTask, Scoring, find_settings_error, process_exam

_HASH_THREAD_COUNT = 4  # hashing is I/O-bound
# Approximate training times, in multiples of the time per exam. They only apportion the progress bar.
_MAMBA_TRAINING_COST = 120
_OTHER_TRAINING_COST = 5


@dataclass(frozen=True)
class StudyPlan:
    """The `tasks` of the usable rows and the `errors` of the others, both by row index."""

    tasks: dict[int, ExamTask]
    errors: dict[int, str]


@dataclass(frozen=True)
class StudyRun:
    """The state of a study after its tasks have run.

    Attributes:
        tasks: The planned tasks with their model assigned, by row index.
        errors: The error messages of the failed rows, by row index.
        model: The model of the training rows, if there is one.
        processed_count: The number of exams that this run processed successfully.
    """

    tasks: dict[int, ExamTask]
    errors: dict[int, str]
    model: StudyModel | None
    processed_count: int


def plan_tasks(entries: Sequence[SheetEntry], study_directory: Path, cache_directory: Path) -> StudyPlan:
    """Hash each row's inputs and create its task. Preprocessed training exams will be cached in `cache_directory`."""
    errors = {index: entry.error for index, entry in enumerate(entries) if entry.error}
    valid_entries = {index: entry for index, entry in enumerate(entries) if not entry.error}
    compute_keys = partial(compute_exam_keys, hash_setting_file=cache(hash_source_files))
    with ThreadPoolExecutor(_HASH_THREAD_COUNT) as threads:
        outcomes = list(threads.map(partial(capture_outcome, compute_keys), valid_entries.values()))
    tasks = {}
    for (index, entry), outcome in zip(valid_entries.items(), outcomes, strict=True):
        if outcome.value is None:
            errors[index] = outcome.error
            continue
        scoring = _get_initial_scoring(entry)
        tasks[index] = ExamTask(
            entry=entry,
            keys=outcome.value,
            study_directory=study_directory,
            cache_path=cache_directory / str(index),
            result_key=compute_cache_key(outcome.value.result, scoring),
            model_path=entry.settings.model,
            scoring=scoring,
        )
    return StudyPlan(tasks, errors)


def run_tasks(plan: StudyPlan, settings: StudySettings, executor: Executor, progress: ProgressCallback) -> StudyRun:
    """Train the study's model if necessary, and process the exams whose results are out of date.

    Raises:
        InputError: The settings are invalid for every exam, or a result cannot be written.
    """
    check_settings = cache(lambda: _check_settings_on_worker(settings, executor))
    tasks = plan.tasks
    errors = plan.errors
    model = None
    training_tasks = {index: task for index, task in tasks.items() if task.entry.is_training}
    training_cost = _MAMBA_TRAINING_COST if settings.detector == "mamba" else _OTHER_TRAINING_COST
    training_fraction = training_cost / (_MAMBA_TRAINING_COST + len(tasks))
    if training_tasks and not (settings.model or settings.healthy):
        model, training_errors = load_or_train_model(
            training_tasks,
            settings,
            executor,
            check_settings=check_settings,
            progress=scale_progress(progress, 0, training_fraction),
        )
        errors = errors | training_errors
    if model:
        tasks = {index: model.assign_to(task) for index, task in tasks.items()}

    usable_tasks = {index: task for index, task in tasks.items() if index not in errors}
    outdated_tasks = {index: task for index, task in usable_tasks.items() if not _is_up_to_date(task)}
    if outdated_tasks and len(outdated_tasks) == len(usable_tasks):  # an up-to-date result proves the settings valid
        check_settings()
    start_fraction = training_fraction if model and model.is_new else 0
    exam_errors = _process_exams(outdated_tasks, executor, scale_progress(progress, start_fraction, 1))
    return StudyRun(tasks, errors | exam_errors, model, len(outdated_tasks) - len(exam_errors))


def _get_initial_scoring(entry: SheetEntry) -> Scoring:
    if entry.settings.healthy:
        return Scoring.OWN_REGION
    if entry.settings.model:
        # A given model may have been trained on the rows that are marked `train`.
        return Scoring.IN_SAMPLE if entry.is_training else Scoring.GIVEN_MODEL
    return Scoring.NONE


def _check_settings_on_worker(settings: StudySettings, executor: Executor) -> None:
    for _, outcome in executor.run(find_settings_error, [settings]):
        if outcome.value:
            raise outcome.value


def _is_up_to_date(task: ExamTask) -> bool:
    summary = read_intact_summary(task.result_directory)
    keys = summary.get("study", {}).get("key"), summary.get("regions_key")
    return keys == (task.result_key, task.keys.regions) and not is_lesion_modified(task.result_directory, summary)


def _process_exams(tasks: dict[int, ExamTask], executor: Executor, progress: ProgressCallback) -> dict[int, str]:
    """Run `tasks`, and return the error messages by row index."""
    if not tasks:
        return {}
    row_indices = list(tasks)
    # With this parent in place, a killed worker leaves its staging directory inside the study.
    (tasks[row_indices[0]].study_directory / results.EXAMS).mkdir(parents=True, exist_ok=True)
    errors = {}
    for completed_count, (item_index, outcome) in enumerate(executor.run(process_exam, tasks.values()), 1):
        outcome.raise_output_error()
        row_index = row_indices[item_index]
        step = f"{completed_count} of {len(tasks)}: {tasks[row_index].entry.label}"
        if outcome.error:
            errors[row_index] = outcome.error
            step += " failed"
        progress(ProgressEvent(completed_count / len(tasks), step))
    return errors
