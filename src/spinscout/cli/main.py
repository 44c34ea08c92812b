"""The entry point of `spinscout`. Each workflow is imported only when it runs, which keeps --help and `info` fast."""

import importlib
import sys

import typer

from spinscout.cli.app import app
from spinscout.cli.options import expand_multivalue_options
from spinscout.errors import InputError
from spinscout.jobs.runtime import EXIT_BAD_INPUT, escape_unencodable_output, limit_openmp_spinning
from spinscout.workflows.executors.outcome import OUT_OF_MEMORY

_COMMAND_MODULES = ("cest", "quantification", "study", "asl", "simulate_asl", "doctor")  # in the order of --help
_MULTIVALUE_OPTIONS = ("--truth", "--within")

for _module_name in _COMMAND_MODULES:
    importlib.import_module(f"spinscout.cli.commands.{_module_name}")


def run(arguments: list[str]) -> int:
    """Run the command with `arguments`, which exclude the program name, and return its exit status."""
    arguments = expand_multivalue_options(arguments or ["--help"], _MULTIVALUE_OPTIONS)
    try:
        return int(app(arguments, "spinscout", standalone_mode=False) or 0)
    except InputError as error:
        message = str(error)
    except typer.TyperException as error:
        message = _format_usage_error(error)
    except MemoryError:
        message = str(OUT_OF_MEMORY)
    print(f"Error: {message}", file=sys.stderr)
    return EXIT_BAD_INPUT


def main() -> None:
    """Set up the process, run its command line, and exit."""
    limit_openmp_spinning()
    escape_unencodable_output()
    sys.exit(run(sys.argv[1:]))


def _format_usage_error(error: typer.TyperException) -> str:
    context = getattr(error, "ctx", None)
    command = context.command_path if context else "spinscout"
    cause = " ".join(error.format_message().replace("Value error, ", "").split())
    if not cause.endswith((".", "?")):
        cause += "."
    return f"{cause} See `{command} --help`."
