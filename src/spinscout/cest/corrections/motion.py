"""Rigid motion between frames whose contrast changes with the saturation offset.

A pose is a translation in mm and a rotation vector in radians. A misfit is the fraction of the variance of a frame's
edge image that the template does not explain.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from spinscout.core.image import BoolArray, FloatArray, IntArray, as_float32
from spinscout.numerics.registration import RigidModel, RobustLeastSquares, Step, sample_volume, solve_gauss_newton

_MIN_DISPLACEMENT_VOXELS = 0.25  # below it, the error of interpolation exceeds that of the motion
_MIN_SLICES_FOR_3D = 8
_MIN_MATRIX_SIZE = 16  # voxels along each in-plane axis
_MIN_TISSUE_VOXELS = 64
_MIN_RELATIVE_INTENSITY = 0.25  # of the brightest frame; darker frames are not registered
_TEMPLATE_FRAME_COUNT = 5  # the first bright frames: enough for a median, and too few to span much motion
_COARSE_SIGMA_VOXELS = 3.0
_FINE_SIGMA_VOXELS = 1.0
_MAX_POINTS = 3000  # at the strongest edges
_MIN_EDGE_SD = 0.01  # of the normalised edges; a flatter template has no features
_MIN_OVERLAP = 0.5  # the fraction of the template's points that must stay inside the image
_MIN_GAIN = 0.1  # of a frame's edges relative to the template's; the step is divided by it
_MAX_ITERATIONS = 20
_TOLERANCE_VOXELS = 0.03
_MAX_MISFIT = 0.36  # a correlation of 0.8
_MAX_EXCESS_MISFIT = 0.2  # above the best frame's
# Noise, interpolation and a change of contrast account for a misfit up to this ratio and margin above another.
_SIGNIFICANT_MISFIT_RATIO = 1.3
_SIGNIFICANT_MISFIT_MARGIN = 0.002
# Nested sets of free pose parameters: in-plane translation, in-plane rigid motion, and 3D rigid motion.
_FREE_PARAMETER_SETS = ([0, 1], [0, 1, 5], [0, 1, 2, 3, 4, 5])


@dataclass(frozen=True)
class Motion:
    """The motion of each frame relative to the median pose.

    Attributes:
        matrices: (frame, 4, 4) maps from a voxel index in the median pose to that tissue's index in the frame.
        displacement_voxels: (frame,) RMS displacement over the tissue; 0 for a frame that needs no resampling.
    """

    matrices: FloatArray
    displacement_voxels: FloatArray


class _EdgeTemplate:
    """An image's edges, normalised by local intensity so that frames of any contrast can be registered to them."""

    def __init__(self, image: FloatArray, tissue: BoolArray, spacing_mm: FloatArray, sigma_voxels: float) -> None:
        is_3d = image.shape[2] >= _MIN_SLICES_FOR_3D
        self._sigma = sigma_voxels * spacing_mm[:2].mean() / spacing_mm * [1, 1, is_3d]
        self._spacing = spacing_mm
        self._free_parameter_sets = _FREE_PARAMETER_SETS if is_3d else _FREE_PARAMETER_SETS[:2]
        edges = self.compute_edges(image)
        slopes = [
            np.gradient(edges, axis=axis) / spacing_mm[axis] if size > 1 else 0 * edges
            for axis, size in enumerate(edges.shape)
        ]
        is_near_tissue = ndimage.uniform_filter(as_float32(tissue), (5, 5, 1)) > 0.01
        edge_strength = sum(slope**2 for slope in slopes) * is_near_tissue
        point_count = min(_MAX_POINTS, int(tissue.sum()))
        index = np.unravel_index(np.argsort(edge_strength, axis=None)[-point_count:], edges.shape)
        self._points = np.vstack([*index, np.ones(len(index[0]))])
        self._model = RigidModel(self._points[:3].mean(axis=1) * spacing_mm)
        gradient = np.column_stack([slope[index] for slope in slopes])
        self._jacobian = self._model.compute_jacobian(self._points[:3].T * spacing_mm, gradient)
        self._values = edges[index]

    @property
    def is_featureless(self) -> bool:
        return bool(self._values.std() < _MIN_EDGE_SD)

    def compute_edges(self, image: FloatArray) -> FloatArray:
        """Band-pass filter `image` and divide it by its local mean, which is regularised for the background."""
        smoothed = ndimage.gaussian_filter(image, self._sigma, truncate=3)
        local_mean = ndimage.uniform_filter(smoothed, 2 * np.round(3 * self._sigma).astype(int) + 1)
        return np.asarray((smoothed - local_mean) / (np.abs(local_mean) + 0.5 * np.abs(local_mean).mean() + 1e-30))

    def compute_matrix(self, pose: FloatArray) -> FloatArray:
        """Return the 4 x 4 matrix of `pose` on voxel indices."""
        scale = np.append(self._spacing, 1)
        return np.asarray(self._model.compute_matrix(pose) * scale / scale[:, None])

    def compute_displacement(self, matrix: FloatArray) -> float:
        """Return the RMS displacement of the template's points, in in-plane voxels."""
        displacement_mm = ((matrix - np.eye(4)) @ self._points)[:3] * self._spacing[:, None]
        return float(np.sqrt((displacement_mm**2).sum(axis=0).mean()) / self._spacing[:2].mean())

    def compute_misfit(self, edges: FloatArray, pose: FloatArray) -> float:
        """Return 1 minus the squared positive correlation of the template with a frame's `edges` at `pose`."""
        values, is_inside = sample_volume(edges, self.compute_matrix(pose), self._points)
        if is_inside.mean() < _MIN_OVERLAP:
            return 1.0
        frame, template = (samples[is_inside] - samples[is_inside].mean() for samples in (values, self._values))
        covariance = max(float(frame @ template), 0.0)
        variance_product = float((frame @ frame) * (template @ template))
        return 1 - covariance**2 / max(variance_product, 1e-30)

    def register_edges(self, edges: FloatArray, pose: FloatArray) -> tuple[FloatArray, float]:
        """Return the pose and misfit of the simplest adequate motion model: a round tube fits at any rotation."""
        fits = []
        for free_parameters in self._free_parameter_sets:
            pose = self._refine_pose(edges, pose, free_parameters)
            fits.append((pose, self.compute_misfit(edges, pose)))
        min_misfit = min(misfit for _, misfit in fits)
        return next((pose, misfit) for pose, misfit in fits if not _is_significantly_lower(min_misfit, misfit))

    def _refine_pose(self, edges: FloatArray, start: FloatArray, free_parameters: list[int]) -> FloatArray:
        design = np.column_stack([self._values, np.ones(len(self._values)), self._jacobian[:, free_parameters]])
        least_squares = RobustLeastSquares(design)

        def compute_step(pose: FloatArray) -> Step | None:
            coefficients = least_squares.solve(*sample_volume(edges, self.compute_matrix(pose), self._points))
            gain = coefficients[0]
            if gain < _MIN_GAIN:
                return None
            update = np.zeros(6)
            update[free_parameters] = -coefficients[2:] / gain
            return Step(update, self.compute_displacement(self.compute_matrix(update)))

        return solve_gauss_newton(start, compute_step, max_iterations=_MAX_ITERATIONS, tolerance=_TOLERANCE_VOXELS)[0]


def _is_significantly_lower(misfit: float, other_misfit: float) -> bool:
    return other_misfit > _SIGNIFICANT_MISFIT_RATIO * misfit + _SIGNIFICANT_MISFIT_MARGIN


def estimate_motion(frames: FloatArray, tissue: BoolArray, spacing_mm: FloatArray) -> Motion:
    """Estimate each frame's rigid motion: in plane, or in 3D with eight slices or more.

    The pose of a frame that is too dark to register is taken from its neighbours in time.

    Args:
        frames: (x, y, slice, frame) intensities in acquisition order.
        tissue: (x, y, slice) mask.
        spacing_mm: (3,) voxel size.
    """
    frame_count = frames.shape[3]
    frames = np.where(np.isfinite(frames).all(axis=3, keepdims=True), frames, 0)
    motion = Motion(np.tile(np.eye(4), (frame_count, 1, 1)), np.zeros(frame_count))
    intensities = frames[tissue].mean(axis=0)
    if min(frames.shape[:2]) < _MIN_MATRIX_SIZE or tissue.sum() < _MIN_TISSUE_VOXELS or intensities.max() <= 0:
        return motion
    candidates = np.flatnonzero(intensities > _MIN_RELATIVE_INTENSITY * intensities.max())
    template_frames = np.flatnonzero(intensities >= np.quantile(intensities[candidates], 0.5))[:_TEMPLATE_FRAME_COUNT]
    image = np.median(frames[..., template_frames] / intensities[template_frames], axis=3)
    template = _EdgeTemplate(image, tissue, spacing_mm, _FINE_SIGMA_VOXELS)
    if template.is_featureless:
        return motion
    coarse_template = _EdgeTemplate(image, tissue, spacing_mm, _COARSE_SIGMA_VOXELS)
    edges = [template.compute_edges(frames[..., frame]) for frame in range(frame_count)]
    poses, misfits = _track_frames(template, coarse_template, frames, edges, candidates)
    reliable = np.flatnonzero(misfits < min(_MAX_MISFIT, float(misfits.min()) + _MAX_EXCESS_MISFIT))
    if len(reliable) < 2:
        return motion
    median_pose = np.quantile(poses[reliable], 0.5, axis=0, method="lower")
    poses = _regularize_poses(template, edges, reliable.tolist(), poses, misfits, median_pose)
    from_median_pose = np.linalg.inv(template.compute_matrix(median_pose))
    for frame in range(frame_count):
        pose = poses[frame] if frame in reliable else _interpolate_pose(template, edges[frame], frame, reliable, poses)
        matrix = template.compute_matrix(pose) @ from_median_pose
        displacement = template.compute_displacement(matrix)
        if displacement > _MIN_DISPLACEMENT_VOXELS:
            motion.matrices[frame] = matrix
            motion.displacement_voxels[frame] = displacement
    return motion


def _track_frames(
    template: _EdgeTemplate,
    coarse_template: _EdgeTemplate,
    frames: FloatArray,
    edges: list[FloatArray],
    candidates: IntArray,
) -> tuple[FloatArray, FloatArray]:
    """Register the `candidates` in order, each from the last good pose; return all frames' poses and misfits."""
    poses = np.zeros((len(edges), 6))
    misfits = np.ones(len(edges))
    start = np.zeros(6)
    for frame in candidates.tolist():
        poses[frame], misfits[frame] = template.register_edges(edges[frame], start)
        if misfits[frame] > _MAX_MISFIT / 2:  # the displacement may exceed the fine template's capture range
            coarse_pose, _ = coarse_template.register_edges(coarse_template.compute_edges(frames[..., frame]), start)
            pose, misfit = template.register_edges(edges[frame], coarse_pose)
            if _is_significantly_lower(misfit, misfits[frame]):
                poses[frame], misfits[frame] = pose, misfit
        if misfits[frame] < _MAX_MISFIT:
            start = poses[frame]
    return poses, misfits


def _regularize_poses(
    template: _EdgeTemplate,
    edges: list[FloatArray],
    reliable: list[int],
    poses: FloatArray,
    misfits: FloatArray,
    median_pose: FloatArray,
) -> FloatArray:
    """Reset insignificant motion to `median_pose`, then propagate poses to neighbours that they fit better."""
    poses = poses.copy()
    misfits = misfits.copy()
    for frame in reliable:
        misfit = template.compute_misfit(edges[frame], median_pose)
        if not _is_significantly_lower(misfits[frame], misfit):
            poses[frame], misfits[frame] = median_pose, misfit
    # Near water, a frame may differ too much from the template for its motion to be significant, unlike its neighbour.
    for neighbour, frame in (*pairwise(reliable), *pairwise(reversed(reliable))):
        if misfits[neighbour] < misfits[frame]:
            misfit = template.compute_misfit(edges[frame], poses[neighbour])
            if misfit < misfits[frame]:
                poses[frame], misfits[frame] = poses[neighbour], misfit
    return poses


def _interpolate_pose(
    template: _EdgeTemplate, edges: FloatArray, frame: int, reliable: IntArray, poses: FloatArray
) -> FloatArray:
    """Return the previous reliable pose, the next one or their interpolation, whichever fits `edges` best."""
    previous_frame = reliable[reliable < frame].max(initial=0)
    next_frame = reliable[reliable > frame].min(initial=len(poses))
    candidates = [
        np.array([np.interp(time, reliable, parameter) for parameter in poses[reliable].T])
        for time in (frame, previous_frame, next_frame)
    ]
    return min(candidates, key=lambda pose: template.compute_misfit(edges, pose))


def correct_frame_motion(frames: FloatArray, motion: Motion) -> FloatArray:
    """Resample the displaced (x, y, slice, frame) `frames` to the median pose, by cubic splines.

    Returns:
        The frames, with NaN where tissue had left the image; `frames` itself if none is displaced.
    """
    displaced_frames = np.flatnonzero(motion.displacement_voxels)
    corrected = frames.copy() if len(displaced_frames) else frames
    for frame in displaced_frames:
        image = frames[..., frame]
        matrix = motion.matrices[frame]
        is_missing = np.isnan(image)
        if is_missing.any():  # the spline's prefilter would spread NaN
            nearest = ndimage.distance_transform_edt(is_missing, return_distances=False, return_indices=True)
            image = image[tuple(nearest)]
        is_invalid = ndimage.affine_transform(is_missing, matrix, order=0, mode="grid-constant", cval=1)
        corrected[..., frame] = np.where(is_invalid, np.nan, ndimage.affine_transform(image, matrix, mode="nearest"))
    return corrected
