"""Reduction of an ASL series to motion-corrected perfusion repeats, a mean control image and M0."""

from dataclasses import dataclass, replace

import numpy as np

from spinscout.asl.registration import motion
from spinscout.asl.series.acquisition import AslSeries, InterpretationError, VolumeType, group_by_pld, pair_volumes
from spinscout.asl.series.m0 import M0, realign_m0, select_m0
from spinscout.asl.series.screening import find_clipped_voxels
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import BoolArray, FloatArray, Image, IntArray
from spinscout.errors import InputError

# Slice sums, as fractions of the largest. A head tapers, so a jump from empty to full marks a cropped or padded slab.
_MAX_EMPTY_SLICE_SUM = 0.12
_MIN_FULL_SLICE_SUM = 0.5
_GE_RECEIVER_GAIN = 32  # of the difference image relative to M0, in GE's product sequence
_MAX_UNSCALED_SIGNAL = 0.05  # of M0; a GE difference image with more still has that gain


@dataclass(frozen=True, kw_only=True)
class Subtraction:
    """The perfusion signal of a series, with all images in one head position.

    Attributes:
        source_type: `CONTROL` if control/label pairs were subtracted; otherwise the type of the input volumes.
        repeats: (x, y, slice, repeat) perfusion signal; NaN outside the measured region.
        volume_indices: (repeat,) index in the series.
        uncorrected_repeats: `repeats` without motion correction, whose interpolation smooths the noise.
        control: (x, y, slice) mean control image.
        m0: The calibration image.
        clipped_mask: The voxels at which the series reaches its maximum; None for a precomputed map.
        is_scale_known: False if the vendor's scale factor between the repeats and M0 is not specified.
        motion_parameters: (volume, 6) rigid parameters in mm, as `estimate_volume_motion` returns them.
        displacements_mm: Framewise displacement between successive volumes of one PLD.
        diagnostics: The findings of the subtraction.
    """

    source_type: VolumeType
    repeats: Image
    volume_indices: IntArray
    uncorrected_repeats: FloatArray
    control: FloatArray | None = None
    m0: M0 | None = None
    clipped_mask: BoolArray | None = None
    is_scale_known: bool = True
    motion_parameters: FloatArray | None = None
    displacements_mm: FloatArray | None = None
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def anatomy(self) -> FloatArray | None:
        """The (x, y, slice) image of the static tissue: the mean control, or else M0."""
        return self.m0.data if self.control is None and self.m0 else self.control


def subtract_series(series: AslSeries) -> Subtraction:
    """Subtract the control/label pairs after motion correction, or select the precomputed perfusion volumes.

    Args:
        series: The result of `interpret_series`.

    Raises:
        InterpretationError: If the series has no perfusion signal of any type.
    """
    pairs = pair_volumes(series.acquisition)
    return _subtract_pairs(series, pairs) if len(pairs) else _select_precomputed_volumes(series)


def _select_precomputed_volumes(series: AslSeries) -> Subtraction:
    acquisition = series.acquisition
    preferred_types = (VolumeType.DIFFERENCE, VolumeType.CBF, VolumeType.MAP)
    source_type = next((candidate for candidate in preferred_types if len(acquisition.find_volumes(candidate))), None)
    if source_type is None:
        cause = "the series has no control/label pair of one PLD, and no deltam or cbf volume"
        raise InterpretationError(cause, "Check its aslcontext and PostLabelingDelay")
    volume_indices = acquisition.find_volumes(source_type)
    repeats = series.image.data[..., volume_indices]
    repeats = np.where(_compute_measured_mask(repeats)[..., None], repeats, np.nan)
    subtraction = Subtraction(
        source_type=source_type,
        repeats=series.image.with_data(repeats),
        volume_indices=volume_indices,
        uncorrected_repeats=repeats,
    )
    if source_type != VolumeType.DIFFERENCE:
        return subtraction
    m0, diagnostics = select_m0(series, repeats.mean(axis=3), is_control=False)
    subtraction = replace(subtraction, m0=m0, clipped_mask=find_clipped_voxels(repeats), diagnostics=tuple(diagnostics))
    return (
        _remove_ge_gain(subtraction, m0, acquisition.excitation_count)
        if m0 and acquisition.vendor == "GE"
        else subtraction
    )


def _remove_ge_gain(subtraction: Subtraction, m0: M0, excitation_count: float | None) -> Subtraction:
    """Divide by the receiver gain and the number of summed pairs, unless a converter has already done so."""
    difference = subtraction.repeats.data.mean(axis=3)
    mask = np.isfinite(difference) & (m0.data > np.nanmean(m0.data))
    if difference[mask].sum() <= _MAX_UNSCALED_SIGNAL * m0.data[mask].sum():
        return subtraction
    if not excitation_count:
        return replace(subtraction, is_scale_known=False)
    repeats = subtraction.repeats.data / np.float32(_GE_RECEIVER_GAIN * excitation_count)
    message = f"GE's difference image was divided by {_GE_RECEIVER_GAIN} x {excitation_count:g} excitations."
    return replace(
        subtraction,
        repeats=subtraction.repeats.with_data(repeats),
        uncorrected_repeats=repeats,
        diagnostics=(*subtraction.diagnostics, Diagnostic("ge-scale", "info", message)),
    )


def _subtract_pairs(series: AslSeries, pairs: IntArray) -> Subtraction:
    image = series.image
    diagnostics = []
    if unpaired_count := len(series.acquisition.find_volumes(VolumeType.CONTROL, VolumeType.LABEL)) - pairs.size:
        message = f"Unpaired control or label volumes were excluded: {unpaired_count}."
        diagnostics.append(Diagnostic("unpaired-volumes", "info", message))

    measured_mask = _compute_measured_mask(image.data[..., pairs.ravel()])
    box = tuple(slice(indices.min(), indices.max() + 1) for indices in np.nonzero(measured_mask))
    box_to_grid = np.eye(4)
    box_to_grid[:3, 3] = [axis_slice.start for axis_slice in box]
    slab = Image(np.nan_to_num(image.data[box], posinf=0, neginf=0), image.affine @ box_to_grid)
    tracker, motion_parameters = motion.estimate_volume_motion(slab, pairs, series.acquisition.pld_keys)

    repeats = np.zeros((*image.grid_shape, len(pairs)), np.float32, order="F")
    mean_control = np.zeros(image.grid_shape, np.float32)
    for pair_index, pair in enumerate(pairs):
        control, label = (
            tracker.resample_to_reference(slab.with_data(slab.data[..., index]), motion_parameters[index])
            for index in pair
        )
        repeats[box][..., pair_index] = control - label
        mean_control[box] += control / len(pairs)

    one_or_nan = np.where(measured_mask, np.float32(1), np.float32(np.nan))
    m0, m0_diagnostics = select_m0(series, mean_control * one_or_nan, is_control=True)
    diagnostics += m0_diagnostics
    if m0 is not None:
        m0 = replace(m0, data=m0.data.copy())
        m0.data[box], realignment_diagnostics = realign_m0(slab.with_data(m0.data[box]), mean_control[box], tracker)
        diagnostics += realignment_diagnostics

    with np.errstate(invalid="ignore"):
        uncorrected_repeats = (image.data[..., pairs[:, 0]] - image.data[..., pairs[:, 1]]) * one_or_nan[..., None]
    return Subtraction(
        source_type=VolumeType.CONTROL,
        repeats=image.with_data(repeats * one_or_nan[..., None]),
        volume_indices=pairs[:, 0],
        uncorrected_repeats=uncorrected_repeats,
        control=mean_control * one_or_nan,
        m0=m0,
        clipped_mask=find_clipped_voxels(image.data[..., pairs.ravel()]),
        motion_parameters=motion_parameters,
        displacements_mm=_compute_displacements(motion_parameters, pairs, series.acquisition.pld_keys),
        diagnostics=tuple(diagnostics),
    )


def _compute_measured_mask(volumes: FloatArray) -> BoolArray:
    """Exclude NaN, and the planes of zeros or pure noise that remain where a slab was cropped or padded."""
    mask = np.asarray(np.isfinite(volumes).all(axis=3))
    nonzero_mask = mask & (volumes != 0).any(axis=3)
    if not nonzero_mask.any():
        raise InputError("the image contains only zeros or NaN", "Export it again")
    for plane_axes in ((1, 2), (0, 2), (0, 1)):
        mask &= nonzero_mask.any(axis=plane_axes, keepdims=True)
    slice_sums = np.abs(np.where(mask[..., None], volumes, 0).sum(axis=(0, 1, 3), dtype=float))
    ascending = np.arange(len(slice_sums))
    for slice_order in (ascending, ascending[::-1]):
        empty_count = int(np.argmax(slice_sums[slice_order] > _MAX_EMPTY_SLICE_SUM * slice_sums.max()))
        if empty_count > 1 and slice_sums[slice_order[empty_count]] > _MIN_FULL_SLICE_SUM * slice_sums.max():
            mask[:, :, slice_order[:empty_count]] = False
    return mask


def _compute_displacements(motion_parameters: FloatArray, pairs: IntArray, plds_s: FloatArray) -> FloatArray:
    """Return the displacements between successive volumes of one PLD; if there are none, those within each pair."""
    volume_indices = np.sort(pairs, axis=1).ravel()  # the order of acquisition, even if they are stored in blocks
    has_same_pld = np.diff(group_by_pld(plds_s)[volume_indices]) == 0
    if has_same_pld.any():
        return motion.compute_framewise_displacement(np.diff(motion_parameters[volume_indices], axis=0))[has_same_pld]
    return motion.compute_framewise_displacement(motion_parameters[pairs[:, 0]] - motion_parameters[pairs[:, 1]])
