"""Recognition of rodent scans, and the masks that replace the human template for them."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from spinscout.asl.series.acquisition import AslSeries
from spinscout.core.image import BoolArray, FloatArray, Image
from spinscout.numerics.smoothing import smooth_finite_voxels

# A rodent scan is processed at this magnification, so that the kernels and tolerances for humans apply.
MAGNIFICATION = 8.0
_FIELD_OF_VIEW_RANGE_MM = (8.0, 55.0)  # from a mouse's brain to a rat's head; 64 voxels of a default 1 mm exceed it
_MASK_FWHM_MM = 12.0  # magnified; averages the noise of the difference image
_PEAK_QUANTILE = 0.95
_MIN_HEAD_INTENSITY = 0.2  # of that quantile
_MIN_BRAIN_PERFUSION = 0.4  # of that quantile; muscle has a tenth of the brain's perfusion


def has_rodent_size(shape: tuple[int, ...], affine: FloatArray) -> bool:
    """Return whether the field of view is that of a mouse's or a rat's head."""
    extents_mm = np.linalg.norm(affine[:3, :3], axis=0) * shape[:3]
    return bool(_FIELD_OF_VIEW_RANGE_MM[0] <= np.median(extents_mm) <= _FIELD_OF_VIEW_RANGE_MM[1])


def magnify_series(series: AslSeries) -> AslSeries:
    """Return the series and its M0 with all distances multiplied by `MAGNIFICATION`."""
    affine = np.diag([*[MAGNIFICATION] * 3, 1]) @ series.image.affine
    return replace(series, image=Image(series.image.data, affine), m0=series.m0 and magnify_series(series.m0))


def compute_masks(difference: Image, anatomy: FloatArray | None) -> tuple[BoolArray, BoolArray]:
    """Return the masks of the head and of the brain, which is the head's largest well-perfused region."""
    head_mask = np.isfinite(difference.data)
    if anatomy is not None and (anatomy[head_mask] > 0).any():
        head_mask &= anatomy > _MIN_HEAD_INTENSITY * np.nanquantile(anatomy[head_mask], _PEAK_QUANTILE)
    smoothed = smooth_finite_voxels(np.where(head_mask, difference.data, np.nan), difference.spacing_mm, _MASK_FWHM_MM)
    labels, region_count = ndimage.label(smoothed > _MIN_BRAIN_PERFUSION * np.nanquantile(smoothed, _PEAK_QUANTILE))
    if not region_count:
        return head_mask, head_mask
    largest_label = 1 + np.bincount(labels.ravel())[1:].argmax()
    return head_mask, head_mask & ndimage.binary_fill_holes(labels == largest_label, axes=(0, 1))
