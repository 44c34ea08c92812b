"""From an exam's files to its corrected spectra: the part of the `cest` job that does not depend on a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from spinscout.cest.companions import CompanionImage, resample_mask
from spinscout.cest.contrasts.lorentzian import Pool, get_standard_pools
from spinscout.cest.contrasts.maps import STANDARD_POOL_COUNTS, check_asymmetry_offsets
from spinscout.cest.pipeline import Spectra, correct_spectra
from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress
from spinscout.errors import InputError
from spinscout.io.exam.companions import NO_SCAN, add_companion, select_companions
from spinscout.io.exam.pools import read_pools
from spinscout.io.exam.reader import get_companion_choices, load_companion, load_exam
from spinscout.io.exam.selection import ScanSelection
from spinscout.io.scan import Role
from spinscout.settings import CestSettings
from spinscout.workflows.exam_steps.region_inputs import RegionInputs, read_region_inputs

_HEALTHY_SETTING = "healthy"


@dataclass(frozen=True)
class PreprocessedExam:
    """Everything that an exam's result needs from its files. It has no open file, so it can be pickled.

    Attributes:
        path: The exam's directory or file.
        files: The files that were read.
        scan_names: The name of each scan by its setting; a list for `cest`.
        spectra: The corrected spectra.
        pools: The Lorentzian pools to fit.
        healthy: The region that the user marked as healthy.
        region_inputs: The supplied lesion and labels.
    """

    path: Path
    files: tuple[Path, ...]
    scan_names: Mapping[str, str | list[str]]
    spectra: Spectra
    pools: tuple[Pool, ...]
    healthy: CompanionImage | None
    region_inputs: RegionInputs


def resolve_pools(choice: str, field_t: float | None) -> tuple[Pool, ...]:
    """Return the pools that a value of `--pools` names."""
    if choice in map(str, STANDARD_POOL_COUNTS):
        return get_standard_pools(int(choice), field_t)
    if choice.lower() == "none":
        return ()
    if not Path(choice).is_file():
        remedy = "Give 4, 5, 6, none or a JSON file"
        raise InputError("it is not a number of pools or a file", remedy, f"--pools {choice}")
    return read_pools(Path(choice))


def parse_asymmetry_offsets(text: str | None) -> tuple[float, ...]:
    """Return the offsets in ppm that a value of `--asymmetry` lists."""
    items = (text or "").lower().replace("ppm", " ").replace(",", " ").replace(";", " ").split()
    try:
        offsets_ppm = [float(item) for item in items]
    except ValueError:
        raise InputError(f"'{text}' is not a list of numbers", "Give offsets such as 2,3.5", "--asymmetry") from None
    return check_asymmetry_offsets(offsets_ppm, "--asymmetry")


def preprocess_exam(
    selection: ScanSelection, settings: CestSettings, progress: ProgressCallback = ignore_progress
) -> PreprocessedExam:
    """Read an exam and correct its spectra. Every input is read before the slow steps."""
    progress(ProgressEvent(0, "Reading"))
    saturation = selection.grid.saturation
    pools = resolve_pools(settings.pools, saturation.field_t if saturation else None)
    region_inputs = read_region_inputs(selection, settings)
    choices = get_companion_choices(settings) | {Role.LABELS: NO_SCAN}
    selection = select_companions(selection, choices)
    selection = add_companion(selection, Role.OTHER, settings.healthy or NO_SCAN, _HEALTHY_SETTING)
    exam = load_exam(selection, choices)
    healthy = None
    if healthy_scan := selection.companions.get(_HEALTHY_SETTING):
        healthy = load_companion(healthy_scan, selection.grid)
        resample_mask(healthy, exam.grid)  # rejects an empty or misplaced region
    spectra = correct_spectra(
        exam,
        denoise=settings.denoise,
        motion=settings.motion,
        register=settings.register,
        device=settings.device,
        seed=settings.seed,
        progress=progress,
    )
    scan_names: dict[str, str | list[str]] = {"cest": [scan.name for scan in selection.cest]}
    scan_names |= {setting: scan.name for setting, scan in selection.companions.items()}
    if region_inputs.labels:
        scan_names[Role.LABELS.value] = Path(region_inputs.labels.source).name
    return PreprocessedExam(selection.path, tuple(selection.files), scan_names, spectra, pools, healthy, region_inputs)
