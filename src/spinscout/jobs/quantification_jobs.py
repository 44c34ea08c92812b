"""The `quantify`, `dynamic` and `ph` workflows for Slicer, with files for a CLI module's output nodes."""

from pathlib import Path
from typing import Any

from spinscout.core import quantification
from spinscout.core.progress import ProgressCallback
from spinscout.errors import InputError
from spinscout.jobs.exam_jobs import export_results
from spinscout.jobs.exports import check_exports
from spinscout.settings import DynamicSettings, PhSettings, QuantifySettings
from spinscout.workflows.dynamic import dynamic
from spinscout.workflows.ph import ph
from spinscout.workflows.quantify import quantify


def run_quantification_job(
    job: str,
    paths: list[Path],
    output_directory: Path,
    values: dict[str, Any],
    *,
    exports: dict[str, Path],
    progress: ProgressCallback,
) -> dict[str, Any]:
    """Run a job, write the exports, and return the summary.

    Args:
        job: One of `quantification.JOBS`.
        paths: An exam, or its CEST scans.
        output_directory: The result directory.
        values: The job's settings by name.
        exports: The paths of additional files to write, by result name. `FIRST_SOLUTE` in a name stands for that
            solute's name.
        progress: Receives the progress events.
    """
    check_exports(exports, paths)
    if job == "quantify":
        settings = QuantifySettings(**values)
        summary = quantify(paths, output_directory, settings, progress)
        solute_name = settings.solute[0].partition(":")[0].strip()
        exports = {name.replace(quantification.FIRST_SOLUTE, solute_name): path for name, path in exports.items()}
    elif job == "dynamic":
        summary = dynamic(paths, output_directory, DynamicSettings(**values), progress)
    else:
        summary = ph(paths, output_directory, PhSettings(**values), progress)
    for name in exports.keys() & summary["left_out"].keys():
        raise InputError(f"{name} is withheld: {summary['left_out'][name]}", "Run without that output node")
    export_results(output_directory, summary, exports, paths)
    return summary
