"""The files of a ParaVision 6 study, as bytes by relative path."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spinscout.cest.series import Series
from spinscout.core.image import LPS_TO_RAS, Image
from spinscout.simulate.cest import scanner

Parameters = Mapping[str, Any]


def _format_value(value: Any) -> str:
    """Format a value. Text in <> is a string, other text an enumeration, and a tuple a structure."""
    if isinstance(value, tuple):
        return f"({', '.join(map(_format_value, value))})"
    return value if isinstance(value, str) else f"{value:.15g}"


def format_parameter_file(values: Parameters) -> bytes:
    """Encode `values` as a JCAMP-DX parameter file."""
    lines = [
        "##TITLE=Parameter List, ParaVision 6.0.1",
        "##JCAMPDX=4.24",
        "##DATATYPE=Parameter Values",
        "##ORIGIN=SpinScout simulation",
        "##OWNER=spinscout",
    ]
    for name, value in values.items():
        if isinstance(value, list | np.ndarray):
            size = value.shape if isinstance(value, np.ndarray) else (len(value),)
            words = " ".join(map(_format_value, value.ravel() if isinstance(value, np.ndarray) else value))
            # A wrapped line keeps its last space: readers join the lines without adding one.
            body = " \n".join(textwrap.wrap(words, 76, break_long_words=False, break_on_hyphens=False))
            lines.append(f"##${name}=( {', '.join(map(str, size))} )\n{body}")
        elif isinstance(value, str) and value.startswith("<") and name not in ("Method", "VisuAcqDate"):
            lines.append(f"##${name}=( 65 )\n{value}")
        else:
            lines.append(f"##${name}={_format_value(value)}")
    return "\n".join([*lines, "##END=", ""]).encode("latin-1")


def build_scan_files(
    image: Image,
    method: Parameters,
    acqp: Parameters,
    visu: Parameters,
    groups: Sequence[tuple[str, int]] | None = None,
) -> dict[str, bytes]:
    """Build a multi-slice scan with a slope per frame. `groups` are its frame groups, fastest first, with FG_SLICE."""
    width, height, slice_count, frame_count = image.frames.shape
    groups = groups or [("FG_SLICE", slice_count), ("FG_CYCLE", frame_count)]
    group_sizes = [size for kind, size in groups if kind != "FG_SLICE"]
    planes = image.frames.reshape(width, height, slice_count, *group_sizes, order="F")
    planes = np.moveaxis(planes, 2, 2 + [kind for kind, _ in groups].index("FG_SLICE"))
    planes = planes.reshape(width, height, -1, order="F")
    slopes = np.maximum(np.abs(planes).max(axis=(0, 1)), 1e-30).astype(float) / 32766
    descriptions = [(size, f"<{kind}>", "<>", 0, 2 * (kind == "FG_SLICE")) for kind, size in groups if size > 1]
    lps = LPS_TO_RAS @ image.affine
    spacing = image.spacing_mm
    read, phase = (lps[:3, :2] / spacing[:2]).T
    core = {
        "VisuVersion": 3,
        "VisuCreator": "<ParaVision>",
        "VisuCreatorVersion": "<6.0.1>",
        "VisuCoreFrameCount": planes.shape[2],
        "VisuCoreDim": 2,
        "VisuCoreSize": [width, height],
        "VisuCoreDimDesc": ["spatial", "spatial"],
        "VisuCoreExtent": spacing[:2] * (width, height),
        "VisuCoreFrameThickness": [spacing[2]],
        "VisuCoreUnits": np.array(["<mm>", "<mm>"]),
        "VisuCoreOrientation": np.tile(np.r_[read, phase, np.cross(read, phase)], (slice_count, 1)),
        "VisuCorePosition": lps[:3, 3] + np.outer(np.arange(slice_count), lps[:3, 2]),
        "VisuCoreDataOffs": np.zeros(len(slopes)),
        "VisuCoreDataSlope": slopes,
        "VisuCoreFrameType": ["MAGNITUDE_IMAGE"],
        "VisuCoreWordType": "_16BIT_SGN_INT",
        "VisuCoreByteOrder": "littleEndian",
        "VisuSubjectType": "Quadruped",
        "VisuSubjectPosition": "Head_Prone",
    }
    if descriptions:
        core |= {
            "VisuFGOrderDescDim": len(descriptions),
            "VisuFGOrderDesc": descriptions,
            "VisuGroupDepVals": [("<VisuCoreOrientation>", 0), ("<VisuCorePosition>", 0)],
        }
    return {
        "method": format_parameter_file(method),
        "acqp": format_parameter_file({"NSLICES": slice_count, "NR": frame_count, **acqp}),
        "pdata/1/visu_pars": format_parameter_file(core | dict(visu)),
        "pdata/1/2dseq": np.round(planes / slopes).astype("<i2").tobytes(order="F"),
    }


def _build_saturation_method(series: Series) -> Parameters:
    saturation = series.saturation
    return {
        "Method": "<User:cestRARE>",
        "PVM_MagTransOnOff": "On" if saturation.b1_ut[0] else "Off",
        "PVM_MagTransPulse1": (1000 * (saturation.time_s or 0), 0.5, 90, "No", 3, 1280, 1, 1, 0, 50, 0, "<bp32.exc>"),
        "PVM_MagTransPower": saturation.b1_ut[0],
        "PVM_MagTransPulsNumb": 1,
        "PVM_MagTransFL": [0],
        "MT_Offsets_NoM0": saturation.offsets_ppm * scanner.CARRIER_MHZ,
    }


def build_study_files(name: str, exam: scanner.SimulatedExam, study_uid: str) -> dict[str, bytes]:
    """Build the files of a study in which scan 1 is T2W, 2 DWI, 3 WASSR, 4 S0, and 5 to 7 CEST."""
    diffusion = {"Method": "<Bruker:DtiEpi>", "PVM_DwEffBval": scanner.B_VALUES}
    scans: list[tuple[str, Image, Parameters, float, float]] = [
        ("T2_TurboRARE", exam.t2w, {"Method": "<Bruker:RARE>"}, scanner.T2W_REPETITION_S, scanner.T2W_ECHO_S),
        ("DWI", exam.dwi, diffusion, scanner.REPETITION_S, scanner.DWI_ECHO_S),
        *(
            (series.name, series.image, _build_saturation_method(series), scanner.REPETITION_S, scanner.ECHO_S)
            for series in (exam.wassr, exam.m0, *exam.cest)
        ),
    ]
    files = {"subject": format_parameter_file({"SUBJECT_id": f"<{name}>", "SUBJECT_study_name": "<simulated>"})}
    for number, (title, image, method, repetition_s, echo_s) in enumerate(scans, 1):
        acqp = {"ACQ_scan_name": f"<simulated {title} (E{number})>", "BF1": scanner.CARRIER_MHZ, "RG": 64}
        visu = {
            "VisuSubjectId": f"<{name}>",
            "VisuStudyUid": f"<{study_uid}>",
            "VisuAcqDate": f"<2027-01-01T10:{5 * number:02}:00,000+0000>",
            "VisuAcqRepetitionTime": [1000 * repetition_s],
            "VisuAcqEchoTime": [1000 * echo_s],
        }
        frames = ("FG_DIFFUSION" if method is diffusion else "FG_CYCLE", image.frames.shape[3])
        contents = build_scan_files(image, method, acqp, visu, [("FG_SLICE", image.grid_shape[2]), frames])
        files |= {f"{number}/{path}": content for path, content in contents.items()}
    return files
