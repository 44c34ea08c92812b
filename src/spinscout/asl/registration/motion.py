"""Rigid head motion between the volumes of an ASL series.

A pose is three translations and three rotations at HEAD_RADIUS_MM, all in mm, about the head's centre in RAS.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from spinscout.asl.series.acquisition import group_by_pld
from spinscout.core.image import FloatArray, Image, IntArray, as_float32
from spinscout.numerics.interpolation import resample_catmull_rom
from spinscout.numerics.registration import RigidModel, Step, sample_volume, solve_gauss_newton
from spinscout.numerics.smoothing import bin_image, smooth_finite_voxels

HEAD_RADIUS_MM = 50.0  # converts a rotation to a distance, as in Power et al. 2012
_BIN_SIZE_MM = 5.0  # finer voxels add only time after smoothing
_FWHM_MM = 6.0
_MAX_POINTS = 12000
_MIN_SLICES_TO_TRIM = 5  # a thinner slab needs its outer slices
_SHADING_SCALE_MM = 100  # gives the shading regressors about the magnitude of the intensities
_MAX_RELATIVE_INTENSITY = 3  # of the mean; limits the leverage of eyes and vessels on the quadratic regressor
_SINGULAR_VALUE_CUTOFF = 1e-6  # relative; drops redundant nuisance regressors
_MAX_ITERATIONS = 12
_MAX_STEP_MM = 5  # about the FWHM, within which the linearisation is valid
_STEP_FACTOR = 0.85  # central differences underestimate the gradient, so a full step overshoots
_MIN_GAIN = 0.02  # relative to the reference; a darker volume is empty
_NEGLIGIBLE_DISPLACEMENT_MM = 0.05
_MAX_LABEL_BIAS_MM = 1.0  # the largest apparent label-control displacement that is attributed to perfusion
_MAX_PERFUSION_PATTERNS = 3
_MIN_PAIRS_PER_PATTERN = 3  # the median of fewer pairs would contain their motion
_MAX_INTENSITY_RATIO = 1.3  # between PLDs; above it, their background suppression differs


def compute_framewise_displacement(parameters: FloatArray) -> FloatArray:
    """Return the framewise displacement in mm of (..., 6) poses: the sum of their absolute values."""
    return np.asarray(np.abs(parameters).sum(axis=-1))


def _downsample_image(image: Image) -> Image:
    binned = bin_image(image, _BIN_SIZE_MM)
    return binned.with_data(smooth_finite_voxels(binned.data, binned.spacing_mm, _FWHM_MM))


def _sample_head_voxels(volume: FloatArray) -> IntArray:
    """Return (point, 3) indices of a random subset of the head."""
    head = ndimage.binary_dilation(volume >= min(volume.mean(), volume.max()))
    if volume.shape[2] >= _MIN_SLICES_TO_TRIM and head[:, :, 1:-1].any():
        head[:, :, [0, -1]] = False  # tissue enters and leaves through the outer slices
    voxels = np.argwhere(head)
    return voxels[np.random.default_rng(0).permutation(len(voxels))[:_MAX_POINTS]]


def _build_nuisance_regressors(values: FloatArray, offsets_mm: FloatArray, patterns: list[FloatArray]) -> FloatArray:
    """Return (point, regressor) intensity changes that are not motion, orthogonal to the reference's `values`.

    Background suppression changes the contrast between PLDs and relative to M0.
    """
    mean_intensity = np.abs(values).mean()
    relative_values = np.minimum(values / mean_intensity, _MAX_RELATIVE_INTENSITY)
    contrast = np.column_stack([np.ones(len(values)), relative_values**2]) * mean_intensity
    shading = values[:, None] * offsets_mm / _SHADING_SCALE_MM
    regressors = np.column_stack([contrast, shading, *patterns])
    return regressors - np.outer(values, values @ regressors / (values @ values))


@dataclass(frozen=True)
class MotionTracker:
    """Registers volumes to a reference, by Gauss-Newton steps on the reference's gradients.

    Attributes:
        affine: The 4 x 4 affine of the downsampled reference.
        model: The parametrisation of poses.
        points: (4, point) homogeneous voxel indices at which volumes are compared.
        pseudoinverse: (7, point) map from intensities to the pose times the intensity gain, and then the gain.
    """

    affine: FloatArray
    model: RigidModel
    points: FloatArray
    pseudoinverse: FloatArray

    @classmethod
    def from_reference(cls, reference: Image, *, nuisance_patterns: Sequence[FloatArray] = ()) -> Self:
        """Build a tracker that is insensitive to any multiple of the `nuisance_patterns`, on the reference's grid."""
        image = _downsample_image(reference)
        voxels = _sample_head_voxels(image.data)
        index = tuple(voxels.T)
        positions = image.to_ras(voxels)
        model = RigidModel(positions.mean(axis=0), HEAD_RADIUS_MM)
        slopes = [ndimage.correlate1d(image.data, [-0.5, 0, 0.5], axis, mode="nearest")[index] for axis in range(3)]
        gradient = np.stack(slopes, axis=1) @ np.linalg.inv(image.affine[:3, :3])
        values = image.data[index].astype(float)
        patterns = [_downsample_image(reference.with_data(pattern)).data[index] for pattern in nuisance_patterns]
        nuisance = _build_nuisance_regressors(values, positions - model.centre_mm, patterns)
        design = np.column_stack([model.compute_jacobian(positions, gradient), values, nuisance])
        pseudoinverse = np.linalg.pinv(design, _SINGULAR_VALUE_CUTOFF)[:7]
        return cls(image.affine, model, np.c_[voxels, np.ones(len(voxels))].T, pseudoinverse)

    def _compute_voxel_matrix(self, pose: FloatArray, affine: FloatArray) -> FloatArray:
        """Return the map from a voxel index in the reference to the same tissue in the moved volume."""
        return np.linalg.solve(affine, self.model.compute_matrix(pose) @ affine)

    def estimate_pose(self, image: Image) -> FloatArray:
        """Estimate the (6,) pose of a volume on the reference's grid."""
        volume = _downsample_image(image).data

        def compute_step(pose: FloatArray) -> Step | None:
            values, _ = sample_volume(volume, self._compute_voxel_matrix(pose, self.affine), self.points)
            coefficients = self.pseudoinverse @ values
            gain = coefficients[6]
            if not gain > _MIN_GAIN:
                return None
            pose_error = np.clip(coefficients[:6] / gain, -_MAX_STEP_MM, _MAX_STEP_MM)
            return Step(-_STEP_FACTOR * pose_error, float(compute_framewise_displacement(pose_error)))

        pose, _ = solve_gauss_newton(
            np.zeros(6), compute_step, max_iterations=_MAX_ITERATIONS, tolerance=_NEGLIGIBLE_DISPLACEMENT_MM
        )
        return pose

    def resample_to_reference(self, image: Image, pose: FloatArray) -> FloatArray:
        """Resample a volume with the given `pose` to the reference's position."""
        if compute_framewise_displacement(pose) < _NEGLIGIBLE_DISPLACEMENT_MM:
            return image.data
        # The blur of linear interpolation would exceed the perfusion signal.
        return resample_catmull_rom(image.data, self._compute_voxel_matrix(pose, image.affine))


def _build_reference(series: Image, indices: IntArray) -> Image:
    """Average the third of the volumes at `indices` nearest to their median; a mean of all would be blurred."""
    sample = series.data[::2, ::2][..., indices].reshape(-1, len(indices))
    deviation = np.abs(sample - np.median(sample, axis=1, keepdims=True)).mean(axis=0)
    selected = indices[np.argsort(deviation)[: max(1, len(indices) // 3)]]
    return series.with_data(as_float32(series.data[..., selected].mean(axis=3)))


def _estimate_perfusion_patterns(volumes: FloatArray, pairs: IntArray, delays_s: FloatArray) -> list[FloatArray]:
    """Return median difference images for ranges of PLD. Perfusion would otherwise be fitted as motion."""
    pld_count = len(set(group_by_pld(delays_s)[pairs.ravel()]))
    pattern_count = min(pld_count, len(pairs) // _MIN_PAIRS_PER_PATTERN, _MAX_PERFUSION_PATTERNS)
    if not pattern_count:
        return []
    sorted_pairs = pairs[np.argsort(delays_s[pairs[:, 0]], kind="stable")]
    groups = np.array_split(sorted_pairs, pattern_count)
    return [np.median(volumes[..., group[:, 0]] - volumes[..., group[:, 1]], axis=3) for group in groups]


def _group_by_contrast(volumes: FloatArray, indices: IntArray, delays_s: FloatArray) -> list[IntArray]:
    """Split `indices` into volumes with comparable poses: by PLD, if background suppression depends on it."""
    labels = group_by_pld(delays_s)[indices]
    groups = [indices[labels == label] for label in set(labels)]
    intensities = [volumes[..., group[0]].mean() for group in groups]
    return groups if max(intensities) > _MAX_INTENSITY_RATIO * min(intensities) else [indices]


def estimate_volume_motion(series: Image, pairs: IntArray, delays_s: FloatArray) -> tuple[MotionTracker, FloatArray]:
    """Estimate each volume's pose relative to the series' median position.

    Args:
        series: The (x, y, z, volume) series.
        pairs: (pair, 2) volume indices of the label-control pairs.
        delays_s: (volume,) PLDs.

    Returns:
        The tracker, and (volume, 6) poses in mm, which are NaN for unpaired volumes.
    """
    paired = np.sort(pairs.ravel())
    volumes = series.data
    patterns = _estimate_perfusion_patterns(volumes, pairs, delays_s)
    tracker = MotionTracker.from_reference(_build_reference(series, paired), nuisance_patterns=patterns)
    poses = np.full((volumes.shape[3], 6), np.nan)
    poses[paired] = [tracker.estimate_pose(series.with_data(volumes[..., index])) for index in paired]
    # The remaining bias from perfusion is small, and equal in every pair (Wang 2012).
    bias = np.median(poses[pairs[:, 0]] - poses[pairs[:, 1]], axis=0)
    bias *= _MAX_LABEL_BIAS_MM / max(float(compute_framewise_displacement(bias)), _MAX_LABEL_BIAS_MM)
    poses[pairs[:, 0]] -= bias / 2
    poses[pairs[:, 1]] += bias / 2
    for group in _group_by_contrast(volumes, paired, delays_s):
        poses[group] -= np.median(poses[group], axis=0)
    return tracker, poses
