"""The CEST Anomaly panel."""

import html
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import qt
import slicer

from spinscout.core import quantification, results, text
from spinscout.errors import InputError
from spinscout.settings import SCANS, CestSettings, ReadSettings
from spinscout.slicer.cest.detection_section import DetectionSection
from spinscout.slicer.cest.exam_preview import ROLES, ExamPreview
from spinscout.slicer.cest.logic import CESTAnomalyLogic
from spinscout.slicer.cest.quantification_section import QuantificationSection
from spinscout.slicer.cest.result import CestResult
from spinscout.slicer.cest.result_section import ResultSection
from spinscout.slicer.cest.study_result import StudyResult
from spinscout.slicer.cest.study_section import StudySection
from spinscout.slicer.cest.training_section import TrainingSection
from spinscout.slicer.scene import schema
from spinscout.slicer.widgets.panel import Panel, set_label_text

_SAMPLE_SETTINGS = {"healthy": 6, "stroke_2h": 1, "stroke_6h": 0, "stroke_24h": 0}
# Cleared when another exam is loaded, for which they would silently give wrong results.
_EXAM_SPECIFIC_PARAMETERS = (
    schema.SCAN_ROLES,
    schema.OUTPUT_PATH,
    schema.QUANTIFICATION_OUTPUT_PATH,
    "healthy",
    "lesion",
    *(field.name for field in fields(CestSettings) if field.metadata["section"] == SCANS),
)


def _get_sample_directory() -> Path:
    return Path(slicer.app.cachePath) / "SpinScout-simulated-rats"


class CestPanel(Panel):
    """The panel of the CEST Anomaly module."""

    def __init__(self, logic: CESTAnomalyLogic) -> None:
        super().__init__(logic)
        self.logic = logic
        self._displayed_roles: object = None
        ui = self.ui
        form = self.form
        form.bind(schema.INPUT_PATH, ui.examPath)
        form.bind(schema.OUTPUT_PATH, ui.outputPath)
        form.bind_node(schema.LABELS_SEGMENTATION, ui.labelsSelector)
        form.bind_segment(schema.MASK_SEGMENT, ui.maskSelector)
        other_settings = [field.name for field in fields(CestSettings) if field.name != "model"]
        self.add_setting_groups(ui.settingsContainer, CestSettings, other_settings)
        self._detection = DetectionSection(self)
        self._training = TrainingSection(self, logic)
        self._result = ResultSection(self, logic, self._process_with_lesion)
        self._study = StudySection(self, logic)
        self.quantification = QuantificationSection(self, logic, self._get_exam_settings)
        ui.scanTable.horizontalHeader().setStretchLastSection(True)
        ui.scanTable.verticalHeader().setVisible(False)
        ui.examPath.connect("returnPressed()", self.create_guarded_slot(lambda: self.open(form[schema.INPUT_PATH])))
        self.connect_button(ui.loadButton, lambda: self.open(form[schema.INPUT_PATH]))
        self.connect_button(
            ui.directoryButton, lambda: self.open(self.choose_directory("Study, exam or result directory"))
        )
        self.connect_button(ui.fileButton, lambda: self.open(self.choose_file("Exam or CEST series")))
        self.connect_button(ui.sampleButton, self.open_sample)
        self.connect_button(ui.runButton, self._run)
        self.refresh()

    def open(self, path: str) -> None:
        """Load the exam, CEST result or study at `path`; an empty string is ignored."""
        if not path:
            return
        job = results.read_summary(Path(path)).get("job") if (Path(path) / results.SUMMARY).is_file() else None
        if job == StudyResult.job:
            self._study.open(path)
        elif job in quantification.JOBS:
            self.quantification.show_result(self.logic.open_quantification(path))
        elif job == "cest":
            self.show_result(self.logic.open_result(path))
            self.show_status("")
        else:
            self.select_tab(self.ui.examTab)
            self.form[schema.INPUT_PATH] = path
            self._clear_stale_offsets(path)
            self.on_job_success(
                self.logic.start_load(path, **self.form.get_setting_texts(ReadSettings)), ExamPreview.show
            )

    def show_result(self, result: CestResult) -> None:
        """Display `result`, and select the Result tab."""
        super().show_result(result)
        self.select_tab(self.ui.resultTab)

    def _clear_stale_offsets(self, path: str) -> None:
        """Clear an offsets file that was used for another exam, as it would silently override this exam's offsets."""
        form = self.form
        exam = str(Path(path).absolute())
        if form["offsets"] == form[schema.LAST_OFFSETS] and form[schema.LAST_OFFSETS_EXAM] != exam:
            form["offsets"] = ""
        form[schema.LAST_OFFSETS] = form["offsets"]
        form[schema.LAST_OFFSETS_EXAM] = exam

    def open_sample(self) -> None:
        """Simulate rats, load the one with a stroke, and list the healthy ones for training."""
        directory = _get_sample_directory()

        def select_sample(rats: list[Path]) -> None:
            self._training.set_inputs(rats[:-1], directory / "simulated-rats.safetensors")
            self.open(str(rats[-1]))

        self.on_job_success(self.logic.start_simulate(directory, **_SAMPLE_SETTINGS), select_sample)

    def update_controls(self) -> None:
        """Update the scan table, the buttons and the sections."""
        ui = self.ui
        exam = self.logic.exam
        is_idle = not self.logic.is_busy
        if exam and exam.node.GetID() + exam.path != self.form[schema.ACTIVE_EXAM_KEY]:
            self._activate_exam(exam)
        if (displayed_roles := exam and (exam.node, self.form[schema.SCAN_ROLES])) != self._displayed_roles:
            self._displayed_roles = displayed_roles
            self._list_scans(exam)
        set_label_text(ui.notesLabel, "\n".join(exam.metadata["notes"]) if exam else "")
        ui.openRow.setEnabled(is_idle)
        ui.browseRow.setEnabled(is_idle)
        ui.runButton.setEnabled(is_idle and exam is not None and exam.path == self.form[schema.INPUT_PATH])
        self._detection.update_controls()
        self._training.update_controls()
        self._study.update_controls()
        self.quantification.update_controls()
        self._result.update_controls()

    def _activate_exam(self, exam: ExamPreview) -> None:
        form = self.form
        with slicer.util.NodeModify(self.logic.getParameterNode()):
            if form[schema.ACTIVE_EXAM_PATH] not in ("", exam.path):
                for name in _EXAM_SPECIFIC_PARAMETERS:
                    form[name] = ""
                for name in (*form.segment_names, schema.LABELS_SEGMENTATION, schema.EXAM_RESULT):
                    form.set_node(name, None)
            if not Path(exam.path).is_relative_to(_get_sample_directory()):
                # A model of simulated rats must not be applied to a real exam.
                if Path(form[schema.MODEL_PATH]).is_relative_to(_get_sample_directory()):
                    form[schema.MODEL_PATH] = ""
                    form[schema.DETECTION_MODE] = ""
                self._training.discard_sample_paths(_get_sample_directory())
            form[schema.ACTIVE_EXAM_KEY] = exam.node.GetID() + exam.path
            form[schema.ACTIVE_EXAM_PATH] = exam.path
            form[schema.INPUT_PATH] = exam.path

    @property
    def _roles(self) -> dict[str, str]:
        return dict(json.loads(self.form[schema.SCAN_ROLES] or "{}"))

    def _list_scans(self, exam: ExamPreview | None) -> None:
        table = self.ui.scanTable
        scans = exam.scans if exam else []
        roles = (exam.roles | self._roles) if exam else {}
        table.setRowCount(len(scans))
        for row, scan in enumerate(scans):
            role_selector = qt.QComboBox()
            role_selector.addItems(list(ROLES))
            role_selector.setCurrentText(roles[scan["name"]])
            role_selector.setToolTip("The role of this scan. Change it if it was detected incorrectly.")
            role_selector.connect("currentTextChanged(QString)", self.form.create_edit_slot(self._store_roles))
            table.setCellWidget(row, 1, role_selector)
            size = "x".join(map(str, scan.get("shape", ())))
            details = ", ".join(filter(None, (text.describe_scan(scan), size, scan["title"])))
            for column, cell in ((0, scan["name"]), (2, details)):
                item = qt.QTableWidgetItem(cell)
                item.setToolTip(f"<p>{html.escape(cell)}</p>")
                table.setItem(row, column, item)
        for column in (0, 1):
            table.resizeColumnToContents(column)
        table.resizeRowsToContents()

    def _store_roles(self) -> None:
        exam = self.logic.exam
        table = self.ui.scanTable
        assert exam
        roles = json.dumps({name: table.cellWidget(row, 1).currentText for row, name in enumerate(exam.roles)})
        self._displayed_roles = exam.node, roles  # refilling would delete the combo box that sent this signal
        self.form[schema.SCAN_ROLES] = roles

    def _process_with_lesion(self, result: CestResult) -> None:
        exam = self.logic.exam
        if not (exam and self.form.get_node(schema.EXAM_RESULT) is result.node):
            remedy = "Save the lesion segment, and process the exam again with it as Settings > Lesion"
            raise InputError("the result's files were moved, deleted or replaced", remedy, result.node.GetName())
        self._run(lesion=result.lesion)

    def _get_exam_settings(self) -> dict[str, Any]:
        exam = self.logic.exam
        form = self.form
        assert exam
        self._clear_stale_offsets(exam.path)
        return (
            exam.build_role_settings(self._roles)
            | form.get_setting_texts(CestSettings)
            | form.get_segments(mask=schema.MASK_SEGMENT)
            | ({"labels": labels} if (labels := form.get_node(schema.LABELS_SEGMENTATION)) else {})
        )

    def _run(self, **overrides: Any) -> None:
        exam = self.logic.exam
        form = self.form
        assert exam
        settings = self._get_exam_settings() | self._detection.get_settings() | overrides

        def show_exam_result(result: CestResult) -> None:
            form.set_node(schema.EXAM_RESULT, result.node)
            self.show_result(result)

        self.on_job_success(self.logic.start_process(exam.path, form[schema.OUTPUT_PATH], **settings), show_exam_result)
