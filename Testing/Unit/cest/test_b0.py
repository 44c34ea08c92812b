import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline
from Unit.cest.phantom import OFFSETS, add_rician_noise, compute_z

import spinscout as ss
from spinscout.cest.corrections import b0, wassr
from spinscout.cest.series import ZSpectra
from spinscout.numerics.interpolation import RowSplines

WASSR_OFFSETS = np.linspace(-1, 1, 21)
WASSR_LINES = {"water": (0.9, 0.4, 0)}
WATER_PPM = np.linspace(-0.4, 0.4, 400)


def estimate_water_ppm(values, offsets):
    return b0.select_water_centres(b0.fit_water_line(ZSpectra(values, offsets)), offsets)


def correct_phantom(offsets, water):
    spectra = ZSpectra(compute_z(offsets, water), np.asarray(offsets, float))
    return b0.correct_b0(spectra, np.asarray(water), b0.fit_water_line(spectra)).values


def test_wassr_meets_its_target_at_one_percent_noise():
    error = (
        wassr.estimate_b0_by_symmetry(
            add_rician_noise(compute_z(WASSR_OFFSETS, WATER_PPM, WASSR_LINES), 0.01), WASSR_OFFSETS
        )
        - WATER_PPM
    )
    assert np.sqrt(np.mean(error**2)) < 0.003


def test_wassr_is_unbiased_for_an_asymmetric_dip():
    distance = WASSR_OFFSETS - WATER_PPM[:, None]
    values = distance**2 / (distance**2 + 0.04 * (1 + 0.1 * distance))
    assert np.mean(wassr.estimate_b0_by_symmetry(values, WASSR_OFFSETS) - WATER_PPM) == pytest.approx(0, abs=5e-4)


def test_wassr_fails_without_a_dip_between_two_flanks():
    values = np.vstack(
        [compute_z(WASSR_OFFSETS, [1.5, -3], WASSR_LINES), np.ones(21), np.zeros(21), np.full(21, np.nan)]
    )
    assert np.isnan(wassr.estimate_b0_by_symmetry(values, WASSR_OFFSETS)).all()


@given(st.floats(-4, 4))
def test_shifting_water_shifts_the_b0_map_by_the_same_amount(shift):
    water = shift + WATER_PPM[::40]
    np.testing.assert_allclose(estimate_water_ppm(compute_z(OFFSETS, water), OFFSETS), water, atol=0.003)


def test_fat_dip_is_rejected():
    water = np.r_[np.zeros(9), -3.4]
    assert np.isnan(estimate_water_ppm(compute_z(OFFSETS, water), OFFSETS)).tolist() == [False] * 9 + [True]


def test_a_sweep_from_zero_finds_water_just_below_it():
    offsets = np.arange(0, 6, 0.25)
    water = WATER_PPM / 4
    assert (
        np.sqrt(np.mean((estimate_water_ppm(add_rician_noise(compute_z(offsets, water), 0.003), offsets) - water) ** 2))
        < 0.02
    )


@pytest.mark.parametrize("width", [1.4, 4])
def test_a_sweep_of_one_wing_finds_no_water(width):
    offsets = np.arange(1, 6, 0.25)
    values = add_rician_noise(compute_z(offsets, WATER_PPM / 4, {"water": (0.9, width, 0)}), 0.01)
    assert np.isfinite(estimate_water_ppm(values, offsets)).mean() < 0.2


def test_correction_restores_the_spectrum_and_extrapolates_at_most_a_fraction_of_a_step():
    values = correct_phantom(OFFSETS, WATER_PPM)
    np.testing.assert_array_equal(np.isnan(values), np.abs(OFFSETS + WATER_PPM[:, None]) > 20.15)
    assert np.nanmax(np.abs(values - compute_z(OFFSETS))) < 0.002


@pytest.mark.parametrize("middle", [[], [0]])
def test_nothing_is_interpolated_across_a_skipped_water_line(middle):
    values = correct_phantom([-4, -3.5, -3, *middle, 3, 3.5, 4], [0.2])[0]
    assert np.isfinite(values).tolist() == [True, True, False, *[False] * len(middle), True, True, False]


@pytest.mark.parametrize("first_ppm", [1, 2])
def test_two_wings_without_the_dip_find_no_water(first_ppm):
    wing = np.arange(first_ppm, 5.1, 0.25)
    offsets = np.r_[-wing[::-1], wing]
    assert np.isnan(estimate_water_ppm(add_rician_noise(compute_z(offsets, WATER_PPM / 4), 0.005), offsets)).all()


def test_broad_dip_among_narrow_ones_is_fitted_over_its_own_width():
    offsets = np.arange(-4, 4.1, 0.25)
    narrow, broad = (compute_z(offsets, WATER_PPM, {"water": (0.9, width, 0)}) for width in (0.8, 5))
    values = add_rician_noise(np.vstack([narrow, narrow, np.maximum(broad, 0.14)]), 0.003)
    assert np.std(estimate_water_ppm(values, offsets)[-len(WATER_PPM) :] - WATER_PPM) < 0.02


def test_line_narrower_than_the_step_is_not_interpolated_outside_the_range_of_z():
    offsets = np.arange(-5, 5.1, 0.5)
    values = add_rician_noise(0.9 * (1 - np.exp(-(((offsets - WATER_PPM[:, None] / 2) / 0.35) ** 2))), 0.01)
    spectra = ZSpectra(values, offsets)
    corrected = b0.correct_b0(spectra, WATER_PPM / 2, b0.fit_water_line(spectra)).values[:, 1:-1]
    assert (corrected.max(axis=1) <= values.max(axis=1)).all()
    b0_map_ppm = (WATER_PPM / 2).reshape(20, 20)
    exam = ss.Exam.from_arrays(values.reshape(20, 20, -1), offsets, normalized=True, b0_map_ppm=b0_map_ppm)
    assert np.nanmin(ss.correct_spectra(exam, denoise="none", motion=False).values) >= 0


def test_dip_between_samples_is_not_censored_for_the_detectors():
    offsets = np.arange(-4, 4.1, 0.25)
    water_ppm = np.linspace(0, 0.25, 200)
    values = compute_z(offsets, water_ppm, {"water": (0.8, 0.8, 0), "mt": (0.2, 30, 0)})
    spectra = ZSpectra(values + np.random.default_rng(0).normal(0, 0.01, values.shape), offsets)
    dips = b0.correct_b0(spectra, water_ppm, b0.fit_water_line(spectra)).values[:, offsets == 0]
    assert dips.mean() == pytest.approx(0, abs=0.002)


@given(st.integers(0, 10**6))
def test_row_splines_match_scipy(seed):
    rng = np.random.default_rng(seed)
    knots = np.cumsum(rng.uniform(0.1, 2, 9))
    values = rng.normal(size=(3, 9))
    positions = rng.uniform(knots[0], knots[-1], (3, 5))
    expected = [
        CubicSpline(knots, row, bc_type="natural")(row_positions)
        for row, row_positions in zip(values, positions, strict=True)
    ]
    np.testing.assert_allclose(RowSplines(knots, values)(positions), expected, atol=1e-9)


def test_interpolation_is_nan_across_a_wide_gap():
    spectra = ZSpectra(compute_z(OFFSETS, [0]), OFFSETS)
    assert b0.interpolate_z(spectra, 3.6) == pytest.approx(compute_z([3.6]), abs=2e-4)
    assert np.isnan([b0.interpolate_z(spectra, ppm) for ppm in (7, 21)]).all()
