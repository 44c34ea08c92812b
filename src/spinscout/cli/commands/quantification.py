"""The subcommands for exchange rates, time courses and pH."""

from pathlib import Path
from typing import Annotated, Any

import typer

from spinscout.cli import console
from spinscout.cli.app import OutputDirectory, app
from spinscout.cli.options import add_settings_options
from spinscout.core import results
from spinscout.core.quantification import format_quantification_summary
from spinscout.settings import DynamicSettings, PhSettings, QuantifySettings

_ExamPaths = Annotated[list[Path], typer.Argument(metavar="EXAM|SCAN", help="An exam, or its CEST scans.")]


@app.command("quantify")
@add_settings_options
def run_quantify(paths: _ExamPaths, output: OutputDirectory, *, settings: QuantifySettings) -> None:
    """Map exchange rates and concentrations, from several powers or times, or from a fingerprinting schedule."""
    with console.show_progress() as progress:
        from spinscout.workflows.quantify import quantify

        summary = quantify(paths, output, settings, progress)
    _print_result(summary, output)


@app.command("dynamic")
@add_settings_options
def run_dynamic(paths: _ExamPaths, output: OutputDirectory, *, settings: DynamicSettings) -> None:
    """Map the change after an injection and its area under the curve, and plot each region's time course."""
    with console.show_progress() as progress:
        from spinscout.workflows.dynamic import dynamic

        summary = dynamic(paths, output, settings, progress)
    _print_result(summary, output)


@app.command("ph")
@add_settings_options
def run_ph(paths: _ExamPaths, output: OutputDirectory, *, settings: PhSettings) -> None:
    """Map pH from an agent with two peaks, or calibrate their ratio on a phantom."""
    with console.show_progress() as progress:
        from spinscout.workflows.ph import ph

        summary = ph(paths, output, settings, progress)
    _print_result(summary, output)


def _print_result(summary: dict[str, Any], output: Path) -> None:
    console.print_lines(format_quantification_summary(summary))
    print(f"See {output / results.REPORT}")
