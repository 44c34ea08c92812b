"""The CEST Anomaly panel, through the buttons of its real .ui file."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
import slicer
from PySide6 import QtWidgets
from slicer_host.actions import (
    MODULES,
    assert_close_to_rounding,
    click_and_wait,
    compute_centroid_ras,
    create_segment,
    find_setting_widget,
    get_layer_nodes,
    get_plotted_curves,
    load_image,
    move_cursor,
    select_segment,
    wait_for_job,
    wait_until,
)
from slicer_host.pythonqt import unwrap

from spinscout.settings import CestSettings, parse_settings
from spinscout.slicer import nodes


def get_role_selectors(panel):
    table = panel.ui.scanTable
    return {table.item(row, 0).text(): table.cellWidget(row, 1) for row in range(table.rowCount)}


def open_directory(panel, dialog_answers, directory):
    dialog_answers.append(directory)
    return click_and_wait(panel, panel.ui.directoryButton)


def test_from_study_directory_to_overlay_with_the_commands_numbers(
    panel, views, dialog_answers, exam, quick_model, quick_result, tmp_path
):
    assert not panel.ui.runButton.enabled
    open_directory(panel, dialog_answers, exam)
    detected_roles = [selector.currentText for selector in get_role_selectors(panel).values()]
    assert detected_roles == ["t2w", "dwi", "wassr", "m0", "cest", "cest", "cest"]
    assert views["Red"].logic.GetSliceCompositeNode().GetBackgroundVolumeID() == panel.logic.exam.t2w.GetID()

    panel.ui.modelPath.setCurrentPath(str(quick_model))
    panel.ui.outputPath.setCurrentPath(str(tmp_path / "résultat <b>"))
    find_setting_widget(panel, "denoise").setCurrentText("none")
    panel.ui.runButton.click()
    assert panel.logic.is_busy and not panel.ui.runButton.enabled
    assert wait_for_job(panel) == "Done."
    assert panel.job_ui.deviceLabel.text.startswith("Device: ")

    result = panel.logic.result
    for name in ("anomaly", "zspectrum", "b0"):
        assert_close_to_rounding(
            nodes.extract_image(result[name]).data, load_image(quick_result / f"{name}.nii.gz").data
        )
    assert views["Red"].logic.GetSliceCompositeNode().GetForegroundVolumeID() == result["anomaly"].GetID()
    assert "zspectrum.seq.nrrd" in json.loads((tmp_path / "résultat <b>" / "summary.json").read_text())["files"]
    assert not list(Path(slicer.app.temporaryPath).glob("spinscout-job-*"))


def test_corrected_roles_and_a_drawn_mask_reach_the_job_and_not_the_next_exam(panel, dialog_answers, cohort, exam):
    open_directory(panel, dialog_answers, exam)
    for name in ("2", "3", "5", "7"):
        get_role_selectors(panel)[name].setCurrentText("not used")
    grid = nodes.get_proxy_node(panel.logic.exam.series[0])
    brain = load_image(exam.parent / "truth" / f"{exam.name}_brain.nii.gz").data > 0.5
    brain[: brain.shape[0] // 2] = False
    segment = create_segment(grid, brain)
    find_setting_widget(panel, "denoise").setCurrentText("none")
    panel.ui.maskSelector.setCurrentNodeID(segment.node.GetID())
    assert "drawn: no segment is selected" in click_and_wait(panel, panel.ui.runButton)
    select_segment(panel.ui.maskSelector, segment)
    assert click_and_wait(panel, panel.ui.runButton) == "Done."
    result = panel.logic.result
    assert result.summary["scans"]["cest"] == ["6"]
    assert not {"wassr", "dwi"} & result.summary["scans"].keys()
    np.testing.assert_array_equal(nodes.extract_image(result["mask"]).data > 0, brain)
    assert not panel.ui.thresholdSlider.enabled
    assert panel.ui.secondViewBox.currentText == "mtrasym"
    assert not segment.node.GetDisplayNode().GetVisibility2DFill()

    get_role_selectors(panel)["2"].setCurrentText("t2w")
    assert "scans 1, 2 all have the role t2w" in click_and_wait(panel, panel.ui.runButton)

    open_directory(panel, dialog_answers, cohort / "healthy-01")
    assert panel.ui.maskSelector.currentNode() is None
    assert get_role_selectors(panel)["5"].currentText == "cest"
    assert find_setting_widget(panel, "denoise").currentText == "none"


def test_result_controls(panel, views, dialog_answers, opened_paths, stroke_result, tmp_path, monkeypatch):
    open_directory(panel, dialog_answers, stroke_result)
    ui = panel.ui
    result = panel.logic.result
    score = load_image(stroke_result / "anomaly.nii.gz")
    assert ui.volumeLabel.text == f"{result.summary['lesion_mm3']:.2f} mm³"
    initial_count = len(views["Red"].get_overlay_positions())

    ui.thresholdSlider.setValue(round(float(np.median(score.data[score.data > 1])), 2))
    assert 0 < len(views["Red"].get_overlay_positions()) < 0.8 * initial_count
    click_and_wait(panel, ui.lesionButton)
    assert ui.volumeLabel.text == f"{(score.data > ui.thresholdSlider.value).sum() * score.voxel_mm3:.2f} mm³"
    nodes.set_segment(result.lesion, np.isfinite(score.data), result["anomaly"])
    assert ui.volumeLabel.text == f"{np.isfinite(score.data).sum() * score.voxel_mm3:.2f} mm³"

    ui.secondViewBox.setCurrentText("dwi")
    unwrap(ui.secondViewBox).activated.emit(ui.secondViewBox.currentIndex)
    assert views["Yellow"].logic.GetSliceCompositeNode().GetBackgroundVolumeID() == result["dwi"].GetID()
    ui.opacitySlider.setValue(0)
    assert len(views["Yellow"].get_overlay_positions()) == 0

    dialog_answers.append(tmp_path / "table.csv")
    click_and_wait(panel, ui.exportButton)
    assert (tmp_path / "table.csv").read_text() == (stroke_result / "regions.csv").read_text()

    click_and_wait(panel, ui.reportButton)
    assert opened_paths[0].read_bytes() == (stroke_result / "report.html").read_bytes()

    editor = SimpleNamespace(setSegmentationNode=opened_paths.append, setSourceVolumeNode=opened_paths.append)
    monkeypatch.setattr(slicer.util, "getModuleWidget", lambda name: SimpleNamespace(editor=editor))
    click_and_wait(panel, ui.editButton)
    assert slicer.app.selected_module == "SegmentEditor"
    assert opened_paths[1:] == [result["lesion"], result["t2w"]]


def test_pointing_at_a_voxel_plots_its_four_spectra(panel, dialog_answers, quick_result):
    open_directory(panel, dialog_answers, quick_result)
    mask = load_image(quick_result / "mask.nii.gz")
    voxel = np.argwhere(mask.data)[200]
    move_cursor(mask.to_ras(voxel + 0.3))
    move_cursor([500, 0, 0])
    offsets = json.loads((quick_result / "zspectrum.json").read_text())["OffsetsPpm"]
    breaks = np.flatnonzero(np.diff(offsets) < 0) + 1
    curves = get_plotted_curves()
    measured_labels = ["measured, 0.7 µT", "measured, 1 µT", "measured, 2 µT"]
    assert list(curves) == [*measured_labels, "denoised", "fitted", "expected"]
    for label, name in {"denoised": "zspectrum", "fitted": "fitted", "expected": "expected"}.items():
        x, y = curves[label]
        spectrum = load_image(quick_result / f"{name}.nii.gz").data[tuple(voxel)]
        np.testing.assert_array_equal(y, np.insert(spectrum, breaks, np.nan))
        np.testing.assert_array_equal(np.delete(x, breaks + np.arange(len(breaks))), offsets)
    measured = np.split(load_image(quick_result / "measured.nii.gz").data[tuple(voxel)], breaks)
    for label, spectrum in zip(measured_labels, measured, strict=True):
        np.testing.assert_array_equal(curves[label][1][np.isfinite(curves[label][1])], spectrum[np.isfinite(spectrum)])


def test_plot_axes_follow_the_data_until_the_user_zooms(panel, quick_result):
    panel.open(str(quick_result))
    chart = panel.logic.result["chart"]
    mask = load_image(quick_result / "mask.nii.gz")
    first_range = chart.GetYAxisRange()
    move_cursor(mask.to_ras(np.argwhere(mask.data)[200]))
    values = np.concatenate([y for _, y in get_plotted_curves().values()])
    assert first_range != chart.GetYAxisRange()
    assert chart.GetYAxisRange()[0] < np.nanmin(values) < np.nanmax(values) < chart.GetYAxisRange()[1]
    assert chart.GetXAxisRange()[0] > 10 > -10 > chart.GetXAxisRange()[1]

    chart.SetXAxisRange(5, 2)
    move_cursor(mask.to_ras(np.argwhere(mask.data)[100]))
    assert chart.GetXAxisRange() == (5, 2)
    panel.ui.showButton.click()
    assert chart.GetXAxisRange()[0] > 10


def test_second_view_lists_each_map_once_and_keeps_the_power(panel, views, quick_result):
    panel.open(str(quick_result))
    ui = panel.ui
    items = [ui.secondViewBox.itemText(index) for index in range(ui.secondViewBox.count)]
    assert items[0] == "Anatomy" and items.count("amide") == 1 and items.index("CEST maps") < items.index("amide")
    for box, text in ((ui.secondViewBox, "amide"), (ui.powerBox, "2 uT"), (ui.secondViewBox, "noe")):
        box.setCurrentText(text)
        unwrap(box).activated.emit(box.currentIndex)
    assert get_layer_nodes(views["Yellow"])[0] is panel.logic.result["noe 2 uT"]


@pytest.mark.parametrize("deleted", ["node", "segment"])
def test_deleted_healthy_segment_is_not_replaced_by_another(panel, quick_result, deleted):
    panel.open(str(quick_result))
    result = panel.logic.result
    segment = create_segment(result["mask"], nodes.extract_image(result["mask"]).data > 0)
    segment.node.GetSegmentation().AddEmptySegment("other")
    select_segment(panel.ui.healthySelector, segment)
    if deleted == "node":
        slicer.mrmlScene.RemoveNode(segment.node)
        assert panel.ui.healthySelector.currentNode() is panel.form.get_node("healthySegment") is None
    else:
        segment.node.GetSegmentation().RemoveSegment(segment.id)
        assert panel.ui.healthySelector.currentSegmentID() == panel.form["healthySegment"] == ""


def test_deleted_result_is_not_replaced_by_another_animal(panel, quick_result):
    panel.open(str(quick_result))
    panel.open(str(quick_result))
    slicer.mrmlScene.RemoveNode(panel.logic.result.node)
    assert panel.logic.result is panel.ui.resultSelector.currentNode() is None


def test_emptied_path_field_is_stored(panel):
    panel.ui.modelPath.setCurrentPath("controls.safetensors")
    panel.ui.modelPath.setCurrentPath("")
    assert panel.form["model"] == ""


def test_choosing_an_earlier_result_shows_it(panel, views, quick_result):
    panel.open(str(quick_result))
    first = panel.logic.result
    panel.open(str(quick_result))
    composite = views["Red"].logic.GetSliceCompositeNode()
    assert composite.GetForegroundVolumeID() != first["anomaly"].GetID()
    panel.ui.resultSelector.setCurrentNodeID(first.node.GetID())
    assert composite.GetForegroundVolumeID() == first["anomaly"].GetID()


def test_saved_scene_restores_settings_nodes_and_views(panel, views, dialog_answers, exam, stroke_result, tmp_path):
    directory = shutil.copytree(stroke_result, tmp_path / "result")
    open_directory(panel, dialog_answers, exam)
    get_role_selectors(panel)["3"].setCurrentText("not used")
    open_directory(panel, dialog_answers, directory)
    select_segment(panel.ui.healthySelector, panel.logic.result.lesion)
    panel.ui.modelPath.setCurrentPath('C:\\a "model" & 100%; é.safetensors')
    find_setting_widget(panel, "motion").click()
    panel.ui.thresholdSlider.setValue(1.25)
    panel.ui.opacitySlider.setValue(0.9)
    views["Red"].node.SetFieldOfView(*(1.2 * np.array(views["Red"].node.GetFieldOfView())))
    pixels = views["Red"].render()
    volume = panel.ui.volumeLabel.text
    names = list(panel.logic.result)
    report = panel.logic.result["report"].GetText()

    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scène.mrb"))
    slicer.mrmlScene.Clear(False)
    shutil.rmtree(directory)
    assert (
        panel.ui.modelPath.currentPath,
        find_setting_widget(panel, "motion").checked,
        get_role_selectors(panel),
    ) == ("", True, {})
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scène.mrb"), True)

    assert panel.ui.modelPath.currentPath == 'C:\\a "model" & 100%; é.safetensors'
    assert not find_setting_widget(panel, "motion").checked
    assert get_role_selectors(panel)["3"].currentText == "not used"
    assert panel.ui.runButton.enabled
    assert panel.ui.healthySelector.currentSegmentID() == "lesion"
    assert (panel.ui.thresholdSlider.value, panel.ui.opacitySlider.value) == (1.25, 0.9)
    assert (panel.ui.volumeLabel.text, list(panel.logic.result)) == (volume, names)
    assert panel.logic.result["report"].GetText() == report
    assert (np.abs(views["Red"].render() - pixels).max(axis=2) > 8).mean() < 0.01
    assert views["Red"].has_legend()
    before = get_plotted_curves()["denoised"][1]
    move_cursor(compute_centroid_ras(load_image(stroke_result / "mask.nii.gz")))
    assert not np.array_equal(get_plotted_curves()["denoised"][1], before, equal_nan=True)
    assert np.nanmax(get_plotted_curves()["denoised"][0]) == 10


def test_sample_data_is_simulated_and_trained_on_with_the_loss_in_view(panel, exam):
    (sample,) = sys.modules["SampleData"].registered
    sample["customDownloader"](sample)
    assert wait_for_job(panel) == "Done."
    assert "simulated" in panel.logic.exam.path
    assert (panel.ui.trainingExamList.count, panel.ui.modelPath.currentPath) == (6, "")

    for _ in range(4):
        panel.ui.trainingExamList.setCurrentRow(0)
        panel.ui.removeButton.click()
    find_setting_widget(panel, "denoise").setCurrentText("none")
    find_setting_widget(panel, "training_epochs").setText("2")
    assert "Trained mamba" in click_and_wait(panel, panel.ui.trainButton)
    assert panel.ui.modelPath.currentPath == panel.ui.newModelPath.currentPath
    assert Path(panel.ui.modelPath.currentPath).is_file()
    done, loss = get_plotted_curves()["loss"]
    assert len(loss) > 1 and (loss > 0).all() and (np.diff(done) >= 0).all()

    panel.logic.load(exam)
    assert (panel.ui.trainingExamList.count, panel.ui.modelPath.currentPath, panel.ui.newModelPath.currentPath) == (
        0,
        "",
        "",
    )


def test_offsets_given_for_one_exam_do_not_override_the_next_ones(panel, series_file, exam, tmp_path):
    original_offsets = json.loads(series_file.with_name("cest.json").read_text())["OffsetsPpm"]
    (offsets_file := tmp_path / "offsets.txt").write_text("\n".join(f"{-offset} ppm" for offset in original_offsets))

    def load_offsets(path):
        panel.open(str(path))
        assert wait_for_job(panel) == "Done."
        return nodes.get_sidecar(panel.logic.exam.series[0])["OffsetsPpm"]

    find_setting_widget(panel, "offsets").setCurrentPath(str(offsets_file))
    assert load_offsets(series_file) == pytest.approx([-offset for offset in original_offsets])
    assert load_offsets(exam / "6") == pytest.approx(original_offsets)
    find_setting_widget(panel, "offsets").setCurrentPath(str(offsets_file))
    assert load_offsets(exam / "6") == pytest.approx([-offset for offset in original_offsets])


def test_panel_follows_the_deletion_of_a_results_nodes(panel, quick_result):
    panel.open(str(quick_result))
    ui = panel.ui
    result = panel.logic.result
    for name, widget in (("anomaly", ui.thresholdSlider), ("regions", ui.exportButton), ("report", ui.reportButton)):
        assert widget.enabled
        slicer.mrmlScene.RemoveNode(result[name])
        assert not widget.enabled
    for name in ("chart", "plotted values"):
        slicer.mrmlScene.RemoveNode(result[name])
        assert click_and_wait(panel, ui.showButton) == ""
        assert get_plotted_curves().keys() > {"denoised", "fitted", "expected"}


def test_lesion_that_was_saved_on_another_grid_is_resampled_to_the_anomaly_grid(panel, quick_result, tmp_path):
    directory = shutil.copytree(quick_result, tmp_path / "edited")
    lesion = nibabel.load(directory / "lesion.nii.gz")
    expected = lesion.get_fdata() > 0
    nibabel.save(lesion.slicer[2:, :2:-1], directory / "lesion.nii.gz")
    np.testing.assert_array_equal(nodes.extract_mask(panel.logic.open_result(directory).lesion).data, expected)


def test_bad_input_is_one_plain_sentence(panel, tmp_path):
    panel.ui.examPath.setText(str(tmp_path / "<b>nothing"))
    assert click_and_wait(panel, panel.ui.loadButton).startswith(f"{tmp_path}/<b>nothing: ")
    assert unwrap(panel.job_ui.statusLabel).textFormat().name == "PlainText"
    assert not panel.ui.runButton.enabled
    find_setting_widget(panel, "field_strength").setText("9,4")
    assert click_and_wait(panel, panel.ui.loadButton).startswith("--field-strength: '9,4' is not a valid value.")


def test_untouched_form_gives_the_default_settings(panel):
    assert parse_settings(CestSettings, panel.form.get_setting_texts(CestSettings)) == CestSettings()


@pytest.mark.parametrize("name", MODULES)
def test_every_control_has_a_tooltip_and_only_real_properties(app, name):
    root = unwrap(slicer.util.getModuleWidget(name).panel.widget)
    widgets = [
        widget
        for widget in root.findChildren(QtWidgets.QWidget)
        if widget.objectName() and not widget.objectName().startswith(("qt_", "Scroll"))
    ]
    passive = (
        "QWidget",
        "QLabel",
        "ctkCollapsibleButton",
        "ctkCollapsibleGroupBox",
        "QGroupBox",
        "QTabWidget",
        "QScrollArea",
    )
    controls = [widget for widget in widgets if widget.metaObject().className() not in passive]
    assert len(controls) > 10
    assert [widget.objectName() for widget in controls if not widget.toolTip()] == []
    unknown = {bytes(key).decode() for widget in widgets for key in widget.dynamicPropertyNames()}
    assert {key for key in unknown if not key.startswith("_")} == set()


def test_dropped_directory_and_added_file_open_in_the_panel(panel, exam, series_file, tmp_path):
    import qt

    dropped = qt.QMimeData()
    accepted = []
    dialog = SimpleNamespace(mimeData=lambda: dropped, acceptMimeData=accepted.append)
    drop = sys.modules["CESTAnomaly"].CESTAnomalyFileDialog(dialog)
    for url in (qt.QUrl("urn:nothing"), *(qt.QUrl.fromLocalFile(str(path)) for path in (tmp_path, series_file, exam))):
        dropped.setUrls([url])
        drop.isMimeDataAccepted()
    assert accepted == [False, False, True, True]
    drop.dropEvent()
    wait_until(lambda: panel.logic.is_busy)
    wait_for_job(panel)
    assert (panel.ui.examPath.text, slicer.app.selected_module) == (str(exam), "CESTAnomaly")

    parent = SimpleNamespace(supportedNameFilters=lambda path: ("*.nii.gz",))
    reader = sys.modules["CESTAnomaly"].CESTAnomalyFileReader(parent)
    assert reader.canLoadFileConfidence(str(series_file)) > 0.6
    assert reader.canLoadFileConfidence(str(tmp_path / "t1.nii.gz")) == 0
    assert reader.load({"fileName": str(series_file)}) is True
    assert panel.logic.exam.series[0].GetID() in parent.loadedNodes
    assert panel.ui.examPath.text == str(series_file) and panel.ui.runButton.enabled
