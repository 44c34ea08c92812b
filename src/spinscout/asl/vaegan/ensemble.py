"""A cross-fitted ensemble of VAE-GANs, each calibrated on its held-out fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from spinscout.asl.registration.template import GRID_SIZE
from spinscout.core.image import FloatArray
from spinscout.core.progress import ProgressCallback, scale_progress

if TYPE_CHECKING:
    from spinscout.asl.vaegan.model import VaeGan

VolumeLoader = Callable[[str], FloatArray]  # from a scan's digest to its normalised MNI map

MIN_TRAINING_SCANS = 30  # normal scans; each of two folds then has more scans than latent dimensions
_MAX_CALIBRATION_SCANS = 200  # bounds the time
_MIN_LOG_DISTANCE_SD = 0.02  # so that near-identical calibration scans do not exaggerate small deviations


@dataclass(frozen=True, kw_only=True)
class _FoldPlan:
    fold_count: int
    member_count: int
    max_training_scans: int  # per member; bounds time and memory


_FOLD_PLANS = {
    "default": _FoldPlan(fold_count=2, member_count=2, max_training_scans=100),
    "paper": _FoldPlan(fold_count=5, member_count=1, max_training_scans=400),
}


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The arguments of `VaeGan.fit`. Each member adds its index to `seed`."""

    preset: str = "default"
    epochs: int | None = None
    device: str = "auto"
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class EnsembleMember:
    """A VAE-GAN and its calibration.

    Attributes:
        model: The trained VAE-GAN.
        training_digests: The scans that it was trained on.
        log_distance_mean: The mean log distance of held-out normal scans.
        log_distance_sd: Their SD.
    """

    model: "VaeGan"
    training_digests: frozenset[str]
    log_distance_mean: float
    log_distance_sd: float


def fit_ensemble(
    digests: Sequence[str], load_volume: VolumeLoader, options: TrainingOptions, progress: ProgressCallback
) -> tuple[EnsembleMember, ...]:
    """Train and calibrate the members on normal scans. Folds follow digest order, so names and dates have no effect."""
    from spinscout.asl.vaegan.model import VaeGan  # importing torch takes longer than checking a few scans

    plan = _FOLD_PLANS[options.preset]
    digests = sorted(digests)
    members = []
    for fold in range(plan.member_count):
        training_digests = [digest for index, digest in enumerate(digests) if index % plan.fold_count != fold]
        training_digests = training_digests[: plan.max_training_scans]
        model = VaeGan.fit(
            _load_volumes(training_digests, load_volume),
            preset=options.preset,
            epochs=options.epochs,
            device=options.device,
            seed=options.seed + fold,
            progress=scale_progress(progress, fold / plan.member_count, (fold + 1) / plan.member_count),
        )
        held_out_digests = digests[fold :: plan.fold_count][:_MAX_CALIBRATION_SCANS]
        log_distances = np.array([_compute_log_distance(model, load_volume(digest)) for digest in held_out_digests])
        member = EnsembleMember(
            model=model,
            training_digests=frozenset(training_digests),
            log_distance_mean=float(log_distances.mean()),
            log_distance_sd=max(float(log_distances.std(ddof=1)), _MIN_LOG_DISTANCE_SD),
        )
        members.append(member)
    return tuple(members)


def compute_latent_z_score(members: Sequence[EnsembleMember], digest: str, volume: FloatArray) -> float:
    """Average the z-scored log distance over the members that were not trained on the scan; NaN if there is none."""
    z_scores = [
        (_compute_log_distance(member.model, volume) - member.log_distance_mean) / member.log_distance_sd
        for member in members
        if digest not in member.training_digests
    ]
    return float(np.mean(z_scores)) if z_scores else np.nan


def _load_volumes(digests: Sequence[str], load_volume: VolumeLoader) -> FloatArray:
    volumes = np.empty((len(digests), GRID_SIZE, GRID_SIZE, GRID_SIZE), np.float16)
    for index, digest in enumerate(digests):
        volumes[index] = load_volume(digest)
    return volumes


def _compute_log_distance(model: "VaeGan", volume: FloatArray) -> float:
    return float(np.log(model.compute_distances(volume[None])[0]))
