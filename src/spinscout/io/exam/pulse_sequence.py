"""The saturation schedule of a Pulseq file, in the convention of Pulseq-CEST: one ADC event stands for each readout."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from spinscout.core.image import FloatArray
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.pulseq import load_pulseq
from spinscout.physics.schedule import Schedule, concatenate_schedules

# A shaped pulse is divided into constant segments. Their rate must exceed the offsets, or its sidebands reach water.
_SEGMENT_COUNT_RANGE = (48, 400)
_SEGMENTS_PER_CYCLE = 1.5  # at the largest offset that is not a reference
_MAX_SPECTRUM_OFFSET_HZ = 6000.0  # 47 ppm at 3 T
_RF_FIELD_COUNT = 10  # numbers per RF event in Pulseq 1.5; converted files append a letter
_SHAPE_TOLERANCE = 2e-3  # of the peak amplitude
_TIME_TOLERANCE_S = 1e-4
_PHASE_TOLERANCE_RAD = 0.02  # files round the phase and the frequency to six digits
_MAX_EXCITATION_S = 0.005  # a single shorter pulse at the carrier, after the saturation, is the readout's
_MAX_CONTINUOUS_GAP_S = 2e-5
_REMEDY = "Give a sequence with one train of equal, amplitude-modulated pulses before each ADC event"


@dataclass(frozen=True)
class _Pulse:
    start_s: float
    duration_s: float
    offset_hz: float
    phase_rad: float
    amplitude_hz: float
    shape: FloatArray  # signed, equally spaced factors of the amplitude
    follows_spoiler: bool


@dataclass
class _Frame:
    start_s: float
    readout_s: float = 0.0
    pulses: list[_Pulse] = field(default_factory=list)


def read_pulse_sequence(path: str | Path) -> Schedule:
    """Read the pulse shape, the amplitudes and the timing of each frame from a Pulseq file, for `quantify_exchange`.

    Args:
        path: A .seq file with one ADC event per frame.

    Raises:
        InputError: The file is unreadable, or a frame's saturation is not a regular train of equal pulses.

    Examples:
        >>> import pypulseq
        >>> import spinscout as ss
        >>> sequence = pypulseq.Sequence()
        >>> _ = sequence.add_block(pypulseq.make_block_pulse(50, duration=0.1, freq_offset=450))
        >>> _ = sequence.add_block(pypulseq.make_adc(1, duration=0.001))
        >>> _ = sequence.write("cest.seq")
        >>> ss.read_pulse_sequence("cest.seq").frame_count
        1
    """
    with convert_read_errors(path, "a Pulseq sequence"):
        return convert_sequence(load_pulseq(Path(path)))


def convert_sequence(sequence: Any) -> Schedule:
    """Convert a `pypulseq.Sequence`; see `read_pulse_sequence`."""
    frames = _split_frames(sequence)
    residual_fractions = [_remove_excitation(frame) for frame in frames]
    pulses = [frame.pulses[0] for frame in frames if frame.pulses]
    if not pulses:
        raise InputError("it has no saturation pulse before an ADC event", _REMEDY)
    envelope = _compute_envelope(pulses)
    schedules = [_convert_frame(frame, number, len(envelope) == 1) for number, frame in enumerate(frames, 1)]
    return replace(
        concatenate_schedules(schedules),
        envelope=envelope,
        residual_fractions=np.array(residual_fractions[:1] + residual_fractions[:-1]),
        is_first=np.arange(len(frames)) == 0,
    )


def _split_frames(sequence: Any) -> list[_Frame]:
    """Read the event tables, and decompress each shape once: a block of seconds can have a sample per microsecond."""
    frames = [_Frame(0.0)]
    time_s = 0.0
    is_spoiled = False
    shapes: dict[tuple[float, ...], tuple[float, float, FloatArray]] = {}
    for index, (_, rf_id, *gradient_ids, adc_id, _) in sequence.block_events.items():
        if adc_id:
            frames[-1].readout_s = time_s
            frames.append(_Frame(time_s))
        elif rf_id and (event := sequence.rf_library.data[rf_id])[0]:
            amplitude_hz, *shape_ids, _, delay_s, offset_ppm, _, offset_hz, phase_rad = event[:_RF_FIELD_COUNT]
            if offset_ppm:
                raise InputError("it gives a pulse's frequency in ppm", "Write it with the frequencies in Hz")
            if (key := tuple(shape_ids)) not in shapes:
                shapes[key] = _sample_pulse(sequence.get_block(index).rf, abs(amplitude_hz))
            padding_s, duration_s, shape = shapes[key]
            start_s = time_s + delay_s + padding_s
            pulse = _Pulse(start_s, duration_s, offset_hz, phase_rad, abs(amplitude_hz), shape, is_spoiled)
            frames[-1].pulses.append(pulse)
            is_spoiled = False
        elif any(gradient_ids):
            is_spoiled = True
        time_s += sequence.block_durations[index]
    return frames[:-1]


def _sample_pulse(rf: Any, amplitude_hz: float) -> tuple[float, float, FloatArray]:
    """Return the time before a pulse within its shape, its duration, and its signed factors of `amplitude_hz`.

    A block has a single factor. Before version 1.4, its shape is padded with zeros.
    """
    peak = rf.signal[np.abs(rf.signal).argmax()]
    signal = rf.signal * abs(peak) / peak / amplitude_hz
    tolerance = _SHAPE_TOLERANCE * abs(peak) / amplitude_hz
    if np.abs(signal.imag).max() > tolerance:
        raise InputError("it has a phase-modulated pulse", _REMEDY)
    first, last = np.flatnonzero(signal)[[0, -1]]
    if np.ptp(signal.real[first : last + 1]) <= tolerance:
        sample_s = rf.shape_dur / len(signal)
        return first * sample_s, (last + 1 - first) * sample_s, np.array([signal.real.max()])
    sample_count = 16 * _SEGMENT_COUNT_RANGE[1]
    times_s = (np.arange(sample_count) + 0.5) * rf.shape_dur / sample_count
    return 0.0, rf.shape_dur, np.interp(times_s, rf.t, signal.real)


def _remove_excitation(frame: _Frame) -> float:
    """Drop the readout's excitation pulse, and return the cosine of its flip angle; NaN if the file has none."""
    if not frame.pulses:
        return np.nan
    pulse = frame.pulses[-1]
    is_like_first = len(frame.pulses) > 1 and abs(frame.pulses[0].duration_s - pulse.duration_s) < _TIME_TOLERANCE_S
    if pulse.offset_hz or pulse.duration_s >= _MAX_EXCITATION_S or is_like_first:
        return np.nan
    frame.readout_s = frame.pulses.pop().start_s
    return float(np.cos(2 * np.pi * pulse.amplitude_hz * pulse.shape.mean() * pulse.duration_s))


def _compute_envelope(pulses: list[_Pulse]) -> FloatArray:
    """Return the segments of the shape that all pulses share."""
    shape = pulses[0].shape / pulses[0].shape.max()
    if not all(_is_same_shape(pulse.shape / pulse.shape.max(), shape) for pulse in pulses):
        raise InputError("its frames differ in the shape of their pulses", _REMEDY)
    if len(shape) == 1:
        return shape
    offsets_hz = np.abs([pulse.offset_hz for pulse in pulses])
    cycles = max(pulse.duration_s for pulse in pulses) * offsets_hz[offsets_hz < _MAX_SPECTRUM_OFFSET_HZ].max(initial=0)
    segment_count = int(np.clip(_SEGMENTS_PER_CYCLE * cycles, *_SEGMENT_COUNT_RANGE))
    areas = np.interp(np.linspace(0, 1, segment_count + 1), np.linspace(0, 1, len(shape) + 1), np.r_[0, shape.cumsum()])
    means = np.diff(areas) * segment_count / len(shape)
    # Averaging and holding both attenuate the pulse's spectrum; the second difference restores it.
    return np.asarray(means - np.diff(np.pad(means, 1, "edge"), 2) / 12)


def _is_same_shape(first: FloatArray, second: FloatArray) -> bool:
    return first.shape == second.shape and bool(np.abs(first - second).max() <= _SHAPE_TOLERANCE * first.max())


def _convert_frame(frame: _Frame, number: int, is_block: bool) -> Schedule:
    if not frame.pulses:
        schedule = Schedule.create_continuous(np.zeros(1), 0, 0)
        return replace(schedule, recovery_s=np.array([frame.readout_s - frame.start_s]))
    first, *others = frame.pulses
    gaps_s = np.diff([pulse.start_s for pulse in frame.pulses]) - first.duration_s
    # The RF phase advances at the offset during a pulse, which a sequence adds to the next pulse's phase.
    phase_steps = np.exp(
        1j * (np.diff([pulse.phase_rad for pulse in frame.pulses]) - 2 * np.pi * first.offset_hz * first.duration_s)
    )
    is_regular = all(
        pulse.offset_hz == first.offset_hz
        and abs(pulse.duration_s - first.duration_s) < _TIME_TOLERANCE_S
        and pulse.amplitude_hz == first.amplitude_hz
        and _is_same_shape(pulse.shape, first.shape)
        for pulse in others
    )
    if not is_regular or (others and np.ptp(gaps_s) > _TIME_TOLERANCE_S):
        raise InputError(f"the pulses of frame {number} differ in their offset, shape or spacing", _REMEDY)
    gap_s = 0.0
    phase_step_rad = np.nan  # irregular phases, as in RF spoiling, act like a spoiler
    if others:
        gap_s = float(gaps_s.mean())
        if not others[0].follows_spoiler and np.abs(phase_steps - phase_steps[0]).max() < _PHASE_TOLERANCE_RAD:
            phase_step_rad = float(np.angle(phase_steps.mean()))
    train_s = frame.pulses[-1].start_s + first.duration_s - first.start_s
    schedule = replace(
        Schedule.create_continuous(
            np.array([2 * np.pi * first.offset_hz]), 2 * np.pi * first.amplitude_hz * float(first.shape.max()), train_s
        ),
        recovery_s=np.array([first.start_s - frame.start_s]),
        readout_delay_s=np.array([frame.readout_s - first.start_s - train_s]),
    )
    if is_block and gap_s <= _MAX_CONTINUOUS_GAP_S and abs(phase_step_rad) < _PHASE_TOLERANCE_RAD:
        return schedule
    return replace(
        schedule,
        pulse_s=np.array([first.duration_s]),
        pulse_counts=np.array([len(frame.pulses)]),
        gap_s=np.array([gap_s]),
        phase_step_rad=np.array([phase_step_rad]),
    )
