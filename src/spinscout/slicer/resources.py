"""Paths of the extension's resources, in a checkout and in a built extension."""

from pathlib import Path

_PACKAGE_PARENT = Path(__file__).resolve().parents[2]
ROOT = _PACKAGE_PARENT.parent if _PACKAGE_PARENT.name == "src" else _PACKAGE_PARENT


def get_resource_path(name: str) -> str:
    """Return the absolute path of the file `name` under Resources."""
    return str(ROOT / "Resources" / name)
