"""The study section of the CEST Anomaly panel."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import slicer

from spinscout.core import results, text
from spinscout.settings import ReadSettings, StudySettings, format_setting
from spinscout.slicer.cest.logic import CESTAnomalyLogic
from spinscout.slicer.cest.study_result import StudyResult
from spinscout.slicer.scene import schema
from spinscout.slicer.scene.batch import Row
from spinscout.slicer.widgets.panel import Panel, open_in_desktop, set_label_text
from spinscout.slicer.widgets.table import Cell, ErrorText, Table

_SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")
_SHEET_FILTER = f"Sheets (*{' *'.join(_SHEET_SUFFIXES)})"
# A study has separate settings, because those of the loaded exam may not apply to the other exams.
# `scheduler` is excluded: an untrusted scene must not select a host whose responses are unpickled.
_SETTINGS = [field.name for field in fields(StudySettings) if field.name != "scheduler"]
# The settings that take a path or a keyword. A summary records a path without its location.
_PATH_SETTINGS = [
    field.name for field in fields(StudySettings) if field.metadata["metavar"] in ("FILE", "MASK", "SCAN", "POOLS")
]
_KEYWORDS = ("", "none", "tissue", "auto")
_COLUMN_TITLES = {
    results.SUBJECT: "Subject",
    results.GROUP: "Group",
    results.TIMEPOINT: "Time",
    results.STATUS: "Status",
    "lesion_mm3": "Lesion (mm\u00b3)",
    "remark": "Error or warning",
    "dice": "Dice",
    "snr": "SNR",
    "scoring": "Scoring",
}


def _format_row(row: Row) -> dict[str, Cell]:
    status = ErrorText(results.FAILED) if row[results.ERROR] else "doubtful" if row["doubtful"] else results.OK
    return row | {results.STATUS: status, "remark": row[results.ERROR] or row["doubtful"]}


def _list_recorded_paths(study: StudyResult) -> dict[str, str]:
    """Return the file names, by setting, of the paths with which `study` was run."""
    texts = {name: format_setting(study.summary["settings"].get(name)) for name in _PATH_SETTINGS}
    return {name: Path(value).name for name, value in texts.items() if value not in _KEYWORDS and not value.isdecimal()}


def _format_settings(values: dict[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())


class StudySection:
    """The controls for drafting, running and browsing a study."""

    def __init__(self, panel: Panel, logic: CESTAnomalyLogic) -> None:
        self._panel = panel
        self._logic = logic
        self._ui = panel.ui
        self._form = panel.form
        self._rows: list[Row] = []
        ui = panel.ui
        self._table = Table(panel, ui.studyTable, self._open_row)
        panel.form.bind(schema.SHEET_PATH, ui.sheetPath)
        panel.form.bind(schema.STUDY_OUTPUT_PATH, ui.studyOutputPath)
        panel.add_setting_groups(ui.studySettingsBox, StudySettings, _SETTINGS, prefix=schema.STUDY_PREFIX)
        panel.connect_button(ui.draftButton, self._draft_sheet)
        panel.connect_button(ui.editSheetButton, self._edit_sheet)
        panel.connect_button(ui.studyButton, self._run)
        panel.connect_button(ui.openStudyButton, lambda: self.open(panel.choose_directory("Finished study")))
        panel.connect_button(ui.studyReportButton, lambda: open_in_desktop(self._study.get_path(results.REPORT)))

    @property
    def _study(self) -> StudyResult:
        study = self._logic.study_result
        assert study, "its controls are disabled without a study"
        return study

    def open(self, directory: str) -> None:
        """Load a study and copy its settings to the form. The user must select its sheet and other files again."""
        if not directory:
            return
        form = self._form
        study = self._logic.open_study(directory)
        paths = _list_recorded_paths(study)
        texts = {name: format_setting(study.summary["settings"].get(name)) for name in _SETTINGS if name not in paths}
        with slicer.util.NodeModify(self._logic.getParameterNode()):
            if not self._is_output_directory(study):  # the paths in the form belong to another study
                form[schema.SHEET_PATH] = ""
                texts |= dict.fromkeys(paths, "")
            form[schema.STUDY_OUTPUT_PATH] = str(study.directory)
            for name, value in texts.items():
                form[schema.STUDY_PREFIX + name] = value
        self._panel.select_tab(self._ui.studyTab)
        defaults = StudySettings()
        changed = {
            name: value for name, value in texts.items() if value not in ("", format_setting(getattr(defaults, name)))
        }
        sentences = [f"Loaded the study's settings: {_format_settings(changed)}."] if changed else []
        if not form[schema.SHEET_PATH]:
            files = _format_settings({"sheet": Path(study.summary["sheet"]).name} | paths)
            sentences.append(f"To resume, select its files: {files}.")
        self._panel.show_status(" ".join(sentences))

    def _is_output_directory(self, study: StudyResult) -> bool:
        output_directory = self._form[schema.STUDY_OUTPUT_PATH]
        return bool(output_directory) and Path(output_directory).resolve() == study.directory

    def update_controls(self) -> None:
        """Update the study table and the buttons."""
        ui = self._ui
        study = self._logic.study_result
        is_idle = not self._logic.is_busy
        if self._table.track_batch(study):
            self._rows = study.rows if study else []
            cells = list(map(_format_row, self._rows))
            columns = [
                name
                for name in _COLUMN_TITLES
                if name == results.SUBJECT or any(row[name] not in (None, "") for row in cells)
            ]
            self._table.fill_rows(
                [_COLUMN_TITLES[name] for name in columns], [[row[name] for name in columns] for row in cells]
            )
            set_label_text(ui.studyLabel, "\n".join(text.describe_study(study.summary, self._rows)) if study else "")
            set_label_text(ui.rowLabel, "")
        ui.studyReportButton.setEnabled(study is not None)
        ui.draftButton.setEnabled(is_idle)
        ui.editSheetButton.setEnabled(self._form[schema.SHEET_PATH].lower().endswith(_SHEET_SUFFIXES))
        ui.studyButton.setEnabled(
            is_idle and bool(self._form[schema.SHEET_PATH] and self._form[schema.STUDY_OUTPUT_PATH])
        )

    def _open_row(self, index: int) -> None:
        row = self._rows[index]
        study = self._study
        self._panel.show_status("")
        self._logic.hide()  # an exam that fails to open must not show the previous exam's images
        study.reload()
        set_label_text(self._ui.rowLabel, text.describe_study_row(row))
        if row[results.DIRECTORY_COLUMN]:
            self._logic.show(study.exam(row))

    def _draft_sheet(self) -> None:
        directory = self._panel.choose_directory("Directory of exams")
        sheet = directory and self._panel.choose_new_file(
            "New sheet", str(Path(directory) / "sheet.csv"), _SHEET_FILTER
        )
        if sheet:
            settings = self._form.get_setting_texts(ReadSettings, prefix=schema.STUDY_PREFIX)
            self._panel.on_job_success(self._logic.start_draft_sheet(directory, sheet, **settings), self._select_draft)

    def _select_draft(self, draft: dict[str, Any]) -> None:
        self._form[schema.SHEET_PATH] = draft["path"]
        advice = "Press Edit sheet to fill in group, timepoint and role (train for healthy controls)."
        self._panel.show_status("\n".join([f"Listed {len(draft['rows'])} exam(s). {advice}", *draft["notes"]]))

    def _edit_sheet(self) -> None:
        open_in_desktop(Path(self._form[schema.SHEET_PATH]))

    def _run(self) -> None:
        settings = {name: self._form[schema.STUDY_PREFIX + name] for name in _SETTINGS}
        study = self._logic.study_result
        paths = _list_recorded_paths(study) if study and self._is_output_directory(study) else {}
        if missing := {name: value for name, value in paths.items() if not settings[name]}:
            question = (
                f"This study used files that are not selected under Study settings: {_format_settings(missing)}. "
                "Replace its results by a run without them?"
            )
            if not slicer.util.confirmOkCancelDisplay(question, "SpinScout"):
                return
        self._logic.start_study(self._form[schema.SHEET_PATH], self._form[schema.STUDY_OUTPUT_PATH], **settings)
