"""CEST maps, lesion detection and ASL quality control for MRI research.

    files or arrays -> Exam -> Spectra -> maps, lesions

The names below are imported on first use, so that Slicer and `spinscout --help` do not load torch. The jobs that
write result directories are in `spinscout.workflows`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spinscout.cest.contrasts.maps import fit_maps as fit_maps
    from spinscout.cest.dynamics.ph import calibrate_ph as calibrate_ph
    from spinscout.cest.dynamics.ph import measure_ph as measure_ph
    from spinscout.cest.dynamics.time_course import measure_time_course as measure_time_course
    from spinscout.cest.exam import Exam as Exam
    from spinscout.cest.pipeline import Spectra as Spectra
    from spinscout.cest.pipeline import correct_spectra as correct_spectra
    from spinscout.cest.quantification.exchange import quantify_exchange as quantify_exchange
    from spinscout.denoising.methods import denoise_series as denoise_series
    from spinscout.io.exam.ph_calibration import read_ph_calibration as read_ph_calibration
    from spinscout.io.exam.pulse_sequence import read_pulse_sequence as read_pulse_sequence
    from spinscout.io.exam.reader import read_exam as read_exam
    from spinscout.lesions.detection import detect_lesions as detect_lesions
    from spinscout.lesions.model import read_model as read_model
    from spinscout.lesions.training import train_model as train_model
    from spinscout.workflows.asl import check_asl_scans as check_asl_scans

__version__ = "0.3.0"

_MODULE_BY_NAME = {
    "Exam": "cest.exam",
    "Spectra": "cest.pipeline",
    "calibrate_ph": "cest.dynamics.ph",
    "check_asl_scans": "workflows.asl",
    "correct_spectra": "cest.pipeline",
    "denoise_series": "denoising.methods",
    "detect_lesions": "lesions.detection",
    "fit_maps": "cest.contrasts.maps",
    "measure_ph": "cest.dynamics.ph",
    "measure_time_course": "cest.dynamics.time_course",
    "quantify_exchange": "cest.quantification.exchange",
    "read_exam": "io.exam.reader",
    "read_model": "lesions.model",
    "read_ph_calibration": "io.exam.ph_calibration",
    "read_pulse_sequence": "io.exam.pulse_sequence",
    "train_model": "lesions.training",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'spinscout' has no attribute {name!r}")
    return getattr(import_module(f"spinscout.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
