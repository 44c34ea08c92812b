"""Mamba-AE as published: its loss, its optimiser and the anomaly score of its equation 9."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor, nn
from torch.nn import functional

from spinscout.anomaly.mamba.autoencoder import AutoEncoder
from spinscout.anomaly.mamba.block import Architecture, MixerFactory, create_mamba_mixer
from spinscout.anomaly.protocol import Protocol
from spinscout.compute.optimiser import Trainer
from spinscout.core.image import FloatArray
from spinscout.core.progress import ProgressCallback, ProgressEvent

ARCHITECTURE = Architecture(width=16, state_count=16, kernel_size=1)  # the paper specifies only the kernel size
SEQUENCE_LENGTH = 201
EPOCH_COUNT = 200
BATCH_SIZE = 64
_LEARNING_RATE = 5e-4
_ADAM_BETAS = (0.5, 0.999)


@dataclass(frozen=True)
class LossWeights:
    """The weights of equation 8."""

    feature: float = 1.0
    data: float = 0.4


PUBLISHED_LOSS_WEIGHTS = LossWeights()


class PaperNetwork(nn.Module):
    """The published auto-encoder, with cubic-spline resampling between a protocol's offsets and a uniform grid."""

    to_uniform: Tensor
    from_uniform: Tensor

    def __init__(self, protocol: Protocol, create_mixer: MixerFactory = create_mamba_mixer) -> None:
        super().__init__()
        self.network = AutoEncoder(ARCHITECTURE, SEQUENCE_LENGTH, len(protocol.lengths), create_mixer)
        to_uniform = []
        from_uniform = []
        for offsets in protocol.offsets_ppm:
            grid = np.linspace(offsets[0], offsets[-1], SEQUENCE_LENGTH)
            to_uniform.append(torch.tensor(CubicSpline(offsets, np.eye(len(offsets)), bc_type="natural")(grid).T))
            from_uniform.append(torch.tensor(CubicSpline(grid, np.eye(SEQUENCE_LENGTH))(offsets).T))
        self.register_buffer("to_uniform", torch.block_diag(*to_uniform).float(), persistent=False)
        self.register_buffer("from_uniform", torch.block_diag(*from_uniform).float(), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        """Map (voxel, frame) spectra to (voxel, 1 + frame): the anomaly score, then the reconstruction."""
        spectra, reconstruction, distance = self._reconstruct(values)
        score = distance + (reconstruction - spectra).square().mean(dim=(1, 2))
        return torch.cat([score[:, None], reconstruction.mT.flatten(1) @ self.from_uniform], dim=1)

    def fit(
        self,
        values: FloatArray,
        epoch_count: int,
        progress: ProgressCallback,
        *,
        loss_weights: LossWeights = PUBLISHED_LOSS_WEIGHTS,
    ) -> None:
        """Train on healthy (voxel, frame) spectra without missing values."""

        def compute_loss(batch: Tensor) -> Tensor:
            spectra, reconstruction, distance = self._reconstruct(batch)
            data_loss = functional.huber_loss(reconstruction, spectra)
            return loss_weights.feature * distance.mean() + loss_weights.data * data_loss

        rows = torch.as_tensor(values, dtype=torch.float32)
        trainer = Trainer(self.parameters(), compute_loss, betas=_ADAM_BETAS)
        for epoch in range(epoch_count):
            for batch in rows[torch.randperm(len(rows))].split(BATCH_SIZE):
                loss = trainer.step(_LEARNING_RATE, batch)
            progress(ProgressEvent((epoch + 1) / epoch_count, "Training", loss.item()))

    def _reconstruct(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        spectra = (values @ self.to_uniform).unflatten(1, (-1, SEQUENCE_LENGTH)).mT
        return spectra, *self.network(spectra)
