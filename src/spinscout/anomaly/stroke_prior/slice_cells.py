"""One slice of a mask as a few hundred cells, and the ellipses that fit in it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse
from scipy.special import log_softmax

from spinscout.core.image import BoolArray, FloatArray, IntArray, as_float32
from spinscout.numerics.smoothing import compute_local_mean

FEWEST_CELLS = 60
_LARGEST_SHARE = 0.52
_BESIDE = ndimage.generate_binary_structure(2, 1)
_EDGE_CELLS = 2.5  # wider than a lesion's, since an ellipse only comes near its border


def cell_side(mask: BoolArray, most_cells: int) -> int:
    """In voxels, so that no slice has more than about that many cells, or a box around them of twice as many."""
    extents = (np.ptp(np.flatnonzero(mask.any(axis=(other, 2)))) + 1 for other in (0, 1))
    return int(np.ceil(np.sqrt(max(int(mask.sum(axis=(0, 1)).max()), float(math.prod(extents)) / 2) / most_cells)))


@dataclass(frozen=True)
class Plane:
    """One slice of a mask, binned to cells."""

    rows: IntArray  # the slice's voxels, as indices into those of the whole mask
    points: FloatArray  # (voxel, 2): where they lie, in cells
    cells: BoolArray  # (x, y, 1)
    averaging: sparse.csr_array  # (cell, voxel of the whole mask)

    def to_cells(self, values: FloatArray) -> FloatArray:
        """From (voxel, ...) values of the whole mask."""
        return np.asarray(self.averaging @ values)

    def to_voxels(self, values: FloatArray) -> FloatArray:
        """(cell,) values at the slice's voxels."""
        grid = np.zeros((2, *self.cells.shape[:2]))
        grid[:, self.cells[..., 0]] = values, np.ones(len(values))
        total, weight = (ndimage.map_coordinates(one, self.points.T, order=1, mode="nearest") for one in grid)
        return as_float32(total / np.maximum(weight, 1e-6))

    def smooth(self, values: FloatArray, sigma_cells: float) -> FloatArray:
        """Return the Gaussian local mean of (cell, ...) values."""
        return compute_local_mean(values, self.cells, sigma_cells)

    def most_around(self, values: FloatArray) -> FloatArray:
        """The greatest of the positive (cell,) values at and beside each cell."""
        grid = np.zeros(self.cells.shape, np.float32)
        grid[self.cells] = values
        return np.asarray(ndimage.maximum_filter(grid, footprint=_BESIDE[..., None])[self.cells])

    def cosines(self, most_square: float, margin_cells: int = 0) -> tuple[FloatArray, FloatArray]:
        """The (cell, cosine) orthonormal cosines of a box around the slice, and their squared wave numbers."""
        sizes, along, numbers = np.add(self.cells.shape[:2], 2 * margin_cells), [], []
        for size, places in zip(sizes, np.nonzero(self.cells), strict=False):
            numbers.append(np.pi * np.arange(size) / size)
            table = np.cos(np.outer(np.arange(size) + 0.5, numbers[-1])) * np.sqrt((1 + (numbers[-1] > 0)) / size)
            along.append(table[places + margin_cells])
        squares = np.add.outer(numbers[0] ** 2, numbers[1] ** 2)
        x, y = np.nonzero(squares < most_square)
        return along[0][:, x] * along[1][:, y], squares[x, y]


class Ellipses:
    """Lesions of all sizes at all places in a plane."""

    def __init__(self, plane: Plane) -> None:
        points, rows = np.argwhere(plane.cells[..., 0]), []
        middle = points.mean(axis=0)
        for radius in np.sqrt(np.geomspace(0.025, 0.7, 9) * len(points) / np.pi).clip(1.5):
            centres = points[(points % max(2, round(radius / 2.2)) == 0).all(axis=1)] - middle
            outlines = [(1.0, 0.0), *((1.5, turn * np.pi / 4) for turn in range(4) if radius > 3.5)]
            for ratio, angle in outlines:
                axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
                form = axes.T @ np.diag([ratio, 1 / ratio]) @ axes
                same = [*form.flat, radius, -np.log(max(len(centres), 1) * len(outlines))]
                moved = centres @ form
                rows.append(np.c_[-2 * moved, (moved * centres).sum(axis=1), np.tile(same, (len(centres), 1))])
        # A squared distance is linear in these terms, so one product gives them all.
        x, y = (points - middle).T
        self._terms = as_float32([x, y, np.ones(len(x)), x * x, x * y, x * y, y * y])
        self._table = as_float32(np.concatenate(rows))
        self.radii = self._table[:, 7]  # in cells
        self.shapes = self.depths(slice(None))  # (ellipse, cell): each cell's share of it
        self.shapes /= _EDGE_CELLS
        self.shapes += 0.5
        self.shapes.clip(0, 1, out=self.shapes)
        self.log_priors = log_softmax(np.where(self.shapes.mean(axis=1) > _LARGEST_SHARE, -1e3, self._table[:, 8]))

    def by_size(self) -> list[IntArray]:
        """Those that a lesion can be, in groups."""
        allowed = np.flatnonzero(self.log_priors > -100)
        return np.split(allowed, 1 + np.flatnonzero(np.diff(self.radii[allowed])))

    def depths(self, which: int | slice) -> FloatArray:
        """How far each cell lies inside, in cells."""
        squares = self._table[which, :7] @ self._terms
        np.sqrt(np.abs(squares, out=squares), out=squares)
        return np.asarray(np.subtract(self.radii[which, None], squares, out=squares))


def squares(voxels: IntArray, side: int) -> tuple[BoolArray, IntArray, sparse.csr_array]:
    """The mask of the in-plane cells that hold these (voxel, 3) indices, each voxel's cell, and their averaging."""
    places = voxels // (side, side, 1)
    cells = np.zeros(places.max(axis=0) + 1, bool)
    flat = np.ravel_multi_index(tuple(places.T), cells.shape)
    taken, owners, counts = np.unique(flat, return_inverse=True, return_counts=True)
    cells.flat[taken] = True
    return cells, owners, sparse.csr_array((as_float32(1 / counts[owners]), (owners, np.arange(len(voxels)))))


def planes(mask: BoolArray, side: int) -> list[Plane]:
    """The slices that are large enough to search, in cells of `side` voxels."""
    voxels, found = np.argwhere(mask), []
    for index in range(mask.shape[2]):
        rows = np.flatnonzero(voxels[:, 2] == index)
        if len(rows) < FEWEST_CELLS * side**2:
            continue
        points = voxels[rows] - voxels[rows].min(axis=0)
        cells, _, own = squares(points, side)
        # Scattered voxels may leave no centre for an ellipse, or no neighbours.
        if cells[::2, ::2].sum() > 2 and (cells[1:] & cells[:-1]).sum() > cells.sum() / 3:
            averaging = sparse.csr_array((own.data, rows[own.indices], own.indptr), (own.shape[0], len(voxels)))
            found.append(Plane(rows, (points[:, :2] + 0.5) / side - 0.5, cells, averaging))
    return found
