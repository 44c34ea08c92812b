"""The `denoise` job: one series, denoised, as NIfTI."""

from pathlib import Path
from typing import Any

from spinscout.core.progress import ProgressCallback, ignore_progress
from spinscout.errors import attach_error_source
from spinscout.io.exam.companions import add_companion
from spinscout.io.exam.reader import load_mask
from spinscout.io.exam.selection import ScanSelection, open_single_scan
from spinscout.io.scan import Role
from spinscout.settings import DenoiseSettings
from spinscout.workflows.convert import check_series_output, write_derived_series
from spinscout.workflows.denoising_report import check_report_output, write_series_report


def denoise(
    path: str | Path,
    output: str | Path,
    settings: DenoiseSettings | None = None,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Write a series denoised, with its frames, units and geometry unchanged.

    Args:
        path: The series.
        output: The NIfTI file.
        settings: The options of `spinscout denoise`.
        progress: Receives progress events.

    Returns:
        The JSON object that the sidecar stores as `Denoising`.
    """
    settings = settings or DenoiseSettings()
    scan = open_single_scan(Path(path), settings)
    selection = add_companion(ScanSelection(Path(path), [scan]), Role.MASK, settings.mask)
    check_series_output(Path(output), selection.files)
    if settings.report:
        check_report_output(Path(output), selection.files)
    image = scan.load()
    mask = load_mask(selection.companions[Role.MASK], scan) if selection.companions else None
    offsets_ppm = scan.saturation.line_positions_ppm if scan.saturation and scan.has_offsets else None

    # Deferred, so that bad input is rejected before the seconds that importing torch takes.
    from spinscout.compute.device import select_device
    from spinscout.denoising.methods import denoise_frames

    device = select_device(settings.device)
    with attach_error_source(scan.path):
        result = denoise_frames(image.frames, settings.method, mask, offsets_ppm, device, settings.seed, progress)
    record = {
        "method": settings.method,
        "device": device.type,
        "rank": result.rank,
        "noise_removed": result.noise_removed,
        "residual_structure": result.residual_structure,
    }
    write_derived_series(scan, image.with_data(result.frames), Path(output), selection.files, Denoising=record)
    if settings.report:
        write_series_report(Path(output), scan, image, result.frames, mask=mask, record=record)
    return record
