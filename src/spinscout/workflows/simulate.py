"""A simulated cohort, written as ParaVision studies."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from spinscout.core import results
from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress
from spinscout.errors import InputError
from spinscout.io.images.nifti import write_nifti
from spinscout.io.results.staging import check_output_directory, stage_result
from spinscout.io.tables.writing import write_table
from spinscout.settings import SimulateSettings
from spinscout.simulate.cest.paravision import build_study_files
from spinscout.simulate.cest.scanner import simulate_exam

SHEET = "study.csv"
TRUTH = "truth"
MAX_RATS = 1000


def simulate_cest(
    output: str | Path, settings: SimulateSettings | None = None, progress: ProgressCallback = ignore_progress
) -> dict[str, Any]:
    """Write a ParaVision study for each rat, its true masks and fields, and a sheet that lists them."""
    settings = settings or SimulateSettings()
    output = Path(output)
    groups = {
        "healthy": settings.healthy,
        "2h": settings.stroke_2h,
        "6h": settings.stroke_6h,
        "24h": settings.stroke_24h,
    }
    total = sum(groups.values())
    if not 0 < total <= MAX_RATS or settings.noise > 1:
        raise InputError(
            f"the cohort has {total} rats and noise {settings.noise}",
            f"Use 1 to {MAX_RATS} rats, and a noise of at most 1",
        )
    check_output_directory(output, [])
    rows: list[dict[str, str]] = []
    summary = {"job": "simulate cest", "settings": asdict(settings), "rats": rows}
    with stage_result(output, summary, list) as stage:
        (stage / TRUTH).mkdir()
        for group_index, (group, count) in enumerate(groups.items()):
            for index in range(count):
                progress(ProgressEvent(len(rows) / total, "Simulating"))
                name = f"{'healthy' if group == 'healthy' else f'stroke-{group}'}-{index + 1:02}"
                exam = simulate_exam(
                    (settings.seed, group_index, index), None if group == "healthy" else group, settings.noise
                )
                for relative, content in build_study_files(
                    name, exam, f"2.25.{settings.seed}.{group_index}.{index}"
                ).items():
                    (stage / name / relative).parent.mkdir(parents=True, exist_ok=True)
                    (stage / name / relative).write_bytes(content)
                for kind, image in {
                    "lesion": exam.lesion,
                    "brain": exam.brain,
                    "b0": exam.b0_ppm,
                    "b1": exam.b1,
                }.items():
                    write_nifti(results.get_image_path(stage / TRUTH, f"{name}_{kind}"), image)
                rows.append(
                    {
                        "subject": name,
                        "path": name,
                        "group": "healthy" if group == "healthy" else "stroke",
                        "timepoint": "" if group == "healthy" else group,
                        "role": "train" if group == "healthy" else "test",
                        "truth": f"{TRUTH}/{name}_lesion.nii.gz",
                    }
                )
        write_table(stage / SHEET, list(rows[0]), rows)
    progress(ProgressEvent(1, "Simulating"))
    return summary
