"""Run the unit and desktop tests in .venv and the Slicer tests in .venv-slicer, which `bootstrap.py test` creates.

Further arguments go to every run of pytest. Two runs are active at a time, and each prints its output when it ends,
including the tests that it skipped and the reasons.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from bootstrap import CHECKOUT, MAIN_ENVIRONMENT, SLICER_ENVIRONMENT, get_executable

NO_TESTS_SELECTED = 5  # pytest's exit status
CONCURRENT_RUN_COUNT = 2
# Idle threads must not spin while the other run needs their core.
THREAD_VARIABLES = {"GOMP_SPINCOUNT": "0", "OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1"}
# The slowest unit tests are runs of their own, longest first, so that both cores stay busy.
JOB_TESTS = ["Testing/Unit/cli", "Testing/Unit/workflows"]
NETWORK_TESTS = ["Testing/Unit/anomaly", "Testing/Unit/asl"]
SUITES = [
    (SLICER_ENVIRONMENT, ["Testing/Slicer"]),
    (MAIN_ENVIRONMENT, JOB_TESTS),
    (MAIN_ENVIRONMENT, NETWORK_TESTS),
    (MAIN_ENVIRONMENT, ["Testing/Unit", *(f"--ignore={directory}" for directory in JOB_TESTS + NETWORK_TESTS)]),
    (MAIN_ENVIRONMENT, ["Testing/Desktop"]),
]


def run_pytest(command: list[str]) -> int:
    """Run one suite, print its output in one piece, and return its exit status."""
    environment = {**os.environ, **THREAD_VARIABLES}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # the tests start hundreds of processes
    result = subprocess.run(command, cwd=CHECKOUT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    sys.stdout.buffer.write(result.stdout)
    sys.stdout.flush()
    return abs(result.returncode)


def run_suites(pytest_arguments: list[str]) -> int:
    """Run every suite, also after a failure, and return the highest exit status."""
    commands = []
    for environment, suite_arguments in SUITES:
        python = get_executable(environment, "python")
        if not python.exists():
            sys.exit(f"{environment} does not exist. Run `scripts/bootstrap.py test` first.")
        commands.append([str(python), "-m", "pytest", *suite_arguments, *pytest_arguments])
    with ThreadPoolExecutor(CONCURRENT_RUN_COUNT) as executor:
        statuses = list(executor.map(run_pytest, commands))
    return max((status for status in statuses if status != NO_TESTS_SELECTED), default=NO_TESTS_SELECTED)


if __name__ == "__main__":
    sys.exit(run_suites(sys.argv[1:]))
