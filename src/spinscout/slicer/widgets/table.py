"""A sortable table whose rows are identified by their source index, independent of the sort order."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import qt

from spinscout.errors import InputError
from spinscout.slicer.nodes import Node
from spinscout.slicer.scene.batch import BatchResult
from spinscout.slicer.widgets.form import Widget
from spinscout.slicer.widgets.panel import ERROR_COLOUR, Panel

Cell = str | float | None
_MAX_COLUMN_WIDTH = 240  # pixels; the label under a table shows the full text of the selected row
_ROW_PADDING = 6  # pixels


class ErrorText(str):
    """Cell text that is drawn in ERROR_COLOUR."""


class Table:
    """Wraps a QTableWidget, and calls `on_activate` with the source index of the row that the user selects."""

    def __init__(self, panel: Panel, widget: Widget, on_activate: Callable[[int], None]) -> None:
        self._widget = widget
        self._form = panel.form
        self._panel = panel
        self._on_activate = on_activate
        self._displayed_revision: tuple[Node, str] = None, ""
        self._selection_changed = False
        widget.verticalHeader().setVisible(False)
        widget.verticalHeader().setDefaultSectionSize(widget.fontMetrics().height() + _ROW_PADDING)
        widget.horizontalHeader().setMaximumSectionSize(_MAX_COLUMN_WIDTH)
        widget.horizontalHeader().setStretchLastSection(True)
        widget.connect(
            "itemSelectionChanged()",
            panel.form.create_edit_slot(panel.create_guarded_slot(self._handle_selection_change)),
        )
        widget.connect(
            "cellClicked(int,int)", panel.form.create_edit_slot(panel.create_guarded_slot(self._handle_click))
        )

    def _handle_selection_change(self) -> None:
        self._selection_changed = True
        self._activate_selected_row()

    def _handle_click(self) -> None:
        """Activate an already selected row again, unless this click changed the selection."""
        selection_changed = self._selection_changed
        self._selection_changed = False
        if not selection_changed:
            self._activate_selected_row()

    def _activate_selected_row(self) -> None:
        if (index := self.selected_index) is not None:
            self._on_activate(index)

    def track_batch(self, batch: BatchResult | None) -> bool:
        """Refresh the panel when `batch` changes, and return whether the table must be refilled."""
        self._panel.observe_event("batch", batch and batch.node, "ModifiedEvent")
        if batch and batch.node is not self._displayed_revision[0]:
            self._displayed_revision = batch.node, ""
            with suppress(InputError):  # a saved scene may be older than the result directory
                batch.reload()
        previous_revision = self._displayed_revision
        self._displayed_revision = (batch.node, batch.revision) if batch else (None, "")
        return previous_revision != self._displayed_revision

    def fill_rows(self, titles: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
        """Replace the column titles and the rows. The first column must not contain None."""
        table = self._widget
        with self._form.suppress_edits():
            table.setSortingEnabled(False)  # or rows would move while they are filled
            table.setRowCount(0)
            table.setColumnCount(len(titles))
            table.setHorizontalHeaderLabels(list(titles))
            table.setRowCount(len(rows))
            for index, row in enumerate(rows):
                for column, cell in enumerate(row):
                    if cell is not None:  # Qt puts a cell without an item last, in both orders
                        table.setItem(index, column, _create_item(cell))
                table.item(index, 0).setData(qt.Qt.UserRole, index)
            table.horizontalHeader().setSortIndicator(-1, qt.Qt.AscendingOrder)
            table.setSortingEnabled(True)
            table.resizeColumnsToContents()

    def _get_source_index(self, view_row: int) -> int:
        return int(self._widget.item(view_row, 0).data(qt.Qt.UserRole))

    def _get_view_row(self, index: int) -> int:
        return next(view_row for view_row in range(self._widget.rowCount) if self._get_source_index(view_row) == index)

    @property
    def selected_index(self) -> int | None:
        """The source index of the selected row, or None."""
        selected = self._widget.selectedItems()
        return self._get_source_index(selected[0].row()) if selected else None

    def select_row(self, index: int | None) -> None:
        """Select the row with source `index` without activating it; None clears the selection."""
        with self._form.suppress_edits():
            if index is None:
                self._widget.clearSelection()
            elif index != self.selected_index:
                self._widget.selectRow(self._get_view_row(index))

    def set_text(self, index: int, column: int, text: str) -> None:
        """Set the text of a cell, addressed by source `index` and `column`."""
        with self._form.suppress_edits():
            self._widget.item(self._get_view_row(index), column).setText(text)


def _create_item(cell: str | float) -> Widget:
    item = qt.QTableWidgetItem()
    # Qt sorts by the type that it is given, and would compare a float with an int as an int.
    item.setData(qt.Qt.DisplayRole, str(cell) if isinstance(cell, str) else float(f"{cell:.4g}"))
    if isinstance(cell, ErrorText):
        item.setForeground(qt.QBrush(qt.QColor(ERROR_COLOUR)))
    return item
