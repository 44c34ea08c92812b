"""The Quantify tab of the CEST Anomaly panel."""

import tempfile
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer

from spinscout.core import results
from spinscout.core.quantification import format_quantification_summary
from spinscout.settings import CestSettings, DynamicSettings, PhSettings, QuantifySettings
from spinscout.slicer.cest.logic import CESTAnomalyLogic
from spinscout.slicer.cest.quantification_result import QuantificationResult
from spinscout.slicer.scene import schema
from spinscout.slicer.widgets.form import Widget
from spinscout.slicer.widgets.panel import Panel, open_in_desktop, set_label_text

_SETTINGS_CLASSES = {"Exchange rates": QuantifySettings, "Time course": DynamicSettings, "pH": PhSettings}
_SHARED_SETTINGS = {field.name for field in fields(CestSettings)}  # the Exam and Settings tabs edit these


def _configure_widget(widget: Widget, name: str, tooltip: str) -> Widget:
    widget.setObjectName(name)
    widget.setToolTip(tooltip)
    return widget


def _get_prefix(analysis: str) -> str:
    return schema.QUANTIFICATION_PREFIXES[analysis]


class QuantificationSection:
    """The controls for exchange rates, time courses and pH of the loaded exam.

    Args:
        panel: The panel that receives the tab.
        logic: The module's logic.
        get_exam_settings: Returns the settings that the Exam and Settings tabs select.
    """

    def __init__(self, panel: Panel, logic: CESTAnomalyLogic, get_exam_settings: Callable[[], dict[str, Any]]) -> None:
        self._panel = panel
        self._logic = logic
        self._form = panel.form
        self._get_exam_settings = get_exam_settings
        content = qt.QWidget()
        layout = qt.QFormLayout(content)
        layout.setContentsMargins(0, 0, 0, 0)
        self.analysis_selector = _configure_widget(qt.QComboBox(), "analysisSelector", "What to compute from the exam.")
        self.analysis_selector.addItems(list(_SETTINGS_CLASSES))
        layout.addRow("Analysis:", self.analysis_selector)
        self._form.bind(schema.ANALYSIS, self.analysis_selector, default=next(iter(_SETTINGS_CLASSES)))
        self._setting_boxes = {analysis: self._add_setting_box(layout, analysis) for analysis in _SETTINGS_CLASSES}
        tooltip = "A directory for the maps, the tables and the report. If empty, they are only in the scene."
        self.output_path = _configure_widget(ctk.ctkPathLineEdit(), "quantificationOutputPath", tooltip)
        self.output_path.filters = ctk.ctkPathLineEdit.Dirs
        layout.addRow("Save to:", self.output_path)
        self._form.bind(schema.QUANTIFICATION_OUTPUT_PATH, self.output_path)
        self._add_result_controls(layout)
        tooltip = "Analyse the exam of the Exam tab, with its mask and the scans of the Settings tab."
        self.run_button = _configure_widget(qt.QPushButton("Quantify"), "quantifyButton", tooltip)
        panel.connect_button(self.run_button, self._run)
        self._page = panel.add_tab("Quantify", content, footer=self.run_button)

    def _add_setting_box(self, layout: Any, analysis: str) -> Widget:
        box = qt.QWidget()
        box_layout = qt.QFormLayout(box)
        box_layout.setContentsMargins(0, 0, 0, 0)
        settings_class = _SETTINGS_CLASSES[analysis]
        names = [field.name for field in fields(settings_class) if field.name not in _SHARED_SETTINGS]
        self._panel.add_settings(box_layout, settings_class, names, prefix=_get_prefix(analysis))
        layout.addRow(box)
        return box

    def _add_result_controls(self, layout: Any) -> None:
        panel = self._panel
        self.map_selector = _configure_widget(qt.QComboBox(), "mapSelector", "The map to display, beside its error.")
        self.map_selector.connect("activated(int)", panel.create_guarded_slot(self._show_selected_map))
        layout.addRow("Map:", self.map_selector)
        self.report_button = _configure_widget(
            qt.QPushButton("Open report"), "quantificationReportButton", "In a browser."
        )
        panel.connect_button(self.report_button, self._open_report)
        layout.addRow(self.report_button)
        self.summary_label = _configure_widget(qt.QLabel(), "quantificationLabel", "The notes and the region medians.")
        self.summary_label.setWordWrap(True)
        self.summary_label.setTextFormat(qt.Qt.PlainText)
        layout.addRow(self.summary_label)
        self._listed_maps: list[str] = []

    def update_controls(self) -> None:
        """Show the selected analysis' settings, and the last result."""
        for analysis, box in self._setting_boxes.items():
            box.setVisible(analysis == self._form[schema.ANALYSIS])
        exam = self._logic.exam
        self.run_button.setEnabled(
            not self._logic.is_busy and bool(exam and exam.path == self._form[schema.INPUT_PATH])
        )
        result = self._logic.quantification
        map_names = result.map_names if result else []
        if map_names != self._listed_maps:
            self._listed_maps = map_names
            self.map_selector.clear()
            self.map_selector.addItems(map_names)
        self.map_selector.setCurrentText((result and result.displayed_map_name) or "")
        self.map_selector.setEnabled(bool(map_names))
        self.report_button.setEnabled(bool(result and result.get(schema.REPORT)))
        set_label_text(self.summary_label, "\n".join(format_quantification_summary(result.summary)) if result else "")

    def show_result(self, result: QuantificationResult) -> None:
        """Display `result`, and select this tab."""
        self._logic.show_quantification(result)
        self._panel.select_tab(self._page)

    def _run(self) -> None:
        exam = self._logic.exam
        assert exam
        analysis = self._form[schema.ANALYSIS]
        settings_class = _SETTINGS_CLASSES[analysis]
        names = {field.name for field in fields(settings_class)}
        settings = {name: value for name, value in self._get_exam_settings().items() if name in names}
        settings |= self._form.get_setting_texts(settings_class, prefix=_get_prefix(analysis))
        start_job = {
            QuantifySettings: self._logic.start_quantify,
            DynamicSettings: self._logic.start_measure_time_course,
            PhSettings: self._logic.start_measure_ph,
        }[settings_class]
        job = start_job(exam.path, self._form[schema.QUANTIFICATION_OUTPUT_PATH], **settings)
        self._panel.on_job_success(job, self.show_result)

    def _show_selected_map(self) -> None:
        if result := self._logic.quantification:
            self._logic.show_quantification(result, self.map_selector.currentText)

    def _open_report(self) -> None:
        result = self._logic.quantification
        assert result
        path = Path(tempfile.mkdtemp(prefix="spinscout-report-", dir=slicer.app.temporaryPath)) / results.REPORT
        path.write_text(result[schema.REPORT].GetText(), encoding="utf-8")
        open_in_desktop(path)
