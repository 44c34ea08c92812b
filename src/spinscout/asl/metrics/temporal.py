"""Metrics of a scan's repeats: noise, spikes, motion and arrival time."""

import numpy as np

from spinscout.asl.perfusion import Perfusion
from spinscout.asl.registration import motion
from spinscout.asl.series.acquisition import group_by_pld
from spinscout.asl.series.subtraction import Subtraction
from spinscout.core.image import BoolArray, FloatArray, Image, as_float32
from spinscout.numerics.smoothing import bin_image
from spinscout.numerics.statistics import SD_PER_MAD

_SNR_VOXEL_MM3 = 100.0  # SNR is scaled to this volume, so that one limit applies to every resolution
_RESIDUAL_BINNING_MM = 9  # thermal noise is small at this voxel size
_MIN_REPEATS_FOR_MEDIAN = 3  # with fewer, the median cannot identify an outlier
_FULL_WEIGHT_QUANTILE = 0.4  # repeats with a residual below this quantile get the full weight
_NOISE_QUANTILE = 0.25  # of the per-repeat estimates; the higher ones include motion


def compute_robust_mean(subtraction: Subtraction, perfusion: Perfusion) -> FloatArray | None:
    """Compute the inverse-variance weighted mean of the late-PLD repeats.

    In the plain mean, one sudden head movement can mimic a vessel or a hypoperfused territory.

    Returns:
        (x, y, slice) in the series' unit, or None if there are too few repeats to estimate the weights.
    """
    repeats = subtraction.repeats.data[..., perfusion.is_late]
    if repeats.shape[3] < _MIN_REPEATS_FOR_MEDIAN:
        return None
    residuals = _compute_residual_norms(subtraction.repeats.with_data(repeats), perfusion.brain_mask)
    baseline = np.quantile(residuals, _FULL_WEIGHT_QUANTILE)
    weights = (baseline / np.maximum(residuals, baseline)) ** 2 if baseline else np.ones(len(residuals))
    return as_float32(repeats @ as_float32(weights / weights.sum()))


def compute_half_difference(subtraction: Subtraction, perfusion: Perfusion, plds_s: FloatArray) -> FloatArray | None:
    """Return the difference between two halves of the late-PLD repeats, scaled to the noise of their mean.

    Returns:
        (x, y, slice) in the series' unit; None for a single repeat. `plds_s` has one value per repeat.
    """
    indices = np.flatnonzero(perfusion.is_late)
    if len(indices) < 2:
        return None
    indices = indices[np.argsort(plds_s[indices], kind="stable")]
    first, second = (subtraction.repeats.data[..., indices[start::2]] for start in (0, 1))
    return as_float32(
        (first.mean(axis=3) - second.mean(axis=3)) * np.sqrt(first.shape[3] * second.shape[3]) / len(indices)
    )


def compute_repeat_metrics(subtraction: Subtraction, perfusion: Perfusion, plds_s: FloatArray) -> dict[str, float]:
    """Compute the noise, SNR, spike and arrival-time metrics.

    Args:
        subtraction: The repeats.
        perfusion: Their mean, its calibration and its masks.
        plds_s: (repeat,) PLDs.

    Returns:
        Metrics by name. `noise` is that of the mean map, in the map's unit.
    """
    uncorrected = subtraction.uncorrected_repeats[..., perfusion.is_late]
    repeat_count = uncorrected.shape[3]
    grey_repeats = subtraction.repeats.data[perfusion.grey_mask]
    late_grey_repeats = grey_repeats[:, perfusion.is_late]
    if repeat_count == 1:
        noise_sd = standard_error = float(_estimate_noise_sds(uncorrected, perfusion.brain_mask)[0])
    else:
        difference_sds = _estimate_noise_sds(np.diff(uncorrected, axis=3), perfusion.brain_mask)
        noise_sd = float(np.quantile(difference_sds, _NOISE_QUANTILE) / np.sqrt(2 * repeat_count))
        standard_error = float(np.median(late_grey_repeats.std(axis=1, ddof=1)) / np.sqrt(repeat_count))

    median_scale = np.ma.median(np.ma.masked_invalid(perfusion.scale[perfusion.brain_mask]))
    metrics = {"noise": noise_sd * float(median_scale or np.nan)}
    if standard_error > 0:
        voxel_snr = abs(float(late_grey_repeats.mean())) / standard_error
        metrics["snr"] = voxel_snr * np.sqrt(_SNR_VOXEL_MM3 / subtraction.repeats.voxel_mm3)
        if repeat_count > 1:
            metrics["temporal_snr"] = voxel_snr / np.sqrt(repeat_count)
    if repeat_count >= _MIN_REPEATS_FOR_MEDIAN:
        residuals = _compute_residual_norms(subtraction.repeats.with_data(uncorrected), perfusion.brain_mask)
        if median_residual := np.median(residuals):
            metrics["spike_ratio"] = float(residuals.max() / median_residual)
    pld_groups = group_by_pld(plds_s)
    if pld_groups.max() and np.isfinite(plds_s).all():
        weights = np.maximum(grey_repeats.mean(axis=0), 0) / np.bincount(pld_groups)[pld_groups]
        if weights.any():
            metrics["weighted_delay_s"] = float(weights @ plds_s / weights.sum())
    return metrics


def compute_motion_metrics(subtraction: Subtraction) -> dict[str, float]:
    """Summarise the head motion; empty if the series has no control/label pairs."""
    if subtraction.displacements_mm is None or subtraction.motion_parameters is None:
        return {}
    return {
        "motion_mean_mm": float(subtraction.displacements_mm.mean()),
        "motion_max_mm": float(subtraction.displacements_mm.max()),
        "drift_mm": float(np.nanmax(motion.compute_framewise_displacement(subtraction.motion_parameters))),
    }


def _estimate_noise_sds(volumes: FloatArray, brain_mask: BoolArray) -> FloatArray:
    """Estimate each volume's noise SD from its diagonal Haar detail, to which anatomy and motion contribute little."""
    mask = brain_mask[1:, 1:] & brain_mask[:-1, :-1]
    if not mask.any():
        return np.full(volumes.shape[3], np.nan)
    details = (np.diff(np.diff(volume, axis=0), axis=1)[mask] / 2 for volume in np.moveaxis(volumes, 3, 0))
    return SD_PER_MAD * np.array([np.median(np.abs(np.nan_to_num(detail))) for detail in details])


def _compute_residual_norms(repeats: Image, brain_mask: BoolArray) -> FloatArray:
    """Return each repeat's Euclidean distance from the voxelwise median, after binning."""
    binned = bin_image(repeats.with_data(np.where(brain_mask[..., None], repeats.data, 0)), _RESIDUAL_BINNING_MM).data
    voxels = binned[binned.any(axis=3)]
    return np.asarray(np.linalg.norm(voxels - np.median(voxels, axis=1, keepdims=True), axis=0))
