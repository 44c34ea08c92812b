"""However a job ends, it leaves no process and no partial result."""

import os
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import slicer
from slicer_host import pythonqt
from slicer_host.actions import click_and_wait, find_process_ids, wait_for_job, wait_until

from spinscout.errors import InputError
from spinscout.jobs import installation, supervisor
from spinscout.jobs.supervisor import restore_startup_environment

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="requires /proc")


@pytest.fixture
def long_job(panel, tmp_path):
    """A job that has begun to write its result."""
    unrelated_directory = tmp_path / ".spinscout-of-another-job"
    unrelated_directory.mkdir()
    job = panel.logic.start_simulate(tmp_path / "rats", healthy=900)
    wait_until(lambda: len(list(tmp_path.iterdir())) > 1 or not job.is_running)
    assert len(find_process_ids(job.process.directory)) == 2
    yield job
    wait_until(lambda: not find_process_ids(job.process.directory))
    assert list(tmp_path.iterdir()) == [unrelated_directory]
    assert not job.process.directory.exists()


def test_cancel_button_stops_job(panel, long_job, tmp_path):
    with pytest.raises(InputError, match="a job is still running"):
        panel.logic.load(tmp_path)
    assert click_and_wait(panel, panel.job_ui.cancelButton) == "Cancelled."
    assert panel.ui.openRow.enabled


def test_closing_scene_cancels_job(panel, long_job):
    slicer.mrmlScene.Clear(False)
    assert wait_for_job(panel) == "Cancelled."


def test_worker_crash_is_reported(panel, long_job):
    pids = find_process_ids(long_job.process.directory)
    (worker,) = (pid for pid in pids if b"jobs.worker" in Path(f"/proc/{pid}/cmdline").read_bytes())
    os.kill(worker, signal.SIGKILL)
    assert wait_for_job(panel).startswith("The job ended without a result (status -9).")


def test_deleted_job_directory_ends_job(panel, long_job):
    shutil.rmtree(long_job.process.directory.rename(long_job.process.directory.with_name("cleared")))
    assert wait_for_job(panel).startswith("The job's temporary directory was deleted.")


def test_unwritable_exit_event_ends_job(panel, exam, tmp_path, monkeypatch):
    (python := tmp_path / "python").write_text('#!/bin/sh\nln -sf /dev/null/full "$5/events.jsonl"\n')
    python.chmod(0o755)
    monkeypatch.setenv("SPINSCOUT_PYTHON", str(python))
    job = panel.logic.start_load(exam)
    while job.process.directory.exists():  # without polling from the panel, which would also end the job
        assert time.monotonic() < slicer.app.deadline
        time.sleep(0.01)
    assert "Check the free space" in wait_for_job(panel)


def test_progress_display_error_does_not_end_job(panel, exam, monkeypatch):
    job = panel.logic.start_load(exam)
    with monkeypatch.context() as patch:
        patch.setattr(panel, "update_controls", lambda: 1 / (not job.is_running))
        wait_until(lambda: pythonqt.slot_errors or not job.is_running)
    pythonqt.slot_errors.clear()
    assert len(job.wait().series) == 3


@pytest.mark.parametrize(
    ("kernel", "expected_program"), [("RELEASE_ARM64_T6000", "/usr/bin/arch"), ("RELEASE_X86_64", sys.executable)]
)
def test_external_python_runs_outside_rosetta(monkeypatch, kernel, expected_program):
    monkeypatch.setattr(installation, "platform", SimpleNamespace(system=lambda: "Darwin", version=lambda: kernel))
    command = supervisor.build_native_command(sys.executable)
    assert (command[0], command[-1]) == (expected_program, sys.executable)


def write_python_wrapper(directory, *options):
    script = directory / "other python"
    interpreter = shlex.join([sys.executable, *options])
    script.write_text(f'#!/bin/sh\necho "$PYTHONHOME/$ONLY_IN_SLICER/$OWN" > "$0.seen"\nexec {interpreter} "$@"\n')
    script.chmod(0o755)
    return script


def test_external_python_gets_startup_environment(panel, exam, tmp_path, monkeypatch):
    # Slicer's interpreter needs Slicer's PYTHONHOME, which would stop any other from starting.
    (tmp_path / "python-real").write_text(f'#!/bin/sh\nunset PYTHONHOME\nexec {shlex.quote(sys.executable)} "$@"\n')
    (tmp_path / "python-real").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for name, value in {"PYTHONHOME": "/no/such/slicer", "ONLY_IN_SLICER": "1", "APPLAUNCHER_0_OWN": "mine"}.items():
        monkeypatch.setenv(name, value)
    panel.ui.pythonPath.setCurrentPath(str(write_python_wrapper(tmp_path)))
    assert len(panel.logic.load(exam).series) == 3
    assert (tmp_path / "other python.seen").read_text() == "//mine\n"
    assert slicer.util.settingsValue("SpinScout/Python", "") == str(tmp_path / "other python")
    assert "other python" not in str(panel.logic.getParameterNode())


def test_slicer_python_paths_are_removed_from_environment():
    assert restore_startup_environment({"PYTHONHOME": "/slicer", "PYTHONPATH": "/slicer/lib", "HOME": "/me"}) == {
        "HOME": "/me"
    }


def test_unusable_python_is_reported_with_details(panel, exam, tmp_path):
    panel.ui.examPath.setText(str(exam))
    panel.ui.pythonPath.setCurrentPath(str(tmp_path / "missing"))
    assert "missing: the interpreter cannot be started" in click_and_wait(panel, panel.ui.loadButton)
    panel.ui.pythonPath.setCurrentPath(str(write_python_wrapper(tmp_path, "-S")))
    assert "lacks the package filelock" in click_and_wait(panel, panel.ui.loadButton)
    assert "Traceback" in panel.job_ui.detailsText.plainText
