"""Rigid registration of two exams of one animal, which was positioned anew for each."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from spinscout.anatomy.registration import MIN_SLICES_FOR_3D, compute_rotation_degrees, register_to_cest
from spinscout.core.image import BoolArray, FloatArray, Image

MIN_MASK_DICE = 0.85  # two masks of one brain exceed 0.9; less means other slices, other coverage or a failure
_MIN_COVERAGE = 0.5  # the fraction of a voxel that a transferred region must cover


@dataclass(frozen=True)
class ExamRegistration:
    """The result of `register_exams`.

    Attributes:
        transform: 4 x 4 matrix from the moving exam's RAS coordinates to the fixed exam's.
        rotation_degrees: Its rotation angle.
        mask_dice: The overlap of the two masks after it.
    """

    transform: FloatArray
    rotation_degrees: float
    mask_dice: float

    @property
    def is_reliable(self) -> bool:
        """Whether the masks overlap enough to transfer a region."""
        return self.mask_dice >= MIN_MASK_DICE


def register_exams(moving: Image, moving_mask: Image, fixed: Image, fixed_mask: Image) -> ExamRegistration:
    """Align the masks' centroids, and refine that by the mutual information of the S0-like `moving` and `fixed`.

    Scanner coordinates are not comparable between sessions. Fewer than eight slices do not determine the
    through-plane position either, so the two slabs are taken to have been planned on the same anatomy.
    """
    initial = _align_grids(moving_mask, fixed_mask)
    # Normalised images are NaN outside the tissue, where the registration needs a dark background.
    moving_image = Image(np.nan_to_num(moving.data), initial @ moving.affine)
    refinement = register_to_cest(moving_image, fixed, fixed_mask.data, prefer_header=False)
    transform = refinement.correction @ initial
    overlap_mm3 = transfer_region(moving_mask, transform, fixed_mask).sum() * fixed_mask.voxel_mm3
    total_mm3 = sum(mask.data.sum() * mask.voxel_mm3 for mask in (moving_mask, fixed_mask))
    return ExamRegistration(transform, compute_rotation_degrees(transform), float(2 * overlap_mm3 / total_mm3))


def transfer_region(region: Image, transform: FloatArray, mask: Image) -> BoolArray:
    """Return the (x, y, slice) voxels of `mask` in the boolean `region`, after `transform` has moved it."""
    moved = Image(region.data.astype(np.float32), transform @ region.affine)
    return np.asarray((moved.resample_to_grid(mask).data >= _MIN_COVERAGE) & mask.data)


def _align_grids(moving_mask: Image, fixed_mask: Image) -> FloatArray:
    """Return the smallest rotation that makes the grids' axes parallel, with the translation between their centres."""
    moving_axes, fixed_axes = (mask.affine[:3, :3] / mask.spacing_mm for mask in (moving_mask, fixed_mask))
    cosines = fixed_axes.T @ moving_axes
    pairs = linear_sum_assignment(np.abs(cosines), maximize=True)
    permutation = np.zeros((3, 3))
    permutation[pairs] = np.sign(cosines[pairs])
    transform = np.eye(4)
    transform[:3, :3] = fixed_axes @ permutation @ np.linalg.inv(moving_axes)
    transform[:3, 3] = _find_centre(fixed_mask) - transform[:3, :3] @ _find_centre(moving_mask)
    return transform


def _find_centre(mask: Image) -> FloatArray:
    """Return the mask's centroid in RAS, moved to the central plane of a slab of few slices."""
    centroid = np.argwhere(mask.data).mean(axis=0)
    if mask.grid_shape[2] < MIN_SLICES_FOR_3D:
        centroid[2] = (mask.grid_shape[2] - 1) / 2
    return mask.to_ras(centroid)
