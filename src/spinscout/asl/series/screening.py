"""Detection of corrupted voxels, corrupted volumes and clipped intensities, before anything is averaged."""

from dataclasses import replace

import numpy as np

from spinscout.asl.series.acquisition import AslSeries, group_by_pld, pair_volumes
from spinscout.core.image import BoolArray, FloatArray

_TYPICAL_MAX_QUANTILE = 0.99  # of a volume's nonzero magnitudes
_MAX_VOXEL_RATIO = 15  # of that quantile; vessels stay below it, and a division by almost 0 does not
_MIN_VOXELS_FOR_QUANTILE = 500
_MAX_NAMED_VOXELS = 5
_MIN_VOLUMES_FOR_MEDIAN = 4  # per PLD
_MIN_SLICE_SUM = 0.3  # of the largest; the sums of smaller slices change with head motion
# A dropout changes a slice relative to its neighbour, which motion and labelling do only gradually.
_MAX_SLICE_STEP = 0.12
_MAX_SLICE_STEP_MEDIANS = 6
_MAX_VOLUME_CHANGE = 0.35  # labelling changes even a background-suppressed volume by less
_MAX_EXCLUDED_FRACTION = 0.25  # of the pairs; a series with more corrupted pairs is scored as it is


def exclude_extreme_voxels(series: AslSeries) -> AslSeries:
    """Set the voxels to NaN that exceed the rest of their volume by more than any tissue or vessel can."""
    data = series.image.data
    is_extreme = np.zeros(series.image.grid_shape, bool)
    for volume in np.moveaxis(data, 3, 0):
        magnitudes = np.abs(volume)
        values = magnitudes[(magnitudes > 0) & np.isfinite(magnitudes)]
        if len(values) >= _MIN_VOXELS_FOR_QUANTILE and values.max() > _MAX_VOXEL_RATIO * values.mean():
            is_extreme |= magnitudes > _MAX_VOXEL_RATIO * np.quantile(values, _TYPICAL_MAX_QUANTILE)
    if not is_extreme.any():
        return series
    voxels = np.argwhere(is_extreme).tolist()
    names = ", ".join(str(tuple(voxel)) for voxel in voxels[:_MAX_NAMED_VOXELS])
    message = (
        f"Voxels with extreme values, up to {np.nanmax(np.abs(data[is_extreme])):.3g}, were excluded: {len(voxels)}, "
        f"at {names}{' and others' if len(voxels) > _MAX_NAMED_VOXELS else ''}."
    )
    image = series.image.with_data(np.where(is_extreme[..., None], np.float32(np.nan), data))
    return replace(series, image=image).with_diagnostic("extreme-voxels", "warning", message)


def exclude_corrupted_pairs(series: AslSeries) -> AslSeries:
    """Exclude the few pairs in which a slice or a whole volume has lost or gained signal."""
    pairs = pair_volumes(series.acquisition)
    if not len(pairs):
        return series
    data = series.image.data
    slice_sums = data.sum(axis=(0, 1), where=np.isfinite(data).all(axis=3, keepdims=True), dtype=float)
    groups = group_by_pld(series.acquisition.pld_keys)[pairs[:, 0]]
    is_corrupted = np.zeros(len(pairs), bool)
    for group in np.unique(groups):
        indices = pairs[groups == group].ravel()
        if len(indices) >= _MIN_VOLUMES_FOR_MEDIAN:
            is_corrupted[groups == group] = _find_corrupted_volumes(slice_sums[:, indices]).reshape(-1, 2).any(axis=1)
    if not 0 < is_corrupted.sum() <= _MAX_EXCLUDED_FRACTION * len(pairs):
        return series
    indices = np.sort(pairs[is_corrupted].ravel())
    message = f"Pairs with a signal dropout or spike were excluded: volumes {', '.join(map(str, indices))}."
    series = series.exclude_volumes(indices, "signal dropout or spike in this pair")
    return series.with_diagnostic("pairs-excluded", "warning", message)


def _find_corrupted_volumes(slice_sums: FloatArray) -> BoolArray:
    """Compare the (slice, volume) sums of one PLD with their median."""
    profile = np.median(slice_sums, axis=1)
    is_full = profile > _MIN_SLICE_SUM * profile.max(initial=0)
    if not is_full.any():
        return np.zeros(slice_sums.shape[1], bool)
    ratios = slice_sums[is_full] / profile[is_full, None]
    steps = np.abs(np.diff(ratios, axis=0)).max(axis=0, initial=0)
    max_step = max(_MAX_SLICE_STEP, _MAX_SLICE_STEP_MEDIANS * np.median(steps))
    return np.asarray((steps > max_step) | (np.abs(np.median(ratios, axis=0) - 1) > _MAX_VOLUME_CHANGE))


def find_clipped_voxels(volumes: FloatArray) -> BoolArray:
    """Return the mask of the voxels of (x, y, slice, volume) that reach the maximum in any volume."""
    return np.asarray((volumes == volumes.max(where=np.isfinite(volumes), initial=-np.inf)).any(axis=3))
