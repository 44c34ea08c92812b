"""The detection of headers whose voxel size is scaled, as rodent laboratories do for software made for humans."""

import numpy as np

from spinscout.core.image import FloatArray
from spinscout.errors import InputError
from spinscout.io.scan import Scan

_FACTOR_TOLERANCE = 0.02  # relative; allows for the rounding of voxel sizes in headers
_MAX_FIELD_OF_VIEW_RATIO = 5  # two scans of one subject differ less; a tenfold header of a cropped image, more
_MIN_VOXEL_SIZE_RATIO = 1 / 8  # a cropped mask has a small field of view, but voxels like those of an anatomical scan
# Above this field, only animal scanners exist, and their gradient bores are narrower than this.
_MAX_HUMAN_FIELD_T = 12
_MAX_ANIMAL_FIELD_OF_VIEW_MM = 150
_MAX_FIELD_OF_VIEW_MM = 700  # the widest bore of a human scanner
_REMEDY = "Restore the true voxel size and position in the header"


def check_relative_scale(scan: Scan, grid: Scan) -> None:
    """Raise an InputError if the headers of a companion and of its CEST scan differ by a power of ten."""
    spacing_ratios = np.sort(_get_spacing_mm(scan)) / np.sort(_get_spacing_mm(grid))
    spacing_factor = 10 ** np.round(np.log10(spacing_ratios[0]))
    extent_ratios = _get_in_plane_extent_mm(scan) / _get_in_plane_extent_mm(grid)
    is_too_large = extent_ratios.min() >= _MAX_FIELD_OF_VIEW_RATIO
    is_too_small = extent_ratios.max() <= 1 / _MAX_FIELD_OF_VIEW_RATIO and spacing_ratios[0] <= _MIN_VOXEL_SIZE_RATIO
    if spacing_factor != 1 and np.allclose(spacing_ratios, spacing_factor, rtol=_FACTOR_TOLERANCE, atol=0):
        # A tenfold finer grid is valid if it still covers the same field of view.
        if spacing_factor < 1 and not is_too_small:
            return
        factor = spacing_factor
    elif is_too_large or is_too_small:
        factor = 10 ** np.round(np.log10(extent_ratios.mean()))
    else:
        return
    raise InputError(
        f"its header is scaled by a factor of {factor:g} relative to that of {grid.path}: its voxels are "
        f"{_format_spacing(scan)} mm, against {_format_spacing(grid)} mm",
        f"{_REMEDY} that was scaled",
        scan.path,
    )


def check_absolute_scale(scan: Scan) -> None:
    """Raise an InputError if no scanner of the scan's field strength has its field of view."""
    field_t = (scan.saturation and scan.saturation.field_t) or 0
    limit_mm = _MAX_ANIMAL_FIELD_OF_VIEW_MM if field_t > _MAX_HUMAN_FIELD_T else _MAX_FIELD_OF_VIEW_MM
    extent_mm = float(_get_in_plane_extent_mm(scan).min())
    if scan.has_geometry and extent_mm > limit_mm:
        factor = 10 ** np.ceil(np.log10(extent_mm / limit_mm))
        cause = f"its field of view is {extent_mm:.0f} mm (maximum {limit_mm}), as in a header scaled by {factor:g}"
        raise InputError(cause, _REMEDY, scan.path)


def _get_spacing_mm(scan: Scan) -> FloatArray:
    return np.asarray(np.linalg.norm(scan.affine[:3, :3], axis=0))


def _get_in_plane_extent_mm(scan: Scan) -> FloatArray:
    """Return the two largest extents, in ascending order."""
    return np.sort(_get_spacing_mm(scan) * scan.shape[:3])[1:]


def _format_spacing(scan: Scan) -> str:
    return " x ".join(f"{size:.3g}" for size in _get_spacing_mm(scan))
