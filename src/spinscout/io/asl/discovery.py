"""Discovery of ASL scans among the input files, each with its sidecars, aslcontext and M0."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from spinscout import asl_results
from spinscout.core import results
from spinscout.core.diagnostics import Diagnostic
from spinscout.errors import InputError
from spinscout.io.asl.bids import DATASET_DESCRIPTION, BidsName, DirectoryIndex, get_stem
from spinscout.io.asl.metadata import CACHE_SIZE, find_siblings, find_sidecars, read_fields
from spinscout.io.asl.vendors import find_ge_m0, is_byproduct, is_ge_m0, is_secondary_directory
from spinscout.io.text import format_truncated_list

_NON_RAW_DIRECTORIES = ("derivatives", "sourcedata", "code")
_OTHER_DATATYPES = ("anat", "func", "dwi", "fmap", "pet")
_M0_PATTERN = re.compile(r"(?<![a-z0-9])(m0|m0scan|moscan|calib|calibration)(?![a-z0-9])")
_PERFUSION_PATTERN = re.compile(r"asl|cbf|perf|deltam|pwi|fair")
_ASL_WORD_PATTERN = re.compile(r"(?<![a-z])(p?c|p)?asl(?![a-z])")
_OTHER_MODALITY_PATTERN = re.compile(r"(?<![a-z])(t[12]w?|mprage|flair|bold|dwi|dti|locali[sz]er|scout)(?![a-z0-9])")
_AUXILIARY_PATTERN = re.compile(
    r"(?<![a-z])((brain)?mask|[dp](rob)?seg|att|aslref|arrival|bat|var(iance)?|acbv|abv)(?![a-z0-9])"
)
_CALIBRATED_MAP_PATTERN = re.compile(r"(cbf|perfusion).*calib")  # oxford_asl's perfusion_calib is not an M0


@dataclass(frozen=True, kw_only=True)
class AslFiles:
    """The files of one scan.

    Attributes:
        image: The series or map.
        sidecars: Its JSON sidecars, from the most general to the most specific.
        context: Its aslcontext table.
        m0: Its separate M0 image.
        m0_sidecars: The sidecars of `m0`.
        is_m0_ambiguous: Whether the directory has M0 images, none of which could be assigned to this scan.
        is_difference: Whether the vendor's layout identifies `image` as control - label.
    """

    image: Path
    sidecars: tuple[Path, ...] = ()
    context: Path | None = None
    m0: Path | None = None
    m0_sidecars: tuple[Path, ...] = ()
    is_m0_ambiguous: bool = False
    is_difference: bool = False

    @property
    def paths(self) -> list[Path]:
        """All files of the scan."""
        return [path for path in (self.image, *self.sidecars, self.context, self.m0, *self.m0_sidecars) if path]


def find_scans(
    inputs: Sequence[Path], *, default_context: Path | None = None
) -> tuple[list[AslFiles], list[Diagnostic]]:
    """Find each scan once, and report the images that were skipped.

    Args:
        inputs: NIfTI files, and directories to search recursively.
        default_context: The aslcontext for scans that have none.

    Raises:
        InputError: If an input does not exist, is not NIfTI, or is a directory without ASL scans.
    """
    index = DirectoryIndex()
    unique_images: dict[Path, Path] = {}
    skipped_images = []
    for input_path in inputs:
        # Links are not resolved, because DataLad's files would lose their names.
        images, skipped = _classify_images(index, Path(os.path.abspath(input_path)))  # noqa: PTH100
        skipped_images += skipped
        for image in images:
            unique_images.setdefault(image.parent.resolve() / image.name, image)
    scans = [_collect_files(index, image, default_context) for image in unique_images.values()]
    m0_images = {scan.m0 for scan in scans}  # a shell pattern such as *.nii.gz lists these as inputs too
    diagnostics = []
    if skipped_names := [image.name for image in skipped_images if image not in m0_images]:
        message = (
            f"Images skipped as not ASL, or as derived from a scan: "
            f"{len(skipped_names)} ({format_truncated_list(skipped_names)}). "
            "To check one, give its path as an input."
        )
        diagnostics.append(Diagnostic("images-skipped", "info", message))
    return [scan for scan in scans if scan.image not in m0_images], diagnostics


def contains_nifti_scans(directory: Path) -> bool:
    """Return whether `find_scans` finds a scan in `directory`."""
    index = DirectoryIndex()
    return any(_is_scan(index, image) for image in _walk_images(index, directory))


def _classify_images(index: DirectoryIndex, input_path: Path) -> tuple[list[Path], list[Path]]:
    """Return the ASL scans and the other images of one input."""
    if input_path.is_dir():
        is_scan = {image: _is_primary_scan(index, image) for image in _walk_images(index, input_path)}
        if not any(is_scan.values()):
            remedy = "Give a BIDS data set, a DICOM directory, NIfTI series, or CBF maps"
            raise InputError("the directory contains no ASL scan", remedy, input_path)
        return [image for image in is_scan if is_scan[image]], [image for image in is_scan if not is_scan[image]]
    if not os.path.lexists(input_path):
        raise InputError("there is no such file or directory", "Check the path", input_path)
    if not BidsName.from_path(input_path).is_nifti:
        raise InputError("not a NIfTI file", "Give .nii or .nii.gz files, or a DICOM directory", input_path)
    return [input_path], []


def _walk_images(index: DirectoryIndex, directory: Path) -> Iterator[Path]:
    for path, name in index.list_entries(directory).items():
        if path.is_dir():
            if not (is_excluded_directory(path) or is_secondary_directory(index, path)):
                yield from _walk_images(index, path)
        elif name.is_nifti:
            yield path


def is_excluded_directory(directory: Path) -> bool:
    """Return whether a search skips `directory`: other data types, derivatives, link cycles and ASL results."""
    parent = directory.parent
    is_link_cycle = directory.is_symlink() and parent.resolve().is_relative_to(directory.resolve())
    is_other_datatype = directory.name in _OTHER_DATATYPES and parent.name.startswith(("sub-", "ses-"))
    is_outside_subjects = not directory.name.startswith("sub-") and (parent / DATASET_DESCRIPTION).is_file()
    if is_link_cycle or is_other_datatype or is_outside_subjects or directory.name in _NON_RAW_DIRECTORIES:
        return True
    with suppress(InputError):
        return str(results.read_summary(directory).get("job")).startswith(asl_results.JOB)
    return False


def _collect_files(index: DirectoryIndex, image: Path, default_context: Path | None) -> AslFiles:
    stem = get_stem(image)
    contexts = index.find_inherited(image, "aslcontext", ".tsv") if BidsName.from_path(image).suffix == "asl" else []
    contexts += find_siblings(index, image, f"{stem}_aslcontext.tsv", f"{stem}context.tsv")
    images = [path for path, name in index.list_entries(image.parent).items() if name.is_nifti and path != image]
    m0_candidates = [path for path in images if _is_m0(path)]
    ge_m0 = find_ge_m0(index, image)
    m0 = ge_m0 or (_select_m0(index, image, m0_candidates, images) if m0_candidates else None)
    return AslFiles(
        image=image,
        sidecars=find_sidecars(index, image),
        context=contexts[-1] if contexts else default_context,
        m0=m0,
        m0_sidecars=find_sidecars(index, m0) if m0 else (),
        is_m0_ambiguous=bool(m0_candidates) and m0 is None,
        is_difference=ge_m0 is not None,
    )


def _select_m0(index: DirectoryIndex, image: Path, candidates: list[Path], siblings: list[Path]) -> Path | None:
    """Return the M0 from the first matching rule that selects one candidate, or one with the scan's phase encoding."""
    name = BidsName.from_path(image)

    def is_competing_scan(path: Path) -> bool:
        """A map that the scanner derived from this series does not compete for its M0."""
        is_derived_map = _is_derived(index, path) and not _is_derived(index, image)
        is_scan = _is_scan(index, path) if is_derived_map else _is_primary_scan(index, path)
        return is_scan and (not is_derived_map or _tokenise_name(path) in map(_tokenise_name, candidates))

    def apply_rules() -> Iterator[list[Path]]:
        yield [m0 for m0 in candidates if _tokenise_name(m0) == _tokenise_name(image)]
        yield [m0 for m0 in candidates if f"{get_stem(image)}.nii".lower() in read_fields(index, m0, "IntendedFor")]
        if name.has_subject:
            yield [m0 for m0 in candidates if BidsName.from_path(m0).entities <= name.entities]
            unassigned = [m0 for m0 in candidates if not read_fields(index, m0, "IntendedFor")]
            yield [m0 for m0 in unassigned if _drop_direction(BidsName.from_path(m0)) <= name.entities]
        elif not any(map(is_competing_scan, siblings)):
            yield candidates
        elif words := _tokenise_description(index, image):
            namesakes = (path for path in siblings if _tokenise_description(index, path) == words)
            if not any(map(is_competing_scan, namesakes)):
                yield [m0 for m0 in candidates if _tokenise_description(index, m0) == words]

    def filter_by_direction(matches: list[Path]) -> list[Path]:
        direction = read_fields(index, image, "PhaseEncodingDirection")
        if len(matches) == 1 or not direction:
            return matches
        return [m0 for m0 in matches if read_fields(index, m0, "PhaseEncodingDirection") == direction]

    return next((matches[0] for matches in map(filter_by_direction, apply_rules()) if len(matches) == 1), None)


def _drop_direction(name: BidsName) -> set[str]:
    return {entity for entity in name.entities if not entity.startswith("dir-")}


def _is_primary_scan(index: DirectoryIndex, image: Path) -> bool:
    """Return whether `image` is a scan, and neither a part nor a product of another scan in its directory."""
    return _is_scan(index, image) and not (is_ge_m0(index, image) or is_byproduct(index, image, _is_scan))


@lru_cache(CACHE_SIZE)
def _is_m0(image: Path) -> bool:
    name = BidsName.from_path(image)
    if name.suffix == "m0scan":
        return True
    stem = get_stem(image).lower()
    return bool(_M0_PATTERN.search(stem)) and not (name.has_subject or _CALIBRATED_MAP_PATTERN.search(stem))


@lru_cache(CACHE_SIZE)
def _is_scan(index: DirectoryIndex, image: Path) -> bool:
    name = BidsName.from_path(image)
    stem = get_stem(image).lower()
    if _is_m0(image):
        return False
    if name.suffix == "asl":
        return True
    if _AUXILIARY_PATTERN.search(stem):
        return False
    raw_series = (other for other in index.list_entries(image.parent).values() if other.suffix == "asl")
    if name.has_subject and any(raw.is_nifti and raw.entities and raw.entities <= name.entities for raw in raw_series):
        return False  # a map derived from a series that is itself checked
    if _PERFUSION_PATTERN.search(stem) or read_fields(index, image, "ArterialSpinLabelingType", "PostLabelingDelay"):
        return True
    if description := read_fields(
        index, image, "SeriesDescription", "ProtocolName", "PulseSequenceDetails", "ImageType"
    ):
        return bool(_PERFUSION_PATTERN.search(description))
    return not _OTHER_MODALITY_PATTERN.search(stem)


@lru_cache(CACHE_SIZE)
def _tokenise_name(image: Path) -> list[str]:
    """Return the words of the file name, except those for ASL and M0."""
    return re.findall(r"[a-z0-9]+", _M0_PATTERN.sub("", _ASL_WORD_PATTERN.sub("", get_stem(image).lower())))


@lru_cache(CACHE_SIZE)
def _tokenise_description(index: DirectoryIndex, image: Path) -> list[str]:
    """Return the words of the SeriesDescription, except that for M0."""
    return re.findall(r"[a-z0-9]+", _M0_PATTERN.sub("", read_fields(index, image, "SeriesDescription")))


def _is_derived(index: DirectoryIndex, image: Path) -> bool:
    return "derived" in read_fields(index, image, "ImageType")
