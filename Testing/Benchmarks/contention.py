"""Each job on two cores, alone and while another process holds one of them. Linux only; run it on a quiet machine.

The library is timed too, since the command sets OpenMP's spinning for itself and a user's script does not.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common

MAX_SLOWDOWN = 3
COMMAND = "from spinscout.cli.main import main; main()"
LIBRARY = "import sys; from spinscout.cli.main import run; sys.exit(run(sys.argv[1:]))"
JOBS = {
    "simulate": "simulate cest -o again --healthy 3 --stroke-2h 1 --stroke-6h 0 --stroke-24h 0",
    "train": "train rats/healthy-01 rats/healthy-02 rats/healthy-03 -o model.safetensors --device cpu",
    "train, paper preset": "train rats/healthy-01 -o paper.safetensors --preset paper --epochs 10 --device cpu",
    "cest --model": "cest rats/stroke-2h-01 -o result --model model.safetensors --device cpu",
    "denoise": "denoise result/measured.nii.gz -o denoised.nii.gz --device cpu",
}


def time_command(entry, arguments, directory):
    environment = {name: value for name, value in os.environ.items() if "THREADS" not in name and "OMP_" not in name}
    start = time.perf_counter()
    subprocess.check_output([sys.executable, "-c", entry, *arguments.split()], cwd=directory, env=environment)
    return time.perf_counter() - start


@contextlib.contextmanager
def occupy_core(core):
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            os.sched_setaffinity(process.pid, {core})
            yield
        finally:
            process.kill()


def measure_jobs(directory, core):
    time_command(COMMAND, JOBS["simulate"].replace("again", "rats"), directory)
    for name, arguments in JOBS.items():
        alone = min(time_command(COMMAND, arguments, directory) for _ in range(2))  # the first may compile kernels
        with occupy_core(core):
            shared = [time_command(entry, arguments, directory) for entry in (COMMAND, LIBRARY)]
        yield [name, alone, *(duration / alone for duration in shared)]


if __name__ == "__main__":
    cores = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cores)
    with tempfile.TemporaryDirectory() as temporary:
        rows = list(measure_jobs(Path(temporary), cores[0]))
    header = ["job", "alone, s", "times slower, command", "times slower, library"]
    common.print_table("With one of two cores held by another process", header, rows)
    sys.exit(f"A job is over {MAX_SLOWDOWN} times slower" if max(max(row[2:]) for row in rows) > MAX_SLOWDOWN else 0)
