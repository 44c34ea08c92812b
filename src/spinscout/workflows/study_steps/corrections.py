"""Lesions that were corrected inside a study's results, in Slicer or in another program."""

import shutil
from dataclasses import replace
from pathlib import Path

from spinscout.core import results
from spinscout.io.images.nifti import open_nifti
from spinscout.io.results.exam_result import is_lesion_modified
from spinscout.io.results.staging import stage_files
from spinscout.workflows.executors.outcome import capture_outcome
from spinscout.workflows.study_steps.sheet import SheetEntry


def assign_corrected_lesion(entry: SheetEntry, study_directory: Path) -> SheetEntry:
    """Return a row without a `lesion` with the corrected lesion in its result directory, if there is one.

    An edited lesion.nii.gz is first copied to corrected-lesion.nii.gz, so that it outlasts a recomputation of the row.
    """
    if entry.error or entry.settings.lesion:
        return entry
    directory = study_directory / entry.result_subdirectory
    lesion_path = results.get_image_path(directory, results.LESION)
    corrected_path = results.get_image_path(directory, results.CORRECTED_LESION)
    summary = capture_outcome(results.read_summary, directory).value
    if summary and is_lesion_modified(directory, summary) and _is_readable(lesion_path):
        with stage_files(corrected_path, []) as staged_path:
            shutil.copyfile(lesion_path, staged_path)
    if not corrected_path.is_file():
        return entry
    return replace(entry, settings=replace(entry.settings, lesion=str(corrected_path)))


def _is_readable(path: Path) -> bool:
    """Distinguish an edited image from a damaged one."""
    return not capture_outcome(lambda file: open_nifti(file).load(), path).error
