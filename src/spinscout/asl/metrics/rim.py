"""Metrics of the bright and dark rim that the subtraction of displaced images leaves at the brain's surface.

Maps are on the template's grid, with a grey-matter mean of 1.
"""

from functools import cache
from itertools import product

import numpy as np

from spinscout.asl.metrics.spatial import MIN_REGION_VOXELS, compute_expected_perfusion
from spinscout.asl.registration.template import load_template
from spinscout.core.image import BoolArray, FloatArray, as_float32
from spinscout.numerics.smoothing import smooth_finite_voxels

# Ranges of depth below the brain's surface. Shifted fat signal lies outside them.
_THIN_SHELLS_MM = ((-1, 4), (4, 9))
_RIM_SHELL_MM = (-1, 8)
_DEEP_SHELL_MM = (13, 28)
_MIN_SECTOR_COSINE = 0.75  # a sector contains the surface normals within 41 degrees of its direction
_NORMAL_FWHM_MM = 15
# Reversing their order negates the directions.
_DIRECTIONS = [direction for direction in product((-1, 0, 1), repeat=3) if any(direction)]
_LEFT_INDEX = _DIRECTIONS.index((-1, 0, 0))


def compute_rim_metrics(volume: FloatArray) -> dict[str, float]:
    """Return `rim_dipole` and `rim_asymmetry`.

    The first is the amplitude of a negative rim opposite a positive one: neither poor labelling nor noise makes a
    large region negative. The second is the left-right difference at the surface that deeper tissue lacks: a poorly
    labelled artery affects both.
    """
    dipoles = [0.0]
    for shell_mm in _THIN_SHELLS_MM:
        levels = _average_sectors(volume, shell_mm)
        dipoles += np.minimum(-levels, levels[::-1]).tolist()
    expected = np.where(np.isfinite(volume), compute_expected_perfusion(), np.nan)
    rim, deep = (
        _average_sectors(volume, shell_mm) / _average_sectors(expected, shell_mm)
        for shell_mm in (_RIM_SHELL_MM, _DEEP_SHELL_MM)
    )
    excess = rim - deep
    return {
        "rim_dipole": float(np.nanmax(dipoles)),
        "rim_asymmetry": float(abs(excess - excess[::-1])[_LEFT_INDEX] / 2),
    }


def _average_sectors(volume: FloatArray, shell_mm: tuple[int, int]) -> FloatArray:
    shell_mask, sectors = _build_sectors(shell_mm)
    values = volume[shell_mask]
    counts = sectors @ as_float32(np.isfinite(values))
    return np.asarray(sectors @ np.nan_to_num(values) / np.where(counts >= MIN_REGION_VOXELS, counts, np.nan))


@cache
def _build_sectors(shell_mm: tuple[int, int]) -> tuple[BoolArray, FloatArray]:
    """Return the shell's mask, and the (direction, voxel) membership of its voxels."""
    template = load_template()
    mask = (template.depth_mm > shell_mm[0]) & (template.depth_mm <= shell_mm[1])
    depth_mm = smooth_finite_voxels(template.depth_mm, template.grid.spacing_mm, _NORMAL_FWHM_MM)
    normals = np.array(np.gradient(depth_mm, *template.grid.spacing_mm))[:, mask]
    lengths = np.outer(np.linalg.norm(_DIRECTIONS, axis=1), np.linalg.norm(normals, axis=0))
    return mask, as_float32(np.array(_DIRECTIONS) @ normals > _MIN_SECTOR_COSINE * lengths)
