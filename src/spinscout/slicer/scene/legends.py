"""Colour legends that are visible only in the views that display their volume."""

import slicer

from spinscout.slicer.nodes import Node

# Fractions of the view. Slicer scales the text with the size.
_NARROW_WIDTH = 0.1
_WIDE_WIDTH = 0.19
_HEIGHT = 0.28
_POSITION = (0.98, 0.06)

_layers_by_view: dict[str, tuple[str, str]] = {}  # the background and foreground IDs, by composite node ID


def add_legend(volume: Node, title: str, *, label_count: int, label_format: str, is_wide: bool = False) -> None:
    """Display a colour legend for `volume`, with tick labels in the printf format `label_format`.

    Labels of more than three characters are legible only with `is_wide`.
    """
    legend = slicer.modules.colors.logic().AddDefaultColorLegendDisplayNode(volume)  # reuses an existing legend
    with slicer.util.NodeModify(legend):
        legend.SetTitleText(title)
        legend.SetLabelFormat(label_format)
        legend.SetNumberOfLabels(label_count)
        legend.SetSize(_WIDE_WIDTH if is_wide else _NARROW_WIDTH, _HEIGHT)
        legend.SetPosition(*_POSITION)
        for text in (legend.GetTitleTextProperty(), legend.GetLabelTextProperty()):
            text.SetFontFamilyToArial()


def observe_layers() -> None:
    """Update the legends whenever the volumes of a slice view change.

    Slicer does that only for changes made in the view controller, so a legend would stay over a newly loaded volume.
    """
    for composite in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
        if composite.GetID() not in _layers_by_view:
            _layers_by_view[composite.GetID()] = "", ""
            composite.AddObserver("ModifiedEvent", _update_legends)


def _update_legends(composite: Node, _event: str) -> None:
    layers = composite.GetBackgroundVolumeID(), composite.GetForegroundVolumeID()
    if _layers_by_view[composite.GetID()] != layers:
        _layers_by_view[composite.GetID()] = layers
        for legend in slicer.util.getNodesByClass("vtkMRMLColorLegendDisplayNode"):
            legend.Modified()
