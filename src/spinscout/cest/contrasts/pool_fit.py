"""The multi-pool Lorentzian fit of each voxel, and the checks of its result. No voxel depends on another."""

from dataclasses import dataclass, replace

import numpy as np

from spinscout.cest.contrasts import line_fitting
from spinscout.cest.contrasts.line_kernels import INTERIOR_TOLERANCE
from spinscout.cest.contrasts.lorentzian import Pool, build_parameter_bounds, fit_pools_independently
from spinscout.cest.contrasts.sampling import count_unknowns, is_pool_sampled
from spinscout.cest.series import ZSpectra
from spinscout.core.image import BoolArray, FloatArray, as_float32

_S0_SCALE_SD = 0.03  # the prior of the baseline: noise, drift and incomplete recovery of a valid S0
_RELATIVE_SCALE_SD = 0.15  # the same for spectra that are divided by their outermost offsets
_SOLUTE_AMPLITUDE_SD = 0.2  # a weak prior, which only keeps a line outside the sampled range finite
# A sum of Lorentzians describes the core of the water line worst, so its residuals count less.
_WATER_CORE_WEIGHT = 0.3
_WATER_CORE_RADIUS_PPM = 1.0
_MAX_STANDARD_ERROR = 0.15  # of S0; exceeds every solute's amplitude in tissue
_MAX_NOISE_AMPLIFICATION = 10  # of a solute's standard error to the noise; beyond it, lines are confounded
_MIN_SIGNIFICANCE = 3  # standard errors
_MIN_SIGNIFICANT_AMPLITUDE = 0.02  # of S0; the model's own error reaches this
_MAX_MISFIT = 0.03  # RMS, of S0
_MAX_MISFIT_TO_NOISE_RATIO = 4
_CHUNK_VOXELS = 1024  # keeps (voxel, line, offset) arrays in the cache


@dataclass(frozen=True)
class PoolFit:
    """The result of `fit_pools`.

    Attributes:
        pools: The fitted pools.
        parameters: (voxel, parameter) values, ordered as in `line_fitting.LineFit`.
        scale: (voxel,) the divisor of the amplitudes: the fitted S0 over the measured one, or 1 for relative spectra.
        amplitude_errors: (voxel, pool) standard errors, including the uncertainty of the priors.
        background_errors: (voxel, pool) standard errors of water plus MT at each pool's nominal offset.
        at_bound: (voxel, pool) whether the amplitude, width or centre converged to a bound.
        is_valid: (voxel, pool) whether the amplitude is a measurement.
    """

    pools: tuple[Pool, ...]
    parameters: FloatArray
    scale: FloatArray
    amplitude_errors: FloatArray
    background_errors: FloatArray
    at_bound: BoolArray
    is_valid: BoolArray

    def get_amplitude(self, index: int) -> FloatArray:
        """Return the (voxel,) amplitudes of the pool at `index`, as fractions of the fitted S0."""
        return np.asarray(self.parameters[:, 1 + 3 * index] / self.scale)

    def compute_spectra(self, offsets_ppm: FloatArray) -> FloatArray:
        """Compute the fitted (voxel, offset) spectra."""
        chunks = np.array_split(as_float32(self.parameters), len(self.parameters) // _CHUNK_VOXELS + 1)
        return np.concatenate([line_fitting.compute_model_spectra(chunk, as_float32(offsets_ppm)) for chunk in chunks])


def fit_pools(
    spectra: ZSpectra,
    measured: ZSpectra,
    pools: tuple[Pool, ...],
    noise_sd: FloatArray,
    *,
    relative: bool = False,
) -> tuple[PoolFit, PoolFit]:
    """Fit the pools' Lorentzian lines to each voxel's spectrum, with and without denoising.

    Args:
        spectra: The corrected spectra, which may be denoised.
        measured: The same without denoising. They give the standard errors and the weight of the priors, both of
            which denoised spectra would underestimate.
        pools: The lines to fit. If any has a prior, the scale of S0 is fitted too.
        noise_sd: (voxel,) the noise of `measured`, against which the residual is checked.
        relative: Whether the spectra lack an S0. They are then not 1 far from water, so the baseline is also fitted.

    Returns:
        The fits of `spectra` and of `measured`.
    """
    offsets_ppm = spectra.offsets_ppm
    is_regularised = any(pool.has_prior for pool in pools)
    start, lower, upper = build_parameter_bounds(pools, free_baseline=relative or is_regularised)
    probes = np.array([[pool.nominal_ppm, *(other.is_background for other in pools)] for pool in pools], float)
    is_denoised = spectra.values is not measured.values
    if is_regularised:
        prior = _build_prior(pools, start, offsets_ppm, _RELATIVE_SCALE_SD if relative else _S0_SCALE_SD)
        fit = line_fitting.fit_lines(measured.values, offsets_ppm, start, lower, upper, prior=prior, probes=probes)
    else:
        fit = fit_pools_independently(measured, pools, relative=relative, probes=probes)
    measured_fit = _check_fit(fit, pools, measured, noise_sd, np.array([lower, upper]), relative)
    if not is_denoised:
        return measured_fit, measured_fit
    if is_regularised:
        denoised = line_fitting.fit_lines(
            spectra.values, offsets_ppm, fit.parameters, lower, upper, prior=prior, noise_sd=fit.noise_sd
        )
    else:
        denoised = fit_pools_independently(spectra, pools, relative=relative)
    denoised = replace(denoised, noise_sd=fit.noise_sd, probe_errors=fit.probe_errors)
    return _check_fit(denoised, pools, spectra, noise_sd, np.array([lower, upper]), relative), measured_fit


def _build_prior(
    pools: tuple[Pool, ...], means: FloatArray, offsets_ppm: FloatArray, scale_sd: float
) -> line_fitting.Prior:
    sds = [scale_sd]
    for pool in pools:
        sds += [np.inf if pool.is_background else _SOLUTE_AMPLITUDE_SD, pool.fwhm_sd_ppm, pool.centre_sd_ppm]
    weights = 1 - (1 - _WATER_CORE_WEIGHT) / (1 + (offsets_ppm / _WATER_CORE_RADIUS_PPM) ** 4)
    return line_fitting.Prior(means, np.array(sds), weights, count_unknowns(pools))


def _check_fit(
    fit: line_fitting.LineFit,
    pools: tuple[Pool, ...],
    spectra: ZSpectra,
    noise_sd: FloatArray,
    bounds: FloatArray,
    relative: bool,
) -> PoolFit:
    """Decide which amplitudes are measurements, from the (2, parameter) `bounds`, the errors and the residual."""
    lower, upper = bounds
    margin = INTERIOR_TOLERANCE * (upper - lower)
    at_lower, at_upper = (
        ((distance <= margin) & (lower < upper))[:, 1:].reshape(-1, len(pools), 3)
        for distance in (fit.parameters - lower, upper - fit.parameters)
    )
    amplitudes = fit.parameters[:, 1::3]
    unit_errors = np.where(lower[1::3] < upper[1::3], fit.unit_errors[:, 1::3], 0)
    errors = unit_errors * fit.noise_sd[:, None]
    is_solute = np.array([not pool.is_background for pool in pools])
    is_significant = np.abs(amplitudes) > np.maximum(_MIN_SIGNIFICANCE * errors, _MIN_SIGNIFICANT_AMPLITUDE)
    # An amplitude of 0 is a measurement. A line that is negative, or as wide as it may be, models something else.
    is_invalid = (at_upper[..., 0] & is_solute) | (at_lower[..., 0] & (lower[1::3] != 0))
    is_invalid |= is_solute & is_significant & (amplitudes < 0)
    is_invalid |= is_solute & is_significant & at_upper[..., 1]
    is_invalid |= ~(errors < _MAX_STANDARD_ERROR) | (is_solute & (unit_errors > _MAX_NOISE_AMPLIFICATION))
    is_invalid |= (fit.noise_sd > np.fmax(_MAX_MISFIT, _MAX_MISFIT_TO_NOISE_RATIO * noise_sd))[:, None]
    is_measured = np.isfinite(spectra.values)  # B0 can shift a line out of the sampled range in some voxels
    is_sampled = np.column_stack([is_pool_sampled(pool, spectra.offsets_ppm, is_measured) for pool in pools])
    scale = np.ones(len(amplitudes)) if relative else fit.parameters[:, 0]
    return PoolFit(
        pools=pools,
        parameters=fit.parameters,
        scale=scale,
        amplitude_errors=errors / scale[:, None],
        background_errors=fit.probe_errors * (fit.noise_sd / scale)[:, None],
        at_bound=np.asarray((at_lower | at_upper).any(axis=2)),
        is_valid=is_sampled & ~is_invalid,
    )
