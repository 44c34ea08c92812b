"""How healthy spectra vary across a slice, at each spatial scale, and where lesions lie among those variations.

This works on measured spectra, whose noise is independent from voxel to voxel. Denoising blurs a faint lesion's edge,
which is what tells it from a healthy patch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from spinscout.anomaly.protocol import Protocol, Sample, compute_inverse_variance_weights
from spinscout.anomaly.region_search.search import Residuals
from spinscout.anomaly.region_search.whitening import LEADING, Space, aligned
from spinscout.anomaly.stroke_prior.lesion_spectra import KINDS, healthy_variety, lesion_changes
from spinscout.anomaly.stroke_prior.pools import fitted_tissues
from spinscout.anomaly.stroke_prior.slice_cells import Plane, cell_side, planes
from spinscout.anomaly.stroke_prior.spatial_basis import BANDS, Waves
from spinscout.core.image import FloatArray, as_float32

_MOST_CELLS = 900
_LESION_COMPONENTS = 8  # beyond the leading ones of healthy tissue
_RANK = 12
_BROAD_BANDS = 5  # those in which tissue varies by more than noise does
_OTHER_TISSUE, _FLUID = 0.03, 0.06  # RMS differences in Z from grey matter: white matter lies between them
_BORDER_VARIETY = 0.15  # of healthy_variety, in the change at a healthy border
_RIDGE, _UNSEEN_VARIETY = 0.02, 0.05  # added to each band's covariance, as shares of its excess over noise
_SMOOTHED = 1.6  # the two finest bands' ratio of variances where there is only noise: 1 to 1.4 as scanners give it
_SMOOTHER = 1.45  # that ratio in a slice, over the training exams'


@dataclass(frozen=True)
class ResidualSample:
    """A sample, and what the detector made of it."""

    sample: Sample
    residual: FloatArray  # (voxel, frame): the spectrum less the expected one
    steadiness: FloatArray  # (voxel,)

    @classmethod
    def of(cls, sample: Sample, residuals: Residuals) -> "ResidualSample":
        """Copy the residuals of `sample` to the CPU."""
        return cls(sample, residuals.z.cpu().numpy(), residuals.steadiness.cpu().numpy())


@dataclass(frozen=True)
class Slice:
    """The spectra of one slice, on cells, with their spatial basis."""

    plane: Plane
    waves: Waves
    components: FloatArray  # (cell, component): measured spectra
    solid: FloatArray  # (cell,): from 1 in tissue to near 0 in fluid, which a lesion surrounds without changing it


@dataclass(frozen=True)
class Texture:
    """The covariances of healthy spectra per spatial band, and the priors of the stroke types."""

    space: Space
    basis: FloatArray  # (frame, component): orthonormal, over the noise SD
    side: FloatArray  # (1,): of the training exams' cells, in voxels
    noise: FloatArray  # (component, component): the finest band's covariance
    excesses: FloatArray  # (band, component, component): what each band's has beyond that
    # (kind, component, 1 + rank): each kind's mean change, then the root of its covariance. The last is no lesion, but
    # the change at a border between two healthy tissues.
    steps: FloatArray
    shares: FloatArray  # (kind,): each lesion's prior probability

    @classmethod
    def fit(cls, space: Space, protocol: Protocol, exams: Sequence[ResidualSample]) -> "Texture | None":
        """From healthy exams. None where no slice is large enough, or the spectra had been smoothed in space."""
        tissues, leading = fitted_tissues(protocol, space.centre), min(LEADING, len(space.centre))
        changes = lesion_changes(protocol, tissues)
        directions = np.concatenate(changes) / np.linalg.norm(space.whiten(np.concatenate(changes)), axis=1)[:, None]
        rest = directions @ space.axes[:, leading:]
        beyond = space.axes[:, leading:] @ np.linalg.eigh(rest.T @ rest)[1][:, -_LESION_COMPONENTS:]
        basis = as_float32(np.c_[space.axes[:, :leading], beyond] / space.noise[0])
        side = np.array([int(np.median([cell_side(exam.sample.mask, _MOST_CELLS) for exam in exams]))])
        later = np.empty(0)
        texture = cls(space, basis, side, later, later, later, np.array([kind.share for kind in KINDS]))

        slices = [texture.slice(exam, *where) for exam in exams for where in texture.planes(exam.sample)]
        if not (slices := [one for one in slices if one]):
            return None
        scatters = np.sum([one.waves.scatters(one.components) for one in slices], axis=0)
        counts = np.sum([one.waves.counts for one in slices], axis=0)
        noise = scatters[-1] / counts[-1] + 1e-3 * np.eye(basis.shape[1])
        if np.quantile(linalg.eigvalsh(scatters[-2] / max(counts[-2], 1), noise), 0.15) > _SMOOTHED:
            return None
        variety = healthy_variety(protocol, tissues) @ basis
        excesses, variety = _excesses(scatters, counts, noise), variety.T @ variety
        border = np.tensordot(counts / counts.sum(), excesses, 1) + _BORDER_VARIETY * variety
        steps = [_mean_and_root(kind.mean(axis=0), np.cov(kind.T)) for kind in changes @ basis]
        steps.append(_mean_and_root(np.zeros(len(border)), border))
        # A few animals don't show every way in which tissue varies.
        unseen = _UNSEEN_VARIETY * variety / np.trace(np.linalg.solve(noise, variety)) + _RIDGE * noise / len(noise)
        excesses += np.einsum("bcd,cd", excesses, np.linalg.inv(noise))[:, None, None] * unseen
        return replace(texture, noise=noise, excesses=excesses, steps=np.array(steps))

    def planes(self, sample: Sample) -> list[tuple[Plane, FloatArray]]:
        """Each with the exam's typical spectrum."""
        side, typical = cell_side(sample.mask, int(1.3 * _MOST_CELLS)), self.space.typical(sample.values)
        return [(plane, typical) for plane in planes(sample.mask, max(int(self.side[0]), side))]

    def slice(self, exam: ResidualSample, plane: Plane, typical: FloatArray) -> Slice | None:
        """None where too little of it can be trusted.

        The detector's expected spectra show where CSF and tracts lie, without the lesion and the noise.
        """
        sample = exam.sample
        expected = plane.to_cells(sample.values) - plane.to_cells(exam.residual)
        space, scales = self.space, self.space.scales()
        # Whitening fills in missing frames.
        measured, tissue = (
            space.whiten(aligned(values, typical, space.centre)) * scales
            for values in (plane.to_cells(sample.measured), expected)
        )
        distances = np.sqrt(np.mean(tissue**2, axis=1))
        commonness = 1 / (1 + (distances / _OTHER_TISSUE) ** 4)
        weights = (
            commonness
            * compute_inverse_variance_weights(plane.to_cells(sample.noise))
            * plane.to_cells(exam.steadiness)
        )
        # The cells beside a ventricle hold a little CSF, which looks like a ring of oedema.
        waves = Waves(plane, weights, np.maximum(plane.most_around(distances) ** 2 - _FLUID**2, 0))
        if waves.counts[-1] < 2 * self.basis.shape[1] or not len(waves.bands):
            return None
        return Slice(plane, waves, as_float32(measured @ (space.axes.T @ self.basis)), _solid(expected, typical))

    def precisions(self, one: Slice) -> FloatArray | None:
        """For each band. A slice shows its own noise, motion and thin tissues in the finest one.

        None where it is much smoother than the training exams, so that noise would pass for edges.
        """
        own = one.waves.scatters(one.components)[-2:] / np.maximum(one.waves.counts[-2:], 1)[:, None, None]
        pairs = zip(own, self.noise + self.excesses[-2:], strict=True)
        # Each band's largest variance is left out, since it may be a lesion's edge.
        next_finest, finest = (linalg.eigvalsh(*pair)[:-1].sum() for pair in pairs)
        if next_finest >= _SMOOTHER * finest:
            return None
        ratios, axes = linalg.eigh(own[-1], self.noise)
        trust, back = one.waves.counts[-1] / (one.waves.counts[-1] + 4 * len(ratios)), self.noise @ axes
        ratios = trust * ratios + (1 - trust) * np.median(ratios) + 1e-2
        # Slight smoothing, as by a motion correction, takes noise out of the finest band and leaves it in the others.
        louder = np.r_[np.full(BANDS - 1, max(next_finest / finest, 1) ** 2), 1]
        return np.asarray(np.linalg.inv(louder[:, None, None] * (back * ratios @ back.T) + self.excesses))


def _solid(spectra: FloatArray, typical: FloatArray) -> FloatArray:
    """Fluid has no MT, so it is hardly saturated far from water. At a low power, nor is tissue."""
    far = typical >= np.nanquantile(typical, 0.7)
    usual, saturated = 1 - typical[far], 1 - spectra[:, far]
    if usual.mean() < 0.03:
        return np.ones(len(spectra), np.float32)
    shares = np.nansum(saturated, axis=1) / np.maximum(np.isfinite(saturated) @ usual, 1e-6)
    return np.asarray(np.clip(0.5 + (shares - 0.7) / 0.3, 0.1, 1))


def _mean_and_root(mean: FloatArray, covariance: FloatArray) -> FloatArray:
    variances, axes = np.linalg.eigh(covariance)
    return np.column_stack([mean, (axes * np.sqrt(variances.clip(0)))[:, -_RANK:]])


def _excesses(scatters: FloatArray, counts: FloatArray, noise: FloatArray) -> FloatArray:
    """Broad waves are few, so all bands share their axes, and no variance is less than in the next finer band."""
    broad = max(float(counts[:_BROAD_BANDS].sum()), 1)
    axes = linalg.eigh(scatters[:_BROAD_BANDS].sum(axis=0), noise)[1]
    ratios = [np.ones(len(noise))]
    for band in reversed(range(BANDS - 1)):
        own = (np.einsum("ca,cd,da->a", axes, scatters[band], axes) + 4 * ratios[-1]) / (counts[band] + 4)
        overfit = 1 + len(noise) / broad * (band < _BROAD_BANDS)  # the axes were chosen on these same waves
        ratios.append(np.maximum(ratios[-1], own * overfit))
    back = noise @ axes
    return np.asarray(back * (np.array(ratios[::-1])[:, None] - 1) @ back.T)
