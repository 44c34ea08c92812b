"""Training a reference on a cohort's normal ASL scans, for scoring later scans."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from spinscout.asl.scoring.norms import MIN_COHORT_SCANS
from spinscout.asl.scoring.reference import DEFAULT_THRESHOLD, Reference, select_normal_scans, select_threshold
from spinscout.asl.vaegan import ensemble
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress, scale_progress
from spinscout.errors import InputError
from spinscout.io.asl.labels import read_labels
from spinscout.io.asl.reference import write_references
from spinscout.io.exam.formats import Paths, normalise_paths
from spinscout.io.results.staging import check_output_files, stage_files
from spinscout.io.results.weights import ASL_REFERENCE, check_replaceable
from spinscout.settings import AslTrainSettings
from spinscout.workflows.asl_steps.inputs import ScanInput, resolve_inputs
from spinscout.workflows.asl_steps.scans import (
    Cohort,
    FailedScan,
    MeasuredScan,
    fit_cohort_reference,
    get_measurements,
    group_by_protocol,
    measure_scans,
)

_MIN_PAPER_SCANS = 15  # the held-out fifth then has three scans for calibration
# The progress fractions at which the stages end.
_MEASURING_END = 0.4
_FITTING_END = 0.95


@dataclass(frozen=True)
class _ThresholdFit:
    """A threshold and its rates on the scans that selected it, which are therefore optimistic."""

    threshold: float
    sensitivity: float
    false_positive_rate: float


def asl_train(
    inputs: Paths,
    output: str | Path,
    settings: AslTrainSettings | None = None,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Write a reference for each protocol to the file `output`.

    Returns:
        A JSON record of the training. Unreadable scans are excluded: `failed` counts them and `errors` lists why.

    Raises:
        InputError: If the inputs, settings or output are invalid, or no protocol has enough normal scans.
    """
    settings = settings or AslTrainSettings()
    output = Path(output)
    is_paper = settings.preset == "paper"
    if is_paper and not settings.network:
        raise InputError("the paper preset needs the network", "Remove one option", "--preset paper and --no-network")
    min_scans = _MIN_PAPER_SCANS if is_paper else MIN_COHORT_SCANS
    too_few_error = InputError(
        f"no protocol has {min_scans} usable normal scans", "Give more scans, or run `spinscout asl` without a model"
    )
    check_replaceable(output, ASL_REFERENCE)
    training = None
    if settings.network:
        training = ensemble.TrainingOptions(
            preset=settings.preset, epochs=settings.epochs, device=settings.device, seed=settings.seed
        )

    with stage_files(output, []) as staged_path, TemporaryDirectory(dir=staged_path.parent) as work_directory:
        resolved = resolve_inputs(normalise_paths(inputs), settings, Path(work_directory))
        scans = resolved.scans
        if len(scans) < min_scans:
            raise too_few_error
        check_output_files([output], [path for scan in scans for path in scan.files.paths])
        labels, label_diagnostics = _read_labels_by_digest(settings.labels, scans)
        diagnostics = [*resolved.diagnostics, *label_diagnostics]
        directories = [Path(work_directory, f"scan-{index}") for index in range(len(scans))]
        outcomes = measure_scans(scans, directories, settings, scale_progress(progress, 0, _MEASURING_END))
        measured = [outcome for outcome in outcomes if isinstance(outcome, MeasuredScan)]
        cohorts = group_by_protocol(measured)
        fitting_progress = scale_progress(progress, _MEASURING_END, _FITTING_END)
        references, fitting_diagnostics = _fit_references(cohorts, labels, training, fitting_progress)
        diagnostics += fitting_diagnostics
        if not references:
            raise too_few_error
        record: dict[str, Any] = {
            "preset": settings.preset,
            "seed": settings.seed,
            "scans": len(scans),
            "normal": {protocol: len(reference.norms.digests) for protocol, reference in references.items()},
            "threshold": DEFAULT_THRESHOLD,
        }
        progress(ProgressEvent(_FITTING_END, "Selecting the threshold"))
        if fit := _fit_threshold(references, cohorts, labels, requires_network=is_paper):
            record |= {"threshold": fit.threshold, "found": fit.sensitivity, "normal_flagged": fit.false_positive_rate}
            references = {name: replace(reference, threshold=fit.threshold) for name, reference in references.items()}
        elif labels:
            message = "The default threshold is kept: selecting one needs labelled normal scans and labelled outliers."
            diagnostics.append(Diagnostic("default-threshold", "info", message))
        write_references(staged_path, references, record)
    errors = [outcome.error for outcome in outcomes if isinstance(outcome, FailedScan)]
    progress(ProgressEvent(1, "Writing the reference"))
    notes = [diagnostic.message for diagnostic in diagnostics]
    return record | {"notes": notes, "failed": len(errors), "errors": errors}


def _read_labels_by_digest(path: str | None, scans: list[ScanInput]) -> tuple[dict[str, bool], list[Diagnostic]]:
    if not path:
        return {}, []
    digests = {scan.digest: scan.location for scan in scans if scan.digest}
    labels, diagnostics = read_labels(Path(path), [scan.location for scan in scans], digests=digests)
    return {scan.digest: labels[scan.location] for scan in scans if scan.location in labels}, diagnostics


def _fit_references(
    cohorts: Mapping[str, Cohort],
    labels: Mapping[str, bool],
    training: ensemble.TrainingOptions | None,
    progress: ProgressCallback,
) -> tuple[dict[str, Reference], list[Diagnostic]]:
    is_paper = training is not None and training.preset == "paper"
    references = {}
    diagnostics = []
    for index, (protocol, cohort) in enumerate(cohorts.items()):
        normal_digests = select_normal_scans(get_measurements(cohort), labels=labels)
        if not normal_digests or (is_paper and len(normal_digests) < _MIN_PAPER_SCANS):
            message = f"This protocol has too few usable scans and was excluded: {protocol}."
            diagnostics.append(Diagnostic("protocol-excluded", "warning", message))
            continue
        options = training if is_paper or len(normal_digests) >= ensemble.MIN_TRAINING_SCANS else None
        if training and not options:
            message = f"Fewer than {ensemble.MIN_TRAINING_SCANS} normal scans, so no network for: {protocol}."
            diagnostics.append(Diagnostic("network-not-trained", "info", message))
        cohort_progress = scale_progress(progress, index / len(cohorts), (index + 1) / len(cohorts))
        references[protocol] = fit_cohort_reference(cohort, normal_digests, options, cohort_progress)
    return references, diagnostics


def _fit_threshold(
    references: Mapping[str, Reference],
    cohorts: Mapping[str, Cohort],
    labels: Mapping[str, bool],
    *,
    requires_network: bool,
) -> _ThresholdFit | None:
    """Select the threshold from the labelled scans that have a held-out score; None unless both classes have one."""
    normal_scores: list[float] = []
    outlier_scores: list[float] = []
    for protocol, reference in references.items():
        for digest in cohorts[protocol].keys() & labels.keys():
            scan = cohorts[protocol][digest]
            quality = reference.score_scan(digest, scan.measurement, scan.load_volume())
            if np.isfinite(quality.relative_score) and (not requires_network or np.isfinite(quality.network_score)):
                (outlier_scores if labels[digest] else normal_scores).append(quality.relative_score)
    if not (normal_scores and outlier_scores):
        return None
    threshold = select_threshold(normal_scores, outlier_scores)
    sensitivity = float(np.mean(np.array(outlier_scores) > threshold))
    false_positive_rate = float(np.mean(np.array(normal_scores) > threshold))
    return _ThresholdFit(threshold, sensitivity, false_positive_rate)
