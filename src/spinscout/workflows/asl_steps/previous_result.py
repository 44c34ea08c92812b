"""What an `asl` run takes over from the earlier runs into its output directory."""

import hashlib
import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from spinscout import asl_results
from spinscout.core import results
from spinscout.errors import InputError
from spinscout.io.asl.bids import get_stem
from spinscout.io.results.staging import is_result_intact
from spinscout.workflows.asl_steps.inputs import DIGEST_LENGTH, ScanInput

_MAX_SLUG_LENGTH = 64  # keeps paths within Windows' limit
_LOCATION_HASH_LENGTH = 8

ScanSummaries = Mapping[str, dict[str, Any]]  # by subdirectory


def read_scan_summaries(output_directory: Path) -> ScanSummaries:
    """Read the summaries of the scans that have maps in `output_directory`."""
    summaries = {}
    for path in sorted(output_directory.glob(f"{asl_results.SCANS_DIRECTORY}/*/{results.SUMMARY}")):
        with suppress(InputError):
            summaries[f"{asl_results.SCANS_DIRECTORY}/{path.parent.name}"] = results.read_summary(path.parent)
    return summaries


def assign_subdirectories(scans: Sequence[ScanInput], summaries: ScanSummaries) -> list[str]:
    """Return each scan's output directory: that of its location, else that of the same moved files, else a new one."""
    by_location = {subdirectory.rpartition("-")[2]: subdirectory for subdirectory in summaries}
    hashes = [hashlib.sha256(os.fsencode(scan.location)).hexdigest()[:_LOCATION_HASH_LENGTH] for scan in scans]
    claimed = {by_location.get(location_hash) for location_hash in hashes}
    unclaimed = {
        (subdirectory.rpartition("-")[0], summary.get("key")): subdirectory
        for subdirectory, summary in summaries.items()
        if subdirectory not in claimed
    }
    subdirectories = []
    for scan, location_hash in zip(scans, hashes, strict=True):
        prefix = f"{asl_results.SCANS_DIRECTORY}/{_build_slug(scan.name)}"
        subdirectories.append(
            by_location.get(location_hash) or unclaimed.pop((prefix, scan.cache_key), f"{prefix}-{location_hash}")
        )
    return subdirectories


def _build_slug(name: str) -> str:
    """Join the directories that the file name does not repeat, and the stem, as a name valid on every file system."""
    path = Path(name)
    stem = get_stem(path)
    parts = [*(part for part in path.parent.parts if part not in (*stem.split("_"), "perf")), stem]
    return re.sub(r"[^A-Za-z0-9_-]+", "-", "_".join(parts)).strip("-")[:_MAX_SLUG_LENGTH] or "scan"


def copy_other_scans(output_directory: Path, staging_directory: Path, current_prefixes: Collection[str]) -> None:
    """Stage the earlier files of the scans that are not among the inputs, and the reference if this run fitted none.

    Args:
        output_directory: The earlier result.
        staging_directory: The new result.
        current_prefixes: The starts of the relative paths that belong to this run's scans.
    """
    try:
        checksums = results.read_summary(output_directory).get("sha256", {})
    except InputError:
        return
    prefixes = tuple(current_prefixes)
    for name, checksum in checksums.items():
        destination = staging_directory / name
        is_kept = not name.startswith(prefixes) and not destination.exists()
        if is_kept and is_result_intact(output_directory, {"sha256": {name: checksum}}):
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(output_directory / name, destination)


def plan_verdict_migration(
    stored_verdicts: Mapping[str, str], scans: Sequence[ScanInput], summaries: ScanSummaries
) -> dict[str, str]:
    """Return the new key for each verdict that version 0.2.0 stored under an absolute path."""
    digests = {
        path: checksum[:DIGEST_LENGTH]
        for summary in summaries.values()
        for path, checksum in summary.get("inputs", {}).items()
    }
    names = {scan.digest: scan.name for scan in scans}
    current = {str(scan.location): scan for scan in scans if scan.digest}
    new_keys = {}
    for key in stored_verdicts:
        if key in current:
            new_keys[key] = asl_results.format_verdict_key(current[key].name, current[key].digest)
        elif key in digests and (PurePosixPath(key).is_absolute() or PureWindowsPath(key).is_absolute()):
            name = names.get(digests[key], PureWindowsPath(key).name)
            new_keys[key] = asl_results.format_verdict_key(name, digests[key])
    return new_keys
