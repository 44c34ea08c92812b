"""The choice of each frame's S0: a separate scan, reference frames, or the outermost offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spinscout.cest.corrections import normalisation
from spinscout.cest.corrections.frame_selection import compute_frame_levels, drop_transient_frames
from spinscout.cest.series import UNSATURATED_PPM, Series
from spinscout.core.image import BoolArray, FloatArray, IntArray, as_float32
from spinscout.errors import InputError

_SEPARATE_S0_OFFSET_PPM = 1000.0  # the nominal offset of the stack's frame that holds a separate S0
_MAX_PLAUSIBLE_Z = 1.3  # noise and a transient first frame stay below this
_Z_CHECK_QUANTILE = 0.8  # of the tissue's voxels, so that noise at the rim is ignored


@dataclass(frozen=True)
class ReferenceGroup:
    """Frames of a stack that share one S0.

    Attributes:
        frames: The indices of the frames.
        reference_frames: The indices of the frames whose mean is their S0.
    """

    frames: IntArray
    reference_frames: IntArray


@dataclass(frozen=True)
class ReferenceAssignment:
    """Series on one intensity scale, and the S0 of their concatenated frames.

    Attributes:
        scans: The series, followed by the mean of a separate S0 if there is one.
        groups: Which frames give the S0 of which others.
        drift: (frame,) the scanner's signal level divided by its mean.
        description: The source of S0, as text.
        is_relative: Whether the outermost frames replace S0.
    """

    scans: Sequence[Series]
    groups: tuple[ReferenceGroup, ...]
    drift: FloatArray
    description: str
    is_relative: bool = False


def assign_references(
    scans: Sequence[Series], s0: Series | None, tissue: BoolArray, *, paired_s0_frames: IntArray | None = None
) -> ReferenceAssignment:
    """Choose the S0 of every frame, and estimate the drift.

    Args:
        scans: The CEST series, without blank or transient frames.
        s0: A separate S0 for all of them, on the same grid.
        tissue: (x, y, slice) voxels with signal.
        paired_s0_frames: If `s0` has a frame for each CEST frame, the indices of those that pair with `scans[0]`.
    """
    drift = as_float32(np.concatenate([_estimate_scan_drift(scan, tissue) for scan in scans]))
    if scans[0].saturation.normalized:
        _check_z_range(scans, tissue)
        return ReferenceAssignment(scans, (), drift, "already normalised")
    if s0:
        return _assign_separate_s0(scans, s0, tissue, drift, paired_s0_frames)
    if any(scan.saturation.is_reference.any() for scan in scans):
        return _assign_reference_frames(scans, tissue, drift)
    return _assign_outermost_frames(scans, drift)


def _assign_separate_s0(
    scans: Sequence[Series], s0: Series, tissue: BoolArray, drift: FloatArray, paired_frames: IntArray | None
) -> ReferenceAssignment:
    if not (s0.image.frames[tissue] > 0).all(axis=1).any():
        raise InputError(f"its S0, {s0.name}, has no signal in the tissue", "Give another with --m0, or --m0 none")
    if paired_frames is None:
        s0 = drop_transient_frames(s0, tissue)
    else:  # the S0 frames measure the drift directly
        levels = compute_frame_levels(s0, tissue)
        drift = (levels / levels.mean())[paired_frames]
    mean_s0 = replace(
        s0,
        image=s0.image.with_data(s0.image.frames.mean(axis=3, keepdims=True)),
        saturation=replace(
            s0.saturation.take(np.arange(1)), offsets_ppm=np.full(1, _SEPARATE_S0_OFFSET_PPM), b1_ut=np.zeros(1)
        ),
    )
    scaled_scans = [*normalisation.match_s0_scale(list(scans), mean_s0, tissue), mean_s0]
    groups = _group_frames(scaled_scans, [len(scans)] * len(scaled_scans))
    return ReferenceAssignment(scaled_scans, groups, as_float32(np.append(drift, 1)), f"S0 from {s0.name}")


def _assign_reference_frames(scans: Sequence[Series], tissue: BoolArray, drift: FloatArray) -> ReferenceAssignment:
    """Give each series its own reference frames, or those of the nearest series that has some."""
    candidates = [index for index, scan in enumerate(scans) if scan.saturation.is_reference.any()]
    source_indices = [min(candidates, key=lambda candidate: abs(candidate - index)) for index in range(len(scans))]
    scaled_scans = list(scans)
    for index, source_index in enumerate(source_indices):
        source = scans[source_index]
        s0 = source.take(normalisation.select_reference_frames(source.saturation))
        if source_index != index:
            (scaled_scans[index],) = normalisation.match_s0_scale([scans[index]], s0, tissue)
        elif compute_frame_levels(source, tissue).max() > _MAX_PLAUSIBLE_Z * compute_frame_levels(s0, tissue).mean():
            raise InputError(
                f"the reference frames of {s0.name} are much darker than its saturated frames",
                "Check that the offsets are in the frames' order, or give an S0 scan with --m0",
            )
    return ReferenceAssignment(scaled_scans, _group_frames(scaled_scans, source_indices), drift, "reference frames")


def _assign_outermost_frames(scans: Sequence[Series], drift: FloatArray) -> ReferenceAssignment:
    """Normalise each power by its frames furthest from water."""
    gain_by_power: dict[float, float | None] = {}
    for scan in scans:
        gain = scan.gain.value if scan.gain else None
        if gain_by_power.setdefault(float(scan.saturation.power_labels[0]), gain) != gain:
            raise InputError("the parts of one spectrum have different receiver gains", "Give an S0 scan with --m0")
    offsets_ppm = np.concatenate([scan.saturation.offsets_ppm for scan in scans])
    power_labels = np.concatenate([scan.saturation.power_labels for scan in scans])
    frames_by_power = [np.flatnonzero(power_labels == label) for label in np.unique(power_labels)]
    groups = tuple(
        ReferenceGroup(frames, frames[normalisation.select_outermost_frames(offsets_ppm[frames])])
        for frames in frames_by_power
    )
    return ReferenceAssignment(scans, groups, drift, "outermost frames (relative)", is_relative=True)


def _group_frames(scans: Sequence[Series], source_indices: Sequence[int]) -> tuple[ReferenceGroup, ...]:
    """Pair the frames of each series with the reference frames of the series at its source index."""
    ends = np.cumsum([scan.frame_count for scan in scans])
    frames_by_scan = np.split(np.arange(ends[-1]), ends[:-1])
    return tuple(
        ReferenceGroup(frames, frames_by_scan[index][normalisation.select_reference_frames(scans[index].saturation)])
        for frames, index in zip(frames_by_scan, source_indices, strict=True)
    )


def _estimate_scan_drift(scan: Series, tissue: BoolArray) -> FloatArray:
    is_reference = normalisation.select_reference_frames(scan.saturation)
    if not is_reference.any() or scan.saturation.normalized:
        return np.ones(scan.frame_count)
    # MT attenuates the two sides of water differently, so only the reference frames at one offset give the trend.
    offsets_ppm = np.where(scan.saturation.b1_ut == 0, np.inf, scan.saturation.offsets_ppm.round(0))
    offsets_ppm = np.where(np.abs(offsets_ppm) >= UNSATURATED_PPM, np.abs(offsets_ppm), offsets_ppm)
    is_comparable = is_reference & (offsets_ppm == offsets_ppm[is_reference][0])
    return normalisation.estimate_drift(compute_frame_levels(scan, tissue), is_comparable)


def _check_z_range(scans: Sequence[Series], tissue: BoolArray) -> None:
    max_z = max(float(np.quantile(scan.image.frames[tissue], _Z_CHECK_QUANTILE, axis=0).max()) for scan in scans)
    if max_z > _MAX_PLAUSIBLE_Z:
        raise InputError(
            f"it is marked Normalized, but Z would reach {max_z:.3g}", "Save Z as a fraction, or remove Normalized"
        )
