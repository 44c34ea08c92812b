"""The numeric arrays of a MATLAB file of version 5 or 7.3, including the fields of structures."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from spinscout.io.limits import check_value_count

Variables = dict[str, np.ndarray]


def read_numeric_variables(path: Path) -> Variables:
    """Read every numeric array, by its dotted name."""
    # pymatreader's order is not deterministic. Of two identical arrays, the one with the shorter name is used.
    entries = _flatten_structures(_read_variables(path))
    return dict(sorted(entries, key=lambda entry: (len(entry[0]), entry[0])))


def _read_variables(path: Path) -> dict[str, Any]:
    import scipy.io

    major_version, _ = scipy.io.matlab.matfile_version(path, appendmat=False)
    if major_version < 2:  # 2 is the HDF5-based version 7.3
        for _, shape, _ in scipy.io.whosmat(path, appendmat=False):
            check_value_count(shape)
        return dict(scipy.io.loadmat(path, appendmat=False, simplify_cells=True))
    import h5py
    import pymatreader

    with h5py.File(path) as file:
        file.visititems(lambda _, item: check_value_count(getattr(item, "shape", None) or ()))
    with warnings.catch_warnings(action="ignore"):  # the warnings concern strings and objects, which are not used
        return dict(pymatreader.read_mat(path))


def _flatten_structures(variables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Yield every numeric array with its dotted name."""
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _flatten_structures(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biufc" and not name.startswith("__"):
            yield prefix + name, value
