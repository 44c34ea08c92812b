"""The spectral subspace of a series. All inputs are whitened: their noise has an SD of 1."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from spinscout.compute.kernels import map_in_threads
from spinscout.core.image import BoolArray, FloatArray, as_float32
from spinscout.numerics.pca import compute_noise_edge, compute_principal_axes, decompose_moments, estimate_signal_rank
from spinscout.numerics.smoothing import pool_neighbours

_MAX_RANK = 24  # bounds the cost of the spatial filters
_MAX_PRINCIPAL_RANK = 16  # reserves the other axes for faint or small structures
_POOLING_SIGMAS_VOXELS = (1.0, 2.0, 4.0)
_CORRELATION_AREA_FACTOR = 2.6  # one independent pooled sample covers this many times pi * sigma^2 voxels
_POOLED_EDGE_MARGIN = 1.1  # over the Marchenko-Pastur edge, which is approximate for pooled noise
_SIGNAL_MARGIN = 1.2  # a power must exceed that of noise by this factor to count as signal
_POWER_WINDOW = 9  # cosine coefficients averaged into one estimate of the power
_EPSILON = 1e-9  # prevents division by zero on noise-free data


def estimate_signal_subspace(whitened: FloatArray, mask: BoolArray, moments: FloatArray) -> FloatArray:
    """Estimate the spectral axes that contain signal.

    Principal axes miss faint or small structures, such as lesions. Their residuals are therefore pooled over neighbours
    at several scales, and each spectrum that then exceeds the noise, globally or locally, becomes another axis.

    Args:
        whitened: (voxel, frame) values of the voxels in `mask`.
        mask: (x, y, slice) mask.
        moments: (frame, frame) second moments of `whitened`.

    Returns:
        (frame, component) orthonormal axes.
    """
    voxel_count, frame_count = whitened.shape
    variances, axes = decompose_moments(moments)
    rank = min(estimate_signal_rank(variances, voxel_count), _MAX_PRINCIPAL_RANK)
    basis, complement = axes[:, :rank], axes[:, rank:]
    residuals = whitened @ complement
    free_axes = np.eye(frame_count - rank, dtype=np.float32)
    scales = list(map_in_threads(lambda sigma: _PooledResiduals(residuals, mask, sigma), _POOLING_SIGMAS_VOXELS))
    while basis.shape[1] < min(_MAX_RANK, frame_count - 1):
        candidates = (candidate for scale in scales for candidate in scale.find_candidates(free_axes))
        best = max(candidates, key=lambda candidate: candidate.energy_ratio)
        if best.energy_ratio <= 1:
            break
        rotated_axes = free_axes @ np.linalg.qr(best.direction[:, None], mode="complete").Q
        basis = np.hstack([basis, complement @ rotated_axes[:, :1]])
        free_axes = rotated_axes[:, 1:]
        for scale in scales:
            scale.remove_axis(rotated_axes[:, 0])
    return basis


def find_extra_axes(basis: FloatArray, moments: FloatArray, voxel_count: int) -> tuple[FloatArray, FloatArray]:
    """Find the axes outside `basis` whose variance exceeds the noise, as in clean data of high rank.

    Returns:
        The (frame, component) axes and their (component,) Wiener gains.
    """
    complement = np.linalg.qr(basis.astype(float), mode="complete").Q[:, basis.shape[1] :]
    variances, axes = decompose_moments(complement.T @ moments @ complement)
    selected = np.flatnonzero(variances > _SIGNAL_MARGIN * compute_noise_edge(len(variances) / voxel_count))
    selected = selected[: estimate_signal_rank(variances, voxel_count)]
    return as_float32(complement @ axes[:, selected]), as_float32(1 - 1 / variances[selected])


def refit_spectra(coefficients: FloatArray, basis: FloatArray, residuals: FloatArray) -> FloatArray:
    """Re-estimate the component spectra from denoised coefficients, because noise perturbs the basis.

    The values are regressed on the coefficients and Wiener-filtered along the frames. That filter preserves whatever
    exceeds the noise, so the frames can be in any order.

    Args:
        coefficients: (voxel, component) denoised coefficients.
        basis: (frame, component) orthonormal axes.
        residuals: (voxel, frame) part of the values outside `basis`.

    Returns:
        (component, frame) spectra.
    """
    variances, axes = compute_principal_axes(coefficients)
    norms = np.sqrt(np.maximum(variances, 1e-12 * variances[0]) * len(residuals))[:, None]
    correction = as_float32(coefficients @ axes / norms.T).T @ residuals
    spectra = fft.dct(norms * (basis @ axes).T + correction, norm="ortho")  # each value has noise of SD 1
    power = ndimage.uniform_filter1d(spectra**2, _POWER_WINDOW)
    gain = np.maximum(1 - _SIGNAL_MARGIN / np.maximum(power, _EPSILON), 0)
    return as_float32(axes @ (fft.idct(spectra * gain, norm="ortho") / norms))


@dataclass(frozen=True)
class _CandidateAxis:
    energy_ratio: float  # its energy over the maximum expected from noise
    direction: FloatArray  # in the coordinates of the free axes


class _PooledResiduals:
    """Residuals pooled at one scale, from which axes are removed one at a time."""

    def __init__(self, residuals: FloatArray, mask: BoolArray, sigma_voxels: float) -> None:
        pooled = pool_neighbours(residuals, mask, sigma_voxels)
        self._values = pooled
        self._cell_count = len(pooled) / sigma_voxels**2
        self._moments = pooled.T @ pooled / len(pooled)
        self._energy = np.einsum("vf,vf->v", pooled, pooled)

    def remove_axis(self, axis: FloatArray) -> None:
        """Subtract each voxel's energy along the unit vector `axis`."""
        self._energy = np.maximum(self._energy - (self._values @ axis) ** 2, 0)

    def find_candidates(self, free_axes: FloatArray) -> Iterator[_CandidateAxis]:
        """Yield the strongest spectrum within `free_axes` across the image, and then that of a single voxel."""
        dimension_count = free_axes.shape[1]
        median_energy = float(np.median(self._energy))
        variances, axes = np.linalg.eigh(free_axes.T @ self._moments @ free_axes)
        edge = compute_noise_edge(dimension_count * _CORRELATION_AREA_FACTOR * np.pi / self._cell_count)
        global_limit = _POOLED_EDGE_MARGIN * median_energy / dimension_count * edge
        yield _CandidateAxis(float(variances[-1] / (global_limit + _EPSILON)), axes[:, -1])

        spectrum = self._values[self._energy.argmax()] @ free_axes
        max_noise_z_score = np.sqrt(2 * np.log(2 + 4 * self._cell_count))
        local_limit = median_energy * _compute_chi_squared_ratio(dimension_count, max_noise_z_score)
        yield _CandidateAxis(float(spectrum @ spectrum / (local_limit + _EPSILON)), spectrum)


def _compute_chi_squared_ratio(degrees_of_freedom: int, z_score: float) -> float:
    """Approximate the ratio of a chi-squared quantile at a normal `z_score` to the median (Wilson-Hilferty)."""
    variance = 2 / (9 * degrees_of_freedom)
    return float((1 + z_score * np.sqrt(variance) / (1 - variance)) ** 3)
