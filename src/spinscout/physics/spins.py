"""Batches of spin systems as float64 tensors, and the absorption lines of a semisolid pool."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

Lineshape = Literal["lorentzian", "super-lorentzian"]

# The super-Lorentzian is tabulated over detuning * T2. It diverges at 0, so it is held constant below the range.
_TABLE_RANGE = (0.01, 8.0)
_TABLE_SIZE = 2048
_ORIENTATION_COUNT = 4000  # of the powder average; resolves the magic angle at the lower end of the range


@dataclass(frozen=True)
class PoolBatch:
    """One pool of each system. Every attribute has the shape (system, 1), which broadcasts against frames.

    Attributes:
        frequency_rad_s: The resonance frequency relative to the carrier.
        fraction: The pool's protons divided by those of water.
        exchange_per_s: The exchange rate from this pool to water.
        r1_per_s: The longitudinal relaxation rate.
        r2_per_s: The transverse relaxation rate.
    """

    frequency_rad_s: Tensor
    fraction: Tensor
    exchange_per_s: Tensor
    r1_per_s: Tensor
    r2_per_s: Tensor


@dataclass(frozen=True)
class SpinBatch:
    """Spin systems with the same pools.

    Attributes:
        water: Its fraction and exchange rate are unused.
        relative_b1: (system, 1) B1 as a fraction of its nominal value.
        solutes: Pools with transverse magnetisation, which exchange with water only.
        semisolid: A pool of which only the z-magnetisation is modelled.
        lineshape: The semisolid's absorption line.
    """

    water: PoolBatch
    relative_b1: Tensor
    solutes: tuple[PoolBatch, ...] = ()
    semisolid: PoolBatch | None = None
    lineshape: Lineshape = "lorentzian"

    @property
    def pools(self) -> tuple[PoolBatch, ...]:
        """The solutes, followed by the semisolid."""
        return (*self.solutes, self.semisolid) if self.semisolid else self.solutes

    def convert_array(self, values: np.ndarray) -> Tensor:
        """Copy an array to a float64 tensor on this batch's device."""
        return self.relative_b1.new_tensor(values)


def compute_absorption(pool: PoolBatch, lineshape: Lineshape, offsets_rad_s: Tensor) -> Tensor:
    """Return (system, frame) saturation rates of a semisolid pool divided by the squared nutation rate, in s."""
    detuning = (pool.frequency_rad_s - offsets_rad_s).abs() / pool.r2_per_s
    if lineshape == "lorentzian":
        return 1 / (pool.r2_per_s * (1 + detuning**2))
    table = detuning.new_tensor(_tabulate_super_lorentzian())
    start, stop = np.log(_TABLE_RANGE)
    position = (detuning.clamp(*_TABLE_RANGE).log() - start) * ((_TABLE_SIZE - 1) / (stop - start))
    index = position.long().clamp(0, _TABLE_SIZE - 2)
    return torch.lerp(table[index], table[index + 1], position - index) / pool.r2_per_s


@cache
def _tabulate_super_lorentzian() -> np.ndarray:
    """Return pi * g / T2 (Morrison and Henkelman 1995) at logarithmically spaced values of detuning * T2."""
    cosines = (np.arange(_ORIENTATION_COUNT) + 0.5) / _ORIENTATION_COUNT
    widths = np.abs(3 * cosines**2 - 1)
    detunings = np.geomspace(*_TABLE_RANGE, _TABLE_SIZE)
    return np.sqrt(2 * np.pi) * np.array([np.mean(np.exp(-2 * (x / widths) ** 2) / widths) for x in detunings])
