"""The subcommand that simulates ASL cohorts."""

from spinscout.cli import console
from spinscout.cli.app import OutputDirectory, simulate_app
from spinscout.cli.options import add_settings_options
from spinscout.settings import SimulateAslSettings


@simulate_app.command("asl")
@add_settings_options
def run_simulate_asl(output: OutputDirectory, *, settings: SimulateAslSettings) -> None:
    """Write a cohort of ASL scans as a BIDS data set, with a table of their artefacts."""
    with console.show_progress() as progress:
        from spinscout.workflows.simulate_asl import LABELS, simulate_asl

        summary = simulate_asl(output, settings, progress)
    console.print_notes(summary.get("notes", ()))
    print(f"Simulated scans: {summary['scans']}. With artefacts: {summary['outliers']}. See {output / LABELS}")
