"""The result of `spinscout cest` in the scene."""

import csv
import json
import re
from itertools import filterfalse
from pathlib import Path
from typing import Any, Self

import numpy as np
import slicer

from spinscout.core import results
from spinscout.core.image import BoolArray
from spinscout.errors import InputError, convert_read_errors
from spinscout.slicer import nodes
from spinscout.slicer.nodes import Node, Segment
from spinscout.slicer.scene import overlay, plots, schema, views
from spinscout.slicer.scene.nifti import read_image, read_sidecar
from spinscout.slicer.scene.node_group import NodeGroup

_LESION_COLOUR = (0.0, 0.9, 1.0)
# Undenoised copies, line widths and line centres, which would double the number of nodes.
_UNLOADED_IMAGE_PATTERN = re.compile(r"measured_.+|.+_(fwhm|centre)")


def _read_report_and_table(directory: Path) -> tuple[str, list[list[str]]]:
    with (
        convert_read_errors(directory, "a result"),
        (directory / results.REGIONS).open(encoding="utf-8", newline="") as file,
    ):
        return (directory / results.REPORT).read_text(encoding="utf-8"), list(csv.reader(file))


class CestResult(NodeGroup):
    """The nodes of a CEST result, named after its files: `result["anomaly"]`, `result["amide 1 uT"]`."""

    kind = schema.CEST_RESULT_KIND

    @classmethod
    def read(cls, directory: Path, *, name: str | None = None, dorsal_ras: list[float] | None = None) -> Self:
        """Load a result directory into the scene.

        Args:
            directory: An output directory of `spinscout cest`.
            name: The group name; by default it is derived from the exam.
            dorsal_ras: The dorsal direction, used if the summary has none.
        """
        summary = results.read_summary(directory)
        if summary.get("job") != "cest":
            raise InputError(
                "the directory is not the result of one CEST exam",
                "Select an output directory of `spinscout cest`",
                directory,
            )
        # All files are read before any node is added, so that a corrupted file leaves the scene unchanged.
        image_names = filterfalse(_UNLOADED_IMAGE_PATTERN.fullmatch, results.list_image_names(summary))
        images = {image_name: read_image(directory, image_name) for image_name in image_names}
        sidecars = {
            image_name: read_sidecar(directory, image_name) for image_name in results.SERIES if image_name in images
        }
        report, rows = _read_report_and_table(directory)

        summary["dorsal_ras"] = summary["dorsal_ras"] or dorsal_ras
        result = cls.create(name or f"{Path(summary['exam']).name} result", summary)
        lesion = images.pop(results.LESION, None)
        for image_name, sidecar in sidecars.items():
            result.add_series(image_name, images.pop(image_name), sidecar)
        for image_name, image in images.items():
            if image.data.ndim == 3:
                result.add_volume(image_name, image)
                continue
            for index, power in enumerate(summary["b1_ut"]):
                label = f"{power:.3g} uT" if power else f"power {index + 1}"
                result.add_volume(f"{image_name} {label}", image.with_data(image.data[..., index]))
        if anomaly := result.get(results.ANOMALY):
            overlay.colour_anomaly(anomaly)
        if lesion:
            # A lesion that was corrected in another program may be saved on another grid.
            result._set_lesion(lesion.resample_to_grid(images[results.MASK], "nearest").data > 0)
        result._set_report_and_table(report, rows)
        result.node.SetParameter(schema.DIRECTORY, str(directory.resolve()))
        return result

    def reload_regions(self) -> None:
        """Read the summary, the region table and the report again, after they were updated for another lesion."""
        summary = results.read_summary(self.directory) | {"dorsal_ras": self.summary["dorsal_ras"]}
        self._set_report_and_table(*_read_report_and_table(self.directory))
        self.node.SetParameter(schema.METADATA, json.dumps(summary))

    def _set_report_and_table(self, report: str, rows: list[list[str]]) -> None:
        table = self.get(schema.REGIONS) or self.add_node(schema.REGIONS, "vtkMRMLTableNode")
        with slicer.util.NodeModify(table):
            table.RemoveAllColumns()
            nodes.fill_table(table, rows)
        report_node = self.get(schema.REPORT) or self.add_node(schema.REPORT, "vtkMRMLTextNode")
        report_node.SetText(report)
        report_node.SetForceCreateStorageNode(True)

    @property
    def directory(self) -> Path:
        """The directory from which the result was loaded, which may have changed since."""
        return Path(self.node.GetParameter(schema.DIRECTORY) or self.node.GetParameter(schema.SOURCE_DIRECTORY))

    @property
    def is_on_disk(self) -> bool:
        """Whether `directory` still contains this result's fit, rather than nothing or another exam's."""
        if not self.directory.is_absolute() or not (self.directory / results.SUMMARY).is_file():
            return False
        file_name = results.get_image_path(Path(), results.ZSPECTRUM).name
        checksums = [
            summary.get("sha256", {}).get(file_name) for summary in (results.read_summary(self.directory), self.summary)
        ]
        return checksums[0] is not None and checksums[0] == checksums[1]

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return self.metadata

    @property
    def lesion(self) -> Segment | None:
        """The lesion segment, or None."""
        node = self.get(results.LESION)
        return Segment(node, results.LESION) if node and node.GetSegmentation().GetSegment(results.LESION) else None

    @property
    def lesion_mm3(self) -> float | None:
        """The volume of the lesion segment, including edits; None without a segment or a known voxel size."""
        if self.lesion is None or not self.summary["has_geometry"]:
            return None
        mask = nodes.extract_mask(self.lesion)
        return float(mask.data.sum() * mask.voxel_mm3)

    def segment_lesion_from_threshold(self) -> None:
        """Replace the lesion segment with the voxels above the overlay's threshold."""
        anomaly = self[results.ANOMALY]
        self._set_lesion(nodes.extract_image(anomaly).data > overlay.get_threshold(anomaly))

    def ensure_lesion(self) -> Segment:
        """Return the lesion segment, which is created empty if the result has none."""
        if self.lesion is None:
            self._set_lesion(np.zeros(nodes.extract_image(self._grid).grid_shape, bool))
        return Segment(self[results.LESION], results.LESION)

    @property
    def _grid(self) -> Node:
        """A volume on the CEST grid."""
        if grid := self.get(results.MASK) or self.get(results.S0):
            return grid
        raise InputError("the mask volume was deleted", "Open the result again", self.node.GetName())

    def _set_lesion(self, mask: BoolArray) -> None:
        if not (node := self.get(results.LESION)):
            node = self.add_node(results.LESION, "vtkMRMLSegmentationNode")
            node.CreateDefaultDisplayNodes()
            node.GetDisplayNode().SetVisibility2DFill(False)
            node.SetReferenceImageGeometryParameterFromVolumeNode(self._grid)
        if self.lesion is None:
            node.GetSegmentation().AddEmptySegment(results.LESION, "Lesion", _LESION_COLOUR)
            self.node.Modified()  # a panel does not observe the segmentation before it has this segment
        nodes.set_segment(Segment(node, results.LESION), mask, self._grid)

    @property
    def image_names(self) -> list[str]:
        """The names of the members that a slice view can display."""
        return [name for name in self if nodes.get_proxy_node(self[name]).IsA("vtkMRMLScalarVolumeNode")]

    @property
    def _map_names(self) -> list[str]:
        names = list(self)
        return [name for image_name in self.summary["maps"] for name in names if name.partition(" ")[0] == image_name]

    @property
    def second_image_name(self) -> str | None:
        """The name of the image in the second view: the last selection, or else the ADC, DWI or first CEST map."""
        names = (self.node.GetParameter(schema.SECOND_VIEW), results.ADC, results.DWI, *self._map_names)
        return next((name for name in names if self.get(name)), None)

    def show(self, second_image_name: str | None = None) -> None:
        """Overlay the anomaly map on the T2W and on `second_image_name`, and plot the highest-scoring voxel."""
        anatomy = self.get(results.T2W) or self.get(results.S0)
        name = second_image_name or self.second_image_name
        second_volume = name and nodes.get_proxy_node(self[name])
        self.node.SetParameter(schema.SECOND_VIEW, name or "")
        anomaly = self.get(results.ANOMALY)
        mask = nodes.extract_image(self._grid)
        score = np.nan_to_num(nodes.extract_image(anomaly).data) if anomaly else np.zeros(mask.grid_shape)
        above_threshold = score > results.THRESHOLD
        index = int((above_threshold if above_threshold.any() else mask.data > 0).sum(axis=(0, 1)).argmax())
        opacity = overlay.get_opacity(anomaly) if anomaly else 0
        backgrounds = [anatomy, second_volume] if second_volume else [anatomy]
        views.show_slices(backgrounds, anomaly, mask, index, dorsal_ras=self.summary["dorsal_ras"])
        if anomaly:
            overlay.set_opacity(anomaly, opacity)
        voxels = np.argwhere(mask.data > 0)
        voxel = voxels[score[mask.data > 0].argmax() if anomaly else len(voxels) // 2]
        plots.reset_zoom(self)
        views.show_chart(plots.plot_spectra(self, mask.to_ras(voxel)))
        self.hide_other_lesions()
        self.activate_browser()
