"""Phantoms written as formulas of position and offset, which share no code with the product or its simulator."""

import json

import nibabel
import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit

from spinscout.cest.series import Saturation, Series
from spinscout.core.image import Image

OFFSETS = np.r_[-20, -10, -8, -6:6.01:0.25, 8, 10, 20]
LINES = {"water": (0.8, 1.4, 0), "mt": (0.1, 30, -1), "amide": (0.04, 1.2, 3.5), "noe": (0.06, 3, -3.5)}
_INCLUSIONS = [(-3, 1.5, 0, 1.6, 0.5), (2.5, 2, 2, 1.1, -0.4), (1, -2.5, -2, 1.8, 0.35), (-2, -2, 1, 0.9, -0.5)]


def compute_z(offsets, b0=0.0, lines=LINES):
    """Return (..., offset) Z for (...) water frequencies."""
    distance = np.asarray(offsets, float) - np.asarray(b0)[..., None]
    return 1 - sum(
        amplitude * (fwhm / 2) ** 2 / ((fwhm / 2) ** 2 + (distance - centre) ** 2)
        for amplitude, fwhm, centre in lines.values()
    )


def make_grid(shape=(40, 36, 1), spacing=(0.5, 0.5, 1), pose=None):
    """Return an empty image centred on the origin."""
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = -np.multiply(spacing, np.subtract(shape, 1)) / 2
    return Image(np.zeros(shape, np.float32), affine if pose is None else pose @ affine)


def compute_positions(image):
    return nibabel.affines.apply_affine(image.affine, np.moveaxis(np.indices(image.data.shape[:3]), 0, -1))


def make_rigid_matrix(shift=(0, 0, 0), degrees=0.0, about=2):
    matrix = np.eye(4)
    angle = np.radians(degrees)
    first = (about + 1) % 3
    second = (about + 2) % 3
    matrix[[first, first, second, second], [first, second, first, second]] = (
        np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle),
    )  # fmt: skip
    matrix[:3, 3] = shift
    return matrix


def apply_inverse_pose(positions, pose):
    """Apply the inverse of `pose` to (..., 3) `positions`."""
    return nibabel.affines.apply_affine(np.linalg.inv(pose), positions)


def render_body(positions, contrast=1.0):
    """Return the intensity of an ellipsoid of 14 x 11 x 14 mm with four unequal inclusions; about 1000 inside."""
    inside = expit((1 - np.linalg.norm(positions / [7, 5.5, 7], axis=-1)) * 35)
    inclusions = sum(
        level * expit((radius - np.linalg.norm((positions - centre) / [1, 1, 2], axis=-1)) * 6)
        for *centre, radius, level in _INCLUSIONS
    )
    return 1000 * inside * (1 + contrast * inclusions)


def render_disc(positions, radius=6.0):
    return 1000 * expit((radius - np.linalg.norm(positions[..., :2], axis=-1)) * 6)


def make_core_mask(image):
    """Return the mask of voxels well inside the body."""
    return np.linalg.norm(compute_positions(image) / [7, 5.5, 7], axis=-1) < 0.8


def compute_b0_field(positions):
    return 0.02 * positions[..., 0] - 0.01 * positions[..., 1] + 0.03


def add_rician_noise(signal, sd, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(0, sd, (2, *np.shape(signal)))
    return np.hypot(signal + real, imaginary).astype(np.float32)


def simulate_frames(
    offsets, on=None, b0=compute_b0_field, lines=LINES, poses=None, shape=render_body, noise=0.0, seed=0
):
    """Simulate a scan of the body, with Rician noise of SD `noise`. Offsets of 200 ppm or more are unsaturated."""
    positions = compute_positions(on or make_grid())
    images = []
    for index, offset in enumerate(offsets):
        tissue_positions = positions if poses is None else apply_inverse_pose(positions, poses[index])
        water = b0(positions) if callable(b0) else b0
        images.append(
            shape(tissue_positions) * (1 if abs(offset) >= 200 else compute_z([offset], water, lines)[..., 0])
        )
    return add_rician_noise(np.stack(images, axis=-1), noise, seed)


def make_series(data, offsets, b1_ut=1.0, name="cest", gain=None, **saturation):
    offsets = np.asarray(offsets, float)
    saturation = Saturation(offsets, np.broadcast_to(np.asarray(b1_ut, float), offsets.shape), **saturation)
    return Series(name, make_grid(data.shape[:3]).with_data(np.asarray(data, np.float32)), saturation, gain)


def write_scan(directory, name, data, on=None, offsets=None, **sidecar):
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{name}.nii.gz"
    nibabel.save(nibabel.Nifti1Image(np.asarray(data, np.float32), (on or make_grid(data.shape[:3])).affine), path)
    if offsets is not None:
        fields = {"OffsetsPpm": np.asarray(offsets, float).tolist(), **sidecar}
        (directory / f"{name}.json").write_text(json.dumps(fields))
    return path


def read_result_image(directory, name):
    file = nibabel.load(directory / f"{name}.nii.gz")
    return Image(np.asarray(file.dataobj), file.affine)


def compute_steady_state_z(offsets, b1_ut):
    """Return (..., offset) steady-state Z at 7 T, from the R1-rho of water, MT and amide."""
    nutation = 267.5 * np.asarray(b1_ut)[..., None]
    detuning = 1873 * np.asarray(offsets)
    amide = 0.05 * nutation**2 / (nutation**2 + 400**2 + (detuning - 3.5 * 1873) ** 2)
    mt = 2 * nutation**2 / (nutation**2 + 700**2 * (1 + (detuning * 2e-5) ** 2))
    return 0.5 * detuning**2 / (0.5 * detuning**2 + 20 * nutation**2 + (amide + mt) * (detuning**2 + nutation**2))


def simulate_wasabi(offsets, b0, b1_ut, field_t, time_s=0.005):
    """Return (voxel, offset) magnitudes after a block pulse, as a rotation about the effective field."""
    detuning = (offsets - b0[:, None]) * field_t
    field_ut = np.stack([b1_ut[:, None] + 0 * detuning, 0 * detuning, detuning], axis=-1)
    magnetisation = Rotation.from_rotvec(267.522 * time_s * field_ut.reshape(-1, 3)).apply([0, 0, 1])
    return np.abs(0.05 + 0.9 * magnetisation[:, 2]).reshape(detuning.shape)
