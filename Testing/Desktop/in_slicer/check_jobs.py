"""The panels' main jobs in a 1366 x 768 window. Each button must be visible without scrolling."""

import json

import numpy as np
import slicer
from desktop_actions import (
    DIRECTORY,
    click_and_wait,
    get_axis_range,
    is_fully_visible,
    open_panel,
    simulate_rats,
    train_model,
    wait_for_job,
)

from spinscout.slicer import self_tests
from spinscout.slicer.scene import schema, views
from spinscout.slicer.scene.node_group import NodeGroup


def check_exam_reaches_an_overlay_without_scrolling():
    model = train_model()
    panel = open_panel()
    ui = panel.ui
    panel.select_tab(ui.examTab)
    ui.examPath.setText(str(simulate_rats()[-1]))
    assert click_and_wait(panel, ui.loadButton) == "Done."
    ui.modelPath.setCurrentPath(str(model))
    panel.form["denoise"] = "none"
    assert all(map(is_fully_visible, (ui.scanTable, ui.detectionBox, ui.modelPath, ui.outputPath)))
    assert click_and_wait(panel, ui.runButton) == "Done."
    assert views.get_composite_nodes()[0].GetForegroundVolumeID() == panel.logic.result["anomaly"].GetID()
    assert all(map(is_fully_visible, (ui.thresholdSlider, ui.volumeLabel, ui.editButton, ui.reportButton)))


def check_error_progress_and_cancel_are_visible_on_every_tab():
    for module_name in ("CESTAnomaly", "IRISDenoise", "ASLQC"):
        panel = open_panel(module_name)
        panel.show_status("An error that is long enough to wrap onto a second line. " * 3, is_error=True)
        for index in range(panel.ui.tabs.count):
            panel.ui.tabs.setCurrentIndex(index)
            assert is_fully_visible(panel.job_ui.statusLabel), (module_name, index)
        panel.ui.tabs.setCurrentIndex(0)
    panel = open_panel()
    panel.open(str(DIRECTORY / "missing"))
    assert "no such file" in wait_for_job(panel) and is_fully_visible(panel.job_ui.statusLabel)
    panel.logic.start_simulate(DIRECTORY / "cancelled", healthy=100)
    assert is_fully_visible(panel.job_ui.progressBar)
    assert click_and_wait(panel, panel.job_ui.cancelButton) == "Cancelled."


def check_training_plots_the_whole_loss_curve():
    healthy_rats = simulate_rats()[:2]
    panel = open_panel()
    panel.form[schema.TRAINING_EXAMS] = json.dumps(list(map(str, healthy_rats)))
    panel.ui.newModelPath.setCurrentPath(str(DIRECTORY / "mamba.safetensors"))
    panel.form["denoise"] = "none"
    panel.form["training_epochs"] = "3"
    panel.select_tab(panel.ui.trainingTab)
    assert [panel.ui.trainingExamList.item(row).text() for row in range(2)] == ["healthy-01", "healthy-02"]
    assert "Trained" in click_and_wait(panel, panel.ui.trainButton)
    table = NodeGroup(panel.form.get_node(schema.LOSS_PLOT))[schema.PLOT_TABLE]
    for axis_index, column in enumerate(("loss", "x")):
        values = slicer.util.arrayFromTableColumn(table, column)
        low, high = get_axis_range(axis_index)
        assert low < values.min() < values.max() < high
    assert is_fully_visible(panel.ui.modelPath) and panel.ui.modelPath.currentPath.endswith("mamba.safetensors")


def check_study_lists_its_exams_and_opens_one():
    panel = open_panel()
    ui = panel.ui
    (DIRECTORY / "sheet.csv").write_text(f"subject,path\nstroke,{simulate_rats()[-1]}\nlost,nowhere\n")
    ui.sheetPath.setCurrentPath(str(DIRECTORY / "sheet.csv"))
    ui.studyOutputPath.setCurrentPath(str(DIRECTORY / "study"))
    for name, value in {"model": str(train_model()), "denoise": "none", "jobs": "1"}.items():
        panel.form[schema.STUDY_PREFIX + name] = value
    panel.select_tab(ui.studyTab)
    assert click_and_wait(panel, ui.studyButton) == "Done."
    ui.studyTable.selectRow(0)
    assert panel.logic.result.lesion_mm3 > 0 and ui.studyTable.visible
    ui.studyTable.selectRow(1)
    assert panel.logic.result is None and "nowhere" in ui.rowLabel.text


def check_denoising_self_test_fills_a_new_sequence_from_the_cli_module():
    open_panel("IRISDenoise")
    self_tests.check_iris_denoise()


def check_asl_self_test_and_slice_coordinates():
    panel = open_panel("ASLQC")
    self_tests.check_asl_qc(DIRECTORY / "asl")
    assert is_fully_visible(panel.ui.rejectButton) and is_fully_visible(panel.ui.scanTable)
    assert slicer.util.mainWindow().width == 1366, "the panel and the three views must not widen the window"
    axial = slicer.app.layoutManager().sliceWidget("Yellow")
    position = slicer.util.arrayFromVTKMatrix(axial.mrmlSliceNode().GetSliceToRAS())[:3, 3]
    slider = axial.sliceController().sliceOffsetSlider()
    assert slider.prefix.startswith("S") and np.isclose(slider.value, position[2], atol=0.01)
