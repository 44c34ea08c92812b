import numpy as np
import pytest
from pymatreader import read_mat
from Unit.cest.phantom import (
    OFFSETS,
    add_rician_noise,
    compute_positions,
    make_grid,
    make_rigid_matrix,
    render_body,
    render_disc,
    simulate_frames,
)

from spinscout.cest.mask import average_bright_frames, segment_brain, segment_tissue

FINE_GRID = make_grid((90, 90, 1), (0.3, 0.3, 1))


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def make_ellipse(image_grid, centre, semi_axes):
    return np.linalg.norm((compute_positions(image_grid)[..., :2] - centre) / semi_axes, axis=-1) < 1


@pytest.mark.parametrize("noise", [0, 10, 60])
def test_tissue_is_found_under_a_surface_coil(noise):
    positions = compute_positions(make_grid())
    data = add_rician_noise(simulate_frames(OFFSETS) * np.exp(positions[..., 1:2] / 10), noise)
    assert compute_dice(segment_tissue(data), render_body(positions, 0) > 300) > 0.95


def test_an_image_without_air_is_all_tissue():
    assert segment_tissue(
        simulate_frames(OFFSETS, shape=lambda positions: 1000 + 30 * positions[..., 0], noise=10)
    ).all()


def test_air_is_excluded_from_normalised_data():
    ratio = simulate_frames(OFFSETS, noise=10) / simulate_frames([300], noise=10, seed=1)
    assert (
        compute_dice(segment_tissue(ratio, normalized=True), render_body(compute_positions(make_grid()), 0) > 40) > 0.95
    )


@pytest.mark.parametrize("degrees", [0, 20, 90, 180])
def test_the_brain_is_found_in_a_head_at_any_angle(degrees):
    image_grid = make_grid((90, 90, 2), (0.3, 0.3, 1), make_rigid_matrix(degrees=degrees))
    brain = make_ellipse(image_grid, (0, 3), (6, 4))
    skull = make_ellipse(image_grid, (0, 3), (6.7, 4.7))
    head = make_ellipse(image_grid, (0, 0), (11, 10))
    image = add_rician_noise(1000.0 * brain + 700 * (head & ~skull), 20)
    assert compute_dice(segment_brain(image, image > 200, image_grid.spacing_mm), brain) > 0.95


@pytest.mark.parametrize(
    "image",
    [
        render_body(compute_positions(FINE_GRID)),
        render_disc(compute_positions(FINE_GRID), 10),
        render_disc(compute_positions(FINE_GRID), 11)
        - render_disc(compute_positions(FINE_GRID), 5.6)
        + 1.5 * render_disc(compute_positions(FINE_GRID), 5),
        sum(render_disc(compute_positions(FINE_GRID) - [x, y, 0], 3) for x in (-7, 0, 7) for y in (-4, 4)),
    ],
    ids=["ellipse", "tube", "tube in a beaker", "rack"],
)
def test_a_phantom_has_no_brain(image):
    assert segment_brain(add_rician_noise(image, 10), image > 200, FINE_GRID.spacing_mm) is None


def test_the_brain_of_a_real_mouse_matches_its_authors_mask(real_data):
    file = read_mat(real_data / "matlab/mouse-brain.mat")
    data = file["zImg"][:, :, None]
    assert (
        compute_dice(
            segment_brain(average_bright_frames(data), segment_tissue(data), None), file["brainMask"][..., None] > 0
        )
        >= 0.9
    )
