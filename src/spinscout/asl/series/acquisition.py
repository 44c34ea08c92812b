"""An ASL series, and the description of its acquisition: each volume's type and timing, and their sources."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np

from spinscout.core.diagnostics import Diagnostic, Severity
from spinscout.core.image import FloatArray, Image, IntArray
from spinscout.errors import InputError


class VolumeType(StrEnum):
    """The BIDS volume types, and `MAP` for a perfusion map of unknown unit."""

    CONTROL = "control"
    LABEL = "label"
    M0 = "m0scan"
    DIFFERENCE = "deltam"
    CBF = "cbf"
    MAP = "map"
    UNUSED = "n/a"


VolumeTypes = tuple[VolumeType, ...]


class InterpretationError(InputError):
    """A readable scan whose description is incomplete or contradicts its images, so that it cannot be scored."""


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    """The description of a series. None, NaN and the empty string mean "not specified".

    Attributes:
        volume_types: Each volume's type. `interpret_series` infers it if it is None.
        plds_s: (volume,) post-labelling delay (PLD), or the inversion time for PASL and for a separate M0.
        labelling_durations_s: (volume,) labelling duration, or the bolus cut-off time for PASL.
        echo_times_s: (volume,) TE.
        repetition_times_s: (volume,) TR of one shot.
        sources: The origin of each value, by the name of its attribute.
        unassigned_times_s: Lists that have no value per volume, by the name of their attribute.
        phase_indices: (volume,) index of the PLD, if the images show several PLDs whose values are not specified.
        is_order_known: False if `volume_types` is the most likely order, but no order shows perfusion.
        m0_recovery_time_s: The time for which the sequence lets M0 recover, if it is not the TR.
        labelling_type: `PCASL`, `CASL` or `PASL`.
        readout: `2D` or `3D`.
        manufacturer: The scanner's manufacturer.
        sequence_name: The BIDS field `PulseSequenceDetails`, in lower case.
        field_strength_t: B0.
        labelling_efficiency: From 0 to 1.
        is_background_suppressed: Whether background suppression was used.
        suppression_pulse_count: The number of its inversion pulses.
        is_look_locker: Whether the readout is Look-Locker.
        excitation_count: The number of pairs that a GE difference image is the sum of.
        blood_m0: The BIDS field `M0Estimate`.
        slice_times_s: Each slice's readout time, broadcastable to (x, y, slice).
    """

    volume_types: VolumeTypes | None = None
    plds_s: FloatArray
    labelling_durations_s: FloatArray
    echo_times_s: FloatArray
    repetition_times_s: FloatArray
    sources: Mapping[str, str] = field(default_factory=dict)
    unassigned_times_s: Mapping[str, FloatArray] = field(default_factory=dict)
    phase_indices: IntArray | None = None
    is_order_known: bool = True
    m0_recovery_time_s: float | None = None
    labelling_type: str = ""
    readout: str = ""
    manufacturer: str = ""
    sequence_name: str = ""
    field_strength_t: float | None = None
    labelling_efficiency: float | None = None
    is_background_suppressed: bool | None = None
    suppression_pulse_count: int | None = None
    is_look_locker: bool = False
    excitation_count: float | None = None
    blood_m0: float | None = None
    slice_times_s: FloatArray | None = None

    @property
    def vendor(self) -> str:
        """The first word of `manufacturer` in upper case, such as `GE`, `PHILIPS` or `SIEMENS`."""
        return self.manufacturer.split()[0].upper() if self.manufacturer else ""

    @property
    def pld_keys(self) -> FloatArray:
        """(volume,) values that group and sort the volumes by PLD, even if the PLDs are not specified."""
        return self.plds_s if self.phase_indices is None else self.phase_indices.astype(float)

    def find_volumes(self, *selected_types: VolumeType) -> IntArray:
        """Return the indices of the volumes whose type is one of `selected_types`."""
        return np.flatnonzero([volume_type in selected_types for volume_type in self.volume_types or ()])

    def with_values(self, source: str, **values: Any) -> Self:
        """Return a copy with the attributes `values`, whose origin is `source`."""
        return replace(self, sources={**self.sources, **dict.fromkeys(values, source)}, **values)


@dataclass(frozen=True)
class AslSeries:
    """The input to the measurement of one scan.

    Attributes:
        image: (x, y, slice, volume).
        acquisition: The description of its volumes.
        m0: A separate M0 scan, which may have a different grid.
        diagnostics: The findings so far.
        exclusions: The cause for each volume that is not used, by its index.
    """

    image: Image
    acquisition: Acquisition
    m0: "AslSeries | None" = None
    diagnostics: tuple[Diagnostic, ...] = ()
    exclusions: Mapping[int, str] = field(default_factory=dict)

    def with_diagnostic(self, code: str, severity: Severity, message: str) -> Self:
        """Return a copy with one more finding."""
        return replace(self, diagnostics=(*self.diagnostics, Diagnostic(code, severity, message)))

    def exclude_volumes(self, indices: Iterable[int], cause: str) -> Self:
        """Return a copy in which the volumes at `indices` are `UNUSED`. Their types must be known."""
        causes = {int(index): cause for index in indices}
        volume_types = tuple(
            VolumeType.UNUSED if index in causes else volume_type
            for index, volume_type in enumerate(self.acquisition.volume_types or ())
        )
        acquisition = replace(self.acquisition, volume_types=volume_types)
        return replace(self, acquisition=acquisition, exclusions={**self.exclusions, **causes})


def group_by_pld(plds_s: FloatArray) -> IntArray:
    """Return each volume's group index, equal where the PLDs are equal to 1 ms. Unknown PLDs form one group."""
    return np.unique(np.nan_to_num(plds_s, nan=-1).round(3), return_inverse=True)[1]


def pair_volumes(acquisition: Acquisition) -> IntArray:
    """Pair each PLD's n-th control with its n-th label, and return (pair, 2) indices of control and label."""
    groups = group_by_pld(acquisition.pld_keys)
    controls = acquisition.find_volumes(VolumeType.CONTROL)
    labels = acquisition.find_volumes(VolumeType.LABEL)
    pairs = [
        pair
        for group in np.unique(groups)
        for pair in zip(controls[groups[controls] == group], labels[groups[labels] == group], strict=False)
    ]
    return np.array(sorted(pairs), int).reshape(-1, 2)
