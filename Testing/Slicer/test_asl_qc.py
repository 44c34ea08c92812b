"""ASL quality control through the panel, the console and the CLI modules."""

import shutil

import numpy as np
import pytest
import slicer
from PySide6 import QtCore, QtTest
from safetensors.numpy import load_file
from slicer_host.actions import (
    click_and_wait,
    click_heading,
    click_row,
    find_setting_widget,
    get_column_texts,
    get_layer_nodes,
    get_plotted_curves,
    load_image,
    run_examples,
)
from slicer_host.pythonqt import unwrap

from spinscout import asl_results
from spinscout.cli.main import run
from spinscout.errors import InputError
from spinscout.io.images.nifti import write_nifti
from spinscout.slicer import nodes
from spinscout.slicer.asl import panel as asl_panel
from spinscout.slicer.asl.result import AslResult
from spinscout.slicer.widgets.table import Table


@pytest.fixture
def panel(app):
    return slicer.util.getModuleWidget("ASLQC").panel


@pytest.fixture(scope="module")
def qc_directory(tmp_path_factory):
    """A directory with bids/, and qc/ as the command wrote it: a good series, a half-labelled map, a damaged file."""
    directory = tmp_path_factory.mktemp("asl")
    bids = directory / "bids"
    assert run(["simulate", "asl", "-o", str(bids), "--scans", "1", "--outliers", "0", "--protocol", "pcasl-3d"]) == 0
    assert run(["asl", str(bids), "-o", str(directory / "qc")]) == 0
    cbf = load_image(next(directory.glob("qc/scans/*/cbf.nii.gz")))
    is_left = cbf.to_ras(np.moveaxis(np.indices(cbf.grid_shape), 0, -1))[..., 0] < np.mean(
        cbf.to_ras(np.argwhere(cbf.data > 0))[:, 0]
    )
    for name in ("sub-0002", "sub-0003"):
        (bids / name / "perf").mkdir(parents=True)
    weak = cbf.with_data(np.nan_to_num(cbf.data) * np.where(is_left, 0.3, 1))
    write_nifti(bids / "sub-0002/perf/sub-0002_cbf.nii.gz", weak)
    (bids / "sub-0003/perf/sub-0003_asl.nii.gz").write_text("cut")
    assert run(["asl", str(bids), "-o", str(directory / "qc")]) == 1
    return directory


@pytest.fixture
def qc_copy(qc_directory, tmp_path):
    return shutil.copytree(qc_directory / "qc", tmp_path / "qc")


def get_metrics(row):
    return {name: cell for name, cell in row.items() if name not in ("scan", "folder", "verdict", "notes", "digest")}


def is_shown(views, directory, name):
    (maps,) = directory.glob(f"scans/{name}*")
    shown = get_layer_nodes(views["Red"])[0], *get_layer_nodes(views["Yellow"])
    files = [load_image(maps / f"{name}.nii.gz") for name in ("cbf", "perfusion_mni", "deviation_mni")]
    # Slicer reverses the slices of a left-handed grid when it loads a scene.
    images = [
        nodes.extract_image(volume).resample_to_grid(file, "nearest") for volume, file in zip(shown, files, strict=True)
    ]
    return all(np.array_equal(image.data, file.data, equal_nan=True) for image, file in zip(images, files, strict=True))


def test_panel_gives_the_commands_table_and_a_rerun_keeps_the_verdicts(
    panel, views, dialog_answers, qc_directory, tmp_path
):
    ui = panel.ui
    output = tmp_path / "résultat <b>"
    dialog_answers.append(qc_directory / "bids")
    click_and_wait(panel, ui.addDirectoryButton)
    assert not ui.runButton.enabled
    ui.outputPath.setCurrentPath(str(output))
    assert click_and_wait(panel, ui.runButton) == "Done."
    assert (output / "qc.tsv").read_text() == (qc_directory / "qc/qc.tsv").read_text()
    assert get_column_texts(ui.scanTable, "Flag") == ["flagged", "passes", "failed"]
    assert "poor labelling" in ui.scanLabel.text and is_shown(views, output, "sub-0002")

    click_and_wait(panel, ui.acceptButton)
    click_row(ui.scanTable, 1)
    click_and_wait(panel, ui.rejectButton)
    dialog_answers.append(sorted(qc_directory.glob("bids/sub-000[12]/perf/*_[ac]*.nii.gz")))
    click_and_wait(panel, ui.clearButton)
    click_and_wait(panel, ui.addFilesButton)
    assert click_and_wait(panel, ui.runButton) == "Done."
    assert get_column_texts(ui.scanTable, "Verdict") == ["accept", "reject"]
    assert "\treject\t" in (output / "qc.tsv").read_text().splitlines()[1]
    assert len(AslResult.find_all()) == 1
    click_and_wait(panel, ui.undoButton)
    assert list(asl_results.read_verdicts(output).values()) == ["accept"]


def test_click_after_sorting_opens_and_reviews_that_scan(panel, views, dialog_answers, opened_paths, qc_copy):
    dialog_answers.append(qc_copy)
    click_and_wait(panel, panel.ui.openButton)
    table = panel.ui.scanTable
    for view in ("Yellow", "Green"):
        pixels = views[view].render()
        is_cold = (pixels[..., 2] - pixels[..., 0] > 40) & (np.arange(pixels.shape[1]) < 0.83 * pixels.shape[1])
        assert np.median(views[view].to_ras(is_cold)[:, 0]) < -15, "the weak hemisphere is the left one"

    click_heading(table, "Scan")
    assert get_column_texts(table, "Scan") == ["sub-0001_asl", "sub-0002_cbf", "sub-0003_asl"]
    click_row(table, 0)
    assert is_shown(views, qc_copy, "sub-0001") and len(get_plotted_curves()) == 6
    count = slicer.mrmlScene.GetNumberOfNodes()
    click_heading(table, "Verdict")
    click_and_wait(panel, panel.ui.rejectButton)
    assert (
        dict(zip(get_column_texts(table, "Scan"), get_column_texts(table, "Verdict"), strict=True))["sub-0001_asl"]
        == "reject"
    )
    assert [scan[-19:] for scan in asl_results.read_verdicts(qc_copy)] == ["sub-0001_asl.nii.gz"]

    click_heading(table, "Scan")
    QtTest.QTest.keyClick(unwrap(table), QtCore.Qt.Key_Down)
    assert is_shown(views, qc_copy, "sub-0002")
    assert not slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLPlotViewNode").GetPlotChartNodeID()
    click_row(table, 2)
    assert panel.ui.scanLabel.text.startswith("Failed: ") and get_layer_nodes(views["Yellow"]) == (None, None)
    assert slicer.mrmlScene.GetNumberOfNodes() == count
    click_and_wait(panel, panel.ui.reportButton)
    assert opened_paths == [qc_copy / "report.html"]


def test_scan_without_mni_maps_is_shown_alone_and_has_its_own_report(app, panel, views, opened_paths, qc_copy):
    (directory,) = qc_copy.glob("scans/sub-0001*")
    for path in directory.glob("*_mni.nii.gz"):
        path.unlink()
    panel.open(str(qc_copy))
    click_row(panel.ui.scanTable, 1)
    assert app.layoutManager().get_visible_views() == ["Red", "PlotView1"]
    assert get_layer_nodes(views["Red"])[0] is panel.logic.result["perfusion"]
    assert panel.logic.result.get("deviation_mni") is None
    click_and_wait(panel, panel.ui.scanReportButton)
    assert opened_paths == [directory / "report.html"]


def test_numbers_sort_as_numbers(panel):
    import qt

    widget = qt.QTableWidget()
    activated_indices = []
    table = Table(panel, widget, activated_indices.append)
    table.fill_rows(["Scan", "Score"], [["", score] for score in (10, 9.5, None, -2.0, 9, 1e-5)])
    click_heading(widget, "Score")
    for view_row in (0, 1, 2, 3, 4, 5, 5):
        click_row(widget, view_row)
    assert activated_indices == [3, 5, 4, 1, 0, 2, 2]


def test_saved_scene_reopens_with_the_stored_verdicts_or_without_the_directory(panel, views, qc_copy, tmp_path):
    panel.open(str(qc_copy))
    table = panel.ui.scanTable
    scans = [row["scan"] for row in panel.logic.result.rows]
    click_row(table, 1)
    click_and_wait(panel, panel.ui.acceptButton)
    pixels = views["Yellow"].render()
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear(False)
    assert (table.rowCount, panel.ui.acceptButton.enabled) == (0, False)

    asl_results.write_verdict(qc_copy, scans[1], "reject")
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    assert get_column_texts(table, "Verdict") == ["reject", "accept", ""]
    assert (np.abs(views["Yellow"].render() - pixels).max(axis=2) > 8).mean() < 0.01
    click_row(table, 0)
    assert is_shown(views, qc_copy, "sub-0002")

    moved = qc_copy.rename(tmp_path / "moved")
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    assert get_column_texts(table, "Verdict") == ["", "accept", ""]
    click_and_wait(panel, panel.ui.showButton)
    assert is_shown(views, moved, "sub-0001")
    click_row(table, 0)
    assert "the result directory was moved or deleted" in panel.job_ui.statusLabel.text and get_layer_nodes(
        views["Red"]
    ) == (None, None)
    with pytest.raises(InputError, match="moved or deleted"):
        panel.logic.result.set_verdict(scans[0], "reject")


def test_volume_in_the_scene_gives_its_files_numbers(panel, qc_directory, tmp_path):
    expected = asl_results.read_table(qc_directory / "qc")[1]
    volume = nodes.add_volume(load_image(qc_directory / "bids/sub-0002/perf/sub-0002_cbf.nii.gz"), "../my cbf")
    panel.ui.volumeSelector.setCurrentNodeID(volume.GetID())
    panel.ui.outputPath.setCurrentPath(str(tmp_path / "panel"))
    assert click_and_wait(panel, panel.ui.runButton) == "Done."
    (row,) = asl_results.read_table(tmp_path / "panel")
    assert get_metrics(row) == get_metrics(expected)
    click_and_wait(panel, panel.ui.rejectButton)
    assert [row["verdict"] for row in panel.logic.check(volume, tmp_path / "panel").rows] == ["reject"]

    table = nodes.add_node("vtkMRMLTableNode", "table")
    parameters = {"cbf_volume": volume, "output": str(tmp_path / "cli"), "table": table}
    node = slicer.cli.runSync(slicer.modules.aslcheck, None, parameters)
    assert "poor labelling" in node.GetOutputText(), node.GetErrorText()
    row = dict(zip(*nodes.get_table_rows(table), strict=True))
    for name in ("score", "gm_cbf", "asymmetry"):
        assert float(row[name]) == pytest.approx(float(expected[name]), rel=1e-3)


def test_console_example_runs(panel, qc_directory, qc_copy, monkeypatch):
    shutil.copytree(qc_directory / "bids/sub-0002", qc_copy.with_name("bids"))
    monkeypatch.chdir(qc_copy.parent)
    names = run_examples("ASL quality control")
    assert names["worst"]["score"] == float(asl_results.read_table(qc_directory / "qc")[1]["score"])
    assert np.nanmin(names["deviation"]) < -2.5
    assert get_column_texts(panel.ui.scanTable, "Verdict") == ["reject"]


def test_reference_is_trained_with_the_commands_numbers(panel, dialog_answers, qc_directory, tmp_path):
    cbf = load_image(next(qc_directory.glob("qc/scans/sub-0001*/cbf.nii.gz")))
    random = np.random.default_rng(0)
    (maps := tmp_path / "maps").mkdir()
    for index in range(8):
        write_nifti(maps / f"{index}_cbf.nii.gz", cbf.with_data(np.nan_to_num(cbf.data) * random.normal(1, 0.05)))
    dialog_answers.append(maps)
    click_and_wait(panel, panel.ui.addDirectoryButton)
    find_setting_widget(panel, "jobs").setText("1")
    panel.ui.newModelPath.setCurrentPath(str(tmp_path / "panel.safetensors"))
    assert "8 normal scans" in click_and_wait(panel, panel.ui.trainButton)
    assert panel.ui.modelPath.currentPath == str(tmp_path / "panel.safetensors")

    parameters = {"scans": str(maps), "output": str(tmp_path / "cli.safetensors"), "jobs": 1}
    assert "8 normal scans" in slicer.cli.runSync(slicer.modules.asltrain, None, parameters).GetOutputText()
    assert run(["asl-train", str(maps), "-o", str(tmp_path / "command.safetensors"), "--jobs", "1"]) == 0
    expected = load_file(tmp_path / "command.safetensors")
    assert expected
    for name in ("panel", "cli"):
        np.testing.assert_equal(load_file(tmp_path / f"{name}.safetensors"), expected)


def test_sample_paths_are_cleared_when_real_scans_are_added(panel, dialog_answers, monkeypatch, tmp_path):
    monkeypatch.setitem(asl_panel._SAMPLE_SETTINGS, "scans", 1)
    assert "Press Run" in click_and_wait(panel, panel.ui.sampleButton)
    assert panel.ui.runButton.enabled and panel.ui.trainButton.enabled
    panel.ui.modelPath.setCurrentPath(panel.ui.newModelPath.currentPath)
    dialog_answers.append(tmp_path)
    click_and_wait(panel, panel.ui.addDirectoryButton)
    assert panel.scans.paths == [str(tmp_path)]
    assert panel.ui.modelPath.currentPath == panel.ui.outputPath.currentPath == ""
