"""Statistics by group and time point, with the animal as the unit of analysis.

The field names of `Cell`, `Measure` and `Estimate` are the columns of groups.csv.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from spinscout.core.image import BoolArray, FloatArray
from spinscout.numerics.statistics import compute_interval_half_width

FALSE_POSITIVE_RATES = np.linspace(0, 1, 201)
_HOURS_BY_UNIT_PATTERN = {
    "min(ute)?s?": 1 / 60,
    "(h|hrs?|hours?)?": 1,
    "d(ays?)?": 24,
    "w(ks?|eeks?)?": 168,
    "mo(nths?)?": 730,
}
_BASELINE_NAMES = ("baseline", "pre", "before")
_FRACTION_MEASURES = ("auc", "dice", "best_dice", "accuracy", "sensitivity", "specificity")
LESION_MEASURES = ("lesion_mm3", "lesion_voxels", "lesion_score", "low_adc_mm3", "mismatch_mm3")  # never negative


class Cell(NamedTuple):
    """A cell of the study design: one group at one time point."""

    group: str
    timepoint: str

    @property
    def label(self) -> str:
        """The cell's name in figures and tables."""
        return ", ".join(filter(None, self)) or "no group"


class Measure(NamedTuple):
    """A column of results.csv or, with `region`, the mean of a map over that region at one power."""

    measure: str
    region: str = ""
    b1_ut: float | None = None
    unit: str = ""


class Estimate(NamedTuple):
    """The mean and SD over `animals` animals, and the mean's 95% t interval, clipped to the measure's range."""

    animals: int
    mean: float
    sd: float
    lower: float
    upper: float


def _parse_hours(timepoint: str) -> float | None:
    """Parse a time point such as `6h`, `day 3` or `baseline` (minus infinity); None for any other text."""
    if timepoint.lower() in _BASELINE_NAMES:
        return -np.inf
    match = re.fullmatch(r"([a-z]*) ?([+-]?\d+(?:[.,]\d+)?) ?([a-z]*)", timepoint.lower())
    if match is None:
        return None
    prefix, number, suffix = match.groups()
    for pattern, hours in _HOURS_BY_UNIT_PATTERN.items():
        if re.fullmatch(pattern, prefix + suffix):
            return float(number.replace(",", ".")) * hours
    return None


def sort_timepoints(timepoints: list[str]) -> list[str]:
    """Sort the time points that can be parsed; the others keep their indices."""
    hours = {timepoint: value for timepoint in timepoints if (value := _parse_hours(timepoint)) is not None}
    chronological = iter(sorted(hours, key=hours.__getitem__))
    return [next(chronological) if timepoint in hours else timepoint for timepoint in timepoints]


class Cohort:
    """Accumulates the exams of a study. An animal's repeated exams in one cell are averaged."""

    COLUMNS = (*Cell._fields, *Measure._fields, *Estimate._fields)

    def __init__(self) -> None:
        # The innermost dictionaries map a subject to the values of its exams.
        self._values: dict[Measure, dict[Cell, dict[str, list[float]]]] = defaultdict(dict)
        self._curves: dict[Cell, dict[str, list[FloatArray]]] = defaultdict(dict)
        self._subjects: dict[Cell, set[str]] = {}
        self._circular_subjects: dict[tuple[Measure, Cell], set[str]] = defaultdict(set)

    def add_exam(
        self,
        subject: str,
        group: str,
        timepoint: str,
        *,
        values: Mapping[Measure, Any],
        circular: Iterable[Measure] = (),
        curve: FloatArray | None = None,
    ) -> None:
        """Add one exam.

        Args:
            subject: The animal.
            group: Its group.
            timepoint: The exam's time point.
            values: The exam's values. None and non-finite ones are ignored.
            circular: The measures whose region was selected on the data that they measure.
            curve: The exam's ROC curve.
        """
        cell = Cell(group, timepoint)
        self._subjects.setdefault(cell, set()).add(subject)
        for measure, value in values.items():
            if value is not None and np.isfinite(value):
                self._values[measure].setdefault(cell, {}).setdefault(subject, []).append(value)
        for measure in circular:
            self._circular_subjects[measure, cell].add(subject)
        if curve is not None:
            self._curves[cell].setdefault(subject, []).append(curve)

    @staticmethod
    def compute_roc_curve(score: FloatArray, truth: BoolArray) -> FloatArray | None:
        """Compute the sensitivity at FALSE_POSITIVE_RATES; None if `truth` has only one class. NaN ranks lowest."""
        if truth.all() or not truth.any():
            return None
        ranks = np.unique(-np.nan_to_num(score, nan=-np.inf), return_inverse=True)[1]
        false_positive_rates, true_positive_rates = (
            np.r_[0, np.cumsum(np.bincount(ranks, is_member))] / is_member.sum() for is_member in (~truth, truth)
        )
        return np.asarray(np.interp(FALSE_POSITIVE_RATES, false_positive_rates, true_positive_rates))

    @property
    def cells(self) -> list[Cell]:
        """The cells in the sheet's order, except that time points such as `6h` and `2 days` are chronological."""
        groups = list(dict.fromkeys(cell.group for cell in self._subjects))
        timepoints = sort_timepoints(list(dict.fromkeys(cell.timepoint for cell in self._subjects)))
        return sorted(self._subjects, key=lambda cell: (groups.index(cell.group), timepoints.index(cell.timepoint)))

    @property
    def measures(self) -> list[Measure]:
        """The measures that have a value in any cell."""
        return list(self._values)

    @property
    def max_animal_count(self) -> int:
        """The number of animals in the largest cell."""
        return max(map(len, self._subjects.values()), default=0)

    def compute_subject_means(self, measure: Measure, cell: Cell) -> dict[str, float]:
        """Return each animal's mean over its exams, by subject."""
        values_by_subject = self._values.get(measure, {}).get(cell, {})
        return {subject: sum(values) / len(values) for subject, values in values_by_subject.items()}

    def get_circular_subjects(self, measure: Measure, cell: Cell) -> set[str]:
        """Return the animals whose region was selected on the data that `measure` is computed from."""
        return self._circular_subjects.get((measure, cell), set())

    def compute_subject_curves(self, cell: Cell) -> dict[str, FloatArray]:
        """Return each animal's mean ROC curve, by subject."""
        return {subject: np.mean(curves, axis=0) for subject, curves in self._curves.get(cell, {}).items()}

    def estimate_mean(self, measure: Measure, cell: Cell) -> Estimate:
        """Summarise the animals' means; the SD and the interval are NaN for fewer than two."""
        values = np.array(list(self.compute_subject_means(measure, cell).values()))
        if len(values) < 2:
            return Estimate(len(values), float(values[0]) if len(values) else np.nan, np.nan, np.nan, np.nan)
        mean = float(values.mean())
        sd = float(values.std(ddof=1))
        half_width = compute_interval_half_width(values)
        minimum = 0 if measure.measure in (*_FRACTION_MEASURES, *LESION_MEASURES) else -np.inf
        maximum = 1 if measure.measure in _FRACTION_MEASURES else np.inf
        return Estimate(len(values), mean, sd, max(mean - half_width, minimum), min(mean + half_width, maximum))

    def iterate_rows(self) -> Iterator[dict[str, Any]]:
        """Yield the rows of groups.csv, with the keys in COLUMNS."""
        for cell in self.cells:
            for measure in self.measures:
                estimate = self.estimate_mean(measure, cell)
                if estimate.animals:
                    yield cell._asdict() | measure._asdict() | estimate._asdict()
