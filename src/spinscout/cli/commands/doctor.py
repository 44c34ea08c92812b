"""The subcommand that reports this machine's capabilities."""

from typing import Any

from spinscout.cli import console
from spinscout.cli.app import JsonFlag, app


@app.command("doctor")
def run_doctor(as_json: JsonFlag = False) -> None:
    """Show this machine's devices, back ends and versions."""
    from spinscout.workflows.doctor import doctor

    summary = doctor()
    if as_json:
        console.print_json(summary)
    else:
        _print_summary(summary)


def _print_summary(summary: dict[str, Any]) -> None:
    print("SpinScout {spinscout} on Python {python} ({executable}), {platform}".format(**summary))
    print("Threads: {torch} for torch, {numba} for numba\n".format(**summary["threads"]))
    rows = [("Device", "Back end", "Status")]
    for device in summary["devices"]:
        label = f"cuda ({device['name']})" if device["device"] == "cuda" and device["name"] else device["device"]
        for probe in device["backends"] or [{"backend": "-", "problem": device["problem"]}]:
            status = f"unavailable: {probe['problem']}" if probe["problem"] else "works"
            rows.append((label, probe["backend"], status))
    console.print_table(rows)
    print("\n--device auto selects {device}, with the {backend} back end.\n".format(**summary["auto"]))
    versions = [(library, version or "not installed") for library, version in summary["versions"].items()]
    console.print_table([("Library", "Version"), *versions])
