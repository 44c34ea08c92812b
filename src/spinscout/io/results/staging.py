"""Atomic writing of results. No input, file of the user or edited result file is ever overwritten."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from spinscout import __version__
from spinscout.core import results
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.results.staging_directory import convert_write_errors, create_staging_directory
from spinscout.io.results.transaction import rename_all
from spinscout.io.text import format_truncated_list

# Lists the files of both runs while one replaces the other, so that the next run can recover from a kill.
_JOURNAL_FILE = ".spinscout-handover.json"
_BACKUP_DIRECTORY = "previous"
_EDITED_PREFIX = "edited-"
# Stored summaries contain this text, by which the note is recognised.
_EDITED_NOTE_PREFIX = "These files were changed after a run wrote them, so they are kept beside the new ones: "
_CONFLICT_REMEDY = "Move it, or choose another directory with -o"

_Manifest = dict[str, list[str]]  # by relative path, the SHA-256 of each content that a run wrote to it


def check_output_files(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise an InputError if one of `outputs` is a directory or one of `inputs`."""
    resolved_inputs = {path.resolve() for path in inputs}
    for output in outputs:
        _check_path(output)
        if output.resolve() in resolved_inputs:
            remedy = "Choose another name with -o, or use a copy as the input"
            raise InputError("it is an input, and inputs are never modified", remedy, output)
        if output.is_dir():
            raise InputError("it is a directory", "Give a file name with -o", output)


def check_output_directory(output: Path, inputs: Iterable[Path]) -> None:
    """Raise an InputError if `output` is a file, an input directory, or the parent of an input file."""
    _check_path(output)
    if output.exists() and not output.is_dir():
        raise InputError("it is a file", "Give a directory with -o", output)
    input_directories = {path.resolve() if path.is_dir() else path.absolute().parent.resolve() for path in inputs}
    if output.resolve() in input_directories:
        remedy = "Choose another directory with -o"
        raise InputError("it contains an input, and inputs are never modified", remedy, output)


@contextmanager
def stage_files(output: Path, inputs: Iterable[Path]) -> Iterator[Path]:
    """Yield a temporary path for the file `output`. On success, move it and the sidecars next to it into position.

    Raises:
        InputError: A file would replace one of `inputs`, another run is writing `output`, or writing fails.
    """
    inputs = list(inputs)
    check_output_files([output], inputs)
    with create_staging_directory(output) as staging_directory:
        yield staging_directory / output.name
        files = sorted(staging_directory.iterdir(), key=lambda file: file.name == output.name)  # sidecars first
        check_output_files([output.with_name(file.name) for file in files], inputs)
        names = [file.name for file in files]
        # A single file replaces the previous one atomically, without a backup.
        previous_names = names if len(names) > 1 else []
        rename_all(_plan_replacement(staging_directory, output.parent, previous_names, names), staging_directory.parent)


@contextmanager
def stage_result(
    output: Path, summary: dict[str, Any], inputs: Callable[[], list[Path]], item_patterns: Iterable[str] = ()
) -> Iterator[Path]:
    """Yield a temporary directory for a result's files. On success, replace the previous result in `output` by them.

    A file of the previous result that was edited is renamed to edited-NAME, with a note. `output` is locked
    throughout, so a batch does all its work inside this context.

    Args:
        output: The result directory.
        summary: The content of summary.json, which is written last. The caller may fill it inside the context; on
            exit, the versions, the file names, their checksums and the note on edited files are added in place.
        inputs: Called on exit for the files that were read, none of which may be replaced.
        item_patterns: Glob patterns of the directories of the items. They are staged separately, but their edited
            files are listed in this summary too.

    Raises:
        InputError: A file would replace an input or a file that no run wrote, `output` contains the result of another
            job, another run is writing it, or writing fails.
    """
    with create_staging_directory(output) as staging_directory:
        _read_manifest(output, summary.get("job"))  # rejects an unrelated summary.json before the computation
        yield staging_directory
        staged_files = [file for file in staging_directory.rglob("*") if file.is_file()]
        names = sorted(file.relative_to(staging_directory).as_posix() for file in staged_files)
        manifest = _read_manifest(output, summary.get("job"))
        _check_conflicts(output, names, manifest, inputs())
        renames = _plan_edited_file_renames(output, manifest)

        directories = {(output / name).parent for name in names}
        directories.update(directory for pattern in item_patterns for directory in output.glob(pattern))
        edited_notes = _describe_edited_files(output, directories, renames.values())
        if edited_notes or "notes" in summary:
            summary["notes"] = get_result_notes(summary) + edited_notes
        checksums = {name: compute_sha256(staging_directory / name) for name in names}
        summary.update(
            format_version=results.FORMAT_VERSION, spinscout_version=__version__, files=names, sha256=checksums
        )
        summary_text = json.dumps(summary, indent=1, allow_nan=False)
        (staging_directory / results.SUMMARY).write_text(summary_text, encoding="utf-8")
        _commit_result(staging_directory, output, checksums, manifest, renames)


def remove_result(output: Path, job: str) -> None:
    """Remove the result of `job` in `output`. The user's files and edited files stay, and with them the directory."""
    manifest = _read_manifest(output, job)
    for file, new_path in _plan_edited_file_renames(output, manifest).items():
        file.rename(new_path)
    for name in (results.SUMMARY, *manifest):
        (output / name).unlink(missing_ok=True)
    _remove_empty_subdirectories(output, manifest)
    with suppress(OSError):
        output.rmdir()


def is_result_intact(output: Path, summary: dict[str, Any], editable: Iterable[str] = ()) -> bool:
    """Return whether all files of a result exist and, except those named in `editable`, match their checksums."""
    return "sha256" in summary and all(
        (output / name).is_file()
        and _is_inside(output, name)
        and (name in editable or compute_sha256(output / name) == checksum)
        for name, checksum in summary["sha256"].items()
    )


def get_result_notes(summary: dict[str, Any]) -> list[str]:
    """Return a summary's notes, without the one that lists edited files."""
    return [note for note in summary.get("notes", ()) if not note.startswith(_EDITED_NOTE_PREFIX)]


def compute_cache_key(*values: Any) -> str:
    """Return a digest of SpinScout's version and `values`, which are everything that a result depends on."""
    return hashlib.sha256(json.dumps([__version__, values], sort_keys=True, default=str).encode()).hexdigest()


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _check_path(output: Path) -> None:
    """Reject a path that the file system does not accept, such as an overlong name, before any computation."""
    with convert_write_errors(output), suppress(FileNotFoundError):
        output.stat()


def _is_inside(directory: Path, name: str) -> bool:
    return (directory / name).resolve().is_relative_to(directory.resolve())


def _read_manifest(output: Path, job: str | None) -> _Manifest:
    """Return the files that previous runs wrote into `output`, except the summary."""
    manifest: _Manifest = {}
    journal_path = output / _JOURNAL_FILE
    if journal_path.is_file():
        with convert_read_errors(journal_path, "a list of files"):
            manifest |= json.loads(journal_path.read_bytes())
    if (output / results.SUMMARY).is_file():
        try:
            summary = results.read_summary(output)
            checksums = summary.get("sha256") or _hash_files_older_than_summary(output, summary["files"])
            manifest |= {name: [*manifest.get(name, ()), checksums.get(name, "")] for name in summary["files"]}
        except (InputError, KeyError, TypeError) as error:
            cause = "it is not a summary that this version of SpinScout can read, and would be overwritten"
            raise InputError(cause, _CONFLICT_REMEDY, output / results.SUMMARY) from error
        if job and summary.get("job", job) != job:
            raise InputError(f"it contains the result of another job, `{summary['job']}`", _CONFLICT_REMEDY, output)
    return {name: checksums for name, checksums in manifest.items() if _is_inside(output, name)}


def _hash_files_older_than_summary(output: Path, names: list[str]) -> dict[str, str]:
    """Return the checksums of the unedited files of a version 0.1.0 result, whose summary stores none."""
    summary_time = (output / results.SUMMARY).stat().st_mtime
    return {
        name: compute_sha256(file)
        for name in names
        if (file := output / name).is_file() and file.stat().st_mtime <= summary_time
    }


def _check_conflicts(output: Path, names: list[str], manifest: _Manifest, inputs: list[Path]) -> None:
    check_output_files([output / name for name in {*manifest, *names, results.SUMMARY}], inputs)
    for name in names:
        if name not in manifest and (output / name).exists():
            raise InputError("no previous run wrote it, and it would be overwritten", _CONFLICT_REMEDY, output / name)


def _plan_edited_file_renames(output: Path, manifest: _Manifest) -> dict[Path, Path]:
    """Map each file that was modified after a run wrote it to an unused path."""
    return {
        file: _find_unused_path(file)
        for name, checksums in manifest.items()
        if (file := output / name).is_file() and compute_sha256(file) not in checksums
    }


def _find_unused_path(edited_file: Path) -> Path:
    prefixes = (_EDITED_PREFIX if number == 1 else f"{_EDITED_PREFIX}{number}-" for number in count(1))
    candidates = (edited_file.with_name(prefix + edited_file.name) for prefix in prefixes)
    return next(path for path in candidates if not path.exists())


def _describe_edited_files(output: Path, directories: Iterable[Path], new_paths: Iterable[Path]) -> list[str]:
    """Return the note that lists all edited files, if there are any.

    Files that previous runs renamed are included, because such a run may have been a batch item, or been killed.
    """
    paths = {file for directory in directories for file in directory.glob(f"{_EDITED_PREFIX}*") if file.is_file()}
    names = sorted(path.relative_to(output).as_posix() for path in paths.union(new_paths))
    return [f"{_EDITED_NOTE_PREFIX}{format_truncated_list(names)}."] if names else []


def _remove_empty_subdirectories(output: Path, names: Iterable[str]) -> None:
    subdirectories = {parent for name in names for parent in Path(name).parents[:-1]}
    for subdirectory in sorted(subdirectories, reverse=True):
        with suppress(OSError):  # it stays if it contains a file
            (output / subdirectory).rmdir()


def _plan_replacement(
    staging_directory: Path, output: Path, previous_names: Iterable[str], new_names: Iterable[str]
) -> list[tuple[Path, Path]]:
    """Return the renames that move previous files aside, to be deleted with the staging directory, and new ones in."""
    backup_directory = staging_directory.with_name(_BACKUP_DIRECTORY)
    backups = [(output / name, backup_directory / name) for name in previous_names if (output / name).is_file()]
    return backups + [(staging_directory / name, output / name) for name in new_names]


def _commit_result(
    staging_directory: Path, output: Path, checksums: dict[str, str], manifest: _Manifest, renames: dict[Path, Path]
) -> None:
    """Replace the files in `manifest` by the staged files in `checksums`, with the summary last.

    An exception restores the previous result. The journal lets the next run recover from a kill.
    """
    journal = manifest | {name: [*manifest.get(name, ()), checksum] for name, checksum in checksums.items()}
    (staging_directory / _JOURNAL_FILE).write_text(json.dumps(journal), encoding="utf-8")
    output.mkdir(parents=True, exist_ok=True)
    journal_path = output / _JOURNAL_FILE
    needs_journal = journal_path.exists()  # a killed run left files that no summary lists
    unedited_names = [name for name in manifest if output / name not in renames]
    replacement = _plan_replacement(
        staging_directory, output, [results.SUMMARY, *unedited_names], [*checksums, results.SUMMARY]
    )
    try:
        (staging_directory / _JOURNAL_FILE).replace(journal_path)
        rename_all([*renames.items(), *replacement], staging_directory.parent)
        needs_journal = False
    finally:
        if not needs_journal:
            journal_path.unlink(missing_ok=True)
        _remove_empty_subdirectories(output, journal)
