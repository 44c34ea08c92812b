"""Selection of the M0 volumes that calibrate a series, and their correction for incomplete recovery."""

from dataclasses import dataclass, replace

import numpy as np

from spinscout.asl.registration import motion
from spinscout.asl.series import cbf
from spinscout.asl.series.acquisition import AslSeries, VolumeType
from spinscout.asl.series.contrast import HeadIntensities
from spinscout.asl.series.screening import find_clipped_voxels
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import BoolArray, FloatArray, Image, IntArray, as_float32, is_same_grid

_TIME_TOLERANCE_S = 1e-3
_MIN_RECOVERY_GAIN = 1.02  # of the mean intensity; with less, the listed inversion times do not act on M0
_MIN_TO_BRIGHTEST_RATIO = 0.5  # a darker volume is empty or background-suppressed
_MAX_INTENSITY_DEVIATION = 0.2  # from the median of the other M0 volumes
_MIN_CORRELATION = 0.8  # with their voxelwise median
_MIN_VOLUMES_FOR_MEDIAN = 3
_MIN_DISPLACEMENT_MM = 3.0  # M0's different contrast mimics smaller displacements
_MAX_DISPLACEMENT_MM = 30.0  # a larger estimate is a failed registration
_MAX_MISMATCH_RATIO = 0.7  # another position must reduce 1 - correlation with the series to this fraction
_SPACING_TOLERANCE = 0.01  # relative
_MIN_UNSUPPRESSED_RATIO = 0.6  # of the control's intensity to M0's


@dataclass(frozen=True)
class M0:
    """The calibration image, on the series' grid.

    Attributes:
        data: (x, y, slice) fully relaxed magnetisation of tissue.
        source: Its origin, as a phrase for the user.
        clipped_mask: The voxels at the maximum of the stored values; None if M0 is not an image of its own.
    """

    data: FloatArray
    source: str
    clipped_mask: BoolArray | None = None


def select_m0(series: AslSeries, target: FloatArray, *, is_control: bool) -> tuple[M0 | None, list[Diagnostic]]:
    """Return the best available M0.

    Args:
        series: An interpreted series.
        target: (x, y, slice) mean control image if `is_control`, and otherwise the mean difference image.
        is_control: Whether `target` is a control image.
    """
    acquisition = series.acquisition
    diagnostics: list[Diagnostic] = []
    owner = series if len(acquisition.find_volumes(VolumeType.M0)) else series.m0
    if owner:
        perfusion_indices = acquisition.find_volumes(VolumeType.CONTROL, VolumeType.DIFFERENCE)
        indices, recovery_time_s = _select_volumes(owner, acquisition.echo_times_s[perfusion_indices[0]], diagnostics)
        volumes = owner.image.data[..., indices]
        stack = np.stack([volumes.mean(axis=3), as_float32(find_clipped_voxels(volumes))], axis=3)
        stack = _resample_to_series(owner.image.with_data(stack), series.image.with_data(target), diagnostics)
        source = f"{'the series' if owner is series else 'a separate scan'}, volumes {', '.join(map(str, indices))}"
        m0 = M0(stack[..., 0], source, stack[..., 1] > 0.5)
    elif acquisition.blood_m0:
        data = np.full(series.image.grid_shape, acquisition.blood_m0 * cbf.PARTITION_ML_PER_G, np.float32)
        return M0(data, "M0Estimate"), []
    elif is_control and acquisition.is_background_suppressed is False:
        m0 = M0(target, "the mean control image")
        recovery_time_s = float(acquisition.repetition_times_s[acquisition.find_volumes(VolumeType.CONTROL)].mean())
        message = "The mean control image is used as M0, because BackgroundSuppression is false."
        diagnostics.append(Diagnostic("control-as-m0", "info", message))
    else:
        return None, []
    if not (m0.data > 0).any():
        message = "The M0 image is empty or does not overlap the series, and was ignored."
        return None, [*diagnostics, Diagnostic("m0-empty", "warning", message)]
    if recovery_time_s > 0:
        m0 = replace(m0, source=f"{m0.source}, with a recovery time of {recovery_time_s:.3g} s")
    else:
        message = "The repetition time of M0 is not specified, so M0 was not corrected for saturation."
        diagnostics.append(Diagnostic("m0-not-corrected", "warning", message))
    return replace(m0, data=m0.data / np.float32(cbf.compute_m0_recovery(acquisition, recovery_time_s))), diagnostics


def shows_background_suppression(m0: M0, control: FloatArray) -> bool:
    """Return whether the mean `control` image is much darker than M0."""
    mask = np.isfinite(control) & (m0.data > np.nanmean(m0.data))
    return bool(control[mask].sum() < _MIN_UNSUPPRESSED_RATIO * m0.data[mask].sum())


def _select_volumes(owner: AslSeries, echo_time_s: float, diagnostics: list[Diagnostic]) -> tuple[IntArray, float]:
    """Return the intact M0 volumes with the TE nearest to `echo_time_s` and the longest recovery, and its time."""
    acquisition = owner.acquisition
    indices = all_indices = acquisition.find_volumes(VolumeType.M0)
    echo_distances_s = np.nan_to_num(np.abs(acquisition.echo_times_s[indices] - np.nan_to_num(echo_time_s)))
    indices = indices[echo_distances_s <= echo_distances_s.min() + _TIME_TOLERANCE_S]
    recovery_times_s = acquisition.repetition_times_s[indices]
    if acquisition.m0_recovery_time_s:
        recovery_times_s = np.full(len(indices), acquisition.m0_recovery_time_s)
    if len(all_indices) == 1 or not np.isfinite(owner.image.data[..., indices]).all(axis=3).any():
        return indices, float(recovery_times_s[0])

    head = HeadIntensities.from_volumes(owner.image.data[..., indices])
    inversion_times_s = np.nan_to_num(acquisition.plds_s[indices])
    if head.means[inversion_times_s.argmax()] > _MIN_RECOVERY_GAIN * head.means[inversion_times_s.argmin()]:
        recovery_times_s = inversion_times_s
    is_longest = np.nan_to_num(recovery_times_s) >= np.nan_to_num(recovery_times_s).max() - _TIME_TOLERANCE_S
    if is_longest.sum() < len(all_indices):
        message = "Of M0's echoes and recovery times, only the series' echo and the longest time are used."
        diagnostics.append(Diagnostic("m0-volumes-selected", "info", message))
    is_intact = _find_intact_volumes(head.voxels[:, is_longest])
    if not is_intact.all():
        names = ", ".join(map(str, indices[is_longest][~is_intact]))
        message = f"M0 volumes that differ from the others were excluded: {names}."
        diagnostics.append(Diagnostic("m0-volumes-excluded", "warning", message))
    return indices[is_longest][is_intact], float(recovery_times_s[is_longest][0])


def _find_intact_volumes(voxels: FloatArray) -> BoolArray:
    intensities = voxels.mean(axis=0)
    is_bright = intensities >= min(_MIN_TO_BRIGHTEST_RATIO * intensities.max(), intensities.max())
    if is_bright.sum() < _MIN_VOLUMES_FOR_MEDIAN:
        return is_bright
    median = np.median(voxels[:, is_bright], axis=1)
    is_similar = np.array([_compute_mismatch(volume, median) < 1 - _MIN_CORRELATION for volume in voxels.T])
    is_intact = is_similar & (np.abs(intensities - median.mean()) <= _MAX_INTENSITY_DEVIATION * median.mean())
    return is_intact if is_intact.any() else is_bright


def _compute_mismatch(first: FloatArray, second: FloatArray) -> float:
    """Return 1 - correlation over the voxels that are finite in both; 1 if it is undefined."""
    mask = np.isfinite(first) & np.isfinite(second)
    if not (mask.any() and np.ptp(first[mask]) and np.ptp(second[mask])):
        return 1.0
    return float(1 - np.corrcoef(first[mask], second[mask])[0, 1])


def _resample_to_series(stack: Image, target: Image, diagnostics: list[Diagnostic]) -> FloatArray:
    """Resample by the headers, unless the voxels of an equally sized `stack` clearly match `target` as they are."""
    resampled = stack.resample_to_grid(target, "average").data
    if (
        stack.grid_shape == target.grid_shape
        and not is_same_grid(stack.grid_shape, stack.affine, target.grid_shape, target.affine)
        and np.allclose(stack.spacing_mm, target.spacing_mm, rtol=_SPACING_TOLERANCE)
        and _compute_mismatch(stack.data[..., 0], target.data)
        < _MAX_MISMATCH_RATIO * _compute_mismatch(resampled[..., 0], target.data)
    ):
        message = "The position in M0's header contradicts the images, so M0 was given the series' position."
        diagnostics.append(Diagnostic("m0-header-ignored", "warning", message))
        return stack.data
    return resampled


def realign_m0(
    m0: Image, mean_control: FloatArray, tracker: motion.MotionTracker
) -> tuple[FloatArray, list[Diagnostic]]:
    """Register M0 to the series if that clearly improves its correlation with the mean control image."""
    is_measured = np.isfinite(m0.data)
    if _compute_mismatch(m0.data, mean_control) == 1:
        return m0.data, []
    # Outside M0's field of view, the scaled control image stands in for the estimation of the pose.
    gain = m0.data[is_measured].sum() / (mean_control[is_measured].sum() or 1)
    filled = m0.with_data(as_float32(np.where(is_measured, m0.data, gain * mean_control)))
    parameters = tracker.estimate_pose(filled)
    displacement_mm = float(motion.compute_framewise_displacement(parameters))
    if not _MIN_DISPLACEMENT_MM < displacement_mm < _MAX_DISPLACEMENT_MM:
        return m0.data, []
    realigned = tracker.resample_to_reference(filled, parameters)
    realigned[tracker.resample_to_reference(m0.with_data(as_float32(is_measured)), parameters) < 0.5] = np.nan
    if _compute_mismatch(realigned, mean_control) < _MAX_MISMATCH_RATIO * _compute_mismatch(m0.data, mean_control):
        message = f"M0 was realigned to the series by {displacement_mm:.1f} mm."
        return realigned, [Diagnostic("m0-realigned", "info", message)]
    return m0.data, []
