"""Cubic interpolation: of spectra at positions that differ between voxels, and of volumes under an affine map."""

import numpy as np
from scipy.interpolate import CubicSpline

from spinscout.compute.kernels import compile_kernel, inline_kernel
from spinscout.core.image import FloatArray

_EXTRAPOLATION_TOLERANCE_PPM = 1e-3  # absorbs the rounding of stored offsets


class RowSplines:
    """A natural cubic spline through each row of (voxel, offset) values; NaN beyond the sampled offsets.

    scipy's `CubicSpline` evaluates all rows at the same positions, whereas B0 correction needs positions per row.
    """

    def __init__(self, offsets_ppm: FloatArray, values: FloatArray) -> None:
        self._offsets = offsets_ppm
        self._values = values
        basis_slopes = CubicSpline(offsets_ppm, np.eye(len(offsets_ppm)), bc_type="natural")(offsets_ppm, 1)
        self._slopes = values @ basis_slopes.T.astype(values.dtype)

    def __call__(self, positions_ppm: FloatArray) -> FloatArray:
        """Return (voxel, position) values at (position,) or (voxel, position) offsets."""
        positions = np.atleast_2d(positions_ppm)
        offsets = self._offsets
        interval = np.clip(np.searchsorted(offsets, positions) - 1, 0, len(offsets) - 2)
        width = np.diff(offsets)[interval]
        t = (positions - offsets[interval]) / width
        flat_index = interval + len(offsets) * np.arange(len(self._values))[:, None]
        start = self._values.take(flat_index)
        end = self._values.take(flat_index + 1)
        cubic_term = (1 - t) * (self._slopes.take(flat_index) * width - end + start)
        cubic_term -= t * (self._slopes.take(flat_index + 1) * width - end + start)
        is_inside = positions >= offsets[0] - _EXTRAPOLATION_TOLERANCE_PPM
        is_inside &= positions <= offsets[-1] + _EXTRAPOLATION_TOLERANCE_PPM
        return np.where(is_inside, start + t * (end - start + (1 - t) * cubic_term), np.nan)


def resample_catmull_rom(volume: FloatArray, matrix: FloatArray) -> FloatArray:
    """Resample a 3D volume to float32; the 4 x 4 `matrix` maps output to input voxel indices. Edges are replicated."""
    return np.asarray(_resample_volume(np.ascontiguousarray(volume, np.float32), matrix))


@inline_kernel
def _compute_taps(row: FloatArray, i: int, j: int, k: int, size: int) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Return the four input indices and Catmull-Rom weights of voxel (i, j, k), along the axis of a matrix `row`."""
    position = row[0] * i + row[1] * j + row[2] * k + row[3]
    position = min(max(position, 0.0), size - 1.0)
    index = int(position)
    t = position - index
    weights = (
        ((2 - t) * t - 1) * t / 2,
        ((3 * t - 5) * t * t + 2) / 2,
        ((4 - 3 * t) * t + 1) * t / 2,
        (t - 1) * t * t / 2,
    )
    return (max(index - 1, 0), index, min(index + 1, size - 1), min(index + 2, size - 1)), weights


@compile_kernel
def _resample_volume(volume: FloatArray, matrix: FloatArray) -> FloatArray:
    result = np.empty_like(volume)
    x_row, y_row, z_row = matrix[0], matrix[1], matrix[2]
    for i in range(volume.shape[0]):
        for j in range(volume.shape[1]):
            for k in range(volume.shape[2]):
                xs, wx = _compute_taps(x_row, i, j, k, volume.shape[0])
                ys, wy = _compute_taps(y_row, i, j, k, volume.shape[1])
                zs, wz = _compute_taps(z_row, i, j, k, volume.shape[2])
                total = 0.0
                for a in range(4):
                    for b in range(4):
                        line = volume[xs[a], ys[b]]
                        value = line[zs[0]] * wz[0] + line[zs[1]] * wz[1] + line[zs[2]] * wz[2] + line[zs[3]] * wz[3]
                        total += wx[a] * wy[b] * value
                result[i, j, k] = total
    return result
