"""Accuracy metrics of an anomaly score against a reference lesion mask."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from spinscout.core.image import BoolArray, FloatArray
from spinscout.core.results import THRESHOLD
from spinscout.numerics.statistics import compute_interval_half_width

METRIC_NAMES = ("auc", "dice", "best_dice", "accuracy", "sensitivity", "specificity")


def compute_detection_metrics(score: FloatArray, truth: BoolArray) -> dict[str, float]:
    """Compare a (voxel,) score with a (voxel,) lesion mask. A NaN score counts as negative.

    Returns:
        A value for each of `METRIC_NAMES`; NaN where it requires a class that `truth` lacks. `best_dice` is the maximum
        over all thresholds, as the Mamba-AE paper reports it.
    """
    score = np.nan_to_num(np.asarray(score, float), nan=-np.inf)
    is_positive = score > THRESHOLD
    lesion_count = int(truth.sum())
    healthy_count = len(truth) - lesion_count
    true_positive_count = int((is_positive & truth).sum())
    true_negative_count = int((~is_positive & ~truth).sum())
    u_statistic = stats.rankdata(score)[truth].sum() - lesion_count * (lesion_count + 1) / 2
    return {
        "auc": _divide_or_nan(u_statistic, lesion_count * healthy_count),
        "dice": 2 * true_positive_count / (lesion_count + int(is_positive.sum())) if lesion_count else np.nan,
        "best_dice": _compute_best_dice(score, truth) if lesion_count else np.nan,
        "accuracy": _divide_or_nan(true_positive_count + true_negative_count, len(truth)),
        "sensitivity": _divide_or_nan(true_positive_count, lesion_count),
        "specificity": _divide_or_nan(true_negative_count, healthy_count),
    }


def compute_clipped_mean_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """Return the mean of the finite `values` and the limits of its 95% t interval, clipped to [0, 1]."""
    finite_values = np.array([value for value in values if np.isfinite(value)])
    mean = float(finite_values.mean()) if len(finite_values) else np.nan
    half_width = compute_interval_half_width(finite_values)
    return mean, float(np.clip(mean - half_width, 0, 1)), float(np.clip(mean + half_width, 0, 1))


def _compute_best_dice(score: FloatArray, truth: BoolArray) -> float:
    order = np.argsort(-score)
    sorted_score = score[order]
    is_last_of_tie = np.r_[sorted_score[1:] != sorted_score[:-1], True]
    cut_indices = np.flatnonzero(is_last_of_tie & (sorted_score > -np.inf))
    dice_values = 2 * np.cumsum(truth[order])[cut_indices] / (truth.sum() + cut_indices + 1)
    return float(dice_values.max(initial=0))


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else np.nan
