import numpy as np
import pytest
from Unit.cest.phantom import OFFSETS, add_rician_noise, compute_steady_state_z, simulate_wasabi

from spinscout.cest.corrections.b1 import can_correct_b1, correct_b1
from spinscout.cest.corrections.wasabi import fit_wasabi
from spinscout.cest.series import ZSpectra

POWERS = (0.5, 1.0, 2.0)
B1 = np.linspace(0.7, 1.3, 13)


def test_correction_recovers_nominal_power_without_extrapolation():
    powers = tuple(ZSpectra(compute_steady_state_z(OFFSETS, power * B1), OFFSETS, power) for power in POWERS)
    for before, after in zip(powers, correct_b1(powers, B1), strict=True):
        expected = compute_steady_state_z(OFFSETS, before.b1_ut)
        assert np.nanmax(np.abs(after.values - expected)) < 0.03 * np.abs(before.values - expected).max()
        assert np.isnan(after.values[:, 0]).tolist() == ((B1 < 0.99) & (before.b1_ut == 2)).tolist()


def test_a_voxel_of_unknown_b1_is_nan():
    powers = tuple(ZSpectra(compute_steady_state_z(OFFSETS, np.full(3, power)), OFFSETS, power) for power in POWERS)
    assert np.isnan(correct_b1(powers, np.array([np.nan, 0, 1]))[0].values).all(axis=1).tolist() == [True, True, False]


def test_correction_needs_two_known_powers_at_the_same_offsets():
    def make_spectra(b1_ut, offsets=OFFSETS):
        return ZSpectra(np.ones((1, len(offsets))), offsets, b1_ut)

    assert can_correct_b1((make_spectra(1), make_spectra(2)))
    assert not any(
        map(
            can_correct_b1,
            [
                (make_spectra(1),),
                (make_spectra(None), make_spectra(2)),
                (make_spectra(1), make_spectra(2, OFFSETS[1:])),
            ],
        )
    )


@pytest.mark.parametrize(("field_t", "max_offset_ppm"), [(3, 2.0), (7, 1.5), (9.4, 1.0)])
def test_wasabi_recovers_b0_and_b1(field_t, max_offset_ppm):
    rng = np.random.default_rng(0)
    offsets = np.linspace(-max_offset_ppm, max_offset_ppm, 31)
    b0 = rng.uniform(-0.3, 0.3, 300)
    b1 = rng.uniform(0.6, 1.4, 300)
    fields = fit_wasabi(
        add_rician_noise(simulate_wasabi(offsets, b0, 3.7 * b1, field_t), 0.01), offsets, 3.7, 0.005, field_t
    )
    assert np.abs(fields[0] - b0).max() < 0.015
    assert np.abs(fields[1] - b1).max() < 0.02


def test_wasabi_keeps_the_sign_of_b0_where_dephasing_damps_the_oscillation():
    mask = np.ones((16, 16, 1), bool)
    offsets = np.linspace(-2, 2, 31)
    b0 = np.linspace(0.3, 0.6, mask.size)
    rabi = np.mean([simulate_wasabi(offsets, b0 + shift, 3.3 + 0 * b0, 2.9) for shift in (-0.3, 0, 0.3)], axis=0)
    signal = add_rician_noise(0.6 + 0.4 * rabi, 0.01)
    assert np.abs(fit_wasabi(signal, offsets, 3.7, 0.005, 2.9, mask)[0] - b0).max() < 0.1


def test_wasabi_fails_in_noise_and_in_empty_voxels():
    signal = np.vstack([add_rician_noise(np.zeros((200, 31)), 1), np.zeros(31), np.full(31, np.nan)])
    b0, _ = fit_wasabi(signal, np.linspace(-1.5, 1.5, 31), 3.7, 0.005, 7)
    assert np.isnan(b0[-2:]).all()
    assert np.isnan(b0).mean() > 0.95
