"""The directory of one scan: its maps, its pictures, and a summary from which its measurement is reused."""

from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from spinscout import asl_results
from spinscout.asl.description import Parameter
from spinscout.asl.measurement import Measurement, ScanMaps
from spinscout.asl.metrics.validity import Defect
from spinscout.core import results
from spinscout.core.diagnostics import Diagnostic
from spinscout.errors import InputError
from spinscout.io.images.nifti import open_nifti, write_nifti
from spinscout.io.results.staging import is_result_intact, remove_result, stage_result
from spinscout.io.tables.writing import write_table
from spinscout.report.asl_pictures import render_scan_pictures
from spinscout.workflows.asl_steps.inputs import ScanInput

_JOB = "asl-scan"
_MOTION_COLUMNS = ("volume", "right_mm", "anterior_mm", "superior_mm", "pitch_mm", "roll_mm", "yaw_mm")


def write_scan_result(directory: Path, scan: ScanInput, measurement: Measurement, maps: ScanMaps, origin: str) -> None:
    """Replace the result in `directory`."""
    summary = {"job": _JOB, "key": scan.cache_key, "origin": origin, "findings": _serialise_measurement(measurement)}
    images = {
        asl_results.DIFFERENCE: maps.difference,
        asl_results.CBF if maps.is_cbf else asl_results.RELATIVE: maps.perfusion,
        asl_results.ATT: maps.att,
        asl_results.PERFUSION_MNI: maps.perfusion_mni,
        asl_results.TEXTURE: measurement.texture,
    }
    with stage_result(directory, summary, lambda: scan.files.paths) as staging_directory:
        for name, image in images.items():
            if image is not None:
                write_nifti(results.get_image_path(staging_directory, name), image)
        for name, content in render_scan_pictures(maps, is_rodent=measurement.is_rodent).items():
            (staging_directory / name).write_bytes(content)
        if maps.motion_parameters is not None:
            rows = (
                dict(zip(_MOTION_COLUMNS, [index, *np.round(parameters, 3)], strict=True))
                for index, parameters in enumerate(maps.motion_parameters)
            )
            write_table(staging_directory / asl_results.MOTION_TABLE, _MOTION_COLUMNS, rows)


def read_scan_result(directory: Path, cache_key: str) -> tuple[Measurement, str] | None:
    """Return the stored measurement and origin; None unless the result is intact and has this `cache_key`."""
    try:
        summary = results.read_summary(directory)
        if summary.get("key") != cache_key or not is_result_intact(directory, summary):
            return None
    except InputError:
        return None
    stored = summary["findings"]
    texture_path = results.get_image_path(directory, asl_results.TEXTURE)
    measurement = Measurement(
        protocol=stored["protocol"],
        metrics=stored["metrics"],
        alignment_failure=stored["misalignment"],
        is_rodent=stored["is_rodent"],
        defects=tuple(Defect(*values) for values in stored["defects"]),
        parameters=tuple(Parameter(*values) for values in stored["acquisition"]),
        exclusions={int(index): cause for index, cause in stored["excluded_volumes"].items()},
        diagnostics=tuple(Diagnostic("cached-note", "info", note) for note in stored["notes"]),
        texture=open_nifti(texture_path).load() if texture_path.exists() else None,
    )
    return measurement, summary["origin"]


def remove_scan_result(directory: Path) -> None:
    """Remove the result in `directory`, if there is one."""
    with suppress(InputError, OSError):
        remove_result(directory, _JOB)


def _serialise_measurement(measurement: Measurement) -> dict[str, Any]:
    return {
        "protocol": measurement.protocol,
        "metrics": measurement.metrics,
        "misalignment": measurement.alignment_failure,
        "is_rodent": measurement.is_rodent,
        "defects": [astuple(defect) for defect in measurement.defects],
        "acquisition": measurement.parameters,
        "excluded_volumes": measurement.exclusions,
        "notes": [diagnostic.message for diagnostic in measurement.diagnostics],
    }
