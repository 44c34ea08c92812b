"""The client side of a job, used by the panels and the CLI modules. Standard library only."""

import json
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from spinscout.core.progress import ProgressEvent
from spinscout.errors import InputError
from spinscout.jobs import supervisor
from spinscout.jobs.events import (
    EVENTS_FILE,
    DeviceEvent,
    ExitEvent,
    FailureEvent,
    InputErrorEvent,
    JobEvent,
    ResultEvent,
    read_events,
)
from spinscout.jobs.installation import Installation

JobName = Literal[
    "preview",
    "draft",
    "cest",
    "train",
    "study",
    "denoise",
    "simulate",
    "asl",
    "asl-train",
    "simulate asl",
    "quantify",
    "dynamic",
    "ph",
]
Launcher = Callable[[list[str], Callable[[str], None], Callable[[int], None]], None]
"""Starts a command. Its callbacks receive each output line, and the exit status once the output is closed."""

JOB_DIRECTORY_PREFIX = "spinscout-job-"

_GIL_RELEASE_S = 0.001  # Slicer holds the GIL while idle, so the output thread runs only while the main thread waits


@dataclass(frozen=True)
class JobRequest:
    """What a worker is to run.

    Attributes:
        job: The name of the job.
        inputs: The input paths.
        output: The output path. If None, the result is written to `get_result_directory(job_directory)`.
        settings: The fields of the job's settings class.
        exports: The paths of additional files to write, by result name.
        node_names: The names of Slicer nodes, by the temporary file to which each was exported.
    """

    job: JobName
    inputs: list[str]
    output: str | None
    settings: dict[str, Any]
    exports: dict[str, str] = field(default_factory=dict)
    node_names: dict[str, str] = field(default_factory=dict)


class JobError(Exception):
    """A failure that the input did not cause. `details` contains the job's log."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details


def get_result_directory(job_directory: Path) -> Path:
    """Return the directory for the result of a job that has no output path."""
    return job_directory / "result"


def _launch_subprocess(command: list[str], on_line: Callable[[str], None], on_exit: Callable[[int], None]) -> None:
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        creationflags=supervisor.CREATE_NO_WINDOW,
    )

    def forward_output() -> None:
        with process:
            for line in process.stdout or ():
                on_line(line.rstrip())
        on_exit(process.returncode)

    threading.Thread(target=forward_output, daemon=True).start()


class JobProcess:
    """A job that runs in a worker process, after `installation` if there is one. `poll` updates the attributes.

    Attributes:
        directory: The job directory. It is removed after `close`, or when this process exits.
        fraction: The completed fraction, from 0 to 1.
        step: The description of the current step.
        device: The description of the compute device; empty until the worker has selected one.
        losses: The (completed fraction, training loss) pairs so far.
    """

    def __init__(
        self,
        job_directory: Path,
        request: JobRequest,
        launch: Launcher = _launch_subprocess,
        *,
        installation: Installation | None = None,
    ) -> None:
        self.directory = job_directory
        self.fraction = 0.0
        self.step = "Starting"
        self.device = ""
        self.losses: list[tuple[float, float]] = []
        self._outcome: ResultEvent | InputErrorEvent | FailureEvent | None = None
        self._exit_status: int | None = None
        self._events_offset = 0
        self._supervisor_output: list[str] = []
        self._supervisor_exited = threading.Event()

        (job_directory / supervisor.REQUEST_FILE).write_text(json.dumps(asdict(request)), encoding="utf-8")
        if installation:
            (job_directory / supervisor.INSTALLATION_FILE).write_text(
                json.dumps(asdict(installation)), encoding="utf-8"
            )
        for name in (EVENTS_FILE, supervisor.LOG_FILE, supervisor.KEEP_ALIVE_FILE):
            (job_directory / name).touch()
        # In Slicer, sys.executable is a launcher. python-real is the interpreter that its CLI modules use.
        python = shutil.which("python-real") or sys.executable
        command = [python, "-P", supervisor.__file__, str(job_directory)]
        launch(command, self._record_supervisor_line, lambda _: self._supervisor_exited.set())

    @property
    def has_exited(self) -> bool:
        """Whether the worker and the supervisor have both exited."""
        return self._supervisor_exited.wait(_GIL_RELEASE_S)

    def poll(self) -> bool:
        """Process the new events, and return whether the job has ended.

        Raises:
            JobError: The job directory was deleted.
        """
        had_exited = self.has_exited  # checked before reading, so that no final event is missed
        try:
            with (self.directory / EVENTS_FILE).open("rb") as file:
                events, self._events_offset = read_events(file, offset=self._events_offset)
        except FileNotFoundError:
            message = (
                f"The job's temporary directory was deleted. Check the free space in {self.directory.parent}, "
                "and run the job again."
            )
            raise JobError(message, "\n".join(self._supervisor_output)) from None
        for event in events:
            self._handle_event(event)
        return had_exited or self._exit_status is not None

    def get_summary(self) -> dict[str, Any]:
        """Return the summary of a job that has ended.

        Raises:
            InputError: The job rejected its input.
            JobError: The job failed for another reason, or its worker was killed.
        """
        match self._outcome:
            case ResultEvent(summary):
                return dict(summary)
            case InputErrorEvent(cause, remedy, source):
                raise InputError(cause, remedy, source)
            case FailureEvent(message):
                raise JobError(message, self._read_log())
        status = "unknown" if self._exit_status is None else self._exit_status
        raise JobError(
            f"The job ended without a result (status {status}). "
            "Check the free memory, and that the Python for jobs is 3.12 or newer.",
            self._read_log(),
        )

    def close(self) -> None:
        """Ask the supervisor to stop the job and remove its temporary files, without waiting for it."""
        (self.directory / supervisor.KEEP_ALIVE_FILE).unlink(missing_ok=True)

    def join(self) -> None:
        """Wait until the supervisor has exited."""
        self._supervisor_exited.wait()

    def _handle_event(self, event: JobEvent) -> None:
        match event:
            case ProgressEvent():
                self.fraction = event.fraction
                self.step = event.text
                if event.loss is not None:
                    self.losses.append((event.fraction, event.loss))
            case DeviceEvent():
                self.device = event.description
            case ResultEvent() | InputErrorEvent() | FailureEvent():
                self._outcome = event
            case ExitEvent():
                self._exit_status = event.status

    def _record_supervisor_line(self, line: str) -> None:
        if line:  # empty lines only test whether the pipe is open
            self._supervisor_output.append(line)

    def _read_log(self) -> str:
        worker_log = (self.directory / supervisor.LOG_FILE).read_bytes().decode(errors="replace")
        return worker_log + "\n".join(self._supervisor_output)
