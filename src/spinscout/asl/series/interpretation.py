"""Completion of an acquisition's description from its images, and validation against them."""

from dataclasses import replace

import numpy as np

from spinscout.asl.series.acquisition import (
    Acquisition,
    AslSeries,
    InterpretationError,
    VolumeType,
    group_by_pld,
    pair_volumes,
)
from spinscout.asl.series.contrast import HeadIntensities, fit_contrast
from spinscout.asl.series.screening import exclude_corrupted_pairs, exclude_extreme_voxels
from spinscout.asl.series.volume_order import infer_order
from spinscout.core.image import FloatArray, IntArray
from spinscout.errors import InputError

CONTEXT_REMEDY = "List the type of each volume in an aslcontext.tsv beside the scan, or give one with --context"
_IMAGE_SOURCE = "the image intensities"
_ECHO_TOLERANCE_S = 1e-3
_MIN_LOG_LIKELIHOOD_RATIO = 3.0  # by which one arrangement of listed times must exceed the other
_MIN_GROUP_VARIANCE = 1e-12  # relative to the mean square; keeps the likelihood of noise-free data finite
_MAX_CONTEXT_P_VALUE = 0.01  # a context whose contrast is positive at this level is not questioned
_MAX_CONTRADICTION_P_VALUE = 1e-6  # an inferred order must reach this level to contradict a context
_MIN_CONTRADICTION_ALTERNATIONS = 7  # a head movement can mimic an order with fewer
_MIN_CONTEXT_AGREEMENT = 0.75  # the fraction of volumes on which a correct context and the inferred order agree
_MIN_M0_TO_CONTROL_RATIO = 0.5  # within one series, M0 is never darker than this
_MIN_DIFFERENCE_ROUGHNESS_RATIO = 1.5  # a difference image is noisier than M0, relative to its mean


def interpret_series(series: AslSeries) -> AslSeries:
    """Return the series with a type for each volume, and with the unusable volumes and voxels excluded.

    Raises:
        InterpretationError: If the description contradicts the images.
        InputError: If the image is empty.
    """
    if not (np.isfinite(series.image.data).all(axis=3) & series.image.data.any(axis=3)).any():
        raise InputError("the image contains only zeros or NaN", "Export it again")
    series = exclude_extreme_voxels(series)
    head = HeadIntensities.from_volumes(series.image.data)
    series = _assign_listed_echoes(series, head)
    echo_times_s = np.nan_to_num(series.acquisition.echo_times_s)
    has_context = series.acquisition.volume_types is not None
    if not has_context:
        series = _infer_volume_types(series, np.flatnonzero(echo_times_s <= echo_times_s.min() + _ECHO_TOLERANCE_S))
    series = _assign_listed_timing(_exclude_later_echoes(series), head)
    if has_context:
        _validate_context(series, head)
    return exclude_corrupted_pairs(series)


def _exclude_later_echoes(series: AslSeries) -> AslSeries:
    acquisition = series.acquisition
    indices = acquisition.find_volumes(VolumeType.CONTROL, VolumeType.LABEL, VolumeType.DIFFERENCE, VolumeType.UNUSED)
    first_echo_s = np.fmin.reduce(acquisition.echo_times_s[indices], initial=np.inf)
    later_indices = indices[acquisition.echo_times_s[indices] > first_echo_s + _ECHO_TOLERANCE_S]
    if not len(later_indices):
        return series
    message = f"Only the first echo, at {1000 * first_echo_s:g} ms, is used."
    return series.exclude_volumes(later_indices, "later echo").with_diagnostic("echoes-excluded", "info", message)


def _infer_volume_types(series: AslSeries, indices: IntArray) -> AslSeries:
    """Infer the types of the volumes at `indices`. The other volumes are unused."""
    acquisition = series.acquisition
    volumes = series.image.data if len(indices) == len(acquisition.plds_s) else series.image.data[..., indices]
    if len(indices) < 2:
        raise InterpretationError("the series has one volume per echo, of unknown type", CONTEXT_REMEDY)
    if acquisition.vendor == "GE" and len(indices) == 2 == len(acquisition.plds_s):
        # GE's scaled difference image can be as bright as its M0.
        roughness = np.nanmean(np.abs(np.diff(volumes, 2, axis=0)), axis=(0, 1, 2)) / np.nanmean(volumes, (0, 1, 2))
        if roughness.max() > _MIN_DIFFERENCE_ROUGHNESS_RATIO * roughness.min():
            types = (VolumeType.M0, VolumeType.DIFFERENCE)[:: 1 if roughness.argmax() else -1]
            return replace(series, acquisition=acquisition.with_values("the images' noise", volume_types=types))

    order = infer_order(volumes, acquisition.plds_s[indices], expects_label_first=acquisition.vendor == "SIEMENS")
    volume_types = np.full(len(acquisition.plds_s), VolumeType.UNUSED, object)
    volume_types[indices] = order.volume_types
    acquisition = acquisition.with_values(_IMAGE_SOURCE, volume_types=tuple(volume_types))
    acquisition = replace(acquisition, is_order_known=order.is_significant)
    if order.phase_indices is not None:
        phase_indices = np.zeros(len(volume_types), int)
        phase_indices[indices] = order.phase_indices
        # A single PLD in the sidecar cannot describe several.
        acquisition = replace(acquisition, phase_indices=phase_indices, plds_s=np.full(len(volume_types), np.nan))
    series = replace(series, acquisition=acquisition)
    if not order.is_significant:
        return series
    message = f"No aslcontext was found, so the volume order was inferred: {order.description}."
    return series.with_diagnostic("order-inferred", "info", message)


def _select_arrangement(features: FloatArray, value_count: int) -> IntArray | None:
    """Decide whether `value_count` values cycle or follow each other in runs, from (item, feature) intensities.

    Returns:
        (item,) index of each item's value; None if the count does not fit or the intensities do not decide.
    """
    item_count = len(features)
    if item_count % value_count:
        return None
    positions = np.arange(item_count)
    if item_count == value_count:
        return positions
    arrangements = (positions % value_count, positions // (item_count // value_count))
    log_likelihoods = []
    for groups in arrangements:
        design = np.column_stack([groups[:, None] == np.arange(value_count), positions])  # the last column is drift
        variances = np.var(features - design @ np.linalg.lstsq(design, features)[0], axis=0)
        floor = _MIN_GROUP_VARIANCE * np.mean(features**2)
        log_likelihoods.append(-(item_count - value_count - 1) / 2 * np.log(variances + floor).sum())
    return arrangements[np.argmax(log_likelihoods)] if np.ptp(log_likelihoods) > _MIN_LOG_LIKELIHOOD_RATIO else None


def _assign_listed_echoes(series: AslSeries, head: HeadIntensities) -> AslSeries:
    acquisition = series.acquisition
    listed_s = acquisition.unassigned_times_s.get("echo_times_s")
    if listed_s is None:
        return series
    arrangement = _select_arrangement(head.means[:, None], len(listed_s))
    if arrangement is None:
        cause = f"EchoTime has {len(listed_s)} values for {len(head.means)} volumes"
        raise InterpretationError(cause, "Give one value per volume in the sidecar")
    source = f"{acquisition.sources['echo_times_s']}, assigned by {_IMAGE_SOURCE}"
    return replace(series, acquisition=acquisition.with_values(source, echo_times_s=listed_s[arrangement]))


def _assign_listed_timing(series: AslSeries, head: HeadIntensities) -> AslSeries:
    """Assign the PLDs and labelling durations that the sidecar lists once, or once per pair, to the volumes."""
    for name, key in (("plds_s", "PostLabelingDelay"), ("labelling_durations_s", "LabelingDuration")):
        acquisition = series.acquisition
        listed_s = acquisition.unassigned_times_s.get(name)
        if listed_s is None or not acquisition.is_order_known:
            continue
        times_s = _distribute_times(acquisition, head, listed_s)
        if times_s is None:
            message = f"{key} has {len(listed_s)} values for {len(head.means)} volumes, and was ignored."
            series = series.with_diagnostic("time-ignored", "warning", message)
            continue
        acquisition = acquisition.with_values(f"{acquisition.sources[name]}, assigned to the pairs", **{name: times_s})
        series = replace(
            series, acquisition=replace(acquisition, phase_indices=None) if name == "plds_s" else acquisition
        )
    return series


def _distribute_times(acquisition: Acquisition, head: HeadIntensities, listed_s: FloatArray) -> FloatArray | None:
    times_s = np.full(len(head.means), np.nan)
    indices = acquisition.find_volumes(VolumeType.CONTROL, VolumeType.LABEL, VolumeType.DIFFERENCE)
    if len(listed_s) == len(indices):
        times_s[indices] = listed_s
        return times_s
    pairs = pair_volumes(replace(acquisition, plds_s=times_s, phase_indices=None))
    items = pairs if len(pairs) else indices[:, None]
    features = head.means[items] @ np.array([[1, 1], [1, -1]]) if len(pairs) else head.means[items]
    if "vepcasl" in acquisition.sequence_name:  # Oxford's sequences cycle through their list
        arrangement: IntArray | None = np.arange(len(items)) % len(listed_s)
    else:
        arrangement = _select_arrangement(features, len(listed_s)) if len(items) else None
    if arrangement is None:
        return None
    times_s[items] = listed_s[arrangement][:, None]
    return times_s


def _validate_context(series: AslSeries, head: HeadIntensities) -> None:
    """Raise an InterpretationError if the intensities clearly show other volume types than the specified ones."""
    acquisition = series.acquisition
    pairs = pair_volumes(acquisition)
    if not len(pairs):
        return
    indices = np.sort(pairs.ravel())
    source = acquisition.sources.get("volume_types", "the aslcontext")
    m0_indices = acquisition.find_volumes(VolumeType.M0)
    brightest = indices[head.means[indices].argmax()]
    if len(m0_indices) and head.means[m0_indices].max() < _MIN_M0_TO_CONTROL_RATIO * head.means[brightest]:
        cause = f"{source} lists volume {m0_indices[0]} as M0, but volume {brightest} is much brighter"
        raise InterpretationError(cause, "Correct the aslcontext; volumes are counted from 0")
    is_control = np.isin(indices, pairs[:, 0])
    contrast = fit_contrast(head, indices, np.where(is_control, 1, -1), group_by_pld(acquisition.pld_keys)[indices])
    if contrast.difference > 0 and contrast.log_p_value < np.log(_MAX_CONTEXT_P_VALUE):
        return
    order = infer_order(series.image.data[..., indices], acquisition.plds_s[indices])
    is_inferred_control = np.array([volume_type == VolumeType.CONTROL for volume_type in order.volume_types])
    if (
        order.log_p_value < np.log(_MAX_CONTRADICTION_P_VALUE)
        and np.diff(is_inferred_control).sum() >= _MIN_CONTRADICTION_ALTERNATIONS
        and np.mean(is_inferred_control == is_control) < _MIN_CONTEXT_AGREEMENT
    ):
        cause = f"the order in {source} contradicts the images, whose pairs are {order.description}"
        raise InterpretationError(cause, "Correct the aslcontext")
