"""`asl` and `asl-train` from end to end."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from Unit.asl.heads import SimulatedHead, list_volume_types, write_scan

from spinscout import asl_results
from spinscout.asl.vaegan import ensemble
from spinscout.cli.main import run
from spinscout.core import results
from spinscout.errors import InputError
from spinscout.io.asl.reference import read_references
from spinscout.io.images.nifti import open_nifti, write_nifti
from spinscout.settings import AslSettings, AslTrainSettings
from spinscout.workflows.asl import asl, check_asl_scans
from spinscout.workflows.asl_train import asl_train

SERIAL = AslSettings(jobs=1)
OUTLIER_NAME = "<b>&'=x_cbf.nii"


def write_map(path, seed, artefact="", severity=1.0, voxel_mm=(5, 5, 6)):
    write_nifti(
        path, SimulatedHead(seed, artefact, severity, voxel_mm, variability=0.6).simulate_cbf_map(pairs=1, noise=0.3)
    )
    return path


def read_rows(directory):
    return {row["scan"].rsplit("/", 1)[-1]: row for row in asl_results.read_table(directory)}


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Ten good CBF maps, an outlier within the absolute limits, a scan of another protocol, and a truncated file."""
    directory = tmp_path_factory.mktemp("scans")
    for seed in range(10):
        write_map(directory / f"good{seed}_cbf.nii", seed)
    write_map(directory / OUTLIER_NAME, 20, "low signal", 0.5)
    series = SimulatedHead(21, voxel_mm=(6, 6, 6)).simulate_series(2, noise=0.5)
    write_scan(directory / "other_asl.nii", series, list_volume_types(series))
    (directory / "cut_cbf.nii").write_bytes((directory / "good0_cbf.nii").read_bytes()[:900])
    return directory


@pytest.fixture(scope="module")
def result(scans, tmp_path_factory):
    directory = tmp_path_factory.mktemp("result")
    assert run(["asl", str(scans), "-o", str(directory), "--jobs", "1"]) == 1
    return directory


def test_cohort_is_scored_per_protocol_with_a_failed_row(result):
    rows = read_rows(result)
    assert list(rows[OUTLIER_NAME])[:5] == ["scan", "status", "score", "outlier", "reasons"]
    assert {name: row["reasons"] for name, row in rows.items() if row["outlier"] == "true"} == {
        OUTLIER_NAME: "low signal"
    }
    assert (rows[OUTLIER_NAME]["judged_by"], rows["other_asl.nii"]["judged_by"]) == ("cohort", "limits")
    assert [rows["cut_cbf.nii"][name] for name in ("status", "outlier", "score")] == ["failed", "n/a", "n/a"]
    assert "cut_cbf.nii: it is truncated" in rows["cut_cbf.nii"]["error"]


def test_dataframe_has_the_same_values_as_the_command(result, scans):
    table = check_asl_scans(scans, jobs=1)
    expected = pd.read_csv(result / asl_results.TABLE_FILE, sep="\t")
    assert list(table) == list(expected)
    numeric_columns = list(table.select_dtypes("number"))
    assert {"score", "gm_cbf", "network_score"} <= set(numeric_columns)
    np.testing.assert_allclose(table[numeric_columns], expected[numeric_columns], rtol=1e-5)
    assert table[table["outlier"]]["scan"].tolist() == [OUTLIER_NAME]
    assert table["outlier"].isna().tolist() == (table["status"] == "failed").tolist()
    assert table["folder"].isna().all()
    assert "Only the absolute limits" in table.attrs["notes"][0]


def test_maps_and_report_are_written(result, scans):
    row = read_rows(result)["other_asl.nii"]
    page = (result / results.REPORT).read_text()
    cbf, difference, in_mni, deviation = (
        open_nifti(results.get_image_path(result / row["folder"], name))
        for name in (asl_results.CBF, asl_results.DIFFERENCE, asl_results.PERFUSION_MNI, asl_results.DEVIATION)
    )
    assert cbf.shares_grid(difference)
    assert cbf.shares_grid(open_nifti(scans / "other_asl.nii"))
    assert deviation.shares_grid(in_mni)
    assert np.nanquantile(np.abs(deviation.load().data), 0.99) < 3
    assert "1. &lt;b&gt;&amp;&#39;=x_cbf.nii" in page
    assert page.count("data:image/jpeg") == 12


def test_rerun_keeps_verdicts_and_measures_only_changed_scans(scans, tmp_path):
    input_directory = tmp_path / "inputs"
    output = input_directory / "qc"
    input_directory.mkdir()
    for name in ("good0_cbf.nii", "good1_cbf.nii", "other_asl.nii", "other_asl.json", "other_aslcontext.tsv"):
        shutil.copy(scans / name, input_directory)
    first = asl([input_directory], output, SERIAL)
    asl_results.write_verdict(output, first["rows"][0]["scan"], "reject")
    other_scan = output / first["rows"][1]["folder"]
    (other_scan / "mine.txt").write_text("mine")
    (other_scan / "cbf.nii.gz").write_text("edited")
    kept_names = {path.name for path in other_scan.iterdir()}
    (input_directory / "good1_cbf.nii").unlink()
    (input_directory / "other_asl.json").write_text(json.dumps({"MagneticFieldStrength": 3}))
    second = asl([input_directory], output, SERIAL)
    assert (first["measured"], second["measured"], second["scans"]) == (3, 1, 2)
    assert second["rows"][0] == first["rows"][0] | {"verdict": "reject"}
    with (output / asl_results.TABLE_FILE).open() as file:
        assert next(csv.DictReader(file, delimiter="\t"))["verdict"] == "reject"
    assert "Your verdict: reject" in (output / results.REPORT).read_text()
    assert {path.name for path in other_scan.iterdir()} == kept_names
    assert (other_scan / "cbf.nii.gz").read_text() == "edited"
    assert not results.get_image_path(output / second["rows"][1]["folder"], asl_results.CBF).exists()


def test_corrupted_verdict_file_is_not_overwritten(tmp_path):
    (tmp_path / asl_results.VERDICTS_FILE).write_text('{"a": "accept",')
    with pytest.raises(InputError, match="a list of verdicts"):
        asl_results.write_verdict(tmp_path, "b", "reject")
    assert (tmp_path / asl_results.VERDICTS_FILE).read_text() == '{"a": "accept",'


def test_trained_reference_scores_with_held_out_networks(scans, tmp_path, monkeypatch):
    monkeypatch.setattr(ensemble, "MIN_TRAINING_SCANS", 8)
    good = sorted(scans.glob("good*"))[:8]
    labels = tmp_path / "labels.csv"
    model = tmp_path / "model"
    labels.write_text("\n".join(["scan,outlier", *(f"{path.name},no" for path in good), f"{OUTLIER_NAME},yes"]))
    settings = AslTrainSettings(labels=str(labels), epochs=2, jobs=1, device="cpu")
    record = asl_train([*good, scans / OUTLIER_NAME], model, settings)
    assert (record["found"], record["normal_flagged"]) == (1, 0)
    (reference,) = read_references(model).values()
    first, second = (member.training_digests for member in reference.members)
    assert (first | second, first & second) == (set(reference.norms.digests), set())
    assert reference.threshold == record["threshold"] == 1  # the default already separates these labels
    assert b"good" not in model.read_bytes()

    paths = [good[0], scans / OUTLIER_NAME, scans / "other_asl.nii"]
    summary = asl(paths, tmp_path / "qc", AslSettings(model=str(model)))
    actual = [(row["judged_by"], row["outlier"], row["network_score"] is not None) for row in summary["rows"]]
    assert actual == [("model", "false", True), ("model", "true", True), ("limits", "false", False)]
    assert "not used for 1 of the scans" in summary["notes"][0]


def test_labels_that_accept_a_flagged_scan_raise_the_threshold(scans, tmp_path):
    good = sorted(scans.glob("good*"))[:8]
    labels = tmp_path / "labels.csv"
    severe = write_map(tmp_path / "gross_cbf.nii", 30, "delayed arrival")
    labels.write_text(f"scan,outlier\n{OUTLIER_NAME},no\n{severe.name},yes")
    asl_train([*good, scans / OUTLIER_NAME, severe], tmp_path / "model", AslTrainSettings(labels=str(labels), jobs=1))
    (reference,) = read_references(tmp_path / "model").values()
    assert reference.threshold > 1
    rows = asl([scans / OUTLIER_NAME, severe], tmp_path / "qc", AslSettings(model=str(tmp_path / "model")))["rows"]
    assert [row["outlier"] for row in rows] == ["false", "true"]


def test_cluster_gives_the_same_rows(result, scans, tmp_path, dask_cluster):
    paths = [scans / "other_asl.nii", scans / "cut_cbf.nii"]
    asl(paths, tmp_path, AslSettings(scheduler=dask_cluster.scheduler_address))
    remote, local = read_rows(tmp_path), read_rows(result)
    assert remote["cut_cbf.nii"] == local["cut_cbf.nii"]
    assert float(remote["other_asl.nii"]["gm_cbf"]) == pytest.approx(float(local["other_asl.nii"]["gm_cbf"]), rel=1e-3)


def test_corrupted_or_foreign_reference_is_rejected(result, scans, tmp_path):
    content = (result / asl_results.REFERENCE_FILE).read_bytes()
    for changed, message in (
        (content[:-1] + b"\x55", "corrupted"),
        (content.replace(rb"\"format_version\": 2", rb"\"format_version\": 3"), "newer"),
        (content.replace(b"spinscout-asl", b"something-els"), "not a SpinScout ASL reference"),
    ):
        (tmp_path / "model").write_bytes(changed)
        with pytest.raises(InputError, match=message):
            asl([scans], tmp_path / "qc", AslSettings(model=str(tmp_path / "model")))
    assert not (tmp_path / "qc").exists()


def test_invalid_usage_is_rejected_before_any_work(scans, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    for arguments, message in (
        (["asl", tmp_path, "-o", tmp_path / "qc"], "contains no ASL scan"),
        (["asl", scans, "-o", scans], "contains an input"),
        (["asl", scans, "-o", tmp_path / "qc", "--context", tmp_path / "notes.txt"], "not a volume type"),
        (["asl-train", scans, "-o", tmp_path / "notes.txt"], "not a SpinScout ASL reference"),
        (["asl-train", scans / "good0_cbf.nii", "-o", tmp_path / "model"], "no protocol has 8"),
    ):
        assert run(list(map(str, arguments))) == 2
        assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_real_scans_have_the_expected_reasons(real_data, tmp_path):
    rows = {row["scan"].split("/")[-2]: row for row in asl([real_data / "asl"], tmp_path, SERIAL)["rows"]}
    assert {name: row["reasons"].split("; ")[0] for name, row in rows.items()} == {
        "ds000240": "",
        "siemens-3d-good": "",
        "pasl-multi-ti": "",
        "siemens-2d-vascular": "delayed arrival",
        "philips-phantom": "not a brain",
    }
    assert 35 < rows["ds000240"]["gm_cbf"] < 65
    assert rows["siemens-3d-good"]["gm_cbf"] is None
    assert "1 M0, 1 excluded, label first" in rows["siemens-3d-good"]["notes"]
