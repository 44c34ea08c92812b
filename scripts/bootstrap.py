"""Install SpinScout from this checkout into .venv, on the Python that .python-version names.

Usage: bootstrap.py [EXTRAS], such as `test` or `test,benchmark`. With `test`, .venv-slicer is also created, on the
Python that Slicer embeds. This script runs on Python 3.8 or newer and uses the standard library and uv only.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
MAIN_ENVIRONMENT = CHECKOUT / ".venv"
SLICER_ENVIRONMENT = CHECKOUT / ".venv-slicer"
UV_ENVIRONMENT = CHECKOUT / ".venv-uv"
SLICER_PYTHON_VERSION = "3.12"


def get_executable(environment: Path, name: str) -> Path:
    """Return the path of a virtual environment's executable."""
    return environment / "Scripts" / f"{name}.exe" if os.name == "nt" else environment / "bin" / name


def run_command(*command: str | Path, **variables: str) -> subprocess.CompletedProcess[str]:
    """Run a command in the checkout with additional environment variables, and capture its output."""
    environment = {**os.environ, **variables}
    return subprocess.run(command, cwd=CHECKOUT, env=environment, capture_output=True, text=True, errors="replace")


def find_or_install_uv() -> str:
    """Return uv from PATH, or install it into an environment of its own."""
    local_uv = get_executable(UV_ENVIRONMENT, "uv")
    path_uv = shutil.which("uv")
    if path_uv and run_command(path_uv, "--version").returncode == 0:  # a shim of pyenv may fail
        return path_uv
    if not local_uv.exists():
        if run_command(sys.executable, "-m", "venv", UV_ENVIRONMENT).returncode == 0:
            run_command(get_executable(UV_ENVIRONMENT, "python"), "-m", "pip", "install", "uv")
        if not local_uv.exists():
            sys.exit("uv could not be installed with pip. Install it (https://docs.astral.sh/uv/) and run this again.")
    return str(local_uv)


def build_interpreter_search_path() -> str:
    """Return PATH followed by pyenv's inactive interpreters, which uv does not find through pyenv's shims."""
    pyenv_root = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return os.pathsep.join([os.environ.get("PATH", ""), *map(str, sorted(pyenv_root.glob("versions/*/bin")))])


def create_environment(uv: str, environment: Path, python_version: str) -> None:
    """Create a virtual environment, unless it already exists on `python_version`. uv downloads a missing Python."""
    python = get_executable(environment, "python")
    if python.exists() and run_command(python, "--version").stdout.startswith(f"Python {python_version}."):
        return
    command = (uv, "venv", "--clear", "--seed", "--python", python_version, environment)
    result = run_command(*command, PATH=build_interpreter_search_path())
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2].strip()
        sys.exit(f"Install Python {python_version} and run this again: uv could not create {environment} ({cause}).")


def install_packages(uv: str, environment: Path, extras: list[str], *options: str) -> None:
    """Install the checkout in editable mode, with the torch build that suits the GPU driver where it is reachable."""
    print(f"Installing SpinScout and its dependencies into {environment.name}.", flush=True)
    install = (uv, "pip", "install", "--python", get_executable(environment, "python"), *options)
    # Selects the CPU build where there is no GPU. On Linux, PyPI's build includes gigabytes of CUDA libraries.
    if run_command(*install, "--torch-backend", "auto", "torch", UV_HTTP_RETRIES="0").returncode:
        print("PyTorch's own package index is unreachable: using the torch build of the default index.", flush=True)
    result = run_command(*install, "--compile-bytecode", "--editable", f".[{','.join(extras)}]" if extras else ".")
    if result.returncode:
        sys.exit(result.stderr.strip())


def set_up_environments(extras: list[str]) -> None:
    """Create and fill .venv, and with the `test` extra also .venv-slicer."""
    uv = find_or_install_uv()
    create_environment(uv, MAIN_ENVIRONMENT, (CHECKOUT / ".python-version").read_text().strip())
    install_packages(uv, MAIN_ENVIRONMENT, extras)
    if "test" in extras:
        create_environment(uv, SLICER_ENVIRONMENT, SLICER_PYTHON_VERSION)
        install_packages(uv, SLICER_ENVIRONMENT, ["slicer-test"], "--constraints", "Testing/Slicer/constraints.txt")


if __name__ == "__main__":
    set_up_environments([extra for argument in sys.argv[1:] for extra in argument.split(",")])
