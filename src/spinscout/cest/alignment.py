"""The first half of the pipeline: an exam's frames, mask, field maps and anatomy in one position."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from spinscout.cest.anatomical_scans import Anatomy, derive_anatomy
from spinscout.cest.companions import CompanionImage, resample_mask, sample_labels
from spinscout.cest.corrections.field_map import (
    FieldMap,
    estimate_wasabi_map,
    estimate_wassr_map,
    sample_b0_map,
    sample_b1_map,
)
from spinscout.cest.corrections.repeats import exclude_changed_repeats
from spinscout.cest.corrections.stacking import FrameStack, stack_scans
from spinscout.cest.exam import Exam, ExamMetadata
from spinscout.cest.mask import average_bright_frames, segment_brain
from spinscout.cest.series import Series
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import BoolArray, FloatArray, Image
from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress
from spinscout.errors import InputError, attach_error_source


class MaskKind(StrEnum):
    """The origin of an exam's mask. The values are stored in summaries and model files."""

    USER = "user"
    BRAIN = "brain"
    TISSUE = "tissue"


@dataclass(frozen=True)
class AlignedExam:
    """An exam after steady-state and motion correction, before denoising.

    Attributes:
        metadata: The exam's name and the validity of its geometry.
        stack: The frames.
        motion: Whether motion correction was requested.
        mask: The voxels to analyse, on the CEST grid.
        mask_kind: The origin of `mask`.
        default_mask: (x, y, slice) the automatic mask. It is always denoised, so that the result in a voxel does not
            depend on the user's choice of a smaller mask.
        is_mask_fallback: Whether `mask` is all tissue because no brain was found.
        field_map: The measured B0 map at the mask's voxels.
        relative_b1: (voxel,) B1 as a fraction of its nominal value.
        labels: (voxel,) integer labels; 0 is unlabelled.
        anatomy: The registered anatomical scans and their maps.
        diagnostics: The findings of reading and aligning the exam.
    """

    metadata: ExamMetadata
    stack: FrameStack
    motion: bool
    mask: Image
    mask_kind: MaskKind
    default_mask: BoolArray
    is_mask_fallback: bool
    field_map: FieldMap | None
    relative_b1: FloatArray | None
    labels: FloatArray | None
    anatomy: Anatomy
    diagnostics: tuple[Diagnostic, ...]

    @property
    def in_plane_spacing_mm(self) -> float | None:
        """The geometric mean of the two in-plane voxel sizes, if known."""
        return float(np.sqrt(self.mask.spacing_mm[:2].prod())) if self.metadata.has_geometry else None

    @property
    def voxel_mm3(self) -> float:
        """The volume of a voxel; NaN if unknown."""
        return self.mask.voxel_mm3 if self.metadata.has_geometry else np.nan

    def select_voxels(self, region: CompanionImage) -> BoolArray:
        """Return (voxel,) flags for the mask's voxels in a region on any grid, moved with the scan it was drawn on."""
        return np.asarray(resample_mask(self.anatomy.apply_registration(region), self.mask)[self.mask.data])


def align_exam(
    exam: Exam, *, motion: bool = True, register: bool = True, progress: ProgressCallback = ignore_progress
) -> AlignedExam:
    """Stack the frames, find the mask, register the anatomy, and map B0 and B1.

    Every companion image is validated here, so that a bad one is rejected before the slow steps.
    """
    user_mask = resample_mask(exam.mask, exam.grid) if exam.mask else None
    s0 = exam.s0 and resample_series(exam.s0, exam.grid)
    progress(ProgressEvent(0, "Correcting motion"))
    with attach_error_source(exam.metadata.source):
        stack = stack_scans(exam.series, s0, correct_motion=motion)
    default_mask, default_kind = _segment_mask(exam, stack)
    voxels, mask_kind = (default_mask, default_kind) if user_mask is None else (user_mask, MaskKind.USER)
    stack = exclude_changed_repeats(stack, voxels)
    mask = stack.image.with_data(voxels)

    progress(ProgressEvent(0.3, "Registering"))
    anatomy = derive_anatomy(exam, stack, mask, register=register)
    if exam.mask and anatomy.moved_affines:
        mask = mask.with_data(resample_mask(anatomy.apply_registration(exam.mask), mask))
    labels = sample_labels(anatomy.apply_registration(exam.labels), mask) if exam.labels else None

    progress(ProgressEvent(0.9, "Mapping B0"))
    field_map = estimate_field_map(exam, mask)
    return AlignedExam(
        metadata=exam.metadata,
        stack=stack,
        motion=motion,
        mask=mask,
        mask_kind=mask_kind,
        default_mask=default_mask,
        is_mask_fallback=mask_kind is MaskKind.TISSUE and exam.segment_brain,
        field_map=field_map,
        relative_b1=estimate_relative_b1(exam, mask, field_map),
        labels=labels,
        anatomy=anatomy,
        diagnostics=exam.diagnostics + stack.diagnostics,
    )


def resample_series(series: Series, grid: Image) -> Series:
    """Resample a companion series to the CEST grid."""
    image = series.image.resample_to_grid(grid, "average")
    if not np.isfinite(image.data).any():
        cause = "it does not overlap the CEST series"
        raise InputError(cause, "Give a scan of the same slices, or `none`", series.source)
    return replace(series, image=image.with_data(image.frames))


def _segment_mask(exam: Exam, stack: FrameStack) -> tuple[BoolArray, MaskKind]:
    if exam.segment_brain and not stack.saturation.normalized:
        spacing_mm = stack.image.spacing_mm if exam.metadata.has_geometry else None
        brain = segment_brain(average_bright_frames(stack.image.data), stack.tissue, spacing_mm)
        if brain is not None:
            return brain, MaskKind.BRAIN
    return stack.tissue, MaskKind.TISSUE


def estimate_field_map(exam: Exam, mask: Image) -> FieldMap | None:
    """Return B0 at the voxels of `mask`, from the exam's map, WASSR or WASABI scan; None without any."""
    if exam.b0_map:
        return sample_b0_map(exam.b0_map, mask)
    if exam.wassr:
        return estimate_wassr_map(resample_series(exam.wassr, mask), mask.data)
    if exam.wasabi:
        return estimate_wasabi_map(resample_series(exam.wasabi, mask), mask.data)
    return None


def estimate_relative_b1(exam: Exam, mask: Image, field_map: FieldMap | None) -> FloatArray | None:
    """Return (voxel,) B1 as a fraction of its nominal value; None without a B1 map or WASABI scan."""
    if exam.b1_source is None:
        return None
    if isinstance(exam.b1_source, CompanionImage):
        powers_ut = np.unique(np.concatenate([series.saturation.power_labels for series in exam.series]))
        return sample_b1_map(exam.b1_source, mask, powers_ut[powers_ut > 0])
    if exam.b1_source is exam.wasabi and field_map and field_map.relative_b1 is not None:
        return field_map.relative_b1
    return estimate_wasabi_map(resample_series(exam.b1_source, mask), mask.data).relative_b1
