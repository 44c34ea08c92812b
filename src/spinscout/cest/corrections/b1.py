"""B1 correction from spectra at several saturation powers (Windschuh 2015)."""

import numpy as np
from scipy.interpolate import PchipInterpolator

from spinscout.cest.series import ZSpectra
from spinscout.core.image import FloatArray, as_float32

_OFFSET_TOLERANCE_PPM = 0.01
_MIN_Z = 1e-3  # keeps 1/Z finite at the water line
_MAX_EXTRAPOLATION_RATIO = 1.001  # above the highest power; absorbs rounding in a B1 map


def can_correct_b1(powers: tuple[ZSpectra, ...]) -> bool:
    """Return whether there are two or more known powers, all at the same offsets."""
    offsets = powers[0].offsets_ppm
    return len(powers) > 1 and all(
        power.b1_ut
        and power.offsets_ppm.shape == offsets.shape
        and np.allclose(power.offsets_ppm, offsets, atol=_OFFSET_TOLERANCE_PPM)
        for power in powers
    )


def correct_b1(powers: tuple[ZSpectra, ...], relative_b1: FloatArray) -> tuple[ZSpectra, ...]:
    """Interpolate each voxel's spectra from the powers that it received to the nominal powers.

    Args:
        powers: Spectra in ascending order of power, which satisfy `can_correct_b1`.
        relative_b1: (voxel,) actual B1 divided by nominal B1.

    Returns:
        The corrected spectra. Z = 1 at zero power is the lowest sample. Nothing is extrapolated, so a nominal power
        is NaN in voxels that never received it.
    """
    nominal_ut = np.array([0, *(power.b1_ut for power in powers)])
    z = np.stack([np.ones_like(powers[0].values), *(power.values for power in powers)])
    # sqrt(1/Z - 1) is proportional to B1 for direct saturation, and only mildly curved for the exchanging pools.
    inverse_z = 1 / np.maximum(np.nan_to_num(z, nan=1), _MIN_Z) - 1
    coefficients = PchipInterpolator(nominal_ut, np.sign(inverse_z) * np.sqrt(np.abs(inverse_z))).c
    is_valid = np.isfinite(z).all(axis=0) & (relative_b1 > 0)[:, None]
    voxels = np.arange(len(relative_b1))
    corrected = []
    for power, target_ut in zip(powers, nominal_ut[1:], strict=True):
        required_ut = target_ut / np.where(relative_b1 > 0, relative_b1, 1)
        interval = np.clip(np.searchsorted(nominal_ut, required_ut) - 1, 0, len(powers) - 1)
        root = np.polyval(coefficients[:, interval, voxels], (required_ut - nominal_ut[interval])[:, None])
        is_in_range = required_ut <= nominal_ut[-1] * _MAX_EXTRAPOLATION_RATIO
        values = np.where(is_valid & is_in_range[:, None], 1 / (1 + root * np.abs(root)), np.nan)
        corrected.append(power.with_values(as_float32(values)))
    return tuple(corrected)
