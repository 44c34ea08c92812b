"""Frames as they were acquired, and Z-spectra as they are analysed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spinscout.core.image import BoolArray, FloatArray, Image, IntArray
from spinscout.core.results import REFERENCE_OFFSET_PPM

GYROMAGNETIC_MHZ_PER_T = 42.577478  # of the proton; also Hz per uT
MIN_OFFSET_COUNT = 3  # an asymmetry or a three-point contrast needs this many
UNSATURATED_PPM = 199  # 200 ppm with a margin for rounding; closer to water, MT still attenuates a frame
_TIME_TOLERANCE = 0.01  # relative; saturation times this close are equal, apart from rounding in the headers
_REFERENCE_LINE_POSITION_PPM = 500.0  # beyond every spectral line
_UNKNOWN_POWER_LABEL = -1
_LOW_POWER_UT = 0.5  # below this, rounding to two decimals would change a power by over 1%


@dataclass(frozen=True)
class Saturation:
    """The saturation of each frame of one scan.

    Attributes:
        offsets_ppm: (frame,) offsets from the scan's carrier.
        b1_ut: (frame,) amplitudes; 0 without saturation, NaN where unknown.
        time_s: The saturation time; for a pulse train, from the start of its first pulse to the end of its last.
        field_t: The static field.
        carrier_mhz: The frequency that the offsets refer to.
        normalized: Whether the voxel values are already Z.
        duty_cycle: The fraction of `time_s` during which a pulse is on; 1 for continuous saturation.
        pulse_count: The number of saturation pulses per frame.
        repetition_times_s: (frame,) repetition times; NaN where unknown.
        flip_angle_degrees: The excitation flip angle of the readout.
        frame_times_s: (frame,) saturation times, only if they differ between frames; `time_s` is then None.
    """

    offsets_ppm: FloatArray
    b1_ut: FloatArray
    time_s: float | None = None
    field_t: float | None = None
    carrier_mhz: float | None = None
    normalized: bool = False
    duty_cycle: float | None = None
    pulse_count: int | None = None
    repetition_times_s: FloatArray | None = None
    flip_angle_degrees: float | None = None
    frame_times_s: FloatArray | None = None

    @classmethod
    def create_unsaturated(cls, frame_count: int) -> Self:
        """Describe `frame_count` frames without a saturation pulse."""
        return cls(np.zeros(frame_count), np.zeros(frame_count))

    @property
    def is_reference(self) -> BoolArray:
        """(frame,) whether a frame is unsaturated or saturated far from water."""
        return (np.abs(self.offsets_ppm) >= REFERENCE_OFFSET_PPM) | (self.b1_ut == 0)

    @property
    def is_unsaturated(self) -> BoolArray:
        """(frame,) whether a reference frame is as free of saturation as a separate S0."""
        return (np.abs(self.offsets_ppm) >= UNSATURATED_PPM) | (self.b1_ut == 0)

    @property
    def sampled_ppm(self) -> FloatArray:
        """The distinct offsets of the saturated frames."""
        return np.unique(self.offsets_ppm[~self.is_reference].round(3))

    @property
    def line_positions_ppm(self) -> FloatArray:
        """(frame,) offsets, with one common value for all reference frames."""
        return np.where(self.is_reference, _REFERENCE_LINE_POSITION_PPM, self.offsets_ppm)

    @property
    def power_labels(self) -> FloatArray:
        """(frame,) B1 in uT, rounded so that frames of one power compare equal; -1 where unknown."""
        labels = np.where(self.b1_ut < _LOW_POWER_UT, self.b1_ut.round(3), self.b1_ut.round(2))
        return np.nan_to_num(labels, nan=_UNKNOWN_POWER_LABEL)

    def get_frame_times_s(self) -> FloatArray:
        """Return (frame,) saturation times; NaN where unknown."""
        return (
            np.full(len(self.offsets_ppm), self.time_s or np.nan) if self.frame_times_s is None else self.frame_times_s
        )

    def take(self, frames: BoolArray | IntArray) -> Self:
        """Select frames by index or mask."""
        return replace(
            self,
            offsets_ppm=self.offsets_ppm[frames],
            b1_ut=self.b1_ut[frames],
            repetition_times_s=None if self.repetition_times_s is None else self.repetition_times_s[frames],
            frame_times_s=None if self.frame_times_s is None else self.frame_times_s[frames],
        )


def concatenate_saturations(saturations: Sequence[Saturation]) -> Saturation:
    """Join the frames of several scans. The values that are not per frame are those of the first scan."""
    times_s = np.concatenate(
        [
            np.full(len(part.offsets_ppm), np.nan) if part.repetition_times_s is None else part.repetition_times_s
            for part in saturations
        ]
    )
    frame_times_s = np.concatenate([part.get_frame_times_s() for part in saturations])
    is_saturated = ~np.concatenate([part.is_reference for part in saturations])
    distinct_times_s = np.unique(frame_times_s[is_saturated & np.isfinite(frame_times_s)])
    has_one_time = len(distinct_times_s) > 0 and np.ptp(distinct_times_s) <= _TIME_TOLERANCE * distinct_times_s[-1]
    return replace(
        saturations[0],
        time_s=float(distinct_times_s[0]) if has_one_time else None,
        frame_times_s=frame_times_s if len(distinct_times_s) and not has_one_time else None,
        offsets_ppm=np.concatenate([part.offsets_ppm for part in saturations]),
        b1_ut=np.concatenate([part.b1_ut for part in saturations]),
        repetition_times_s=times_s if np.isfinite(times_s).any() else None,
    )


@dataclass(frozen=True)
class Gain:
    """A scan's receiver gain.

    Attributes:
        value: The gain in the scanner's unit.
        in_pixels: Whether the scaled voxel values are known to include the gain. If false, the scanner may have
            compensated for it.
    """

    value: float
    in_pixels: bool


@dataclass(frozen=True)
class Series:
    """One scan's frames in acquisition order.

    Attributes:
        name: The scan's number or file name.
        image: (x, y, slice, frame) voxels.
        saturation: The saturation of each frame.
        gain: The receiver gain, where the header states it.
        source: The path that error messages name.
        denoising: The method that has already denoised the frames, if any.
    """

    name: str
    image: Image
    saturation: Saturation
    gain: Gain | None = None
    source: str = ""
    denoising: str | None = None

    @property
    def frame_count(self) -> int:
        """The number of frames."""
        return int(self.image.frames.shape[3])

    def take(self, frames: BoolArray | IntArray) -> Self:
        """Select frames by index or mask."""
        image = self.image.with_data(self.image.frames[..., frames])
        return replace(self, image=image, saturation=self.saturation.take(frames))


@dataclass(frozen=True)
class ZSpectra:
    """The normalised spectra of a mask's voxels at one saturation power.

    Attributes:
        values: (voxel, offset) fractions of S0.
        offsets_ppm: (offset,) in ascending order.
        b1_ut: The saturation amplitude, if known.
    """

    values: FloatArray
    offsets_ppm: FloatArray
    b1_ut: float | None = None

    def with_values(self, values: FloatArray) -> Self:
        """Return other values at the same offsets and power."""
        return replace(self, values=values)


@dataclass(frozen=True)
class SpectrumSet:
    """Z-spectra at every power of an exam, with the protocol values that make exams comparable.

    Attributes:
        powers: The spectra in ascending order of power.
        mask: (x, y, slice); its voxels, in C order, are the rows of the spectra.
        time_s: The saturation time.
        field_t: The static field.
        relative: Whether the outermost offsets replace S0, because the exam has no reference frame.
        duty_cycle: The fraction of `time_s` during which a pulse is on.
        pulse_count: The number of saturation pulses per frame.
    """

    powers: tuple[ZSpectra, ...]
    mask: BoolArray
    time_s: float | None = None
    field_t: float | None = None
    relative: bool = False
    duty_cycle: float | None = None
    pulse_count: int | None = None

    @property
    def values(self) -> FloatArray:
        """(voxel, frame) values, ordered by power and then by offset."""
        return np.concatenate([power.values for power in self.powers], axis=1)

    @property
    def saturation(self) -> Saturation:
        """The saturation of each frame of `values`."""
        offsets_ppm = np.concatenate([power.offsets_ppm for power in self.powers])
        b1_ut = np.concatenate([np.full(len(power.offsets_ppm), power.b1_ut or np.nan) for power in self.powers])
        return Saturation(
            offsets_ppm,
            b1_ut,
            self.time_s,
            self.field_t,
            normalized=True,
            duty_cycle=self.duty_cycle,
            pulse_count=self.pulse_count,
        )


def format_power(b1_ut: float | None) -> str:
    """Format a saturation amplitude for a message."""
    return "unknown power" if b1_ut is None else f"{b1_ut:g} uT"
