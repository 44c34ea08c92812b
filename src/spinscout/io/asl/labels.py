"""Reading a table that labels ASL scans as normal or as outliers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from spinscout.asl_results import DIGEST, OUTLIER, SCAN, TABLE_FILE, VERDICT, read_verdicts
from spinscout.core.diagnostics import Diagnostic
from spinscout.errors import InputError
from spinscout.io.asl.bids import get_stem
from spinscout.io.tables.sheets import read_sheet
from spinscout.io.text import format_truncated_list, normalise_unicode

_OUTLIER_VALUES = ("true", "yes", "y", "1", "1.0", "outlier", "reject")
_NORMAL_VALUES = ("false", "no", "n", "0", "0.0", "normal", "accept")
_MISSING_VALUES = ("", "n/a", "na", "nan", "-")


def read_labels(
    path: Path, scans: Sequence[Path], *, digests: Mapping[str, Path] | None = None
) -> tuple[dict[Path, bool], list[Diagnostic]]:
    """Read whether each labelled scan is an outlier. In a qc.tsv, a verdict overrides the flag.

    Args:
        path: The table.
        scans: The paths of the scans' images.
        digests: Those paths by digest, which identify the rows of a qc.tsv even after a renaming.

    Raises:
        InputError: If a label is invalid, ambiguous or contradictory, or if no label matches a scan.
    """
    sheet = read_sheet(path, (SCAN, OUTLIER), (VERDICT, DIGEST))
    scans_by_alias = defaultdict(list)
    for scan in scans:
        for alias in _list_aliases(scan):
            scans_by_alias[alias].append(scan)
    latest_verdicts = read_verdicts(path.parent) if path.name == TABLE_FILE else {}  # may be newer than the table
    labels: dict[Path, bool] = {}
    unmatched_names = []
    for row in sheet.rows:
        value = latest_verdicts.get(row.cells[SCAN], normalise_unicode(row.cells[VERDICT]).casefold())
        if value in _MISSING_VALUES:
            value = normalise_unicode(row.cells[OUTLIER]).casefold()
        if value in _MISSING_VALUES:
            continue
        if value not in (*_OUTLIER_VALUES, *_NORMAL_VALUES):
            raise InputError(f"line {row.line} has '{value}' as its outlier label", "Write true or false", path)
        is_outlier = value in _OUTLIER_VALUES
        name = row.cells[SCAN].replace("\\", "/")
        relative_path = path.parent / name
        matches = scans_by_alias[relative_path.resolve().as_posix().casefold()] if relative_path.exists() else []
        matches = matches or scans_by_alias[name.casefold().removeprefix("./")]
        if len(matches) != 1 and digests and row.cells[DIGEST] in digests:
            matches = [digests[row.cells[DIGEST]]]
        if len(matches) > 1:
            raise InputError(f"'{name}' in line {row.line} matches {len(matches)} scans", "Give a longer path", path)
        if not matches:
            unmatched_names.append(name)
        elif labels.setdefault(matches[0], is_outlier) != is_outlier:
            raise InputError(f"line {row.line} contradicts an earlier label of '{name}'", "Remove one of them", path)
    if not labels:
        raise InputError("no label matches a scan", f"Give each scan's path or file name in the column {SCAN}", path)

    diagnostics = list(sheet.diagnostics)
    if unmatched_names:
        names = format_truncated_list([f"'{name}'" for name in unmatched_names])
        message = f"Labels that match no scan: {len(unmatched_names)} ({names})."
        diagnostics.append(Diagnostic("labels-unmatched", "warning", message))
    if unlabelled_count := len(scans) - len(labels):
        message = f"Unlabelled scans, which count as normal unless they are outliers in the cohort: {unlabelled_count}."
        diagnostics.append(Diagnostic("scans-unlabelled", "info", message))
    return labels, diagnostics


def _list_aliases(scan: Path) -> set[str]:
    """Return the case-folded resolved path, BIDS subject, and path suffixes with and without the extension."""
    suffixes = ["/".join(scan.parts[start:]).replace("//", "/") for start in range(len(scan.parts))]
    extension = scan.name.removeprefix(get_stem(scan))
    stems = [suffix.removesuffix(extension) for suffix in suffixes]
    return {alias.casefold() for alias in (*suffixes, *stems, scan.name.split("_")[0], scan.resolve().as_posix())}
