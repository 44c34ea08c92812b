"""Conversion between images in world coordinates and MRML nodes."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from spinscout.core.image import FloatArray, Image
from spinscout.core.results import SIDECAR_KEY
from spinscout.errors import InputError
from spinscout.slicer.scene import schema

_WINDOW_PERCENTILES = (0.1, 99.95)  # isolated extreme voxels must not set the display window

Node = Any  # VTK's wrapped classes have no type stubs


@dataclass(frozen=True)
class Segment:
    """A segment of the segmentation `node`, identified by its ID or name."""

    node: Node
    segment: str

    @classmethod
    def from_single_segment(cls, node: Node) -> "Segment":
        """Return the only segment of `node`; raise InputError if the segment count is not 1."""
        segments = node.GetSegmentation()
        if (count := segments.GetNumberOfSegments()) != 1:
            raise InputError(
                f"the segmentation has {count} segments (expected 1)",
                "Select one with Segment(node, name)",
                node.GetName(),
            )
        return cls(node, segments.GetNthSegmentID(0))

    @property
    def id(self) -> str:
        """The segment ID."""
        segments = self.node.GetSegmentation()
        segment_id = (
            self.segment if segments.GetSegment(self.segment) else segments.GetSegmentIdBySegmentName(self.segment)
        )
        if not segment_id:
            raise InputError(
                f"the segmentation has no segment '{self.segment}'", "Choose one of its segments", self.node.GetName()
            )
        return str(segment_id)


def add_node(class_name: str, name: str) -> Node:
    """Add a node of the MRML class `class_name` to the scene, with `name` made unique."""
    return slicer.mrmlScene.AddNewNodeByClass(class_name, slicer.mrmlScene.GenerateUniqueName(name))


def _set_voxels(volume: Node, image: Image) -> None:
    volume.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(image.affine))
    slicer.util.updateVolumeFromArray(volume, image.data.T)


def set_window(volume: Node, low: float, high: float) -> None:
    """Set the display window of `volume` to the intensity range `low` to `high`."""
    display = volume.GetDisplayNode()
    display.AutoWindowLevelOff()
    display.SetWindowLevelMinMax(low, high)


def _configure_display(volume: Node, image: Image) -> None:
    volume.CreateDefaultDisplayNodes()
    finite_values = image.data[np.isfinite(image.data)]
    signal = finite_values[finite_values != 0]  # a zeroed background would compress the tissue contrast
    low, high = np.percentile(signal, _WINDOW_PERCENTILES) if signal.size else (1, 1)
    if high <= low:
        high = low
        low = float(high) - 1
    set_window(volume, float(low), float(high))
    if finite_values.size < image.data.size:
        # The threshold hides NaN, which interpolation would spread over the outer voxels.
        display = volume.GetDisplayNode()
        display.InterpolateOff()
        display.SetThreshold(float(finite_values.min(initial=0)) - 1, float(finite_values.max(initial=0)) + 1)
        display.ApplyThresholdOn()


def update_volume(volume: Node, image: Image) -> None:
    """Replace the voxels and geometry of `volume` with `image`, and reset its display window."""
    _set_voxels(volume, image)
    _configure_display(volume, image)


def add_volume(image: Image, name: str) -> Node:
    """Add a 3D `image` to the scene as a scalar volume node."""
    volume = add_node("vtkMRMLScalarVolumeNode", name)
    update_volume(volume, image)
    return volume


def get_frame_b1_ut(sidecar: dict[str, Any], frame_count: int) -> FloatArray:
    """Return the (frame,) saturation powers in uT, with NaN where the sidecar states none."""
    return np.broadcast_to(np.array(sidecar.get("SaturationB1uT"), float), frame_count)


def _format_frame_labels(sidecar: dict[str, Any], frame_count: int) -> list[str]:
    """Return the labels for the sequence toolbar. They include the frame number, because offsets can repeat."""
    offsets_ppm = sidecar.get("OffsetsPpm", ())
    if len(offsets_ppm) != frame_count:
        return [str(index + 1) for index in range(frame_count)]
    powers = ["" if np.isnan(b1_ut) else f", {b1_ut:.3g} uT" for b1_ut in get_frame_b1_ut(sidecar, frame_count)]
    return [f"{index + 1} ({offsets_ppm[index]:+.2f} ppm{powers[index]})" for index in range(frame_count)]


def add_sequence(image: Image, sidecar: dict[str, Any], name: str, browser: Node) -> Node:
    """Add a 4D `image` as a sequence node in `browser`."""
    sequence = add_node("vtkMRMLSequenceNode", name)
    sequence.SetIndexName("frame")
    sequence.SetIndexUnit("")
    sequence.SetIndexType(sequence.TextIndex)  # a numeric index would be sorted
    sequence.SetAttribute(SIDECAR_KEY, json.dumps(sidecar))
    labels = _format_frame_labels(sidecar, image.frames.shape[3])
    if master := browser.GetMasterSequenceNode():  # a browser matches its sequences' frames by exact label
        shared_count = min(master.GetNumberOfDataNodes(), len(labels))
        labels[:shared_count] = map(master.GetNthIndexValue, range(shared_count))
    frame = slicer.vtkMRMLScalarVolumeNode()
    with slicer.util.NodeModify(sequence):
        for index, label in enumerate(labels):
            _set_voxels(frame, image.with_data(image.frames[..., index]))
            sequence.SetDataNodeAtValue(frame, label)
    browser.AddSynchronizedSequenceNode(sequence)
    browser.SetSelectedItemNumber(max(browser.GetSelectedItemNumber(), 0))
    slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(browser)
    _configure_display(browser.GetProxyNode(sequence), image)
    return sequence


def get_proxy_node(node: Node) -> Node:
    """Return the proxy volume that displays a sequence node, and any other node unchanged."""
    if not node.IsA("vtkMRMLSequenceNode"):
        return node
    browser = slicer.modules.sequences.logic().GetFirstBrowserNodeForSequenceNode(node)
    return (browser and browser.GetProxyNode(node)) or node


def get_sequence_node(node: Node) -> Node:
    """Return the sequence node of a proxy volume, and any other node unchanged."""
    browser = slicer.modules.sequences.logic().GetFirstBrowserNodeForProxyNode(node)
    return browser.GetSequenceNode(node) if browser else node


def add_volume_sequence_storage(sequence: Node) -> None:
    """Give `sequence` the storage node through which Slicer loads the output of a CLI module."""
    sequence.SetAndObserveStorageNodeID(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLVolumeSequenceStorageNode").GetID())


def add_sequence_for_cli(name: str) -> Node:
    """Add an empty sequence node that can receive the output of a CLI module."""
    sequence = add_node("vtkMRMLSequenceNode", name)
    add_volume_sequence_storage(sequence)
    return sequence


def get_sidecar(node: Node) -> dict[str, Any]:
    """Return the JSON sidecar stored on `node`, or an empty dictionary."""
    return dict(json.loads(node.GetAttribute(SIDECAR_KEY) or "{}"))


def _get_world_matrix(node: Node) -> FloatArray:
    matrix = vtk.vtkMatrix4x4()
    parent = node.GetParentTransformNode() if node.IsA("vtkMRMLTransformableNode") else None
    if parent:
        if not parent.IsTransformToWorldLinear():
            raise InputError("the parent transform is non-linear", "Harden the transform first", node.GetName())
        parent.GetMatrixTransformToWorld(matrix)
    return np.asarray(slicer.util.arrayFromVTKMatrix(matrix))


def get_dorsal_direction(node: Node) -> list[float] | None:
    """Return the dorsal direction of a sequence node in world RAS, or None if it is unknown."""
    direction = json.loads(node.GetAttribute(schema.DORSAL_ATTRIBUTE) or "null")
    return direction and list((_get_world_matrix(get_proxy_node(node))[:3, :3] @ direction).tolist())


def _get_ijk_to_ras(volume: Node) -> FloatArray:
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return np.asarray(slicer.util.arrayFromVTKMatrix(matrix))


def get_voxel_array(grid: Any) -> FloatArray:
    """Return the scalars of a vtkImageData as an (x, y, slice, component) array view."""
    values = numpy_support.vtk_to_numpy(grid.GetPointData().GetScalars())
    return np.asarray(values.reshape(*grid.GetDimensions()[::-1], -1).transpose(2, 1, 0, 3))


def _get_frame_nodes(node: Node) -> list[Node]:
    is_sequence = node.IsA("vtkMRMLSequenceNode")
    frames = [node.GetNthDataNode(index) for index in range(node.GetNumberOfDataNodes())] if is_sequence else [node]
    if not frames or not all(frame.IsA("vtkMRMLVolumeNode") and frame.GetImageData() for frame in frames):
        raise InputError("the node contains no image data", "Choose a volume or a sequence of volumes", node.GetName())
    return frames


def extract_image(node: Node) -> Image:
    """Return a scalar volume, multi-component volume or sequence as an image in world coordinates."""
    frames = _get_frame_nodes(node)
    affine = _get_ijk_to_ras(frames[0])
    size = frames[0].GetImageData().GetDimensions()
    if not all(
        frame.GetImageData().GetDimensions() == size and np.allclose(_get_ijk_to_ras(frame), affine) for frame in frames
    ):
        raise InputError("the frames have different grids", "Resample them to one grid", node.GetName())
    data = np.concatenate([get_voxel_array(frame.GetImageData()) for frame in frames], axis=3)
    return Image(data if data.shape[3] > 1 else data[..., 0], _get_world_matrix(get_proxy_node(node)) @ affine)


def sample_spectrum(sequence: Node, point_ras: FloatArray) -> FloatArray | None:
    """Return the (frame,) values of the voxel at `point_ras` (mm), or None outside the grid."""
    frames = _get_frame_nodes(sequence)
    affine = _get_world_matrix(get_proxy_node(sequence)) @ _get_ijk_to_ras(frames[0])
    index = np.round(np.linalg.solve(affine, [*point_ras, 1])[:3]).astype(int)
    if (index < 0).any() or (index >= frames[0].GetImageData().GetDimensions()).any():
        return None
    return np.array([frame.GetImageData().GetScalarComponentAsDouble(*index.tolist(), 0) for frame in frames])


def extract_mask(segment: Segment) -> Image:
    """Return `segment` as a binary image in world coordinates, padded to its reference grid."""
    segment.node.CreateBinaryLabelmapRepresentation()
    labels = slicer.vtkOrientedImageData()
    matrix = vtk.vtkMatrix4x4()
    segment.node.GetBinaryLabelmapRepresentation(segment.id, labels)
    converter = slicer.vtkSegmentationConverter
    resampler = slicer.vtkOrientedImageDataResample
    grid = slicer.vtkOrientedImageData()
    reference_geometry = segment.node.GetSegmentation().GetConversionParameter(
        converter.GetReferenceImageGeometryParameterName()
    )
    has_reference_geometry = reference_geometry and converter.DeserializeImageGeometry(reference_geometry, grid, False)
    if has_reference_geometry and not labels.IsEmpty() and resampler.DoGeometriesMatch(labels, grid):
        resampler.PadImageToContainImage(labels, grid, labels)
    labels.GetImageToWorldMatrix(matrix)
    mask = np.zeros((1, 1, 1), bool) if labels.IsEmpty() else get_voxel_array(labels)[..., 0] > 0
    shift = np.eye(4)
    shift[:3, 3] = labels.GetExtent()[::2]
    return Image(mask, _get_world_matrix(segment.node) @ slicer.util.arrayFromVTKMatrix(matrix) @ shift)


def set_segment(segment: Segment, mask: Any, reference: Node) -> None:
    """Replace `segment` with the (x, y, slice) `mask` on the grid of the volume `reference`."""
    slicer.util.updateSegmentBinaryLabelmapFromArray(mask.T.astype(np.uint8), segment.node, segment.id, reference)


def fill_table(table: Node, rows: list[list[str]]) -> None:
    """Add string columns to `table` from `rows`, whose first row is the header."""
    for name, *cells in zip(*rows, strict=True):
        column = vtk.vtkStringArray()
        column.SetName(name)
        for cell in cells:
            column.InsertNextValue(cell)
        table.AddColumn(column)
    table.SetUseColumnTitleAsColumnHeader(True)


def get_table_rows(table: Node) -> list[list[str]]:
    """Return the header and the rows of a table node as strings."""
    columns = range(table.GetNumberOfColumns())
    cells = [[table.GetCellText(row, column) for column in columns] for row in range(table.GetNumberOfRows())]
    return [[table.GetColumnName(column) for column in columns], *cells]
