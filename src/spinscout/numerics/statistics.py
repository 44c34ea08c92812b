"""Robust scale estimates and confidence intervals."""

import numpy as np
from scipy import special

from spinscout.core.image import FloatArray

# The ratio of a normal distribution's SD to its median absolute deviation (MAD).
SD_PER_MAD = float(1 / special.ndtri(0.75))


def estimate_robust_sd(values: FloatArray) -> float:
    """Estimate the SD of `values` from their MAD, ignoring NaN."""
    return float(SD_PER_MAD * np.nanmedian(np.abs(values - np.nanmedian(values))))


def compute_interval_half_width(values: FloatArray) -> float:
    """Return half the width of the 95% t interval of the mean of `values`; NaN for fewer than two."""
    if len(values) < 2:
        return np.nan
    return float(special.stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(len(values)))
