"""The `info` workflow for the panel: an exam's scans with images to draw masks on, or a draft of a study sheet."""

from pathlib import Path
from typing import Any

from spinscout.core import results
from spinscout.core.progress import ProgressCallback, ProgressEvent
from spinscout.errors import InputError
from spinscout.io.exam.selection import list_scans
from spinscout.io.images.nifti import write_nifti
from spinscout.io.images.sidecar import build_sidecar
from spinscout.io.scan import Role
from spinscout.settings import ReadSettings
from spinscout.workflows.info import info


def preview_exam(
    path: Path, output_directory: Path, settings: ReadSettings, *, progress: ProgressCallback
) -> dict[str, Any]:
    """Write an exam's CEST and T2-weighted scans, or its only scan, into the new `output_directory`.

    Returns:
        The summary of `info`, with `dorsal_ras`. Each scan that was written has its image name under `image`.
    """
    summary = info(path, settings)
    if "sheet" in summary and not summary["scans"]:
        raise InputError("it is a directory of exams", "Choose one exam, or draft a sheet under Study", path)
    scans = list_scans(path, settings)
    summary["dorsal_ras"] = next((scan.dorsal_ras.tolist() for scan in scans if scan.dorsal_ras is not None), None)
    output_directory.mkdir()
    for index, (scan, scan_summary) in enumerate(zip(scans, summary["scans"], strict=True)):
        if scan.role not in (Role.CEST, Role.T2W) and len(scans) > 1:
            continue
        progress(ProgressEvent(index / len(scans), f"Reading {scan.name}"))
        try:
            image = scan.load()
        except InputError as error:
            summary["notes"].append(str(error))
            continue
        if scan.role is Role.T2W:
            image = image.compute_mean_frame()
        scan_summary["image"] = str(index)
        write_nifti(results.get_image_path(output_directory, str(index)), image, build_sidecar(scan.saturation))
    return summary


def draft_sheet(exams_directory: Path, sheet: Path, settings: ReadSettings) -> dict[str, Any]:
    """Write a draft sheet for a directory of exams, and return its `path`, `rows` and `notes`."""
    summary = info(exams_directory, settings, sheet)
    return {"path": str(sheet), "rows": summary["sheet"], "notes": summary["notes"]}
