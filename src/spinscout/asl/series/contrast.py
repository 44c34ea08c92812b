"""The linear model of a series' mean intensities, in which labelling is a small contrast between volumes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage, special

from spinscout.core.image import BoolArray, FloatArray, IntArray

_MAX_DRIFT_DEGREE = 3
_VOLUMES_PER_DRIFT_TERM = 6
_MIN_RESIDUAL_DOF = 8  # with fewer degrees of freedom, the residuals give no reliable variance
_PRIOR_DOF = 4  # the weight, in volumes, that the between-voxel variance then receives
_MAX_RESIDUAL_MADS = 4  # residuals are clipped here, because a sudden head movement corrupts a volume or two


@dataclass(frozen=True)
class HeadIntensities:
    """The (voxel, volume) values of a series' head."""

    voxels: FloatArray

    @cached_property
    def means(self) -> FloatArray:
        """(volume,) mean intensities."""
        return np.asarray(self.voxels.mean(axis=0))

    @classmethod
    def from_volumes(cls, volumes: FloatArray) -> Self:
        """Select the finite voxels of (x, y, slice, volume) that are brighter than the mean."""
        return cls(volumes[compute_head_mask(volumes)].astype(float))


@dataclass(frozen=True)
class Contrast:
    """The fit of one sign pattern.

    Attributes:
        difference: The mean intensity of the volumes with sign +1 minus that of the volumes with sign -1.
        log_p_value: The logarithm of its two-sided p-value.
        residual_sd: The SD of the intensities that the model does not explain, before outliers are clipped.
    """

    difference: float
    log_p_value: float
    residual_sd: float


def compute_head_mask(volumes: FloatArray) -> BoolArray:
    """Return the mask of the finite voxels of (x, y, slice, volume) whose neighbourhood is brighter than the mean."""
    mean_volume = volumes.mean(axis=3)
    is_finite = np.isfinite(mean_volume)
    smoothed = ndimage.uniform_filter(np.where(is_finite, mean_volume, 0), 3)
    return np.asarray(is_finite & (smoothed >= min(smoothed.mean(), smoothed[is_finite].max())))


def fit_contrast(head: HeadIntensities, indices: IntArray, signs: IntArray, pld_groups: IntArray) -> Contrast:
    """Test a sign pattern in a linear model that has a polynomial drift and one intercept per PLD.

    Args:
        head: The series' intensities.
        indices: The volumes to test.
        signs: +1 or -1 for each of `indices`.
        pld_groups: The group index for each of `indices`.
    """
    intensities = head.means[indices]
    volume_count = len(indices)
    intercepts = pld_groups[:, None] == np.unique(pld_groups)
    drift_degree = min(_MAX_DRIFT_DEGREE, (volume_count - intercepts.shape[1] + 1) // _VOLUMES_PER_DRIFT_TERM)
    drift = np.polynomial.legendre.legvander(np.linspace(-1, 1, volume_count), drift_degree)[:, 1:]
    # With one pair per PLD, a drift is collinear with the contrast.
    designs = (np.column_stack([signs / 2, intercepts, *terms]) for terms in ([drift], []))
    design = next((design for design in designs if np.linalg.matrix_rank(design) == design.shape[1]), None)
    if design is None:
        return Contrast(0.0, 0.0, np.inf)
    residual_dof = volume_count - design.shape[1]
    pseudoinverse = np.linalg.pinv(design)
    residuals = intensities - design @ (pseudoinverse @ intensities)
    unclipped_sd = float(np.sqrt(residuals @ residuals / residual_dof)) if residual_dof else np.inf
    prior_dof = 0
    prior_variance = 0.0
    if residual_dof >= _MIN_RESIDUAL_DOF:
        max_residual = _MAX_RESIDUAL_MADS * np.median(np.abs(residuals))
        intensities = intensities - residuals + np.clip(residuals, -max_residual, max_residual)
        residuals = intensities - design @ (pseudoinverse @ intensities)
    else:
        prior_dof = _PRIOR_DOF
        prior_variance = float(np.var(head.voxels[:, indices[0]] - head.voxels[:, indices[1]]) / len(head.voxels))
    residual_sd = np.sqrt((residuals @ residuals + prior_dof * prior_variance) / (residual_dof + prior_dof))
    difference = float(pseudoinverse[0] @ intensities)
    t_statistic = abs(difference) / max(residual_sd * np.linalg.norm(pseudoinverse[0]), 1e-12)
    p_value = 2 * special.stdtr(residual_dof + prior_dof, -t_statistic)
    return Contrast(difference, float(np.log(max(p_value, 1e-300))), unclipped_sd)
