"""The solutes of an exchange fit, and their notation NAME:PPM:PROTONS[:T2_MS]."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from spinscout.errors import InputError

WATER_PROTONS_MM = 111_000.0  # 2 x 55.5 mol/l
MAX_SOLUTE_COUNT = 4  # the fit's cost grows with the square of the count, and no protocol separates more

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,31}")  # names result files; no underscore, which separates their parts
_RESERVED_NAMES = ("water", "mt", "fit")
_SHIFT_RANGE_PPM = (0.1, 1000.0)  # of the distance from water; includes paramagnetic agents
_PROTON_RANGE = (0.01, 1e6)
_T2_RANGE_MS = (0.1, 5000.0)
_OPTION = "--solute"
_REMEDY = "Give NAME:PPM:PROTONS or NAME:PPM:PROTONS:T2_MS, such as creatine:1.9:4"


@dataclass(frozen=True)
class Solute:
    """A pool of exchanging protons.

    Attributes:
        name: The prefix of its maps.
        shift_ppm: Its chemical shift from water.
        proton_count: Its exchanging protons per molecule.
        t2_s: Its T2 if known; otherwise T2 is fitted.
    """

    name: str
    shift_ppm: float
    proton_count: float
    t2_s: float | None = None


def parse_solutes(texts: str | Sequence[str]) -> tuple[Solute, ...]:
    """Parse one or several solutes.

    Raises:
        InputError: There is no solute or too many, a value is invalid, or a name or a shift is repeated.
    """
    solutes = tuple(map(_parse_solute, [texts] if isinstance(texts, str) else texts))
    if not 1 <= len(solutes) <= MAX_SOLUTE_COUNT:
        raise InputError(f"{len(solutes)} solutes are given, not 1 to {MAX_SOLUTE_COUNT}", _REMEDY, _OPTION)
    if len({solute.name.lower() for solute in solutes}) < len(solutes):
        raise InputError("two solutes have the same name", "Give each its own name", _OPTION)
    if len({solute.shift_ppm for solute in solutes}) < len(solutes):
        raise InputError("two solutes have the same shift", "Fit them as one solute", _OPTION)
    return solutes


def _parse_solute(text: str) -> Solute:
    source = f"{_OPTION} {text}"
    name, *parts = (part.strip() for part in str(text).split(":"))
    if len(parts) not in (2, 3):
        raise InputError(f"it has {len(parts) + 1} part(s)", _REMEDY, source)
    if not _NAME.fullmatch(name) or name.lower() in _RESERVED_NAMES:
        remedy = f"Use up to 32 letters, digits and hyphens, and none of {', '.join(_RESERVED_NAMES)}"
        raise InputError(f"'{name}' is not a valid name", remedy, source)
    try:
        shift_ppm, proton_count, *t2_ms = (
            float(part.replace("\N{MINUS SIGN}", "-").replace(",", ".")) for part in parts
        )
    except ValueError:
        raise InputError("a part after the name is not a number", _REMEDY, source) from None
    for label, value, (minimum, maximum) in zip(
        ("distance from water in ppm", "proton count", "T2 in ms"),
        (abs(shift_ppm), proton_count, *t2_ms),
        (_SHIFT_RANGE_PPM, _PROTON_RANGE, _T2_RANGE_MS),
        strict=False,
    ):
        if not minimum <= value <= maximum:
            raise InputError(f"its {label} is {value:g}, outside {minimum:g} to {maximum:g}", _REMEDY, source)
    return Solute(name, shift_ppm, proton_count, t2_ms[0] / 1000 if t2_ms else None)
