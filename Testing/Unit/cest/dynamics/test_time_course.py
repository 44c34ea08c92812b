"""Dynamic series with a known uptake, drift and motion."""

import numpy as np
import pytest
from scipy import ndimage

import spinscout as ss
from spinscout.errors import InputError

X, Y = np.indices((32, 32)) - 15.5
MASK = np.hypot(X, Y / 0.8) < 12
S0 = 1000 * ndimage.gaussian_filter(MASK * (1 + 0.5 * (X > 2) * (Y > 0)), 0.8)
INNER = ndimage.binary_erosion(MASK, iterations=2)
UPTAKE = 0.03 * (1 - np.exp(-np.arange(-14, 26).clip(0) / 6))  # 15 baseline points


def create_exam(z, offsets_ppm, *, noise_sd=3, **options):
    frames = np.random.default_rng(0).normal(S0[..., None] * z, noise_sd)
    return ss.Exam.from_arrays(frames, offsets_ppm, mask=INNER, **options)


def get_mean_course(course):
    return course["change"].values.mean(axis=0)


def compute_spectrum(offsets_ppm, amplitude, water_ppm=0):
    offsets_ppm = offsets_ppm - water_ppm
    return 1 - 0.9 / (1 + offsets_ppm**2) - amplitude / (1 + (2 * (offsets_ppm - 4.25)) ** 2)


def test_change_and_area_with_their_errors():
    course = ss.measure_time_course(create_exam(0.6 - UPTAKE, np.full(40, 1.2), s0=S0), 15, interval_s=10)
    np.testing.assert_allclose(get_mean_course(course), UPTAKE, atol=6e-4)
    assert (course.times[14], course.times[-1], course["auc"].unit) == (0, 250, "fraction of S0 x s")
    for name, expected in (("auc", np.trapezoid(UPTAKE, dx=10)), ("mean_change", UPTAKE[15:].mean())):
        is_covered = np.abs(course[name].values - expected) <= 1.96 * course[f"{name}_se"].values
        assert 0.88 <= is_covered.mean() <= 0.99


def test_without_s0_the_change_is_relative_to_the_baseline():
    course = ss.measure_time_course(create_exam(0.6 - UPTAKE, np.full(40, 1.2)), 15)
    np.testing.assert_allclose(get_mean_course(course), UPTAKE / 0.6, atol=1e-3)
    assert (course["change"].unit, course.time_unit) == ("fraction of the baseline signal", "time points")


def test_linear_drift_is_extrapolated_from_the_baseline():
    exam = create_exam((0.6 - UPTAKE) * (1 - 0.001 * np.arange(40)), np.full(40, 1.2), s0=S0)
    np.testing.assert_allclose(get_mean_course(ss.measure_time_course(exam, 15)), UPTAKE, atol=1.5e-3)
    assert get_mean_course(ss.measure_time_course(exam, 15, drift=False))[-1] > 0.04


def test_interleaved_references_correct_a_curved_drift():
    z = np.column_stack([np.ones(40), 0.6 - UPTAKE]).ravel() * (1 + 0.03 * np.sin(np.arange(80) / 15))
    course = ss.measure_time_course(create_exam(z, np.tile([300, 1.2], 40)), 15)
    np.testing.assert_allclose(get_mean_course(course), UPTAKE, atol=1.5e-3)


def test_motion_is_corrected():
    frames = S0[..., None] * (0.6 - UPTAKE)
    frames[..., 25:] = np.roll(frames[..., 25:], 2, axis=0)
    exam = ss.Exam.from_arrays(frames, np.full(40, 1.2), mask=INNER, s0=S0)
    errors = [ss.measure_time_course(exam, 15, motion=motion)["change"].values - UPTAKE for motion in (True, False)]
    assert np.abs(errors[0]).max() < 0.005 < 0.05 < np.abs(errors[1]).max()


def test_repeated_sweeps_show_the_agent_despite_drift_of_b0_and_signal():
    offsets_ppm = np.r_[-12, np.arange(-6, 6.1, 0.25), 12]
    sweeps = [(1 - 0.01 * time) * compute_spectrum(offsets_ppm, 0.06 * (time > 1), 0.03 * time) for time in range(4)]
    course = ss.measure_time_course(create_exam(np.concatenate(sweeps), np.tile(offsets_ppm, 4), s0=S0), 2)
    assert course.peak_ppm == 4.25
    np.testing.assert_allclose(get_mean_course(course), [0, 0, 0.06, 0.06], atol=2e-3)
    difference = course["difference_spectrum"].values.mean(axis=0)
    assert np.nanmax(np.abs(difference[offsets_ppm < 2])) < 0.005
    assert np.std(course["mean_change"].values) == pytest.approx(np.mean(course["mean_change_se"].values), rel=0.25)


@pytest.mark.parametrize(
    ("offsets_ppm", "options", "message"),
    [
        (np.full(6, 1.2), {"baseline_count": 6}, "6 time point"),
        (np.arange(6), {"baseline_count": 1}, "1 time point"),
        (np.repeat([1, 2], 3), {"baseline_count": 1}, "consecutive"),
        (np.full(6, 1.2), {"baseline_count": 2, "peak_ppm": -1.2}, "does not sample -1.2"),
    ],
)
def test_series_without_the_requested_time_points_is_rejected(offsets_ppm, options, message):
    with pytest.raises(InputError, match=message):
        ss.measure_time_course(create_exam(np.full(6, 0.6), offsets_ppm), **options)
