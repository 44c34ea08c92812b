"""Plots of voxel spectra, head motion and training loss."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer

from spinscout.core import results
from spinscout.core.image import FloatArray, IntArray
from spinscout.slicer import nodes
from spinscout.slicer.nodes import Node
from spinscout.slicer.scene import schema
from spinscout.slicer.scene.node_group import NodeGroup

_MARKER_SIZE = 5  # pixels; adjacent offsets stay distinguishable
_B1_DECIMALS = 2  # B1 values (uT) that are equal at this precision belong to one spectrum
_FONT_SIZE = 12  # points; Slicer's default of 16 to 20 leaves little room for data in a small window
_MARGIN_FRACTION = 0.05  # of the data range, at each end of an axis
_LEGEND_FRACTION = 0.25  # of the x range; Slicer draws the legend over the plot's top right corner
_RANGE_DECIMALS = 4  # a scene file rounds the axis ranges


@dataclass(frozen=True)
class Curve:
    """The legend label, RGB colour, line style and marker of a plot series."""

    label: str
    colour: tuple[float, float, float]
    line: str  # as in vtkMRMLPlotSeriesNode's LineStyleSolid; "None" draws markers
    marker: str = "Circle"  # as in MarkerStyleCircle


_MEASURED_CURVE = Curve("measured", (0.3, 0.3, 0.3), "None")
_DENOISED_CURVE = Curve("denoised", (0.0, 0.45, 0.7), "Solid")
_SPECTRUM_CURVES = {
    results.MEASURED: _MEASURED_CURVE,
    results.ZSPECTRUM: _DENOISED_CURVE,
    results.DENOISED: _DENOISED_CURVE,
    results.FITTED: Curve("fitted", (0.0, 0.62, 0.45), "Dash"),
    results.EXPECTED: Curve("expected", (0.84, 0.37, 0.0), "Solid"),
}
_POWER_STYLES = (
    ((0.0, 0.0, 0.0), "Circle"),
    ((0.8, 0.2, 0.6), "Square"),
    ((0.45, 0.45, 0.45), "Diamond"),
    ((0.4, 0.2, 0.8), "Cross"),
)
_AXIS_COLOURS = ((0.84, 0.37, 0.0), (0.0, 0.62, 0.45), (0.0, 0.45, 0.7))


def _add_curve(group: NodeGroup, curve: Curve) -> Node:
    series = group.add_node(schema.CURVE_TEMPLATE.format(label=curve.label), "vtkMRMLPlotSeriesNode")
    series.SetName(curve.label)  # the legend shows it
    series.SetPlotType(series.PlotTypeScatter)
    series.SetXColumnName("x")
    series.SetYColumnName(curve.label)
    series.SetColor(*curve.colour)
    series.SetLineStyle(getattr(series, f"LineStyle{curve.line}"))
    series.SetMarkerStyle(getattr(series, f"MarkerStyle{curve.marker if curve.line == 'None' else 'None'}"))
    series.SetMarkerSize(_MARKER_SIZE)
    return series


def _compute_range(values: FloatArray) -> tuple[float, float]:
    finite_values = values[np.isfinite(values)]
    low, high = (float(finite_values.min()), float(finite_values.max())) if finite_values.size else (0.0, 1.0)
    margin = _MARGIN_FRACTION * (high - low or abs(high) or 1)
    return low - margin, high + margin


def _format_ranges(chart: Node) -> str:
    return json.dumps([f"{limit:.{_RANGE_DECIMALS}g}" for limit in (*chart.GetXAxisRange(), *chart.GetYAxisRange())])


def _fit_axes(chart: Node, x: FloatArray, y: FloatArray, *, is_x_reversed: bool) -> None:
    """Fit the axes to the data, unless the user has zoomed or panned. A plot view fits only its first data."""
    if chart.GetAttribute(schema.FITTED_RANGES_ATTRIBUTE) not in (None, _format_ranges(chart)):
        return
    left, right = _compute_range(x)[:: -1 if is_x_reversed else 1]
    if chart.GetLegendVisibility():
        right += _LEGEND_FRACTION * (right - left)
    chart.SetXAxisRangeAuto(False)
    chart.SetYAxisRangeAuto(False)
    chart.SetXAxisRange(left, right)
    chart.SetYAxisRange(*_compute_range(y))
    chart.SetAttribute(schema.FITTED_RANGES_ATTRIBUTE, _format_ranges(chart))


def reset_zoom(group: NodeGroup) -> None:
    """Make the next update of the chart of `group` fit the axes to the data."""
    if chart := group.get(schema.CHART):
        chart.RemoveAttribute(schema.FITTED_RANGES_ATTRIBUTE)


def draw_chart(group: NodeGroup, x_title: str, x: FloatArray, y_title: str, curves: Mapping[Curve, FloatArray]) -> Node:
    """Create or update the chart of `group`, and return it.

    A NaN value interrupts a line. An x axis whose title ends in "(ppm)" descends, as is the convention for spectra.
    """
    table = group.get(schema.PLOT_TABLE) or group.add_node(schema.PLOT_TABLE, "vtkMRMLTableNode")
    chart = group.get(schema.CHART)
    if chart and [series.GetName() for series in _list_series(chart)] != [curve.label for curve in curves]:
        chart.RemoveAllPlotSeriesNodeIDs()  # before their columns are removed, which a plot view logs as an error
    with slicer.util.NodeModify(table):
        slicer.util.updateTableFromArray(table, [x, *curves.values()], ["x", *(curve.label for curve in curves)])
    # The series precede the chart in the scene: otherwise, loading the scene removes them from the chart.
    series_nodes = [
        group.get(schema.CURVE_TEMPLATE.format(label=curve.label)) or _add_curve(group, curve) for curve in curves
    ]
    chart = chart or group.add_node(schema.CHART, "vtkMRMLPlotChartNode")
    for series in series_nodes:
        series.SetAndObserveTableNodeID(table.GetID())  # again, as the user may have deleted the table or the chart
        if not chart.HasPlotSeriesNodeID(series.GetID()):
            chart.AddAndObservePlotSeriesNodeID(series.GetID())
    with slicer.util.NodeModify(chart):
        chart.SetXAxisTitle(x_title)
        chart.SetYAxisTitle(y_title)
        chart.SetLegendVisibility(len(curves) > 1)
        for element in ("Title", "Legend", "AxisTitle", "AxisLabel"):
            getattr(chart, f"Set{element}FontSize")(_FONT_SIZE)
        _fit_axes(chart, x, np.concatenate(list(curves.values())), is_x_reversed=x_title.endswith("(ppm)"))
    return chart


def _list_series(chart: Node) -> list[Node]:
    return list(filter(None, map(chart.GetNthPlotSeriesNode, range(chart.GetNumberOfPlotSeriesNodes()))))


def _build_x_axis(sidecar: dict[str, Any], frame_count: int) -> tuple[str, FloatArray, IntArray]:
    """Return the axis title, the x values and their frame indices, sorted by B1 and offset.

    The index -1 separates the spectra of different B1 values.
    """
    if len(sidecar.get("OffsetsPpm", ())) == frame_count:
        offsets = np.array(sidecar["OffsetsPpm"], float)
        powers = np.nan_to_num(nodes.get_frame_b1_ut(sidecar, frame_count), nan=-1).round(_B1_DECIMALS)
        # Reference frames are excluded because their large offsets would compress the x axis.
        plotted_frames = np.flatnonzero((np.abs(offsets) < results.REFERENCE_OFFSET_PPM) & (powers != 0))
        if len(plotted_frames):
            frames = plotted_frames[np.lexsort((offsets[plotted_frames], powers[plotted_frames]))]
            frames = np.insert(frames, np.flatnonzero(np.diff(powers[frames])) + 1, -1)
            return "Offset (ppm)", offsets[frames], frames
    return "Frame", np.arange(1.0, frame_count + 1), np.arange(frame_count)


def _split_by_power(values: FloatArray, b1_ut: FloatArray, powers: FloatArray) -> dict[Curve, FloatArray]:
    """Return one curve of the measured `values` for each of `powers`; `b1_ut` is the power of each value."""
    return {
        Curve(f"measured, {power:g} \u00b5T", colour, "None", marker): np.where(b1_ut == power, values, np.nan)
        for power, (colour, marker) in zip(powers, _POWER_STYLES, strict=False)
    }


def plot_spectra(group: NodeGroup, point_ras: Sequence[float] | FloatArray) -> Node:
    """Plot each series of `group` at `point_ras` (mm). The chart is unchanged if that voxel has no spectrum."""
    series = {curve: group[name] for name, curve in _SPECTRUM_CURVES.items() if group.get(name)}
    sampled = {curve: nodes.sample_spectrum(node, np.array(point_ras)) for curve, node in series.items()}
    spectra = {curve: values for curve, values in sampled.items() if values is not None and np.isfinite(values).any()}
    if not spectra:
        return group.get(schema.CHART)
    first_curve, values = next(iter(spectra.items()))
    sidecar = nodes.get_sidecar(series[first_curve])
    x_title, x, frames = _build_x_axis(sidecar, len(values))
    curves = {curve: np.where(frames < 0, np.nan, spectra.get(curve, values * np.nan)[frames]) for curve in series}
    b1_ut = nodes.get_frame_b1_ut(sidecar, len(values))[frames].round(_B1_DECIMALS)
    powers = np.unique(b1_ut[(frames >= 0) & (b1_ut > 0)])
    title = "R {:.1f}, A {:.1f}, S {:.1f} mm".format(*point_ras)
    if 1 < len(powers) <= len(_POWER_STYLES) and _MEASURED_CURVE in curves and not np.isnan(b1_ut).any():
        curves = _split_by_power(curves.pop(_MEASURED_CURVE), b1_ut, powers) | curves
    elif len(powers):
        title += f"; B1 {', '.join(f'{power:g}' for power in powers)} \u00b5T"
    chart = draw_chart(group, x_title, x, "Z" if sidecar.get("Normalized") else "Signal", curves)
    chart.SetTitle(title)
    return chart


def plot_motion(group: NodeGroup, title: str, columns: Mapping[str, FloatArray]) -> None:
    """Plot the `columns` of an ASL motion table: the volume index, three translations and three rotations."""
    (_, volume), *motion_columns = columns.items()
    styles = [(colour, line) for line in ("Solid", "Dash") for colour in _AXIS_COLOURS]
    curves = {
        Curve(name.removesuffix("_mm"), *style): values_mm
        for (name, values_mm), style in zip(motion_columns, styles, strict=True)
    }
    reset_zoom(group)
    draw_chart(group, "Volume", volume, "Motion (mm)", curves).SetTitle(title)


def plot_loss(group: NodeGroup, losses: Sequence[tuple[float, float]]) -> Node:
    """Plot `losses`, which are pairs of job progress (0 to 1) and training loss, and return the chart."""
    progress, loss = np.array(losses).T
    curves = {Curve("loss", _DENOISED_CURVE.colour, "Solid"): loss}
    reset_zoom(group)
    return draw_chart(group, "Progress (%)", 100 * progress, "Training loss", curves)
