"""Reader for the .bval file of a diffusion series."""

import re
from pathlib import Path

import numpy as np

from spinscout.core.image import FloatArray
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.text import check_thousands_separator, normalise_unicode, parse_number, read_text

_TOKEN_WITH_DECIMAL_COMMA = re.compile(r'[^\s;"\x1a]+')
_TOKEN_BETWEEN_COMMAS = re.compile(r'[^\s;,"\x1a]+')
_MIN_DIFFUSION_WEIGHTING = 20  # s/mm2; a smaller maximum suggests that 1.000 means 1000


def read_b_values(path: Path, frame_count: int) -> FloatArray:
    """Read (frame,) b-values in s/mm2. `frame_count` determines whether a comma is a delimiter or a decimal mark."""
    with convert_read_errors(path, "b-values"):
        text = normalise_unicode(read_text(path))
        for pattern in (_TOKEN_WITH_DECIMAL_COMMA, _TOKEN_BETWEEN_COMMAS):
            tokens = pattern.findall(text)
            b_values = np.array([parse_number(token) for token in tokens[: frame_count + 1]], float)
            if len(b_values) == frame_count and np.isfinite(b_values).all() and b_values.min() >= 0:
                check_thousands_separator(tokens, expect_thousands=b_values.max() < _MIN_DIFFUSION_WEIGHTING)
                return b_values
        raise InputError(f"it does not contain {frame_count} b-values", "Give one number in s/mm2 for each frame")
