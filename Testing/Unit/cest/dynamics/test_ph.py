"""Ratiometric pH of a two-peak agent that BMCTool simulates."""

from dataclasses import replace

import numpy as np
import pytest
from bmctool.parameters.CESTPool import CESTPool
from bmctool.parameters.MTPool import MTPool
from Unit.cest.quantification.tubes import Protocol, Tube, create_exam, simulate_signal

import spinscout as ss
from spinscout.errors import InputError

OFFSETS_PPM = np.r_[300, np.arange(-6.5, 6.6, 0.25)]
PROTOCOL = Protocol(OFFSETS_PPM, 3, 5.0, 7)
PHANTOM_PH = [6.0, 6.3, 6.6, 6.9, 7.2]


def create_tube(ph, concentration_mm=30, **options):
    """Return an agent with base-catalysed exchange, which is faster at 5.5 ppm than at 4.2 ppm."""
    rate_per_s = 500 * 10 ** (ph - 7)
    second_pool = CESTPool(t1=2, t2=0.05, k=4 * rate_per_s, f=concentration_mm / 111e3, dw=5.5)
    return Tube(concentration_mm, rate_per_s, 4.2, 2, other_pools=(second_pool,), **options)


@pytest.fixture(scope="module")
def calibration():
    return ss.calibrate_ph(create_exam(list(map(create_tube, PHANTOM_PH)), PROTOCOL), (4.2, 5.5), PHANTOM_PH)


def test_ph_is_independent_of_concentration_and_b0(calibration):
    tubes = [create_tube(6.45, 15, water_ppm=0.15), create_tube(6.45, 50), create_tube(6.8, 20, t1_s=2)]
    maps = ss.measure_ph(create_exam(tubes, PROTOCOL, voxel_count=100, seed=1), calibration)
    np.testing.assert_allclose(np.nanmedian(maps["ph"].data[..., 0], axis=1), [6.45, 6.45, 6.8], atol=0.06)
    assert np.nanstd(maps["ph"].data[2]) == pytest.approx(np.nanmedian(maps["ph_se"].data[2]), rel=0.35)


def test_no_ph_without_the_agent_or_outside_the_calibration(calibration):
    narrow = replace(calibration, ph=calibration.ph[1:4], ratios=calibration.ratios[1:4])
    tubes = [create_tube(6.6), create_tube(6.6, 1e-6), create_tube(7.3)]
    ph = ss.measure_ph(create_exam(tubes, PROTOCOL), narrow)["ph"].data
    assert np.isfinite(ph[0]).all() and np.isnan(ph[1:]).all()


def test_tissue_needs_the_spectra_before_the_injection(calibration):
    tissue = {"t1_s": 1.8, "t2_s": 0.06, "mt": MTPool(t1=1, t2=4e-5, k=30, f=0.03, dw=-2, lineshape="Lorentzian")}
    before, after = (simulate_signal(create_tube(6.7, mm, **tissue), PROTOCOL) for mm in (1e-6, 40))
    with pytest.raises(InputError, match="--baseline"):
        ss.measure_ph(create_exam([None], PROTOCOL, signals=[after]), calibration)
    exam = create_exam([None], replace(PROTOCOL, offsets_ppm=np.tile(OFFSETS_PPM, 2)), signals=[np.r_[before, after]])
    assert np.nanmedian(ss.measure_ph(exam, calibration, baseline_count=1)["ph"].values) == pytest.approx(6.7, abs=0.1)


def test_other_protocol_is_rejected(calibration):
    with pytest.raises(InputError, match="power in uT is 2, but that of the calibration is 3"):
        ss.measure_ph(create_exam([create_tube(6.6)], replace(PROTOCOL, b1_ut=2)), calibration)


@pytest.mark.parametrize(("label_ph", "message"), [([6, 7.2, 6.6], "strictly"), ([6, 6.6], "3 label")])
def test_wrong_phantom_values_are_rejected(label_ph, message):
    with pytest.raises(InputError, match=message):
        ss.calibrate_ph(create_exam(list(map(create_tube, (6, 6.6, 7.2))), PROTOCOL), (4.2, 5.5), label_ph)
