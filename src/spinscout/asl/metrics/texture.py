"""Intensity and directional texture in coarse blocks of the whole field of view, background included.

Imaging artefacts such as ghosts are often clearest outside the brain or in the static tissue, which the perfusion
metrics do not see. The statistics are computed on the scan's own voxels, since resampling would smooth them.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from spinscout.asl.perfusion import Perfusion
from spinscout.asl.series.subtraction import Subtraction
from spinscout.core.image import BoolArray, FloatArray, Image, as_float32

_BLOCK_COUNT = 8  # per axis; 16 detected no more artefacts
_BLOCK_SIZE_MM = 32.0  # the blocks span a typical field of view, and the outermost ones extend to its edge
_GRID_CENTRE_MM = np.array([0.0, -18.0, 10.0])  # the centre of the MNI152 brain
_MIN_BLOCK_VOXELS = 8
_MIN_REPEATS = 3  # for a temporal SD
_MAX_REPEATS = 8  # noise depends on the count, and scans of one protocol may differ in length
# In units of the brain's mean square. They keep the logarithms finite where the scanner has zeroed the background.
_ENERGY_OFFSET = 1e-4
_GRADIENT_ENERGY_OFFSET = 1e-5

IMAGE_NAMES = ("static tissue", "perfusion signal", "temporal SD")
FEATURE_NAMES = ("intensity", "left-right detail", "anterior-posterior detail", "superior-inferior detail")
TEXTURE_SHAPE = (_BLOCK_COUNT, _BLOCK_COUNT, _BLOCK_COUNT, len(IMAGE_NAMES) * len(FEATURE_NAMES))


def measure_texture(subtraction: Subtraction, perfusion: Perfusion) -> Image:
    """Return the block statistics of an aligned scan's images in `IMAGE_NAMES`."""
    assert perfusion.alignment
    indices = np.flatnonzero(perfusion.is_late)
    indices = indices[np.linspace(0, len(indices) - 1, min(len(indices), _MAX_REPEATS)).round().astype(int)]
    repeats = subtraction.uncorrected_repeats[..., indices]
    temporal_sd = repeats.std(axis=3) if repeats.shape[3] >= _MIN_REPEATS else None
    voxel_to_mni = np.linalg.solve(perfusion.alignment.mni_to_scan, subtraction.repeats.affine)
    volumes = [subtraction.anatomy, repeats.mean(axis=3), temporal_sd]
    return compute_block_statistics(volumes, perfusion.brain_mask, voxel_to_mni)


def compute_block_statistics(
    volumes: Sequence[FloatArray | None], brain_mask: BoolArray, voxel_to_mni: FloatArray
) -> Image:
    """Compute each volume's log RMS, and the log RMS of its gradient along each axis relative to that.

    Args:
        volumes: (x, y, slice) images; None for one that the scan lacks.
        brain_mask: The voxels whose RMS is each volume's unit.
        voxel_to_mni: (4, 4) transform from voxel indices to MNI millimetres.

    Returns:
        (block, block, block, volume x feature) in MNI space; NaN without data.
    """
    grid_shape = TEXTURE_SHAPE[:3]
    affine = np.diag([_BLOCK_SIZE_MM] * 3 + [1])
    affine[:3, 3] = _GRID_CENTRE_MM - _BLOCK_SIZE_MM * (_BLOCK_COUNT - 1) / 2
    voxel_to_block = np.linalg.solve(affine, voxel_to_mni)
    coordinates = voxel_to_block[:3, :3] @ np.indices(brain_mask.shape).reshape(3, -1) + voxel_to_block[:3, 3:]
    block_indices = np.ravel_multi_index(tuple(np.rint(coordinates).astype(int)), grid_shape, mode="clip")
    directions = voxel_to_mni[:3, :3] / np.linalg.norm(voxel_to_mni[:3, :3], axis=0)
    _, voxel_axes = linear_sum_assignment(np.abs(directions), maximize=True)  # so that storage order has no effect

    def compute_mean_square(values: FloatArray) -> FloatArray:
        is_finite = np.isfinite(values).ravel()
        counts = np.bincount(block_indices[is_finite], minlength=_BLOCK_COUNT**3)
        sums = np.bincount(block_indices[is_finite], values.ravel()[is_finite] ** 2, _BLOCK_COUNT**3)
        return (sums / np.where(counts >= _MIN_BLOCK_VOXELS, counts, np.nan)).reshape(grid_shape)

    features = np.full((*grid_shape, len(volumes), len(FEATURE_NAMES)), np.nan)
    for index, volume in enumerate(volumes):
        if volume is None or not np.nansum(np.abs(volume[brain_mask])):
            continue
        normalised = volume / np.sqrt(np.nanmean(volume[brain_mask].astype(float) ** 2))
        energy = compute_mean_square(normalised) + _ENERGY_OFFSET
        ratios = [energy]
        for mni_axis, voxel_axis in enumerate(voxel_axes):
            if directions[mni_axis, voxel_axis] > 0:
                gradient = np.diff(normalised, axis=voxel_axis, append=np.nan)
            else:
                gradient = np.diff(normalised, axis=voxel_axis, prepend=np.nan)
            ratios.append((compute_mean_square(gradient) + _GRADIENT_ENERGY_OFFSET) / energy)
        features[..., index, :] = np.log(np.stack(ratios, axis=-1)) / 2
    return Image(as_float32(features.reshape(*grid_shape, -1)), affine)
