"""Work in space on the (voxel, ...) values of a mask, on the device that holds them."""

from functools import lru_cache, partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import pad

from spinscout.core.image import BoolArray, IntArray, as_float32
from spinscout.numerics.masks import find_bounding_box

_BLOCK = 512  # voxels that stay in a CPU's cache
_REACH_VOXELS = 15
_SLICE_VOXELS = 3  # the distance between slices


@lru_cache(64)
def _gaussian(sigma_voxels: float, device: torch.device, size: int) -> Tensor:
    steps = np.arange(size)[:, None] - np.arange(size)
    weights = np.exp(-0.5 * (steps / sigma_voxels) ** 2) * (np.abs(steps) <= 3 * sigma_voxels + 0.5)
    return torch.tensor(as_float32(weights / np.sqrt(2 * np.pi) / sigma_voxels), device=device)


class Grid:
    """Spatial operations on the voxels of an (x, y, slice) mask."""

    def __init__(self, mask: BoolArray, device: torch.device) -> None:
        self.mask = mask[find_bounding_box(mask)]
        self.device, self.points = device, np.argwhere(self.mask)
        self._shape = self.mask.shape[2], *self.mask.shape[:2]  # slices first, for products in plane
        self._places = torch.as_tensor(np.ravel_multi_index(np.roll(self.points.T, 1, 0), self._shape), device=device)

    def blurred(self, values: Tensor, sigma_voxels: float) -> Tensor:
        """(..., voxel) values under a Gaussian in plane, with zeros outside the mask."""
        kernel = partial(_gaussian, sigma_voxels, self.device)
        return self._voxels(kernel(self._shape[1]) @ self._volume(values, 0) @ kernel(self._shape[2]))

    def distances(self, region: BoolArray) -> Tensor:
        """Of each voxel from a (voxel,) region, in voxels. Beyond a reach they are infinite."""
        steps, sides = (_SLICE_VOXELS, 1, 1), find_bounding_box(self._on_host(region))
        volume = self._volume(torch.as_tensor(np.where(region, 0, np.float32(np.inf)), device=self.device), torch.inf)
        box = [sides[2], *sides[:2]]
        for axis in (2, 1, 0):  # each pass widens the box that holds finite values
            reach, own = min(_REACH_VOXELS // steps[axis], self._shape[axis] - 1), box[axis]
            box[axis] = slice(max(own.start - reach, 0), own.stop + reach)
            part = volume[tuple(box)].movedim(axis, -1)
            costs = volume.new_tensor((steps[axis] * np.arange(-reach, reach + 1)) ** 2)[:, None]
            shifted = pad(part, (reach, reach), value=torch.inf).unfold(2, part.shape[2], 1)
            part.copy_((shifted + costs).amin(dim=2))
        return self._voxels(volume).sqrt()

    def parts(self, region: BoolArray) -> IntArray:
        """The number of each voxel's connected part of a (voxel,) region, or 0."""
        return np.asarray(ndimage.label(self._on_host(region))[0][self.mask])

    def steadiness(self, residuals: Tensor) -> Tensor:
        """Each voxel's weight: near 0 where its (voxel, frame) residual is far from all its neighbours'.

        Slight motion leaves that at ventricles and rims, in bands one voxel wide. A lesion's border is no band.
        """
        own = torch.arange(len(residuals), device=residuals.device)
        rows, block = pad(self._volume(own, -1), (1, 1, 1, 1), value=-1), _BLOCK * (1 if residuals.is_cpu else 64)
        sides = rows[:, 2:, 1:-1], rows[:, :-2, 1:-1], rows[:, 1:-1, 2:], rows[:, 1:-1, :-2]
        neighbours = self._voxels(torch.stack(sides))

        def gaps_of(part: Tensor, others: Tensor) -> Tensor:
            return residuals.index_select(0, others.flatten()).view(4, *part.shape).sub_(part).norm(dim=2)

        gaps = torch.cat(list(map(gaps_of, residuals.split(block), neighbours.clamp_min(0).split(block, 1))), dim=1)
        gaps = gaps.square().masked_fill(neighbours < 0, torch.nan)
        # Along a band the neighbours are alike too, so the worse of the two axes counts.
        gap = torch.fmax(torch.fmin(gaps[0], gaps[1]), torch.fmin(gaps[2], gaps[3])).nan_to_num()
        usual = 3 * gap.median() + 0.1 * residuals.norm(dim=1).square()  # a strong lesion is uneven too
        return 1 / (1 + (gap / (usual + 1e-12)).clamp_max(100) ** 4) + 1e-6

    def _on_host(self, region: BoolArray) -> BoolArray:
        volume = np.zeros(self.mask.shape, bool)
        volume[self.mask] = region
        return volume

    def _volume(self, values: Tensor, outside: float) -> Tensor:
        volume = values.new_full((*values.shape[:-1], int(np.prod(self._shape))), outside)
        return volume.index_copy_(-1, self._places, values).unflatten(-1, self._shape)

    def _voxels(self, volume: Tensor) -> Tensor:
        return volume.flatten(-3).index_select(-1, self._places)
