"""Reader for user-defined Lorentzian pools."""

import re
from pathlib import Path
from typing import Any

from spinscout.cest.contrasts.lorentzian import ParameterRange, Pool
from spinscout.core import results
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.images.sidecar import normalise_key, parse_number_list, read_sidecar
from spinscout.io.text import MAX_QUOTED_LENGTH

_MAX_POOL_COUNT = 12  # bounds the cost of the fit, which has three parameters per pool
_EXAMPLE = '{"water": {"amplitude": [0.9, 0, 1], "fwhm_ppm": [1.4, 0.1, 10], "centre_ppm": [0, -1, 1]}, ...}'
# A pool's name becomes the file name of its map.
_VALID_NAME = re.compile("[a-z][a-z0-9]{0,30}")
_RESERVED_NAMES = {value for value in vars(results).values() if isinstance(value, str)} | {
    "mtrasym",
    "apt",
    "baseline",
    "plof",
}
_RANGE_KEYS = ("amplitude", "fwhm_ppm", "centre_ppm")
_COMMENT_KEY = re.compile("comments?|notes?|description|source")  # ignored inside a pool


def read_pools(path: Path) -> tuple[Pool, ...]:
    """Read a JSON object that maps pool names to [initial, lower, upper] for amplitude, fwhm_ppm and centre_ppm."""
    definitions = read_sidecar(path)
    with convert_read_errors(path, "a pool file"):
        if "water" not in definitions or len(definitions) > _MAX_POOL_COUNT:
            cause = f"it must define a pool named water, and at most {_MAX_POOL_COUNT} pools"
            raise InputError(cause, f"Write it as {_EXAMPLE}")
        return tuple(_parse_pool(name, definition) for name, definition in definitions.items())


def _parse_pool(name: str, definition: object) -> Pool:
    if not isinstance(definition, dict):
        raise InputError(f"the key {name[:MAX_QUOTED_LENGTH]!r} is not a pool", f"Remove it, or write it as {_EXAMPLE}")
    if not _VALID_NAME.fullmatch(name) or name in _RESERVED_NAMES:
        remedy = "Use letters and digits, and not the name of another result map"
        raise InputError(f"{name!r} is not a valid pool name", remedy)
    fields = _normalise_fields(name, definition)
    amplitude = _parse_range(fields, name, "amplitude")
    fwhm_ppm = _parse_range(fields, name, "fwhm_ppm")
    centre_ppm = _parse_range(fields, name, "centre_ppm")
    _, min_fwhm_ppm, _ = fwhm_ppm
    if min_fwhm_ppm <= 0:
        raise InputError(f"the lower bound of fwhm_ppm of {name} is not positive", "Give a lower bound above 0")
    return Pool(name, amplitude, fwhm_ppm, centre_ppm)


def _normalise_fields(pool_name: str, definition: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in definition.items():
        field_name = normalise_key(key).replace("center", "centre")
        if field_name not in map(normalise_key, _RANGE_KEYS) and not _COMMENT_KEY.fullmatch(field_name):
            cause = f"the key {key[:MAX_QUOTED_LENGTH]!r} of {pool_name} is unknown"
            raise InputError(cause, f"Use only {', '.join(_RANGE_KEYS)}")
        if fields.setdefault(field_name, value) != value:
            raise InputError(f"the key {key!r} of {pool_name} appears twice", "Remove one of the two")
    return fields


def _parse_range(fields: dict[str, Any], pool_name: str, key: str) -> ParameterRange:
    values = parse_number_list(fields, key)
    if values is None or len(values) != 3 or not values[1] <= values[0] <= values[2]:
        cause = f"{key} of {pool_name} is not [initial, lower, upper] with lower <= initial <= upper"
        raise InputError(cause, f"Write it as {_EXAMPLE}")
    initial, lower, upper = values.tolist()
    return initial, lower, upper
