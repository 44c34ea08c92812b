"""The exchanging pools that could have given a healthy Z-spectrum, by the R1-rho model (Zaiss and Bachert 2013).

The fit serves only to predict how a lesion changes that spectrum. What the spectrum leaves open stays as uncertain as
its prior, and what the model can't fit widens every value's scatter.
"""

import numpy as np
from scipy.optimize import least_squares

from spinscout.anomaly.protocol import Protocol
from spinscout.cest.series import GYROMAGNETIC_MHZ_PER_T
from spinscout.core.image import FloatArray

Tissues = dict[str, FloatArray]  # (draw, 1) values by name

# Brain: a typical value and the SD of its log, or for a shift the SD in ppm. A pool's own name is its proton fraction,
# k is an exchange rate per second, and times are in seconds.
_PRIORS = {
    "t1": (1.8, 0.25), "t2": (0.055, 0.5), "water_ppm": (0, 0.01), "recovery": (4, 0.6), "s0": (1, 0.005),
    "mt": (0.08, 0.5), "mt_k": (28, 0.5), "mt_t2": (3.5e-5, 0.7), "mt_ppm": (-2, 1), "mt_tails": (2, 0.25),
    "amide": (0.0012, 0.6), "amide_k": (60, 0.6), "amide_t2": (0.005, 1), "amide_ppm": (3.55, 0.08),
    "guanidinium": (3e-4, 0.7), "guanidinium_k": (550, 0.5), "guanidinium_t2": (0.01, 1), "guanidinium_ppm": (2, 0.07),
    "amine": (0.002, 1), "amine_k": (4500, 0.4), "amine_t2": (0.01, 0.5), "amine_ppm": (2.95, 0.15),
    "noe": (0.009, 0.6), "noe_k": (18, 0.5), "noe_t2": (5e-4, 0.7), "noe_ppm": (-3.4, 0.15),
    "choline": (0.001, 1), "choline_k": (30, 0.5), "choline_t2": (0.002, 0.6), "choline_ppm": (-1.6, 0.1),
}  # fmt: skip
_LINES = ("amide", "guanidinium", "amine", "noe", "choline")
_DRAWS = 24
_LEAST_MISFIT = 4e-4  # of S0
_MOST_SDS = 6.0


def spectra(tissues: Tissues, protocol: Protocol) -> FloatArray:
    """(draw, frame) values of Z."""
    parts = []
    for index, offsets_ppm in enumerate(protocol.offsets_ppm):
        b1_ut, far_ppm = tissues["b1"] * tissues[f"b1 {index}"], protocol.relative_to_ppm
        s0 = _z(tissues, np.array([-far_ppm, far_ppm]), b1_ut).mean(axis=-1, keepdims=True) if far_ppm else 1
        parts.append(tissues["s0"] * _z(tissues, np.array(offsets_ppm), b1_ut) / s0)
    return np.concatenate(parts, axis=-1)


def _z(tissues: Tissues, offsets_ppm: FloatArray, b1_ut: FloatArray) -> FloatArray:
    per_ut = 2 * np.pi * GYROMAGNETIC_MHZ_PER_T
    power, per_ppm, r1 = (per_ut * b1_ut) ** 2, per_ut * tissues["field"], 1 / tissues["t1"]
    tilt = power / (power + ((offsets_ppm - tissues["water_ppm"]) * per_ppm) ** 2)
    rate = tilt / tissues["t2"]
    for line in _LINES:
        k, r2, shift = tissues[f"{line}_k"], 1 / tissues[f"{line}_t2"], tissues[f"{line}_ppm"] * per_ppm
        height = k * tilt * (shift**2 + r2 * (k + r2)) + r2 * power
        width = (1 + r2 / k) * power + (k + r2) ** 2
        rate = rate + tissues[line] * height / (width + (offsets_ppm * per_ppm - shift) ** 2)
    # The semisolid pool is too large to be a perturbation: it also stores magnetisation, and recovers it.
    detuning = np.abs((offsets_ppm - tissues["mt_ppm"]) * per_ppm * tissues["mt_t2"])
    absorbed, k = power * tissues["mt_t2"] / (1 + detuning ** tissues["mt_tails"]), tissues["mt_k"]
    kept = k / (k + absorbed + r1)
    gain = (1 - tilt) * r1 * (1 + tissues["mt"] * kept)
    rate = rate + gain + tissues["mt"] * absorbed * kept
    steady, start = gain / rate, -np.expm1(-tissues["recovery"] * r1) * (1 - tilt)
    saturated = steady + (start - steady) * np.exp(-rate / (1 + tissues["mt"] * kept**2) * tissues["time"])
    return np.asarray(saturated / -np.expm1(-(tissues["recovery"] + tissues["time"]) * r1))


def _priors(protocol: Protocol) -> dict[str, tuple[float, float]]:
    """What the protocol does not state is fitted too."""
    return _PRIORS | {
        "b1": (1, 0.15),
        "time": (protocol.time_s, 0.05) if protocol.time_s else (2.5, 0.7),
        "field": (protocol.field_t, 0.01) if protocol.field_t else (7, 0.4),
        **{f"b1 {index}": (b1_ut, 0.01) if b1_ut else (1, 0.8) for index, b1_ut in enumerate(protocol.b1_ut)},
    }


def fitted_tissues(protocol: Protocol, healthy: FloatArray) -> Tissues:
    """Draws from the posterior of a (frame,) spectrum, each a fit to randomised data and priors (Oliver 1996)."""
    priors, random = _priors(protocol), np.random.default_rng(0)
    identity = np.eye(len(priors))

    def tissues(sds: FloatArray) -> Tissues:
        return {
            name: typical + spread * own if name.endswith("ppm") else typical * np.exp(spread * own)
            for (name, (typical, spread)), own in zip(priors.items(), sds.T[..., None], strict=True)
        }

    def fit(start: FloatArray, whitening: FloatArray, errors: FloatArray | float = 0) -> FloatArray:
        def residuals(sds: FloatArray) -> FloatArray:
            return np.concatenate([(spectra(tissues(sds), protocol) - healthy) @ whitening, sds], axis=-1) - errors

        def slopes(sds: FloatArray) -> FloatArray:
            return np.asarray((residuals(sds + 1e-5 * identity) - residuals(sds)).T / 1e-5)

        return np.asarray(least_squares(residuals, start, slopes, (-_MOST_SDS, _MOST_SDS), ftol=1e-3, max_nfev=40).x)

    # The misfit has a broad part, which must not hide the narrow lines. Beside water, interpolation errs most.
    offsets, powers = np.concatenate(protocol.offsets_ppm), np.repeat(range(len(protocol.b1_ut)), protocol.lengths)
    places, doubt = 3 * np.arcsinh(offsets / 4), 1 + 2.4 / np.maximum(offsets**2, 0.0025)
    breadths, axes = np.linalg.eigh(np.exp(-0.5 * (places - places[:, None]) ** 2) * (powers == powers[:, None]))
    best: FloatArray = np.zeros(len(priors))
    is_broad, narrow, broad = breadths > 0.01, 0.002, 0.003
    for _ in range(3):
        whitening = axes / doubt[:, None] / np.sqrt(narrow**2 + broad**2 * breadths.clip(0))
        best = fit(best, whitening)
        squares = ((spectra(tissues(best), protocol) - healthy) / doubt @ axes) ** 2
        narrow = max(np.sqrt(squares[~is_broad].mean()), _LEAST_MISFIT) if not is_broad.all() else narrow
        broad = np.sqrt(squares[is_broad].sum() / breadths.sum())
    whitening /= 2  # a misfit is not independent from frame to frame
    errors = random.normal(size=(_DRAWS, len(healthy) + len(priors)))
    return tissues(np.array([fit(best, whitening, own) for own in errors]))
