"""Base classes for the scripted module files: module, widget, drop handler and file reader."""

# ruff: noqa: N802 (Slicer calls the reader and dialog methods by these names)

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import qt
import slicer
import vtk
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleWidget

from spinscout.core import results
from spinscout.errors import InputError
from spinscout.jobs.process import JobError
from spinscout.slicer import cli_outputs, install
from spinscout.slicer.jobs import JobCancelledError
from spinscout.slicer.resources import get_resource_path
from spinscout.slicer.scene import layouts, legends
from spinscout.slicer.widgets.panel import Panel

CATEGORY = "SpinScout"
# Slicer's readers report a confidence of about 0.55. They keep priority for .mat, which is also a transform format.
_EXAM_CONFIDENCE = 0.8
_MAT_CONFIDENCE = 0.3


@cache  # once for all modules
def _set_up_cli_modules() -> None:
    install.export_job_python()
    cli_outputs.observe_cli_nodes()


@cache
def _set_up_views() -> None:
    if layouts.get_layout_node():
        layouts.register_layouts()
        layouts.StartupLayoutGuard()
        legends.observe_layers()


class Module(ScriptedLoadableModule):
    """A scripted module in the SpinScout category.

    It declares no `dependencies`: they change the registration order of Slicer's file readers, and thereby which
    reader opens a file when two report the same confidence.
    """

    def __init__(self, parent: Any, title: str, help_text: str) -> None:
        super().__init__(parent)
        parent.title = title
        parent.categories = [CATEGORY]
        parent.contributors = ["The SpinScout contributors"]
        parent.helpText = help_text
        parent.acknowledgementText = "SpinScout is for research, and is not a medical device."
        parent.icon = qt.QIcon(get_resource_path(f"Icons/{self.moduleName}.png"))
        _set_up_cli_modules()
        slicer.app.connect("startupCompleted()", self.handle_startup)

    def handle_startup(self) -> None:
        """Set up the views, once Slicer's startup has completed."""
        _set_up_views()


class Widget(ScriptedLoadableModuleWidget):
    """A module widget that hosts one panel."""

    logic_class: Callable[[], Any]
    panel_class: Callable[[Any], Panel]

    def setup(self) -> None:
        """Create the logic and the panel."""
        super().setup()
        self.logic = type(self).logic_class()
        self.panel = type(self).panel_class(self.logic)
        self.layout.addWidget(self.panel.widget)

    def enter(self) -> None:
        """Refresh the panel when the user selects the module."""
        self.panel.refresh()

    def cleanup(self) -> None:
        """Cancel the panel's job and remove its observers."""
        self.panel.cleanup()


def _run_in_cest_panel(action: Callable[[Any], None]) -> None:
    if slicer.util.mainWindow():
        slicer.util.selectModule("CESTAnomaly")
    panel = slicer.util.getModuleWidget("CESTAnomaly").panel
    panel.create_guarded_slot(lambda: action(panel))()


def register_sample() -> None:
    """Register the simulated rats with the Sample Data module."""
    import SampleData  # importable only after Slicer's startup has completed

    SampleData.SampleDataLogic.registerCustomSampleDataSource(
        category=CATEGORY,
        sampleName="Simulated rat stroke",
        uris="",
        thumbnailFileName=get_resource_path("Icons/CESTAnomaly.png"),
        customDownloader=lambda _: _run_in_cest_panel(lambda panel: panel.open_sample()),
    )


def is_exam_path(path: Path) -> bool:
    """Test whether `path` may be an exam, from file names only, because Slicer calls this during a drag."""
    if not path.is_dir():
        name = path.name.lower()
        is_series = name.startswith("cest") and name.endswith((".nii", ".nii.gz", ".nrrd"))
        return is_series or name.endswith((".pvdatasets", ".mat"))
    return any(
        next(path.glob(pattern), None) for pattern in ("acqp", "*/acqp", "[cC][eE][sS][tT]*.n*", results.SUMMARY)
    )


class ExamDropHandler:
    """Opens a dropped exam directory or file in the CEST Anomaly panel."""

    def __init__(self, dialog: Any) -> None:
        self._dialog = dialog
        dialog.fileType = "CEST exam directory"
        dialog.description = "Open as a CEST exam"
        dialog.action = slicer.qSlicerFileDialog.Read

    def _get_dropped_paths(self) -> list[str]:
        return [url.toLocalFile() for url in self._dialog.mimeData().urls()]

    def isMimeDataAccepted(self) -> None:
        """Accept the drag if it consists of one local exam path."""
        paths = self._get_dropped_paths()
        self._dialog.acceptMimeData(len(paths) == 1 and bool(paths[0]) and is_exam_path(Path(paths[0])))

    def dropEvent(self) -> None:
        """Schedule loading of the dropped exam."""
        path = self._get_dropped_paths()[0]
        # Deferred, because the drag source blocks until this method returns.
        qt.QTimer.singleShot(0, lambda: _run_in_cest_panel(lambda panel: panel.open(path)))

    def execDialog(self) -> bool:
        """Report success; this handler has no dialog."""
        return True


class ExamReader:
    """Loads a single-file exam from the Add Data dialog."""

    def __init__(self, reader: Any) -> None:
        self._reader = reader

    def description(self) -> str:
        """Return the label in the Add Data dialog."""
        return "CEST exam"

    def fileType(self) -> str:
        """Return the file type identifier."""
        return "CESTExam"

    def extensions(self) -> list[str]:
        """Return the file name filters."""
        return ["CEST exam (*.PvDatasets *.mat *.nii *.nii.gz)"]

    def canLoadFileConfidence(self, path: str) -> float:
        """Return this reader's priority for `path`, from 0 to 1."""
        if not (self._reader.supportedNameFilters(path) and is_exam_path(Path(path))):
            return 0.0
        return _MAT_CONFIDENCE if path.lower().endswith(".mat") else _EXAM_CONFIDENCE

    def load(self, properties: dict[str, Any]) -> bool:
        """Load the exam at `properties["fileName"]`, and return whether that succeeded."""
        try:
            exam = slicer.util.getModuleLogic("CESTAnomaly").load(properties["fileName"])
        except (InputError, JobError, JobCancelledError) as error:
            self._reader.userMessages().AddMessage(vtk.vtkCommand.ErrorEvent, str(error))
            return False
        self._reader.loadedNodes = [exam[name].GetID() for name in exam]
        if slicer.util.mainWindow():
            _run_in_cest_panel(lambda _: exam.show())
        return True
