"""One subject's CEST series and their companion images, in memory: the input of the pipeline."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from spinscout.cest.companions import CompanionImage
from spinscout.cest.series import Saturation, Series, concatenate_saturations
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import FloatArray, Image
from spinscout.errors import InputError

_MAX_B1_UT = 50  # no coil saturates this strongly, so a larger value is in another unit


@dataclass(frozen=True)
class ExamMetadata:
    """What is known about an exam besides its voxels.

    Attributes:
        name: The exam's short name, such as its directory's.
        source: The path that error messages name.
        has_geometry: False where the voxel size is a placeholder.
        has_orientation: False where the anatomical directions are unknown.
        dorsal_ras: The subject's dorsal direction as an RAS vector.
        is_simulated: Whether SpinScout's simulator wrote the exam.
    """

    name: str = ""
    source: str = ""
    has_geometry: bool = True
    has_orientation: bool = True
    dorsal_ras: FloatArray | None = None
    is_simulated: bool = False


@dataclass(frozen=True, kw_only=True)
class Exam:
    """One subject's CEST series and companion images. Create it with `read_exam` or `Exam.from_arrays`.

    Attributes:
        series: The CEST series in acquisition order, all on one grid.
        metadata: The exam's name and the validity of its geometry.
        s0: A separate unsaturated scan, which then normalises every series.
        mask: The voxels to analyse.
        segment_brain: Without `mask`, whether to analyse the brain where one is found, rather than all tissue.
        b0_map: The water frequency in ppm. It takes precedence over `wassr`, and that over `wasabi`.
        wassr: A WASSR scan.
        wasabi: A WASABI scan.
        b1_source: A map of B1 as a fraction of its nominal value, or a WASABI scan.
        t2w: A T2-weighted scan.
        dwi: A diffusion scan.
        t1: A T1 map in seconds, or a series at several repetition times.
        t2: A T2 map in seconds, or a series at several echo times.
        labels: Integer labels for the region tables.
        diagnostics: The findings of reading the exam.

    Examples:
        >>> import numpy as np
        >>> import spinscout as ss
        >>> exam = ss.Exam.from_arrays(np.ones((8, 8, 4)), [300, -3.5, 0, 3.5], b1_ut=2)
        >>> exam.grid.grid_shape
        (8, 8, 1)
    """

    series: tuple[Series, ...]
    metadata: ExamMetadata
    s0: Series | None = None
    mask: CompanionImage | None = None
    segment_brain: bool = True
    b0_map: CompanionImage | None = None
    wassr: Series | None = None
    wasabi: Series | None = None
    b1_source: CompanionImage | Series | None = None
    t2w: CompanionImage | None = None
    dwi: CompanionImage | None = None
    t1: CompanionImage | None = None
    t2: CompanionImage | None = None
    labels: CompanionImage | None = None
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def grid(self) -> Image:
        """The first CEST series, whose grid all results share."""
        return self.series[0].image

    @classmethod
    def from_arrays(
        cls,
        frames: ArrayLike,
        offsets_ppm: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        affine: ArrayLike | None = None,
        s0: ArrayLike | None = None,
        b1_ut: ArrayLike | None = None,
        saturation_time_s: ArrayLike | None = None,
        field_strength_t: float | None = None,
        normalized: bool = False,
        b0_map_ppm: ArrayLike | None = None,
        b1_map: ArrayLike | None = None,
        t1_map_s: ArrayLike | None = None,
        t2_map_s: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        repetition_time_s: ArrayLike | None = None,
        flip_angle_degrees: float | None = None,
        duty_cycle: float | None = None,
        pulse_count: int | None = None,
    ) -> Self:
        """Create an exam from arrays on one grid. The arrays are copied.

        Args:
            frames: (x, y, frame) or (x, y, slice, frame) signal, in acquisition order. A missing slice axis is added,
                so results have the shape (x, y, slice).
            offsets_ppm: (frame,) saturation offsets. A frame 50 ppm or more from water is a reference frame.
            mask: (x, y, [slice]) voxels to analyse. If None, the brain is segmented, or else all tissue.
            affine: 4 x 4 matrix from voxel indices to RAS millimetres. If None, volumes and sides are unknown.
            s0: (x, y, [slice]) unsaturated image, for frames that include no reference frame.
            b1_ut: The saturation amplitude, as one value or one per frame; 0 marks an unsaturated frame.
            saturation_time_s: The saturation time, as one value or one per frame.
            field_strength_t: The static field, which sets the pools' line widths.
            normalized: Whether `frames` already holds Z, as a fraction of S0.
            b0_map_ppm: (x, y, [slice]) water frequency.
            b1_map: (x, y, [slice]) B1 as a fraction of its nominal value.
            t1_map_s: (x, y, [slice]) T1, for AREX.
            t2_map_s: (x, y, [slice]) T2.
            labels: (x, y, [slice]) integer labels.
            repetition_time_s: The repetition time, as one value or one per frame.
            flip_angle_degrees: The excitation flip angle of the readout.
            duty_cycle: The fraction of the saturation time during which a pulse is on.
            pulse_count: The number of saturation pulses per frame.

        Raises:
            InputError: If a shape or a value is invalid. The message names the argument.

        Examples:
            >>> import numpy as np
            >>> import spinscout as ss
            >>> offsets_ppm = np.linspace(-5, 5, 41)
            >>> z = 1 - 0.9 / (1 + offsets_ppm**2)
            >>> exam = ss.Exam.from_arrays(np.tile(z, (8, 8, 1)), offsets_ppm, normalized=True)
            >>> exam.series[0].frame_count
            41
        """
        image = Image(_convert_frames(frames), _convert_affine(affine))
        frame_count = image.data.shape[3]
        saturation = Saturation(
            _convert_offsets(offsets_ppm, frame_count),
            _convert_amplitudes(b1_ut, frame_count),
            field_t=_check_positive(field_strength_t, "field_strength_t"),
            normalized=normalized,
            duty_cycle=_check_positive(duty_cycle, "duty_cycle"),
            pulse_count=pulse_count,
            repetition_times_s=_convert_times(repetition_time_s, frame_count, "repetition_time_s"),
            flip_angle_degrees=_check_positive(flip_angle_degrees, "flip_angle_degrees"),
            frame_times_s=_convert_times(saturation_time_s, frame_count, "saturation_time_s"),
        )
        saturation = concatenate_saturations([saturation])  # reduces equal times to `time_s`
        _check_positive(pulse_count, "pulse_count")
        if duty_cycle is not None and duty_cycle > 1:
            raise InputError(f"its value is {duty_cycle}", "Give a fraction of at most 1", "duty_cycle")
        if normalized and s0 is not None:
            raise InputError("normalised frames need no S0", "Omit s0, or normalized=True", "s0")

        def convert_optional(values: ArrayLike | None, argument: str) -> CompanionImage | None:
            return None if values is None else convert_volume(values, image, argument)

        s0_image = convert_optional(s0, "s0")
        return cls(
            series=(Series("frames", image, saturation, source="frames"),),
            metadata=ExamMetadata(has_geometry=affine is not None, has_orientation=affine is not None),
            s0=Series("s0", s0_image, Saturation.create_unsaturated(1), source="s0") if s0_image else None,
            mask=convert_optional(mask, "mask"),
            b0_map=convert_optional(b0_map_ppm, "b0_map_ppm"),
            b1_source=convert_optional(b1_map, "b1_map"),
            t1=convert_optional(t1_map_s, "t1_map_s"),
            t2=convert_optional(t2_map_s, "t2_map_s"),
            labels=convert_optional(labels, "labels"),
        )


def convert_volume(values: ArrayLike, grid: Image, argument: str) -> CompanionImage:
    """Convert an (x, y, [slice]) argument to an image on `grid`. Errors name `argument`."""
    volume = _convert_voxels(values, argument)
    if np.atleast_3d(volume).shape != grid.grid_shape:
        cause = f"its shape is {volume.shape}, but the frames' grid is {grid.grid_shape}"
        raise InputError(cause, "Give one value per voxel", argument)
    return CompanionImage(np.atleast_3d(volume), grid.affine, argument)


def _convert_numbers(values: ArrayLike, argument: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError("its rows differ in length", "Give a rectangular array", argument) from error
    if array.dtype.kind not in "biufc":
        raise InputError(f"its type is {array.dtype}, not numeric", "Give an array of numbers", argument)
    return array


def _convert_voxels(values: ArrayLike, argument: str) -> FloatArray:
    array = _convert_numbers(values, argument)
    return np.array(np.abs(array) if np.iscomplexobj(array) else array, np.float32)


def _convert_frames(frames: ArrayLike) -> FloatArray:
    voxels = _convert_voxels(frames, "frames")
    if voxels.ndim not in (3, 4) or not voxels.size:
        raise InputError(f"its shape is {voxels.shape}", "Give (x, y, frame) or (x, y, slice, frame)", "frames")
    return voxels if voxels.ndim == 4 else voxels[:, :, None]


def _convert_affine(affine: ArrayLike | None) -> FloatArray:
    if affine is None:
        return np.eye(4)
    matrix = _convert_numbers(affine, "affine").astype(float)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < 4:
        remedy = "Give the matrix from voxel indices to RAS millimetres"
        raise InputError("it is not a finite, invertible 4 x 4 matrix", remedy, "affine")
    return matrix


def _convert_offsets(offsets_ppm: ArrayLike, frame_count: int) -> FloatArray:
    offsets = _convert_numbers(offsets_ppm, "offsets_ppm").astype(float).ravel()
    if len(offsets) != frame_count:
        remedy = "Give one offset per frame, and put the frames on the last axis"
        raise InputError(f"it has {len(offsets)} values for {frame_count} frames", remedy, "offsets_ppm")
    if not np.isfinite(offsets).all():
        remedy = "Give every frame an offset, and a reference frame 50 ppm or more"
        raise InputError("it has a value that is not finite", remedy, "offsets_ppm")
    return offsets


def _convert_amplitudes(b1_ut: ArrayLike | None, frame_count: int) -> FloatArray:
    amplitudes = _convert_numbers(np.nan if b1_ut is None else b1_ut, "b1_ut").astype(float).ravel()
    if len(amplitudes) not in (1, frame_count):
        cause = f"it has {len(amplitudes)} values for {frame_count} frames"
        raise InputError(cause, "Give one value, or one per frame", "b1_ut")
    if (amplitudes < 0).any() or (amplitudes > _MAX_B1_UT).any():
        cause = f"it is negative or over {_MAX_B1_UT} uT"
        raise InputError(cause, "Give the amplitude in uT, and 0 for no saturation", "b1_ut")
    return np.broadcast_to(amplitudes, frame_count)


def _convert_times(times_s: ArrayLike | None, frame_count: int, argument: str) -> FloatArray | None:
    if times_s is None:
        return None
    times = _convert_numbers(times_s, argument).astype(float).ravel()
    if len(times) not in (1, frame_count):
        raise InputError(f"it has {len(times)} values for {frame_count} frames", "Give one, or one per frame", argument)
    _check_positive(float(times.max()), argument)
    if times.min() < 0:
        raise InputError(f"it has the value {times.min():g}", "Give times in seconds", argument)
    return np.broadcast_to(times, frame_count)


def _check_positive(value: float | None, argument: str) -> float | None:
    if value is not None and not 0 < value < np.inf:
        raise InputError(f"its value is {value}", "Give a positive number, or None if it is unknown", argument)
    return value
