"""Each artefact changes its metrics, and a severe one is identified without a cohort."""

from functools import cache

import numpy as np
import pytest
from Unit.asl.heads import ARTEFACTS, SimulatedHead, build_series, list_volume_types

from spinscout.asl.measurement import measure_series
from spinscout.asl.metrics import qei
from spinscout.asl.scoring.scores import score_measurement
from spinscout.asl.series.acquisition import InterpretationError


def measure_image(image, volume_types):
    return measure_series(build_series(image, volume_types))[0]


@cache
def simulate_scan(artefact=""):
    return SimulatedHead(6, artefact, severity=1.2).simulate_series(4, noise=3 if artefact == "low signal" else 1.5)


def test_qei_matches_the_published_formula():
    grey, white, fluid = np.repeat(np.eye(3), [4, 3, 2], axis=1)
    cbf = np.array([70, 50, 90, -10, 20, 25, 15, 2, -2.0])
    components = qei.compute_components(cbf, grey, white, fluid)
    assert components.structural_similarity == pytest.approx(np.corrcoef(cbf, 2.5 * grey + white)[0, 1])
    assert components.dispersion == pytest.approx((3 * 1400 + 2 * 50 / 3 + 4) / 6 / 50)
    assert components.negative_fraction == 0.25
    assert qei.compute_qei(qei.QeiComponents(0.6, 4.0, 0.02)) == pytest.approx(
        (0.57910 * 0.82262 * 0.68868) ** (1 / 3), abs=1e-4
    )


def test_good_scan_passes_and_noise_is_recovered():
    measurement = measure_image(simulate_scan(), list_volume_types(simulate_scan()))
    assert score_measurement(measurement).reasons == ()
    air_sd = simulate_scan().data[:3, :3].std()
    expected_snr = measurement.metrics["signal_percent_of_m0"] / 100 * 950 / (air_sd * np.sqrt(2 / 4))
    assert measurement.metrics["gm_cbf"] / measurement.metrics["noise"] == pytest.approx(expected_snr, rel=0.12)


@pytest.mark.parametrize("artefact", ARTEFACTS)
def test_severe_artefact_is_identified_by_absolute_limits(artefact):
    image = simulate_scan(artefact)
    assert score_measurement(measure_image(image, list_volume_types(image))).reasons[0] == artefact


def test_asymmetry_is_positive_if_the_left_is_brighter():
    head = SimulatedHead(7, variability=0)
    x = (
        head.simulate_series(1).to_ras(np.moveaxis(np.indices(head.m0.shape), 0, -1)) @ head.to_mni[0, :3]
        + head.to_mni[0, 3]
    )
    head.cbf *= np.where(x > 0, 0.6, 1)
    image = head.simulate_series(2, noise=0.5)
    metrics = measure_image(image, list_volume_types(image)).metrics
    assert metrics["asymmetry_middle"] == pytest.approx(2 * 0.4 / 1.6, abs=0.06)
    assert metrics["posterior_ratio"] == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("noise", [0, 1.5])
def test_empty_slices_reduce_coverage(noise):
    data = simulate_scan().data.copy()
    data[:, :, 13:] = np.random.default_rng(0).normal(0, noise, data[:, :, 13:].shape)
    assert score_measurement(
        measure_image(simulate_scan().with_data(data), list_volume_types(simulate_scan()))
    ).reasons == ("coverage",)


def test_corrupted_pair_is_a_spike_and_not_a_vessel():
    data = simulate_scan().data.copy()
    data[20:23, 28:31, 14:16, 3] += 450
    good, corrupted = (
        measure_image(simulate_scan().with_data(volumes), list_volume_types(simulate_scan())).metrics
        for volumes in (simulate_scan().data, data)
    )
    assert corrupted["spike_ratio"] > 3 * good["spike_ratio"]
    assert corrupted["spatial_cov"] > 1.3 * good["spatial_cov"]
    assert corrupted["bright_spots"] < good["bright_spots"] + 0.15


def test_masked_noisy_map_is_recognised_as_a_brain():
    head = SimulatedHead(9)
    noisy = head.cbf + np.random.default_rng(0).normal(0, 150, head.cbf.shape)
    image = simulate_scan().with_data(np.where(head.cbf > 8, noisy, np.nan)[..., None].astype(np.float32))
    assert score_measurement(measure_image(image, ["cbf"])).reasons[0] == "low signal"


def test_swapped_control_and_label_are_not_scored():
    with pytest.raises(InterpretationError, match=r"swapped|contradicts"):
        measure_image(simulate_scan(), ["m0scan", *["label", "control"] * 4])


def test_series_without_perfusion_is_poorly_labelled_only_if_its_order_is_known():
    head = SimulatedHead(8)
    head.cbf *= 0
    image = head.simulate_series(6)
    assert "poor labelling" in score_measurement(measure_image(image, list_volume_types(image))).reasons
    with pytest.raises(InterpretationError, match="aslcontext"):
        measure_image(image, None)
