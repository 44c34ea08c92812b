"""The detection of misspelt sidecar keys, which would otherwise be ignored like any converter's extra keys."""

import difflib
import re
from collections.abc import Collection

from spinscout.errors import InputError

# For each key: the other names that people give its quantity, as a pattern for normalised keys; and its unit.
_ALTERNATIVES = {
    "OffsetsPpm": (r"(sat(uration)?|freq(uency)?)?offsets?(list)?(hz|ppm)?", "ppm"),
    "SaturationB1uT": (r"(sat(uration)?)?(b1|power)(power|amplitude|rms)?(ut|nt|hz)?", "uT"),
    "SaturationTimeS": (r"(sat(uration)?(time|duration|length)|tsat)(s|ms|sec)?", "seconds"),
    "MagneticFieldStrength": (r"(b0|(magnetic)?field(strength)?)(t|tesla)?", "tesla"),
    "Normalized": (r"(is)?normali[sz]ed", "the form true or false"),
}
_MIN_SIMILARITY = 0.88  # one or two wrong letters in these keys


def check_misspelt_keys(keys: Collection[str]) -> None:
    """Raise an InputError if a saturation key is absent and a similar one is present. `keys` are normalised."""
    for expected_key, (pattern, unit) in _ALTERNATIVES.items():
        if expected_key.lower() in keys:
            continue
        matches = [key for key in keys if re.fullmatch(pattern, key)]
        matches += difflib.get_close_matches(expected_key.lower(), keys, cutoff=_MIN_SIMILARITY)
        if matches:
            cause = f"the key '{matches[0]}' is unknown, and {expected_key} is missing"
            raise InputError(cause, f"Rename it to {expected_key}, with its value in {unit}")
