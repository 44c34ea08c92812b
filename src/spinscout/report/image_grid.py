"""A grid of slices with overlays, outlines, colour bars and scale bars. Lengths are in inches.

Everything is drawn into one axes, which is several times faster than an axes for each tile and colour bar.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from spinscout.core import results
from spinscout.core.exam_result import ExamResult
from spinscout.core.image import BoolArray, FloatArray
from spinscout.report.figure_files import PAGE_WIDTH
from spinscout.report.map_styles import ColourScale
from spinscout.report.page import escape_figure_text
from spinscout.report.view import SliceView

_ASPECT_RANGE = (0.6, 1.3)  # of a tile's height to its width
_GAP = 0.06
_TITLE_HEIGHT = 0.26
_LINE_HEIGHT = 0.17
_COLOUR_BAR_WIDTH = 0.09
_COLOUR_BAR_COLUMN_WIDTH = 0.72  # with its ticks and its unit
_DIGIT_WIDTH = 0.068
_COLOUR_STEP_COUNT = 128
_SMALL_FONT_SIZE = 8.5
_MAX_SCALE_BAR_FRACTION = 0.3  # of the tile's width
_OUTLINE_STROKES = (("black", 1.5), ("white", 0.7))  # colours and widths in points; visible on any colour map


@dataclass(frozen=True, kw_only=True)
class Tile:
    """One image of a grid.

    Attributes:
        rgb: (row, column, 3) colours from 0 to 1, bottom row first.
        title: The text above it.
        outline: (row, column) pixels of a region to outline.
        colour_scale: Drawn as a bar on its right.
        pixel_size_mm: Draws a scale bar.
        side_labels: The letters of its left and right sides.
    """

    rgb: FloatArray
    title: str = ""
    outline: BoolArray | None = None
    colour_scale: ColourScale | None = None
    pixel_size_mm: float | None = None
    side_labels: str = ""


def blend_overlay(
    grey: FloatArray, values: FloatArray | None = None, scale: ColourScale | None = None, opacity: float = 1
) -> FloatArray:
    """Return the RGB colours of the finite `values` over the grey levels `grey`.

    At full opacity, a colour means the same value over any background.
    """
    rgb = np.repeat(grey[..., None], 3, axis=2)
    if values is not None and scale is not None:
        is_coloured = np.isfinite(values)
        rgb[is_coloured] += opacity * (scale.compute_colours(values[is_coloured]) - rgb[is_coloured])
    return rgb


def create_tile(result: ExamResult, view: SliceView, rgb: FloatArray, *, has_outline: bool = True) -> Tile:
    """Return a tile with the lesion's outline, and with the scale bar and the sides if the exam states them."""
    has_lesion = has_outline and results.LESION in result.images
    return Tile(
        rgb=rgb,
        outline=view.sample_image(result.images[results.LESION]) > 0 if has_lesion else None,
        pixel_size_mm=view.pixel_size_mm if result.summary["has_geometry"] else None,
        side_labels=view.side_labels if result.summary["has_orientation"] else "",
    )


def plot_image_grid(
    rows: Sequence[Sequence[Tile | None]],
    *,
    row_labels: Sequence[str] = (),
    footer_height: float = 0,
    max_tile_width: float = 3,
) -> Figure:
    """Draw rows of tiles, no wider than the page.

    Args:
        rows: The tiles from the top; None leaves a gap.
        row_labels: The text on the left of each row.
        footer_height: The height that is left empty at the bottom, for further axes.
        max_tile_width: The width of the tiles, if they fit.
    """
    tiles = [tile for row in rows for tile in row if tile]
    column_count = max(map(len, rows))
    bar_columns = {column for row in rows for column, tile in enumerate(row) if tile and tile.colour_scale}
    paddings = [_COLOUR_BAR_COLUMN_WIDTH if column in bar_columns else _GAP for column in range(column_count)]
    label_width = _GAP + _LINE_HEIGHT * max((label.count("\n") + 1.4 for label in row_labels), default=0)
    tile_width = min((PAGE_WIDTH - label_width - sum(paddings)) / column_count, max_tile_width)
    aspect_ratio = np.median([tile.rgb.shape[0] / tile.rgb.shape[1] for tile in tiles])
    tile_height = tile_width * float(np.clip(aspect_ratio, *_ASPECT_RANGE))
    lefts = label_width + np.cumsum([0, *(tile_width + padding for padding in paddings)])
    title_heights = [_measure_titles([tile.title for tile in row if tile]) for row in rows]
    height = sum(title_heights) + len(rows) * (tile_height + _GAP) + _GAP + footer_height

    figure = Figure((lefts[-1], height))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.set(xlim=(0, lefts[-1]), ylim=(0, height), autoscale_on=False)
    bar_length_mm = _select_scale_bar_length(tiles)
    top = height - _GAP
    for index, row in enumerate(rows):
        bottom = top - title_heights[index] - tile_height
        for left, tile in zip(lefts, row, strict=False):
            if tile:
                frame = Rectangle((left, bottom), tile_width, tile_height, color="black", linewidth=0, zorder=-1)
                _draw_tile(axes, tile, frame, bar_length_mm)
        if row_labels:
            label = _escape_lines(row_labels[index])
            axes.text(label_width / 2, bottom + tile_height / 2, label, rotation=90, ha="center", va="center")
        top = bottom - _GAP
    return figure


def _measure_titles(texts: list[str]) -> float:
    return max((_TITLE_HEIGHT + _LINE_HEIGHT * text.count("\n") for text in texts if text), default=0)


def _escape_lines(text: str) -> str:
    return "\n".join(map(escape_figure_text, text.split("\n")))


def _draw_tile(axes: Axes, tile: Tile, frame: Rectangle, bar_length_mm: float) -> None:
    """Draw `tile` centred in the black `frame`, with square pixels."""
    axes.add_artist(frame)
    box = frame.get_bbox()
    row_count, column_count = tile.rgb.shape[:2]
    pixel_size = min(box.width / column_count, box.height / row_count)
    centre_x = box.x0 + box.width / 2
    left = centre_x - pixel_size * column_count / 2
    bottom = box.y0 + (box.height - pixel_size * row_count) / 2
    _draw_colours(axes, tile.rgb, (left, left + pixel_size * column_count, bottom, bottom + pixel_size * row_count))
    if tile.outline is not None and tile.outline.any():
        contours = contour_generator(z=np.pad(tile.outline, 1).astype(float)).lines(0.5)
        lines = [(np.asarray(contour) - 0.5) * pixel_size + (left, bottom) for contour in contours]
        for colour, width in _OUTLINE_STROKES:
            axes.add_collection(LineCollection(lines, colors=colour, linewidths=width), autolim=False)
    if tile.title:
        axes.text(centre_x, box.y1 + _GAP, _escape_lines(tile.title), ha="center")
    for label, x, alignment in zip(tile.side_labels, (box.x0 + _GAP, box.x1 - _GAP), ("left", "right"), strict=False):
        axes.text(x, box.y1 - _GAP, label, color="white", ha=alignment, va="top", size=_SMALL_FONT_SIZE)
    if tile.pixel_size_mm:
        _draw_scale_bar(axes, box.x0 + _GAP, box.y0 + _GAP, bar_length_mm, pixel_size / tile.pixel_size_mm)
    if tile.colour_scale:
        _draw_colour_bar(axes, tile.colour_scale, box.x1 + _GAP, box.y0, box.height)


def _draw_colours(axes: Axes, rgb: FloatArray, extent: tuple[float, float, float, float]) -> None:
    colours = (255 * np.clip(rgb, 0, 1)).round().astype(np.uint8)
    axes.imshow(colours, origin="lower", extent=extent, interpolation="none", aspect="auto")


def _select_scale_bar_length(tiles: list[Tile]) -> float:
    """Return one round length in mm that fits all tiles."""
    widths_mm = [tile.pixel_size_mm * tile.rgb.shape[1] for tile in tiles if tile.pixel_size_mm]
    max_length_mm = _MAX_SCALE_BAR_FRACTION * min(widths_mm, default=1)
    decade = 10 ** math.floor(math.log10(max_length_mm))
    return float(max(step * decade for step in (1, 2, 5) if step == 1 or step * decade <= max_length_mm))


def _draw_scale_bar(axes: Axes, left: float, bottom: float, length_mm: float, inches_per_mm: float) -> None:
    axes.add_artist(Rectangle((left, bottom), length_mm * inches_per_mm, 0.03, color="white", linewidth=0, zorder=3))
    axes.text(left, bottom + _GAP, f"{length_mm:g} mm", color="white", size=_SMALL_FONT_SIZE)


def _draw_colour_bar(axes: Axes, scale: ColourScale, left: float, bottom: float, height: float) -> None:
    lower, upper = scale.limits
    right = left + _COLOUR_BAR_WIDTH
    gradient = scale.compute_colours(np.linspace(lower, upper, _COLOUR_STEP_COUNT)[:, None])
    _draw_colours(axes, gradient, (left, right, bottom, bottom + height))
    candidates = np.asarray(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3).tick_values(lower, upper))
    ticks = candidates[(candidates >= lower) & (candidates <= upper)]
    positions = bottom + height * (ticks - lower) / (upper - lower)
    marks = [[(right, y), (right + _GAP / 2, y)] for y in positions]
    axes.add_collection(LineCollection(marks, colors="black", linewidths=0.6), autolim=False)
    labels = [f"{round(tick, 12) + 0:.4g}".replace("-", "\N{MINUS SIGN}") for tick in ticks]
    for label, y in zip(labels, np.clip(positions, bottom + _GAP, bottom + height - _GAP), strict=True):
        axes.text(right + 0.75 * _GAP, y, label, va="center", size=_SMALL_FONT_SIZE)
    unit_x = right + 2.7 * _GAP + _DIGIT_WIDTH * max(map(len, labels), default=0)
    axes.text(unit_x, bottom + height / 2, scale.unit, rotation=90, ha="center", va="center", size=_SMALL_FONT_SIZE)
