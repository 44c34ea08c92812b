"""The subcommand for a whole study."""

from pathlib import Path
from typing import Annotated

import typer

from spinscout.cli import console
from spinscout.cli.app import OutputDirectory, app
from spinscout.cli.options import add_settings_options
from spinscout.core import results, text
from spinscout.jobs.runtime import EXIT_FAILURE
from spinscout.settings import StudySettings

_SHEET_HELP = "CSV, TSV or xlsx with the columns subject and path, and optionally group, timepoint, role and truth."


@app.command("study")
@add_settings_options
def run_study(
    sheet: Annotated[Path, typer.Argument(metavar="SHEET", help=_SHEET_HELP)],
    output: OutputDirectory,
    *,
    settings: StudySettings,
) -> None:
    """Train, process and score every exam in a sheet, and write the tables and the report. A rerun resumes."""
    with console.show_progress() as progress:
        from spinscout.workflows.study import study

        summary = study(sheet, output, settings, progress)
    console.print_lines(text.format_study_summary(summary))
    print(f"See {output / results.RESULTS} and {output / results.REPORT}")
    if summary["failed"]:
        raise typer.Exit(EXIT_FAILURE)
