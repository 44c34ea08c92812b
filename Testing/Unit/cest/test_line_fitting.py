import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from Unit.cest.phantom import OFFSETS
from Unit.cest.scipy_fit import compute_jacobian, compute_residual, compute_scipy_costs

from spinscout.cest.contrasts.line_fitting import fit_lines
from spinscout.cest.contrasts.lorentzian import build_parameter_bounds, get_standard_pools

START, LOWER, UPPER = build_parameter_bounds(get_standard_pools(4))
TRUTH = np.array([1, 0.8, 1.4, 0, 0.1, 30, -1, 0.04, 1.2, 3.5, 0.06, 3, -3.5])
SOLUTES = (2, 3)


def simulate_spectra(parameters, noise=0.0, seed=0):
    clean = np.array([compute_residual(row[1:], OFFSETS, 0) for row in parameters])
    return clean + np.random.default_rng(seed).normal(0, noise, clean.shape)


def draw_parameters(seed, count):
    parameters = TRUTH * np.random.default_rng(seed).uniform(0.9, 1.1, (count, len(TRUTH)))
    parameters[:, 0] = 1
    return parameters


@given(st.integers(0, 10**6))
def test_noise_free_lines_are_recovered(seed):
    expected = draw_parameters(seed, 3)
    fitted = fit_lines(simulate_spectra(expected), OFFSETS, START, LOWER, UPPER, restart_lines=SOLUTES).parameters
    np.testing.assert_allclose(fitted, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("noise", [0.002, 0.01])
def test_the_cost_is_no_higher_than_scipys(noise):
    arguments = simulate_spectra(draw_parameters(0, 100), noise), OFFSETS, START, LOWER, UPPER
    assert (
        np.mean(fit_lines(*arguments, restart_lines=SOLUTES).cost <= compute_scipy_costs(*arguments) * (1 + 1e-6))
        >= 0.99
    )


@given(st.integers(0, 10**6), st.sampled_from([4, 5, 6]), st.floats(0, 1), st.floats(0, 0.4))
def test_fit_respects_bounds_and_reports_its_cost(seed, pools, noise, missing):
    start, lower, upper = build_parameter_bounds(get_standard_pools(pools))
    values = simulate_spectra(draw_parameters(seed, 4), noise, seed)
    values[np.random.default_rng(seed).random(values.shape) < missing] = np.nan
    fit = fit_lines(values, OFFSETS, start, lower, upper, restart_lines=range(2, pools))
    assert ((fit.parameters >= lower) & (fit.parameters <= upper)).all()
    np.testing.assert_allclose(
        fit.cost, np.nansum((simulate_spectra(fit.parameters) - values) ** 2, axis=1), atol=1e-12
    )
    assert (fit.cost <= np.nansum((simulate_spectra([start]) - values) ** 2, axis=1)).all()


def test_restarts_recover_a_line_far_from_its_initial_value():
    expected = TRUTH.copy()
    expected[7:10] = 0.03, 0.4, 4.0
    start = START.copy()
    start[7:10] = 0, 0.4, 3.0
    assert fit_lines(simulate_spectra([expected]), OFFSETS, start, LOWER, UPPER, restart_lines=SOLUTES).parameters[
        0
    ] == pytest.approx(expected, abs=1e-3)


def test_standard_errors_match_the_covariance_and_the_scatter():
    fit = fit_lines(simulate_spectra([TRUTH] * 600, 0.001), OFFSETS, START, LOWER, UPPER)
    columns = compute_jacobian(TRUTH[1:], OFFSETS, 0)
    errors = np.median(fit.unit_errors[:, 1:], axis=0)
    np.testing.assert_allclose(errors, np.sqrt(np.diag(np.linalg.inv(columns.T @ columns))), rtol=0.02)
    np.testing.assert_allclose(0.001 * errors, fit.parameters[:, 1:].std(axis=0), rtol=0.12)


def test_underdetermined_voxel_is_nan_and_does_not_affect_the_next():
    values = simulate_spectra([TRUTH] * 2)
    values[0, 12:] = np.nan
    fit = fit_lines(values, OFFSETS, START, LOWER, UPPER, restart_lines=SOLUTES)
    assert np.isnan(fit.parameters[0]).all()
    assert fit.parameters[1] == pytest.approx(TRUTH, abs=1e-3)
