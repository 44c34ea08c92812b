"""B0 correction of an exam: each voxel's water frequency from a field map and the spectra's water lines."""

from dataclasses import dataclass, replace

import numpy as np

from spinscout.cest.contrasts.lorentzian import is_low_field
from spinscout.cest.corrections import b0
from spinscout.cest.corrections.field_map import FieldMap
from spinscout.cest.corrections.stacking import FrameStack
from spinscout.cest.corrections.uncertainty import SpectrumErrors, estimate_spectral_noise, measure_s0_excess
from spinscout.cest.series import SpectrumSet, format_power
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import BoolArray, FloatArray
from spinscout.errors import InputError
from spinscout.numerics.statistics import estimate_robust_sd

WATER_LINE_SOURCE = "the spectrum's water line"

_MIN_VALID_FRACTION = 0.4  # of the usable voxels; fat and noise can take the rest
_MIN_AIR_VARIATION = 0.27  # median frame-to-frame change over the level; about 0.5 for Rayleigh noise
_MIN_FIELD_DRIFT_PPM = 0.04  # a smaller difference between map and water line is within the line fit's bias
_LINE_BIAS_PER_FWHM = 0.025  # solutes shift a broad water line's centre by up to this fraction of its width
_MIN_SIGN_SCATTER_PPM = 0.02  # a flatter field does not show its sign
_MIN_SIGN_SCATTER_RATIO = 3  # of the difference between map and water line, to their sum
_MIN_SHAPE_SCATTER_PPM = 0.08  # a smaller disagreement is within the two methods' errors
_MIN_SHAPE_SCATTER_RATIO = 1.2  # of the disagreement to the field's own variation
_MAX_WASABI_ERROR_PPM = 1.0  # from the water line; beyond it, the WASABI fit has converged to a side lobe
_MAX_LINE_ERROR_PPM = 0.5  # a standard error of a whole sampling step corrects nothing
_MAX_CENTRED_WATER_PPM = 1  # beyond this, the offsets are recentred
_RECENTRING_STEP_PPM = 0.5  # keeps the usual offsets, such as 3.5 ppm, on the sampled grid


@dataclass(frozen=True)
class B0Correction:
    """Normalised spectra whose offsets are relative to each voxel's water frequency.

    Attributes:
        spectra: From the denoised frames.
        measured: From the frames without denoising, shifted by the same frequencies.
        water_ppm: (voxel,) water frequencies at the lowest power; None if B0 could not be corrected.
        source: The origin of `water_ppm`, as text.
        errors: The uncertainty of `measured`.
        diagnostics: Why a field map was adjusted or not used, and whether S0 is contradicted.
    """

    spectra: SpectrumSet
    measured: SpectrumSet
    water_ppm: FloatArray | None
    source: str
    errors: SpectrumErrors
    diagnostics: tuple[Diagnostic, ...]


@dataclass(frozen=True)
class _WaterLine:
    """The water line of one power's spectra."""

    b1_ut: float | None
    parameters: FloatArray  # (voxel, 4): baseline, depth, FWHM and centre
    error_ppm: FloatArray  # (voxel,) standard error of the centre
    field_map: FieldMap  # the centres that the offsets support


def correct_water_frequency(
    stack: FrameStack, denoised_frames: FloatArray, mask: BoolArray, field_map: FieldMap | None
) -> B0Correction:
    """Normalise the denoised and the measured frames, and shift both by the same water frequencies.

    Args:
        stack: The measured frames.
        denoised_frames: (x, y, slice, frame) values of the stack after denoising.
        mask: (x, y, slice) voxels to analyse.
        field_map: A measured B0 map at those voxels, which is used unless the spectra contradict it.
    """
    spectra, measured = _normalise_stack(stack, denoised_frames, mask)
    is_usable = np.asarray(np.isfinite(spectra.values).any(axis=1))
    if not is_usable.any():
        raise InputError("no voxel in the mask has signal", "Check that the mask belongs to this exam")
    noise_sd = np.column_stack([estimate_spectral_noise(power) for power in measured.powers])
    lines = _fit_water_lines(spectra, stack, noise_sd)
    field_map, diagnostics = _select_field_map(field_map, lines, is_usable)
    errors, s0_diagnostics = _estimate_errors(measured, noise_sd, lines, field_map)
    diagnostics += s0_diagnostics
    if field_map is None:
        return B0Correction(spectra, measured, None, "none", errors, diagnostics)

    water_by_power = []
    for line in lines:
        water_ppm, drift_diagnostics = _adapt_field_map(field_map, line, is_usable)
        water_by_power.append(water_ppm)
        diagnostics += drift_diagnostics

    # Far from the carrier, the nominal offsets would lose one end of the spectrum and leave the other empty.
    median_ppm = float(np.nanmedian(water_by_power[0]))
    origin_ppm = 0.0
    if abs(median_ppm) > _MAX_CENTRED_WATER_PPM:
        origin_ppm = round(median_ppm / _RECENTRING_STEP_PPM) * _RECENTRING_STEP_PPM
        message = f"Water is near {origin_ppm:+g} ppm, which is subtracted from the scan's offsets in the results."
        diagnostics += (Diagnostic("offsets-recentred", "info", message),)

    def shift_spectra(original: SpectrumSet) -> SpectrumSet:
        powers = (
            b0.correct_b0(power, water_ppm, line.parameters, origin_ppm)
            for power, water_ppm, line in zip(original.powers, water_by_power, lines, strict=True)
        )
        return replace(original, powers=tuple(powers))

    is_denoised = spectra is not measured
    spectra = shift_spectra(spectra)
    measured = shift_spectra(measured) if is_denoised else spectra
    if not _is_mostly_valid(np.fmax.reduce(spectra.values, axis=1), is_usable):
        message = (
            f"The offsets are too sparse to interpolate, so B0 correction by {field_map.source} loses most voxels."
        )
        diagnostics += (Diagnostic("offsets-too-sparse", "warning", message),)
    errors = replace(errors, shift_ppm=water_by_power[0] - origin_ppm)
    return B0Correction(spectra, measured, water_by_power[0], field_map.source, errors, diagnostics)


def _estimate_errors(
    measured: SpectrumSet, noise_sd: FloatArray, lines: list[_WaterLine], field_map: FieldMap | None
) -> tuple[SpectrumErrors, tuple[Diagnostic, ...]]:
    b0_error_ppm = next(
        (line.error_ppm for line in lines if line.field_map is field_map), np.full(len(noise_sd), np.nan)
    )
    excess_fraction = measure_s0_excess(measured, noise_sd)
    if not excess_fraction:
        return SpectrumErrors(noise_sd, b0_error_ppm), ()
    message = (
        f"Z significantly exceeds 1 in {excess_fraction:.0%} of the mask, so S0 does not match the saturated frames. "
        "The pool fit absorbs this in its baseline and in MT; the other contrasts are scaled by the mismatch."
    )
    return SpectrumErrors(noise_sd, b0_error_ppm, has_s0_mismatch=True), (
        Diagnostic("s0-mismatch", "warning", message),
    )


def _normalise_stack(stack: FrameStack, denoised_frames: FloatArray, mask: BoolArray) -> tuple[SpectrumSet, ...]:
    """Return the denoised and the measured spectra, with NaN in air. Without denoising, they are one object."""
    saturation = stack.saturation
    measured = SpectrumSet(
        stack.compute_spectra(stack.image.data, mask),
        mask,
        saturation.time_s,
        saturation.field_t,
        stack.relative,
        saturation.duty_cycle,
        saturation.pulse_count,
    )
    spectra = measured
    if denoised_frames is not stack.image.data:
        spectra = replace(measured, powers=stack.compute_spectra(denoised_frames, mask))
    values = measured.values
    is_noise = np.median(np.abs(np.diff(values)), axis=1) > _MIN_AIR_VARIATION * np.median(values, axis=1)
    for power in (*spectra.powers, *measured.powers):
        power.values[~stack.tissue[mask] & is_noise] = np.nan
    return spectra, measured


def _fit_water_lines(spectra: SpectrumSet, stack: FrameStack, noise_sd: FloatArray) -> list[_WaterLine]:
    saturation = stack.saturation
    # The amplifiers of clinical scanners allow only pulse trains, which their headers do not state.
    is_pulsed = is_low_field(saturation.field_t) if saturation.duty_cycle is None else saturation.duty_cycle < 1
    labels = np.unique(saturation.power_labels[~saturation.is_reference])
    lines = []
    for power, label, power_noise_sd in zip(spectra.powers, labels, noise_sd.T, strict=True):
        parameters, unit_errors = b0.fit_water_line_with_error(power, is_pulsed=is_pulsed)
        error_ppm = unit_errors * power_noise_sd
        is_uncertain = error_ppm > _MAX_LINE_ERROR_PPM
        parameters[is_uncertain] = error_ppm[is_uncertain] = np.nan
        carrier_mhz = float(stack.carrier_mhz[saturation.power_labels == label].mean())
        centres = FieldMap(WATER_LINE_SOURCE, parameters[:, 3], carrier_mhz)
        lines.append(_WaterLine(power.b1_ut, parameters, error_ppm, centres))
    return lines


def _is_mostly_valid(values: FloatArray, is_usable: BoolArray) -> bool:
    return bool(np.isfinite(values[is_usable]).mean() >= _MIN_VALID_FRACTION)


def _select_field_map(
    field_map: FieldMap | None, lines: list[_WaterLine], is_usable: BoolArray
) -> tuple[FieldMap | None, tuple[Diagnostic, ...]]:
    """Prefer the measured map, unless the water line of the lowest power that shows one contradicts it."""
    line_map = next((line.field_map for line in lines if _is_mostly_valid(line.field_map.water_ppm, is_usable)), None)
    if line_map is None:
        if field_map and _is_mostly_valid(field_map.water_ppm, is_usable):
            return field_map, ()
        cause = f"{field_map.source} finds water in too few voxels" if field_map else "there is no field map"
        message = (
            f"B0 is not corrected: {cause}, and the offsets do not sample the water line. "
            "Give a B0 map with --b0map, or a WASSR or WASABI scan."
        )
        return None, (Diagnostic("b0-not-corrected", "warning", message),)
    if field_map is None:
        return line_map, ()
    if contradiction := _find_contradiction(field_map.water_ppm, line_map.water_ppm, is_usable):
        message = f"B0 is estimated from {WATER_LINE_SOURCE}, because {field_map.source} {contradiction}."
        return line_map, (Diagnostic("b0-map-rejected", "warning", message),)
    return field_map, ()


def _find_contradiction(map_ppm: FloatArray, line_ppm: FloatArray, is_usable: BoolArray) -> str | None:
    """Describe how a map disagrees with the water line, if it does."""
    if not _is_mostly_valid(line_ppm - map_ppm, is_usable):
        return "finds water in too few voxels"
    scatter_ppm = estimate_robust_sd(line_ppm - map_ppm)
    if scatter_ppm > max(_MIN_SIGN_SCATTER_PPM, _MIN_SIGN_SCATTER_RATIO * estimate_robust_sd(line_ppm + map_ppm)):
        return "has the opposite sign"
    if scatter_ppm > max(_MIN_SHAPE_SCATTER_PPM, _MIN_SHAPE_SCATTER_RATIO * estimate_robust_sd(line_ppm)):
        return f"differs from it with an SD of {scatter_ppm:.2f} ppm, as after a new shim or in another unit"
    return None


def _adapt_field_map(
    field_map: FieldMap, line: _WaterLine, is_usable: BoolArray
) -> tuple[FloatArray, tuple[Diagnostic, ...]]:
    """Return (voxel,) water frequencies for one power: the map at its carrier, with drift removed and holes filled."""
    carrier_ratio = (field_map.carrier_mhz or np.nan) / (line.field_map.carrier_mhz or np.nan)
    water_ppm = field_map.water_ppm + float(np.nan_to_num(1e6 * (carrier_ratio - 1)))
    centres_ppm = line.field_map.water_ppm
    diagnostics: tuple[Diagnostic, ...] = ()
    if _is_mostly_valid(centres_ppm - water_ppm, is_usable):
        shift_ppm = float(np.nanmedian(centres_ppm - water_ppm))
        fwhm_ppm = float(np.nanmedian(line.parameters[:, 2]))
        if abs(shift_ppm) > max(_MIN_FIELD_DRIFT_PPM, _LINE_BIAS_PER_FWHM * fwhm_ppm):
            message = (
                f"The water line at {format_power(line.b1_ut)} is {shift_ppm:+.2f} ppm from {field_map.source}, "
                "as after field drift, so the B0 map is shifted by that amount."
            )
            diagnostics = (Diagnostic("b0-map-shifted", "info", message),)
            water_ppm = water_ppm + shift_ppm
        else:
            centres_ppm = centres_ppm - shift_ppm
        if field_map.relative_b1 is not None:
            water_ppm = np.where(np.abs(water_ppm - centres_ppm) > _MAX_WASABI_ERROR_PPM, np.nan, water_ppm)
        water_ppm = np.where(np.isnan(water_ppm), centres_ppm, water_ppm)
    return np.where(is_usable, water_ppm, np.nan), diagnostics
