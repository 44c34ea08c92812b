"""The transform of a human scan to MNI152 space, and the metrics that are computed there."""

import numpy as np

from spinscout.asl.metrics import qei, spatial, temporal
from spinscout.asl.perfusion import Perfusion
from spinscout.asl.registration.template import load_template
from spinscout.asl.series.subtraction import Subtraction
from spinscout.core.image import FloatArray
from spinscout.numerics.smoothing import bin_image, smooth_finite_voxels

_MIN_NORMALISER_SDS = 0.2  # of grey matter; bounds the normaliser of a map of pure noise, whose mean is near 0
_BINNING_MM = 2.5  # finer voxels are binned, to avoid aliasing on the template's grid


def extract_grey_values(volume: FloatArray) -> FloatArray:
    """Return the finite values of a `volume` on the template's grid that are in its grey matter."""
    template = load_template()
    return volume[np.isfinite(volume) & template.brain & template.grey_mask].astype(float)


def transform_to_mni(perfusion: Perfusion, volume: FloatArray, *, fwhm_mm: float = 0) -> FloatArray:
    """Smooth a `volume` on the scan's grid, and resample it to the template's."""
    assert perfusion.alignment
    image = bin_image(perfusion.difference.with_data(volume), _BINNING_MM)
    smoothed = smooth_finite_voxels(image.data, image.spacing_mm, fwhm_mm)
    return perfusion.alignment.resample_to_mni(image.with_data(smoothed))


def compute_normaliser(grey_values: FloatArray) -> float:
    """Return the magnitude of the grey-matter mean, bounded away from 0."""
    return max(abs(float(grey_values.mean())), _MIN_NORMALISER_SDS * float(grey_values.std())) or 1.0


def compute_qei_metrics(smoothed: FloatArray, *, is_cbf: bool) -> dict[str, float]:
    """Return QEI, its components, and the fraction of the brain on which they were computed."""
    template = load_template()
    mask = np.isfinite(smoothed) & template.brain
    components = qei.compute_components(smoothed[mask], template.grey[mask], template.white[mask], template.csf[mask])
    metrics = {
        "structural_similarity": components.structural_similarity,
        "negative_share": components.negative_fraction,
        "coverage": float(mask.sum() / template.brain.sum()),
    }
    if is_cbf:
        metrics |= {"dispersion": components.dispersion, "qei": qei.compute_qei(components)}
    return metrics


def compute_pattern_metrics(
    subtraction: Subtraction, perfusion: Perfusion, plds_s: FloatArray, smoothed: FloatArray
) -> dict[str, float]:
    """Return the spatial metrics of the robust mean, or of the plain mean `smoothed` if there are too few repeats."""

    def transform_difference(difference: FloatArray | None, default: FloatArray) -> FloatArray:
        if difference is None:
            return default
        return transform_to_mni(perfusion, difference * perfusion.scale, fwhm_mm=qei.FWHM_MM)

    volume = transform_difference(temporal.compute_robust_mean(subtraction, perfusion), smoothed)
    noise = transform_difference(temporal.compute_half_difference(subtraction, perfusion, plds_s), 0 * smoothed)
    grey_values = extract_grey_values(smoothed)
    repeatable_sd = np.sqrt(max(float(grey_values.var() - extract_grey_values(noise).var()), 0))
    normaliser = compute_normaliser(extract_grey_values(volume))
    return {
        "repeatable_cov": float(repeatable_sd / compute_normaliser(grey_values)),
        **spatial.compute_territory_metrics(volume / normaliser),
        **spatial.compute_texture_metrics(volume / normaliser, noise / normaliser),
    }
