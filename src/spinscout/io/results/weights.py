"""Safetensors files with a JSON description and a checksum in their metadata. Reading one executes no code."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from spinscout import __version__
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.limits import MAX_WEIGHTS_BYTES

Arrays = dict[str, np.ndarray]

# The kinds of file. Each value is the stored metadata key of the description.
CEST_MODEL = "spinscout"
ASL_REFERENCE = "spinscout-asl"

NEWER_FORMAT_ERROR = ("a newer SpinScout wrote it", "Update SpinScout")  # cause and remedy

_DISPLAY_NAMES = {CEST_MODEL: "a SpinScout model", ASL_REFERENCE: "a SpinScout ASL reference"}
_COMMANDS = {CEST_MODEL: "spinscout train", ASL_REFERENCE: "spinscout asl-train"}
_SIGNATURE_BYTES = 64  # includes the metadata key, which safetensors writes first


def check_replaceable(path: Path, kind: str = CEST_MODEL) -> None:
    """Raise InputError if `path` is a non-empty file that is not of this `kind`."""
    if not path.is_file() or not path.stat().st_size:
        return
    signature = f'{{"__metadata__":{{"{kind}"'.encode()
    with path.open("rb") as file:
        if signature not in file.read(_SIGNATURE_BYTES):
            raise InputError(f"it exists and is not {_DISPLAY_NAMES[kind]}", "Choose another name with -o", path)


def write_weights(path: Path, kind: str, version: int, arrays: Arrays, description: dict[str, Any]) -> None:
    """Write arrays with their description and checksum.

    Args:
        path: The output file.
        kind: `CEST_MODEL` or `ASL_REFERENCE`.
        version: The format version.
        arrays: The tensors, by stored name.
        description: JSON-serialisable metadata.
    """
    provenance = {"format_version": version, "spinscout_version": __version__, "sha256": _compute_checksum(arrays)}
    contiguous_arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    path.write_bytes(save(contiguous_arrays, {kind: json.dumps(description | provenance)}))


@contextmanager
def open_weights(path: Path, kind: str, version: int) -> Iterator[tuple[Arrays, dict[str, Any]]]:
    """Read and verify a file. An exception inside the `with` block becomes an InputError that names `path`.

    Args:
        path: The file.
        kind: `CEST_MODEL` or `ASL_REFERENCE`.
        version: The newest supported format version.

    Yields:
        The arrays and the description.
    """
    remedy = f"Give a file that `{_COMMANDS[kind]}` wrote"
    if path.is_dir():
        raise InputError("it is a directory", remedy, path)
    if path.is_file() and (size_bytes := path.stat().st_size) > MAX_WEIGHTS_BYTES:
        cause = f"its size, {size_bytes >> 20} MiB, exceeds the limit of {MAX_WEIGHTS_BYTES >> 20} MiB"
        raise InputError(cause, remedy, path)
    with convert_read_errors(path, _DISPLAY_NAMES[kind]), safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if kind not in metadata:
            raise InputError(f"it is not {_DISPLAY_NAMES[kind]}", remedy)
        description = json.loads(metadata[kind])
        if description["format_version"] > version:
            raise InputError(*NEWER_FORMAT_ERROR)
        arrays = {key: file.get_tensor(key) for key in file.offset_keys()}
        if _compute_checksum(arrays) != description["sha256"]:
            raise InputError("its weights are corrupted: the SHA-256 checksum does not match", "Copy it again")
        yield arrays, description


def _compute_checksum(arrays: Arrays) -> str:
    checksum = hashlib.sha256()
    for name in sorted(arrays):
        checksum.update(arrays[name].tobytes())
    return checksum.hexdigest()
