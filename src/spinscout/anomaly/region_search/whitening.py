"""The coordinates in which healthy spectra scatter equally in all directions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from spinscout.anomaly.protocol import Sample, impute_frame_medians
from spinscout.core.image import BoolArray, FloatArray, as_float32

LEADING = 14  # principal components, within which healthy tissue has structure for a detector to learn
FLOOR = 0.5  # of the noise SD: what a denoised spectrum of a new exam may show in any direction
_QUIETEST = 1e-3  # noise SD


@dataclass(frozen=True)
class Space:
    """The mean and principal axes of healthy spectra."""

    centre: FloatArray  # (frame,): the typical healthy spectrum
    axes: FloatArray  # (frame, frame): principal axes of the commonest tissue, as columns
    variances: FloatArray  # (frame,), descending
    noise: FloatArray  # (1,): SD in the training exams
    animals: FloatArray  # (exam, frame): each training exam's typical spectrum less the centre

    def scales(self, noise: float = 0) -> FloatArray:
        """The SD along each axis, in an exam with this noise if that is more than in training."""
        excess, left_in = max(noise / self.noise[0], 1) ** 2, np.median(self.variances[len(self.variances) // 3 :])
        return as_float32(np.sqrt(self.variances - left_in + excess * (left_in + (FLOOR * self.noise[0]) ** 2)))

    def whiten(self, differences: FloatArray) -> FloatArray:
        """(voxel, frame) differences in SDs along the axes. A missing value adds nothing."""
        return self.whitened(torch.tensor(as_float32(differences))).numpy()

    def whitened(self, differences: Tensor) -> Tensor:
        """The same on any device."""
        whitening, missing = self.axes / self.scales(), differences.isnan()
        white = differences.nan_to_num() @ differences.new_tensor(whitening)
        for row in dict.fromkeys(map(bytes, missing[missing.any(dim=1)].cpu().numpy())):
            pattern = np.frombuffer(row, bool)
            rows = (missing == missing.new_tensor(pattern)).all(dim=1)
            free = white.new_tensor(np.linalg.qr(whitening[pattern].T).Q)
            white[rows] -= white[rows] @ free @ free.T
        return white

    def strangeness(self, spectrum: FloatArray) -> float:
        """Minus the log-likelihood, but for a constant, of an exam's typical spectrum among healthy animals.

        A few animals show only some of the ways in which animals differ, so the scatter within one is added, widened.
        """
        animals, white = self.whiten(self.animals), self.whiten((spectrum - self.centre)[None])[0]
        return float(white @ np.linalg.solve(animals.T @ animals / len(animals) + 3 * np.eye(len(white)), white) / 2)

    def typical(self, values: FloatArray, among: BoolArray | None = None) -> FloatArray:
        """An exam's commonest spectrum: the mean of the 60% of the voxels that lie closest together."""
        rows = np.arange(len(values)) if among is None else np.flatnonzero(among)
        values = values[rows[:: len(rows) // 2000 + 1]]
        white = self.whiten(impute_frame_medians(values))
        middle = np.median(white, axis=0)
        for _ in range(6):
            distances = ((white - middle) ** 2).sum(axis=1)
            close = distances <= np.quantile(distances, 0.6)
            middle = white[close].mean(axis=0)
        counts = np.isfinite(values[close]).sum(axis=0)
        return as_float32(np.nansum(values[close], axis=0) / np.where(counts, counts, np.nan))


def aligned[Spectra: (FloatArray, Tensor)](values: Spectra, typical: Spectra, centre: Spectra) -> Spectra:
    """Spectra less the centre, as they would be had their exam's typical spectrum been the centre.

    T1 and B1 multiply 1/Z - 1, so they move each value in proportion to Z (1 - Z): CSF less than grey matter.
    """

    def leverage(z: Spectra) -> Spectra:
        return (z * (1 - z)).clip(min=0) + 0.06

    halfway = (centre - typical) / 2
    moved = values + halfway * leverage(values) / leverage(typical)
    return values - centre + 2 * halfway * leverage(moved) / leverage(typical + halfway)


def fit_space(samples: Sequence[Sample]) -> tuple[Space, FloatArray]:
    """Also returns every voxel's whitened difference from its own exam's typical spectrum."""
    exams = np.split(
        impute_frame_medians(np.concatenate([one.values for one in samples])),
        np.cumsum([len(one.values) for one in samples])[:-1],
    )
    noise = np.array([max(float(np.median(np.concatenate([sample.noise for sample in samples]))), _QUIETEST)])

    def space_of(differences: FloatArray, centres: FloatArray) -> Space:
        variances, axes = np.linalg.eigh(np.cov(differences.T))
        centre = centres.mean(axis=0)
        return Space(centre, as_float32(axes[:, ::-1]), np.maximum(variances[::-1], 0), noise, centres - centre)

    medians = [np.median(values, axis=0) for values in exams]
    rough = space_of(
        np.concatenate([values - median for values, median in zip(exams, medians, strict=True)]), np.array(medians)
    )
    centres = [rough.typical(values) for values in exams]
    differences = np.concatenate(
        [aligned(values, own, np.mean(centres, axis=0)) for values, own in zip(exams, centres, strict=True)]
    )
    # CSF and white matter would stretch the axes that oedema moves along, so the scale is the commonest tissue's.
    distances = (rough.whiten(differences) ** 2).sum(axis=1)
    space = space_of(differences[distances <= np.quantile(distances, 0.75)], np.array(centres))
    return space, space.whiten(differences)
