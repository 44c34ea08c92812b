"""The ASL QC scripted module. Slicer finds its classes by name."""

import sys
from pathlib import Path
from typing import Any

# Needed in a checkout. In a built extension the package is in the same directory as this file.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

from spinscout.slicer import module, self_tests
from spinscout.slicer.asl.logic import ASLQCLogic
from spinscout.slicer.asl.panel import AslPanel


class ASLQC(module.Module):
    """The module's title and help text."""

    def __init__(self, parent: Any) -> None:
        super().__init__(
            parent,
            "ASL QC",
            "Flags bad arterial spin labelling scans, and says why. Add scans, set a result directory and press Run; "
            "then click a row to see the scan, and accept or reject it. With no data, press Simulated sample.",
        )


class ASLQCWidget(module.Widget):
    """The module's GUI."""

    logic_class = ASLQCLogic
    panel_class = AslPanel


class ASLQCTest(self_tests.SelfTest):
    """The module's self-test."""

    def test_simulated_scan(self) -> None:
        """Check a simulated scan and save a verdict."""
        self_tests.check_asl_qc(self.directory)
