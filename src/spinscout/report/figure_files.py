"""Figures as files for publication: an SVG with editable text, and the plotted data as CSV."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from spinscout.core import results
from spinscout.io.tables.writing import escape_formula
from spinscout.report.page import render_svg

PAGE_WIDTH = 10  # inches; scaled to a journal's 180 mm, the default 10 pt text has 7 pt


@dataclass(frozen=True)
class Plot:
    """A figure, and the table of the values that it shows."""

    figure: Figure
    table: pd.DataFrame


def write_plot(path: Path, plot: Plot) -> bytes:
    """Write `path` with .svg and with .csv appended, and return the SVG."""
    content = render_svg(plot.figure)
    path.with_name(f"{path.name}.svg").write_bytes(content)
    table = plot.table.rename(columns=escape_formula)
    for column in table.select_dtypes(exclude="number"):
        table[column] = table[column].map(lambda cell: escape_formula(cell) if isinstance(cell, str) else cell)
    table.to_csv(path.with_name(f"{path.name}.csv"), index=False, float_format="%.5g", errors="replace")
    return content


def write_figure(result_directory: Path, name: str, plot: Plot) -> bytes:
    """Write figures/NAME.svg and figures/NAME.csv in `result_directory`, and return the SVG."""
    (result_directory / results.FIGURES).mkdir(exist_ok=True)
    return write_plot(result_directory / results.FIGURES / name, plot)
