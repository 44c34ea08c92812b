"""The choice of the lesion detection method in the CEST Anomaly panel."""

from typing import Any

from spinscout.errors import InputError
from spinscout.slicer.scene import schema
from spinscout.slicer.widgets.panel import Panel

_MODE_LABELS = {
    schema.MODEL_DETECTION: "With a model of control animals",
    schema.REGION_DETECTION: "From a healthy region that I draw",
    schema.NO_DETECTION: "No: compute the maps only",
}


class DetectionSection:
    """The detection mode, and the model or healthy segment that it requires."""

    def __init__(self, panel: Panel) -> None:
        self._ui = panel.ui
        self._form = panel.form
        panel.form.bind(schema.MODEL_PATH, panel.ui.modelPath)
        panel.form.bind_segment(schema.HEALTHY_SEGMENT, panel.ui.healthySelector)
        panel.ui.detectionBox.addItems(list(_MODE_LABELS.values()))
        panel.ui.detectionBox.connect("currentIndexChanged(int)", panel.form.create_edit_slot(self._store_mode))

    @property
    def _mode(self) -> str:
        """The selected mode. A scene that stores none has the mode that its model or healthy region implies."""
        form = self._form
        if form[schema.DETECTION_MODE] in _MODE_LABELS:
            return form[schema.DETECTION_MODE]
        if form[schema.MODEL_PATH]:
            return schema.MODEL_DETECTION
        if form.get_node(schema.HEALTHY_SEGMENT) or form["healthy"]:
            return schema.REGION_DETECTION
        return schema.NO_DETECTION

    def _store_mode(self) -> None:
        self._form[schema.DETECTION_MODE] = list(_MODE_LABELS)[self._ui.detectionBox.currentIndex]

    def update_controls(self) -> None:
        """Display the mode, and only the row that it uses."""
        ui = self._ui
        ui.detectionBox.setCurrentIndex(list(_MODE_LABELS).index(self._mode))
        for widget in (ui.modelPath, ui.modelPathCaption):
            widget.setVisible(self._mode == schema.MODEL_DETECTION)
        for widget in (ui.healthySelector, ui.healthySelectorCaption):
            widget.setVisible(self._mode == schema.REGION_DETECTION)

    def get_settings(self) -> dict[str, Any]:
        """Return the settings `model` and `healthy`. The one that the mode does not use is empty.

        Raises:
            InputError: The mode requires a model or a healthy region, and none is selected.
        """
        form = self._form
        settings: dict[str, Any] = {"model": "", "healthy": ""}
        if self._mode == schema.MODEL_DETECTION:
            if not form[schema.MODEL_PATH]:
                raise InputError("no model is selected", "Select a model file, or create one in the Train tab")
            settings["model"] = form[schema.MODEL_PATH]
        elif self._mode == schema.REGION_DETECTION:
            settings |= {"healthy": form["healthy"]} | form.get_segments(healthy=schema.HEALTHY_SEGMENT)
            if not settings["healthy"]:
                raise InputError("no healthy region is selected", "Draw one in the Segment Editor, and select it")
        return settings
