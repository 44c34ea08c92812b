"""Installation of the job packages into a virtual environment, with uv. Standard library only.

The supervisor runs it before the first job, so that it has a job's progress display and cancellation.
"""

import os
import platform
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from spinscout.core.progress import ProgressEvent

PYTHON_VERSION = "3.14"  # as in .python-version
_FALLBACK_PYTHON_VERSIONS = ">=3.12,<3.15"  # of an installed interpreter, if uv cannot download PYTHON_VERSION
_STAMP_FILE = "spinscout-requirements.txt"  # written last, so that an interrupted installation is resumed

CommandRunner = Callable[[Sequence[str], Mapping[str, str], ProgressEvent], int]
"""Runs a command with the given environment variables, reports the event meanwhile, and returns the exit status."""


class InstallationError(Exception):
    """A step of the installation failed."""


@dataclass(frozen=True)
class Installation:
    """A virtual environment and the packages that it must contain.

    Attributes:
        directory: The parent of the environment and of the interpreter that uv may download.
        requirements: The requirement specifiers, such as "numba>=0.68".
    """

    directory: str
    requirements: list[str]

    @property
    def environment(self) -> Path:
        """The directory of the virtual environment."""
        return Path(self.directory) / "environment"

    @property
    def is_complete(self) -> bool:
        """Whether the environment was installed with these requirements, and its interpreter still exists."""
        stamp = self.environment / _STAMP_FILE
        has_files = stamp.is_file() and get_interpreter(self.environment).exists()
        return has_files and stamp.read_text(encoding="utf-8").splitlines() == self.requirements


def get_interpreter(environment: Path) -> Path:
    """Return the interpreter of a virtual or conda environment, without resolving its symbolic link."""
    if os.name != "nt":
        return environment / "bin" / "python"
    conda_python = environment / "python.exe"
    return conda_python if conda_python.exists() else environment / "Scripts" / "python.exe"


def is_apple_silicon() -> bool:
    """Return whether this is an Apple silicon Mac, also under Rosetta, where `platform.machine()` is x86_64."""
    return platform.system() == "Darwin" and "ARM64" in platform.version()


def _install_uv(directory: Path, run_command: CommandRunner) -> str:
    """Download the latest uv, whose table of CUDA builds is current, into `directory`, and return its path."""
    command = [sys.executable, "-m", "pip", "install", "--no-input", "--only-binary", "uv", "--target", str(directory)]
    status = run_command([*command, "uv"], os.environ, ProgressEvent(0, "Installing: downloading uv"))
    uv = shutil.which("uv", path=os.pathsep.join(str(directory / name) for name in ("bin", "Scripts")))
    if status or not uv:
        raise InstallationError("pip could not download uv")
    return uv


def install_environment(
    installation: Installation, temporary_directory: Path, variables: Mapping[str, str], run_command: CommandRunner
) -> None:
    """Create or complete the environment of `installation`. Slicer's Python is not modified.

    Args:
        installation: The environment and its requirements.
        temporary_directory: Receives uv.
        variables: The environment variables for uv, without Slicer's library paths.
        run_command: Runs each step.

    Raises:
        InstallationError: A step failed; its output is in the job's log.
    """
    uv = _install_uv(temporary_directory / "uv", run_command)
    defaults = {"UV_PYTHON_INSTALL_DIR": str(Path(installation.directory) / "python"), "UV_SYSTEM_CERTS": "1"}

    def run_uv(fraction: float, step: str, *arguments: str, **overrides: str) -> bool:
        command = [uv, "--color", "never", "--directory", str(temporary_directory), *arguments]
        event = ProgressEvent(fraction, f"Installing: {step}")
        return run_command(command, defaults | dict(variables) | overrides, event) == 0

    python = get_interpreter(installation.environment)
    stamp = installation.environment / _STAMP_FILE
    stamp.unlink(missing_ok=True)
    if not python.exists():
        versions = [PYTHON_VERSION, _FALLBACK_PYTHON_VERSIONS]
        if is_apple_silicon():  # torch has no build for an Intel interpreter, which uv would select under Rosetta
            versions = [f"cpython-{PYTHON_VERSION}-macos-aarch64-none"]
        create = ("venv", "--clear", str(installation.environment), "--python")
        if not any(run_uv(0.05, "Python", *create, version) for version in versions):
            raise InstallationError(f"uv could not download Python {PYTHON_VERSION}")

    install = ("pip", "install", "--python", str(python))
    torch = [requirement for requirement in installation.requirements if requirement.startswith("torch")]
    # If PyTorch's own index is unreachable, the next step installs the default index's build.
    run_uv(0.15, "torch for this GPU driver", *install, "--torch-backend", "auto", *torch, UV_HTTP_RETRIES="1")
    if not run_uv(0.6, "packages", *install, *installation.requirements):
        raise InstallationError("uv could not install the packages")
    stamp.write_text("\n".join(installation.requirements), encoding="utf-8")
