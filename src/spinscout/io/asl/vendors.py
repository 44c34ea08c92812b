"""The images that scanners and pipelines write for one acquisition, of which only one is the scan."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from spinscout.errors import InputError
from spinscout.io.asl.bids import DirectoryIndex, get_stem
from spinscout.io.asl.metadata import CACHE_SIZE, read_fields
from spinscout.io.images.nifti import open_nifti

_OXFORD_ASL_MAPS = ("perfusion_calib", "perfusion")  # in order of preference
_OXFORD_ASL_DIRECTORY = "native_space"
_SERIES_NUMBER_STEP = 100  # Philips and GE number the reconstructions of acquisition N from 100 N
_MIN_M0_TO_DIFFERENCE_RATIO = 1.3  # of the mean intensities; two images of one type differ by less
_ECHO_PATTERN = re.compile(r"_(e|echo-)(\d+)(?=_|$)")


def is_secondary_directory(index: DirectoryIndex, directory: Path) -> bool:
    """Return whether `directory` is a part of an oxford_asl result other than its maps in native space."""
    parent = directory.parent
    if parent.name == _OXFORD_ASL_DIRECTORY:
        return bool(_find_oxford_asl_map(index, parent))
    return directory.name != _OXFORD_ASL_DIRECTORY and bool(_find_oxford_asl_map(index, parent / _OXFORD_ASL_DIRECTORY))


def is_byproduct(index: DirectoryIndex, image: Path, is_scan: Callable[[DirectoryIndex, Path], bool]) -> bool:
    """Return whether `image` is a later echo of another scan in its directory, or was computed from one."""
    stem = get_stem(image)
    oxford_map = _find_oxford_asl_map(index, image.parent)
    if oxford_map and (image.parent.name == _OXFORD_ASL_DIRECTORY or stem.startswith("perfusion")):
        return image != oxford_map
    images = _list_images(index, image.parent)
    if (echo := _ECHO_PATTERN.search(stem)) and int(echo[2]) > 1:
        return _ECHO_PATTERN.sub(r"_\g<1>1", stem) in images
    if _is_raw_series(index, image) or not read_fields(index, image, "ImageType"):
        return False
    return any(
        _share_acquisition(index, image, other) and is_scan(index, other) and _is_raw_series(index, other)
        for other in images.values()
    )


def is_ge_m0(index: DirectoryIndex, image: Path) -> bool:
    """Return whether `image` is the M0 of a GE difference image."""
    return image in _pair_ge_images(index, image.parent).values()


def find_ge_m0(index: DirectoryIndex, image: Path) -> Path | None:
    """Return the M0 that GE stores in one series with the difference `image`."""
    return _pair_ge_images(index, image.parent).get(image)


@lru_cache(CACHE_SIZE)
def _list_images(index: DirectoryIndex, directory: Path) -> dict[str, Path]:
    return {get_stem(path): path for path, name in index.list_entries(directory).items() if name.is_nifti}


def _find_oxford_asl_map(index: DirectoryIndex, directory: Path) -> Path | None:
    images = _list_images(index, directory)
    return next((images[stem] for stem in _OXFORD_ASL_MAPS if stem in images), None)


@lru_cache(CACHE_SIZE)
def _is_raw_series(index: DirectoryIndex, image: Path) -> bool:
    if find_ge_m0(index, image):
        return True
    image_type = read_fields(index, image, "ImageType")
    with suppress(InputError):
        return "derived" not in image_type and (not image_type or open_nifti(image).frame_count > 1)
    return True  # an unreadable file is reported when it is measured


def _share_acquisition(index: DirectoryIndex, image: Path, source: Path) -> bool:
    """Return whether the sidecars identify `image` as a reconstruction of `source`."""
    numbers = [read_fields(index, path, "SeriesNumber") for path in (image, source)]
    manufacturer = read_fields(index, image, "Manufacturer")
    if manufacturer.startswith(("philips", "ge")) and all(map(str.isdecimal, numbers)):
        return len({int(number) // _SERIES_NUMBER_STEP or int(number) for number in numbers}) == 1
    protocols = {read_fields(index, path, "ProtocolName") for path in (image, source)}
    return len(protocols) == 1 and "derived" in read_fields(index, image, "ImageType")


@lru_cache(CACHE_SIZE)
def _pair_ge_images(index: DirectoryIndex, directory: Path) -> dict[Path, Path]:
    """Return the M0 of each difference image. dcm2niix appends a letter to the second image of one series."""
    images = _list_images(index, directory)
    series: dict[tuple[str, str], list[Path]] = {}
    for stem, image in images.items():
        if read_fields(index, image, "Manufacturer").startswith("ge"):
            number = read_fields(index, image, "SeriesNumber")
            base_stem = stem[:-1] if stem[-1:].islower() and stem[:-1] in images else stem
            series.setdefault((number, base_stem), []).append(image)
    groups = [group for group in series.values() if len(group) == 2]
    renamed: dict[str, list[Path]] = {}
    for (number, _), (image, *others) in series.items():
        if number and not others:
            renamed.setdefault(read_fields(index, image, "SeriesNumber", "AcquisitionTime"), []).append(image)
    groups += [group for group in renamed.values() if len(group) == 2 and _sort_by_image_type(index, group)]
    return dict(filter(None, (_sort_by_image_type(index, group) or _sort_by_intensity(group) for group in groups)))


def _sort_by_image_type(index: DirectoryIndex, images: list[Path]) -> tuple[Path, Path] | None:
    """Return the difference image and M0, if exactly one of the two `images` has the type PERFUSION or DERIVED."""
    is_difference = [bool(re.search("perfusion|derived", read_fields(index, image, "ImageType"))) for image in images]
    if sum(is_difference) != 1:
        return None
    return images[is_difference.index(True)], images[is_difference.index(False)]


def _sort_by_intensity(images: list[Path]) -> tuple[Path, Path] | None:
    """Return the difference image and M0, if the two `images` differ in their volume count or their intensity."""
    with suppress(InputError):
        scans = [open_nifti(image) for image in images]
        counts = [scan.frame_count for scan in scans]
        if min(counts) <= 2 < max(counts):  # eASL: one volume per PLD, and one or two of M0
            difference_index = int(np.argmax(counts))
            return images[difference_index], images[1 - difference_index]
        intensities = [np.nan_to_num(scan.load().data).mean() for scan in scans]
        if max(intensities) > _MIN_M0_TO_DIFFERENCE_RATIO * min(intensities):
            return images[int(np.argmin(intensities))], images[int(np.argmax(intensities))]
    return None
