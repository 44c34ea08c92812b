"""Transforms from (scan, x, y, z) perfusion maps to the VAE-GAN's (scan, channel, x, y) input images.

Intensities are in units of mean grey matter.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spinscout.asl.registration.template import GRID_SIZE
from spinscout.core.image import FloatArray

_BLOCK_SIZE = 4  # voxels per axis
_BLOCK_COUNT = GRID_SIZE // _BLOCK_SIZE
_FEATURE_COUNT = 3  # mean, log SD and skewness
_VALUE_RANGE = (-3.0, 6.0)  # limits the influence of extreme voxels
_MAX_MEDIAN_SCANS = 48  # bounds the memory for the cohort's median
# The mask contains the perfused tissue that nearly all scans cover.
_MIN_MEDIAN_PERFUSION = 0.3
_MIN_COVERAGE = 0.9
_VARIANCE_OFFSET = 0.01  # keeps the log SD and the skewness finite in a uniform block
# These weights give all three features about the same variance.
_LOG_SD_WEIGHT = 0.6
_SKEWNESS_WEIGHT = 0.3

# The SDs of the augmentations, which exceed the variation between normal scans.
_GAIN_FIELD_SD = 0.4
_HEMISPHERE_GAIN_SD = 0.25
_TEXTURE_OFFSET_SD = 0.3
_TEXTURE_FIELD_SD = 0.1
_NOISE_SD = 0.25
# Knots per axis of the random fields.
_GAIN_FIELD_KNOTS = 4
_TEXTURE_FIELD_KNOTS = 2


@dataclass(frozen=True)
class CentralSliceTransform:
    """The paper's input: the central axial slice."""

    channel_count: ClassVar[int] = 1
    image_size: ClassVar[int] = GRID_SIZE

    @classmethod
    def fit(cls, volumes: FloatArray) -> Self:
        """Return the transform, which has no parameters."""
        return cls()

    def extract_images(self, volumes: FloatArray) -> Tensor:
        """Return the central slices, with 0 outside the field of view."""
        return _to_clipped_tensor(volumes[:, None, :, :, GRID_SIZE // 2]).nan_to_num_(0)

    def augment_images(self, images: Tensor) -> Tensor:
        """Return `images` unchanged: the paper uses no augmentation."""
        return images


@dataclass(frozen=True)
class BlockStatisticsTransform:
    """The blockwise mean, log SD and skewness of a map's residual from the cohort's median, with slices as channels.

    Noise, vessels and motion edges are too fine and too random for a latent code, so they enter through statistics.

    Attributes:
        median_volume: (x, y, z) left-right symmetric median map; NaN outside the mask.
        median_image: (channel, x, y) median of the cohort's statistics, which is subtracted from each image.
    """

    median_volume: FloatArray
    median_image: FloatArray
    channel_count: ClassVar[int] = _FEATURE_COUNT * _BLOCK_COUNT
    image_size: ClassVar[int] = _BLOCK_COUNT

    @classmethod
    def fit(cls, volumes: FloatArray) -> Self:
        """Estimate the medians from evenly spaced scans of the cohort."""
        sample = _to_clipped_tensor(volumes[:: math.ceil(len(volumes) / _MAX_MEDIAN_SCANS)])
        coverage = sample.isfinite().float().mean(dim=0)
        median = sample.nanmedian(dim=0).values
        median = (median + median.flip(0)) / 2
        median[(median < _MIN_MEDIAN_PERFUSION) | (coverage + coverage.flip(0) < 2 * _MIN_COVERAGE)] = torch.nan
        uncentred = cls(median.numpy(), np.zeros((cls.channel_count, _BLOCK_COUNT, _BLOCK_COUNT), np.float32))
        images = torch.cat([uncentred.extract_images(volume[None]) for volume in sample.numpy()])
        median_image = images.median(dim=0).values
        return cls(uncentred.median_volume, ((median_image + median_image.flip(1)) / 2).numpy())

    @cached_property
    def _mask_fractions(self) -> Tensor:
        return _average_blocks(torch.from_numpy(self.median_volume).isfinite().float()[None])

    @cached_property
    def _block_perfusion(self) -> Tensor:
        return _average_blocks(torch.from_numpy(self.median_volume).nan_to_num(0)[None])

    def extract_images(self, volumes: FloatArray) -> Tensor:
        """Return the centred statistics, each weighted by the fraction of its block that is inside the mask."""

        def average_in_mask(values: Tensor) -> Tensor:
            return _average_blocks(values.nan_to_num(0)) / self._mask_fractions.clamp_min(1e-6)

        residual = _to_clipped_tensor(volumes).nan_to_num_(0) - torch.from_numpy(self.median_volume)
        mean = average_in_mask(residual)
        mean_square = average_in_mask(residual**2)
        sd = ((mean_square - mean**2).clamp_min(0) + _VARIANCE_OFFSET).sqrt()
        skewness = (average_in_mask(residual**3) - 3 * mean * mean_square + 2 * mean**3) / sd**3
        features = [mean, _LOG_SD_WEIGHT * sd.log(), _SKEWNESS_WEIGHT * skewness]
        images = torch.cat([feature * self._mask_fractions for feature in features], dim=1)
        return images - torch.from_numpy(self.median_image)

    def augment_images(self, images: Tensor) -> Tensor:
        """Flip left and right at random, and add smooth perturbations that normal scans do not have.

        An encoder ignores whatever is constant in training, and an artefact that does not change the latent code has
        no distance. The perturbations are generic: the only anatomical prior is that territories meet at the midline.
        """
        scan_count = len(images)

        def draw_scalars() -> Tensor:
            return torch.randn(scan_count, 1, 1, 1)

        def draw_fields(knot_count: int) -> Tensor:
            knots = torch.randn(scan_count, 1, *[knot_count] * 3)
            return functional.interpolate(knots, [_BLOCK_COUNT] * 3, mode="trilinear")[:, 0]

        def draw_texture() -> Tensor:
            texture = _TEXTURE_OFFSET_SD * draw_scalars() + _TEXTURE_FIELD_SD * draw_fields(_TEXTURE_FIELD_KNOTS)
            return texture * self._mask_fractions

        images = torch.where(draw_scalars() > 0, images, images.flip(2))
        hemisphere_signs = torch.linspace(-1, 1, _BLOCK_COUNT).sign()[:, None]
        gain = _GAIN_FIELD_SD * draw_fields(_GAIN_FIELD_KNOTS) + _HEMISPHERE_GAIN_SD * hemisphere_signs * draw_scalars()
        weights = self._block_perfusion / self._block_perfusion.sum().clamp_min(1e-6)
        gain -= (gain * weights).sum((1, 2, 3), keepdim=True)  # input maps are normalised to their mean
        perturbation = torch.cat([gain * self._block_perfusion, draw_texture(), draw_texture()], dim=1)
        noise = _NOISE_SD * torch.randn_like(images) * self._mask_fractions.repeat(1, _FEATURE_COUNT, 1, 1)
        return images + perturbation + noise


InputTransform = CentralSliceTransform | BlockStatisticsTransform


def _to_clipped_tensor(volumes: FloatArray) -> Tensor:
    return torch.from_numpy(np.array(volumes, np.float32)).clamp_(*_VALUE_RANGE)


def _average_blocks(volumes: Tensor) -> Tensor:
    """Reduce (scan, x, y, z) to the (scan, z, x, y) means of its blocks."""
    return functional.avg_pool3d(volumes[:, None], _BLOCK_SIZE)[:, 0].permute(0, 3, 1, 2)
