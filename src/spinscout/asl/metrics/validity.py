"""Checks of the signal's physical plausibility: its scale, its clipping, and its course over the PLDs."""

from dataclasses import dataclass

import numpy as np

from spinscout.asl.series.acquisition import Acquisition, group_by_pld
from spinscout.asl.series.subtraction import Subtraction
from spinscout.core.image import BoolArray, FloatArray

_MIN_PLD_COUNT = 3
_MAX_UNLABELLED_FRACTION = 0.3  # of the least signal that the neighbouring PLDs imply
_MIN_DEFICIT_SES = 4.0
_MIN_EXPECTED_FRACTION = 0.15  # of the peak; the tails of the curve are too weak to be tested
_MIN_DECAY_TIME_S = 0.6  # the signal never decays faster, even with vascular outflow
_VOXELS_PER_NOISE_SAMPLE = 30  # noise is spatially correlated


@dataclass(frozen=True)
class Defect:
    """A fault that flags a scan whatever its metrics are: a value of `reasons`, and a sentence with the evidence."""

    reason: str
    message: str


def compute_clipped_fraction(subtraction: Subtraction, grey_mask: BoolArray) -> float:
    """Return the fraction of the grey matter in which the series or M0 is at its maximum; NaN for a map."""
    masks = (subtraction.clipped_mask, subtraction.m0.clipped_mask if subtraction.m0 else None)
    return max((float(mask[grey_mask].mean()) for mask in masks if mask is not None), default=np.nan)


def find_unlabelled_repeats(subtraction: Subtraction, acquisition: Acquisition, grey_mask: BoolArray) -> BoolArray:
    """Select the repeats of the PLDs whose signal is missing. A bolus rises and falls once, so it has no dip."""
    plds_s = acquisition.plds_s[subtraction.volume_indices]
    groups = group_by_pld(plds_s)
    durations_s = np.nan_to_num(acquisition.labelling_durations_s[subtraction.volume_indices])
    if groups.max() + 1 < _MIN_PLD_COUNT or not np.isfinite(plds_s).all():
        return np.zeros(len(groups), bool)
    counts = np.bincount(groups)

    def average_by_pld(values: FloatArray) -> FloatArray:
        return np.bincount(groups, values) / counts

    voxels = subtraction.repeats.data[grey_mask]
    levels = voxels.mean(axis=0, dtype=float) / np.where(durations_s > 0, durations_s, 1)
    signals = average_by_pld(levels)
    variance = float(np.median(voxels.var(axis=0))) * _VOXELS_PER_NOISE_SAMPLE / len(voxels)
    if residual_dof := len(groups) - len(counts):
        variance = max(variance, float(((levels - signals[groups]) ** 2).sum()) / residual_dof)

    earlier_peaks = np.maximum.accumulate(signals)[:-2]
    later_peaks = np.maximum.accumulate(signals[::-1])[::-1][2:]
    last_step_s = np.diff(average_by_pld(plds_s))[-1]
    last_bound = signals[-2] * np.exp(-last_step_s / _MIN_DECAY_TIME_S)
    lower_bounds = np.array([0, *np.minimum(earlier_peaks, later_peaks), last_bound])  # the first may precede arrival
    is_unlabelled = (
        (signals < _MAX_UNLABELLED_FRACTION * lower_bounds)
        & (lower_bounds > _MIN_EXPECTED_FRACTION * signals.max(initial=0))
        & (lower_bounds - signals > _MIN_DEFICIT_SES * np.sqrt(variance / counts))
    )
    return np.asarray(is_unlabelled[groups])
