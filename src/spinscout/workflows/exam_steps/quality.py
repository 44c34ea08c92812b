"""An exam's quality metrics, each with a warning if it is outside its limit."""

from dataclasses import dataclass

import numpy as np

from spinscout.anatomy.registration import Registration
from spinscout.cest.alignment import AlignedExam
from spinscout.cest.contrasts.evaluation import FIT_RESIDUAL
from spinscout.cest.contrasts.maps import Map, Maps
from spinscout.cest.pipeline import Spectra
from spinscout.core.image import FloatArray
from spinscout.denoising.noise import estimate_noise

# Rules of thumb against CEST effects of 1 to 5% of S0. They change no result.
_MIN_SNR = 50
_MAX_DRIFT = 0.05  # fraction of S0
_MAX_MOTION_VOXELS = 1.0
_MAX_B0_SPAN_PPM = 1.0
_MAX_RESIDUAL = 0.015  # fraction of S0
_MAX_RESIDUAL_TO_NOISE_RATIO = 2.0
_MAX_REGISTRATION_MM = 2.0
_MAX_FAILED_FRACTION = 0.05

_MAX_SNR_VOXEL_COUNT = 20_000  # more voxels cost time and do not improve the estimate
_MIN_SNR_VOXEL_COUNT = 60  # fewer voxels do not separate noise from signal
_MAX_SNR = 5000  # beyond the digitisation of a scanner's images
_MAX_ROUGHNESS_TO_NOISE_RATIO = 20  # coarse offsets make a spectrum rough, but not by this factor
_B0_RANGE_QUANTILES = (0.01, 0.99)


@dataclass(frozen=True)
class QualityMetric:
    """One row of the quality table.

    Attributes:
        label: The metric's name for display.
        value: None if it was not measured.
        text: The value with its unit, or why there is none.
        warning: The limit that the value violates; empty if it violates none.
    """

    label: str
    value: float | None
    text: str
    warning: str = ""


def assess_quality(spectra: Spectra, maps: Maps) -> dict[str, QualityMetric]:
    """Return the quality metrics by their key in the summary."""
    aligned = spectra.aligned
    snr = _estimate_snr(spectra)
    metrics = {
        "snr": _assess_snr(snr, aligned.stack.prior_denoising),
        "drift": _assess_drift(float(np.ptp(aligned.stack.drift))),
        "motion_voxels": _assess_motion(aligned),
        "b0_span_ppm": _assess_b0(compute_b0_range(spectra)),
        "fit_residual": _assess_residual(maps.get(FIT_RESIDUAL), snr),
        "failed_share": _assess_failures(count_failed_voxels(spectra) / len(spectra.values)),
        "map_failed_share": _assess_map_failures(maps),
    }
    for name, registration in aligned.anatomy.registrations.items():
        metrics[f"{name}_moved_mm"] = _assess_registration(name, registration)
    return metrics


def compute_b0_range(spectra: Spectra) -> FloatArray | None:
    """Return the 1st and 99th percentile of the water frequency in ppm; None if B0 is not corrected."""
    water_ppm = spectra.b0_correction.water_ppm
    return None if water_ppm is None else np.nanquantile(water_ppm, _B0_RANGE_QUANTILES)


def count_failed_voxels(spectra: Spectra) -> int:
    """Count the mask's voxels that have no spectrum."""
    return int(np.isnan(spectra.b0_correction.spectra.values).all(axis=1).sum())


def _estimate_snr(spectra: Spectra) -> float | None:
    """Return S0 divided by the noise SD of one frame before denoising, in the central slices of the mask."""
    stack = spectra.aligned.stack
    if stack.prior_denoising:
        return None
    mask = spectra.mask & stack.tissue
    slice_areas = mask.sum(axis=(0, 1))
    voxels_from_centre = np.abs(np.cumsum(slice_areas) - slice_areas / 2 - mask.sum() / 2)
    mask = mask & (voxels_from_centre <= max(_MAX_SNR_VOXEL_COUNT, int(slice_areas.max())) / 2)
    mask[mask] = np.isfinite(stack.image.data[mask]).all(axis=1)
    values = stack.image.data[mask]
    if len(values) < _MIN_SNR_VOXEL_COUNT or not np.ptp(values, axis=0).any():
        return None
    s0 = 1.0 if stack.saturation.normalized else np.nanmedian(stack.compute_s0(values))
    snr = float(s0 / np.median(estimate_noise(values, mask).per_frame))
    # Interpolated or filtered frames are linearly dependent, so their noise passes for signal.
    roughness = spectra.b0_correction.errors.noise_sd
    is_plausible = snr < _MAX_SNR and not np.mean(snr * roughness > _MAX_ROUGHNESS_TO_NOISE_RATIO) > 0.5
    return snr if is_plausible else None


def _assess_snr(snr: float | None, prior_denoising: str | None) -> QualityMetric:
    if prior_denoising:
        return QualityMetric("SNR", None, f"not measured: the series was already denoised by {prior_denoising}")
    if not snr:
        return QualityMetric("SNR", None, "not measured: too few voxels, or no independent noise in the frames")
    return QualityMetric("SNR", snr, f"{snr:.0f} before denoising", f"under {_MIN_SNR}" if snr < _MIN_SNR else "")


def _assess_drift(drift: float) -> QualityMetric:
    if not drift:
        return QualityMetric("Drift", None, "not measured: it needs reference frames at two times")
    warning = f"over {_MAX_DRIFT:.0%}" if drift > _MAX_DRIFT else ""
    return QualityMetric("Drift", drift, f"{drift:.1%} of S0, corrected", warning)


def _assess_motion(aligned: AlignedExam) -> QualityMetric:
    if not aligned.motion or aligned.stack.saturation.normalized:
        return QualityMetric("Motion", None, "not measured")
    displacements = aligned.stack.displacement_voxels
    max_voxels = float(displacements.max())
    text = f"{np.count_nonzero(displacements)} frames corrected, by up to {max_voxels:.1f} voxels"
    warning = f"over {_MAX_MOTION_VOXELS:g} voxel" if max_voxels > _MAX_MOTION_VOXELS else ""
    return QualityMetric("Motion", max_voxels, text if max_voxels else "no frame was moved", warning)


def _assess_b0(range_ppm: FloatArray | None) -> QualityMetric:
    if range_ppm is None:
        return QualityMetric("B0 range", None, "unknown", "B0 is not corrected")
    span_ppm = float(np.ptp(range_ppm))
    warning = f"wider than {_MAX_B0_SPAN_PPM:g} ppm" if span_ppm > _MAX_B0_SPAN_PPM else ""
    return QualityMetric("B0 range", span_ppm, f"{range_ppm[0]:.2f} to {range_ppm[1]:.2f} ppm", warning)


def _assess_residual(fit_residual: Map | None, snr: float | None) -> QualityMetric:
    if fit_residual is None:
        return QualityMetric("Fit residual", None, "no fit")
    residual = float(np.nanmedian(fit_residual.values))
    warning = ""
    if residual > max(_MAX_RESIDUAL, _MAX_RESIDUAL_TO_NOISE_RATIO / (snr or np.inf)):
        limits = f"{_MAX_RESIDUAL:.1%} and {_MAX_RESIDUAL_TO_NOISE_RATIO:g} times the noise"
        warning = f"over {limits}: the pools do not describe the spectrum"
    return QualityMetric("Fit residual", residual, f"{residual:.2%} of S0, median", warning)


def _assess_failures(fraction: float) -> QualityMetric:
    warning = f"over {_MAX_FAILED_FRACTION:.0%}" if fraction > _MAX_FAILED_FRACTION else ""
    return QualityMetric("Failed voxels", fraction, f"{fraction:.1%} of the mask", warning)


def _assess_map_failures(maps: Maps) -> QualityMetric:
    fractions = {name: quality.failed_fraction for name, quality in maps.quality.items()}
    if not fractions:
        return QualityMetric("Failed map values", None, "no map")
    incomplete = [f"{name} {fraction:.0%}" for name, fraction in fractions.items() if fraction > _MAX_FAILED_FRACTION]
    largest = max(fractions.values())
    text = ", ".join(incomplete) + " of the mask" if incomplete else f"at most {largest:.1%} of the mask in any map"
    return QualityMetric("Failed map values", largest, text, f"over {_MAX_FAILED_FRACTION:.0%}" if incomplete else "")


def _assess_registration(name: str, registration: Registration) -> QualityMetric:
    warning = ""
    if not registration.is_checked:
        warning = "the alignment is not confirmed"
    elif registration.displacement_mm > _MAX_REGISTRATION_MM:
        warning = f"over {_MAX_REGISTRATION_MM:g} mm"
    return QualityMetric(f"Registration of {name.upper()}", registration.displacement_mm, registration.outcome, warning)
