"""Wiener filters on groups of similar patches, guided by a pilot estimate."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from spinscout.compute.kernels import map_in_threads

MIN_SLICE_WIDTH = 14  # voxels; gives enough patches for a group
_STRIDE_VOXELS = 3  # between reference patches, which therefore overlap by about half
_MATCHING_COMPONENTS = 4  # the leading components contain nearly all contrast
_GROUPS_PER_SPATIAL_BASIS = 2  # adjacent groups overlap so much that a shared basis filters them equally well
_OUTSIDE_VALUE = 1e12  # excludes patches that cross the slice's border from matching
_RIDGE = 1e-7  # of the trace; LAPACK can fail to converge on a float32 matrix of low rank
_MATRICES_PER_THREAD = 64
_CPU_CHUNK_VALUES = 2**19  # fits in cache
_GPU_CHUNK_GROUPS = 4096


@dataclass(frozen=True, kw_only=True)
class FilterStage:
    """The parameters of one Wiener filter.

    Attributes:
        patch_width: In voxels.
        group_size: The number of patches that are filtered together.
        search_radius: The maximum displacement of a matching patch, in voxels.
        noise_factor: Multiplies the noise variance; higher values smooth more.
        pass_threshold: Coefficients whose square exceeds this many noise variances get a gain of 1.
    """

    patch_width: int
    group_size: int
    search_radius: int
    noise_factor: float
    pass_threshold: float | None = None


# The first stage recovers the detail that the network smoothed; the second shrinks the noise that passed with it.
STAGES = (
    FilterStage(patch_width=6, group_size=24, search_radius=9, noise_factor=1.5, pass_threshold=11.0),
    FilterStage(patch_width=5, group_size=48, search_radius=12, noise_factor=1.3),
)


def apply_wiener_filter(noisy: Tensor, pilot: Tensor, variance: Tensor, mask: Tensor, stage: FilterStage) -> Tensor:
    """Filter one slice.

    Args:
        noisy: (x, y, component) values.
        pilot: (x, y, component) estimate of the signal, which determines the groups and the gains.
        variance: (x, y) noise variance.
        mask: (x, y) voxels to filter.
        stage: The filter's parameters.

    Returns:
        (x, y, component) values, equal to `pilot` where no patch covers a voxel.
    """
    width, height, component_count = noisy.shape
    corners = _find_similar_patches(pilot[..., :_MATCHING_COMPONENTS].permute(2, 0, 1).contiguous(), mask, stage)
    steps = torch.arange(stage.patch_width, device=noisy.device)
    pixel_offsets = (steps[:, None] * height + steps).flatten()
    pixels_per_group = len(pixel_offsets) * stage.group_size

    def filter_chunk(chunk: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        index = (chunk[:, None] + pixel_offsets[:, None]).flatten()
        shape = (len(chunk), len(pixel_offsets), stage.group_size, component_count)
        data, guide = (
            image.reshape(-1, component_count).index_select(0, index).view(shape) for image in (noisy, pilot)
        )
        group_variance = variance.flatten()[index].view(len(chunk), -1).mean(dim=1)
        values, noise_gain = _filter_groups(data, guide, group_variance[:, None, None], stage)
        weight = (1 / (group_variance * noise_gain)).repeat_interleave(pixels_per_group)
        return index, values.view(-1, component_count).T * weight, weight

    bases_per_chunk = _CPU_CHUNK_VALUES // (pixels_per_group * component_count * _GROUPS_PER_SPATIAL_BASIS)
    chunks = corners.split(bases_per_chunk * _GROUPS_PER_SPATIAL_BASIS if noisy.is_cpu else _GPU_CHUNK_GROUPS)
    map_chunks = map_in_threads if noisy.is_cpu else map
    total = noisy.new_zeros(component_count, width * height)
    weights = noisy.new_zeros(width * height)
    for index, values, weight in map_chunks(filter_chunk, chunks):
        total.scatter_add_(1, index.expand(component_count, -1), values)
        weights.scatter_add_(0, index, weight)
    filtered = torch.where(weights[:, None] > 0, total.T / weights[:, None], pilot.reshape(-1, component_count))
    return filtered.reshape(noisy.shape)


def _find_similar_patches(guide: Tensor, mask: Tensor, stage: FilterStage) -> Tensor:
    """Match reference patches on a lattice over a (component, x, y) `guide`; return (group, patch) flat corners."""
    _, width, height = guide.shape
    radius = stage.search_radius
    search_width = 2 * radius + 1

    def make_lattice(size: int) -> tuple[Tensor, Tensor]:
        """Return the patches' start indices along an axis, and the (patch, voxel) matrix that sums over each."""
        last = size - stage.patch_width
        starts = torch.tensor([*range(0, last, _STRIDE_VOXELS), last], device=guide.device)
        return starts, ((torch.arange(size, device=guide.device) - starts[:, None]) // stage.patch_width == 0).float()

    x_starts, sum_x = make_lattice(width)
    y_starts, sum_y = make_lattice(height)
    padded = functional.pad(guide, (radius,) * 4, value=_OUTSIDE_VALUE)
    rows = []
    for shift in range(search_width):
        shifted = padded[:, shift : shift + width].unfold(2, height, 1).transpose(1, 2)  # (component, shift, x, y)
        rows.append(sum_x @ (shifted - guide[:, None]).square_().sum(dim=0) @ sum_y.T)
    distances = torch.stack(rows)
    distances[radius, radius] = -1  # the reference patch comes first, even among identical patches
    overlaps_mask = (sum_x @ mask.float() @ sum_y.T).flatten() > 0
    nearest = distances.flatten(0, 1).flatten(1).T[overlaps_mask].topk(stage.group_size, largest=False).indices
    displacements = (nearest // search_width - radius) * height + nearest % search_width - radius
    return (x_starts[:, None] * height + y_starts).flatten()[overlaps_mask, None] + displacements


def _compute_batch_axes(matrices: Tensor, *, shared_by: int = 1) -> Tensor:
    """Compute the principal axes, as columns, of each run of `shared_by` (dimension, sample) matrices."""
    gram = matrices @ matrices.mT
    gram /= gram.diagonal(dim1=1, dim2=2).sum(dim=1)[:, None, None] + 1e-20
    gram.diagonal(dim1=1, dim2=2).add_(_RIDGE)
    gram = functional.pad(gram, (0, 0, 0, 0, 0, -len(gram) % shared_by)).unflatten(0, (-1, shared_by)).sum(dim=1)
    # CUDA's solver processes matrices of over 32 rows one at a time, and is then several times slower than one core.
    axes = map_in_threads(lambda chunk: torch.linalg.eigh(chunk)[1], gram.cpu().split(_MATRICES_PER_THREAD))
    return torch.cat(list(axes)).to(matrices.device).repeat_interleave(shared_by, dim=0)[: len(matrices)]


def _filter_groups(data: Tensor, guide: Tensor, variance: Tensor, stage: FilterStage) -> tuple[Tensor, Tensor]:
    """Filter (group, pixel, patch, component) `data`; also return each group's sum of squared gains.

    Pixels and components are rotated to the principal axes of `guide`, so a local spectrum, such as a lesion's, is
    concentrated on one axis and survives the shrinkage. Across patches a fixed cosine basis is better, because learned
    axes there align with the noise.
    """
    group_count, pixel_count, patch_count, component_count = data.shape
    mean = data.mean(dim=(1, 2), keepdim=True)
    data = data - mean
    guide = guide - guide.mean(dim=(1, 2), keepdim=True)
    spectral_axes = _compute_batch_axes(guide.flatten(1, 2).mT)
    spatial_axes = _compute_batch_axes(guide.flatten(2), shared_by=_GROUPS_PER_SPATIAL_BASIS)
    steps = torch.arange(patch_count, device=data.device)
    cosines = functional.normalize(torch.cos(torch.pi * (steps[:, None] + 0.5) * steps / patch_count), dim=0)

    def transform_groups(groups: Tensor) -> Tensor:
        groups = (spatial_axes.mT @ groups.flatten(2)).view(group_count, -1, component_count)
        return (spectral_axes.mT @ groups.mT).view(group_count, -1, patch_count) @ cosines

    power = transform_groups(guide).square_()
    values = transform_groups(data)
    gain = power.div_(power + stage.noise_factor * variance)
    if stage.pass_threshold:
        gain.masked_fill_(values.square() > stage.pass_threshold * variance, 1)
    values = (values.mul_(gain) @ cosines.T).view(group_count, component_count, -1).mT @ spectral_axes.mT
    values = (spatial_axes @ values.view(group_count, pixel_count, -1)).view(data.shape) + mean
    return values, gain.square_().sum(dim=(1, 2)) + component_count
