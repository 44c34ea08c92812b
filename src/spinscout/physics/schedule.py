"""The saturation, readout and recovery of each frame of an acquisition."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np

from spinscout.core.image import BoolArray, FloatArray, IntArray

FULL_RECOVERY_S = 1000.0  # a delay after which any magnetisation is at equilibrium


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Frames in acquisition order. Each is a delay, a train of equal pulses, a spoiler, a delay and a readout.

    Every attribute but `envelope` has the shape (frame,).

    Attributes:
        offsets_rad_s: The pulses' frequency relative to the carrier.
        nutation_rad_s: The pulses' nominal peak amplitude, gamma * B1.
        pulse_s: The duration of one pulse.
        pulse_counts: The number of pulses.
        gap_s: The delay between two pulses, during which the RF phase is at rest relative to the carrier.
        phase_step_rad: The RF phase added in each gap; NaN if transverse magnetisation is spoiled there.
        readout_delay_s: The delay between the last pulse and the readout.
        recovery_s: The delay between the previous readout and the first pulse.
        residual_fractions: The fraction of water's z-magnetisation that the previous readout left.
        is_first: Whether the frame starts a scan, so that the previous readout acted on equilibrium.
        envelope: (segment,) signed amplitudes of a pulse's equally long segments, as fractions of the peak.
    """

    offsets_rad_s: FloatArray
    nutation_rad_s: FloatArray
    pulse_s: FloatArray
    pulse_counts: IntArray
    gap_s: FloatArray
    phase_step_rad: FloatArray
    readout_delay_s: FloatArray
    recovery_s: FloatArray
    residual_fractions: FloatArray
    is_first: BoolArray
    envelope: FloatArray = field(default_factory=lambda: np.ones(1))

    @classmethod
    def create_continuous(
        cls, offsets_rad_s: FloatArray, nutation_rad_s: FloatArray | float, time_s: FloatArray | float
    ) -> Self:
        """Describe frames of one block pulse each, which start from equilibrium."""
        zeros = np.zeros(len(offsets_rad_s))
        return cls(
            offsets_rad_s=zeros + offsets_rad_s,
            nutation_rad_s=zeros + nutation_rad_s,
            pulse_s=zeros + time_s,
            pulse_counts=np.ones(len(zeros), int),
            gap_s=zeros,
            phase_step_rad=zeros + np.nan,
            readout_delay_s=zeros,
            recovery_s=zeros + FULL_RECOVERY_S,
            residual_fractions=zeros,
            is_first=np.arange(len(zeros)) == 0,
        )

    @property
    def frame_count(self) -> int:
        """The number of frames."""
        return len(self.offsets_rad_s)

    @property
    def saturation_s(self) -> FloatArray:
        """(frame,) times from the start of the first pulse to the end of the last."""
        return np.asarray(self.pulse_counts * (self.pulse_s + self.gap_s) - self.gap_s)

    @property
    def is_continuous(self) -> bool:
        """Whether every frame has a single block pulse."""
        return len(self.envelope) == 1 and bool((self.pulse_counts == 1).all())

    @property
    def has_history(self) -> bool:
        """Whether any frame starts before the magnetisation has recovered."""
        return bool((self.recovery_s < FULL_RECOVERY_S).any())


def concatenate_schedules(schedules: Sequence[Schedule]) -> Schedule:
    """Join the frames of schedules that share the first one's envelope."""
    names = [attribute.name for attribute in fields(Schedule) if attribute.name != "envelope"]
    arrays = {name: np.concatenate([getattr(schedule, name) for schedule in schedules]) for name in names}
    return replace(schedules[0], **arrays)
