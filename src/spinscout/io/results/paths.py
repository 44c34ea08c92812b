"""Paths as results record them. Users share results, and a directory above the inputs may be named after a person."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class InputRoot:
    """The directory that recorded paths are relative to. A path outside it is recorded by its name alone.

    Attributes:
        directory: The absolute root; None if the inputs share no directory below the users' home directories.
        known_paths: The paths, as the user gave them, that `redact` looks for in messages.
    """

    directory: Path | None
    known_paths: tuple[Path, ...]

    @classmethod
    def from_inputs(cls, inputs: Iterable[Path], other_paths: Iterable[Path] = ()) -> Self:
        """Use the deepest directory that contains all `inputs`. Messages may also name `other_paths`."""
        inputs = tuple(inputs)
        parents = [_make_absolute(path).parent for path in inputs]
        candidates = (parents[0], *parents[0].parents) if parents else ()
        directory = next((path for path in candidates if all(parent.is_relative_to(path) for parent in parents)), None)
        if directory and (directory == directory.parent or directory in Path.home().parents):
            directory = None
        return cls(directory, (*inputs, *other_paths))

    def format_path(self, path: str | Path) -> str:
        """Return the text to record for `path`, with forward slashes."""
        absolute_path = _make_absolute(path)
        if self.directory and absolute_path.is_relative_to(self.directory):
            return absolute_path.relative_to(self.directory).as_posix()
        return absolute_path.name

    def format_keys[Value](self, values: Mapping[Path, Value]) -> dict[str, Value]:
        """Return `values` by recorded path. Files of the same name outside the root are numbered."""
        recorded: dict[str, Value] = {}
        for number, (path, value) in enumerate(values.items(), 1):
            key = self.format_path(path)
            recorded[f"{key} ({number})" if key in recorded else key] = value
        return recorded

    def redact(self, message: str) -> str:
        """Replace the directories of the known paths in a message, so that each reads as `format_path` gives it."""
        replacements = {}
        for path in self.known_paths:
            recorded_parent = self.format_path(path).removesuffix(_make_absolute(path).name)
            for spelling in (path, path.absolute(), _make_absolute(path)):
                if spelling.parent.name:
                    replacements[f"{spelling.parent}{os.sep}"] = recorded_parent
        if self.directory:
            replacements[f"{self.directory}{os.sep}"] = ""
        prefixes = sorted((prefix for prefix in replacements if prefix in message), key=len, reverse=True)
        if not prefixes:
            return message
        pattern = rf"(?<![\w./\\-])(?:{'|'.join(map(re.escape, prefixes))})"
        return re.sub(pattern, lambda match: replacements[match[0]], message)


def _make_absolute(path: str | Path) -> Path:
    """Remove `..` without resolving links, which may point anywhere."""
    return Path(os.path.normpath(Path(path).absolute()))
