"""The measurement of single ASL scans, each cached in its own directory while its inputs are unchanged."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spinscout import asl_results
from spinscout.asl.measurement import Measurement, measure_series
from spinscout.asl.registration.template import GRID_SIZE
from spinscout.asl.scoring.reference import Reference, fit_reference
from spinscout.asl.series.acquisition import InterpretationError
from spinscout.asl.vaegan.ensemble import TrainingOptions
from spinscout.core import results
from spinscout.core.image import FloatArray
from spinscout.core.progress import ProgressCallback, ProgressEvent
from spinscout.errors import attach_error_source
from spinscout.io.asl.origin import describe_origin, get_name_pattern
from spinscout.io.asl.series import read_series
from spinscout.io.images.nifti import open_nifti
from spinscout.settings import BatchSettings
from spinscout.workflows.asl_steps.inputs import ScanInput
from spinscout.workflows.asl_steps.scan_result import read_scan_result, write_scan_result
from spinscout.workflows.executors.local import create_executor

_MIN_SCANS_FOR_WORKERS = 6  # starting a worker takes as long as measuring several scans


@dataclass(frozen=True, kw_only=True)
class MeasuredScan:
    """A scan whose maps are on disk.

    Attributes:
        source: Its input.
        directory: The directory that contains its maps.
        measurement: Its metrics.
        origin: The result of `describe_origin`.
        is_cached: Whether the result of a previous run was reused.
    """

    source: ScanInput
    directory: Path
    measurement: Measurement
    origin: str
    is_cached: bool

    def load_volume(self) -> FloatArray:
        """Read the normalised MNI map, which is NaN throughout for a rodent."""
        if self.measurement.is_rodent:
            return np.full((GRID_SIZE,) * 3, np.nan, np.float32)
        return open_nifti(results.get_image_path(self.directory, asl_results.PERFUSION_MNI)).load().data


@dataclass(frozen=True)
class FailedScan:
    """A scan that was not measured, the error message, and `FAILED` or `UNINTERPRETED`."""

    source: ScanInput
    error: str
    status: str = asl_results.FAILED


ScanOutcome = MeasuredScan | FailedScan
Cohort = Mapping[str, MeasuredScan]  # the scans of one protocol, by digest


def measure_scans(
    scans: Sequence[ScanInput], directories: Sequence[Path], settings: BatchSettings, progress: ProgressCallback
) -> list[ScanOutcome]:
    """Measure each scan into its directory on the executor that `settings` selects, and return the outcomes."""
    if len(scans) < _MIN_SCANS_FOR_WORKERS and settings.jobs is None and not settings.scheduler:
        settings = replace(settings, jobs=1)
    outcomes: dict[int, ScanOutcome] = {}
    with create_executor(settings, progress) as executor:
        for index, outcome in executor.run(_measure_scan, list(zip(scans, directories, strict=True))):
            outcomes[index] = outcome.value or FailedScan(scans[index], outcome.error)
            message = f"{len(outcomes)} of {len(scans)}: {scans[index].location.name}"
            progress(ProgressEvent(len(outcomes) / len(scans), message))
    return [outcomes[index] for index in range(len(scans))]


def select_comparable_scans(scans: Sequence[MeasuredScan]) -> list[MeasuredScan]:
    """Select the scans whose sidecar names the protocol and, of the others, each protocol's commonest origin."""
    keys = [
        (scan.measurement.protocol, scan.origin, scan.origin and get_name_pattern(scan.source.name)) for scan in scans
    ]
    commonest = {key[0]: key for key, _ in reversed(Counter(keys).most_common())}
    return [scan for scan, key in zip(scans, keys, strict=True) if key == commonest[key[0]]]


def group_by_protocol(scans: Iterable[MeasuredScan]) -> dict[str, Cohort]:
    """Return each protocol's cohort, sorted by protocol. Identical files count once."""
    cohorts: dict[str, dict[str, MeasuredScan]] = {}
    for scan in scans:
        cohorts.setdefault(scan.measurement.protocol, {}).setdefault(scan.source.digest, scan)
    return dict(sorted(cohorts.items()))


def get_measurements(cohort: Cohort) -> dict[str, Measurement]:
    """Return the cohort's measurements by digest."""
    return {digest: scan.measurement for digest, scan in cohort.items()}


def fit_cohort_reference(
    cohort: Cohort, normal_digests: list[str], training: TrainingOptions | None, progress: ProgressCallback
) -> Reference:
    """Fit a reference to the cohort's normal scans, reading their maps on demand. Rodents get no network."""
    measurements = {digest: cohort[digest].measurement for digest in normal_digests}
    if any(measurement.is_rodent for measurement in measurements.values()):
        training = None
    return fit_reference(
        measurements, lambda digest: cohort[digest].load_volume(), training=training, progress=progress
    )


def _measure_scan(task: tuple[ScanInput, Path]) -> ScanOutcome:
    scan, directory = task
    if scan.read_error:
        return FailedScan(scan, scan.read_error)
    if cached := read_scan_result(directory, scan.cache_key):
        return MeasuredScan(source=scan, directory=directory, measurement=cached[0], origin=cached[1], is_cached=True)
    try:
        with attach_error_source(scan.files.image):
            series = read_series(scan.files)
            measurement, maps = measure_series(series)
    except InterpretationError as error:
        return FailedScan(scan, str(error), asl_results.UNINTERPRETED)
    origin = describe_origin(scan.files, series)
    write_scan_result(directory, scan, measurement, maps, origin)
    return MeasuredScan(source=scan, directory=directory, measurement=measurement, origin=origin, is_cached=False)
