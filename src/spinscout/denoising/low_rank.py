"""The low-rank denoisers that IRIS is compared with. Each estimates its ranks by the Marchenko-Pastur law.

Each takes the (voxel, frame) values of the voxels in a mask, and returns the denoised values and the spectral rank.
"""

import itertools

import numpy as np

from spinscout.core.image import BoolArray, FloatArray
from spinscout.numerics.masks import compute_row_indices
from spinscout.numerics.pca import compute_principal_axes, estimate_signal_rank

_MAX_WINDOW_SLICES = 3  # slices are thick, so distant ones share little signal
_MIN_WINDOW_WIDTH = 5  # voxels, as in Veraart 2016
_STEPS_PER_WINDOW = 3  # adjacent windows overlap by two thirds


def denoise_svd(values: FloatArray, *, rank: int | None = None) -> tuple[FloatArray, int]:
    """Project `values` on their leading `rank` singular vectors. If `rank` is None, it is estimated."""
    coefficients, basis = _compute_truncated_svd(values, rank)
    return coefficients @ basis.T, basis.shape[1]


def denoise_mlsvd(values: FloatArray, mask: BoolArray) -> tuple[FloatArray, int]:
    """Apply multilinear SVD (Chen 2020): truncation along the frames and along each image axis."""
    coefficients, basis = _compute_truncated_svd(values)
    frame_count, rank = basis.shape
    noise_variance = np.mean((values - coefficients @ basis.T) ** 2) / max(1 - rank / frame_count, 1e-9)
    mean = coefficients.mean(axis=0)
    volume = np.zeros((*mask.shape, rank), np.float32)
    volume[mask] = coefficients - mean
    for axis in range(3):
        fibres = np.moveaxis(volume, axis, -1)
        variances, axes = compute_principal_axes(fibres.reshape(-1, fibres.shape[-1]))
        # Keeping an axis lowers the error if its signal variance exceeds its noise variance.
        signal_axes = axes[:, variances > 2 * noise_variance * mask.mean()]
        volume = np.moveaxis(fibres @ signal_axes @ signal_axes.T, -1, axis)
    return (volume[mask] + mean) @ basis.T, rank


def denoise_mppca(values: FloatArray, mask: BoolArray) -> tuple[FloatArray, int]:
    """Apply MP-PCA (Veraart 2016) in overlapping windows of about as many voxels as frames.

    The returned rank is the median over the windows.
    """
    depth = min(mask.shape[2], _MAX_WINDOW_SLICES)
    width = max(_MIN_WINDOW_WIDTH, int(np.ceil(np.sqrt(values.shape[1] / depth))))
    window_shape = np.minimum((width, width, depth), mask.shape)
    starts = [
        sorted({*range(0, size - span, max(span // _STEPS_PER_WINDOW, 1)), size - span})
        for size, span in zip(mask.shape, window_shape, strict=True)
    ]
    row_indices = compute_row_indices(mask)
    total = np.zeros_like(values)
    weights = np.zeros(len(values), np.float32)
    ranks = []
    for corner in itertools.product(*starts):
        window = tuple(slice(start, start + span) for start, span in zip(corner, window_shape, strict=True))
        rows = row_indices[window].ravel()
        rows = rows[rows >= 0]
        if not len(rows):
            continue
        mean = values[rows].mean(axis=0)
        denoised, rank = denoise_svd(values[rows] - mean)
        ranks.append(rank)
        total[rows] += (denoised + mean) / (1 + rank)
        weights[rows] += 1 / (1 + rank)
    return total / weights[:, None], int(np.median(ranks))


def _compute_truncated_svd(values: FloatArray, rank: int | None = None) -> tuple[FloatArray, FloatArray]:
    """Return the (voxel, component) coefficients and the (frame, component) basis."""
    variances, axes = compute_principal_axes(values)
    basis = axes[:, : rank or estimate_signal_rank(variances, len(values))]
    return values @ basis, basis
