"""A series of renames that takes effect completely or not at all."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from spinscout.errors import OutputError


def rename_all(renames: Sequence[tuple[Path, Path]], staging_root: Path) -> None:
    """Rename each source to its target. On any exception, Ctrl-C included, undo the renames.

    Args:
        renames: (source, target) pairs, in order.
        staging_root: The run's temporary directory. An error names the path of a pair that is outside it.

    Raises:
        OutputError: A file is locked, as on Windows while another program has it open.
    """
    started_count = 0
    try:
        for source, target in renames:
            target.parent.mkdir(parents=True, exist_ok=True)
            started_count += 1  # before the rename, because an interrupt can arrive right after it
            try:
                source.replace(target)
            except PermissionError as error:
                raise OutputError(
                    f"it cannot be replaced ({error.strerror or error}), so the previous result is unchanged",
                    "Close the program that has it open, or check its permissions, and run again",
                    target if source.is_relative_to(staging_root) else source,
                ) from error
    except BaseException:
        for source, target in reversed(renames[:started_count]):
            with suppress(OSError):
                if not source.exists():
                    target.replace(source)
        raise
