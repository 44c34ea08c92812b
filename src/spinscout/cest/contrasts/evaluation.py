"""The contrasts that an exam's spectra support, as values per voxel and power, and the causes for the others."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from spinscout.cest.contrasts import formulas, plof
from spinscout.cest.contrasts.lorentzian import Pool, adapt_to_power, add_tissue_background, is_low_field
from spinscout.cest.contrasts.pool_fit import PoolFit, fit_pools
from spinscout.cest.contrasts.sampling import select_supported_pools
from spinscout.cest.contrasts.validity import find_failed_regions
from spinscout.cest.corrections.uncertainty import SpectrumErrors
from spinscout.cest.series import SpectrumSet, ZSpectra
from spinscout.core.image import BoolArray, FloatArray

FIT_RESIDUAL = "fit_residual"
FIT_AT_BOUND = "fit_at_bound"
FIT_BASELINE = "fit_baseline"
STANDARD_ERROR_SUFFIX = "_se"

_MIN_BASELINE_OFFSET_PPM = 15  # without a valid S0, only an offset this far from water separates MT from the baseline
_APT_NOISE_AMPLIFICATION = 1.5**0.5  # of the weights 1/2, 1/2 and -1
_MIN_MT_SIGNIFICANCE = 1.5  # standard errors, which include that of S0's scale
_INVALID_FIT_CAUSE = "throughout the mask, its line is negative, at a bound, confounded with another, or does not fit"
_NEGATIVE_CAUSE = "the peak is negative throughout the mask, so the polynomial does not describe the background"


@dataclass(frozen=True)
class Contrasts:
    """Contrast values at a mask's voxels.

    Attributes:
        values: (voxel, power) values by map name.
        measured_values: The contrasts among them, computed without denoising; empty if there was none.
        units: The unit of each map.
        omitted: The cause for each map that has no value.
        fitted: (voxel, frame) spectra of the pool fit, if there is one.
    """

    values: Mapping[str, FloatArray]
    measured_values: Mapping[str, FloatArray]
    units: Mapping[str, str]
    omitted: Mapping[str, str]
    fitted: FloatArray | None


@dataclass(frozen=True)
class _Contrast:
    """One map at one power."""

    name: str
    values: FloatArray | None  # (voxel,); None or all NaN if the map is omitted
    errors: FloatArray | None = None  # (voxel,) standard errors; None for a map that only describes the fit
    unit: str | None = None  # None for the unit of the spectra
    omission_cause: str | None = None  # None if the omission follows from that of another map


@dataclass(frozen=True)
class _Context:
    """What the contrasts of one power depend on besides its spectra."""

    mask: BoolArray
    noise_sd: FloatArray
    b0_error_ppm: FloatArray
    shift_ppm: FloatArray | None
    t1_s: FloatArray | None
    field_t: float | None
    is_relative: bool
    has_valid_s0: bool
    asymmetry_ppm: tuple[float, ...]


def format_asymmetry_name(offset_ppm: float) -> str:
    """Return the name of the MTRasym map at a requested offset."""
    return f"mtrasym_{offset_ppm:g}ppm"


def compute_contrasts(
    spectra: SpectrumSet,
    measured: SpectrumSet,
    errors: SpectrumErrors,
    pools: tuple[Pool, ...],
    *,
    t1_s: FloatArray | None = None,
    asymmetry_ppm: tuple[float, ...] = (),
) -> Contrasts:
    """Compute every contrast at every power.

    Args:
        spectra: The corrected spectra.
        measured: The same without denoising; `spectra` itself if there was none.
        errors: The uncertainty of `measured`.
        pools: The Lorentzian pools to fit; none skips the fit.
        t1_s: (voxel,) T1, for AREX.
        asymmetry_ppm: Further offsets for MTRasym.
    """
    values: dict[str, FloatArray] = {}
    measured_values: dict[str, FloatArray] = {}
    units: dict[str, str] = {}
    omitted: dict[str, str] = {}
    fitted_by_power = []
    shape = (len(errors.noise_sd), len(spectra.powers))
    for power_index, (power, measured_power) in enumerate(zip(spectra.powers, measured.powers, strict=True)):
        context = _Context(
            mask=spectra.mask,
            noise_sd=errors.noise_sd[:, power_index],
            b0_error_ppm=errors.b0_error_ppm,
            shift_ppm=errors.shift_ppm,
            t1_s=t1_s,
            field_t=spectra.field_t,
            is_relative=spectra.relative,
            has_valid_s0=not (spectra.relative or errors.has_s0_mismatch),
            asymmetry_ppm=asymmetry_ppm,
        )
        contrasts, measured_contrasts, fitted = _evaluate_power(power, measured_power, pools, context)
        fitted_by_power.append(fitted)
        for contrast in _append_standard_errors(contrasts):
            if contrast.values is None or not np.isfinite(contrast.values).any():
                if contrast.omission_cause:
                    omitted[contrast.name] = contrast.omission_cause
                continue
            values.setdefault(contrast.name, np.full(shape, np.nan, np.float32))[:, power_index] = contrast.values
            units[contrast.name] = contrast.unit or (
                "relative to far offsets" if spectra.relative else "fraction of S0"
            )
        for contrast in measured_contrasts:
            if contrast.name in values and contrast.values is not None and contrast.errors is not None:
                column = np.where(np.isnan(values[contrast.name][:, power_index]), np.nan, contrast.values)
                measured_values.setdefault(contrast.name, np.full(shape, np.nan, np.float32))[:, power_index] = column
    return Contrasts(
        values,
        measured_values,
        units,
        {name: cause for name, cause in omitted.items() if name not in values},
        np.concatenate(fitted_by_power, axis=1) if FIT_RESIDUAL in values else None,
    )


def _append_standard_errors(contrasts: list[_Contrast]) -> Iterator[_Contrast]:
    for contrast in contrasts:
        yield contrast
        if contrast.values is not None and contrast.errors is not None:
            errors = np.where(np.isnan(contrast.values), np.nan, contrast.errors)
            yield _Contrast(contrast.name + STANDARD_ERROR_SUFFIX, errors, unit=contrast.unit)


def _evaluate_power(
    spectra: ZSpectra, measured: ZSpectra, pools: tuple[Pool, ...], context: _Context
) -> tuple[list[_Contrast], list[_Contrast], FloatArray]:
    """Return the contrasts, the same without denoising (none if there was none), and the fitted spectra."""
    is_denoised = spectra.values is not measured.values
    has_spectrum = np.isfinite(spectra.values).any(axis=1)
    contrasts = list(_compute_direct_contrasts(spectra, context))
    for peak in _compute_plof_contrasts(spectra, context):
        if peak.values is not None and peak.errors is not None and np.isfinite(peak.values).any():
            has_failed = find_failed_regions(peak.values, peak.errors, np.isfinite(peak.values), context.mask)
            contrasts.append(
                replace(peak, values=np.where(has_failed, np.nan, peak.values), omission_cause=_NEGATIVE_CAUSE)
            )
        else:
            contrasts.append(peak)
    measured_contrasts = []
    if is_denoised:
        measured_contrasts = [
            *_compute_direct_contrasts(measured, context),
            *_compute_plof_contrasts(measured, context),
        ]
    supported_pools, causes = select_supported_pools(
        adapt_to_power(add_tissue_background(pools), spectra.b1_ut), spectra
    )
    contrasts += [_Contrast(name, None, omission_cause=cause) for name, cause in causes.items()]
    if not supported_pools:
        return contrasts, measured_contrasts, np.full_like(spectra.values, np.nan)

    fit, measured_fit = fit_pools(spectra, measured, supported_pools, context.noise_sd, relative=context.is_relative)
    fit = _exclude_failed_regions(fit, has_spectrum, context.mask)
    # Rejecting noisy values a second time would bias the mean of the remaining ones.
    measured_fit = replace(measured_fit, is_valid=fit.is_valid)
    for pool_index, pool in enumerate(supported_pools):
        if not pool.is_nuisance:
            contrasts += _compute_pool_contrasts(spectra, fit, pool_index, context)
            if is_denoised:
                measured_contrasts += _compute_pool_contrasts(measured, measured_fit, pool_index, context)
    fitted = np.where(np.isnan(spectra.values), np.nan, fit.compute_spectra(spectra.offsets_ppm))
    return [*contrasts, *_compute_fit_quality(fit, fitted - measured.values, pools)], measured_contrasts, fitted


def _exclude_failed_regions(fit: PoolFit, has_spectrum: BoolArray, mask: BoolArray) -> PoolFit:
    is_valid = fit.is_valid.copy()
    for index, pool in enumerate(fit.pools):
        if not pool.is_nuisance:
            amplitudes = np.where(is_valid[:, index], fit.get_amplitude(index), np.nan)
            is_valid[:, index] &= ~find_failed_regions(amplitudes, fit.amplitude_errors[:, index], has_spectrum, mask)
    return replace(fit, is_valid=is_valid)


def _compute_direct_contrasts(spectra: ZSpectra, context: _Context) -> Iterator[_Contrast]:
    offsets_by_name = {"mtrasym": formulas.AMIDE_PPM} | {
        format_asymmetry_name(ppm): ppm for ppm in context.asymmetry_ppm
    }
    for name, offset_ppm in offsets_by_name.items():
        yield _Contrast(
            name,
            formulas.compute_mtr_asymmetry(spectra, offset_ppm),
            formulas.compute_asymmetry_error(spectra, offset_ppm, context.noise_sd, context.b0_error_ppm),
            omission_cause=formulas.describe_missing_offsets(spectra.offsets_ppm, (-offset_ppm, offset_ppm)),
        )
    apt = formulas.compute_three_point_apt(spectra)
    if context.shift_ppm is not None and not is_low_field(context.field_t):
        apt[formulas.is_amide_peak_missed(spectra.offsets_ppm, context.shift_ppm)] = np.nan
    yield _Contrast(
        "apt",
        apt,
        _APT_NOISE_AMPLIFICATION * context.noise_sd,
        omission_cause=formulas.describe_missing_offsets(spectra.offsets_ppm, formulas.APT_OFFSETS_PPM),
    )


def _compute_plof_contrasts(spectra: ZSpectra, context: _Context) -> Iterator[_Contrast]:
    peaks = plof.fit_plof(spectra, context.field_t)
    for name in plof.PEAKS_PPM:
        contrast = _Contrast(f"plof_{name}", None, omission_cause=plof.SAMPLING_REQUIREMENT)
        peak = peaks.get(name)
        yield replace(contrast, values=peak.amplitude, errors=peak.unit_error * context.noise_sd) if peak else contrast


def _compute_fit_quality(fit: PoolFit, residuals: FloatArray, requested_pools: tuple[Pool, ...]) -> Iterator[_Contrast]:
    sample_counts = np.isfinite(residuals).sum(axis=1)
    rms = np.sqrt(np.nansum(residuals**2, axis=1) / np.where(sample_counts > 0, sample_counts, np.nan))
    yield _Contrast(FIT_RESIDUAL, rms)
    names = [pool.name for pool in requested_pools if not pool.is_nuisance]
    bit_field = fit.at_bound @ np.array([0 if pool.is_nuisance else 2 ** names.index(pool.name) for pool in fit.pools])
    yield _Contrast(FIT_AT_BOUND, np.where(np.isnan(rms), np.nan, bit_field), unit="a bit for each pool")
    yield _Contrast(FIT_BASELINE, fit.parameters[:, 0])


def _compute_pool_contrasts(spectra: ZSpectra, fit: PoolFit, pool_index: int, context: _Context) -> Iterator[_Contrast]:
    pool = fit.pools[pool_index]
    validity = np.where(fit.is_valid[:, pool_index], 1, np.nan)
    amplitudes = validity * fit.get_amplitude(pool_index)
    if pool.is_broad and np.abs(spectra.offsets_ppm).max() < _MIN_BASELINE_OFFSET_PPM:
        is_weak = amplitudes < _MIN_MT_SIGNIFICANCE * fit.amplitude_errors[:, pool_index]
        if not context.has_valid_s0 or (pool.has_prior and is_weak.sum() > np.isfinite(amplitudes).sum() / 2):
            condition = f"without an offset {_MIN_BASELINE_OFFSET_PPM} ppm from water"
            yield _Contrast(pool.name, None, omission_cause=f"{condition}, it is confounded with the baseline")
            return
    yield _Contrast(pool.name, amplitudes, fit.amplitude_errors[:, pool_index], omission_cause=_INVALID_FIT_CAUSE)
    yield _Contrast(f"{pool.name}_fwhm", validity * fit.parameters[:, 2 + 3 * pool_index], unit="ppm")
    yield _Contrast(f"{pool.name}_centre", validity * fit.parameters[:, 3 + 3 * pool_index], unit="ppm")
    if pool.is_background:
        return
    yield _Contrast(
        f"ld_{pool.name}",
        validity * formulas.compute_lorentzian_difference(spectra, fit, pool.nominal_ppm),
        np.hypot(fit.background_errors[:, pool_index], np.nan_to_num(context.noise_sd)),
        omission_cause=f"it needs the {pool.name} fit, and offsets at most 1 ppm apart at {pool.nominal_ppm:g} ppm",
    )
    if context.is_relative:
        for name in ("mtrrex", "arex"):
            yield _Contrast(name, None, omission_cause="it needs S0, and there is no reference frame")
        return
    mtr_rex, errors = formulas.compute_mtr_rex(fit, pool_index)
    cause = f"it needs the {pool.name} fit"
    yield _Contrast(f"mtrrex_{pool.name}", validity * mtr_rex, errors, "dimensionless", cause)
    if context.t1_s is None:
        yield _Contrast("arex", None, omission_cause="it needs a T1 map or series")
    else:
        t1_s = np.where(context.t1_s > 0, context.t1_s, np.nan)
        yield _Contrast(f"arex_{pool.name}", validity * mtr_rex / t1_s, errors / t1_s, "1/s", f"{cause} and T1")
