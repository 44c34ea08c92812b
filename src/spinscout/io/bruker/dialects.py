"""The parameters in which each CEST sequence stores its offsets, B1 and saturation time.

To support another sequence, add a row to `DIALECTS`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from spinscout.cest.series import GYROMAGNETIC_MHZ_PER_T
from spinscout.core.image import FloatArray
from spinscout.errors import InputError
from spinscout.io.bruker.parameters import Parameters
from spinscout.io.offset_units import CANONICAL_UNITS

MAG_TRANS_SWITCH = "PVM_MagTransOnOff"
SAT_TRANS_SWITCH = "PVM_SatTransOnOff"
_MIN_DELAY_FRACTION = 0.001  # ParaVision plays continuous saturation as pulses with 10 us between them


@dataclass(frozen=True)
class SaturationPulse:
    """The amplitude and duration of the saturation.

    Attributes:
        b1_ut: One value, or one per frame; empty if unknown.
        time_s: The duration of the whole pulse train, including its delays; None if unknown.
        duty_cycle: The fraction of `time_s` during which a pulse is on.
        pulse_count: The number of pulses in the train.
    """

    b1_ut: FloatArray = field(default_factory=lambda: np.empty(0))
    time_s: float | None = None
    duty_cycle: float | None = None
    pulse_count: int | None = None


def _read_pulse_train(
    parameters: Parameters, *, switch: str, b1: str, pulse: str, count: str, delay: str
) -> SaturationPulse:
    """Read a saturation module. The keyword arguments are parameter names."""
    if parameters.get_text(switch) == "Off":  # the module's values are then unused defaults
        return SaturationPulse()
    duration_ms = parameters.get_number(pulse)
    if not duration_ms:
        return SaturationPulse(parameters.get_numbers(b1))
    pulse_count = int(parameters.get_number(count) or 1)
    pulse_time_ms = duration_ms * pulse_count
    delay_time_ms = (parameters.get_number(delay) or 0) * (pulse_count - 1)
    if delay_time_ms < _MIN_DELAY_FRACTION * pulse_time_ms:
        return SaturationPulse(parameters.get_numbers(b1), pulse_time_ms / 1000)
    time_ms = pulse_time_ms + delay_time_ms
    return SaturationPulse(parameters.get_numbers(b1), time_ms / 1000, pulse_time_ms / time_ms, pulse_count)


def _read_mag_trans_pulse(parameters: Parameters) -> SaturationPulse:
    return _read_pulse_train(
        parameters,
        switch=MAG_TRANS_SWITCH,
        b1="PVM_MagTransPower",
        pulse="PVM_MagTransPulse1",
        count="PVM_MagTransPulsNumb",
        delay="PVM_MagTransInterDelay",
    )


def _read_sat_trans_pulse(parameters: Parameters) -> SaturationPulse:
    return _read_pulse_train(
        parameters,
        switch=SAT_TRANS_SWITCH,
        b1="PVM_SatTransPulseAmpl_uT",
        pulse="PVM_SatTransPulse",
        count="PVM_SatTransNPulses",
        delay="PVM_SatTransInterPulseDelay",
    )


def _read_module_pulse(parameters: Parameters) -> SaturationPulse:
    if parameters.get_text(SAT_TRANS_SWITCH) == "On":
        return _read_sat_trans_pulse(parameters)
    return _read_mag_trans_pulse(parameters)


def _read_presat_pulse(parameters: Parameters) -> SaturationPulse:
    fields = parameters.get_numbers("PresatPulse")  # duration in ms, bandwidth, flip angle in degrees, ...
    if len(fields) < 3 or fields[0] <= 0:
        return SaturationPulse()
    duration_s = fields[0] / 1000
    b1_ut = fields[2] / 360 / duration_s / GYROMAGNETIC_MHZ_PER_T
    pulse_count = parameters.get_number("CestPulses") or 1
    return SaturationPulse(np.array([b1_ut]), float(duration_s * pulse_count))


def _read_fingerprinting_pulse(parameters: Parameters) -> SaturationPulse:
    b1_ut = parameters.get_numbers("Fp_SatPows")
    if not len(b1_ut):
        return _read_mag_trans_pulse(parameters)
    durations_ms = np.unique(parameters.get_numbers("Fp_SatDur"))
    return SaturationPulse(b1_ut, float(durations_ms[0]) / 1000 if len(durations_ms) == 1 else None)


class Rank(IntEnum):
    """The precedence of offset parameters that all match the frame count. The lowest value is used."""

    SEQUENCE = 0  # defined only by a CEST sequence
    DERIVED = 1  # defined by a CEST sequence, possibly in addition to a more reliable parameter
    MODULE = 2  # defined by every sequence, often with an unused default
    CHANNEL = 3  # the frequencies of the second channel, which has other uses too


@dataclass(frozen=True)
class Dialect:
    """One sequence's convention for storing its saturation.

    Attributes:
        parameter: The name of the parameter that lists the offsets.
        unit: `Hz`, `ppm`, the name of the parameter that states the unit, or None if existing readers disagree.
        read_pulse: Reads B1 and the saturation time.
        switch: The name of a parameter that must not be `Off`.
        rank: The precedence over other dialects.
    """

    parameter: str
    unit: str | None
    read_pulse: Callable[[Parameters], SaturationPulse] = _read_module_pulse
    switch: str | None = None
    rank: Rank = Rank.SEQUENCE


DIALECTS = (
    Dialect("MT_Offsets_NoM0", "Hz", switch=MAG_TRANS_SWITCH),
    Dialect("CestArray", "Hz", _read_presat_pulse),
    Dialect("SatFreqList", "Hz"),
    Dialect("SatFrqList", "Hz"),
    Dialect("CESTSatFrq", "Hz"),
    Dialect("Cest_Offsets", "Hz"),
    Dialect("CEST_FreqListPPM", "ppm"),
    Dialect("Fp_SatOffsetHz", "Hz", _read_fingerprinting_pulse),
    Dialect("Fp_SatOffset", None, _read_fingerprinting_pulse, rank=Rank.DERIVED),
    Dialect("PVM_SatTransFreqValues", "PVM_SatTransFreqUnit", _read_sat_trans_pulse, SAT_TRANS_SWITCH, Rank.MODULE),
    Dialect("PVM_SatTransFL", "Hz", _read_sat_trans_pulse, SAT_TRANS_SWITCH, Rank.MODULE),
    Dialect("PVM_MagTransFL", "Hz", _read_mag_trans_pulse, MAG_TRANS_SWITCH, Rank.MODULE),
    Dialect("PVM_MagTransOffset", "Hz", _read_mag_trans_pulse, MAG_TRANS_SWITCH, Rank.MODULE),
    Dialect("ACQ_O2_list", "Hz", _read_mag_trans_pulse, MAG_TRANS_SWITCH, Rank.CHANNEL),
)


def parse_dialect(offset_parameter: str) -> Dialect:
    """Parse the value of `--offset-parameter NAME:UNIT`."""
    name, _, unit = (part.strip() for part in offset_parameter.partition(":"))
    if unit.lower() not in CANONICAL_UNITS:
        source = f"--offset-parameter {offset_parameter}"
        raise InputError("the unit is missing", f"Write {name}:Hz or {name}:ppm", source)
    dialect = next((dialect for dialect in DIALECTS if dialect.parameter == name), Dialect(name, None))
    return replace(dialect, unit=CANONICAL_UNITS[unit.lower()])


def resolve_unit(parameters: Parameters, dialect: Dialect) -> Dialect:
    """Return `dialect` with `Hz` or `ppm` as its unit, or raise InputError if the header does not state one."""
    if dialect.unit in ("Hz", "ppm"):
        return dialect
    stated_unit = parameters.get_text(dialect.unit).lower().removeprefix("unit_") if dialect.unit else ""
    if stated_unit not in CANONICAL_UNITS:
        name = dialect.parameter
        raise InputError(f"{name} could be in Hz or ppm", f"Add --offset-parameter {name}:Hz or {name}:ppm")
    return replace(dialect, unit=CANONICAL_UNITS[stated_unit])
