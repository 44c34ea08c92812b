"""The checks that keep a rerun from replacing a study's results by worse ones."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from spinscout.core import results
from spinscout.errors import InputError
from spinscout.io.exam.sources import list_source_files
from spinscout.io.text import format_truncated_list
from spinscout.workflows.executors.outcome import capture_outcome
from spinscout.workflows.study_steps.sheet import SheetEntry


def list_finished_entries(entries: Sequence[SheetEntry], study_directory: Path) -> dict[int, SheetEntry]:
    """Return the valid rows that have a result in the study's present tables, by row index."""
    summary = capture_outcome(results.read_summary, study_directory).value or {}
    rows = summary.get("rows", ()) if summary.get("job") == "study" else ()
    directories = {row[results.DIRECTORY_COLUMN] for row in rows if row[results.STATUS] == results.OK}
    return {
        index: entry
        for index, entry in enumerate(entries)
        if not entry.error and entry.result_subdirectory in directories
    }


def check_inputs_reachable(finished_entries: Mapping[int, SheetEntry], errors: Mapping[int, str], sheet: Path) -> None:
    """Raise an InputError if the files of a finished row cannot be read, as when a drive is not mounted.

    Args:
        finished_entries: From `list_finished_entries`.
        errors: The rows whose inputs could not be hashed, by row index.
        sheet: The file that the error names.
    """
    unreachable = {
        entry.label: errors.get(index, f"{entry.path}: it contains no scan.")
        for index, entry in finished_entries.items()
        if index in errors or not capture_outcome(list_source_files, entry.path).value
    }
    if unreachable:
        labels = format_truncated_list(list(unreachable))
        raise InputError(
            f"the inputs of {len(unreachable)} finished row(s) cannot be read ({labels}), "
            f"so the previous results are unchanged. {next(iter(unreachable.values())).removesuffix('.')}",
            "Reconnect the data, or correct or remove these rows",
            sheet,
        )


def check_any_row_succeeded(
    finished_entries: Mapping[int, SheetEntry], errors: Mapping[int, str], row_count: int, sheet: Path
) -> None:
    """Raise an InputError if every row failed in a study whose tables have results."""
    if finished_entries and len(errors) == row_count:
        first_error = errors[min(finished_entries)].removesuffix(".")
        cause = f"every row failed, so the previous tables are unchanged. {first_error}"
        raise InputError(cause, "Correct this, and run again", sheet)
