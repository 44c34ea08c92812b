"""The Gauss-Newton solver and the transform models that the intensity-based registrations share.

A caller supplies the linearisation of its intensity model as a function that returns the next `Step`.
Testing/Benchmarks/registration.py compares the callers with SimpleITK.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from spinscout.core.image import BoolArray, FloatArray

_RELATIVE_DAMPING = 1e-3  # of the normal matrix's diagonal; bounds the step along directions without image gradient
_CAUCHY_SCALE = 2.5  # in mean absolute residuals: the residual whose weight is 1/2
_REWEIGHTING_COUNT = 2  # per solve; the weights converge along with the pose
_EPSILON = 1e-12


@dataclass(frozen=True)
class RigidModel:
    """Rigid transforms, whose pose is a translation in mm followed by a rotation vector.

    Attributes:
        centre_mm: (3,) centre of rotation.
        radius_mm: Scale of the rotation vector, which is then an arc length at this radius. With 1 it is in radians.
    """

    centre_mm: FloatArray
    radius_mm: float = 1.0

    def compute_matrix(self, pose: FloatArray) -> FloatArray:
        """Return the 4 x 4 matrix, on positions in mm, of a (6,) pose."""
        rotation = Rotation.from_rotvec(pose[3:] / self.radius_mm).as_matrix()
        matrix = np.eye(4)
        matrix[:3, :3] = rotation
        matrix[:3, 3] = self.centre_mm + pose[:3] - rotation @ self.centre_mm
        return matrix

    def compute_jacobian(self, positions_mm: FloatArray, gradient: FloatArray) -> FloatArray:
        """Return the (point, 6) derivatives of intensity by pose, from (point, 3) positions and gradients per mm."""
        return np.hstack([gradient, np.cross(positions_mm - self.centre_mm, gradient) / self.radius_mm])


@dataclass(frozen=True)
class AffineModel:
    """Affine transforms, whose (3, 4) parameters are displacements in mm: at `radius_mm`, then of the centre.

    Attributes:
        centre_mm: (3,) point that the linear part leaves fixed.
        radius_mm: Scale of the linear part.
    """

    centre_mm: FloatArray
    radius_mm: float

    def normalize_positions(self, positions_mm: FloatArray) -> FloatArray:
        """Return (point, 3) positions relative to the centre, in multiples of `radius_mm`."""
        return np.asarray((positions_mm - self.centre_mm) / self.radius_mm)

    def compute_matrix(self, parameters: FloatArray) -> FloatArray:
        """Return the 4 x 4 matrix, on positions in mm, of (3, 4) parameters."""
        matrix = np.eye(4)
        matrix[:3, :3] += parameters[:, :3] / self.radius_mm
        matrix[:3, 3] = parameters[:, 3] - parameters[:, :3] @ self.centre_mm / self.radius_mm
        return matrix

    def compute_jacobian(self, positions_mm: FloatArray, gradient: FloatArray) -> FloatArray:
        """Return the (point, 12) derivatives of intensity by parameter, from (point, 3) positions and gradients."""
        homogeneous = np.c_[self.normalize_positions(positions_mm), np.ones(len(positions_mm))]
        return np.asarray((gradient[:, :, None] * homogeneous[:, None]).reshape(-1, 12))


class RobustLeastSquares:
    """Damped least squares with Cauchy weights, each solve starting from the weights of the previous one."""

    def __init__(self, design: FloatArray) -> None:
        self._design = design
        self._weights = np.ones(len(design))

    def solve(self, values: FloatArray, is_valid: BoolArray) -> FloatArray:
        """Return the coefficients of the design's columns that fit the (point,) `values` where `is_valid`."""
        for _ in range(_REWEIGHTING_COUNT):
            weighted_design = self._design.T * (self._weights * is_valid)
            normal_matrix = weighted_design @ self._design
            damping = np.diag(_RELATIVE_DAMPING * np.diag(normal_matrix) + _EPSILON)
            coefficients = np.linalg.solve(normal_matrix + damping, weighted_design @ values)
            residual = np.abs(values - self._design @ coefficients)
            self._weights = 1 / (1 + (residual / (_CAUCHY_SCALE * residual.mean() + _EPSILON)) ** 2)
        return coefficients


@dataclass(frozen=True)
class Step:
    """One Gauss-Newton step.

    Attributes:
        update: The second argument of the solver's `compose`.
        size: The step's length, in the unit of the solver's `tolerance`.
        cost: The cost before the step; NaN if the caller computes none.
    """

    update: FloatArray
    size: float
    cost: float = np.nan


def solve_gauss_newton(
    start: FloatArray,
    compute_step: Callable[[FloatArray], Step | None],
    *,
    max_iterations: int,
    tolerance: float,
    compose: Callable[[FloatArray, FloatArray], FloatArray] = np.add,
) -> tuple[FloatArray, float]:
    """Apply steps to `start` until one is smaller than `tolerance`.

    Args:
        start: The initial pose or matrix.
        compute_step: Linearises the problem at an estimate. It returns None to abort, as for an empty image.
        max_iterations: The maximum number of steps.
        tolerance: The `Step.size` below which the iteration has converged.
        compose: Combines an estimate with a `Step.update`: `np.add` for poses, `np.matmul` for matrices.

    Returns:
        The final estimate, and the cost of the last step (infinite if none was taken).
    """
    estimate = start
    cost = np.inf
    for _ in range(max_iterations):
        step = compute_step(estimate)
        if step is None:
            break
        estimate = compose(estimate, step.update)
        cost = step.cost
        if step.size < tolerance:
            break
    return estimate, cost


def sample_volume(volume: FloatArray, matrix: FloatArray, points: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Interpolate `volume` linearly at (4, point) homogeneous `points`, which `matrix` maps to voxel indices.

    Returns:
        The (point,) values, and whether each point is inside the volume. Outside, the nearest voxel's value is used.
    """
    indices = (matrix @ points)[:3]
    is_inside = ((indices > -0.5) & (indices < np.array(volume.shape)[:, None] - 0.5)).all(axis=0)
    return ndimage.map_coordinates(volume, indices, order=1, mode="nearest"), is_inside
