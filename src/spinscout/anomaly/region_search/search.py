"""Finding the connected regions whose unexplained spectra differ from their surroundings'.

A voxel's own distance sums noise over every frame. A region's mean shows which way the lesion moves the spectrum, and
along that one direction single voxels separate well. So: find a region, take its signature, redraw it, and repeat.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spinscout.anomaly.region_search.grid import Grid
from spinscout.compute.device import limit_torch_threads
from spinscout.compute.kernels import map_in_threads
from spinscout.core.image import BoolArray, FloatArray, as_float32
from spinscout.numerics.pca import compute_principal_axes

_PATCH_VOXELS = 14  # healthy tissue varies in patches of about this size, which average out no faster than that
_SURROUNDINGS_VOXELS = 5
_SEARCH_COMPONENTS = 16
HALO = 0.25  # the likeness above which a voxel goes with a finding, and is not searched again
_LARGEST_SHARE = 0.7
_FULLNESS_OF_A_DISC = 0.75


@dataclass(frozen=True)
class Residuals:
    """What a detector leaves unexplained. It stays on a card, since a volume's is slow to fetch and to search."""

    grid: Grid
    white: Tensor  # (voxel, frame): whitened, and turned back so that a value still belongs to its frame
    z: Tensor  # (voxel, frame): the spectrum less the expected one
    weights: Tensor  # (voxel,): how predictable each is
    steadiness: Tensor  # (voxel,)


@dataclass(frozen=True)
class RegionCandidate:
    """A connected region with its spectral signature and contrast."""

    region: BoolArray  # (voxel,)
    signature: FloatArray  # (frame,): the region's mean less that of its surroundings
    likeness: FloatArray  # (voxel,): 0 like the surroundings, 1 like the region
    contrast: float  # the signature's length in standard errors


class Search:
    """An iterative matched-filter search in the residuals of one exam."""

    def __init__(self, residuals: Residuals, ignored: BoolArray | None = None) -> None:
        """`ignored` voxels are already found."""
        self._grid, self._white, self._steadiness = residuals.grid, residuals.white, residuals.steadiness
        # MPS is not thread-safe.
        self._map: Callable[..., Iterator[Any]] = map_in_threads if self._white.is_cpu else map
        self._free = np.ones(len(self._white), bool) if ignored is None else ~ignored
        weights, self._is_free = residuals.weights * residuals.steadiness, self._tensor(self._free)
        self._weights = torch.where(self._is_free, weights / weights.median(), 1e-6)

    def best(self) -> RegionCandidate:
        """The strongest finding. Between two about as strong, the smaller is likelier to be the lesion."""
        return max(
            self._map(self.refined, self._seeds()), key=lambda one: one.contrast * (1 - one.region.mean()) ** 0.4
        )

    def opposite(self, finding: RegionCandidate) -> RegionCandidate:
        """The same boundary, with the other side as the lesion."""
        return self.refined(self._free & ~finding.region)

    def signature(self, region: BoolArray) -> FloatArray:
        """Of a region that was found in another way."""
        inside, outside = self._means(self._tensor(np.stack([region, ~region])) + 1e-6)
        return (inside - outside).cpu().numpy()

    @limit_torch_threads()
    def refined(self, region: BoolArray) -> RegionCandidate:
        """Redraw a region, at half of its own signature, until it settles."""
        for remaining in reversed(range(8)):
            inside = self._tensor(region)
            distance = self._grid.distances(region)
            # Near voxels count most, so that a gradient across the brain, such as B1's, does not pass for a signature.
            near = (self._is_free & ~inside) * (0.12 + (-distance / _SURROUNDINGS_VOXELS).exp())
            own, around = self._means(torch.stack([inside.float(), near]))
            signature = own - around
            along = (self._white @ signature - around @ signature) / (signature @ signature).clamp_min(1e-20)
            parts = self._grid.parts((self._smooth(along, 1.1) > 0.5).cpu().numpy() & self._free)
            overlaps = np.bincount(parts[region], self._weights[inside].cpu().numpy())[1:]
            redrawn = parts == 1 + overlaps.argmax() if overlaps.any() else region
            is_settled = np.count_nonzero(redrawn != region) <= np.count_nonzero(region) // 100
            if not remaining or is_settled or np.count_nonzero(redrawn) > _LARGEST_SHARE * np.count_nonzero(self._free):
                break
            region = redrawn
        # Healthy tissue between lesions differs from its surroundings too, but it is not itself unexplained.
        contrast = signature.norm().minimum(1.5 * own.norm()) / self._variance(self._weights[inside].sum()).sqrt()
        # A thin band is more often a white-matter tract that differs from the training animals' than a lesion.
        radius = np.sqrt(np.bincount(self._grid.points[region, 2]).max() / np.pi)
        contrast *= (self._smooth(inside.float(), 0.35 * radius)[inside].mean() / _FULLNESS_OF_A_DISC).clamp_max(1)
        contrast *= (2 * self._steadiness[inside].mean()).clamp_max(1)  # unsteady voxels are what motion leaves
        # Healthy patches far from the region may lean its way by chance; a second lesion is a finding of its own.
        likeness = self._smooth(along, 0.5) - 0.3 * (distance / 4).clamp_max(1.5) ** 2
        likeness = torch.where(distance > 3, likeness.clamp_max(HALO), likeness)
        return RegionCandidate(region, signature.cpu().numpy(), likeness.cpu().numpy(), float(contrast))

    def _seeds(self) -> list[BoolArray]:
        """At each of several sizes, the disc that differs most from the rest."""
        middle, some = self._means(self._is_free[None])[0], slice(None, None, len(self._white) // 5000 + 1)
        axes = compute_principal_axes(((self._white[some] - middle) * self._weights[some, None].sqrt()).cpu().numpy())[
            1
        ]
        leading = self._tensor(as_float32(axes[:, :_SEARCH_COMPONENTS].T).copy())
        centred, points = leading @ self._white.T - (leading @ middle)[:, None], self._grid.points

        @limit_torch_threads()
        def disc(sigma: float) -> BoolArray:
            covered = 4 * np.pi * sigma**2 * self._grid.blurred(self._weights, sigma)
            scores = self._smooth(centred, sigma).square().sum(dim=0) / self._variance(covered)
            centre = points[int(torch.where(self._is_free, scores, -1).argmax())]
            seed = (points[:, 2] == centre[2]) & self._free
            seed[seed] = np.hypot(*(points[seed] - centre).T[:2]) <= 1.5 * sigma
            return np.asarray(seed)

        area = self._grid.mask.sum(axis=(0, 1)).max()
        seeds = self._map(disc, np.geomspace(1, max(np.sqrt(area) / 5.5, 1.5), 5).tolist())
        return [seed for seed in seeds if (self._free & ~seed).any()]

    def _variance(self, inside: Tensor) -> Tensor:
        """Of the difference between the means of `inside` voxels' worth of weight and the others.

        Its terms are for noise, for the odd vessel or rim voxel, and for patches.
        """
        sizes = torch.stack([inside.clamp_min(1e-3), (self._weights.sum() - inside).clamp_min(1)])
        return (0.5 / sizes + 20 / sizes**2 + 1 / (1 + sizes / _PATCH_VOXELS)).sum(dim=0)

    def _means(self, shares: Tensor) -> Tensor:
        weights = self._weights * shares
        return weights @ self._white / weights.sum(dim=1, keepdim=True)

    def _smooth(self, values: Tensor, sigma_voxels: float) -> Tensor:
        total = self._grid.blurred(values * self._weights, sigma_voxels)
        return total / self._grid.blurred(self._weights, sigma_voxels)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self._white.device)
