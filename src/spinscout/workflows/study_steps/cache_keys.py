"""Digests of everything that a study's results depend on, by which a rerun detects what is up to date.

They are computed from file contents, so copying, moving or touching a study invalidates no exam and no model.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spinscout.core import results
from spinscout.errors import InputError
from spinscout.io.results.staging import compute_cache_key, is_result_intact
from spinscout.workflows.executors.outcome import capture_outcome
from spinscout.workflows.provenance import hash_settings, hash_source_files
from spinscout.workflows.study_steps.sheet import SheetEntry

# The settings that affect maps and tables, but not the detector's input.
_MAP_SETTINGS = ("t1", "t2", "b1map", "pools", "asymmetry")


@dataclass(frozen=True)
class ExamKeys:
    """The cache keys of one row.

    Attributes:
        scans: Identifies the scans. It is equal for two rows of the same exam, or of a copy of it.
        training: Identifies the training data that the row provides.
        result: Identifies the row's result, apart from its regions and a model that the study trains.
        regions: Identifies the lesion mask and the labels that are given.
    """

    scans: str
    training: str
    result: str
    regions: str


def compute_exam_keys(entry: SheetEntry, *, hash_setting_file: Callable[[Path], str]) -> ExamKeys:
    """Return a row's cache keys. `hash_setting_file` is a memoised `hash_source_files`, because rows share files."""
    settings, region_settings = hash_settings(entry.settings, hash_setting_file)
    scans_key = compute_cache_key(hash_source_files(entry.path), entry.settings.scans)
    detector_settings = {name: value for name, value in settings.items() if name not in _MAP_SETTINGS}
    exam_name = entry.subject, entry.timepoint
    return ExamKeys(
        scans=scans_key,
        training=compute_cache_key(scans_key, exam_name, detector_settings),
        result=compute_cache_key(scans_key, exam_name, settings),
        regions=compute_cache_key(region_settings),
    )


def compute_study_key(
    sheet: Path, entries: Sequence[SheetEntry], errors: Mapping[int, str], keys: list[Any], notes: list[str]
) -> str:
    """Return the cache key of a study's tables and report. `errors` is by row index; `keys` are further inputs."""
    rows = [(list(entry.cells.items()), entry.path, errors.get(index)) for index, entry in enumerate(entries)]
    truth_digests = [capture_outcome(hash_source_files, entry.truth).value for entry in entries if entry.truth]
    return compute_cache_key(rows, keys, truth_digests, notes, sheet.absolute())


def read_intact_summary(result_directory: Path) -> dict[str, Any]:
    """Return a result's summary, or an empty dict if the result is missing, damaged or edited.

    The lesion mask may be edited, because that needs no refitting.
    """
    editable_files = [results.get_image_path(result_directory, results.LESION).name]
    try:
        summary = results.read_summary(result_directory)
    except InputError:
        return {}
    return summary if is_result_intact(result_directory, summary, editable_files) else {}
