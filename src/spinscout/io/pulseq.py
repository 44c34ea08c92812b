"""Pulseq sequence files, and the saturation that their definitions state in the convention of Pulseq-CEST."""

import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from spinscout.cest.series import Saturation
from spinscout.core.image import FloatArray
from spinscout.errors import InputError, convert_read_errors
from spinscout.io.images.sidecar import normalise_key, parse_number_list, parse_saturation
from spinscout.io.limits import MAX_PULSEQ_SAMPLE_COUNT, check_text_size
from spinscout.io.text import read_text

if TYPE_CHECKING:
    import pypulseq

_SHAPE_LENGTH = re.compile(rb"^\s*num_samples\s+(\d+)", re.MULTILINE)
_DEFINITIONS = re.compile(r"^\[DEFINITIONS\]([^\[]*)", re.MULTILINE)
_RMS_B1_NAMES = ("B1rms", "B1cwpe")  # over a pulse and the delay after it
_PULSE_B1_NAMES = ("B1pa", "B1")  # the mean amplitude of a pulse
# Definitions with one value for the sequence, by the sidecar key of the same quantity and unit
_DEFINITION_NAMES = {
    "SaturationTimeS": "Tsat",
    "DutyCycle": "DCsat",
    "PulseCount": "n_pulses",
    "ImagingFrequency": "FREQ",
    "MagneticFieldStrength": "B0",
}


def load_pulseq(path: Path) -> "pypulseq.Sequence":
    """Parse a .seq file of Pulseq version 1.2 or later.

    Raises:
        InputError: The file is not a Pulseq sequence, or it or its decompressed shapes exceed the limits.
    """
    import pypulseq  # slow to import, and needed for this format only

    with convert_read_errors(path, "a Pulseq sequence"):
        check_text_size(path.stat().st_size)
        content = path.read_bytes()
        if b"[VERSION]" not in content or b"[BLOCKS]" not in content:
            raise InputError("it has no Pulseq [VERSION] and [BLOCKS] sections", "Give the .seq file that was run")
        if sum(map(int, _SHAPE_LENGTH.findall(content))) > MAX_PULSEQ_SAMPLE_COUNT:
            cause = f"its shapes exceed the limit of {MAX_PULSEQ_SAMPLE_COUNT:,} samples"
            raise InputError(cause, "Write it with a coarser RF raster")
        sequence = pypulseq.Sequence(use_block_cache=False)  # the cache keeps a decompressed pulse for every block
        with warnings.catch_warnings(action="ignore"):  # they concern the version and the default raster times
            sequence.read(str(path), detect_rf_use=False, remove_duplicates=False)
        return sequence


def read_pulseq_saturation(path: Path) -> Saturation:
    """Read the offsets, and any other saturation parameters, from the definitions of a .seq file.

    `load_pulseq` is not used, because it decompresses every pulse, which takes seconds.
    """
    with convert_read_errors(path, "a Pulseq sequence"):
        definitions = _parse_definitions(read_text(path))
        offsets_ppm = parse_number_list(definitions, "offsets_ppm")
        if offsets_ppm is None:
            raise InputError("its [DEFINITIONS] have no offsets_ppm", "Give the offsets as a list or a sidecar")
        fields: dict[str, Any] = {key: _get_constant(definitions, name) for key, name in _DEFINITION_NAMES.items()}
        b1_ut = _compute_pulse_b1(definitions, len(offsets_ppm), fields["DutyCycle"])
        if fields["PulseCount"] == 1:  # DCsat then includes a delay that never occurs
            fields["DutyCycle"] = 1
        fields |= {"OffsetsPpm": offsets_ppm.tolist(), "SaturationB1uT": None if b1_ut is None else b1_ut.tolist()}
        return parse_saturation({normalise_key(key): value for key, value in fields.items()}, len(offsets_ppm))


def _parse_definitions(text: str) -> dict[str, list[str]]:
    section = _DEFINITIONS.search(text)
    lines = map(str.split, section[1].splitlines() if section else ())
    return {normalise_key(words[0]): words[1:] for words in lines if len(words) > 1}


def _get_constant(definitions: dict[str, Any], name: str) -> float | None:
    """Return None for a definition that is absent or zero, or that varies between frames."""
    values = parse_number_list(definitions, name)
    return float(values[0]) if values is not None and np.ptp(values) == 0 and values[0] > 0 else None


def _compute_pulse_b1(definitions: dict[str, Any], frame_count: int, duty_cycle: float | None) -> FloatArray | None:
    """Return the amplitude in uT during a pulse; if the file states the power, that of an equal block pulse."""
    names = [name for name in (*_RMS_B1_NAMES, *_PULSE_B1_NAMES) if normalise_key(name) in definitions]
    if not names:
        return None
    name = max(names, key=lambda name: len(definitions[normalise_key(name)]))  # a list of levels precedes one value
    b1_ut = parse_number_list(definitions, name)
    if b1_ut is None or len(b1_ut) not in (1, frame_count):
        return None
    return b1_ut / (np.sqrt(duty_cycle or 1) if name in _RMS_B1_NAMES else 1)
