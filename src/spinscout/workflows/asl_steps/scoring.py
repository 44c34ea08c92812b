"""The cohort references of an `asl` run, and the scoring of each scan into a table row."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from spinscout import asl_results
from spinscout.asl.registration.template import load_template
from spinscout.asl.scoring.deviation import compute_template_deviation
from spinscout.asl.scoring.norms import MIN_COHORT_SCANS
from spinscout.asl.scoring.reference import Reference, select_normal_scans
from spinscout.asl.scoring.scores import score_measurement
from spinscout.asl.vaegan import ensemble
from spinscout.core import results
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.progress import ProgressCallback, scale_progress
from spinscout.errors import InputError
from spinscout.io.asl.reference import read_references
from spinscout.io.images.nifti import write_nifti
from spinscout.io.results.paths import InputRoot
from spinscout.io.results.staging import compute_cache_key
from spinscout.report.asl import DEVIATING_METRICS, render_thumbnail
from spinscout.report.asl_scan import write_scan_page
from spinscout.workflows.asl_steps.scans import (
    Cohort,
    FailedScan,
    MeasuredScan,
    ScanOutcome,
    fit_cohort_reference,
    get_measurements,
)

References = Mapping[str, Reference]  # by protocol
PATH = "path"  # the key of the absolute path in a returned row; it is never written to a file


def build_cohort_references(
    cohorts: Mapping[str, Cohort],
    output_directory: Path,
    training: ensemble.TrainingOptions | None,
    progress: ProgressCallback,
) -> tuple[References, dict[str, str]]:
    """Fit a reference to each cohort that is large enough, or reuse the current one in `output_directory`.

    Returns:
        The references and their cache keys, both by protocol. Without any, the keys are the earlier ones.
    """
    cached_keys: dict[str, str] = {}
    cached_references: References = {}
    with suppress(InputError):
        cached_keys = results.read_summary(output_directory).get("references", {})
        cached_references = read_references(output_directory / asl_results.REFERENCE_FILE) if cached_keys else {}
    references = {}
    cache_keys = {}
    for index, (protocol, cohort) in enumerate(cohorts.items()):
        normal_digests = select_normal_scans(get_measurements(cohort))
        if not normal_digests:
            continue
        options = training if len(normal_digests) >= ensemble.MIN_TRAINING_SCANS else None
        cache_keys[protocol] = compute_cache_key(
            [cohort[digest].source.cache_key for digest in normal_digests], options
        )
        if cached_keys.get(protocol) == cache_keys[protocol] and protocol in cached_references:
            references[protocol] = cached_references[protocol]
        else:
            cohort_progress = scale_progress(progress, index / len(cohorts), (index + 1) / len(cohorts))
            references[protocol] = fit_cohort_reference(cohort, normal_digests, options, cohort_progress)
    return references, cache_keys if references else cached_keys


def describe_failure(scan: FailedScan, root: InputRoot) -> dict[str, Any]:
    """Return the table row of a scan that was not measured."""
    return _identify_row(scan) | {
        asl_results.STATUS: scan.status,
        asl_results.OUTLIER: None,
        asl_results.ERROR: root.redact(scan.error),
    }


def score_scan(
    scan: MeasuredScan, reference: Reference | None, basis: str, *, staging_directory: Path, thumbnail_path: Path
) -> dict[str, Any]:
    """Return a scan's table row, and write its deviation map, its thumbnail and its page.

    Args:
        scan: The scan.
        reference: The normal scans to compare it with; None to apply the absolute limits alone.
        basis: The value of the column `judged_by`.
        staging_directory: The new result.
        thumbnail_path: Receives a JPEG for the cohort's report.
    """
    measurement = scan.measurement
    digest = scan.source.digest
    volume = scan.load_volume()
    quality = reference.score_scan(digest, measurement, volume) if reference else score_measurement(measurement)
    subdirectory = f"{asl_results.SCANS_DIRECTORY}/{scan.directory.name}"
    (staging_directory / subdirectory).mkdir(parents=True)
    thumbnail = None
    if not measurement.is_rodent:
        deviation = reference.compute_deviation(digest, volume) if reference else compute_template_deviation(volume)
        deviation_path = results.get_image_path(staging_directory / subdirectory, asl_results.DEVIATION)
        write_nifti(deviation_path, load_template().grid.with_data(deviation))
        thumbnail = render_thumbnail(volume, deviation)
    map_name = asl_results.CBF if "gm_cbf" in measurement.metrics else asl_results.RELATIVE
    thumbnail_path.write_bytes(thumbnail or (scan.directory / f"{map_name}.jpg").read_bytes())
    row = _identify_row(scan) | {
        **measurement.metrics,
        asl_results.STATUS: asl_results.OK,
        asl_results.SCORE: quality.score,
        asl_results.OUTLIER: asl_results.TRUE if quality.reasons else asl_results.FALSE,
        asl_results.REASONS: asl_results.REASON_SEPARATOR.join(quality.reasons),
        asl_results.METRIC_SCORE: quality.metric_score,
        asl_results.NETWORK_SCORE: quality.network_score,
        asl_results.TEXTURE_SCORE: quality.texture.strength if quality.texture else math.nan,
        asl_results.JUDGED_BY: basis,
        asl_results.PROTOCOL: measurement.protocol,
        asl_results.DIRECTORY_COLUMN: subdirectory,
        asl_results.NOTES: " ".join(dict.fromkeys(diagnostic.message for diagnostic in measurement.diagnostics)),
        asl_results.ERROR: "",
        DEVIATING_METRICS: quality.deviating_metrics,
    }
    write_scan_page(
        staging_directory / subdirectory / asl_results.SCAN_REPORT,
        row,
        measurement,
        quality,
        scan_directory=scan.directory,
        normal_metrics=reference.norms.compute_medians() if reference else {},
        thumbnail=thumbnail,
    )
    return row


def _identify_row(scan: ScanOutcome) -> dict[str, Any]:
    source = scan.source
    return {asl_results.SCAN: source.name, asl_results.DIGEST: source.digest, PATH: str(source.location)}


def diagnose_cohorts(
    scans: Sequence[MeasuredScan], bases: Sequence[str], model_references: References, incomparable_count: int
) -> list[Diagnostic]:
    """Report the scans that the model does not cover, those without any reference, and duplicates."""
    counts = Counter(bases)
    diagnostics = []
    if model_references and (count := len(scans) - counts["model"]):
        message = f"The model is not used for {count} of the scans: it covers only {'; '.join(model_references)}."
        diagnostics.append(Diagnostic("protocol-not-in-model", "warning", message))
    if counts["limits"]:
        message = (
            f"Only the absolute limits, which detect severe artefacts, apply to {counts['limits']} of the scans: a "
            f"reference needs {MIN_COHORT_SCANS} usable scans of one protocol, or --model."
        )
        diagnostics.append(Diagnostic("limits-only", "warning", message))
    if incomparable_count:
        message = (
            f"No cohort is assumed for {incomparable_count} of the scans, which have no sidecar and differ from the "
            "others in file format or naming. If they share a protocol, add sidecars or use asl-train and --model."
        )
        diagnostics.append(Diagnostic("origin-unknown", "info", message))
    if count := len(scans) - len({scan.source.digest for scan in scans}):
        diagnostics.append(Diagnostic("duplicate-scans", "info", f"Files that are copies of another scan: {count}."))
    return diagnostics
