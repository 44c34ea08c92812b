"""Which estimates of the exchange fit the data support."""

from dataclasses import dataclass

import numpy as np

from spinscout.core.image import BoolArray, FloatArray, IntArray

# Beyond this, the 95% interval spans over a factor of three, and the linearised error does not describe it.
MAX_RELATIVE_ERROR = 0.3
_MIN_SUPPORTED_FRACTION = 0.02  # of the voxels; fewer are those that pass by chance


@dataclass(frozen=True)
class Estimate:
    """A positive parameter in every voxel.

    Attributes:
        values: (voxel,) estimates.
        relative_errors: (voxel,) standard errors divided by `values`; infinite at a bound.
        unit: The unit of `values`.
    """

    values: FloatArray
    relative_errors: FloatArray
    unit: str


def select_identified_voxels(estimate: Estimate, clusters: IntArray) -> BoolArray:
    """Return (voxel,) flags for the estimates that are precise enough, as are most in their cluster.

    Without the second condition, the voxels that noise favours would pass, and their values are biased.
    """
    is_precise = (estimate.relative_errors <= MAX_RELATIVE_ERROR) & np.isfinite(estimate.values)
    precise_fractions = np.bincount(clusters, is_precise) / np.bincount(clusters)
    is_identified = is_precise & (precise_fractions > 0.5)[clusters]
    return np.asarray(is_identified & (is_identified.mean() >= _MIN_SUPPORTED_FRACTION))
