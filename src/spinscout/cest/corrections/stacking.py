"""An exam's CEST series as one stack of steady-state, motion-corrected frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spinscout.cest.corrections import normalisation
from spinscout.cest.corrections.frame_selection import drop_transient_frames, select_nonblank_frames
from spinscout.cest.corrections.motion import correct_frame_motion, estimate_motion
from spinscout.cest.corrections.references import ReferenceGroup, assign_references
from spinscout.cest.mask import segment_tissue
from spinscout.cest.series import MIN_OFFSET_COUNT, Saturation, Series, ZSpectra, concatenate_saturations
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import BoolArray, FloatArray, Image
from spinscout.errors import InputError


@dataclass(frozen=True)
class FrameStack:
    """All frames of an exam, with what is needed to normalise them.

    Attributes:
        image: (x, y, slice, frame) signal in acquisition order.
        saturation: The saturation of each frame.
        tissue: (x, y, slice) voxels with signal.
        reference_groups: Which frames give the S0 of which others; empty for frames that are already Z.
        normalisation: The source of S0, as text.
        relative: Whether the outermost frames replace S0.
        drift: (frame,) the scanner's signal level divided by its mean.
        carrier_mhz: (frame,) carrier frequencies; NaN where unknown.
        displacement_voxels: (frame,) the motion that was corrected.
        transient_counts: The number of frames excluded for lack of steady state, by series name.
        blank_counts: The number of blank frames excluded, by series name.
        prior_denoising: The method that denoised the series before they were read, if any.
        changed_frames: The indices of the repeats that differ from the first sweep, and are not in the spectra.
    """

    image: Image
    saturation: Saturation
    tissue: BoolArray
    reference_groups: tuple[ReferenceGroup, ...]
    normalisation: str
    relative: bool
    drift: FloatArray
    carrier_mhz: FloatArray
    displacement_voxels: FloatArray
    transient_counts: dict[str, int]
    blank_counts: dict[str, int]
    prior_denoising: str | None = None
    changed_frames: tuple[int, ...] = ()

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """One diagnostic for each series and cause of excluded frames."""
        transient_message = "The first {} frame(s) of {} are too bright for steady state and are excluded."
        blank_message = "{} frame(s) of {} are blank and are excluded."
        diagnostics = tuple(
            Diagnostic(code, "info", message.format(count, name))
            for code, message, counts in (
                ("transient-frames-excluded", transient_message, self.transient_counts),
                ("blank-frames-excluded", blank_message, self.blank_counts),
            )
            for name, count in counts.items()
        )
        if not self.changed_frames:
            return diagnostics
        message = (
            f"The repeated sweeps differ from frame {self.changed_frames[0] + 1} on, as after an injection. The maps "
            f"show the sweeps before it, and {len(self.changed_frames)} frames are excluded. "
            "Use `spinscout dynamic` to map the change."
        )
        return (*diagnostics, Diagnostic("repeats-differ", "warning", message))

    def compute_s0(self, frames: FloatArray) -> FloatArray:
        """Return the first series' S0 from (..., frame) values of this stack, denoised or not."""
        reference_frames = (
            self.reference_groups[0].reference_frames
            if self.reference_groups
            else normalisation.select_outermost_frames(self.saturation.offsets_ppm)
        )
        return np.asarray((frames[..., reference_frames] / self.drift[reference_frames]).mean(axis=-1))

    def normalise_frames(self, frames: FloatArray, mask: BoolArray) -> FloatArray:
        """Return (voxel, frame) Z in acquisition order, from (x, y, slice, frame) values of this stack.

        A voxel with a missing value or without signal is NaN in every frame.
        """
        signal = frames[mask] / self.drift
        z = signal.copy()
        for group in self.reference_groups:
            s0 = signal[:, group.reference_frames].mean(axis=1, keepdims=True)
            z[:, group.frames] = signal[:, group.frames] / np.where(s0 > 0, s0, np.nan)
        z[~(np.isfinite(z).all(axis=1) & z.any(axis=1))] = np.nan
        return np.asarray(z)

    def compute_spectra(self, frames: FloatArray, mask: BoolArray) -> tuple[ZSpectra, ...]:
        """Return the result of `normalise_frames` sorted by power and offset, with the repeats that agree averaged."""
        z = self.normalise_frames(frames, mask)
        if not self.changed_frames:
            return normalisation.group_by_power(z, self.saturation)
        kept_frames = np.delete(np.arange(z.shape[1]), self.changed_frames)
        return normalisation.group_by_power(z[:, kept_frames], self.saturation.take(kept_frames))


def stack_scans(scans: Sequence[Series], s0: Series | None, *, correct_motion: bool = True) -> FrameStack:
    """Exclude blank and transient frames, assign each frame its S0, and correct motion.

    Args:
        scans: The CEST series in acquisition order, on one grid.
        s0: A separate S0 for all of them, on the same grid.
        correct_motion: Whether to correct rigid motion. Frames that are already Z are never corrected, because
            motion cannot be undone in a ratio of images.
    """
    _check_saturation_times(scans)
    is_normalized = scans[0].saturation.normalized
    nonblank_masks = [select_nonblank_frames(scan) for scan in scans]
    nonblank_scans = [
        scan if is_nonblank.all() else scan.take(is_nonblank)
        for scan, is_nonblank in zip(scans, nonblank_masks, strict=True)
    ]
    _check_offset_count(nonblank_scans)
    tissue = segment_tissue(_concatenate_frames(nonblank_scans), is_normalized)
    if not tissue.any():
        raise InputError("no voxel has a finite signal that changes with the offset", "Check the images")
    steady_scans = [drop_transient_frames(scan, tissue) for scan in nonblank_scans]
    paired_s0_frames = None
    if s0 and len(scans) == 1 and s0.frame_count == scans[0].frame_count:
        paired_s0_frames = np.flatnonzero(nonblank_masks[0])[-steady_scans[0].frame_count :]
    references = assign_references(steady_scans, s0, tissue, paired_s0_frames=paired_s0_frames)

    grid = scans[0].image
    frames = _concatenate_frames(references.scans)
    frames[np.isinf(frames)] = np.nan
    displacement_voxels: FloatArray = np.zeros(frames.shape[3])
    if correct_motion and not is_normalized:
        motion = estimate_motion(frames, tissue, grid.spacing_mm)
        frames = correct_frame_motion(frames, motion)
        displacement_voxels = motion.displacement_voxels
        if displacement_voxels.any():
            tissue = segment_tissue(frames)
    carriers_mhz = [np.full(scan.frame_count, scan.saturation.carrier_mhz or np.nan) for scan in references.scans]
    return FrameStack(
        image=grid.with_data(frames),
        saturation=concatenate_saturations([scan.saturation for scan in references.scans]),
        tissue=tissue,
        reference_groups=references.groups,
        normalisation=references.description,
        relative=references.is_relative,
        drift=references.drift,
        carrier_mhz=np.concatenate(carriers_mhz),
        displacement_voxels=displacement_voxels,
        transient_counts=_count_excluded_frames(nonblank_scans, steady_scans),
        blank_counts=_count_excluded_frames(scans, nonblank_scans),
        prior_denoising=next((scan.denoising for scan in scans if scan.denoising), None),
    )


def _concatenate_frames(scans: Sequence[Series]) -> FloatArray:
    return np.concatenate([scan.image.frames for scan in scans], axis=3)


def _check_saturation_times(scans: Sequence[Series]) -> None:
    times_s = concatenate_saturations([scan.saturation for scan in scans]).frame_times_s
    if times_s is not None:
        raise InputError(
            f"its saturation times range from {np.nanmin(times_s):g} to {np.nanmax(times_s):g} s",
            "Choose the scans of one time with --scans, or use `spinscout quantify`",
        )


def _check_offset_count(scans: Sequence[Series]) -> None:
    offset_count = len(np.unique(np.concatenate([scan.saturation.sampled_ppm for scan in scans])))
    if offset_count < MIN_OFFSET_COUNT:
        raise InputError(
            f"it has images at {offset_count} offset(s) within 50 ppm of water (minimum {MIN_OFFSET_COUNT})",
            "Check the offsets' unit, and that the scan finished",
        )


def _count_excluded_frames(before: Sequence[Series], after: Sequence[Series]) -> dict[str, int]:
    return {
        original.name: original.frame_count - reduced.frame_count
        for original, reduced in zip(before, after, strict=True)
        if reduced.frame_count < original.frame_count
    }
