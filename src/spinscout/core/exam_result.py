"""An exam's result as values, and the stored names of its regions."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from spinscout.core import results
from spinscout.core.image import FloatArray, Image

MASK = "mask"
LESION = "lesion"
CONTRALATERAL = "mirrored lesion"
LOW_ADC = "low ADC"
LESION_WITHOUT_LOW_ADC = "lesion without low ADC"
LOW_ADC_WITHOUT_LESION = "low ADC without lesion"
# The regions that only a study measures.
TRACKED = "tracked lesion"
TRACKED_CONTRALATERAL = "mirrored tracked lesion"
TRUTH = "true lesion"
TRUTH_CONTRALATERAL = "mirrored true lesion"

CONTRALATERAL_BY_REGION = {LESION: CONTRALATERAL, TRACKED: TRACKED_CONTRALATERAL, TRUTH: TRUTH_CONTRALATERAL}
MISMATCH_REGIONS = (LOW_ADC, LESION_WITHOUT_LOW_ADC, LOW_ADC_WITHOUT_LESION)
# A label may have none of these names.
RESERVED_REGIONS = (MASK, *CONTRALATERAL_BY_REGION, *CONTRALATERAL_BY_REGION.values(), *MISMATCH_REGIONS)

# The maps that are computed from other scans than the CEST series.
ANATOMICAL_MAPS = (results.ADC, results.T1MAP, results.T2MAP)
POWER_INDEPENDENT_MAPS = (results.B0, f"{results.B0}_se", results.B1, results.ANOMALY, *ANATOMICAL_MAPS)

# The prefix of the columns of region_spectra.csv that contain one pool's line.
LINE_COLUMN_PREFIX = "line_"
SCORE_FRACTION_COLUMN = "share_of_score"


class LesionSource(StrEnum):
    """The origin of an exam's lesion. The values are stored as `lesion_source`."""

    DETECTED = "detected"
    EDITED = "edited"  # a given mask replaces the detected lesion
    SUPPLIED = "supplied"  # a mask is given, and no detector ran


@dataclass(frozen=True)
class ExamResult:
    """What the region tables and the figures are computed from, in memory or read from a result directory.

    Attributes:
        summary: The content of summary.json.
        images: The images by result name. The mask and the lesion are boolean.
        sidecar: The sidecar of the series.
    """

    summary: dict[str, Any]
    images: Mapping[str, Image]
    sidecar: dict[str, Any]

    @property
    def mask(self) -> Image:
        """The analysed voxels, on the CEST grid."""
        return self.images[results.MASK]

    @property
    def offsets_ppm(self) -> FloatArray:
        """(frame,) offsets of the series."""
        return np.array(self.sidecar["OffsetsPpm"], float)

    @property
    def b1_ut(self) -> FloatArray:
        """(frame,) saturation amplitudes of the series; NaN where unknown."""
        return np.broadcast_to(np.array(self.sidecar.get("SaturationB1uT"), float), self.offsets_ppm.shape)

    @property
    def voxel_mm3(self) -> float:
        """The volume of a voxel; NaN if unknown."""
        return self.mask.voxel_mm3 if self.summary["has_geometry"] else np.nan

    def sample_values(self, name: str) -> FloatArray:
        """Return the (voxel, frame) values of the image `name` at the mask's voxels, averaged from any other grid."""
        return np.asarray(self.images[name].resample_to_grid(self.mask, "average").frames[self.mask.data])


def get_lesion_source(summary: dict[str, Any]) -> LesionSource | None:
    """Return the origin of the lesion in an exam's summary of any version; None without a lesion image."""
    return LesionSource(summary.get("lesion_source", LesionSource.DETECTED)) if "lesion_voxels" in summary else None
