"""Cohort scoring, on synthetic metrics."""

import numpy as np
import pytest

from spinscout.asl.measurement import Measurement
from spinscout.asl.metrics.definitions import ABSOLUTE_LIMITS, COHORT_CHECKS, METRIC_LABELS
from spinscout.asl.metrics.spatial import compute_expected_perfusion
from spinscout.asl.registration.template import load_template
from spinscout.asl.scoring import deviation
from spinscout.asl.scoring.norms import MetricNorms
from spinscout.asl.scoring.reference import select_normal_scans, select_threshold
from spinscout.asl.scoring.scores import score_measurement

TYPICAL_METRICS = {check.metric: float(check.is_log) for check in COHORT_CHECKS} | {
    limit.metric: limit.typical for limit in ABSOLUTE_LIMITS
}


def simulate_cohort(count, seed=0, **shifts):
    """Draw independent metrics with an SD of 1.5 times `min_sd`; `shifts` are in those SDs."""
    rng = np.random.default_rng(seed)
    scans = {}
    for index in range(count):
        metrics = dict(TYPICAL_METRICS)
        for check in COHORT_CHECKS:
            step = 1.5 * check.min_sd * (rng.normal() + shifts.get(check.metric, 0))
            metrics[check.metric] = (
                TYPICAL_METRICS[check.metric] * np.exp(step) if check.is_log else TYPICAL_METRICS[check.metric] + step
            )
        scans[f"{seed}-{index}"] = Measurement(protocol="", metrics=metrics)
    return scans


def score_cohort(scans, labels=None):
    norms = MetricNorms.from_metrics({scan: scans[scan].metrics for scan in select_normal_scans(scans, labels=labels)})
    return {
        scan: score_measurement(measurement, cohort_evidence=norms.compute_evidence(scan, measurement.metrics))
        for scan, measurement in scans.items()
    }


def test_every_check_and_limit_has_a_metric_label():
    assert {check.metric for check in (*COHORT_CHECKS, *ABSOLUTE_LIMITS)} <= METRIC_LABELS.keys()


@pytest.mark.parametrize(("count", "cohorts"), [(10, 30), (30, 10), (300, 1)])
def test_false_positive_rate_is_low_at_any_cohort_size(count, cohorts):
    flags = [
        bool(result.reasons)
        for seed in range(cohorts)
        for result in score_cohort(simulate_cohort(count, seed)).values()
    ]
    assert np.mean(flags) < 0.05


def test_artefact_in_a_third_of_the_cohort_is_detected():
    outliers = simulate_cohort(20, 1, gm_level=-6)
    results = score_cohort(simulate_cohort(40) | outliers)
    assert sum(results[scan].reasons == ("poor labelling",) for scan in outliers) >= 18


def test_deviation_in_the_harmless_direction_is_not_flagged():
    assert score_cohort(simulate_cohort(30) | simulate_cohort(1, 1, noise=-9, motion_mean_mm=-9))["1-0"].reasons == ()


def test_uniformly_bad_cohort_is_flagged_and_ranked():
    scans = simulate_cohort(30, spatial_cov=16) | simulate_cohort(1, 1, spatial_cov=16, noise=9)
    for measurement in scans.values():
        measurement.metrics["repeatable_cov"] = 1.0
    results = score_cohort(scans)
    assert all(result.reasons for result in results.values())
    assert max(results, key=lambda scan: results[scan].score) == "1-0"


def test_scan_is_excluded_from_its_norms():
    scans = {scan: measurement.metrics for scan, measurement in simulate_cohort(12).items()}
    without = MetricNorms.from_metrics({scan: metrics for scan, metrics in scans.items() if scan != "0-3"})
    assert MetricNorms.from_metrics(scans).compute_evidence("0-3", scans["0-3"]) == pytest.approx(
        without.compute_evidence("0-3", scans["0-3"])
    )


def test_reasons_include_both_artefacts_and_exclude_side_effects():
    results = score_cohort(
        simulate_cohort(40)
        | simulate_cohort(1, 1, gm_level=-7, noise=9)
        | simulate_cohort(1, 2, motion_max_mm=7, bright_spots=7)
    )
    assert set(results["1-0"].reasons) == {"poor labelling", "low signal"}
    assert results["2-0"].reasons == ("motion",)


def test_supporting_metrics_rank_before_larger_side_effects():
    result = score_cohort(simulate_cohort(40) | simulate_cohort(1, 2, motion_max_mm=7, bright_spots=14))["2-0"]
    assert (result.reasons, result.deviating_metrics[:2]) == (("motion",), ("motion_max_mm", "bright_spots"))


@pytest.mark.parametrize(("ratio", "reasons"), [(1.07, ()), (0.95, ("low contrast",))])
def test_contrast_limit_flags_grey_matter_no_brighter_than_white(ratio, reasons):
    assert (
        score_measurement(Measurement(protocol="", metrics=TYPICAL_METRICS | {"gm_wm_ratio": ratio})).reasons == reasons
    )


@pytest.mark.parametrize(("coverage", "reasons"), [(0.91, ()), (0.83, ("coverage",))])
def test_slightly_reduced_coverage_is_not_flagged(coverage, reasons):
    norms = MetricNorms.from_metrics({str(scan): TYPICAL_METRICS | {"coverage": 0.99} for scan in range(30)})
    metrics = TYPICAL_METRICS | {"coverage": coverage}
    assert (
        score_measurement(
            Measurement(protocol="", metrics=metrics), cohort_evidence=norms.compute_evidence("", metrics)
        ).reasons
        == reasons
    )


def test_labels_override_inlier_selection():
    scans = simulate_cohort(20) | simulate_cohort(1, 1, noise=8)
    assert "1-0" not in select_normal_scans(scans)
    assert {"1-0", "0-0"} & set(select_normal_scans(scans, labels={"1-0": False, "0-0": True})) == {"1-0"}
    assert select_normal_scans(simulate_cohort(7)) == []


def test_threshold_maximises_balanced_accuracy():
    assert 0.7 < select_threshold([0.3, 0.5, 0.6, 0.7, 1.5], [0.8, 0.9, 2.0]) < 0.8


def test_severe_outliers_do_not_raise_the_threshold():
    assert select_threshold([0.3, 0.5, 0.7], [6.0, 9.0]) == 1
    assert 1.2 < select_threshold([0.3, 0.5, 1.2], [6.0, 9.0]) < 6


def test_deviation_map_shows_hypoperfusion_and_excludes_the_scan():
    template = load_template()
    rng = np.random.default_rng(0)
    normal = [compute_expected_perfusion() * rng.normal(1, 0.05) for _ in range(7)]
    hypoperfused = compute_expected_perfusion() * np.where(template.left, 0.6, 1)
    result = deviation.NormalAtlas.from_volumes(normal).compute_deviation(hypoperfused, is_member=False)
    cortex = (template.grey > 0.7) & (np.abs(template.positions[..., 0]) > 15)
    assert result[cortex & template.left].mean() < -4 < -1 < result[cortex & ~template.left].mean() < 1
    held_out = deviation.NormalAtlas.from_volumes([*normal, hypoperfused]).compute_deviation(
        hypoperfused, is_member=True
    )
    assert np.nanmax(np.abs(held_out - result)) < 0.01
