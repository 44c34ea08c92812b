"""The optional report of the `denoise` job."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spinscout.core import results
from spinscout.core.exam_result import ExamResult
from spinscout.core.image import BoolArray, FloatArray, Image
from spinscout.errors import InputError
from spinscout.io.images.sidecar import find_sibling_file
from spinscout.io.results.staging import check_output_files, stage_files
from spinscout.io.scan import Scan

_SUFFIXES = ("_report.html", "_report.svg", "_report.csv")
_TITLE_MARKER = b" - SpinScout</title>"  # of every report, by which a later run recognises the files as replaceable


def list_report_files(series_path: Path) -> list[Path]:
    """Return the paths of the page, the figure and the table that accompany a denoised series."""
    return [find_sibling_file(series_path, suffix) for suffix in _SUFFIXES]


def check_report_output(series_path: Path, inputs: Sequence[Path]) -> None:
    """Raise an InputError if the report of `series_path` would replace an input or a file of the user."""
    paths = list_report_files(series_path)
    check_output_files(paths, inputs)
    is_replaceable = paths[0].is_file() and _TITLE_MARKER in paths[0].read_bytes()
    for path in paths:
        if path.exists() and not is_replaceable:
            raise InputError(
                "it exists, and SpinScout did not write it", "Move it, or choose another name with -o", path
            )


def write_series_report(
    series_path: Path, scan: Scan, before: Image, after: FloatArray, *, mask: BoolArray | None, record: dict[str, Any]
) -> None:
    """Write the files of `list_report_files`, for the lowest power of a series.

    Args:
        series_path: The denoised series.
        scan: The input.
        before: Its voxels.
        after: The (x, y, slice, frame) denoised voxels.
        mask: The voxels that were denoised. If None, the report shows the tissue.
        record: The method and the statistics of the denoising.
    """
    # Deferred, so that `check_report_output` rejects a path without importing matplotlib.
    from spinscout.cest.mask import segment_tissue
    from spinscout.report.denoising import DenoisedSeries, write_denoising_report

    saturation = scan.saturation
    is_normalised = bool(saturation and saturation.normalized)
    voxels = segment_tissue(before.frames, is_normalised) if mask is None else mask
    is_shown = np.ones(scan.frame_count, bool)
    offsets_ppm = None
    if saturation and scan.has_offsets and not saturation.is_reference.all():
        is_saturated = ~saturation.is_reference
        is_shown = is_saturated & (saturation.power_labels == saturation.power_labels[is_saturated].min())
        offsets_ppm = saturation.offsets_ppm[is_shown]
    factor, unit = (100, "Z (% of S0)") if is_normalised else (1, "Signal")
    series = DenoisedSeries(
        before=factor * before.frames[voxels][:, is_shown],
        after=factor * after[voxels][:, is_shown],
        offsets_ppm=offsets_ppm,
        unit=unit,
    )
    geometry = {name: getattr(scan, name) for name in ("has_geometry", "has_orientation", "dorsal_ras")}
    result = ExamResult(geometry, {results.MASK: before.with_data(voxels)}, {})
    with stage_files(list_report_files(series_path)[0], scan.files) as staged_path:
        write_denoising_report(staged_path, result, series, title=f"Denoising: {Path(scan.path).name}", record=record)
