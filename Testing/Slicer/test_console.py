"""The logic as the Python console uses it."""

import sys
import unittest

import numpy as np
import pytest
import slicer
from scipy.spatial.transform import Rotation
from slicer_host.actions import MODULES, compute_centroid_ras, create_segment, load_image, run_examples

from spinscout.errors import InputError
from spinscout.slicer import nodes
from spinscout.slicer.scene import overlay


@pytest.fixture
def logic(app):
    return slicer.util.getModuleLogic("CESTAnomaly")


def test_documented_examples_run_in_order(app, views, cohort, model_file, stroke_result, tmp_path, monkeypatch):
    (tmp_path / "rats").symlink_to(cohort)
    (tmp_path / "controls.safetensors").symlink_to(model_file)
    monkeypatch.chdir(tmp_path)
    names = run_examples("Python console", "CLI modules")
    expected = load_image(stroke_result / "anomaly.nii.gz").data
    np.testing.assert_allclose(names["scores"].T, expected, atol=1e-3)
    assert names["result"].lesion_mm3 > 0
    assert names["maps"].summary["mask_voxels"] == names["result"].summary["lesion_voxels"]
    assert (tmp_path / "baseline.safetensors").is_file()
    assert names["spectra"].GetNumberOfDataNodes() == names["exam"].series[0].GetNumberOfDataNodes()
    assert names["cli_node"].GetStatusString() == "Completed"


def test_inputs_under_a_transform_give_an_overlay_where_they_are_shown(logic, views, exam, quick_model, quick_result):
    loaded = logic.load(exam)
    untransformed = load_image(quick_result / "anomaly.nii.gz")
    mask = create_segment(nodes.get_proxy_node(loaded.series[0]), load_image(quick_result / "mask.nii.gz").data > 0)
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([Rotation.from_euler("xyz", [30, 10, -20], degrees=True).as_matrix(), [40, -25, 8]])
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    transform.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(matrix))
    for node in (*map(nodes.get_proxy_node, loaded.series), loaded.t2w, mask.node):
        node.SetAndObserveTransformNodeID(transform.GetID())
    helpers = {role: logic.load(exam / name) for role, name in (("m0", "4"), ("wassr", "3"))}
    helpers = {role: helper.series[0] for role, helper in helpers.items()}
    for node in helpers.values():
        nodes.get_proxy_node(node).SetAndObserveTransformNodeID(transform.GetID())

    result = logic.process(loaded.series, model=quick_model, mask=mask, t2w=loaded.t2w, denoise="none", **helpers)
    logic.show(result)
    mask.node.SetDisplayVisibility(False)
    score = nodes.extract_image(result["anomaly"])
    np.testing.assert_allclose(score.data, untransformed.data, atol=1e-3)
    np.testing.assert_allclose(
        nodes.extract_image(result["t2w"]).affine, nodes.extract_image(loaded.t2w).affine, atol=0.3
    )
    up = slicer.util.arrayFromVTKMatrix(views["Red"].node.GetSliceToRAS())[:3, 1]
    assert up @ matrix[:3, :3] @ loaded.metadata["dorsal_ras"] > 0.9
    threshold = float(np.nanquantile(score.data, 0.9))
    overlay.set_threshold(result["anomaly"], threshold)
    expected = matrix @ [*compute_centroid_ras(untransformed.with_data(untransformed.data >= threshold)), 1]
    assert np.linalg.norm(views["Red"].get_overlay_positions().mean(axis=0) - expected[:3]) < 0.15


def test_input_error_names_the_node_and_not_its_temporary_file(logic, exam, quick_result):
    volume = nodes.add_volume(load_image(quick_result / "mask.nii.gz"), "grid")
    empty = create_segment(volume, np.zeros(load_image(quick_result / "mask.nii.gz").grid_shape, bool), "my brain")
    with pytest.raises(InputError, match=r"^my brain: the mask is empty"):
        logic.process(exam, mask=empty.node)
    with pytest.raises(InputError, match="modle: there is no such setting"):
        logic.process(exam, modle="x")


@pytest.mark.parametrize("name", MODULES)
def test_self_test_passes(app, name):
    outcome = unittest.TestResult()
    unittest.TestLoader().loadTestsFromModule(sys.modules[name]).run(outcome)
    assert outcome.testsRun == 1
    assert outcome.wasSuccessful(), "".join(trace for _, trace in outcome.errors + outcome.failures)
