"""Quality control of ASL scans: a table, a report and each scan's maps."""

import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from spinscout import asl_results
from spinscout.asl.metrics.definitions import METRIC_LABELS
from spinscout.asl.scoring.reference import Reference
from spinscout.asl.vaegan import ensemble
from spinscout.core import results
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress, scale_progress
from spinscout.io.asl.reference import read_references, write_references
from spinscout.io.exam.formats import Paths, normalise_paths
from spinscout.io.results.paths import InputRoot
from spinscout.io.results.staging import check_output_directory, stage_result
from spinscout.io.tables.writing import write_table
from spinscout.report.asl import write_report
from spinscout.settings import AslSettings
from spinscout.workflows.asl_steps import derivatives, previous_result, scoring
from spinscout.workflows.asl_steps.inputs import ResolvedInputs, resolve_inputs
from spinscout.workflows.asl_steps.scan_result import remove_scan_result
from spinscout.workflows.asl_steps.scans import (
    FailedScan,
    MeasuredScan,
    ScanOutcome,
    group_by_protocol,
    measure_scans,
    select_comparable_scans,
)
from spinscout.workflows.provenance import record_settings

if TYPE_CHECKING:
    import pandas as pd

_METRIC_COLUMNS = (*METRIC_LABELS, asl_results.METRIC_SCORE, asl_results.NETWORK_SCORE, asl_results.TEXTURE_SCORE)
_COLUMNS = (*asl_results.LEADING_COLUMNS, *_METRIC_COLUMNS, *asl_results.TRAILING_COLUMNS)
# The progress fractions at which the stages end.
_MEASURING_END = 0.85
_MEASURING_END_WITH_TRAINING = 0.4
_FITTING_END = 0.9
_SCORING_END = 0.98
# Temporary directories inside the staging directory.
_CONVERSION_DIRECTORY = "converted"
_THUMBNAIL_DIRECTORY = "thumbnails"  # on disk, so that memory does not grow with the cohort

_Selection = dict[str, tuple[Reference | None, str]]  # a reference and the value of `judged_by`, by scan name


def check_asl_scans(
    paths: Paths,
    *,
    output_directory: str | Path | None = None,
    progress: ProgressCallback = ignore_progress,
    **options: Any,
) -> "pd.DataFrame":
    """Run `spinscout asl` and return its quality-control table.

    Args:
        paths: One or more BIDS data sets, directories of DICOM or NIfTI files, or NIfTI files.
        output_directory: The directory for the maps and the report. If None, they are temporary.
        progress: Receives progress events.
        **options: The command's options, as in `AslSettings`: for example `model`, `context`, `network` and `jobs`.

    Returns:
        The columns of qc.tsv, unrounded, with one row per scan. `outlier` is a nullable boolean, and a missing number
        is NaN. `folder` is missing without `output_directory`. `attrs["notes"]` lists the notes on the whole run.

    Raises:
        InputError: If the inputs, options or output are invalid as a whole. An unreadable scan gets a `failed`
            row, and one whose description is incomplete or wrong an `uninterpreted` row.

    Examples:
        A CBF map whose left hemisphere is hypoperfused:

        >>> import nibabel
        >>> import numpy as np
        >>> import spinscout as ss
        >>> from spinscout.asl.registration.template import load_template
        >>> template = load_template()
        >>> cbf = 24 * template.perfusion * np.where(template.left, 0.5, 1)
        >>> nibabel.save(nibabel.Nifti1Image(cbf, template.grid.affine), "scan_cbf.nii")
        >>> table = ss.check_asl_scans("scan_cbf.nii")
        >>> table.loc[0, "reasons"]
        'poor labelling'
    """
    import pandas as pd  # slow to import, and the command does not need it

    settings = AslSettings(**options)
    with TemporaryDirectory() if output_directory is None else nullcontext(output_directory) as directory:
        summary = asl(paths, directory, settings, progress)
    table = pd.DataFrame(summary["rows"], columns=list(_COLUMNS))
    table = table.astype(dict.fromkeys((asl_results.SCORE, *_METRIC_COLUMNS), float))
    flags = table[asl_results.OUTLIER].map({asl_results.TRUE: True, asl_results.FALSE: False})
    table[asl_results.OUTLIER] = flags.astype("boolean")
    if output_directory is None:
        table[asl_results.DIRECTORY_COLUMN] = None
    table.attrs["notes"] = summary["notes"]
    return table


def asl(
    inputs: Paths,
    output: str | Path,
    settings: AslSettings | None = None,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Check every scan and write the results to the directory `output`, reusing those that are current.

    Returns:
        The JSON summary, with the rows of qc.tsv as `rows`, each with the scan's absolute `path`. `failed` and
        `uninterpreted` count the rows with these statuses.

    Raises:
        InputError: If the inputs, settings or output are invalid as a whole.
    """
    settings = settings or AslSettings()
    paths = normalise_paths(inputs)
    output = Path(output).absolute()
    check_output_directory(output, paths)
    stored_verdicts = asl_results.read_stored_verdicts(output)  # rejects a corrupted file before any work is done
    input_files = [Path(settings.model)] if settings.model else []
    model_references = read_references(input_files[0], with_networks=settings.network) if input_files else {}

    summary: dict[str, Any] = {"job": asl_results.JOB}
    with stage_result(output, summary, lambda: input_files, [f"{asl_results.SCANS_DIRECTORY}/*"]) as staging_directory:
        resolved = resolve_inputs(paths, settings, staging_directory / _CONVERSION_DIRECTORY)
        scans = resolved.scans
        check_output_directory(output, [scan.files.image for scan in scans])
        input_files += [path for scan in scans for path in scan.files.paths]
        scan_summaries = previous_result.read_scan_summaries(output)
        new_keys = previous_result.plan_verdict_migration(stored_verdicts, scans, scan_summaries)
        subdirectories = previous_result.assign_subdirectories(scans, scan_summaries)

        may_train = settings.network and not model_references and len(scans) >= ensemble.MIN_TRAINING_SCANS
        measuring_end = _MEASURING_END_WITH_TRAINING if may_train else _MEASURING_END
        directories = [output / subdirectory for subdirectory in subdirectories]
        outcomes = measure_scans(scans, directories, settings, scale_progress(progress, 0, measuring_end))
        shutil.rmtree(staging_directory / _CONVERSION_DIRECTORY, ignore_errors=True)
        measured = [outcome for outcome in outcomes if isinstance(outcome, MeasuredScan)]
        references, reference_keys, diagnostics = _select_references(
            measured,
            model_references,
            settings,
            output,
            staging_directory,
            scale_progress(progress, measuring_end, _FITTING_END),
        )
        scoring_progress = scale_progress(progress, _FITTING_END, _SCORING_END)
        rows = _score_outcomes(outcomes, references, resolved.root, staging_directory, scoring_progress)

        progress(ProgressEvent(_SCORING_END, "Writing the table and the report"))
        diagnostics += derivatives.write_derivatives(staging_directory, measured)
        diagnostics += _merge_verdicts(rows, _rename_keys(asl_results.read_stored_verdicts(output), new_keys))
        if kept_count := len(scan_summaries.keys() - set(subdirectories)):
            message = f"Scans that are not among the inputs, and whose earlier maps are kept: {kept_count}."
            diagnostics.append(Diagnostic("maps-kept", "info", message))
        summary |= {"settings": record_settings(settings, resolved.root), "references": reference_keys}
        summary |= _summarise_rows(rows, measured, resolved, diagnostics)
        write_table(staging_directory / asl_results.TABLE_FILE, _COLUMNS, rows)
        thumbnail_paths = [staging_directory / _THUMBNAIL_DIRECTORY / str(index) for index in range(len(rows))]
        write_report(staging_directory / results.REPORT, summary, rows, thumbnail_paths)
        shutil.rmtree(staging_directory / _THUMBNAIL_DIRECTORY)
        prefixes = [f"{subdirectory}/" for subdirectory in subdirectories]
        prefixes += [prefix for scan in scans for prefix in derivatives.list_derivative_prefixes(scan)]
        previous_result.copy_other_scans(output, staging_directory, prefixes)
    for outcome, directory in zip(outcomes, directories, strict=True):
        if isinstance(outcome, FailedScan) and outcome.status == asl_results.UNINTERPRETED:
            remove_scan_result(directory)  # its maps came from another interpretation
    if new_keys:
        asl_results.write_stored_verdicts(output, _rename_keys(asl_results.read_stored_verdicts(output), new_keys))
    progress(ProgressEvent(1, "Writing the table and the report"))
    columns = (*_COLUMNS, scoring.PATH)
    return summary | {"rows": [results.to_json_value({name: row.get(name) for name in columns}) for row in rows]}


def _select_references(
    scans: Sequence[MeasuredScan],
    model_references: scoring.References,
    settings: AslSettings,
    output: Path,
    staging_directory: Path,
    progress: ProgressCallback,
) -> tuple[_Selection, dict[str, str], list[Diagnostic]]:
    """Fit and write the cohorts' references, and return the scans' references, their cache keys and the findings."""
    training = None
    if settings.network:
        training = ensemble.TrainingOptions(epochs=settings.epochs, device=settings.device, seed=settings.seed)
    uncovered = [scan for scan in scans if scan.measurement.protocol not in model_references]
    comparable = select_comparable_scans(uncovered)
    references, keys = scoring.build_cohort_references(group_by_protocol(comparable), output, training, progress)
    if references:
        write_references(staging_directory / asl_results.REFERENCE_FILE, references, {})
    selection: _Selection = {scan.source.name: (None, "limits") for scan in scans}
    for basis, candidates, available in (("model", scans, model_references), ("cohort", comparable, references)):
        for scan in candidates:
            if reference := available.get(scan.measurement.protocol):
                selection[scan.source.name] = (reference, basis)
    bases = [basis for _, basis in selection.values()]
    return selection, keys, scoring.diagnose_cohorts(scans, bases, model_references, len(uncovered) - len(comparable))


def _score_outcomes(
    outcomes: Sequence[ScanOutcome],
    references: _Selection,
    root: InputRoot,
    staging_directory: Path,
    progress: ProgressCallback,
) -> list[dict[str, Any]]:
    (staging_directory / _THUMBNAIL_DIRECTORY).mkdir()
    rows = []
    for index, outcome in enumerate(outcomes):
        progress(ProgressEvent(index / len(outcomes), "Scoring"))
        if isinstance(outcome, FailedScan):
            rows.append(scoring.describe_failure(outcome, root))
            continue
        reference, basis = references[outcome.source.name]
        path = staging_directory / _THUMBNAIL_DIRECTORY / str(index)
        rows.append(
            scoring.score_scan(outcome, reference, basis, staging_directory=staging_directory, thumbnail_path=path)
        )
    return rows


def _summarise_rows(
    rows: Sequence[dict[str, Any]],
    measured: Sequence[MeasuredScan],
    resolved: ResolvedInputs,
    diagnostics: Sequence[Diagnostic],
) -> dict[str, Any]:
    statuses = [row[asl_results.STATUS] for row in rows]
    messages = (resolved.root.redact(diagnostic.message) for diagnostic in (*resolved.diagnostics, *diagnostics))
    return {
        "scans": len(rows),
        "flagged": sum(row[asl_results.OUTLIER] == asl_results.TRUE for row in rows),
        "failed": statuses.count(asl_results.FAILED),
        "uninterpreted": statuses.count(asl_results.UNINTERPRETED),
        "measured": sum(not scan.is_cached for scan in measured),
        "notes": list(dict.fromkeys(messages)),
    }


def _rename_keys(verdicts: dict[str, str], new_keys: dict[str, str]) -> dict[str, str]:
    return {new_keys.get(key, key): verdict for key, verdict in verdicts.items()}


def _merge_verdicts(rows: list[dict[str, Any]], stored_verdicts: dict[str, str]) -> list[Diagnostic]:
    """Add the column of verdicts to `rows` in place."""
    keys = asl_results.match_verdict_keys(stored_verdicts, rows)
    for row in rows:
        row[asl_results.VERDICT] = stored_verdicts.get(keys.get(row[asl_results.SCAN], ""), "")
    if unmatched := stored_verdicts.keys() - keys.values():
        message = f"Verdicts that are kept, but match no current scan: {len(unmatched)}."
        return [Diagnostic("verdicts-unmatched", "info", message)]
    return []
