"""The report of an ASL cohort: the scans from worst to best, and each metric's distribution."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from spinscout import asl_results
from spinscout.asl.metrics.definitions import ABSOLUTE_LIMITS, METRIC_LABELS
from spinscout.asl.registration.template import load_template
from spinscout.asl.scoring.deviation import TEMPLATE_SD
from spinscout.asl_results import NETWORK_SCORE, NOTES, PROTOCOL, REASONS, SCAN, SCORE, STATUS, TEXTURE_SCORE
from spinscout.core.image import FloatArray
from spinscout.numerics.smoothing import smooth_finite_voxels
from spinscout.report.page import write_page

Row = dict[str, Any]
DEVIATING_METRICS = "deviating_metrics"  # a row's key for the report only; not a column of the table

# Thumbnails. Indices are on the template's grid.
_AXIAL_INDICES = (20, 28, 37)
_CORONAL_INDEX = 32
_RIGHT_TO_LEFT = slice(-5, 3, -1)  # also crops the empty margins
_ZOOM = 2
_VOXEL_ASPECT_RATIO = 1.15  # voxels are longest along the anterior-posterior axis
_JPEG_QUALITY = 70
_DISPLAY_FWHM_MM = 4.0
_POSITIVE_RGB = np.array([1.0, 0.35, 0.0])
_NEGATIVE_RGB = np.array([0.1, 0.55, 1.0])
_OPACITY_RANGE = (0.35, 0.9)
_UNDERLAY_BRIGHTNESS = 0.7

# Histograms.
_BIN_COUNT = 36
_MAX_CHARTED_PROTOCOLS = 12
_MIN_CHARTED_SCANS = 3
_MAX_UNCLIPPED_COUNT = 10  # with so few values, the deciles do not identify an extreme one
_MAX_INTERDECILE_RANGES = 4  # values farther from the median are counted in the outermost bin
_MAX_TICK_INTERVALS = 5.5


@dataclass(frozen=True, kw_only=True)
class _Histogram:
    """Coordinates from 0 to 1, which the page draws as SVG. matplotlib would take longer than several scans."""

    title: str
    bars: list[tuple[float, float, float]]  # the left edge, the height for all scans, and that for unflagged ones
    bar_width: float
    limits: list[float]
    ticks: list[tuple[float, str]]


def render_thumbnail(volume: FloatArray, deviation: FloatArray) -> bytes:
    """Render a JPEG of the normalised MNI map, above a copy with the z-score map `deviation` overlaid."""
    volume = smooth_finite_voxels(volume, load_template().grid.spacing_mm, _DISPLAY_FWHM_MM)
    brightness = np.nan_to_num(np.interp(_build_montage(volume), asl_results.PERFUSION_DISPLAY_RANGE, (0, 1)))
    greyscale = brightness[..., None].repeat(3, axis=2)
    z_scores = np.nan_to_num(_build_montage(deviation))[..., None]
    opacity = np.interp(np.abs(z_scores), asl_results.DEVIATION_DISPLAY_RANGE, _OPACITY_RANGE, left=0)
    colours = np.where(z_scores > 0, _POSITIVE_RGB, _NEGATIVE_RGB)
    overlay = _UNDERLAY_BRIGHTNESS * greyscale * (1 - opacity) + opacity * colours
    image = PIL.Image.fromarray((255 * np.vstack([greyscale, overlay])).astype(np.uint8))
    size = (_ZOOM * image.width, round(_ZOOM * image.height * _VOXEL_ASPECT_RATIO))
    buffer = io.BytesIO()
    image.resize(size, PIL.Image.Resampling.BICUBIC).save(buffer, "jpeg", quality=_JPEG_QUALITY)
    return buffer.getvalue()


def write_report(path: Path, summary: dict[str, Any], rows: Sequence[Row], thumbnail_paths: Sequence[Path]) -> None:
    """Write the HTML report. `thumbnail_paths` has one JPEG path per row, and is read only for `ok` rows."""
    file_names = [row[SCAN].rpartition("/")[2] for row in rows]
    short_names = file_names if len(set(file_names)) == len(rows) else [row[SCAN] for row in rows]
    rows = [
        row | {"name": name, "thumbnail_path": thumbnail_path}
        for row, name, thumbnail_path in zip(rows, short_names, thumbnail_paths, strict=True)
    ]
    ranked = sorted((row for row in rows if row[STATUS] == asl_results.OK), key=lambda row: -row[SCORE])
    counts = Counter(row[PROTOCOL] for row in ranked).most_common()
    protocols = {name: [row for row in ranked if row[PROTOCOL] == name] for name, _ in counts}
    charted = {name: protocols[name] for name, count in counts[:_MAX_CHARTED_PROTOCOLS] if count >= _MIN_CHARTED_SCANS}
    if remaining := [row for row in ranked if row[PROTOCOL] not in charted]:
        charted["The other protocols together" if charted else "All scans"] = remaining
    reasons = Counter(reason for row in ranked for reason in row[REASONS].split(asl_results.REASON_SEPARATOR) if reason)
    notes = {row[NOTES] for row in ranked}
    write_page(
        path,
        "asl.html",
        "ASL quality",
        summary=summary,
        ranked=ranked,
        failed=[row for row in rows if row[STATUS] == asl_results.FAILED],
        uninterpreted=[row for row in rows if row[STATUS] == asl_results.UNINTERPRETED],
        bases={row[asl_results.JUDGED_BY] for row in ranked},
        protocols=protocols,
        charts=((name, _build_histograms(group)) for name, group in charted.items()),
        reasons=reasons.most_common(),
        shared_note=notes.pop() if len(notes) == 1 else "",
        labels=METRIC_LABELS,
        min_deviation=asl_results.DEVIATION_DISPLAY_RANGE[0],
        template_percent=100 * TEMPLATE_SD * asl_results.DEVIATION_DISPLAY_RANGE[0],
    )


def _build_montage(volume: FloatArray) -> FloatArray:
    """Join three axial slices and a coronal one, in radiological orientation."""
    slices = [*(volume[:, :, index] for index in _AXIAL_INDICES), volume[:, _CORONAL_INDEX]]
    return np.hstack([plane[_RIGHT_TO_LEFT, ::-1].T for plane in slices])


def _build_histograms(rows: Sequence[Row]) -> list[_Histogram]:
    titles = {SCORE: "Score", NETWORK_SCORE: "VAE-GAN score", TEXTURE_SCORE: "Texture score", **METRIC_LABELS}
    return [
        _build_histogram(column, title, finite_rows)
        for column, title in titles.items()
        if (finite_rows := [row for row in rows if np.isfinite(row.get(column, np.nan))])
    ]


def _build_histogram(column: str, title: str, rows: Sequence[Row]) -> _Histogram:
    values = np.array([row[column] for row in rows])
    limits = [limit.bound for limit in ABSOLUTE_LIMITS if limit.metric == column]
    if column == SCORE:
        limits.append(asl_results.THRESHOLD)
    lower_decile, median, upper_decile = np.quantile(values, [0.1, 0.5, 0.9])
    if len(values) > _MAX_UNCLIPPED_COUNT and upper_decile > lower_decile:
        half_range = _MAX_INTERDECILE_RANGES * (upper_decile - lower_decile)
        bounds = [median - half_range, median + half_range, *limits]
        values = np.clip(values, min(bounds), max(bounds))
    edges = np.histogram_bin_edges([*values, *limits], _BIN_COUNT)
    counts, _ = np.histogram(values, edges)
    unflagged_counts, _ = np.histogram(values[[not row[REASONS] for row in rows]], edges)
    heights = np.round(np.c_[counts, unflagged_counts] / counts.max(), 3).tolist()

    def normalise_position(value: float) -> float:
        return round(float((value - edges[0]) / np.ptp(edges)), 3)

    return _Histogram(
        title=title,
        bars=[
            (normalise_position(edge), height, unflagged_height)
            for edge, (height, unflagged_height) in zip(edges[:-1], heights, strict=True)
            if height
        ],
        bar_width=round(1 / _BIN_COUNT, 4),
        limits=[normalise_position(limit) for limit in limits],
        ticks=[(normalise_position(tick), f"{tick:.4g}") for tick in _compute_ticks(edges[0], edges[-1])],
    )


def _compute_ticks(start: float, stop: float) -> FloatArray:
    """Return the multiples of a 1-2-5 step between `start` and `stop`."""
    step = 10 ** np.floor(np.log10((stop - start) / 2))
    step *= next(factor for factor in (1, 2, 5, 10) if (stop - start) / (factor * step) <= _MAX_TICK_INTERVALS)
    return step * np.arange(np.ceil(start / step), np.floor(stop / step) + 1) + 0.0  # adding 0 removes a negative zero
