"""The regions that a user supplies for an exam: a lesion mask and named labels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spinscout.cest.companions import CompanionImage, resample_mask, sample_labels
from spinscout.core import exam_result, results
from spinscout.core.exam_result import ExamResult
from spinscout.core.image import BoolArray, Image, is_same_grid
from spinscout.errors import InputError
from spinscout.io.exam.companions import NO_SCAN, add_companion
from spinscout.io.exam.reader import load_companion
from spinscout.io.exam.selection import ScanSelection
from spinscout.io.scan import Role, Scan
from spinscout.io.tables.label_names import Segment, read_label_names, read_segments
from spinscout.io.text import format_truncated_list
from spinscout.settings import CestSettings
from spinscout.workflows.provenance import REGION_SETTINGS

_LESION_SETTING = "lesion"


@dataclass(frozen=True)
class RegionInputs:
    """The supplied regions, on their own grids.

    Attributes:
        lesion: The mask that replaces the detected lesion.
        labels: The label image; a Slicer segmentation may have several layers as frames.
        segments: The segments of `labels`, if it is a Slicer segmentation.
        label_names: The names from a lookup table, by label value.
        files: The files that were read.
        file_names: The name of the file that each of REGION_SETTINGS gives, or None.
    """

    lesion: CompanionImage | None
    labels: CompanionImage | None
    segments: tuple[Segment, ...]
    label_names: Mapping[int, str]
    files: tuple[Path, ...]
    file_names: Mapping[str, str | None]

    def list_protected_files(self, output_directory: Path) -> list[Path]:
        """Return `files` without the result's own lesion image, which staging keeps under another name if edited."""
        own_lesion = results.get_image_path(output_directory, results.LESION).resolve()
        return [file for file in self.files if file.resolve() != own_lesion]


def read_region_inputs(selection: ScanSelection, settings: CestSettings) -> RegionInputs:
    """Read the files of REGION_SETTINGS, and reject a lesion mask or labels that lie outside the exam."""
    selection = add_companion(replace(selection, companions={}), Role.LABELS, settings.labels)
    selection = add_companion(selection, Role.OTHER, settings.lesion or NO_SCAN, _LESION_SETTING)
    grid = Image(np.ones(selection.grid.shape[:3], bool), selection.grid.affine)
    files = [file for scan in selection.companions.values() for file in scan.files]
    lesion = None
    if lesion_scan := selection.companions.get(_LESION_SETTING):
        lesion = load_lesion(lesion_scan, selection.grid)
        resample_mask(lesion, grid, allow_empty=True)
    labels = None
    segments: list[Segment] = []
    if label_scan := selection.companions.get(Role.LABELS):
        labels = load_companion(label_scan, selection.grid)
        segments = _read_scan_segments(label_scan)
        if not segments:
            sample_labels(labels, grid)
    label_names = {}
    if settings.label_names:
        if labels is None:
            raise InputError("there are no labels to name", "Give the label image with --labels", settings.label_names)
        label_names = read_label_names(Path(settings.label_names))
        files.append(Path(settings.label_names))
    file_names = {name: (value := getattr(settings, name)) and Path(value).name for name in REGION_SETTINGS}
    return RegionInputs(lesion, labels, tuple(segments), label_names, tuple(files), file_names)


def _read_scan_segments(scan: Scan) -> list[Segment]:
    segments = read_segments(Path(scan.path))
    # Slicer saves empty segments without voxel data.
    return [segment for segment in segments if segment.layer < scan.frame_count]


def load_lesion(scan: Scan, grid: Scan) -> CompanionImage:
    """Load a lesion mask in the coordinates of `grid`. Of several segments, the one named `lesion` is taken."""
    image = load_companion(scan, grid)
    segments = _read_scan_segments(scan)
    if len(segments) > 1:
        matches = [segment for segment in segments if segment.name.strip().lower() == exam_result.LESION]
        if len(matches) != 1:
            cause = f"it has several segments ({format_truncated_list([segment.name for segment in segments])})"
            raise InputError(cause, "Name exactly one of them Lesion", scan.path)
        return replace(image, data=image.frames[..., matches[0].layer] == matches[0].value)
    if scan.frame_count > 1:
        raise InputError(f"it is a series of {scan.frame_count} frames, not a mask", "Give a binary image", scan.path)
    if (np.nan_to_num(image.data) % 1).any():
        raise InputError("it has fractional values, so it is not a mask", "Threshold it first", scan.path)
    return image


def apply_registration(image: CompanionImage, result: ExamResult) -> CompanionImage:
    """Move a mask or label image with the anatomical scan that it was drawn on, which is recognised by its grid."""
    for name, registration in result.summary["registration"].items():
        if header_affine := registration.get("header_affine"):
            scan = result.images[name]
            if is_same_grid(image.grid_shape, image.affine, scan.grid_shape, np.array(header_affine)):
                return replace(image, affine=scan.affine)
    return image


def select_labels(inputs: RegionInputs, result: ExamResult) -> dict[str, BoolArray]:
    """Return (voxel,) flags for the mask's voxels in each label that overlaps the mask, by region name."""
    if inputs.labels is None:
        return {}
    labels = apply_registration(inputs.labels, result)
    mask = result.images[results.MASK]
    if inputs.segments:
        layers = labels.resample_to_grid(mask, "nearest").frames[mask.data]
        named = [(segment.name, layers[:, segment.layer] == segment.value) for segment in inputs.segments]
        named = [(name, selection) for name, selection in named if selection.any()]
        if not named:
            raise InputError("no segment overlaps the mask", "Draw the segments on this exam", labels.source)
    else:
        values = sample_labels(labels, mask)
        label_values = np.unique(values[values != 0]).astype(int)
        named = [(inputs.label_names.get(value) or f"label {value}", values == value) for value in label_values]
    names = _disambiguate_names([name for name, _ in named])
    return {name: selection for name, (_, selection) in zip(names, named, strict=True)}


def _disambiguate_names(names: list[str]) -> list[str]:
    """Prefix the names of built-in regions with `label`, and number repeated names."""
    reserved = {name.lower() for name in exam_result.RESERVED_REGIONS}
    counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        base_name = f"label {name}".strip() if name.lower() in reserved or not name else name
        counts[base_name] += 1
        unique_names.append(base_name if counts[base_name] == 1 else f"{base_name} ({counts[base_name]})")
    return unique_names
