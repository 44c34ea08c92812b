"""Rigid registration of an anatomical scan to the CEST image, starting from the header geometry."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from spinscout.core.image import BoolArray, FloatArray, Image, as_float32

if TYPE_CHECKING:
    import SimpleITK as sitk

MIN_SLICES_FOR_3D = 8
_MIN_MATRIX_SIZE = 16  # CEST voxels along each in-plane axis
_MIN_COVERAGE = 0.3  # the fraction of the CEST tissue that the scan must cover
_MARGIN_VOXELS = 4  # of the upsampled grid, around the tissue, so that the metric includes its boundary
_CLIP_QUANTILE = 0.995  # brighter voxels would compress the others into few histogram bins
_MIN_SIGMA_VOXELS = 0.7  # of the upsampled grid
_SIGMA_PER_VOXEL_SIZE = 0.4  # a FWHM of about one voxel of the coarser image
_HISTOGRAM_BINS = 32
_LEVELS = ((5.0, 3000), (0.0, 20_000))  # smoothing sigma in upsampled voxels, and sample count
# Relative gains in mutual information over the header geometry. A translation needs more, because fat's chemical shift
# differs between sequences and mimics a small one. No artefact mimics a rotation, which changes a round head far less.
_MIN_TRANSLATION_GAIN = 0.07
_MIN_ROTATION_GAIN = 0.025
_MIN_TRANSLATION_FRACTION = 0.8  # of the RMS displacement, for a transform to count as a translation
_MIN_DISPLACEMENT_VOXELS = 0.2
_MAX_RELATIVE_DISPLACEMENT = 0.2  # of the tissue's width


@dataclass(frozen=True)
class Registration:
    """The result of `register_to_cest`.

    Attributes:
        correction: 4 x 4 matrix in RAS, by which the scan's affine is premultiplied.
        outcome: A description for the user.
        displacement_mm: The RMS displacement over the tissue.
        rotation_degrees: The rotation angle.
        is_checked: Whether the images were compared, with a plausible result.
    """

    correction: FloatArray
    outcome: str
    displacement_mm: float = 0.0
    rotation_degrees: float = 0.0
    is_checked: bool = False


def _keep_header_geometry(reason: str, *, is_checked: bool = False) -> Registration:
    return Registration(np.eye(4), f"kept the header geometry: {reason}", is_checked=is_checked)


def _to_itk_image(volume: FloatArray, spacing: FloatArray, origin: FloatArray, dimension_count: int) -> "sitk.Image":
    import SimpleITK as sitk  # slow to import, and many exams have no anatomical scan

    image = sitk.GetImageFromArray(as_float32(volume if dimension_count == 3 else volume[:, :, 0]).T.copy())
    image.SetSpacing(spacing[:dimension_count].tolist())
    image.SetOrigin(origin[:dimension_count].tolist())
    return image


def _preprocess_volume(volume: FloatArray, sigma_voxels: float) -> FloatArray:
    clipped = np.minimum(np.nan_to_num(volume), np.nanquantile(volume, _CLIP_QUANTILE))
    return np.asarray(ndimage.gaussian_filter(clipped, sigma_voxels, axes=(0, 1)))


def _extract_largest_slice(image: Image, tissue: BoolArray) -> tuple[Image, BoolArray]:
    index = int(tissue.sum(axis=(0, 1)).argmax())
    affine = image.affine.copy()
    affine[:3, 3] += index * affine[:3, 2]
    return Image(image.data[:, :, index, None], affine), tissue[:, :, index, None]


def _upsample_mask(mask: BoolArray, affine: FloatArray) -> Image:
    """Double the in-plane resolution of `mask`, and dilate it.

    Both images are resampled to this grid. If one were interpolated at the other's voxel centres, any half-voxel shift
    would smooth its noise, which alone raises the metric.
    """
    to_coarse_index = np.diag([0.5, 0.5, 1, 1])
    to_coarse_index[:2, 3] = -0.25
    upsampled = mask.repeat(2, axis=0).repeat(2, axis=1)
    return Image(ndimage.binary_dilation(upsampled, np.ones((3, 3, 1), bool), _MARGIN_VOXELS), affine @ to_coarse_index)


def register_to_cest(moving: Image, fixed: Image, tissue: BoolArray, *, prefer_header: bool = True) -> Registration:
    """Estimate a rigid correction of `moving` by mutual information.

    Fewer than eight CEST slices do not determine the through-plane position. The scan is then averaged over one
    slice's thickness and registered in plane.

    Args:
        moving: The anatomical volume.
        fixed: An S0-like volume on the CEST grid.
        tissue: The tissue mask on the CEST grid.
        prefer_header: Whether the gain must exceed what artefacts can cause, as within one session.

    Returns:
        The correction, which is the identity unless it improves significantly on the header geometry.
    """
    dimension_count = 3 if fixed.grid_shape[2] >= MIN_SLICES_FOR_3D else 2
    if dimension_count == 2:
        fixed, tissue = _extract_largest_slice(fixed, tissue)
    grid = _upsample_mask(tissue, fixed.affine)
    region = grid.data
    moving_volume = moving.resample_to_grid(grid, "average").data
    is_covered = np.isfinite(moving_volume)
    if (is_covered & region).sum() <= _MIN_COVERAGE * region.sum() or min(fixed.grid_shape[:2]) < _MIN_MATRIX_SIZE:
        return _keep_header_geometry("the scan covers too little of the CEST image for registration")
    if not np.ptp(moving_volume[is_covered & region]):
        return _keep_header_geometry("the scan is constant within the CEST tissue mask")

    spacing = grid.spacing_mm
    origin = -np.argwhere(region).mean(axis=0) * spacing  # rotations are about the tissue's centre
    voxel_size_mm = fixed.spacing_mm[:2].mean()
    coarser_size_mm = max(moving.spacing_mm[:2].mean(), voxel_size_mm)
    sigma_voxels = max(_MIN_SIGMA_VOXELS, _SIGMA_PER_VOXEL_SIZE * (coarser_size_mm / spacing[0]))
    images = [
        _to_itk_image(_preprocess_volume(volume, sigma_voxels), spacing, origin, dimension_count)
        for volume in (fixed.resample_to_grid(grid).data, moving_volume)
    ]
    masks = [_to_itk_image(mask, spacing, origin, dimension_count) > 0.5 for mask in (region, is_covered)]
    points = np.c_[np.argwhere(region) * spacing + origin, np.ones(region.sum())].T
    try:
        matrix, gain = _maximize_mutual_information(images, masks, points)
    except RuntimeError:
        return _keep_header_geometry("the optimiser moved the scan outside the CEST image")

    displacement_mm = _compute_rms_norm((matrix - np.eye(4)) @ points)
    is_translation = np.linalg.norm(matrix[:3, 3]) > _MIN_TRANSLATION_FRACTION * displacement_mm
    min_gain = _MIN_TRANSLATION_GAIN if is_translation else _MIN_ROTATION_GAIN
    if gain < (min_gain if prefer_header else 0) or displacement_mm < _MIN_DISPLACEMENT_VOXELS * voxel_size_mm:
        return _keep_header_geometry("no transform improved on it significantly", is_checked=True)
    if displacement_mm > _MAX_RELATIVE_DISPLACEMENT * np.ptp(points[:2], axis=1).max():
        return _keep_header_geometry(f"the estimated displacement of {displacement_mm:.1f} mm is implausible")

    index_to_itk = np.diag([*spacing, 1.0])
    index_to_itk[:3, 3] = origin
    itk_to_ras = grid.affine @ np.linalg.inv(index_to_itk)
    correction = itk_to_ras @ np.linalg.inv(matrix) @ np.linalg.inv(itk_to_ras)
    degrees = compute_rotation_degrees(matrix)
    outcome = (
        f"moved by {displacement_mm:.2f} mm, with a rotation of {degrees:.1f} degrees, "
        f"which raised mutual information by {gain:.0%}"
    )
    return Registration(correction, outcome, displacement_mm, degrees, is_checked=True)


def compute_rotation_degrees(transform: FloatArray) -> float:
    """Return the rotation angle of a rigid 4 x 4 matrix."""
    return float(np.degrees(np.arccos(np.clip((np.trace(transform[:3, :3]) - 1) / 2, -1, 1))))


def _compute_rms_norm(vectors: FloatArray) -> float:
    """Return the RMS length of the columns of `vectors`."""
    return float(np.sqrt((vectors**2).sum(axis=0).mean()))


def _maximize_mutual_information(
    images: list["sitk.Image"], masks: list["sitk.Image"], points: FloatArray
) -> tuple[FloatArray, float]:
    """Return the matrix from fixed to moving positions, and its relative gain in mutual information.

    `images` and `masks` are in the order fixed, moving. `points` are the fixed mask's (4, point) positions in mm.
    """
    import SimpleITK as sitk

    dimension_count = images[0].GetDimension()
    voxel_size_mm = images[0].GetSpacing()[0]
    transform = sitk.Euler3DTransform() if dimension_count == 3 else sitk.Euler2DTransform()
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)  # sums over threads are not reproducible
    method.SetMetricAsMattesMutualInformation(_HISTOGRAM_BINS)
    method.SetMetricFixedMask(masks[0])
    method.SetMetricMovingMask(masks[1])
    method.SetInterpolator(sitk.sitkLinear)
    method.SetInitialTransform(transform, inPlace=True)
    # ITK scales a rotation by the displacement of the image's corners, which overstates its effect on a round head.
    rotation_scale = _compute_rms_norm(points[:3]) ** 2 / 6
    angle_count = 3 if dimension_count == 3 else 1
    method.SetOptimizerScales([rotation_scale] * angle_count + [1] * dimension_count)
    initial_metric = method.MetricEvaluate(*images)
    for sigma_voxels, sample_count in _LEVELS:
        method.SetMetricSamplingStrategy(method.REGULAR)
        method.SetMetricSamplingPercentage(min(1.0, sample_count / points.shape[1]), seed=1)
        method.SetSmoothingSigmasPerLevel([sigma_voxels * voxel_size_mm])
        method.SetOptimizerAsRegularStepGradientDescent(
            learningRate=max(sigma_voxels / 2, 1) * voxel_size_mm,
            minStep=0.01 * voxel_size_mm,
            numberOfIterations=150,
            relaxationFactor=0.75,
            gradientMagnitudeTolerance=1e-8,
        )
        method.Execute(*images)
    matrix = np.eye(4)
    matrix[:dimension_count, :dimension_count] = np.reshape(transform.GetMatrix(), (dimension_count, dimension_count))
    matrix[:dimension_count, 3] = transform.GetTranslation()
    return matrix, method.MetricEvaluate(*images) / min(initial_metric, -1e-6) - 1
