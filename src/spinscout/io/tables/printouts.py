"""Removal of the syntax that MATLAB, Python and R print around a list of numbers."""

import re

from spinscout.errors import InputError

_COMMON_FACTOR = re.compile(r"\b(1\.0+e[+-]\d+)[ \t]*\*", re.IGNORECASE)
# A comment after a line of numbers. `#2`, `#N/A` and `50 %` are cells.
_TRAILING_COMMENT = re.compile(
    r"^((?:[\w ]+= *)?[-+\d.,;e\[ \t]*\d(?: ?ppm| ?hz)?[\],;]*)"
    r"(?:[ \t]+%(?= *[a-z])|(?:(?<=\d)|[ \t]+)#(?!\d|n/a))[^\t\n]*$",
    re.IGNORECASE | re.MULTILINE,
)
_CONTINUATION = re.compile(r" \.\.\. *\n")
_ARRAY_CALL = re.compile(r"\b(?:(?:np|numpy)\.)?array\((\[[^\]]*\])(?:,\s*dtype=[\w.]+)?\)")
# A bracketed vector with at least three numbers on its first line
_WRAPPED_VECTOR = re.compile(r"(?<!\[)\[ *(?:[\d.e+-]+[, ]+){2}[\d.e+-][\d\s.,e+-]*\]", re.IGNORECASE)
_COLUMN_VECTOR_ROW = re.compile(r"^ *\[+ *([\d.e+-]+) *\]+,? *$", re.MULTILINE)  # of a NumPy array of shape (n, 1)
# Brackets, MATLAB's column captions, R's indices, a Markdown code fence, and Excel's `sep=` line
_LINE_SYNTAX = re.compile(
    r"^\[\d+\] +(?=[\d+-])|^([\w ]+=\s*)?\[(?=[\s\d+.-]*(\d|$))|(?:(?<=[\d\s.,;])|^)\];?$"
    r"|^Columns? \d+( through \d+)?$|^```\w*$|^sep=.$"
)


def strip_printout_syntax(text: str) -> list[str]:
    """Return the lines of `text` without brackets, captions and trailing comments."""
    text = "\n".join(text.splitlines())
    if factor := _COMMON_FACTOR.search(text):
        raise InputError(
            f"MATLAB printed it with the common factor {factor[1]}, which rounds the offsets",
            "Save them with writematrix, or as a .mat file",
        )
    text = _CONTINUATION.sub(" ", _TRAILING_COMMENT.sub(r"\1", text))
    text = _WRAPPED_VECTOR.sub(lambda vector: vector[0].replace("\n", " "), _ARRAY_CALL.sub(r"\1", text))
    text = _COLUMN_VECTOR_ROW.sub(r"\1", text)
    return [_LINE_SYNTAX.sub("", line.strip(" \x1a")) for line in text.split("\n")]
