"""Voxelwise z-scores of a perfusion map against normal maps.

Maps are on the template's grid and are normalised to a grey-matter mean of 1.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from spinscout.asl.metrics.spatial import compute_expected_perfusion
from spinscout.asl.registration.template import load_template
from spinscout.core.image import FloatArray, as_float32
from spinscout.numerics.smoothing import smooth_finite_voxels

_FWHM_MM = 10.0  # tolerates the error of an affine alignment
_VALUE_RANGE = (-3, 6)  # limits the influence of extreme voxels
_MIN_SD = 0.04  # added in quadrature, so that a very uniform cohort does not exaggerate small deviations
TEMPLATE_SD = 0.2  # approximately the deviation of good real scans from the template
_MIN_SCANS_PER_VOXEL = 5  # fewer give no usable variance


@dataclass(frozen=True)
class NormalAtlas:
    """Voxelwise sums over normal maps, from which any one map can be subtracted again.

    Attributes:
        moment_sums: (3, x, y, z) count, sum and sum of squares.
    """

    moment_sums: FloatArray

    @classmethod
    def from_volumes(cls, volumes: Iterable[FloatArray]) -> Self:
        """Accumulate the maps one at a time."""
        zeros = np.zeros((3, *load_template().grid.grid_shape), np.float32)
        return cls(sum((_compute_moments(_smooth_brain(volume)) for volume in volumes), zeros))

    def compute_deviation(self, volume: FloatArray, *, is_member: bool) -> FloatArray:
        """Return the z-score map of `volume`. If `is_member`, its contribution to the atlas is removed first."""
        smoothed = _smooth_brain(volume)
        count, total, squares = self.moment_sums - _compute_moments(smoothed) if is_member else self.moment_sums
        count = np.where(count >= _MIN_SCANS_PER_VOXEL, count, np.nan)
        predictive_variance = np.maximum(squares - total**2 / count, 0) / (count - 1) * (1 + 1 / count)
        predictive_variance = smooth_finite_voxels(predictive_variance, load_template().grid.spacing_mm, _FWHM_MM)
        return (smoothed - total / count) / np.sqrt(predictive_variance + _MIN_SD**2)


def compute_template_deviation(volume: FloatArray) -> FloatArray:
    """Return an approximate z-score map against the template, for a scan without a reference."""
    smoothed = _smooth_brain(volume)
    expected = _smooth_brain(np.where(np.isfinite(volume), compute_expected_perfusion(), np.nan))
    mask = np.isfinite(smoothed)
    gain = smoothed[mask].sum() / max(float(expected[mask].sum()), 1)  # blur lowers the normalising mean
    return (smoothed - expected * gain) / TEMPLATE_SD


def _smooth_brain(volume: FloatArray) -> FloatArray:
    template = load_template()
    masked = np.where(template.brain, np.clip(volume, *_VALUE_RANGE), np.nan)
    return smooth_finite_voxels(masked, template.grid.spacing_mm, _FWHM_MM)


def _compute_moments(volume: FloatArray) -> FloatArray:
    values = np.nan_to_num(volume)
    return as_float32([np.isfinite(volume), values, values**2])
