"""The figure and the report by which denoising is judged: images and spectra before and after, and their difference."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from spinscout.core import results
from spinscout.core.exam_result import ExamResult
from spinscout.core.image import FloatArray, Image
from spinscout.report.exam_figures import TILE_MARGIN, TILE_PIXEL_COUNT, tabulate_slice
from spinscout.report.figure_files import Plot, write_plot
from spinscout.report.image_grid import Tile, blend_overlay, create_tile, plot_image_grid
from spinscout.report.map_styles import LINE_COLOURS, ColourScale, compute_window, create_grey_scale
from spinscout.report.page import write_page
from spinscout.report.spectrum_figures import OFFSET_LABEL, compute_offset_limits
from spinscout.report.view import SliceView, select_slice_views

AMIDE_PPM = 3.5
_FOOTER_HEIGHT = 2.5  # inches, for the spectra
_TITLES = ("Before", "After", "Before - after")


@dataclass(frozen=True, kw_only=True)
class DenoisedSeries:
    """One power of a series, before and after denoising.

    Attributes:
        before: (voxel, frame) values at the mask's voxels.
        after: The same, denoised.
        offsets_ppm: (frame,) offsets; None if they are unknown.
        unit: The unit of the values.
    """

    before: FloatArray
    after: FloatArray
    offsets_ppm: FloatArray | None
    unit: str


def select_lowest_power(result: ExamResult) -> DenoisedSeries:
    """Return an exam's corrected spectra at its lowest power, in percent."""
    b1_ut = np.nan_to_num(result.b1_ut)
    is_lowest = b1_ut == b1_ut[0]
    before, after = (100 * result.sample_values(name)[:, is_lowest] for name in (results.MEASURED, results.ZSPECTRUM))
    unit = "Z (%, relative)" if result.summary["relative"] else "Z (% of S0)"
    return DenoisedSeries(before=before, after=after, offsets_ppm=result.offsets_ppm[is_lowest], unit=unit)


def plot_denoising(result: ExamResult, series: DenoisedSeries) -> Plot:
    """Plot one frame and one voxel's spectrum before and after denoising, and what was removed.

    The frame is the nearest to 3.5 ppm, and the voxel has the slice's median RMS difference, so neither is a best case.
    `result` provides only the mask and the geometry.
    """
    (view,) = select_slice_views(result, max_count=1, margin=TILE_MARGIN, pixel_count=TILE_PIXEL_COUNT)
    offsets_ppm = series.offsets_ppm
    frame = series.before.shape[1] // 2 if offsets_ppm is None else int(np.abs(offsets_ppm - AMIDE_PPM).argmin())
    frame_label = f"frame {frame + 1}" if offsets_ppm is None else f"{offsets_ppm[frame]:.3g} ppm"
    images = {"before": series.before[:, frame], "after": series.after[:, frame]}
    tiles = _create_tiles(result, view, images["before"], images["after"], series.unit)
    figure = plot_image_grid([tiles], row_labels=[frame_label], footer_height=_FOOTER_HEIGHT)
    spectra = _tabulate_spectra(result.mask, view.slice_index, series)
    _draw_spectra(figure, spectra, series)
    image_table = tabulate_slice(result.mask, view.slice_index, images)
    return Plot(figure, pd.concat([spectra.assign(panel="spectrum"), image_table.assign(panel=frame_label)]))


def _create_tiles(result: ExamResult, view: SliceView, before: FloatArray, after: FloatArray, unit: str) -> list[Tile]:
    grey_scale = create_grey_scale(before, unit)
    half_width = compute_window(np.abs(before - after))[1] or 1
    residual_scale = ColourScale(colormaps["RdBu_r"], (-half_width, half_width), unit)
    tiles = []
    layers = ((before, grey_scale), (after, grey_scale), (before - after, residual_scale))
    for index, (values, scale) in enumerate(layers):
        volume = np.full(result.mask.grid_shape, np.nan)
        volume[result.mask.data] = values
        pixels = view.sample_image(result.mask.with_data(volume))
        tile = create_tile(result, view, blend_overlay(np.zeros(pixels.shape), pixels, scale), has_outline=False)
        tiles.append(replace(tile, title=_TITLES[index], colour_scale=scale if index else None))
    return tiles


def _tabulate_spectra(mask: Image, slice_index: int, series: DenoisedSeries) -> pd.DataFrame:
    residuals = pd.DataFrame(series.before - series.after)  # its statistics skip NaN without a warning
    voxel_sizes = (residuals**2).mean(axis="columns")[np.argwhere(mask.data)[:, 2] == slice_index].sort_values()
    voxel = voxel_sizes.index[voxel_sizes.count() // 2]
    frames = np.arange(1, series.before.shape[1] + 1)
    table = pd.DataFrame({"frame": frames} if series.offsets_ppm is None else {"offset_ppm": series.offsets_ppm})
    table = table.assign(before=series.before[voxel], after=series.after[voxel])
    table = table.assign(mean_residual=residuals.mean(), sd_residual=residuals.std())
    return table.sort_values(table.columns[0], kind="stable")


def _draw_spectra(figure: Figure, table: pd.DataFrame, series: DenoisedSeries) -> None:
    height = figure.get_figheight()
    spectrum_axes, residual_axes = (
        figure.add_axes((left, 0.5 / height, 0.39, (_FOOTER_HEIGHT - 0.8) / height)) for left in (0.085, 0.595)
    )
    if series.offsets_ppm is not None:
        limits = compute_offset_limits(series.offsets_ppm)
        table = table[table["offset_ppm"].between(limits[1], limits[0])]
    x = table.iloc[:, 0]
    spectrum_axes.plot(x, table["before"], ".", color="#555555", markersize=4, label="Before")
    spectrum_axes.plot(x, table["after"], color=LINE_COLOURS[1], linewidth=1, label="After")
    spectrum_axes.legend(loc="lower left", frameon=False, fontsize=8.5)
    mean = table["mean_residual"]
    band = (mean - table["sd_residual"], mean + table["sd_residual"])
    residual_axes.fill_between(x, *band, color=LINE_COLOURS[0], alpha=0.2, linewidth=0)
    residual_axes.plot(x, mean, color=LINE_COLOURS[0], linewidth=1.2)
    residual_axes.plot(x, table["before"] - table["after"], ".", color="#555555", markersize=4)
    titles = ("A typical voxel", "Before - after: that voxel, and the mask's mean ± SD")
    for axes, title in zip((spectrum_axes, residual_axes), titles, strict=True):
        axes.set_title(title, size=10, y=1)
        axes.set(xlabel="Frame" if series.offsets_ppm is None else OFFSET_LABEL, ylabel=series.unit)
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_inverted(series.offsets_ppm is not None)


def write_denoising_report(
    path: Path, result: ExamResult, series: DenoisedSeries, *, title: str, record: dict[str, Any]
) -> None:
    """Write the HTML report `path` of the `denoise` job, and its figure as .svg and .csv files of the same name."""
    figure = write_plot(path.with_suffix(""), plot_denoising(result, series))
    write_page(path, "denoising.html", title, figure=figure, record=record)
