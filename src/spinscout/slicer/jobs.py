"""Asynchronous jobs that do not block Slicer's GUI."""

import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import qt
import slicer

from spinscout.errors import InputError
from spinscout.jobs.process import JOB_DIRECTORY_PREFIX, JobName, JobProcess, JobRequest, get_result_directory
from spinscout.jobs.supervisor import POLL_INTERVAL_S
from spinscout.settings import Settings, format_setting, parse_settings
from spinscout.slicer import install, nodes
from spinscout.slicer.nodes import Node, Segment
from spinscout.slicer.scene.nifti import write_image

_POLL_INTERVAL_MS = round(2000 * POLL_INTERVAL_S)  # half the supervisor's rate suffices for a progress bar
_EVENT_INTERVAL_S = POLL_INTERVAL_S / 5  # keeps the GUI responsive during `Job.wait`


class JobCancelledError(Exception):
    """Raised by `Job.wait` if the job was cancelled."""

    def __init__(self) -> None:
        super().__init__("Cancelled.")


class _NodeExporter:
    """Writes input nodes as files into a job's temporary directory."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix=JOB_DIRECTORY_PREFIX, dir=slicer.app.temporaryPath))
        self.node_names: dict[str, str] = {}  # keyed by file path

    def serialise_value(self, role: str, value: Any) -> str:
        """Return `value` as setting text; a node or segment is exported and replaced by its file path."""
        if isinstance(value, list | tuple):
            return format_setting([self.serialise_value(role, item) for item in value])
        if isinstance(value, slicer.vtkMRMLSegmentationNode):
            if role == "labels":
                return self._export_segmentation(value)
            value = Segment.from_single_segment(value)
        if isinstance(value, Segment):
            node = value.node
            image = nodes.extract_mask(value)
            sidecar = {}
        elif isinstance(value, slicer.vtkMRMLNode):
            node = value
            image = nodes.extract_image(value)
            sidecar = nodes.get_sidecar(value)
        else:
            return format_setting(value)
        path = str(write_image(self.directory, f"{role}-{len(self.node_names)}", image, sidecar))
        self.node_names[path] = node.GetName()
        return path

    def _export_segmentation(self, node: Node) -> str:
        """Write all segments of `node` with their names, and return the file's path."""
        if node.GetParentTransformNode():
            raise InputError("the segmentation has a parent transform", "Harden the transform first", node.GetName())
        segmentation = slicer.vtkMRMLSegmentationNode()
        segmentation.CopyContent(node)  # writing `node` itself would mark it as saved
        segmentation.CreateBinaryLabelmapRepresentation()
        segmentation.SetSourceRepresentationToBinaryLabelmap()
        path = str(self.directory / "labels.seg.nrrd")
        storage = slicer.vtkMRMLSegmentationStorageNode()
        storage.SetFileName(path)
        if not storage.WriteData(segmentation):
            raise InputError("the segmentation cannot be exported", "Check that it has segments", node.GetName())
        self.node_names[path] = node.GetName()
        return path

    def restore_node_names(self, error: InputError) -> InputError:
        """Return `error` with the path of each exported file replaced by the name of its node."""
        texts = error.args
        for path, name in self.node_names.items():
            texts = tuple(text and text.replace(path, name) for text in texts)
        return InputError(*texts)


def _launch_console_process(command: list[str], on_line: Callable[[str], None], on_end: Callable[[int], None]) -> None:
    """Start `command` as a console process: CLI modules share one thread, which a long job would block."""

    def handle_exit(status: int) -> None:
        process.stdout.close()
        on_end(status)

    process = slicer.util.launchConsoleProcess(
        command, useStartupEnvironment=False, blocking=False, logCallback=on_line, completedCallback=handle_exit
    )


class Job[Value]:
    """A job in a child process, polled from the Qt event loop.

    Args:
        name: The job type.
        inputs: Paths, nodes or segments.
        output: The result path, or None for a temporary directory.
        settings_class: The dataclass that validates `settings`.
        settings: Setting values by field name; file settings also accept nodes and segments.
        exports: Additional output paths, keyed by result image name.
        load_result: Converts the job's JSON summary and result path to `value`.
        on_change: Called after each poll and when the job ends.
    """

    def __init__(
        self,
        name: JobName,
        inputs: Sequence[Any],
        *,
        output: str | Path | None,
        settings_class: type[Settings],
        settings: dict[str, Any],
        exports: dict[str, str],
        load_result: Callable[[dict[str, Any], Path], Value],
        on_change: Callable[[], None],
    ) -> None:
        self.value: Value | None = None
        self.error: Exception | None = None
        self.is_running = True
        self._load_result = load_result
        self._on_change = on_change
        self._exporter = _NodeExporter()
        self._output = Path(output).absolute() if output else None
        try:
            parsed_settings = parse_settings(
                settings_class, {key: self._exporter.serialise_value(key, value) for key, value in settings.items()}
            )
            paths = [self._exporter.serialise_value("series", value) for value in inputs]
            installation = install.request_installation()
            request = JobRequest(
                name,
                paths,
                format_setting(self._output) or None,
                asdict(parsed_settings),
                exports,
                self._exporter.node_names,
            )
            self.process = JobProcess(
                self._exporter.directory, request, _launch_console_process, installation=installation
            )
        except BaseException:
            shutil.rmtree(self._exporter.directory)
            raise
        self._scene_close_observer = slicer.mrmlScene.AddObserver(
            slicer.mrmlScene.StartCloseEvent, lambda *_: self.cancel()
        )
        self._schedule_poll()

    def _schedule_poll(self) -> None:
        qt.QTimer.singleShot(_POLL_INTERVAL_MS, self._poll_process)

    def _poll_process(self) -> None:
        if not self.is_running:
            return
        try:
            if has_ended := self.process.poll():
                self.value = self._load_result(
                    self.process.get_summary(), self._output or get_result_directory(self.process.directory)
                )
        except InputError as error:
            self.error = self._exporter.restore_node_names(error)
        except Exception as error:
            self.error = error
        if self.error or has_ended:
            self._finalise_job()
        else:
            self._schedule_poll()
            self._on_change()  # last, so that an exception in the progress display does not stop the polling

    def _finalise_job(self) -> None:
        self.is_running = False
        slicer.mrmlScene.RemoveObserver(self._scene_close_observer)
        self.process.close()
        install.export_job_python()  # for the CLI modules, if this job has installed the packages
        self._on_change()

    def cancel(self) -> None:
        """Terminate the job, if it is running."""
        if self.is_running:
            self.error = JobCancelledError()
            self._finalise_job()

    def wait(self) -> Value:
        """Process GUI events until the job ends, then return its value or raise its error."""
        try:
            while self.is_running or not self.process.has_exited:
                slicer.app.processEvents()
                time.sleep(_EVENT_INTERVAL_S)
        finally:
            self.cancel()
        if self.error:
            raise self.error
        assert self.value is not None
        return self.value
