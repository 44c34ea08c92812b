"""A rat's head as a function of position, so that every scan samples the same animal on any grid."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from spinscout.core.image import FloatArray, as_float32
from spinscout.simulate.cest.tissues import BETWEEN_ANIMALS, PARENCHYMA, STAGES, TISSUES, WITHIN_BRAIN, Tissue


class SmoothField:
    """A random field with mean 0 and SD 1 that can be evaluated anywhere."""

    def __init__(self, rng: np.random.Generator, length_mm: float, wave_count: int = 24) -> None:
        self._frequencies = as_float32(rng.normal(size=(3, wave_count)) / length_mm)
        self._phases = as_float32(rng.uniform(0, 2 * np.pi, wave_count))

    def __call__(self, points_mm: FloatArray) -> FloatArray:
        """Evaluate the field at (..., 3) points."""
        waves = np.cos(as_float32(points_mm) @ self._frequencies + self._phases)
        return np.asarray(waves.mean(axis=-1) * np.sqrt(2 * waves.shape[-1]))


@dataclass(frozen=True)
class Composition:
    """The tissue, brain and lesion fractions at a set of points."""

    fractions: dict[str, FloatArray]  # by tissue; a lesion's fraction of a tissue is "<tissue> lesion"
    brain: FloatArray
    lesion: FloatArray


class Rat:
    """One animal, lying prone with its back towards P and its brain near the magnet's centre."""

    def __init__(self, rng: np.random.Generator, stage: str | None = None) -> None:
        self.stage = stage
        self._size = rng.normal(1, [0.04, 0.05, 0.03])
        self._pose = Rotation.from_euler("xyz", rng.normal(0, [3, 3, 5]), degrees=True).as_matrix()
        self._centre_mm = rng.normal([0, -3.5, 0], [0.9, 0.7, 0.4])
        self._warp = [SmoothField(rng, 3.0, wave_count=8) for _ in range(2)]
        self._ventricles = rng.uniform(0.6, 1.5)
        self._callosum_mm = rng.uniform(0.4, 0.65)

        factors = {name: rng.normal(1, spread) for name, spread in BETWEEN_ANIMALS.items()}
        self.tissues: dict[str, Tissue] = {name: tissue.scale_parameters(factors) for name, tissue in TISSUES.items()}
        self.texture = {name: SmoothField(rng, 1.5) for name in WITHIN_BRAIN}
        if stage:
            self.tissues |= {f"{name} lesion": STAGES[stage].apply_to_tissue(self.tissues[name]) for name in PARENCHYMA}

        self._lesion_mm = np.array([rng.choice([-1, 1]) * rng.uniform(2.6, 4.8), rng.uniform(-1.8, 2.0), 0])
        self._lesion_radii_mm = rng.uniform(1.5, 3.6) * rng.uniform([0.8, 0.9, 1.2], [1.1, 1.3, 1.6])
        self._severity = rng.uniform(0.6, 1.0)
        self._lesion_edge = SmoothField(rng, 1.5, 8)
        self._lesion_texture = SmoothField(rng, 1.5, 8)

    def compute_composition(self, points_ras: FloatArray) -> Composition:
        """Compute the composition at (..., 3) points in RAS millimetres."""
        local = as_float32((points_ras - self._centre_mm) @ self._pose * [1, -1, 1] / self._size)
        lateral, dorsal = (local[..., axis] + 0.13 * self._warp[axis](local) for axis in (0, 1))
        side = np.abs(lateral)
        rostral = local[..., 2]

        def compute_radius(centre: tuple[float, float], semi_axes: tuple[float, float], power: float = 2) -> FloatArray:
            across = np.abs(side - centre[0]) / semi_axes[0]
            along = np.abs(dorsal - centre[1]) / semi_axes[1]
            return np.asarray((across**power + along**power) ** (1 / power))

        taper = np.sqrt(np.clip(1 - ((rostral + 2) / 13) ** 2, 0.01, 1))
        skull_radius = compute_radius((0, 0), (6.5, 4.2), 2.3) / taper
        head_radius = compute_radius((0, -4.2), (11.8, 10.4), 2.2) / np.sqrt(taper)
        brain = skull_radius < 1
        arc_mm = (compute_radius((0, -0.9), (4.9, 3.1), 2.4) / taper - 1) * 3.5
        width = self._ventricles * (1 - 0.08 * rostral)
        csf = (
            (compute_radius((1.2, 0.8), (0.33, 0.95)) < width)
            | (compute_radius((0, -2.7), (0.12, 0.7)) < width)
            | (skull_radius > 0.985)
        )
        white = ((np.abs(arc_mm) < self._callosum_mm / 2) & (dorsal > -1.6)) | (
            compute_radius((1.8, -2.3), (0.45, 0.3)) < 1
        )
        striatum = compute_radius((3.0, -0.4), (1.4, 1.7)) < 1  # grey matter that fibre bundles cross
        white_fraction = np.where(white, 1, np.float32(0.18) * striatum) * (brain & ~csf)
        airway_or_jaw = (compute_radius((0, -7.0), (1.3, 0.9)) < 1) | (compute_radius((5.2, -9.5), (0.6, 2.2)) < 1)
        soft = (skull_radius > 1.11) & (head_radius < 1) & ~airway_or_jaw
        fat = soft & (head_radius > 0.93) & (head_radius < 0.965)
        fractions = {
            "grey": (brain & ~csf) - white_fraction,
            "white": white_fraction,
            "csf": brain & csf,
            "muscle": soft & ~fat,
            "fat": fat,
        }

        lesion = np.zeros(brain.shape)
        if self.stage:
            lesion_radius = np.linalg.norm((local - self._lesion_mm) / self._lesion_radii_mm, axis=-1)
            depth_mm = (1 + 0.15 * self._lesion_edge(local) - lesion_radius) * self._lesion_radii_mm[0]
            depth_mm = np.minimum(depth_mm, lateral * np.sign(self._lesion_mm[0]) - 0.3)  # it stays in one hemisphere
            lesion = np.clip(0.5 + depth_mm / 0.5, 0, 1) * (brain & ~csf)
            injured = lesion * np.clip(self._severity * (1 + 0.15 * self._lesion_texture(local)), 0, 1)
            for name in PARENCHYMA:
                fractions[f"{name} lesion"] = fractions[name] * injured
                fractions[name] = fractions[name] * (1 - injured)
        return Composition(
            {name: as_float32(fraction) for name, fraction in fractions.items()}, as_float32(brain), lesion
        )
