"""The charts of a study. A marker is an animal, and a bar is the mean with its 95% interval. Sizes are in inches."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from spinscout.report.figure_files import PAGE_WIDTH, Plot
from spinscout.report.map_styles import get_display_unit, get_line_colour, get_map_title
from spinscout.report.page import escape_figure_text
from spinscout.report.study.statistics import FALSE_POSITIVE_RATES, Cell, Cohort, Measure

_CHART_HEIGHT = 3.2
_PANEL_HEIGHT = 1.7
_MAX_CELLS_BY_COLUMN_COUNT = {3: 5, 2: 9}  # more cells need wider panels
_MAX_HORIZONTAL_LABELS = 4
_MAX_LABEL_LENGTH = 30
_CELL_WIDTH = 0.75  # the fraction of the distance between cells that their markers occupy
_WIDTH_PER_ANIMAL = 0.12  # so that the curves of a single animal are not displaced in time

Series = Mapping[str, tuple[str, str]]  # the legend text and the colour, by region or measure name


def _draw_series(axes: Axes, cohort: Cohort, measure: Measure, colour: str, *, index: int, count: int) -> pd.DataFrame:
    """Draw the series at `index` of the `count` in each cell, with lines between each animal's time points."""
    factor, unit = get_display_unit(measure.unit)
    width = min(_CELL_WIDTH / count, _WIDTH_PER_ANIMAL * (cohort.max_animal_count - 1))
    rows = []
    bars: list[tuple[float, float]] = []
    trajectories = defaultdict(list)
    for cell_index, cell in enumerate(cohort.cells):
        means = cohort.compute_subject_means(measure, cell)
        centre = cell_index + width * (index - (count - 1) / 2)
        jitters = np.linspace(-1, 1, len(means) + 2)[1:-1] * 0.4 * width
        for subject, jitter in zip(sorted(means), jitters, strict=True):
            trajectories[cell.group, subject].append((centre + jitter, factor * means[subject]))
            names = {"subject": subject} | cell._asdict() | measure._asdict()
            rows.append(names | {"unit": unit, "value": factor * means[subject]})
        if len(means) > 1:
            estimate = cohort.estimate_mean(measure, cell)
            bars += [(centre + side * 0.4 * width, factor * estimate.mean) for side in (-1, 1, np.nan)]
            if len(means) > 2:  # the interval of two animals is 9 SDs wide on each side, and would flatten the chart
                bars += [(centre, factor * limit) for limit in (estimate.lower, estimate.upper, np.nan)]
    points = [point for trajectory in trajectories.values() for point in (*trajectory, (np.nan, np.nan))]
    x, y = np.reshape(points, (-1, 2)).T
    axes.plot(x, y, color=colour, linewidth=1.2 if len(trajectories) == 1 else 0.6, alpha=0.4)
    axes.plot(x, y, "o", color=colour, markersize=4, alpha=0.75, markeredgewidth=0)
    axes.plot(*np.reshape(bars, (-1, 2)).T, color=colour, linewidth=1.4)
    return pd.DataFrame(rows)


def _label_cells(axes: Axes, cells: list[Cell], *, has_labels: bool = True) -> None:
    has_one_group = len({cell.group for cell in cells}) == 1
    texts = [(cell.timepoint if has_one_group else "") or cell.label for cell in cells]
    labels = [textwrap.shorten(text, _MAX_LABEL_LENGTH, placeholder="...") for text in texts]
    style: dict[str, Any] = {"size": 9}
    if len(cells) > _MAX_HORIZONTAL_LABELS:
        style |= {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    else:
        labels = ["\n".join(textwrap.fill(part, 9) for part in label.split(", ")) for label in labels]
    escaped_labels = ["\n".join(map(escape_figure_text, label.split("\n"))) for label in labels]
    axes.set_xticks(range(len(cells)), escaped_labels if has_labels else [""] * len(cells), **style)
    axes.set_xlim(-0.6, len(cells) - 0.4)
    axes.spines[["top", "right"]].set_visible(False)


def _add_legend(figure: Figure, series: Series, location: Literal["upper center", "outside upper center"]) -> None:
    handles = [Line2D([], [], marker="o", markersize=4, color=colour) for _, colour in series.values()]
    labels = [escape_figure_text(label[:_MAX_LABEL_LENGTH]) for label, _ in series.values()]
    figure.legend(handles, labels, loc=location, ncols=min(len(series), 6), frameon=False, columnspacing=1)


def plot_measures(cohort: Cohort, series: Series, label: str) -> Plot:
    """Plot the columns of results.csv that `series` names, by group and time point."""
    cells = cohort.cells
    width = min(1.2 + (0.45 + 0.15 * len(series)) * max(len(cells), 4), PAGE_WIDTH)
    figure = Figure((width, _CHART_HEIGHT), layout="constrained")
    axes = figure.subplots()
    tables = [
        _draw_series(axes, cohort, Measure(name), colour, index=index, count=len(series))
        for index, (name, (_, colour)) in enumerate(series.items())
    ]
    _label_cells(axes, cells)
    axes.set_ylabel(label)
    y_max = 1 if "dice" in series else max(axes.get_ylim()[1], 1)
    axes.set_ylim(-0.03 * y_max, 1.03 * y_max)
    if len(series) > 1:
        _add_legend(figure, series, "outside upper center")
    return Plot(figure, pd.concat(tables).drop(columns=["region", "b1_ut", "unit"]))


def plot_contrasts(cohort: Cohort, measures: list[Measure], series: Series) -> Plot:
    """Plot one panel for each map among `measures`, with its means over the regions that `series` names."""
    cells = cohort.cells
    panels = list(dict.fromkeys((measure.measure, measure.unit) for measure in measures))
    series = {region: style for region, style in series.items() if any(item.region == region for item in measures)}
    column_count = next((count for count, limit in _MAX_CELLS_BY_COLUMN_COUNT.items() if len(cells) <= limit), 1)
    row_count = math.ceil(len(panels) / column_count)
    label_height = 1.1 if len(cells) > _MAX_HORIZONTAL_LABELS else 0.6
    height = row_count * (_PANEL_HEIGHT + 0.4) + label_height + 0.3
    # Explicit margins take half the time of a layout engine.
    figure = Figure((PAGE_WIDTH, height))
    figure.subplots_adjust(left=0.075, right=0.99, wspace=0.1 * column_count, hspace=0.4 / _PANEL_HEIGHT)
    figure.subplots_adjust(bottom=label_height / height, top=1 - 0.7 / height)
    tables = []
    for panel_index, (name, unit) in enumerate(panels):
        axes = figure.add_subplot(row_count, column_count, panel_index + 1)
        for measure in measures:
            if (measure.measure, measure.unit) == (name, unit):
                index = list(series).index(measure.region)
                colour = series[measure.region][1]
                tables.append(_draw_series(axes, cohort, measure, colour, index=index, count=len(series)))
        _label_cells(axes, cells, has_labels=panel_index + column_count >= len(panels))
        axes.set_title(escape_figure_text(get_map_title(name)), y=1, size=10)
        axes.set_ylabel(get_display_unit(unit)[1])
        axes.locator_params("y", nbins=4)
        axes.ticklabel_format(axis="y", useOffset=False)
    _add_legend(figure, series, "upper center")
    return Plot(figure, pd.concat(tables))


def plot_roc_curves(cohort: Cohort) -> Plot:
    """Plot a thin ROC curve for each animal, and a thick one for the mean of each cell."""
    figure = Figure((3.6, _CHART_HEIGHT), layout="constrained")
    axes = figure.subplots()
    rates = np.r_[0, FALSE_POSITIVE_RATES]
    handles = []
    labels = []
    tables = []
    for index, cell in enumerate(cohort.cells):
        curves = {subject: np.r_[0, curve] for subject, curve in cohort.compute_subject_curves(cell).items()}
        if not curves:
            continue
        sensitivities = np.array(list(curves.values()))
        axes.plot(rates, sensitivities.T, color=get_line_colour(index), linewidth=0.5, alpha=0.35)
        handles += axes.plot(rates, sensitivities.mean(axis=0), color=get_line_colour(index), linewidth=2, zorder=3)
        auc = cohort.estimate_mean(Measure("auc"), cell).mean
        labels.append(f"{escape_figure_text(cell.label[:_MAX_LABEL_LENGTH])}: AUC {auc:.3f}")
        tables += [
            pd.DataFrame({"subject": subject} | cell._asdict() | {"false_positive_rate": rates, "sensitivity": curve})
            for subject, curve in curves.items()
        ]
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel="1 - specificity", ylabel="Sensitivity", xlim=(-0.02, 1), ylim=(0, 1.02), aspect=1)
    axes.legend(handles, labels, loc="lower right", fontsize=8)
    return Plot(figure, pd.concat(tables))
