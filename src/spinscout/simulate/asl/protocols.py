"""ASL sequences at 3 T, and how BIDS describes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spinscout.core.image import FloatArray, as_float32
from spinscout.simulate.asl.head import Grid

M0_REPETITION_S = 6.0


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The geometry and timing of an ASL sequence."""

    grid: Grid
    pulsed: bool = False
    labelling_duration_s: float = 1.8
    plds_s: tuple[float, ...]  # one per pair; the inversion time where pulsed
    slice_s: float = 0.0  # between the slices of a 2D readout
    repetition_s: float
    suppressed: bool = True
    includes_m0: bool
    order: tuple[str, str]

    @property
    def is_2d(self) -> bool:
        """Whether the slices are read one at a time."""
        return self.slice_s > 0

    @property
    def slice_times_s(self) -> FloatArray:
        """Each slice's readout time after the first slice's."""
        return as_float32(np.arange(self.grid.shape[2]) * self.slice_s)

    @property
    def context(self) -> list[str]:
        """The BIDS volume type of each frame."""
        return ["m0scan"] * self.includes_m0 + list(self.order) * len(self.plds_s)

    def build_m0_sidecar(self) -> dict[str, Any]:
        """Build the BIDS sidecar of a separate M0 scan."""
        timing = {"SliceTiming": [round(float(time), 4) for time in self.slice_times_s]} if self.is_2d else {}
        return {
            "Manufacturer": "SpinScout simulation",
            "MagneticFieldStrength": 3,
            "MRAcquisitionType": "2D" if self.is_2d else "3D",
            "EchoTime": 0.013,
            "FlipAngle": 90,
            "AcquisitionVoxelSize": list(self.grid.spacing_mm),
            "RepetitionTimePreparation": M0_REPETITION_S,
            **timing,
        }

    def build_sidecar(self) -> dict[str, Any]:
        """Build the BIDS sidecar of the ASL series."""

        def expand_per_volume(m0_value: float, pair_values: tuple[float, ...]) -> float | list[float]:
            values = [m0_value] * self.includes_m0 + [value for value in pair_values for _ in self.order]
            return values if len(set(values)) > 1 else values[0]

        pulsed = {
            "ArterialSpinLabelingType": "PASL",
            "PASLType": "PICORE",
            "BolusCutOffFlag": True,
            "BolusCutOffTechnique": "QUIPSSII",
            "BolusCutOffDelayTime": self.labelling_duration_s,
        }
        continuous = {"ArterialSpinLabelingType": "PCASL", "LabelingDuration": self.labelling_duration_s}
        is_single_pld = len(set(self.plds_s)) == 1
        return {
            **self.build_m0_sidecar(),
            **(pulsed if self.pulsed else continuous),
            "PostLabelingDelay": self.plds_s[0] if is_single_pld else expand_per_volume(0, self.plds_s),
            "RepetitionTimePreparation": expand_per_volume(M0_REPETITION_S, (self.repetition_s,) * len(self.plds_s)),
            "BackgroundSuppression": self.suppressed,
            **({"BackgroundSuppressionNumberPulses": 2} if self.suppressed else {}),
            "M0Type": "Included" if self.includes_m0 else "Separate",
            "TotalAcquiredPairs": len(self.plds_s),
            "VascularCrushing": False,
        }


_CONTROL_FIRST = ("control", "label")
_LABEL_FIRST = ("label", "control")
PROTOCOLS = {
    "pcasl-2d": Protocol(
        grid=Grid((54, 60, 22), (3.75, 3.75, 6.0)),
        plds_s=(1.8,) * 12,
        slice_s=0.03,
        repetition_s=4.4,
        includes_m0=False,
        order=_CONTROL_FIRST,
    ),
    "pcasl-3d": Protocol(
        grid=Grid((54, 64, 30), (3.6, 3.6, 4.5)),
        plds_s=(1.8,) * 8,
        repetition_s=4.2,
        includes_m0=True,
        order=_LABEL_FIRST,
    ),
    "pasl": Protocol(
        grid=Grid((50, 56, 20), (4.0, 4.0, 6.5)),
        pulsed=True,
        labelling_duration_s=0.8,
        plds_s=(1.8,) * 20,
        slice_s=0.025,
        repetition_s=3.0,
        suppressed=False,
        includes_m0=True,
        order=_LABEL_FIRST,
    ),
    "multi-delay": Protocol(
        grid=Grid((50, 56, 27), (4.0, 4.0, 5.0)),
        plds_s=(0.5, 0.9, 1.3, 1.7, 2.1, 2.5) * 2,
        repetition_s=4.8,
        includes_m0=False,
        order=_CONTROL_FIRST,
    ),
}
