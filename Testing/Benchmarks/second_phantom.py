"""A second rat phantom that shares no code or tissue value with the simulator, to check that results carry over.

Its spectra are the steady-state R1-rho approximation (Zaiss 2013). Animals differ in T1 and B1 by much more than in
the simulator, tissue within one varies less, and the lesion is acidosis alone, from 2% to 30% of the brain.
"""

from types import SimpleNamespace

import numpy as np
from scipy import ndimage

from spinscout.cest.series import Saturation, Series
from spinscout.core.image import Image

_PER_PPM, _PER_UT = 2 * np.pi * 300, 2 * np.pi * 42.577
_OFFSETS = np.r_[-10, -8, -6, -5:5.01:0.25, 6, 8, 10]
# T1, T2, MT fraction, amide fraction and NOE fraction of grey matter, white matter and CSF
_TISSUES = np.array([[1.8, 0.06, 0.07, 0.0010, 0.008], [1.6, 0.05, 0.11, 0.0009, 0.011], [3.2, 0.4, 0, 0, 0]])


def _z(offsets, b1_ut, t1, t2, mt, amide, noe, acidity):
    power = (b1_ut * _PER_UT) ** 2

    def line(shift, fraction, rate, t2_pool):
        width = rate * (rate + 1 / t2_pool) + power + power / (rate * t2_pool)
        return fraction * (rate + 1 / t2_pool) * power / (width + ((offsets - shift) * _PER_PPM) ** 2)

    tilt = power / (power + (offsets * _PER_PPM) ** 2)
    exchange = line(3.5, amide, 45 * acidity, 0.005) + line(2, amide / 4, 600 * acidity, 0.01)
    exchange = exchange + line(-3.4, noe, 18, 5e-4) + line(-2, mt, 30, 4e-5)
    return (1 - tilt) / t1 / ((1 - tilt) / t1 + tilt / t2 + exchange)


def phantom(seed, lesion_share=0.0, noise=0.01, b1=1.0, b0_spread_ppm=0.05):
    random = np.random.default_rng(seed)
    x, y = np.mgrid[-1:1:48j, -1:1:36j][..., None] + random.normal(0, 0.03, (2, 1, 1, 1))

    def field(sigma):
        values = ndimage.gaussian_filter(random.normal(size=x.shape), (sigma, sigma, 0))
        return (values - values.mean()) / values.std()

    radius = np.hypot(x / 0.72, y / 0.58)
    brain, head = radius < 1, radius < 1.3
    white = np.exp(-(((radius - 0.62) / 0.07) ** 2)) * (y > -0.1)
    csf = np.exp(-(((np.abs(x) - 0.13) / 0.045) ** 2) - (y / 0.14) ** 2)
    shares = np.stack([(1 - white) * (1 - csf), white * (1 - csf), csf])
    distance = np.hypot(x - random.choice([-1, 1]) * random.uniform(0.35, 0.5), y - random.uniform(-0.2, 0.2))
    distance = distance * (1 + 0.1 * field(3))
    lesion = brain & (distance < np.quantile(distance[brain], lesion_share)) & (csf < 0.5)
    acidity = np.where(lesion, 10 ** -random.uniform(0.3, 0.55), 1)
    scales = random.normal(1, [0.08, 0.06, 0.06, 0.06, 0.06]) * (1 + 0.03 * np.stack([field(3) for _ in range(5)], -1))
    b0 = b0_spread_ppm * field(12)
    power = b1 * random.normal(1, 0.04) * (1 + 0.02 * field(14))

    def scan(offsets, b1_ut):
        z = sum(
            share[..., None]
            * _z(
                offsets - b0[..., None],
                b1_ut * power[..., None],
                *np.moveaxis(scales * tissue, -1, 0)[..., None],
                acidity[..., None],
            )
            for share, tissue in zip(shares, _TISSUES, strict=True)
        )
        signal = np.hypot(z * head[..., None] + random.normal(0, noise, z.shape), random.normal(0, noise, z.shape))
        return Series(
            "phantom", Image(np.float32(signal), affine), Saturation(offsets, np.full(len(offsets), b1_ut), 3.0, 7.05)
        )

    affine = np.diag([0.4, 0.4, 1, 1])
    return SimpleNamespace(
        m0=scan(np.array([1000.0]), 0.01),
        wassr=scan(np.linspace(-1, 1, 21), 0.1),
        cest=[scan(_OFFSETS, b1_ut) for b1_ut in (0.7, 1.0, 2.0)],
        brain=Image(brain, affine),
        lesion=Image(lesion, affine),
    )
