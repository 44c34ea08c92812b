"""The definitions of Slicer's CLI modules and their input and output parameters. Standard library only."""

from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from functools import partial
from typing import Any, Literal

from spinscout import asl_results
from spinscout.core import quantification, results, text
from spinscout.jobs.process import JobName
from spinscout.settings import (
    AslSettings,
    AslTrainSettings,
    CestSettings,
    DenoiseSettings,
    DynamicSettings,
    PhSettings,
    QuantifySettings,
    Settings,
    StudySettings,
    TrainSettings,
)

JOB_INPUTS = "<inputs>"
JOB_OUTPUT = "<output>"


@dataclass(frozen=True)
class DataParameter:
    """A parameter that is not a setting: the job's input or output path, or a node, which Slicer passes as a file.

    Attributes:
        name: The name of the option.
        label: The label in Slicer's form.
        description: The help text.
        tag: The XML element. A directory is a `string`, because Slicer's directory button cannot be left empty.
        target: JOB_INPUTS, JOB_OUTPUT, the setting that an input node provides, or the result that an output receives.
        channel: Whether the job reads or writes it.
        attributes: The attributes of the XML element.
    """

    name: str
    label: str
    description: str
    tag: Literal["string", "file", "image", "table"]
    target: str
    channel: Literal["input", "output"] = field(kw_only=True)
    attributes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class CliModule:
    """One CLI module.

    Attributes:
        name: The name of its launcher script and XML file.
        title: The name that Slicer displays.
        description: The help text.
        job: The job that it runs.
        settings_class: The job's settings, each of which becomes a parameter.
        data_parameters: Its data parameters, with the input path first.
        format_summary: Converts the job's summary into the lines to print.
        has_single_input: Whether the job takes exactly one input.
        requires_output_path: Whether output nodes alone are insufficient.
    """

    name: str
    title: str
    description: str
    job: JobName
    settings_class: type[Settings]
    data_parameters: tuple[DataParameter, ...]
    format_summary: Callable[[dict[str, Any]], list[str]]
    has_single_input: bool = False
    requires_output_path: bool = False

    @property
    def setting_fields(self) -> list[Field[Any]]:
        """The settings that are parameters of their own. One that shares a data parameter's name is given as a node."""
        data_names = {parameter.name for parameter in self.data_parameters}
        return [setting for setting in fields(self.settings_class) if setting.name not in data_names]


_define_input = partial(DataParameter, channel="input")
_define_output = partial(DataParameter, channel="output")

_SEQUENCE = {"type": "dynamic-contrast-enhanced", "fileExtensions": ".seq.nrrd"}
_LABEL_MAP = {"type": "label"}
_CSV = {"fileExtensions": ".csv"}
_TSV = {"fileExtensions": ".tsv"}
_SHEET = {"fileExtensions": ".csv,.tsv,.xlsx"}
_NIFTI = {"fileExtensions": ".nii.gz"}
_WEIGHTS = {"fileExtensions": ".safetensors"}

_SCANS = _define_input(
    "scans", "Scans", "BIDS data sets, directories or NIfTI files, separated by |.", "string", JOB_INPUTS
)
_SERIES = _define_input("series", "Series", "A series in the scene, instead of a path.", "image", JOB_INPUTS, _SEQUENCE)
_MASK = _define_input("mask_volume", "Mask", "A label map, instead of a mask file.", "image", "mask", _LABEL_MAP)
_EXAM = _define_input("exam", "Exam", "An exam's path, or its CEST scans separated by |.", "string", JOB_INPUTS)
_RESULT_DIRECTORY = _define_output(
    "output", "Result directory", "For all maps, tables and the report.", "string", JOB_OUTPUT
)
_REGIONS = _define_output("regions", "Region table", "Each map in each region.", "table", results.REGIONS, _CSV)
_LABELS = _define_input("labels_volume", "Labels", "A label map, instead of a file.", "image", "labels", _LABEL_MAP)
_QUANTIFICATION_PARAMETERS = (_EXAM, _SERIES, _MASK, _LABELS, _RESULT_DIRECTORY, _REGIONS)

PROCESS = CliModule(
    name="CESTProcess",
    title="CEST Process",
    description="Compute an exam's corrected Z-spectra, maps, lesion overlay and report.",
    job="cest",
    settings_class=CestSettings,
    data_parameters=(
        _EXAM,
        _SERIES,
        _MASK,
        _define_input("healthy_volume", "Healthy region", "A label map to train on.", "image", "healthy", _LABEL_MAP),
        _define_input("lesion_volume", "Known lesion", "Replaces the detected one.", "image", "lesion", _LABEL_MAP),
        _define_input("t2w_volume", "T2W", "The overlay's background, instead of the exam's.", "image", "t2w"),
        _RESULT_DIRECTORY,
        _define_output("anomaly", "Anomaly map", "In multiples of the threshold.", "image", results.ANOMALY),
        _define_output("lesion", "Lesion", "The voxels above the threshold.", "image", results.LESION, _LABEL_MAP),
        _define_output("zspectrum", "Z-spectra", "Corrected and denoised.", "image", results.ZSPECTRUM, _SEQUENCE),
        _REGIONS,
    ),
    format_summary=text.format_exam_summary,
)
TRAIN = CliModule(
    name="CESTTrain",
    title="CEST Train",
    description="Train and calibrate a detector on healthy exams.",
    job="train",
    settings_class=TrainSettings,
    data_parameters=(
        _define_input("exams", "Healthy exams", "One path per animal, separated by |.", "string", JOB_INPUTS),
        _define_output("output", "Model", "The file to write.", "file", JOB_OUTPUT, _WEIGHTS),
    ),
    format_summary=text.format_training_summary,
)
DENOISE = CliModule(
    name="IRISDenoiseSeries",
    title="IRIS Denoise Series",
    description="Denoise a series, preserving its frames, units and geometry.",
    job="denoise",
    settings_class=DenoiseSettings,
    data_parameters=(
        _define_input("path", "Path", "A Bruker, NIfTI, NRRD, DICOM or .mat series.", "string", JOB_INPUTS),
        _SERIES,
        _MASK,
        _define_output("denoised", "Denoised", "The denoised series.", "image", results.DENOISED, _SEQUENCE),
        _define_output("output", "File", "A .nii.gz or .seq.nrrd file, instead of a node.", "file", results.DENOISED),
    ),
    format_summary=lambda metrics: [text.describe_denoising(metrics)],
    has_single_input=True,
)
STUDY = CliModule(
    name="CESTStudy",
    title="CEST Study",
    description="Train, process and score every exam in a sheet. A rerun resumes.",
    job="study",
    settings_class=StudySettings,
    data_parameters=(
        _define_input("sheet", "Sheet", "One row per exam, with subject and path.", "file", JOB_INPUTS, _SHEET),
        _define_output("output", "Study directory", "For the exams, the tables and the report.", "string", JOB_OUTPUT),
        _define_output("table", "Results", "One row per row of the sheet.", "table", results.RESULTS, _CSV),
    ),
    format_summary=text.format_study_summary,
    has_single_input=True,
    requires_output_path=True,
)
ASL = CliModule(
    name="ASLCheck",
    title="ASL Check",
    description="Flag ASL scans with artefacts, and report the reasons. A rerun keeps verdicts and finished scans.",
    job="asl",
    settings_class=AslSettings,
    data_parameters=(
        _SCANS,
        _define_input("cbf_volume", "CBF map", "In ml/100 g/min, instead of paths.", "image", JOB_INPUTS, _NIFTI),
        _define_output("output", "Result directory", "For the maps, the table and the report.", "string", JOB_OUTPUT),
        _define_output("table", "Table", "One row per scan.", "table", asl_results.TABLE_FILE, _TSV),
    ),
    format_summary=text.format_asl_summary,
    requires_output_path=True,
)
ASL_TRAIN = CliModule(
    name="ASLTrain",
    title="ASL Train",
    description="Build a reference from a cohort's normal ASL scans, against which later scans are scored.",
    job="asl-train",
    settings_class=AslTrainSettings,
    data_parameters=(_SCANS, _define_output("output", "Reference", "The file to write.", "file", JOB_OUTPUT, _WEIGHTS)),
    format_summary=text.describe_asl_reference,
)
QUANTIFY = CliModule(
    name="CESTQuantify",
    title="CEST Quantify",
    description="Map exchange rates and concentrations by a Bloch-McConnell fit.",
    job="quantify",
    settings_class=QuantifySettings,
    data_parameters=(
        *_QUANTIFICATION_PARAMETERS,
        _define_output("rate", "Rate", "Of the first solute, in 1/s.", "image", f"{quantification.FIRST_SOLUTE}_rate"),
        _define_output(
            "mm", "Concentration", "Of the first solute, in mM.", "image", f"{quantification.FIRST_SOLUTE}_mm"
        ),
    ),
    format_summary=quantification.format_quantification_summary,
)
DYNAMIC = CliModule(
    name="CESTDynamic",
    title="CEST Dynamic",
    description="Map the change after an injection, and tabulate each region's time course.",
    job="dynamic",
    settings_class=DynamicSettings,
    data_parameters=(
        *_QUANTIFICATION_PARAMETERS,
        _define_output("auc", "AUC", "The area under each voxel's time course.", "image", "auc"),
        _define_output("courses", "Time courses", "Of each region.", "table", quantification.TIME_COURSES, _CSV),
    ),
    format_summary=quantification.format_quantification_summary,
)
PH = CliModule(
    name="CESTPh",
    title="CEST pH",
    description="Map pH from an agent with two peaks, or calibrate their ratio on a phantom.",
    job="ph",
    settings_class=PhSettings,
    data_parameters=(*_QUANTIFICATION_PARAMETERS, _define_output("ph", "pH", "The pH map.", "image", "ph")),
    format_summary=quantification.format_quantification_summary,
)
MODULES = (PROCESS, TRAIN, STUDY, QUANTIFY, DYNAMIC, PH, DENOISE, ASL, ASL_TRAIN)
