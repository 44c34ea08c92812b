"""Networks that regress coefficient images from their coordinates."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from spinscout.compute.optimiser import Trainer
from spinscout.core.progress import ProgressCallback, ProgressEvent

_CELL_SIZES_VOXELS = (1, 2, 4, 8, 16)
_FEATURES_PER_GRID = 4
_HIDDEN_WIDTH = 32
_INITIAL_FEATURE_SD = 0.004  # small, so that the first estimate is flat
_FEATURE_GAIN = 2.5  # makes the grids learn faster than the head

_STEP_COUNT = 100
_LEARNING_RATE = 0.02
_DECAY_SLOPE = 2.5  # the learning rate falls linearly to 0 over the last 40% of the steps
_ADAM_BETAS = (0.9, 0.99)  # a short memory suits so few steps
_MIN_SIGNAL_VARIANCE = 0.05  # in noise variances; keeps a faint component trainable
_TOTAL_VARIATION_WEIGHT = 1.5  # in noise SDs
_TOTAL_VARIATION_SMOOTHING = 0.1  # in noise variances; makes the penalty differentiable at 0

PAPER_STEP_COUNT = 3000
_PAPER_HIDDEN_WIDTHS = (512,) * 4
_PAPER_LEARNING_RATE = 1e-3
_PAPER_OCTAVES = 6  # the paper does not give its encoding's size


class GridNetwork(nn.Module):
    """Feature grids at five resolutions, and a small head that maps each voxel's features to its values."""

    def __init__(self, width: int, height: int, component_count: int) -> None:
        super().__init__()
        self._size = (width, height)
        self.grids = nn.ParameterList(
            _INITIAL_FEATURE_SD * torch.randn(1, _FEATURES_PER_GRID, -(-width // cell), -(-height // cell))
            for cell in _CELL_SIZES_VOXELS
        )
        self.head = nn.Sequential(
            nn.Linear(_FEATURES_PER_GRID * len(_CELL_SIZES_VOXELS), _HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(_HIDDEN_WIDTH, component_count),
        )

    def forward(self) -> Tensor:
        """Compute the (x, y, component) image."""
        features = torch.cat([functional.interpolate(grid, self._size, mode="bilinear") for grid in self.grids], dim=1)
        return self.head(_FEATURE_GAIN * features[0].permute(1, 2, 0))


def fit_grid_network(network: GridNetwork, coefficients: Tensor, variance: Tensor, mask: Tensor) -> Tensor:
    """Train `network` on one slice, with a total variation penalty.

    The components share the penalty, so an edge in one is cheap in all. Its weight is in units of the noise, which
    prevents the network from fitting the noise without early stopping.

    Args:
        network: An untrained network, which is updated in place.
        coefficients: (x, y, component) noisy values.
        variance: (x, y) noise variance.
        mask: (x, y) voxels that have data.

    Returns:
        A smooth (x, y, component) estimate, which extends outside `mask`.
    """
    penalty_weight = _TOTAL_VARIATION_WEIGHT * coefficients.shape[2] ** 0.5
    mean = coefficients[mask].mean(dim=0)
    signal_sd = (coefficients[mask].var(dim=0, correction=0) - 1).clamp_min(_MIN_SIGNAL_VARIANCE).sqrt()
    target = coefficients - mean
    weight = (mask / (2 * variance))[..., None]

    def compute_loss() -> Tensor:
        values = network() * signal_sd
        origin = values[:-1, :-1]
        squared_gradient = ((values[1:, :-1] - origin).square() + (values[:-1, 1:] - origin).square()).sum(dim=2)
        data_term = ((values - target).square() * weight).sum()
        return data_term + penalty_weight * (squared_gradient + _TOTAL_VARIATION_SMOOTHING).sqrt().sum()

    trainer = Trainer(network.parameters(), compute_loss, betas=_ADAM_BETAS)
    for step in range(_STEP_COUNT):
        trainer.step(_LEARNING_RATE * min(1, _DECAY_SLOPE * (1 - step / _STEP_COUNT)))
    return network().detach() * signal_sd + mean


def fit_paper_network(
    coordinates: Tensor, coefficients: Tensor, *, step_count: int, progress: ProgressCallback
) -> Tensor:
    """Train the paper's RegressionNet: a positional encoding and a ReLU network, with the L2 norm as its loss.

    Args:
        coordinates: (voxel, axis) positions from -1 to 1.
        coefficients: (voxel, component) noisy values.
        step_count: The number of Adam steps.
        progress: Receives an event per step.

    Returns:
        The network's (voxel, component) output.
    """
    angles = (coordinates[..., None] * torch.pi * 2.0 ** torch.arange(_PAPER_OCTAVES).to(coordinates)).flatten(1)
    encoding = torch.cat([coordinates, angles.sin(), angles.cos()], dim=1)
    sizes = itertools.pairwise((encoding.shape[1], *_PAPER_HIDDEN_WIDTHS))
    layers = [layer for size in sizes for layer in (nn.Linear(*size), nn.ReLU())]
    network = nn.Sequential(*layers, nn.Linear(_PAPER_HIDDEN_WIDTHS[-1], coefficients.shape[1])).to(coordinates.device)
    trainer = Trainer(network.parameters(), lambda: torch.linalg.norm(network(encoding) - coefficients))
    for step in range(step_count):
        trainer.step(_PAPER_LEARNING_RATE)
        progress(ProgressEvent((step + 1) / step_count, "Denoising"))
    with torch.no_grad():
        return network(encoding)
