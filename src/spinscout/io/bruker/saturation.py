"""Selection of the dialect that describes a ParaVision scan, and the saturation that it yields."""

import numpy as np

from spinscout.cest.series import GYROMAGNETIC_MHZ_PER_T, Saturation
from spinscout.core.image import BoolArray, FloatArray
from spinscout.core.results import REFERENCE_OFFSET_PPM
from spinscout.errors import InputError
from spinscout.io.bruker.dialects import DIALECTS, MAG_TRANS_SWITCH, SAT_TRANS_SWITCH, Dialect, Rank, resolve_unit
from spinscout.io.bruker.groups import FrameGroups, count_frames, tile_to_frames
from spinscout.io.bruker.parameters import Parameters

# Two parameters list the same offsets if they differ only by rounding and by the Hz-to-ppm conversion.
_OFFSET_ABSOLUTE_TOLERANCE_PPM = 0.02
_OFFSET_RELATIVE_TOLERANCE = 0.01
_MIN_CHANNEL_FREQUENCY_COUNT = 3  # fewer distinct frequencies on the second channel are not a sweep


def get_module_state(parameters: Parameters) -> str:
    """Return `On` if either saturation module is on, "" if the sequence has neither module, and `Off` otherwise."""
    return max(parameters.get_text(MAG_TRANS_SWITCH), parameters.get_text(SAT_TRANS_SWITCH))


def read_saturation_without_offsets(parameters: Parameters, groups: FrameGroups) -> Saturation:
    """Read B1, the saturation time and the field strength. The offsets are NaN."""
    return _build_saturation(parameters, Dialect("", "ppm"), np.full(count_frames(groups), np.nan), groups)


def read_saturation(
    parameters: Parameters, groups: FrameGroups, *, user_dialect: Dialect | None = None
) -> tuple[Saturation, Dialect] | None:
    """Read each frame's offset and B1.

    Args:
        parameters: The scan's header.
        groups: The scan's frame groups.
        user_dialect: From `--offset-parameter`. It replaces `DIALECTS` if it applies to this scan.

    Returns:
        The saturation and the dialect that provided it, or None for a scan without saturation.

    Raises:
        InputError: The scan is saturated, but its offsets are missing, inconsistent or ambiguous.
    """
    if user_dialect and _is_user_dialect_active(parameters, user_dialect, groups):
        dialects = [user_dialect]
    else:
        dialects = [dialect for dialect in DIALECTS if _is_dialect_active(parameters, dialect, groups)]

    candidates = []
    for dialect, offsets in _select_offset_lists(parameters, dialects, groups).items():
        resolved_dialect = resolve_unit(parameters, dialect)
        saturation = _build_saturation(parameters, resolved_dialect, offsets, groups)
        if resolved_dialect == user_dialect or not _is_unused_default(saturation, resolved_dialect):
            candidates.append((saturation, resolved_dialect))
    if not candidates:
        _check_unsaturated(parameters, dialects, count_frames(groups))
        return None
    _check_offsets_agree(candidates)
    return candidates[0]


def _is_sweep(parameters: Parameters, dialect: Dialect) -> bool:
    return bool(np.ptp(parameters.get_numbers(dialect.parameter)))


def _is_switched_off(parameters: Parameters, dialect: Dialect) -> bool:
    return dialect.switch is not None and parameters.get_text(dialect.switch) == "Off"


def _is_user_dialect_active(parameters: Parameters, dialect: Dialect, groups: FrameGroups) -> bool:
    """The option applies to every scan of a study, so default values in the other scans must not match."""
    values = parameters.get_numbers(dialect.parameter)
    if not len(values):
        return False
    if _is_sweep(parameters, dialect) and tile_to_frames(values, groups) is not None:
        return True
    if get_module_state(parameters) == "On":
        return True
    return dialect.rank < Rank.MODULE and not _is_switched_off(parameters, dialect)


def _is_dialect_active(parameters: Parameters, dialect: Dialect, groups: FrameGroups) -> bool:
    values = parameters.get_numbers(dialect.parameter)
    if not len(values) or _is_switched_off(parameters, dialect):
        return False
    if dialect.rank is Rank.CHANNEL:
        is_sweep = len(np.unique(values)) >= _MIN_CHANNEL_FREQUENCY_COUNT
        is_per_slice = len(values) == parameters.get_number("NSLICES")
        return is_sweep and not is_per_slice and tile_to_frames(values, groups) is not None
    module_state = get_module_state(parameters)
    return len(values) > 1 or module_state == "On" or (dialect.rank < Rank.MODULE and not module_state)


def _select_offset_lists(
    parameters: Parameters, dialects: list[Dialect], groups: FrameGroups
) -> dict[Dialect, FloatArray]:
    """Return the (frame,) offsets of the dialects that match the frame count and share the highest precedence."""

    def get_precedence(dialect: Dialect) -> tuple[bool, Rank, bool]:
        is_all_zero = not parameters.get_numbers(dialect.parameter).any()
        return not _is_sweep(parameters, dialect), dialect.rank, is_all_zero

    # If a sweep does not match the frame count, another sweep may replace it, but a constant offset may not.
    sweeps = [dialect for dialect in dialects if _is_sweep(parameters, dialect)]
    if any(dialect.rank is not Rank.CHANNEL for dialect in sweeps):
        dialects = sweeps
    offset_lists = {
        dialect: offsets
        for dialect in dialects
        if (offsets := _read_frame_offsets(parameters, dialect, groups)) is not None
    }
    best_precedence = min(map(get_precedence, offset_lists), default=None)
    return {dialect: offsets for dialect, offsets in offset_lists.items() if get_precedence(dialect) == best_precedence}


def _is_unused_default(saturation: Saturation, dialect: Dialect) -> bool:
    """A module's constant offset for many frames is a default that the sequence overrode, except in an S0 scan."""
    offsets_ppm = saturation.offsets_ppm
    is_constant = len(offsets_ppm) > 1 and not np.ptp(offsets_ppm)
    is_reference = abs(offsets_ppm[0]) >= REFERENCE_OFFSET_PPM
    return bool(is_constant and not is_reference and (dialect.rank >= Rank.MODULE or not offsets_ppm[0]))


def _read_reference_mask(parameters: Parameters, dialect: Dialect) -> BoolArray | None:
    """Return the entries of one cycle that are PV360's reference scan, or None if that is disabled."""
    if dialect.switch != SAT_TRANS_SWITCH or parameters.get_text("PVM_SatTransRefScan") != "On":
        return None
    return np.asarray(parameters.get_numbers("PVM_SatTransPowerList") == 0)


def _read_frame_offsets(parameters: Parameters, dialect: Dialect, groups: FrameGroups) -> FloatArray | None:
    """Return (frame,) offsets in the stored unit, or None if their count does not match the frames."""
    offsets = parameters.get_numbers(dialect.parameter)
    reference_mask = _read_reference_mask(parameters, dialect)
    if reference_mask is not None:
        if len(offsets) == (~reference_mask).sum():
            padded_offsets = np.zeros(len(reference_mask))
            padded_offsets[~reference_mask] = offsets
            offsets = padded_offsets
        if len(offsets) != len(reference_mask) or not reference_mask.any():
            raise InputError(
                "PVM_SatTransRefScan is on, but PVM_SatTransPowerList does not identify the reference frame",
                "Give every frame's offset with --offsets FILE, with 300 ppm for the reference frame",
            )
    return tile_to_frames(offsets, groups)


def _check_unsaturated(parameters: Parameters, dialects: list[Dialect], frame_count: int) -> None:
    """Raise InputError if the header indicates saturation although no dialect provided offsets."""
    remedy = "Give the offsets with --offsets FILE or --offset-parameter NAME:UNIT"
    for dialect in dialects:
        if _is_sweep(parameters, dialect):
            offset_count = len(parameters.get_numbers(dialect.parameter))
            cause = f"the {offset_count} offsets in {dialect.parameter} do not match its {frame_count} frames"
            raise InputError(f"{cause}, as after an early stop", remedy)
    if get_module_state(parameters) == "On":
        raise InputError("saturation is on, but no known parameter lists its offsets", remedy)


def _check_offsets_agree(candidates: list[tuple[Saturation, Dialect]]) -> None:
    saturation, dialect = candidates[0]
    is_saturated = saturation.b1_ut != 0
    for other_saturation, other_dialect in candidates[1:]:
        if not np.allclose(
            other_saturation.offsets_ppm[is_saturated],
            saturation.offsets_ppm[is_saturated],
            atol=_OFFSET_ABSOLUTE_TOLERANCE_PPM,
            rtol=_OFFSET_RELATIVE_TOLERANCE,
        ):
            raise InputError(
                f"{dialect.parameter} and {other_dialect.parameter} give different offsets",
                "Select the correct parameter with --offset-parameter NAME:UNIT",
            )


def _build_saturation(parameters: Parameters, dialect: Dialect, offsets: FloatArray, groups: FrameGroups) -> Saturation:
    carrier_mhz = parameters.get_number("PVM_FrqWork", "SFO1", "BF1", "VisuAcqImagingFrequency")
    if dialect.unit == "Hz":
        if not carrier_mhz:
            cause = "the carrier frequency (PVM_FrqWork or BF1) is missing"
            raise InputError(cause, "Copy the scan's method and acqp files too")
        offsets = offsets / carrier_mhz
    pulse = dialect.read_pulse(parameters)
    b1_ut = tile_to_frames(pulse.b1_ut, groups)
    if b1_ut is None:
        b1_ut = np.full(len(offsets), np.nan)
    if (reference_mask := _read_reference_mask(parameters, dialect)) is not None:
        b1_ut = np.where(tile_to_frames(reference_mask.astype(float), groups) == 1, 0.0, b1_ut)
    field_t = carrier_mhz and carrier_mhz / GYROMAGNETIC_MHZ_PER_T
    repetition_times_ms = parameters.get_numbers("Fp_TRs")  # a fingerprinting schedule overrides the nominal TR
    if not len(repetition_times_ms):
        repetition_times_ms = parameters.get_numbers("VisuAcqRepetitionTime")
    return Saturation(
        offsets,
        b1_ut,
        pulse.time_s,
        field_t,
        carrier_mhz,
        duty_cycle=pulse.duty_cycle,
        pulse_count=pulse.pulse_count,
        repetition_times_s=tile_to_frames(repetition_times_ms / 1000, groups),
        flip_angle_degrees=parameters.get_number("VisuAcqFlipAngle"),
    )
