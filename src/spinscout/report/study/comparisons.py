"""The tests of statistics.csv: regions, groups and time points, with the animal as the unit of analysis.

Every test is a t test of one value for each animal. An animal that is measured under both conditions contributes its
difference, so no test assumes a covariance between time points, and small groups keep their error rate.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from itertools import combinations, pairwise

import numpy as np
from scipy import special
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.weightstats import CompareMeans, DescrStatsW

from spinscout.core import exam_result
from spinscout.report.map_styles import is_tissue_map
from spinscout.report.study.statistics import LESION_MEASURES, Cell, Cohort, Measure

MIN_ANIMAL_COUNT = 3  # with two in a group, Welch's test exceeds its error rate
SIGNIFICANCE_LEVEL = 0.05
_MIN_RELATIVE_SD = 1e-6  # values are stored with six digits, so a smaller spread is rounding
_CIRCULAR_NOTE = "not tested: the region was defined on these data"
_SAMPLE_SIZE_NOTE = f"not tested: fewer than {MIN_ANIMAL_COUNT} animals"
_CONSTANT_NOTE = "not tested: the values do not vary"

_Values = Mapping[str, float]  # by subject


class Kind(StrEnum):
    """What a comparison varies. The values are stored in the column `comparison`."""

    REGIONS = "regions"
    GROUPS = "groups"
    TIMEPOINTS = "timepoints"
    INTERACTION = "group by time"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A row of statistics.csv, whose columns are the field names. docs/studies.md defines them."""

    comparison: Kind
    measure: str
    region: str
    b1_ut: float | None
    unit: str
    group: str
    timepoint: str
    reference_region: str
    reference_group: str
    reference_timepoint: str
    test: str = ""
    animals: int = 0
    reference_animals: int = 0
    mean: float = np.nan
    reference_mean: float = np.nan
    difference: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    effect_size: float = np.nan
    t: float = np.nan
    df: float = np.nan
    p: float = np.nan
    p_holm_measure: float = np.nan
    p_holm: float = np.nan
    p_fdr: float = np.nan
    note: str = ""

    @property
    def is_tested(self) -> bool:
        """Whether the row has p values."""
        return bool(np.isfinite(self.p))


COLUMNS = tuple(field.name for field in fields(Comparison))


def compare_cohort(cohort: Cohort) -> list[Comparison]:
    """Return every comparison that the design of `cohort` has, with adjusted p values."""
    measures = [measure for measure in cohort.measures if _is_compared(measure)]
    if Measure("lesion_mm3") in measures:  # the voxel count would repeat its tests
        measures = [measure for measure in measures if measure != Measure("lesion_voxels")]
    rows = [row for measure in measures for row in _compare_regions(cohort, measure)]
    # A true lesion is the reference for the detector, and only its contrast is of interest.
    measures = [measure for measure in measures if measure.region != exam_result.TRUTH]
    for kind, cell, reference in _list_cell_pairs(cohort.cells):
        rows += [row for measure in measures for row in _compare_cells(cohort, measure, kind, cell, reference)]
    rows += [row for measure in measures for row in _compare_changes(cohort, measure)]
    return _adjust_p_values(rows)


def _is_compared(measure: Measure) -> bool:
    if not measure.region:
        return measure.measure in LESION_MEASURES
    excluded_regions = (*exam_result.CONTRALATERAL_BY_REGION.values(), *exam_result.MISMATCH_REGIONS)
    return is_tissue_map(measure.measure) and measure.region not in excluded_regions


def _group_timepoints(cells: list[Cell]) -> dict[str, list[str]]:
    timepoints = defaultdict(list)
    for cell in cells:
        timepoints[cell.group].append(cell.timepoint)
    return timepoints


def _list_cell_pairs(cells: list[Cell]) -> Iterator[tuple[Kind, Cell, Cell]]:
    """Yield the kind, the cell and its reference for each comparison of two cells."""
    timepoints = _group_timepoints(cells)
    for reference_group, group in combinations(timepoints, 2):
        pairs = [(timepoint, timepoint) for timepoint in timepoints[group] if timepoint in timepoints[reference_group]]
        if not pairs and min(len(timepoints[group]), len(timepoints[reference_group])) == 1:  # controls scanned once
            pairs = [(first, second) for first in timepoints[group] for second in timepoints[reference_group]]
        for timepoint, reference_timepoint in pairs:
            yield Kind.GROUPS, Cell(group, timepoint), Cell(reference_group, reference_timepoint)
    for group, names in timepoints.items():
        for start, end in [*((names[0], name) for name in names[1:]), *pairwise(names[1:])]:
            yield Kind.TIMEPOINTS, Cell(group, end), Cell(group, start)


def _create_row(kind: Kind, measure: Measure, cell: Cell, reference: Cell, reference_region: str) -> Comparison:
    return Comparison(
        comparison=kind,
        **measure._asdict(),
        **cell._asdict(),
        reference_region=reference_region,
        reference_group=reference.group,
        reference_timepoint=reference.timepoint,
    )


def _compare_regions(cohort: Cohort, measure: Measure) -> Iterator[Comparison]:
    contralateral = exam_result.CONTRALATERAL_BY_REGION.get(measure.region)
    if contralateral is None:
        return
    for cell in cohort.cells:
        values = cohort.compute_subject_means(measure, cell)
        reference = cohort.compute_subject_means(measure._replace(region=contralateral), cell)
        if subjects := [subject for subject in values if subject in reference]:
            row = _create_row(Kind.REGIONS, measure, cell, cell, contralateral)
            values, reference = ({subject: side[subject] for subject in subjects} for side in (values, reference))
            yield _test_without_circular(row, values, reference, cohort.get_circular_subjects(measure, cell))


def _get_biased_subjects(cohort: Cohort, measure: Measure, *cells: Cell) -> set[str]:
    """Return the animals whose region was selected on one side of a comparison of `cells`.

    Each exam's own lesion is selected alike on both sides, which keeps the null distribution. A tracked one is not.
    """
    if measure.region != exam_result.TRACKED:
        return set()
    return {subject for cell in cells for subject in cohort.get_circular_subjects(measure, cell)}


def _compare_cells(cohort: Cohort, measure: Measure, kind: Kind, cell: Cell, reference: Cell) -> Iterator[Comparison]:
    values, reference_values = (cohort.compute_subject_means(measure, side) for side in (cell, reference))
    if values and reference_values:
        row = _create_row(kind, measure, cell, reference, measure.region)
        biased_subjects = _get_biased_subjects(cohort, measure, cell, reference)
        yield _test_without_circular(row, values, reference_values, biased_subjects)


def _compare_changes(cohort: Cohort, measure: Measure) -> Iterator[Comparison]:
    """Compare two groups in each animal's change since their first common time point."""

    def compute_changes(group: str, start: str, end: str) -> dict[str, float]:
        before, after = (cohort.compute_subject_means(measure, Cell(group, name)) for name in (start, end))
        return {subject: after[subject] - before[subject] for subject in after if subject in before}

    timepoints = _group_timepoints(cohort.cells)
    for groups in combinations(timepoints, 2):
        reference_group, group = groups
        shared = [name for name in timepoints[group] if name in timepoints[reference_group]]
        for end in shared[1:]:
            reference, values = (compute_changes(name, shared[0], end) for name in groups)
            if values and reference:
                cell = Cell(group, end)
                row = _create_row(Kind.INTERACTION, measure, cell, Cell(reference_group, shared[0]), measure.region)
                cells = [Cell(name, timepoint) for name in groups for timepoint in (shared[0], end)]
                yield _test_without_circular(row, values, reference, _get_biased_subjects(cohort, measure, *cells))


def _test_without_circular(row: Comparison, values: _Values, reference: _Values, circular: set[str]) -> Comparison:
    """Test without the `circular` subjects. If too few others remain, only describe all of them."""
    if not circular:
        return _test_difference(row, values, reference)
    independent = [
        {subject: side[subject] for subject in side if subject not in circular} for side in (values, reference)
    ]
    if all(independent) and (tested := _test_difference(row, *independent)).is_tested:
        return replace(tested, note=f"without {len(circular)} animal(s) whose region was defined on these data")
    return replace(_describe_samples(row, *_select_samples(values, reference)[:2]), note=_CIRCULAR_NOTE)


def _select_samples(values: _Values, reference: _Values) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return two samples, and whether they are paired.

    Where only some animals are on both sides, these or the others are taken, whichever are more. The choice does not
    depend on the values.
    """
    shared = [subject for subject in values if subject in reference]
    unpaired = [[side[subject] for subject in side if subject not in shared] for side in (values, reference)]
    if len(shared) >= min(map(len, unpaired)):
        first, second = (np.array([side[subject] for subject in shared], float) for side in (values, reference))
        return first, second, True
    return np.array(unpaired[0], float), np.array(unpaired[1], float), False


def _describe_samples(row: Comparison, first: np.ndarray, second: np.ndarray) -> Comparison:
    row = replace(row, animals=len(first), reference_animals=len(second))
    return replace(row, mean=first.mean(), reference_mean=second.mean(), difference=first.mean() - second.mean())


def _test_difference(row: Comparison, values: _Values, reference: _Values) -> Comparison:
    first, second, is_paired = _select_samples(values, reference)
    row = _describe_samples(row, first, second)
    if min(len(first), len(second)) < MIN_ANIMAL_COUNT:
        return replace(row, note=_SAMPLE_SIZE_NOTE)
    samples = [first - second] if is_paired else [first, second]
    sd_df = sum(len(sample) - 1 for sample in samples)
    sd = np.sqrt(sum(len(sample) * sample.var() for sample in samples) / sd_df)
    if sd <= _MIN_RELATIVE_SD * np.abs(np.r_[first, second]).max():
        return replace(row, note=_CONSTANT_NOTE)
    if is_paired:
        differences = DescrStatsW(samples[0])
        t, p, df = differences.ttest_mean()
        lower, upper = differences.tconfint_mean(SIGNIFICANCE_LEVEL)
    else:
        means = CompareMeans.from_data(first, second)
        t, p, df = means.ttest_ind(usevar="unequal")
        lower, upper = means.tconfint_diff(SIGNIFICANCE_LEVEL, usevar="unequal")
    hedges_correction = 1 - 3 / (4 * sd_df - 1)
    row = replace(row, test="paired t" if is_paired else "Welch t", effect_size=hedges_correction * row.difference / sd)
    return replace(row, t=t, p=p, df=df, lower=lower, upper=upper)


def _compute_tail_p_value(row: Comparison) -> float:
    """Return p with at most the degrees of freedom of two groups of the smaller size.

    For unequal groups, Welch's approximation is several times too small in the far tail, which adjustment reads.
    """
    max_df = 2 * (min(row.animals, row.reference_animals) - 1)
    return float(2 * special.stdtr(max_df, -abs(row.t))) if row.df > max_df else row.p


def _adjust_p_values(rows: list[Comparison]) -> list[Comparison]:
    p_values = np.array([_compute_tail_p_value(row) for row in rows])
    families: dict[tuple[str, float | None], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if row.is_tested:
            families[row.measure, row.b1_ut].append(index)
    if not families:
        return rows
    within_measure, holm, fdr = np.full((3, len(rows)), np.nan)
    for indices in families.values():
        within_measure[indices] = _adjust_holm(p_values[indices])
    is_tested = np.isfinite(p_values)
    holm[is_tested] = _adjust_holm(p_values[is_tested])
    fdr[is_tested] = multipletests(p_values[is_tested], method="fdr_bh")[1]
    return [
        replace(row, p_holm_measure=within_measure[index], p_holm=holm[index], p_fdr=fdr[index])
        for index, row in enumerate(rows)
    ]


def _adjust_holm(p_values: np.ndarray) -> np.ndarray:
    """Apply Holm's method. That of statsmodels runs the garbage collector, which takes longer than all the tests."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
