"""The schema of model files: the stored key of every array and value, independent of attribute names."""

import re
from typing import Any

import numpy as np
import torch
from torch import nn

from spinscout.anomaly.protocol import Protocol

Arrays = dict[str, np.ndarray]

# Attribute name -> stored key.
WHITENING_KEYS = {"centre": "centre", "axes": "axes", "variances": "variances", "noise": "noise", "animals": "animals"}
GAUSSIAN_FIELD_KEYS = {
    "basis": "own.basis",
    "side": "own.side",
    "noise": "own.noise",
    "excesses": "own.excesses",
    "steps": "own.steps",
    "shares": "own.shares",
}
# A component of a `state_dict` name -> its stored form. A name with an unlisted component can't be stored.
_PARAMETER_KEYS = {
    "input_projection": "embed",
    "output_projection": "emit",
    "downsamplers": "down",
    "upsamplers": "up",
    "position_embedding": "position",
    "to_latent": "squeeze",
    "from_latent": "expand",
    **{name: name for name in ("network", "encoder", "decoder", "norm", "mixer", "weight", "bias")},
    **{name: name for name in ("in_proj", "conv1d", "x_proj", "dt_proj", "out_proj", "A_log", "D")},
    **{name: name for name in ("log_weights", "means", "precisions")},
}


def encode_protocol(protocol: Protocol) -> dict[str, Any]:
    """Return the JSON form of `protocol`."""
    return {
        "offsets_ppm": protocol.offsets_ppm,
        "b1_ut": protocol.b1_ut,
        "time_s": protocol.time_s,
        "field_t": protocol.field_t,
        "relative_to_ppm": protocol.relative_to_ppm,
        "duty_cycle": protocol.duty_cycle,
    }


def decode_protocol(stored: dict[str, Any]) -> Protocol:
    """Invert `encode_protocol`."""
    offsets_ppm = tuple(map(tuple, stored["offsets_ppm"]))
    return Protocol(
        offsets_ppm,
        tuple(stored["b1_ut"]),
        stored["time_s"],
        stored["field_t"],
        stored["relative_to_ppm"],
        stored.get("duty_cycle"),
    )


def encode_fields(value: object, keys: dict[str, str], prefix: str) -> Arrays:
    """Return the array attributes of `value` that `keys` lists, under their stored keys."""
    return {prefix + key: getattr(value, name) for name, key in keys.items()}


def decode_fields(arrays: Arrays, keys: dict[str, str], prefix: str) -> Arrays:
    """Invert `encode_fields`, giving constructor arguments."""
    return {name: arrays[prefix + key] for name, key in keys.items()}


def encode_parameters(network: nn.Module, prefix: str = "") -> Arrays:
    """Return the parameters of `network` under their stored keys."""
    return {prefix + _get_parameter_key(name): value.cpu().numpy() for name, value in network.state_dict().items()}


def load_parameters(network: nn.Module, arrays: Arrays, prefix: str = "") -> None:
    """Set the parameters of `network` from the output of `encode_parameters`."""
    names = network.state_dict()
    network.load_state_dict({name: torch.tensor(arrays[prefix + _get_parameter_key(name)]) for name in names})


def _get_parameter_key(name: str) -> str:
    key = ".".join(part if part.isdigit() else _PARAMETER_KEYS[part] for part in name.split("."))
    # Each level of the auto-encoder is stored as a list of one block.
    return re.sub(r"\b((?:en|de)coder\.\d+)\.", r"\1.0.", key)
