"""The Mamba-AE architecture: four encoder and four decoder levels, with the sequence length halved at each."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from spinscout.anomaly.mamba.block import Architecture, MixerFactory, ResidualBlock, create_mamba_mixer

LEVEL_COUNT = 4
_POSITION_SD = 0.3  # of the initial position embedding


class AutoEncoder(nn.Module):
    """A sequence auto-encoder for (voxel, offset, power) spectra of a fixed `length`."""

    def __init__(
        self,
        architecture: Architecture,
        length: int,
        channel_count: int,
        create_mixer: MixerFactory = create_mamba_mixer,
    ) -> None:
        super().__init__()
        width = architecture.width
        self.input_projection = nn.Linear(channel_count, width)
        self.output_projection = nn.Linear(width, channel_count)
        self.encoder = nn.ModuleList(ResidualBlock(architecture, create_mixer) for _ in range(LEVEL_COUNT))
        self.decoder = nn.ModuleList(ResidualBlock(architecture, create_mixer) for _ in range(LEVEL_COUNT))
        self.downsamplers = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(LEVEL_COUNT - 1))
        self.upsamplers = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(LEVEL_COUNT - 1))
        self.has_bottleneck = architecture.latent_size > 0
        if self.has_bottleneck:
            flattened_size = math.ceil(length / 2 ** (LEVEL_COUNT - 1)) * width
            self.position_embedding = nn.Parameter(_POSITION_SD * torch.randn(length, width))
            self.to_latent = nn.Linear(flattened_size, architecture.latent_size)
            self.from_latent = nn.Linear(architecture.latent_size, flattened_size)

    def forward(self, spectra: Tensor) -> tuple[Tensor, Tensor]:
        """Return the reconstructed spectra and each voxel's summed cosine distance between paired levels."""
        features = self.input_projection(spectra)
        if self.has_bottleneck:
            features = features + self.position_embedding
        level_inputs = []
        for level, block in enumerate(self.encoder):
            if level:
                padded = functional.pad(features, (0, 0, 0, features.shape[1] % 2))
                features = self.downsamplers[level - 1](padded.unflatten(1, (-1, 2)).flatten(2))
            level_inputs.append(features)
            features = block(features)
        if self.has_bottleneck:
            features = self.from_latent(self.to_latent(features.flatten(1))).view(features.shape)
        distance = spectra.new_zeros(len(spectra))
        for level in reversed(range(1, LEVEL_COUNT)):
            features = self.decoder[level](features)
            if not self.has_bottleneck:
                similarity = functional.cosine_similarity(level_inputs[level].flatten(1), features.flatten(1))
                distance = distance + 1 - similarity
            upsampled = self.upsamplers[level - 1](features).unflatten(2, (2, -1)).flatten(1, 2)
            features = upsampled[:, : level_inputs[level - 1].shape[1]]
        return self.output_projection(self.decoder[0](features)), distance
