"""Results of jobs over many exams or scans. The scene stores the table rows; the images stay on disk."""

import hashlib
import json
from pathlib import Path
from typing import Any, Self

import slicer

from spinscout.core import results
from spinscout.errors import InputError, convert_read_errors
from spinscout.slicer.scene import schema
from spinscout.slicer.scene.node_group import NodeGroup

Row = dict[str, Any]
_EXCLUDED_SUMMARY_KEYS = ("rows", "files", "sha256")


class BatchResult(NodeGroup):
    """A node group that stores the table of a result directory."""

    job: str  # the value of "job" in the summary, which is also the command name

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Load the result in `directory`, updating its existing group, whose rows may not match the files."""
        directory = directory.resolve()
        parameters = cls._read_parameters(directory)
        batch = next(
            (candidate for candidate in cls.find_all() if candidate.directory == directory), None
        ) or cls.create(directory.name, {})
        batch._store_parameters(parameters)
        batch.reload()
        return batch

    @classmethod
    def _read_parameters(cls, directory: Path) -> dict[str, str]:
        summary = results.read_summary(directory) if (directory / results.SUMMARY).is_file() else {}
        if summary.get("job") != cls.job:
            remedy = "Select a result directory, or rerun the job if it was interrupted"
            raise InputError(f"the directory contains no complete result of `spinscout {cls.job}`", remedy, directory)
        with convert_read_errors(directory, "a result"):
            return {
                schema.DIRECTORY: str(directory),
                schema.METADATA: json.dumps(
                    {name: value for name, value in summary.items() if name not in _EXCLUDED_SUMMARY_KEYS}
                ),
                schema.ROWS: json.dumps(cls._read_rows(directory, summary)),
                schema.REVISION: _compute_revision(directory),
            }

    @staticmethod
    def _read_rows(directory: Path, summary: dict[str, Any]) -> list[Row]:
        return list(summary["rows"])

    def _store_parameters(self, parameters: dict[str, str]) -> None:
        with slicer.util.NodeModify(self.node):
            for name, text in parameters.items():
                self.node.SetParameter(name, text)

    def reload(self) -> None:
        """Read the table again if the summary on disk has changed. A missing directory leaves it unchanged."""
        if self.is_on_disk and _compute_revision(self.directory) != self.revision:
            self._store_parameters(self._read_parameters(self.directory))

    @property
    def directory(self) -> Path:
        """The absolute path of the result directory."""
        return Path(self.node.GetParameter(schema.DIRECTORY))

    @property
    def revision(self) -> str:
        """The SHA-256 digest of the summary file from which the rows were read."""
        return str(self.node.GetParameter(schema.REVISION))

    @property
    def summary(self) -> dict[str, Any]:
        """The result summary, without its rows and file lists."""
        return self.metadata

    @property
    def rows(self) -> list[Row]:
        """The table rows, keyed by column name."""
        return list(json.loads(self.node.GetParameter(schema.ROWS) or "[]"))

    @property
    def is_on_disk(self) -> bool:
        """Whether the summary file still exists."""
        return (self.directory / results.SUMMARY).is_file()

    def get_path(self, name: str = "") -> Path:
        """Return the path of `name` in the result directory; raise InputError if the result is missing."""
        if not self.is_on_disk:
            raise InputError("the result directory was moved or deleted", "Open it at its current path", self.directory)
        return self.directory / name


def _compute_revision(directory: Path) -> str:
    with convert_read_errors(directory / results.SUMMARY, "a SpinScout summary"):
        return hashlib.sha256((directory / results.SUMMARY).read_bytes()).hexdigest()
