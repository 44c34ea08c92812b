"""The logic of the IRIS Denoise module. `spinscout.slicer.job_logic` describes the calling conventions."""

from pathlib import Path
from typing import Any

from spinscout.core import results
from spinscout.settings import DenoiseSettings
from spinscout.slicer.denoise.result import DenoiseResult
from spinscout.slicer.job_logic import JobLogic, get_source_dorsal, get_source_name, resolve_proxy
from spinscout.slicer.jobs import Job
from spinscout.slicer.nodes import Node


class IRISDenoiseLogic(JobLogic[DenoiseResult]):
    """Denoising, for the panel and the Python console."""

    result_class = DenoiseResult

    def denoise(self, series: Node | str | Path, output: str | Path | None = None, **settings: Any) -> DenoiseResult:
        """Denoise a series, and load the result into the scene.

        Args:
            series: A sequence node, a multi-component volume node, or a path.
            output: A .nii.gz or .seq.nrrd file to write. If None, the result exists only in the scene.
            **settings: Fields of `DenoiseSettings`.
        """
        return self.start_denoise(series, output, **settings).wait()

    def start_denoise(
        self, series: Node | str | Path, output: str | Path | None = None, **settings: Any
    ) -> Job[DenoiseResult]:
        """Start `denoise` and return its job."""
        series = resolve_proxy(series)
        name = get_source_name(series)
        dorsal_ras = get_source_dorsal(series)
        exports = {results.DENOISED: str(output)} if output else {}

        def load_result(metrics: dict[str, Any], directory: Path) -> DenoiseResult:
            return DenoiseResult.read(directory, name, metrics | {"dorsal_ras": metrics["dorsal_ras"] or dorsal_ras})

        return self._start_job("denoise", [series], None, DenoiseSettings, settings, load_result, exports=exports)
