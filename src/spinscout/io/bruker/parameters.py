"""ParaVision's JCAMP-DX parameter files, parsed by brukerapi."""

import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from brukerapi import jcampdx

from spinscout.core.image import FloatArray
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.limits import MAX_PARAMETER_VALUE_COUNT, check_text_size

jcampdx.ENCODING = "latin-1"  # brukerapi rejects valid scans with non-ASCII text; every byte is valid Latin-1

DatasetPath = Path | zipfile.Path

_FORMAT_NAME = "a ParaVision parameter file"
_REPEAT_COUNT = re.compile(rb"@(\d{1,30})\d*\*\(")
_NESTED_REPEAT = re.compile(rb"@\d+\*\([^)@]*@\d+\*")


def get_file_size(path: DatasetPath) -> int:
    """Return the uncompressed size in bytes of a file or an archive member."""
    return path.stat().st_size if isinstance(path, Path) else path.root.getinfo(path.at).file_size


def check_parameter_file(path: DatasetPath) -> None:
    """Reject a file that is truncated, or whose run-length encoding, `@N*(value)`, expands beyond the limit."""
    with convert_read_errors(path, _FORMAT_NAME):
        check_text_size(get_file_size(path))
        content = path.read_bytes()
        if b"##END=" not in content:  # brukerapi would parse a truncated -1800 as -18
            raise InputError("it is truncated: the final line, ##END=, is missing", "Copy the scan again")
        value_count = sum(map(int, _REPEAT_COUNT.findall(content)))
        if value_count > MAX_PARAMETER_VALUE_COUNT or _NESTED_REPEAT.search(content):
            cause = f"its arrays expand beyond the limit of {MAX_PARAMETER_VALUE_COUNT:,} values"
            raise InputError(cause, "Copy the scan again")


class Parameters:
    """Parameter lookup across files. The first file that defines a name takes precedence."""

    def __init__(self, *paths: DatasetPath) -> None:
        self._files = []
        for path in paths:
            check_parameter_file(path)
            with convert_read_errors(path, _FORMAT_NAME):
                self._files.append(jcampdx.JCAMPDX(path))

    def get_text(self, name: str) -> str:
        """Return a parameter's first element without its angle brackets, or "" if it is undefined."""
        return next(iter(self.get_texts(name)), "")

    def get_texts(self, name: str) -> list[str]:
        """Return a parameter's flattened elements without their angle brackets."""
        value = self._get_value(name)
        return [
            str(element).strip("<>") for element in np.ravel(np.array([] if value is None else value, dtype=object))
        ]

    def get_numbers(self, name: str) -> FloatArray:
        """Return a flattened array, or the leading numeric fields of a structure; empty if there are none."""
        numbers = []
        for element in np.ravel(np.array(self._get_value(name), dtype=object)):
            if not isinstance(element, int | float | np.number):
                break
            numbers.append(element)
        return np.array(numbers, float)

    def get_number(self, *names: str) -> float | None:
        """Return the first element of the first numeric parameter in `names`."""
        return next((float(values[0]) for values in map(self.get_numbers, names) if len(values)), None)

    def _get_value(self, name: str) -> Any:
        return next((file[name].value for file in self._files if name in file), None)
