"""The `demo` job: simulation, training, detection and evaluation in one run."""

from pathlib import Path
from typing import Any

from spinscout.compute.device import select_device
from spinscout.core.progress import ProgressCallback, ignore_progress, scale_progress
from spinscout.settings import CestSettings, ComputeSettings, EvaluateSettings, SimulateSettings, TrainSettings
from spinscout.workflows.cest import cest
from spinscout.workflows.evaluate import evaluate
from spinscout.workflows.simulate import simulate_cest
from spinscout.workflows.train import train

# The names of the demo's outputs within its directory.
COHORT = "simulated-rats"
MODEL = "simulated-model.safetensors"
RESULT = "result"


def demo(
    output: str | Path, settings: ComputeSettings | None = None, progress: ProgressCallback = ignore_progress
) -> dict[str, Any]:
    """Simulate six healthy rats and one with a stroke, train on the six, and score the seventh.

    Returns:
        The stroke rat's summary, with its metrics against the simulated lesion.
    """
    settings = settings or ComputeSettings()
    select_device(settings.device)  # rejects an unusable device before anything is written
    cohort_directory, model_path, result_directory = (Path(output) / name for name in (COHORT, MODEL, RESULT))

    simulation = SimulateSettings(healthy=6, stroke_2h=1, stroke_6h=0, stroke_24h=0, seed=settings.seed)
    *controls, stroke = simulate_cest(cohort_directory, simulation, scale_progress(progress, 0, 0.1))["rats"]

    training = TrainSettings(device=settings.device, seed=settings.seed)
    train(
        [cohort_directory / rat["path"] for rat in controls], model_path, training, scale_progress(progress, 0.1, 0.9)
    )

    scoring = CestSettings(model=str(model_path), device=settings.device, seed=settings.seed)
    summary = cest(cohort_directory / stroke["path"], result_directory, scoring, scale_progress(progress, 0.9, 1))
    evaluation = evaluate([result_directory], EvaluateSettings(truth=(str(cohort_directory / stroke["truth"]),)))
    return summary | dict(evaluation["mean"])
