"""The base class of the module logics, which the panels and the Python console call.

A logic's keyword arguments are the fields of a class in `spinscout.settings`. A setting that takes an image file also
accepts a node or a `Segment`. Each method blocks until its job ends; the `start_` variant returns the `Job`.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from spinscout.core import results
from spinscout.errors import InputError
from spinscout.jobs.process import JobName
from spinscout.settings import Settings
from spinscout.slicer import nodes
from spinscout.slicer.asl.result import AslResult
from spinscout.slicer.cest.result import CestResult
from spinscout.slicer.denoise.result import DenoiseResult
from spinscout.slicer.jobs import Job
from spinscout.slicer.scene import layouts, plots, schema, views


def resolve_proxy(source: Any) -> Any:
    """Return the sequence node of a proxy volume, and any other `source` unchanged."""
    return nodes.get_sequence_node(source) if isinstance(source, slicer.vtkMRMLNode) else source


def ensure_list(sources: Any) -> list[Any]:
    """Return a list or tuple as a list, and wrap any other value in a list."""
    return list(sources) if isinstance(sources, list | tuple) else [sources]


def get_source_name(source: Any) -> str:
    """Return the name of a node, or the last component of a path."""
    return str(source.GetName()) if isinstance(source, slicer.vtkMRMLNode) else Path(source).absolute().name


def get_source_dorsal(source: Any) -> list[float] | None:
    """Return the dorsal direction of a node in world RAS; None for a path, or if it is unknown."""
    return nodes.get_dorsal_direction(source) if isinstance(source, slicer.vtkMRMLNode) else None


class JobLogic[Result: (CestResult, DenoiseResult, AslResult)](ScriptedLoadableModuleLogic):
    """A module logic that runs one job at a time and tracks the displayed result."""

    result_class: type[Result]

    def __init__(self) -> None:
        super().__init__()
        self.job: Job[Any] | None = None
        self.on_job_change: Callable[[], None] = lambda: None
        self._crosshair = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLCrosshairNode")
        self._cursor_observer = self._crosshair.AddObserver(
            self._crosshair.CursorPositionModifiedEvent, self._plot_spectra_at_cursor
        )

    def cleanup(self) -> None:
        """Cancel the running job and remove the crosshair observer."""
        self.cancel()
        self._crosshair.RemoveObserver(self._cursor_observer)

    @property
    def is_busy(self) -> bool:
        """Whether a job is running."""
        return bool(self.job and self.job.is_running)

    def cancel(self) -> None:
        """Cancel the running job, if there is one."""
        if self.job:
            self.job.cancel()

    def _start_job[Value](
        self,
        name: JobName,
        inputs: Sequence[Any],
        output: str | Path | None,
        settings_class: type[Settings],
        settings: dict[str, Any],
        load_result: Callable[[dict[str, Any], Path], Value],
        *,
        exports: dict[str, str] | None = None,
    ) -> Job[Value]:
        if self.is_busy:
            raise InputError("a job is still running", "Wait for it, or cancel it", self.moduleName)
        job = Job(
            name,
            inputs,
            output=output,
            settings_class=settings_class,
            settings=settings,
            exports=exports or {},
            load_result=load_result,
            on_change=lambda: self.on_job_change(),
        )
        self.job = job
        self.on_job_change()
        return job

    @property
    def result(self) -> Result | None:
        """The displayed result, or None."""
        node = self.getParameterNode().GetNodeReference(schema.DISPLAYED_RESULT)
        return self.result_class(node) if node else None

    def show(self, result: Result) -> None:
        """Display `result` in the views, and plot its spectra at the cursor position."""
        result.show()
        self.getParameterNode().SetNodeReferenceID(schema.DISPLAYED_RESULT, result.node.GetID())

    def hide(self) -> None:
        """Clear the views and hide the lesion outline of the displayed result."""
        views.clear_views()
        layouts.use_layout(1, has_plot=False)
        if (result := self.result) and (outline := result.get(results.LESION)):
            outline.SetDisplayVisibility(False)
        self.getParameterNode().SetNodeReferenceID(schema.DISPLAYED_RESULT, None)

    def _plot_spectra_at_cursor(self, *_: object) -> None:
        point = [0.0, 0.0, 0.0]
        if slicer.mrmlScene.IsBatchProcessing() or not self._crosshair.GetCursorPositionRAS(point):
            return
        self._plot_voxel(point)

    def _plot_voxel(self, point_ras: list[float]) -> None:
        if (result := self.result) and views.is_chart_shown(result.get(schema.CHART)):
            plots.plot_spectra(result, point_ras)
