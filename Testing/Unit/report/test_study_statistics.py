import numpy as np
import pytest
from scipy import stats

from spinscout.anomaly.metrics import compute_detection_metrics
from spinscout.report.study.statistics import FALSE_POSITIVE_RATES, Cell, Cohort, Measure

AMIDE = Measure("amide", "mask", 1.0, "fraction of S0")


def test_repeated_exams_of_an_animal_are_averaged():
    cohort = Cohort()
    for subject, value in (("a", 1), ("a", 2), ("a", 3), ("b", 4), ("c", 9), ("d", np.nan)):
        cohort.add_exam(subject, "g", "2h", values={AMIDE: value})
    cohort.add_exam("a", "g", "6h", values={AMIDE: 100})
    estimate = cohort.estimate_mean(AMIDE, Cell("g", "2h"))
    interval = stats.ttest_1samp([2, 4, 9], 0).confidence_interval()
    assert (estimate.animals, estimate.mean, estimate.lower, estimate.upper) == pytest.approx((3, 5, *interval))
    assert np.isnan(cohort.estimate_mean(AMIDE, Cell("g", "6h")).lower)


def test_timepoints_are_sorted_and_unparsed_names_keep_their_index():
    cohort = Cohort()
    for timepoint in ("baseline", "2 days", "24h", "30 min", "6h", "end"):
        cohort.add_exam("a", "", timepoint, values={})
    assert [cell.timepoint for cell in cohort.cells] == ["baseline", "30 min", "6h", "24h", "2 days", "end"]


def test_timepoint_spellings_are_sorted_chronologically():
    timepoints = ["Baseline", "45 minutes", "1,5 hrs", "d1", "Day 3", "day 14", "week 3", "2 months"]
    cohort = Cohort()
    for timepoint in reversed(timepoints):
        cohort.add_exam("a", "", timepoint, values={})
    assert [cell.timepoint for cell in cohort.cells] == timepoints


def test_the_area_under_the_curve_is_the_auc_with_ties_and_missing_scores():
    rng = np.random.default_rng(0)
    truth = rng.random(4000) < 0.3
    score = np.where(rng.random(4000) < 0.1, np.nan, np.maximum(rng.normal(truth), 0).round(1))
    area = np.trapezoid(Cohort.compute_roc_curve(score, truth), FALSE_POSITIVE_RATES)
    assert area == pytest.approx(compute_detection_metrics(score, truth)["auc"], abs=0.002)
    assert Cohort.compute_roc_curve(score, truth & False) is None
