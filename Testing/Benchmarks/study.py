"""Time and peak memory of `spinscout study` on 24 simulated rats, of an unchanged rerun, and on ten times as many.

    python Testing/Benchmarks/study.py [--jobs 2] [--times 10] [--directory DIR] [-- OPTIONS FOR STUDY]

Run it on an idle machine, with no thread limits set. The large study has ten times the rats of each group, the
training ones too. Training takes about as long in both, so time per exam is also given without it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from common import print_table

from spinscout.settings import SimulateSettings
from spinscout.workflows.simulate import simulate_cest

GROUPS = ("healthy", "stroke_2h", "stroke_6h", "stroke_24h")
SAMPLING_INTERVAL_S = 0.1
HEADER = ["Exams", "Total, s", "Per exam, s", "Per exam after training, s", "Peak memory, MiB", "Unchanged rerun, s"]


@dataclass(frozen=True)
class Measurement:
    total_s: float
    training_s: float  # until the model existed
    peak_mib: float  # summed over all processes


def measure_study(sheet, output_directory, options):
    start_time = time.perf_counter()
    training_s = 0.0
    peak_bytes = 0
    command = [sys.executable, "-m", "spinscout", "study", sheet, "-o", output_directory, *options]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as job:
        while job.poll() is None:
            with suppress(psutil.Error):
                processes = (job, *job.children(recursive=True))
                peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in processes))
            if not training_s and (output_directory / "model/summary.json").exists():
                training_s = time.perf_counter() - start_time
            time.sleep(SAMPLING_INTERVAL_S)
    if job.returncode:
        raise SystemExit(f"the study exited with status {job.returncode}")
    return Measurement(time.perf_counter() - start_time, training_s, peak_bytes / 2**20)


def benchmark_study(sheet, output_directory, options, exam_count):
    """Run a study twice, and return its row of the table."""
    run = measure_study(sheet, output_directory, options)
    rerun = measure_study(sheet, output_directory, options)
    assert json.loads((output_directory / "summary.json").read_bytes())["processed"] == 0
    per_exam_s = run.total_s / exam_count
    after_training_s = (run.total_s - run.training_s) / exam_count
    return [exam_count, round(run.total_s), per_exam_s, after_training_s, round(run.peak_mib), rerun.total_s]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", default="2")
    parser.add_argument("--times", type=int, default=10, help="scale factor of the large study; 1 skips it")
    parser.add_argument("--rats", type=int, nargs=4, metavar="N", help="healthy, 2 h, 6 h and 24 h rats at scale 1")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--directory", type=Path, help="where to cache the simulated rats between runs")
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_args()
    base_settings = SimulateSettings(seed=arguments.seed, **dict(zip(GROUPS, arguments.rats or (), strict=False)))
    options = ["--jobs", arguments.jobs, *arguments.options]
    rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        for scale in dict.fromkeys((1, arguments.times)):
            counts = {group: scale * getattr(base_settings, group) for group in GROUPS}
            name = "-".join(map(str, (arguments.seed, *counts.values())))
            cohort_directory = Path(arguments.directory or temporary_directory, f"rats-{name}")
            if not (cohort_directory / "summary.json").exists():
                simulate_cest(cohort_directory, replace(base_settings, **counts))
            output_directory = Path(temporary_directory, f"out-{name}")
            rows.append(
                benchmark_study(cohort_directory / "study.csv", output_directory, options, sum(counts.values()))
            )
    if len(rows) > 1:
        rows.append(["ratio", *(large / small for small, large in zip(rows[0][1:], rows[1][1:], strict=True))])
    print_table(f"A study of simulated rats with {' '.join(options)}", HEADER, rows)


if __name__ == "__main__":
    main()
