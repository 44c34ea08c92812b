"""The `quantify` job: from one exam to maps of exchange rate and concentration."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from spinscout.cest.exam import Exam
from spinscout.cest.quantification.solutes import parse_solutes
from spinscout.core import quantification, results
from spinscout.core.progress import ProgressCallback, ignore_progress, scale_progress
from spinscout.io.exam.formats import Paths
from spinscout.settings import QuantifySettings
from spinscout.workflows.quantification_steps.inputs import select_exam_scans

if TYPE_CHECKING:
    import pandas as pd

    from spinscout.cest.quantification.exchange import Exchange


def quantify(
    inputs: Paths, output: str | Path, settings: QuantifySettings, progress: ProgressCallback = ignore_progress
) -> dict[str, Any]:
    """Fit the Bloch-McConnell equations to one exam, and write a result directory.

    Args:
        inputs: The exam's directory or file, or the paths of its CEST scans.
        output: The result directory.
        settings: The options of `spinscout quantify`, with at least one solute.
        progress: Receives progress events.

    Returns:
        The content of `summary.json`.
    """
    solutes = parse_solutes(settings.solute)
    selection = select_exam_scans(inputs, Path(output), settings)

    # Deferred, so that bad input is rejected before the seconds that importing torch takes.
    from spinscout.cest.quantification.exchange import quantify_exchange
    from spinscout.io.exam.pulse_sequence import read_pulse_sequence
    from spinscout.workflows.quantification_steps.result import ANALYSIS_END, JobResult, write_job_result

    sequence_paths = [Path(path) for path in settings.sequence]
    sequences = [read_pulse_sequence(path) for path in sequence_paths]

    def analyse_exam(exam: Exam, _: Path) -> JobResult:
        exchange = quantify_exchange(
            exam,
            settings.solute,
            mt=settings.mt,
            sequences=sequences,
            repetition_time_s=settings.repetition_time,
            flip_angle_degrees=settings.flip_angle,
            motion=settings.motion,
            device=settings.device,
            progress=scale_progress(progress, 0, ANALYSIS_END),
        )
        primary_names = [f"{solute.name}_{quantity}" for solute in solutes for quantity in ("rate", "mm")]
        signals = {results.MEASURED: exchange.measured, results.FITTED: exchange.fitted}
        return JobResult(
            maps=exchange,
            primary_names=[*primary_names, "mt_rate", "mt_fraction"],
            summary={"solver": exchange.solver, "device": exchange.device},
            tables={quantification.REGION_SIGNALS: _build_signal_table(exchange)},
            images={name: exchange.frames.create_map(values, "fraction of S0") for name, values in signals.items()},
        )

    return write_job_result(
        "quantify", selection, Path(output), settings, analyse_exam, other_inputs=sequence_paths, progress=progress
    )


def _build_signal_table(exchange: "Exchange") -> "pd.DataFrame":
    """Return a row for each region and frame."""
    import pandas as pd

    from spinscout.cest.quantification.frames import compute_finite_mean

    return pd.concat(
        pd.DataFrame(
            {
                "region": region,
                "frame": range(1, len(exchange.offsets_ppm) + 1),
                "offset_ppm": exchange.offsets_ppm,
                "b1_ut": exchange.b1_ut,
                "saturation_s": exchange.saturation_s,
                "measured": compute_finite_mean(exchange.measured[voxels], axis=0),
                "fitted": compute_finite_mean(exchange.fitted[voxels], axis=0),
            }
        )
        for region, voxels in exchange.frames.regions.items()
    )
