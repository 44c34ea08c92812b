"""A trained lesion model and its file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from spinscout.anomaly.model import Detector
from spinscout.cest.alignment import MaskKind
from spinscout.core.diagnostics import Diagnostic
from spinscout.errors import InputError
from spinscout.io.results.staging import stage_files
from spinscout.io.results.weights import (
    CEST_MODEL,
    NEWER_FORMAT_ERROR,
    check_replaceable,
    open_weights,
    write_weights,
)
from spinscout.settings import Denoising

FORMAT_VERSION = 2  # format 1 has no stroke prior, which is optional in format 2


@dataclass(frozen=True)
class LesionModel:
    """A calibrated detector with the preprocessing of its training exams, which scoring repeats.

    Attributes:
        detector: The trained networks and their threshold.
        denoising: The denoising method of the training exams.
        mask_kind: The origin of their masks.
        training_record: A JSON object that documents the training; scoring does not use it.
        in_plane_spacing_mm: The voxel size of the first training exam, if known.
        path: The file that the model was read from.
        diagnostics: The findings of training. They are not stored.
    """

    detector: Detector
    denoising: Denoising
    mask_kind: MaskKind
    training_record: Mapping[str, Any]
    in_plane_spacing_mm: float | None = None
    path: Path | None = None
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def description(self) -> str:
        """How messages refer to the model."""
        return f"the model {self.path}" if self.path else "the model"

    def save(self, path: str | Path) -> None:
        """Write the model atomically as a safetensors file. An existing file is replaced only if it is a model."""
        check_replaceable(Path(path))
        with stage_files(Path(path), []) as staged_path:
            write_model(staged_path, self)


def write_model(path: Path, model: LesionModel) -> None:
    """Write a model file directly, for a caller that stages it."""
    arrays, description = model.detector.stored()
    description |= {
        "denoising": model.denoising,
        "mask_kind": model.mask_kind,
        "training": _remove_exam_names(model.training_record),
        "voxel_mm": model.in_plane_spacing_mm,
    }
    write_weights(path, CEST_MODEL, FORMAT_VERSION, arrays, description)


def _remove_exam_names(training_record: Mapping[str, Any]) -> dict[str, Any]:
    """Replace the exams' names by their count, because users share models."""
    record = dict(training_record)
    if "exams" in record:
        record["exam_count"] = len(record.pop("exams"))
    return record


def read_model(path: str | Path) -> LesionModel:
    """Read a model that `spinscout train` or `LesionModel.save` wrote, in any released format.

    Raises:
        InputError: If the file is not a model, is damaged, or is from a newer SpinScout.

    Examples:
        >>> import spinscout as ss
        >>> from spinscout.settings import SimulateSettings
        >>> from spinscout.workflows.simulate import simulate_cest
        >>> _ = simulate_cest("rats", SimulateSettings(healthy=1, stroke_2h=0, stroke_6h=0, stroke_24h=0))
        >>> exam = ss.read_exam("rats/healthy-01", t2w="none", dwi="none")
        >>> ss.train_model([exam], detector="mahalanobis", denoise="none").save("model.safetensors")
        >>> ss.read_model("model.safetensors").denoising
        'none'
    """
    with open_weights(Path(path), CEST_MODEL, FORMAT_VERSION) as (arrays, description):
        if description["denoising"] not in get_args(Denoising):
            raise InputError(*NEWER_FORMAT_ERROR)
        return LesionModel(
            detector=Detector.from_stored(arrays, description),
            denoising=description["denoising"],
            mask_kind=MaskKind(description["mask_kind"]),
            training_record=description["training"],
            in_plane_spacing_mm=description.get("voxel_mm"),
            path=Path(path),
        )
