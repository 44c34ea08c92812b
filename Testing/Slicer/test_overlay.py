"""A result in the real scene, verified from rendered pixels."""

import json
import shutil

import numpy as np
import pytest
import slicer
from scipy.spatial.transform import Rotation
from slicer_host.actions import compute_centroid_ras, load_image

from spinscout.core import results
from spinscout.core.image import Image
from spinscout.errors import InputError
from spinscout.io.images.nifti import write_nifti
from spinscout.slicer import nodes
from spinscout.slicer.cest.result import CestResult
from spinscout.slicer.scene import overlay


def write_result(directory, rotation, slice_step_mm):
    """Five slices, with a 2 x 2 lesion in the fourth, over a finer T2W on the scanner's axes."""
    affine = np.eye(4)
    affine[:3] = np.column_stack([rotation.as_matrix() * [0.5, 0.4, slice_step_mm], [3, -7, 11]])
    score = np.full((20, 24, 5), np.nan, np.float32)
    score[2:18, 2:22] = 0.5
    score[4:6, 15:17, 3] = 2
    anomaly = Image(score, affine)
    t2w = np.diag([0.3, 0.3, 0.3, 1])
    t2w[:3, 3] = anomaly.to_ras(np.array([10, 12, 2])) - 15
    images = {
        "anomaly": anomaly,
        "mask": anomaly.with_data(score > 0),
        "lesion": anomaly.with_data(score > 1),
        "t2w": Image(np.indices((100, 100, 100)).sum(axis=0), t2w),
    }
    for name, image in images.items():
        write_nifti(results.get_image_path(directory, name), image)
    (directory / results.REPORT).write_text("<p>Report</p>")
    (directory / results.REGIONS).write_text("region,voxels\nlesion,4\n")
    files = [path.name for path in directory.iterdir()]
    summary = {"job": "cest", "exam": "synthetic", "format_version": 1, "has_geometry": True, "dorsal_ras": None}
    (directory / results.SUMMARY).write_text(json.dumps(summary | {"files": files, "maps": {}}))
    return images["lesion"]


@pytest.mark.parametrize("degrees", [(0, 0, 0), (25, -15, 40), (90, 0, 10)], ids=["axial", "oblique", "coronal"])
@pytest.mark.parametrize("slice_step_mm", [1, -1], ids=["right-handed", "left-handed"])
def test_overlay_is_drawn_where_the_lesion_is(views, tmp_path, degrees, slice_step_mm):
    lesion = write_result(tmp_path, Rotation.from_euler("xyz", degrees, degrees=True), slice_step_mm)
    result = CestResult.read(tmp_path)
    result.show()
    drawn = views["Red"].get_overlay_positions()
    assert np.linalg.norm(drawn.mean(axis=0) - compute_centroid_ras(lesion)) < 0.06
    assert lesion.sample(drawn, order=0).mean() > 0.98
    assert result.lesion_mm3 == pytest.approx(0.8, rel=1e-4)


def test_simulated_stroke_shows_over_t2w_and_adc_with_dorsal_up(app, views, exam, stroke_result):
    result = CestResult.read(stroke_result)
    result.show()
    assert app.layoutManager().get_visible_views() == ["Red", "Yellow", "PlotView1"]
    truth = load_image(exam.parent / "truth" / "stroke-2h-01_lesion.nii.gz")
    for name, background in (("Red", "t2w"), ("Yellow", "adc")):
        composite = views[name].logic.GetSliceCompositeNode()
        assert composite.GetBackgroundVolumeID() == result[background].GetID()
        assert composite.GetLinkedControl()
        assert views[name].has_legend()
        assert np.linalg.norm(views[name].get_overlay_positions().mean(axis=0) - compute_centroid_ras(truth)) < 0.6
        up = slicer.util.arrayFromVTKMatrix(views[name].node.GetSliceToRAS())[:3, 1]
        assert up @ result.summary["dorsal_ras"] > 0.9


def test_threshold_and_opacity_change_the_picture(views, tmp_path):
    write_result(tmp_path, Rotation.identity(), 1)
    result = CestResult.read(tmp_path)
    result.show()
    initial_count = len(views["Red"].get_overlay_positions())
    overlay.set_threshold(result["anomaly"], 0.2)
    assert len(views["Red"].get_overlay_positions()) > 30 * initial_count > 0
    result.segment_lesion_from_threshold()
    assert result.lesion_mm3 == pytest.approx(16 * 20 * 5 * 0.2, rel=1e-4)
    overlay.set_opacity(result["anomaly"], 0)
    assert len(views["Red"].get_overlay_positions()) == 0
    overlay.set_threshold(result["anomaly"], 3)
    result.segment_lesion_from_threshold()
    assert result.lesion_mm3 == 0


def test_nodes_hold_the_files_numbers_in_one_folder(app, quick_result):
    result = CestResult.read(quick_result)
    for name in ("anomaly", "t2w", "zspectrum", "expected"):
        on_disk = load_image(results.get_image_path(quick_result, name))
        find_all = nodes.extract_image(result[name])
        np.testing.assert_array_equal(find_all.data, on_disk.data)
        np.testing.assert_allclose(find_all.affine, on_disk.affine, atol=1e-6)
    amide = load_image(quick_result / "amide.nii.gz").data
    np.testing.assert_array_equal(nodes.extract_image(result["amide 2 uT"]).data, amide[..., 2])
    assert result.lesion_mm3 == pytest.approx(result.summary["lesion_mm3"], rel=1e-4)
    tree = slicer.mrmlScene.GetSubjectHierarchyNode()
    volumes = slicer.util.getNodesByClass("vtkMRMLVolumeNode")
    assert {tree.GetItemName(tree.GetItemParent(tree.GetItemByDataNode(node))) for node in volumes} == {
        "stroke-2h-01 result"
    }
    result.browser.SetSelectedItemNumber(7)
    shown = nodes.extract_image(nodes.get_proxy_node(result["measured"])).data
    np.testing.assert_array_equal(shown, load_image(quick_result / "measured.nii.gz").data[..., 7])


def test_only_the_shown_result_has_its_outline(app, tmp_path):
    write_result(tmp_path, Rotation.identity(), 1)
    first = CestResult.read(tmp_path)
    second = CestResult.read(tmp_path)
    first.show()
    assert [bool(result["lesion"].GetDisplayVisibility()) for result in (first, second)] == [True, False]


def test_corrupted_result_adds_nothing_to_the_scene(app, quick_result, tmp_path):
    directory = shutil.copytree(quick_result, tmp_path / "result")
    (directory / "t2w.nii.gz").write_bytes((directory / "t2w.nii.gz").read_bytes()[:2000])
    before = slicer.mrmlScene.GetNumberOfNodes()
    with pytest.raises(InputError, match=r"t2w\.nii\.gz: the file is missing or corrupted"):
        CestResult.read(directory)
    assert slicer.mrmlScene.GetNumberOfNodes() == before
