"""The format-independent description of a scan."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

import numpy as np

from spinscout.cest.series import Gain, Saturation, Series
from spinscout.core.image import FloatArray, Image, is_same_grid
from spinscout.errors import InputError

_MIN_NORMALISED_DETERMINANT = 0.1  # of an affine's unit axes; 1 if they are orthogonal, 0 if they are coplanar
_SLICE_SPACING_TOLERANCE = 0.02  # fraction of the spacing; covers rounded positions in headers


class Role(StrEnum):
    """The purpose of a scan in an exam. The values appear in summaries and in `spinscout info`."""

    CEST = "cest"
    WASSR = "wassr"
    WASABI = "wasabi"
    M0 = "m0"
    T2W = "t2w"
    DWI = "dwi"
    T1 = "t1"  # a series at several repetition times, or a map in seconds
    T2 = "t2"  # a series at several echo times
    B0MAP = "b0map"
    B1MAP = "b1map"
    MASK = "mask"
    LABELS = "labels"
    LOCALISER = "localiser"
    OTHER = "other"
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class Scan:
    """The header of one image or series, with a function that reads its voxels on demand.

    Attributes:
        name: The scan number, file name or variable name.
        path: The source, for messages. It need not exist on disk.
        role: The purpose of the scan.
        shape: (x, y, slice, frame).
        affine: The 4 x 4 transform from voxel indices to RAS millimetres.
        read_voxels: Returns the scaled voxels; None if the scan is unreadable.
        files: Every file that the scan is read from.
        title: The name of the scan on the scanner.
        error: Why the scan is unreadable or, if it is readable, why it has no offsets.
        saturation: The saturation parameters; unknown offsets are NaN.
        offset_origin: The parameter, variable or file that provided the offsets.
        offset_unit: The unit in which the offsets were stored.
        b_values: (frame,) diffusion weightings in s/mm2.
        echo_times_ms: (frame,) TE.
        repetition_times_ms: (frame,) TR.
        denoising: The method with which SpinScout has denoised the frames, if any.
        gain: The receiver gain.
        readout: A key that is equal for scans whose unsaturated images have the same contrast.
        subject: The subject ID entered on the scanner.
        study_id: The scanner's study UID.
        start_time: The acquisition start time, in a format that sorts chronologically.
        dorsal_ras: The animal's dorsal direction.
        has_geometry: False if `affine` is a placeholder.
        has_orientation: False if the file does not define anatomical left and right.
    """

    name: str
    path: str
    role: Role
    shape: tuple[int, ...] = (0, 0, 0, 0)
    affine: FloatArray = field(default_factory=lambda: np.eye(4))
    read_voxels: Callable[[], np.ndarray] | None = None
    files: tuple[Path, ...] = ()
    title: str = ""
    error: InputError | None = None

    saturation: Saturation | None = None
    offset_origin: str = ""
    offset_unit: str = ""
    b_values: FloatArray | None = None
    echo_times_ms: FloatArray | None = None
    repetition_times_ms: FloatArray | None = None

    denoising: str | None = None
    gain: Gain | None = None
    readout: str = ""
    subject: str = ""
    study_id: str = ""
    start_time: str = ""
    dorsal_ras: FloatArray | None = None
    has_geometry: bool = True
    has_orientation: bool = True

    @property
    def frame_count(self) -> int:
        """The length of the frame axis."""
        return self.shape[3]

    @property
    def has_offsets(self) -> bool:
        """Whether every frame has a saturation offset."""
        return self.saturation is not None and bool(np.isfinite(self.saturation.offsets_ppm).all())

    @property
    def missing_offsets_error(self) -> InputError:
        """The error to raise if the scan is used as a CEST series without offsets."""
        return InputError(
            "it has no saturation offsets in its header, so it cannot be used as a CEST series",
            "Give a CEST scan, or this scan's offsets with --offsets FILE or OffsetsPpm in a JSON sidecar",
            self.path,
        )

    def mark_unoriented(self) -> "Scan":
        """Return a copy without orientation. A voxel size of 1 x 1 x 1 is then treated as a placeholder too."""
        has_voxel_size = not np.allclose(np.linalg.norm(self.affine[:3, :3], axis=0), 1)
        return replace(self, has_orientation=False, has_geometry=has_voxel_size)

    def shares_grid(self, other: "Scan") -> bool:
        """Return whether both scans have the same spatial shape and voxel positions."""
        return is_same_grid(self.shape, self.affine, other.shape, other.affine)

    def load(self) -> Image:
        """Read the scaled voxels as float32: (x, y, slice, frame), or (x, y, slice) for a single frame."""
        if self.read_voxels is None:
            raise self.error or InputError("it contains no image", "Give another scan", self.path)
        voxels = self.read_voxels()
        if np.iscomplexobj(voxels):
            voxels = np.abs(voxels)
        shape = self.shape if self.frame_count > 1 else self.shape[:3]
        return Image(np.asarray(voxels, np.float32).reshape(shape), self.affine)

    def load_series(self) -> Series:
        """Read the frames together with their saturation, or raise InputError if the offsets are unknown."""
        image = self.load()
        if self.saturation is None or not self.has_offsets:
            raise self.error or self.missing_offsets_error
        return Series(self.name, image.with_data(image.frames), self.saturation, self.gain, self.path, self.denoising)


def format_scan_names(scans: Iterable[Scan]) -> str:
    """Join scan names for a message."""
    return ", ".join(scan.name for scan in scans)


def check_affine(affine: FloatArray) -> None:
    """Reject an affine that is not finite or is nearly singular."""
    axes = affine[:3, :3]
    min_determinant = _MIN_NORMALISED_DETERMINANT * np.linalg.norm(axes, axis=0).prod()
    if not np.isfinite(affine).all() or abs(np.linalg.det(axes)) <= min_determinant:
        raise InputError(
            "its geometry is degenerate: the slice direction is parallel to the image plane, or a voxel size is zero",
            "Reconstruct or export it again",
        )


def check_slice_spacing(positions_mm: FloatArray) -> None:
    """Reject (slice, 3) positions that are not evenly spaced."""
    steps_mm = np.diff(positions_mm, axis=0)
    if len(steps_mm) and np.abs(steps_mm - steps_mm[0]).max() > _SLICE_SPACING_TOLERANCE * np.linalg.norm(steps_mm[0]):
        remedy = "Check for missing slices, or split it into evenly spaced stacks"
        raise InputError("its slices are not evenly spaced", remedy)
