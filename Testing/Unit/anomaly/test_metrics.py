import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, roc_auc_score

from spinscout.anomaly.metrics import compute_clipped_mean_interval, compute_detection_metrics


@given(st.integers(0, 1000))
def test_agrees_with_scikit_learn_also_with_ties(seed):
    random = np.random.default_rng(seed)
    truth = np.r_[True, False, random.random(60) < 0.3]
    score = (truth + random.normal(0.5, 0.7, len(truth))).round(1)
    found = compute_detection_metrics(score, truth)
    assert found["auc"] == pytest.approx(roc_auc_score(truth, score))
    assert found["dice"] == pytest.approx(f1_score(truth, score > 1))
    assert found["best_dice"] == pytest.approx(max(f1_score(truth, score >= cut) for cut in np.unique(score)))


def test_nan_is_a_miss():
    found = compute_detection_metrics(np.array([2, np.nan, 0.1, 0.2]), np.array([True, True, False, False]))
    assert (found["auc"], found["sensitivity"], found["specificity"], found["accuracy"]) == (0.5, 0.5, 1, 0.75)


def test_a_healthy_animal_has_a_specificity_but_no_dice():
    found = compute_detection_metrics(np.array([2, 0, 0, 0]), np.zeros(4, bool))
    assert found["specificity"] == 0.75
    assert np.isnan([found["auc"], found["dice"], found["sensitivity"]]).all()


def test_the_interval_is_students():
    assert compute_clipped_mean_interval([0.4, 0.5, 0.6, np.nan]) == pytest.approx((0.5, 0.2516, 0.7484), abs=1e-4)
