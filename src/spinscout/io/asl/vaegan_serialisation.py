"""The schema of a VAE-GAN in an ASL reference file. Stored keys are independent of attribute and layer names."""

from typing import Any

import numpy as np
import torch
from torch import nn

from spinscout.asl.vaegan.input_images import BlockStatisticsTransform, CentralSliceTransform, InputTransform
from spinscout.asl.vaegan.latent_distribution import LatentGaussian
from spinscout.asl.vaegan.model import PRESETS, VaeGan
from spinscout.asl.vaegan.network import Hyperparameters, VaeGanNetwork
from spinscout.compute.device import seed_torch
from spinscout.io.results.weights import Arrays

# Each table maps a stored key to an attribute.
_HYPERPARAMETER_KEYS = {
    "widths": "hidden_channels",
    "leak": "negative_slope",
    "latent": "latent_size",
    "rates": "learning_rates",
    "anneals": "uses_schedule",
    "batch": "batch_size",
    "feature_weight": "feature_weight",
    "pixel_weight": "pixel_weight",
    "adversarial_weight": "adversarial_weight",
}
_DISTRIBUTION_KEYS = {"normal/mean": "mean", "normal/axes": "eigenvectors", "normal/spread": "sds"}
_TRANSFORM_KEYS: dict[type[InputTransform], dict[str, str]] = {
    CentralSliceTransform: {},
    BlockStatisticsTransform: {"view/median": "median_volume", "view/usual": "median_image"},
}


def serialise_vaegan(model: VaeGan) -> tuple[Arrays, dict[str, Any]]:
    """Return the model's arrays by stored key, and its JSON-serialisable description."""
    arrays = {key: parameter.detach().numpy() for key, parameter in _map_parameters(model.network).items()}
    arrays |= _get_attributes(model.transform, _TRANSFORM_KEYS[type(model.transform)])
    arrays |= _get_attributes(model.distribution, _DISTRIBUTION_KEYS)
    hyperparameters = _get_attributes(model.network.hyperparameters, _HYPERPARAMETER_KEYS)
    return arrays, {"preset": model.preset, "epochs": model.epochs, "design": hyperparameters}


def deserialise_vaegan(arrays: Arrays, description: dict[str, Any]) -> VaeGan:
    """Restore a model from the result of `serialise_vaegan`."""
    transform_type = PRESETS[description["preset"]].transform_type
    transform = transform_type(**{name: np.array(arrays[key]) for key, name in _TRANSFORM_KEYS[transform_type].items()})
    hyperparameters = Hyperparameters(
        **{name: description["design"][key] for key, name in _HYPERPARAMETER_KEYS.items()}
    )
    with seed_torch(0):  # initialisation must not advance the caller's random state
        network = VaeGanNetwork(hyperparameters, transform.channel_count, transform.image_size)
    with torch.no_grad():
        for key, parameter in _map_parameters(network).items():
            parameter.copy_(torch.tensor(arrays[key]).view_as(parameter))
    return VaeGan(
        preset=description["preset"],
        epochs=description["epochs"],
        transform=transform,
        network=network,
        distribution=LatentGaussian(**{name: np.array(arrays[key]) for key, name in _DISTRIBUTION_KEYS.items()}),
    )


def _get_attributes(source: object, names_by_key: dict[str, str]) -> dict[str, Any]:
    return {key: getattr(source, name) for key, name in names_by_key.items()}


def _map_parameters(network: VaeGanNetwork) -> dict[str, torch.Tensor]:
    """Return the weights and biases by stored key. Each module's trainable layers are listed in forward order."""
    stored_layers = {
        network.encoder: ("encoder.0", "encoder.2", "encoder.4", "encoder.7"),
        network.decoder: ("decoder.0", "decoder.3", "decoder.5", "decoder.7"),
        network.discriminator_body: ("features.0", "features.2", "features.4"),
        network.discriminator_head: ("verdict.0", "verdict.2"),
    }
    parameters = {}
    for module, layer_keys in stored_layers.items():
        layers = [layer for layer in module if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear)]
        for key, layer in zip(layer_keys, layers, strict=True):
            assert layer.bias is not None
            parameters[f"network/{key}.weight"] = layer.weight
            parameters[f"network/{key}.bias"] = layer.bias
    return parameters
