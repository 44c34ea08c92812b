"""BIDS file names and the inheritance of metadata from parent directories."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

DATASET_DESCRIPTION = "dataset_description.json"
_MAX_DEPTH = 4  # perf/, ses-*/, sub-*/ and the root


@dataclass(frozen=True)
class BidsName:
    """A lower-cased file name: sub-01_run-2_asl.nii.gz has two entities, the suffix asl and the extension .nii.gz."""

    entities: frozenset[str]
    suffix: str
    extension: str

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Parse the name of `path`, which need not conform to BIDS."""
        name = path.name.lower()
        extension = ".nii.gz" if name.endswith(".nii.gz") else path.suffix.lower()
        *entities, suffix = name.removesuffix(extension).split("_")
        return cls(frozenset(entities), suffix, extension)

    @property
    def has_subject(self) -> bool:
        """Whether there is a `sub-` entity."""
        return any(entity.startswith("sub-") for entity in self.entities)

    @property
    def is_nifti(self) -> bool:
        """Whether the extension is that of a NIfTI file."""
        return self.extension in (".nii", ".nii.gz")


class DirectoryIndex:
    """A cache of directory listings."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[Path, BidsName]] = {}

    def list_entries(self, directory: Path) -> dict[Path, BidsName]:
        """Return the sorted entries of `directory`, excluding hidden ones."""
        if directory not in self._listings:
            paths = sorted(directory.iterdir()) if directory.is_dir() else []
            visible_paths = (path for path in paths if not path.name.startswith("."))
            self._listings[directory] = {path: BidsName.from_path(path) for path in visible_paths}
        return self._listings[directory]

    def find_inherited(self, path: Path, suffix: str, extension: str) -> list[Path]:
        """Return the metadata files that apply to `path`, from the most general to the most specific."""
        entities = BidsName.from_path(path).entities
        inherited = []
        for directory in _list_ancestors(path):
            names = self.list_entries(directory)
            matches = [
                entry
                for entry, name in names.items()
                if (name.suffix, name.extension) == (suffix, extension) and name.entities <= entities
            ]
            inherited += sorted(matches, key=lambda entry: len(names[entry].entities))
        return inherited


def get_stem(path: Path) -> str:
    """Return the file name without its extension, treating .nii.gz as one extension."""
    return path.name[: len(path.name) - len(BidsName.from_path(path).extension)]


def find_dataset_root(directory: Path) -> Path | None:
    """Return the root of the BIDS data set that `directory` is, or is a subject's directory of."""
    for candidate in [directory, *directory.parents][:_MAX_DEPTH]:
        if (candidate / DATASET_DESCRIPTION).is_file():
            is_subject = candidate == directory or directory.relative_to(candidate).parts[0].startswith("sub-")
            return candidate if is_subject else None
    return None


def _list_ancestors(path: Path) -> list[Path]:
    """Return the directories from the data set's root to the file's parent; only the parent outside BIDS."""
    parents = list(path.parents[:_MAX_DEPTH])
    root_indices = [index for index, parent in enumerate(parents) if (parent / DATASET_DESCRIPTION).is_file()]
    root_indices += [index + 1 for index, parent in enumerate(parents) if parent.name.startswith("sub-")]
    root_index = root_indices[0] if root_indices and BidsName.from_path(path).has_subject else 0
    return parents[: root_index + 1][::-1]
