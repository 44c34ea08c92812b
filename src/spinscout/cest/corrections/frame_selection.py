"""The exclusion of blank frames and of frames acquired before steady state."""

import numpy as np

from spinscout.cest.corrections.steady_state import count_transient_frames
from spinscout.cest.mask import dilate_mask
from spinscout.cest.series import Series
from spinscout.core.image import BoolArray, FloatArray

_FULL_SATURATION_PPM = 0.5  # this close to water, a valid frame can be 0 everywhere
_MIN_FINITE_FRACTION = 0.9  # of the voxels that have a value in most frames


def compute_frame_levels(series: Series, tissue: BoolArray) -> FloatArray:
    """Return each frame's mean in tissue.

    The mask is dilated so that a moving subject stays inside it, except for Z images, whose margin is noise.
    """
    values = series.image.frames[tissue if series.saturation.normalized else dilate_mask(tissue)]
    is_finite = np.isfinite(values).all(axis=1)
    return np.asarray(values[is_finite].sum(axis=0, dtype=float) / max(int(is_finite.sum()), 1))


def drop_transient_frames(series: Series, tissue: BoolArray) -> Series:
    """Return the series without the leading frames that were acquired before steady state."""
    transient_count = count_transient_frames(compute_frame_levels(series, tissue), series.saturation)
    return series.take(np.arange(transient_count, series.frame_count)) if transient_count else series


def select_nonblank_frames(series: Series) -> BoolArray:
    """Return (frame,) flags, false where an aborted scan left a frame at 0 or other software set it to NaN.

    If every frame is blank, all are selected, so that the tissue check reports the cause.
    """
    saturation = series.saturation
    is_finite = np.isfinite(series.image.frames)
    has_value = is_finite & (series.image.frames != 0)
    is_imaged = has_value.mean(axis=3) > 0.5
    is_at_water = (np.abs(saturation.offsets_ppm) < _FULL_SATURATION_PPM) & ~saturation.is_reference
    is_complete = is_finite[is_imaged].sum(axis=0) >= _MIN_FINITE_FRACTION * is_imaged.sum()
    is_nonblank = (has_value.any(axis=(0, 1, 2)) | is_at_water) & is_complete
    return np.asarray(is_nonblank | ~is_nonblank.any())
