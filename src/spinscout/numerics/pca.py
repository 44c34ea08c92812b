"""Uncentred principal component analysis of (voxel, frame) values."""

import numpy as np

from spinscout.compute.kernels import map_in_threads
from spinscout.core.image import FloatArray, as_float32

_CHUNK_ROWS = 1024  # fits in cache
_EDGE_MARGIN = 1.02  # the largest noise eigenvalue of a finite sample scatters around the Marchenko-Pastur edge


def split_into_chunks(values: FloatArray) -> list[FloatArray]:
    """Split `values` into views of as many rows as fit in cache."""
    return np.array_split(values, len(values) // _CHUNK_ROWS + 1)


def compute_second_moments(values: FloatArray) -> FloatArray:
    """Compute the (frame, frame) mean products of (voxel, frame) `values`, in float64."""

    def compute_gram_matrix(chunk: FloatArray) -> FloatArray:
        chunk = np.asarray(chunk, np.float64)
        return np.asarray(chunk.T @ chunk)

    return np.asarray(sum(map_in_threads(compute_gram_matrix, split_into_chunks(values))) / max(len(values), 1))


def decompose_moments(moments: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the eigenvalues of (frame, frame) `moments` in descending order, and the eigenvectors as columns."""
    variances, axes = np.linalg.eigh(moments)
    return np.maximum(variances[::-1], 0), as_float32(axes[:, ::-1])


def compute_principal_axes(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute the principal axes of (voxel, frame) `values`, without subtracting the mean.

    Returns:
        The (component,) mean squares along the axes in descending order, and the (frame, component) axes.
    """
    return decompose_moments(compute_second_moments(values))


def compute_residual_energy(values: FloatArray, axes: FloatArray) -> FloatArray:
    """Compute each voxel's sum of squares outside the span of the orthonormal (frame, component) `axes`."""

    def compute_chunk_energy(chunk: FloatArray) -> FloatArray:
        residuals = chunk - chunk @ axes @ axes.T
        return np.asarray(np.einsum("vf,vf->v", residuals, residuals))

    return np.concatenate(list(map_in_threads(compute_chunk_energy, split_into_chunks(values))))


def estimate_signal_rank(variances: FloatArray, voxel_count: int) -> int:
    """Count the descending `variances` above the Marchenko-Pastur edge of the remaining ones; at least 1."""
    frame_count = len(variances)
    max_rank = min(frame_count, voxel_count) - 1
    for rank in range(max_rank):
        noise_variance = variances[rank:].sum() / (frame_count - rank) * voxel_count / (voxel_count - rank)
        if variances[rank] <= _EDGE_MARGIN * noise_variance * compute_noise_edge((frame_count - rank) / voxel_count):
            return max(rank, 1)
    return max(max_rank, 1)


def compute_noise_edge(dimensions_per_sample: float) -> float:
    """Compute the Marchenko-Pastur edge: the largest eigenvalue of the second moments of unit white noise."""
    return (1 + np.sqrt(dimensions_per_sample)) ** 2
