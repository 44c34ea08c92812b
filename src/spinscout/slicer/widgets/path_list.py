"""A list widget of paths, stored in a form."""

import html
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from spinscout.slicer.widgets.form import Form, Widget


def shorten_paths(paths: Sequence[str]) -> list[str]:
    """Return the shortest trailing path components that distinguish `paths`, without a NIfTI extension."""
    parts = [Path(path).parts for path in paths]
    for depth in range(1, max(map(len, parts), default=0) + 1):
        if len(set(short_paths := [Path(*components[-depth:]).as_posix() for components in parts])) == len(paths):
            return [name.removesuffix(".gz").removesuffix(".nii") for name in short_paths]
    return list(paths)


class PathList:
    """Unique paths, stored as JSON in the form parameter `name`."""

    def __init__(self, form: Form, name: str, widget: Widget) -> None:
        self._form = form
        self._name = name
        self._widget = widget
        self._displayed_paths: list[str] = []

    @property
    def paths(self) -> list[str]:
        """The stored paths, in insertion order."""
        return list(json.loads(self._form[self._name] or "[]"))

    def set(self, paths: Iterable[str | Path]) -> None:
        """Replace the stored paths, dropping duplicates."""
        self._form[self._name] = json.dumps(list(dict.fromkeys(map(str, paths))))

    def add(self, *paths: str) -> None:
        """Append `paths`, ignoring the empty path that a cancelled dialog returns."""
        self.set([*self.paths, *filter(None, paths)])

    def remove_selected(self) -> None:
        """Remove the path that is selected in the widget."""
        self.set(path for row, path in enumerate(self.paths) if row != self._widget.currentRow)

    def update_controls(self) -> None:
        """Copy the stored paths to the widget if they differ."""
        if self._displayed_paths != self.paths:
            self._displayed_paths = self.paths
            self._widget.clear()
            self._widget.addItems(shorten_paths(self._displayed_paths))
            for row, path in enumerate(self._displayed_paths):
                self._widget.item(row).setToolTip(f"<nobr>{html.escape(path)}</nobr>")
