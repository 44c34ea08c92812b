"""The logic of the ASL QC module. `spinscout.slicer.job_logic` describes the calling conventions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spinscout.errors import InputError
from spinscout.settings import AslSettings, AslTrainSettings, SimulateAslSettings
from spinscout.slicer.asl.result import AslResult
from spinscout.slicer.job_logic import JobLogic, ensure_list, resolve_proxy
from spinscout.slicer.jobs import Job

Paths = str | Path | Sequence[str | Path]


class ASLQCLogic(JobLogic[AslResult]):
    """ASL quality control, for the panel and the Python console."""

    result_class = AslResult

    def check(self, scans: Any, output: str | Path, **settings: Any) -> AslResult:
        """Check ASL scans. A scan that cannot be processed gives a failed row, not an exception.

        Args:
            scans: A BIDS directory, a NIfTI file, a volume node, or a list of these.
            output: The directory for the maps, the table and the verdicts.
            **settings: Fields of `AslSettings`.
        """
        return self.start_check(scans, output, **settings).wait()

    def start_check(self, scans: Any, output: str | Path, **settings: Any) -> Job[AslResult]:
        """Start `check` and return its job."""
        if not output:
            raise InputError("no output directory was specified", "Specify `output` for the maps and verdicts")
        inputs = list(map(resolve_proxy, ensure_list(scans)))
        return self._start_job("asl", inputs, output, AslSettings, settings, lambda _, path: self.open_result(path))

    def open_result(self, folder: str | Path) -> AslResult:
        """Load the table of a result directory of `spinscout asl`."""
        return AslResult.read(Path(folder))

    def train(self, scans: Paths, output: str | Path, **settings: Any) -> dict[str, Any]:
        """Write a reference for `scans` to the file `output`, and return its record. Settings: `AslTrainSettings`."""
        return self.start_train(scans, output, **settings).wait()

    def start_train(self, scans: Paths, output: str | Path, **settings: Any) -> Job[dict[str, Any]]:
        """Start `train` and return its job."""
        if not output:
            raise InputError("no output file was specified", "Specify `output` for the reference")
        inputs = list(map(Path, ensure_list(scans)))
        return self._start_job(
            "asl-train", inputs, output, AslTrainSettings, settings, lambda record, path: record | {"model": str(path)}
        )

    def simulate(self, output: str | Path, **settings: Any) -> Path:
        """Write a simulated BIDS data set, and return its directory. Settings: `SimulateAslSettings`."""
        return self.start_simulate(output, **settings).wait()

    def start_simulate(self, output: str | Path, **settings: Any) -> Job[Path]:
        """Start `simulate` and return its job."""
        if not output:
            raise InputError("no output directory was specified", "Specify `output` for the simulated scans")
        return self._start_job("simulate asl", [], output, SimulateAslSettings, settings, lambda _, path: path)
