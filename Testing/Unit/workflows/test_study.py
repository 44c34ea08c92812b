"""Whole studies, on four simulated rats with one power and the quickest settings."""

import csv
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from xml.etree import ElementTree

import nibabel
import numpy as np
import psutil
import pytest

from spinscout.cli.main import run
from spinscout.errors import InputError
from spinscout.io.results.staging import stage_result
from spinscout.io.tables.sheets import read_sheet
from spinscout.settings import CestSettings, EvaluateSettings, StudySettings, TrainSettings
from spinscout.workflows.cest import cest
from spinscout.workflows.evaluate import evaluate
from spinscout.workflows.exam_steps import preprocessing, result
from spinscout.workflows.study import study
from spinscout.workflows.train import train

PREPROCESSING_VALUES = {"scans": "5", "denoise": "none", "motion": False, "device": "cpu"}
CEST_VALUES = PREPROCESSING_VALUES | {"pools": "none", "register": False, "dwi": "none"}
SETTINGS = StudySettings(**CEST_VALUES, detector="mahalanobis", jobs=1)
OPTIONS = (
    "--scans 5 --denoise none --no-motion --device cpu --pools none --no-register --dwi none --detector mahalanobis"
)
HEADER = "subject,path,group,timepoint,role,truth,weight"
ROWS = [
    "../x,healthy-01,<b>,,train,,250",
    "007,healthy-02,<b>,,Train,,",
    "NA,healthy-03,<b>,,train,,",
    "=1+1,stroke-2h-01,$x^$,2h,test,truth/stroke-2h-01_lesion.nii.gz,",
    "lost,nowhere,<b>,,train,,",
]
TABLES = ("results.csv", "regions.csv", "groups.csv", "statistics.csv")


def write_sheet(directory, rows):
    (directory / "sheet.csv").write_text("\n".join([HEADER, *rows]))
    return directory / "sheet.csv"


def run_study(directory, rows=ROWS, **changes):
    return study(write_sheet(directory, rows), directory / "out", replace(SETTINGS, **changes))


def read_tables(directory):
    return [(directory / "out" / name).read_text().replace(str(directory), "") for name in TABLES]


def read_voxels(directory, name):
    return nibabel.load(directory / f"{name}.nii.gz").get_fdata()


def get_column(summary, name):
    return [row[name] for row in summary["rows"]]


def build_arguments(directory, *arguments):
    return ["study", str(directory / "sheet.csv"), "-o", str(directory / "out"), *OPTIONS.split(), *arguments]


@pytest.fixture(autouse=True)
def skip_exam_reports(monkeypatch):
    """Skip the exams' reports, which are slow and tested elsewhere."""
    monkeypatch.setattr(result, "write_report", lambda *_: None)


@pytest.fixture(scope="module")
def first_run(cohort, tmp_path_factory):
    """A finished study's directory, its summary, and the exams that were preprocessed for it."""
    directory = shutil.copytree(cohort, tmp_path_factory.mktemp("study") / "rats")
    preprocessed_names = []
    with pytest.MonkeyPatch.context() as patch:
        load = preprocessing.load_exam
        patch.setattr(
            preprocessing,
            "load_exam",
            lambda exam, *rest: preprocessed_names.append(exam.path.name) or load(exam, *rest),
        )
        patch.setattr(result, "write_report", lambda *_: None)
        return directory, run_study(directory), preprocessed_names


@pytest.fixture
def study_copy(first_run, tmp_path):
    return shutil.copytree(first_run[0], tmp_path / "rats")


def test_every_row_is_reported_and_failed_row_stops_no_other(first_run):
    directory, summary, preprocessed_names = first_run
    rows = [row.cells for row in read_sheet(directory / "out/results.csv", ["subject"]).rows]
    assert [row["subject"] for row in rows] == ["../x", "007", "NA", "=1+1", "lost"]
    assert [row["status"] for row in rows] == ["ok"] * 4 + ["failed"]
    assert [row["scoring"] for row in rows] == ["held-out"] * 3 + ["new animal", ""]
    assert "nowhere: there is no such file" in rows[4]["error"]
    assert (rows[4]["folder"], rows[4]["lesion_mm3"], rows[0]["weight"], summary["failed"]) == ("", "", "250", 1)
    assert {(directory / "out" / row["folder"]).resolve().parent for row in rows[:4]} == {directory / "out/exams"}
    assert sorted(preprocessed_names) == ["healthy-01", "healthy-02", "healthy-03", "stroke-2h-01"]
    assert not list(directory.rglob(".spinscout*"))


def test_names_are_escaped_in_tables_report_and_figures(first_run):
    output_directory = first_run[0] / "out"
    for name in (*TABLES, *output_directory.glob("figures/*.csv")):
        assert not [
            cell
            for row in csv.reader((output_directory / name).read_text().splitlines())
            for cell in row
            if cell[:1] == "="
        ]
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page
    assert "nowhere: there is no such file" in page
    assert not re.search(r'<b>|<script|src="(?!data:)|\b(None|nan)\b', re.sub(r"base64,[^\"]+", "", page))
    texts = {
        path.stem: "".join(ElementTree.parse(path).getroot().itertext())
        for path in output_directory.glob("figures/*.svg")
    }
    assert texts.keys() == {"animals", "panel", "maps", "lesion_mm3", "lesion_score", "dice", "roc", "contrasts-0.7uT"}
    assert all("$x^$" in text for text in texts.values())


def test_methods_mention_simulation_and_unmeasured_values_are_empty(first_run):
    assert "4 simulated CEST exams" in first_run[1]["methods"]
    assert "s of saturation, 0.7 µT" in first_run[1]["methods"]
    assert "realigned" not in first_run[1]["methods"]
    assert {*get_column(first_run[1], "motion_voxels"), *get_column(first_run[1], "drift")} == {None}


def test_detected_lesion_is_not_tested_in_its_own_spectra_unlike_the_true_lesion(first_run):
    rows = [row.cells for row in read_sheet(first_run[0] / "out/statistics.csv", ["measure"]).rows]
    notes = {row["region"]: row["note"] for row in rows if (row["comparison"], row["timepoint"]) == ("regions", "2h")}
    assert "defined on these data" in notes["lesion"]
    assert "fewer than 3 animals" in notes["true lesion"]
    assert first_run[1]["rows"][3]["lesion_score"] > 1


def test_test_row_matches_train_cest_and_evaluate(first_run, tmp_path):
    directory, summary, _ = first_run
    row = summary["rows"][3]
    paths = dict(zip(get_column(summary, "subject"), get_column(summary, "path"), strict=True))
    healthy = [directory / paths[subject] for subject in summary["training"]["exams"]]
    train(healthy, tmp_path / "model", TrainSettings(**PREPROCESSING_VALUES, detector="mahalanobis"))
    single_summary = cest(
        directory / "stroke-2h-01", tmp_path / "alone", CestSettings(**CEST_VALUES, model=str(tmp_path / "model"))
    )
    for name in ("anomaly", "zspectrum", "mtrasym"):
        np.testing.assert_array_equal(
            read_voxels(directory / "out" / row["folder"], name), read_voxels(tmp_path / "alone", name)
        )
    metrics = evaluate([tmp_path / "alone"], EvaluateSettings(truth=(str(directory / row["truth"]),)))["mean"]
    assert (row["lesion_mm3"], row["auc"], row["dice"]) == (
        single_summary["lesion_mm3"],
        metrics["auc"],
        metrics["dice"],
    )


def test_training_animal_is_scored_by_held_out_fold(first_run, tmp_path, monkeypatch):
    from spinscout.lesions import model

    directory, summary, _ = first_run
    stored = model.read_model(directory / "out/model/model.safetensors")
    held_out_model = stored.detector.unseen_by(summary["training"]["exams"].index("NA"))
    monkeypatch.setattr(model, "read_model", lambda _: replace(stored, detector=held_out_model))
    cest(directory / "healthy-03", tmp_path / "fold", CestSettings(**CEST_VALUES, model="fold"))
    in_study = read_voxels(directory / "out" / summary["rows"][2]["folder"], "anomaly")
    np.testing.assert_array_equal(in_study, read_voxels(tmp_path / "fold", "anomaly"))


def test_unchanged_rerun_imports_no_heavy_library_and_exits_with_1(first_run, study_copy):
    run_study(study_copy)  # rewrites the tables, because the study has moved
    script = "import sys; from spinscout.cli.main import run; print(run(sys.argv[1:]), *sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", script, *build_arguments(study_copy, "--jobs", "1")], capture_output=True, text=True
    )
    *_, last_line = process.stdout.splitlines()
    assert last_line.startswith("1 ")
    assert "4 of 5 exams are done; this run processed 0" in process.stdout
    assert not set(last_line.split()) & {"torch", "numba", "scipy", "pandas", "matplotlib"}
    assert read_tables(study_copy) == read_tables(first_run[0])


def test_reordering_and_removing_rows_recomputes_and_deletes_nothing(first_run, study_copy):
    (study_copy / "out/exams/007/notes.txt").write_text("mine")
    summary = run_study(study_copy, [ROWS[2], ROWS[0], ROWS[1].replace("<b>", "sham")])
    assert (summary["processed"], summary["trained"], get_column(summary, "group")) == (
        0,
        False,
        ["<b>", "<b>", "sham"],
    )
    assert "=1+1" not in (study_copy / "out/regions.csv").read_text()
    assert first_run[1]["rows"][3]["folder"] in summary["notes"][-1]
    assert not (study_copy / "out/figures/roc.svg").exists()
    assert run_study(study_copy)["processed"] == 0
    assert (study_copy / "out/exams/007/notes.txt").read_text() == "mine"


def test_only_changed_or_damaged_rows_are_recomputed(first_run, study_copy):
    (study_copy / "out/exams/007/anomaly.nii.gz").write_bytes(b"cut")
    (study_copy / "healthy-01/notes.txt").write_text("no input")
    (study_copy / "healthy-03/5/method").touch()
    summary = run_study(study_copy)
    assert (summary["processed"], summary["trained"], read_tables(study_copy)) == (1, False, read_tables(first_run[0]))
    shutil.copy2(study_copy / "healthy-01/3/pdata/1/2dseq", study_copy / "stroke-2h-01/3/pdata/1/2dseq")
    summary = run_study(study_copy)
    assert (summary["processed"], summary["trained"]) == (1, False)


def test_lesion_edited_in_place_is_used_and_outlasts_recomputation(first_run, study_copy):
    directory = study_copy / "out" / first_run[1]["rows"][3]["folder"]
    truth_path = study_copy / "truth/stroke-2h-01_lesion.nii.gz"
    edited_lesion = shutil.copy(truth_path, directory / "lesion.nii.gz").read_bytes()
    expected_count = ((nibabel.load(truth_path).get_fdata() > 0) & (read_voxels(directory, "mask") > 0)).sum()
    summary = run_study(study_copy)
    assert (summary["processed"], summary["rows"][3]["lesion_voxels"]) == (1, expected_count)
    assert get_column(summary, "lesion_source") == ["detected"] * 3 + ["edited", None]
    assert run_study(study_copy)["processed"] == 0
    tables = read_tables(study_copy)

    shutil.copy(study_copy / "truth/stroke-2h-01_brain.nii.gz", directory / "mask.nii.gz")  # AUC and Dice read it
    as_truth = [row.replace("truth/stroke-2h-01_", f"{directory}/") for row in ROWS]
    assert "lesion.nii.gz: it is an input" in run_study(study_copy, as_truth)["rows"][3]["error"]

    (study_copy / "out/results.xlsx").write_text("my column")
    summary = run_study(study_copy)
    assert (summary["processed"], read_tables(study_copy)) == (1, tables)
    assert (directory / "corrected-lesion.nii.gz").read_bytes() == edited_lesion
    assert "edited-results.xlsx" in summary["notes"][-1]
    assert run_study(study_copy)["notes"] == summary["notes"]


def test_only_settings_of_detector_input_trigger_retraining(study_copy):
    summary = run_study(study_copy, pools="4")
    assert (summary["processed"], summary["trained"]) == (4, False)
    assert "Lorentzian" in summary["methods"]
    summary = run_study(study_copy, pools="4", wassr="none")
    assert (summary["processed"], summary["trained"]) == (4, True)
    assert "WASSR" not in summary["methods"]


def test_in_sample_exam_is_excluded_from_lesion_statistics(study_copy):
    summary = run_study(study_copy, ["a,healthy-01,g,0h,train,,", "a,stroke-2h-01,g,2h,,,"])
    assert get_column(summary, "scoring") == ["in-sample", "same animal"]
    groups = [row.cells for row in read_sheet(study_copy / "out/groups.csv", ["measure"]).rows]
    assert {row["timepoint"] for row in groups if row["measure"] in ("lesion_mm3", "anomaly")} == {"2h"}
    assert {row["timepoint"] for row in groups if row["measure"] == "mtrasym"} == {"0h", "2h"}


def test_training_excludes_other_protocol_and_second_exam_of_animal(study_copy):
    rows = ["subject,path,timepoint,role,scans", "a,healthy-01,,train,6", "b,healthy-01,1,train,"]
    rows += ["b,healthy-02,2,train,", "b,stroke-2h-01,3,test,", "c,healthy-03,,train,"]
    (study_copy / "sheet.csv").write_text("\n".join(rows))
    summary = study(study_copy / "sheet.csv", study_copy / "out", SETTINGS)
    assert summary["training"]["exams"] == ["b, 1", "c"]
    assert "1 uT, not 0.7 uT" in summary["rows"][0]["error"]
    assert get_column(summary, "scoring")[1:] == ["held-out"] * 4
    assert any("only scored: b, 2" in note for note in summary["notes"])


def test_corrected_truth_path_needs_no_recomputation(study_copy):
    summary = run_study(study_copy, [row.replace("_lesion", "_typo") for row in ROWS])
    assert "_typo.nii.gz: there is no such file" in summary["rows"][3]["error"]
    summary = run_study(study_copy)
    assert (summary["processed"], summary["rows"][3]["status"]) == (0, "ok")


def test_full_disk_leaves_previous_results_intact(first_run, study_copy, monkeypatch):
    def raise_disk_full(path, *_):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(result, "write_nifti", raise_disk_full)
        patch.setattr("spinscout.workflows.study_steps.tables.write_table", raise_disk_full)
        with pytest.raises(InputError, match="No space left"):
            run_study(study_copy, pools="4")
    assert not list(study_copy.rglob(".spinscout*"))
    assert (run_study(study_copy)["processed"], read_tables(study_copy)) == (0, read_tables(first_run[0]))


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        (["a,healthy-01,,,trian"], [], "line 2 has the role 'trian'"),
        ([], [], "no row under its header"),
        (ROWS, ["--model", "absent"], "absent: there is no such file"),
        (ROWS, ["--model", __file__], "be read as a SpinScout model"),
        (ROWS, ["--pools", "9"], "--pools 9"),
    ],
)
def test_errors_that_affect_all_rows_reject_study(tmp_path, capsys, rows, arguments, message):
    write_sheet(tmp_path, rows)
    assert run(build_arguments(tmp_path, "--jobs", "1", *arguments)) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["sheet.csv"]


def test_concurrent_run_into_same_directory_is_rejected(study_copy):
    with pytest.raises(InputError, match="another run"), stage_result(study_copy / "out", {}, list):
        run_study(study_copy)


def test_rerun_after_kill_resumes_with_identical_tables(first_run, study_copy):
    shutil.rmtree(study_copy / "out")
    with psutil.Popen(
        [sys.executable, "-m", "spinscout", *build_arguments(study_copy, "--jobs", "2")], stderr=subprocess.DEVNULL
    ) as job:
        while not list(study_copy.glob("out/exams/*/summary.json")):
            assert job.poll() is None
            time.sleep(0.02)
        children = job.children()
        job.kill()
    while any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children):
        time.sleep(0.02)
    summary = run_study(study_copy)
    assert 0 < summary["processed"] < 4
    assert not summary["trained"]
    assert read_tables(study_copy) == read_tables(first_run[0])


def test_killed_dask_worker_does_not_change_tables(first_run, study_copy, dask_cluster):
    shutil.rmtree(study_copy / "out")
    killed = []

    def kill_worker_once(event):
        if event.step.startswith("2 of") and not killed:
            killed.append(dask_cluster.workers[0].pid)
            psutil.Process(killed[0]).kill()

    study(
        study_copy / "sheet.csv",
        study_copy / "out",
        replace(SETTINGS, jobs=None, scheduler=dask_cluster.scheduler_address),
        kill_worker_once,
    )
    assert killed
    assert read_tables(study_copy) == read_tables(first_run[0])


def read_result_files(directory):
    return {path: path.read_bytes() for path in (directory / "out").rglob("*") if path.is_file()}


@pytest.mark.parametrize("is_mount_point_empty", [False, True])
@pytest.mark.parametrize("pattern", ["healthy-02", "*-0?"])
def test_unreachable_scans_leave_previous_results_intact(study_copy, pattern, is_mount_point_empty):
    previous_files = read_result_files(study_copy)
    for exam_directory in study_copy.glob(pattern):
        shutil.rmtree(exam_directory)
        if is_mount_point_empty:
            exam_directory.mkdir()
    with pytest.raises(InputError, match=r"finished row\(s\) cannot be read \(.*007"):
        run_study(study_copy)
    assert read_result_files(study_copy) == previous_files


def test_failure_to_write_an_exam_keeps_the_tables(study_copy, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    previous_files = read_result_files(study_copy)
    monkeypatch.setattr(result, "write_nifti", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        run_study(study_copy, pools="4")
    assert read_result_files(study_copy) == previous_files


def test_shared_files_contain_no_private_path_or_sheet_column(study_copy, tmp_path):
    directory = study_copy.rename(tmp_path / "Private Name")
    (directory / "healthy-01/9/pdata/1").mkdir(parents=True)
    (directory / "healthy-01/9/acqp").write_text("damaged")
    rows = [
        "subject,path,role,truth,birth_date",
        f"control-rat,{directory}/healthy-01,train,,1999-12-31",
        f"b,{directory}/stroke-2h-01,,{directory}/truth/stroke-2h-01_lesion.nii.gz,",
        f"c,{directory}/nowhere,,,",
    ]
    (tmp_path / "sheet.csv").write_text("\n".join(rows))
    mask = directory / "truth/healthy-01_brain.nii.gz"
    summary = study(tmp_path / "sheet.csv", tmp_path / "out", replace(SETTINGS, mask=mask))
    assert get_column(summary, "path") == ["healthy-01", "stroke-2h-01", "nowhere"]
    assert summary["rows"][2]["error"].startswith("nowhere: ")
    assert summary["rows"][0]["birth_date"] == "1999-12-31"
    for path, content in read_result_files(tmp_path).items():
        assert b"Private Name" not in content and tmp_path.name.encode() not in content, path
        assert (b"1999-12-31" in content) == (path.name == "results.csv"), path
    assert b"control-rat" not in (tmp_path / "out/model/model.safetensors").read_bytes()
    assert study(tmp_path / "sheet.csv", tmp_path / "out", replace(SETTINGS, mask=mask))["processed"] == 0
