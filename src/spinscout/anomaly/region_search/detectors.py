"""Detectors. Each takes whitened spectra and returns the part of each that healthy tissue does not explain."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from spinscout.anomaly.mamba.autoencoder import AutoEncoder
from spinscout.anomaly.mamba.block import Architecture
from spinscout.anomaly.region_search.whitening import LEADING, Space
from spinscout.compute.optimiser import Trainer
from spinscout.core.progress import ProgressCallback, ProgressEvent

DEFAULT_ARCHITECTURE = Architecture(width=16, state_count=8, kernel_size=1, latent_size=16)
BATCH = 64
STEPS = 900
RATE = 6e-3


class Detector(nn.Module):
    """Mahalanobis distance: healthy tissue is one Gaussian, so all of a spectrum's distance from the centre counts.

    The other detectors refine this within the leading principal components; beyond those, healthy spectra hold only
    noise, and anything found there is unexplained.
    """

    def __init__(self, space: Space, lengths: Sequence[int]) -> None:
        super().__init__()
        self.leading = min(LEADING, len(space.centre))

    def fit(self, white: Tensor, steps: int, progress: ProgressCallback) -> None:
        """Learn from healthy (voxel, component) spectra, which lie on the CPU."""

    def unexplained(self, leading: Tensor) -> Tensor:
        """Return the residual of the (voxel, component) leading components."""
        return leading

    def forward(self, white: Tensor) -> Tensor:
        """Return the residual of whitened (voxel, component) spectra."""
        return torch.cat([self.unexplained(white[:, : self.leading]), white[:, self.leading :]], dim=1)


class Mixture(Detector):
    """Healthy tissue is a Gaussian mixture. The result is the mean shift that would have brought a voxel from it."""

    COMPONENTS = 6

    def __init__(self, space: Space, lengths: Sequence[int]) -> None:
        super().__init__(space, lengths)
        self.log_weights = nn.Parameter(torch.zeros(self.COMPONENTS))
        self.means = nn.Parameter(torch.zeros(self.COMPONENTS, self.leading))
        self.precisions = nn.Parameter(torch.zeros(self.COMPONENTS, self.leading, self.leading))

    def fit(self, white: Tensor, steps: int, progress: ProgressCallback) -> None:
        """Fit the mixture by expectation maximisation."""
        from sklearn.mixture import GaussianMixture

        mixture = GaussianMixture(
            self.COMPONENTS, reg_covar=0.05, max_iter=500, random_state=int(torch.randint(2**31, ()))
        )
        mixture.fit(white[:, : self.leading].double().numpy())
        widened = mixture.covariances_ + np.eye(self.leading)  # by the shifts' own scatter
        log_weights = np.log(mixture.weights_) - np.linalg.slogdet(widened)[1] / 2
        values = {"log_weights": log_weights, "means": mixture.means_, "precisions": np.linalg.inv(widened)}
        self.load_state_dict({name: torch.tensor(value) for name, value in values.items()})

    def unexplained(self, leading: Tensor) -> Tensor:
        """Return the posterior mean shift."""
        differences = leading - self.means[:, None]
        shifts = differences @ self.precisions
        belonging = (self.log_weights[:, None] - (differences * shifts).sum(dim=2) / 2).softmax(dim=0)
        return (belonging[..., None] * shifts).sum(dim=0)


class ResidualRegressor(Detector):
    """A network that is shown healthy spectra with random shifts added, and learns to tell the two apart.

    Trained to copy its input, an auto-encoder learns to copy lesions too. Trained to undo shifts, it must learn where
    healthy spectra lie: CSF, white matter and their mixtures are kept, and a step off them in any direction is not.
    """

    def fit(self, white: Tensor, steps: int, progress: ProgressCallback) -> None:
        """Train the network to predict random shifts added to healthy spectra."""
        healthy = white[:, : self.leading]
        distances = healthy.norm(dim=1)
        usual = float(distances.median())
        # Rare tissues are drawn more often, and roughened in proportion: a few animals can't show all their variety.
        batches = torch.multinomial(distances.clamp(1e-3, 4 * usual), steps * BATCH, replacement=True).split(BATCH)
        roughness = 0.3 * (distances[:, None] - usual).clamp_min(0) / self.leading**0.5
        trainer = Trainer(
            self.parameters(),
            lambda spectra, shifts: (self.unexplained(spectra + shifts) - shifts).square().mean(),
            (0.9, 0.99),
        )
        for step, rows in enumerate(batches):
            spectra = healthy[rows] * (1 + 0.15 * torch.randn(BATCH, 1)) + roughness[rows] * torch.randn(
                BATCH, self.leading
            )
            shifts = 1.6 * torch.rand(BATCH, 1) * torch.randn(BATCH, self.leading)
            loss = trainer.step(RATE * min((step + 1) / 30, 1, 2 * (1 - step / steps)), spectra, shifts)
            if step % 10 == 0:
                progress(ProgressEvent(step / steps, "Training", loss.item()))


def _compressed(white: Tensor) -> Tensor:
    """CSF lies dozens of SDs from grey matter, which no small network spans evenly."""
    return 3 * torch.asinh(white / 3)


class PlainAutoEncoder(ResidualRegressor):
    """A multilayer perceptron with a bottleneck."""

    def __init__(self, space: Space, lengths: Sequence[int]) -> None:
        super().__init__(space, lengths)
        sizes = itertools.pairwise((self.leading, 96, DEFAULT_ARCHITECTURE.latent_size, 96))
        layers = [layer for size in sizes for layer in (nn.Linear(*size), nn.SiLU())]
        self.network = nn.Sequential(*layers, nn.Linear(96, self.leading))

    def unexplained(self, leading: Tensor) -> Tensor:
        """Return the predicted shift."""
        return self.network(_compressed(leading))


class MambaDetector(ResidualRegressor):
    """The Mamba auto-encoder reads the spectrum along its offsets, with a channel for each power."""

    def __init__(self, space: Space, lengths: Sequence[int]) -> None:
        super().__init__(space, lengths)
        self.network = AutoEncoder(DEFAULT_ARCHITECTURE, max(lengths), len(lengths))
        parts = torch.from_numpy(space.axes[:, : self.leading].copy()).split(list(lengths))
        # (component, offset, power); a power with fewer offsets ends in zeros.
        self.shapes: Tensor
        self.register_buffer("shapes", nn.utils.rnn.pad_sequence(list(parts)).permute(2, 0, 1).contiguous(), False)
        self._gain = (len(space.centre) / self.leading) ** 0.5

    def unexplained(self, leading: Tensor) -> Tensor:
        """Return the predicted shift."""
        spectra = torch.tensordot(_compressed(leading) * self._gain, self.shapes, dims=1)
        return self.network(spectra)[0].flatten(1) @ self.shapes.flatten(1).T / self._gain


DETECTORS: dict[str, type[Detector]] = {
    "mamba": MambaDetector,
    "mahalanobis": Detector,
    "gmm": Mixture,
    "autoencoder": PlainAutoEncoder,
}
