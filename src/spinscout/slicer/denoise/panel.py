"""The IRIS Denoise panel."""

from dataclasses import fields
from pathlib import Path

from spinscout.core import text
from spinscout.errors import InputError
from spinscout.settings import DenoiseSettings
from spinscout.slicer.denoise.logic import IRISDenoiseLogic
from spinscout.slicer.denoise.result import DenoiseResult
from spinscout.slicer.scene import schema
from spinscout.slicer.widgets.panel import Panel


class DenoisePanel(Panel):
    """The panel of the IRIS Denoise module."""

    def __init__(self, logic: IRISDenoiseLogic) -> None:
        super().__init__(logic)
        self.logic = logic
        ui = self.ui
        form = self.form
        ui.seriesSelector.addAttribute("vtkMRMLSequenceNode", "DataNodeClassName", "vtkMRMLScalarVolumeNode")
        form.bind_node(schema.INPUT_SERIES, ui.seriesSelector)
        form.bind(schema.INPUT_PATH, ui.seriesPath)
        form.bind_segment(schema.MASK_SEGMENT, ui.maskSelector)
        form.bind(schema.OUTPUT_PATH, ui.outputPath)
        self.add_settings(ui.inputLayout, DenoiseSettings, ["method"])
        other_settings = [setting.name for setting in fields(DenoiseSettings) if setting.name != "method"]
        self.add_setting_groups(ui.settingsContainer, DenoiseSettings, other_settings)
        self.connect_button(ui.fileButton, lambda: self._set_path(self.choose_file("Series")))
        self.connect_button(
            ui.directoryButton, lambda: self._set_path(self.choose_directory("Bruker scan or DICOM series"))
        )
        self.connect_button(ui.runButton, self._run)
        self.refresh()

    def update_controls(self) -> None:
        """Update the input row, the Denoise button and the summary."""
        ui = self.ui
        series = self.form.get_node(schema.INPUT_SERIES)
        result = self.logic.result
        ui.pathRow.setEnabled(not series)
        ui.runButton.setEnabled(bool(series or self.form[schema.INPUT_PATH]) and not self.logic.is_busy)
        ui.summaryLabel.setText(text.describe_denoising(result.metadata) if result else "")

    def _set_path(self, path: str) -> None:
        if path:
            self.form[schema.INPUT_PATH] = path

    def _run(self) -> None:
        form = self.form
        settings = form.get_setting_texts(DenoiseSettings) | form.get_segments(mask=schema.MASK_SEGMENT)
        series = form.get_node(schema.INPUT_SERIES)
        output = form[schema.OUTPUT_PATH]
        source = series.GetID() if series else form[schema.INPUT_PATH]
        if (
            output == form[schema.LAST_OUTPUT_PATH]
            and source != form[schema.LAST_OUTPUT_SOURCE]
            and Path(output).is_file()
        ):
            raise InputError("the file contains the result of another series", "Specify another output file", output)

        def show_result(result: DenoiseResult) -> None:
            form[schema.LAST_OUTPUT_PATH] = output
            form[schema.LAST_OUTPUT_SOURCE] = source
            self.show_result(result)

        self.on_job_success(
            self.logic.start_denoise(series or form[schema.INPUT_PATH], output, **settings), show_result
        )
