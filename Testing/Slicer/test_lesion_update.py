"""An edited lesion segment, and a segmentation of regions, reach the tables and the report."""

import shutil

import numpy as np
import pytest
from slicer_host.actions import click_and_wait, create_segment, find_setting_widget, load_image, wait_for_job

from spinscout.core import results
from spinscout.errors import InputError
from spinscout.slicer import nodes

VOXEL_COUNT = 30


def draw_lesion(result):
    brain = nodes.extract_image(result["mask"]).data > 0
    lesion = brain & (np.cumsum(brain).reshape(brain.shape) <= VOXEL_COUNT)
    nodes.set_segment(result.ensure_lesion(), lesion, result["mask"])
    return lesion


def get_voxel_counts(result):
    header, *rows = nodes.get_table_rows(result["regions"])
    return {row[header.index("region")]: int(row[header.index("voxels")]) for row in rows}


def test_update_rewrites_the_result_directory_and_its_nodes(panel, quick_result, tmp_path):
    directory = shutil.copytree(quick_result, tmp_path / "result")
    panel.open(str(directory))
    result = panel.logic.result
    assert "Update report" not in panel.ui.summaryLabel.text
    lesion = draw_lesion(result)
    assert "Update report" in panel.ui.summaryLabel.text
    assert "current lesion" in click_and_wait(panel, panel.ui.updateButton)
    assert "Update report" not in panel.ui.summaryLabel.text
    assert get_voxel_counts(result)["lesion"] == results.read_summary(directory)["lesion_voxels"] == VOXEL_COUNT
    np.testing.assert_array_equal(load_image(directory / "lesion.nii.gz").data > 0, lesion)
    assert result["report"].GetText() == (directory / "report.html").read_text(encoding="utf-8")


def test_directory_that_contains_another_result_is_not_updated(panel, quick_result, tmp_path):
    directory = shutil.copytree(quick_result, tmp_path / "result")
    result = panel.logic.open_result(directory)
    summary_path = directory / results.SUMMARY
    summary_path.write_text(summary_path.read_text().replace(result.summary["sha256"]["zspectrum.nii.gz"], "0"))
    with pytest.raises(InputError, match="moved, deleted or replaced"):
        panel.logic.update_lesion(result)


def test_result_without_a_directory_or_a_detector_takes_labels_and_a_drawn_lesion(panel, series_file, quick_result):
    panel.open(str(series_file))
    wait_for_job(panel)
    brain = load_image(quick_result / "mask.nii.gz").data > 0
    regions = create_segment(nodes.get_proxy_node(panel.logic.exam.series[0]), brain, "whole brain")
    panel.ui.labelsSelector.setCurrentNodeID(regions.node.GetID())
    panel.ui.detectionBox.setCurrentIndex(panel.ui.detectionBox.count - 1)
    find_setting_widget(panel, "denoise").setCurrentText("none")
    assert click_and_wait(panel, panel.ui.runButton) == "Done."
    result = panel.logic.result
    draw_lesion(result)
    click_and_wait(panel, panel.ui.updateButton)
    assert panel.logic.result.node is result.node
    assert get_voxel_counts(result)["lesion"] == VOXEL_COUNT and get_voxel_counts(result)["whole brain"] > 100

    shutil.rmtree(result.directory)  # as when a saved scene is opened after a restart
    assert click_and_wait(panel, panel.ui.updateButton) == "Done."
    assert panel.logic.result.node is not result.node
    assert get_voxel_counts(panel.logic.result)["lesion"] == VOXEL_COUNT
