"""An exam's headers and pulse sequences as the schedules and scale groups of the exchange fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spinscout.cest.quantification.frames import ExamFrames
from spinscout.cest.series import GYROMAGNETIC_MHZ_PER_T, Series
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import FloatArray, IntArray
from spinscout.errors import InputError, attach_error_source
from spinscout.physics.schedule import FULL_RECOVERY_S, Schedule, concatenate_schedules

RAD_S_PER_UT = 2 * np.pi * GYROMAGNETIC_MHZ_PER_T

_MIN_CONTINUOUS_DUTY_CYCLE = 0.995  # the gaps are then the amplifier's microseconds of dead time
_DEFAULT_FLIP_ANGLE_DEGREES = 90.0  # of spin-echo, RARE and EPI readouts
_TRIAL_RECOVERY_S = 1.0  # a typical short delay, to test the assumption of full recovery
_SEQUENCE_OFFSET_TOLERANCE = {"atol": 0.03, "rtol": 0.01}  # ppm; a sequence's nominal field is not the scanner's
_ENVELOPE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Candidate:
    """A schedule that the exam's headers allow.

    Attributes:
        schedule: The frames.
        assumptions: What the headers leave open, as it is reported if this schedule is fitted.
        is_trial: Whether it only tests the first candidate. If it fits much better, no result is valid.
    """

    schedule: Schedule
    assumptions: tuple[Diagnostic, ...] = ()
    is_trial: bool = False


@dataclass(frozen=True)
class Protocol:
    """The frames of the fit: those of every series, and possibly an unsaturated frame for S0 after them.

    Attributes:
        candidates: The possible schedules, the most likely first.
        signals: (voxel, frame) values.
        scale_groups: (frame,) consecutive labels from 0; frames of one label share S0.
        rad_s_per_ppm: One millionth of the angular Larmor frequency.
    """

    candidates: tuple[Candidate, ...]
    signals: FloatArray
    scale_groups: IntArray
    rad_s_per_ppm: float


def build_protocol(
    frames: ExamFrames,
    *,
    sequences: Sequence[Schedule],
    repetition_time_s: float | None,
    flip_angle_degrees: float | None,
) -> Protocol:
    """Describe the exam's frames. The arguments are those of `quantify_exchange`, and override the headers."""
    all_series = frames.exam.series
    field_t = all_series[0].saturation.field_t
    if not field_t:
        remedy = "Give it with --field-strength, or as MagneticFieldStrength in the sidecar"
        raise InputError("the field strength is unknown", remedy)
    _check_sequences(sequences, len(all_series))
    rad_s_per_ppm = RAD_S_PER_UT * field_t
    schedules = []
    for index, series in enumerate(all_series):
        with attach_error_source(series.source):
            if sequences:
                schedule = _match_sequence(sequences[index], series, rad_s_per_ppm)
            else:
                schedule = _convert_header(series, rad_s_per_ppm)
            schedules.append(_add_readouts(schedule, series, repetition_time_s, flip_angle_degrees))
    signals, scale_groups = _group_by_scale(frames, any(schedule.has_history for schedule in schedules))
    s0_count = len(scale_groups) - frames.signals.shape[1]
    schedules.append(Schedule.create_continuous(np.zeros(s0_count), 0, float(schedules[0].pulse_s.max())))
    candidates = _list_candidates(concatenate_schedules(schedules), frames.signals.shape[1])
    return Protocol(candidates, signals, scale_groups, rad_s_per_ppm)


def _check_sequences(sequences: Sequence[Schedule], series_count: int) -> None:
    if sequences and len(sequences) != series_count:
        cause = f"{len(sequences)} sequence(s) are given for {series_count} CEST scan(s)"
        raise InputError(cause, "Give one per scan, in the scans' order", "--sequence")
    for sequence in sequences[1:]:
        first, other = sequences[0].envelope, sequence.envelope
        if first.shape != other.shape or not np.allclose(first, other, atol=_ENVELOPE_TOLERANCE):
            raise InputError("the sequences' pulses differ in shape", "Fit scans of one pulse shape", "--sequence")


def _match_sequence(sequence: Schedule, series: Series, rad_s_per_ppm: float) -> Schedule:
    if sequence.frame_count != series.frame_count:
        cause = f"it has {series.frame_count} frames, but its sequence has {sequence.frame_count} readouts"
        raise InputError(cause, "Give the sequence that acquired it, and keep its reference frames")
    offsets_ppm = sequence.offsets_rad_s / rad_s_per_ppm
    differs = ~np.isclose(offsets_ppm, series.saturation.offsets_ppm, **_SEQUENCE_OFFSET_TOLERANCE)  # type: ignore[call-overload]
    for frame in np.flatnonzero(differs & (sequence.nutation_rad_s > 0))[:1]:
        raise InputError(
            f"frame {frame + 1} is at {series.saturation.offsets_ppm[frame]:.4g} ppm, but at "
            f"{offsets_ppm[frame]:.4g} ppm in its sequence",
            "Give the sequence that acquired it, and check the field strength",
        )
    return sequence


def _convert_header(series: Series, rad_s_per_ppm: float) -> Schedule:
    """Return block pulses of the header's amplitude. The phase between pulses is unknown, so the gaps spoil."""
    saturation = series.saturation
    times_s = saturation.get_frame_times_s()
    if np.isnan(times_s).any() or np.isnan(saturation.b1_ut).any():
        raise InputError(
            f"its saturation {'time' if np.isnan(times_s).any() else 'power'} is unknown",
            "Add SaturationB1uT and SaturationTimeS to its sidecar, or give its Pulseq file with --sequence",
        )
    offsets_rad_s = np.nan_to_num(saturation.offsets_ppm) * rad_s_per_ppm
    schedule = Schedule.create_continuous(offsets_rad_s, saturation.b1_ut * RAD_S_PER_UT, times_s)
    duty_cycle = saturation.duty_cycle or 1
    if duty_cycle >= _MIN_CONTINUOUS_DUTY_CYCLE:
        return schedule
    pulse_count = saturation.pulse_count or 1
    if pulse_count < 2:
        cause = f"its duty cycle is {duty_cycle:.2f}, but the number of pulses is unknown"
        raise InputError(cause, "Add PulseCount to its sidecar, or give its Pulseq file with --sequence")
    return replace(
        schedule,
        pulse_s=schedule.pulse_s * duty_cycle / pulse_count,
        gap_s=schedule.pulse_s * (1 - duty_cycle) / (pulse_count - 1),
        pulse_counts=schedule.pulse_counts * pulse_count,
    )


def _add_readouts(
    schedule: Schedule, series: Series, repetition_time_s: float | None, flip_angle_degrees: float | None
) -> Schedule:
    """Set the delays and the readouts. An unknown flip angle leaves NaN in `residual_fractions`."""
    recovery_s = schedule.recovery_s
    residual_fractions = schedule.residual_fractions if schedule.has_history else np.nan * recovery_s
    if flip_angle_degrees := flip_angle_degrees or series.saturation.flip_angle_degrees:
        residual_fractions = np.full(schedule.frame_count, np.cos(np.radians(flip_angle_degrees)))
    times_s = repetition_time_s or series.saturation.repetition_times_s
    if times_s is not None and not schedule.has_history:
        delays_s = times_s - schedule.saturation_s  # a frame's repetition time lasts until the next frame's saturation
        if repetition_time_s and delays_s.min() < 0:
            cause = f"{repetition_time_s:g} s is less than the saturation time, {schedule.saturation_s.max():g} s"
            raise InputError(cause, "Give the time from one saturation to the next", "--repetition-time")
        delays_s[(schedule.nutation_rad_s == 0) & (delays_s < 0)] = 0
        if (delays_s >= 0).all():  # otherwise the header's value is unknown, or that of a gradient-echo readout
            recovery_s = np.append(delays_s[0], delays_s[:-1])
    return replace(schedule, recovery_s=recovery_s, residual_fractions=residual_fractions)


def _list_candidates(schedule: Schedule, acquired_count: int) -> tuple[Candidate, ...]:
    is_acquired = np.arange(schedule.frame_count) < acquired_count
    is_flip_unknown = np.isnan(schedule.residual_fractions)
    default_residual = np.cos(np.radians(_DEFAULT_FLIP_ANGLE_DEGREES))
    schedule = replace(schedule, residual_fractions=np.nan_to_num(schedule.residual_fractions, nan=default_residual))
    is_delay_unknown = is_acquired & (schedule.recovery_s >= FULL_RECOVERY_S)

    def set_recovery(frames: np.ndarray, recovery_s: float) -> Schedule:
        return replace(schedule, recovery_s=np.where(frames, recovery_s, schedule.recovery_s))

    assumptions: tuple[Diagnostic, ...] = ()
    if is_delay_unknown.any():
        message = "The repetition time is unknown, so full recovery between frames is assumed. Give --repetition-time."
        assumptions = (Diagnostic("recovery-assumed", "warning", message),)
    if not schedule.has_history:
        # A reference frame may follow a longer delay, or the same one.
        trials = [~schedule.is_first & (schedule.nutation_rad_s > 0), is_acquired]
        return Candidate(schedule, assumptions), *(
            Candidate(set_recovery(frames, _TRIAL_RECOVERY_S), is_trial=True) for frames in trials
        )

    alternatives = []
    if is_flip_unknown.any():
        message = "The flip angle is unknown. The signals show full recovery between frames, which is assumed."
        diagnostic = Diagnostic("recovery-assumed", "warning", message)
        alternatives.append(Candidate(set_recovery(is_flip_unknown, FULL_RECOVERY_S), (diagnostic,)))
        message = (
            f"The flip angle is unknown, so {_DEFAULT_FLIP_ANGLE_DEGREES:g} degrees is assumed. Give --flip-angle."
        )
        assumptions += (Diagnostic("flip-angle-assumed", "warning", message),)
    message = "The signals show that each scan's first frame follows a readout, as after dummy scans."
    after_readout = Candidate(schedule, (*assumptions, Diagnostic("steady-state-start", "info", message)))
    return Candidate(set_recovery(schedule.is_first, FULL_RECOVERY_S), assumptions), after_readout, *alternatives


def _group_by_scale(frames: ExamFrames, has_history: bool) -> tuple[FloatArray, IntArray]:
    """Return the signals and their scale groups, with a frame appended for each S0 that is not among the frames.

    A series with a reference frame has its own S0, and the others share one per receiver gain. With incomplete
    recovery, a separate S0 is unused, because its own recovery is unknown.
    """
    exam = frames.exam
    is_normalized = exam.series[0].saturation.normalized
    keys = [
        ("series", index) if is_normalized or series.saturation.is_reference.any() else ("gain", series.gain)
        for index, series in enumerate(exam.series)
    ]
    distinct_keys = list(dict.fromkeys(keys))
    groups = np.array([distinct_keys.index(key) for key in keys])[frames.series_indices]
    signals = frames.signals
    if is_normalized and not has_history:
        s0_groups = np.arange(len(distinct_keys))
        return np.column_stack([signals, np.ones((len(signals), len(s0_groups)))]), np.append(groups, s0_groups)
    if exam.s0 and frames.s0_signals is not None and not has_history and ("gain", exam.s0.gain) in distinct_keys:
        signals = np.column_stack([signals, frames.s0_signals])
        groups = np.append(groups, distinct_keys.index(("gain", exam.s0.gain)))
    if len({series.gain for series in exam.series}) > 1:  # equalises the noise, which the gain scales too
        levels = np.median(signals, axis=0)
        signals = signals / np.array([np.nanmax(levels[groups == group]) for group in groups])
    return signals, groups
