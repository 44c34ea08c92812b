"""One person's anatomy, perfusion and arrival times, on a scanner's grid."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit, softmax

from spinscout.core.image import FloatArray, as_float32
from spinscout.simulate.asl.atlas import TERRITORIES, sample_atlas

ARTERIES = ("left carotid", "right carotid", "vertebral")
_VERTEX_MNI_MM = 80.0
_CENTRE_MNI_MM = np.array([0.0, -17.0, 10.0])
_CIRCLE_OF_WILLIS_MNI_MM = as_float32([0, -4, -20])
_RELATIVE_ARRIVAL = as_float32([0.95, 0.95, 1.2, 1.15])  # of TERRITORIES
_RELATIVE_FLOW = as_float32([1.03, 1.0, 1.0, 0.88])
_MIN_AGE = 20
_MAX_AGE = 85
# With age, grey matter CBF (ml/100 g/min) falls and the arrival time rises.
_YOUNG_FLOW = 84
_FLOW_LOSS_PER_YEAR = 0.36
_YOUNG_ARRIVAL_S = 1.05
_ARRIVAL_S_PER_YEAR = 0.004


def draw_clipped_normal(rng: np.random.Generator, size: int | tuple[int, ...] = ()) -> FloatArray:
    """Draw standard normal values clipped at 2, so that normal scans have bounds that outliers exceed."""
    return as_float32(np.clip(rng.standard_normal(size), -2, 2))


@dataclass(frozen=True)
class Grid:
    """Voxels about the origin, along right, anterior and superior."""

    shape: tuple[int, int, int]
    spacing_mm: tuple[float, float, float]

    @property
    def axes_mm(self) -> list[FloatArray]:
        """The voxel centres along each axis."""
        return [
            as_float32((np.arange(n) - (n - 1) / 2) * mm) for n, mm in zip(self.shape, self.spacing_mm, strict=True)
        ]

    def draw_texture(self, rng: np.random.Generator, sigma_mm: float) -> FloatArray:
        """Draw a random field of unit variance: white noise smoothed by a Gaussian of SD `sigma_mm`."""
        bases = []
        for axis, spacing in zip(self.axes_mm, self.spacing_mm, strict=True):
            step = max(spacing, 1.5 * sigma_mm)
            knots = np.arange(axis[0] - step, axis[-1] + 1.5 * step, step)
            weights = np.exp(-0.5 * np.minimum(((axis[:, None] - knots) / sigma_mm) ** 2, 40))  # no denormals
            bases.append(as_float32(weights / np.linalg.norm(weights, axis=1, keepdims=True)))
        field: FloatArray = rng.standard_normal([basis.shape[1] for basis in bases], np.float32)
        for basis in bases:
            field = np.tensordot(field, basis, (0, 1))
        return field


@dataclass(frozen=True)
class Head:
    """One subject's tissue and perfusion maps."""

    age_years: float
    mni_from_grid: FloatArray  # 4 x 4, in mm: the pose and the size, without the warp
    tissues: FloatArray  # (grey, white, fluid, scalp; x, y, z), volume fractions
    flow: FloatArray  # (grey, white, fluid, scalp; x, y, z), ml/100 g/min of the pure tissue
    arrival_s: FloatArray  # in grey matter, from a labelling plane in the neck
    supply: FloatArray  # (artery, x, y, z), the share of the blood from each of ARTERIES
    arterial_volume: FloatArray  # fraction of the voxel
    air: FloatArray  # 0 to 1, nearness to the sinuses and ear canals


def _draw_pose(rng: np.random.Generator, vertex_mm: float) -> FloatArray:
    size = 0.92 * (
        1 + 0.03 * draw_clipped_normal(rng) + 0.02 * draw_clipped_normal(rng, 3)
    )  # MNI152 is larger than most heads
    rotation = Rotation.from_rotvec(draw_clipped_normal(rng, 3) * [5, 2.5, 2.5], degrees=True).as_matrix()
    centre = [*(3 * draw_clipped_normal(rng, 2)), vertex_mm - size[2] * (_VERTEX_MNI_MM - _CENTRE_MNI_MM[2])]
    affine = np.eye(4)
    affine[:3, :3] = rotation / size[:, None]
    affine[:3, 3] = _CENTRE_MNI_MM - affine[:3, :3] @ centre
    return affine


def _draw_tissues(rng: np.random.Generator, grid: Grid, atlas: dict[str, FloatArray], age_years: float) -> FloatArray:
    height = atlas["height_mm"]
    inside = expit((2 - height) / 0.8)
    atrophy = max(0.0, (age_years - 30) / 55 + 0.2 * float(draw_clipped_normal(rng)))
    fluid = np.clip(1 - atlas["grey"] - atlas["white"], 0, 1) * (1 + 1.3 * atrophy)
    # The template is an average: one person's tissues are purer than it, and have individual folds.
    odds = np.maximum(np.stack([atlas["grey"], atlas["white"], fluid]), 1e-3) ** 1.4
    odds[1:] *= np.exp(
        rng.uniform(0.8, 1.4) * np.stack([grid.draw_texture(rng, 2.8), 0.7 * grid.draw_texture(rng, 2.8)])
    )
    brain = odds / odds.sum(axis=0) * inside
    brain[2] += atlas["eyes"] * (1 - inside)
    skull_mm = rng.uniform(8, 11)
    scalp_mm = rng.uniform(4, 8)
    outer = np.maximum(expit(skull_mm + scalp_mm - height), atlas["face"]) * expit(height - skull_mm)
    scalp = outer * (1 - atlas["eyes"]) * rng.uniform(0.5, 1) * np.clip(0.75 + 0.2 * grid.draw_texture(rng, 6), 0, 1)
    return as_float32([*brain, scalp])


def _draw_supply(rng: np.random.Generator, territories: FloatArray, x_mni: FloatArray) -> FloatArray:
    right = expit(x_mni / 1.5)
    foetal = np.where(rng.random(2) < 0.12, 0.85, 0.1)  # the carotids' share of each posterior cerebral artery
    carotids = [
        side * (territories[0] + territories[1] + float(share) * territories[2])
        for side, share in zip((1 - right, right), foetal, strict=True)
    ]
    return as_float32([*carotids, 1 - carotids[0] - carotids[1]])


def _draw_symmetric_field(rng: np.random.Generator, points_mni: FloatArray) -> FloatArray:
    """Draw a smooth field of unit variance that is the same in both hemispheres, as most regional variation is."""
    folded_points = np.stack([np.abs(points_mni[0]), *points_mni[1:]], axis=-1)
    wave_count = 8
    phases = folded_points @ as_float32(rng.standard_normal((3, wave_count)) / 35) + as_float32(
        rng.uniform(0, 2 * np.pi, wave_count)
    )
    return np.cos(phases) @ np.full(wave_count, (2 / wave_count) ** 0.5, np.float32)


def draw_head(rng: np.random.Generator, grid: Grid, vertex_mm: float) -> Head:
    """Draw a healthy adult, with the top of the brain at height `vertex_mm` on `grid`."""
    age = rng.uniform(_MIN_AGE, _MAX_AGE)
    pose = _draw_pose(rng, vertex_mm)
    points = np.tensordot(as_float32(pose[:3, :3]), np.stack(np.meshgrid(*grid.axes_mm, indexing="ij")), 1)
    warp_mm = rng.uniform(1.3, 2.6)
    for axis in range(3):
        points[axis] += float(pose[axis, 3]) + warp_mm * (grid.draw_texture(rng, 26) + 0.4 * grid.draw_texture(rng, 8))
    atlas = sample_atlas(points)
    tissues = _draw_tissues(rng, grid, atlas, age)

    distances = np.stack([atlas[name] + 2.5 * grid.draw_texture(rng, 25) for name in TERRITORIES])
    territories = softmax(-distances / 2.5, axis=0)
    watershed = 2 * (1 - (softmax(-distances / 7, axis=0) ** 2).sum(axis=0))
    supply = _draw_supply(rng, territories, points[0])

    def draw_territory_map(means: FloatArray, spread: float) -> FloatArray:
        territory_map = np.tensordot(means * (1 + spread * draw_clipped_normal(rng, 4)), territories, 1)
        return territory_map * np.tensordot(1 + 0.6 * spread * draw_clipped_normal(rng, 3), supply, 1)

    mean_flow = (_YOUNG_FLOW - _FLOW_LOSS_PER_YEAR * (age - _MIN_AGE)) * float(np.exp(0.13 * draw_clipped_normal(rng)))
    frontal_loss = 1 - 0.1 * (age - _MIN_AGE) / 65 * expit((points[1] - 10) / 15)
    texture = np.exp(
        0.13 * _draw_symmetric_field(rng, points) + 0.05 * grid.draw_texture(rng, 14) + 0.1 * grid.draw_texture(rng, 5)
    )
    grey_flow = mean_flow * draw_territory_map(_RELATIVE_FLOW, 0.05) * frontal_loss * texture

    path_mm = np.linalg.norm(points - _CIRCLE_OF_WILLIS_MNI_MM[:, None, None, None], axis=0)
    arrival = draw_territory_map(_RELATIVE_ARRIVAL, 0.04) * (0.6 + path_mm / 200 + 0.22 * watershed)
    arrival *= np.exp(0.05 * grid.draw_texture(rng, 10))
    mean_arrival_s = _YOUNG_ARRIVAL_S + _ARRIVAL_S_PER_YEAR * (age - _MIN_AGE) + 0.1 * float(draw_clipped_normal(rng))
    arrival *= mean_arrival_s / np.average(arrival, weights=tissues[0])

    sulci = tissues[0] * (0.25 + 2 * tissues[2])
    pial = 0.05 * sulci * np.maximum(grid.draw_texture(rng, 3) - 0.3, 0) ** 1.5
    return Head(
        age_years=age,
        mni_from_grid=pose,
        tissues=tissues,
        flow=grey_flow * as_float32([1, 1 / rng.uniform(2.5, 4), 0, rng.uniform(0, 0.3)])[:, None, None, None],
        arrival_s=as_float32(arrival),
        supply=supply,
        arterial_volume=as_float32(pial + 0.05 * atlas["artery"] + 0.003 * tissues[0]),
        air=atlas["air"],
    )
