"""The named maps of an exchange fit, without the values that the data do not support."""

import numpy as np

from spinscout.cest.quantification import model as columns
from spinscout.cest.quantification import quesp
from spinscout.cest.quantification.fitting import VoxelFit
from spinscout.cest.quantification.frames import ExamFrames, QuantitativeMaps
from spinscout.cest.quantification.model import ExchangeModel, FieldMaps, get_pool_column
from spinscout.cest.quantification.solutes import WATER_PROTONS_MM, Solute
from spinscout.cest.quantification.withholding import MAX_RELATIVE_ERROR, Estimate, select_identified_voxels
from spinscout.core import results
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import FloatArray

FIT_RESIDUAL = "fit_residual"

_RATE_UNIT = "1/s"
_FRACTION_UNIT = "fraction of water protons"
_MAX_MISFIT = 0.02  # of S0; a systematic residual as large as a typical CEST effect
_MIN_REPORTED_FRACTION = 0.05  # of the voxels, for a diagnostic about them
_MAX_RESIDUAL_FRACTION = 0.05  # of water's z after a readout, for QUESP's model of recovery
_ANALYTIC_METHODS = {"quesp": quesp.fit_quesp, "omega": quesp.fit_omega_plot}


def build_exchange_maps(
    frames: ExamFrames, model: ExchangeModel, fit: VoxelFit, maps: FieldMaps, z: FloatArray, *, is_schedule_wrong: bool
) -> QuantitativeMaps:
    """Name the fit's parameters, add QUESP and the omega plot, and withhold what is not identified.

    Args:
        frames: The voxels.
        model: The fitted model.
        fit: Its estimates.
        maps: The measured values that the fit used.
        z: (voxel, frame) signals as fractions of the fitted equilibrium signal.
        is_schedule_wrong: Whether the signals contradict the assumption of full recovery.
    """
    estimates = _collect_fitted_estimates(model, fit, maps)
    omitted: dict[str, str] = {}
    for solute in model.solutes:
        analytic_estimates, cause = _estimate_analytically(solute, model, fit, z)
        estimates |= analytic_estimates
        omitted |= {f"{solute.name}_{method}_rate": cause for method in _ANALYTIC_METHODS if cause}

    is_explained = (fit.misfits <= _MAX_MISFIT) & (not is_schedule_wrong)
    is_phase_unknown = _select_unknown_nutation_phases(model, fit, maps)
    is_explained &= ~is_phase_unknown
    if is_schedule_wrong:
        misfit_cause = "the signals show incomplete recovery between frames; give --repetition-time and --flip-angle"
    elif is_phase_unknown.mean() > _MIN_REPORTED_FRACTION:
        misfit_cause = "block pulses shorter than water's T2 need a B0 map"
    else:
        remedy = "add a solute" if model.lineshape else "add --mt or a solute"
        misfit = np.median(fit.misfits[fit.misfits >= min(_MAX_MISFIT, float(fit.misfits.max()))])
        misfit_cause = f"the model misses the signal by {misfit:.1%} of S0; {remedy}, and check the protocol's values"
    by_name = {}
    diagnostics = _describe_fixed_fields(fit, maps)
    if is_explained.mean() < 1 - _MIN_REPORTED_FRACTION:
        message = f"{1 - is_explained.mean():.0%} of the voxels are withheld: {misfit_cause}."
        diagnostics.append(Diagnostic("model-misfit", "warning", message))
    for name, estimate in estimates.items():
        is_valid = select_identified_voxels(estimate, fit.clusters) & is_explained & fit.is_converged
        if is_valid.any():
            values = np.where(is_valid, estimate.values, np.nan)
            by_name[name] = frames.create_map(values, estimate.unit)
            by_name[f"{name}_se"] = frames.create_map(values * estimate.relative_errors, estimate.unit)
        elif is_explained.mean() < 0.5:
            omitted[name] = misfit_cause
        else:
            omitted[name] = f"the protocol does not determine it to {MAX_RELATIVE_ERROR:.0%} at this noise level"
    if fit.errors[:, columns.WATER_PPM].any():
        by_name[results.B0] = frames.create_map(fit.parameters[:, columns.WATER_PPM], "ppm")
        by_name[f"{results.B0}_se"] = frames.create_map(fit.errors[:, columns.WATER_PPM], "ppm")
    by_name[FIT_RESIDUAL] = frames.create_map(fit.residual_rms, "fraction of S0")
    return QuantitativeMaps(by_name=by_name, omitted=omitted, frames=frames, diagnostics=tuple(diagnostics))


def _select_unknown_nutation_phases(model: ExchangeModel, fit: VoxelFit, maps: FieldMaps) -> np.ndarray:
    """Return (voxel,) flags where water still nutates at the end of each block pulse, and B0 is not measured.

    The signal then oscillates with B0, so the fit has many minima.
    """
    schedule = model.schedule
    is_train = schedule.pulse_counts > 1
    if len(schedule.envelope) > 1 or not is_train.any() or maps.water_ppm is not None:
        return np.zeros(len(fit.parameters), bool)
    return np.asarray(np.exp(fit.parameters[:, columns.LOG_T2]) > schedule.pulse_s[is_train].min())


def _collect_fitted_estimates(model: ExchangeModel, fit: VoxelFit, maps: FieldMaps) -> dict[str, Estimate]:
    def get_estimate(column: int, unit: str, is_at_bound: np.ndarray) -> Estimate:
        return Estimate(np.exp(fit.parameters[:, column]), np.where(is_at_bound, np.inf, fit.errors[:, column]), unit)

    estimates = {}
    names = [solute.name for solute in model.solutes] + ["mt"] * bool(model.lineshape)
    for index, name in enumerate(names):
        rate, fraction, shift = (
            get_pool_column(index, column) for column in (columns.LOG_RATE, columns.LOG_FRACTION, columns.SHIFT_PPM)
        )
        is_solute = index < len(model.solutes)
        is_at_bound = fit.is_at_bound[:, [rate, fraction, shift] if is_solute else [rate, fraction]].any(axis=1)
        estimates[f"{name}_rate"] = get_estimate(rate, _RATE_UNIT, is_at_bound)
        estimates[f"{name}_fraction"] = get_estimate(fraction, _FRACTION_UNIT, is_at_bound)
        if is_solute:
            estimates[f"{name}_mm"] = _convert_to_concentration(estimates[f"{name}_fraction"], model.solutes[index])
    for name, column, given in (("water_t1", columns.LOG_T1, maps.t1_s), ("water_t2", columns.LOG_T2, maps.t2_s)):
        if given is None:
            estimates[name] = get_estimate(column, "s", fit.is_at_bound[:, column])
    return estimates


def _convert_to_concentration(fraction: Estimate, solute: Solute) -> Estimate:
    return Estimate(fraction.values * WATER_PROTONS_MM / solute.proton_count, fraction.relative_errors, "mM")


def _estimate_analytically(
    solute: Solute, model: ExchangeModel, fit: VoxelFit, z: FloatArray
) -> tuple[dict[str, Estimate], str]:
    """Return the estimates of QUESP and the omega plot, or none and the cause."""
    schedule = model.schedule
    if not model.uses_eigenmode:
        return {}, "it needs long continuous saturation"
    if schedule.has_history and np.abs(schedule.residual_fractions).max() > _MAX_RESIDUAL_FRACTION:
        return {}, "it needs full recovery or a 90 degree readout"
    if len(model.solutes) > 1 or model.lineshape:
        return {}, "it needs a single solute and no MT, which would add to the asymmetry"
    series = quesp.measure_power_series(
        z,
        schedule,
        shift_ppm=solute.shift_ppm,
        rad_s_per_ppm=model.rad_s_per_ppm,
        rate_per_s=np.exp(fit.parameters[:, get_pool_column(0, columns.LOG_RATE)]),
        t1_s=np.exp(fit.parameters[:, columns.LOG_T1]),
        water_ppm=fit.parameters[:, columns.WATER_PPM],
        relative_b1=fit.parameters[:, columns.RELATIVE_B1],
        noise_sds=fit.residual_rms,
    )
    if series is None:
        return (
            {},
            f"it needs frames on its line at +-{abs(solute.shift_ppm):g} ppm at {quesp.MIN_POWER_COUNT} or more powers",
        )
    t2_column = get_pool_column(0, columns.LOG_POOL_T2)
    r2_per_s = np.exp(-fit.parameters[:, t2_column])
    estimates = {}
    for method, fit_series in _ANALYTIC_METHODS.items():
        result = fit_series(series, r2_per_s)
        r2_errors = fit.errors[:, t2_column] * r2_per_s / (2 * result.rate_per_s + r2_per_s)
        rate_errors = np.hypot(result.rate_log_error, r2_errors)
        # In the steady state, Rex is proportional to the assumed R1.
        fraction_errors = np.hypot(np.hypot(result.fraction_log_error, r2_errors), fit.errors[:, columns.LOG_T1])
        fraction = Estimate(result.fraction, fraction_errors, _FRACTION_UNIT)
        estimates[f"{solute.name}_{method}_rate"] = Estimate(result.rate_per_s, rate_errors, _RATE_UNIT)
        estimates[f"{solute.name}_{method}_fraction"] = fraction
        estimates[f"{solute.name}_{method}_mm"] = _convert_to_concentration(fraction, solute)
    return estimates, ""


def _describe_fixed_fields(fit: VoxelFit, maps: FieldMaps) -> list[Diagnostic]:
    diagnostics = []
    if maps.water_ppm is None and not fit.errors[:, columns.WATER_PPM].any():
        message = "There is no B0 map, and the offsets do not locate water, so it is taken to be at 0 ppm."
        diagnostics.append(Diagnostic("b0-not-corrected", "warning", message))
    if maps.relative_b1 is None:
        message = "There is no B1 map, so B1 is taken as nominal. An error of B1 gives about the same error of a rate."
        diagnostics.append(Diagnostic("b1-not-corrected", "info", message))
    return diagnostics
