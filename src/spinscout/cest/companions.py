"""Images that accompany a CEST series on grids of their own, and their resampling to the CEST grid."""

from dataclasses import dataclass

import numpy as np

from spinscout.core.image import BoolArray, FloatArray, Image
from spinscout.errors import InputError

MAX_LABEL_COUNT = 1000  # an image with more distinct values is a map, not a segmentation
_MAX_INTERPOLATED_PROBABILITY = 1.5  # spline interpolation of a binary mask overshoots 1
# Probabilities are also stored as percent or bytes. Unlike labels, they then have many values and a plateau.
_PROBABILITY_SCALES = (100, 255)
_MAX_SCALED_LABEL_COUNT = 16
_MIN_PLATEAU_FRACTION = 0.1  # of the positive voxels
_LABEL_VALUE_LIMIT = 2**24  # images are float32, which represents smaller integers exactly
_MIN_MASK_COVERAGE = 0.5  # the fraction of a CEST voxel that a resampled mask must cover


@dataclass(frozen=True)
class CompanionImage(Image):
    """A mask, a map or an anatomical scan, in the world coordinates of the CEST series.

    Attributes:
        source: The path or argument that error messages name.
        b_values: (frame,) in s/mm2, for a diffusion scan.
        times_ms: (frame,) repetition times of a T1 series, or echo times of a T2 series.
    """

    source: str = ""
    b_values: FloatArray | None = None
    times_ms: FloatArray | None = None


def sample_map(image: Image, mask: Image) -> FloatArray:
    """Return (voxel,) means of a map on any grid over each voxel of `mask`."""
    return np.asarray(image.compute_mean_frame().resample_to_grid(mask, "average").data[mask.data])


def resample_mask(mask: CompanionImage, grid: Image, *, allow_empty: bool = False) -> BoolArray:
    """Return the (x, y, slice) voxels of `grid` that a mask on any grid covers."""
    values = np.nan_to_num(mask.frames)
    threshold = _find_mask_threshold(values)
    is_inside = (values > threshold).any(axis=3)
    coverage = mask.with_data(is_inside.astype(np.float32)).resample_to_grid(grid).data
    resampled = np.asarray(coverage >= _MIN_MASK_COVERAGE)
    if not resampled.any() and (is_inside.any() or not allow_empty):
        cause = f"the mask is empty: no value is above {threshold:g}"
        if is_inside.any():
            cause = "the mask does not overlap the series"
        raise InputError(cause, "Draw the mask on this exam, and save it with its geometry", mask.source)
    return resampled


def _find_mask_threshold(values: FloatArray) -> float:
    """Return half the full scale for a map of probabilities, and 0 for a binary, label or skull-stripped image."""
    positive_values = values[values > 0]
    distinct_values = np.unique(positive_values)
    if len(distinct_values) < 2:
        return 0
    maximum = float(distinct_values[-1])
    if maximum <= _MAX_INTERPOLATED_PROBABILITY:
        return 0.5
    has_plateau = np.mean(positive_values == maximum) > _MIN_PLATEAU_FRACTION
    is_scaled = maximum in _PROBABILITY_SCALES and has_plateau and len(distinct_values) > _MAX_SCALED_LABEL_COUNT
    return maximum / 2 if is_scaled else 0


def sample_labels(labels: CompanionImage, mask: Image) -> FloatArray:
    """Return the (voxel,) label of each voxel of `mask`, from a label image on any grid; 0 is unlabelled."""
    resampled = labels.compute_mean_frame().resample_to_grid(mask, "nearest")
    values = np.nan_to_num(resampled.data[mask.data])
    distinct_values = np.unique(values[values != 0])
    if np.abs(values).max(initial=0) >= _LABEL_VALUE_LIMIT:
        cause = f"it has labels of {_LABEL_VALUE_LIMIT:,} or more, which would be rounded and merged"
        raise InputError(cause, "Renumber the labels from 1", labels.source)
    if (distinct_values % 1).any() or not 0 < len(distinct_values) <= MAX_LABEL_COUNT:
        raise InputError(
            f"the image has {len(distinct_values)} distinct nonzero values in the mask, which are not valid labels",
            f"Give an image of 1 to {MAX_LABEL_COUNT} distinct integers that overlaps the mask",
            labels.source,
        )
    return np.asarray(values)
