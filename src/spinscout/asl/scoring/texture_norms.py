"""The deviation of a scan's block statistics from those of normal scans. It assumes nothing about any artefact."""

import itertools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage, special

from spinscout.asl.metrics.texture import FEATURE_NAMES, IMAGE_NAMES
from spinscout.core.image import FloatArray, as_float32

MIN_TEXTURE_SCANS = 12  # fewer give no usable SD in each block
_MIN_COVERAGE = 0.8  # of the normal scans; a block that fewer have measured is ignored
_MIN_FEATURE_SD = 0.03  # of a log RMS, added in quadrature
_NEIGHBOURHOOD_BLOCKS = 3  # per axis; averaging over it reveals faint, extended artefacts
_MIN_DEVIATION_SD = 0.1  # of a log deviation, so that a very uniform cohort does not flag negligible differences
_Z_THRESHOLD = 5.0  # high, since there are 24 deviations and their tails are long
_INLIER_ITERATIONS = 3
_MAX_INLIER_STRENGTH = 0.9  # below 1, so that mild artefacts do not widen the norms


@dataclass(frozen=True)
class TextureDeviation:
    """The feature of a scan that deviates most. A `strength` of 0 is typical, and 1 is the threshold."""

    strength: float
    image_name: str
    feature_name: str


@dataclass(frozen=True)
class TextureNorms:
    """The block statistics of normal scans, as sums from which any one scan can be subtracted again.

    Attributes:
        digests: The scans' file digests.
        moment_sums: (3, block, block, block, feature) count, sum and sum of squares.
        log_deviations: (scan, scale x feature) deviation of each scan from the others.
    """

    digests: tuple[str, ...]
    moment_sums: FloatArray
    log_deviations: FloatArray

    @classmethod
    def fit(cls, textures: Mapping[str, FloatArray]) -> "TextureNorms | None":
        """Fit to the most typical scans and those near them; None if there are too few.

        The metrics do not detect these artefacts, so the scans that they call normal may include some.
        """
        if len(textures) < MIN_TEXTURE_SCANS:
            return None
        min_inlier_count = max(MIN_TEXTURE_SCANS, len(textures) // 2 + 1)

        def fit_lowest(scores: FloatArray, limit: float) -> "TextureNorms":
            is_inlier = scores <= max(limit, np.sort(scores)[min_inlier_count - 1])
            return cls._from_inliers(dict(itertools.compress(textures.items(), is_inlier)))

        norms = fit_lowest(_compute_median_deviations(np.stack(list(textures.values()))), -np.inf)
        for _ in range(_INLIER_ITERATIONS):
            strengths = np.array([norms.compute_deviation(*item).strength for item in textures.items()])
            norms = fit_lowest(strengths, _MAX_INLIER_STRENGTH)
        return norms

    @classmethod
    def _from_inliers(cls, textures: Mapping[str, FloatArray]) -> Self:
        moments = [_compute_moments(texture) for texture in textures.values()]
        sums = np.sum(moments, axis=0)
        deviations = [
            _compute_log_deviations(texture, sums - scan_moments)
            for texture, scan_moments in zip(textures.values(), moments, strict=True)
        ]
        return cls(tuple(textures), sums, np.array(deviations))

    def compute_deviation(self, digest: str, texture: FloatArray) -> TextureDeviation:
        """Return the scan's greatest excess over the other scans' deviations. Absent images are ignored."""
        sums = self.moment_sums - _compute_moments(texture) if digest in self.digests else self.moment_sums
        others = self.log_deviations[np.array(self.digests) != digest]
        count = len(others)
        t_threshold = special.stdtrit(count - 1, special.ndtr(_Z_THRESHOLD)) * np.sqrt(1 + 1 / count)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # NaN for an image that is absent
            limits = np.maximum(t_threshold * np.nanstd(others, axis=0, ddof=1), _Z_THRESHOLD * _MIN_DEVIATION_SD)
            excess = _compute_log_deviations(texture, sums) - np.nanmean(others, axis=0)
        strengths = np.nan_to_num(excess / limits, nan=-np.inf)
        strengths = strengths.reshape(-1, len(IMAGE_NAMES), len(FEATURE_NAMES)).max(axis=0)
        image_index, feature_index = np.unravel_index(strengths.argmax(), strengths.shape)
        return TextureDeviation(max(float(strengths.max()), 0), IMAGE_NAMES[image_index], FEATURE_NAMES[feature_index])


def _compute_moments(texture: FloatArray) -> FloatArray:
    values = np.nan_to_num(texture).astype(float)
    return np.stack([np.isfinite(texture), values, values**2])


def _compute_log_deviations(texture: FloatArray, moment_sums: FloatArray) -> FloatArray:
    count, total, squares = moment_sums
    count = np.where(count >= max(_MIN_COVERAGE * count.max(), 2), count, np.nan)
    variance = np.maximum(squares - total**2 / count, 0) / (count - 1)
    return _summarise_z_scores((texture - total / count) / np.sqrt(variance + _MIN_FEATURE_SD**2))


def _summarise_z_scores(z_scores: FloatArray) -> FloatArray:
    """Return the log RMS over the blocks of each feature's z-scores, and of their neighbourhood means."""
    is_finite = np.isfinite(z_scores)
    local = np.nan_to_num(z_scores)
    sums, weights = ndimage.uniform_filter(
        as_float32([local, is_finite]), _NEIGHBOURHOOD_BLOCKS, mode="constant", axes=(1, 2, 3)
    )
    regional = np.divide(sums, weights, out=np.zeros_like(sums), where=is_finite)
    squares = np.stack([local, regional]) ** 2
    block_counts = is_finite.sum(axis=(0, 1, 2))
    means = squares.sum(axis=(1, 2, 3)) / np.where(block_counts > 0, block_counts, np.nan)
    return np.asarray(np.log(np.maximum(means, np.finfo(float).eps)).ravel() / 2)


def _compute_median_deviations(textures: FloatArray) -> FloatArray:
    """Return (scan,) greatest log deviations from medians alone, which a common artefact cannot bias much."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # NaN outside the field of view
        residuals = textures - np.nanmedian(textures, axis=0)
        scale = np.hypot(np.nanmedian(np.abs(residuals), axis=0), _MIN_FEATURE_SD)
        deviations = np.array([_summarise_z_scores(residual / scale) for residual in residuals])
        return np.asarray(np.nan_to_num(deviations - np.nanmedian(deviations, axis=0)).max(axis=1))
