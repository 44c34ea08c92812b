"""Affine alignment to MNI152, with detection of failed alignments."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from spinscout.asl.registration.affine import (
    COARSE_LEVEL,
    FINE_LEVEL,
    INITIAL_POSES,
    MEDIUM_LEVEL,
    build_pyramid_level,
    compute_strain,
    preprocess_image,
    refine_affine,
    sample_image,
    search_affine,
)
from spinscout.asl.registration.template import load_template
from spinscout.core.image import FloatArray, Image, as_float32
from spinscout.numerics.smoothing import smooth_finite_voxels

ORIENTATION_FAILURE = "the head's orientation disagrees with the header, so check the orientation"
_SIZE_FAILURE = "the size or shape is not that of a human brain, so check the voxel size"
_ANATOMY_FAILURE = "neither the outline nor the internal structure matches a brain"

MIN_TEMPLATE_MATCH = 0.25  # the correlation of internal detail that identifies a brain
_MIN_OUTLINE_MATCH = 0.12  # the partial R^2 of the brain's outline that identifies a brain
_MIN_UNAMBIGUOUS_MATCH = 0.55  # above this correlation, other orientations are not tried
_MIN_MATCH_GAIN = 0.1  # the correlation that another orientation must gain to contradict the header
_MIN_AXIS_COSINE = 0.6  # an axis that is rotated by more than 53 degrees contradicts the header
_MIN_MATRIX_DIFFERENCE = 0.7  # a smaller difference in every element means that both searches found one pose
_MIN_FIELD_OF_VIEW_MM = 100.0  # a human head does not fit in less
_MAX_STRAIN = 0.4  # human brains differ from the template by less along every axis
_REFINEMENT_ITERATIONS = 10

_MATCH_STRIDE = 2  # the match is computed on every second voxel, for speed
_SUBSAMPLE = (slice(None, None, _MATCH_STRIDE),) * 3
_MIN_MATCH_DEPTH_MM = 8  # excludes the outline, which any ellipsoid has too
_MIN_MATCH_VOXELS = 200  # fewer can correlate by chance
_TISSUE_FWHM_MM = 6.0  # about the resolution of ASL
_HIGH_PASS_FWHM_MM = 22.0  # removes coil bias
_OUTLINE_FWHM_MM = 10.0  # tolerates individual differences in shape
_ELLIPSOID_SCALES = (0.92, 1.0, 1.08)  # together they fit an ellipsoid of about the brain's size

# Possible header errors. A left-right flip is undetectable with a symmetric template.
_WRONG_ORIENTATIONS = [
    np.array(rows, float)
    for rows in (
        ((1, 0, 0), (0, -1, 0), (0, 0, 1)),
        ((1, 0, 0), (0, 1, 0), (0, 0, -1)),
        ((1, 0, 0), (0, -1, 0), (0, 0, -1)),
        ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
        ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
        ((0, 1, 0), (-1, 0, 0), (0, 0, 1)),
        ((0, -1, 0), (1, 0, 0), (0, 0, 1)),
    )
]


@dataclass(frozen=True)
class Alignment:
    """An affine alignment to MNI152.

    Attributes:
        mni_to_scan: (4, 4) transform from MNI to the scan's RAS coordinates.
        template_match: The correlation of internal detail with the template, in the best-matching image.
        failure: The cause of failure as a clause; empty if the alignment succeeded.
    """

    mni_to_scan: FloatArray
    template_match: float
    failure: str = ""

    def resample_to_mni(self, image: Image) -> FloatArray:
        """Resample a volume of the scan to the template's grid; NaN outside its field of view."""
        image_in_mni = Image(image.data, np.linalg.solve(self.mni_to_scan, image.affine))
        return image_in_mni.sample(load_template().positions)[..., 0]


def align_to_template(images: Sequence[Image]) -> Alignment:
    """Align one or more co-registered volumes of one head, of which the first has the most anatomical contrast."""
    pyramid = {
        level: [preprocess_image(image, level[0]) for image in images]
        for level in (COARSE_LEVEL, MEDIUM_LEVEL, FINE_LEVEL)
    }
    fine_images = pyramid[FINE_LEVEL]
    initial_transform, cost = search_affine(pyramid, np.eye(3), INITIAL_POSES)
    fine_level = build_pyramid_level(*FINE_LEVEL)
    mni_to_scan, _ = refine_affine(fine_images, fine_level, initial_transform, _REFINEMENT_ITERATIONS)
    match = _compute_template_match(fine_images, mni_to_scan)

    directions = mni_to_scan[:3, :3] / np.linalg.norm(mni_to_scan[:3, :3], axis=0)
    is_misoriented = match >= MIN_TEMPLATE_MATCH and float(np.diag(directions).min()) < _MIN_AXIS_COSINE
    if match < _MIN_UNAMBIGUOUS_MATCH and not is_misoriented:
        searches = (search_affine(pyramid, axes, INITIAL_POSES[:1]) for axes in _WRONG_ORIENTATIONS)
        alternative, alternative_cost = min(searches, key=lambda result: result[1])
        if alternative_cost < cost and np.abs(alternative - mni_to_scan)[:3, :3].max() > _MIN_MATRIX_DIFFERENCE:
            alternative_match = _compute_template_match(fine_images, alternative)
            is_misoriented = alternative_match > max(match, MIN_TEMPLATE_MATCH) + _MIN_MATCH_GAIN
    if is_misoriented:
        return Alignment(mni_to_scan, match, ORIENTATION_FAILURE)

    is_too_small = np.median(images[0].spacing_mm * images[0].grid_shape) < _MIN_FIELD_OF_VIEW_MM
    if is_too_small or np.abs(np.linalg.eigvalsh(compute_strain(mni_to_scan))).max() > _MAX_STRAIN:
        return Alignment(mni_to_scan, match, _SIZE_FAILURE)

    # A brain whose contrast is lost to noise, blur or motion still has its outline.
    outline_matches = (_compute_outline_match(image, mni_to_scan) for image in pyramid[MEDIUM_LEVEL])
    is_brain = match >= MIN_TEMPLATE_MATCH or max(outline_matches) >= _MIN_OUTLINE_MATCH
    return Alignment(mni_to_scan, match, "" if is_brain else _ANATOMY_FAILURE)


def _apply_high_pass(volume: FloatArray) -> FloatArray:
    return volume - smooth_finite_voxels(volume, load_template().grid.spacing_mm * _MATCH_STRIDE, _HIGH_PASS_FWHM_MM)


@cache
def _build_tissue_regressors() -> list[FloatArray]:
    template = load_template()
    return [
        smooth_finite_voxels(tissue, template.grid.spacing_mm, _TISSUE_FWHM_MM)[_SUBSAMPLE]
        for tissue in (template.grey, template.white)
    ]


def _compute_template_match(images: Sequence[Image], mni_to_scan: FloatArray) -> float:
    """Return the highest multiple correlation of an image's internal detail with the template's tissues."""
    template = load_template()
    interior_mask = template.depth_mm[_SUBSAMPLE] > _MIN_MATCH_DEPTH_MM
    points = np.c_[template.positions[_SUBSAMPLE][interior_mask], np.ones(interior_mask.sum())].T
    best_match = 0.0
    for image in images:
        volume = np.full(interior_mask.shape, np.nan, np.float32)
        volume[interior_mask] = sample_image(image, mni_to_scan, points)
        mask = np.isfinite(volume)
        if mask.sum() > _MIN_MATCH_VOXELS and np.ptp(volume[mask]):
            detail = _apply_high_pass(volume)[mask]
            columns = [_apply_high_pass(np.where(mask, tissue, np.nan))[mask] for tissue in _build_tissue_regressors()]
            fitted = _fit_linear_model(np.stack(columns, axis=1), detail)
            best_match = max(best_match, float(fitted.std() / max(float(detail.std()), 1e-4)))
    return best_match


@cache
def _build_outline_regressors() -> FloatArray:
    """Return (point, regressor): the brain mask, its best-fitting ellipsoid at three scales, and a constant."""
    template = load_template()
    offsets_mm = template.positions - template.positions[template.brain].mean(axis=0)
    # The variance of a solid ellipsoid along an axis is a fifth of the squared semi-axis.
    inverse_shape = np.linalg.inv(5 * np.cov(offsets_mm[template.brain].T))
    radii = np.sqrt((offsets_mm @ inverse_shape * offsets_mm).sum(axis=3))
    masks = [template.brain, *(radii < scale for scale in _ELLIPSOID_SCALES), np.ones_like(template.brain)]
    volumes = (smooth_finite_voxels(as_float32(mask), template.grid.spacing_mm, _OUTLINE_FWHM_MM) for mask in masks)
    points = build_pyramid_level(*MEDIUM_LEVEL).points
    return np.stack([sample_image(template.grid.with_data(volume), np.eye(4), points) for volume in volumes], axis=1)


def _compute_outline_match(image: Image, mni_to_scan: FloatArray) -> float:
    """Return the partial R^2 of the brain's outline, given an ellipsoid."""
    values = sample_image(image, mni_to_scan, build_pyramid_level(*MEDIUM_LEVEL).points)
    design = _build_outline_regressors()
    is_valid = np.isfinite(values) & np.isfinite(design).all(axis=1)
    if not is_valid.any():
        return 0.0
    values = values[is_valid]
    design = design[is_valid]
    variance_with_outline = np.var(values - _fit_linear_model(design, values))
    variance_without_outline = np.var(values - _fit_linear_model(design[:, 1:], values))
    return float(1 - variance_with_outline / variance_without_outline) if variance_without_outline > 0 else 0.0


def _fit_linear_model(design: FloatArray, values: FloatArray) -> FloatArray:
    """Return the fitted values of ordinary least squares."""
    return design @ np.linalg.lstsq(design, values)[0]
