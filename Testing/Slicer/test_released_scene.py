"""A scene that the released extension saved opens completely.

Commit 27a6acb wrote fixtures/released_scene.mrb from simulated 24 x 24 CEST exams and one simulated ASL scan. To keep
it small, the ASL maps are subsampled and the report has no figures. The same run wrote released_scene.json, which maps
each group kind and member name to the sum of its absolute voxel values, or to null if the member is not an image.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import slicer
from slicer_host.actions import (
    click_and_wait,
    find_setting_widget,
    get_column_texts,
    get_layer_nodes,
    get_plotted_curves,
)

from spinscout.slicer import nodes
from spinscout.slicer.asl.result import AslResult
from spinscout.slicer.cest.exam_preview import ExamPreview
from spinscout.slicer.cest.result import CestResult
from spinscout.slicer.cest.study_result import StudyResult
from spinscout.slicer.denoise.result import DenoiseResult
from spinscout.slicer.scene import schema
from spinscout.slicer.scene.node_group import NodeGroup

SCENE_PATH = Path(__file__).parent / "fixtures" / "released_scene.mrb"


@pytest.fixture(autouse=True)
def released_scene(panel, denoise_panel):
    assert slicer.mrmlScene.ReadFromMRB(str(SCENE_PATH), True)


def test_every_group_has_its_members_and_voxels():
    expected = json.loads(SCENE_PATH.with_suffix(".json").read_text())
    for group_class in (NodeGroup, ExamPreview, CestResult, DenoiseResult, StudyResult, AslResult):
        (group,) = group_class.find_all()
        checksums = expected.pop(group_class.kind)
        assert list(group) == list(checksums)
        for name, checksum in checksums.items():
            if checksum is not None:
                assert np.nansum(np.abs(nodes.extract_image(group[name]).data), dtype=float) == pytest.approx(checksum)
    assert not expected


def test_every_stored_parameter_is_a_schema_key_or_a_setting():
    known_keys = {value for name, value in vars(schema).items() if name.isupper() and isinstance(value, str)}
    for node in slicer.util.getNodesByClass("vtkMRMLScriptedModuleNode"):
        for key in set(node.GetParameterNames()) - known_keys:
            module_panel = slicer.util.getModuleWidget(node.GetSingletonTag()).panel
            assert find_setting_widget(module_panel, key).toolTip


def test_cest_panel_is_restored(panel, views):
    ui = panel.ui
    result = panel.logic.result
    assert ui.examPath.text == panel.logic.exam.path and ui.runButton.enabled
    assert [ui.scanTable.cellWidget(row, 1).currentText for row in range(3)] == ["cest", "mask", "not used"]
    paths = [widget.currentPath for widget in (ui.modelPath, ui.outputPath, ui.newModelPath)]
    assert paths == ["controls.safetensors", "maps", "new.safetensors"]
    assert ui.trainingExamList.item(0).text() == "healthy"
    assert ui.maskSelector.currentNode().GetName() == "brain"
    assert ui.healthySelector.currentSegmentID() == "lesion"
    assert not find_setting_widget(panel, "motion").checked
    assert find_setting_widget(panel, "training_epochs").text == "7"
    assert NodeGroup(panel.form.get_node(schema.LOSS_PLOT)).get(schema.CHART)
    assert (ui.thresholdSlider.value, ui.secondViewBox.currentText, ui.volumeLabel.text) == (1.25, "b0", "5.76 mm³")
    assert ui.exportButton.enabled and "<html" in result[schema.REPORT].GetText()

    assert click_and_wait(panel, ui.showButton) == ""
    assert get_layer_nodes(views["Yellow"]) == (result["b0"], result["anomaly"])
    assert len(views["Red"].get_overlay_positions()) > 0
    assert list(get_plotted_curves()) == ["measured", "denoised", "fitted", "expected"]

    study = panel.logic.study_result
    assert get_column_texts(ui.studyTable, "Subject") == ["stroke", "healthy", "missing"]
    assert find_setting_widget(panel, "study_detector").currentText == "mahalanobis"
    assert (ui.sheetPath.currentPath, ui.studyOutputPath.currentPath) == (study.summary["sheet"], str(study.directory))
    assert study.exam(study.rows[0]).node is result.node


def test_denoise_panel_is_restored(denoise_panel, panel, views):
    ui = denoise_panel.ui
    assert ui.seriesSelector.currentNode() is panel.logic.exam.series[0]
    assert ui.seriesPath.text == "series.nii.gz"
    assert ui.summaryLabel.text.startswith("svd")
    assert denoise_panel.form[schema.LAST_OUTPUT_PATH] == ui.outputPath.currentPath != ""
    assert click_and_wait(denoise_panel, ui.showButton) == ""
    assert get_layer_nodes(views["Green"])[0] is nodes.get_proxy_node(denoise_panel.logic.result["residual"])


def test_asl_panel_is_restored(views):
    panel = slicer.util.getModuleWidget("ASLQC").panel
    ui = panel.ui
    assert panel.scans.paths == ["bids"]
    paths = [widget.currentPath for widget in (ui.modelPath, ui.outputPath, ui.newModelPath)]
    assert paths == ["site.safetensors", "qc", "new-site.safetensors"]
    assert get_column_texts(ui.scanTable, "Verdict") == ["reject"] and ui.rejectButton.enabled
    assert click_and_wait(panel, ui.showButton) == ""
    assert get_layer_nodes(views["Yellow"])[1] is panel.logic.result["deviation_mni"]
    assert len(get_plotted_curves()) == 6
