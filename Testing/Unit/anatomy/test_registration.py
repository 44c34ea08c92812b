import numpy as np
import pytest
from Unit.cest.phantom import (
    add_rician_noise,
    apply_inverse_pose,
    compute_positions,
    make_grid,
    make_rigid_matrix,
    render_body,
    render_disc,
)

from spinscout.anatomy.registration import register_to_cest
from spinscout.core.image import Image

VOLUME = make_grid((80, 80, 17), (0.25, 0.25, 1))
OBLIQUE = make_rigid_matrix((3, 4, 5), 25, about=0) @ make_rigid_matrix(degrees=40)


def register_phantom(pose, slices=1, world=None, moving=None, shape=render_body):
    """Register a volume of another contrast with header error `pose`; return the result and RMS error in voxels."""
    world = np.eye(4) if world is None else world
    cest_grid = make_grid((40, 36, slices))
    fixed = Image(add_rician_noise(shape(compute_positions(cest_grid)), 10), world @ cest_grid.affine)
    moving = add_rician_noise(render_body(compute_positions(VOLUME), -0.8), 10, 1) if moving is None else moving
    result = register_to_cest(Image(moving, world @ pose @ VOLUME.affine), fixed, fixed.data > 300)
    tissue_points = compute_positions(fixed)[fixed.data > 300]
    residuals = (
        apply_inverse_pose(tissue_points, result.correction @ world @ pose @ np.linalg.inv(world)) - tissue_points
    )
    return result, np.sqrt((residuals**2).sum(axis=1).mean()) / 0.5


@pytest.mark.parametrize(
    "pose", [make_rigid_matrix((0.6, -0.8, 0)), make_rigid_matrix(degrees=3), make_rigid_matrix((-1.5, 1, 0), -5)]
)
@pytest.mark.parametrize(("slices", "world"), [(1, None), (1, OBLIQUE), (5, OBLIQUE), (14, OBLIQUE)])
def test_translation_and_rotation_are_recovered_within_a_quarter_voxel(pose, slices, world):
    result, error = register_phantom(pose, slices, world)
    assert error < 0.25
    assert result.outcome.startswith("moved by")


def test_through_plane_translation_is_recovered_in_3d():
    result, error = register_phantom(make_rigid_matrix((0, 0, 1)), 14)
    assert error < 0.25
    assert result.displacement_mm == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"slices": 14},
        {"shape": render_disc, "moving": add_rician_noise(render_disc(compute_positions(VOLUME)), 50, 1)},
        {"moving": add_rician_noise(np.zeros(VOLUME.grid_shape), 50, 1)},
        {"moving": np.zeros(VOLUME.grid_shape)},
        {"moving": np.full(VOLUME.grid_shape, np.nan)},
    ],
    ids=["aligned", "aligned volume", "round tube", "noise", "blank", "unknown"],
)
def test_header_geometry_is_kept_without_significant_improvement(case, capfd):
    result, _ = register_phantom(np.eye(4), **case)
    np.testing.assert_array_equal(result.correction, np.eye(4))
    assert result.outcome.startswith("kept")
    assert capfd.readouterr().err == ""


def test_scan_without_overlap_is_not_registered():
    assert "covers too little" in register_phantom(make_rigid_matrix((0, 0, 30)))[0].outcome
