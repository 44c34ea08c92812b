"""The parameters of the exchange fit, and the signal that they predict."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spinscout.cest.quantification.solutes import Solute
from spinscout.core.image import FloatArray
from spinscout.physics.eigenmode import MIN_SATURATION_S, solve_eigenmode
from spinscout.physics.propagation import propagate_schedule
from spinscout.physics.schedule import Schedule
from spinscout.physics.spins import Lineshape, PoolBatch, SpinBatch

# A parameter vector is water's columns, then those of each solute, then those of the semisolid pool.
LOG_T1, LOG_T2, WATER_PPM, RELATIVE_B1 = range(4)
LOG_RATE, LOG_FRACTION, LOG_POOL_T2, SHIFT_PPM = range(4)
COLUMNS_PER_POOL = 4

_MIN_LINE_OFFSETS = 2  # on each side of a line, for its position to be fitted
_LINE_RADIUS_PPM = 1.5
_MIN_FLANK_PPM = 0.05


class Prior(NamedTuple):
    """A parameter's Gaussian prior and bounds. A standard deviation of 0 fixes it."""

    mean: float
    sd: float
    lower: float = -np.inf
    upper: float = np.inf


def _define_log_prior(median: float, log_sd: float, lower: float, upper: float) -> Prior:
    return Prior(np.log(median), log_sd, np.log(lower), np.log(upper))


# The priors of rates and fractions only keep the equations solvable. The others are as wide as the values in tubes and
# tissues, so that a standard error includes what the protocol leaves unknown about them.
_UNINFORMATIVE_LOG_SD = 10.0
_WATER_T1 = _define_log_prior(2.3, 1.0, 0.05, 8.0)
_WATER_T2 = _define_log_prior(0.3, 5.0, 0.003, 5.0)
_WATER_SHIFT = Prior(0.0, 0.5, -3.0, 3.0)
_SOLUTE_RATE = _define_log_prior(300.0, _UNINFORMATIVE_LOG_SD, 3.0, 5e4)
_SOLUTE_FRACTION = _define_log_prior(1e-3, _UNINFORMATIVE_LOG_SD, 1e-6, 0.2)
_SOLUTE_T2 = _define_log_prior(0.04, 1.0, 2e-4, 2.0)
_ALIPHATIC_T2 = _define_log_prior(0.002, 1.5, 1e-4, 2.0)  # for a line below water, which is a broad relayed NOE
_SOLUTE_SHIFT_SD_PPM = 0.1
_SOLUTE_SHIFT_LIMIT_PPM = 0.5
_MT_RATE = _define_log_prior(35.0, _UNINFORMATIVE_LOG_SD, 3.0, 500.0)
_MT_FRACTION = _define_log_prior(0.08, _UNINFORMATIVE_LOG_SD, 1e-4, 0.6)
_MT_T2 = {
    "super-lorentzian": _define_log_prior(1e-5, 0.5, 2e-6, 1e-4),
    "lorentzian": _define_log_prior(4e-5, 0.7, 2e-6, 3e-4),
}
_MT_SHIFT = Prior(-1.5, 1.5, -6.0, 3.0)
_T2_MAP_LOG_SD = 0.3  # a measured T2 includes exchange broadening, which depends on the echo spacing


def get_pool_column(pool_index: int, column: int) -> int:
    """Return the index of a pool's parameter. The solutes come first, then the semisolid pool."""
    return COLUMNS_PER_POOL * (1 + pool_index) + column


@dataclass(frozen=True)
class FieldMaps:
    """Measured (voxel,) values; None where there is no map."""

    t1_s: FloatArray | None = None
    t2_s: FloatArray | None = None
    water_ppm: FloatArray | None = None
    relative_b1: FloatArray | None = None


@dataclass(frozen=True)
class Priors:
    """Every parameter's prior: (voxel, parameter) `means`, and (parameter,) `sds`, `lower` and `upper`."""

    means: FloatArray
    sds: FloatArray
    lower: FloatArray
    upper: FloatArray


@dataclass(frozen=True)
class ExchangeModel:
    """Water, solutes and an optional semisolid pool under one schedule. All pools share the observed T1.

    Attributes:
        solutes: The solutes.
        lineshape: The semisolid pool's line, or None without that pool.
        schedule: The frames.
        rad_s_per_ppm: One millionth of the angular Larmor frequency.
        use_kernel: Whether numba kernels solve the equations, which needs CPU tensors.
    """

    solutes: tuple[Solute, ...]
    lineshape: Lineshape | None
    schedule: Schedule
    rad_s_per_ppm: float
    use_kernel: bool = True

    @property
    def uses_eigenmode(self) -> bool:
        """Whether the saturation is continuous, and long enough for the slowest eigenmode to describe it."""
        is_saturated = self.schedule.nutation_rad_s > 0
        return self.schedule.is_continuous and bool((self.schedule.pulse_s[is_saturated] >= MIN_SATURATION_S).all())

    @property
    def sampled_ppm(self) -> FloatArray:
        """The distinct offsets of the saturated frames."""
        return np.unique((self.schedule.offsets_rad_s[self.schedule.nutation_rad_s > 0] / self.rad_s_per_ppm).round(2))

    def predict_signal(self, parameters: Tensor, *, exact: bool = False) -> Tensor:
        """Return (system, frame) signed z-magnetisations for (system, parameter) values."""
        solve = solve_eigenmode if self.uses_eigenmode and not exact else propagate_schedule
        return solve(self._build_spins(parameters), self.schedule, use_kernel=self.use_kernel)

    def build_priors(self, maps: FieldMaps, voxel_count: int) -> Priors:
        """Fix the parameters that a map gives or that the offsets do not sample, and set the others' priors."""
        priors = [
            _WATER_T1 if maps.t1_s is None else Prior(0, 0),
            _WATER_T2 if maps.t2_s is None else _WATER_T2._replace(sd=_T2_MAP_LOG_SD),
            _WATER_SHIFT if maps.water_ppm is None and self._can_locate_water() else Prior(0, 0),
            Prior(1, 0),
        ]
        for solute in self.solutes:
            shift_ppm = solute.shift_ppm
            shift_sd = _SOLUTE_SHIFT_SD_PPM if self._is_line_sampled(shift_ppm) else 0
            shift = Prior(shift_ppm, shift_sd, shift_ppm - _SOLUTE_SHIFT_LIMIT_PPM, shift_ppm + _SOLUTE_SHIFT_LIMIT_PPM)
            t2 = _SOLUTE_T2 if shift_ppm > 0 else _ALIPHATIC_T2
            priors += [_SOLUTE_RATE, _SOLUTE_FRACTION, Prior(np.log(solute.t2_s), 0) if solute.t2_s else t2, shift]
        if self.lineshape:
            priors += [_MT_RATE, _MT_FRACTION, _MT_T2[self.lineshape], _MT_SHIFT]
        means, sds, lower, upper = np.array(priors, float).T
        means = np.tile(means, (voxel_count, 1))
        for column, values in enumerate((maps.t1_s, maps.t2_s, maps.water_ppm, maps.relative_b1)):
            if values is not None:
                means[:, column] = np.log(values) if column in (LOG_T1, LOG_T2) else values
        return Priors(means, sds, lower, upper)

    def _is_line_sampled(self, centre_ppm: float) -> bool:
        distances = self.sampled_ppm - centre_ppm
        distances = distances[(np.abs(distances) > _MIN_FLANK_PPM) & (np.abs(distances) <= _LINE_RADIUS_PPM)]
        return bool(min((distances < 0).sum(), (distances > 0).sum()) >= _MIN_LINE_OFFSETS)

    def _can_locate_water(self) -> bool:
        """Return whether the offsets sample water's line, or its wings at several offsets on each side."""
        offsets = self.sampled_ppm
        return bool(min((offsets < 0).sum(), (offsets > 0).sum()) > _MIN_LINE_OFFSETS) or self._is_line_sampled(0)

    def _build_spins(self, parameters: Tensor) -> SpinBatch:
        columns = parameters.T[..., None]
        r1_per_s = (-columns[LOG_T1]).exp()
        pools = [
            PoolBatch(
                frequency_rad_s=(columns[WATER_PPM] + pool[SHIFT_PPM]) * self.rad_s_per_ppm,
                fraction=pool[LOG_FRACTION].exp(),
                exchange_per_s=pool[LOG_RATE].exp(),
                r1_per_s=r1_per_s,
                r2_per_s=(-pool[LOG_POOL_T2]).exp(),
            )
            for pool in columns.split(COLUMNS_PER_POOL)[1:]
        ]
        ones = torch.ones_like(r1_per_s)
        water = PoolBatch(columns[WATER_PPM] * self.rad_s_per_ppm, ones, ones, r1_per_s, (-columns[LOG_T2]).exp())
        solutes = tuple(pools[: len(self.solutes)])
        if self.lineshape:
            return SpinBatch(water, columns[RELATIVE_B1], solutes, pools[-1], self.lineshape)
        return SpinBatch(water, columns[RELATIVE_B1], solutes)
