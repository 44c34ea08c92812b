"""The real selectors, views, toolbar and scene files."""

import shutil

import numpy as np
import qt
import slicer
from desktop_actions import (
    DIRECTORY,
    activate_item,
    click_and_wait,
    create_segment,
    get_axis_range,
    get_plot_view,
    open_panel,
    open_stroke_result,
    process_stroke,
    render_window,
)

from spinscout.slicer import nodes
from spinscout.slicer.scene import schema


def check_deleted_segment_or_segmentation_is_not_replaced_by_the_lesion():
    panel, result = open_stroke_result()
    selectors = [
        (panel, panel.ui.healthySelector, schema.HEALTHY_SEGMENT),
        (panel, panel.ui.maskSelector, schema.MASK_SEGMENT),
        (denoiser := open_panel("IRISDenoise"), denoiser.ui.maskSelector, schema.MASK_SEGMENT),
    ]
    for owner, selector, name in selectors:
        segment = create_segment(result["mask"], nodes.extract_image(result["mask"]).data > 0, "drawn")
        other_id = segment.node.GetSegmentation().AddEmptySegment("", "other")
        selector.setCurrentNode(segment.node)
        selector.setCurrentSegmentID(segment.id)
        assert owner.form[name] == segment.id
        segment.node.GetSegmentation().RemoveSegment(segment.id)
        assert owner.form[name] == selector.currentSegmentID() == ""
        selector.setCurrentSegmentID(other_id)
        assert owner.form[name] == other_id
        slicer.mrmlScene.RemoveNode(segment.node)
        render_window()
        assert owner.form.get_node(name) is selector.currentNode() is None


def check_deleted_input_or_result_is_not_replaced_by_another():
    open_stroke_result()
    panel, result = open_stroke_result()
    for owner, selector, node in (
        (denoiser := open_panel("IRISDenoise"), denoiser.ui.seriesSelector, result["measured"]),
        (checker := open_panel("ASLQC"), checker.ui.volumeSelector, result["b0"]),
    ):
        selector.setCurrentNode(node)
        assert owner.form.get_node(schema.INPUT_SERIES) or owner.form.get_node(schema.INPUT_VOLUME)
        slicer.mrmlScene.RemoveNode(node)
        assert selector.currentNode() is None
        assert not owner.ui.runButton.enabled
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    hierarchy.RemoveItem(hierarchy.GetItemParent(hierarchy.GetItemByDataNode(result.node)))
    render_window()
    assert panel.logic.result is panel.ui.resultSelector.currentNode() is None
    assert len(slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode")) == 1


def check_emptied_path_field_is_stored():
    panel = open_panel()
    panel.ui.outputPath.setCurrentPath(str(DIRECTORY))
    assert panel.form[schema.OUTPUT_PATH] == str(DIRECTORY)
    panel.ui.outputPath.findChild("QLineEdit").clear()
    assert panel.form[schema.OUTPUT_PATH] == ""


def check_plot_shows_each_voxels_whole_spectrum_on_a_descending_axis():
    _, result = open_stroke_result()
    mask = nodes.extract_image(result["mask"])
    crosshair = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLCrosshairNode")
    for voxel in np.argwhere(mask.data > 0)[::60]:
        crosshair.SetCursorPositionRAS(mask.to_ras(voxel).tolist())
        values = slicer.util.arrayFromTableColumn(result[schema.PLOT_TABLE], "denoised")
        low, high = get_axis_range(0)
        assert low < np.nanmin(values) < np.nanmax(values) < high
    left, right = get_axis_range(1)
    assert left > 10 and right < -10


def _is_legend_visible(volume):
    render_window()
    view = slicer.app.layoutManager().sliceWidget("Red").sliceView()
    manager = view.displayableManagerByClassName("vtkMRMLColorLegendDisplayableManager")
    return manager.GetColorLegendActor(slicer.modules.colors.logic().GetColorLegendDisplayNode(volume)).GetVisibility()


def check_legend_is_hidden_by_a_volume_that_is_loaded_later():
    _, result = open_stroke_result()
    assert _is_legend_visible(result["anomaly"])
    slicer.util.loadVolume(str(DIRECTORY / "result" / "t2w.nii.gz"))
    assert not _is_legend_visible(result["anomaly"])


def check_sequence_toolbar_shows_the_offset():
    panel, result = open_stroke_result()
    activate_item(panel.ui.secondViewBox, "measured")
    result.browser.SetSelectedItemNumber(20)
    toolbar = slicer.modules.sequences.toolBar()
    offset_ppm = nodes.get_sidecar(result["measured"])["OffsetsPpm"][20]
    assert toolbar.visible and f"{offset_ppm:+.2f} ppm" in slicer.util.findChild(toolbar, "label_IndexValue").text
    toolbar.hide()


def check_data_module_lists_known_types_with_unique_names():
    open_stroke_result()
    slicer.util.selectModule("Data")
    tree = slicer.util.findChild(slicer.util.getModuleGui("Data"), "SubjectHierarchyTreeView")
    model = tree.sortFilterProxyModel()
    folder = model.index(0, 0, model.index(0, 0, qt.QModelIndex()))
    items = [model.subjectHierarchyItemFromIndex(model.index(row, 0, folder)) for row in range(model.rowCount(folder))]
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    assert len({hierarchy.GetItemName(item) for item in items}) == len(items) > 10
    assert "Default" not in {hierarchy.GetItemOwnerPluginName(item) for item in items}


def check_saved_scene_loads_with_its_plot_while_a_plot_view_exists():
    panel, _ = open_stroke_result()
    plot_count = get_plot_view().chart().GetNumberOfPlots()
    volume_text = panel.ui.volumeLabel.text
    assert slicer.util.saveScene(str(DIRECTORY / "scene.mrb"))
    slicer.mrmlScene.Clear(False)
    assert slicer.app.coreIOManager().loadFile(str(DIRECTORY / "scene.mrb"))
    assert get_plot_view().chart().GetNumberOfPlots() == plot_count > 3
    assert panel.ui.volumeLabel.text == volume_text and _is_legend_visible(panel.logic.result["anomaly"])
    assert "ppm" in panel.logic.result["measured"].GetNthIndexValue(3)


def check_lesion_is_edited_in_the_segment_editor_and_reaches_the_report():
    directory = shutil.copytree(process_stroke(), DIRECTORY / "edited")
    panel = open_panel()
    panel.open(str(directory))
    result = panel.logic.result
    detected_mm3 = result.lesion_mm3
    click_and_wait(panel, panel.ui.editButton)
    assert slicer.util.selectedModule() == "SegmentEditor"
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    assert editor.segmentationNode() is result["lesion"] and editor.currentSegmentID() == "lesion"
    editor.setActiveEffectByName("Threshold")
    editor.activeEffect().setParameter("MinimumThreshold", 0)
    editor.activeEffect().setParameter("MaximumThreshold", 1e9)
    editor.activeEffect().self().onApply()
    open_panel()
    assert result.lesion_mm3 > 2 * detected_mm3
    assert "current lesion" in click_and_wait(panel, panel.ui.updateButton)
    assert result.summary["lesion_mm3"] > 2 * detected_mm3 and result.summary["lesion_source"] == "edited"
