"""A job's settings as its summary records them, and as cache keys depend on them."""

from collections.abc import Callable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from spinscout.errors import convert_read_errors
from spinscout.io.exam.sources import list_source_files
from spinscout.io.results.paths import InputRoot
from spinscout.io.results.staging import compute_cache_key, compute_sha256
from spinscout.settings import Settings, format_setting, split_file_list

# The settings that change only the regions, so that a result is updated without refitting.
REGION_SETTINGS = ("lesion", "labels", "label_names")
_PATH_METAVARS = ("FILE", "MASK", "SCAN", "POOLS")


def list_path_settings(settings: Settings | type[Settings]) -> list[str]:
    """Return the names of the settings whose value can be a path."""
    return [setting.name for setting in fields(settings) if setting.metadata["metavar"] in _PATH_METAVARS]


def collect_setting_paths(settings: Settings) -> dict[str, Path]:
    """Return the paths with a directory, unlike a scan's number or a keyword, by their text in the settings."""
    texts = [text for parts in _split_path_settings(settings).values() for text in parts]
    return {text: Path(text) for text in texts if Path(text).parent.parts}


def _split_path_settings(settings: Settings) -> dict[str, tuple[str, ...]]:
    values = {name: getattr(settings, name) for name in list_path_settings(settings)}
    return {name: split_file_list(value) for name, value in values.items() if value and isinstance(value, str)}


def record_settings(settings: Settings, root: InputRoot) -> dict[str, Any]:
    """Return the settings by name, with paths relative to `root` and without the address of a scheduler."""
    paths = collect_setting_paths(settings)
    recorded = asdict(settings) | {
        name: format_setting([root.format_path(text) if text in paths else text for text in texts])
        for name, texts in _split_path_settings(settings).items()
    }
    for name in list_path_settings(settings):
        if isinstance(recorded[name], tuple):
            recorded[name] = [root.format_path(path) for path in recorded[name]]
    return recorded | ({"scheduler": "dask"} if recorded.get("scheduler") else {})


def hash_source_files(path: Path) -> str:
    """Return a digest of all files that are read for the exam, scan or file `path`."""
    with convert_read_errors(path, "a file or directory"):
        return compute_cache_key({name: compute_sha256(file) for name, file in list_source_files(path).items()})


def hash_settings(
    settings: Settings, hash_setting_file: Callable[[Path], str] = hash_source_files
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings that affect the fit and REGION_SETTINGS, by name, with a digest for each file."""
    values = asdict(settings)
    del values["device"]
    for name, texts in _split_path_settings(settings).items():
        paths = list(map(Path, texts))
        if len(paths) > 1 or paths[0].name != texts[0] or paths[0].exists():
            # The name may also select a scan in the exam.
            values[name] = tuple(item for path in paths for item in (path.name, hash_setting_file(path)))
    region_values = {name: values.pop(name) for name in REGION_SETTINGS}
    return values, region_values
