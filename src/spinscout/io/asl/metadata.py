"""The sidecar fields of the images in a directory, cached for the discovery of scans."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from spinscout.errors import InputError
from spinscout.io.asl.bids import BidsName, DirectoryIndex, get_stem
from spinscout.io.asl.sidecar import get_text, merge_sidecars

CACHE_SIZE = 2**15  # in a flat directory, each scan queries every other file


def find_siblings(index: DirectoryIndex, path: Path, *names: str) -> list[Path]:
    """Return the files beside `path` that have one of `names`, in any letter case."""
    lower_names = [name.lower() for name in names]
    return [sibling for sibling in index.list_entries(path.parent) if sibling.name.lower() in lower_names]


def find_sidecars(index: DirectoryIndex, image: Path) -> tuple[Path, ...]:
    """Return the JSON files that apply to `image`, from the most general to the most specific."""
    name = BidsName.from_path(image)
    inherited = index.find_inherited(image, name.suffix, ".json") if name.has_subject else []
    return tuple(dict.fromkeys([*inherited, *find_siblings(index, image, f"{get_stem(image)}.json")]))


@lru_cache(CACHE_SIZE)
def read_fields(index: DirectoryIndex, image: Path, *keys: str) -> str:
    """Return the sidecar's values for `keys` as one lower-case string."""
    with suppress(InputError):  # a corrupted sidecar is reported when its scan is read
        fields = merge_sidecars(find_sidecars(index, image))
        return " ".join(get_text(fields, key) for key in keys).strip().lower()
    return ""
