"""The subcommands for ASL quality control."""

from pathlib import Path
from typing import Annotated, Any

import typer

from spinscout import asl_results
from spinscout.cli import console
from spinscout.cli.app import OutputDirectory, app
from spinscout.cli.options import add_settings_options
from spinscout.core import results, text
from spinscout.jobs.runtime import EXIT_FAILURE
from spinscout.settings import AslSettings, AslTrainSettings

_ScanPaths = Annotated[
    list[Path], typer.Argument(metavar="DIRECTORY|SCAN", help="A BIDS or DICOM directory, NIfTI series, or CBF maps.")
]
_MAX_LISTED_SCANS = 15  # so that the output fits on a screen; the result's table lists all


@app.command("asl")
@add_settings_options
def run_asl(paths: _ScanPaths, output: OutputDirectory, *, settings: AslSettings) -> None:
    """Flag ASL scans with artefacts, and report the reasons. A rerun keeps the verdicts and the finished scans."""
    with console.show_progress() as progress:
        from spinscout.workflows.asl import asl

        summary = asl(paths, output, settings, progress)
    _print_summary(summary)
    print(f"See {output / asl_results.TABLE_FILE} and {output / results.REPORT}")
    if summary["failed"] or summary["uninterpreted"]:
        raise typer.Exit(EXIT_FAILURE)


@app.command("asl-train")
@add_settings_options
def run_asl_train(
    paths: _ScanPaths,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="MODEL", help="Reference file to write.")],
    *,
    settings: AslTrainSettings,
) -> None:
    """Build a reference from a cohort's normal ASL scans, against which later scans are scored."""
    with console.show_progress() as progress:
        from spinscout.workflows.asl_train import asl_train

        summary = asl_train(paths, output, settings, progress)
    console.print_lines(text.describe_asl_reference(summary))
    print(f"Wrote {output}")
    if summary["failed"]:
        raise typer.Exit(EXIT_FAILURE)


def _print_summary(summary: dict[str, Any]) -> None:
    rows = sorted(summary["rows"], key=lambda row: -(row[asl_results.SCORE] or 0))
    scored_rows = [row for row in rows if row[asl_results.STATUS] == asl_results.OK]
    listed_rows = scored_rows
    if len(scored_rows) > _MAX_LISTED_SCANS:
        listed_rows = [row for row in scored_rows if row[asl_results.REASONS]][:_MAX_LISTED_SCANS]
    if listed_rows:
        console.print_table([("Score", "Result", "Scan"), *map(_format_scan_cells, listed_rows)])
    unlisted_count = summary["flagged"] - sum(bool(row[asl_results.REASONS]) for row in listed_rows)
    if unlisted_count > 0:
        print(f"... and {unlisted_count} more flagged")
    errors = [text.format_asl_error(row) for row in rows if row[asl_results.ERROR]]
    console.print_lines(errors[:_MAX_LISTED_SCANS])
    console.print_notes(summary["notes"])
    scan_notes = {row[asl_results.NOTES] for row in scored_rows}
    if len(scan_notes) == 1:  # notes that differ between scans are only in the table
        console.print_notes(filter(None, scan_notes))
    print(text.format_asl_counts(summary))


def _format_scan_cells(row: dict[str, Any]) -> tuple[str, str, str]:
    return f"{row[asl_results.SCORE]:.2f}", row[asl_results.REASONS] or "passes", row[asl_results.SCAN]
