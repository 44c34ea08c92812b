"""The result of `spinscout quantify`, `dynamic` or `ph` in the scene."""

import csv
from pathlib import Path
from typing import Any, Self

import numpy as np

from spinscout.core import quantification, results
from spinscout.errors import InputError, convert_read_errors
from spinscout.slicer import nodes
from spinscout.slicer.nodes import Node
from spinscout.slicer.scene import legends, plots, schema, views
from spinscout.slicer.scene.nifti import read_image
from spinscout.slicer.scene.node_group import NodeGroup

_COLOUR_NODE_ID = "vtkMRMLColorTableNodeFileViridis.txt"
_LEGEND_LABEL_COUNT = 3
_MEASURED_CURVE = plots.Curve("measured", (0.4, 0.4, 0.4), "None")
_FITTED_CURVE = plots.Curve("fitted", (0.0, 0.62, 0.45), "Solid")
_CHANGE_CURVE = plots.Curve("change", (0.0, 0.45, 0.7), "Solid")


class QuantificationResult(NodeGroup):
    """The nodes of a result, named after its files: `result["creatine_rate"]`, `result["auc"]`, `result["ph"]`."""

    kind = schema.QUANTIFICATION_RESULT_KIND

    @classmethod
    def read(cls, directory: Path, *, name: str | None = None, dorsal_ras: list[float] | None = None) -> Self:
        """Load a result directory into the scene.

        Args:
            directory: An output directory of `spinscout quantify`, `dynamic` or `ph`.
            name: The group name; by default it is derived from the exam.
            dorsal_ras: The dorsal direction, used if the summary has none.
        """
        summary = results.read_summary(directory)
        if summary.get("job") not in quantification.JOBS:
            remedy = "Select an output directory of `spinscout quantify`, `dynamic` or `ph`"
            raise InputError("the directory is not a quantification result", remedy, directory)
        # All files are read before any node is added, so that a corrupted file leaves the scene unchanged.
        images = {image_name: read_image(directory, image_name) for image_name in results.list_image_names(summary)}
        with convert_read_errors(directory, "a result"):
            report = (directory / results.REPORT).read_text(encoding="utf-8")
            rows = list(csv.reader((directory / results.REGIONS).read_text(encoding="utf-8").splitlines()))

        summary["dorsal_ras"] = summary["dorsal_ras"] or dorsal_ras
        result = cls.create(name or f"{Path(summary['exam']).name} {summary['job']}", summary)
        for image_name, image in images.items():
            if image.data.ndim == 3:
                result.add_volume(image_name, image)
            elif image_name == quantification.DIFFERENCE_SPECTRUM:  # its frames are offsets, not time points
                browser = schema.SCAN_BROWSER_TEMPLATE.format(role=summary["job"], name=image_name)
                result.add_series(image_name, image, {"OffsetsPpm": summary["offsets_ppm"]}, browser=browser)
            else:
                result.add_series(image_name, image, {})
        nodes.fill_table(result.add_node(schema.REGIONS, "vtkMRMLTableNode"), rows)
        report_node = result.add_node(schema.REPORT, "vtkMRMLTextNode")
        report_node.SetText(report)
        report_node.SetForceCreateStorageNode(True)
        return result

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return self.metadata

    @property
    def map_names(self) -> list[str]:
        """The names of the maps in the scene, the main ones first."""
        summary = self.summary
        return [name for name in dict.fromkeys([*summary["primary_maps"], *summary["maps"]]) if self.get(name)]

    @property
    def displayed_map_name(self) -> str | None:
        """The name of the last displayed map, or else of the first."""
        names = (self.node.GetParameter(schema.SECOND_VIEW), *self.map_names)
        return next((name for name in names if self.get(name)), None)

    def show(self, map_name: str | None = None) -> None:
        """Display the anatomy, a map and its standard error, and plot a voxel that has a value."""
        map_name = map_name or self.displayed_map_name
        if not map_name or not self.get(results.MASK):
            raise InputError("its mask or its maps were deleted", "Open the result again", self.node.GetName())
        self.node.SetParameter(schema.SECOND_VIEW, map_name)
        names = [name for name in (map_name, map_name + quantification.ERROR_SUFFIX) if self.get(name)]
        volumes = [nodes.get_proxy_node(self[name]) for name in names]
        for name, volume in zip(names, volumes, strict=True):
            volume.GetDisplayNode().SetAndObserveColorNodeID(_COLOUR_NODE_ID)
            volume.GetDisplayNode().InterpolateOff()
            _hide_missing_values(volume)
            unit = self.summary["maps"][name].replace(" of ", " of\n")
            title = unit if name == map_name else f"SE\n{unit}"
            legends.add_legend(volume, title, label_count=_LEGEND_LABEL_COUNT, label_format="%.4g", is_wide=True)
        mask = nodes.extract_image(self[results.MASK])
        has_value = np.isfinite(nodes.extract_image(volumes[0]).data)
        has_value = has_value if has_value.any() else mask.data > 0
        index = int(has_value.sum(axis=(0, 1)).argmax())
        backgrounds = [self.get(quantification.ANATOMY), *volumes]
        has_plot = self.summary["job"] != "ph"
        views.show_slices(backgrounds, None, mask, index, dorsal_ras=self.summary["dorsal_ras"], has_plot=has_plot)
        plots.reset_zoom(self)
        voxels = np.argwhere(has_value[:, :, index])
        views.show_chart(self.plot_voxel(mask.to_ras(np.append(voxels[len(voxels) // 2], index))))
        self.hide_other_lesions()

    def plot_voxel(self, point_ras: Any) -> Node:
        """Plot the fit or the time course at `point_ras` (mm). The chart is unchanged if that voxel has none."""
        summary = self.summary
        names = {_MEASURED_CURVE: results.MEASURED, _FITTED_CURVE: results.FITTED, _CHANGE_CURVE: quantification.CHANGE}
        series = {curve: self[name] for curve, name in names.items() if self.get(name)}
        sampled = {curve: nodes.sample_spectrum(node, np.array(point_ras)) for curve, node in series.items()}
        curves = {
            curve: values for curve, values in sampled.items() if values is not None and np.isfinite(values).any()
        }
        if not curves:
            return self.get(schema.CHART)
        if _CHANGE_CURVE in curves:
            x_title = f"Time ({summary['time_unit']})"
            chart = plots.draw_chart(self, x_title, np.array(summary["times"]), "Baseline minus signal", curves)
        else:
            frame_numbers = 1.0 + np.arange(len(next(iter(curves.values()))))
            chart = plots.draw_chart(self, "Frame", frame_numbers, "Fraction of S0", curves)
        chart.SetTitle("R {:.1f}, A {:.1f}, S {:.1f} mm".format(*point_ras))
        return chart


def _hide_missing_values(volume: Node) -> None:
    """Make NaN transparent, which would otherwise take the colour of the lowest value."""
    limit = float(np.finfo(np.float32).max)
    volume.GetDisplayNode().SetThreshold(-limit, limit)
    volume.GetDisplayNode().ApplyThresholdOn()
