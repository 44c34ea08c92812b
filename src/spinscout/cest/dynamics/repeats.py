"""An exam's repeated frames as one Z-spectrum per time point, corrected for drift of the signal and of B0."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import linregress

from spinscout.cest.alignment import estimate_field_map
from spinscout.cest.corrections import b0, normalisation
from spinscout.cest.corrections.steady_state import count_transient_frames
from spinscout.cest.quantification.frames import ExamFrames, compute_finite_mean
from spinscout.cest.series import Saturation, ZSpectra, concatenate_saturations
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import FloatArray, IntArray
from spinscout.errors import InputError

_MIN_CONTROL_OFFSET_PPM = 8.0  # beyond the lines of diamagnetic agents
_MIN_CONTROL_DISTANCE_PPM = 4.0  # from a requested peak
_MIN_TREND_POINT_COUNT = 8  # baseline points from which a trend may be extrapolated
_MAX_TREND_P_VALUE = 0.001
_MAX_TREND_CURVATURE = 0.5  # the difference of the slopes of the baseline's halves, as a fraction of its slope
_MIN_SWEEP_OFFSET_COUNT = 5
_MAX_DRIFT_VOXELS = 300  # their median water frequency gives the drift of B0
_MAX_PEAK_DISTANCE_PPM = 0.1  # from a sampled offset, where interpolation is not possible


@dataclass(frozen=True)
class RepeatedSpectra:
    """Z at each time point.

    Attributes:
        values: (voxel, time, offset) fractions of S0, or of the baseline signal if `is_relative`.
        offsets_ppm: (offset,) in ascending order.
        saturation: That of all frames.
        b1_ut: The saturation amplitude, if known.
        is_relative: Whether the exam has no S0.
        diagnostics: The corrections that were or were not made.
    """

    values: FloatArray
    offsets_ppm: FloatArray
    saturation: Saturation
    b1_ut: float | None
    is_relative: bool
    diagnostics: tuple[Diagnostic, ...]

    def sample_offset(self, offset_ppm: float) -> FloatArray:
        """Return (voxel, time) values at an offset that is sampled, or lies between close samples."""
        spectra = ZSpectra(self.values.reshape(-1, len(self.offsets_ppm)), self.offsets_ppm)
        values = b0.interpolate_z(spectra, offset_ppm)
        nearest = int(np.abs(self.offsets_ppm - offset_ppm).argmin())
        if not np.isfinite(values).any():
            if abs(self.offsets_ppm[nearest] - offset_ppm) > _MAX_PEAK_DISTANCE_PPM:
                cause = (
                    f"it does not sample {offset_ppm:g} ppm; the nearest offset is {self.offsets_ppm[nearest]:.3g} ppm"
                )
                raise InputError(cause, "Check the sign and the unit of the peak and of the offsets")
            values = spectra.values[:, nearest]
        return np.asarray(values.reshape(self.values.shape[:2]), float)


def collect_repeats(
    frames: ExamFrames, *, baseline_count: int | None, peaks_ppm: tuple[float, ...], correct_drift: bool
) -> RepeatedSpectra:
    """Normalise the frames and sort them into time points: the n-th frame at an offset belongs to the n-th.

    Args:
        frames: Frames at one saturation power.
        baseline_count: The number of time points before the injection; None without an injection.
        peaks_ppm: The agent's offsets, whose neighbours cannot measure drift.
        correct_drift: Whether to correct the drift of the signal level.
    """
    saturation = concatenate_saturations([series.saturation for series in frames.exam.series])
    offsets_ppm, indices = _index_time_points(saturation)
    time_count = len(indices)
    if baseline_count is not None and not 0 < baseline_count < time_count:
        cause = f"it has {time_count} time point(s), so {baseline_count} cannot precede the injection"
        raise InputError(cause, "Count repeats of the offset list, and list all scans of the series with --scans")
    signals, diagnostics = _exclude_transient_frames(frames, saturation)
    is_reference = normalisation.select_reference_frames(saturation) & np.isfinite(signals).all(axis=0)
    signals = _equalise_gains(frames, signals, is_reference)
    frame_drift: FloatArray = np.ones(signals.shape[1])
    is_monitored = is_reference[indices[baseline_count or 0].min() :].any() and is_reference[: indices[0].max()].any()
    if correct_drift and is_monitored:
        frame_drift = normalisation.estimate_drift(signals.mean(axis=0), is_reference)
        diagnostics.append(_describe_drift(frame_drift, "the reference frames"))
    signals = signals / frame_drift
    values = np.where(indices >= 0, signals[:, indices], np.nan)
    if correct_drift and not is_monitored and baseline_count:
        time_drift, diagnostic = _estimate_unmonitored_drift(values, offsets_ppm, baseline_count, peaks_ppm)
        values /= time_drift[:, None]
        diagnostics.append(diagnostic)

    s0 = signals[:, is_reference].mean(axis=1) if is_reference.any() else frames.s0_signals
    is_relative = s0 is None and not saturation.normalized
    if not saturation.normalized:
        s0 = compute_finite_mean(values[:, :baseline_count], axis=1).max(axis=1) if s0 is None else s0
        values /= np.where(s0 > 0, s0, np.nan)[:, None, None]
    values, b0_diagnostic = _correct_water_frequency(frames, values, offsets_ppm)
    b1_ut = float(saturation.b1_ut[indices[0, 0]])
    known_b1_ut = b1_ut if np.isfinite(b1_ut) else None
    return RepeatedSpectra(values, offsets_ppm, saturation, known_b1_ut, is_relative, (*diagnostics, b0_diagnostic))


def _index_time_points(saturation: Saturation) -> tuple[FloatArray, IntArray]:
    """Return the distinct offsets, and the (time, offset) indices of their frames; -1 in an incomplete last sweep."""
    saturated = np.flatnonzero(~saturation.is_reference)
    power_count = len(np.unique(saturation.power_labels[saturated]))
    if power_count != 1 or saturation.frame_times_s is not None:
        cause = (
            f"its frames have {power_count} saturation powers" if power_count != 1 else "its saturation times differ"
        )
        raise InputError(cause, "Choose scans of one saturation with --scans")
    offsets_ppm, labels, counts = np.unique(
        saturation.offsets_ppm[saturated].round(2), return_inverse=True, return_counts=True
    )
    indices = np.full((int(np.quantile(counts, 0.5, method="lower")), len(offsets_ppm)), -1)
    for label, count in enumerate(counts):
        stride = max(count // len(indices), 1)  # of an offset that each sweep has several times, the last is used
        members = saturated[labels == label][stride - 1 :: stride][: len(indices)]
        indices[: len(members), label] = members
    if len(indices) > 1 and indices[0].max() > indices[-1][indices[-1] >= 0].min():
        cause = "its repeats of one offset are consecutive, so they do not form a spectrum per time point"
        raise InputError(cause, "Check that the offsets are in the frames' order")
    return offsets_ppm, indices


def _exclude_transient_frames(frames: ExamFrames, saturation: Saturation) -> tuple[FloatArray, list[Diagnostic]]:
    signals = frames.signals.copy()
    acquired = np.flatnonzero(np.isfinite(signals).all(axis=0))
    transient_count = count_transient_frames(signals[:, acquired].mean(axis=0), saturation.take(acquired))
    signals[:, acquired[:transient_count]] = np.nan
    message = f"The first {transient_count} frame(s) are too bright for steady state and are excluded."
    return signals, [Diagnostic("transient-frames-excluded", "info", message)] if transient_count else []


def _equalise_gains(frames: ExamFrames, signals: FloatArray, is_reference: np.ndarray) -> FloatArray:
    """Divide each series by the level of its reference frames, if the receiver gains differ."""
    exam = frames.exam
    gains = {series.gain for series in exam.series}
    if exam.s0 and not is_reference.any():
        gains.add(exam.s0.gain)
    if len(gains - {None}) < 2:
        return signals
    series_indices = frames.series_indices
    if len(np.unique(series_indices[is_reference])) < len(exam.series):
        cause = "its scans have different receiver gains, and not each has a reference frame"
        raise InputError(cause, "Choose scans of one gain with --scans and --m0")
    levels = np.array(
        [signals[:, is_reference & (series_indices == index)].mean() for index in range(len(exam.series))]
    )
    return np.asarray(signals * (levels[0] / levels)[series_indices])


def _describe_drift(drift: FloatArray, source: str) -> Diagnostic:
    return Diagnostic("drift-corrected", "info", f"A signal drift of {np.ptp(drift):.2%} is corrected, from {source}.")


def _estimate_unmonitored_drift(
    values: FloatArray, offsets_ppm: FloatArray, baseline_count: int, peaks_ppm: tuple[float, ...]
) -> tuple[FloatArray, Diagnostic]:
    """Return (time,) relative signal levels, from offsets far from the agent's or else from the baseline's trend."""
    levels = compute_finite_mean(values, axis=0)
    levels /= compute_finite_mean(levels[:baseline_count], axis=0)
    is_control = np.abs(offsets_ppm) >= _MIN_CONTROL_OFFSET_PPM
    for peak_ppm in peaks_ppm:
        is_control &= np.abs(offsets_ppm - peak_ppm) >= _MIN_CONTROL_DISTANCE_PPM
    if is_control.any() and not is_control.all():
        drift = np.nan_to_num(compute_finite_mean(levels[:, is_control], axis=1), nan=1)
        return drift, _describe_drift(drift, f"the offsets beyond {_MIN_CONTROL_OFFSET_PPM:g} ppm")
    baseline = compute_finite_mean(levels[:baseline_count], axis=1)
    times = np.flatnonzero(np.isfinite(baseline))
    message = (
        "Drift is not corrected: that needs reference frames after the injection, offsets beyond "
        f"{_MIN_CONTROL_OFFSET_PPM:g} ppm, or {_MIN_TREND_POINT_COUNT} baseline points with a linear trend."
    )
    if len(times) >= _MIN_TREND_POINT_COUNT:
        trend = linregress(times, baseline[times])
        if not trend.pvalue <= _MAX_TREND_P_VALUE:
            return np.ones(len(levels)), Diagnostic("no-drift", "info", "The baseline shows no drift.")
        early, late = (linregress(half, baseline[half]) for half in np.array_split(times, 2))
        tolerance = max(_MAX_TREND_CURVATURE * abs(trend.slope), 3 * np.hypot(early.stderr, late.stderr))
        if abs(early.slope - late.slope) <= tolerance:
            drift = trend.intercept + trend.slope * np.arange(len(levels))
            return drift, _describe_drift(drift, "the baseline's linear trend, which is extrapolated")
    return np.ones(len(levels)), Diagnostic("drift-not-corrected", "warning", message)


def _correct_water_frequency(
    frames: ExamFrames, values: FloatArray, offsets_ppm: FloatArray
) -> tuple[FloatArray, Diagnostic]:
    """Shift the spectra by each voxel's water frequency plus each time point's median drift."""
    voxel_count, time_count, _ = values.shape
    uncorrected = Diagnostic("b0-not-corrected", "warning", "B0 is not corrected: that needs a sweep across water.")
    if len(offsets_ppm) < _MIN_SWEEP_OFFSET_COUNT:
        return values, uncorrected

    def fit_water(spectra: FloatArray) -> tuple[FloatArray, FloatArray]:
        line = b0.fit_water_line(ZSpectra(spectra, offsets_ppm))
        return line, b0.select_water_centres(line, offsets_ppm)

    mean_spectra = compute_finite_mean(values, axis=1)
    line, water_ppm = fit_water(mean_spectra)
    samples_water = np.isfinite(water_ppm).mean() > 0.5 and np.abs(offsets_ppm).min() < 1
    drift_ppm = np.zeros(time_count)
    if samples_water:
        sample = np.flatnonzero(np.isfinite(water_ppm))[:: voxel_count // _MAX_DRIFT_VOXELS + 1]
        for time in range(time_count):
            spectra = np.where(np.isnan(values[sample, time]), mean_spectra[sample], values[sample, time])
            shifts_ppm = fit_water(spectra)[1] - water_ppm[sample]
            drift_ppm[time] = np.nanmedian(shifts_ppm) if np.isfinite(shifts_ppm).any() else 0
        message = f"B0 is corrected from the water line, including a drift of {np.ptp(drift_ppm):.3f} ppm."
    elif field_map := estimate_field_map(frames.exam, frames.mask):
        line = np.full_like(line, np.nan)
        water_ppm = field_map.water_ppm
        message = f"B0 is corrected from {field_map.source}. Its drift is not corrected."
    else:
        return values, uncorrected
    corrected = np.empty_like(values)
    for time, shift_ppm in enumerate(drift_ppm):
        is_missing = np.isnan(values[:, time])
        complete = ZSpectra(np.where(is_missing, mean_spectra, values[:, time]), offsets_ppm)
        shifted = b0.correct_b0(complete, water_ppm + shift_ppm, line + np.array([0, 0, 0, shift_ppm]))
        corrected[:, time] = np.where(is_missing, np.nan, shifted.values)
    return corrected, Diagnostic("b0-corrected", "info", message)
