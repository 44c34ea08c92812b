"""Masks, labels and maps on grids other than the CEST series'."""

import numpy as np
import pytest
from scipy import ndimage
from Unit.cest.phantom import (
    OFFSETS,
    compute_positions,
    make_core_mask,
    make_grid,
    make_rigid_matrix,
    render_body,
    simulate_frames,
    write_scan,
)

import spinscout as ss
from spinscout.cest.companions import CompanionImage, resample_mask, sample_labels
from spinscout.errors import InputError

GRID = make_grid(spacing=(0.5, 0.5, 2))
CORE = make_core_mask(GRID)
TENFOLD = np.diag([10.0, 10, 10, 1])


@pytest.fixture
def exam(tmp_path):
    write_scan(tmp_path, "cest", simulate_frames(OFFSETS, GRID), GRID, OFFSETS)
    return tmp_path


@pytest.mark.parametrize(("thickness_mm", "shift_mm"), [(0.8, 0), (1, 0), (0.5, 0), (0.3, 0.7), (0.1, -0.45)])
def test_thin_slice_within_the_cest_slice_is_resampled(thickness_mm, shift_mm):
    thin = make_grid((80, 72, 1), (0.25, 0.25, thickness_mm), make_rigid_matrix((0, 0, shift_mm)))
    resampled = thin.with_data(compute_positions(thin)[..., 0]).resample_to_grid(GRID, "average")
    np.testing.assert_allclose(resampled.data, compute_positions(GRID)[..., 0], atol=1e-5)


def test_s0_on_a_thinner_finer_grid_gives_the_same_spectra(exam):
    write_scan(exam, "mask", CORE, GRID)
    s0 = render_body(compute_positions(GRID))
    spectra = []
    for grid, values in ((GRID, s0), (make_grid((80, 72, 1), (0.25, 0.25, 0.8)), s0.repeat(2, 0).repeat(2, 1))):
        write_scan(exam, "m0", values, grid)
        spectra.append(ss.correct_spectra(ss.read_exam(exam), denoise="none", motion=False).values)
    np.testing.assert_allclose(*spectra, atol=1e-5)


@pytest.mark.parametrize("scale", [1, 100, 255])
def test_probability_mask_is_thresholded_at_half(scale):
    probability = ndimage.gaussian_filter(CORE * 1.0, (1.5, 1.5, 0))
    values = probability if scale == 1 else np.round(scale * probability)
    np.testing.assert_array_equal(resample_mask(CompanionImage(values, GRID.affine), GRID), values > scale / 2)


@pytest.mark.parametrize("values", [0.3, 1 + np.arange(40)[:, None, None] // 10, render_body(compute_positions(GRID))])
def test_binary_label_and_skull_stripped_masks_keep_every_positive_voxel(values):
    np.testing.assert_array_equal(resample_mask(CompanionImage(CORE * values, GRID.affine), GRID), CORE)


@pytest.mark.parametrize("name", ["labels", "mask", "t2w", "b0map"])
@pytest.mark.parametrize(("shape", "spacing"), [((40, 36, 1), (0.5, 0.5, 2)), ((64, 64, 9), (0.3, 0.3, 1))])
def test_companion_with_tenfold_header_is_rejected(exam, name, shape, spacing):
    write_scan(exam, name, np.ones(shape), make_grid(shape, spacing, TENFOLD))
    with pytest.raises(InputError, match=rf"{name}\.nii\.gz: its header is scaled by a factor of 10 "):
        ss.read_exam(exam)


def test_series_with_tenfold_header_is_rejected(exam):
    scaled = make_grid(spacing=(0.5, 0.5, 2), pose=TENFOLD)
    write_scan(exam, "cest", simulate_frames(OFFSETS, GRID), scaled, OFFSETS)
    write_scan(exam, "mask", CORE, GRID)
    with pytest.raises(InputError, match=r"scaled by a factor of 0\.1 "):
        ss.read_exam(exam)
    write_scan(exam, "cest", simulate_frames(OFFSETS, GRID), scaled, OFFSETS, MagneticFieldStrength=15.2)
    with pytest.raises(InputError, match="as in a header scaled by 10"):
        ss.read_exam(exam, mask="none")


def test_cropped_mask_on_a_fine_grid_is_accepted(exam):
    write_scan(exam, "mask", np.ones((20, 20, 3)), make_grid((20, 20, 3), (0.1, 0.1, 1)))
    assert resample_mask(ss.read_exam(exam).mask, GRID).sum() == 16


def test_labels_that_float32_would_merge_are_rejected():
    labels = CompanionImage(np.where(CORE, 182305689, 182305693).astype(np.float32), GRID.affine)
    with pytest.raises(InputError, match="Renumber the labels"):
        sample_labels(labels, GRID.with_data(CORE))


def test_separate_s0_uses_its_least_saturated_frames(exam):
    frames = np.ones((*GRID.grid_shape, 3)) * [1000, 850, 900]
    path = write_scan(exam, "m0", frames, GRID, [300, 50, -50])
    np.testing.assert_array_equal(ss.read_exam(exam, m0=path).s0.image.frames, frames[..., :1])
