"""Segmentation of tissue, and of the brain in a rodent's head."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu
from skimage.morphology import convex_hull_image

from spinscout.core.image import BoolArray, FloatArray, IntArray, as_float32

# Tissue. The peak and the floor are the 99th and 10th percentiles of the positive intensities.
_THRESHOLD_CAP_PER_PEAK = 0.15
_THRESHOLD_CAP_PER_FLOOR = 1.5
_MAX_NOISE_FLOOR_PER_PEAK = 0.45  # a higher floor is tissue, in an image without air
_MIN_SPECTRAL_CORRELATION = 0.6  # with the mean spectrum, in normalised data
_MIN_COMPONENT_VOXELS = 9
_DILATION_VOXELS = 3

# The contour search. Lengths are fractions of the head's radius, and contrasts are differences of log intensity.
_ANGLES = np.linspace(0, 2 * np.pi, 72, endpoint=False)
_RADII = np.geomspace(0.15, 1.0, 64)
_INTERIOR_RADIUS_COUNT = 20  # the innermost radii, which sample the brain's intensity
_MIN_SLICE_VOXELS = 200
_OPENING_RADIUS = 0.07  # removes thin bright lines, such as the midline's CSF, which would outline one hemisphere
_MIN_RELATIVE_INTENSITY = 0.1  # of the tissue's median; bounds the logarithm in air
_SEEDS_PER_RADIUS = 6
_MIN_SEED_DEPTH = 0.3
_EDGE_HALF_WIDTH = 0.03
_MIN_EDGE_HALF_WIDTH_VOXELS = 0.7
_HALF_SCORE_CONTRAST = 0.15  # the edge score saturates, so a consistent edge outscores a strong but partial one
_MIN_GAP_CONTRAST = 0.5  # below the interior, for a dark gap such as the skull
_MAX_GAP_PENALTY = 0.5
_RADIAL_STEPS = np.arange(-2, 3)  # changes of the radius index between adjacent angles
_RADIAL_STEP_PENALTY = 0.04  # per squared step
_MAX_REWARDED_RADIUS = 0.4  # ventricles and vessels also have sharp contours, so size is rewarded up to this radius

# Acceptance of a contour, which rejects tubes, organs and tumours.
_SURROUNDING_DISTANCES = np.linspace(0.1, 0.3, 5)
_MIN_ENCLOSED_FRACTION = 0.55  # of the angles, with tissue at one of those distances outside the contour
_MIN_EDGE_CONTRAST = 0.05
_MIN_EDGE_FRACTION = 0.8  # of the angles, with that contrast
_MIN_MEDIAN_CONTRAST = 0.12
_BRAIN_AREA_RANGE_MM2 = (12, 260)  # a mouse's olfactory bulbs to a rat's horizontal section
_HEAD_FRACTION_RANGE = (0.08, 0.7)
_MIN_TISSUE_FRACTION = 0.95
_ASPECT_RATIO_RANGE = (1.12, 2.2)
_MIN_ELLIPSE_FILL = 0.95  # the area divided by that of the ellipse with the same second moments
_MAX_MIDLINE_DISTANCE = 0.4  # from the head's centre, in SDs of the brain along its long axis


def average_bright_frames(frames: FloatArray) -> FloatArray:
    """Average the brightest quarter of (x, y, slice, frame) `frames`, which gives S0's contrast with less noise."""
    frames = np.nan_to_num(frames, posinf=0, neginf=0)
    intensities = frames.mean(axis=(0, 1, 2))
    return np.asarray(frames[..., intensities >= np.quantile(intensities, 0.75)].mean(axis=3))


def segment_foreground(image: FloatArray) -> BoolArray:
    """Return the voxels of a magnitude image that are brighter than its background."""
    image = np.nan_to_num(image)
    if not (image > 0).any():
        return image > 0
    peak, floor = np.quantile(image[image > 0], [0.99, 0.1])
    threshold = threshold_otsu(np.sqrt(np.clip(image, 0, peak)).ravel()) ** 2
    # Otsu's threshold adapts to the noise. The cap retains dim tissue, far from a surface coil or with no air around.
    noise_floor = floor if floor < _MAX_NOISE_FLOOR_PER_PEAK * peak else 0
    max_threshold = max(_THRESHOLD_CAP_PER_PEAK * peak, _THRESHOLD_CAP_PER_FLOOR * noise_floor)
    return np.asarray(image > min(threshold, max_threshold))


def segment_tissue(frames: FloatArray, normalized: bool = False) -> BoolArray:
    """Return the voxels of (x, y, slice, frame) `frames` that contain tissue.

    If the frames are `normalized` by S0, air is as bright as tissue, and is recognised by its random spectra.
    """
    image = average_bright_frames(frames)
    mask = np.isfinite(frames).all(axis=3) & (image > 0) & (frames.max(axis=3) > frames.min(axis=3))
    if not mask.any():
        return np.asarray(mask)
    if normalized:
        spectra = frames[mask] - frames[mask].mean(axis=1, keepdims=True)
        spectra /= np.linalg.norm(spectra, axis=1, keepdims=True)
        mean_spectrum = spectra.mean(axis=0)
        mask[mask] = spectra @ mean_spectrum > _MIN_SPECTRAL_CORRELATION * np.linalg.norm(mean_spectrum)
    else:
        mask &= segment_foreground(image)
    labels, _ = ndimage.label(mask)
    sizes = np.bincount(labels.ravel())
    min_size = min(_MIN_COMPONENT_VOXELS, int(sizes[1:].max(initial=0)))
    return np.asarray(mask & (sizes >= min_size)[labels])


def dilate_mask(mask: BoolArray) -> BoolArray:
    """Dilate `mask` by three voxels in plane, so that its boundary voxels have neighbours for denoising."""
    return np.asarray(ndimage.binary_dilation(mask, np.ones((3, 3, 1), bool), iterations=_DILATION_VOXELS))


def segment_brain(image: FloatArray, tissue: BoolArray, spacing_mm: FloatArray | None) -> BoolArray | None:
    """Segment the brain in a rodent's head, slice by slice.

    Args:
        image: (x, y, slice) image with S0's contrast.
        tissue: The result of `segment_tissue`.
        spacing_mm: (3,) voxel size. If None, voxels are taken as square and the brain's area is not checked.

    Returns:
        The mask, or None unless over half of the slices with tissue show a brain. The others copy the nearest.
    """
    slice_indices = np.flatnonzero(tissue.any(axis=(0, 1))).tolist()
    slice_masks = {
        index: slice_mask
        for index in slice_indices
        if (slice_mask := _segment_slice(image[:, :, index], tissue[:, :, index], spacing_mm)) is not None
    }
    if len(slice_masks) <= len(slice_indices) / 2:
        return None
    mask = np.zeros_like(tissue)
    for index in slice_indices:
        mask[:, :, index] = slice_masks[min(slice_masks, key=lambda other_index: abs(other_index - index))]
    return mask & tissue


@dataclass(frozen=True)
class _Contour:
    """A closed contour with one point at each of _ANGLES."""

    origin: FloatArray  # (2,) voxel index
    radii_mm: FloatArray  # (angle,)
    points: FloatArray  # (angle, 2) voxel indices
    contrasts: FloatArray  # (angle,) outward decrease of log intensity


def _compute_directions(spacing: FloatArray) -> FloatArray:
    """Return the (angle, 2) index offsets of 1 mm along each of _ANGLES."""
    return np.asarray(np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) / spacing)


def _segment_slice(image: FloatArray, tissue: BoolArray, spacing_mm: FloatArray | None) -> BoolArray | None:
    """Return the interior of the contour with the most consistent outward darkening, if it resembles a brain."""
    spacing = np.ones(2) if spacing_mm is None else spacing_mm[:2]
    if tissue.sum() < _MIN_SLICE_VOXELS:
        return None
    head = convex_hull_image(tissue)
    head_radius = np.sqrt(head.sum() * spacing.prod() / np.pi)
    opened = ndimage.grey_opening(image, size=2 * np.ceil(_OPENING_RADIUS * head_radius / spacing).astype(int) + 1)
    log_image = np.log(np.maximum(opened, _MIN_RELATIVE_INTENSITY * np.median(image[tissue])))
    depth = ndimage.distance_transform_edt(head, spacing)
    stride = np.maximum(np.round(head_radius / _SEEDS_PER_RADIUS / spacing), 1).astype(int)
    seeds = np.argwhere(depth[:: stride[0], :: stride[1]] > _MIN_SEED_DEPTH * head_radius) * stride
    if not len(seeds):
        return None
    contour = _find_contour(log_image, head, head_radius, spacing, seeds)
    # Rays from the contour's centre cross it at right angles, so the search is repeated from there.
    centre = (contour.points.min(axis=0) + contour.points.max(axis=0)) / 2
    contour = _find_contour(log_image, head, head_radius, spacing, centre[None])

    offsets = (np.moveaxis(np.indices(image.shape), 0, -1) - contour.origin) * spacing
    voxel_angles = np.arctan2(offsets[..., 1], offsets[..., 0])
    brain = np.linalg.norm(offsets, axis=-1) <= np.interp(voxel_angles, _ANGLES, contour.radii_mm, period=2 * np.pi)
    min_area, max_area = _BRAIN_AREA_RANGE_MM2
    is_brain = (
        np.mean(contour.contrasts > _MIN_EDGE_CONTRAST) >= _MIN_EDGE_FRACTION
        and np.median(contour.contrasts) >= _MIN_MEDIAN_CONTRAST
        and _is_enclosed(contour, tissue, head_radius, spacing)
        and (spacing_mm is None or min_area <= brain.sum() * spacing.prod() <= max_area)
        and _has_brain_geometry(brain, head, tissue, spacing)
    )
    return brain if is_brain else None


def _find_contour(
    log_image: FloatArray, head: BoolArray, head_radius: float, spacing: FloatArray, seeds: FloatArray
) -> _Contour:
    """Return the best contour around any of the (seed, 2) voxel indices."""
    directions = _compute_directions(spacing)
    rays = seeds[:, None, None] + head_radius * _RADII[:, None] * directions[:, None]

    def sample_rays(values: FloatArray | BoolArray, radial_shift: float) -> FloatArray:
        points = np.moveaxis(rays + radial_shift * directions[:, None], -1, 0)
        return np.asarray(ndimage.map_coordinates(as_float32(values), points, order=1, mode="nearest"))

    half_width = max(_EDGE_HALF_WIDTH * head_radius, _MIN_EDGE_HALF_WIDTH_VOXELS * float(spacing.mean()))
    inner = sample_rays(log_image, -half_width)
    contrast = np.subtract(inner, sample_rays(log_image, half_width))
    # The head's boundary has half weight: a brain may touch it, but is mostly surrounded by other tissue.
    weight = 0.5 + 0.5 * sample_rays(head, 2 * half_width)
    edge_scores = contrast / (np.abs(contrast) + _HALF_SCORE_CONTRAST) * weight
    # The brain ends at the first dark gap; bright fat and glands beyond it also have contours.
    interior = np.median(inner[:, :, :_INTERIOR_RADIUS_COUNT], axis=(1, 2), keepdims=True)
    gap_contrast = interior - np.minimum.accumulate(inner, axis=2)
    gap_penalty = np.clip(2 * (gap_contrast - _MIN_GAP_CONTRAST), 0, _MAX_GAP_PENALTY)
    scores, paths = _find_closed_paths(edge_scores - gap_penalty)
    seed = int(scores.argmax())
    index = (seed, np.arange(len(_ANGLES)), paths[seed])
    return _Contour(rays[seed, :, 0].mean(axis=0), head_radius * _RADII[paths[seed]], rays[index], contrast[index])


def _find_closed_paths(edge_scores: FloatArray) -> tuple[FloatArray, IntArray]:
    """Find each seed's best smooth path through (seed, angle, radius) `edge_scores`, by dynamic programming.

    Returns:
        The (seed,) scores and the (seed, angle) radius indices.
    """
    seed_count, angle_count, radius_count = edge_scores.shape
    predecessors = np.clip(np.arange(radius_count) + _RADIAL_STEPS[:, None], 0, radius_count - 1)
    totals = np.zeros((seed_count, radius_count))
    backpointers = []
    for angle in range(2 * angle_count):  # the middle of two revolutions is independent of the path's start
        candidates = totals[:, predecessors] - _RADIAL_STEP_PENALTY * _RADIAL_STEPS[:, None] ** 2
        backpointers.append(predecessors[candidates.argmax(axis=1), np.arange(radius_count)])
        totals = candidates.max(axis=1) + edge_scores[:, angle % angle_count]
    paths = np.zeros((seed_count, angle_count), int)
    radius_indices = totals.argmax(axis=1)
    for angle in range(2 * angle_count - 1, angle_count // 2 - 1, -1):
        paths[:, angle % angle_count] = radius_indices
        radius_indices = backpointers[angle][np.arange(seed_count), radius_indices]
    size_weight = np.sqrt(np.minimum(_RADII[paths].mean(axis=1), _MAX_REWARDED_RADIUS))
    return totals.max(axis=1) / (2 * angle_count) * size_weight, paths


def _is_enclosed(contour: _Contour, tissue: BoolArray, head_radius: float, spacing: FloatArray) -> bool:
    points = contour.points + _SURROUNDING_DISTANCES[:, None, None] * head_radius * _compute_directions(spacing)
    has_tissue_outside = ndimage.map_coordinates(tissue, np.moveaxis(points, -1, 0), order=0).any(axis=0)
    return bool(has_tissue_outside.mean() >= _MIN_ENCLOSED_FRACTION)


def _has_brain_geometry(brain: BoolArray, head: BoolArray, tissue: BoolArray, spacing: FloatArray) -> bool:
    """Return whether `brain` is an ellipse of tissue on the head's midline, with a plausible fraction of its area."""
    min_fraction, max_fraction = _HEAD_FRACTION_RANGE
    if not min_fraction <= brain.sum() / head.sum() <= max_fraction or tissue[brain].mean() < _MIN_TISSUE_FRACTION:
        return False
    points = np.argwhere(brain) * spacing
    variances, axes = np.linalg.eigh(np.cov(points.T))
    ellipse_fill = brain.sum() * spacing.prod() / (4 * np.pi * np.sqrt(variances.prod()))
    centre_distances = np.abs(((np.argwhere(head) * spacing).mean(axis=0) - points.mean(axis=0)) @ axes)
    min_aspect, max_aspect = _ASPECT_RATIO_RANGE
    return bool(
        min_aspect <= np.sqrt(variances[1] / variances[0]) <= max_aspect
        and ellipse_fill > _MIN_ELLIPSE_FILL
        and centre_distances.min() < _MAX_MIDLINE_DISTANCE * np.sqrt(variances[1])
    )
