"""The base class of the panels: a .ui file bound to the parameter node, with job progress and errors."""

import logging
import traceback
from collections.abc import Callable, Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import qt
import slicer

from spinscout.errors import InputError
from spinscout.jobs.process import JobError
from spinscout.settings import COMPUTING, DETECTION, PROCESSING, READING, SCANS, Settings
from spinscout.slicer import install
from spinscout.slicer.job_logic import JobLogic
from spinscout.slicer.jobs import Job, JobCancelledError
from spinscout.slicer.nodes import Node
from spinscout.slicer.resources import get_resource_path
from spinscout.slicer.scene import schema
from spinscout.slicer.widgets.form import Form, Widget, connect_path_edit, normalise_path_text

ERROR_COLOUR = "#d9453a"
_TAB_MARGIN_PIXELS = 6  # as in the .ui files
_SECTION_ORDER = (DETECTION, PROCESSING, READING, SCANS, COMPUTING)  # the most frequently changed first


def open_in_desktop(path: Path) -> None:
    """Open `path` in the desktop's default application."""
    if not path.is_file():
        raise InputError("the file does not exist", "Check the path", path)
    qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(path.absolute())))


def set_label_text(label: Widget, text: str) -> None:
    """Set the text of `label`, and hide the label if `text` is empty."""
    label.setText(text)
    label.setVisible(bool(text))


def _show_tab_background(scroll_area: Widget) -> None:
    for widget in (scroll_area.viewport(), scroll_area.widget()):
        widget.setAutoFillBackground(False)


class Panel:
    """A module's GUI.

    Its .ui file must define `tabs`, `settingsTab`, `settingsContainer`, `resultSelector` and `showButton`. The status,
    the progress bar and Cancel are below the tabs, and each tab scrolls separately, so they are always visible.
    """

    def __init__(self, logic: JobLogic[Any]) -> None:
        self.widget = slicer.util.loadUI(get_resource_path(f"UI/{logic.moduleName}.ui"))
        self.ui = slicer.util.childWidgetVariables(self.widget)
        job_box = slicer.util.loadUI(get_resource_path("UI/Job.ui"))
        self.job_ui = slicer.util.childWidgetVariables(job_box)
        self.widget.layout().addWidget(job_box)
        python_box = slicer.util.loadUI(get_resource_path("UI/JobPython.ui"))
        self.ui.pythonPath = slicer.util.childWidgetVariables(python_box).pythonPath
        self.ui.settingsContainer.layout().addWidget(python_box)  # PythonQt omits an empty layout from `ui`
        for scroll_area in slicer.util.findChildren(self.widget, name="*ScrollArea"):
            _show_tab_background(scroll_area)
        self.form = Form(logic.getParameterNode)
        self._logic = logic
        self._on_success: Callable[[Any], None] | None = None
        self._observers: dict[str, tuple[Node, int]] = {}

        self.ui.resultSelector.addAttribute("vtkMRMLScriptedModuleNode", schema.KIND_ATTRIBUTE, logic.result_class.kind)
        self.widget.setMRMLScene(slicer.mrmlScene)
        self.form.bind_node(schema.DISPLAYED_RESULT, self.ui.resultSelector)
        # The selector also emits nodeActivated for a programmatic selection.
        show_selected = self.form.create_edit_slot(self.create_guarded_slot(self._show_selected))
        self.ui.resultSelector.connect("nodeActivated(vtkMRMLNode*)", show_selected)
        self.connect_button(self.ui.showButton, self._show_selected)
        self.connect_button(self.job_ui.cancelButton, logic.cancel)
        store_python = self.form.create_edit_slot(
            lambda: install.set_job_python(normalise_path_text(self.ui.pythonPath.currentPath))
        )
        connect_path_edit(self.ui.pythonPath, store_python)
        self.observe_event("scene", slicer.mrmlScene, slicer.mrmlScene.EndBatchProcessEvent)
        logic.on_job_change = self._handle_job_change
        self.show_status("")

    def cleanup(self) -> None:
        """Cancel the running job and remove all observers."""
        self._logic.on_job_change = lambda: None
        self._logic.cleanup()
        self.form.cleanup()
        for name in list(self._observers):
            self.observe_event(name, None, 0)

    def add_settings(
        self, layout: Any, settings_class: type[Settings], names: Iterable[str], *, prefix: str = ""
    ) -> None:
        """Add a row to `layout` for each of the fields `names` of `settings_class`."""
        fields_by_name = {setting.name: setting for setting in fields(settings_class)}
        for name in names:
            self.form.add_setting(layout, fields_by_name[name], prefix=prefix)

    def add_setting_groups(
        self, container: Widget, settings_class: type[Settings], names: Iterable[str], *, prefix: str = ""
    ) -> None:
        """Insert the fields `names` of `settings_class` at the top of `container`, in one group box per section."""
        sections = {setting.name: setting.metadata["section"] for setting in fields(settings_class)}
        names_by_section: dict[str, list[str]] = {section: [] for section in _SECTION_ORDER}
        for name in names:
            names_by_section.setdefault(sections[name], []).append(name)
        for index, section in enumerate(filter(names_by_section.get, names_by_section)):
            group_box = qt.QGroupBox(section)
            container.layout().insertWidget(index, group_box)
            self.add_settings(qt.QFormLayout(group_box), settings_class, names_by_section[section], prefix=prefix)

    def add_tab(self, title: str, content: Widget, *, footer: Widget = None) -> Widget:
        """Insert a tab before Settings, and return its page. `content` scrolls, and `footer` stays visible below it."""
        page = qt.QWidget()
        self.ui.tabs.insertTab(self.ui.tabs.indexOf(self.ui.settingsTab), page, title)
        scroll_area = qt.QScrollArea()
        scroll_area.setFrameShape(qt.QFrame.NoFrame)
        scroll_area.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Ignored)
        scroll_area.setWidgetResizable(True)
        scroll_area.setWidget(content)
        layout = qt.QVBoxLayout(page)
        layout.setContentsMargins(*[_TAB_MARGIN_PIXELS] * 4)
        layout.addWidget(scroll_area, 1)
        _show_tab_background(scroll_area)
        if footer is not None:
            layout.addWidget(footer)
        return page

    def select_tab(self, page: Widget) -> None:
        """Make `page` the current tab."""
        self.ui.tabs.setCurrentWidget(page)

    def observe_event(self, name: str, subject: Node, event: int | str) -> None:
        """Refresh the panel on `event` of `subject`, replacing the observer registered under `name`."""
        previous_subject, tag = self._observers.pop(name, (None, 0))
        if previous_subject is not None and previous_subject is not subject:
            previous_subject.RemoveObserver(tag)
        if subject is None:
            return
        if previous_subject is not subject:
            tag = subject.AddObserver(event, self.refresh)
        self._observers[name] = subject, tag

    def refresh(self, *_: object) -> None:
        """Update all widgets from the parameter node and the job state."""
        if slicer.mrmlScene.IsBatchProcessing():
            return
        self.observe_event("parameters", self._logic.getParameterNode(), "AnyEvent")  # references emit no ModifiedEvent
        self.form.update_widgets()
        with self.form.suppress_edits():
            if self.ui.pythonPath.currentPath != install.get_job_python():
                self.ui.pythonPath.setCurrentPath(install.get_job_python())
            self.ui.showButton.setEnabled(self._logic.result is not None)
            self.job_ui.progressRow.setVisible(self._logic.is_busy)
            self.job_ui.deviceLabel.setVisible(self._logic.is_busy)
            self.update_controls()

    def update_controls(self) -> None:
        """Update the widgets that are not bound through the form."""
        raise NotImplementedError

    def create_guarded_slot(self, action: Callable[[], object]) -> Callable[..., None]:
        """Wrap `action` in a slot that displays its exception, which Qt would discard."""

        def slot(*_: object) -> None:
            try:
                action()
            except Exception as error:
                self._show_error(error)

        return slot

    def connect_button(self, button: Widget, action: Callable[[], object]) -> None:
        """Call `action` when `button` is clicked, and display any exception."""
        button.connect("clicked()", self.create_guarded_slot(action))

    def on_job_success(self, job: Job[Any], on_success: Callable[[Any], None]) -> None:
        """Call `on_success` with the value of `job`, the logic's current job, if it succeeds."""
        assert job is self._logic.job
        self._on_success = on_success

    def show_result(self, result: Any) -> None:
        """Display `result`, with the input segments as outlines."""
        for node in filter(None, map(self.form.get_node, self.form.segment_names)):
            node.CreateDefaultDisplayNodes()
            node.GetDisplayNode().SetVisibility2DFill(False)  # a filled mask would tint all that it covers
        self._logic.show(result)

    def show_status(self, text: str, *, details: str = "", is_error: bool = False) -> None:
        """Set the status line, and the text of the details box."""
        set_label_text(self.job_ui.statusLabel, text)
        self.job_ui.statusLabel.setStyleSheet(f"color: {ERROR_COLOUR};" if is_error else "")
        self.job_ui.detailsText.setPlainText(details)
        self.job_ui.detailsBox.setVisible(bool(details))

    def choose_file(self, caption: str, name_filter: str = "") -> str:
        """Ask for an existing file; return an empty string if the user cancels."""
        return str(qt.QFileDialog.getOpenFileName(self.widget, caption, "", name_filter))

    def choose_files(self, caption: str, name_filter: str) -> list[str]:
        """Ask for existing files; return an empty list if the user cancels."""
        return list(qt.QFileDialog.getOpenFileNames(self.widget, caption, "", name_filter))

    def choose_new_file(self, caption: str, suggestion: str, name_filter: str) -> str:
        """Ask for a file to write; return an empty string if the user cancels."""
        return str(qt.QFileDialog.getSaveFileName(self.widget, caption, suggestion, name_filter))

    def choose_directory(self, caption: str) -> str:
        """Ask for an existing directory; return an empty string if the user cancels."""
        return str(qt.QFileDialog.getExistingDirectory(self.widget, caption))

    def _show_error(self, error: Exception) -> None:
        if isinstance(error, InputError | JobCancelledError):
            self.show_status(str(error), is_error=isinstance(error, InputError))
            return
        details = error.details if isinstance(error, JobError) else "".join(traceback.format_exception(error))
        logging.error("%s\n%s", error, details)
        self.show_status(
            str(error) if isinstance(error, JobError) else f"Unexpected error: {error}", details=details, is_error=True
        )

    def _show_selected(self) -> None:
        if node := self.ui.resultSelector.currentNode():
            self.show_status("")
            self._logic.show(self._logic.result_class(node))

    def _handle_job_change(self) -> None:
        job = self._logic.job
        assert job
        self.job_ui.progressBar.setValue(round(100 * job.process.fraction))
        if job.process.device:
            self.job_ui.deviceLabel.setText(f"Device: {job.process.device}")
        self.show_status(job.process.step if job.is_running else "Done.")
        self.refresh()
        if job.is_running:
            return
        on_success = self._on_success
        self._on_success = None
        if job.error:
            self._show_error(job.error)
        elif on_success:
            self.create_guarded_slot(lambda: on_success(job.value))()
