import numpy as np
import pytest
from scipy import ndimage
from Unit.asl.heads import SimulatedHead

from spinscout.asl.registration import motion
from spinscout.core.image import Image
from spinscout.numerics.interpolation import resample_catmull_rom

PAIRS = np.arange(8).reshape(4, 2)
PLDS_S = np.full(8, 1.8)


def simulate_stationary_series(suppressed):
    head = SimulatedHead(2, voxel_mm=(4, 4, 5))
    return head, ndimage.gaussian_filter(
        head.simulate_series(4, suppressed, noise=1.0).data[..., 1:], 0.8, axes=(0, 1, 2)
    )


def test_known_motion_is_estimated_and_corrected():
    head, volumes = simulate_stationary_series(0.5)
    moved = volumes.copy()
    moved[..., 5] = head.apply_motion(volumes[..., 5], np.array([2.0, -1, 1.5, 0, 0, 1.5]))
    tracker, poses = motion.estimate_volume_motion(Image(moved, head.affine), PAIRS, PLDS_S)
    expected = np.array([2.0, -1, 1.5, 0, 0, 1.5])
    expected[:3] += np.cross(
        expected[3:] / motion.HEAD_RADIUS_MM, tracker.model.centre_mm
    )  # the rotation was about the origin
    assert poses[5] == pytest.approx(expected, abs=0.2)
    assert motion.compute_framewise_displacement(np.delete(poses, 5, axis=0)).max() < 0.15
    corrected = tracker.resample_to_reference(Image(moved[..., 5], head.affine), poses[5])
    assert np.std(corrected - volumes[..., 5]) < 0.4 * np.std(moved[..., 5] - volumes[..., 5])


def test_perfusion_is_not_fitted_as_motion_under_strong_suppression():
    head, volumes = simulate_stationary_series(0.02)
    assert (
        motion.compute_framewise_displacement(
            motion.estimate_volume_motion(Image(volumes, head.affine), PAIRS, PLDS_S)[1]
        ).max()
        < 0.3
    )


def test_cubic_resampling_is_exact_for_a_parabola():
    x, y, z = np.indices((9, 9, 9), np.float32)
    shift = np.eye(4)
    shift[:3, 3] = 0.3, -0.4, 0.5
    expected = (x + 0.3) ** 2 + (y - 0.4) * (z + 0.5)
    assert resample_catmull_rom(x**2 + y * z, shift)[2:-2, 2:-2, 2:-2] == pytest.approx(
        expected[2:-2, 2:-2, 2:-2], abs=1e-4
    )
