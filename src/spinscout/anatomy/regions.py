"""Regions on the CEST grid, and the statistics of maps and spectra within them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from spinscout.core import exam_result
from spinscout.core.image import BoolArray, FloatArray, Image, as_float32

LOW_ADC_MM2_S = 0.53e-3  # the conventional threshold for the ischaemic core in rats
_MIN_LATERAL_COMPONENT = 0.7  # of the left-right axis within the slice plane; a slice with less is sagittal
_MIDLINE_ANGLES = np.radians(np.arange(-30, 30.1, 1.0))  # relative to the scanner's sagittal plane
_MASK_SIGMA_VOXELS = 0.7  # makes the overlap a smooth function of the angle
_MAX_SAMPLE_POINTS = 5000
_ANGLE_PENALTY_PER_RADIAN = 0.01  # selects the scanner's axis for a round mask, which is symmetric at every angle
_MIN_SYMMETRY_OVERLAP = 0.9


def find_contralateral_region(region: BoolArray, mask: Image) -> BoolArray | None:
    """Reflect `region` across the midline of `mask`.

    The midline is the mask's plane of symmetry that is perpendicular to the slices and within 30 degrees of the
    scanner's sagittal plane. Symmetry alone cannot distinguish left-right from dorsal-ventral in an oval.

    Returns:
        The reflection within the mask, excluding `region`; None if the mask has no midline.
    """
    points = mask.to_ras(np.argwhere(mask.data))
    centre = points.mean(axis=0)
    row_axis, column_axis, _ = (mask.affine[:3, :3] / mask.spacing_mm).T
    slice_normal = np.cross(row_axis, column_axis)
    lateral_axis = np.array([1.0, 0, 0]) - slice_normal[0] * slice_normal
    if np.linalg.norm(lateral_axis) < _MIN_LATERAL_COMPONENT:
        return None
    lateral_axis /= np.linalg.norm(lateral_axis)

    def reflect_points(positions: FloatArray, angle: float) -> FloatArray:
        axis = np.cos(angle) * lateral_axis + np.sin(angle) * np.cross(slice_normal, lateral_axis)
        return np.asarray(positions - 2 * np.outer((positions - centre) @ axis, axis))

    smoothed_mask = mask.with_data(ndimage.gaussian_filter(as_float32(mask.data), _MASK_SIGMA_VOXELS, axes=(0, 1)))
    sample = points[:: len(points) // _MAX_SAMPLE_POINTS + 1]
    overlaps = np.array([np.nansum(smoothed_mask.sample(reflect_points(sample, angle))) for angle in _MIDLINE_ANGLES])
    overlaps = overlaps / smoothed_mask.sample(sample).sum()
    best_index = int(np.argmax(overlaps - _ANGLE_PENALTY_PER_RADIAN * np.abs(_MIDLINE_ANGLES)))
    if overlaps[best_index] < _MIN_SYMMETRY_OVERLAP:
        return None
    reflected_points = reflect_points(points, _MIDLINE_ANGLES[best_index])
    reflection = np.zeros_like(region)
    reflection[mask.data] = mask.with_data(region).sample(reflected_points)[:, 0] >= 0.5
    return reflection & ~region


def compute_adc_mismatch(lesion: BoolArray, adc_mm2_s: FloatArray) -> dict[str, BoolArray]:
    """Return the low-ADC region and its differences from `lesion`, by region name. NaN is neither low nor normal."""
    is_low = adc_mm2_s < LOW_ADC_MM2_S
    return {
        exam_result.LOW_ADC: is_low,
        exam_result.LESION_WITHOUT_LOW_ADC: lesion & (adc_mm2_s >= LOW_ADC_MM2_S),
        exam_result.LOW_ADC_WITHOUT_LESION: is_low & ~lesion,
    }


@dataclass(frozen=True)
class RegionStatistics:
    """Statistics of the `n` finite values in a region. The field names are columns of regions.csv."""

    n: int
    mean: float
    sd: float
    median: float


def compute_region_statistics(values: FloatArray) -> RegionStatistics:
    """Summarise the finite `values`; a statistic that needs more of them is NaN."""
    finite = np.asarray(values[np.isfinite(values)], float)
    if not len(finite):
        return RegionStatistics(0, np.nan, np.nan, np.nan)
    sd = float(finite.std(ddof=1)) if len(finite) > 1 else np.nan
    return RegionStatistics(len(finite), float(finite.mean()), sd, float(np.median(finite)))


def compute_mean_spectrum(values: FloatArray) -> FloatArray:
    """Average (voxel, frame) `values`; NaN for a frame with at most half as many finite values as the most complete."""
    counts = np.isfinite(values).sum(axis=0)
    return np.asarray(np.nansum(values, axis=0) / np.where(2 * counts > counts.max(), counts, np.nan))
