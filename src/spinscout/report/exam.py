"""The overlay image, the figures and the self-contained report of one exam."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spinscout.core import exam_result, results
from spinscout.core.exam_result import ExamResult
from spinscout.report import exam_figures, map_styles, spectrum_figures
from spinscout.report.denoising import plot_denoising, select_lowest_power
from spinscout.report.figure_files import Plot, write_figure
from spinscout.report.methods.exam import compose_exam_methods, describe_protocol
from spinscout.report.page import render_png, write_page


def write_report(directory: Path, result: ExamResult, map_table: pd.DataFrame, spectrum_table: pd.DataFrame) -> None:
    """Write an exam's overlay image, figures and HTML report.

    Args:
        directory: The exam's result directory.
        result: Its summary and images.
        map_table: The statistics of each map in each region.
        spectrum_table: The mean spectra of each region.
    """
    summary = result.summary
    plots = _create_plots(result, spectrum_table)
    figures = {name: write_figure(directory, name, plot) for name, plot in plots.items() if plot}
    figures["overlay"] = render_png(exam_figures.plot_overlay(result))
    (directory / results.OVERLAY).write_bytes(figures["overlay"])
    table = _convert_to_display_units(map_table)
    write_page(
        directory / results.REPORT,
        "exam.html",
        title=summary.get("title") or Path(summary["exam"]).name,
        summary=summary,
        lesion_source=exam_result.get_lesion_source(summary),
        protocol=describe_protocol(summary),
        methods=compose_exam_methods(summary),
        figures=figures,
        map_quality=_list_map_quality(result),
        columns={map_styles.get_map_title(row.map): row.unit for row in table.itertuples()},
        regions={region: rows.to_dict("records") for region, rows in table.groupby("region", sort=False)},
    )


def _create_plots(result: ExamResult, spectrum_table: pd.DataFrame) -> dict[str, Plot | None]:
    """Return the figures by file name; None for one that has nothing to show."""
    regions = list(spectrum_table["region"].unique())
    lesion_regions = [name for name in (exam_result.LESION, exam_result.CONTRALATERAL) if name in regions]
    labels = [name for name in regions if name not in exam_result.RESERVED_REGIONS]
    region_lists = [names for names in (lesion_regions, labels[: spectrum_figures.MAX_REGION_COUNT]) if names]
    plots = {"maps": exam_figures.plot_maps(result)}
    for name, names in zip(("spectra", "label-spectra"), region_lists or [[exam_result.MASK]], strict=False):
        plots[name] = spectrum_figures.plot_region_spectra(
            spectrum_table, names, is_relative=result.summary["relative"]
        )
    plots["detection"] = spectrum_figures.plot_detection_spectra(spectrum_table)
    if result.summary["denoising"]["method"] != "none":
        plots["denoising"] = plot_denoising(result, select_lowest_power(result))
    return plots


def _convert_to_display_units(map_table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the reported maps at the lowest power."""
    is_reported = map_table["map"].map(map_styles.is_reported_map).astype(bool)
    table = map_table[is_reported].drop_duplicates(["region", "map"])
    factors = np.array([map_styles.get_display_unit(unit)[0] for unit in table["unit"]])
    units = [map_styles.get_display_unit(unit)[1] for unit in table["unit"]]
    return table.assign(mean=factors * table["mean"], sd=factors * table["sd"], unit=units)


def _list_map_quality(result: ExamResult) -> list[dict[str, Any]]:
    """Return each shown map's failed percentage and standard error, in display units."""
    rows = []
    for name in exam_figures.list_shown_maps(result):
        if quality := result.summary.get("map_quality", {}).get(name):
            factor, unit = map_styles.get_display_unit(result.summary["maps"][name])
            standard_error = quality["standard_error"]
            rows.append(
                {
                    "title": map_styles.get_map_title(name),
                    "unit": unit,
                    "failed_percent": 100 * quality["failed_share"],
                    "standard_error": None if standard_error is None else factor * standard_error,
                }
            )
    return rows
