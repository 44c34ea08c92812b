"""The Train tab of the CEST Anomaly panel."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from spinscout.core import text
from spinscout.settings import DETECTION, SCANS, TrainSettings
from spinscout.slicer.cest.logic import CESTAnomalyLogic
from spinscout.slicer.jobs import Job
from spinscout.slicer.scene import plots, schema, views
from spinscout.slicer.scene.node_group import NodeGroup
from spinscout.slicer.widgets.panel import Panel
from spinscout.slicer.widgets.path_list import PathList

# The other settings are shared with the panel, so that training and scoring use the same preprocessing.
_TRAINING_SETTINGS = [field.name for field in fields(TrainSettings) if field.metadata["section"] == DETECTION] + [
    "mask"
]
_SHARED_SETTINGS = [
    field.name for field in fields(TrainSettings) if field.metadata["section"] not in (DETECTION, SCANS)
]


class TrainingSection:
    """The controls for training a model on healthy exams."""

    def __init__(self, panel: Panel, logic: CESTAnomalyLogic) -> None:
        self._panel = panel
        self._logic = logic
        self._ui = panel.ui
        self._form = panel.form
        self._exams = PathList(panel.form, schema.TRAINING_EXAMS, panel.ui.trainingExamList)
        self._plotted_job: object = None
        self._plotted_loss_count = 0
        panel.form.bind(schema.NEW_MODEL_PATH, panel.ui.newModelPath)
        panel.add_settings(panel.ui.trainingLayout, TrainSettings, _TRAINING_SETTINGS, prefix=schema.TRAINING_PREFIX)
        panel.connect_button(
            panel.ui.addDirectoryButton, lambda: self._exams.add(panel.choose_directory("Healthy exam"))
        )
        panel.connect_button(panel.ui.addFileButton, lambda: self._exams.add(panel.choose_file("Healthy exam")))
        panel.connect_button(panel.ui.removeButton, self._exams.remove_selected)
        panel.connect_button(panel.ui.trainButton, self._train)

    def set_inputs(self, exams: Sequence[Path], model: Path) -> None:
        """Set the training `exams` and the `model` file to write."""
        self._exams.set(exams)
        self._form[schema.NEW_MODEL_PATH] = str(model)

    def discard_sample_paths(self, directory: Path) -> None:
        """Clear the exams and the model file that are under `directory`."""
        self._exams.set(exam for exam in self._exams.paths if not Path(exam).is_relative_to(directory))
        if Path(self._form[schema.NEW_MODEL_PATH]).is_relative_to(directory):
            self._form[schema.NEW_MODEL_PATH] = ""

    def update_controls(self) -> None:
        """Update the exam list, the Train button and the loss plot."""
        self._exams.update_controls()
        self._ui.trainButton.setEnabled(
            bool(self._exams.paths and self._form[schema.NEW_MODEL_PATH]) and not self._logic.is_busy
        )
        job = self._logic.job
        if job and job.is_running and len(job.process.losses) > 1:  # a plot view rejects a line of one point
            self._plot_losses(job)

    def _plot_losses(self, job: Job[Any]) -> None:
        is_new_job = job is not self._plotted_job
        if not is_new_job and len(job.process.losses) == self._plotted_loss_count:
            return
        self._plotted_job = job
        self._plotted_loss_count = len(job.process.losses)
        if not self._form.get_node(schema.LOSS_PLOT):
            self._form.set_node(schema.LOSS_PLOT, NodeGroup.create("Training", {}).node)
        chart = plots.plot_loss(NodeGroup(self._form.get_node(schema.LOSS_PLOT)), job.process.losses)
        if is_new_job:  # only once, so that the user can view other plots during training
            views.show_chart(chart)

    def _train(self) -> None:
        form = self._form
        settings = {name: form[name] for name in _SHARED_SETTINGS} | form.get_setting_texts(
            TrainSettings, prefix=schema.TRAINING_PREFIX
        )
        self._panel.on_job_success(
            self._logic.start_train(self._exams.paths, form[schema.NEW_MODEL_PATH], **settings), self._select_model
        )

    def _select_model(self, record: dict[str, Any]) -> None:
        self._form[schema.MODEL_PATH] = record["model"]
        self._form[schema.DETECTION_MODE] = schema.MODEL_DETECTION
        self._panel.select_tab(self._ui.examTab)
        self._panel.show_status("\n".join([text.describe_training(record), *record["notes"]]))
