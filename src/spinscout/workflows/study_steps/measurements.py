"""What one exam's result contributes to the tables and the statistics of its study."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spinscout.anomaly import metrics
from spinscout.cest.companions import resample_mask
from spinscout.core import exam_result, results
from spinscout.core.exam_result import ExamResult, LesionSource
from spinscout.core.image import BoolArray, FloatArray
from spinscout.io.exam.selection import open_single_scan
from spinscout.io.results.exam_result import open_result_grid, read_exam_result
from spinscout.io.results.staging import get_result_notes
from spinscout.report.map_styles import is_reported_map
from spinscout.report.study.statistics import Cohort, Measure
from spinscout.settings import ReadSettings
from spinscout.workflows.evaluate import read_scores_and_truth
from spinscout.workflows.exam_steps.region_inputs import apply_registration, load_lesion
from spinscout.workflows.exam_steps.regions import iterate_map_rows, read_map_table, select_with_contralateral
from spinscout.workflows.study_steps.sheet import SheetEntry
from spinscout.workflows.study_steps.tasks import Scoring

TableRow = dict[str, Any]

LESION_COLUMNS = ("lesion_mm3", "lesion_voxels")
MISMATCH_REGIONS = {"low_adc_mm3": exam_result.LOW_ADC, "mismatch_mm3": exam_result.LESION_WITHOUT_LOW_ADC}
QUALITY_COLUMNS = ("snr", "drift", "motion_voxels", "b0_span_ppm", "fit_residual", "failed_share")
_OWN_LESION_REGIONS = (
    exam_result.LESION,
    exam_result.CONTRALATERAL,
    exam_result.LESION_WITHOUT_LOW_ADC,
    exam_result.LOW_ADC_WITHOUT_LESION,
)
_B1_DECIMALS = 2  # saturation powers that agree to 0.01 uT are pooled


@dataclass(frozen=True)
class ExamMeasurements:
    """The numbers of one exam.

    Attributes:
        summary: Its summary.
        cells: Its cells of results.csv, by column.
        region_rows: Its rows of regions.csv, with those of its true lesion.
        roc_curve: Its ROC curve, if it has a ground truth and is not in-sample.
    """

    summary: dict[str, Any]
    cells: TableRow
    region_rows: list[TableRow]
    roc_curve: FloatArray | None

    @property
    def is_in_sample(self) -> bool:
        """Whether the detector was trained on this exam, so that its scores do not generalise to other animals."""
        return bool(self.cells["scoring"] == Scoring.IN_SAMPLE)

    @property
    def has_valid_lesion(self) -> bool:
        """Whether the exam has a lesion image, which may be empty, that does not come from in-sample scores."""
        source = self.cells["lesion_source"]
        return source is not None and not (self.is_in_sample and source == LesionSource.DETECTED)

    def collect_values(self, further_rows: Iterable[TableRow]) -> dict[Measure, Any]:
        """Return the values for the group statistics, from the cells, the region rows and `further_rows`."""
        columns = [*LESION_COLUMNS, *MISMATCH_REGIONS] if self.has_valid_lesion else []
        columns += [] if self.is_in_sample else ["lesion_score", *metrics.METRIC_NAMES]
        values = {Measure(column): self.cells.get(column) for column in columns}
        for row in (*self.region_rows, *further_rows):
            is_invalid_region = row["region"] in _OWN_LESION_REGIONS and not self.has_valid_lesion
            is_invalid_map = row["map"].endswith("_se") or (self.is_in_sample and row["map"] == results.ANOMALY)
            if not (is_invalid_region or is_invalid_map):
                b1_ut = round(row["b1_ut"], _B1_DECIMALS) if row["b1_ut"] and np.isfinite(row["b1_ut"]) else None
                values[Measure(row["map"], row["region"], b1_ut, row["unit"])] = row["mean"]
        return values

    def is_circular(self, measure: Measure, *, is_tracking_source: bool) -> bool:
        """Return whether the region of `measure` was selected on the data that its map is computed from.

        The detector reads only the Z-spectra. Whoever edited its lesion may have looked at any map.
        """
        if measure.region != exam_result.LESION and not (is_tracking_source and measure.region == exam_result.TRACKED):
            return False
        if self.cells["lesion_source"] == LesionSource.DETECTED:
            return measure.measure not in exam_result.ANATOMICAL_MAPS
        return bool(self.cells["lesion_source"] == LesionSource.EDITED)


def measure_study_region(result: ExamResult, name: str, region: BoolArray) -> list[TableRow]:
    """Return the rows of regions.csv for the reported maps in the (x, y, slice) `region` and its contralateral one."""
    map_names = [map_name for map_name in result.summary["maps"] if is_reported_map(map_name)]
    return list(iterate_map_rows(result, select_with_contralateral(name, region, result), map_names))


def measure_exam(study_directory: Path, entry: SheetEntry) -> ExamMeasurements:
    """Read the result of a row, and compare it with the row's true lesion."""
    directory = study_directory / entry.result_subdirectory
    result = read_exam_result(directory)
    cells = _get_summary_cells(result.summary)
    region_rows = read_map_table(directory).to_dict("records")
    roc_curve = None
    if entry.truth:
        if results.ANOMALY in result.images:
            scores, truth = read_scores_and_truth(directory, entry.truth)
            cells |= metrics.compute_detection_metrics(scores, truth)
            roc_curve = None if cells["scoring"] == Scoring.IN_SAMPLE else Cohort.compute_roc_curve(scores, truth)
        image = load_lesion(open_single_scan(entry.truth, ReadSettings()), open_result_grid(directory, result.summary))
        region = resample_mask(apply_registration(image, result), result.mask, allow_empty=True)
        if region.any():
            region_rows += measure_study_region(result, exam_result.TRUTH, region)
    return ExamMeasurements(result.summary, cells, region_rows, roc_curve)


def _get_summary_cells(summary: dict[str, Any]) -> TableRow:
    quality = summary["quality"]
    cells = {column: summary.get(column) for column in (*LESION_COLUMNS, "lesion_score")}
    cells |= {column: summary["volumes_mm3"].get(region) for column, region in MISMATCH_REGIONS.items()}
    cells |= {column: quality[column]["value"] for column in QUALITY_COLUMNS}
    return cells | {
        "lesion_source": exam_result.get_lesion_source(summary),
        "mask_mm3": summary["volumes_mm3"][exam_result.MASK],
        "scoring": summary["study"]["scoring"],
        "doubtful": "; ".join(f"{check['label']}: {check['doubt']}" for check in quality.values() if check["doubt"]),
        "notes": " ".join(get_result_notes(summary)),
    }
