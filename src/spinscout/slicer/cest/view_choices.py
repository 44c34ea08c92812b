"""The grouping of a CEST result's images in the list of the second view."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from spinscout.core import results

_ANATOMY = "Anatomy"
_CONTRASTS = "CEST maps"
_DERIVED = "Lorentzian difference, MTRrex and AREX"
_FIELDS = "Fields and relaxation"
_SPECTRA = "Z-spectra, by offset"
_QUALITY = "Fit details"
_GROUP_ORDER = (_ANATOMY, _CONTRASTS, _DERIVED, _FIELDS, _SPECTRA, _QUALITY)
_GROUPS_BY_NAME = {
    **dict.fromkeys((results.T2W, results.ADC, results.DWI, results.S0), _ANATOMY),
    **dict.fromkeys(("b0", "b1", "t1map", "t2map"), _FIELDS),
    **dict.fromkeys(results.SERIES, _SPECTRA),
    results.ANOMALY: _QUALITY,
}
_DERIVED_PREFIXES = ("ld_", "mtrrex_", "arex_")


@dataclass(frozen=True)
class ViewChoice:
    """An image, or a map with one volume per saturation power.

    Attributes:
        group: The heading under which it is listed.
        name: The name of its result file.
        powers: The labels of its powers, such as "1 uT"; a single empty label if it is one volume.
    """

    group: str
    name: str
    powers: tuple[str, ...]

    def get_member_name(self, power: str) -> str:
        """Return the result member for `power`, or for the first power if the map lacks that one."""
        return f"{self.name} {power if power in self.powers else self.powers[0]}".rstrip()


def split_member_name(member_name: str) -> tuple[str, str]:
    """Return the image name and the power label, which may be empty, of a result member such as "amide 1 uT"."""
    name, _, power = member_name.partition(" ")
    return name, power


def _get_group(name: str, map_names: Collection[str]) -> str:
    if name in _GROUPS_BY_NAME:
        return _GROUPS_BY_NAME[name]
    if name not in map_names or name.startswith("fit_") or name.endswith("_se"):
        return _QUALITY
    return _DERIVED if name.startswith(_DERIVED_PREFIXES) else _CONTRASTS


def list_view_choices(member_names: Iterable[str], map_names: Collection[str]) -> list[ViewChoice]:
    """Return one choice per image of `member_names`, sorted by group. `map_names` are the summary's maps."""
    powers_by_name: dict[str, list[str]] = {}
    for name, power in map(split_member_name, member_names):
        powers_by_name.setdefault(name, []).append(power)
    choices = [ViewChoice(_get_group(name, map_names), name, tuple(powers)) for name, powers in powers_by_name.items()]
    return sorted(choices, key=lambda choice: _GROUP_ORDER.index(choice.group))
