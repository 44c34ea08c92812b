"""Metrics that compare a perfusion map's spatial pattern with the pattern that the template's tissues predict.

Maps are on the template's grid, smoothed as for QEI, normalised to a grey-matter mean of 1, and NaN outside the
field of view. Intensity constants are in the same unit.
"""

from functools import cache

import numpy as np

from spinscout.asl.registration.template import load_template
from spinscout.core.image import BoolArray, FloatArray
from spinscout.numerics.smoothing import smooth_finite_voxels

MIN_REGION_VOXELS = 150  # about 5 ml
_ASL_RESOLUTION_FWHM_MM = 7.0
_TISSUE_RANGE = (-1.0, 2.5)  # clips bright vessels, which are not tissue perfusion
_TAIL_FRACTION = 0.003  # the quantile that represents an extreme without depending on single voxels
_NOISE_AMPLITUDE = 0.3  # negative values of smaller magnitude are ordinary noise

_MIN_TERRITORY_GREY_FRACTION = 0.4  # includes partial-volume cortex, so that small territories have enough voxels
_MIN_DEEP_WHITE_FRACTION = 0.9  # excludes partial volume with grey matter
# Distances from the circle of Willis, which approximate the order of arrival.
_MAX_PROXIMAL_DISTANCE_MM = 55
_MAX_CORE_DISTANCE_MM = 70
_MIN_DISTAL_DISTANCE_MM = 72
# Depths below the brain surface. Motion artefacts at the surface are neither vessels nor tissue.
_MIN_INTERIOR_DEPTH_MM = 5
_MAX_SURFACE_DEPTH_MM = 7
_MIN_DEEP_DEPTH_MM = 12
_RIM_DEPTH_RANGE_MM = (-12, 8)

_SHADING_FWHM_MM = 30  # territories and coil bias vary more slowly than this
_CONTRAST_FWHM_MM = 20  # finer detail is grey/white contrast
_SHARPNESS_FWHM_MM = 8  # finer detail is cortical folding

# Lower bounds on denominators, which keep the ratios finite in a map without signal.
_MIN_REGION_LEVEL = 0.02
_MIN_SHADING = 0.3
_MIN_WHITE_MEAN = 0.05
_MIN_GREY_MEDIAN = 0.1
_MIN_RESIDUAL_SD = 1e-3


def _smooth_volume(volume: FloatArray, fwhm_mm: float) -> FloatArray:
    return smooth_finite_voxels(volume, load_template().grid.spacing_mm, fwhm_mm)


@cache
def compute_expected_perfusion() -> FloatArray:
    """Return the template's pseudo-CBF at the resolution of ASL, with a grey-matter mean of 1."""
    template = load_template()
    volume = _smooth_volume(template.perfusion, _ASL_RESOLUTION_FWHM_MM)
    return np.asarray(volume / volume[template.grey_mask].mean())


def compute_territory_metrics(volume: FloatArray) -> dict[str, float]:
    """Compare arterial territories. Poor labelling affects whole arteries, and delayed arrival the distal cortex."""
    template = load_template()
    valid_mask = np.isfinite(volume) & (template.grey > _MIN_TERRITORY_GREY_FRACTION)
    clipped = np.clip(volume, *_TISSUE_RANGE)

    def compute_level(region: BoolArray) -> float:
        region = region & valid_mask
        if region.sum() < MIN_REGION_VOXELS:
            return np.nan
        return max(float(clipped[region].sum() / compute_expected_perfusion()[region].sum()), _MIN_REGION_LEVEL)

    def compute_asymmetry(region: BoolArray) -> float:
        region = region & valid_mask[::-1]  # a tilted slab covers the hemispheres unequally
        left = compute_level(region & template.left)
        right = compute_level(region & ~template.left)
        return 2 * (left - right) / (left + right)

    def compute_max_hemisphere_ratio(numerator: BoolArray, denominator: BoolArray) -> float:
        """Use the higher ratio: delayed arrival lowers both hemispheres, and a poorly labelled artery only one."""
        hemispheres = (template.left, ~template.left)
        ratios = [compute_level(numerator & side) / compute_level(denominator & side) for side in hemispheres]
        return float(np.fmax.reduce(ratios))

    territories = template.territories
    carotid = ~territories["posterior"]
    distal = carotid & (template.arterial_distance_mm > _MIN_DISTAL_DISTANCE_MM)
    proximal = carotid & (template.arterial_distance_mm < _MAX_PROXIMAL_DISTANCE_MM)
    core = ~template.watershed & (template.arterial_distance_mm < _MAX_CORE_DISTANCE_MM)
    return {
        "asymmetry": compute_asymmetry(carotid),
        **{f"asymmetry_{name}": compute_asymmetry(region) for name, region in territories.items()},
        "posterior_ratio": compute_level(territories["posterior"]) / compute_level(carotid),
        "anterior_ratio": compute_level(territories["anterior"]) / compute_level(territories["middle"]),
        "distal_ratio": compute_max_hemisphere_ratio(distal, proximal),
        "watershed_ratio": compute_max_hemisphere_ratio(template.watershed, core),
    }


def compute_texture_metrics(volume: FloatArray, noise: FloatArray | float = 0.0) -> dict[str, float]:
    """Measure tissue contrast, vascular signal and edge artefacts, after correction for low-frequency shading.

    Args:
        volume: The map.
        noise: The part of it that differs between two halves of the repeats.
    """
    template = load_template()
    brain = np.isfinite(volume) & template.brain
    grey = brain & template.grey_mask
    white = brain & (template.white > _MIN_DEEP_WHITE_FRACTION)
    deep = brain & (template.depth_mm > _MIN_DEEP_DEPTH_MM)
    if min((grey & deep).sum(), white.sum(), deep.sum(), (brain & ~deep).sum()) < MIN_REGION_VOXELS:
        return {}
    interior = brain & (template.depth_mm > _MIN_INTERIOR_DEPTH_MM)
    surface = brain & (template.depth_mm < _MAX_SURFACE_DEPTH_MM)
    min_rim_depth_mm, max_rim_depth_mm = _RIM_DEPTH_RANGE_MM
    rim = np.isfinite(volume) & (template.depth_mm > min_rim_depth_mm) & (template.depth_mm < max_rim_depth_mm)

    expected = compute_expected_perfusion()
    measured_trend = _smooth_volume(np.where(brain, np.clip(volume, *_TISSUE_RANGE), np.nan), _SHADING_FWHM_MM)
    expected_trend = _smooth_volume(np.where(brain, expected, np.nan), _SHADING_FWHM_MM)
    shading = np.maximum(measured_trend / expected_trend, _MIN_SHADING)
    residual = volume - shading * expected
    repeatable_residual = np.sign(residual) * np.maximum(np.abs(residual) - np.abs(noise), 0)
    corrected = volume / shading
    grey_peak = np.quantile(corrected[grey & interior], 1 - _TAIL_FRACTION)
    return {
        "gm_wm_ratio": float(volume[grey].mean() / max(float(volume[white].mean()), _MIN_WHITE_MEAN)),
        "tissue_contrast": _compute_detail_slope(corrected, interior, _CONTRAST_FWHM_MM),
        "sharpness": _compute_detail_slope(corrected, brain, _SHARPNESS_FWHM_MM),
        "peak_ratio": float(grey_peak / max(float(np.median(corrected[grey])), _MIN_GREY_MEDIAN)),
        "bright_spots": _sum_tails(residual[interior]),
        "repeatable_spots": _sum_tails(repeatable_residual[interior]),
        # A displaced edge produces a negative rim beside the positive one, which a vessel does not.
        "dark_rim": _measure_negative_tail(volume[rim]) / _measure_negative_tail(residual[deep]),
        "rim_ratio": float(residual[surface].std() / max(float(residual[deep].std()), _MIN_RESIDUAL_SD)),
    }


def _compute_detail_slope(volume: FloatArray, mask: BoolArray, fwhm_mm: float) -> float:
    """Regress the map's detail finer than `fwhm_mm` on the template's. Noise in the map does not bias the slope."""

    def extract_detail(values: FloatArray) -> FloatArray:
        masked = np.where(mask, values, np.nan)
        return (masked - _smooth_volume(masked, fwhm_mm))[mask]

    expected_detail = extract_detail(compute_expected_perfusion())
    return float(extract_detail(volume) @ expected_detail / (expected_detail @ expected_detail))


def _sum_tails(values: FloatArray) -> float:
    """Return the excess of the bright tail over the dark one. Noise widens both, so it cancels."""
    return float(np.quantile(values, [_TAIL_FRACTION, 1 - _TAIL_FRACTION]).sum())


def _measure_negative_tail(values: FloatArray) -> float:
    return _NOISE_AMPLITUDE + max(-float(np.quantile(values, _TAIL_FRACTION)), 0)
