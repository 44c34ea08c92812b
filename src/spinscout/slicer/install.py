"""Selection of the job interpreter: the user's, SpinScout's own environment, or Slicer's Python."""

import os
import platform
from pathlib import Path

import qt
import slicer
import slicer.packaging

from spinscout.errors import InputError
from spinscout.jobs.installation import Installation, get_interpreter, is_apple_silicon
from spinscout.jobs.supervisor import PYTHON_VARIABLE
from spinscout.slicer.resources import ROOT

HOME_VARIABLE = "SPINSCOUT_HOME"  # overrides the directory of SpinScout's own environment
# An application setting, not a scene parameter: an untrusted scene must not select an executable.
_PYTHON_SETTING = "SpinScout/Python"

_job_python = slicer.util.settingsValue(_PYTHON_SETTING, "")
_exported_python = ""  # any other value of PYTHON_VARIABLE was set by the user, and overrides the setting


def get_job_python() -> str:
    """Return the interpreter or environment directory that the user selected, or an empty string."""
    return str(_job_python)


def set_job_python(path: str) -> None:
    """Store the user's interpreter or environment directory in the application settings."""
    global _job_python
    _job_python = path
    os.environ.pop(PYTHON_VARIABLE, None)
    qt.QSettings().setValue(_PYTHON_SETTING, path)
    export_job_python()


def get_installation() -> Installation:
    """Return SpinScout's own environment, which all Slicer versions of this user share."""
    data_directory = qt.QStandardPaths.writableLocation(qt.QStandardPaths.GenericDataLocation)
    directory = Path(os.environ.get(HOME_VARIABLE) or Path(data_directory) / "SpinScout").absolute()
    requirements = slicer.packaging.load_pyproject_dependencies(ROOT / "pyproject.toml")
    return Installation(str(directory), list(map(str, requirements)))


def export_job_python() -> None:
    """Set the variable from which jobs and CLI modules read their interpreter; empty means Slicer's Python."""
    global _job_python, _exported_python
    if os.environ.get(PYTHON_VARIABLE, "") not in ("", _exported_python):
        _job_python = os.environ[PYTHON_VARIABLE]
    if _job_python:
        # A directory is accepted because a file dialog on macOS resolves bin/python to the base interpreter.
        python = str(get_interpreter(Path(_job_python))) if Path(_job_python).is_dir() else _job_python
    else:
        installation = get_installation()
        python = str(get_interpreter(installation.environment)) if installation.is_complete else ""
    os.environ[PYTHON_VARIABLE] = _exported_python = python


def request_installation() -> Installation | None:
    """Return the installation that must precede a job, after the user confirms it; None if no package is missing.

    Raises:
        InputError: The user declined, or torch has no build for this machine.
    """
    export_job_python()
    requirements = slicer.packaging.load_pyproject_dependencies(ROOT / "pyproject.toml")
    if os.environ[PYTHON_VARIABLE] or all(map(slicer.packaging.pip_check, requirements)):
        return None
    if platform.system() == "Darwin" and not is_apple_silicon():
        raise InputError("the required torch version has no build for Intel Macs", "Use another computer")
    installation = get_installation()
    question = (
        f"SpinScout needs Python packages, which it installs into {installation.directory}. "
        "Slicer's own Python is not changed. They take about 2 GB, or up to 8 GB with GPU support.\n\nInstall them now?"
    )
    if not slicer.util.confirmOkCancelDisplay(question, "SpinScout", detailedText="\n".join(installation.requirements)):
        raise InputError(
            "SpinScout's packages are not installed",
            "Confirm the installation, or select an environment under Settings > Python for jobs",
        )
    return installation
