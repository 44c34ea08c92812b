"""The contents of the plot view, and slice views aligned with an image grid."""

from collections.abc import Sequence

import numpy as np
import slicer

from spinscout.core.image import FloatArray, Image, compute_upright_axes
from spinscout.slicer.nodes import Node
from spinscout.slicer.scene import layouts, legends
from spinscout.slicer.scene.layouts import PLOT_VIEW, SLICE_VIEWS

_FIELD_OF_VIEW_FACTORS = (1.6, 1.25)  # width and height relative to the region; the width includes the legend


def get_composite_nodes() -> list[Node]:
    """Return the composite nodes of the existing slice views, in the order of SLICE_VIEWS."""
    candidates = (slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceCompositeNode") for name in SLICE_VIEWS)
    return [composite for composite in candidates if composite]


def _get_plot_view() -> Node:
    return slicer.mrmlScene.GetSingletonNode(PLOT_VIEW, "vtkMRMLPlotViewNode")


def show_chart(chart: Node) -> None:
    """Display `chart` in the plot view, which is added to the layout if it is not visible. None clears the view."""
    if chart and not (_get_plot_view() and _get_plot_view().IsMappedInLayout()):
        layouts.add_plot_view()
    if _get_plot_view():
        _get_plot_view().SetPlotChartNodeID(chart and chart.GetID())


def is_chart_shown(chart: Node) -> bool:
    """Return whether the plot view displays `chart`."""
    return bool(chart and _get_plot_view() and _get_plot_view().GetPlotChartNodeID() == chart.GetID())


def show_slices(
    backgrounds: Sequence[Node],
    foreground: Node,
    region: Image,
    index: int,
    *,
    dorsal_ras: Sequence[float] | None = None,
    has_plot: bool = True,
) -> None:
    """Display each of `backgrounds` in a linked slice view, above an empty plot view if `has_plot`.

    See `show_slice` for the other arguments.
    """
    layouts.use_layout(len(backgrounds), has_plot=has_plot)
    show_chart(None)
    for name, background in zip(SLICE_VIEWS, backgrounds, strict=False):
        show_slice(name, background, foreground, region, index, dorsal_ras=dorsal_ras, is_linked=True)


def clear_views() -> None:
    """Remove the chart and all volume layers from the views."""
    show_chart(None)
    for composite in get_composite_nodes():
        _set_layers(composite, None, None)


def show_slice(
    name: str,
    background: Node,
    foreground: Node,
    region: Image,
    index: int,
    *,
    dorsal_ras: Sequence[float] | None = None,
    is_linked: bool = False,
) -> None:
    """Display one slice of an image grid, zoomed to a region.

    Args:
        name: One of SLICE_VIEWS.
        background: The background volume.
        foreground: The overlay volume, or None.
        region: A binary mask that defines the slice orientation and the field of view.
        index: The slice index along the third axis of `region`.
        dorsal_ras: The direction to display upwards, if known.
        is_linked: Whether the view pans and zooms with the other linked views.
    """
    composite = slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceCompositeNode")
    _set_layers(composite, background, foreground)
    composite.SetLinkedControl(is_linked)
    composite.SetHotLinkedControl(is_linked)
    pose, size_mm = _compute_slice_pose(region, index, None if dorsal_ras is None else np.array(dorsal_ras))
    view = slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode")
    view_size = np.array(view.GetDimensions()[:2])
    view.GetSliceToRAS().DeepCopy(slicer.util.vtkMatrixFromArray(pose))
    view.SetXYZOrigin(0, 0, 0)
    view.SetFieldOfView(*(view_size * (size_mm / view_size).max()), view.GetFieldOfView()[2])
    view.UpdateMatrices()


def _set_layers(composite: Node, background: Node, foreground: Node) -> None:
    legends.observe_layers()
    composite.SetBackgroundVolumeID(background and background.GetID())
    composite.SetForegroundVolumeID(foreground and foreground.GetID())
    composite.SetLabelVolumeID(None)


def _compute_slice_pose(region: Image, index: int, dorsal_ras: FloatArray | None) -> tuple[FloatArray, FloatArray]:
    right, up = compute_upright_axes(region.affine, dorsal_ras)
    right = right / np.linalg.norm(right)
    footprint = region.data.any(axis=2)
    voxel_indices = np.argwhere(footprint if footprint.any() else ~footprint)
    corners = region.to_ras(
        np.array([[*(voxel_indices.min(axis=0) - 0.5), index], [*(voxel_indices.max(axis=0) + 0.5), index]])
    )
    normal = np.cross(right, up)
    normal *= np.sign(normal[np.abs(normal).argmax()])  # the slider then reads R, A or S coordinates
    pose = np.eye(4)
    pose[:3] = np.column_stack([right, up, normal, corners.mean(axis=0)])
    size_mm = np.abs((corners[1] - corners[0]) @ pose[:3, :2])
    return pose, size_mm * (1 if footprint.all() else np.array(_FIELD_OF_VIEW_FACTORS))
