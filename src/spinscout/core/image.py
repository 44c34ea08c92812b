"""An array with its affine transform to RAS coordinates: the only geometry type."""

import itertools
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray = NDArray[np.floating[Any]]
BoolArray = NDArray[np.bool_]
IntArray = NDArray[np.integer[Any]]

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # equal to its inverse

_HALF_VOXEL = 0.501  # the distance from a voxel's centre to its edge, with a margin for rounding
_MIN_FINITE_WEIGHT = 0.5  # below this, an interpolated value is mostly from NaN voxels
_MAX_SAMPLES_PER_AXIS = 5  # more samples cost time and hardly change a mean
_MAX_THIN_IMAGE_SAMPLES = 50  # along an axis on which the whole image is thinner than one new voxel
_GRID_TOLERANCE_VOXELS = 0.02  # allows for the rounding of affines in file headers
_MAX_OUT_OF_PLANE_COSINE = 0.7  # a direction within about 45 degrees of the slice counts as in-plane


def as_float32(values: ArrayLike) -> FloatArray:
    """Convert `values` to a float32 array, without a copy if it is one."""
    return np.asarray(values, np.float32)


@dataclass(frozen=True)
class Image:
    """Voxel values and their geometry.

    Attributes:
        data: (x, y, slice) or (x, y, slice, frame) values.
        affine: (4, 4) transform from a voxel index to the voxel's centre in RAS millimetres.
    """

    data: NDArray[Any]
    affine: FloatArray

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """The (x, y, slice) size in voxels."""
        return self.data.shape[:3]

    @property
    def frames(self) -> NDArray[Any]:
        """The voxels as (x, y, slice, frame), also for a single volume."""
        return self.data.reshape(*self.grid_shape, -1)

    @property
    def spacing_mm(self) -> FloatArray:
        """The voxel size along each of the three axes."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_mm3(self) -> float:
        """The volume of one voxel."""
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    def with_data(self, data: NDArray[Any]) -> "Image":
        """Return an image of `data` with this image's affine."""
        return Image(data, self.affine)

    def compute_mean_frame(self) -> "Image":
        """Compute the mean over the frames, as a single volume."""
        return self.with_data(self.frames.mean(axis=3))

    def to_ras(self, indices: NDArray[Any]) -> FloatArray:
        """Convert (..., 3) voxel indices to RAS millimetres."""
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3]

    def sample(self, points_ras: FloatArray, order: int = 1) -> FloatArray:
        """Interpolate every frame at the given points.

        Args:
            points_ras: (..., 3) coordinates in RAS millimetres.
            order: The spline order: 0 for nearest-neighbour and 1 for linear interpolation.

        Returns:
            (..., frame) values; NaN beyond the outer voxels' edges, so a single slice extends over its thickness.
            A NaN voxel stays NaN and does not propagate to its neighbours.
        """
        from scipy.ndimage import map_coordinates  # deferred, so that `info` starts quickly

        inverse = np.linalg.inv(self.affine)
        indices = points_ras @ inverse[:3, :3].T + inverse[:3, 3]
        inside = np.all((indices > -_HALF_VOXEL) & (indices < np.array(self.grid_shape) - 1 + _HALF_VOXEL), axis=-1)
        values = np.full((*inside.shape, self.frames.shape[3]), np.nan, np.float32)

        def interpolate(volume: NDArray[Any]) -> FloatArray:
            return np.asarray(map_coordinates(as_float32(volume), indices[inside].T, order=order, mode="nearest"))

        for index, frame in enumerate(np.moveaxis(self.frames, 3, 0)):
            is_finite = np.isfinite(frame)
            total = interpolate(np.where(is_finite, frame, 0))
            weight = as_float32(1) if is_finite.all() else interpolate(is_finite)
            values[inside, index] = total / np.where(weight >= _MIN_FINITE_WEIGHT, weight, np.nan)
        return values

    def resample_to_grid(self, grid: "Image", method: Literal["nearest", "linear", "average"] = "linear") -> "Image":
        """Resample this image onto the grid of another.

        Args:
            grid: The image whose shape and affine the result has.
            method: "nearest" and "linear" interpolate at each new voxel's centre; "average" takes the mean over it.
        """
        if is_same_grid(self.grid_shape, self.affine, grid.grid_shape, grid.affine):
            return grid.with_data(self.data)
        centres = np.moveaxis(np.indices(grid.grid_shape), 0, -1)
        sample_counts = np.ones(3, int)
        if method == "average":
            sample_counts = self._count_samples_per_voxel(grid)
        total = as_float32(0)
        finite_count = as_float32(0)
        for shift in itertools.product(*((np.arange(count) + 0.5) / count - 0.5 for count in sample_counts)):
            values = self.sample(grid.to_ras(centres + shift), order=int(method != "nearest"))
            total = total + np.nan_to_num(values)
            finite_count = finite_count + np.isfinite(values)
        mean = total / np.where(finite_count > 0, finite_count, np.nan)
        return grid.with_data(mean.reshape(grid.grid_shape + self.data.shape[3:]))

    def _count_samples_per_voxel(self, grid: "Image") -> IntArray:
        """Return how many samples along each axis of a voxel of `grid` cover this image's voxels in it."""
        spans = np.abs(np.linalg.solve(self.affine[:3, :3], grid.affine[:3, :3]))  # in this image's voxels
        counts = np.clip(np.round(spans.max(axis=0)), 1, _MAX_SAMPLES_PER_AXIS)
        # Samples must be closer than the image is thick, or they can all miss a thin slice.
        thin_image_counts = np.ceil((spans / np.array(self.grid_shape)[:, None]).max(axis=0) - _GRID_TOLERANCE_VOXELS)
        return np.asarray(np.maximum(counts, np.minimum(thin_image_counts, _MAX_THIN_IMAGE_SAMPLES)), int)


def is_same_grid(
    shape: tuple[int, ...], affine: FloatArray, other_shape: tuple[int, ...], other_affine: FloatArray
) -> bool:
    """Return whether two grids have the same shape and voxel positions, to 0.02 voxels."""
    if shape[:3] != other_shape[:3]:
        return False
    corners = np.array([(*corner, 1) for corner in itertools.product(*((0, size - 1) for size in shape[:3]))]).T
    return bool(np.abs(np.linalg.solve(affine, other_affine @ corners) - corners).max() < _GRID_TOLERANCE_VOXELS)


def scatter_to_grid(values: NDArray[Any], mask: BoolArray) -> FloatArray:
    """Scatter (voxel, ...) `values` onto the grid of `mask`, with NaN outside the mask."""
    volume = np.full(mask.shape + values.shape[1:], np.nan, np.float32)
    volume[mask] = values
    return volume


def compute_upright_axes(affine: FloatArray, dorsal_ras: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
    """Compute the axes of a view that shows a grid's slices upright.

    The view starts as the radiological view nearest to the slice plane. It is rotated (never reflected) in steps of
    90 degrees to bring the dorsal direction to the top, if that direction is known and in-plane.

    Args:
        affine: (4, 4) transform from voxel indices to RAS millimetres.
        dorsal_ras: (3,) unit vector towards the animal's back, or None if unknown.

    Returns:
        The view's right and up directions, as RAS unit vectors.
    """
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    normal = np.cross(axes[:, 0], axes[:, 1])
    plane = int(np.argmax(np.abs(normal)))
    towards_viewer = np.array([[-1.0, 0, 0], [0, 1, 0], [0, 0, -1]])[plane]
    up = np.array([0.0, 1, 0]) if plane == 2 else np.array([0.0, 0, 1])
    if dorsal_ras is not None and abs(dorsal_ras @ normal) < _MAX_OUT_OF_PLANE_COSINE:
        up = dorsal_ras
    candidates = np.concatenate([axes[:, :2].T, -axes[:, :2].T])
    up = candidates[np.argmax(candidates @ up)]
    return np.cross(up, normal * np.sign(normal @ towards_viewer)), up
