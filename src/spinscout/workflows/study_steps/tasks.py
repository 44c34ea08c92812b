"""The functions that a study runs on its workers. Each imports torch only after its exam has been opened."""

import pickle
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spinscout.core import results
from spinscout.core.progress import ProgressCallback, ignore_progress
from spinscout.errors import InputError
from spinscout.io.exam.selection import ScanSelection, open_scan_selection
from spinscout.io.results.staging import check_output_directory, check_output_files, stage_result
from spinscout.io.results.staging_directory import convert_write_errors
from spinscout.settings import StudySettings
from spinscout.workflows.study_steps.cache_keys import ExamKeys, read_intact_summary
from spinscout.workflows.study_steps.sheet import SheetEntry

if TYPE_CHECKING:
    from spinscout.workflows.exam_steps.preprocessing import PreprocessedExam


class Scoring(StrEnum):
    """How an exam relates to the training data of its detector. The values are stored in the column `scoring`."""

    NONE = ""
    NEW_ANIMAL = "new animal"
    HELD_OUT = "held-out"
    SAME_ANIMAL = "same animal"
    IN_SAMPLE = "in-sample"
    OWN_REGION = "own region"
    GIVEN_MODEL = "given model"


@dataclass(frozen=True, kw_only=True)
class ExamTask:
    """Everything that a worker needs to process one row.

    Attributes:
        entry: The row of the sheet.
        keys: The cache keys of its inputs.
        study_directory: The study's result directory.
        cache_path: Where a preprocessed training exam is pickled until the model exists. It is inside the run's private
            cache directory, so no pickle from another source is ever loaded.
        result_key: The cache key of the result, including the model.
        model_path: The model that scores the exam, if any.
        scoring: How the exam relates to the whole model.
        training_index: The index of this animal among the model's training exams, if it is one of them.
    """

    entry: SheetEntry
    keys: ExamKeys
    study_directory: Path
    cache_path: Path
    result_key: str
    model_path: str | None
    scoring: Scoring
    training_index: int | None = None

    @property
    def result_directory(self) -> Path:
        """The directory of the exam's result."""
        return self.study_directory / self.entry.result_subdirectory


def find_settings_error(settings: StudySettings) -> InputError | None:
    """Return the error that `settings` would cause for every exam, if any."""
    from spinscout.compute.device import select_device
    from spinscout.lesions.model import read_model
    from spinscout.workflows.exam_steps.preprocessing import resolve_pools

    try:
        select_device(settings.device)
        resolve_pools(settings.pools, None)
        if settings.model:
            read_model(Path(settings.model))
    except InputError as error:
        return error
    return None


def preprocess_training_exam(task: ExamTask) -> None:
    """Preprocess an exam, and pickle it atomically to `task.cache_path`."""
    selection = _open_exam(task)

    from spinscout.workflows.exam_steps.preprocessing import preprocess_exam

    exam = preprocess_exam(selection, task.entry.settings)
    partial_path = task.cache_path.with_suffix(".part")
    with convert_write_errors(task.study_directory):
        with partial_path.open("wb") as file:
            pickle.dump(exam, file, pickle.HIGHEST_PROTOCOL)
        partial_path.replace(task.cache_path)


class _TrainingGroup:
    """Exams with a common protocol, at most one per animal, so that each fold holds out whole animals."""

    def __init__(self) -> None:
        from spinscout.lesions.training import TrainingSet

        self.training_set = TrainingSet()
        self.tasks: list[ExamTask] = []
        self.errors: dict[str, str] = {}  # why exams were rejected, by training key

    def try_add(self, task: ExamTask, exam: "PreprocessedExam") -> bool:
        """Add an exam unless its animal is present or its protocol differs, and return whether it was added."""
        if any(
            task.entry.subject == member.entry.subject or task.keys.scans == member.keys.scans for member in self.tasks
        ):
            return False
        try:
            self.training_set = self.training_set.with_exam(task.entry.label, exam.spectra)
        except InputError as error:
            self.errors[task.keys.training] = str(error)
            return False
        self.tasks.append(task)
        return True


def train_study_model(
    candidates: list[ExamTask],
    *,
    settings: StudySettings,
    settings_key: str,
    progress: ProgressCallback = ignore_progress,
) -> None:
    """Train on the largest compatible group of the preprocessed `candidates`, and write the model with its summary."""
    from spinscout.lesions.model import write_model
    from spinscout.lesions.training import fit_training_set, summarise_training

    group = _select_training_group(candidates)
    summary: dict[str, Any] = {
        "job": "train",
        "key": settings_key,
        "candidates": [task.keys.training for task in candidates],
        "trained": [task.keys.training for task in group.tasks],
        "refused": group.errors,
    }
    model_path = candidates[0].study_directory / results.STUDY_MODEL
    with stage_result(model_path.parent, summary, list) as staging_directory:
        model = fit_training_set(
            group.training_set,
            detector=settings.detector,
            preset=settings.preset,
            epochs=settings.epochs,
            device=settings.device,
            seed=settings.seed,
            progress=progress,
        )
        write_model(staging_directory / model_path.name, model)
        summary["training"] = summarise_training(model)


def process_exam(task: ExamTask) -> None:
    """Compute and write an exam's result, or update its regions if nothing else has changed."""
    if task.entry.truth:  # a lesion mask that was corrected in place would be compared with itself
        check_output_files([results.get_image_path(task.result_directory, results.LESION)], [task.entry.truth])
    regions_summary = {"regions_key": task.keys.regions}
    if read_intact_summary(task.result_directory).get("study", {}).get("key") == task.result_key:
        from spinscout.workflows.exam_steps.region_inputs import read_region_inputs
        from spinscout.workflows.exam_steps.update import update_exam_result

        inputs = read_region_inputs(_open_exam(task), task.entry.settings)
        update_exam_result(task.result_directory, task.result_directory, inputs, extra_summary=regions_summary)
        return
    exam = _load_cached_exam(task) if task.cache_path.exists() else _open_exam(task)

    from spinscout.lesions.model import read_model
    from spinscout.workflows.exam_steps.result import write_exam_result

    model = read_model(Path(task.model_path)) if task.model_path else None
    scoring = task.scoring
    if model and task.training_index is not None:
        try:
            model = replace(model, detector=model.detector.unseen_by(task.training_index))
        except ValueError:
            pass  # no fold excludes this animal, so the whole model scores it
        else:
            scoring = Scoring.HELD_OUT
    summary: dict[str, Any] = {"title": task.entry.label, "study": {"key": task.result_key, "scoring": scoring.value}}
    settings = replace(task.entry.settings, model=task.model_path)
    write_exam_result(exam, task.result_directory, model, settings, extra_summary=summary | regions_summary)


def _open_exam(task: ExamTask) -> ScanSelection:
    entry = task.entry
    selection = open_scan_selection([entry.path], entry.settings, entry.settings.scans)
    check_output_directory(task.result_directory, [entry.path, *selection.files])
    return selection


def _load_cached_exam(task: ExamTask) -> "PreprocessedExam":
    with task.cache_path.open("rb") as file:
        exam: PreprocessedExam = pickle.load(file)
    return exam


def _select_training_group(candidates: list[ExamTask]) -> _TrainingGroup:
    """Put each exam into the first group that accepts it, and return the largest group."""
    groups = [_TrainingGroup()]  # the last group is always empty
    for task in candidates:
        exam = _load_cached_exam(task)
        if any(group.try_add(task, exam) for group in groups) and groups[-1].tasks:
            groups.append(_TrainingGroup())
    largest_group = max(groups, key=lambda group: len(group.tasks))
    if not largest_group.tasks:
        first_error = next(iter(largest_group.errors.values()))
        raise InputError(first_error.rstrip("."), "No training exam can be used")
    # Offer the other exams to the complete group, so that their errors refer to the final training set.
    largest_group.errors.clear()
    for task in [task for task in candidates if task not in largest_group.tasks]:
        largest_group.try_add(task, _load_cached_exam(task))
    return largest_group
