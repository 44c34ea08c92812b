"""Ratiometric pH from an agent with two exchanging pools, such as iopamidol (Longo et al. 2011)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spinscout.cest.dynamics.calibration import PhCalibration, RatioMetric
from spinscout.cest.dynamics.noise import estimate_map_noise
from spinscout.cest.dynamics.repeats import RepeatedSpectra, collect_repeats
from spinscout.cest.exam import Exam
from spinscout.cest.quantification.frames import ExamFrames, QuantitativeMaps, collect_frames, compute_finite_mean
from spinscout.compute.blas import limit_blas_threads
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import FloatArray
from spinscout.errors import InputError, attach_error_source

_MIN_SIGNAL_TO_NOISE = 3.0  # of each effect; below it, the ratio is biased and its error is not normal
_MIN_EFFECT = 0.002  # of S0; interpolation errors reach this
_MIN_TUBE_FRACTION = 0.5  # of a tube's voxels, which must show both peaks
_MIN_Z = 0.02
_MAX_SOLUTION_T1_PER_T2 = 10.0  # bounds the direct saturation of a solution
_MAX_PHANTOM_SATURATION = 0.1  # of S0, at the opposite offsets beyond direct saturation's share; more indicates MT
_MIN_DETECTED_FRACTION = 0.01  # of the voxels; fewer are those that pass by chance


@dataclass(frozen=True, eq=False, kw_only=True)
class PhMaps(QuantitativeMaps):
    """The maps of ratiometric pH.

    Attributes:
        calibration: The calibration that was applied.
    """

    calibration: PhCalibration


@dataclass(frozen=True)
class _Ratios:
    frames: ExamFrames
    protocol: tuple[float, float, float]  # B1 in uT, the saturation time and the field
    effects: tuple[FloatArray, FloatArray]  # (voxel,) Zref - Z at each peak
    values: FloatArray  # (voxel,); NaN where a peak is not detected
    log_errors: FloatArray  # (voxel,)
    diagnostics: tuple[Diagnostic, ...]


@limit_blas_threads
def calibrate_ph(
    phantom: Exam,
    peaks_ppm: Sequence[float],
    label_ph: Sequence[float],
    *,
    baseline_count: int | None = None,
    motion: bool = True,
) -> PhCalibration:
    """Measure the ratio of two peaks in tubes of known pH.

    Args:
        phantom: A scan with the protocol of the experiment, and with a label per tube.
        peaks_ppm: The agent's two offsets, such as (4.2, 5.5) for iopamidol.
        label_ph: The pH of each label, in ascending order of the labels. NaN skips a label.
        baseline_count: As for `measure_ph`.
        motion: Whether to correct rigid motion between frames.

    Raises:
        InputError: The labels do not match `label_ph`, a tube does not show both peaks, or the ratio is not monotonic.

    Examples:
        >>> import numpy as np
        >>> import spinscout as ss
        >>> ppm = np.linspace(-7, 7, 141)
        >>> labels = np.repeat([1, 2, 3], 8)[:, None] * np.ones((24, 8))
        >>> z = 1 - 0.9 / (1 + (ppm / 0.3) ** 2) - 0.05 * labels[..., None] / (1 + ((ppm - 5.5) / 0.3) ** 2)
        >>> z -= 0.1 / (1 + ((ppm - 4.2) / 0.3) ** 2)
        >>> protocol = {"b1_ut": 3, "saturation_time_s": 5, "field_strength_t": 7}
        >>> phantom = ss.Exam.from_arrays(z, ppm, labels=labels, normalized=True, **protocol)
        >>> calibration = ss.calibrate_ph(phantom, (4.2, 5.5), [6.0, 6.5, 7.0], motion=False)
        >>> calibration.peaks_ppm
        (4.2, 5.5)
    """
    if len(peaks_ppm) != 2 or peaks_ppm[0] == peaks_ppm[1] or not np.isfinite(peaks_ppm).all():
        raise InputError("it is not two different offsets", "Give the agent's peaks in ppm, such as 4.2,5.5", "--peaks")
    peaks = (float(peaks_ppm[0]), float(peaks_ppm[1]))
    with attach_error_source(phantom.metadata.source):
        ratios = _measure_ratios(phantom, peaks, "inverse", baseline_count, motion)
        tubes = list(ratios.frames.regions.items())[1:]
        if len(tubes) != len(label_ph):
            cause = f"it has {len(tubes)} label(s), but {len(label_ph)} pH value(s) are given"
            raise InputError(cause, "Give --labels with a label per tube, and one pH per label")
        log_ratios: dict[float, list[float]] = {}
        for (name, voxels), ph in zip(tubes, label_ph, strict=True):
            if np.isnan(ph):
                continue
            if np.isfinite(ratios.values[voxels]).mean() < _MIN_TUBE_FRACTION:
                raise InputError(f"{name} (pH {ph:g}) does not show both peaks above the noise", "Give nan as its pH")
            log_ratios.setdefault(float(ph), []).append(float(np.nanmedian(np.log(ratios.values[voxels]))))
        mean_ratios = tuple(float(np.exp(np.mean(values))) for values in log_ratios.values())
        return PhCalibration(peaks, tuple(log_ratios), mean_ratios, "inverse", *ratios.protocol)


@limit_blas_threads
def measure_ph(
    exam: Exam, calibration: PhCalibration, *, baseline_count: int | None = None, motion: bool = True
) -> PhMaps:
    """Map pH from the ratio of an agent's two CEST effects.

    Args:
        exam: Z-spectra with the calibration's saturation.
        calibration: From `calibrate_ph` or `read_ph_calibration`.
        baseline_count: The number of spectra before the injection, which are the reference for each effect. Without
            it the opposite offset is the reference, which is valid for a solution only.
        motion: Whether to correct rigid motion between frames.

    Returns:
        `ph` and `ratio` with their standard errors, and each peak's effect. pH is NaN where a peak is below three
        times its noise, or the ratio is outside the calibration.

    Raises:
        InputError: The saturation differs from the calibration's, or the exam does not sample the peaks.

    Examples:
        >>> import numpy as np
        >>> import spinscout as ss
        >>> ppm = np.linspace(-7, 7, 141)
        >>> labels = np.repeat([1, 2, 3], 8)[:, None] * np.ones((24, 8))
        >>> z = 1 - 0.9 / (1 + (ppm / 0.3) ** 2) - 0.05 * labels[..., None] / (1 + ((ppm - 5.5) / 0.3) ** 2)
        >>> z -= 0.1 / (1 + ((ppm - 4.2) / 0.3) ** 2)
        >>> protocol = {"b1_ut": 3, "saturation_time_s": 5, "field_strength_t": 7}
        >>> phantom = ss.Exam.from_arrays(z, ppm, labels=labels, normalized=True, **protocol)
        >>> calibration = ss.calibrate_ph(phantom, (4.2, 5.5), [6.0, 6.5, 7.0], motion=False)
        >>> round(float(ss.measure_ph(phantom, calibration, motion=False)["ph"].data[12, 4, 0]), 1)
        6.5
    """
    with attach_error_source(exam.metadata.source):
        ratios = _measure_ratios(exam, calibration.peaks_ppm, calibration.metric, baseline_count, motion)
        calibration.check_protocol(*ratios.protocol)
    frames = ratios.frames
    ph, slopes = calibration.convert_ratios(ratios.values)
    is_detected = np.isfinite(ratios.values)
    by_name = {}
    omitted = {}
    for name, values, errors, unit, cause in (
        ("ph", ph, np.abs(slopes) * ratios.log_errors, "pH", "the ratios are outside the calibration"),
        ("ratio", ratios.values, ratios.values * ratios.log_errors, "ratio", ""),
    ):
        if is_detected.mean() < _MIN_DETECTED_FRACTION:
            omitted[name] = "the two peaks are not above the noise"
        elif not np.isfinite(values).any():
            omitted[name] = cause
        else:
            by_name[name] = frames.create_map(values, unit)
            by_name[f"{name}_se"] = frames.create_map(np.where(np.isfinite(values), errors, np.nan), unit)
    for peak_ppm, effect in zip(calibration.peaks_ppm, ratios.effects, strict=True):
        by_name[f"effect_{peak_ppm:g}ppm"] = frames.create_map(effect, "fraction of S0")
    message = (
        f"Both peaks are detected in {is_detected.mean():.0%} of the voxels; {(is_detected & np.isnan(ph)).mean():.0%} "
        f"are outside the calibration (pH {min(calibration.ph):g} to {max(calibration.ph):g})."
    )
    diagnostics = (*ratios.diagnostics, Diagnostic("ph-coverage", "info", message))
    return PhMaps(by_name=by_name, omitted=omitted, frames=frames, diagnostics=diagnostics, calibration=calibration)


def _measure_ratios(
    exam: Exam, peaks_ppm: tuple[float, float], metric: RatioMetric, baseline_count: int | None, motion: bool
) -> _Ratios:
    frames = collect_frames(exam, motion=motion)
    spectra = collect_repeats(frames, baseline_count=baseline_count, peaks_ppm=peaks_ppm, correct_drift=True)
    saturation = spectra.saturation
    if not (spectra.b1_ut and saturation.time_s and saturation.field_t):
        cause = "its saturation power, saturation time or field strength is unknown, so no calibration can be matched"
        raise InputError(cause, "Add SaturationB1uT, SaturationTimeS and MagneticFieldStrength to its sidecar")
    brightness = np.ones(len(frames.signals)) if saturation.normalized else frames.brightness
    effects = []
    magnitudes = []
    relative_errors = []
    for peak_ppm in peaks_ppm:
        z, reference = _sample_peak(spectra, peak_ppm, baseline_count)
        effect = reference - z
        noise_sds = estimate_map_noise(effect * brightness, frames.mask.data) / brightness
        is_detected = (effect > np.fmax(_MIN_SIGNAL_TO_NOISE * noise_sds, _MIN_EFFECT)) & (z > _MIN_Z)
        magnitude = np.where(is_detected, effect, np.nan)
        sensitivity = np.hypot(reference / z, z / reference) / np.sqrt(2) if metric == "inverse" else 1
        relative_errors.append(sensitivity * noise_sds / magnitude)
        magnitudes.append(magnitude / (z * reference) if metric == "inverse" else magnitude)
        effects.append(effect)
    return _Ratios(
        frames=frames,
        protocol=(spectra.b1_ut, saturation.time_s, saturation.field_t),
        effects=(effects[0], effects[1]),
        values=magnitudes[0] / magnitudes[1],
        log_errors=np.hypot(relative_errors[0], relative_errors[1]),
        diagnostics=frames.diagnostics + spectra.diagnostics,
    )


def _sample_peak(
    spectra: RepeatedSpectra, peak_ppm: float, baseline_count: int | None
) -> tuple[FloatArray, FloatArray]:
    """Return (voxel,) positive Z with the agent, and its reference without."""
    values = spectra.sample_offset(peak_ppm)
    if baseline_count:
        parts = (values[:, baseline_count:], values[:, :baseline_count])
    else:
        parts = (values, spectra.sample_offset(-peak_ppm))
        _check_solution(spectra, parts[1], peak_ppm)
    z, reference = (compute_finite_mean(part, axis=1) for part in parts)
    return np.where(z > 0, z, np.nan), np.where(reference > 0, reference, np.nan)


def _check_solution(spectra: RepeatedSpectra, opposite_z: FloatArray, peak_ppm: float) -> None:
    """Reject tissue, whose MT and NOE make the opposite offset an invalid reference."""
    tilt_squared = ((spectra.b1_ut or 0) / (peak_ppm * (spectra.saturation.field_t or 1))) ** 2
    min_z = 1 / (1 + _MAX_SOLUTION_T1_PER_T2 * tilt_squared) - _MAX_PHANTOM_SATURATION
    if (median_z := np.nanmedian(opposite_z)) < min_z:
        cause = f"Z at {-peak_ppm:g} ppm is {median_z:.2f}, as in tissue, so that offset is no reference for the agent"
        raise InputError(cause, "Include the spectra before the injection, and give their number with --baseline")
