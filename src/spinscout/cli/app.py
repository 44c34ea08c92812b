"""The Typer applications to which the modules in `commands` add their subcommands, and their shared parameters."""

from pathlib import Path
from typing import Annotated

import typer
from typer.core import TyperArgument, TyperOption

from spinscout import __version__

# Typer prints Python types in --help, such as <bool> for a flag and <list[Path]> for an argument. It has no setting
# against that, and no hook for subclasses of its parameters.
TyperOption.display_type_rich = lambda option, ctx: option.metavar  # type: ignore[method-assign, assignment]
TyperArgument.display_type_rich = lambda argument, ctx: None  # type: ignore[method-assign, assignment]

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
simulate_app = typer.Typer(help="Write simulated data.")
app.add_typer(simulate_app, name="simulate")

InputPath = Annotated[Path, typer.Argument(metavar="INPUT", help="A Bruker, NIfTI, NRRD, DICOM or .mat path.")]
OutputDirectory = Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Directory for the results.")]
OutputSeries = Annotated[Path, typer.Option("-o", "--output", metavar="OUT.nii.gz", help="File to write.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"spinscout {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """CEST maps, lesion detection and ASL quality control from MRI scanner data."""
