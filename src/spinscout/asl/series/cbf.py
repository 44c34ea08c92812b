"""The single-PLD consensus formula for CBF (Alsop et al. 2015)."""

from typing import NamedTuple

import numpy as np

from spinscout.asl.series.acquisition import Acquisition
from spinscout.core.image import BoolArray, FloatArray, IntArray


class RelaxationTimes(NamedTuple):
    """The assumed T1 of arterial blood and of grey matter."""

    blood_t1_s: float
    tissue_t1_s: float


PARTITION_ML_PER_G = 0.9  # the blood-brain partition coefficient
CBF_UNIT_FACTOR = 6000  # from ml/g/s to ml/100 g/min
_DEFAULT_EFFICIENCIES = {"PCASL": 0.85, "CASL": 0.68, "PASL": 0.98}
_RELAXATION_TIMES_BY_FIELD_T = {
    1.5: RelaxationTimes(1.35, 1.2),
    3.0: RelaxationTimes(1.65, 1.3),
    4.7: RelaxationTimes(1.85, 1.6),
    7.0: RelaxationTimes(2.1, 1.9),
    9.4: RelaxationTimes(2.4, 2.0),
    11.7: RelaxationTimes(2.8, 2.1),
}
_EFFICIENCY_PER_SUPPRESSION_PULSE = 0.95  # each inversion pulse loses about 5% of the label (Alsop et al. 2015)
_DEFAULT_SUPPRESSION_PULSE_COUNT = 4  # as in the 3D product sequences of GE, Philips and Siemens
_FIELD_TOLERANCE = 0.1  # relative; Siemens' nominal 3 T is 2.89 T
_MIN_FULLY_RELAXED_TR_S = 5.0  # the consensus paper corrects M0 only below this TR
_MIN_LATE_PLD_S = 1.5  # the bolus has normally arrived by this time
_PLD_TOLERANCE_S = 1e-3


def get_relaxation_times(acquisition: Acquisition) -> RelaxationTimes | None:
    """Return the times at the acquisition's field strength, or None if it has none in the table."""
    field_t = acquisition.field_strength_t or 0
    for nominal_t, times in _RELAXATION_TIMES_BY_FIELD_T.items():
        if abs(field_t / nominal_t - 1) < _FIELD_TOLERANCE:
            return times
    return None


def select_late_plds(acquisition: Acquisition, volume_indices: IntArray) -> BoolArray:
    """Select the PLDs at which the bolus has arrived, as the formula assumes; if there is none, the longest.

    Of several PLDs whose values are unknown, the later half is selected.
    """
    if acquisition.phase_indices is not None:
        phase_indices = acquisition.phase_indices[volume_indices]
        return np.asarray(phase_indices >= phase_indices.max() / 2)
    plds_s = np.nan_to_num(acquisition.plds_s[volume_indices])
    return np.asarray(plds_s >= min(_MIN_LATE_PLD_S, float(plds_s.max())) - _PLD_TOLERANCE_S)


def compute_suppression_efficiency(acquisition: Acquisition) -> float:
    """Return the fraction of the label that background suppression retains; 1 if the sidecar gives the efficiency."""
    if acquisition.labelling_efficiency or not acquisition.is_background_suppressed:
        return 1.0
    return _EFFICIENCY_PER_SUPPRESSION_PULSE ** (
        acquisition.suppression_pulse_count or _DEFAULT_SUPPRESSION_PULSE_COUNT
    )


def compute_efficiency(acquisition: Acquisition) -> float:
    """Return the labelling efficiency, including the loss to background suppression."""
    efficiency = acquisition.labelling_efficiency or _DEFAULT_EFFICIENCIES[acquisition.labelling_type]
    return efficiency * compute_suppression_efficiency(acquisition)


def describe_default_efficiency(acquisition: Acquisition) -> str:
    """Return a sentence that states the efficiency which is assumed if the sidecar gives none."""
    text = f"LabelingEfficiency is not specified, so {compute_efficiency(acquisition):.2f} is assumed"
    if not acquisition.is_background_suppressed:
        return f"{text}, without background suppression."
    count = acquisition.suppression_pulse_count or f"an assumed {_DEFAULT_SUPPRESSION_PULSE_COUNT}"
    return (
        f"{text}: {_DEFAULT_EFFICIENCIES[acquisition.labelling_type]} for {acquisition.labelling_type}, times "
        f"{_EFFICIENCY_PER_SUPPRESSION_PULSE} for each of {count} background suppression pulses."
    )


def list_unmet_requirements(acquisition: Acquisition, volume_indices: IntArray) -> list[str]:
    """Return one clause for each reason why the formula cannot be applied to these volumes."""
    duration_key = "BolusCutOffDelayTime" if acquisition.labelling_type == "PASL" else "LabelingDuration"
    is_multi_pld = len(set(acquisition.plds_s[acquisition.plds_s > 0])) > 1
    is_met = {
        "ArterialSpinLabelingType is not PCASL, CASL or PASL": acquisition.labelling_type in _DEFAULT_EFFICIENCIES,
        "PostLabelingDelay is missing": np.isfinite(acquisition.plds_s[volume_indices]).all(),
        f"{duration_key} is missing": (acquisition.labelling_durations_s[volume_indices] > 0).all(),
        "MagneticFieldStrength is not 1.5, 3, 4.7, 7, 9.4 or 11.7 T": get_relaxation_times(acquisition) is not None,
        "the readout is multi-PLD Look-Locker": not (acquisition.is_look_locker and is_multi_pld),
    }
    return [cause for cause in is_met if not is_met[cause]]


def compute_m0_recovery(acquisition: Acquisition, repetition_time_s: float) -> float:
    """Return the fraction of M0 that recovers within `repetition_time_s`; 1 if TR or tissue T1 is unknown."""
    times = get_relaxation_times(acquisition)
    if times and 0 < repetition_time_s < _MIN_FULLY_RELAXED_TR_S:
        return float(1 - np.exp(-repetition_time_s / times.tissue_t1_s))
    return 1.0


def compute_signal_per_cbf(acquisition: Acquisition, volume_indices: IntArray) -> FloatArray:
    """Compute the mean (control - label) / M0 of the given volumes at a CBF of 1 ml/100 g/min.

    Args:
        acquisition: Parameters for which `list_unmet_requirements` is empty.
        volume_indices: The volumes that are averaged.

    Returns:
        An array that is broadcastable to (x, y, slice).
    """
    times = get_relaxation_times(acquisition)
    assert times
    blood_t1_s = times.blood_t1_s
    plds_s = acquisition.plds_s[volume_indices]
    durations_s = acquisition.labelling_durations_s[volume_indices]
    if acquisition.labelling_type == "PASL":
        bolus_s = np.minimum(durations_s, plds_s)
    else:
        bolus_s = blood_t1_s * (1 - np.exp(-durations_s / blood_t1_s))
    efficiency = compute_efficiency(acquisition)
    signal = 2 * efficiency * np.mean(bolus_s * np.exp(-plds_s / blood_t1_s)) / (CBF_UNIT_FACTOR * PARTITION_ML_PER_G)
    slice_times_s = 0.0 if acquisition.slice_times_s is None else acquisition.slice_times_s
    return np.asarray(signal * np.exp(-slice_times_s / blood_t1_s))
