"""Whether a protocol's offsets can determine a pool, decided before any fit."""

from dataclasses import replace

import numpy as np

from spinscout.cest.contrasts.lorentzian import PLAIN_POOL_COUNT, WATER, Pool
from spinscout.cest.series import ZSpectra
from spinscout.core.image import BoolArray, FloatArray

_MIN_MT_OFFSET_PPM = 2.95  # 3 ppm, with a tolerance for rounding
_MIN_SAMPLING_RADIUS_PPM = 1.5
_MIN_OFFSETS_PER_POOL = 3  # one per parameter
_BRACKET_RADIUS_FRACTION = 0.7  # of the sampling radius, within which each side of the centre needs an offset
_CENTRE_TOLERANCE_PPM = 0.1  # an offset this close to the centre counts for both sides
_MAX_STEP_PER_FWHM = 0.75  # across a wider step, a line cannot be told from its neighbours
_FINE_STEP_PPM = 0.55  # 0.5 ppm, with a tolerance; resolves every line
_MIN_OFFSET_COVERAGE = 0.25  # an offset counts as sampled if this fraction of the best-covered offset's voxels has it
_MIN_DEGREES_OF_FREEDOM = 3


def find_sampled_offsets(spectra: ZSpectra) -> FloatArray:
    """Return the offsets that B0 correction left within the sampled range in a substantial part of the voxels."""
    voxel_counts = np.isfinite(spectra.values).sum(axis=0)
    return spectra.offsets_ppm[voxel_counts > _MIN_OFFSET_COVERAGE * voxel_counts.max()]


def find_widest_step(offsets_ppm: FloatArray, lower_ppm: float, upper_ppm: float) -> float:
    """Return the widest step between ascending offsets that overlaps an interval; 0 if none does."""
    overlaps = (offsets_ppm[1:] > lower_ppm) & (offsets_ppm[:-1] < upper_ppm)
    return float(np.diff(offsets_ppm)[overlaps].max(initial=0))


def _get_sampling_radius_ppm(pool: Pool) -> float:
    return max(_MIN_SAMPLING_RADIUS_PPM, pool.fwhm_ppm[0] / 2)


def is_pool_sampled(pool: Pool, offsets_ppm: FloatArray, is_measured: BoolArray) -> BoolArray:
    """Return whether the offsets selected by the (..., offset) mask `is_measured` cover `pool`."""
    if pool.is_broad:
        return np.asarray((is_measured & (np.abs(offsets_ppm) >= _MIN_MT_OFFSET_PPM)).any(axis=-1))
    distance = offsets_ppm - pool.centre_ppm[0]
    radius = _get_sampling_radius_ppm(pool)
    offset_count = is_measured[..., np.abs(distance) <= radius].sum(axis=-1)
    is_near_centre = np.abs(distance) <= _BRACKET_RADIUS_FRACTION * radius
    has_lower = is_measured[..., is_near_centre & (distance <= _CENTRE_TOLERANCE_PPM)].any(axis=-1)
    has_upper = is_measured[..., is_near_centre & (distance >= -_CENTRE_TOLERANCE_PPM)].any(axis=-1)
    return np.asarray(has_lower & has_upper & (offset_count >= _MIN_OFFSETS_PER_POOL))


def _find_sampling_fault(pool: Pool, offsets_ppm: FloatArray) -> str | None:
    """Describe why `offsets_ppm` cannot determine `pool`, if they cannot."""
    centre_ppm = pool.centre_ppm[0]
    fwhm_ppm = pool.fwhm_ppm[0]
    if not is_pool_sampled(pool, offsets_ppm, np.ones(len(offsets_ppm), bool)):
        if pool.is_broad:
            return f"the fit requires an offset {_MIN_MT_OFFSET_PPM:.0f} ppm or more from water"
        return (
            f"the fit requires three offsets within {_get_sampling_radius_ppm(pool):g} ppm of {centre_ppm:g} ppm, "
            "including one close to it on each side"
        )
    step_ppm = find_widest_step(offsets_ppm, centre_ppm - fwhm_ppm / 4, centre_ppm + fwhm_ppm / 4)
    max_step_ppm = max(_FINE_STEP_PPM, _MAX_STEP_PER_FWHM * fwhm_ppm)
    if step_ppm > max_step_ppm and not pool.is_broad:
        return (
            f"the offsets are {step_ppm:.2g} ppm apart at {centre_ppm:g} ppm, which does not resolve its line "
            f"(maximum {max_step_ppm:.2g} ppm)"
        )
    return None


def count_unknowns(pools: tuple[Pool, ...]) -> int:
    """Count the free parameters of `pools` that no prior determines."""
    return sum(
        lower < upper and sd == np.inf
        for pool in pools
        for (_, lower, upper), sd in (
            (pool.amplitude, np.inf),
            (pool.fwhm_ppm, pool.fwhm_sd_ppm),
            (pool.centre_ppm, pool.centre_sd_ppm),
        )
    )


def select_supported_pools(pools: tuple[Pool, ...], spectra: ZSpectra) -> tuple[tuple[Pool, ...], dict[str, str]]:
    """Return the pools to fit, and by name the cause for each requested pool that gets no map.

    A line that is in the sampled range but not resolved stays in the model as a nuisance pool, because its
    neighbours would otherwise absorb its signal.
    """
    offsets_ppm = find_sampled_offsets(spectra)
    mapped_names = [pool.name for pool in pools if not pool.is_nuisance]
    causes = {pool.name: cause for pool in pools if (cause := _find_sampling_fault(pool, offsets_ppm))}
    if WATER in causes:
        return (), dict.fromkeys(mapped_names, "the fit needs offsets across the water line, at most 1 ppm apart")
    is_measured = np.ones(len(offsets_ppm), bool)
    fitted = [
        replace(pool, is_nuisance=True) if pool.name in causes else pool
        for pool in pools
        if pool.has_prior or is_pool_sampled(pool, offsets_ppm, is_measured)
    ]
    count_cause = f"{len(offsets_ppm)} offsets are too few to fit it"
    while count_unknowns(tuple(fitted)) > len(offsets_ppm) - _MIN_DEGREES_OF_FREEDOM:
        if len(fitted) <= PLAIN_POOL_COUNT or any(pool.has_prior for pool in fitted):
            return (), dict.fromkeys(mapped_names, count_cause)
        causes[fitted.pop().name] = count_cause
    return tuple(fitted), {name: cause for name, cause in causes.items() if name in mapped_names}
