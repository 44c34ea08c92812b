"""The maps of the scans that came from a BIDS data set, as BIDS derivatives."""

import json
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spinscout import __version__, asl_results
from spinscout.core import results
from spinscout.core.diagnostics import Diagnostic
from spinscout.io.asl.bids import DATASET_DESCRIPTION, get_stem
from spinscout.workflows.asl_steps.inputs import ScanInput
from spinscout.workflows.asl_steps.scans import MeasuredScan

_BIDS_VERSION = "1.10.0"
# The end of the BIDS name and the unit of each map. The suffixes cbf and att are those of ASLPrep.
_MAPS = {
    asl_results.CBF: ("cbf", "mL/100g/min"),
    asl_results.RELATIVE: ("desc-relative_cbf", "arbitrary"),
    asl_results.ATT: ("att", "s"),
    asl_results.DIFFERENCE: ("desc-deltam_asl", "arbitrary"),
}
_MOTION_NAME = "desc-confounds_timeseries.tsv"
_NAME_STARTS = ("cbf.", "att.", "desc-relative_", "desc-deltam_", _MOTION_NAME)
_IGNORED_PATTERNS = (
    f"{asl_results.SCANS_DIRECTORY}/",
    asl_results.TABLE_FILE,
    asl_results.VERDICTS_FILE,
    asl_results.REFERENCE_FILE,
    results.REPORT,
    results.SUMMARY,
    *("*_cbf.*", "*_att.*", "*_timeseries.tsv"),
)


def get_derivative_prefix(scan: ScanInput) -> str:
    """Return a path such as `sub-01/perf/sub-01_run-1_`; empty if the scan is not a BIDS ASL series."""
    *entities, suffix = get_stem(scan.location).split("_")
    directories = [*(entity for entity in entities if entity.startswith(("sub-", "ses-"))), "perf"]
    is_bids = suffix == "asl" and directories[0].startswith("sub-")
    if not is_bids or list(scan.location.parent.parts[-len(directories) :]) != directories:
        return ""
    return "/".join([*directories, "_".join([*entities, ""])])


def list_derivative_prefixes(scan: ScanInput) -> list[str]:
    """Return the starts of the paths of the scan's derivatives, which match no other scan's."""
    prefix = get_derivative_prefix(scan)
    return [prefix + start for start in _NAME_STARTS] if prefix else []


def write_derivatives(staging_directory: Path, scans: Sequence[MeasuredScan]) -> list[Diagnostic]:
    """Copy the maps of the BIDS scans to their BIDS names, and describe the data set if there are any."""
    prefixes = [get_derivative_prefix(scan.source) for scan in scans]
    counts = Counter(filter(None, prefixes))
    for scan, prefix in zip(scans, prefixes, strict=True):
        if counts[prefix] == 1:
            _copy_maps(scan, staging_directory, prefix)
    if 1 in counts.values():
        description = {
            "Name": "SpinScout ASL quality control",
            "BIDSVersion": _BIDS_VERSION,
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "SpinScout", "Version": __version__}],
        }
        _write_json(staging_directory / DATASET_DESCRIPTION, description)
        (staging_directory / ".bidsignore").write_text("\n".join([*_IGNORED_PATTERNS, ""]), encoding="utf-8")
    if duplicate_count := sum(count for count in counts.values() if count > 1):
        message = f"Scans of several data sets share a BIDS name, so their maps are only in scans/: {duplicate_count}."
        return [Diagnostic("bids-names-shared", "warning", message)]
    return []


def _copy_maps(scan: MeasuredScan, staging_directory: Path, prefix: str) -> None:
    (staging_directory / prefix).parent.mkdir(parents=True, exist_ok=True)
    for name, (ending, unit) in _MAPS.items():
        if (source := results.get_image_path(scan.directory, name)).exists():
            shutil.copyfile(source, results.get_image_path(staging_directory, prefix + ending))
            sidecar = {"Units": unit, "SkullStripped": False}
            _write_json(results.get_sidecar_path(staging_directory, prefix + ending), sidecar)
    if (source := scan.directory / asl_results.MOTION_TABLE).exists():
        shutil.copyfile(source, staging_directory / (prefix + _MOTION_NAME))


def _write_json(path: Path, fields: dict[str, Any]) -> None:
    path.write_text(json.dumps(fields, indent=1), encoding="utf-8")
