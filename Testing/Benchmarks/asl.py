"""Benchmark ASL quality control against QEI.

Usage: python Testing/Benchmarks/asl.py DIRECTORY [PART...] [--seed 600] [--scans 100]
PART is detection, second, paper, real, time or memory. DIRECTORY caches the cohorts and results.
"""

import argparse
import csv
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import get_data_directory, print_table
from sklearn.metrics import roc_auc_score

from spinscout.io.images.nifti import write_nifti
from spinscout.settings import AslSettings, AslTrainSettings, SimulateAslSettings
from spinscout.workflows.asl import asl
from spinscout.workflows.asl_train import asl_train
from spinscout.workflows.simulate_asl import simulate_asl

sys.path.append(str(Path(__file__).parents[1]))
from Unit.asl import heads

PROTOCOLS = ("pcasl-2d", "pcasl-3d", "pasl", "multi-delay")
# A child inherits its parent's peak memory, so the command is started by a small process and not by this one.
LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(*resource.getrusage(resource.RUSAGE_CHILDREN)[:3])"""
HEADER = ["Cohort", "Outliers", "QEI", "VAE-GAN", "Metrics", "Both", "Found", "Normal flagged", "First reason right"]


def simulate_cohort(directory, protocol, seed, scans):
    """Return the cohort's directory, and each scan's true reasons."""
    cohort = directory / f"{protocol}-{seed}-{scans}"
    if not (cohort / "labels.tsv").exists():
        simulate_asl(cohort, SimulateAslSettings(scans=scans, protocol=protocol, seed=seed))
    with (cohort / "labels.tsv").open() as file:
        rows = csv.DictReader(file, delimiter="\t")
        return cohort, {str(cohort / row["scan"]): row["reasons"] if row["outlier"] == "true" else "" for row in rows}


def format_auroc(rows, truth, column, sign=1):
    """A scan that gets no value counts as the worst."""
    values = [1e9 if row[column] is None else sign * row[column] for row in rows]
    return f"{roc_auc_score([bool(truth[row['path']]) for row in rows], values):.3f}"


def summarise_detection(name, rows, truth):
    outliers, normal = ([row for row in rows if bool(truth[row["path"]]) == label] for label in (True, False))
    result_rows = [row for row in outliers if row["reasons"]]
    correct_count = sum(row["reasons"].split("; ")[0] in truth[row["path"]] for row in result_rows)
    areas = [format_auroc(rows, truth, column) for column in ("network_score", "metric_score", "score")]
    ratios = [
        (len(result_rows), len(outliers)),
        (sum(bool(row["reasons"]) for row in normal), len(normal)),
        (correct_count, len(result_rows)),
    ]
    counts = [f"{part / max(whole, 1):.0%} ({part}/{whole})" for part, whole in ratios]
    return [name, f"{len(outliers)} of {len(rows)}", format_auroc(rows, truth, "qei", -1), *areas, *counts]


def check_cohort(cohort, options, **settings):
    return asl([cohort], cohort.with_name(f"{cohort.name}-qc"), AslSettings(jobs=options.jobs, **settings))["rows"]


def benchmark_detection(options):
    table = []
    rows = []
    truth = {}
    for seed, protocol in enumerate(options.protocols, options.seed):
        cohort, cohort_truth = simulate_cohort(options.directory, protocol, seed, options.scans)
        table.append(
            summarise_detection(f"{protocol}, seed {seed}", result_rows := check_cohort(cohort, options), cohort_truth)
        )
        rows += result_rows
        truth |= cohort_truth
    print_table(
        "Unlabelled simulated cohorts: AUROC, then flags", HEADER, [*table, summarise_detection("all", rows, truth)]
    )
    by_reason = []
    for reason in heads.ARTEFACTS:
        affected = [row for row in rows if reason in truth[row["path"]]]
        named = [truth[row["path"]] for row in rows if reason in row["reasons"] and truth[row["path"]]]
        flagged, given = (
            sum(bool(row["reasons"]) for row in affected),
            sum(reason in row["reasons"] for row in affected),
        )
        by_reason.append([reason, len(affected), flagged, given, sum(reason not in true for true in named)])
    print_table("Reasons", ["Artefact", "Scans", "Flagged", "Named", "Named for another artefact"], by_reason)


def benchmark_second_simulator(options):
    """Use the unit tests' simulator, which shares no code with `simulate asl`."""
    table = []
    for seed, name in enumerate(("series of 4 pairs", "CBF maps"), options.seed):
        cohort = options.directory / f"second-{seed}-{options.scans}"
        truth = heads.write_cohort(cohort, options.scans, seed, name == "CBF maps", pairs=4, jitter_mm=0.04)
        table.append(summarise_detection(f"{name}, seed {seed}", check_cohort(cohort, options), truth))
    print_table("A second simulator", HEADER, table)


def benchmark_paper_preset(options):
    """Train on one labelled cohort, and test on another."""
    training, _ = simulate_cohort(options.directory, "pcasl-2d", options.seed + 10, options.scans)
    cohort, truth = simulate_cohort(options.directory, "pcasl-2d", options.seed, options.scans)
    model = options.directory / "paper.safetensors"
    labels = str(training / "labels.tsv")
    settings = AslTrainSettings(preset="paper", labels=labels, epochs=options.epochs, jobs=options.jobs)
    asl_train([training], model, settings)
    rows = check_cohort(cohort, options, model=str(model))
    print_table(f"--preset paper, {options.epochs} epochs", HEADER, [summarise_detection("pcasl-2d", rows, truth)])


def benchmark_real_scans(options):
    rows = asl([get_data_directory() / "asl"], options.directory / "real-qc", AslSettings(jobs=1))["rows"]
    columns = ["score", "reasons", "gm_cbf", "qei", "spatial_cov", "bright_spots", "motion_mean_mm", "template_match"]
    table = [
        [Path(row["path"]).parent.name, *("" if row[name] is None else row[name] for name in columns)] for row in rows
    ]
    print_table("Real scans", ["Scan", *columns], table)


def measure_command(*arguments):
    """Return the wall-clock seconds, CPU seconds and peak MiB of the command on one thread."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    command = [sys.executable, "-m", "spinscout", "asl", *map(str, arguments), "--jobs", "1"]
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", LAUNCHER, *command], env=os.environ | threads)
    user_s, system_s, peak_kib = map(float, printed.split())
    return time.perf_counter() - start, user_s + system_s, peak_kib / 1024


def benchmark_time(options):
    cohort, _ = simulate_cohort(options.directory, "pcasl-2d", options.seed, options.scans)
    with TemporaryDirectory() as output:
        runs = [
            ("a cohort", options.scans, [cohort, "-o", f"{output}/a"]),
            ("its rerun", options.scans, [cohort, "-o", f"{output}/a"]),
            ("with --no-network", options.scans, [cohort, "-o", f"{output}/b", "--no-network"]),
            ("one real scan, with start-up", 1, [get_data_directory() / "asl/siemens-3d-good", "-o", f"{output}/c"]),
        ]
        table = [[name, *np.divide(measure_command(*arguments)[:2], count)] for name, count, arguments in runs]
    print_table("Seconds a scan, on one core", ["Run", "Clock", "CPU"], table)


def benchmark_memory(options):
    """CBF maps, since a series is dropped as soon as it is measured. Each of 100 heads is scanned ten times."""
    directory = options.directory / "many"
    table = []
    if not (directory / "9/99_cbf.nii").exists():
        for number in range(100):
            head = heads.SimulatedHead(options.seed + number)
            for visit in range(10):
                (directory / str(visit)).mkdir(parents=True, exist_ok=True)
                write_nifti(directory / f"{visit}/{number}_cbf.nii", head.simulate_cbf_map(pairs=1, noise=0.7))
    for count, path in ((100, directory / "0"), (1000, directory)):
        with TemporaryDirectory() as output:
            _, cpu_s, peak_mib = measure_command(path, "-o", output)
            table.append([count, round(peak_mib), cpu_s / count])
    print_table("Memory", ["Scans", "Peak MiB", "CPU s a scan"], table)


PARTS = {
    "detection": benchmark_detection,
    "second": benchmark_second_simulator,
    "paper": benchmark_paper_preset,
    "real": benchmark_real_scans,
    "time": benchmark_time,
    "memory": benchmark_memory,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=lambda text: Path(text).absolute())
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--protocols", nargs="+", default=PROTOCOLS)
    for option, default in (("--seed", 600), ("--scans", 100), ("--epochs", 60), ("--jobs", 1)):
        parser.add_argument(option, type=int, default=default)
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    for part in options.parts:
        PARTS[part](options)
