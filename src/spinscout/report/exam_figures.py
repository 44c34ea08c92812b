"""The image figures of one exam."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import batched

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from spinscout.core import results
from spinscout.core.exam_result import ExamResult
from spinscout.core.image import FloatArray, Image
from spinscout.report import map_styles
from spinscout.report.figure_files import Plot
from spinscout.report.image_grid import Tile, blend_overlay, create_tile, plot_image_grid
from spinscout.report.map_styles import ColourScale
from spinscout.report.view import (
    SliceView,
    list_anatomical_images,
    render_anatomy,
    render_result_image,
    select_slice_views,
)

TILE_MARGIN = 0.25  # leaves room for the scale bar beside the brain
TILE_PIXEL_COUNT = 224
_MAX_SLICES = 4
_MAP_COLUMNS = 4
_OVERLAY_OPACITY = 0.75


def sample_map_pixels(result: ExamResult, view: SliceView, name: str) -> FloatArray:
    """Return a map at its lowest power in display units; NaN outside the mask and for a score under the threshold."""
    factor, _ = map_styles.get_display_unit(result.summary["maps"][name])
    pixels = factor * view.sample_image(result.images[name])
    is_shown = pixels > results.THRESHOLD if name == results.ANOMALY else view.sample_image(result.mask) > 0
    return np.where(is_shown, pixels, np.nan)


def create_exam_scale(result: ExamResult, name: str) -> ColourScale:
    """Return a colour scale for a map's values in the whole mask, at the lowest power."""
    factor, unit = map_styles.get_display_unit(result.summary["maps"][name])
    return map_styles.create_colour_scale(
        name, map_styles.compute_window(factor * result.sample_values(name)[:, 0]), unit
    )


def tabulate_slice(mask: Image, slice_index: int, columns: Mapping[str, FloatArray]) -> pd.DataFrame:
    """Return the indices and the (voxel,) `columns` of the voxels of `mask` in one slice."""
    table = pd.DataFrame(np.argwhere(mask.data), columns=["i", "j", "k"]).assign(**columns)
    return table[table["k"] == slice_index]


def get_map_columns(result: ExamResult, names: list[str]) -> dict[str, FloatArray]:
    """Return the lesion and the maps at their lowest power as (voxel,) columns, with display units in their names."""
    columns = {}
    if results.LESION in result.images:
        columns[results.LESION] = result.sample_values(results.LESION)[:, 0].astype(int)
    for name in names:
        factor, unit = map_styles.get_display_unit(result.summary["maps"][name])
        columns[f"{name} ({unit})"] = factor * result.sample_values(name)[:, 0]
    return columns


def create_overlay_tiles(result: ExamResult) -> list[list[Tile]]:
    """Return a row for each slice: the anatomy, and the anomaly score or else a contrast over each anatomical image."""
    summary = result.summary
    margin = 0.1 if summary["mask"] == "tissue" else 0.45  # a brain is shown with the head around it
    views = select_slice_views(result, max_count=_MAX_SLICES, margin=margin, pixel_count=300)
    backgrounds = list_anatomical_images(result, views[0]) or [results.S0]
    overlay = next((name for name in map_styles.OVERLAY_MAP_NAMES if name in result.images), None)
    rows = []
    for view in views:
        greys = {name: render_result_image(result, view, name) for name in backgrounds}
        anatomy = create_tile(result, view, blend_overlay(greys[backgrounds[0]]), has_outline=not overlay)
        suffix = f", slice {view.slice_index + 1}" if result.mask.grid_shape[2] > 1 else ""
        row = [replace(anatomy, title=map_styles.get_image_title(backgrounds[0], summary) + suffix)]
        if overlay:
            scale = create_exam_scale(result, overlay)
            pixels = sample_map_pixels(result, view, overlay)
            for name, grey in greys.items():
                tile = create_tile(result, view, blend_overlay(grey, pixels, scale, _OVERLAY_OPACITY))
                title = map_styles.get_map_title(overlay)
                title += "" if name == results.S0 else f" on {map_styles.get_map_title(name)}"
                row.append(replace(tile, title=title, colour_scale=scale if name == backgrounds[-1] else None))
        rows.append(row)
    return rows


def plot_overlay(result: ExamResult) -> Figure:
    """Plot the tiles of `create_overlay_tiles`."""
    return plot_image_grid(create_overlay_tiles(result))


def list_shown_maps(result: ExamResult) -> list[str]:
    """Return the maps that `plot_maps` shows."""
    names = result.summary["maps"]
    return [name for name in names if map_styles.is_reported_map(name) or name == "fit_residual"]


def plot_maps(result: ExamResult) -> Plot | None:
    """Plot the reported maps and the fit residual over the anatomy, in one slice and at the lowest power."""
    names = list_shown_maps(result)
    if not names:
        return None
    (view,) = select_slice_views(result, max_count=1, margin=TILE_MARGIN, pixel_count=TILE_PIXEL_COUNT)
    grey = render_anatomy(result, view)
    first_tile = create_tile(result, view, blend_overlay(grey))
    tiles: list[Tile] = []
    for name in names:
        scale = create_exam_scale(result, name)
        rgb = blend_overlay(grey, sample_map_pixels(result, view, name), scale)
        tile = replace(first_tile, rgb=rgb, title=map_styles.get_map_title(name), colour_scale=scale)
        tiles.append(replace(tile, pixel_size_mm=None, side_labels="") if tiles else tile)
    table = tabulate_slice(result.mask, view.slice_index, get_map_columns(result, names))
    return Plot(plot_image_grid(list(batched(tiles, _MAP_COLUMNS))), table)
