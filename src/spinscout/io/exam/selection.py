"""Which scans at a path form the CEST series of an exam. Only headers are read."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from spinscout.core.diagnostics import Diagnostic
from spinscout.errors import InputError
from spinscout.io.bruker import study
from spinscout.io.exam.formats import find_scan_by_name, is_collection, open_path
from spinscout.io.exam.overrides import apply_user_offsets, assign_offset_lists
from spinscout.io.exam.roles import assign_roles
from spinscout.io.scan import Role, Scan, format_scan_names
from spinscout.settings import ReadSettings, split_file_list

# A user may list scans of these roles together with the CEST scans.
COMPANION_ROLES = (Role.WASSR, Role.WASABI, Role.M0, Role.MASK, Role.T2W, Role.DWI, Role.T1, Role.T2)
_MAX_SHARED_POINT_FRACTION = 0.5  # scans that share more of their (power, offset) points are repeats


@dataclass(frozen=True)
class ScanSelection:
    """The scans from which an exam is loaded.

    Attributes:
        path: The exam's directory or file, or its first scan.
        cest: The CEST scans in acquisition order.
        candidates: The scans from which companions are chosen.
        companions: The chosen companion scans, by the name of the setting that selects each.
        diagnostics: The scans that were skipped, and the choices that were made for the user.
    """

    path: Path
    cest: Sequence[Scan]
    candidates: Sequence[Scan] = ()
    companions: Mapping[str, Scan] = field(default_factory=dict)
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def grid(self) -> Scan:
        """The first CEST scan, whose grid all results share."""
        return self.cest[0]

    @property
    def files(self) -> list[Path]:
        """Every file that loading the exam reads."""
        return list(dict.fromkeys(file for scan in (*self.cest, *self.companions.values()) for file in scan.files))


def list_scans(path: Path, settings: ReadSettings) -> list[Scan]:
    """List the scans at a path with their roles, and with the user's offsets applied to the CEST scans."""
    scans = assign_roles(assign_offset_lists(open_path(path, settings), settings))
    readable = [scan for scan in scans if scan.read_voxels]
    targets = [scan for scan in readable if scan.role is Role.CEST]
    if len(split_file_list(settings.offsets)) == 1:
        targets_without_offsets = [scan for scan in targets if not scan.has_offsets]
        unassigned_series = [scan for scan in readable if scan.role is Role.OTHER and scan.frame_count > 2]
        targets = targets_without_offsets or targets or unassigned_series or readable
    if not targets:
        return scans
    updated = {_get_identity(scan): scan for scan in apply_user_offsets(targets, settings)}
    return assign_roles([updated.get(_get_identity(scan), scan) for scan in scans])


def open_single_scan(path: Path, settings: ReadSettings) -> Scan:
    """Open the scan that a path names, or the only CEST series in a file or directory of several images."""
    scans = list_scans(path, settings)
    series = scans if len(scans) == 1 else [scan for scan in scans if scan.role is Role.CEST]
    if len(series) != 1:
        candidates = series or scans
        cause = f"it contains several scans ({format_scan_names(candidates)})"
        raise InputError(cause, f"Give one, as {path / candidates[0].name}", path)
    return series[0]


def open_scan_selection(paths: Sequence[Path], settings: ReadSettings, scan_names: str | None = None) -> ScanSelection:
    """Select an exam's CEST scans.

    Args:
        paths: The exam's directory or file, or the paths of its scans.
        settings: What the files do not state.
        scan_names: The CEST scans to use, such as "4,7-9".
    """
    path = paths[0]
    if len(paths) == 1 and is_collection(path):
        if not scan_names:
            return select_scans(path, list_scans(path, settings))
        scans = assign_offset_lists(open_path(path, settings), settings)
        named_scans = [find_scan_by_name(scans, name, path) for name in _expand_scan_names(scan_names)]
    else:
        named_scans = assign_offset_lists([_open_listed_scan(scan_path, settings) for scan_path in paths], settings)
        scans = named_scans + _list_sibling_scans(path, named_scans, settings.offset_parameter)
        if scan_names and named_scans[0].study_id:
            named_scans = [find_scan_by_name(named_scans, name, path) for name in _expand_scan_names(scan_names)]
    cest = _select_named_cest_scans(named_scans, settings)
    cest_identities = set(map(_get_identity, cest))
    candidates = assign_roles(cest + [scan for scan in scans if _get_identity(scan) not in cest_identities])[
        len(cest) :
    ]
    # A scan that the user named fills its role, even if the study has other scans of that role.
    named_identities = set(map(_get_identity, named_scans))
    filled_roles = {scan.role for scan in candidates if _get_identity(scan) in named_identities}
    candidates = [
        scan for scan in candidates if scan.role not in filled_roles or _get_identity(scan) in named_identities
    ]
    return select_scans(path, candidates, cest)


def select_scans(path: Path, scans: list[Scan], cest: list[Scan] | None = None) -> ScanSelection:
    """Form an exam from scans with assigned roles. `cest` are its CEST scans, if the user named them."""
    if not cest:
        scans = _mark_aborted_scans(scans)
        cest = _find_cest_scans(path, scans)
    for scan in cest:
        if not scan.read_voxels or not scan.has_offsets:
            raise scan.error or scan.missing_offsets_error
    _check_compatibility(path, cest)
    diagnostics = [
        Diagnostic("scan-skipped", "warning", f"Scan {scan.name} was skipped: {scan.error}")
        for scan in scans
        if scan.role is Role.UNREADABLE
    ]
    if not cest[0].has_orientation:
        message = "The series does not state its orientation, so its left and right are as stored, not anatomical."
        diagnostics.append(Diagnostic("orientation-unknown", "warning", message))
    return ScanSelection(path, sorted(cest, key=lambda scan: scan.start_time), scans, diagnostics=tuple(diagnostics))


def _get_identity(scan: Scan) -> tuple[str, str]:
    return scan.path, scan.name


def _expand_scan_names(text: str) -> list[str]:
    """Expand a list such as "4,7-9" to scan names."""
    names = []
    for token in re.split(r"[\s,;]+", text.strip(" ,;")):
        span = re.fullmatch(r"(\d{1,5})-(\d{1,5})", token)
        numbers = range(int(span[1]), int(span[2]) + 1) if span else range(0)
        names += [str(number) for number in numbers] or [token]
    return list(dict.fromkeys(names))


def _open_listed_scan(path: Path, settings: ReadSettings) -> Scan:
    scans = open_path(path, settings)
    if len(scans) > 1:
        raise InputError("it is a whole exam, given beside other inputs", "Give one exam, or only scans", path)
    return scans[0]


def _list_sibling_scans(path: Path, named_scans: list[Scan], offset_parameter: str | None) -> list[Scan]:
    """List the other scans beside a Bruker scan that have its study ID."""
    scan_directory = study.find_scan_directory(path)
    study_id = named_scans[0].study_id
    if scan_directory is None or not study_id:
        return []
    named_paths = {scan.path for scan in named_scans}
    siblings = study.open_study(scan_directory.parent, offset_parameter)
    return [scan for scan in siblings if scan.study_id == study_id and scan.path not in named_paths]


def _select_named_cest_scans(named_scans: list[Scan], settings: ReadSettings) -> list[Scan]:
    for scan in named_scans:
        if not scan.read_voxels:
            scan.load()  # raises the cause
    roles = [scan.role for scan in assign_roles(named_scans)]
    cest = [scan for scan, role in zip(named_scans, roles, strict=True) if role not in COMPANION_ROLES]
    return [replace(scan, role=Role.CEST) for scan in apply_user_offsets(cest or named_scans, settings)]


def _mark_aborted_scans(scans: list[Scan]) -> list[Scan]:
    """Mark a scanner study's CEST scans without offsets as unreadable, if it also has a complete one."""
    if not any(scan.role is Role.CEST and scan.has_offsets for scan in scans):
        return scans
    return [
        replace(scan, role=Role.UNREADABLE) if scan.role is Role.CEST and scan.study_id and scan.error else scan
        for scan in scans
    ]


def _find_cest_scans(path: Path, scans: list[Scan]) -> list[Scan]:
    if len(scans) == 1:
        return scans
    cest = [scan for scan in scans if scan.role is Role.CEST]
    if not cest:
        listing = ", ".join(
            f"{scan.name} ({scan.error.cause if scan.role is Role.UNREADABLE and scan.error else scan.role})"
            for scan in scans
        )
        remedy = "Give a study with one, or a series' offsets with --offsets or --offset-parameter"
        if any(scan.role is Role.UNREADABLE for scan in scans):
            remedy = f"Copy a damaged scan again. {remedy}"
        raise InputError(f"it contains no readable CEST scan, only {listing}", remedy, path)
    for first, second in itertools.combinations([scan for scan in cest if scan.has_offsets], 2):
        first_points, second_points = map(_collect_saturation_points, (first, second))
        if len(first_points & second_points) > _MAX_SHARED_POINT_FRACTION * min(len(first_points), len(second_points)):
            raise InputError(
                f"scans {first.name} and {second.name} repeat the same offsets at the same power",
                f"Choose among {format_scan_names(cest)} with --scans; repeats that you list together are averaged",
                path,
            )
    return cest


def _collect_saturation_points(scan: Scan) -> set[tuple[float, ...]]:
    """Return the (power, offset, saturation time) triples of a scan's saturated frames."""
    assert scan.saturation
    saturation = scan.saturation.take(~scan.saturation.is_reference)
    times_s = np.nan_to_num(saturation.get_frame_times_s()).round(2)
    return set(
        map(tuple, np.column_stack([saturation.power_labels, saturation.offsets_ppm.round(2), times_s]).tolist())
    )


def _check_compatibility(path: Path, cest: list[Scan]) -> None:
    for scan in cest[1:]:
        if difference := _find_difference(cest[0], scan):
            raise InputError(
                f"CEST scans {cest[0].name} and {scan.name} differ in their {difference}",
                f"Choose those that belong together from {format_scan_names(cest)} with --scans",
                path,
            )


def _find_difference(first: Scan, second: Scan) -> str | None:
    """Name the first property that prevents two scans from forming one spectrum."""
    assert first.saturation and second.saturation
    if not first.shares_grid(second):
        return "slices or voxels"
    if first.saturation.normalized != second.saturation.normalized:
        return "normalisation"
    return None
