"""A simulated ASL cohort, written as a BIDS data set."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from spinscout import __version__
from spinscout.core import results
from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress
from spinscout.errors import InputError
from spinscout.io.images.nifti import write_nifti
from spinscout.io.results.staging import check_output_directory, stage_result
from spinscout.settings import SimulateAslSettings

LABELS = "labels.tsv"
MAX_SCANS = 5000
_README = (
    "Simulated arterial spin labelling scans from `spinscout simulate asl`. No person was scanned.",
    f"{LABELS} lists each scan's artefacts, and the severity of its worst from 0 (subtle) to 1 (gross).",
)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")


def simulate_asl(
    output: str | Path, settings: SimulateAslSettings | None = None, progress: ProgressCallback = ignore_progress
) -> dict[str, Any]:
    """Write one scan for each subject, and a table that says which are outliers and why."""
    settings = settings or SimulateAslSettings()
    output = Path(output)
    if not 0 < settings.scans <= MAX_SCANS:
        raise InputError(f"{settings.scans} is out of range", f"Use 1 to {MAX_SCANS}", "--scans")
    if settings.outliers > 1:
        raise InputError(
            f"{settings.outliers} is not a fraction", "Give a number from 0 to 1, such as 0.15", "--outliers"
        )
    check_output_directory(output, [])
    # Deferred, so that invalid input is rejected before torch is imported.
    from spinscout.simulate.asl.artefacts import assign_artefacts
    from spinscout.simulate.asl.protocols import PROTOCOLS
    from spinscout.simulate.asl.scanner import simulate_scan

    protocols = list(PROTOCOLS.values()) if settings.protocol == "mixed" else [PROTOCOLS[settings.protocol]]
    outliers = round(settings.scans * settings.outliers)
    assignments = assign_artefacts(np.random.default_rng(settings.seed), settings.scans, outliers)
    summary = {"job": "simulate asl", "settings": asdict(settings), "scans": settings.scans, "outliers": outliers}
    labels = ["scan\toutlier\treasons\tseverity"]
    participants = ["participant_id\tage"]
    with stage_result(output, summary, list) as stage:
        for index, artefacts in enumerate(assignments):
            progress(ProgressEvent(index / settings.scans, "Simulating"))
            subject = f"sub-{index + 1:04}"
            protocol = protocols[index % len(protocols)]
            scan = simulate_scan((settings.seed, index + 1), protocol, artefacts)
            directory = stage / subject / "perf"
            directory.mkdir(parents=True)
            series = results.get_image_path(directory, f"{subject}_asl")
            write_nifti(series, scan.series, protocol.build_sidecar())
            _write_lines(directory / f"{subject}_aslcontext.tsv", ["volume_type", *protocol.context])
            if scan.m0:
                sidecar = {**protocol.build_m0_sidecar(), "IntendedFor": f"perf/{series.name}"}
                write_nifti(results.get_image_path(directory, f"{subject}_m0scan"), scan.m0, sidecar)
            verdict = f"true\t{','.join(artefacts)}\t{max(artefacts.values()):.3f}" if artefacts else "false\t\tn/a"
            labels.append(f"{series.relative_to(stage).as_posix()}\t{verdict}")
            participants.append(f"{subject}\t{scan.age_years:.0f}")
        description = {
            "Name": "Simulated ASL cohort",
            "BIDSVersion": "1.9.0",
            "DatasetType": "raw",
            "GeneratedBy": [{"Name": "SpinScout", "Version": __version__}],
        }
        _write_lines(stage / "dataset_description.json", [json.dumps(description, indent=1)])
        _write_lines(stage / "README", _README)
        _write_lines(stage / ".bidsignore", [LABELS, results.SUMMARY])
        _write_lines(stage / "participants.tsv", participants)
        _write_lines(stage / LABELS, labels)
    progress(ProgressEvent(1, "Simulating"))
    return summary
