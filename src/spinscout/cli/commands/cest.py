"""The subcommands for single CEST exams and their detectors."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from spinscout.cli import console
from spinscout.cli.app import InputPath, JsonFlag, OutputDirectory, OutputSeries, app, simulate_app
from spinscout.cli.options import add_settings_options
from spinscout.core import results, text
from spinscout.io.tables.writing import write_delimited
from spinscout.settings import (
    CestSettings,
    ComputeSettings,
    DenoiseSettings,
    EvaluateSettings,
    ReadSettings,
    SimulateSettings,
    TrainSettings,
)

_STATISTIC_LABELS = {"mean": "mean", "lower": "95% from", "upper": "95% to"}


@app.command("demo")
@add_settings_options
def run_demo(output: OutputDirectory = Path("spinscout-demo"), *, settings: ComputeSettings) -> None:
    """Simulate rats, train a detector on the healthy ones, and detect the stroke of another."""
    with console.show_progress() as progress:
        from spinscout.workflows.demo import RESULT, demo

        summary = demo(output, settings, progress)
    console.print_lines(text.format_exam_summary(summary))
    print(f"Against the simulated truth: AUC {summary['auc']:.3f}, Dice {summary['dice']:.2f}.")
    print(f"See {output / RESULT / results.OVERLAY} and {output / RESULT / results.REPORT}")


@app.command("info")
@add_settings_options
def run_info(
    path: InputPath,
    as_json: JsonFlag = False,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="SHEET", help="Save the draft.")] = None,
    *,
    settings: ReadSettings,
) -> None:
    """List an exam's scans, their roles and parameters. For a directory of exams, draft the sheet of a study."""
    from spinscout.workflows.info import info

    summary = info(path, settings, output)
    if as_json:
        console.print_json(summary)
    elif "sheet" in summary:
        _print_draft(summary, output)
    else:
        _print_scans(summary)


@app.command("convert")
@add_settings_options
def run_convert(path: InputPath, output: OutputSeries, *, settings: ReadSettings) -> None:
    """Write one scan as NIfTI, in acquisition order, with its sidecar."""
    from spinscout.workflows.convert import convert

    print(f"Wrote {convert(path, output, settings)}")


@app.command("denoise")
@add_settings_options
def run_denoise(path: InputPath, output: OutputSeries, *, settings: DenoiseSettings) -> None:
    """Denoise a series, preserving its frames, units and geometry."""
    with console.show_progress() as progress:
        from spinscout.workflows.denoise import denoise

        metrics = denoise(path, output, settings, progress)
    print(text.describe_denoising(metrics))
    print(f"Wrote {output}")


@app.command("cest")
@add_settings_options
def run_cest(
    paths: Annotated[list[Path], typer.Argument(metavar="EXAM|SCAN", help="An exam, or its CEST scans.")],
    output: OutputDirectory,
    *,
    settings: CestSettings,
) -> None:
    """Compute an exam's corrected Z-spectra, maps, lesion overlay and report."""
    with console.show_progress() as progress:
        from spinscout.workflows.cest import cest

        summary = cest(paths, output, settings, progress)
    console.print_lines(text.format_exam_summary(summary))
    print(f"See {output / results.REPORT}")


@app.command("train")
@add_settings_options
def run_train(
    paths: Annotated[list[Path], typer.Argument(metavar="EXAM", help="Healthy exams, one per animal.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="MODEL", help="Model file to write.")],
    *,
    settings: TrainSettings,
) -> None:
    """Train and calibrate a detector on healthy exams."""
    with console.show_progress() as progress:
        from spinscout.workflows.train import train

        summary = train(paths, output, settings, progress)
    console.print_lines(text.format_training_summary(summary))
    print(f"Wrote {output}")


@app.command("evaluate")
@add_settings_options
def run_evaluate(
    directories: Annotated[list[Path], typer.Argument(metavar="RESULT_DIR", help="Results with an anomaly map.")],
    as_json: JsonFlag = False,
    *,
    settings: EvaluateSettings,
) -> None:
    """Compare results with ground-truth lesion masks."""
    from spinscout.workflows.evaluate import evaluate

    summary = evaluate(directories, settings)
    if as_json:
        console.print_json(summary)
    else:
        _print_evaluation(summary)


@simulate_app.command("cest")
@add_settings_options
def run_simulate_cest(output: OutputDirectory, *, settings: SimulateSettings) -> None:
    """Write a cohort of rats as ParaVision studies, with their ground-truth lesions."""
    with console.show_progress() as progress:
        from spinscout.workflows.simulate import SHEET, simulate_cest

        summary = simulate_cest(output, settings, progress)
    console.print_notes(summary.get("notes", ()))
    print(f"Wrote {len(summary['rats'])} simulated rats, listed in {output / SHEET}")


def _format_dimensions(values: Iterable[float]) -> str:
    return "x".join(f"{value:.3g}" if value % 1 else f"{value:.0f}" for value in values)


def _print_scans(summary: dict[str, Any]) -> None:
    rows = [("Scan", "Role", "Size", "Voxel (mm)", "Name", "Details")]
    for scan in summary["scans"]:
        shape = _format_dimensions(scan.get("shape", ()))
        voxel_size = _format_dimensions(scan.get("voxel_mm", ()))
        rows.append((scan["name"], scan["role"], shape, voxel_size, scan["title"], text.describe_scan(scan)))
    console.print_table(rows)
    console.print_notes(summary["notes"])


def _print_draft(summary: dict[str, Any], sheet_path: Path | None) -> None:
    """Print an unsaved draft to standard output, so that it can be redirected, and all else to standard error."""
    rows = summary["sheet"]
    if not sheet_path:
        write_delimited(sys.stdout, list(rows[0]), rows)
    status = f"Listed {len(rows)} exam(s) in {sheet_path}." if sheet_path else "Save this draft with -o SHEET.csv."
    with redirect_stdout(sys.stderr):
        console.print_notes(summary["notes"])
        print(f"{status} Fill in group, timepoint and role (train for healthy controls), then run `spinscout study`.")


def _print_evaluation(summary: dict[str, Any]) -> None:
    metric_names = list(summary["mean"])

    def format_row(label: str, metrics: dict[str, Any]) -> list[str]:
        return [label, *("-" if metrics[name] is None else f"{metrics[name]:.3f}" for name in metric_names)]

    rows = [["Result", *metric_names]]
    rows += [format_row(animal["result"], animal) for animal in summary["animals"]]
    if len(summary["animals"]) > 1:
        rows += [format_row(label, summary[key]) for key, label in _STATISTIC_LABELS.items()]
    console.print_table(rows)
