"""One spin system in plain numbers, and its exact response to a continuous-wave pulse."""

from dataclasses import dataclass

import numpy as np
import torch

from spinscout.core.image import FloatArray
from spinscout.physics.propagation import compute_pulse_propagator
from spinscout.physics.schedule import Schedule
from spinscout.physics.spins import PoolBatch, SpinBatch


@dataclass(frozen=True)
class Pool:
    """Protons that exchange with water."""

    shift_ppm: float
    fraction: float  # of the water protons
    exchange_per_s: float  # from this pool to water
    t2_s: float
    t1_s: float = 1.0


@dataclass(frozen=True)
class SpinSystem:
    """Water's relaxation times, and the pools that exchange with it."""

    t1_s: float
    t2_s: float
    pools: tuple[Pool, ...] = ()
    semisolid: Pool | None = None  # only its z-magnetisation is modelled; its line is Lorentzian


def compute_water_magnetisation(
    system: SpinSystem,
    offsets_ppm: FloatArray,
    *,
    nutation_rad_s: FloatArray | float,
    rad_s_per_ppm: float,
    time_s: float,
    initial_fraction: float = 1.0,
) -> FloatArray:
    """Compute water's z-magnetisation after a continuous-wave pulse, as a fraction of equilibrium.

    Args:
        system: Water and its pools.
        offsets_ppm: Saturation offsets from water.
        nutation_rad_s: The pulse amplitude, gamma * B1; broadcast against `offsets_ppm`.
        rad_s_per_ppm: One millionth of the angular Larmor frequency.
        time_s: The pulse duration.
        initial_fraction: Each pool's z-magnetisation before the pulse, as a fraction of its equilibrium.
    """
    offsets, nutation = np.broadcast_arrays(offsets_ppm, nutation_rad_s)
    schedule = Schedule.create_continuous(rad_s_per_ppm * offsets.ravel(), nutation.ravel(), time_s)
    spins = convert_system(system, rad_s_per_ppm)
    water_z = 2 * (1 + len(system.pools))
    response = compute_pulse_propagator(spins, schedule)[0, :, water_z, water_z:].numpy()
    return np.asarray(initial_fraction * response[:, :-1].sum(axis=1) + response[:, -1]).reshape(offsets.shape)


def convert_system(system: SpinSystem, rad_s_per_ppm: float) -> SpinBatch:
    """Return a batch of one system, with water at the carrier frequency and B1 at its nominal value."""

    def convert_pool(pool: Pool) -> PoolBatch:
        values = [pool.shift_ppm * rad_s_per_ppm, pool.fraction, pool.exchange_per_s, 1 / pool.t1_s, 1 / pool.t2_s]
        return PoolBatch(*torch.tensor(values, dtype=torch.float64).reshape(-1, 1, 1))

    return SpinBatch(
        water=convert_pool(Pool(0, 1, 0, system.t2_s, system.t1_s)),
        relative_b1=torch.ones((1, 1), dtype=torch.float64),
        solutes=tuple(map(convert_pool, system.pools)),
        semisolid=convert_pool(system.semisolid) if system.semisolid else None,
    )
