"""The logic of the CEST Anomaly module. `spinscout.slicer.job_logic` describes the calling conventions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spinscout.errors import InputError
from spinscout.jobs.process import JobName
from spinscout.settings import (
    CestSettings,
    DynamicSettings,
    PhSettings,
    QuantifySettings,
    ReadSettings,
    Settings,
    SimulateSettings,
    StudySettings,
    TrainSettings,
    format_setting,
)
from spinscout.slicer.cest.exam_preview import ExamPreview
from spinscout.slicer.cest.quantification_result import QuantificationResult
from spinscout.slicer.cest.result import CestResult
from spinscout.slicer.cest.study_result import StudyResult
from spinscout.slicer.cest.temporary_results import keep_result
from spinscout.slicer.job_logic import JobLogic, ensure_list, get_source_dorsal, get_source_name, resolve_proxy
from spinscout.slicer.jobs import Job
from spinscout.slicer.scene import schema, views


def _resolve_exam(exam: Any, settings: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Return an exam's paths or sequence nodes, and `settings` with those that a loaded exam was read with."""
    if isinstance(exam, ExamPreview):
        settings = exam.metadata["settings"] | settings
        exam = exam.path
    inputs = list(map(resolve_proxy, ensure_list(exam)))
    if not inputs:
        raise InputError("no scan was specified", "Specify an exam or its CEST scans")
    return inputs, settings


class CESTAnomalyLogic(JobLogic[CestResult]):
    """CEST processing, training and studies, for the panel and the Python console."""

    result_class = CestResult

    @property
    def exam(self) -> ExamPreview | None:
        """The most recently loaded exam, or None."""
        node = self.getParameterNode().GetNodeReference(schema.LOADED_EXAM)
        return ExamPreview(node) if node else None

    def load(self, path: str | Path, **settings: Any) -> ExamPreview:
        """List an exam's scans, and load its CEST series and T2W image. Settings: `ReadSettings`."""
        return self.start_load(path, **settings).wait()

    def start_load(self, path: str | Path, **settings: Any) -> Job[ExamPreview]:
        """Start `load` and return its job."""

        def load_result(description: dict[str, Any], directory: Path) -> ExamPreview:
            exam = ExamPreview.read(directory, description | {"settings": setting_texts})
            self.getParameterNode().SetNodeReferenceID(schema.LOADED_EXAM, exam.node.GetID())
            return exam

        setting_texts = {name: format_setting(value) for name, value in settings.items()}
        return self._start_job("preview", [Path(path).absolute()], None, ReadSettings, settings, load_result)

    def process(self, exam: Any, output: str | Path | None = None, **settings: Any) -> CestResult:
        """Process one exam, and load the result into the scene.

        Args:
            exam: A loaded exam, a path, a sequence node, or a list of the CEST scans of one exam.
            output: The result directory. If None, the result exists only in the scene.
            **settings: Fields of `CestSettings`.
        """
        return self.start_process(exam, output, **settings).wait()

    def start_process(self, exam: Any, output: str | Path | None = None, **settings: Any) -> Job[CestResult]:
        """Start `process` and return its job."""
        inputs, settings = _resolve_exam(exam, settings)
        name = f"{get_source_name(inputs[0])} result"
        dorsal_ras = get_source_dorsal(inputs[0])

        def load_result(_: dict[str, Any], directory: Path) -> CestResult:
            if not output:
                directory = keep_result(directory, [result.directory for result in CestResult.find_all()])
            return CestResult.read(directory, name=name, dorsal_ras=dorsal_ras)

        return self._start_job("cest", inputs, output, CestSettings, settings, load_result)

    def update_lesion(self, result: CestResult) -> CestResult:
        """Recompute the tables and the report of `result` for its lesion segment, in its directory and in the scene."""
        return self.start_update_lesion(result).wait()

    def start_update_lesion(self, result: CestResult) -> Job[CestResult]:
        """Start `update_lesion` and return its job."""
        if not result.is_on_disk:
            remedy = "Process the exam again, with this segment as `lesion`"
            raise InputError("the result's files were moved, deleted or replaced", remedy, result.node.GetName())

        def load_result(*_: object) -> CestResult:
            result.reload_regions()
            return result

        settings = {"lesion": result.ensure_lesion()}
        return self._start_job("cest", [result.directory], result.directory, CestSettings, settings, load_result)

    def open_result(self, folder: str | Path) -> CestResult:
        """Load a result directory of `spinscout cest`."""
        return CestResult.read(Path(folder))

    def train(self, exams: Sequence[Any], output: str | Path, **settings: Any) -> dict[str, Any]:
        """Write a model of healthy `exams` to the file `output`, and return its record. Settings: `TrainSettings`."""
        return self.start_train(exams, output, **settings).wait()

    def start_train(self, exams: Sequence[Any], output: str | Path, **settings: Any) -> Job[dict[str, Any]]:
        """Start `train` and return its job."""
        if not exams or not output:
            raise InputError("`exams` or `output` is empty", "Specify the healthy exams and the model file to write")
        inputs = [exam.path if isinstance(exam, ExamPreview) else resolve_proxy(exam) for exam in exams]
        return self._start_job(
            "train", inputs, output, TrainSettings, settings, lambda record, path: record | {"model": str(path)}
        )

    def draft_sheet(self, folder: str | Path, sheet: str | Path, **settings: Any) -> dict[str, Any]:
        """List the exams under `folder` in a new `sheet`; return its rows and notes. Settings: `ReadSettings`."""
        return self.start_draft_sheet(folder, sheet, **settings).wait()

    def start_draft_sheet(self, folder: str | Path, sheet: str | Path, **settings: Any) -> Job[dict[str, Any]]:
        """Start `draft_sheet` and return its job."""
        if not folder or not sheet:
            raise InputError("`folder` or `sheet` is empty", "Specify a directory of exams and the sheet to write")
        return self._start_job("draft", [Path(folder)], sheet, ReadSettings, settings, lambda draft, _: draft)

    def study(self, sheet: str | Path, output: str | Path, **settings: Any) -> StudyResult:
        """Run or resume a study. An exam that cannot be processed gives a failed row, not an exception.

        Args:
            sheet: The CSV, TSV or xlsx file that lists the exams.
            output: The study directory.
            **settings: Fields of `StudySettings`.
        """
        return self.start_study(sheet, output, **settings).wait()

    def start_study(self, sheet: str | Path, output: str | Path, **settings: Any) -> Job[StudyResult]:
        """Start `study` and return its job."""
        if not sheet or not output:
            raise InputError("`sheet` or `output` is empty", "Specify the study sheet and the output directory")
        return self._start_job(
            "study", [Path(sheet)], output, StudySettings, settings, lambda _, path: self.open_study(path)
        )

    def open_study(self, folder: str | Path) -> StudyResult:
        """Load the table of a result directory of `spinscout study`."""
        study = StudyResult.read(Path(folder))
        self.getParameterNode().SetNodeReferenceID(schema.LISTED_STUDY, study.node.GetID())
        return study

    @property
    def study_result(self) -> StudyResult | None:
        """The most recently run or opened study, or None."""
        node = self.getParameterNode().GetNodeReference(schema.LISTED_STUDY)
        return StudyResult(node) if node else None

    def simulate(self, output: str | Path, **settings: Any) -> list[Path]:
        """Write simulated rats; return their directories, healthy rats first. Settings: `SimulateSettings`."""
        return self.start_simulate(output, **settings).wait()

    def start_simulate(self, output: str | Path, **settings: Any) -> Job[list[Path]]:
        """Start `simulate` and return its job."""

        def load_result(summary: dict[str, Any], directory: Path) -> list[Path]:
            return [directory / rat["path"] for rat in summary["rats"]]

        return self._start_job("simulate", [], output, SimulateSettings, settings, load_result)

    def quantify(self, exam: Any, output: str | Path | None = None, **settings: Any) -> QuantificationResult:
        """Map exchange rates and concentrations; the arguments are as for `process`. Settings: `QuantifySettings`."""
        return self.start_quantify(exam, output, **settings).wait()

    def start_quantify(self, exam: Any, output: str | Path | None = None, **settings: Any) -> Job[QuantificationResult]:
        """Start `quantify` and return its job."""
        return self._start_quantification("quantify", QuantifySettings, exam, output, settings)

    def measure_time_course(self, exam: Any, output: str | Path | None = None, **settings: Any) -> QuantificationResult:
        """Map the change after an injection; the arguments are as for `process`. Settings: `DynamicSettings`."""
        return self.start_measure_time_course(exam, output, **settings).wait()

    def start_measure_time_course(
        self, exam: Any, output: str | Path | None = None, **settings: Any
    ) -> Job[QuantificationResult]:
        """Start `measure_time_course` and return its job."""
        return self._start_quantification("dynamic", DynamicSettings, exam, output, settings)

    def measure_ph(self, exam: Any, output: str | Path | None = None, **settings: Any) -> QuantificationResult:
        """Map ratiometric pH; the arguments are as for `process`. Settings: `PhSettings`."""
        return self.start_measure_ph(exam, output, **settings).wait()

    def start_measure_ph(
        self, exam: Any, output: str | Path | None = None, **settings: Any
    ) -> Job[QuantificationResult]:
        """Start `measure_ph` and return its job."""
        return self._start_quantification("ph", PhSettings, exam, output, settings)

    def open_quantification(self, directory: str | Path) -> QuantificationResult:
        """Load a result directory of `spinscout quantify`, `dynamic` or `ph`."""
        return QuantificationResult.read(Path(directory))

    @property
    def quantification(self) -> QuantificationResult | None:
        """The most recently displayed quantification result, or None."""
        node = self.getParameterNode().GetNodeReference(schema.DISPLAYED_QUANTIFICATION)
        return QuantificationResult(node) if node else None

    def show_quantification(self, result: QuantificationResult, map_name: str | None = None) -> None:
        """Display a map of `result` beside its error, and plot the voxel at the cursor position."""
        result.show(map_name)
        self.getParameterNode().SetNodeReferenceID(schema.DISPLAYED_QUANTIFICATION, result.node.GetID())

    def _start_quantification(
        self,
        job: JobName,
        settings_class: type[Settings],
        exam: Any,
        output: str | Path | None,
        settings: dict[str, Any],
    ) -> Job[QuantificationResult]:
        inputs, settings = _resolve_exam(exam, settings)
        name = f"{get_source_name(inputs[0])} {job}"
        dorsal_ras = get_source_dorsal(inputs[0])

        def load_result(_: dict[str, Any], directory: Path) -> QuantificationResult:
            return QuantificationResult.read(directory, name=name, dorsal_ras=dorsal_ras)

        return self._start_job(job, inputs, output, settings_class, settings, load_result)

    def _plot_voxel(self, point_ras: list[float]) -> None:
        super()._plot_voxel(point_ras)
        if (result := self.quantification) and views.is_chart_shown(result.get(schema.CHART)):
            result.plot_voxel(point_ras)
