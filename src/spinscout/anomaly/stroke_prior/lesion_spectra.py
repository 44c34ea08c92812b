"""How strokes, and healthy tissue from place to place, change the spectrum of the pools that were fitted to it."""

from dataclasses import dataclass

import numpy as np

from spinscout.anomaly.protocol import Protocol
from spinscout.anomaly.stroke_prior.pools import Tissues, spectra
from spinscout.core.image import FloatArray

_REPEATS = 20  # lesions of each kind in each fitted tissue
# One unit of oedema, as the mean and SD of each value's relative change.
_OEDEMA = {
    "t1": (0.15, 0.045), "t2": (0.22, 0.07), "mt": (-0.16, 0.05), "noe": (-0.07, 0.07),
    "amide": (-0.03, 0.06), "amine": (-0.03, 0.045), "guanidinium": (-0.03, 0.045),
}  # fmt: skip
_OTHER_CAUSES = 0.1  # units of oedema whose scatter even a purely acid lesion has
# Relative SDs within a healthy brain.
_HEALTHY = {
    "t1": 0.03, "t2": 0.04, "mt": 0.04, "noe": 0.04, "amide": 0.07, "amine": 0.07, "guanidinium": 0.07,
    "amide_k": 0.06, "guanidinium_k": 0.06, "amine_k": 0.04, "b1": 0.005,
}  # fmt: skip


@dataclass(frozen=True)
class Kind:
    """The prior probability and mean tissue changes of one stroke type."""

    share: float  # prior probability
    ph_fall: float
    oedema: float
    slows_amines: bool = False  # they too exchange by base catalysis, but less of that shows in vivo
    t1_rise: float = 0  # without oedema
    scatter: float = 1  # times that of _OEDEMA


# Acidosis comes first. Later, pH partly recovers and the tissue swells.
KINDS = (
    Kind(0.12, 0.25, 0),
    Kind(0.18, 0.5, 0.05),
    Kind(0.18, 0.42, 0.25),
    Kind(0.2, 0.33, 0.55),
    Kind(0.18, 0.15, 1.1),
    Kind(0.04, 0.45, 0.1, slows_amines=True),
    Kind(0.03, 0.35, 0, slows_amines=True, t1_rise=0.12),
    Kind(0.03, 0.3, 0.7, slows_amines=True),
    Kind(0.04, 0.2, 1.2, scatter=2.5),
)


def lesion_changes(protocol: Protocol, healthy: Tissues) -> FloatArray:
    """(kind, draw, frame) examples of what each of KINDS adds to the spectrum."""
    healthy = {name: np.tile(values, (_REPEATS, 1)) for name, values in healthy.items()}
    random, shape, changes = np.random.default_rng(0), healthy["t1"].shape, []
    for kind in KINDS:
        ph_fall, oedema = kind.ph_fall * random.normal(1, 0.15, shape), kind.oedema * random.normal(1, 0.2, shape)
        factors = {
            name: np.exp(random.normal(mean * oedema, kind.scatter * spread * np.hypot(oedema, _OTHER_CAUSES)))
            for name, (mean, spread) in _OEDEMA.items()
        }
        lost = random.uniform(0, 0.4, shape)  # the share of the amide effect that is a loss of protons
        factors |= {
            "t1": factors["t1"] * (1 + kind.t1_rise * random.uniform(0.5, 1.5, shape)),
            "choline": 10 ** -(ph_fall * random.uniform(0, 0.9, shape)),  # the NOE at -1.6 ppm (Zhang 2016)
            "amide": factors["amide"] * 10 ** -(ph_fall * lost),
            "amide_k": 10 ** -(ph_fall * (1 - lost)),
            "guanidinium_k": 10 ** -(ph_fall * random.uniform(0.2, 1.2, shape)),
            "amine_k": 10 ** -(ph_fall * random.uniform(0, 1.2 * kind.slows_amines, shape)),
        }
        changes.append(_change(protocol, healthy, factors) * random.uniform(0.55, 1.1, shape))
    return np.stack(changes)


def healthy_variety(protocol: Protocol, healthy: Tissues) -> FloatArray:
    """A (row, frame) root of the covariance of healthy spectra, had each tissue value varied on its own."""
    changes = [_change(protocol, healthy, {name: np.array(1 + spread)}) for name, spread in _HEALTHY.items()]
    return np.asarray(np.concatenate(changes) / np.sqrt(len(changes[0])))


def _change(protocol: Protocol, healthy: Tissues, factors: Tissues) -> FloatArray:
    changed = healthy | {name: healthy[name] * factor for name, factor in factors.items()}
    return spectra(changed, protocol) - spectra(healthy, protocol)
