"""Imaging artefacts that no ASL metric was written for, on (x, y, slice, volume) magnitude images.

`severity` is from 0 to 1, and y is the phase-encoding axis. Two calls with equal seeds give the same geometry, so a
series and its M0 agree. `HELD_OUT` types are used for no tuning and no training.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage


def interpolate_range(severity, mildest, strongest):
    return mildest + severity * (strongest - mildest)


def compute_head_mask(image):
    mean = ndimage.gaussian_filter(image.data.mean(axis=3), (1, 1, 0))
    mask = mean > 0.2 * np.percentile(mean, 98, axis=(0, 1), keepdims=True).clip(0.2 * np.percentile(mean, 98))
    return ndimage.binary_fill_holes(mask, axes=(0, 1))


def add_ghosting(image, severity, generator):
    """A Nyquist ghost of 5-20%, from a phase error that is linear along the readout and varies by 5% over time."""
    slope = generator.uniform(-1, 1) * np.linspace(-1, 1, image.data.shape[0])[:, None, None, None]
    variation = 1 + 0.05 * generator.standard_normal(image.data.shape[3])
    phase = interpolate_range(severity, 0.05, 0.2) * (1 + slope) * variation
    ghost = np.roll(image.data, image.data.shape[1] // 2, axis=1)
    return image.with_data(np.abs(image.data * np.cos(phase) + ghost * np.sin(phase)))


def add_distortion(image, severity, generator):
    """EPI displacements of up to 8-24 mm above the sinuses and the ear canals, with pile-up of the signal."""
    spacing_mm = np.array(image.spacing_mm)
    indices = np.moveaxis(np.indices(image.grid_shape), 0, -1)
    positions = image.to_ras(indices)
    centre = positions[compute_head_mask(image)].mean(axis=0)
    sign = generator.choice([-1, 1])
    field = sum(
        weight * np.exp(-(((positions - centre - offset) / 25) ** 2).sum(axis=-1) / 2)
        for offset, weight in (((0, 55, -20), 1), ((55, 0, -35), -0.7), ((-55, 0, -35), -0.7))
    )
    shift = sign * interpolate_range(severity, 8, 24) * field / spacing_mm[1]
    coordinates = np.indices(image.grid_shape).astype(float)
    coordinates[1] += shift
    jacobian = np.abs(1 + np.gradient(shift, axis=1))
    volumes = [ndimage.map_coordinates(volume, coordinates, order=3) for volume in np.moveaxis(image.data, 3, 0)]
    return image.with_data(np.abs(np.stack(volumes, axis=-1)) * jacobian[..., None])


def add_z_blurring(image, severity, generator):
    """The Lorentzian point-spread function of T2 decay along a 3D echo train, with a FWHM of 1-3 slices."""
    distances = np.arange(-8, 9)
    kernel = 1 / (1 + (2 * distances / interpolate_range(severity, 1, 3)) ** 2)
    return image.with_data(ndimage.convolve1d(image.data, kernel / kernel.sum(), axis=2, mode="nearest"))


def add_wrap_around(image, severity, generator):
    """A field of view that is off centre, so that 10-35 mm of the head alias to the opposite edge."""
    rows = np.flatnonzero(compute_head_mask(image).any(axis=(0, 2)))
    depth = round(interpolate_range(severity, 10, 35) / image.spacing_mm[1])
    shift = generator.choice([-rows[0] - depth, image.data.shape[1] - 1 - rows[-1] + depth])
    affine = image.affine.copy()
    affine[:3, 3] -= shift * affine[:3, 1]
    return replace(image, data=np.roll(image.data, shift, axis=1), affine=affine)


def add_fat_shift(image, severity, generator):
    """Unsuppressed fat at 20-80% of the tissue signal: the outer 8 mm, shifted by 15-30 mm, varying by 2% over time."""
    mask = compute_head_mask(image)
    depth_mm = np.stack(
        [ndimage.distance_transform_edt(plane, image.spacing_mm[:2]) for plane in np.moveaxis(mask, 2, 0)], axis=-1
    )
    shift = generator.choice([-1, 1]) * generator.uniform(15, 30) / image.spacing_mm[1]
    ring = ndimage.shift((mask & (depth_mm <= 8)).astype(float), (0, shift, 0), order=1, mode="grid-wrap")
    levels = image.data[mask].mean(axis=0) * (1 + 0.02 * generator.standard_normal(image.data.shape[3]))
    return image.with_data(image.data + interpolate_range(severity, 0.2, 0.8) * ring[..., None] * levels)


def add_zipper(image, severity, generator):
    """Interference at one readout frequency, at 3-15% of the median tissue signal, with a random phase per line."""
    mask = compute_head_mask(image)
    column = round(generator.uniform(0.25, 0.75) * image.data.shape[0])
    amplitude = interpolate_range(severity, 0.03, 0.15) * np.median(image.data[mask])
    shape = image.data.shape[1:]
    interference = (generator.standard_normal(shape) + 1j * generator.standard_normal(shape)) / np.sqrt(2)
    data = image.data.astype(np.float32)
    data[column] = np.abs(data[column] + amplitude * interference)
    return image.with_data(data)


TUNING = {"ghosting": add_ghosting, "distortion": add_distortion, "z-blurring": add_z_blurring}
HELD_OUT = {"wrap-around": add_wrap_around, "fat shift": add_fat_shift, "zipper": add_zipper}
