"""The result directory of `quantify`, `dynamic` and `ph`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spinscout.anatomy.regions import compute_region_statistics
from spinscout.cest.exam import Exam
from spinscout.cest.quantification.frames import QuantitativeMaps
from spinscout.core import quantification, results
from spinscout.core.image import Image
from spinscout.core.progress import ProgressCallback, ProgressEvent
from spinscout.io.exam.reader import get_companion_choices, load_exam
from spinscout.io.exam.selection import ScanSelection
from spinscout.io.images.nifti import write_nifti
from spinscout.io.results.paths import InputRoot
from spinscout.io.results.staging import compute_sha256, stage_result
from spinscout.report.quantification import write_quantification_report
from spinscout.settings import FrameSettings
from spinscout.workflows.provenance import collect_setting_paths, record_settings

ANALYSIS_END = 0.9  # of the run time, for progress
_MIN_MEDIAN_FRACTION = 0.5  # of a label's voxels, which must have a value for the summary to give their median


@dataclass(frozen=True)
class JobResult:
    """What a job computed.

    Attributes:
        maps: The maps.
        primary_names: The maps that the console and the report's first figure show, unless they are omitted.
        summary: The job's own keys of the summary.
        tables: Tables by file name.
        images: Further images by result name.
    """

    maps: QuantitativeMaps
    primary_names: Sequence[str]
    summary: Mapping[str, Any]
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    images: Mapping[str, Image] = field(default_factory=dict)


def write_job_result(
    job: str,
    selection: ScanSelection,
    output_directory: Path,
    settings: FrameSettings,
    analyse_exam: Callable[[Exam, Path], JobResult],
    *,
    other_inputs: Sequence[Path] = (),
    progress: ProgressCallback,
) -> dict[str, Any]:
    """Load an exam, analyse it, and write the result atomically.

    Args:
        job: The job's name in the summary.
        selection: The exam's scans.
        output_directory: The result directory.
        settings: The job's settings.
        analyse_exam: Receives the exam, and the staging directory for any files of its own.
        other_inputs: The files that the job reads besides the exam's.
        progress: Receives progress events.

    Returns:
        The content of `summary.json`.
    """
    summary: dict[str, Any] = {"job": job}
    input_files = [*selection.files, *other_inputs]
    with stage_result(output_directory, summary, lambda: input_files) as directory:
        progress(ProgressEvent(0, "Reading"))
        exam = load_exam(selection, get_companion_choices(settings))
        result = analyse_exam(exam, directory)
        progress(ProgressEvent(ANALYSIS_END, "Writing"))
        maps = result.maps
        root = InputRoot.from_inputs([selection.path], [*collect_setting_paths(settings).values(), *other_inputs])
        diagnostics = [asdict(item) | {"message": root.redact(item.message)} for item in maps.diagnostics]
        region_table = _build_region_table(maps)
        primary_names = [name for name in result.primary_names if name in maps]
        scan_names = {setting: scan.name for setting, scan in selection.companions.items()}
        summary |= results.to_json_value(
            {
                "exam": root.format_path(selection.path),
                "scans": {"cest": [scan.name for scan in selection.cest], **scan_names},
                "simulated": exam.metadata.is_simulated,
                "dorsal_ras": exam.metadata.dorsal_ras,
                "mask_voxels": maps.frames.mask.data.sum(),
                **result.summary,
                "maps": {name: parameter_map.unit for name, parameter_map in maps.items()},
                "primary_maps": primary_names,
                "left_out": maps.omitted,
                "medians": _collect_medians(region_table, primary_names),
                "notes": [item["message"] for item in diagnostics],
                "diagnostics": diagnostics,
                "settings": record_settings(settings, root),
                "inputs": root.format_keys({path: compute_sha256(path) for path in input_files}),
            }
        )
        images = {results.MASK: maps.frames.mask, quantification.ANATOMY: maps.frames.anatomy, **maps, **result.images}
        tables = {results.REGIONS: region_table, **result.tables}
        for name, image in images.items():
            write_nifti(results.get_image_path(directory, name), image)
        for name, table in tables.items():
            table.to_csv(directory / name, index=False, float_format="%.6g")
        write_quantification_report(directory, summary, images, tables)
    progress(ProgressEvent(1, "Writing"))
    return summary


def _build_region_table(maps: QuantitativeMaps) -> pd.DataFrame:
    frames = maps.frames
    voxel_mm3 = frames.mask.voxel_mm3 if frames.exam.metadata.has_geometry else np.nan
    rows = []
    for region, voxels in frames.regions.items():
        for name, parameter_map in maps.items():
            if name.endswith(quantification.ERROR_SUFFIX) or parameter_map.values.ndim > 1:
                continue
            errors = maps.by_name.get(name + quantification.ERROR_SUFFIX)
            rows.append(
                {
                    "region": region,
                    "voxels": int(voxels.sum()),
                    "volume_mm3": voxels.sum() * voxel_mm3,
                    "map": name,
                    "unit": parameter_map.unit,
                    **asdict(compute_region_statistics(parameter_map.values[voxels])),
                    "median_se": compute_region_statistics(errors.values[voxels]).median if errors else np.nan,
                }
            )
    return pd.DataFrame(rows, columns=list(quantification.REGION_COLUMNS))


def _collect_medians(table: pd.DataFrame, names: Sequence[str]) -> dict[str, dict[str, float]]:
    """Return the medians by region and map: of the labels, or of the mask if there is none."""
    has_labels = table["region"].nunique() > 1
    rows = table[table["map"].isin(names) & ((table["region"] != results.MASK) == has_labels)]
    if has_labels:
        rows = rows[rows["n"] >= _MIN_MEDIAN_FRACTION * rows["voxels"]]
    return {
        str(region): dict(zip(group["map"], group["median"], strict=True))
        for region, group in rows.groupby("region", sort=False)
    }
