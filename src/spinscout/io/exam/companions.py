"""Which scans serve as an exam's S0, field maps, mask and anatomy. Only headers are read."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from spinscout.core.diagnostics import Diagnostic
from spinscout.errors import InputError
from spinscout.io.exam.formats import open_path
from spinscout.io.exam.roles import assign_roles
from spinscout.io.exam.selection import ScanSelection
from spinscout.io.images.matlab import open_matlab_image
from spinscout.io.scan import Role, Scan, format_scan_names
from spinscout.settings import ReadSettings, get_option_name

NO_SCAN = "none"
TISSUE_MASK = "tissue"
_B0_ROLES = (Role.B0MAP, Role.WASSR, Role.WASABI)  # in order of precedence
_INDEPENDENT_ROLES = (Role.LABELS, Role.T2W, Role.DWI, Role.T1, Role.T2)
_OPTIONAL_ROLES = (Role.DWI, Role.T1, Role.T2)  # the CEST maps do not depend on them, apart from AREX


def select_companions(selection: ScanSelection, choices: Mapping[Role, str | None]) -> ScanSelection:
    """Return the selection with the companions that the exam needs.

    Args:
        selection: The CEST scans and the candidates.
        choices: For each role to consider: a scan's name or path, "none", or None to find the scan automatically.
    """
    choices = {role: choices.get(role, NO_SCAN) for role in Role}
    if choices[Role.MASK] != TISSUE_MASK:
        selection = add_companion(selection, Role.MASK, choices[Role.MASK])
    saturations = [scan.saturation for scan in selection.cest if scan.saturation]
    has_reference_frames = all(saturation.is_unsaturated.any() for saturation in saturations)
    if not saturations[0].normalized and (choices[Role.M0] is not None or not has_reference_frames):
        selection = add_companion(selection, Role.M0, choices[Role.M0])
    for role in sorted(_B0_ROLES, key=lambda role: choices[role] is None):  # a scan that the user named comes first
        selection = add_companion(selection, role, choices[role])
        if role in selection.companions:
            break
    for role in (*_INDEPENDENT_ROLES, Role.B1MAP):
        selection = add_companion(selection, role, choices[role])
    if choices[Role.B1MAP] is None and not {Role.B1MAP, Role.WASABI} & selection.companions.keys():
        selection = add_companion(selection, Role.WASABI, choices[Role.WASABI])
    return selection


def add_companion(
    selection: ScanSelection, role: Role, choice: str | None, setting: str | None = None
) -> ScanSelection:
    """Return the selection with the scan that the user chose for a role, or else the one that has that role.

    Args:
        selection: The CEST scans and the candidates.
        role: The role to fill.
        choice: A scan's name or path, "none", or None to find the scan automatically.
        setting: The companion's key, if it is not the role's name.
    """
    setting = setting or role.value
    diagnostics: tuple[Diagnostic, ...] = ()
    if choice is None:
        scan, diagnostics = _find_scan(selection, role, get_option_name(setting))
    else:
        scan = None if choice.lower() == NO_SCAN else _open_chosen_scan(selection, role, choice)
    companions = {**selection.companions, setting: scan} if scan else selection.companions
    return replace(selection, companions=companions, diagnostics=selection.diagnostics + diagnostics)


def _open_chosen_scan(selection: ScanSelection, role: Role, choice: str) -> Scan:
    for scan in selection.candidates:
        if scan.name == choice:
            return scan
    path = Path(choice)
    if path.name == choice and not path.exists():
        names = format_scan_names(selection.candidates)
        remedy = f"Give a path, or one of {names}" if names else "Check the path"
        raise InputError(f"there is no such file, and no such scan in {selection.path}", remedy, choice)
    if image := open_matlab_image(path, role, selection.grid):
        return image
    scans = open_path(path, ReadSettings())
    matches = scans if len(scans) == 1 else [scan for scan in assign_roles(scans) if scan.role is role]
    if len(matches) != 1:
        raise InputError(f"it contains {len(matches)} scans that could be the {role}", "Give the path of one", choice)
    return matches[0]


def _find_scan(selection: ScanSelection, role: Role, option: str) -> tuple[Scan | None, tuple[Diagnostic, ...]]:
    matches = [scan for scan in selection.candidates if scan.role is role]
    if len(matches) < 2:
        return next(iter(matches), None), ()
    ambiguity = f"{format_scan_names(matches)} could each be the {role}"
    if role is Role.T2W:  # only a background for overlays, so the choice changes no number
        background = max(matches, key=lambda scan: _rank_background(scan, selection.grid))
        message = f"Scans {ambiguity}; {background.name} is shown. Choose another with {option}."
        return background, (Diagnostic("scan-chosen", "info", message),)
    if role in _OPTIONAL_ROLES:
        message = f"Scans {ambiguity}, so none is used. Choose one with {option}."
        return None, (Diagnostic("scan-ambiguous", "warning", message),)
    raise InputError(f"scans {ambiguity}", f"Choose one with {option}", selection.path)


def _rank_background(scan: Scan, grid: Scan) -> tuple[float, int]:
    """Prefer slices parallel to the CEST slices, and then more slices."""
    scan_normal, grid_normal = (affine[:3, 2] / np.linalg.norm(affine[:3, 2]) for affine in (scan.affine, grid.affine))
    return round(abs(float(scan_normal @ grid_normal)), 1), scan.shape[2]
