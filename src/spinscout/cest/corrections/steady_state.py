"""Detection of leading frames that were acquired before the magnetisation reached its steady state."""

import numpy as np

from spinscout.cest.corrections.normalisation import REPEAT_TOLERANCE_PPM
from spinscout.cest.series import Saturation
from spinscout.core.image import BoolArray, FloatArray

_MAX_TRANSIENT_FRAMES = 3
_MIN_RELATIVE_EXCESS = 0.03  # above the steady-state bound
# Relative signal loss that scanner drift can explain.
_MAX_DRIFT_PER_FRAME = 0.002
_MAX_DRIFT = 0.09
_MAX_UNCONFIRMED_DRIFT = 0.03  # between two reference frames, if the frames between them do not show it
_MIN_SYMMETRIC_OFFSET_PPM = 9.9  # beyond it, the asymmetry of MT is under 3%
_COMPARISON_FRAME_COUNT = 2  # the earliest comparable frames, which have drifted least
_REFERENCE_TOLERANCE_PPM = 0.5
_MAX_SOLUTE_OFFSET_PPM = 8.0
_MIN_WING_OFFSET_PPM = 0.5  # nearer to water, the spectrum is not concave
_MAX_EXTRAPOLATION_STEPS = 2  # in multiples of the spacing of the two nearest offsets
_CONVEXITY_PER_PPM = 0.025  # under strong saturation, the NOE and MT lines make the wing slightly convex


def count_transient_frames(levels: FloatArray, saturation: Saturation) -> int:
    """Count the leading frames that exceed the steady-state intensity implied by later frames.

    Args:
        levels: (frame,) mean intensities in tissue, in acquisition order.
        saturation: The saturation of those frames.
    """
    max_count = min(_MAX_TRANSIENT_FRAMES, len(levels) - 1)
    for frame in range(max_count):
        if not levels[frame] > (1 + _MIN_RELATIVE_EXCESS) * _compute_steady_state_bound(levels, saturation, frame):
            return frame
    return max_count


def _compute_steady_state_bound(levels: FloatArray, saturation: Saturation, frame: int) -> float:
    """Return an upper bound on the steady-state intensity of `frame`; infinite if no later frame constrains it."""
    offsets = saturation.offsets_ppm
    lag = np.arange(len(levels)) - frame
    drift_corrected = levels * (1 + np.minimum(_MAX_DRIFT_PER_FRAME * lag, _MAX_DRIFT))
    is_later_at_same_power = (lag > 0) & (saturation.power_labels == saturation.power_labels[frame])
    # A reference nearer to water, or at a higher power, is partly saturated and gives no bound.
    is_bounding = saturation.is_reference & is_later_at_same_power & (saturation.b1_ut[frame] != 0)
    is_bounding &= np.abs(offsets) >= np.abs(offsets[frame]) - _REFERENCE_TOLERANCE_PPM
    is_bounding |= (lag > 0) & (saturation.b1_ut == 0)
    reference_bound = float(drift_corrected[is_bounding][:_COMPARISON_FRAME_COUNT].min(initial=np.inf))
    if saturation.is_reference[frame]:
        is_first_bounding = is_bounding & (np.cumsum(is_bounding) == 1)
        if is_first_bounding.any() and not _is_drift(levels, saturation, frame, int(is_first_bounding.argmax())):
            return min(reference_bound, float(levels[is_first_bounding][0]) * (1 + _MAX_UNCONFIRMED_DRIFT))
        return reference_bound
    is_comparable = is_later_at_same_power & ~saturation.is_reference
    is_repeat = is_comparable & (np.abs(offsets - offsets[frame]) < REPEAT_TOLERANCE_PPM)
    if is_repeat.any():
        return float(drift_corrected[is_repeat][:_COMPARISON_FRAME_COUNT].min())
    wing_bound = _compute_wing_bound(levels, offsets, is_comparable, offsets[frame])
    if abs(offsets[frame]) < _MAX_SOLUTE_OFFSET_PPM:  # a solute may attenuate the neighbours, but on one side only
        wing_bound = max(wing_bound, _compute_wing_bound(levels, offsets, is_comparable, -offsets[frame]))
    return min(reference_bound, wing_bound)


def _is_drift(levels: FloatArray, saturation: Saturation, first: int, last: int) -> bool:
    """Return whether the frames between two reference frames confirm that the signal fell steadily between them.

    The evidence is pairs of frames that should be equal: repeats, and mirrored offsets far from water. Under drift, the
    earlier one is brighter in proportion to their lag.
    """
    frames = np.arange(first + 1, last)
    frames = frames[~saturation.is_reference[frames] & (levels[frames] > 0)]
    offsets = saturation.offsets_ppm[frames]
    keys = np.where(np.abs(offsets) >= _MIN_SYMMETRIC_OFFSET_PPM, np.abs(offsets), offsets)
    is_pair = np.abs(keys[:, None] - keys) < REPEAT_TOLERANCE_PPM
    is_pair &= saturation.power_labels[frames, None] == saturation.power_labels[frames]
    earlier, later = (frames[index] for index in np.nonzero(is_pair & (frames - frames[:, None] > (last - first) / 3)))
    if not len(earlier) or not levels[last] > 0:
        return False
    slope = np.median(np.log(levels[earlier] / levels[later]) / (later - earlier))
    return bool(slope * (last - first) > np.log(levels[first] / levels[last]) / 2)


def _compute_wing_bound(levels: FloatArray, offsets: FloatArray, is_comparable: BoolArray, ppm: float) -> float:
    """Bound the intensity at `ppm` by the line through the two nearest frames, as a Z-spectrum's wings are concave."""
    same_side = np.flatnonzero(is_comparable & (offsets * ppm > 0))
    distinct = same_side[np.unique(offsets[same_side], return_index=True)[1]]
    if len(distinct) < 2 or abs(ppm) < _MIN_WING_OFFSET_PPM:
        return np.inf
    near, far = distinct[np.argsort(np.abs(offsets[distinct] - ppm))[:2]]
    step_count = (ppm - offsets[near]) / (offsets[near] - offsets[far])
    if step_count > _MAX_EXTRAPOLATION_STEPS:
        return np.inf
    bound = max(levels[near], levels[far], levels[near] + step_count * (levels[near] - levels[far]))
    return float(bound * (1 + _CONVEXITY_PER_PPM * abs(ppm - offsets[near])))
