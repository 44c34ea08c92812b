"""Inference of the volume types of a series without an aslcontext: labelling slightly lowers the mean intensity."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from spinscout.asl.series.acquisition import VolumeType, VolumeTypes, group_by_pld
from spinscout.asl.series.contrast import Contrast, HeadIntensities, compute_head_mask, fit_contrast
from spinscout.core.image import BoolArray, FloatArray, IntArray

_SIGNIFICANCE_LEVEL = 1e-3  # the probability of assigning an order to a series without perfusion
_CONVENTION_SIGNIFICANCE_LEVEL = 0.1  # suffices to confirm the order that the vendor is known to use
_MIN_RELATIVE_DIFFERENCE = 3e-4  # perfusion gives ten times this even without background suppression
_MAX_NEGATIVE_FRACTION = 0.02  # of the voxels inside the head; magnitude images have none, difference images many
_MIN_M0_TO_DIFFERENCE_RATIO = 2  # of the mean intensities in a series of two volumes
_MIN_M0_TO_SUPPRESSED_RATIO = 1.8  # successive PLDs differ by less
# An M0 at either end is brighter than the series' median, and about as bright as the brightest volume.
_MIN_M0_TO_MEDIAN_RATIO = 1.02
_MIN_M0_TO_MAX_RATIO = 0.9
# Labelling and drift change the mean intensity by less than the larger of these two.
_MAX_DEVIATION_MADS = 6
_MAX_RELATIVE_DEVIATION = 0.02
_MAX_PHASE_COUNT = 32  # bounds the search
_MIN_PHASE_RESIDUAL = 3e-3  # of the mean intensity; a series with a lower residual has one static signal
_MIN_PHASE_GAIN = 3  # the factor by which a model with several PLDs must lower the residual SD
_MAX_EQUIVALENT_SD_RATIO = 1.5  # among models within this factor of the lowest residual SD, the simplest is chosen
_MAX_LEADING_VOLUMES = 2  # an M0 and a dummy


@dataclass(frozen=True)
class InferredOrder:
    """The most likely volume types.

    Attributes:
        volume_types: Each volume's type.
        is_significant: False if no order shows perfusion, so that `volume_types` is unreliable.
        description: The order as a phrase for the user.
        log_p_value: The significance of the control-label contrast.
        phase_indices: (volume,) index of the PLD, if the static signal shows PLDs that were not specified.
    """

    volume_types: VolumeTypes
    is_significant: bool
    description: str
    log_p_value: float = 0.0
    phase_indices: IntArray | None = None


@dataclass(frozen=True)
class _Layout:
    """A hypothesis: the volumes at `indices` alternate in blocks of `block_length`, with the PLDs `groups`."""

    indices: IntArray
    block_length: int
    groups: IntArray
    contrast: Contrast


def infer_order(volumes: FloatArray, plds_s: FloatArray, *, expects_label_first: bool = False) -> InferredOrder:
    """Infer the volume types. Controls and labels may alternate singly, or in blocks as Philips stores them.

    Args:
        volumes: (x, y, slice, volume).
        plds_s: (volume,) PLDs, NaN where unknown.
        expects_label_first: Whether the vendor's sequences alternate singly, starting with a label.
    """
    head = HeadIntensities.from_volumes(volumes)
    intensities = head.means
    volume_types = np.full(len(intensities), VolumeType.UNUSED, object)
    if len(intensities) == 2 and intensities.max() > _MIN_M0_TO_DIFFERENCE_RATIO * intensities.min():
        volume_types[intensities.argmax()] = VolumeType.M0
        volume_types[intensities.argmin()] = VolumeType.DIFFERENCE
        return InferredOrder(tuple(volume_types), True, "an M0 and a difference image")

    pld_groups = group_by_pld(plds_s)
    is_unsuppressed = plds_s == 0 if pld_groups.any() else _find_unsuppressed_volumes(intensities)
    candidates = np.flatnonzero(~is_unsuppressed) if (~is_unsuppressed).sum() >= 2 else np.arange(len(intensities))
    paired = _drop_unpaired_volume(intensities, candidates if pld_groups.any() else _trim_ends(intensities, candidates))
    layouts = [_fit_layout(head, paired, length, pld_groups[paired]) for length in _list_divisors(len(paired) // 2)]
    phase_layout = None if pld_groups.any() else _search_phases(head, candidates, layouts, bool(np.isnan(plds_s).all()))
    max_log_p_value = np.log(_SIGNIFICANCE_LEVEL / len(layouts))
    min_difference = _MIN_RELATIVE_DIFFERENCE * abs(intensities[paired].mean())

    def is_accepted(layout: _Layout) -> bool:
        is_conventional = expects_label_first and layout.block_length == 1 and layout.contrast.difference < 0
        limit = np.log(_CONVENTION_SIGNIFICANCE_LEVEL) if is_conventional else max_log_p_value
        return bool(layout.contrast.log_p_value < limit and abs(layout.contrast.difference) > min_difference)

    # Single alternation has priority: if the PLDs are cycled twice, two long blocks with a drift fit equally well.
    accepted = sorted(filter(is_accepted, layouts), key=lambda fit: (fit.block_length > 1, fit.contrast.log_p_value))
    best = phase_layout or (accepted or layouts)[0]
    is_m0 = intensities > max(
        _MIN_M0_TO_MEDIAN_RATIO * np.median(intensities[best.indices]), _MIN_M0_TO_MAX_RATIO * intensities.max()
    )
    volume_types[is_m0] = VolumeType.M0
    if not is_accepted(best) and _has_negative_interior(volumes[..., candidates]):
        volume_types[candidates] = VolumeType.DIFFERENCE
        return InferredOrder(tuple(volume_types), True, "difference images, because the head contains negative values")

    is_control = _build_signs(len(best.indices), best.block_length) * (best.contrast.difference or 1) > 0
    volume_types[best.indices] = [VolumeType.CONTROL if flag else VolumeType.LABEL for flag in is_control]
    phase_indices = None
    if phase_layout:
        phase_indices = np.zeros(len(intensities), int)
        phase_indices[best.indices] = best.groups
    description = _describe_order(tuple(volume_types), best)
    return InferredOrder(tuple(volume_types), is_accepted(best), description, best.contrast.log_p_value, phase_indices)


def _list_divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def _build_signs(volume_count: int, block_length: int) -> IntArray:
    return 1 - 2 * (np.arange(volume_count) // block_length % 2)


def _fit_layout(head: HeadIntensities, indices: IntArray, block_length: int, groups: IntArray) -> _Layout:
    contrast = fit_contrast(head, indices, _build_signs(len(indices), block_length), groups)
    return _Layout(indices, block_length, groups, contrast)


def _find_unsuppressed_volumes(intensities: FloatArray) -> BoolArray:
    """Select a minority of volumes, at any position, that is much brighter than all others."""
    ascending = np.sort(intensities)
    max_count = max((len(ascending) - 1) // 2, min(2, len(ascending) - 2))
    for count in range(max_count, 0, -1):
        if ascending[-count] > _MIN_M0_TO_SUPPRESSED_RATIO * abs(ascending[-count - 1]):
            return intensities >= ascending[-count]
    return np.zeros(len(intensities), bool)


def _trim_ends(intensities: FloatArray, indices: IntArray) -> IntArray:
    """Drop the leading and trailing volumes whose intensity neither labelling nor drift can explain."""
    median = np.median(intensities[indices])
    deviations = np.abs(intensities[indices] - median)
    is_outlier = deviations > max(_MAX_DEVIATION_MADS * np.median(deviations), _MAX_RELATIVE_DEVIATION * abs(median))
    is_end = np.logical_and.accumulate(is_outlier) | np.logical_and.accumulate(is_outlier[::-1])[::-1]
    return indices[~is_end] if (~is_end).sum() >= 2 else indices


def _drop_unpaired_volume(intensities: FloatArray, indices: IntArray) -> IntArray:
    """Return an even number of volumes. A dummy is first and not in steady state; an aborted pair is last."""
    if len(indices) % 2 == 0:
        return indices
    values = intensities[indices]
    has_dummy = len(values) > 3 and abs(values[-1] - values[-3]) < abs(values[0] - values[2])
    return indices[1:] if has_dummy else indices[:-1]


def _search_phases(
    head: HeadIntensities, candidates: IntArray, single_pld_layouts: list[_Layout], allows_runs: bool
) -> _Layout | None:
    """Find PLDs that differ in their static signal, as under background suppression or a Look-Locker readout.

    The PLDs may cycle or, if `allows_runs`, follow each other in runs, which a head movement can mimic.
    """
    mean_intensity = abs(head.means[candidates].mean())
    single_pld_sd = min(layout.contrast.residual_sd for layout in single_pld_layouts)
    if not _MIN_PHASE_RESIDUAL * mean_intensity < single_pld_sd < np.inf:
        return None

    def generate_layouts() -> Iterator[_Layout]:
        for leading_count in range(len(candidates) % 2, _MAX_LEADING_VOLUMES + 1, 2):
            indices = candidates[leading_count:]
            pair_count = len(indices) // 2
            positions = np.arange(len(indices))
            for length in _list_divisors(pair_count):
                pair_indices = positions // (2 * length) * length + positions % length
                for count in _list_divisors(pair_count)[1:]:
                    groupings = [pair_indices % count, pair_indices // (pair_count // count)][: 1 + allows_runs]
                    for groups in groupings if count <= min(_MAX_PHASE_COUNT, len(indices) - 4) else ():
                        levels = np.bincount(groups, head.means[indices]) / np.bincount(groups)
                        if np.ptp(levels) > _MAX_RELATIVE_DEVIATION * mean_intensity:
                            yield _fit_layout(head, indices, length, groups)

    layouts = [fit for fit in generate_layouts() if _MIN_PHASE_GAIN * fit.contrast.residual_sd < single_pld_sd]
    # Any periodic series fits a layout whose blocks are whole periods, but without a contrast between them.
    layouts = [fit for fit in layouts if fit.contrast.log_p_value < np.log(_SIGNIFICANCE_LEVEL / len(layouts))]
    max_sd = _MAX_EQUIVALENT_SD_RATIO * min((layout.contrast.residual_sd for layout in layouts), default=0)
    equivalent = (layout for layout in layouts if layout.contrast.residual_sd <= max_sd)
    return min(equivalent, key=lambda fit: (-len(fit.indices), fit.groups.max(), fit.block_length), default=None)


def _has_negative_interior(volumes: FloatArray) -> bool:
    interior = volumes[ndimage.binary_erosion(compute_head_mask(volumes), iterations=2)]
    return bool((interior < 0).sum() > _MAX_NEGATIVE_FRACTION * interior.size)


def _describe_order(volume_types: VolumeTypes, layout: _Layout) -> str:
    phrases = [
        f"{count} {name}"
        for volume_type, name in ((VolumeType.M0, "M0"), (VolumeType.UNUSED, "excluded"))
        if (count := volume_types.count(volume_type))
    ]
    blocks = f" in blocks of {layout.block_length}" if layout.block_length > 1 else ""
    phrases.append(f"{volume_types[layout.indices[0]]} first{blocks}")
    if (pld_count := len(set(layout.groups))) > 1:
        phrases.append(f"{pld_count} PLDs")
    return ", ".join(phrases)
