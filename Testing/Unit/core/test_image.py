import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from Unit.cest.phantom import compute_positions, make_grid, make_rigid_matrix

from spinscout.core.image import Image, compute_upright_axes, is_same_grid, scatter_to_grid

SLOPE = np.array([1.0, -2.0, 0.5])


@given(st.floats(-180, 180), st.integers(0, 2), st.sampled_from(["linear", "average"]))
def test_a_ramp_survives_resampling_to_any_oblique_grid(degrees, axis, method):
    source = make_grid((30, 30, 30), (0.5, 0.6, 0.7))
    target = make_grid((4, 3, 2), (1.1, 1.0, 2.0), make_rigid_matrix((0.3, 0.2, -0.4), degrees, axis))
    actual = source.with_data(compute_positions(source) @ SLOPE).resample_to_grid(target, method)
    assert actual.data == pytest.approx(compute_positions(target) @ SLOPE, abs=1e-4)


def test_a_slice_has_its_thickness_and_nothing_is_extrapolated():
    image = make_grid((4, 4, 1), (1, 1, 2)).with_data(np.ones((4, 4, 1)))
    values = image.sample(np.array([[0, 0, 0.9], [0, 0, 1.1], [1.9, 0, 0], [2.1, 0, 0]]))[:, 0]
    np.testing.assert_array_equal(values, [1, np.nan, 1, np.nan])


def test_a_nan_voxel_stays_nan_and_does_not_propagate():
    data = np.full((5, 5, 1), 7.0)
    data[2, 2] = np.nan
    actual = make_grid((5, 5, 1), (1, 1, 1)).with_data(data).resample_to_grid(make_grid((10, 10, 1))).data
    assert np.isnan(actual[4:6, 4:6]).all()
    assert actual[np.isfinite(actual)] == pytest.approx(np.full(96, 7))


def test_averaging_includes_every_thin_slice_of_a_slab():
    thin = make_grid((2, 2, 3), (1, 1, 1))
    thin = thin.with_data(np.broadcast_to([1.0, 10, 1], (2, 2, 3)))
    assert thin.resample_to_grid(make_grid((2, 2, 1), (1, 1, 3)), "average").data == pytest.approx(4)


def test_a_very_thin_slice_is_found_in_the_middle_of_a_slab():
    thin = make_grid((2, 2, 1), (1, 1, 0.2)).with_data(np.ones((2, 2, 1)))
    assert thin.resample_to_grid(make_grid((2, 2, 1), (1, 1, 2)), "average").data == pytest.approx(1)


def test_nearest_resampling_creates_no_label():
    labels = make_grid((6, 6, 1)).with_data(np.random.default_rng(0).choice([0, 3, 40], (6, 6, 1)))
    assert set(np.unique(labels.resample_to_grid(make_grid((9, 9, 1), (0.3, 0.3, 1)), "nearest").data)) == {0, 3, 40}


def test_grids_are_the_same_only_up_to_rounding():
    shape, affine = (40, 36, 1), make_grid().affine
    assert is_same_grid(shape, affine, (*shape, 5), affine + 1e-5)
    assert not is_same_grid(shape, affine, shape, make_rigid_matrix((0.1, 0, 0)) @ affine)


def test_values_outside_the_mask_are_nan():
    np.testing.assert_array_equal(scatter_to_grid(np.array([0.0]), np.array([True, False])), [0, np.nan])


@pytest.mark.parametrize("flip", [(1, 1, 1), (-1, 1, 1), (1, -1, -1)])
def test_the_view_does_not_depend_on_storage_order_and_is_never_reflected(flip):
    affine = Image(np.empty((2, 2, 1)), np.diag([*flip, 1.0])).affine
    np.testing.assert_allclose(compute_upright_axes(affine), [[-1, 0, 0], [0, 1, 0]])
    np.testing.assert_allclose(compute_upright_axes(affine, np.array([0, -1.0, 0])), [[1, 0, 0], [0, -1, 0]])
