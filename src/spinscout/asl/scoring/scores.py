"""Combination of a scan's evidence into a score and the reasons for a flag."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spinscout.asl.measurement import Measurement
from spinscout.asl.metrics.definitions import (
    ABSOLUTE_LIMITS,
    COHORT_CHECKS,
    RIM_LIMITS,
    RODENT_LIMITS,
    SIDE_EFFECTS,
    AbsoluteLimit,
    CohortCheck,
)
from spinscout.asl.scoring.texture_norms import TextureDeviation
from spinscout.asl_results import (
    DELAYED_ARRIVAL,
    IMPLAUSIBLE_SCALE,
    MOTION,
    NOT_A_BRAIN,
    POOR_LABELLING,
    THRESHOLD,
    UNUSUAL_APPEARANCE,
)
from spinscout.core.image import FloatArray

_LATENT_Z_THRESHOLD = 3.3  # in SD of the log distance, like a typical cohort check
_POOLING_NORM_ORDER = 6  # the strongest evidence dominates, and evidence near it adds a little
_POOLED_THRESHOLD = 1.13  # flags about 2% of normal scans, allowing for the higher variance of noisy ones
_UNUSABLE_SCORE = 10.0  # for a scan without a usable perfusion map
_DEFECT_SCORE = 3.0  # the least score of a scan with a defect, about that of a severe artefact
_MAX_STRENGTH = 50.0  # bounds the score of a degenerate map
_MAX_LOG_RATIO = 100  # a log-scaled metric is clipped at its bound divided by this, since it may be 0 or negative
_NONSPECIFIC_WEIGHT = 0.5  # for metrics that several artefacts affect
_MIN_NOTABLE_STRENGTH = 0.8  # above this a metric is reported, and an artefact has side effects
_MIN_REASON_STRENGTH = 0.9  # above this an artefact is given as a reason
_ATTRIBUTION_ITERATIONS = 6
_GLOBAL_LEVEL_METRICS = ("gm_level", "gm_cbf", "signal_percent_of_m0")


@dataclass(frozen=True)
class Evidence:
    """The result of one check. A `strength` of 0 is typical, and 1 is the check's threshold."""

    check: CohortCheck | AbsoluteLimit
    strength: float


@dataclass(frozen=True, kw_only=True)
class QualityScore:
    """The result of scoring one scan.

    Attributes:
        score: The overall score. A scan is flagged above `THRESHOLD`.
        metric_score: The score without the network and the texture.
        network_score: The network's evidence; NaN without a network.
        texture: The deviation of the block statistics; None without their norms.
        relative_score: The score against normal scans only, at the default threshold; NaN without a reference.
        reasons: The artefacts, strongest first; empty unless the scan is flagged.
        evidence: The notable checks of a flagged scan: those that support `reasons` first, by decreasing strength.
    """

    score: float
    metric_score: float
    network_score: float
    texture: TextureDeviation | None = None
    relative_score: float = np.nan
    reasons: tuple[str, ...] = ()
    evidence: tuple[Evidence, ...] = ()

    @property
    def deviating_metrics(self) -> tuple[str, ...]:
        """The names of the metrics in `evidence`."""
        return tuple(dict.fromkeys(evidence.check.metric for evidence in self.evidence))


def compute_limit_evidence(measurement: Measurement) -> list[Evidence]:
    """Evaluate each absolute limit whose metric was measured."""
    evidence = []
    for limit in RODENT_LIMITS if measurement.is_rodent else ABSOLUTE_LIMITS:
        if limit.metric in measurement.metrics:
            points = np.array([measurement.metrics[limit.metric], limit.typical, limit.bound])
            value, typical, bound = np.log(np.maximum(points, limit.bound / _MAX_LOG_RATIO)) if limit.is_log else points
            evidence.append(Evidence(limit, max(float((value - typical) / (bound - typical)), 0)))
    return evidence


def score_measurement(
    measurement: Measurement,
    *,
    cohort_evidence: FloatArray | None = None,
    latent_z_score: float = np.nan,
    texture: TextureDeviation | None = None,
    threshold: float = 1.0,
    network_only: bool = False,
) -> QualityScore:
    """Score a scan against the absolute limits and, if given, against normal scans.

    Args:
        measurement: The scan's metrics.
        cohort_evidence: (check,) strengths for `COHORT_CHECKS`. If None, only the absolute limits apply.
        latent_z_score: The VAE-GAN's z-score; NaN without a network.
        texture: The deviation of the block statistics; None without their norms.
        threshold: The divisor of the relative score.
        network_only: Whether the relative score ignores the metrics if there is a `latent_z_score`.
    """
    limit_evidence = compute_limit_evidence(measurement)
    violations = [evidence for evidence in limit_evidence if evidence.strength > 1]
    network_score = latent_z_score / _LATENT_Z_THRESHOLD
    if measurement.alignment_failure or not measurement.has_perfusion:
        applies = {
            MOTION: any(evidence.check.reason == MOTION for evidence in violations),  # motion can cause both others
            NOT_A_BRAIN: bool(measurement.alignment_failure),
            POOR_LABELLING: not measurement.has_perfusion,
        }
        return QualityScore(
            score=_UNUSABLE_SCORE,
            metric_score=_UNUSABLE_SCORE,
            network_score=network_score,
            reasons=tuple(reason for reason in applies if applies[reason]),
            evidence=tuple(violations),
        )

    limit_score = min(max((evidence.strength for evidence in limit_evidence), default=0.0), _MAX_STRENGTH)
    texture_strength = texture.strength if texture else 0.0
    if cohort_evidence is None:
        score = metric_score = limit_score
        relative_score = np.nan
        all_evidence = limit_evidence
    else:
        strengths = cohort_evidence.tolist()
        relative_score = _pool_with_network([*strengths, texture_strength], network_score, network_only=network_only)
        # A satisfied limit adds no information to the cohort's, and would only degrade the ranking.
        violation_score = limit_score if violations else 0
        score = float(np.hypot(relative_score / threshold, violation_score))
        metric_score = float(np.hypot(_pool_strengths(strengths) / threshold, violation_score))
        all_evidence = [*map(Evidence, COHORT_CHECKS, strengths), *violations]

    reasons: tuple[str, ...] = ()
    if score > THRESHOLD:
        appearance_strength = np.fmax(network_score, texture_strength)
        is_unexplained = metric_score <= THRESHOLD and appearance_strength > max(item.strength for item in all_evidence)
        reasons = (UNUSUAL_APPEARANCE,) if is_unexplained else _attribute_reasons(all_evidence)
        reasons, all_evidence = _attribute_to_rim(measurement, reasons, all_evidence)
    quality = QualityScore(
        score=score,
        metric_score=metric_score,
        network_score=network_score,
        texture=texture,
        relative_score=relative_score,
        reasons=reasons,
        evidence=_rank_evidence(all_evidence, reasons) if reasons else (),
    )
    return _add_defects(quality, measurement) if measurement.defects else quality


def _add_defects(quality: QualityScore, measurement: Measurement) -> QualityScore:
    reasons = dict.fromkeys([*(defect.reason for defect in measurement.defects), *quality.reasons])
    if IMPLAUSIBLE_SCALE in reasons and all(
        evidence.check.metric in _GLOBAL_LEVEL_METRICS
        for evidence in quality.evidence
        if evidence.check.reason == POOR_LABELLING
    ):
        reasons.pop(POOR_LABELLING, None)  # the scale explains the low level
    return replace(
        quality,
        score=max(quality.score, _DEFECT_SCORE),
        metric_score=max(quality.metric_score, _DEFECT_SCORE),
        reasons=tuple(reasons),
    )


def _pool_strengths(strengths: Sequence[float]) -> float:
    return float(np.linalg.norm(np.minimum(strengths, _MAX_STRENGTH), _POOLING_NORM_ORDER)) / _POOLED_THRESHOLD


def _pool_with_network(strengths: Sequence[float], network_score: float, *, network_only: bool) -> float:
    if not np.isfinite(network_score):
        return _pool_strengths(strengths)
    if network_only:
        return float(np.exp((network_score - 1) / 2))  # positive, monotonic, and 1 at the network's threshold
    return _pool_strengths([*strengths, max(network_score, 0)])


def _attribute_reasons(all_evidence: Sequence[Evidence]) -> tuple[str, ...]:
    """Return at least one artefact, strongest first, after discounting the side effects of the others."""
    specific = {evidence.check.reason: 0.0 for evidence in all_evidence}
    weighted = dict(specific)
    for evidence in all_evidence:
        reason = evidence.check.reason
        weight = 1 if evidence.check.is_specific else _NONSPECIFIC_WEIGHT
        weighted[reason] = max(weighted[reason], evidence.strength * weight)
        if evidence.check.is_specific:
            # Strengths above 1 are compressed: a corrupted map's metrics grow without bound, and motion's do not.
            compressed = min(evidence.strength, 1) + float(np.log(max(evidence.strength, 1)))
            specific[reason] = max(specific[reason], compressed)

    # A damped fixed-point iteration, so that evidence which is itself a side effect explains no other evidence.
    unexplained = dict(specific)
    for _ in range(_ATTRIBUTION_ITERATIONS):
        for reason, strength in specific.items():
            explained = sum(
                effects.get(reason, 0) * max(unexplained.get(cause, 0) - _MIN_NOTABLE_STRENGTH, 0)
                for cause, effects in SIDE_EFFECTS.items()
            )
            unexplained[reason] = (unexplained[reason] + strength - explained) / 2

    if reasons := [reason for reason in unexplained if unexplained[reason] > _MIN_REASON_STRENGTH]:
        return tuple(sorted(reasons, key=unexplained.__getitem__, reverse=True))
    if reasons := [reason for reason in specific if specific[reason] > _MIN_REASON_STRENGTH]:
        return (max(reasons, key=unexplained.__getitem__),)
    return (max(weighted, key=weighted.__getitem__),)


def _attribute_to_rim(
    measurement: Measurement, reasons: tuple[str, ...], all_evidence: list[Evidence]
) -> tuple[tuple[str, ...], list[Evidence]]:
    """Replace regionally poor labelling by motion if the map has a subtraction rim, which labelling cannot cause."""
    candidates = (Evidence(limit, measurement.metrics.get(limit.metric, 0) / limit.bound) for limit in RIM_LIMITS)
    rim_evidence = [evidence for evidence in candidates if evidence.strength > 1]
    is_global = any(
        evidence.strength > 1 for evidence in all_evidence if evidence.check.metric in _GLOBAL_LEVEL_METRICS
    )
    if POOR_LABELLING not in reasons or is_global or not rim_evidence:
        return reasons, all_evidence
    others = (reason for reason in reasons if reason not in (MOTION, POOR_LABELLING, DELAYED_ARRIVAL))
    return (MOTION, *others), [*all_evidence, *rim_evidence]


def _rank_evidence(all_evidence: Sequence[Evidence], reasons: tuple[str, ...]) -> tuple[Evidence, ...]:
    def get_sort_key(evidence: Evidence) -> tuple[bool, float]:
        supports_reason = evidence.check.is_specific and evidence.check.reason in reasons
        return not supports_reason, -evidence.strength

    notable = (evidence for evidence in all_evidence if evidence.strength > _MIN_NOTABLE_STRENGTH)
    return tuple(sorted(notable, key=get_sort_key))
