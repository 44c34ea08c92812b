"""The self-contained report of `quantify`, `dynamic` and `ph`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spinscout.core import quantification, results
from spinscout.core.image import Image
from spinscout.report.page import render_png, write_page
from spinscout.report.view import SliceView, draw_pixels

_MAP_COLUMN_COUNT = 4
_PANEL_INCHES = 3.0
_MAX_PLOTTED_REGIONS = 9
_MAX_SPECTRUM_COUNT = 8  # with more distinct saturations, the frames are a fingerprinting schedule
_MIN_SPECTRUM_OFFSET_COUNT = 5
_WINDOW_PERCENTILES = (2, 98)


def write_quantification_report(
    directory: Path, summary: dict[str, Any], images: Mapping[str, Image], tables: Mapping[str, pd.DataFrame]
) -> None:
    """Write a result's report.

    Args:
        directory: The result directory.
        summary: The contents of summary.json.
        images: The result images, by name.
        tables: The result tables, by file name.
    """
    figures = {"Maps": _plot_maps(summary, images)}
    if quantification.REGION_SIGNALS in tables:
        figures["Measured (points) and fitted (lines) signals"] = _plot_signals(tables[quantification.REGION_SIGNALS])
    if quantification.TIME_COURSES in tables:
        label = f"Time after the last baseline point ({summary['time_unit']})"
        figure = _plot_changes(tables[quantification.TIME_COURSES], "time", label, summary["maps"]["change"])
        figures[f"Time courses at {summary['peak_ppm']:g} ppm"] = figure
    if quantification.DIFFERENCE_SPECTRA in tables:
        unit = summary["maps"]["difference_spectrum"]
        figure = _plot_changes(tables[quantification.DIFFERENCE_SPECTRA], "offset_ppm", "Offset (ppm)", unit)
        figure.axes[0].invert_xaxis()
        figures["Difference spectra"] = figure
    if "calibration" in summary:
        figures["Calibration"] = _plot_calibration(summary["calibration"])
    table = tables[results.REGIONS]
    write_page(
        directory / results.REPORT,
        "quantification.html",
        title=Path(summary["exam"]).name,
        summary=summary,
        figures={title: render_png(figure) for title, figure in figures.items()},
        regions=table.drop_duplicates("region").to_dict("records"),
        rows_by_map={name: rows.to_dict("records") for name, rows in table.groupby("map", sort=False)},
    )


def _plot_maps(summary: dict[str, Any], images: Mapping[str, Image]) -> Figure:
    """Draw the main maps and their errors over the anatomy, in the slice with the most values."""
    names = [name + suffix for name in summary["primary_maps"] for suffix in ("", quantification.ERROR_SUFFIX)]
    names += [
        name for name in summary["maps"] if name.startswith(("fit_", "effect_", "water_t")) and name[-3:] != "_se"
    ]
    mask = images[results.MASK]
    counts = (np.isfinite(images[names[0]].data) & mask.data).sum(axis=(0, 1))
    dorsal_ras = None if summary["dorsal_ras"] is None else np.array(summary["dorsal_ras"])
    view = SliceView(mask, int(counts.argmax()), dorsal_ras=dorsal_ras, margin=0.1, pixel_count=256)
    background = np.nan_to_num(view.sample_image(images[quantification.ANATOMY]))
    figure, panels = _create_panels(len(names), _MAP_COLUMN_COUNT, 0.9 * float(np.clip(view.aspect_ratio, 0.6, 1.4)))
    for axes, name in zip(panels, names, strict=True):
        draw_pixels(axes, background, cmap="gray", vmin=0, vmax=2 * background.max())
        low, high = np.nanpercentile(images[name].data, _WINDOW_PERCENTILES)
        colours = "magma" if name.endswith((quantification.ERROR_SUFFIX, "_residual")) else "viridis"
        picture = draw_pixels(axes, view.sample_image(images[name]), cmap=colours, vmin=low, vmax=high)
        figure.colorbar(picture, ax=axes, shrink=0.8, label=summary["maps"][name])
        axes.set_title(name, fontsize=10)
    return figure


def _plot_signals(table: pd.DataFrame) -> Figure:
    groups = _group_by_region(table)
    figure, panels = _create_panels(len(groups), 3, 0.8, width_inches=4)
    for axes, (region, rows) in zip(panels, groups, strict=True):
        saturated = rows[(rows["b1_ut"] > 0) & (rows["offset_ppm"].abs() < results.REFERENCE_OFFSET_PPM)]
        spectra = saturated.groupby([saturated["b1_ut"].round(2), saturated["saturation_s"].round(2)])
        if len(spectra) <= _MAX_SPECTRUM_COUNT and saturated["offset_ppm"].nunique() >= _MIN_SPECTRUM_OFFSET_COUNT:
            for (b1_ut, time_s), spectrum in spectra:
                _draw_fit(axes, spectrum.sort_values("offset_ppm"), "offset_ppm", f"{b1_ut:g} uT, {time_s:g} s")
            axes.invert_xaxis()
            axes.set_xlabel("Offset (ppm)")
            axes.legend(fontsize=7, frameon=False)
        else:
            _draw_fit(axes, rows, "frame", "")
            axes.set_xlabel("Frame")
        axes.set(title=region, ylabel="Signal (fraction of S0)")
    return figure


def _draw_fit(axes: Axes, rows: pd.DataFrame, column: str, label: str) -> None:
    (line,) = axes.plot(rows[column], rows["fitted"], linewidth=1, label=label)
    axes.plot(rows[column], rows["measured"], ".", color=line.get_color(), markersize=4)


def _plot_changes(table: pd.DataFrame, column: str, x_label: str, unit: str) -> Figure:
    figure, (axes,) = _create_panels(1, 1, 0.5, width_inches=7)
    axes.axhline(0, color="0.7", linewidth=0.8)
    axes.axvline(0, color="0.7", linewidth=0.8)
    for region, rows in _group_by_region(table):
        axes.plot(rows[column], rows["change"], ".-", linewidth=1, label=region)
    axes.set(xlabel=x_label, ylabel=f"Baseline minus signal\n({unit})")
    axes.legend(frameon=False)
    return figure


def _plot_calibration(calibration: dict[str, Any]) -> Figure:
    figure, (axes,) = _create_panels(1, 1, 0.7, width_inches=5)
    axes.semilogy(*zip(*sorted(zip(calibration["ph"], calibration["ratio"], strict=True)), strict=True), "o-")
    axes.set(xlabel="pH", ylabel="Effect at {:g} ppm / effect at {:g} ppm".format(*calibration["peaks_ppm"]))
    return figure


def _group_by_region(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Return the first labels' rows, or the mask's if there is no label."""
    groups = [(str(region), rows) for region, rows in table.groupby("region", sort=False)]
    return groups[1 : _MAX_PLOTTED_REGIONS + 1] or groups


def _create_panels(
    count: int, max_column_count: int, aspect_ratio: float, *, width_inches: float = _PANEL_INCHES
) -> tuple[Figure, list[Axes]]:
    column_count = min(count, max_column_count)
    row_count = -(-count // column_count)
    figure = Figure((column_count * width_inches, row_count * width_inches * aspect_ratio), layout="constrained")
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]
