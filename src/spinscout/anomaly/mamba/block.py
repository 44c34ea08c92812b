"""The Mamba mixer and the residual block around it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from spinscout.anomaly.mamba.backends import get_backend
from spinscout.anomaly.mamba.kernels.scan_torch import NORM_EPSILON, BlockWeights, mix_sequence

_FUSED_WIDTHS = (16, 32)  # the block widths that the fused kernels support
_MIN_INITIAL_STEP = 1e-3  # the range of the initial step sizes (Gu and Dao 2023)
_MAX_INITIAL_STEP = 1e-1


@dataclass(frozen=True)
class Architecture:
    """The sizes of a Mamba network."""

    width: int = 16
    state_count: int = 8
    kernel_size: int = 1
    latent_size: int = 0  # of the auto-encoder's bottleneck; 0 for none, as in the paper


class Mamba(nn.Module):
    """The Mamba mixer. Its parameter names, shapes and initialisation are those of `mamba_ssm.Mamba`."""

    def __init__(self, d_model: int, d_state: int = 16, d_conv: int = 4, expand: int = 2) -> None:
        super().__init__()
        channel_count = expand * d_model
        rank = math.ceil(d_model / 16)
        self.in_proj = nn.Linear(d_model, 2 * channel_count, bias=False)
        self.conv1d = nn.Conv1d(channel_count, channel_count, d_conv, groups=channel_count, padding=d_conv - 1)
        self.x_proj = nn.Linear(channel_count, rank + 2 * d_state, bias=False)
        self.dt_proj = nn.Linear(rank, channel_count)
        self.A_log = nn.Parameter(torch.arange(1.0, d_state + 1).log().repeat(channel_count, 1))
        self.D = nn.Parameter(torch.ones(channel_count))
        self.out_proj = nn.Linear(channel_count, d_model, bias=False)
        log_steps = torch.empty(channel_count).uniform_(math.log(_MIN_INITIAL_STEP), math.log(_MAX_INITIAL_STEP))
        self.dt_proj.bias = nn.Parameter(torch.expm1(log_steps.exp()).log())  # the inverse of softplus

    def forward(self, sequence: Tensor) -> Tensor:
        """Map a (batch, length, d_model) sequence to one of the same shape."""
        return mix_sequence(sequence, self.get_weights(sequence.new_empty(0)), get_backend(sequence).scan)

    def is_fusible(self, sequence: Tensor) -> bool:
        """Return whether `sequence` has a shape, dtype and device that the fused kernels, which check none, support."""
        weight = self.out_proj.weight
        width = sequence.shape[-1]
        is_compatible = (weight.dtype, weight.device) == (sequence.dtype, sequence.device)
        return is_compatible and sequence.ndim == 3 and width in _FUSED_WIDTHS and weight.shape == (width, 2 * width)

    def get_weights(self, norm_weight: Tensor) -> BlockWeights:
        """Return the parameters, with the weight of the preceding RMS norm."""
        return BlockWeights(
            norm_weight,
            self.in_proj.weight,
            self.conv1d.weight,
            cast(Tensor, self.conv1d.bias),
            self.x_proj.weight,
            self.dt_proj.weight,
            self.dt_proj.bias,
            self.A_log,
            self.D,
            self.out_proj.weight,
        )


MixerFactory = Callable[[Architecture], nn.Module]


def create_mamba_mixer(architecture: Architecture) -> nn.Module:
    """Create a Mamba mixer with the sizes in `architecture`."""
    return Mamba(architecture.width, architecture.state_count, architecture.kernel_size)


class ResidualBlock(nn.Module):
    """An RMS norm and a mixer with a residual connection: equations 4 and 5 of the Mamba-AE paper."""

    def __init__(self, architecture: Architecture, create_mixer: MixerFactory = create_mamba_mixer) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(architecture.width, eps=NORM_EPSILON)
        self.mixer = create_mixer(architecture)

    def forward(self, sequence: Tensor) -> Tensor:
        """Map a (batch, length, width) sequence to one of the same shape, with a fused kernel where one applies."""
        apply_fused_block = get_backend(sequence).block
        if apply_fused_block and type(self.mixer) is Mamba and self.mixer.is_fusible(sequence):
            return apply_fused_block(sequence, self.mixer.get_weights(self.norm.weight))
        return sequence + self.mixer(self.norm(sequence))
