"""Each job's settings, with their defaults and help texts. Every interface generates its options from these classes."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from os import PathLike
from os.path import lexists
from typing import Any, Literal, get_args, get_origin

from spinscout.errors import InputError

Device = Literal["auto", "cpu", "cuda", "mps"]
DenoiseMethod = Literal["iris", "iris-paper", "mppca", "mlsvd", "svd"]
Denoising = Literal[DenoiseMethod, "none"]
Preset = Literal["default", "paper"]
DetectorName = Literal["mamba", "mahalanobis", "gmm", "autoencoder"]
MtLineshape = Literal["none", "super-lorentzian", "lorentzian"]

# The sections of --help and of Slicer's forms.
READING = "Reading"
SCANS = "Scans"
PROCESSING = "Processing"
DETECTION = "Detection"
ANALYSIS = "Analysis"
COMPUTING = "Computing"

_NUMBER_LIMIT = 2**32  # exclusive; the range of a random seed
_LIST_SEPARATOR = "|"  # in Slicer's forms and CLI modules, which store every setting as text
_FILE_LIST_SETTINGS = ("offsets",)  # text settings that name one file, or several joined by _LIST_SEPARATOR
_ACRONYMS = ("wassr", "wasabi", "m0", "t2w", "dwi", "t1", "t2", "mt")


def _define_setting(default: Any, section: str, help_text: str, metavar: str | None = None) -> Any:
    return field(default=default, metadata={"section": section, "help": help_text, "metavar": metavar})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The base class, which normalises and validates the fields.

    A text field also accepts a path or an integer, and a tuple field a list or a single value.

    Raises:
        InputError: A value is not one of its field's choices, or a number is out of range.
    """

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = _normalise_value(setting, getattr(self, setting.name))
            _check_value(setting, value)
            object.__setattr__(self, setting.name, value)


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    """The acquisition parameters that an input file may lack."""

    offsets: str | None = _define_setting(
        None,
        READING,
        "Offsets in frame order: text, CSV, xlsx, .mat, Pulseq or a sidecar. One file, or one per series.",
        "FILE",
    )
    offset_unit: Literal["stated", "ppm", "hz"] = _define_setting(
        "stated", READING, "Unit of an offset list that states none."
    )
    offset_parameter: str | None = _define_setting(
        None, READING, "Bruker parameter that contains the offsets.", "NAME:UNIT"
    )
    variable: tuple[str, ...] = _define_setting(
        (), READING, "A .mat variable's role: series, offsets, m0, mask, b0map, b1map or t1map.", "ROLE=NAME"
    )
    field_strength: float | None = _define_setting(None, READING, "Field strength, if the file states none.", "TESLA")
    voxel_size: str | None = _define_setting(None, READING, "Voxel size of a .mat file, such as 0.2x0.2x1.", "MM")


@dataclass(frozen=True, kw_only=True)
class ComputeSettings(Settings):
    """The device and the random seed."""

    device: Device = _define_setting("auto", COMPUTING, "Compute device; auto selects CUDA if it is usable.")
    seed: int = _define_setting(0, COMPUTING, "Random seed; results are reproducible on the same machine.")


@dataclass(frozen=True, kw_only=True)
class DenoiseSettings(ComputeSettings, ReadSettings):
    """The settings of `denoise`."""

    method: DenoiseMethod = _define_setting("iris", PROCESSING, "Denoising method.")
    mask: str | None = _define_setting(None, PROCESSING, "Voxels to denoise; the others are unchanged.", "FILE")
    report: bool = _define_setting(False, PROCESSING, "Also write NAME_report.html, with before, after and residual.")


@dataclass(frozen=True, kw_only=True)
class ScanSettings(ReadSettings):
    """The scans of an exam. A scan is selected by its number in the study, by its path, or as `none`."""

    scans: str | None = _define_setting(None, SCANS, "The CEST scans to use, such as 4,5,6.", "NUMBERS")
    wassr: str | None = _define_setting(None, SCANS, "WASSR scan.", "SCAN")
    wasabi: str | None = _define_setting(None, SCANS, "WASABI scan, for B0 and B1.", "SCAN")
    m0: str | None = _define_setting(None, SCANS, "Unsaturated scan (S0).", "SCAN")
    b0map: str | None = _define_setting(None, SCANS, "B0 map: the water offset in ppm.", "FILE")
    motion: bool = _define_setting(True, PROCESSING, "Correct rigid motion between frames.")


@dataclass(frozen=True, kw_only=True)
class ExamSettings(ScanSettings, ComputeSettings, ReadSettings):
    """The preprocessing of an exam."""


@dataclass(frozen=True, kw_only=True)
class CestSettings(ExamSettings):
    """The settings of `cest`."""

    mask: str | None = _define_setting(
        None, SCANS, "Mask on any grid, or `tissue`. Default: brain, else tissue.", "FILE"
    )
    t2w: str | None = _define_setting(None, SCANS, "T2-weighted scan, the overlay's background.", "SCAN")
    dwi: str | None = _define_setting(None, SCANS, "Diffusion scan.", "SCAN")
    t1: str | None = _define_setting(None, SCANS, "T1 series, or a T1 map in seconds, for AREX.", "SCAN")
    t2: str | None = _define_setting(None, SCANS, "Multi-echo series, for a T2 map.", "SCAN")
    b1map: str | None = _define_setting(None, SCANS, "Map of B1 as a fraction of the nominal power.", "FILE")
    labels: str | None = _define_setting(None, SCANS, "Label image or .seg.nrrd, for the region tables.", "FILE")
    label_names: str | None = _define_setting(None, PROCESSING, "Lookup table with the labels' names.", "FILE")
    denoise: Denoising = _define_setting("iris", PROCESSING, "Denoising method.")
    pools: str = _define_setting(
        "5", PROCESSING, "Lorentzian pools: 5, 6, 4 (plain fit), a JSON file, or none.", "POOLS"
    )
    asymmetry: str | None = _define_setting(None, PROCESSING, "Further offsets for MTRasym, such as 2,3.", "PPM")
    register: bool = _define_setting(True, PROCESSING, "Register T2W and DWI to the CEST, from the header geometry.")
    model: str | None = _define_setting(None, DETECTION, "Model from `spinscout train`.", "FILE")
    healthy: str | None = _define_setting(None, DETECTION, "Healthy region to train on, instead of a model.", "MASK")
    lesion: str | None = _define_setting(None, DETECTION, "Lesion mask on any grid; replaces the detected one.", "MASK")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(ExamSettings):
    """The settings of `train`."""

    mask: tuple[str, ...] = _define_setting((), SCANS, "One mask for all exams, or one per exam, in order.", "FILE")
    denoise: Denoising = _define_setting("iris", PROCESSING, "Denoising method.")
    detector: DetectorName = _define_setting("mamba", DETECTION, "Detector type.")
    preset: Preset = _define_setting("default", DETECTION, "`paper` is Mamba-AE as published.")
    epochs: int | None = _define_setting(None, DETECTION, "Training epochs. Default: set by the preset.")


@dataclass(frozen=True, kw_only=True)
class FrameSettings(ScanSettings):
    """The settings that `quantify`, `dynamic` and `ph` share."""

    mask: str | None = _define_setting(None, SCANS, "Mask on any grid. Default: all tissue.", "FILE")
    labels: str | None = _define_setting(None, SCANS, "Label image on any grid, for the region tables.", "FILE")


@dataclass(frozen=True, kw_only=True)
class QuantifySettings(FrameSettings):
    """The settings of `quantify`."""

    solute: tuple[str, ...] = _define_setting(
        (), ANALYSIS, "A solute, such as creatine:1.9:4. A fourth part fixes its T2 in ms.", "NAME:PPM:PROTONS"
    )
    mt: MtLineshape = _define_setting("none", ANALYSIS, "Line of the semisolid pool, which tissue needs.")
    sequence: tuple[str, ...] = _define_setting(
        (), ANALYSIS, "Pulseq file with the pulses' shape and timing; one per CEST scan.", "FILE"
    )
    repetition_time: float | None = _define_setting(
        None, ANALYSIS, "Time from one saturation to the next, instead of the header's.", "SECONDS"
    )
    flip_angle: float | None = _define_setting(
        None, ANALYSIS, "Flip angle of the readout, instead of the header's.", "DEGREES"
    )
    t1: str | None = _define_setting(None, SCANS, "T1 series, or a T1 map in seconds.", "SCAN")
    t2: str | None = _define_setting(None, SCANS, "Multi-echo series, or a T2 map in seconds.", "SCAN")
    b1map: str | None = _define_setting(None, SCANS, "Map of B1 as a fraction of the nominal power.", "FILE")
    device: Device = _define_setting("auto", COMPUTING, "Compute device; auto selects CUDA if it is usable.")


@dataclass(frozen=True, kw_only=True)
class DynamicSettings(FrameSettings):
    """The settings of `dynamic`."""

    baseline: int | None = _define_setting(None, ANALYSIS, "Number of time points before the injection.")
    peak: str | None = _define_setting(None, ANALYSIS, "The agent's offset. Default: the largest change.", "PPM")
    interval: float | None = _define_setting(None, ANALYSIS, "Time between time points.", "SECONDS")
    drift: bool = _define_setting(True, PROCESSING, "Correct the drift of the signal level.")


@dataclass(frozen=True, kw_only=True)
class PhSettings(FrameSettings):
    """The settings of `ph`."""

    calibration: str | None = _define_setting(None, ANALYSIS, "Calibration for this agent and protocol.", "FILE")
    baseline: int | None = _define_setting(None, ANALYSIS, "Number of spectra before the injection; for tissue.")
    peaks: str | None = _define_setting(None, ANALYSIS, "To calibrate: the two offsets, such as 4.2,5.5.", "PPM,PPM")
    label_ph: str | None = _define_setting(None, ANALYSIS, "To calibrate: the pH of each label, in order.", "PH,...")


@dataclass(frozen=True, kw_only=True)
class BatchSettings(ComputeSettings):
    """The choice of the executor for a batch."""

    jobs: int | None = _define_setting(None, COMPUTING, "Number of worker processes. Default: one per core.", "N")
    scheduler: str | None = _define_setting(None, COMPUTING, "Dask scheduler to run on, instead of --jobs.", "ADDRESS")


@dataclass(frozen=True, kw_only=True)
class StudySettings(BatchSettings, CestSettings):
    """The settings of `study`. Those of `cest` apply to every exam; without a model, the `train` rows train one."""

    track: str | None = _define_setting(
        None, DETECTION, "Time point whose lesion is measured at all others, or `none`. Default: the last.", "TIME"
    )
    detector: DetectorName = _define_setting("mamba", DETECTION, "Detector type.")
    preset: Preset = _define_setting("default", DETECTION, "`paper` is Mamba-AE as published.")
    epochs: int | None = _define_setting(None, DETECTION, "Training epochs. Default: set by the preset.")


@dataclass(frozen=True, kw_only=True)
class AslScanSettings(BatchSettings):
    """The settings that `asl` and `asl-train` share."""

    context: str | None = _define_setting(None, READING, "aslcontext table for the scans that have none.", "FILE")
    network: bool = _define_setting(True, DETECTION, "Add the VAE-GAN to the metrics, if there are enough scans.")
    epochs: int | None = _define_setting(None, DETECTION, "Training epochs of the VAE-GAN, instead of its default.")


@dataclass(frozen=True, kw_only=True)
class AslSettings(AslScanSettings):
    """The settings of `asl`."""

    model: str | None = _define_setting(
        None, DETECTION, "Reference from `spinscout asl-train`. Default: the cohort.", "FILE"
    )


@dataclass(frozen=True, kw_only=True)
class AslTrainSettings(AslScanSettings):
    """The settings of `asl-train`."""

    preset: Preset = _define_setting("default", DETECTION, "`paper` is the VAE-GAN as published.")
    labels: str | None = _define_setting(None, DETECTION, "Table with the columns scan and outlier.", "FILE")


@dataclass(frozen=True, kw_only=True)
class SimulateAslSettings(Settings):
    """The settings of `simulate asl`."""

    scans: int = _define_setting(100, PROCESSING, "Number of scans.")
    outliers: float = _define_setting(0.15, PROCESSING, "Fraction of the scans with an artefact.", "FRACTION")
    protocol: Literal["pcasl-2d", "pcasl-3d", "pasl", "multi-delay", "mixed"] = _define_setting(
        "pcasl-2d", PROCESSING, "Sequence type."
    )
    seed: int = _define_setting(0, COMPUTING, "Random seed, which determines the cohort.")


@dataclass(frozen=True, kw_only=True)
class SimulateSettings(Settings):
    """The settings of `simulate cest`. The default cohort is that of the Mamba-AE paper."""

    healthy: int = _define_setting(7, PROCESSING, "Number of healthy rats.")
    stroke_2h: int = _define_setting(7, PROCESSING, "Number of rats 2 h after a stroke.")
    stroke_6h: int = _define_setting(6, PROCESSING, "Number of rats 6 h after a stroke.")
    stroke_24h: int = _define_setting(4, PROCESSING, "Number of rats 24 h after a stroke.")
    noise: float = _define_setting(0.01, PROCESSING, "Noise SD as a fraction of the brain's S0.", "SD")
    seed: int = _define_setting(0, COMPUTING, "Random seed, which determines the cohort.")


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(Settings):
    """The settings of `evaluate`."""

    truth: tuple[str, ...] = _define_setting(
        (), DETECTION, "Lesion masks: one for all results, or one per result.", "MASK"
    )
    within: tuple[str, ...] = _define_setting(
        (), DETECTION, "Region to evaluate with the truth. Default: the result's mask.", "MASK"
    )


def get_option_name(setting_name: str) -> str:
    """Return the command-line option of a setting, such as `--field-strength`."""
    return "--" + setting_name.replace("_", "-")


def get_label(setting: Field[Any]) -> str:
    """Return the label of a setting in Slicer's forms."""
    if setting.name in _ACRONYMS:
        return setting.name.upper()
    return setting.name.replace("_", " ").replace("map", " map").capitalize().replace(" ph", " pH")


def get_help_text(setting: Field[Any]) -> str:
    """Return the help text of a setting in Slicer's forms."""
    help_text = str(setting.metadata["help"])
    return f"{help_text} Separate values by {_LIST_SEPARATOR}." if is_repeatable_setting(setting) else help_text


def get_choices(setting: Field[Any]) -> tuple[str, ...]:
    """Return the valid texts of a boolean or enumerated setting, and an empty tuple for any other."""
    if setting.type is bool:
        return format_setting(True), format_setting(False)
    return get_args(setting.type) if get_origin(setting.type) is Literal else ()


def is_list_setting(setting: Field[Any]) -> bool:
    """Return whether a setting takes several values."""
    return get_origin(setting.type) is tuple


def is_repeatable_setting(setting: Field[Any]) -> bool:
    """Return whether a setting's option can be given several times."""
    return is_list_setting(setting) or setting.name in _FILE_LIST_SETTINGS


def is_file_setting(setting: Field[Any]) -> bool:
    """Return whether a setting takes a single file."""
    return setting.metadata["metavar"] in ("FILE", "MASK") and not is_list_setting(setting)


def broadcast_setting(values: tuple[str, ...], input_count: int, setting_name: str) -> list[str | None]:
    """Return one value per input, from no value (None for each), one for all, or one per input."""
    if len(values) not in (0, 1, input_count):
        cause = f"it is given {len(values)} times for {input_count} inputs"
        raise InputError(cause, "Give one for all, or one per input in the same order", get_option_name(setting_name))
    return [values[index % len(values)] if values else None for index in range(input_count)]


def split_list(text: str) -> tuple[str, ...]:
    """Split the text of a list setting into its non-empty values."""
    return tuple(item.strip() for item in text.split(_LIST_SEPARATOR) if item.strip())


def split_file_list(text: str | None) -> tuple[str, ...]:
    """Return the paths in a text setting that names one file or several."""
    if not text:
        return ()
    return (text,) if _LIST_SEPARATOR not in text or lexists(text) else split_list(text)


def format_setting(value: object) -> str:
    """Return a value as the text that `parse_settings` reads."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple | list):
        return _LIST_SEPARATOR.join(map(format_setting, value))
    return str(value)


def parse_settings[T: Settings](settings_class: type[T], texts: Mapping[str, str]) -> T:
    """Create settings from their texts, by field name. An empty or missing text selects the default.

    Raises:
        InputError: A name is unknown, or a text is invalid.
    """
    settings = {setting.name: setting for setting in fields(settings_class)}
    for name in texts:
        if name not in settings:
            raise InputError("there is no such setting", f"Use one of {', '.join(settings)}", name)
    return settings_class(**{name: _parse_value(settings[name], text) for name, text in texts.items() if text})


def _accepts_type(setting: Field[Any], value_type: type) -> bool:
    return value_type in (setting.type, *get_args(setting.type))


def _normalise_value(setting: Field[Any], value: Any) -> Any:
    if is_list_setting(setting):
        items = [value] if isinstance(value, str | PathLike) else value
        return tuple(map(str, items))
    if setting.name in _FILE_LIST_SETTINGS and isinstance(value, list | tuple):
        return format_setting(value) or None
    if _accepts_type(setting, str) and isinstance(value, PathLike | int):
        return str(value)
    return value


def _check_value(setting: Field[Any], value: object) -> None:
    option = get_option_name(setting.name)
    if get_origin(setting.type) is Literal and value not in get_choices(setting):
        raise InputError(f"'{value}' is not a valid choice", f"Use one of {', '.join(get_choices(setting))}", option)
    if isinstance(value, int | float) and not 0 <= value < _NUMBER_LIMIT:
        raise InputError(f"{value} is out of range", f"Give a number from 0 to {_NUMBER_LIMIT - 1}", option)


def _parse_boolean(text: str) -> bool:
    if text not in (format_setting(True), format_setting(False)):
        raise ValueError(text)
    return text == format_setting(True)


def _parse_value(setting: Field[Any], text: str) -> object:
    if is_list_setting(setting):
        return split_list(text)
    parsers = (
        (bool, _parse_boolean, "true or false"),
        (int, int, "an integer"),
        (float, float, "a number such as 9.4"),
    )
    for value_type, parse, expected in parsers:
        if _accepts_type(setting, value_type):
            try:
                return parse(text)
            except ValueError:
                option = get_option_name(setting.name)
                raise InputError(f"'{text}' is not a valid value", f"Give {expected}", option) from None
    return text
