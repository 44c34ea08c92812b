"""The figures of an exam's mean spectra, from its region_spectra.csv. Sizes are in inches."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from spinscout.core import exam_result, results
from spinscout.core.image import FloatArray
from spinscout.report.figure_files import PAGE_WIDTH, Plot
from spinscout.report.map_styles import get_line_colour, get_map_title
from spinscout.report.page import escape_figure_text

MAX_REGION_COUNT = 6
OFFSET_LABEL = "Offset (ppm)"
_MAX_POWER_COUNT = 4
_NARROW_PANEL_HEIGHT = 2.1
_WIDE_PANEL_HEIGHT = 2.8
_SOLUTE_RANGE_PPM = 6.5  # contains the lines of tissue and of iodinated agents
_MIN_SOLUTE_RANGE_FRACTION = 0.7  # of the offsets; with fewer in that range, the axis shows all
_MAX_INTERPOLATION_GAP_PPM = 1.01  # MTRasym is not interpolated across a larger gap
_MAX_LEGEND_LENGTH = 30
_MAX_POOL_LABEL_LENGTH = 9
_BACKGROUND_POOLS = ("water", "mt")
_ASYMMETRY = "mtrasym"
_RESIDUAL = "residual"
_REGION_STYLES = {exam_result.LESION: ("Lesion", "#d55e00"), exam_result.CONTRALATERAL: ("Contralateral", "#0072b2")}


def compute_offset_limits(offsets_ppm: FloatArray) -> tuple[float, float]:
    """Return the descending limits of an offset axis, without the far offsets if there are few of them."""
    is_near = np.abs(offsets_ppm) <= _SOLUTE_RANGE_PPM
    shown = offsets_ppm[is_near] if is_near.mean() >= _MIN_SOLUTE_RANGE_FRACTION else offsets_ppm
    padding = 0.03 * np.ptp(shown) or 1
    return float(shown.max() + padding), float(shown.min() - padding)


def compute_asymmetry_curve(offsets_ppm: FloatArray, z: FloatArray) -> FloatArray:
    """Return Z(-offset) - Z(offset) at the positive of the ascending offsets; NaN where -offset was not sampled."""
    is_known = np.isfinite(z)
    if not is_known.any():
        return np.full(len(z), np.nan)
    known_ppm = offsets_ppm[is_known]
    reflected = np.interp(-offsets_ppm, known_ppm, z[is_known], left=np.nan, right=np.nan)
    distances = np.abs(offsets_ppm[:, None] + known_ppm).min(axis=1)
    return np.where((offsets_ppm > 0) & (distances <= _MAX_INTERPOLATION_GAP_PPM / 2), reflected - z, np.nan)


def _convert_to_percent(table: pd.DataFrame, regions: list[str]) -> pd.DataFrame:
    """Return the plotted curves of `regions` in percent, with MTRasym and the fit's residual."""
    names = [name for name in table if name in (results.MEASURED, results.FITTED) or _is_line_column(name)]
    curves = table.loc[table["region"].isin(regions), ["region", "b1_ut", "offset_ppm", *names]]
    curves[names] = 100 * curves[names]
    for _, rows in curves.groupby(["region", "b1_ut"], dropna=False):
        asymmetry = compute_asymmetry_curve(rows["offset_ppm"].to_numpy(), rows[results.MEASURED].to_numpy())
        curves.loc[rows.index, _ASYMMETRY] = asymmetry
    if results.FITTED in curves:
        curves[_RESIDUAL] = curves[results.MEASURED] - curves[results.FITTED]
    return curves.drop(columns=[name for name in curves.columns[3:] if curves[name].isna().all()])


def _is_line_column(name: str) -> bool:
    return name.startswith(exam_result.LINE_COLUMN_PREFIX)


def _create_axes_grid(row_count: int, column_count: int, *, header_height: float) -> tuple[Figure, np.ndarray]:
    """Return a figure of the page's width and its axes. Explicit margins take half the time of a layout engine."""
    height = row_count * (_NARROW_PANEL_HEIGHT if column_count > 2 else _WIDE_PANEL_HEIGHT) + header_height + 0.2
    figure = Figure((PAGE_WIDTH * min(column_count, 2) / 2, height))
    figure.subplots_adjust(left=0.7 / figure.get_figwidth(), right=0.98, wspace=0.11 * column_count)
    figure.subplots_adjust(bottom=0.5 / height, top=1 - header_height / height, hspace=0.26)
    grid = figure.subplots(row_count, column_count, squeeze=False)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    return figure, grid


def _set_axis_labels(axes: Axes, y_label: str, *, is_last_row: bool) -> None:
    """Position the labels explicitly, so that matplotlib does not spend time on measuring the tick labels."""
    width, height = np.asarray(axes.bbox.size) / axes.figure.dpi
    axes.set_ylabel(y_label)
    axes.yaxis.set_label_coords(-0.48 / width, 0.5)
    axes.set_xlabel(OFFSET_LABEL if is_last_row else "")
    axes.xaxis.set_label_coords(0.5, -0.26 / height)


def plot_region_spectra(table: pd.DataFrame, regions: list[str], *, is_relative: bool) -> Plot | None:
    """Plot the regions' Z-spectra, MTRasym curves, fitted lines and residuals, with a row for each power.

    Args:
        table: The content of region_spectra.csv.
        regions: The regions to overlay.
        is_relative: Whether the spectra are relative to their far offsets instead of S0.
    """
    curves = _convert_to_percent(table, regions)
    if results.MEASURED not in curves:
        return None
    prefix = exam_result.LINE_COLUMN_PREFIX
    solutes = [name for name in curves if _is_line_column(name) and name.removeprefix(prefix) not in _BACKGROUND_POOLS]
    panels = {"Z (%, relative)" if is_relative else "Z (% of S0)": [results.MEASURED]}
    optional_panels = {"MTRasym (%)": [_ASYMMETRY], "Fitted lines (%)": solutes, "Measured - fit (%)": [_RESIDUAL]}
    panels |= {label: names for label, names in optional_panels.items() if names and names[0] in curves}
    powers = list(curves.groupby("b1_ut", dropna=False))[:_MAX_POWER_COUNT]
    is_square = len(powers) == 1 and len(panels) == 4  # one power has room for larger panels
    shape = (2, 2) if is_square else (len(powers), len(panels))
    figure, grid = _create_axes_grid(*shape, header_height=0.4 if len(regions) < 5 else 0.6)
    grid = grid.reshape(len(powers), len(panels))
    styles = {
        region: _REGION_STYLES.get(region, (region, get_line_colour(index))) for index, region in enumerate(regions)
    }
    for row_index, (b1_ut, power_curves) in enumerate(powers):
        limits = compute_offset_limits(power_curves["offset_ppm"].to_numpy())
        shown = power_curves[power_curves["offset_ppm"].between(limits[1], limits[0])]
        for axes, (label, names) in zip(grid[row_index], panels.items(), strict=True):
            for region, rows in shown.groupby("region", sort=False):
                _draw_curves(axes, rows, names, styles[region][1])
            axes.set_xlim(limits[0], 0 if names == [_ASYMMETRY] else limits[1])
            _set_axis_labels(axes, label, is_last_row=row_index == len(powers) - 1)
            if names is solutes:
                _annotate_lines(axes, shown, solutes)
        if b1_ut > 0:
            grid[row_index, 0].text(0.04, 0.05, f"{b1_ut:.3g} µT", transform=grid[row_index, 0].transAxes)
    _add_legend(figure, list(styles.values()), curves)
    return Plot(figure, curves.rename(columns={name: f"{name} (%)" for name in curves.columns[3:]}))


def _draw_curves(axes: Axes, rows: pd.DataFrame, names: list[str], colour: str) -> None:
    offsets = rows["offset_ppm"].to_numpy()
    if names != [results.MEASURED]:
        axes.plot(offsets, rows[names].to_numpy(), color=colour, linewidth=1.1)
        axes.axhline(0, color="#bbbbbb", linewidth=0.6, zorder=0)
        return
    has_fit = results.FITTED in rows
    axes.plot(offsets, rows[results.MEASURED].to_numpy(), "." if has_fit else ".-", color=colour, markersize=3)
    if has_fit:
        axes.plot(offsets, rows[results.FITTED].to_numpy(), color=colour, linewidth=0.9)


def _annotate_lines(axes: Axes, rows: pd.DataFrame, names: list[str]) -> None:
    """Write each pool's name upwards from the peak of its line."""
    for name in names:
        if rows[name].notna().any():
            peak = rows.loc[rows[name].idxmax()]
            title = get_map_title(name.removeprefix(exam_result.LINE_COLUMN_PREFIX))
            label = escape_figure_text(title if len(title) <= _MAX_POOL_LABEL_LENGTH else f"{title[:4]}.")
            axes.text(peak["offset_ppm"], peak[name], f" {label}", rotation=90, ha="center", va="bottom", size=8)
    axes.set_ylim(top=1.4 * axes.get_ylim()[1])


def _add_legend(figure: Figure, styles: list[tuple[str, str]], curves: pd.DataFrame) -> None:
    entries = {
        escape_figure_text(textwrap.shorten(label, _MAX_LEGEND_LENGTH, placeholder="...")): Line2D([], [], color=colour)
        for label, colour in styles
    }
    if results.FITTED in curves:
        entries["Measured"] = Line2D([], [], color="black", marker=".", linestyle="")
        entries["Fit"] = Line2D([], [], color="black", linewidth=0.9)
    figure.legend(list(entries.values()), list(entries), loc="upper center", ncols=min(len(entries), 6), frameon=False)


def plot_detection_spectra(table: pd.DataFrame) -> Plot | None:
    """Plot the lesion's difference from the expected healthy spectra, and each offset's fraction of its score."""
    rows = table[table["region"] == exam_result.LESION]
    if rows.empty or results.EXPECTED not in rows:
        return None
    panels = {"Lesion - expected (%)": 100 * (rows[results.MEASURED] - rows[results.EXPECTED])}
    if exam_result.SCORE_FRACTION_COLUMN in rows:
        panels["Part of the score (%)"] = 100 * rows[exam_result.SCORE_FRACTION_COLUMN]
    curves = rows[["b1_ut", "offset_ppm"]].assign(**panels)
    figure, (row,) = _create_axes_grid(1, len(panels), header_height=0.4)
    for axes, label in zip(row, panels, strict=True):
        for index, (b1_ut, power) in enumerate(curves.groupby("b1_ut", dropna=False)):
            name = f"{b1_ut:.3g} µT" if b1_ut > 0 and axes is row[0] else None
            axes.plot(power["offset_ppm"], power[label], color=get_line_colour(index), linewidth=1.1, label=name)
        axes.axhline(0, color="#bbbbbb", linewidth=0.6, zorder=0)
        axes.invert_xaxis()
        _set_axis_labels(axes, label, is_last_row=True)
    if curves["b1_ut"].notna().any():
        figure.legend(loc="upper center", ncols=6, frameon=False)
    return Plot(figure, curves)
