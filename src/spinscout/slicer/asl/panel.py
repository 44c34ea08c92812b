"""The ASL QC panel."""

from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import slicer

from spinscout import asl_results
from spinscout.core import results, text
from spinscout.settings import AslScanSettings, AslTrainSettings
from spinscout.slicer.asl.logic import ASLQCLogic
from spinscout.slicer.asl.result import AslResult, sort_by_score
from spinscout.slicer.scene import schema
from spinscout.slicer.scene.batch import Row
from spinscout.slicer.widgets.panel import Panel, open_in_desktop, set_label_text
from spinscout.slicer.widgets.path_list import PathList, shorten_paths
from spinscout.slicer.widgets.table import Cell, ErrorText, Table

_SAMPLE_SETTINGS = {"scans": 12, "outliers": 0.25}
# `scheduler` is excluded: an untrusted scene must not select a host whose responses are unpickled.
_SHARED_SETTINGS = [field.name for field in fields(AslScanSettings) if field.name != "scheduler"]
_TRAINING_SETTINGS = [
    field.name for field in fields(AslTrainSettings) if field.name not in (*_SHARED_SETTINGS, "scheduler")
]
_COLUMN_TITLES = ("Scan", "Score", "Flag", "Verdict", "Reasons")
_FLAG_LABELS = {
    asl_results.TRUE: ErrorText("flagged"),
    asl_results.FALSE: "passes",
    asl_results.MISSING: ErrorText(asl_results.FAILED),
}


def _get_sample_directory() -> Path:
    return Path(slicer.app.cachePath) / "SpinScout-simulated-ASL"


def _format_flag(row: Row) -> str:
    if row[asl_results.STATUS] == asl_results.UNINTERPRETED:
        return ErrorText("not interpreted")
    return _FLAG_LABELS[row[asl_results.OUTLIER]]


def _build_table(rows: list[Row]) -> tuple[list[str], list[list[Cell]]]:
    fixed_columns = (*asl_results.LEADING_COLUMNS, *asl_results.TRAILING_COLUMNS)
    metrics = [name for name in (rows[0] if rows else ()) if name not in fixed_columns]
    columns = [
        *(name for name in metrics if any(row[name] is not None for row in rows)),
        asl_results.JUDGED_BY,
        asl_results.PROTOCOL,
    ]
    cells = [
        [
            name,
            row[asl_results.SCORE],
            _format_flag(row),
            row[asl_results.VERDICT],
            row[asl_results.REASONS] or row[asl_results.ERROR],
        ]
        + [row[column] for column in columns]
        for name, row in zip(shorten_paths([row[asl_results.SCAN] for row in rows]), rows, strict=True)
    ]
    return [*_COLUMN_TITLES, *columns], cells


class AslPanel(Panel):
    """The panel of the ASL QC module."""

    def __init__(self, logic: ASLQCLogic) -> None:
        super().__init__(logic)
        self.logic = logic
        self._rows: list[Row] = []
        ui = self.ui
        form = self.form
        self.scans = PathList(form, schema.ASL_SCANS, ui.scanList)
        self._table = Table(self, ui.scanTable, self._open_row)
        form.bind_node(schema.INPUT_VOLUME, ui.volumeSelector)
        form.bind(schema.MODEL_PATH, ui.modelPath)
        form.bind(schema.OUTPUT_PATH, ui.outputPath)
        form.bind(schema.NEW_MODEL_PATH, ui.newModelPath)
        self.add_settings(ui.trainingLayout, AslTrainSettings, _TRAINING_SETTINGS)
        self.add_setting_groups(ui.settingsContainer, AslScanSettings, _SHARED_SETTINGS)
        self.connect_button(
            ui.addDirectoryButton,
            lambda: self._add_scans(self.choose_directory("BIDS, NIfTI or DICOM directory")),
        )
        self.connect_button(
            ui.addFilesButton, lambda: self._add_scans(*self.choose_files("Scans", "NIfTI (*.nii *.nii.gz)"))
        )
        self.connect_button(ui.removeButton, self.scans.remove_selected)
        self.connect_button(ui.clearButton, lambda: self.scans.set([]))
        self.connect_button(ui.sampleButton, self.open_sample)
        self.connect_button(ui.trainButton, self._train)
        self.connect_button(ui.runButton, self._run)
        self.connect_button(ui.openButton, lambda: self.open(self.choose_directory("Finished ASL result")))
        self.connect_button(ui.reportButton, lambda: open_in_desktop(self._result.get_path(results.REPORT)))
        self.connect_button(ui.scanReportButton, self._open_scan_report)
        for button, verdict in (
            (ui.acceptButton, asl_results.ACCEPT),
            (ui.rejectButton, asl_results.REJECT),
            (ui.undoButton, ""),
        ):
            self.connect_button(button, partial(self._set_verdict, verdict))
        self.refresh()

    @property
    def _result(self) -> AslResult:
        result = self.logic.result
        assert result, "its controls are disabled without a result"
        return result

    def open(self, directory: str) -> None:
        """Display the result in `directory`; an empty string is ignored."""
        if directory:
            self.show_status("")
            self.show_result(self.logic.open_result(directory))

    def show_result(self, result: AslResult) -> None:
        """Display `result`, and select the Review tab."""
        super().show_result(result)
        self.select_tab(self.ui.resultTab)

    def open_sample(self) -> None:
        """Simulate a cohort in Slicer's cache, and select it as the input."""

        def select_sample(directory: Path) -> None:
            self.scans.set([directory])
            self.form.set_node(schema.INPUT_VOLUME, None)
            self.form[schema.MODEL_PATH] = ""
            self.form[schema.OUTPUT_PATH] = str(_get_sample_directory() / "result")
            self.form[schema.NEW_MODEL_PATH] = str(_get_sample_directory() / "simulated.safetensors")
            self.show_status(f"{_SAMPLE_SETTINGS['scans']} scans were simulated, some with artefacts. Press Run.")

        self.on_job_success(
            self.logic.start_simulate(_get_sample_directory() / "scans", **_SAMPLE_SETTINGS), select_sample
        )

    def _add_scans(self, *paths: str) -> None:
        if any(paths):
            self._discard_sample_paths()
            self.scans.add(*paths)

    def _discard_sample_paths(self) -> None:
        """Clear the sample's paths, so that real scans use neither a simulated reference nor Slicer's cache."""
        self.scans.set(path for path in self.scans.paths if not Path(path).is_relative_to(_get_sample_directory()))
        for name in (schema.MODEL_PATH, schema.OUTPUT_PATH, schema.NEW_MODEL_PATH):
            if Path(self.form[name]).is_relative_to(_get_sample_directory()):
                self.form[name] = ""

    def update_controls(self) -> None:
        """Update the scan list, the buttons and the result table."""
        ui = self.ui
        form = self.form
        is_idle = not self.logic.is_busy
        volume = form.get_node(schema.INPUT_VOLUME)
        if volume:
            self._discard_sample_paths()
        self.scans.update_controls()
        ui.scanList.setEnabled(not volume)
        ui.scanRow.setEnabled(is_idle and not volume)
        ui.runButton.setEnabled(is_idle and bool((volume or self.scans.paths) and form[schema.OUTPUT_PATH]))
        ui.trainButton.setEnabled(is_idle and not volume and bool(self.scans.paths and form[schema.NEW_MODEL_PATH]))
        self._update_result(self.logic.result)

    def _update_result(self, result: AslResult | None) -> None:
        ui = self.ui
        if self._table.track_batch(result):
            self._rows = sort_by_score(result.rows) if result else []
            self._table.fill_rows(*_build_table(self._rows))
        verdicts, scan = (result.verdicts, result.displayed_scan) if result else ({}, "")
        for index, row in enumerate(self._rows):
            if row[asl_results.VERDICT] != (verdict := verdicts.get(row[asl_results.SCAN], "")):
                row[asl_results.VERDICT] = verdict
                self._table.set_text(index, _COLUMN_TITLES.index("Verdict"), verdict)
        displayed_index = next((index for index, row in enumerate(self._rows) if row[asl_results.SCAN] == scan), None)
        self._table.select_row(displayed_index)
        ui.reportButton.setEnabled(result is not None)
        ui.verdictRow.setEnabled(displayed_index is not None)
        displayed_row = None if displayed_index is None else self._rows[displayed_index]
        ui.scanReportButton.setEnabled(bool(displayed_row and displayed_row[asl_results.STATUS] == asl_results.OK))
        set_label_text(ui.scanLabel, "\n".join(text.describe_asl_row(displayed_row)) if displayed_row else "")
        ui.summaryLabel.setText("\n".join(text.describe_asl_result(result.summary, self._rows)) if result else "")

    def _open_row(self, index: int) -> None:
        self.show_status("")
        self._result.show(self._rows[index][asl_results.SCAN])

    def _open_scan_report(self) -> None:
        directory = self._result.get_row(self._result.displayed_scan)[asl_results.DIRECTORY_COLUMN]
        open_in_desktop(self._result.get_path(directory) / asl_results.SCAN_REPORT)

    def _set_verdict(self, verdict: str) -> None:
        self._result.set_verdict(self._result.displayed_scan, verdict)
        self.ui.scanTable.setFocus()  # so that an arrow key opens the next scan

    def _run(self) -> None:
        form = self.form
        settings = {name: form[name] for name in (*_SHARED_SETTINGS, "model")}
        job = self.logic.start_check(
            form.get_node(schema.INPUT_VOLUME) or self.scans.paths, form[schema.OUTPUT_PATH], **settings
        )
        self.on_job_success(job, self.show_result)

    def _train(self) -> None:
        settings = {name: self.form[name] for name in (*_SHARED_SETTINGS, *_TRAINING_SETTINGS)}
        self.on_job_success(
            self.logic.start_train(self.scans.paths, self.form[schema.NEW_MODEL_PATH], **settings),
            self._select_reference,
        )

    def _select_reference(self, record: dict[str, Any]) -> None:
        self.form[schema.MODEL_PATH] = record["model"]
        self.select_tab(self.ui.scansTab)
        self.show_status("\n".join(text.describe_asl_reference(record)))
