"""IRIS, implicit regression in a subspace: the default method, and the published one that it extends."""

import operator
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from spinscout.compute.device import limit_torch_threads
from spinscout.compute.kernels import map_in_threads
from spinscout.core.image import BoolArray, FloatArray, IntArray, as_float32
from spinscout.core.progress import ProgressCallback, ProgressEvent
from spinscout.denoising.iris import implicit, patches
from spinscout.denoising.iris.residual_recovery import recover_residual_signal
from spinscout.denoising.iris.subspace import estimate_signal_subspace, find_extra_axes, refit_spectra
from spinscout.denoising.noise import estimate_noise, remove_rician_floor
from spinscout.numerics.masks import find_bounding_box, split_into_slices
from spinscout.numerics.pca import compute_principal_axes, compute_second_moments, split_into_chunks

PAPER_RANK = 4


@limit_torch_threads()
def denoise_iris(
    values: FloatArray, mask: BoolArray, offsets_ppm: FloatArray, *, device: torch.device, progress: ProgressCallback
) -> tuple[FloatArray, int]:
    """Denoise with the default method.

    All slices share one noise model and one subspace. In each slice, an implicit network's estimate of the coefficient
    images guides two Wiener filters, and signal that remains in the residuals is then restored.

    Args:
        values: (voxel, frame) values of the voxels in `mask`.
        mask: (x, y, slice) mask.
        offsets_ppm: (frame,) saturation offsets.
        device: The device for the network and the filters.
        progress: Receives an event per slice.

    Returns:
        The denoised (voxel, frame) values, and the rank of the subspace.
    """
    noise = estimate_noise(values, mask)
    is_magnitude = values.min() >= 0
    voxel_sd = noise.per_voxel[:, None]
    whitened = values / noise.per_frame
    whitened /= voxel_sd

    moments = compute_second_moments(whitened)
    basis = estimate_signal_subspace(whitened, mask, moments)
    noisy_coefficients = whitened @ basis
    extra_axes, extra_gains = find_extra_axes(basis, moments, len(values))
    extra_coefficients = whitened @ extra_axes * extra_gains

    slices = split_into_slices(mask)
    coefficients = _filter_slices(noisy_coefficients * voxel_sd, noise.per_voxel, slices, device, progress)
    coefficients /= voxel_sd

    residuals = np.hstack([noisy_coefficients, extra_coefficients]) @ np.hstack([basis, extra_axes]).T
    np.subtract(whitened, residuals, out=residuals)
    spectra = np.vstack([refit_spectra(coefficients, basis, residuals), extra_axes.T])
    coefficients = np.hstack([coefficients, extra_coefficients])
    result = residuals  # reuses the buffer, which is as large as the series

    def reconstruct_slice(rows_and_mask: tuple[IntArray, BoolArray]) -> None:
        rows, slice_mask = rows_and_mask
        denoised = coefficients[rows] @ spectra
        snr = np.abs(denoised).max(axis=1)
        denoised += recover_residual_signal(whitened[rows] - denoised, snr, slice_mask, offsets_ppm)
        result[rows] = denoised

    def restore_units(chunk_and_sd: tuple[FloatArray, FloatArray]) -> None:
        chunk, chunk_sd = chunk_and_sd
        chunk[:] = (remove_rician_floor(chunk) if is_magnitude else chunk) * chunk_sd * noise.per_frame

    list(map_in_threads(reconstruct_slice, slices))
    list(map_in_threads(restore_units, zip(split_into_chunks(result), split_into_chunks(voxel_sd), strict=True)))
    return result, basis.shape[1]


def denoise_iris_paper(
    values: FloatArray,
    mask: BoolArray,
    *,
    device: torch.device,
    progress: ProgressCallback,
    rank: int = PAPER_RANK,
    step_count: int = implicit.PAPER_STEP_COUNT,
) -> tuple[FloatArray, int]:
    """Denoise with the published method, on data scaled to a maximum of 1 and with a third coordinate for slices.

    Args:
        values: (voxel, frame) values of the voxels in `mask`.
        mask: (x, y, slice) mask.
        device: The device for the network.
        progress: Receives an event per step.
        rank: The number of principal components.
        step_count: The number of optimisation steps.

    Returns:
        The denoised (voxel, frame) values, and `rank`.
    """
    scale = np.abs(values).max()
    basis = compute_principal_axes(values)[1][:, :rank]
    sizes = np.array(mask.shape)
    coordinates = (2 * np.argwhere(mask) / np.maximum(sizes - 1, 1) - 1)[:, sizes > 1]
    inputs = torch.tensor(as_float32(coordinates), device=device)
    targets = torch.tensor(as_float32(values @ basis / scale), device=device)
    coefficients = implicit.fit_paper_network(inputs, targets, step_count=step_count, progress=progress)
    return scale * coefficients.cpu().numpy() @ basis.T, rank


def _filter_slices(
    coefficients: FloatArray,
    voxel_sd: FloatArray,
    slices: list[tuple[IntArray, BoolArray]],
    device: torch.device,
    progress: ProgressCallback,
) -> FloatArray:
    """Filter (voxel, component) `coefficients` spatially, one slice per job."""
    jobs = (_create_slice_job(coefficients[rows], voxel_sd[rows], mask, device) for rows, mask in slices)
    map_jobs = map_in_threads if device.type == "cpu" else map
    filtered = np.empty_like(coefficients)
    progress(ProgressEvent(0, "Denoising"))
    for index, slice_coefficients in enumerate(map_jobs(operator.call, jobs)):
        rows, _ = slices[index]
        filtered[rows] = slice_coefficients
        progress(ProgressEvent((index + 1) / (len(slices) + 1), "Denoising"))
    return filtered


def _create_slice_job(
    coefficients: FloatArray, voxel_sd: FloatArray, mask: BoolArray, device: torch.device
) -> Callable[[], FloatArray]:
    """Prepare one slice's filter. Random numbers are drawn here, so that they do not depend on thread scheduling."""
    valid_mask = torch.from_numpy(np.ascontiguousarray(mask[find_bounding_box(mask)])).to(device)
    x_padding, y_padding = (max(0, patches.MIN_SLICE_WIDTH - size) for size in valid_mask.shape)
    valid_mask = functional.pad(valid_mask, (0, y_padding, 0, x_padding))
    noisy = torch.zeros(*valid_mask.shape, coefficients.shape[1], device=device)
    noisy[valid_mask] = torch.from_numpy(coefficients).to(device)
    variance = torch.full(valid_mask.shape, float(np.median(voxel_sd)) ** 2, device=device)
    variance[valid_mask] = torch.from_numpy(voxel_sd**2).to(device)
    network = implicit.GridNetwork(*noisy.shape).to(device)
    unit_noise = torch.randn(noisy.shape).to(device)

    def filter_slice() -> FloatArray:
        estimate = implicit.fit_grid_network(network, noisy, variance, valid_mask)
        # Outside the mask, patches contain the network's extrapolation plus noise, instead of an edge to zero.
        padded = torch.where(valid_mask[..., None], noisy, estimate + unit_noise * variance.sqrt()[..., None])
        for stage in patches.STAGES:
            estimate = patches.apply_wiener_filter(padded, estimate, variance, valid_mask, stage)
        return estimate[valid_mask].cpu().numpy()

    return filter_slice
