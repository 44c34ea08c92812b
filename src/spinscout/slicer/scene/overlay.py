"""The anomaly map and the deviation map as colour layers with a legend."""

from collections.abc import Sequence

import numpy as np
import slicer

from spinscout import asl_results
from spinscout.core import results
from spinscout.core.image import FloatArray
from spinscout.slicer import nodes
from spinscout.slicer.nodes import Node
from spinscout.slicer.scene import schema, views
from spinscout.slicer.scene.legends import add_legend

DEFAULT_OPACITY = 0.7  # the anatomy stays visible under the overlay
_COLOUR_COUNT = 256
_COLD_COLOURS = ((0.10, 0.25, 0.90), (0.10, 0.65, 1.00), (0.70, 1.00, 1.00))


def _interpolate_colours(colours: Sequence[Sequence[float]], positions: FloatArray) -> FloatArray:
    """Return (position, RGBA) colours for `positions` in [0, 1]; negative positions are transparent."""
    stops = np.linspace(0, 1, len(colours))
    channels = [np.interp(positions, stops, channel) for channel in zip(*colours, strict=True)]
    return np.column_stack([*channels, np.ones(len(positions))]) * (positions >= 0)[:, None]


def _apply_colour_table(volume: Node, name: str, colours: FloatArray) -> None:
    if not (table := slicer.mrmlScene.GetFirstNode(name, "vtkMRMLColorTableNode")):
        table = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLColorTableNode", name)
        table.SetTypeToUser()
        table.SetNumberOfColors(_COLOUR_COUNT)
        table.GetLookupTable().SetTableRange(0, _COLOUR_COUNT - 1)
        with slicer.util.NodeModify(table):
            for index, rgba in enumerate(colours.tolist()):
                table.SetColor(index, str(index), *rgba)
    volume.GetDisplayNode().SetAndObserveColorNodeID(table.GetID())


def colour_deviation(deviation: Node) -> None:
    """Colour a deviation map: warm if positive, cold if negative, transparent within the normal range."""
    start, end = asl_results.DEVIATION_DISPLAY_RANGE
    values = np.linspace(-end, end, _COLOUR_COUNT)
    above = (values - start) / (end - start)
    below = (-values - start) / (end - start)
    _apply_colour_table(
        deviation,
        schema.DEVIATION_COLOUR_TABLE,
        _interpolate_colours(results.HEAT_COLOURS, above) + _interpolate_colours(_COLD_COLOURS, below),
    )
    nodes.set_window(deviation, -end, end)
    add_legend(deviation, "SD", label_count=5, label_format="%.0f")


def colour_anomaly(anomaly: Node) -> None:
    """Colour an anomaly map above the calibrated threshold, and add its legend."""
    _apply_colour_table(
        anomaly,
        schema.ANOMALY_COLOUR_TABLE,
        _interpolate_colours(results.HEAT_COLOURS, np.linspace(0, 1, _COLOUR_COUNT)),
    )
    display = anomaly.GetDisplayNode()
    display.InterpolateOff()  # so that the coloured voxels are exactly those that are counted
    nodes.set_window(anomaly, results.THRESHOLD, results.MAX_DISPLAYED_SCORE)
    set_threshold(anomaly, results.THRESHOLD)
    add_legend(anomaly, "Score", label_count=4, label_format="%.3g")


def get_threshold(anomaly: Node) -> float:
    """Return the lowest displayed score of an anomaly map."""
    return float(anomaly.GetDisplayNode().GetLowerThreshold())


def set_threshold(anomaly: Node, score: float) -> None:
    """Hide the voxels of an anomaly map that are below `score`."""
    max_score = np.nanmax(slicer.util.arrayFromVolume(anomaly), initial=max(score, results.MAX_DISPLAYED_SCORE))
    anomaly.GetDisplayNode().SetThreshold(score, float(max_score) + 1)
    anomaly.GetDisplayNode().ApplyThresholdOn()


def _find_composites(anomaly: Node) -> list[Node]:
    return [
        composite for composite in views.get_composite_nodes() if composite.GetForegroundVolumeID() == anomaly.GetID()
    ]


def get_opacity(anomaly: Node) -> float:
    """Return the foreground opacity of `anomaly`, or DEFAULT_OPACITY if no view displays it."""
    return next((float(composite.GetForegroundOpacity()) for composite in _find_composites(anomaly)), DEFAULT_OPACITY)


def set_opacity(anomaly: Node, value: float) -> None:
    """Set the opacity, from 0 to 1, in each view whose foreground is `anomaly`."""
    for composite in _find_composites(anomaly):
        composite.SetForegroundOpacity(value)
