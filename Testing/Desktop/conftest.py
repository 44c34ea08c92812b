"""Starts the desktop application that SPINSCOUT_SLICER names, and calls the functions of in_slicer/ in it."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

CHECKOUT = Path(__file__).parents[2]
MODULE_DIRECTORIES = [CHECKOUT / name for name in ("CESTAnomaly", "IRISDenoise", "ASLQC")]
CALL_TIMEOUT_S = 900


class Desktop:
    """A running Slicer. Requests and responses are files in `directory`."""

    def __init__(self, directory, process):
        self.directory = directory
        self.process = process

    def call_function(self, module, function):
        """Return the function's value. An exception, or an error in Slicer's log, fails the test."""
        response_path = self.directory / "response.json"
        (self.directory / "request.tmp").write_text(json.dumps([module, function]))
        (self.directory / "request.tmp").rename(self.directory / "request.json")
        deadline = time.monotonic() + CALL_TIMEOUT_S
        while not response_path.exists():
            log = (self.directory / "log.txt").read_text(errors="replace")
            assert self.process.poll() is None and time.monotonic() < deadline, f"Slicer does not respond:\n{log}"
            time.sleep(0.2)
        response = json.loads(response_path.read_text())
        response_path.unlink()
        if response["errors"]:
            pytest.fail("\n".join(response["errors"]), pytrace=False)
        return response["value"]


@contextmanager
def start_desktop(directory, module_directories):
    if not (executable := os.environ.get("SPINSCOUT_SLICER")):
        pytest.skip("SPINSCOUT_SLICER does not name a Slicer executable")
    command = [executable, "--no-splash", "--disable-settings", "--ignore-slicerrc"]
    command += ["--python-script", Path(__file__).with_name("in_slicer") / "server.py"]
    if module_directories:
        command += ["--additional-module-paths", *module_directories]
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        if not shutil.which("xvfb-run"):
            pytest.skip("there is no display, and xvfb-run is not installed")
        command = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1920x1080x24", *command]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "SPINSCOUT_DESKTOP_DIRECTORY": str(directory),
        "SPINSCOUT_PYTHON": sys.executable,
        "XDG_CONFIG_HOME": str(directory / "config"),
        "XDG_CACHE_HOME": str(directory / "cache"),
    }
    with (directory / "log.txt").open("ab") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        yield Desktop(directory, process)
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.terminate()
        process.terminate()
        process.wait()


@pytest.fixture(scope="session")
def desktop(tmp_path_factory):
    with start_desktop(tmp_path_factory.mktemp("desktop"), MODULE_DIRECTORIES) as application:
        yield application


@pytest.fixture
def new_desktop(tmp_path_factory):
    """A Slicer that the test may quit."""
    with start_desktop(tmp_path_factory.mktemp("new-desktop"), MODULE_DIRECTORIES) as application:
        yield application


@pytest.fixture
def desktop_without_extension(tmp_path_factory):
    with start_desktop(tmp_path_factory.mktemp("bare-desktop"), []) as application:
        yield application
