"""MNI152's tissue fractions on a coarse grid, cached on disk: importing nilearn takes longer than checking a scan."""

import io
import os
import zipfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import numpy as np
import platformdirs

from spinscout import __version__
from spinscout.core.image import FloatArray, Image, as_float32

_MIN_BRAIN_INTENSITY = 0.2  # of the T1 template's maximum, as in nilearn's brain mask


def load_tissue_fractions(grid_size: int) -> Image:
    """Return the (x, y, z, 3) fractions of brain, grey and white matter, on `grid_size` voxels per axis.

    A missing or corrupted cache file is rebuilt. If it cannot be written, each process computes the same values.
    """
    name = f"mni152-{grid_size}-{__version__}-nilearn-{metadata.version('nilearn')}.npz"
    path = platformdirs.user_cache_path("spinscout", appauthor=False) / name
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        arrays = np.load(io.BytesIO(path.read_bytes()))  # the archive's CRC detects corruption
        return Image(arrays["fractions"], arrays["affine"])
    tissues = _compute_tissue_fractions(grid_size)
    with suppress(OSError):
        _write_cache(path, tissues)
    return tissues


def _write_cache(path: Path, tissues: Image) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{os.getpid()}.npz")
    try:
        np.savez(temporary_path, fractions=tissues.data, affine=tissues.affine)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _compute_tissue_fractions(grid_size: int) -> Image:
    from nilearn import datasets

    t1 = datasets.load_mni152_template()
    grid_to_source = np.diag([*np.divide(t1.shape, grid_size), 1])
    grid_to_source[:3, 3] = (np.diag(grid_to_source)[:3] - 1) / 2
    volumes = (
        as_float32(np.asarray(t1.dataobj) > _MIN_BRAIN_INTENSITY),
        np.asarray(datasets.load_mni152_gm_template().dataobj),
        np.asarray(datasets.load_mni152_wm_template().dataobj),
    )
    fractions = np.stack([_downsample_volume(volume, grid_size) for volume in volumes], axis=3)
    return Image(fractions, t1.affine @ grid_to_source)


def _downsample_volume(volume: FloatArray, grid_size: int) -> FloatArray:
    """Average over `grid_size` equal intervals of each axis, without BLAS, whose digits depend on the processor."""
    for size in volume.shape:
        edges = np.linspace(0, size, grid_size + 1)
        weights = np.diff(np.clip(edges[None] - np.arange(size)[:, None], 0, 1), axis=1) * grid_size / size
        planes = [sum(column[index] * volume[index] for index in np.flatnonzero(column)) for column in weights.T]
        volume = np.stack(planes, axis=-1)
    return as_float32(volume)
