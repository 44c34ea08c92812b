"""Updating the regions, tables and report of an exam's result, without refitting and without importing torch."""

import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from spinscout.core import exam_result, results
from spinscout.core.exam_result import LesionSource
from spinscout.errors import InputError
from spinscout.io.exam.selection import ScanSelection
from spinscout.io.images.nifti import write_nifti
from spinscout.io.results.exam_result import is_lesion_modified, open_result_grid, read_exam_result
from spinscout.io.results.staging import compute_sha256, get_result_notes, is_result_intact, stage_files, stage_result
from spinscout.report.exam import write_report
from spinscout.settings import CestSettings
from spinscout.workflows.exam_steps.region_inputs import RegionInputs, read_region_inputs
from spinscout.workflows.exam_steps.regions import (
    RegionTables,
    analyse_regions,
    read_region_tables,
    write_region_tables,
)

_LESION_FILE = results.get_image_path(Path(), results.LESION).name
_REWRITTEN_FILES = (_LESION_FILE, results.REGIONS, results.REGION_SPECTRA, results.REPORT, results.OVERLAY)


def _list_rewritten_files(summary: dict[str, Any]) -> list[str]:
    return [name for name in summary["files"] if name in _REWRITTEN_FILES or name.startswith(f"{results.FIGURES}/")]


def can_update_result(directory: Path, summary: dict[str, Any]) -> bool:
    """Return whether the files of a result that an update keeps are as they were written."""
    return is_result_intact(directory, summary, _list_rewritten_files(summary))


def update_exam_result(
    directory: Path,
    output_directory: Path,
    inputs: RegionInputs,
    *,
    extra_summary: Mapping[str, Any] | None = None,
    keep_labels: bool = False,
) -> dict[str, Any]:
    """Write a result again with other regions.

    Args:
        directory: The result, for which `can_update_result` must be true.
        output_directory: The same directory, or another one.
        inputs: The lesion and the labels.
        extra_summary: Further keys for the summary.
        keep_labels: Whether the rows of the previous labels are copied.

    Returns:
        The content of `summary.json`.
    """
    stored = read_exam_result(directory)
    kept_files = set(stored.summary["files"]) - set(_list_rewritten_files(stored.summary))
    summary = {key: value for key, value in stored.summary.items() if key != "regions_key"}
    summary |= {"notes": get_result_notes(summary), **(extra_summary or {})}
    summary["inputs"] = summary["inputs"] | {file.name: compute_sha256(file) for file in inputs.files}
    summary["settings"] = summary["settings"] | {
        name: value for name, value in inputs.file_names.items() if name == "lesion" or not keep_labels
    }
    with stage_result(
        output_directory, summary, lambda: inputs.list_protected_files(output_directory)
    ) as staging_directory:
        result, tables = analyse_regions(replace(stored, summary=summary), inputs)
        if keep_labels:
            tables = _restore_labels(tables, read_region_tables(directory))
            volumes = summary["volumes_mm3"]
            result.summary["volumes_mm3"] |= {name: volumes[name] for name in _select_labels(volumes)}
        for name in kept_files:
            shutil.copyfile(directory / name, staging_directory / name)
        if results.LESION in result.images:
            write_nifti(staging_directory / _LESION_FILE, result.images[results.LESION])
        write_region_tables(staging_directory, tables)
        write_report(staging_directory, result, tables.maps, tables.spectra)
        summary.clear()
        summary |= result.summary
    return summary


def _select_labels(region_names: Iterable[str]) -> list[str]:
    return [name for name in region_names if name not in exam_result.RESERVED_REGIONS]


def _restore_labels(tables: RegionTables, previous: RegionTables) -> RegionTables:
    def insert_labels(table: pd.DataFrame, previous_table: pd.DataFrame) -> pd.DataFrame:
        label_rows = previous_table[~previous_table["region"].isin(exam_result.RESERVED_REGIONS)]
        if label_rows.empty:
            return table
        is_mask = table["region"] == exam_result.MASK
        return pd.concat([table[is_mask], label_rows, table[~is_mask]], ignore_index=True)[table.columns]

    return RegionTables(insert_labels(tables.maps, previous.maps), insert_labels(tables.spectra, previous.spectra))


def correct_exam_result(directory: Path, output_directory: Path, settings: CestSettings) -> dict[str, Any]:
    """Apply the lesion and the labels of `settings` to a result, without its scans. What is not given is kept.

    A lesion is also saved as corrected-lesion.nii.gz, which no run replaces and which a study reads.
    """
    summary = results.read_summary(directory)
    if not can_update_result(directory, summary):
        cause = "some of its images are missing or were changed, or it has no checksums"
        raise InputError(cause, "Give the exam instead of its result", directory)
    selection = ScanSelection(directory, [open_result_grid(directory, summary)])
    is_given = exam_result.get_lesion_source(summary) in (LesionSource.EDITED, LesionSource.SUPPLIED)
    if not settings.lesion and (is_given or is_lesion_modified(directory, summary)):
        settings = replace(settings, lesion=str(directory / _LESION_FILE))
    inputs = read_region_inputs(selection, settings)
    updated = update_exam_result(directory, output_directory, inputs, keep_labels=not settings.labels)
    copy_path = results.get_image_path(output_directory, results.CORRECTED_LESION)
    if inputs.lesion and copy_path.resolve() not in [file.resolve() for file in inputs.files]:
        with stage_files(copy_path, []) as staged_path:
            shutil.copyfile(output_directory / _LESION_FILE, staged_path)
    return updated
