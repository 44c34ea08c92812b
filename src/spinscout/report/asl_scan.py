"""The page of one ASL scan: its maps, motion, alignment and acquisition, and the evidence for each reason."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spinscout import asl_results
from spinscout.asl.measurement import Measurement
from spinscout.asl.metrics.definitions import METRIC_LABELS, AbsoluteLimit
from spinscout.asl.scoring.deviation import TEMPLATE_SD
from spinscout.asl.scoring.scores import Evidence, QualityScore
from spinscout.report.asl_pictures import ALIGNMENT_PICTURE, COLOUR_STOPS, get_colour_scales
from spinscout.report.page import format_number, write_page

_TRACE_COLOURS = {
    "right": "#d1392b",
    "anterior": "#1a7336",
    "superior": "#1558b0",
    "pitch": "#e08a00",
    "roll": "#8a3ffc",
    "yaw": "#5b6675",
}
# The least half-height of the motion chart, so that negligible motion looks flat.
_MIN_HUMAN_RANGE_MM = 1.0
_MIN_RODENT_RANGE_MM = 0.1


class _MotionChart(NamedTuple):
    volume_count: int
    range_mm: float
    traces: list[tuple[str, str, str]]  # the label, the colour and the SVG points in (volume, mm)


def write_scan_page(
    path: Path,
    row: Mapping[str, Any],
    measurement: Measurement,
    quality: QualityScore,
    *,
    scan_directory: Path,
    normal_metrics: Mapping[str, float],
    thumbnail: bytes | None,
) -> None:
    """Write the page.

    Args:
        path: The HTML file.
        row: The scan's row of the table.
        measurement: Its metrics.
        quality: Its score.
        scan_directory: Contains its pictures and its motion table.
        normal_metrics: The medians of the normal scans; empty without a reference.
        thumbnail: The picture of its deviation map; None for a rodent.
    """
    pictures = {file.name: file.read_bytes() for file in scan_directory.glob("*.jpg")}
    scales = get_colour_scales(is_rodent=measurement.is_rodent)
    exclusions: dict[str, list[int]] = {}
    for index, cause in measurement.exclusions.items():
        exclusions.setdefault(cause, []).append(index)
    write_page(
        path,
        "asl_scan.html",
        row[asl_results.SCAN],
        row=row,
        measurement=measurement,
        evidence={reason: _list_evidence(reason, measurement, quality, normal_metrics) for reason in quality.reasons},
        maps=[(scale, pictures[f"{name}.jpg"]) for name, scale in scales.items() if f"{name}.jpg" in pictures],
        gradient=", ".join(f"rgb{colour}" for colour in COLOUR_STOPS),
        alignment=pictures.get(ALIGNMENT_PICTURE),
        thumbnail=thumbnail,
        motion=_build_motion_chart(scan_directory / asl_results.MOTION_TABLE, is_rodent=measurement.is_rodent),
        exclusions=exclusions,
        labels=METRIC_LABELS,
        normal_metrics=normal_metrics,
        min_deviation=asl_results.DEVIATION_DISPLAY_RANGE[0],
        template_percent=100 * TEMPLATE_SD * asl_results.DEVIATION_DISPLAY_RANGE[0],
    )


def _list_evidence(
    reason: str, measurement: Measurement, quality: QualityScore, normal_metrics: Mapping[str, float]
) -> list[str]:
    def describe_check(evidence: Evidence) -> str:
        check = evidence.check
        value = f"{METRIC_LABELS[check.metric]}: {format_number(measurement.metrics.get(check.metric))}"
        if isinstance(check, AbsoluteLimit):
            return f"{value}; the limit is {check.bound:g}."
        normal = format_number(normal_metrics.get(check.metric))
        return f"{value}, which is {evidence.strength * check.z_threshold:.1f} SD from normal scans (median {normal})."

    sentences = [defect.message for defect in measurement.defects if defect.reason == reason]
    sentences += [describe_check(evidence) for evidence in quality.evidence if evidence.check.reason == reason]
    if reason == asl_results.NOT_A_BRAIN:
        sentences.append(f"Alignment to MNI152 failed: {measurement.alignment_failure}.")
    if reason == asl_results.POOR_LABELLING and not measurement.has_perfusion:
        sentences.append("The mean perfusion signal of the grey matter is not positive.")
    if reason == asl_results.UNUSUAL_APPEARANCE:
        if (texture := quality.texture) and not texture.strength < quality.network_score:
            sentences.append(
                f"The texture score is {texture.strength:.2f}. The {texture.feature_name} of the {texture.image_name} "
                "differs most from normal scans: inspect the raw images and their background."
            )
        else:
            sentences.append(f"The VAE-GAN's score is {quality.network_score:.2f}.")
    return sentences


def _build_motion_chart(path: Path, *, is_rodent: bool) -> _MotionChart | None:
    if not path.exists():
        return None
    table = np.genfromtxt(path, delimiter="\t", skip_header=1, ndmin=2)
    measured = table[np.isfinite(table).all(axis=1)]
    traces = [
        (label, colour, " ".join(f"{index:g},{value:g}" for index, value in zip(measured[:, 0], values, strict=True)))
        for (label, colour), values in zip(_TRACE_COLOURS.items(), measured[:, 1:].T, strict=True)
    ]
    step_mm = _MIN_RODENT_RANGE_MM if is_rodent else _MIN_HUMAN_RANGE_MM
    return _MotionChart(len(table), step_mm * max(1, int(np.ceil(np.abs(measured[:, 1:]).max() / step_mm))), traces)
