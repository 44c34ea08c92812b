"""A script that runs one worker, and cleans up whether the job finishes, crashes, is cancelled or is orphaned.

It runs until the keep-alive file is deleted, or until its standard output is closed because the client was killed.
It is started by its path in Slicer's Python, so it needs only the standard library.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

if __name__ == "__main__":  # a script that is started by its path has no access to its package otherwise
    sys.path.insert(0, str(Path(__file__).parents[2]))

from spinscout.core.progress import ProgressEvent
from spinscout.jobs.events import EVENTS_FILE, ExitEvent, FailureEvent, StagingEvent, read_events, send_event
from spinscout.jobs.installation import (
    Installation,
    InstallationError,
    get_interpreter,
    install_environment,
    is_apple_silicon,
)

PYTHON_VARIABLE = "SPINSCOUT_PYTHON"  # names an external interpreter for the worker
REQUEST_FILE = "request.json"
INSTALLATION_FILE = "installation.json"  # exists if the job packages must be installed first
LOG_FILE = "log.txt"
KEEP_ALIVE_FILE = "keep-alive"
POLL_INTERVAL_S = 0.05
CREATE_NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)  # exists on Windows only

_SAVED_VARIABLE_PREFIX = "APPLAUNCHER_0_"  # Slicer's launcher saves the startup environment under this prefix
_DETACHED_FLAG = "--detached"
_UV_PROGRESS_PREFIXES = ("Downloading ", "Downloaded ", "Prepared ", "Installed ")
_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2
# The worker imports this copy of the package, even if its interpreter has another one installed.
_WORKER_SCRIPT = (
    "import sys; sys.path.insert(0, sys.argv[1]); from spinscout.jobs.worker import main; main(sys.argv[2])"
)


def restore_startup_environment(slicer_environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment in which Slicer was started; Slicer's paths and libraries break an external Python."""
    saved_environment = {
        name.removeprefix(_SAVED_VARIABLE_PREFIX): value
        for name, value in slicer_environment.items()
        if name.startswith(_SAVED_VARIABLE_PREFIX)
    }
    environment = saved_environment or slicer_environment
    return {name: value for name, value in environment.items() if name not in ("PYTHONHOME", "PYTHONPATH")}


def build_native_command(python: str) -> list[str]:
    """Return the command that starts the interpreter `python` in the machine's native architecture.

    On Apple silicon, Slicer runs under Rosetta. A universal Python would inherit that, and then fail to load torch.
    """
    if is_apple_silicon() and shutil.which(python):
        return ["/usr/bin/arch", "-arm64", "-x86_64", python]
    return [python]


def _start_worker(job_directory: Path) -> subprocess.Popen[bytes]:
    if external_python := os.environ.get(PYTHON_VARIABLE):
        interpreter = build_native_command(external_python)
        environment = restore_startup_environment(os.environ)
    else:
        interpreter = [sys.executable]
        environment = dict(os.environ)
    # SimpleITK must not load Slicer's ITK plug-ins. Slicer hides them from its CLI modules in the same way.
    environment["ITK_AUTOLOAD_PATH"] = ""
    environment["PYTHONIOENCODING"] = "utf-8:backslashreplace"
    command = [*interpreter, "-P", "-c", _WORKER_SCRIPT, str(Path(__file__).parents[2]), str(job_directory)]
    return _start_process(job_directory, command, environment)


def _start_process(
    job_directory: Path, command: Sequence[str], environment: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    with (job_directory / LOG_FILE).open("ab") as log_file:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            env=environment,
            creationflags=CREATE_NO_WINDOW,
        )


def _is_client_connected(job_directory: Path) -> bool:
    try:
        os.write(_STDOUT_DESCRIPTOR, b"\n")
    except OSError:
        return False
    return (job_directory / KEEP_ALIVE_FILE).exists()


def _run_installation_step(
    job_directory: Path, command: Sequence[str], environment: Mapping[str, str], event: ProgressEvent
) -> int:
    """Run `command` and report its downloads; raise InstallationError if the client disconnects."""
    send_event(job_directory, event)
    with (job_directory / LOG_FILE).open("rb") as log_file:
        log_file.seek(0, os.SEEK_END)
        process = _start_process(job_directory, command, environment)
        try:
            while process.poll() is None:
                if not _is_client_connected(job_directory):
                    raise InstallationError("the installation was cancelled")
                for line in log_file.read().decode(errors="replace").splitlines():
                    if line.strip().startswith(_UV_PROGRESS_PREFIXES):
                        send_event(job_directory, replace(event, step=f"{event.step}. {line.strip()}"))
                time.sleep(POLL_INTERVAL_S)
        finally:
            process.kill()
    return process.wait()


def _install_packages(job_directory: Path) -> bool:
    """Run the job's installation, if it has one, and return whether the worker can start."""
    if not (job_directory / INSTALLATION_FILE).exists():
        return True
    installation = Installation(**json.loads((job_directory / INSTALLATION_FILE).read_bytes()))
    run_step = partial(_run_installation_step, job_directory)
    try:
        install_environment(installation, job_directory, restore_startup_environment(os.environ), run_step)
    except (InstallationError, OSError) as error:
        message = (
            f"The packages were not installed into {installation.directory}: {error}. Check the connection and the "
            "free disk space, or select an environment under Settings > Python for jobs."
        )
        send_event(job_directory, FailureEvent(message))
        return False
    os.environ[PYTHON_VARIABLE] = str(get_interpreter(installation.environment))
    send_event(job_directory, ProgressEvent(0, "Starting"))
    return True


def _run_worker(job_directory: Path) -> int:
    """Run the worker until it exits or the client disconnects, remove its staging directories, return its status."""
    # The file is opened first, so that it stays readable if the job directory is deleted.
    with (job_directory / EVENTS_FILE).open("rb") as events_file:
        try:
            worker = _start_worker(job_directory)
        except OSError as error:
            python = os.environ.get(PYTHON_VARIABLE) or sys.executable
            message = f"{python}: the interpreter cannot be started ({error.strerror}). Correct the Python for jobs."
            send_event(job_directory, FailureEvent(message))
            return 1
        while worker.returncode is None and _is_client_connected(job_directory):
            with suppress(subprocess.TimeoutExpired):
                worker.wait(POLL_INTERVAL_S)
        worker.kill()  # the processes of a batch exit with their parent
        status = worker.wait()
        events, _ = read_events(events_file)
    for event in events:
        if isinstance(event, StagingEvent):
            shutil.rmtree(event.path, ignore_errors=True)
    return status


def _supervise_job(job_directory: Path) -> None:
    """Run the job, and remove its directory once the client has disconnected.

    If the exit event cannot be written, as on a full disk, this process exits at once, which the client also detects.
    """
    try:
        send_event(job_directory, ExitEvent(_run_worker(job_directory) if _install_packages(job_directory) else 1))
        while _is_client_connected(job_directory):
            time.sleep(POLL_INTERVAL_S)
    finally:
        shutil.rmtree(job_directory, ignore_errors=True)


def _restart_detached() -> None:
    """Start this script again outside the client's process tree, which Slicer kills to cancel a CLI module."""
    subprocess.Popen(
        [sys.executable, "-P", *sys.argv, _DETACHED_FLAG],
        stdin=subprocess.DEVNULL,
        stdout=_STDOUT_DESCRIPTOR,
        stderr=_STDERR_DESCRIPTOR,
        start_new_session=True,
        creationflags=CREATE_NO_WINDOW,
    )


if __name__ == "__main__":
    if sys.argv[-1] == _DETACHED_FLAG:
        _supervise_job(Path(sys.argv[1]))
    else:
        _restart_detached()
