"""The metrics of one protocol's normal scans, and the deviation of a scan from them."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from spinscout.asl.metrics.definitions import COHORT_CHECKS
from spinscout.core.image import FloatArray
from spinscout.numerics.statistics import SD_PER_MAD

Metrics = Mapping[str, float]

MIN_COHORT_SCANS = 8  # leaves MIN_NORMAL_SCANS if a quarter are outliers
MIN_NORMAL_SCANS = 6  # fewer give no usable SD after one is held out
_MIN_LOG_ARGUMENT = 1e-12
_MAX_INLIER_EVIDENCE = 1.15  # above 1, because norms from the most typical half are too narrow
_MAX_INLIER_ITERATIONS = 10

# One element per cohort check.
_METRIC_NAMES = tuple(check.metric for check in COHORT_CHECKS)
_IS_LOG = np.array([check.is_log for check in COHORT_CHECKS])
_MIN_SDS = np.array([check.min_sd for check in COHORT_CHECKS])
_Z_THRESHOLDS = np.array([check.z_threshold for check in COHORT_CHECKS])
_FLAGS_LOW = np.array([-1 in check.signs for check in COHORT_CHECKS])
_FLAGS_HIGH = np.array([1 in check.signs for check in COHORT_CHECKS])


@dataclass(frozen=True)
class MetricNorms:
    """The metrics of normal scans.

    Attributes:
        digests: The scans' file digests.
        metric_names: The columns of `values`. In a stored reference they may differ from the current checks.
        values: (scan, metric); NaN where a metric is missing.
    """

    digests: tuple[str, ...]
    metric_names: tuple[str, ...]
    values: FloatArray

    @classmethod
    def from_metrics(cls, metrics_by_digest: Mapping[str, Metrics]) -> Self:
        """Tabulate the metrics that the cohort checks use."""
        values = np.array([_build_row(metrics) for metrics in metrics_by_digest.values()])
        return cls(tuple(metrics_by_digest), _METRIC_NAMES, values)

    def compute_medians(self) -> dict[str, float]:
        """Return the median of each metric that any scan has."""
        columns = zip(self.metric_names, self.values.T, strict=True)
        return {name: float(np.nanmedian(column)) for name, column in columns if np.isfinite(column).any()}

    def compute_evidence(self, digest: str, metrics: Metrics) -> FloatArray:
        """Compare a scan with the normal scans, excluding the scan itself.

        Returns:
            (check,) z-scores divided by the thresholds of `COHORT_CHECKS`; 0 for a harmless or missing value.
        """
        other_rows = self.values[np.array(self.digests) != digest]
        columns = dict(zip(self.metric_names, other_rows.T, strict=True))
        missing_column = np.full(len(other_rows), np.nan)
        normal_values = np.stack([columns.get(name, missing_column) for name in _METRIC_NAMES], axis=1)
        z_scores = _compute_z_scores(_apply_log_scale(_build_row(metrics)), _apply_log_scale(normal_values))
        return _convert_to_evidence(z_scores)


def select_inliers(metrics_by_digest: Mapping[str, Metrics]) -> list[str]:
    """Return the digests of the normal scans of an unlabelled cohort, assuming a normal majority in every metric.

    The selection grows from the most typical half, so that a common artefact cannot widen the norms to include itself.
    """
    values = _apply_log_scale(np.array([_build_row(metrics) for metrics in metrics_by_digest.values()]))
    estimates = [
        _estimate_location_and_scale(column, check.signs) for column, check in zip(values.T, COHORT_CHECKS, strict=True)
    ]
    locations, scales = np.array(estimates).T
    max_evidence = _convert_to_evidence((values - locations) / np.maximum(scales, _MIN_SDS)).max(axis=1)
    is_inlier = max_evidence <= max(1.0, float(np.median(max_evidence)))
    for _ in range(_MAX_INLIER_ITERATIONS):
        was_inlier = is_inlier
        max_evidence = _convert_to_evidence(_compute_z_scores(values, values[was_inlier])).max(axis=1)
        is_inlier = max_evidence <= max(_MAX_INLIER_EVIDENCE, float(np.median(max_evidence)))
        if np.array_equal(is_inlier, was_inlier):
            break
    return list(itertools.compress(metrics_by_digest, is_inlier))


def _build_row(metrics: Metrics) -> FloatArray:
    return np.array([metrics.get(name, np.nan) for name in _METRIC_NAMES])


def _apply_log_scale(values: FloatArray) -> FloatArray:
    return np.where(_IS_LOG, np.log(np.maximum(values, _MIN_LOG_ARGUMENT)), values)


def _convert_to_evidence(z_scores: FloatArray) -> FloatArray:
    return np.nan_to_num(np.maximum(np.maximum(z_scores * _FLAGS_HIGH, -z_scores * _FLAGS_LOW), 0)) / _Z_THRESHOLDS


def _compute_z_scores(values: FloatArray, normal_values: FloatArray) -> FloatArray:
    """Standardise with a Student-t correction, so that the false-positive rate does not rise in a small cohort."""
    count = np.isfinite(normal_values).sum(axis=0)
    count = np.where(count >= MIN_NORMAL_SCANS - 1, count, np.nan)
    mean = np.nansum(normal_values, axis=0) / count
    predictive_sd = np.sqrt(np.nansum((normal_values - mean) ** 2, axis=0) / (count - 1) * (1 + 1 / count))
    t_correction = special.stdtrit(count - 1, special.ndtr(_Z_THRESHOLDS)) / _Z_THRESHOLDS
    return np.asarray((values - mean) / np.maximum(predictive_sd * t_correction, _MIN_SDS))


def _estimate_location_and_scale(values: FloatArray, signs: tuple[int, ...]) -> tuple[float, float]:
    """Return the median of the shortest half, and the smaller MAD-based SD of all values and of the harmless side."""
    values = np.sort(values[np.isfinite(values)])
    if len(values) < MIN_NORMAL_SCANS:
        return np.nan, np.nan
    half_count = len(values) // 2 + 1
    start = int(np.argmin(values[half_count - 1 :] - values[: len(values) - half_count + 1]))
    location = float(np.median(values[start : start + half_count]))
    candidates = [np.abs(values - location), *(sign * (location - values) for sign in signs)]
    return location, SD_PER_MAD * float(min(np.median(distances[distances >= 0]) for distances in candidates))
