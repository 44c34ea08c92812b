"""Nodes and their exported files have the same voxels and geometry."""

import numpy as np
import pytest
import slicer
import vtk
from scipy.spatial.transform import Rotation
from slicer_host.actions import create_segment, load_image

from spinscout.core.image import Image
from spinscout.errors import InputError
from spinscout.io.images.nrrd import open_nrrd
from spinscout.io.images.sequence import write_nrrd
from spinscout.slicer import nodes
from spinscout.slicer.scene.nifti import write_image
from spinscout.slicer.scene.node_group import NodeGroup


@pytest.fixture(params=[(5, 6, 1, 4), (5, 6, 3, 4)], ids=["slice", "stack"])
def image(request):
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [Rotation.from_euler("xz", [20, 50], degrees=True).as_matrix() * [0.2, -0.3, 2], [1, 2, 3]]
    )
    data = np.random.default_rng(0).normal(size=request.param).astype(np.float32)
    data[0, 1] = np.nan
    return Image(data, affine)


def assert_images_equal(actual, expected):
    np.testing.assert_array_equal(actual.data, expected.data)
    np.testing.assert_allclose(actual.affine, expected.affine, atol=1e-5)


def test_exported_nifti_is_read_the_same_by_nibabel(app, image, tmp_path):
    assert_images_equal(load_image(write_image(tmp_path, "série", image, {})), image)


def test_sequence_file_is_read_the_same_by_slicer_and_by_spinscout(app, image, tmp_path):
    sidecar = {"OffsetsPpm": [3.5, -3.5, 0, 3.5], "Note": 'µ "\\n"'}
    write_nrrd(tmp_path / "z.seq.nrrd", image, sidecar)
    assert_images_equal(open_nrrd(tmp_path / "z.seq.nrrd").load(), image)
    sequence = nodes.add_sequence_for_cli("z")
    sequence.GetStorageNode().SetFileName(str(tmp_path / "z.seq.nrrd"))
    assert sequence.GetStorageNode().ReadData(sequence)
    # Slicer reverses the slices of a left-handed grid, and preserves their world positions.
    assert_images_equal(nodes.extract_image(sequence).resample_to_grid(image, "nearest"), image)
    assert nodes.get_sidecar(sequence) == sidecar


def test_volume_of_several_components_is_a_series(app, image):
    node = slicer.util.addVolumeFromArray(
        image.data.transpose(2, 1, 0, 3), image.affine, "v", "vtkMRMLVectorVolumeNode"
    )
    assert_images_equal(nodes.extract_image(node), image)


def test_segment_keeps_the_whole_grid_that_it_was_drawn_on(app, image):
    mask = np.zeros(image.grid_shape, bool)
    mask[2:4, 3] = True
    segment = create_segment(nodes.add_volume(image.compute_mean_frame(), "mean"), mask)
    assert_images_equal(nodes.extract_mask(nodes.Segment(segment.node, "drawn")), image.with_data(mask))


def test_warped_or_ragged_series_is_rejected(app, image):
    series = NodeGroup.create("scan", {}).add_series("series", image, {})
    spline = vtk.vtkThinPlateSplineTransform()
    warp = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    warp.SetAndObserveTransformToParent(spline)
    nodes.get_proxy_node(series).SetAndObserveTransformNodeID(warp.GetID())
    with pytest.raises(InputError, match="Harden the transform"):
        nodes.extract_image(series)
    series.GetNthDataNode(2).SetOrigin(9, 9, 9)
    with pytest.raises(InputError, match="different grids"):
        nodes.extract_image(series)
