"""Validation of the additional files that a job writes for Slicer's output nodes."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from spinscout.errors import InputError
from spinscout.io.results.staging import check_output_files

_IMAGE_SUFFIXES = (".nrrd", ".nii.gz", ".nii")


def check_exports(exports: Mapping[str, Path], inputs: Iterable[Path]) -> None:
    """Raise an InputError if an export has the wrong file extension, or would replace one of `inputs`.

    Args:
        exports: The target paths by result name. A table's name has a file extension, which its target must share;
            an image's name has none.
        inputs: The paths that the job reads.
    """
    for name, target in exports.items():
        table_suffix = Path(name).suffix
        suffixes = (table_suffix,) if table_suffix else _IMAGE_SUFFIXES
        if not target.name.lower().endswith(suffixes):
            raise InputError(f"{name} cannot be written in this format", f"Use {' or '.join(suffixes)}", target)
    check_output_files(exports.values(), inputs)
