"""Estimation of the affine transform from MNI152 to a scan.

Each image is modelled as a linear combination of the template's tissues and of shells around them, with intensities
that are fitted along with the transform. One method therefore serves M0, background-suppressed controls and perfusion
maps, jointly or alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from spinscout.asl.registration.template import load_template
from spinscout.core.image import FloatArray, Image, as_float32
from spinscout.numerics.registration import AffineModel, Step, sample_volume, solve_gauss_newton
from spinscout.numerics.smoothing import bin_image, smooth_finite_voxels


class Resolution(NamedTuple):
    """The smoothing of a pyramid level, and the number of its points within `margin_mm` of the brain."""

    fwhm_mm: float
    point_count: int
    margin_mm: float


class InitialPose(NamedTuple):
    """A hypothesis for the height of a scan's centre above the brain's, and for the head's pitch."""

    height_mm: float
    pitch_degrees: float


COARSE_LEVEL = Resolution(14.0, 2500, 30.0)
MEDIUM_LEVEL = Resolution(9.0, 6000, 18.0)
FINE_LEVEL = Resolution(5.0, 20000, 10.0)
# A slab may cover any part of the brain.
INITIAL_POSES = (InitialPose(0, 0), InitialPose(25, 0), InitialPose(-25, 0), InitialPose(5, 20), InitialPose(5, -20))

_MODEL = AffineModel(centre_mm=np.array([0.0, -20.0, 10.0]), radius_mm=60.0)  # the brain's centre and radius in MNI
_TYPICAL_SCALE = 0.92  # the template is larger than most heads
_STRAIN_PENALTY = 2.0  # constrains the scale across a slab, which the data leave undetermined
_MIN_SCALP_HEIGHT_MM = -10  # MNI z; the brain borders on the scalp above it, and on face and neck below
_SHELL_DISTANCES_MM = ((0, 7), (7, 14))  # from the brain's surface: the skull and the scalp
_MIN_VENTRICLE_DEPTH_MM = 10  # separates ventricular from sulcal CSF
_BIN_SIZE_PER_FWHM = 0.6
_SCALE_QUANTILE = 0.97  # of the absolute intensities; vessels and eyes exceed it
_MAX_SCALED_INTENSITY = 1.2
_MIN_VISIBLE_POINTS = 100
_DAMPING = 1e-5  # keeps the normal matrices invertible
_MIN_RESIDUAL_VARIANCE = 1e-3  # of an image's variance; bounds the weight of a noise-free image
_STEP_FACTOR = 1.3  # over-relaxation, which accelerates convergence
_MAX_STEP_MM = 8  # about the smoothing, within which the linearisation is valid
_TOLERANCE_MM = 0.1
_SEARCH_ITERATIONS = 12
_FOREGROUND_THRESHOLD = 1.5  # times the mean intensity
_MIN_CANDIDATE_DISTANCE_MM = 6  # closer coarse solutions converge to the same optimum


@dataclass(frozen=True)
class PyramidLevel:
    """The template's intensity model at one resolution.

    Attributes:
        points: (4, point) homogeneous MNI positions in mm.
        basis: (point, component) values of the components, of which an image is a linear combination.
        gradients: (3, point, component) derivatives of `basis` per mm.
    """

    points: FloatArray
    basis: FloatArray
    gradients: FloatArray


def _build_component_volumes() -> list[FloatArray]:
    """Return the components on the template's grid, starting with grey and white matter."""
    template = load_template()
    depth = template.depth_mm
    is_superior = template.positions[..., 2] > _MIN_SCALP_HEIGHT_MM
    components = [
        template.grey,
        template.white,
        template.csf * (depth > _MIN_VENTRICLE_DEPTH_MM),
        template.csf * (depth <= _MIN_VENTRICLE_DEPTH_MM),
        *((depth <= -inner) & (depth > -outer) & is_superior for inner, outer in _SHELL_DISTANCES_MM),
        template.perfusion * template.left,
        template.perfusion * template.territories["posterior"],
        ~is_superior & (depth <= 0),
    ]
    return [as_float32(component) for component in components]


@cache
def build_pyramid_level(fwhm_mm: float, point_count: int, margin_mm: float) -> PyramidLevel:
    """Sample the template's components at a `Resolution`, and add quadratic coil shading and a constant."""
    template = load_template()
    spacing = template.grid.spacing_mm
    voxels = np.argwhere(template.depth_mm > -margin_mm)
    index = tuple(voxels[np.sort(np.random.default_rng(0).permutation(len(voxels))[:point_count])].T)
    volumes = [smooth_finite_voxels(volume, spacing, fwhm_mm) for volume in _build_component_volumes()]
    basis = np.stack([volume[index] for volume in volumes], axis=1)
    gradients = np.stack([[slope[index] for slope in np.gradient(volume, *spacing)] for volume in volumes], axis=2)

    positions = template.positions[index]
    normalized = _MODEL.normalize_positions(positions)
    shading = np.c_[normalized, normalized**2]
    ones = np.ones(len(basis))
    basis = np.c_[basis, basis[:, :2].sum(axis=1, keepdims=True) * shading, ones]
    shading_gradients = gradients[..., :2].sum(axis=2, keepdims=True) * shading
    gradients = np.concatenate([gradients, shading_gradients, np.zeros_like(shading_gradients[..., :1])], axis=2)
    return PyramidLevel(np.c_[positions, ones].T, as_float32(basis), as_float32(gradients))


def preprocess_image(image: Image, fwhm_mm: float) -> Image:
    """Bin and rescale an image, clip the extreme intensities of vessels and eyes, and smooth it to `fwhm_mm`."""
    image = bin_image(image, _BIN_SIZE_PER_FWHM * fwhm_mm)
    magnitude = np.abs(image.data)
    scale = np.nanquantile(magnitude, _SCALE_QUANTILE) or np.nanmax(magnitude) or 1
    clipped = np.clip(image.data / scale, -_MAX_SCALED_INTENSITY, _MAX_SCALED_INTENSITY)
    return image.with_data(smooth_finite_voxels(clipped, image.spacing_mm, fwhm_mm))


def sample_image(image: Image, to_scan: FloatArray, points: FloatArray) -> FloatArray:
    """Interpolate `image` at (4, point) MNI `points`, which `to_scan` maps to its RAS; NaN outside the image."""
    values, is_inside = sample_volume(image.data, np.linalg.solve(image.affine, to_scan), points)
    return np.where(is_inside, values, np.nan)


def compute_strain(to_scan: FloatArray) -> FloatArray:
    """Return the 3 x 3 logarithmic strain of a transform, relative to a rotated head of typical size."""
    _, scales, axes = np.linalg.svd(to_scan[:3, :3])
    return np.asarray(axes.T * np.log(scales / _TYPICAL_SCALE) @ axes)


@cache
def _build_strain_jacobian() -> FloatArray:
    """Return the (9, 12) derivatives of the strain by the affine parameters."""
    jacobian = np.zeros((3, 3, 3, 4))
    for row, column in np.ndindex(3, 3):
        jacobian[row, column, row, column] += 0.5 / _MODEL.radius_mm
        jacobian[row, column, column, row] += 0.5 / _MODEL.radius_mm
    return jacobian.reshape(9, 12)


def _compute_step(images: Sequence[Image], level: PyramidLevel, to_scan: FloatArray) -> Step:
    """Linearise the cost at `to_scan`, with each image's intensities eliminated by variable projection."""
    strain = compute_strain(to_scan).ravel()
    strain_jacobian = _build_strain_jacobian()
    hessian = _STRAIN_PENALTY * strain_jacobian.T @ strain_jacobian + _DAMPING * np.eye(12)
    cost_gradient = _STRAIN_PENALTY * strain_jacobian.T @ strain
    cost = _STRAIN_PENALTY * float(strain @ strain)
    for image in images:
        values = sample_image(image, to_scan, level.points)
        is_visible = np.isfinite(values)
        values = values[is_visible]
        if len(values) < _MIN_VISIBLE_POINTS or not np.ptp(values):
            continue
        basis = level.basis[is_visible].astype(float)
        inverse_gram = np.linalg.inv(basis.T @ basis + _DAMPING * len(values) * np.eye(basis.shape[1]))
        intensities = inverse_gram @ (basis.T @ values)
        residual = values - basis @ intensities
        image_gradient = (level.gradients @ as_float32(intensities)).T[is_visible]
        jacobian = _MODEL.compute_jacobian(level.points[:3].T[is_visible], image_gradient)
        projection = basis.T @ jacobian
        squared_error = residual @ residual + _MIN_RESIDUAL_VARIANCE * len(values) * values.var()
        hessian += (jacobian.T @ jacobian - projection.T @ inverse_gram @ projection) / squared_error
        cost_gradient += jacobian.T @ residual / squared_error
        cost += np.log(squared_error / (len(values) * values.var()))
    step = -np.linalg.solve(hessian, cost_gradient).reshape(3, 4)
    step *= min(_STEP_FACTOR, _MAX_STEP_MM / max(np.abs(step).max(), 1e-9))
    return Step(_MODEL.compute_matrix(step), float(np.abs(step).max()), float(cost))


def refine_affine(
    images: Sequence[Image], level: PyramidLevel, to_scan: FloatArray, max_iterations: int
) -> tuple[FloatArray, float]:
    """Minimise the sum of the images' log unexplained variance and a strain penalty, starting from `to_scan`.

    Returns:
        The 4 x 4 transform from MNI to the scan's RAS, and its cost.
    """
    compute_step = partial(_compute_step, images, level)
    return solve_gauss_newton(
        to_scan, compute_step, max_iterations=max_iterations, tolerance=_TOLERANCE_MM, compose=np.matmul
    )


def _build_initial_transform(scan_centre: FloatArray, axes: FloatArray, pose: InitialPose) -> FloatArray:
    pitch = Rotation.from_euler("x", pose.pitch_degrees, degrees=True).as_matrix()
    transform = np.eye(4)
    transform[:3, :3] = _TYPICAL_SCALE * axes @ pitch
    transform[:3, 3] = scan_centre - transform[:3, :3] @ (_MODEL.centre_mm + np.array([0, 0, pose.height_mm]))
    return transform


def search_affine(
    pyramid: dict[Resolution, list[Image]], axes: FloatArray, starts: Sequence[InitialPose]
) -> tuple[FloatArray, float]:
    """Optimise from several initial poses at the coarse level, and refine the distinct results at the medium level.

    Args:
        pyramid: The results of `preprocess_image` at each resolution, the most anatomical image first.
        axes: The 3 x 3 orientation assumed for the head; the identity if the header is correct.
        starts: The initial poses.

    Returns:
        The 4 x 4 transform from MNI to the scan's RAS with the lowest cost, and that cost.
    """
    images = pyramid[COARSE_LEVEL]
    magnitude = np.nan_to_num(np.abs(images[0].data))
    foreground = magnitude >= min(_FOREGROUND_THRESHOLD * magnitude.mean(), magnitude.max())
    scan_centre = images[0].to_ras(np.argwhere(foreground).mean(axis=0))
    coarse = build_pyramid_level(*COARSE_LEVEL)
    medium = build_pyramid_level(*MEDIUM_LEVEL)
    initial_transforms = [_build_initial_transform(scan_centre, axes, pose) for pose in starts]
    candidates = [refine_affine(images, coarse, transform, _SEARCH_ITERATIONS)[0] for transform in initial_transforms]
    solutions = []
    for index, candidate in enumerate(candidates):
        distances_mm = (np.abs((candidate - previous) @ coarse.points).max() for previous in candidates[:index])
        if all(distance > _MIN_CANDIDATE_DISTANCE_MM for distance in distances_mm):
            solutions.append(refine_affine(pyramid[MEDIUM_LEVEL], medium, candidate, _SEARCH_ITERATIONS))
    return min(solutions, key=lambda solution: solution[1])
