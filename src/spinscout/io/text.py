"""Decoding of text files, and parsing of numbers in any locale's notation."""

import json
import re
import statistics
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from spinscout.errors import InputError
from spinscout.io.limits import check_text_size

FALLBACK_ENCODING = "cp1252"  # Excel's plain CSV on Western European Windows
MAX_QUOTED_LENGTH = 40  # characters of invalid input that an error message repeats

_MAX_LISTED_COUNT = 5  # keeps a message to about one line
_MAX_SMALL_INTEGER = 20  # next to integers up to this magnitude, 1.500 is read as a decimal fraction
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_DIGIT_SEPARATOR = re.compile("[.,]")
_GROUPED_THOUSANDS = re.compile(r"\D?[1-9]\d{0,2}[.,]\d{3}")
_MINUS_SIGNS = str.maketrans("\u2212\u2013\u2012", "---")


def read_text(path: Path) -> str:
    """Decode a file as Unicode, or else as `FALLBACK_ENCODING`. Statistical detection fails on files this short."""
    check_text_size(path.stat().st_size)
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        return content.decode(FALLBACK_ENCODING, errors="replace")


def normalise_unicode(text: str) -> str:
    """Replace typographic digits, spaces and minus signs with their ASCII equivalents."""
    return unicodedata.normalize("NFKC", text).translate(_MINUS_SIGNS)


def format_truncated_list(names: Sequence[str]) -> str:
    """Join the first few names for a message, followed by the number of omitted ones."""
    text = "; ".join(names[:_MAX_LISTED_COUNT])
    omitted_count = len(names) - _MAX_LISTED_COUNT
    return f"{text}; and {omitted_count} more" if omitted_count > 0 else text


def parse_number(text: str) -> float | None:
    """Parse a number with a decimal point or comma, or return None if `text` is not one."""
    text = normalise_unicode(text).strip()
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def check_thousands_separator(numbers: Sequence[str], *, expect_thousands: bool) -> None:
    """Reject a list in which 1.500 or 1,500 could mean either 1.5 or 1500.

    Args:
        numbers: The numbers as written.
        expect_thousands: Whether the unit makes values above 1000 plausible, whatever the other numbers are.
    """
    separated = [text for text in numbers if _DIGIT_SEPARATOR.search(text)]
    if not separated or not all(map(_GROUPED_THOUSANDS.fullmatch, separated)):
        return
    magnitudes = [abs(float(text)) for text in numbers if not _DIGIT_SEPARATOR.search(text)]
    if expect_thousands or statistics.median(magnitudes or [0]) > _MAX_SMALL_INTEGER:
        cause = f"the separator in {separated[0]} could mark decimals or thousands"
        raise InputError(cause, "Write the numbers without a thousands separator")
