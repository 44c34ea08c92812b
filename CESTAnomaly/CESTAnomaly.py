"""The CEST Anomaly scripted module. Slicer finds its classes by name."""

import sys
from pathlib import Path
from typing import Any

# Needed in a checkout. In a built extension the package is in the same directory as this file.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

from spinscout.slicer import module, self_tests
from spinscout.slicer.cest.logic import CESTAnomalyLogic
from spinscout.slicer.cest.panel import CestPanel


class CESTAnomaly(module.Module):
    """The module's title, help text and sample data."""

    def __init__(self, parent: Any) -> None:
        super().__init__(
            parent,
            "CEST Anomaly",
            "From a CEST exam to corrected spectra, contrast maps and a lesion overlay. Load an exam, choose a model "
            "or a healthy segment, and press Run. To try it without data, press Simulated sample.",
        )

    def handle_startup(self) -> None:
        """Register the layouts and the sample data."""
        super().handle_startup()
        module.register_sample()


class CESTAnomalyWidget(module.Widget):
    """The module's GUI."""

    logic_class = CESTAnomalyLogic
    panel_class = CestPanel


class CESTAnomalyFileDialog(module.ExamDropHandler):
    """The handler for dropped exams."""


class CESTAnomalyFileReader(module.ExamReader):
    """The reader for the Add Data dialog."""


class CESTAnomalyTest(self_tests.SelfTest):
    """The module's self-test."""

    def test_simulated_rat(self) -> None:
        """Train on simulated rats and detect a stroke."""
        self_tests.check_cest_anomaly(self.directory)
