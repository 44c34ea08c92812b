"""An ASL scan's parameters, from BIDS or dcm2niix sidecars. An implausible value is treated as missing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spinscout.asl.series.acquisition import Acquisition, VolumeType, VolumeTypes
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import FloatArray
from spinscout.io.images.sidecar import normalise_key, parse_number_list, read_sidecar

Fields = dict[str, Any]  # JSON values by normalised key

_PLD_KEYS = ("PostLabelingDelay", "PostLabelDelay", "InitialPostLabelDelay")
_MIN_SHOT_TR_S = 1.0  # a shorter RepetitionTimeExcitation is that of the readout's pulses, not of a labelling cycle
_MAX_SHOT_TR_S = 12.0  # a longer TR of a 3D readout spans several shots
# GE's 3D product sequence and the LOFT 3D sequence let M0 recover for this time, whatever the TR.
_FIXED_M0_RECOVERY_S = 2.0
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_MAX_FIELD_STRENGTH_T = 30
# No time in an ASL sequence is between these values in either unit, so a value identifies its unit.
_MAX_TIME_S = 30.0
_MIN_TIME_MS = 100.0
_MAX_ECHO_TIME_S = 1.0  # a larger EchoTime is in ms


def merge_sidecars(paths: Sequence[Path]) -> Fields:
    """Read the sidecars, with later files overriding earlier ones, and drop empty values."""
    fields = {key: value for path in paths for key, value in read_sidecar(path).items()}
    return {key: value for key, value in fields.items() if str(value).strip().lower() not in ("n/a", "none", "")}


def get_text(fields: Fields, *keys: str) -> str:
    """Return the value of the first key that is present, or an empty string."""
    return next((str(fields[key]).strip() for key in map(normalise_key, keys) if key in fields), "")


def parse_acquisition(
    fields: Fields, shape: tuple[int, ...], volume_types: VolumeTypes | None
) -> tuple[Acquisition, list[Diagnostic]]:
    """Parse the parameters of a series of `shape` (x, y, slice, volume), and report converted or ignored values."""
    parser = _TimeParser(fields, shape[3])
    labelling_type = get_text(fields, "ArterialSpinLabelingType", "LabelingType").upper()
    is_m0_scan = set(volume_types or ()) == {VolumeType.M0}
    pld_keys: Sequence[str] = (*_PLD_KEYS, "InversionTime") if labelling_type == "PASL" else _PLD_KEYS
    if is_m0_scan:
        pld_keys = ("InversionTime", "SaturationTime", *_PLD_KEYS)
    if labelling_type == "PASL":
        durations_s = np.full(shape[3], np.nan)
        key, cut_off_times_s = parser.parse_seconds(["BolusCutOffDelayTime", "BolusDuration"])
        if cut_off_times_s is not None and _parse_boolean(fields, "BolusCutOffFlag") is not False:
            durations_s[:] = cut_off_times_s[0]
            parser.sources["labelling_durations_s"] = key
    else:
        durations_s = parser.parse_volume_times("labelling_durations_s", ["LabelingDuration", "TagDuration"])
    pulse_count = _parse_positive_number(fields, "BackgroundSuppressionNumberPulses")
    excitation_keys = ("NumberOfExcitations", "NumberOfAverages", "TotalAcquiredPairs")
    acquisition = Acquisition(
        volume_types=volume_types,
        plds_s=parser.parse_volume_times("plds_s", pld_keys),
        labelling_durations_s=durations_s,
        echo_times_s=parser.parse_echo_times(),
        repetition_times_s=parser.parse_repetition_times(),
        sources=parser.sources,
        unassigned_times_s=parser.unassigned_times_s,
        labelling_type=labelling_type,
        readout=get_text(fields, "MRAcquisitionType").upper(),
        manufacturer=get_text(fields, "Manufacturer"),
        sequence_name=get_text(fields, "PulseSequenceDetails").lower(),
        field_strength_t=_parse_positive_number(fields, "MagneticFieldStrength", maximum=_MAX_FIELD_STRENGTH_T),
        labelling_efficiency=_parse_positive_number(fields, "LabelingEfficiency", maximum=1),
        is_background_suppressed=_parse_boolean(fields, "BackgroundSuppression"),
        suppression_pulse_count=round(pulse_count) if pulse_count else None,
        is_look_locker=bool(_parse_boolean(fields, "LookLocker")),
        excitation_count=next(filter(None, (_parse_positive_number(fields, key) for key in excitation_keys)), None),
        blood_m0=_parse_positive_number(fields, "M0Estimate"),
        slice_times_s=None if is_m0_scan else parser.parse_slice_times(shape[:3]),
    )
    return _apply_sequence_conventions(acquisition, is_m0_scan=is_m0_scan), parser.diagnostics


def _apply_sequence_conventions(acquisition: Acquisition, *, is_m0_scan: bool) -> Acquisition:
    """Set M0's recovery time for the sequences that fix it, unless the sidecar gives a TR that is specific to M0."""
    is_ge_3d = acquisition.vendor == "GE" and acquisition.readout == "3D"
    is_loft_3d = "tgse_pcasl_ve11c" in acquisition.sequence_name and not is_m0_scan
    has_own_sidecar = is_m0_scan and acquisition.sources.get("repetition_times_s") == "RepetitionTimePreparation"
    has_own_value = np.ptp(np.nan_to_num(acquisition.repetition_times_s)) > 0
    if (is_ge_3d or is_loft_3d) and not (has_own_sidecar or has_own_value):
        return acquisition.with_values("the sequence's default", m0_recovery_time_s=_FIXED_M0_RECOVERY_S)
    return acquisition


def _parse_boolean(fields: Fields, key: str) -> bool | None:
    return _BOOLEANS.get(get_text(fields, key).lower())


def _parse_positive_number(fields: Fields, key: str, *, maximum: float = np.inf) -> float | None:
    values = parse_number_list(fields, key)
    return float(values.mean()) if values is not None and len(values) and 0 < values.mean() <= maximum else None


class _TimeParser:
    """Parses the times of one sidecar and collects their sources and the diagnostics."""

    def __init__(self, fields: Fields, volume_count: int) -> None:
        self._fields = fields
        self._volume_count = volume_count
        self.sources: dict[str, str] = {}
        self.unassigned_times_s: dict[str, FloatArray] = {}
        self.diagnostics: list[Diagnostic] = []

    def parse_seconds(self, keys: Sequence[str]) -> tuple[str, FloatArray | None]:
        """Return the first key whose times are plausible, and its values."""
        for key in keys:
            values = parse_number_list(self._fields, key)
            if values is None or not np.nan_to_num(values).any():
                continue
            maximum = np.nanmax(values)
            is_nonnegative = not (values < 0).any()
            if is_nonnegative and maximum <= _MAX_TIME_S:
                return key, values
            if is_nonnegative and _MIN_TIME_MS <= maximum <= 1000 * _MAX_TIME_S:
                message = f"{key} is {maximum:g}, which is plausible only in ms, and was read as ms."
                self.diagnostics.append(Diagnostic("time-in-ms", "info", message))
                return key, values / 1000
            self._report_ignored(f"{key} contains an implausible time, and was ignored.")
        return "", None

    def parse_volume_times(self, attribute: str, keys: Sequence[str]) -> FloatArray:
        """Return the (volume,) times for an `attribute` of `Acquisition`."""
        return self._broadcast_times(attribute, *self.parse_seconds(keys))

    def parse_echo_times(self) -> FloatArray:
        """Return (volume,) TEs."""
        values = parse_number_list(self._fields, "EchoTime")
        if values is not None and (values > _MAX_ECHO_TIME_S).any():
            values = values / 1000
        return self._broadcast_times("echo_times_s", "EchoTime", values)

    def parse_repetition_times(self) -> FloatArray:
        """Return (volume,) TRs of one shot. For a segmented readout, dcm2niix may give the time of a whole volume."""
        key, times_s = self.parse_seconds(["RepetitionTimePreparation", "RepetitionTime"])
        if times_s is not None and len(times_s) == 1 and get_text(self._fields, "MRAcquisitionType").upper() == "3D":
            shot_time_s = _parse_positive_number(self._fields, "RepetitionTimeExcitation") or 0
            volume_time_s = _parse_positive_number(self._fields, "RepetitionTime") or 0
            shot_count = _parse_positive_number(self._fields, "NumberShots")
            if _MIN_SHOT_TR_S <= shot_time_s < volume_time_s and np.isclose(times_s[0], volume_time_s, rtol=0.01):
                key = "RepetitionTimeExcitation"
                times_s = np.array([shot_time_s])
            elif times_s[0] > _MAX_SHOT_TR_S and shot_count:
                key = f"{key} / NumberShots"
                times_s = times_s / shot_count
            elif times_s[0] > _MAX_SHOT_TR_S:
                self._report_ignored(f"{key} is {times_s[0]:g} s, which spans several shots, and was ignored.")
                times_s = None
        return self._broadcast_times("repetition_times_s", key, times_s)

    def _broadcast_times(self, attribute: str, key: str, values: FloatArray | None) -> FloatArray:
        """Return one value per volume. Any other list is left for `interpret_series`, which sees the images."""
        times_s = np.full(self._volume_count, np.nan)
        if values is None or not len(values):
            return times_s
        self.sources[attribute] = key
        if len(values) == self._volume_count:
            times_s[:] = values
        elif len(set(values)) == 1:
            times_s[:] = values[0]
        else:
            self.unassigned_times_s[attribute] = values
        return times_s

    def parse_slice_times(self, grid_shape: tuple[int, ...]) -> FloatArray | None:
        """Return the slice times of a 2D readout, broadcastable to `grid_shape`."""
        _, times_s = self.parse_seconds(["SliceTiming"])
        if times_s is None or get_text(self._fields, "MRAcquisitionType").upper() == "3D":
            return None
        direction = get_text(self._fields, "SliceEncodingDirection").lower() or "k"
        axis = "ijk".find(direction[0])
        if axis < 0 or len(times_s) != grid_shape[axis] or not np.isfinite(times_s).all():
            self._report_ignored("SliceTiming does not match the slices, so CBF was not corrected for slice timing.")
            return None
        return np.moveaxis((times_s[::-1] if direction.endswith("-") else times_s)[:, None, None], 0, axis)

    def _report_ignored(self, message: str) -> None:
        self.diagnostics.append(Diagnostic("time-ignored", "warning", message))
