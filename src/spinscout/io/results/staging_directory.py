"""A run's temporary directory on the file system of its output, which also serves as the lock on that output.

Each run locks a file in its staging directory, and then inspects the other staging directories of the same output. A
locked one belongs to an active run, and an unlocked one to a killed run. So no stale lock ever has to be broken.
"""

import hashlib
import os
import random
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from spinscout.errors import InputError, OutputError

_LOCK_FILE = "lock"
_FILES_DIRECTORY = "files"
_MAX_ATTEMPTS = 4  # two runs that start together detect each other, and both back off
_MAX_BACKOFF_S = 0.1
_DIGEST_LENGTH = 12
_RANDOM_SUFFIX_BYTES = 4

_observers: list[Callable[[Path], None]] = []


@contextmanager
def observe_staging_directories(observer: Callable[[Path], None]) -> Iterator[None]:
    """Call `observer` with the path of each staging directory of this process, before the directory is created.

    A supervising process can then remove the directories if this process is killed.
    """
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


@contextmanager
def convert_write_errors(output: Path) -> Iterator[None]:
    """Report an OSError, such as a full disk, as an OutputError that names `output`."""
    try:
        yield
    except OSError as error:
        cause = f"the output cannot be written ({error.strerror or error})"
        raise OutputError(cause, "Free disk space, or choose another path with -o", output) from error


@contextmanager
def create_staging_directory(output: Path) -> Iterator[Path]:
    """Lock `output`, and yield an empty temporary directory on its file system. Missing parents are not created.

    Raises:
        InputError: Another run has locked `output`, or writing fails.
    """
    with convert_write_errors(output):
        # A link to a file is replaced, not followed, so its staging directory must be on the link's file system.
        target = output.parent.resolve() / output.name if output.is_file() else output.resolve()
        for _ in range(_MAX_ATTEMPTS):
            with ExitStack() as cleanup:
                directory = _create_unique_directory(target)
                cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
                with suppress(FileNotFoundError):  # another run removed it as stale before it was locked
                    cleanup.enter_context(FileLock(directory / _LOCK_FILE))
                if (directory / _LOCK_FILE).exists() and _remove_stale_directories(target, directory):
                    (directory / _FILES_DIRECTORY).mkdir()
                    yield directory / _FILES_DIRECTORY
                    return
            time.sleep(random.SystemRandom().uniform(0, _MAX_BACKOFF_S))
    raise InputError("another run is writing it", "Wait for that run to end, or choose another path with -o", output)


def _get_name_prefixes(target: Path) -> dict[Path, str]:
    """Map each directory that can contain staging directories of `target`, nearest first, to their name prefix."""
    prefixes = {}
    for parent in (target, *target.parents):
        if parent.is_dir():
            digest = hashlib.sha256(os.fsencode(target.relative_to(parent))).hexdigest()
            prefixes[parent] = f".spinscout-{digest[:_DIGEST_LENGTH]}-"
    return prefixes


def _create_unique_directory(target: Path) -> Path:
    parent, prefix = next(iter(_get_name_prefixes(target).items()))
    directory = parent / (prefix + secrets.token_hex(_RANDOM_SUFFIX_BYTES))
    for observer in _observers:
        observer(directory)
    # With the default mode: on Windows, 0o700 sets a private access list, which files keep when they are renamed.
    directory.mkdir()
    return directory


def _remove_stale_directories(target: Path, current_directory: Path) -> bool:
    """Remove the staging directories of killed runs, and return False if another run is active."""
    directories = [path for parent, prefix in _get_name_prefixes(target).items() for path in parent.glob(f"{prefix}*")]
    for directory in directories:
        if directory == current_directory:
            continue
        try:
            with suppress(FileNotFoundError), FileLock(directory / _LOCK_FILE, timeout=0):
                pass
        except Timeout:
            return False
        shutil.rmtree(directory, ignore_errors=True)
    return True
