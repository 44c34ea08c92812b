"""Atomic writing of results, protection of the user's files, and locking."""

import itertools
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from Unit.io import phantom

from spinscout.errors import InputError
from spinscout.io.results.staging import check_output_directory, stage_files, stage_result
from spinscout.io.results.staging_directory import observe_staging_directories

# Exits without cleanup, like a killed process, after moving sys.argv[2] files.
KILLED_RUN_SCRIPT = """
import os, sys
from pathlib import Path
from spinscout.io.results.staging import stage_result
remaining_moves = int(sys.argv[2])
move_file = Path.replace
def move_or_exit(source, target):
    global remaining_moves
    remaining_moves -= 1
    return os._exit(9) if remaining_moves < 0 else move_file(source, target)
Path.replace = move_or_exit
with stage_result(Path(sys.argv[1]), {}, list) as staging_directory:
    for name in ("a", "killed"):
        (staging_directory / name).write_text("second")
"""


def write_result(output, text, *names, inputs=(), job="cest"):
    with stage_result(output, {"job": job}, lambda: list(inputs)) as staging_directory:
        phantom.write_files(staging_directory, dict.fromkeys(names, text.encode()))


def read_contents(directory):
    files = (path for path in directory.rglob("*") if path.name != "summary.json")
    return {path.relative_to(directory).as_posix(): path.is_file() and path.read_text() for path in files}


def test_rerun_replaces_result_files_and_keeps_user_files(tmp_path):
    write_result(tmp_path, "first", "a", "old/b", "shared/c")
    phantom.write_files(tmp_path, {"notes": b"mine", "shared/d": b"mine"})
    write_result(tmp_path, "second", "a", "e")
    assert read_contents(tmp_path) == {
        "a": "second",
        "e": "second",
        "notes": "mine",
        "shared": False,
        "shared/d": "mine",
    }
    assert json.loads((tmp_path / "summary.json").read_text())["files"] == ["a", "e"]


def read_notes(directory):
    return json.loads((directory / "summary.json").read_text()).get("notes")


def test_edited_files_are_renamed_and_listed_while_they_exist(tmp_path):
    write_result(tmp_path, "first", "a", "b", "old/c")
    phantom.write_files(tmp_path, {"a": b"edit 1", "old/c": b"edit 2"})
    write_result(tmp_path, "second", "a", "b")
    assert read_notes(tmp_path)[0].endswith(": edited-a; old/edited-c.")
    (tmp_path / "a").write_text("edit 3")
    write_result(tmp_path, "third", "a")
    kept = {"edited-a": "edit 1", "old": False, "old/edited-c": "edit 2", "edited-2-a": "edit 3"}
    assert read_contents(tmp_path) == {"a": "third", **kept}
    for name in ("edited-a", "edited-2-a"):
        (tmp_path / name).unlink()
    write_result(tmp_path, "fourth", "a")
    assert not read_notes(tmp_path)


def test_without_checksums_file_newer_than_summary_counts_as_edited(tmp_path):
    summary = b'{"format_version": 1, "files": ["a", "b", "deleted"]}'
    phantom.write_files(tmp_path, {"a": b"first", "summary.json": summary, "b": b"edit"})
    for seconds, name in enumerate(("a", "summary.json", "b")):
        os.utime(tmp_path / name, (seconds, seconds))
    write_result(tmp_path, "second", "a", "b")
    assert read_contents(tmp_path) == {"a": "second", "b": "second", "edited-b": "edit"}


@pytest.mark.parametrize("name", ["a", "summary.json"])
def test_user_file_with_same_name_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="would be overwritten"):
        write_result(tmp_path, "new", "a", "b")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_result_of_other_job_and_inputs_are_not_replaced(tmp_path):
    write_result(tmp_path, "first", "mask")
    with pytest.raises(InputError, match="another job, `cest`"):
        write_result(tmp_path, "second", "rat", job="simulate cest")
    with pytest.raises(InputError, match="it is an input"):
        write_result(tmp_path, "second", "a", inputs=[tmp_path / "mask"])
    assert read_contents(tmp_path) == {"mask": "first"}


def test_summary_cannot_claim_files_outside_its_directory(tmp_path):
    phantom.write_files(tmp_path, {"data": b"mine", "out/summary.json": b'{"format_version": 1, "files": ["../data"]}'})
    write_result(tmp_path / "out", "new", "a")
    assert (tmp_path / "data").read_text() == "mine"


@pytest.mark.parametrize("error", [InputError("bad", "Fix it"), KeyboardInterrupt()])
def test_failed_run_leaves_no_files(tmp_path, error):
    write_result(tmp_path / "old", "first", "a")
    for output in (tmp_path / "old", tmp_path / "new/deep"):
        with pytest.raises(type(error)), stage_result(output, {}, list) as staging_directory:
            (staging_directory / "a").write_text("second")
            raise error
    assert read_contents(tmp_path) == {"old": False, "old/a": "first"}


@pytest.mark.parametrize("move_count", range(7))
def test_killed_run_has_no_summary_and_next_run_cleans_up(tmp_path, move_count):
    write_result(tmp_path, "first", "a", "b")
    (tmp_path / "notes").write_text("mine")
    assert subprocess.run([sys.executable, "-c", KILLED_RUN_SCRIPT, tmp_path, str(move_count)]).returncode == 9
    if move_count > 1:  # the first move puts the journal in place, and the second removes the summary
        assert not (tmp_path / "summary.json").exists()
    else:
        assert (tmp_path / "a").read_text() == (tmp_path / "b").read_text() == "first"
    write_result(tmp_path, "third", "a")
    assert read_contents(tmp_path) == {"a": "third", "notes": "mine"}


def test_edits_before_and_after_killed_run_are_kept(tmp_path):
    write_result(tmp_path, "first", "a")
    (tmp_path / "a").write_text("before")
    assert subprocess.run([sys.executable, "-c", KILLED_RUN_SCRIPT, tmp_path, "4"]).returncode == 9
    (tmp_path / "a").write_text("after")
    write_result(tmp_path, "third", "a")
    assert read_contents(tmp_path) == {"a": "third", "edited-a": "before", "edited-2-a": "after"}


def test_full_disk_raises_input_error_and_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="No space left"), stage_files(tmp_path / "a.nii", []) as staged:
        staged.write_text("half")
        raise OSError(28, "No space left on device")
    assert not read_contents(tmp_path)


def test_input_directory_is_rejected_as_output_in_any_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(phantom.write_files(tmp_path, {"rat/cest.nii": b""}))
    for source in ("rat", "rat/cest.nii"):
        with pytest.raises(InputError, match="it contains an input"):
            check_output_directory(tmp_path / "rat/../rat", [Path(source)])


@pytest.mark.parametrize("name", [".", "new/deep"])
def test_concurrent_run_is_rejected_and_first_completes(tmp_path, name):
    output = tmp_path / name
    with stage_result(output, {"job": "cest"}, list) as staging_directory:
        (staging_directory / "a").write_text("first")
        write_result(output / "part", "part", "c")  # creates the missing parents
        with pytest.raises(InputError, match="another run is writing it"):
            write_result(output, "second", "a", "b")
    assert read_contents(output) == {"a": "first", "part": False, "part/c": "part"}


def test_simultaneous_runs_are_mutually_exclusive(tmp_path):
    active_runs = []
    active_counts = []

    def try_write(name):
        with suppress(InputError), stage_result(tmp_path / "out", {}, list) as staging_directory:
            active_runs.append(name)
            (staging_directory / name).write_text(name)
            active_counts.append(len(active_runs))
            active_runs.remove(name)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(try_write, "abcdefghijkl"))
    assert set(active_counts) == {1}
    assert len(read_contents(tmp_path)) == 2


def test_observer_receives_staging_directory_before_it_exists(tmp_path):
    existed_by_path = {}
    with (
        observe_staging_directories(lambda path: existed_by_path.update({path: path.exists()})),
        stage_result(tmp_path / "out", {}, list) as staging_directory,
    ):
        pass
    write_result(tmp_path / "unobserved", "text", "a")
    assert existed_by_path == {staging_directory.parent: False}


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("is_after_rename", [False, True])
@pytest.mark.parametrize("rename_index", range(8))
def test_interrupt_during_commit_restores_previous_result(tmp_path, monkeypatch, rename_index, is_after_rename):
    write_result(tmp_path, "first", "a", "b", "old/c")
    (tmp_path / "b").write_text("edited")
    previous_files = read_all_files(tmp_path)
    rename = Path.replace
    indices = itertools.count()

    def rename_or_interrupt(source, target):
        is_interrupted = next(indices) == rename_index
        if is_after_rename or not is_interrupted:
            rename(source, target)
        if is_interrupted:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", rename_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_result(tmp_path, "second", "a", "new/d")
    assert read_all_files(tmp_path) == previous_files
    assert not (tmp_path / "new").exists()


def test_locked_file_is_named_and_previous_result_stays(tmp_path, monkeypatch):
    write_result(tmp_path, "first", "a", "regions.csv", "z")
    previous_files = read_all_files(tmp_path)
    rename = Path.replace

    def rename_unless_locked(source, target):
        if tmp_path / "regions.csv" in (source, target):
            raise PermissionError(13, "The file is being used by another process")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", rename_unless_locked)
    with pytest.raises(InputError, match="Close the program") as raised:
        write_result(tmp_path, "second", "a", "regions.csv", "z")
    assert raised.value.source == str(tmp_path / "regions.csv")
    assert read_all_files(tmp_path) == previous_files


def test_staging_directory_has_default_permissions(tmp_path):
    (tmp_path / "default").mkdir()
    with stage_result(tmp_path / "out", {}, list) as staging_directory:
        assert staging_directory.parent.stat().st_mode == (tmp_path / "default").stat().st_mode


def test_overlong_output_name_is_rejected(tmp_path):
    with pytest.raises(InputError, match="cannot be written"):
        check_output_directory(tmp_path / ("x" * 300), [])
