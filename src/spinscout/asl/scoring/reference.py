"""The model of one protocol's normal scans, fitted to a cohort that may contain outliers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from spinscout.asl.measurement import Measurement
from spinscout.asl.scoring.deviation import NormalAtlas
from spinscout.asl.scoring.norms import MIN_COHORT_SCANS, MIN_NORMAL_SCANS, MetricNorms, select_inliers
from spinscout.asl.scoring.scores import QualityScore, compute_limit_evidence, score_measurement
from spinscout.asl.scoring.texture_norms import TextureNorms
from spinscout.asl.vaegan import ensemble
from spinscout.asl.vaegan.ensemble import EnsembleMember, TrainingOptions, VolumeLoader
from spinscout.core.image import FloatArray
from spinscout.core.progress import ProgressCallback, ignore_progress

DEFAULT_THRESHOLD = 1.0
_MAX_ATLAS_SCANS = 200  # bounds the time; stored atlases contain exactly the first this many scans
_MIN_WITHIN_LIMITS_FRACTION = 1 / 3  # below this, exceeding a limit is a property of the protocol
_MIN_THRESHOLD = 1e-6  # keeps geometric means positive
_TOP_THRESHOLD_FACTOR = 1.1  # provides a candidate above the highest score


@dataclass(frozen=True)
class Reference:
    """The normal scans of one protocol, identified by file digest. No component scores a scan that it was fitted to.

    Attributes:
        norms: The normal scans' metrics.
        atlas: The voxelwise statistics of their maps.
        members: The VAE-GAN ensemble; empty if no network was trained.
        threshold: The relative score above which a scan is flagged.
        texture_norms: The block statistics of the normal scans; None if there are too few.
    """

    norms: MetricNorms
    atlas: NormalAtlas
    members: tuple[EnsembleMember, ...] = ()
    threshold: float = DEFAULT_THRESHOLD
    texture_norms: TextureNorms | None = None

    def score_scan(self, digest: str, measurement: Measurement, volume: FloatArray) -> QualityScore:
        """Score a scan from its metrics and its normalised MNI map `volume`."""
        texture = None
        if self.texture_norms and measurement.texture:
            texture = self.texture_norms.compute_deviation(digest, measurement.texture.data)
        return score_measurement(
            measurement,
            cohort_evidence=self.norms.compute_evidence(digest, measurement.metrics),
            latent_z_score=ensemble.compute_latent_z_score(self.members, digest, volume),
            texture=texture,
            threshold=self.threshold,
            network_only=any(member.model.preset == "paper" for member in self.members),
        )

    def compute_deviation(self, digest: str, volume: FloatArray) -> FloatArray:
        """Return the voxelwise z-scores of the normalised MNI map `volume`."""
        return self.atlas.compute_deviation(volume, is_member=digest in self.norms.digests[:_MAX_ATLAS_SCANS])


def select_normal_scans(cohort: Mapping[str, Measurement], *, labels: Mapping[str, bool] | None = None) -> list[str]:
    """Select the scans that are labelled normal, and the unlabelled inliers.

    Args:
        cohort: The measurements of one protocol, by digest.
        labels: Whether a scan is an outlier, by digest. It need not list every scan.

    Returns:
        Sorted digests; empty if there are too few for a reference.
    """
    labels = labels or {}
    usable = {
        digest: measurement
        for digest, measurement in sorted(cohort.items())
        if measurement.has_perfusion
        and not (measurement.alignment_failure or measurement.defects or labels.get(digest))
    }
    if len(usable) < MIN_COHORT_SCANS:
        return []
    candidates = {
        digest: measurement
        for digest, measurement in usable.items()
        if all(evidence.strength <= 1 for evidence in compute_limit_evidence(measurement))
    }
    if len(candidates) < max(MIN_NORMAL_SCANS, _MIN_WITHIN_LIMITS_FRACTION * len(usable)):
        candidates = usable  # the scans beyond a limit are still flagged, and can also be ranked
    inliers = set(select_inliers({digest: measurement.metrics for digest, measurement in candidates.items()}))
    normal = [digest for digest in usable if digest in inliers or digest in labels]
    return normal if len(normal) >= MIN_NORMAL_SCANS else []


def fit_reference(
    normal_scans: Mapping[str, Measurement],
    load_volume: VolumeLoader,
    *,
    training: TrainingOptions | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Reference:
    """Fit a reference to normal scans.

    Args:
        normal_scans: Their measurements, by digest.
        load_volume: Returns the normalised MNI map for a digest.
        training: The VAE-GAN's options. If None, no network is trained.
        progress: Receives the training's progress.
    """
    digests = sorted(normal_scans)
    members = ensemble.fit_ensemble(digests, load_volume, training, progress) if training else ()
    atlas = NormalAtlas.from_volumes(map(load_volume, digests[:_MAX_ATLAS_SCANS]))
    norms = MetricNorms.from_metrics({digest: normal_scans[digest].metrics for digest in digests})
    textures = {
        digest: texture.data for digest in digests[:_MAX_ATLAS_SCANS] if (texture := normal_scans[digest].texture)
    }
    return Reference(norms, atlas, members, texture_norms=TextureNorms.fit(textures))


def select_threshold(normal_scores: Sequence[float], outlier_scores: Sequence[float]) -> float:
    """Return the threshold with the highest balanced accuracy on held-out scores.

    Ties go to the threshold nearest the default, so that a few severe outliers do not let milder ones pass.
    """
    scores = np.unique([*normal_scores, *outlier_scores])
    lower = np.maximum(scores, _MIN_THRESHOLD)
    upper = np.append(lower[1:], _TOP_THRESHOLD_FACTOR * scores[-1] + _MIN_THRESHOLD)
    candidates = sorted([DEFAULT_THRESHOLD, *np.sqrt(lower * upper)], key=lambda threshold: abs(np.log(threshold)))
    accuracies = [
        np.mean(np.array(normal_scores) <= threshold) + np.mean(np.array(outlier_scores) > threshold)
        for threshold in candidates
    ]
    return float(candidates[int(np.argmax(np.round(accuracies, 9)))])
