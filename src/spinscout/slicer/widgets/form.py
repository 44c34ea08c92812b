"""Two-way binding between widgets and a module's parameter node, which is saved with the scene."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer

from spinscout.errors import InputError
from spinscout.settings import (
    Settings,
    format_setting,
    get_choices,
    get_help_text,
    get_label,
    get_option_name,
    is_file_setting,
)
from spinscout.slicer.nodes import Node, Segment

Widget = Any
_OBSERVER_PRIORITY = 100.0  # beyond the priorities of the selectors' scene models, which are at most 10


def normalise_path_text(text: str) -> str:
    """Strip the quotes that Windows adds to a copied path, and expand a leading `~/`."""
    if len(text) > 2 and text[0] == text[-1] == '"':
        text = text[1:-1]
    return f"{Path.home()}{text[1:]}" if text[:2] in ("~/", "~\\") else text


def _has_segment(segmentation: Node, segment_id: str) -> bool:
    return segmentation.GetSegmentation().GetSegment(segment_id) is not None


def connect_path_edit(widget: Widget, slot: Callable[..., None]) -> None:
    """Call `slot` when the text of a ctkPathLineEdit changes. Its `currentPathChanged` omits empty text."""
    widget.showHistoryButton = False  # replaces the line edit, so it must precede the connection
    widget.layout().itemAt(0).widget().connect("textChanged(QString)", slot)


class Form:
    """Binds widgets to a parameter node. `form[name]` is a parameter's text, or its default if it is unset."""

    def __init__(self, get_parameter_node: Callable[[], Node]) -> None:
        self._get_parameter_node = get_parameter_node
        self._defaults: dict[str, str] = {}
        self._widget_updaters: list[Callable[[], None]] = []
        self._selector_updaters: list[Callable[[], None]] = []
        self._is_updating = False
        self._removal_depth = 0
        self.segment_names: list[str] = []
        scene = slicer.mrmlScene
        self._scene_observers = [
            scene.AddObserver(scene.NodeAboutToBeRemovedEvent, self._begin_node_removal, _OBSERVER_PRIORITY),
            scene.AddObserver(scene.NodeRemovedEvent, self._end_node_removal, -_OBSERVER_PRIORITY),
        ]

    def cleanup(self) -> None:
        """Remove the scene observers."""
        while self._scene_observers:
            slicer.mrmlScene.RemoveObserver(self._scene_observers.pop())

    def _begin_node_removal(self, *_: object) -> None:
        """Suppress edits: a selector whose node is deleted selects another, and signals that as a user's choice."""
        self._removal_depth += 1

    def _end_node_removal(self, *_: object) -> None:
        self._removal_depth = max(self._removal_depth - 1, 0)
        if not self._removal_depth and not slicer.mrmlScene.IsBatchProcessing():
            self._run_updaters(self._selector_updaters)

    def __getitem__(self, name: str) -> str:
        node = self._get_parameter_node()
        return str(node.GetParameter(name)) if node.HasParameter(name) else self._defaults.get(name, "")

    def __setitem__(self, name: str, text: str) -> None:
        self._get_parameter_node().SetParameter(name, text)

    def get_node(self, name: str) -> Node:
        """Return the node referenced under `name`, or None."""
        return self._get_parameter_node().GetNodeReference(name)

    def set_node(self, name: str, node: Node) -> None:
        """Reference `node` under `name`; None removes the reference."""
        self._get_parameter_node().SetNodeReferenceID(name, node and node.GetID())

    def get_segments(self, **names: str) -> dict[str, Any]:
        """Return the selected segments by setting name; `names` maps setting names to parameter names."""
        for name in names.values():
            if self.get_node(name) and not self[name]:
                raise InputError(
                    "no segment is selected",
                    "Select a segment, or set the segmentation to None",
                    self.get_node(name).GetName(),
                )
        return {
            setting: Segment(self.get_node(name), self[name]) for setting, name in names.items() if self.get_node(name)
        }

    def get_setting_texts(self, settings_class: type[Settings], *, prefix: str = "") -> dict[str, str]:
        """Return the non-empty values of the fields of `settings_class`, stored under `prefix` + field name."""
        return {field.name: self[prefix + field.name] for field in fields(settings_class) if self[prefix + field.name]}

    @contextmanager
    def suppress_edits(self) -> Iterator[None]:
        """Suppress the slots of `create_edit_slot` while widgets are set programmatically."""
        was_updating = self._is_updating
        self._is_updating = True
        try:
            yield
        finally:
            self._is_updating = was_updating

    def create_edit_slot(self, action: Callable[[], None]) -> Callable[..., None]:
        """Wrap `action` in a slot that ignores programmatic updates, node removal, and scene load or close."""

        def slot(*_: object) -> None:
            if not (self._is_updating or self._removal_depth or slicer.mrmlScene.IsBatchProcessing()):
                action()

        return slot

    def update_widgets(self) -> None:
        """Copy the stored values to all bound widgets."""
        self._run_updaters([*self._widget_updaters, *self._selector_updaters])

    def _run_updaters(self, updaters: list[Callable[[], None]]) -> None:
        with self.suppress_edits():
            for update_widget in updaters:
                update_widget()

    def bind(self, name: str, widget: Widget, *, default: str = "") -> None:
        """Bind a line edit, path edit, check box or combo box to the parameter `name`."""
        property_name, signal = {
            "QLineEdit": ("text", "textChanged(QString)"),
            "ctkPathLineEdit": ("currentPath", None),
            "QCheckBox": ("checked", "toggled(bool)"),
            "QComboBox": ("currentText", "currentTextChanged(QString)"),
        }[widget.className()]

        def update_widget() -> None:
            if format_setting(getattr(widget, property_name)) == self[name]:
                return  # setting the same text would move the cursor
            value = self[name] == format_setting(True) if property_name == "checked" else self[name]
            setattr(widget, property_name, value)

        def store_value() -> None:
            self[name] = normalise_path_text(format_setting(getattr(widget, property_name)))

        self._defaults[name] = default
        self._widget_updaters.append(update_widget)
        if signal:
            widget.connect(signal, self.create_edit_slot(store_value))
        else:
            connect_path_edit(widget, self.create_edit_slot(store_value))

    def _select_node(self, name: str, selector: Widget) -> None:
        node = self.get_node(name)
        if selector.currentNode() is not node:  # selecting the same node again would close an open popup
            selector.setCurrentNodeID(node.GetID() if node else "")

    def bind_node(self, name: str, selector: Widget) -> None:
        """Bind a node selector to the node reference `name`."""
        self._selector_updaters.append(lambda: self._select_node(name, selector))
        store_value = self.create_edit_slot(lambda: self.set_node(name, selector.currentNode()))
        selector.connect("currentNodeChanged(vtkMRMLNode*)", store_value)

    def bind_segment(self, name: str, selector: Widget) -> None:
        """Bind a segment selector to the node reference and the parameter `name`."""

        def update_widget() -> None:
            self._select_node(name, selector)
            selector.setCurrentSegmentID(self[name])

        def store_value() -> None:
            node = selector.currentNode()
            # If the selected segment is deleted, the selector falls back to another one.
            was_deleted = node and node is self.get_node(name) and self[name] and not _has_segment(node, self[name])
            segment_id = selector.currentSegmentID() if node and not was_deleted else ""
            with slicer.util.NodeModify(self._get_parameter_node()):
                self.set_node(name, node)
                self[name] = segment_id

        for label in slicer.util.findChildren(selector, name="label_Message"):
            label.setMaximumHeight(0)  # "No node is selected", which repeats the selector's "None"
        self.segment_names.append(name)
        self._selector_updaters.append(update_widget)
        selector.connect("currentNodeChanged(vtkMRMLNode*)", self.create_edit_slot(store_value))
        selector.connect("currentSegmentChanged(QString)", self.create_edit_slot(store_value))

    def add_setting(self, layout: Any, setting: Field[Any], *, prefix: str = "") -> None:
        """Add a labelled, bound widget for the dataclass field `setting` to a form `layout`."""
        if setting.type is bool:
            widget = qt.QCheckBox()
        elif get_choices(setting):
            widget = qt.QComboBox()
            widget.addItems(list(get_choices(setting)))
        else:
            widget = ctk.ctkPathLineEdit() if is_file_setting(setting) else qt.QLineEdit()
        widget.setObjectName(f"{prefix}{setting.name}Setting")
        widget.setToolTip(f"{get_help_text(setting)} Messages call it {get_option_name(setting.name)}.")
        layout.addRow(f"{get_label(setting)}:", widget)
        self.bind(prefix + setting.name, widget, default=format_setting(setting.default))
