"""The `cest` job: from one exam's scans to its maps, lesion, tables and report."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from spinscout.core import results
from spinscout.core.image import Image
from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress
from spinscout.io.exam.formats import Paths, normalise_paths
from spinscout.io.exam.selection import open_scan_selection
from spinscout.io.results.exam_result import is_exam_result
from spinscout.io.results.staging import check_output_directory, compute_cache_key
from spinscout.lesions.options import check_healthy_reference
from spinscout.settings import CestSettings
from spinscout.workflows.exam_steps.region_inputs import read_region_inputs
from spinscout.workflows.provenance import hash_settings, hash_source_files

_UPDATE_STEP = "Updating the regions"
# Receives the staging directory, the result's images by name, and the sidecar of its series.
ExtraFileWriter = Callable[[Path, dict[str, Image], dict[str, Any]], None]


def cest(
    inputs: Paths,
    output: str | Path,
    settings: CestSettings | None = None,
    progress: ProgressCallback = ignore_progress,
    *,
    write_extra_files: ExtraFileWriter | None = None,
) -> dict[str, Any]:
    """Process one exam into a result directory.

    With `lesion` or `labels`, a result in `output` that has the same scans and other settings is updated without
    refitting.

    Args:
        inputs: The exam's directory or file, or the paths of its CEST scans. A result directory is instead updated
            with the `lesion` and the `labels` of `settings`, whose other fields are then ignored.
        output: The result directory.
        settings: The options of `spinscout cest`.
        progress: Receives progress events.
        write_extra_files: Adds files to the result before it is committed.

    Returns:
        The content of `summary.json`.
    """
    settings = settings or CestSettings()
    paths = normalise_paths(inputs)
    output = Path(output)
    if len(paths) == 1 and is_exam_result(paths[0]):
        from spinscout.workflows.exam_steps.update import correct_exam_result

        progress(ProgressEvent(0, _UPDATE_STEP))
        return correct_exam_result(paths[0], output, settings)
    check_healthy_reference(settings.model or None, settings.healthy or None)
    selection = open_scan_selection(paths, settings, settings.scans)
    check_output_directory(output, [*paths, *selection.files])
    fit_key = compute_cache_key([hash_source_files(path) for path in paths], hash_settings(settings)[0])
    if (settings.lesion or settings.labels or settings.label_names) and _is_fit_reusable(output, fit_key):
        from spinscout.workflows.exam_steps.update import update_exam_result

        progress(ProgressEvent(0, _UPDATE_STEP))
        return update_exam_result(output, output, read_region_inputs(selection, settings))

    # Deferred, so that bad input is rejected before the seconds that importing torch takes.
    from spinscout.lesions.model import read_model
    from spinscout.workflows.exam_steps.result import write_exam_result

    model = read_model(settings.model) if settings.model else None
    extra_summary = {"fit_key": fit_key}
    return write_exam_result(
        selection, output, model, settings, progress, write_extra_files=write_extra_files, extra_summary=extra_summary
    )


def _is_fit_reusable(directory: Path, fit_key: str) -> bool:
    if not is_exam_result(directory) or (summary := results.read_summary(directory)).get("fit_key") != fit_key:
        return False

    from spinscout.workflows.exam_steps.update import can_update_result

    return can_update_result(directory, summary)
