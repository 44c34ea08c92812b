"""The process that runs a job for Slicer. It reads the request in a job directory, and sends its events there.

Dependencies are imported inside the jobs, so that a missing package is reported as an event, and so that listing an
exam does not wait for torch.
"""

import json
import sys
import time
import traceback
from functools import cache
from pathlib import Path
from typing import Any

from spinscout.core.progress import ProgressCallback, ProgressEvent
from spinscout.errors import InputError
from spinscout.jobs.events import DeviceEvent, FailureEvent, InputErrorEvent, ResultEvent, StagingEvent, send_event
from spinscout.jobs.process import JobRequest, get_result_directory
from spinscout.jobs.runtime import limit_openmp_spinning
from spinscout.jobs.supervisor import POLL_INTERVAL_S, REQUEST_FILE
from spinscout.settings import (
    AslSettings,
    AslTrainSettings,
    CestSettings,
    ComputeSettings,
    DenoiseSettings,
    ReadSettings,
    SimulateAslSettings,
    SimulateSettings,
    StudySettings,
    TrainSettings,
)
from spinscout.workflows.executors.outcome import OUT_OF_MEMORY


def _create_progress_sender(job_directory: Path) -> ProgressCallback:
    """Return a callback that sends each new step, and at most one event per poll interval within a step."""
    last_time = 0.0
    last_step = ""

    def send_progress(event: ProgressEvent) -> None:
        nonlocal last_time, last_step
        if event.step == last_step and time.monotonic() - last_time <= POLL_INTERVAL_S:
            return
        last_time = time.monotonic()
        last_step = event.step
        loss = None if event.loss is None else float(event.loss)  # NumPy scalars are not JSON serialisable
        send_event(job_directory, ProgressEvent(float(event.fraction), event.step, loss))

    return send_progress


def _send_device(job_directory: Path, request: JobRequest) -> None:
    from spinscout.anomaly.mamba.backends import describe_backend
    from spinscout.compute.device import select_device

    settings = ComputeSettings(device=request.settings["device"])
    send_event(job_directory, DeviceEvent(describe_backend(select_device(settings.device))))


def _create_batch_progress_sender(job_directory: Path, request: JobRequest) -> ProgressCallback:
    """Return a callback that also sends the device once this process trains.

    Everything else in a batch is computed by its executor, possibly on other machines.
    """
    send_progress = _create_progress_sender(job_directory)
    send_device_once = cache(lambda: _send_device(job_directory, request))

    def send_batch_progress(event: ProgressEvent) -> None:
        if event.loss is not None:
            send_device_once()
        send_progress(event)

    return send_batch_progress


def _run_job(job_directory: Path, request: JobRequest) -> dict[str, Any]:
    values = request.settings
    inputs = [Path(path) for path in request.inputs]
    exports = {name: Path(path) for name, path in request.exports.items()}
    output = Path(request.output) if request.output else get_result_directory(job_directory)
    if request.job in ("study", "asl", "asl-train"):
        progress = _create_batch_progress_sender(job_directory, request)
    else:
        progress = _create_progress_sender(job_directory)
    if request.job in ("cest", "train", "denoise"):
        _send_device(job_directory, request)

    match request.job:
        case "preview":
            from spinscout.jobs.preview import preview_exam

            return preview_exam(inputs[0], output, ReadSettings(**values), progress=progress)
        case "draft":
            from spinscout.jobs.preview import draft_sheet

            return draft_sheet(inputs[0], output, ReadSettings(**values))
        case "cest":
            from spinscout.jobs.exam_jobs import run_cest_job

            return run_cest_job(
                inputs,
                output,
                CestSettings(**values),
                is_temporary=not request.output,
                exports=exports,
                progress=progress,
            )
        case "denoise":
            from spinscout.jobs.exam_jobs import run_denoise_job

            return run_denoise_job(inputs[0], output, DenoiseSettings(**values), exports=exports, progress=progress)
        case "quantify" | "dynamic" | "ph":
            from spinscout.jobs.quantification_jobs import run_quantification_job

            return run_quantification_job(request.job, inputs, output, values, exports=exports, progress=progress)
        case "train":
            from spinscout.workflows.train import train

            return train(inputs, output, TrainSettings(**values), progress)
        case "study":
            from spinscout.jobs.batch_jobs import run_study_job

            return run_study_job(inputs[0], output, StudySettings(**values), exports=exports, progress=progress)
        case "asl":
            from spinscout.jobs.batch_jobs import run_asl_job

            node_names = {Path(path): name for path, name in request.node_names.items()}
            return run_asl_job(
                inputs, output, AslSettings(**values), node_names=node_names, exports=exports, progress=progress
            )
        case "asl-train":
            from spinscout.workflows.asl_train import asl_train

            return asl_train(inputs, output, AslTrainSettings(**values), progress)
        case "simulate":
            from spinscout.workflows.simulate import simulate_cest

            return simulate_cest(output, SimulateSettings(**values), progress)
        case "simulate asl":
            from spinscout.workflows.simulate_asl import simulate_asl

            return simulate_asl(output, SimulateAslSettings(**values), progress)


def _describe_failure(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return (
            f"{sys.executable} lacks the package {error.name}. Run a job from a panel, which installs the "
            "dependencies into Slicer's Python; in an external Python for jobs, install SpinScout with pip."
        )
    return "The job failed with " + traceback.format_exception_only(error)[0].splitlines()[0]


def main(job_path: str) -> None:
    """Run the request in the job directory `job_path`, and send its result or error as an event."""
    job_directory = Path(job_path)
    limit_openmp_spinning()
    try:
        from spinscout.io.results.staging_directory import observe_staging_directories

        request = JobRequest(**json.loads((job_directory / REQUEST_FILE).read_bytes()))
        # A killed worker cannot remove its staging directories, and those of other jobs may be next to them.
        with observe_staging_directories(lambda path: send_event(job_directory, StagingEvent(str(path)))):
            summary = _run_job(job_directory, request)
        send_event(job_directory, ResultEvent(summary))
    except InputError as error:
        send_event(job_directory, InputErrorEvent(*error.args))
    except MemoryError:
        send_event(job_directory, InputErrorEvent(*OUT_OF_MEMORY.args))
    except Exception as error:
        traceback.print_exc()
        send_event(job_directory, FailureEvent(_describe_failure(error)))
