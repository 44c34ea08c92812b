"""The noise of a map that has no repeats, from its neighbouring voxels."""

import numpy as np
from scipy.stats import median_abs_deviation

from spinscout.core.image import BoolArray, FloatArray, scatter_to_grid


def estimate_map_noise(values: FloatArray, mask: BoolArray) -> float:
    """Return the standard deviation of (voxel,) values' white noise; NaN if no voxels are adjacent in a slice."""
    volume = scatter_to_grid(values, mask)
    differences = [steps[np.isfinite(steps)] for steps in (np.diff(volume, axis=0), np.diff(volume, axis=1))]
    # Structure only adds to the differences, so the smoother direction is the better estimate.
    sds = [median_abs_deviation(steps, scale="normal") for steps in differences if len(steps)]
    return float(min(sds, default=np.nan) / np.sqrt(2))
