"""The `study` and `asl` workflows for Slicer, with volume nodes as input and a table node as output."""

import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from spinscout.core import results
from spinscout.core.progress import ProgressCallback
from spinscout.errors import InputError
from spinscout.io.results.staging import check_output_directory, compute_sha256, stage_files
from spinscout.jobs.exports import check_exports
from spinscout.settings import AslSettings, StudySettings

_SCENE_VOLUMES_DIRECTORY = "from-scene"
_DIGEST_LENGTH = 12
_MAX_NAME_LENGTH = 100  # characters; well below the file systems' limit of 255 bytes


def run_study_job(
    sheet: Path, output: Path, settings: StudySettings, *, exports: dict[str, Path], progress: ProgressCallback
) -> dict[str, Any]:
    """Run `study`, copy the tables named in `exports` to their paths, and return the summary."""
    from spinscout.workflows.study import study

    check_exports(exports, [sheet])
    summary = study(sheet, output, settings, progress)
    _export_tables(output, exports, [sheet])
    return summary


def run_asl_job(
    paths: list[Path],
    output: Path,
    settings: AslSettings,
    *,
    node_names: dict[Path, str],
    exports: dict[str, Path],
    progress: ProgressCallback,
) -> dict[str, Any]:
    """Run `asl`, copy the tables named in `exports` to their paths, and return the summary.

    The `paths` that are keys of `node_names` are temporary exports of volume nodes. They are copied into `output`, so
    that their verdicts refer to a persistent scan.
    """
    from spinscout.workflows.asl import asl

    check_output_directory(output, [path for path in paths if path not in node_names])
    copies = {path: _get_volume_copy_path(output, path, node_names[path]) for path in paths if path in node_names}
    new_copies = {path: copy for path, copy in copies.items() if not copy.exists()}
    scans = [copies.get(path, path) for path in paths]
    inputs = [*scans, Path(settings.context)] if settings.context else scans
    try:
        for path, copy in new_copies.items():
            _copy_file(path, copy, [])
        check_exports(exports, inputs)
        summary = asl(scans, output, settings, progress)
        _export_tables(output, exports, inputs)
    except InputError:
        for copy in new_copies.values():
            with suppress(OSError):  # a directory that contains other copies stays
                copy.unlink()
                copy.parent.rmdir()
                copy.parent.parent.rmdir()
        raise
    return summary


def _get_volume_copy_path(output: Path, path: Path, node_name: str) -> Path:
    """Return a path by content, so that another volume with the same name does not inherit the verdict.

    The file keeps the end of the node's name, which identifies the image type.
    """
    file_stem = re.sub(r"[^A-Za-z0-9_-]+", "-", node_name)[-_MAX_NAME_LENGTH:].strip("-") or "volume"
    directory = output / _SCENE_VOLUMES_DIRECTORY / compute_sha256(path)[:_DIGEST_LENGTH]
    return results.get_image_path(directory, file_stem)


def _export_tables(output: Path, exports: dict[str, Path], inputs: list[Path]) -> None:
    for name, target in exports.items():
        _copy_file(output / name, target, inputs)


def _copy_file(source: Path, target: Path, inputs: list[Path]) -> None:
    with stage_files(target, inputs) as staged_path:
        shutil.copyfile(source, staged_path)
