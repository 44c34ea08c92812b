"""The `study` workflow: from a sheet of exams to a model, each exam's result, the tables and the report."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spinscout.core import results
from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress, scale_progress
from spinscout.errors import InputError
from spinscout.io.results.paths import InputRoot
from spinscout.io.results.staging import check_output_directory, stage_result
from spinscout.lesions.options import check_healthy_reference, check_training_options
from spinscout.settings import StudySettings, get_option_name, split_file_list
from spinscout.workflows.executors.local import create_executor
from spinscout.workflows.executors.outcome import capture_outcome
from spinscout.workflows.provenance import collect_setting_paths, record_settings
from spinscout.workflows.study_steps.cache_keys import compute_study_key, read_intact_summary
from spinscout.workflows.study_steps.corrections import assign_corrected_lesion
from spinscout.workflows.study_steps.diagnostics import diagnose_study
from spinscout.workflows.study_steps.execution import plan_tasks, run_tasks
from spinscout.workflows.study_steps.extra_columns import add_extra_cells
from spinscout.workflows.study_steps.previous_run import (
    check_any_row_succeeded,
    check_inputs_reachable,
    list_finished_entries,
)
from spinscout.workflows.study_steps.sheet import SheetEntry, check_tracked_timepoint, read_study_sheet

_EXAMS_PROGRESS_FRACTION = 0.95  # the tables and the report take the rest
_OWNER_ONLY_MODE = 0o700  # of the directory from which pickles are loaded
_REPORT_STEP = "Writing the tables and the report"
_ITEM_PATTERNS = (f"{results.EXAMS}/*", str(Path(results.STUDY_MODEL).parent))


def study(
    sheet: str | Path,
    output: str | Path,
    settings: StudySettings | None = None,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Process every row of a sheet, reusing the results in `output` that are up to date.

    Args:
        sheet: A CSV, TSV or xlsx file with one row per exam.
        output: The study's result directory.
        settings: The settings for all exams. If None, the defaults are used.
        progress: Receives the progress events.

    Returns:
        The JSON summary. `rows` contains the rows of results.csv, and `failed` counts the rows that failed.

    Raises:
        InputError: The sheet, the settings or the output cannot be used, or the inputs of a finished row are
            unreachable. Any other error in one exam only fails its row.
    """
    settings = settings or StudySettings()
    sheet = Path(sheet)
    output = Path(output).absolute()
    check_healthy_reference(settings.model or None, settings.healthy or None)
    check_training_options(settings.detector, settings.preset, settings.epochs)
    inputs = [sheet, *_list_shared_files(settings)]
    study_sheet = read_study_sheet(sheet, settings)
    entries = study_sheet.entries
    check_tracked_timepoint(settings.track, entries)
    exam_directories = [entry.path for entry in entries if capture_outcome(Path.is_dir, entry.path).value]
    check_output_directory(output, [*inputs, *exam_directories])

    summary: dict[str, Any] = {"job": "study"}
    with stage_result(output, summary, lambda: inputs, _ITEM_PATTERNS) as staging_directory:
        cache_directory = staging_directory / "preprocessed"
        cache_directory.mkdir(mode=_OWNER_ONLY_MODE)
        progress(ProgressEvent(0, "Checking the inputs"))
        entries = [assign_corrected_lesion(entry, output) for entry in entries]
        plan = plan_tasks(entries, output, cache_directory)
        finished_entries = list_finished_entries(entries, output)
        check_inputs_reachable(finished_entries, plan.errors, sheet)
        with create_executor(settings, progress) as executor:
            run = run_tasks(plan, settings, executor, scale_progress(progress, 0, _EXAMS_PROGRESS_FRACTION))
        shutil.rmtree(cache_directory)
        check_any_row_succeeded(finished_entries, run.errors, len(entries), sheet)

        progress(ProgressEvent(_EXAMS_PROGRESS_FRACTION, _REPORT_STEP))
        run_diagnostics = diagnose_study(
            entries, run, output, has_given_model=bool(settings.model), has_healthy_region=bool(settings.healthy)
        )
        notes = [diagnostic.message for diagnostic in (*study_sheet.diagnostics, *run_diagnostics)]
        exam_keys = [(task.result_key, task.keys.regions) for task in run.tasks.values()]
        key = compute_study_key(sheet, entries, run.errors, [exam_keys, settings.track], notes)
        if not run.processed_count and (previous_summary := read_intact_summary(output)).get("key") == key:
            summary |= previous_summary
            for name in previous_summary["sha256"]:
                (staging_directory / name).parent.mkdir(exist_ok=True)
                shutil.copy2(output / name, staging_directory / name)
        else:
            # Importing its libraries takes longer than an unchanged rerun.
            from spinscout.workflows.study_steps.tables import write_tables_and_report

            root = _find_input_root(sheet, entries, output)
            summary |= {
                "sheet": sheet.name,
                "key": key,
                "notes": [root.redact(note) for note in notes],
                "settings": results.to_json_value(record_settings(settings, root)),
                "training": run.model.training_record if run.model else None,
            }
            summary |= write_tables_and_report(staging_directory, output, entries, run.errors, summary, root)
        summary |= {"processed": run.processed_count, "trained": bool(run.model and run.model.is_new)}
    progress(ProgressEvent(1, _REPORT_STEP))
    # The summary's file omits the sheet's other columns, which may identify a subject.
    return summary | {"rows": add_extra_cells(summary["rows"], entries)}


def _find_input_root(sheet: Path, entries: Sequence[SheetEntry], output: Path) -> InputRoot:
    exam_paths = [entry.path for entry in entries if entry.cells["path"]]
    truth_paths = [entry.truth for entry in entries if entry.truth]
    setting_paths = {path for entry in entries for path in collect_setting_paths(entry.settings).values()}
    return InputRoot.from_inputs(exam_paths, [sheet, output, *truth_paths, *setting_paths])


def _list_shared_files(settings: StudySettings) -> list[Path]:
    """Return the files that every exam reads, which must exist."""
    paths = {Path(text): name for name in ("model", "offsets") for text in split_file_list(getattr(settings, name))}
    for path, name in paths.items():
        if not path.is_file():
            raise InputError("there is no such file", f"Check {get_option_name(name)}", path)
    return list(paths)
