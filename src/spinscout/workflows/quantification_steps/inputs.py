"""Reading a job's exam, and the numbers in its settings."""

import re
from pathlib import Path

from spinscout.errors import InputError
from spinscout.io.exam.companions import select_companions
from spinscout.io.exam.formats import Paths, normalise_paths
from spinscout.io.exam.reader import get_companion_choices
from spinscout.io.exam.selection import ScanSelection, open_scan_selection
from spinscout.io.results.staging import check_output_directory
from spinscout.io.text import normalise_unicode
from spinscout.settings import FrameSettings


def select_exam_scans(inputs: Paths, output: Path, settings: FrameSettings) -> ScanSelection:
    """Select an exam's scans from their headers, and check that `output` can hold the result."""
    paths = normalise_paths(inputs)
    selection = open_scan_selection(paths, settings, settings.scans)
    selection = select_companions(selection, get_companion_choices(settings))
    check_output_directory(output, [*paths, *selection.files])
    return selection


def parse_numbers(text: str, option: str) -> list[float]:
    """Parse numbers with decimal points, separated by commas, semicolons or spaces."""
    try:
        return [float(token) for token in re.split(r"[\s,;|]+", normalise_unicode(text).strip(" ,;|"))]
    except ValueError:
        raise InputError(f"'{text}' is not a list of numbers", "Give numbers such as 4.2,5.5", option) from None
