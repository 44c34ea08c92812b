"""The Result tab of the CEST Anomaly panel."""

import csv
import math
import tempfile
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

import slicer

from spinscout.core import results, text
from spinscout.slicer import nodes
from spinscout.slicer.cest.logic import CESTAnomalyLogic
from spinscout.slicer.cest.result import CestResult
from spinscout.slicer.cest.view_choices import ViewChoice, list_view_choices, split_member_name
from spinscout.slicer.scene import overlay, schema
from spinscout.slicer.widgets.form import Widget
from spinscout.slicer.widgets.panel import Panel, open_in_desktop

_VOLUME_TOLERANCE = 1e-5  # relative; a result file stores its voxel size in single precision


def _add_heading(box: Widget, title: str) -> None:
    box.addItem(title)
    item = box.model().item(box.count - 1)
    font = item.font()
    font.setBold(True)
    item.setFont(font)
    item.setEnabled(False)


class ResultSection:
    """The controls for viewing, editing and exporting the displayed result.

    `process_with_lesion` processes the exam again, and is used to update a result whose files do not exist.
    """

    def __init__(
        self, panel: Panel, logic: CESTAnomalyLogic, process_with_lesion: Callable[[CestResult], None]
    ) -> None:
        self._process_with_lesion = process_with_lesion
        self._panel = panel
        self._logic = logic
        self._ui = panel.ui
        self._choices: list[ViewChoice] = []
        ui = panel.ui
        create_edit_slot = panel.form.create_edit_slot
        ui.thresholdSlider.connect("valueChanged(double)", create_edit_slot(self._set_threshold))
        ui.opacitySlider.connect("valueChanged(double)", create_edit_slot(self._set_opacity))
        for box in (ui.secondViewBox, ui.powerBox):
            box.connect("activated(int)", panel.create_guarded_slot(self._show_second_view))
        panel.connect_button(ui.lesionButton, self._replace_lesion)
        panel.connect_button(ui.editButton, self._edit_lesion)
        panel.connect_button(ui.updateButton, self._update_report)
        panel.connect_button(ui.exportButton, self._export_table)
        panel.connect_button(ui.reportButton, self._open_report)

    @property
    def _result(self) -> CestResult:
        result = self._logic.result
        assert result, "the section is disabled without a result"
        return result

    def update_controls(self) -> None:
        """Update the controls from the displayed result, and observe its nodes."""
        ui = self._ui
        result = self._logic.result
        anomaly = result.get(results.ANOMALY) if result else None
        lesion = result.lesion if result else None
        segments = lesion.node.GetSegmentation() if lesion else None
        self._panel.observe_event("result", result and result.node, "AnyEvent")  # the user may delete any of its nodes
        self._panel.observe_event("lesion", segments, "AnyEvent")
        self._panel.observe_event("overlay", anomaly and anomaly.GetDisplayNode(), "ModifiedEvent")
        ui.resultControls.setEnabled(result is not None)
        for widget in (ui.thresholdSlider, ui.opacitySlider, ui.lesionButton):
            widget.setEnabled(anomaly is not None)
        ui.updateButton.setEnabled(lesion is not None and not self._logic.is_busy)
        for button, name in ((ui.exportButton, schema.REGIONS), (ui.reportButton, schema.REPORT)):
            button.setEnabled(bool(result and result.get(name)))
        if anomaly:
            ui.thresholdSlider.setValue(overlay.get_threshold(anomaly))
            ui.opacitySlider.setValue(overlay.get_opacity(anomaly))
        volume_mm3 = result.lesion_mm3 if result else None
        if volume_mm3 is not None:
            ui.volumeLabel.setText(f"{volume_mm3:.2f} mm\u00b3")
        else:
            ui.volumeLabel.setText("Unknown voxel size" if lesion else "")
        lines = text.describe_exam(result.summary) if result else []
        if result and volume_mm3 is not None:
            reported_mm3 = result.summary.get("lesion_mm3") or 0
            if not math.isclose(volume_mm3, reported_mm3, rel_tol=_VOLUME_TOLERANCE):
                lines.insert(
                    0, f"The tables and the report have {reported_mm3:.2f} mm\u00b3 until you press Update report."
                )
        ui.summaryLabel.setText("\n".join(lines) if result else "No result is selected. Run an exam, or open a result.")
        self._update_second_view(result)

    def _update_second_view(self, result: CestResult | None) -> None:
        ui = self._ui
        choices = list_view_choices(result.image_names, result.summary["maps"]) if result else []
        if choices != self._choices:
            self._choices = choices
            ui.secondViewBox.clear()
            for group, members in groupby(choices, lambda choice: choice.group):
                _add_heading(ui.secondViewBox, group)
                ui.secondViewBox.addItems([choice.name for choice in members])
        name, power = split_member_name((result and result.second_image_name) or "")
        ui.secondViewBox.setCurrentIndex(ui.secondViewBox.findText(name))
        ui.powerBox.setVisible(bool(power))
        if power:  # otherwise the hidden box keeps its power for the next map
            ui.powerBox.clear()
            ui.powerBox.addItems([label for choice in choices if choice.name == name for label in choice.powers])
            ui.powerBox.setCurrentText(power)

    def _show_second_view(self) -> None:
        choice = next(choice for choice in self._choices if choice.name == self._ui.secondViewBox.currentText)
        self._result.show(choice.get_member_name(self._ui.powerBox.currentText))

    def _set_threshold(self) -> None:
        overlay.set_threshold(self._result[results.ANOMALY], self._ui.thresholdSlider.value)

    def _set_opacity(self) -> None:
        overlay.set_opacity(self._result[results.ANOMALY], self._ui.opacitySlider.value)

    def _replace_lesion(self) -> None:
        self._result.segment_lesion_from_threshold()
        self._panel.refresh()

    def _edit_lesion(self) -> None:
        lesion = self._result.ensure_lesion()
        slicer.util.selectModule("SegmentEditor")
        editor = slicer.util.getModuleWidget("SegmentEditor").editor
        editor.setSegmentationNode(lesion.node)
        editor.setSourceVolumeNode(self._result.get(results.T2W) or self._result.get(results.S0))
        self._result.show()  # the editor puts its source volume into every view

    def _update_report(self) -> None:
        if not self._result.is_on_disk:
            self._process_with_lesion(self._result)
            return
        self._panel.on_job_success(
            self._logic.start_update_lesion(self._result),
            lambda _: self._panel.show_status("The tables and the report describe the current lesion segment."),
        )

    def _export_table(self) -> None:
        rows = nodes.get_table_rows(self._result[schema.REGIONS])
        if path := self._panel.choose_new_file("Region table", results.REGIONS, "CSV (*.csv)"):
            with Path(path).open("w", encoding="utf-8", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows(rows)
            self._panel.show_status(f"Wrote {path}")

    def _open_report(self) -> None:
        path = Path(tempfile.mkdtemp(prefix="spinscout-report-", dir=slicer.app.temporaryPath)) / results.REPORT
        path.write_text(self._result[schema.REPORT].GetText(), encoding="utf-8")
        open_in_desktop(path)
