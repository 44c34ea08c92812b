"""The average head that simulated heads are warped from: MNI152's tissues, with a scalp, arteries and territories."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from spinscout.core.image import FloatArray, as_float32

TERRITORIES = ("anterior", "middle", "posterior", "cerebellar")
_STEP_MM = 3
_SHAPE = (80, 92, 80)
_CORNER_MM = np.array([-118.5, -154.0, -112.0])  # the first voxel's centre; the grid is symmetric about x = 0

# Lines through (|x|, y, z) in MNI mm. A point belongs to the territory with the nearest line. These are drawn from
# the textbook pattern, and are not a measured atlas.
_Line = Sequence[tuple[int, int, int]]
_CORES: dict[str, list[_Line]] = {
    "anterior": [
        [(5, 20, -18), (7, 55, -10), (7, 55, 25), (8, 25, 55), (8, -20, 70), (7, -52, 58)],
        [(4, 12, -4), (4, 35, 10), (4, 10, 34), (4, -38, 38)],
    ],
    "middle": [
        [(48, 12, -24), (58, -20, -8), (56, -55, 10), (46, -62, 34), (48, -30, 52), (44, 12, 42), (44, 40, 8)],
        [(24, 4, 2), (38, 8, 0), (40, -22, 14)],
    ],
    "posterior": [
        [(28, -16, -24), (32, -48, -12), (24, -82, -6), (12, -96, 4), (9, -80, 28), (7, -60, 12), (9, -22, 6)]
    ],
    "cerebellar": [[(0, -24, -24), (0, -38, -52), (22, -62, -48), (40, -60, -38), (20, -76, -34), (4, -56, -22)]],
}
_ARTERIES: list[_Line] = [
    [(24, -4, -90), (22, -4, -45), (14, 2, -22), (34, 6, -14), (42, 2, -2), (44, -16, 8), (52, -34, 18)],
    [(14, 2, -22), (2, 14, -12), (2, 36, 4), (2, 26, 24), (2, -4, 34)],
    [(10, -38, -90), (0, -20, -50), (0, -12, -20), (17, -22, -14), (16, -42, -4), (6, -68, 8)],
]


def _compute_grid_mm() -> FloatArray:
    return np.moveaxis(np.indices(_SHAPE), 0, -1) * _STEP_MM + _CORNER_MM


def _compute_distance_mm(lines: list[_Line]) -> FloatArray:
    """Compute the distance to the nearest of `lines` or their contralateral copies."""
    points = np.concatenate([np.linspace(start, end, 30) for line in lines for start, end in itertools.pairwise(line)])
    is_background = np.ones(_SHAPE, bool)
    is_background[*np.round((points - _CORNER_MM) / _STEP_MM).astype(int).T] = False
    return np.asarray(ndimage.distance_transform_edt(is_background & is_background[::-1], sampling=_STEP_MM))


def _make_ellipsoid_pair(centre_mm: tuple[int, int, int], radii_mm: tuple[int, int, int]) -> FloatArray:
    """Return a soft-edged ellipsoid and its contralateral copy."""
    radius = np.linalg.norm((_compute_grid_mm() - centre_mm) / radii_mm, axis=-1)
    ellipsoid = np.clip((1 - radius) * min(radii_mm) / 4 + 0.5, 0, 1)
    return np.maximum(ellipsoid, ellipsoid[::-1])


@functools.cache
def _load_channels() -> tuple[list[str], torch.Tensor]:
    from nilearn import datasets

    def downsample_template(image: Any) -> FloatArray:
        fine = ndimage.uniform_filter(as_float32(image.dataobj), _STEP_MM)
        indices = _compute_grid_mm() - image.affine[:3, 3]
        return np.asarray(ndimage.map_coordinates(fine, np.moveaxis(indices, -1, 0), order=1))

    grey = downsample_template(datasets.load_mni152_gm_template(1))
    white = downsample_template(datasets.load_mni152_wm_template(1))
    brain = ndimage.binary_fill_holes(ndimage.binary_closing(grey + white > 0.4, iterations=3))
    height = (ndimage.distance_transform_edt(~brain) - ndimage.distance_transform_edt(brain)) * _STEP_MM
    sinuses = np.maximum(
        _make_ellipsoid_pair((0, 34, -34), (20, 26, 16)), _make_ellipsoid_pair((52, -20, -42), (16, 16, 14))
    )
    channels = {
        "grey": grey,
        "white": white,
        "height_mm": ndimage.gaussian_filter(height, 1),  # above the brain's outer surface
        "face": np.maximum(
            _make_ellipsoid_pair((0, 25, -72), (62, 58, 48)), _make_ellipsoid_pair((0, -35, -105), (58, 60, 60))
        ),
        "eyes": _make_ellipsoid_pair((33, 60, -38), (12, 12, 12)),
        "air": ndimage.gaussian_filter(sinuses, 2),
        "artery": np.exp(-0.5 * (_compute_distance_mm(_ARTERIES) / 2.2) ** 2),
        **{name: _compute_distance_mm(_CORES[name]) for name in TERRITORIES},
    }
    return list(channels), torch.from_numpy(np.stack(list(channels.values()), dtype=np.float32))


def sample_atlas(points_mni: FloatArray) -> dict[str, FloatArray]:
    """Interpolate each map at (3, x, y, z) MNI points. A territory's map is the distance to its core in mm."""
    names, maps = _load_channels()
    normalised_points = (np.moveaxis(points_mni, 0, -1) - _CORNER_MM) / (_STEP_MM * (np.array(_SHAPE) - 1)) * 2 - 1
    values = torch.nn.functional.grid_sample(
        maps[None],
        torch.from_numpy(normalised_points[..., ::-1].astype(np.float32))[None],
        padding_mode="border",
        align_corners=True,
    )
    return dict(zip(names, values[0].numpy(), strict=True))
