"""Continuous-wave saturation of a spin system, in the scanner's units."""

import numpy as np

from spinscout.cest.series import GYROMAGNETIC_MHZ_PER_T
from spinscout.core.image import FloatArray
from spinscout.physics.bloch_mcconnell import Pool, SpinSystem, compute_water_magnetisation

__all__ = ["Pool", "SpinSystem", "saturate"]

_RAD_S_PER_UT = 2 * np.pi * GYROMAGNETIC_MHZ_PER_T


def saturate(
    system: SpinSystem,
    offsets_ppm: FloatArray,
    b1_ut: FloatArray | float,
    time_s: float,
    field_t: float,
    start: float = 1.0,
) -> FloatArray:
    """Compute water's z-magnetisation after a continuous-wave pulse, as a fraction of equilibrium.

    Args:
        system: Water and its pools.
        offsets_ppm: Saturation offsets from water.
        b1_ut: The pulse amplitude; broadcast against `offsets_ppm`.
        time_s: The pulse duration.
        field_t: The static field strength.
        start: Each pool's z-magnetisation before the pulse, as a fraction of its equilibrium.
    """
    return compute_water_magnetisation(
        system,
        offsets_ppm,
        nutation_rad_s=_RAD_S_PER_UT * np.asarray(b1_ut),
        rad_s_per_ppm=_RAD_S_PER_UT * field_t,
        time_s=time_s,
        initial_fraction=start,
    )
