"""Small exams of Lorentzian spectra, with a ring of a second tissue."""

import numpy as np

from spinscout.cest.series import SpectrumSet, ZSpectra

X, Y = np.mgrid[-1:1:28j, -1:1:22j][..., None]
MASK = np.hypot(X, Y) < 1
OFFSETS = np.arange(-6, 6.1, 0.5)


def disc(x, y, radius):
    return (np.hypot(X - x, Y - y) < radius)[MASK]


def exam(seed, amide_loss=0.0, noe_loss=0.0, offsets=OFFSETS, powers=(1.0,), noise=0.004, **protocol):
    """The losses are shares of a line, for all voxels or for each."""
    random = np.random.default_rng(seed)
    ring = np.exp(-(((np.hypot(X, Y)[MASK] - 0.6) / 0.08) ** 2))
    lines = [
        (0.75, 1.6, 0),
        (0.1 + 0.06 * ring, 30, -1),
        (0.04 * (1 - amide_loss), 1.6, 3.5),
        (0.06 * (1 - noe_loss), 3, -3.5),
    ]
    depth = sum(
        np.reshape(amplitude * random.normal(1, 0.02), (-1, 1)) / (1 + (2 * (offsets - centre) / width) ** 2)
        for amplitude, width, centre in lines
    )
    spectra = tuple(
        ZSpectra(np.float32(1 - depth * power**0.1 + random.normal(0, noise, depth.shape)), offsets, power)
        for power in powers
    )
    return SpectrumSet(spectra, MASK, **{"time_s": 3.0, "field_t": 7.0} | protocol)


def sample(protocol, spectra):
    return protocol.sample(spectra, spectra)
