"""A whole study through the panel, the console and the CLI module."""

import csv
import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import slicer
from slicer_host.actions import (
    assert_close_to_rounding,
    click_and_wait,
    click_heading,
    click_row,
    compute_centroid_ras,
    find_process_ids,
    find_setting_widget,
    get_column_texts,
    get_layer_nodes,
    get_plotted_curves,
    load_image,
    run_examples,
    wait_for_job,
    wait_until,
)

from spinscout.cli.main import run
from spinscout.core import results
from spinscout.slicer import nodes

SETTINGS = {"detector": "gmm", "denoise": "none"}


@pytest.fixture(scope="module")
def complete_study(cohort, tmp_path_factory):
    """A directory with sheet.csv, and study/ as the command wrote it. The last row fails."""
    directory = tmp_path_factory.mktemp("studies")
    rows = [("<b>", "stroke-2h-01", "test"), ("007", "healthy-01", "train"), ("lost", "nowhere", "test")]
    lines = [f"{subject},{cohort / name},{role},{cohort / 'truth' / name}_brain.nii.gz" for subject, name, role in rows]
    (directory / "sheet.csv").write_text("\n".join(["subject,path,role,mask", *lines]))
    options = [f"--{name}={value}" for name, value in SETTINGS.items()]
    assert run(["study", str(directory / "sheet.csv"), "-o", str(directory / "study"), "--jobs", "1", *options]) == 1
    return directory


def get_stroke_directory(study):
    return study / results.read_summary(study)["rows"][0]["folder"]


@pytest.fixture
def incomplete_study(complete_study, tmp_path):
    """A copy that lacks the stroke rat's result."""
    shutil.copytree(complete_study, tmp_path, dirs_exist_ok=True)
    shutil.rmtree(get_stroke_directory(tmp_path / "study"))
    return tmp_path


def assert_matches_command(study, complete_study):
    assert results.read_summary(study)["processed"] == 1
    for name in ("anomaly.nii.gz", "amide.nii.gz"):
        assert_close_to_rounding(
            load_image(get_stroke_directory(study) / name).data,
            load_image(get_stroke_directory(complete_study / "study") / name).data,
        )


def test_reopened_study_is_cancelled_with_its_workers_and_resumes(
    panel, dialog_answers, complete_study, incomplete_study
):
    dialog_answers.append(incomplete_study / "study")
    status = click_and_wait(panel, panel.ui.openStudyButton)
    assert "detector gmm" in status and status.endswith("select its files: sheet sheet.csv.")
    assert (panel.ui.sheetPath.currentPath, find_setting_widget(panel, "study_detector").currentText) == ("", "gmm")
    panel.ui.sheetPath.setCurrentPath(str(complete_study / "sheet.csv"))
    find_setting_widget(panel, "study_jobs").setText("2")
    panel.ui.studyButton.click()

    workers = []

    def has_workers():
        with suppress(psutil.NoSuchProcess):  # one has just ended
            parents = map(psutil.Process, find_process_ids(panel.logic.job.process.directory))
            workers[:] = [process for parent in parents for process in parent.children(recursive=True)]
            return any("popen_loky" in " ".join(process.cmdline()) for process in workers)

    def has_ended(process):
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: has_workers() or not panel.logic.is_busy)
    assert click_and_wait(panel, panel.job_ui.cancelButton) == "Cancelled."
    wait_until(lambda: all(map(has_ended, workers)))
    assert not get_stroke_directory(incomplete_study / "study").exists()

    assert click_and_wait(panel, panel.ui.studyButton) == "Done."
    assert get_column_texts(panel.ui.studyTable, "Status") == ["ok", "ok", "failed"]
    assert_matches_command(incomplete_study / "study", complete_study)
    assert not list(incomplete_study.rglob(".spinscout-*"))


def test_recorded_path_is_not_copied_to_the_form_or_silently_dropped(panel, incomplete_study, monkeypatch):
    summary = results.read_summary(incomplete_study / "study")
    summary["settings"] |= {"model": "models/controls.safetensors", "mask": "tissue"}
    (incomplete_study / "study" / results.SUMMARY).write_text(json.dumps(summary))
    panel.open(str(incomplete_study / "study"))
    assert [find_setting_widget(panel, f"study_{name}").currentPath for name in ("model", "mask")] == ["", "tissue"]

    questions = []
    monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", lambda text, _: questions.append(text))
    panel.ui.sheetPath.setCurrentPath(str(incomplete_study / "sheet.csv"))
    panel.ui.studyButton.click()
    assert "model controls.safetensors" in questions[0] and not panel.logic.is_busy


def test_console_example_finds_the_commands_work_current(panel, views, complete_study, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(complete_study, tmp_path / "copy"))
    names = run_examples("Studies")
    assert (names["study"].summary["processed"], names["study"].summary["trained"]) == (0, False)
    assert names["study"].rows == results.read_summary(complete_study / "study")["rows"]
    assert "nowhere" in names["failed"][0]
    assert get_layer_nodes(views["Red"])[1] is panel.logic.result["anomaly"]
    assert panel.ui.studyLabel.text.startswith("2 of 3 exams are done.")


def test_cli_module_completes_with_a_failed_row(app, complete_study, incomplete_study):
    table = nodes.add_node("vtkMRMLTableNode", "results")
    parameters = {"sheet": str(incomplete_study / "sheet.csv"), "output": str(incomplete_study / "study"), "jobs": 1}
    node = slicer.cli.runSync(slicer.modules.ceststudy, None, parameters | SETTINGS | {"table": table})
    assert (node.GetStatusString(), node.GetErrorText()) == ("Completed", "")
    assert "Failed: lost: " in node.GetOutputText()
    assert [row[0] for row in nodes.get_table_rows(table)] == ["subject", "<b>", "007", "lost"]
    assert_matches_command(incomplete_study / "study", complete_study)


def test_click_after_sorting_opens_that_exam_also_in_a_saved_scene(
    panel, views, opened_paths, complete_study, tmp_path
):
    study = shutil.copytree(complete_study / "study", tmp_path / "study")
    table = panel.ui.studyTable
    panel.open(str(study))
    assert get_column_texts(table, "Subject") == ["<b>", "007", "lost"]
    click_heading(table, "Subject")
    assert get_column_texts(table, "Subject") == ["007", "<b>", "lost"]
    click_row(table, 1)
    stroke = panel.logic.result
    score = load_image(get_stroke_directory(study) / "anomaly.nii.gz")
    np.testing.assert_array_equal(nodes.extract_image(get_layer_nodes(views["Red"])[1]).data, score.data)
    assert (
        np.linalg.norm(
            views["Red"].get_overlay_positions().mean(axis=0) - compute_centroid_ras(score.with_data(score.data >= 1))
        )
        < 0.2
    )
    assert get_plotted_curves().keys() > {"denoised", "fitted", "expected"}

    click_row(table, 2)
    assert (
        panel.ui.rowLabel.text.startswith("lost failed: ")
        and "nowhere" in get_column_texts(table, "Error or warning")[2]
    )
    assert get_layer_nodes(views["Red"]) == (None, None) and panel.logic.result is None
    click_row(table, 1)
    assert panel.logic.result.node is stroke.node
    click_and_wait(panel, panel.ui.studyReportButton)
    assert opened_paths == [study / "report.html"]

    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear(False)
    assert (table.rowCount, panel.ui.studyReportButton.enabled) == (0, False)
    study.rename(tmp_path / "moved")
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    assert get_column_texts(table, "Subject") == ["<b>", "007", "lost"]
    click_row(table, 1)
    assert "the result directory was moved or deleted" in panel.job_ui.statusLabel.text
    click_row(table, 0)
    np.testing.assert_array_equal(nodes.extract_image(get_layer_nodes(views["Red"])[1]).data, score.data)


def test_sheet_is_drafted_from_a_directory_of_exams(panel, dialog_answers, opened_paths, cohort, tmp_path):
    panel.open(str(cohort))
    assert "it is a directory of exams" in wait_for_job(panel)
    dialog_answers += [cohort, tmp_path / "sheet.csv"]
    assert click_and_wait(panel, panel.ui.draftButton).startswith("Listed 4 exam(s).")
    click_and_wait(panel, panel.ui.editSheetButton)
    assert opened_paths == [Path(panel.ui.sheetPath.currentPath)]
    rows = csv.DictReader(opened_paths[0].read_text().splitlines())
    assert [(tmp_path / row["path"]).resolve() for row in rows] == sorted(cohort.glob("[hs]*-0?"))
    assert not panel.ui.studyButton.enabled
