"""Index arithmetic between a mask's grid and its (voxel, ...) rows."""

import numpy as np
from scipy import ndimage

from spinscout.core.image import BoolArray, IntArray


def compute_row_indices(mask: BoolArray) -> IntArray:
    """Return, on the grid of `mask`, each voxel's index in the (voxel, ...) rows; -1 outside the mask."""
    rows = np.full(mask.shape, -1)
    rows[mask] = np.arange(np.count_nonzero(mask))
    return rows


def split_into_slices(mask: BoolArray) -> list[tuple[IntArray, BoolArray]]:
    """Return the row indices and the 2D mask of each non-empty slice of an (x, y, slice) `mask`."""
    return [(rows[rows >= 0], rows >= 0) for rows in np.moveaxis(compute_row_indices(mask), 2, 0) if rows.max() >= 0]


def find_bounding_box(mask: BoolArray) -> tuple[slice, ...]:
    """Return the index of the smallest box that contains a non-empty `mask`."""
    return tuple(ndimage.find_objects(mask.astype(np.uint8))[0])
