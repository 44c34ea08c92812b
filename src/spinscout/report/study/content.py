"""What a study's report and methods are made from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spinscout.core import exam_result, results
from spinscout.core.image import BoolArray
from spinscout.report import map_styles
from spinscout.report.map_styles import ColourScale
from spinscout.report.study.comparisons import Comparison
from spinscout.report.study.statistics import Cell, Cohort

_WINDOW_SD_COUNT = 2
_OUTLIER_FRACTION = 0.1  # of the exams, whose range may exceed each end of a window


@dataclass(frozen=True, kw_only=True)
class StudyExam:
    """An exam that succeeded.

    Attributes:
        row: Its row of results.csv.
        directory: Its result directory.
        summary: Its summary.
        region_rows: Its rows of regions.csv.
        tracked_region: The (x, y, slice) tracked lesion on its grid.
    """

    row: dict[str, Any]
    directory: Path
    summary: dict[str, Any]
    region_rows: list[dict[str, Any]]
    tracked_region: BoolArray | None

    @property
    def cell(self) -> Cell:
        """Its group and time point."""
        return Cell(self.row[results.GROUP], self.row[results.TIMEPOINT])


@dataclass(frozen=True, kw_only=True)
class StudyContent:
    """A study's results.

    Attributes:
        summary: The study's summary, with its rows.
        exams: The exams that succeeded.
        cohort: Their values by group and time point.
        comparisons: The rows of statistics.csv.
        timecourse: The rows of timecourse.csv.
    """

    summary: dict[str, Any]
    exams: list[StudyExam]
    cohort: Cohort
    comparisons: list[Comparison]
    timecourse: list[dict[str, Any]]

    def list_maps(self) -> list[str]:
        """Return the names of the maps that any exam has."""
        return list(dict.fromkeys(name for exam in self.exams for name in exam.summary["maps"]))

    def create_colour_scale(self, name: str) -> ColourScale:
        """Return the study's one scale for a map, from each exam's mean and SD in its mask at its lowest power."""
        first_rows = (
            next((row for row in exam.region_rows if (row["region"], row["map"]) == (exam_result.MASK, name)), None)
            for exam in self.exams
        )
        rows = [row for row in first_rows if row]
        factors, units = zip(*(map_styles.get_display_unit(row["unit"]) for row in rows), strict=True)
        means, sds = (np.nan_to_num([row[key] for row in rows]) * factors for key in ("mean", "sd"))
        window = (
            float(np.quantile(means - _WINDOW_SD_COUNT * sds, _OUTLIER_FRACTION)),
            float(np.quantile(means + _WINDOW_SD_COUNT * sds, 1 - _OUTLIER_FRACTION)),
        )
        return map_styles.create_colour_scale(name, window, " or ".join(dict.fromkeys(units)))
