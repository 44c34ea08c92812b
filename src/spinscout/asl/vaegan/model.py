"""A VAE-GAN that is trained on a cohort's perfusion maps and scores a map by its latent Mahalanobis distance.

Maps are (scan, 64, 64, 64) on the template's grid, with a grey-matter mean near 1 and NaN outside the field of view.
They are read in small chunks, so they may be memory-mapped.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from spinscout.asl.registration.template import GRID_SIZE
from spinscout.asl.vaegan.input_images import BlockStatisticsTransform, CentralSliceTransform, InputTransform
from spinscout.asl.vaegan.latent_distribution import LatentGaussian
from spinscout.asl.vaegan.network import Hyperparameters, VaeGanNetwork, train_network
from spinscout.compute.device import seed_torch, select_device
from spinscout.core.image import FloatArray
from spinscout.core.progress import ProgressCallback, ignore_progress
from spinscout.errors import InputError

_MIN_SCANS = 3  # the robust fit needs a majority of at least two
_CHUNK_SIZE = 4  # scans; bounds the memory


@dataclass(frozen=True, kw_only=True)
class _Preset:
    transform_type: type[InputTransform]
    hyperparameters: Hyperparameters
    is_robust: bool  # whether the training scans may include outliers
    is_symmetric: bool  # whether a scan's left-right flip is as normal as the scan
    epochs: int
    min_steps: int = 0
    max_steps: float = math.inf

    def compute_epoch_count(self, scan_count: int) -> int:
        epochs_per_step = self.hyperparameters.batch_size / scan_count
        return math.ceil(min(max(self.epochs, self.min_steps * epochs_per_step), self.max_steps * epochs_per_step))


PRESETS = {
    "paper": _Preset(
        transform_type=CentralSliceTransform,
        hyperparameters=Hyperparameters(
            hidden_channels=(16, 32, 64),
            negative_slope=0.2,
            latent_size=1024,
            learning_rates=(2.5e-4, 1e-3, 5e-4),
            uses_schedule=False,
            batch_size=32,
            feature_weight=0.5,
            pixel_weight=0,
            adversarial_weight=1,
        ),
        is_robust=False,
        is_symmetric=False,
        epochs=1000,
    ),
    "default": _Preset(
        transform_type=BlockStatisticsTransform,
        hyperparameters=Hyperparameters(
            hidden_channels=(16, 32, 64),
            negative_slope=0.9,  # nearly linear, so that an artefact shifts the code equally in every scan
            latent_size=12,
            learning_rates=(1e-3, 2e-3, 2e-4),
            uses_schedule=True,
            batch_size=16,
            feature_weight=0.5,
            pixel_weight=5,
            adversarial_weight=1,
        ),
        is_robust=True,
        is_symmetric=True,
        epochs=100,
        min_steps=400,
        max_steps=650,
    ),
}


@dataclass(frozen=True, kw_only=True)
class VaeGan:
    """A trained VAE-GAN. Scoring always runs on the CPU, where it is fast and identical for a stored model.

    Attributes:
        preset: A key of `PRESETS`.
        epochs: The number of epochs that it was trained for.
        transform: Converts maps to input images.
        network: The encoder, decoder and discriminator.
        distribution: The distribution of the normal training scans' codes.
    """

    preset: str
    epochs: int
    transform: InputTransform
    network: VaeGanNetwork
    distribution: LatentGaussian

    @classmethod
    def fit(
        cls,
        volumes: FloatArray,
        *,
        preset: str = "default",
        epochs: int | None = None,
        device: str = "cpu",
        seed: int = 0,
        progress: ProgressCallback = ignore_progress,
    ) -> Self:
        """Train on a cohort's maps, for `epochs` or, if that is None, for the preset's default.

        Raises:
            InputError: If there are too few scans, `epochs` is 0, or the training diverges.
        """
        if volumes.shape[1:] != (GRID_SIZE,) * 3:
            raise ValueError(f"volumes must be (scan, {GRID_SIZE}, {GRID_SIZE}, {GRID_SIZE}), not {volumes.shape}")
        if len(volumes) < _MIN_SCANS:
            raise InputError(f"{len(volumes)} scans are too few for training", f"Give at least {_MIN_SCANS}")
        if epochs == 0:
            raise InputError("0 epochs would leave the network untrained", "Give 1 or more", "--epochs")
        config = PRESETS[preset]
        epochs = epochs or config.compute_epoch_count(len(volumes))
        transform = config.transform_type.fit(volumes)
        images = torch.empty(len(volumes), transform.channel_count, transform.image_size, transform.image_size)
        for destination, chunk in zip(images.split(_CHUNK_SIZE), _split_into_chunks(volumes), strict=True):
            destination.copy_(transform.extract_images(chunk))
        with seed_torch(seed):
            network = VaeGanNetwork(config.hyperparameters, transform.channel_count, transform.image_size)
            network.to(select_device(device))
            train_network(network, images, augment=transform.augment_images, epochs=epochs, progress=progress)
        network.cpu()
        codes = np.concatenate([_encode_copies(network, chunk, config) for chunk in images.split(_CHUNK_SIZE)])
        if not np.isfinite(codes).all():
            raise InputError("the VAE-GAN's training diverged", "Try another --seed, or fewer --epochs")
        distribution = LatentGaussian.fit_robustly(codes) if config.is_robust else LatentGaussian.fit(codes)
        return cls(preset=preset, epochs=epochs, transform=transform, network=network, distribution=distribution)

    def compute_distances(self, volumes: FloatArray) -> FloatArray:
        """Return (scan,) latent distances. Those of training scans are biased low, so calibrate on held-out scans."""
        codes = [
            _encode_copies(self.network, self.transform.extract_images(chunk), PRESETS[self.preset])
            for chunk in _split_into_chunks(volumes)
        ]
        return self.distribution.compute_distances(np.concatenate(codes))


def _split_into_chunks(volumes: FloatArray) -> Iterator[FloatArray]:
    return (volumes[start : start + _CHUNK_SIZE] for start in range(0, len(volumes), _CHUNK_SIZE))


@torch.no_grad()
def _encode_copies(network: VaeGanNetwork, images: Tensor, config: _Preset) -> FloatArray:
    """Return the (scan, copy, latent) codes of the images and, for a symmetric preset, of their left-right flips."""
    copies = [images, images.flip(2)] if config.is_symmetric else [images]
    return torch.stack([network.encode_images(copy) for copy in copies], dim=1).numpy()
