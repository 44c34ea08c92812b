import numpy as np
import pytest
from Unit.cest.phantom import apply_inverse_pose, compute_positions, make_grid, make_rigid_matrix

from spinscout.anatomy import regions


def make_ellipse(image, pose, centre=(0, 0), semi_axes=(7, 5)):
    return (
        np.linalg.norm((apply_inverse_pose(compute_positions(image), pose)[..., :2] - centre) / semi_axes, axis=-1) < 1
    )


@pytest.mark.parametrize("pose", [np.eye(4), make_rigid_matrix((1.5, -1, 0), 12), make_rigid_matrix((0, 1, 0), -20)])
@pytest.mark.parametrize("storage", [np.eye(4), make_rigid_matrix(degrees=90), np.diag([-1.0, 1, 1, 1])])
def test_lesion_is_reflected_across_the_brain_midline(pose, storage):
    image = make_grid((70, 70, 2), (0.3, 0.3, 1), storage)
    result = regions.find_contralateral_region(
        make_ellipse(image, pose, (3.5, 1), (1.8, 1.8)), image.with_data(make_ellipse(image, pose))
    )
    expected = make_ellipse(image, pose, (-3.5, 1), (1.8, 1.8))
    assert (result & expected).sum() / (result | expected).sum() > 0.85


def test_contralateral_region_excludes_the_lesion():
    image = make_grid()
    lesion = make_ellipse(image, np.eye(4), (1, 0), (2, 2))
    result = regions.find_contralateral_region(lesion, image.with_data(make_ellipse(image, np.eye(4))))
    assert result.any()
    assert not (result & lesion).any()


def test_one_hemisphere_has_no_midline():
    image = make_grid((70, 70, 1), (0.3, 0.3, 1))
    hemisphere = make_ellipse(image, np.eye(4)) & (compute_positions(image)[..., 0] > 0)
    assert (
        regions.find_contralateral_region(make_ellipse(image, np.eye(4), (4, 1), (1, 1)), image.with_data(hemisphere))
        is None
    )


def test_a_sagittal_slice_has_no_midline():
    mask = make_ellipse(make_grid(), np.eye(4))
    assert (
        regions.find_contralateral_region(mask, make_grid(pose=make_rigid_matrix(degrees=90, about=1)).with_data(mask))
        is None
    )


def test_nan_adc_is_neither_low_nor_normal():
    result = regions.compute_adc_mismatch(
        np.array([1, 1, 1, 0, 0], bool), np.array([0.4, 0.7, np.nan, 0.4, 0.7]) * 1e-3
    )
    assert {name: np.flatnonzero(region).tolist() for name, region in result.items()} == {
        "low ADC": [0, 3],
        "lesion without low ADC": [1],
        "low ADC without lesion": [3],
    }


def test_statistics_exclude_nan():
    assert regions.compute_region_statistics(np.array([1, 2, 6, np.nan])) == regions.RegionStatistics(
        3, 3, pytest.approx(7**0.5), 2
    )
    assert np.isnan(regions.compute_region_statistics(np.array([np.nan])).mean)


def test_mean_is_nan_for_a_frame_missing_in_most_voxels():
    values = np.array([[1, 1, np.nan], [3, np.nan, np.nan], [5, 3, 9]])
    np.testing.assert_array_equal(regions.compute_mean_spectrum(values), [3, 2, np.nan])
