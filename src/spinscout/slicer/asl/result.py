"""The result of `spinscout asl` in the scene: its table, the verdicts, and one scan's maps at a time."""

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from spinscout import asl_results
from spinscout.core import results
from spinscout.core.image import BoolArray, FloatArray, Image
from spinscout.errors import InputError, convert_read_errors
from spinscout.slicer import nodes
from spinscout.slicer.scene import layouts, legends, overlay, plots, schema, views
from spinscout.slicer.scene.batch import BatchResult, Row
from spinscout.slicer.scene.nifti import read_image

_CBF_DISPLAY_RANGE = (0.0, 120.0)  # ml/100 g/min; fixed, so that low perfusion appears dark
_RODENT_CBF_DISPLAY_RANGE = (0.0, 300.0)
_ATT_DISPLAY_RANGE_S = (0.0, 3.0)
_OPTIONAL_IMAGES = (asl_results.PERFUSION_MNI, asl_results.DEVIATION, asl_results.ATT)  # a rodent has no MNI maps
_MIN_SLICE_AREA_FRACTION = 0.75  # of the largest slice; small edge slices also deviate in normal scans
_TEXT_COLUMNS = {*asl_results.LEADING_COLUMNS, *asl_results.TRAILING_COLUMNS} - {asl_results.SCORE}


def _parse_cell(column: str, cell: str) -> Any:
    if column in _TEXT_COLUMNS:
        return "" if cell == asl_results.MISSING and column != asl_results.OUTLIER else cell
    return None if cell in (asl_results.MISSING, "") else float(cell)


def sort_by_score(rows: list[Row]) -> list[Row]:
    """Return `rows` by descending score, with failed rows last."""
    return sorted(rows, key=lambda row: np.inf if row[asl_results.SCORE] is None else -row[asl_results.SCORE])


class AslResult(BatchResult):
    """The rows of qc.tsv, with the volumes "perfusion", "perfusion_mni", "deviation_mni" and "att" of one scan."""

    kind = schema.ASL_RESULT_KIND
    job = asl_results.JOB

    @staticmethod
    def _read_rows(directory: Path, summary: dict[str, Any]) -> list[Row]:
        return [
            {column: _parse_cell(column, cell) for column, cell in row.items()}
            for row in asl_results.read_table(directory)
        ]

    def reload(self) -> None:
        """Read the table, if it has changed, and the verdicts from disk."""
        super().reload()
        if self.is_on_disk:
            self.node.SetParameter(schema.VERDICTS, json.dumps(asl_results.read_verdicts(self.directory)))

    @property
    def verdicts(self) -> dict[str, str]:
        """The reviewer's verdicts, keyed by scan path."""
        return dict(json.loads(self.node.GetParameter(schema.VERDICTS) or "{}"))

    @property
    def rows(self) -> list[Row]:
        """The table rows, with the current verdicts."""
        verdicts = self.verdicts
        return [row | {asl_results.VERDICT: verdicts.get(row[asl_results.SCAN], "")} for row in super().rows]

    def get_row(self, scan: str | Path) -> Row:
        """Return the row of `scan`, which is a value of the column "scan" or the path of an image."""
        if row := asl_results.find_row(self.rows, scan):
            return row
        raise InputError(f"the scan is not in {self.node.GetName()}", "Use a path from the column 'scan'", scan)

    def set_verdict(self, scan: str | Path, verdict: str | None) -> None:
        """Save the `verdict` "accept" or "reject" in the result directory; None removes it."""
        asl_results.write_verdict(self.get_path(), self.get_row(scan)[asl_results.SCAN], verdict)
        self.reload()

    @property
    def displayed_scan(self) -> str:
        """The path of the most recently displayed scan."""
        return str(self.node.GetParameter(schema.DISPLAYED_SCAN))

    def show(self, scan: str | Path | None = None) -> None:
        """Display a scan in native space and in MNI space with its deviation map, above its motion plot.

        `scan` defaults to the most recently displayed scan, or else the scan with the highest score.
        """
        self.reload()
        if scan:
            row = self.get_row(scan)
        else:
            rows = sort_by_score(self.rows)
            row = next((candidate for candidate in rows if candidate[asl_results.SCAN] == self.displayed_scan), rows[0])
        views.clear_views()  # a failed scan must not show the previous scan's maps
        self.node.SetParameter(schema.DISPLAYED_SCAN, row[asl_results.SCAN])
        self.hide_other_lesions()
        if row[asl_results.STATUS] == asl_results.OK:
            self.load(row[asl_results.SCAN])
            self._show_views()
        else:
            layouts.use_layout(1, has_plot=False)

    def load(self, scan: str | Path) -> None:
        """Load the maps of `scan` into the result's volumes, replacing their voxels."""
        row = self.get_row(scan)
        if row[asl_results.STATUS] != asl_results.OK:
            raise InputError(
                f"processing failed ({row[asl_results.ERROR].rstrip('.')})", "Fix the cause and rerun the check", scan
            )
        scan_key = self.revision + row[asl_results.SCAN]
        is_loaded = self.get(schema.PERFUSION) and self.node.GetParameter(schema.LOADED_SCAN) == scan_key
        if is_loaded and not self.is_on_disk:
            return
        directory = self.get_path(row[asl_results.DIRECTORY_COLUMN])
        perfusion_name = (
            asl_results.CBF if results.get_image_path(directory, asl_results.CBF).exists() else asl_results.RELATIVE
        )
        file_names = {schema.PERFUSION: perfusion_name} | {
            name: name for name in _OPTIONAL_IMAGES if results.get_image_path(directory, name).exists()
        }
        if is_loaded and all(map(self.get, file_names)):
            return
        images = {name: read_image(directory, file) for name, file in file_names.items()}
        motion = _read_motion_table(directory)

        title = Path(row[asl_results.SCAN]).name.partition(".nii")[0]
        with slicer.util.NodeModify(self.node):
            for name, image in images.items():
                if volume := self.get(name):
                    nodes.update_volume(volume, image)
                (volume or self.add_volume(name, image)).SetName(f"{title} {file_names[name]}")
            for volume in filter(None, (self.get(name) for name in _OPTIONAL_IMAGES if name not in images)):
                slicer.mrmlScene.RemoveNode(volume)  # it belongs to the previous scan
            self._configure_displays(is_quantified=perfusion_name == asl_results.CBF)
            if motion:
                plots.plot_motion(self, title, motion)
            self.node.SetParameter(schema.HAS_MOTION, "true" if motion else "")
            self.node.SetParameter(schema.LOADED_SCAN, scan_key)

    def _configure_displays(self, *, is_quantified: bool) -> None:
        cbf_range = _CBF_DISPLAY_RANGE if self.get(asl_results.PERFUSION_MNI) else _RODENT_CBF_DISPLAY_RANGE
        windows = {
            schema.PERFUSION: cbf_range if is_quantified else asl_results.PERFUSION_DISPLAY_RANGE,
            asl_results.PERFUSION_MNI: asl_results.PERFUSION_DISPLAY_RANGE,
            asl_results.ATT: _ATT_DISPLAY_RANGE_S,
        }
        for name, window in windows.items():
            if volume := self.get(name):
                nodes.set_window(volume, *window)
        legends.add_legend(
            self[schema.PERFUSION], "CBF" if is_quantified else "Relative", label_count=3, label_format="%.3g"
        )
        if deviation := self.get(asl_results.DEVIATION):
            overlay.colour_deviation(deviation)

    def _show_views(self) -> None:
        chart = self.get(schema.CHART) if self.node.GetParameter(schema.HAS_MOTION) else None
        has_mni_maps = self.get(asl_results.PERFUSION_MNI) and self.get(asl_results.DEVIATION)
        layouts.use_layout(3 if has_mni_maps else 1, has_plot=chart is not None)
        scan = nodes.extract_image(self[schema.PERFUSION])
        head = scan.with_data(np.isfinite(scan.data))
        views.show_slice(layouts.SLICE_VIEWS[0], self[schema.PERFUSION], None, head, _find_central_slice(head.data))
        if has_mni_maps:
            self._show_deviation()
        views.show_chart(chart)

    def _show_deviation(self) -> None:
        _, axial, coronal = layouts.SLICE_VIEWS
        deviation = nodes.extract_image(self[asl_results.DEVIATION])
        grid = nodes.extract_image(self[asl_results.PERFUSION_MNI])
        coverage = np.isfinite(grid.data)
        excess = np.maximum(np.abs(np.nan_to_num(deviation.data)) - asl_results.DEVIATION_DISPLAY_RANGE[0], 0)
        for view, axes in ((axial, [0, 1, 2]), (coronal, [0, 2, 1])):
            region = Image(coverage.transpose(axes), grid.affine[:, [*axes, 3]])
            areas = region.data.sum(axis=(0, 1))
            slice_deviation = excess.transpose(axes).sum(axis=(0, 1)) * (
                areas >= _MIN_SLICE_AREA_FRACTION * areas.max()
            )
            index = int(slice_deviation.argmax()) if slice_deviation.any() else _find_central_slice(region.data)
            views.show_slice(view, self[asl_results.PERFUSION_MNI], self[asl_results.DEVIATION], region, index)
        overlay.set_opacity(self[asl_results.DEVIATION], overlay.DEFAULT_OPACITY)


def _find_central_slice(mask: BoolArray) -> int:
    return round(float(np.argwhere(mask if mask.any() else ~mask)[:, 2].mean()))


def _read_motion_table(directory: Path) -> dict[str, FloatArray]:
    """Read the columns of a scan's motion table. A scan without repeats has none."""
    path = directory / asl_results.MOTION_TABLE
    if not path.exists():
        return {}
    with convert_read_errors(path, "a table"):
        rows = csv.reader(path.read_text(encoding="utf-8").splitlines(), delimiter="\t")
        return {
            name: np.array([_parse_cell(name, cell) for cell in cells], float)
            for name, *cells in zip(*rows, strict=True)
        }
