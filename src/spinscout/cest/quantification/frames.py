"""An exam's frames in acquisition order, motion-corrected, and the maps that are computed from them.

Unlike `correct_spectra`, this needs no sweep, and it neither sorts, averages nor denoises frames.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spinscout.cest.alignment import resample_series
from spinscout.cest.companions import resample_mask, sample_labels
from spinscout.cest.contrasts.maps import Map
from spinscout.cest.corrections.frame_selection import select_nonblank_frames
from spinscout.cest.corrections.motion import correct_frame_motion, estimate_motion
from spinscout.cest.exam import Exam
from spinscout.cest.mask import average_bright_frames, segment_tissue
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import BoolArray, FloatArray, Image, IntArray, scatter_to_grid
from spinscout.errors import InputError


@dataclass(frozen=True)
class ExamFrames:
    """The signals of an exam's voxels.

    Attributes:
        exam: The source.
        mask: The analysed voxels, on the CEST grid.
        signals: (voxel, frame) values of all series in order; NaN in a blank frame.
        s0_signals: (voxel,) means of the separate S0 scan, if there is one.
        anatomy: The mean of the brightest frames.
        labels: (voxel,) integer labels; 0 is unlabelled.
        diagnostics: The findings of reading and aligning the frames.
    """

    exam: Exam
    mask: Image
    signals: FloatArray
    s0_signals: FloatArray | None
    anatomy: Image
    labels: FloatArray | None
    diagnostics: tuple[Diagnostic, ...]

    @property
    def series_indices(self) -> IntArray:
        """(frame,) the index of each frame's series."""
        return np.repeat(np.arange(len(self.exam.series)), [series.frame_count for series in self.exam.series])

    @property
    def brightness(self) -> FloatArray:
        """(voxel,) signals of `anatomy`, to which the noise of Z is inversely proportional."""
        return np.asarray(self.anatomy.data[self.mask.data])

    @property
    def regions(self) -> dict[str, BoolArray]:
        """(voxel,) flags for the whole mask and for each label, by the names in the tables."""
        regions = {"mask": np.ones(len(self.signals), bool)}
        if self.labels is not None:
            regions |= {f"label {value:.0f}": self.labels == value for value in np.unique(self.labels) if value}
        return regions

    def take(self, voxels: BoolArray, diagnostic: Diagnostic) -> Self:
        """Keep the flagged voxels, and record why."""
        return replace(
            self,
            mask=self.mask.with_data(scatter_to_grid(voxels, self.mask.data) == 1),
            signals=self.signals[voxels],
            s0_signals=None if self.s0_signals is None else self.s0_signals[voxels],
            labels=None if self.labels is None else self.labels[voxels],
            diagnostics=(*self.diagnostics, diagnostic),
        )

    def create_map(self, values: FloatArray, unit: str) -> Map:
        """Scatter (voxel, ...) values to the grid, with NaN outside the mask."""
        return Map(scatter_to_grid(values, self.mask.data), self.mask.affine, unit, values)


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantitativeMaps(Mapping[str, Map]):
    """Maps by the names of their result files: a read-only dictionary of `Map`.

    Attributes:
        by_name: The maps. The standard error of NAME is NAME_se.
        omitted: The cause for each map that the exam does not support.
        frames: The signals that the maps are computed from.
        diagnostics: The findings of every step.
    """

    by_name: Mapping[str, Map]
    omitted: Mapping[str, str]
    frames: ExamFrames
    diagnostics: tuple[Diagnostic, ...]

    def __getitem__(self, name: str) -> Map:
        if name in self.omitted:
            raise KeyError(f"{name} is omitted: {self.omitted[name]}")
        return self.by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def __len__(self) -> int:
        return len(self.by_name)


def collect_frames(exam: Exam, *, motion: bool) -> ExamFrames:
    """Correct motion, and select the voxels of the exam's mask, or else of all tissue."""
    is_normalized = exam.series[0].saturation.normalized
    is_nonblank = np.concatenate([select_nonblank_frames(series) for series in exam.series])
    parts = [series.image.frames for series in exam.series]
    if exam.s0:
        parts.append(resample_series(exam.s0, exam.grid).image.frames.mean(axis=3, keepdims=True))
    frames = np.concatenate(parts, axis=3)[..., np.append(is_nonblank, np.ones(len(parts) - len(exam.series), bool))]
    frames = np.where(np.isinf(frames), np.nan, frames)
    tissue = segment_tissue(frames, is_normalized)
    voxels = resample_mask(exam.mask, exam.grid) if exam.mask else tissue
    diagnostics = list(exam.diagnostics)
    if not is_nonblank.all():
        message = f"{np.count_nonzero(~is_nonblank)} frame(s) are blank and are excluded."
        diagnostics.append(Diagnostic("blank-frames-excluded", "info", message))
    if motion and not is_normalized and tissue.any():
        estimate = estimate_motion(frames, tissue, exam.grid.spacing_mm)
        frames = correct_frame_motion(frames, estimate)
        if moved_count := np.count_nonzero(estimate.displacement_voxels):
            message = f"{moved_count} frame(s) are realigned, by up to {estimate.displacement_voxels.max():.1f} voxels."
            diagnostics.append(Diagnostic("motion-corrected", "info", message))
    voxels = voxels & np.isfinite(frames).all(axis=3) & (frames.max(axis=3) > 0)
    if not voxels.any():
        raise InputError("no voxel of the mask has a finite signal in every frame", "Check the images and the mask")
    mask = exam.grid.with_data(voxels)
    signals = np.full((voxels.sum(), len(is_nonblank)), np.nan)
    signals[:, is_nonblank] = frames[voxels][:, : is_nonblank.sum()]
    return ExamFrames(
        exam=exam,
        mask=mask,
        signals=signals,
        s0_signals=frames[voxels][:, -1] if exam.s0 else None,
        anatomy=mask.with_data(average_bright_frames(frames)),
        labels=sample_labels(exam.labels, mask) if exam.labels else None,
        diagnostics=tuple(diagnostics),
    )


def compute_finite_mean(values: FloatArray, axis: int) -> FloatArray:
    """Average the finite values along `axis`; NaN where there is none."""
    counts = np.isfinite(values).sum(axis=axis)
    return np.asarray(np.nansum(values, axis=axis) / np.where(counts, counts, np.nan))
