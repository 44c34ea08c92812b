"""The default way to score an exam: several detectors' residuals, averaged and searched for regions."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from spinscout.anomaly.protocol import Protocol, Sample, compute_inverse_variance_weights
from spinscout.anomaly.region_search.detectors import Detector
from spinscout.anomaly.region_search.grid import Grid
from spinscout.anomaly.region_search.search import HALO, RegionCandidate, Residuals, Search
from spinscout.anomaly.region_search.whitening import Space, aligned, fit_space
from spinscout.compute.device import CPU, apply_in_chunks, apply_in_chunks_to_numpy
from spinscout.core.image import BoolArray, FloatArray, IntArray, as_float32
from spinscout.core.progress import ProgressCallback
from spinscout.numerics.smoothing import compute_local_mean
from spinscout.numerics.statistics import SD_PER_MAD

MAX_REGION_COUNT = 12
_B1_SD, _B0_SD_PPM = 0.015, 0.03  # between patches, on top of what the training exams show
_LEAST_CONTRAST = 7.0  # what those errors alone give, in an exam where nothing else varies
_NEGLIGIBLE_SD = 0.4  # where a region moves the typical spectrum by less, the detectors need not run again
_SIZE_PRIOR = 5.0  # the log-odds against a lesion that is e times the size of the healthy rest


@dataclass(frozen=True)
class Member:
    """A detector and the spaces around it, all from one calibration fold."""

    space: Space
    detector: Detector
    metric: FloatArray  # (component, frame): whitens the unexplained parts of healthy patches

    @classmethod
    def fit(
        cls,
        kind: type[Detector],
        samples: Sequence[Sample],
        protocol: Protocol,
        steps: int,
        device: torch.device,
        progress: ProgressCallback,
    ) -> "Member":
        """Fit the whitening, the detector and the patch metric to healthy samples."""
        space, white = fit_space(samples)
        detector = kind(space, protocol.lengths).to(device)
        detector.fit(torch.as_tensor(white, dtype=torch.float32), steps, progress)

        # A search compares patches, so the last whitening is by how the residuals of healthy patches vary.
        unscaled, patches, weights = cls(space, detector, np.eye(len(space.centre), dtype=np.float32)), [], []
        for sample in samples:
            residuals = residuals_of([unscaled], sample, None, device)
            weights.append(compute_local_mean(residuals.weights.numpy(), sample.mask, 1.2))
            patches.append(compute_local_mean(residuals.white.numpy(), sample.mask, 1.2, residuals.weights.numpy()))
        scatter = np.cov(np.concatenate(patches).T, aweights=np.concatenate(weights) ** 2)
        by_b1 = 2 * space.centre * (1 - space.centre)  # 1/Z - 1 goes with B1 squared
        nuisances = space.whiten(
            np.array([_B1_SD * (1 + 1 / len(samples)) * by_b1, _B0_SD_PPM * protocol.compute_slopes(space.centre)])
        )
        # What counts is the part of a field's error that the detector leaves unexplained, which is not linear in it.
        some = white[:: len(white) // 200 + 1]
        usual = apply_in_chunks_to_numpy(detector, some, device).mean(axis=0)
        sizes = (-3, -1.5, 1.5, 3)
        nuisances = np.array(
            [
                (apply_in_chunks_to_numpy(detector, some + size * one, device).mean(axis=0) - usual) / size
                for one in nuisances
                for size in sizes
            ]
        ) / np.sqrt(len(sizes))
        variances, axes = np.linalg.eigh(scatter + nuisances.T @ nuisances)
        whitening = axes / np.sqrt(variances + np.trace(scatter) / 50) @ axes.T
        # A lesion changes whole lines, while noise that survived denoising changes from frame to frame.
        return cls(space, detector, as_float32(whitening @ space.axes.T @ protocol.build_smoothing_matrix()))

    def on(self, sample: Sample, healthy: BoolArray | None, device: torch.device) -> Callable[[Tensor], Tensor]:
        """A function from some of the sample's spectra to their `white` and `z` residuals and a weight, side by side.

        Animals differ more than a lesion does, so spectra count from the typical one of their `healthy` voxels.
        """
        space, detector, scales = self.space, self.detector.to(device), self.space.scales()
        to_white = (scales / space.scales(float(np.median(sample.noise))))[:, None] * self.metric
        tables = space.typical(sample.values, healthy), space.centre, np.c_[to_white, scales[:, None] * space.axes.T]
        typical, centre, to_both = (torch.tensor(as_float32(table), device=device) for table in tables)

        def parts(values: Tensor) -> Tensor:
            white = space.whitened(aligned(values, typical, centre))
            unexplained = detector(white)
            # CSF, rims and dim voxels are less predictable than the commonest tissue.
            rarity = (white - unexplained).square().sum(dim=1) / detector.leading
            return torch.column_stack([unexplained @ to_both, 1 / (1 + (rarity / 10) ** 2)])

        return parts


def residuals_of(
    members: Sequence[Member], sample: Sample, healthy: BoolArray | None, device: torch.device, home: torch.device = CPU
) -> Residuals:
    """The members' mean, computed on `device` and kept on `home`."""
    functions = [member.on(sample, healthy, device) for member in members]
    parts = apply_in_chunks(
        lambda rows: torch.stack([one(rows) for one in functions]).mean(dim=0), sample.values, device, home
    )
    return _residuals(parts, sample)


def held_out(members: Sequence[Member], folds: IntArray, sample: Sample, device: torch.device) -> Residuals:
    """A training exam's residuals, each voxel seen by the member that did not train on it."""
    parts = torch.empty(len(folds), 2 * sample.values.shape[1] + 1)
    for fold in np.unique(folds):
        rows = folds == fold
        parts[rows] = apply_in_chunks(members[fold].on(sample, None, device), sample.values[rows], device, CPU)
    return _residuals(parts, sample)


def _residuals(parts: Tensor, sample: Sample) -> Residuals:
    grid, (white, z) = Grid(sample.mask, parts.device), parts[:, :-1].chunk(2, dim=1)
    return Residuals(
        grid,
        white,
        z,
        parts[:, -1] * parts.new_tensor(compute_inverse_variance_weights(sample.noise)),
        grid.steadiness(z),
    )


def threshold_from(contrasts: Sequence[float]) -> float:
    """A contrast that about one healthy exam in 40 would pass, taking those of held-out ones as log-normal.

    A few exams say little of the spread, so theirs is pooled with that of simulated rats. One exam says nothing, and
    gets the margin that simulated ones needed.
    """
    logs = np.log(np.maximum(contrasts, _LEAST_CONTRAST))
    if len(logs) == 1:
        return float(1.7 * max(contrasts[0], 1.4 * _LEAST_CONTRAST))
    # Both are capped, so that one sick animal among two or three controls does not blind the model.
    middle = min(np.median(logs), logs.min() + 0.25) if len(logs) < 3 else np.median(logs)
    own_spread = min(SD_PER_MAD * np.median(np.abs(logs - middle)), 0.3)
    spread = np.sqrt((len(logs) * own_spread**2 + 20 * 0.17**2) / (len(logs) + 20))
    return float(np.exp(middle + 2.1 * spread * np.sqrt(1 + 1.5 / len(logs))))


def find(
    members: Sequence[Member], sample: Sample, threshold: float, healthy: BoolArray | None, device: torch.device
) -> tuple[list[RegionCandidate], Residuals]:
    """The strongest finding, and the others that pass the threshold or come close to that one.

    The search runs on the CPU if the device can't hold all the residuals.
    """
    with suppress(torch.OutOfMemoryError):
        return _find(members, sample, threshold, healthy, device, device)
    return _find(members, sample, threshold, healthy, device, CPU)


def _find(
    members: Sequence[Member],
    sample: Sample,
    threshold: float,
    healthy: BoolArray | None,
    device: torch.device,
    home: torch.device,
) -> tuple[list[RegionCandidate], Residuals]:
    residuals, space = residuals_of(members, sample, healthy, device, home), members[0].space
    search = Search(residuals)
    first = search.best()
    if healthy is None:
        is_inverted = _is_the_healthy_side(space, sample.values, first.region)
    else:
        is_inverted = bool(first.region[healthy].mean() > 0.5)
    if is_inverted:
        first = search.opposite(first)
    moved = space.typical(sample.values, ~first.region) - space.typical(sample.values, healthy)
    if np.linalg.norm(space.whiten(moved[None])) > _NEGLIGIBLE_SD:
        residuals = residuals_of(members, sample, ~first.region, device, home)
        first = Search(residuals).refined(first.region)
    findings, found = [first], np.zeros(len(sample.values), bool)
    while len(findings) < MAX_REGION_COUNT:
        found = found | findings[-1].region | (findings[-1].likeness > HALO)
        if found.mean() > 0.75 or (~found).sum() < 30:
            break
        further = Search(residuals, found).best()
        if further.contrast < min(threshold, 0.8 * findings[0].contrast) or (
            further.contrast < threshold and len(findings) > 2
        ):
            break
        findings.append(further)
    return findings, residuals


def _is_the_healthy_side(space: Space, values: FloatArray, region: BoolArray) -> bool:
    """A boundary has two sides. The healthy one lies nearer to the training animals, and is usually the larger."""
    if region.mean() <= 0.12:
        return False
    inside, outside = (space.strangeness(space.typical(values, part)) for part in (region, ~region))
    # Animals differ with heavy tails: when both sides are strange, their difference says little.
    evidence = (outside - inside) / (1 + min(inside, outside) / 20)
    odds = np.log((~region).sum() / region.sum())
    return bool(evidence > _SIZE_PRIOR * odds * (1 + abs(odds)))


def score_of(likeness: FloatArray, strength: float) -> FloatArray:
    """Per voxel, 1 at the border of a significant region, and more inside the stronger it is; under 1 otherwise."""
    doubled = 2 * likeness
    soft = softplus(torch.as_tensor(doubled), 3).numpy() / np.float32(np.logaddexp(0, 3) / 3)  # 1 at the border
    if strength < 1:
        return np.asarray(strength * soft / (1 + soft))
    return np.asarray(np.where(doubled > 1, 1 + (doubled - 1) * strength, soft))
