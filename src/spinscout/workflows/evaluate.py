"""The `evaluate` workflow: detection metrics of results against ground-truth lesion masks."""

from pathlib import Path
from typing import Any

import numpy as np

from spinscout.anomaly import metrics
from spinscout.core import results
from spinscout.core.image import BoolArray, FloatArray
from spinscout.errors import InputError
from spinscout.io.exam.formats import Paths, normalise_paths
from spinscout.io.exam.reader import load_mask
from spinscout.io.exam.selection import open_single_scan
from spinscout.io.scan import Scan
from spinscout.settings import EvaluateSettings, ReadSettings, broadcast_setting


def evaluate(result_directories: Paths, settings: EvaluateSettings) -> dict[str, Any]:
    """Compare each result's anomaly map with its ground truth.

    Args:
        result_directories: The results of `cest` with a detector, one per animal.
        settings: The ground-truth masks, and optionally the regions to evaluate.

    Returns:
        The JSON summary: the metrics of each of the `animals`, their `mean`, and the `lower` and `upper` bounds of its
        95% confidence interval. A metric that is undefined is None.
    """
    if not settings.truth:
        raise InputError("the option is required", "Give a lesion mask for each result", "--truth")
    directories = normalise_paths(result_directories)
    truth_paths = broadcast_setting(settings.truth, len(directories), "truth")
    region_paths = broadcast_setting(settings.within, len(directories), "within")
    rows = [
        metrics.compute_detection_metrics(*read_scores_and_truth(directory, str(truth_path), region_path=region_path))
        for directory, truth_path, region_path in zip(directories, truth_paths, region_paths, strict=True)
    ]
    summary: dict[str, Any] = {
        "animals": [
            {"result": str(directory), **_replace_nonfinite(row)}
            for directory, row in zip(directories, rows, strict=True)
        ]
    }
    intervals = {
        name: metrics.compute_clipped_mean_interval([row[name] for row in rows]) for name in metrics.METRIC_NAMES
    }
    for index, statistic in enumerate(("mean", "lower", "upper")):
        summary[statistic] = _replace_nonfinite({name: interval[index] for name, interval in intervals.items()})
    return summary


def read_scores_and_truth(
    result_directory: Path, truth_path: str | Path, *, region_path: str | None = None
) -> tuple[FloatArray, BoolArray]:
    """Read the voxels to evaluate: the union of a region and the true lesion.

    Lesion voxels outside the result's mask therefore count as false negatives.

    Args:
        result_directory: A result with an anomaly map.
        truth_path: The ground-truth lesion mask, on any grid.
        region_path: The mask of the region, on any grid. If None, the result's mask is used.

    Returns:
        The (voxel,) anomaly scores, and the (voxel,) ground-truth labels.
    """
    anomaly_path = results.get_image_path(result_directory, results.ANOMALY)
    if anomaly_path.name not in results.read_summary(result_directory)["files"]:
        remedy = "Give an exam's result that was computed with --model or --healthy"
        raise InputError("it contains no anomaly map", remedy, result_directory)
    anomaly_scan = open_single_scan(anomaly_path, ReadSettings())
    truth = _read_mask(truth_path, anomaly_scan, allow_empty=True)
    region = _read_mask(region_path or results.get_image_path(result_directory, results.MASK), anomaly_scan)
    is_evaluated = truth | region
    return anomaly_scan.load().data[is_evaluated], truth[is_evaluated]


def _read_mask(path: str | Path, reference_scan: Scan, *, allow_empty: bool = False) -> BoolArray:
    scan = open_single_scan(Path(path), ReadSettings())
    if scan.frame_count > 1:
        raise InputError(f"it is a series of {scan.frame_count} frames, not a mask", "Give a binary image", path)
    return load_mask(scan, reference_scan, allow_empty=allow_empty)


def _replace_nonfinite(values: dict[str, float]) -> dict[str, float | None]:
    return {name: value if np.isfinite(value) else None for name, value in values.items()}
