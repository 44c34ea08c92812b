"""The self-contained report of a study, and its figures as SVG and CSV files."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from spinscout.core import exam_result, results
from spinscout.report.figure_files import write_figure
from spinscout.report.map_styles import get_display_unit, get_line_colour, get_map_title, is_tissue_map
from spinscout.report.methods.text import Methods
from spinscout.report.page import write_page
from spinscout.report.study import figures, panels
from spinscout.report.study.comparisons import SIGNIFICANCE_LEVEL, Comparison, Kind
from spinscout.report.study.content import StudyContent
from spinscout.report.study.gallery import Gallery
from spinscout.report.study.statistics import Cell, Cohort, Measure

_MAX_POWERS = 6
_MAX_LABELS = 6
_GREY, _ORANGE, _BLUE, _GREEN = "#555555", "#d55e00", "#0072b2", "#009e73"
_MEASURE_TITLES = {
    "lesion_mm3": "Lesion volume (mm³)",
    "lesion_voxels": "Lesion (voxels)",
    "lesion_score": "Lesion score (\N{MULTIPLICATION SIGN} threshold)",
    "low_adc_mm3": "Low ADC (mm³)",
    "mismatch_mm3": "CEST/ADC mismatch (mm³)",
    "auc": "AUC",
    "dice": "Dice",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}
_CHARTED_MEASURES = ("lesion_mm3", "lesion_voxels", "lesion_score", "dice")
_MISMATCH_SERIES = {"low_adc_mm3": ("Low ADC", _BLUE), "mismatch_mm3": ("Lesion without low ADC", _GREEN)}
_LESION_SERIES = {
    exam_result.MASK: ("Whole mask", _GREY),
    exam_result.LESION: ("Lesion", _ORANGE),
    exam_result.CONTRALATERAL: ("Contralateral", _BLUE),
}
_TRACKED_SERIES = {
    exam_result.TRACKED: ("Tracked lesion", _ORANGE),
    exam_result.TRACKED_CONTRALATERAL: ("Contralateral", _BLUE),
}


def write_report(directory: Path, content: StudyContent, methods: Methods) -> None:
    """Write a study's HTML report and its figures into `directory`."""
    (directory / results.FIGURES).mkdir()
    cohort = content.cohort
    measure_names = [name for name in _MEASURE_TITLES if Measure(name) in cohort.measures]
    if "lesion_mm3" in measure_names:
        measure_names.remove("lesion_voxels")
    typical_exams = panels.select_typical_exams(content)
    image_plots = {
        "panel": panels.plot_detection_panel(content, typical_exams),
        "maps": panels.plot_study_maps(content, typical_exams),
    }
    gallery = Gallery(content)
    thumbnails: dict[Cell, list[tuple[dict[str, Any], bytes]]] = {cell: [] for cell in cohort.cells}
    for exam in content.exams:
        thumbnails[exam.cell].append((exam.row, gallery.render_thumbnail(exam)))
    if thumbnails:
        write_page(
            directory / results.FIGURES / "animals.svg", "animals.svg", "", thumbnails=thumbnails, gallery=gallery
        )
    labels = [
        measure.region for measure in cohort.measures if measure.region not in ("", *exam_result.RESERVED_REGIONS)
    ]
    label_series = {
        name: (name, get_line_colour(index)) for index, name in enumerate(list(dict.fromkeys(labels))[:_MAX_LABELS])
    }
    write_page(
        directory / results.REPORT,
        "study.html",
        title=f"Study: {content.summary['sheet']}",
        summary=content.summary,
        methods=methods,
        simulated=sum(exam.summary["simulated"] for exam in content.exams),
        thumbnails=thumbnails,
        gallery=gallery,
        images={name: write_figure(directory, name, plot) for name, plot in image_plots.items() if plot},
        omitted_cell_count=len(cohort.cells) - len(typical_exams),
        columns=[_MEASURE_TITLES[name] for name in measure_names],
        estimates={
            cell: [cohort.estimate_mean(Measure(name), cell) for name in measure_names] for cell in cohort.cells
        },
        charts=_write_lesion_charts(directory, cohort, measure_names),
        contrasts=_write_contrasts(directory, "contrasts", cohort, _LESION_SERIES),
        tracked=_write_contrasts(directory, "tracked", cohort, _TRACKED_SERIES),
        labels=_write_contrasts(directory, "labels", cohort, label_series),
        timecourse=results.to_json_value({"rows": content.timecourse})["rows"],
        comparisons=_group_comparisons(content.comparisons),
        test_count=sum(row.is_tested for row in content.comparisons),
        significant_count=sum(row.p_holm < SIGNIFICANCE_LEVEL for row in content.comparisons),
    )


def _write_lesion_charts(directory: Path, cohort: Cohort, measure_names: list[str]) -> dict[str, bytes]:
    plots = {
        name: figures.plot_measures(cohort, {name: ("", _ORANGE)}, _MEASURE_TITLES[name])
        for name in measure_names
        if name in _CHARTED_MEASURES
    }
    if "mismatch_mm3" in measure_names:
        plots["mismatch"] = figures.plot_measures(cohort, _MISMATCH_SERIES, "Volume (mm³)")
    if any(map(cohort.compute_subject_curves, cohort.cells)):
        plots["roc"] = figures.plot_roc_curves(cohort)
    return {name: write_figure(directory, name, plot) for name, plot in plots.items()}


def _write_contrasts(
    directory: Path, prefix: str, cohort: Cohort, series: figures.Series
) -> dict[str, tuple[float | None, bytes]]:
    """Write a figure of the regions in `series` for each power, and return its power and content by file name."""
    measures = [measure for measure in cohort.measures if measure.region in series and is_tissue_map(measure.measure)]
    spectral = [measure for measure in measures if measure.measure not in exam_result.ANATOMICAL_MAPS]
    powers = sorted({measure.b1_ut for measure in spectral}, key=lambda power: power or math.inf) or [None]
    groups = {power: [measure for measure in spectral if measure.b1_ut == power] for power in powers[:_MAX_POWERS]}
    groups[powers[0]] += [measure for measure in measures if measure.measure in exam_result.ANATOMICAL_MAPS]
    written = {}
    for power, group in groups.items():
        if group:
            name = f"{prefix}-{power:g}uT" if power else prefix
            written[name] = power, write_figure(directory, name, figures.plot_contrasts(cohort, group, series))
    return written


def _describe_comparison(row: Comparison) -> str:
    cell = Cell(row.group, row.timepoint)
    if row.comparison is Kind.REGIONS:
        return f"{row.region.capitalize()} minus contralateral: {cell.label}"
    if row.comparison is Kind.INTERACTION:
        return f"Change from {row.reference_timepoint} to {row.timepoint}: {row.group} minus {row.reference_group}"
    return f"{cell.label} minus {Cell(row.reference_group, row.reference_timepoint).label}"


def _group_comparisons(rows: list[Comparison]) -> dict[str, list[dict[str, Any]]]:
    """Return the rows under their headings, with the title, the unit and the unit's factor of each measure."""
    groups = defaultdict(list)
    for row in rows:
        factor, unit = get_display_unit(row.unit)
        title = get_map_title(row.measure) if row.region else _MEASURE_TITLES[row.measure]
        groups[_describe_comparison(row)].append(
            {
                "row": row,
                "title": f"{title} ({unit})" if unit else title,
                "factor": factor,
                "is_significant": row.p_holm < SIGNIFICANCE_LEVEL,
            }
        )
    return groups
