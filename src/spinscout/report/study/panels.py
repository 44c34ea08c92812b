"""A study's image figures: one typical exam for each group and time point, with one window for each map."""

import textwrap
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from spinscout.core import results
from spinscout.core.exam_result import ExamResult
from spinscout.core.image import FloatArray, scatter_to_grid
from spinscout.io.results.exam_result import read_exam_result
from spinscout.report import exam_figures, map_styles
from spinscout.report.denoising import AMIDE_PPM
from spinscout.report.figure_files import Plot
from spinscout.report.image_grid import Tile, blend_overlay, create_tile, plot_image_grid
from spinscout.report.map_styles import ColourScale
from spinscout.report.study.content import StudyContent, StudyExam
from spinscout.report.view import (
    SliceView,
    list_anatomical_images,
    render_anatomy,
    render_result_image,
    select_slice_views,
)

MAX_CELL_COUNT = 8  # more tiles in a row are too small to read
_MAX_OFFSET_ERROR_PPM = 0.3  # a frame further from 3.5 ppm does not show the amide
_LABEL_WIDTH = 16  # characters in a line
_Z_COLUMN = "z (%)"


@dataclass(frozen=True)
class TypicalExam:
    """An exam with the slice that is shown, and its anatomy as a tile with the outline of its lesion."""

    exam: StudyExam
    result: ExamResult
    view: SliceView
    tile: Tile

    @property
    def label(self) -> str:
        """The group and the time point, and the subject on a further line."""
        texts = filter(None, (", ".join(filter(None, self.exam.cell)), self.exam.row[results.SUBJECT]))
        return "\n".join(textwrap.fill(text, _LABEL_WIDTH, max_lines=2, placeholder="...") for text in texts)

    def render_map(self, name: str, scale: ColourScale) -> Tile | None:
        """Return the map `name` over the anatomy, if the exam has it."""
        if name not in self.result.images:
            return None
        pixels = exam_figures.sample_map_pixels(self.result, self.view, name)
        return replace(self.tile, rgb=blend_overlay(self.tile.rgb[..., 0], pixels, scale))

    def tabulate_voxels(self, columns: dict[str, FloatArray]) -> pd.DataFrame:
        """Return (voxel,) `columns` in the shown slice, after the names of the exam."""
        table = exam_figures.tabulate_slice(self.result.mask, self.view.slice_index, columns)
        names = {column: self.exam.row[column] for column in (results.SUBJECT, results.GROUP, results.TIMEPOINT)}
        return table.assign(**names)[[*names, *table]]


def select_typical_exams(content: StudyContent) -> list[TypicalExam]:
    """Return an exam for each of the first cells.

    It is of the animal with the median lesion size, among those with the most time points in that group. An animal's
    size is summed over time, so that the same animal is shown throughout.
    """
    selected = []
    for cell in content.cohort.cells[:MAX_CELL_COUNT]:
        candidates = {exam.row[results.SUBJECT]: exam for exam in content.exams if exam.cell == cell}
        sizes: dict[str, dict[str, float]] = {subject: {} for subject in candidates}
        for exam in content.exams:
            if exam.cell.group == cell.group and (subject := exam.row[results.SUBJECT]) in sizes:
                sizes[subject][exam.cell.timepoint] = exam.row["lesion_mm3"] or exam.row["lesion_voxels"] or 0
        max_count = max(map(len, sizes.values()))
        ranking = sorted((sum(size.values()), subject) for subject, size in sizes.items() if len(size) == max_count)
        selected.append(_open_exam(candidates[ranking[len(ranking) // 2][1]]))
    return selected


def _open_exam(exam: StudyExam) -> TypicalExam:
    result = read_exam_result(exam.directory)
    if exam.tracked_region is not None:  # it selects the slice, and is outlined
        images = {name: result.images[name] for name in result.images if _is_shown(name)}
        result = replace(result, images=images | {results.LESION: result.mask.with_data(exam.tracked_region)})
    (view,) = select_slice_views(
        result, max_count=1, margin=exam_figures.TILE_MARGIN, pixel_count=exam_figures.TILE_PIXEL_COUNT
    )
    return TypicalExam(exam, result, view, create_tile(result, view, blend_overlay(render_anatomy(result, view))))


def _is_shown(name: str) -> bool:
    return map_styles.is_reported_map(name) and name not in (results.MEASURED, results.FITTED, results.EXPECTED)


def _remove_annotations(tile: Tile | None) -> Tile | None:
    return tile and replace(tile, pixel_size_mm=None, side_labels="")


def plot_study_maps(content: StudyContent, exams: list[TypicalExam]) -> Plot | None:
    """Plot a row for each tissue map, at the lowest power, and a column for each of `exams`."""
    names = [name for name in content.list_maps() if map_styles.is_tissue_map(name)]
    names = [name for name in names if any(name in exam.result.images for exam in exams)]
    if not names:
        return None
    rows: list[list[Tile | None]] = []
    for name in names:
        scale = content.create_colour_scale(name)
        row = [exam.render_map(name, scale) or exam.tile for exam in exams]
        row[-1] = replace(row[-1], colour_scale=scale)
        titled = (replace(tile, title=exam.label) for tile, exam in zip(row, exams, strict=True))
        rows.append(list(map(_remove_annotations, row) if rows else titled))
    tables = [
        exam.tabulate_voxels(
            exam_figures.get_map_columns(exam.result, [name for name in names if name in exam.result.images])
        )
        for exam in exams
    ]
    labels = [map_styles.get_map_title(name).replace(", ", ",\n") for name in names]
    return Plot(plot_image_grid(rows, row_labels=labels, max_tile_width=1.5), pd.concat(tables))


def _sample_amide_frame(result: ExamResult) -> FloatArray:
    """Return (voxel,) Z in percent at 3.5 ppm and the lowest power; NaN if that offset was not sampled."""
    b1_ut = np.nan_to_num(result.b1_ut)
    errors_ppm = np.where(b1_ut == b1_ut[0], np.abs(result.offsets_ppm - AMIDE_PPM), np.inf)
    values = 100 * result.sample_values(results.ZSPECTRUM)[:, errors_ppm.argmin()]
    return values if errors_ppm.min() <= _MAX_OFFSET_ERROR_PPM else np.full(len(values), np.nan)


def plot_detection_panel(content: StudyContent, exams: list[TypicalExam]) -> Plot | None:
    """Plot Z at 3.5 ppm, T2W, DWI and the anomaly score, with a row for each of `exams`, as the Mamba-AE paper does."""
    if not any(results.ANOMALY in exam.result.images for exam in exams):
        return None
    z_values = [_sample_amide_frame(exam.result) for exam in exams]
    z_scale = map_styles.create_grey_scale(np.concatenate(z_values), "Z (%)")
    score_scale = content.create_colour_scale(results.ANOMALY)
    columns: dict[str, list[Tile | None]] = {"CEST, 3.5 ppm": [], "T2W": [], "DWI": [], "Anomaly score": []}
    tables = []
    for exam, z in zip(exams, z_values, strict=True):
        result = exam.result
        pixels = exam.view.sample_image(result.mask.with_data(scatter_to_grid(z, result.mask.data)))
        z_rgb = blend_overlay(np.zeros(pixels.shape), pixels, z_scale)
        z_tile = replace(exam.tile, rgb=z_rgb, outline=None, colour_scale=z_scale)
        columns["CEST, 3.5 ppm"].append(z_tile if np.isfinite(z).any() else None)
        anatomy = list_anatomical_images(result, exam.view)
        for name in (results.T2W, results.DWI):
            tile = None
            if name in anatomy:
                tile = Tile(rgb=blend_overlay(render_result_image(result, exam.view, name)))
            columns[map_styles.get_map_title(name)].append(tile)
        score_tile = exam.render_map(results.ANOMALY, score_scale)
        columns["Anomaly score"].append(score_tile and replace(score_tile, colour_scale=score_scale))
        names = [results.ANOMALY] if score_tile else []
        anatomy_columns = {name: result.sample_values(name)[:, 0] for name in anatomy}
        tables.append(
            exam.tabulate_voxels({_Z_COLUMN: z} | anatomy_columns | exam_figures.get_map_columns(result, names))
        )
    titled_columns = [_title_column(tiles, title) for title, tiles in columns.items() if any(tiles)]
    rows = list(zip(*titled_columns, strict=True))
    figure = plot_image_grid(rows, row_labels=[exam.label for exam in exams], max_tile_width=2.2)
    return Plot(figure, pd.concat(tables))


def _title_column(tiles: list[Tile | None], title: str) -> list[Tile | None]:
    """Give the first tile the title, and leave only it a colour bar."""
    first = next(filter(None, tiles))
    return [
        tile and (replace(tile, title=title) if tile is first else replace(tile, colour_scale=None)) for tile in tiles
    ]
