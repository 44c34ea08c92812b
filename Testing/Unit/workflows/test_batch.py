"""The serial, process and Dask executors."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from joblib import cpu_count

from spinscout.errors import InputError
from spinscout.settings import AslSettings, BatchSettings, StudySettings
from spinscout.workflows.executors import cluster
from spinscout.workflows.executors.local import count_default_workers, create_executor
from spinscout.workflows.executors.outcome import THREAD_VARIABLES

# Like most user scripts, it has no __main__ guard.
UNGUARDED_SCRIPT = """
import os, sys, time
from pathlib import Path
from spinscout.settings import BatchSettings
from spinscout.workflows.executors.local import create_executor
print("once", flush=True)
def process_item(item):
    Path(sys.argv[1], str(os.getpid())).touch()
    time.sleep(60)
with create_executor(BatchSettings(jobs=2)) as executor:
    assert "torch" not in sys.modules
    list(executor.run(process_item, [0]))
"""


def create_failing_function():
    """Return a local function, which is pickled by value for workers that cannot import this file."""

    def process_item(item):
        if item == "dies":
            os._exit(9)
        if item == "bad":
            raise InputError("it is bad", "Fix it", "a.nii")
        if item == "large":
            raise MemoryError
        return 1 / item

    return process_item


def collect_outcomes(settings, function, items):
    with create_executor(settings) as executor:
        return [outcome for _, outcome in sorted(executor.run(function, items))]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_failure_becomes_outcome_with_cause(jobs):
    outcomes = collect_outcomes(BatchSettings(jobs=jobs), create_failing_function(), [2, "bad", "large", 0, 4])
    assert [outcome.value for outcome in outcomes] == [0.5, None, None, None, 0.25]
    assert outcomes[1].error == "a.nii: it is bad. Fix it."
    assert "does not fit in memory" in outcomes[2].error
    assert "ZeroDivisionError" in outcomes[3].error


def test_dead_worker_fails_only_its_item():
    outcomes = collect_outcomes(BatchSettings(jobs=2), create_failing_function(), [1, "dies", 2, 4, "dies", 5])
    assert [outcome.value for outcome in outcomes] == [1, None, 0.5, 0.25, None, 0.2]
    assert "died" in outcomes[1].error


def test_worker_that_died_while_idle_is_replaced():
    with create_executor(BatchSettings(jobs=2)) as executor:
        ((_, outcome),) = executor.run(lambda _: os.getpid(), [None])
        worker = psutil.Process(outcome.value)
        worker.kill()
        wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
        assert [outcome.value for _, outcome in executor.run(abs, [-1])] == [1]


def test_total_thread_count_does_not_exceed_cores(monkeypatch):
    for name in THREAD_VARIABLES:
        monkeypatch.setenv(name, "999")
    outcomes = collect_outcomes(BatchSettings(jobs=999), lambda _: (os.getpid(), dict(os.environ)), range(5))
    processes = dict(outcome.value for outcome in outcomes)
    assert os.getpid() not in processes
    for name in THREAD_VARIABLES:
        assert sum(int(environment[name]) for environment in processes.values()) <= cpu_count()


def test_worker_is_not_restarted_when_its_memory_grows():
    def allocate_memory(megabytes):
        vars(sys).setdefault("allocations", []).append(b"x" * megabytes * 2**20)
        time.sleep(1.1 * bool(megabytes))
        return os.getpid()

    with create_executor(BatchSettings(jobs=2)) as executor:
        assert len({outcome.value for size in (0, 400, 0) for _, outcome in executor.run(allocate_memory, [size])}) == 1


def test_items_are_consumed_lazily():
    items = iter(range(1, 1000))
    with create_executor(BatchSettings(jobs=2)) as executor:
        next(executor.run(create_failing_function(), items))
    assert next(items) <= 4


def test_workers_exit_when_parent_is_killed(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    (tmp_path / "pids").mkdir()
    command = [sys.executable, tmp_path / "script.py", tmp_path / "pids"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as script:
        wait_until(lambda: any((tmp_path / "pids").iterdir()))
        assert psutil.pid_exists(int(next((tmp_path / "pids").iterdir()).name))
        script.kill()
        assert script.communicate(timeout=30)[0].split() == [b"once"]  # a surviving worker would keep the pipe open


@pytest.mark.parametrize("settings", [BatchSettings(jobs=0), BatchSettings(jobs=2, scheduler="tcp://127.0.0.1:1")])
def test_invalid_executor_settings_are_rejected(settings):
    with pytest.raises(InputError, match="--jobs"):
        collect_outcomes(settings, abs, [1])


def test_missing_dask_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"spinscout\[cluster\]"):
        collect_outcomes(BatchSettings(scheduler="tcp://127.0.0.1:1"), abs, [1])


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{}", "nonsense://127.0.0.1:{}", "tcp://127.0.0.1:port"])
def test_unreachable_scheduler_raises_input_error(address, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Dask scheduler responds"):
            collect_outcomes(BatchSettings(scheduler=address.format(reserved.getsockname()[1])), abs, [1])


def test_dask_retries_killed_item_and_isolates_fatal_item(dask_cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    process_item = create_failing_function()

    def die_on_first_attempt(item):
        if item == 4 and not Path("killed").exists():
            Path("killed").touch()
            psutil.Process().kill()
        return process_item(item)

    settings = BatchSettings(scheduler=dask_cluster.scheduler_address)
    assert [outcome.value for outcome in collect_outcomes(settings, die_on_first_attempt, [1, 4, "bad", 2])] == [
        1,
        0.25,
        None,
        0.5,
    ]
    assert (tmp_path / "killed").exists()
    outcomes = collect_outcomes(settings, process_item, ["dies", 1, 2, 4, 5])
    assert [outcome.value for outcome in outcomes] == [None, 1, 0.5, 0.25, 0.2]
    assert "died" in outcomes[0].error


def test_lost_scheduler_raises_input_error(dask_cluster):
    with (
        pytest.raises(InputError, match="connection to the scheduler was lost"),
        create_executor(BatchSettings(scheduler=dask_cluster.scheduler_address)) as executor,
    ):
        for _ in executor.run(time.sleep, [0, *[1] * 9]):
            dask_cluster.close()


@pytest.mark.skipif(os.name == "nt", reason="the test double of nvidia-smi is a shell script")
@pytest.mark.parametrize(
    ("settings", "output", "expected_count"),
    [
        (StudySettings(), "7000", 3),
        (StudySettings(), "300", 1),
        (StudySettings(), "[N/A]", 32),
        (StudySettings(device="cpu"), "7000", 32),
        (AslSettings(), "7000", 32),
    ],
)
def test_default_workers_fit_in_the_free_gpu_memory(settings, output, expected_count, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{output}'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * 2**30))
    assert count_default_workers(settings) == expected_count
