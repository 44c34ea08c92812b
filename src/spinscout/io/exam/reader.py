"""Loading the voxels of selected scans into an `Exam`."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from spinscout.cest.companions import CompanionImage, resample_mask
from spinscout.cest.corrections.normalisation import select_reference_frames
from spinscout.cest.exam import Exam, ExamMetadata
from spinscout.cest.series import Saturation, Series
from spinscout.core.image import BoolArray, FloatArray, Image
from spinscout.errors import InputError
from spinscout.io.exam.companions import NO_SCAN, TISSUE_MASK, select_companions
from spinscout.io.exam.formats import Paths, normalise_paths
from spinscout.io.exam.scale import check_absolute_scale, check_relative_scale
from spinscout.io.exam.selection import ScanSelection, open_scan_selection
from spinscout.io.scan import Role, Scan
from spinscout.settings import READING, SCANS, CestSettings

_SIMULATED_TITLE_PREFIX = "simulated "  # as the simulator names its scans


def read_exam(paths: Paths, **options: Any) -> Exam:
    """Read an exam in any supported format.

    Args:
        paths: The exam's directory or file, or the paths of its CEST scans.
        **options: The Reading and Scans options of `spinscout cest`, with underscores for hyphens, such as
            `offsets="offsets.txt"`, `scans="4,5"`, `wassr="none"` or `mask="brain.nii.gz"`.

    Raises:
        InputError: If an option or a file cannot be used. The message names it, the cause and the remedy.

    Examples:
        >>> import spinscout as ss
        >>> from spinscout.settings import SimulateSettings
        >>> from spinscout.workflows.simulate import simulate_cest
        >>> _ = simulate_cest("rats", SimulateSettings(healthy=1, stroke_2h=0, stroke_6h=0, stroke_24h=0))
        >>> exam = ss.read_exam("rats/healthy-01", dwi="none")
        >>> len(exam.series), exam.wassr is not None, exam.dwi is None
        (3, True, True)
    """
    option_names = [setting.name for setting in fields(CestSettings) if setting.metadata["section"] in (READING, SCANS)]
    for name in options.keys() - option_names:
        raise InputError("it is not an option of read_exam", f"Use one of {', '.join(option_names)}", name)
    settings = CestSettings(**options)
    choices = get_companion_choices(settings)
    selection = open_scan_selection(normalise_paths(paths), settings, settings.scans)
    return load_exam(select_companions(selection, choices), choices)


def get_companion_choices(settings: object) -> dict[Role, str | None]:
    """Return the choice for each role that `settings` has a field for. A role's value is the name of its setting."""
    return {role: getattr(settings, role) for role in Role if hasattr(settings, role)}


def load_exam(selection: ScanSelection, choices: Mapping[Role, str | None]) -> Exam:
    """Read the voxels of a selection that `select_companions` completed with the same `choices`."""
    grid = selection.grid
    companions = selection.companions
    check_absolute_scale(grid)

    def load_image(role: Role) -> CompanionImage | None:
        return load_companion(companions[role], grid) if role in companions else None

    def load_sweep(role: Role) -> Series | None:
        return _load_series(companions[role], grid) if role in companions else None

    series = tuple(_load_series(scan, scan) for scan in selection.cest)
    wasabi = load_sweep(Role.WASABI)
    t1 = companions.get(Role.T1)
    t2 = companions.get(Role.T2)
    return Exam(
        series=series,
        metadata=ExamMetadata(
            name=selection.path.name,
            source=str(selection.path),
            has_geometry=grid.has_geometry,
            has_orientation=grid.has_orientation,
            dorsal_ras=grid.dorsal_ras,
            is_simulated=grid.title.startswith(_SIMULATED_TITLE_PREFIX),
        ),
        s0=_load_s0(companions[Role.M0], grid) if Role.M0 in companions else None,
        mask=load_image(Role.MASK),
        segment_brain=choices.get(Role.MASK) != TISSUE_MASK,
        b0_map=load_image(Role.B0MAP),
        wassr=load_sweep(Role.WASSR),
        wasabi=wasabi,
        b1_source=load_image(Role.B1MAP) or (wasabi if choices.get(Role.B1MAP, NO_SCAN) is None else None),
        t2w=load_image(Role.T2W),
        dwi=load_image(Role.DWI),
        t1=_load_relaxation_scan(t1, grid, t1.repetition_times_ms, t1.echo_times_ms, use_shortest=True) if t1 else None,
        t2=_load_relaxation_scan(t2, grid, t2.echo_times_ms, t2.repetition_times_ms, use_shortest=False)
        if t2
        else None,
        labels=load_image(Role.LABELS),
        diagnostics=selection.diagnostics,
    )


def load_companion(scan: Scan, grid: Scan) -> CompanionImage:
    """Load a scan in the world coordinates of `grid`. If either has none, as in a .mat file, voxels match by index."""
    voxels = scan.load().data
    return CompanionImage(voxels, _get_affine_on_grid(scan, grid), scan.path, scan.b_values)


def _get_affine_on_grid(scan: Scan, grid: Scan) -> FloatArray:
    if scan.has_orientation and grid.has_orientation:
        check_relative_scale(scan, grid)
        return scan.affine
    if scan.shape[:3] != grid.shape[:3]:
        raise InputError(
            f"its size differs from that of {grid.path}, and one of the two has no position to resample by",
            "Give it on the same grid",
            scan.path,
        )
    return grid.affine


def load_mask(scan: Scan, grid: Scan, *, allow_empty: bool = False) -> BoolArray:
    """Return the (x, y, slice) voxels of `grid` that a mask on any grid covers."""
    grid_image = Image(np.empty(grid.shape[:3], bool), grid.affine)
    return resample_mask(load_companion(scan, grid), grid_image, allow_empty=allow_empty)


def _load_series(scan: Scan, grid: Scan) -> Series:
    series = scan.load_series()
    return replace(series, image=Image(series.image.data, _get_affine_on_grid(scan, grid)))


def _load_relaxation_scan(
    scan: Scan, grid: Scan, times_ms: FloatArray | None, other_times_ms: FloatArray | None, *, use_shortest: bool
) -> CompanionImage:
    """Load a T1 or T2 scan. If it varies both TR and TE, keep the frames with the most signal in `other_times_ms`."""
    image = replace(load_companion(scan, grid), times_ms=times_ms)
    if times_ms is None or other_times_ms is None or not np.ptp(other_times_ms):
        return image
    is_selected = other_times_ms == (other_times_ms.min() if use_shortest else other_times_ms.max())
    return replace(image, data=image.frames[..., is_selected], times_ms=times_ms[is_selected])


def _load_s0(scan: Scan, grid: Scan) -> Series:
    """Load an S0 scan, or only the reference frames of a scan that also has saturated frames."""
    image = load_companion(scan, grid)
    frames = image.frames
    if scan.saturation and scan.has_offsets and scan.saturation.is_reference.any():
        frames = frames[..., select_reference_frames(scan.saturation)]
    saturation = Saturation.create_unsaturated(frames.shape[3])
    return Series(scan.name, image.with_data(frames), saturation, scan.gain, scan.path)
