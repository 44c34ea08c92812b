"""Run whole commands on the CPU and on CUDA, compare their results, and time them with start-up. It needs no data.

    python Testing/Benchmarks/cuda_jobs.py [JOB...]

CUDA runs twice: with Triton, and without a C compiler, which leaves plain torch as in desktop Slicer. An untimed run
compiles the kernels first. The T2W and DWI are omitted, since their registration never uses the GPU.
"""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel
import numpy as np
import pandas as pd

NO_ANATOMY = ("--t2w", "none", "--dwi", "none")
STROKE = "rats/stroke-24h-01"
CONTROLS = [f"rats/healthy-0{number}" for number in range(1, 7)]


def run_command(*arguments, **variables):
    """Return the command's wall time in seconds."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "spinscout", *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{arguments} failed: {result.stderr[-1500:]}")
    return time.perf_counter() - start


def compare_images(name, actual, expected):
    actual, expected = (nibabel.load(directory / name).get_fdata() for directory in (actual, expected))
    return f"{name}: RMS difference {np.sqrt(np.nanmean((actual - expected) ** 2) / np.nanmean(expected**2)):.1e}"


def compare_lesions(actual, expected):
    masks = [nibabel.load(directory / "lesion.nii.gz").get_fdata() > 0 for directory in (actual, expected)]
    device = json.loads((actual / "summary.json").read_text())["device"]
    return f"on {device}, lesion Dice {2 * (masks[0] & masks[1]).sum() / (masks[0].sum() + masks[1].sum()):.3f}"


def compare_models(actual, expected):
    for directory in (actual, expected):
        options = ("--model", directory / "model.safetensors", "--device", "cpu", *NO_ANATOMY)
        run_command("cest", STROKE, "-o", directory / "scored", *options)
    return f"scored {compare_lesions(actual / 'scored', expected / 'scored')}"


def compare_tables(name, column, actual, expected):
    tables = [pd.read_csv(directory / name, sep=None, engine="python") for directory in (actual, expected)]
    values = [np.sort(table[column].to_numpy(float)) for table in tables]
    return f"{column}: largest difference {np.nanmax(np.abs(values[0] - values[1])):.2g} of {np.nanmax(values[1]):.3g}"


# Each job's arguments, its output within its directory, and the comparison of two such directories.
JOBS = {
    "denoise": (["denoise", f"{STROKE}/6"], "z.nii.gz", partial(compare_images, "z.nii.gz")),
    "cest": (["cest", STROKE, "--model", "model.safetensors", *NO_ANATOMY], "", compare_lesions),
    "train": (["train", *CONTROLS], "model.safetensors", compare_models),
    "study": (["study", "rats/study.csv", *NO_ANATOMY], "", partial(compare_tables, "results.csv", "lesion_mm3")),
    "asl": (["asl", "bids"], "", partial(compare_tables, "qc.tsv", "network_score")),
}


def benchmark_job(name):
    arguments, output_name, compare = JOBS[name]
    no_compiler = {"CC": "absent-compiler", "TRITON_CACHE_DIR": str(Path("empty-cache").absolute())}
    cells = []
    for label, device, variables in (("cpu", "cpu", {}), ("triton", "cuda", {}), ("torch", "cuda", no_compiler)):
        directory = Path(f"{name}-{label}")
        seconds = run_command(*arguments, "-o", directory / output_name, "--device", device, **variables)
        cells.append(f"{seconds:.1f} s" + ("" if label == "cpu" else f"; {compare(directory, Path(f'{name}-cpu'))}"))
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    names = sys.argv[1:] or list(JOBS)
    run_command("simulate", "cest", "-o", "rats", "--healthy", 6, "--stroke-2h", 1, "--stroke-6h", 0, "--stroke-24h", 1)
    if "asl" in names:
        run_command("simulate", "asl", "-o", "bids", "--scans", 36, "--outliers", 0.05)
    run_command("train", *CONTROLS, "-o", "model.safetensors", "--device", "cpu")
    for device in ("cpu", "cuda"):
        run_command(*JOBS["cest"][0], "-o", "compilation", "--device", device)
    print("| Job | CPU | CUDA, Triton | CUDA, torch |\n|---|---|---|---|", flush=True)
    for name in names:
        benchmark_job(name)


if __name__ == "__main__":
    with TemporaryDirectory() as work_directory:
        os.chdir(work_directory)
        main()
