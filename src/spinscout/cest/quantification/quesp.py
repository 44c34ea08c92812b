"""QUESP and the omega plot: a solute's rate and fraction from its asymmetry at several continuous powers.

Z at the solute's offset and at the opposite one are each converted to R1rho, which allows for direct saturation and
for a saturation too short for steady state (Zaiss et al. 2018, Magn Reson Med 79:1708). Their difference is

    Rex = f k w1^2 / (w1^2 + k^2) * cos^2(theta).

QUESP fits that curve (McMahon et al. 2006); the omega plot fits 1 / Rex against 1 / w1^2 (Dixon et al. 2010).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spinscout.core.image import FloatArray
from spinscout.numerics.interpolation import RowSplines
from spinscout.physics.schedule import Schedule

MIN_POWER_COUNT = 3  # two parameters, and one degree of freedom

# In half widths of the solute's line; both keep the error of its depth near 2%.
_MAX_OFFSET_ERROR = 0.15  # for the nearest sample to stand for the line's centre
_MAX_OFFSET_GAP = 0.75  # for interpolation across the line
_NEIGHBOURHOOD_PPM = 1.5
_MAX_R1RHO_PER_S = 200.0
_BISECTION_COUNT = 32
_RATE_GRID_PER_S = np.geomspace(3, 5e4, 64)
_REFINEMENT_COUNT = 5
_MIN_SIGNAL_TO_NOISE = 3.0  # of Rex, for its inverse to be about normal


class Estimates(NamedTuple):
    """(voxel,) rates and fractions, with the standard errors of their logarithms."""

    rate_per_s: FloatArray
    fraction: FloatArray
    rate_log_error: FloatArray
    fraction_log_error: FloatArray


@dataclass(frozen=True)
class PowerSeries:
    """A solute's exchange-dependent relaxation rates. Every attribute has the shape (voxel, power).

    Attributes:
        nutation_rad_s: The actual amplitudes.
        rex_per_s: Rex / cos^2(theta); NaN where the signal is too low.
        errors_per_s: Their standard errors.
    """

    nutation_rad_s: FloatArray
    rex_per_s: FloatArray
    errors_per_s: FloatArray


def measure_power_series(
    z: FloatArray,
    schedule: Schedule,
    *,
    shift_ppm: float,
    rad_s_per_ppm: float,
    rate_per_s: FloatArray,
    t1_s: FloatArray,
    water_ppm: FloatArray,
    relative_b1: FloatArray,
    noise_sds: FloatArray,
) -> PowerSeries | None:
    """Compute Rex at each saturation that samples both sides; None if there are too few powers.

    Args:
        z: (voxel, frame) signals as fractions of the equilibrium signal.
        schedule: Continuous saturation, after full recovery or a 90 degree readout.
        shift_ppm: The solute's shift.
        rad_s_per_ppm: One millionth of the angular Larmor frequency.
        rate_per_s: (voxel,) approximate exchange rates, which decide whether the offsets resolve the line.
        t1_s: (voxel,) water's T1.
        water_ppm: (voxel,) water's frequency.
        relative_b1: (voxel,) B1 as a fraction of its nominal value.
        noise_sds: (voxel,) the noise of `z`.
    """
    offsets_ppm = schedule.offsets_rad_s / rad_s_per_ppm
    saturations = np.column_stack([schedule.nutation_rad_s, schedule.pulse_s])
    is_usable = (schedule.nutation_rad_s > 0) & np.isfinite(z).any(axis=0)
    r1_per_s = 1 / t1_s
    columns = []
    powers = set()
    for nutation_rad_s, time_s in np.unique(saturations[is_usable], axis=0):
        frames = is_usable & (saturations == (nutation_rad_s, time_s)).all(axis=1)
        actual_rad_s = nutation_rad_s * relative_b1
        line_half_width_ppm = np.hypot(actual_rad_s, rate_per_s) / rad_s_per_ppm
        sides = [
            _sample_offset(z[:, frames], offsets_ppm[frames], side * shift_ppm, water_ppm, half_width_ppm)
            for side, half_width_ppm in ((1, line_half_width_ppm), (-1, np.full(len(z), abs(shift_ppm) / 2)))
        ]
        if not np.isfinite(sum(sides)).any():
            continue
        cos_squared = 1 / (1 + (actual_rad_s / (shift_ppm * rad_s_per_ppm)) ** 2)
        initial_z = -np.expm1(-r1_per_s * np.median(schedule.recovery_s[frames]))
        (label, label_slope), (reference, reference_slope) = (
            _invert_z(side, r1_per_s, cos_squared, initial_z, time_s) for side in sides
        )
        errors = noise_sds * np.hypot(1 / label_slope, 1 / reference_slope)
        columns.append((actual_rad_s, (label - reference) / cos_squared, errors / cos_squared))
        powers.add(nutation_rad_s)
    return PowerSeries(*np.moveaxis(np.array(columns), 0, -1)) if len(powers) >= MIN_POWER_COUNT else None


def fit_quesp(series: PowerSeries, r2_per_s: FloatArray) -> Estimates:
    """Fit Rex by weighted least squares, searching the rate with the amplitude f k eliminated."""
    weights = np.nan_to_num(series.errors_per_s**-2.0 * np.isfinite(series.rex_per_s))
    rex = np.nan_to_num(series.rex_per_s)

    def fit_amplitude(width: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        efficiency = 1 / (1 + (width[:, None] / series.nutation_rad_s) ** 2)
        projection = (weights * efficiency * rex).sum(axis=1)
        amplitude = projection / np.maximum((weights * efficiency**2).sum(axis=1), np.finfo(float).tiny)
        return amplitude * projection, amplitude, efficiency

    width = np.ones(len(rex))
    factors = _RATE_GRID_PER_S
    for _ in range(_REFINEMENT_COUNT):
        width = width * factors[np.argmax([fit_amplitude(width * factor)[0] for factor in factors], axis=0)]
        factors = np.geomspace(factors[0] / factors[1], factors[1] / factors[0], 9)
    _, amplitude, efficiency = fit_amplitude(width)
    by_amplitude = amplitude[:, None] * efficiency
    jacobian = np.stack([by_amplitude, -2 * by_amplitude * (1 - efficiency)], axis=1)
    return _convert_estimates(amplitude, width, _invert_information(jacobian, weights), r2_per_s)


def fit_omega_plot(series: PowerSeries, r2_per_s: FloatArray) -> Estimates:
    """Fit the line 1 / Rex = (1 + k^2 / w1^2) / (f k), weighting each point by its propagated error."""
    is_valid = series.rex_per_s > _MIN_SIGNAL_TO_NOISE * series.errors_per_s
    inverse_rex = 1 / np.where(is_valid, series.rex_per_s, 1)
    design = np.stack([np.ones_like(inverse_rex), series.nutation_rad_s**-2.0], axis=1)
    expected = inverse_rex
    for _ in range(2):  # weights from the measured values would favour the points that noise raised
        weights = np.where(is_valid, (series.errors_per_s * expected**2) ** -2.0, 0)
        covariance = _invert_information(design, weights)
        coefficients = np.einsum("vij,vjp,vp->vi", covariance, design, weights * inverse_rex)
        expected = np.einsum("vi,vip->vp", coefficients, design)
    intercept, slope = np.where(coefficients > 0, coefficients, np.nan).T
    to_logs = np.moveaxis(np.array([[-1 / intercept, 0 * slope], [-0.5 / intercept, 0.5 / slope]]), 2, 0)
    return _convert_estimates(1 / intercept, np.sqrt(slope / intercept), to_logs @ covariance @ to_logs.mT, r2_per_s)


def _sample_offset(
    z: FloatArray, offsets_ppm: FloatArray, shift_ppm: float, water_ppm: FloatArray, half_width_ppm: FloatArray
) -> FloatArray:
    """Return (voxel,) Z at `shift_ppm` from water; NaN where the frames do not resolve a line of that width."""
    is_near = (np.abs(offsets_ppm - shift_ppm) <= _NEIGHBOURHOOD_PPM) & (offsets_ppm * shift_ppm > 0)
    offsets, indices = np.unique(offsets_ppm[is_near].round(3), return_inverse=True)
    if not len(offsets):
        return np.full(len(z), np.nan)
    means = z[:, is_near] @ (np.eye(len(offsets))[indices] / np.bincount(indices))
    positions = shift_ppm + water_ppm
    distances = np.abs(positions[:, None] - offsets)
    nearest = means[np.arange(len(z)), distances.argmin(axis=1)]
    nearest[distances.min(axis=1) > _MAX_OFFSET_ERROR * half_width_ppm] = np.nan
    if len(offsets) < 3:
        return np.asarray(nearest)
    interpolated = RowSplines(offsets, means)(positions[:, None])[:, 0]
    is_resolved = np.sort(distances, axis=1)[:, :2].sum(axis=1) <= _MAX_OFFSET_GAP * half_width_ppm
    return np.where(is_resolved | np.isfinite(nearest), np.where(np.isnan(interpolated), nearest, interpolated), np.nan)


def _invert_z(
    z: FloatArray, r1_per_s: FloatArray, cos_squared: FloatArray, initial_z: FloatArray, time_s: float
) -> tuple[FloatArray, FloatArray]:
    """Return the R1rho that gives `z`, and the derivative of Z by it."""

    def compute_z(r1rho: FloatArray) -> FloatArray:
        steady_state = cos_squared * r1_per_s / r1rho
        return np.asarray(steady_state + (cos_squared * initial_z - steady_state) * np.exp(-r1rho * time_s))

    lower = r1_per_s / 2
    upper = np.full(len(z), _MAX_R1RHO_PER_S)
    is_valid = (z < compute_z(lower)) & (z > compute_z(upper))
    for _ in range(_BISECTION_COUNT):
        middle = np.sqrt(lower * upper)
        is_too_low = compute_z(middle) > z
        lower = np.where(is_too_low, middle, lower)
        upper = np.where(is_too_low, upper, middle)
    step = 1e-4 * lower
    return np.where(is_valid, lower, np.nan), (compute_z(lower + step) - compute_z(lower)) / step


def _invert_information(jacobian: FloatArray, weights: FloatArray) -> FloatArray:
    """Return (voxel, 2, 2) covariances for (voxel, 2, power) derivatives; NaN with too few powers."""
    (first, cross), (_, second) = np.einsum("vip,vp,vjp->ijv", jacobian, weights, jacobian)
    determinant = first * second - cross**2
    determinant = np.where(((weights > 0).sum(axis=1) >= MIN_POWER_COUNT) & (determinant > 0), determinant, np.nan)
    return np.moveaxis(np.array([[second, -cross], [-cross, first]]) / determinant, 2, 0)


def _convert_estimates(
    flux: FloatArray, width: FloatArray, log_covariance: FloatArray, r2_per_s: FloatArray
) -> Estimates:
    """Convert f k and sqrt(k (k + R2)), with the covariance of their logarithms, to the rate and the fraction."""
    rate = np.hypot(width, r2_per_s / 2) - r2_per_s / 2
    gain = 2 * (rate + r2_per_s) / (2 * rate + r2_per_s)  # d ln(rate) / d ln(width)
    rate_variance = gain**2 * log_covariance[:, 1, 1]
    fraction_variance = log_covariance[:, 0, 0] - 2 * gain * log_covariance[:, 0, 1] + rate_variance
    fraction = np.where(flux > 0, flux / rate, np.nan)
    return Estimates(rate, fraction, np.sqrt(np.abs(rate_variance)), np.sqrt(np.abs(fraction_variance)))
