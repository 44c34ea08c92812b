"""The IRIS Denoise scripted module. Slicer finds its classes by name."""

import sys
from pathlib import Path
from typing import Any

# Needed in a checkout. In a built extension the package is in the same directory as this file.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

from spinscout.slicer import module, self_tests
from spinscout.slicer.denoise.logic import IRISDenoiseLogic
from spinscout.slicer.denoise.panel import DenoisePanel


class IRISDenoise(module.Module):
    """The module's title and help text."""

    def __init__(self, parent: Any) -> None:
        super().__init__(
            parent,
            "IRIS Denoise",
            "Denoises a series in the scene or on disk, and keeps its frames, units and geometry. The residual should "
            "look like noise: anatomy in it is signal that was removed.",
        )


class IRISDenoiseWidget(module.Widget):
    """The module's GUI."""

    logic_class = IRISDenoiseLogic
    panel_class = DenoisePanel


class IRISDenoiseTest(self_tests.SelfTest):
    """The module's self-test."""

    def test_simulated_series(self) -> None:
        """Denoise a simulated series."""
        self_tests.check_iris_denoise()
