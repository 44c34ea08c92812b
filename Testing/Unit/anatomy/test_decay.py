import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from Unit.cest.phantom import add_rician_noise

from spinscout.anatomy import decay

ECHO_TIMES_S = 0.01 * np.arange(1, 17)
REPETITION_TIMES_S = np.array([0.2, 0.4, 0.8, 1.5, 3, 6])


@given(st.floats(1e-4, 3e-3), st.floats(1e-3, 1e6), st.sampled_from([(0, 1000), (800, 0, 200, 500), (30, 650)]))
def test_adc_does_not_depend_on_scale_or_b_values(adc, scale, b_values):
    b_array = np.array(b_values, float)
    assert decay.fit_adc(scale * np.exp(-adc * b_array)[None], b_array) == pytest.approx(adc, rel=2e-3)


def test_three_directions_give_the_mean_diffusivity():
    b_array = np.array([0, 990, 1000, 1010.0])
    diffusivities = np.array([0, 1.6e-3, 0.3e-3, 0.2e-3])
    signal = np.exp(-b_array * diffusivities)[None]
    assert decay.fit_adc(signal, b_array) == pytest.approx(0.7e-3, rel=0.01)
    assert decay.compute_trace_image(signal, b_array) == pytest.approx(np.exp(-0.7), rel=0.01)


def test_adc_meets_its_target_at_one_percent_noise():
    b_array = np.array([0, 1000, 1000, 1000.0])
    error = decay.fit_adc(add_rician_noise(np.tile(np.exp(-0.75e-3 * b_array), (2000, 1)), 0.01), b_array) / 0.75e-3 - 1
    assert np.sqrt(np.mean(error**2)) < 0.03


@given(st.floats(0.3, 4), st.floats(0.015, 0.5))
def test_relaxation_times_are_recovered_despite_a_weak_first_echo(t1, t2):
    echoes = np.exp(-ECHO_TIMES_S / t2) * np.r_[0.85, np.ones(15)]
    assert decay.fit_t1(1 - np.exp(-REPETITION_TIMES_S / t1)[None], REPETITION_TIMES_S) == pytest.approx(t1, rel=2e-3)
    assert decay.fit_t2(echoes[None], ECHO_TIMES_S) == pytest.approx(t2, rel=2e-3)


@pytest.mark.parametrize("signal", [[0, 0, 0], [1, 1.2, 1.5], [1, 0.6, np.nan], [np.inf, 0.6, 0.4], [-1, -1, -1]])
def test_adc_is_nan_without_decay_or_with_a_missing_frame(signal):
    assert np.isnan(decay.fit_adc(np.array([signal], float), np.array([0, 500, 1000.0])))
