import numpy as np
import pytest
from Unit.cest.phantom import apply_inverse_pose, compute_positions, make_grid, make_rigid_matrix, render_body

from spinscout.anatomy.longitudinal import register_exams


def scan_body(grid, pose):
    image = grid.with_data(render_body(apply_inverse_pose(compute_positions(grid), pose)))
    return image, image.with_data(image.data > 300)


@pytest.mark.parametrize("storage", [np.eye(4), make_rigid_matrix(degrees=90), np.diag([-1.0, 1, 1, 1])])
def test_another_table_position_slice_angle_and_storage_order_are_undone(storage):
    planning = make_rigid_matrix((4, -30, 12), 20, about=0)
    pose = planning @ make_rigid_matrix((1, -0.5, 0), 8)
    moving = scan_body(make_grid((44, 44, 1), pose=planning @ storage), pose)
    registration = register_exams(*moving, *scan_body(make_grid(), np.eye(4)))
    assert registration.is_reliable
    np.testing.assert_allclose(registration.transform @ pose, np.eye(4), atol=0.05)


def test_masks_of_different_anatomy_are_unreliable():
    image, mask = scan_body(make_grid(), np.eye(4))
    hemisphere = mask.with_data(mask.data & (compute_positions(mask)[..., 0] > 0))
    assert not register_exams(image, hemisphere, image, mask).is_reliable
