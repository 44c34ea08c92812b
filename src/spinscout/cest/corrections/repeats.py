"""The exclusion of repeated sweeps that differ from the first, as after an injection."""

from dataclasses import replace

import numpy as np

from spinscout.cest.corrections.normalisation import REPEAT_TOLERANCE_PPM
from spinscout.cest.corrections.stacking import FrameStack
from spinscout.core.image import BoolArray, FloatArray, IntArray
from spinscout.denoising.noise import compute_local_mean
from spinscout.numerics.statistics import SD_PER_MAD

_MIN_REPEATED_OFFSETS = 5  # fewer are no sweep, and do not separate a line from a change of scale
_MIN_SOLUTE_OFFSET_PPM = 0.9  # nearer to water, field drift dominates the difference
_SMOOTHING_SIGMA_VOXELS = 1.5
_MIN_CHANGE = 0.015  # of S0, in the mean of two adjacent offsets
_MIN_CHANGE_TO_NOISE_RATIO = 6
_MIN_CHANGED_FRACTION = 0.02  # of the mask
_MIN_CHANGED_VOXELS = 10


def _index_repeats(stack: FrameStack, power_label: float) -> list[IntArray]:
    """Return the frames of each repeated offset at one power, in ascending order of offset and then of time."""
    saturation = stack.saturation
    frames = np.flatnonzero((saturation.power_labels == power_label) & ~saturation.is_reference)
    frames = frames[np.argsort(saturation.offsets_ppm[frames])]
    groups = np.split(frames, np.flatnonzero(np.diff(saturation.offsets_ppm[frames]) > REPEAT_TOLERANCE_PPM) + 1)
    return [np.sort(group) for group in groups if len(group) > 1]


def _has_changed(first: FloatArray, later: FloatArray, offsets_ppm: FloatArray, mask: BoolArray) -> bool:
    """Return whether two (voxel, offset) sweeps differ in shape, beyond their noise, their scale and field drift."""
    first, later = (compute_local_mean(values, mask, _SMOOTHING_SIGMA_VOXELS) for values in (first, later))
    is_solute = np.abs(offsets_ppm) >= _MIN_SOLUTE_OFFSET_PPM
    if is_solute.sum() < _MIN_REPEATED_OFFSETS:
        return False
    # Motion and drift change a voxel's scale and frequency, which these columns span to first order.
    mean = (first + later) / 2
    design = np.stack([mean, np.gradient(mean, offsets_ppm, axis=1)], axis=2)
    difference = later - first
    coefficients = np.linalg.solve(design.mT @ design + 1e-9 * np.eye(2), design.mT @ difference[..., None])
    residual = (difference - (design @ coefficients)[..., 0])[:, is_solute]
    noise_sd = SD_PER_MAD * np.median(np.abs(np.diff(residual, axis=1)), axis=1) / 2
    change = np.abs(residual[:, 1:] + residual[:, :-1]).max(axis=1) / 2
    changed_count = np.sum(change > np.maximum(_MIN_CHANGE, _MIN_CHANGE_TO_NOISE_RATIO * noise_sd))
    return bool(changed_count >= max(_MIN_CHANGED_VOXELS, _MIN_CHANGED_FRACTION * len(change)))


def exclude_changed_repeats(stack: FrameStack, mask: BoolArray) -> FrameStack:
    """Mark the frames from the first repeat that differs from the first sweep in `mask`, so that none is averaged."""
    saturation = stack.saturation
    is_changed = np.zeros(len(saturation.offsets_ppm), bool)
    for power_label in np.unique(saturation.power_labels[~saturation.is_reference]):
        groups = _index_repeats(stack, power_label)
        if len(groups) < _MIN_REPEATED_OFFSETS:
            continue
        valid_mask = mask & stack.tissue
        z = stack.normalise_frames(stack.image.data, valid_mask)
        is_finite = np.isfinite(z).all(axis=1)
        valid_mask[valid_mask] = is_finite
        z = z[is_finite]
        for repeat in range(1, max(map(len, groups))):
            first, later = np.reshape([group[[0, repeat]] for group in groups if len(group) > repeat], (-1, 2)).T
            if len(z) and _has_changed(z[:, first], z[:, later], saturation.offsets_ppm[first], valid_mask):
                is_changed[np.concatenate([group[repeat:] for group in groups])] = True
                break
    return replace(stack, changed_frames=tuple(np.flatnonzero(is_changed).tolist())) if is_changed.any() else stack
