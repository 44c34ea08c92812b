"""The files of results without an output directory, kept until Slicer quits so that their lesion can be corrected."""

import shutil
import tempfile
from collections.abc import Collection
from functools import cache
from pathlib import Path

import slicer


@cache
def _get_root() -> Path:
    root = Path(tempfile.mkdtemp(prefix="spinscout-results-", dir=slicer.app.temporaryPath))
    slicer.app.connect("aboutToQuit()", lambda: shutil.rmtree(root, ignore_errors=True))
    return root


def keep_result(directory: Path, used_directories: Collection[Path]) -> Path:
    """Move `directory` out of its job's directory, and return its new path.

    Results that were kept before are deleted, unless they are in `used_directories`.
    """
    root = _get_root().resolve()
    root.mkdir(exist_ok=True)
    for parent in set(root.iterdir()) - {path.parent for path in used_directories}:
        shutil.rmtree(parent, ignore_errors=True)
    return directory.rename(Path(tempfile.mkdtemp(dir=root)) / directory.name)
