"""Time and peak memory of each job through the command, the library, the Slicer logic and the CLI modules.

    python Testing/Benchmarks/interfaces.py [JOB...] [--times 1 10] [--through INTERFACE...] [--set NAME=VALUE]

By default it runs every job, on the base input and on ten times that, through all four.
Run it on a quiet Linux machine, with no limit on threads set. The inputs are simulated. Every run has a new process and
a new output, and its time includes SpinScout's imports, but not Slicer's start. The logic also loads its result into
the scene. Memory is the sum over all processes, less that of the idle test host. The last column is the largest
difference from the first interface's numbers.
"""

import argparse
import csv
import ctypes
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from spinscout import settings as job_settings

INTERFACES = ("command", "library", "logic", "cli")
# Training is cut short where it is not what the job is about, or would take many minutes four times over.
JOBS = {
    "denoise": {"unit": "slices", "base_size": 1, "settings": {}},
    "cest": {"unit": "slices at three powers", "base_size": 1, "settings": {}},
    "train": {"unit": "rats", "base_size": 2, "settings": {"epochs": "4"}},
    "study": {"unit": "rats", "base_size": 3, "settings": {"detector": "gmm"}},
    "asl": {"unit": "scans", "base_size": 10, "settings": {"epochs": "2"}},
    "asl-train": {"unit": "scans", "base_size": 10, "settings": {"epochs": "2"}},
}
TRAINING_JOBS = ("train", "asl-train")  # the jobs that write one
SCANS = {"3": "wassr", "4": "m0", "5": "cest1", "6": "cest2", "7": "cest3"}
PR_SET_CHILD_SUBREAPER = 36


def simulate_rats(directory, healthy, strokes):
    from spinscout.workflows.simulate import simulate_cest

    directory /= f"rats-{healthy}-{strokes}"
    if not (directory / "summary.json").exists():
        simulate_cest(
            directory, job_settings.SimulateSettings(healthy=healthy, stroke_2h=strokes, stroke_6h=0, stroke_24h=0)
        )
    return directory


def write_stacked_exam(rat, slices, directory):
    """A rat as a NIfTI exam in which its one slice is repeated."""
    from spinscout.io.images.nifti import open_nifti, write_nifti
    from spinscout.workflows.convert import convert

    exam = directory / f"{rat.name}-{slices}"
    exam.mkdir(exist_ok=True)
    files = {name: convert(rat / scan, exam / f"{name}.nii.gz") for scan, name in SCANS.items()}
    for name, file in (files | {"mask": rat.parent / "truth" / f"{rat.name}_brain.nii.gz"}).items():
        image = open_nifti(file).load()
        write_nifti(exam / f"{name}.nii.gz", image.with_data(image.data.repeat(slices, axis=2)))
    return exam


def prepare_inputs(job, size, directory):
    """The job's inputs, and the settings that go with them."""
    if job.startswith("asl"):
        from spinscout.workflows.simulate_asl import simulate_asl

        if not (directory / f"asl-{size}/summary.json").exists():
            simulate_asl(directory / f"asl-{size}", job_settings.SimulateAslSettings(scans=size))
        return [directory / f"asl-{size}"], {}
    if job == "train":
        return sorted(simulate_rats(directory, size, 0).glob("healthy-*")), {}
    if job == "study":
        return [simulate_rats(directory, 2 * size // 3, size // 3) / "study.csv"], {}
    exam = write_stacked_exam(simulate_rats(directory, 2, 1) / "stroke-2h-01", size, directory)
    if job == "denoise":
        return [exam / "cest2.nii.gz"], {}
    from spinscout.workflows.train import train

    if not (model := directory / "model.safetensors").exists():
        healthy = [
            write_stacked_exam(rat, 1, directory) for rat in sorted(simulate_rats(directory, 2, 1).glob("healthy-*"))
        ]
        train(healthy, model, job_settings.TrainSettings(epochs=2))
    return [exam], {"model": str(model)}


def run_library(job, inputs, output, texts):
    name = job.replace("-", "_")
    function = getattr(importlib.import_module(f"spinscout.workflows.{name}"), name)
    settings = job_settings.parse_settings(getattr(job_settings, f"{job.title().replace('-', '')}Settings"), texts)
    function(list(map(Path, inputs)) if job in TRAINING_JOBS else Path(inputs[0]), Path(output), settings)


def run_command(job, inputs, output, texts):
    switches = {"true": "--{}", "false": "--no-{}"}
    options = [switches.get(text, "--{}={}").format(name.replace("_", "-"), text) for name, text in texts.items()]
    subprocess.run([sys.executable, "-m", "spinscout", job, *inputs, "-o", output, *options], check=True)


def run_logic(job, inputs, output, texts):
    import slicer

    logic = slicer.util.getModuleLogic({"denoise": "IRISDenoise", "asl": "ASLQC"}.get(job.split("-")[0], "CESTAnomaly"))
    method = getattr(logic, {"cest": "process", "asl": "check", "asl-train": "train"}.get(job, job))
    method(inputs if job in TRAINING_JOBS else inputs[0], output, **texts)


def run_cli(job, inputs, output, texts):
    import slicer

    from spinscout.slicer.cli_modules import cli_parameters

    module = next(module for module in cli_parameters.MODULES if module.job == job)
    parameters = texts | {module.data_parameters[0].name: job_settings.format_setting(inputs), "output": output}
    node = slicer.cli.runSync(getattr(slicer.modules, module.name.lower()), None, parameters)
    assert node.GetStatusString() == "Completed", node.GetErrorText()


def start_slicer(directory):
    sys.path.insert(0, str(Path(__file__).parents[1] / "Slicer"))
    import slicer
    from slicer_host import application
    from slicer_host.actions import CHECKOUT, MODULES

    application.add_python_modules()
    application.start(directory, [CHECKOUT / name for name in MODULES])
    for name in MODULES:
        slicer.util.getModuleLogic(name)


def run_request(directory, interface, *request):
    """In a process of its own."""
    if interface in ("logic", "cli"):
        start_slicer(Path(directory))
    idle = 0 if interface == "library" else psutil.Process().memory_info().rss
    start = time.perf_counter()
    globals()[f"run_{interface}"](*request)
    (Path(directory) / "metrics.json").write_text(json.dumps([time.perf_counter() - start, idle]))


def measure_request(directory, *request):
    """Seconds, and the peak in MiB."""
    peak = 0
    command = [sys.executable, __file__, "--one", json.dumps([str(directory), *request], default=str)]
    with (directory / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(item.memory_info().rss for item in psutil.Process().children(recursive=True)))
            time.sleep(0.1)
    if not (directory / "metrics.json").exists():
        raise SystemExit((directory / "log").read_text())
    seconds, idle = json.loads((directory / "metrics.json").read_text())
    return seconds, round((peak - idle) / 2**20)


def read_numbers(job, output):
    import nibabel
    import numpy as np
    from safetensors.numpy import load_file

    if job in TRAINING_JOBS:
        return np.nan_to_num(np.concatenate([array.ravel() for _, array in sorted(load_file(output).items())]))
    if job == "asl":
        rows = csv.DictReader((output / "qc.tsv").read_text().splitlines(), delimiter="\t")
        return np.array([float(row["score"]) for row in rows])
    files = [output] if job == "denoise" else sorted(output.rglob("anomaly.nii.gz"))
    return np.nan_to_num(np.concatenate([nibabel.load(file).get_fdata().ravel() for file in files]))


def measure_row(job, size, options, interfaces, cache_directory, scratch):
    (inputs, input_options) = prepare_inputs(job, size, cache_directory)
    cells = []
    results = []
    for interface in interfaces:
        directory = Path(tempfile.mkdtemp(dir=scratch))
        output = directory / (
            "out.safetensors" if job in TRAINING_JOBS else "out.nii.gz" if job == "denoise" else "out"
        )
        seconds, peak = measure_request(directory, interface, job, inputs, output, input_options | options)
        cells.append(f"{seconds:.1f} s, {peak}")
        results.append(read_numbers(job, output))
        print(job, size, interface, cells[-1], file=sys.stderr)
    name = " ".join([job, *(f"--{name} {text}" for name, text in options.items())])
    difference = max(float(abs(item - results[0]).max()) for item in results)
    return [f"`{name}`", f"{size} {JOBS[job]['unit']}", *cells, difference]


def main():
    from common import print_table

    os.environ.pop("GOMP_SPINCOUNT")  # which `common` sets, and a user of the library does not
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10], help="sizes, in multiples of the base input")
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="no value gives a job's default")
    parser.add_argument("--directory", type=Path, help="where to keep the simulated inputs between runs")
    arguments = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a job for Slicer detaches itself, and must be counted
    with tempfile.TemporaryDirectory() as scratch:
        cache_directory = (arguments.directory or Path(scratch)).absolute()
        rows = []
        try:
            for job in arguments.jobs or JOBS:
                options = JOBS[job]["settings"] | dict(pair.split("=", 1) for pair in arguments.set)
                options = {name: text for name, text in options.items() if text}
                for times in arguments.times:
                    rows.append(
                        measure_row(
                            job, times * JOBS[job]["base_size"], options, arguments.through, cache_directory, scratch
                        )
                    )
        finally:
            print_table("Seconds, and peak MiB", ["Job", "Input", *arguments.through, "difference"], rows)


if __name__ == "__main__":
    run_request(*json.loads(sys.argv[2])) if sys.argv[1:2] == ["--one"] else main()
