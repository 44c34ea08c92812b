"""The change of the CEST signal after an injection."""

from dataclasses import dataclass

import numpy as np

from spinscout.cest.dynamics.noise import estimate_map_noise
from spinscout.cest.dynamics.repeats import RepeatedSpectra, collect_repeats
from spinscout.cest.exam import Exam
from spinscout.cest.quantification.frames import ExamFrames, QuantitativeMaps, collect_frames, compute_finite_mean
from spinscout.compute.blas import limit_blas_threads
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import FloatArray
from spinscout.errors import InputError, attach_error_source

_MIN_PEAK_OFFSET_PPM = 0.75  # nearer to water, a change of T2 or B0 dominates the difference
_MIN_TEMPORAL_NOISE_POINTS = 10  # with fewer time points, the noise is estimated from neighbouring voxels


@dataclass(frozen=True, eq=False, kw_only=True)
class TimeCourse(QuantitativeMaps):
    """The maps of a dynamic series.

    Attributes:
        peak_ppm: The offset of the maps.
        times: (time,) relative to the last baseline point.
        time_unit: "s", or "time points" if the interval is unknown.
        baseline_count: The number of time points before the injection.
        offsets_ppm: (offset,) the frames of `difference_spectrum`.
    """

    peak_ppm: float
    times: FloatArray
    time_unit: str
    baseline_count: int
    offsets_ppm: FloatArray


@limit_blas_threads
def measure_time_course(
    exam: Exam,
    baseline_count: int,
    *,
    peak_ppm: float | None = None,
    interval_s: float | None = None,
    drift: bool = True,
    motion: bool = True,
) -> TimeCourse:
    """Compute the change of Z from its baseline, in a series that repeats one offset or a list of offsets.

    Args:
        exam: The series, at one saturation power. A time point is one pass through its offsets.
        baseline_count: The number of time points before the injection.
        peak_ppm: The agent's offset. Default: the offset with the largest mean change.
        interval_s: The time between time points. Without it, times are counted in time points.
        drift: Whether to correct the drift of the signal level.
        motion: Whether to correct rigid motion between frames.

    Returns:
        `change` per time point, positive where the agent lowers the signal; its mean after the injection,
        `mean_change`, and its integral, `auc`, with their standard errors; and `difference_spectrum` for a sweep.

    Raises:
        InputError: An argument is invalid, or the frames do not repeat.

    Examples:
        >>> import numpy as np
        >>> import spinscout as ss
        >>> z = np.tile([0.6, 0.6, 0.6, 0.58, 0.56], (4, 4, 1))
        >>> exam = ss.Exam.from_arrays(z, np.full(5, 1.2), normalized=True)
        >>> round(float(ss.measure_time_course(exam, 3, interval_s=10)["auc"].data.mean()), 2)
        0.4
    """
    if interval_s is not None and not 0 < interval_s < np.inf:
        raise InputError(f"its value is {interval_s}", "Give the seconds between time points", "--interval")
    with attach_error_source(exam.metadata.source):
        frames = collect_frames(exam, motion=motion)
        peaks_ppm = () if peak_ppm is None else (peak_ppm,)
        spectra = collect_repeats(frames, baseline_count=baseline_count, peaks_ppm=peaks_ppm, correct_drift=drift)
        difference = compute_finite_mean(spectra.values[:, :baseline_count], axis=1)
        difference -= compute_finite_mean(spectra.values[:, baseline_count:], axis=1)
        diagnostics = frames.diagnostics + spectra.diagnostics
        if peak_ppm is None:
            peak_ppm = _find_peak(spectra, difference)
            if len(spectra.offsets_ppm) > 1:
                message = f"The maps are at {peak_ppm:g} ppm, where the mean change is largest. Choose with --peak."
                diagnostics += (Diagnostic("peak-chosen", "info", message),)
        z = spectra.sample_offset(peak_ppm)
        is_acquired = np.isfinite(z).any(axis=0)
        if not (is_acquired[:baseline_count].any() and is_acquired[baseline_count:].any()):
            raise InputError(
                f"it has no usable frame at {peak_ppm:g} ppm on one side of the injection", "Check --baseline"
            )

    unit = "fraction of the baseline signal" if spectra.is_relative else "fraction of S0"
    baseline_weights = np.where(np.arange(len(is_acquired)) < baseline_count, is_acquired, 0.0)
    baseline_weights /= baseline_weights.sum()
    baseline = z[:, is_acquired] @ baseline_weights[is_acquired]
    change = baseline[:, None] - z
    if spectra.is_relative:
        change /= baseline[:, None]
    times = (np.arange(len(is_acquired)) - (baseline_count - 1)) * (interval_s or 1.0)
    time_unit = "s" if interval_s else "time points"
    noise_sds = _estimate_noise(frames, change[:, is_acquired], baseline_weights[is_acquired])
    by_name = {"change": frames.create_map(change, unit)}
    post_times = times[is_acquired & (times > 0)]
    gaps = np.diff(post_times, prepend=0)
    for name, weights, map_unit in (
        ("mean_change", np.full(len(gaps), 1 / len(gaps)), unit),
        ("auc", (gaps + np.append(gaps[1:], 0)) / 2, f"{unit} x {time_unit}"),  # trapezoids, from 0 at time 0
    ):
        error_factor = np.sqrt((weights**2).sum() + weights.sum() ** 2 * (baseline_weights**2).sum())
        by_name[name] = frames.create_map(change[:, is_acquired & (times > 0)] @ weights, map_unit)
        by_name[f"{name}_se"] = frames.create_map(noise_sds * error_factor, map_unit)
    if len(spectra.offsets_ppm) > 1:
        spectrum_unit = "fraction of the brightest offset's signal" if spectra.is_relative else unit
        by_name["difference_spectrum"] = frames.create_map(difference, spectrum_unit)
    return TimeCourse(
        by_name=by_name,
        omitted={},
        frames=frames,
        diagnostics=diagnostics,
        peak_ppm=peak_ppm,
        times=times,
        time_unit=time_unit,
        baseline_count=baseline_count,
        offsets_ppm=spectra.offsets_ppm,
    )


def _find_peak(spectra: RepeatedSpectra, difference: FloatArray) -> float:
    changes = np.nan_to_num(np.abs(compute_finite_mean(difference, axis=0)))
    is_far = np.abs(spectra.offsets_ppm) >= _MIN_PEAK_OFFSET_PPM
    return float(spectra.offsets_ppm[np.argmax(np.where(is_far | ~is_far.any(), changes, -1))])


def _estimate_noise(frames: ExamFrames, change: FloatArray, baseline_weights: FloatArray) -> FloatArray:
    """Return (voxel,) standard deviations of one time point of (voxel, time) values."""
    if change.shape[1] >= _MIN_TEMPORAL_NOISE_POINTS:
        # Second differences remove the uptake; the one or two that span the injection's onset are excluded.
        onset = np.count_nonzero(baseline_weights)
        differences = np.concatenate([np.diff(part, 2, axis=1) for part in np.split(change, [onset], axis=1)], axis=1)
        return np.asarray(np.sqrt((differences**2).mean(axis=1) / 6))
    brightness = np.ones(len(change)) if frames.exam.series[0].saturation.normalized else frames.brightness
    steps = np.diff(change, axis=1) * brightness[:, None]
    step_sd = np.median([estimate_map_noise(step, frames.mask.data) for step in steps.T])
    return np.asarray(step_sd / np.sqrt(2) / brightness)
