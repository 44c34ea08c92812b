"""An upright 2D view of one slice, into which images on any grid can be resampled."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from spinscout.core import results
from spinscout.core.exam_result import ExamResult
from spinscout.core.image import FloatArray, Image, compute_upright_axes

_AXIS_LABELS = ("LR", "PA", "IS")  # the negative and positive ends of each RAS axis
_WHITE_QUANTILE = 0.995
_MIN_FLAT_MEDIAN = 0.9  # of the white level; brighter tissue needs a narrow window
_FLAT_WINDOW_WIDTH = 2.5  # times the distance from the median to the white level, which displays the median at 0.6


class SliceView:
    """The bounding box of a mask, in the plane of one of its slices.

    Args:
        mask: The voxels to include, from all slices.
        slice_index: The slice to show.
        dorsal_ras: The direction to show upwards; None for the default of `compute_upright_axes`.
        margin: The padding on each side, as a fraction of half the box's longer side.
        pixel_count: The resolution along the longer side.

    Attributes:
        slice_index: The slice that is shown.
        pixel_size_mm: The side of a pixel.
    """

    def __init__(
        self, mask: Image, slice_index: int, *, dorsal_ras: FloatArray | None, margin: float, pixel_count: int
    ) -> None:
        right, up = compute_upright_axes(mask.affine, dorsal_ras)
        voxels = np.argwhere(mask.data.any(axis=2))
        points = mask.to_ras(np.c_[voxels, np.full(len(voxels), slice_index)])
        centre = (points.min(axis=0) + points.max(axis=0)) / 2
        normal = np.cross(right, up)
        centre += normal * ((points[0] - centre) @ normal)
        half_sizes = [np.abs((points - centre) @ axis).max() + mask.spacing_mm[:2].max() for axis in (right, up)]
        half_width, half_height = np.array(half_sizes) + margin * max(half_sizes)
        step = 2 * max(half_width, half_height) / pixel_count
        x, y = np.meshgrid(np.arange(-half_width, half_width, step), np.arange(-half_height, half_height, step))
        self.slice_index = slice_index
        self.pixel_size_mm = float(step)
        self._right = right
        self._points = centre + x[..., None] * right + y[..., None] * up

    @property
    def aspect_ratio(self) -> float:
        """The height divided by the width."""
        return float(self._points.shape[0] / self._points.shape[1])

    @property
    def side_labels(self) -> str:
        """The anatomical letters of the view's left and right sides."""
        axis = int(np.abs(self._right).argmax())
        return _AXIS_LABELS[axis] if self._right[axis] > 0 else _AXIS_LABELS[axis][::-1]

    def sample_image(self, image: Image, *, order: int = 0) -> FloatArray:
        """Return (row, column) pixels of the first frame of `image`, bottom row first; NaN outside the image."""
        return image.with_data(image.frames[..., 0]).sample(self._points, order)[..., 0]

    def covers_image(self, image: Image) -> bool:
        """Return whether any pixel of the view has a value in `image`."""
        return bool(np.isfinite(self.sample_image(image)).any())

    def label_sides(self, axes: Axes, *, colour: str = "white") -> None:
        """Write `side_labels` in the upper corners of `axes`."""
        for label, x, alignment in zip(self.side_labels, (0.01, 0.99), ("left", "right"), strict=True):
            axes.text(x, 0.98, label, color=colour, ha=alignment, va="top", transform=axes.transAxes)


def draw_pixels(axes: Axes, pixels: FloatArray, **style: Any) -> AxesImage:
    """Show a result of `SliceView.sample_image`; `style` is passed to `imshow`."""
    axes.set_axis_off()
    return axes.imshow(pixels, origin="lower", interpolation="nearest", **style)


def render_background(view: SliceView, background: Image, mask: Image | None = None) -> FloatArray:
    """Return grey levels from 0 to 1. Nearly uniform tissue in `mask`, as in normalised data, gets a narrow window."""
    pixels = np.nan_to_num(view.sample_image(background, order=1))
    is_inside = view.sample_image(mask) > 0 if mask else np.zeros(pixels.shape, bool)
    black = 0.0
    white = float(np.quantile(pixels, _WHITE_QUANTILE))
    if is_inside.any() and _MIN_FLAT_MEDIAN * white < (median := float(np.median(pixels[is_inside]))) < white:
        black = white - _FLAT_WINDOW_WIDTH * (white - median)
        pixels = np.nan_to_num(view.sample_image(background))  # an interpolated boundary would be below the window
    return np.asarray(np.clip((pixels - black) / (white - black or 1), 0, 1))


def select_slice_views(result: ExamResult, *, max_count: int, margin: float, pixel_count: int) -> list[SliceView]:
    """Return views of the slices with the largest lesion area and then the largest mask area, in slice order."""
    mask = result.mask
    mask_areas = mask.data.sum(axis=(0, 1))
    has_lesion = results.LESION in result.images
    lesion_areas = result.images[results.LESION].data.sum(axis=(0, 1)) if has_lesion else 0 * mask_areas
    indices = [int(index) for index in np.lexsort((-mask_areas, -lesion_areas))[:max_count] if mask_areas[index]]
    dorsal_ras = None if result.summary["dorsal_ras"] is None else np.array(result.summary["dorsal_ras"])
    return [
        SliceView(mask, index, dorsal_ras=dorsal_ras, margin=margin, pixel_count=pixel_count)
        for index in sorted(indices)
    ]


def list_anatomical_images(result: ExamResult, view: SliceView) -> list[str]:
    """Return the names of the T2W and diffusion images that cover `view`."""
    names = (results.T2W, results.DWI)
    return [name for name in names if name in result.images and view.covers_image(result.images[name])]


def render_result_image(result: ExamResult, view: SliceView, name: str) -> FloatArray:
    """Return the grey levels of an image. An anatomical scan always starts from black, so that exams look alike."""
    return render_background(view, result.images[name], result.mask if name == results.S0 else None)


def render_anatomy(result: ExamResult, view: SliceView) -> FloatArray:
    """Return the grey levels of the T2W image, or else of S0."""
    name = results.T2W if results.T2W in list_anatomical_images(result, view) else results.S0
    return render_result_image(result, view, name)
