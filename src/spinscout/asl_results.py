"""The files and columns of an ASL result, and the user's verdicts. Standard library only, so Slicer can import it."""

import csv
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from spinscout.errors import InputError, convert_read_errors

JOB = "asl"
TABLE_FILE = "qc.tsv"
VERDICTS_FILE = "verdicts.json"  # user data: no run lists it, or changes a verdict
REFERENCE_FILE = "reference.safetensors"  # the cohort's reference, which is also a valid --model
SCANS_DIRECTORY = "scans"  # contains one directory per scan, named in DIRECTORY_COLUMN

# The columns of TABLE_FILE. The metrics and the partial scores are between REASONS and VERDICT.
SCAN = "scan"  # the path relative to the input root
STATUS = "status"
SCORE = "score"
OUTLIER = "outlier"
REASONS = "reasons"
VERDICT = "verdict"
JUDGED_BY = "judged_by"
PROTOCOL = "protocol"
DIRECTORY_COLUMN = "folder"
DIGEST = "digest"  # of the image file; identifies the scan under any path
NOTES = "notes"
ERROR = "error"
METRIC_SCORE = "metric_score"
NETWORK_SCORE = "network_score"
TEXTURE_SCORE = "texture_score"
LEADING_COLUMNS = (SCAN, STATUS, SCORE, OUTLIER, REASONS)
TRAILING_COLUMNS = (VERDICT, JUDGED_BY, PROTOCOL, DIRECTORY_COLUMN, NOTES, ERROR, DIGEST)

# The values of STATUS, OUTLIER and VERDICT.
OK = "ok"
FAILED = "failed"
UNINTERPRETED = "uninterpreted"  # readable, but its description is incomplete or contradicts the images
TRUE = "true"
FALSE = "false"
MISSING = "n/a"
ACCEPT = "accept"
REJECT = "reject"
THRESHOLD = 1.0  # a scan whose score is above this is flagged

# The values in REASONS.
POOR_LABELLING = "poor labelling"
DELAYED_ARRIVAL = "delayed arrival"
MOTION = "motion"
LOW_CONTRAST = "low contrast"
LOW_SIGNAL = "low signal"
COVERAGE = "coverage"
NOT_A_BRAIN = "not a brain"
IMPLAUSIBLE_SCALE = "implausible scale"
CLIPPING = "clipping"
UNUSUAL_APPEARANCE = "unusual appearance"
REASON_SEPARATOR = "; "

# A scan's images, in the directory that DIRECTORY_COLUMN names. Every `ok` human scan has both MNI maps.
DIFFERENCE = "difference"  # on the scan's grid: mean control - label
CBF = "cbf"  # on the scan's grid, in ml/100 g/min; only where the parameters allow
RELATIVE = "relative"  # instead of CBF: the same map with a grey-matter mean of 1
ATT = "att"  # on the scan's grid, in seconds; only with several PLDs
PERFUSION_MNI = "perfusion_mni"  # in MNI152 space, with a grey-matter mean of 1
DEVIATION = "deviation_mni"  # on the same grid: signed, in standard deviations of normal scans
DEVIATION_DISPLAY_RANGE = (2.5, 6.0)  # the magnitudes at which its colour scale starts and ends
PERFUSION_DISPLAY_RANGE = (0.0, 2.0)
TEXTURE = "texture"  # block statistics in MNI152 space; only after a successful alignment
MOTION_TABLE = "motion.tsv"
SCAN_REPORT = "report.html"

_VERDICT_KEY_PATTERN = re.compile(r"(.*)#([0-9a-f]{32})", re.DOTALL)


def read_table(directory: str | Path) -> list[dict[str, str]]:
    """Read the rows of a finished result as text, with the current verdicts."""
    directory = Path(directory)
    if not (directory / TABLE_FILE).is_file():
        raise InputError(
            f"the directory contains no {TABLE_FILE}", "Give a directory that `spinscout asl` wrote", directory
        )
    verdicts = read_verdicts(directory)
    return [row | {VERDICT: verdicts.get(row[SCAN], "")} for row in _read_rows(directory)]


def find_row[Row: Mapping[str, Any]](rows: Sequence[Row], scan: str | Path) -> Row | None:
    """Return the row whose SCAN is `scan`, or that of the image file at the path `scan`; None if there is none."""
    path = Path(scan).absolute()
    if exact_rows := [row for row in rows if row[SCAN] in (str(scan), Path(scan).as_posix(), str(path))]:
        return exact_rows[0]
    candidates = [row for row in rows if path.as_posix().endswith("/" + row[SCAN].removeprefix("./"))]
    if path.is_file():
        with convert_read_errors(path, "a file"), path.open("rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()
        candidates = [row for row in (*candidates, *rows) if row.get(DIGEST) and checksum.startswith(row[DIGEST])]
        return candidates[0] if candidates else None
    return max(candidates, key=lambda row: len(row[SCAN]), default=None)


def read_verdicts(directory: str | Path) -> dict[str, str]:
    """Read the verdicts, ACCEPT or REJECT, keyed by the value of the column SCAN, or else by their stored key."""
    stored = read_stored_verdicts(Path(directory))
    keys = match_verdict_keys(stored, _read_rows(Path(directory))) if stored else {}
    matched_keys = set(keys.values())
    unmatched = {key: verdict for key, verdict in stored.items() if key not in matched_keys}
    return unmatched | {scan: stored[key] for scan, key in keys.items()}


def write_verdict(directory: str | Path, scan: str | Path, verdict: str | None) -> None:
    """Save a scan's verdict, or delete it if `verdict` is None or empty. The next run adds it to the table.

    Args:
        directory: The result.
        scan: A value of the column SCAN, or the path of the scan's image.
        verdict: ACCEPT or REJECT.
    """
    if verdict and verdict not in (ACCEPT, REJECT):
        raise InputError(f"'{verdict}' is not a verdict", f"Give {ACCEPT} or {REJECT}", scan)
    directory = Path(directory)
    stored = read_stored_verdicts(directory)
    rows = _read_rows(directory)
    row = find_row(rows, scan) or {SCAN: str(scan)}
    key = format_verdict_key(row[SCAN], row.get(DIGEST, ""))
    stored.pop(key, None)
    while previous_key := match_verdict_keys(stored, rows).get(row[SCAN]):
        del stored[previous_key]
    write_stored_verdicts(directory, stored | ({key: verdict} if verdict else {}))


def format_verdict_key(scan: str, digest: str) -> str:
    """Return the key in VERDICTS_FILE. With its digest, a verdict follows the image and applies to no other."""
    return f"{scan}#{digest}" if digest not in ("", MISSING) else scan


def match_verdict_keys(stored: Mapping[str, str], rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Return the key in `stored` for each row that has one, by the row's SCAN."""
    own_keys = {row[SCAN]: format_verdict_key(row[SCAN], row.get(DIGEST, "")) for row in rows}
    moved_keys = sorted(stored.keys() - own_keys.values())
    by_digest = {match[2]: key for key in moved_keys if (match := _VERDICT_KEY_PATTERN.fullmatch(key))}
    keys: dict[str, str] = {}
    for row in rows:
        for key in (own_keys[row[SCAN]], row[SCAN], by_digest.get(row.get(DIGEST, ""), "")):
            if key in stored:
                keys.setdefault(row[SCAN], key)
    return keys


def read_stored_verdicts(directory: Path) -> dict[str, str]:
    """Read VERDICTS_FILE with its keys as they are stored."""
    path = directory / VERDICTS_FILE
    if not path.exists():
        return {}
    with convert_read_errors(path, "a list of verdicts"):
        verdicts = {scan: str(verdict).strip().lower() for scan, verdict in json.loads(path.read_bytes()).items()}
    for verdict in set(verdicts.values()) - {ACCEPT, REJECT}:
        raise InputError(f"'{verdict}' is not a verdict", f"Write {ACCEPT} or {REJECT}", path)
    return verdicts


def write_stored_verdicts(directory: Path, verdicts: Mapping[str, str]) -> None:
    """Replace VERDICTS_FILE atomically."""
    temporary_path = directory / f".{VERDICTS_FILE}.new"
    try:
        temporary_path.write_text(json.dumps(verdicts, indent=1, sort_keys=True), encoding="utf-8")
        temporary_path.replace(directory / VERDICTS_FILE)
    except OSError as error:
        cause = f"the file cannot be written ({error.strerror or error})"
        raise InputError(cause, "Free some space, or make the directory writable", directory / VERDICTS_FILE) from error


def _read_rows(directory: Path) -> list[dict[str, str]]:
    path = directory / TABLE_FILE
    if not path.is_file():
        return []
    with convert_read_errors(path, "a table"), path.open(encoding="utf-8-sig", newline="") as file:
        return [row for row in csv.DictReader(file, delimiter="\t") if row[SCAN]]
