import numpy as np
import pytest
from Unit.cest.phantom import (
    OFFSETS,
    apply_inverse_pose,
    compute_b0_field,
    compute_positions,
    make_grid,
    make_rigid_matrix,
    render_body,
    render_disc,
    simulate_frames,
)

from spinscout.cest.corrections.motion import correct_frame_motion, estimate_motion
from spinscout.cest.mask import segment_tissue

SPARSE_OFFSETS = OFFSETS[::3]


def estimate_phantom_motion(data, image):
    return estimate_motion(data, segment_tissue(data), image.spacing_mm)


def compute_errors_voxels(motion, poses, image):
    """Return each frame's RMS distance from its true pose, relative to the first frame."""
    tissue_points = compute_positions(image)[render_body(compute_positions(image)) > 500]
    estimated = image.affine @ motion.matrices @ np.linalg.inv(image.affine @ motion.matrices[0])
    residuals = [
        apply_inverse_pose(tissue_points, matrix) - apply_inverse_pose(tissue_points, pose)
        for matrix, pose in zip(estimated, poses, strict=True)
    ]
    return np.sqrt((np.array(residuals) ** 2).sum(axis=2).mean(axis=1)) / image.spacing_mm.min()


@pytest.mark.parametrize("shape", [render_body, render_disc, lambda positions: 1000 + 0 * positions[..., 0]])
@pytest.mark.parametrize(("noise", "shim_scale"), [(0, 1), (0, 8), (10, 8), (20, 1), (80, 1)])
def test_stationary_frames_are_not_resampled(shape, noise, shim_scale):
    data = simulate_frames(
        OFFSETS, b0=lambda positions: shim_scale * compute_b0_field(positions), shape=shape, noise=noise
    )
    assert correct_frame_motion(data, estimate_phantom_motion(data, make_grid())) is data


def test_uniform_tube_has_no_axial_motion():
    image = make_grid((30, 30, 9))
    assert not estimate_phantom_motion(
        simulate_frames(SPARSE_OFFSETS, image, shape=render_disc, noise=20), image
    ).displacement_voxels.any()


@pytest.mark.parametrize(
    "pose",
    [
        make_rigid_matrix((1, 0, 0)),
        make_rigid_matrix((0.2, -0.2, 0)),
        make_rigid_matrix(degrees=3),
        make_rigid_matrix((-2, 1.5, 0), -6),
    ],
)
@pytest.mark.parametrize("first_moved_frame", [10, 26, 28, 40])
def test_sudden_motion_is_recovered_among_dark_frames(pose, first_moved_frame):
    poses = [pose if frame >= first_moved_frame else np.eye(4) for frame in range(len(OFFSETS))]
    motion = estimate_phantom_motion(simulate_frames(OFFSETS, poses=poses, noise=10), make_grid())
    assert compute_errors_voxels(motion, poses, make_grid()).max() < 0.25


def test_slow_drift_is_recovered_with_anisotropic_voxels():
    image = make_grid((48, 30, 3), (0.4, 0.6, 1))
    poses = [
        make_rigid_matrix((fraction, -fraction / 2, 0), 4 * fraction)
        for fraction in np.linspace(0, 1, len(SPARSE_OFFSETS))
    ]
    assert (
        compute_errors_voxels(
            estimate_phantom_motion(simulate_frames(SPARSE_OFFSETS, image, poses=poses, noise=10), image), poses, image
        ).max()
        < 0.5
    )


@pytest.mark.parametrize("pose", [make_rigid_matrix((0.5, 0, 0.8)), make_rigid_matrix((0, 0.5, 0), 5, about=0)])
def test_through_plane_motion_is_recovered(pose):
    image = make_grid((36, 30, 20), (0.5, 0.5, 0.8))
    poses = [pose if frame >= 13 else np.eye(4) for frame in range(len(SPARSE_OFFSETS))]
    assert (
        compute_errors_voxels(
            estimate_phantom_motion(simulate_frames(SPARSE_OFFSETS, image, poses=poses, noise=10), image), poses, image
        ).max()
        < 0.25
    )


def test_correction_restores_the_image_and_propagates_nan():
    poses = [make_rigid_matrix((0.8 * (frame == 2), 0, 0)) for frame in range(len(SPARSE_OFFSETS))]
    data = simulate_frames(SPARSE_OFFSETS, poses=poses, b0=0.0)
    stationary = simulate_frames(SPARSE_OFFSETS, b0=0.0)
    data[20, 18, 0, 2] = np.nan
    result = correct_frame_motion(data, estimate_phantom_motion(data, make_grid()))
    np.testing.assert_array_equal(np.delete(result, 2, axis=3), np.delete(data, 2, axis=3))
    assert np.isnan(result[-2:, :, 0, 2]).all()
    assert np.argwhere(np.isnan(result[:-2, :, 0, 2])).tolist() == [[18, 18]]
    assert np.sqrt(np.nanmean((result - stationary)[..., 2] ** 2)) < 0.1 * np.sqrt(
        np.nanmean((data - stationary)[..., 2] ** 2)
    )
