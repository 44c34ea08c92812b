"""Faults of the signal as a whole, the kinetic fit, and rodents."""

from functools import cache

import numpy as np
import pytest
from Unit.asl.heads import SimulatedHead, build_series, list_volume_types, simulate_multi_pld, simulate_rat

from spinscout.asl.measurement import measure_series
from spinscout.asl.metrics.definitions import COHORT_CHECKS
from spinscout.asl.scoring.scores import score_measurement


@cache
def simulate_scan():
    return SimulatedHead(6, voxel_mm=(6, 6, 6)).simulate_series(2, noise=0.7)


def measure_data(data, **fields):
    image = simulate_scan().with_data(data)
    return measure_series(build_series(image, list_volume_types(image), **fields))[0]


@pytest.mark.parametrize("m0_gain", [1 / 3, 1 / 10, 10])
def test_wrong_scale_is_the_reason(m0_gain):
    data = simulate_scan().data[..., 1:]
    m0 = build_series(simulate_scan().with_data(m0_gain * simulate_scan().data[..., :1]), ["m0scan"])
    measurement, _ = measure_series(build_series(simulate_scan().with_data(data), ["control", "label"] * 2, m0))
    assert score_measurement(measurement).reasons == ("implausible scale",)


@pytest.mark.parametrize("volumes", [slice(0, 1), slice(1, None)], ids=["M0", "pairs"])
def test_clipping_is_the_reason(volumes):
    data = simulate_scan().data.copy()
    data[..., volumes] = np.minimum(data[..., volumes], np.quantile(data[..., volumes], 0.9))
    assert score_measurement(measure_data(data)).reasons[0] == "clipping"


def test_subtraction_rim_is_motion():
    data = simulate_scan().data.copy()
    data[..., 1::2] += 0.025 * np.gradient(data[..., 0], axis=0)[..., None]
    assert score_measurement(measure_data(data)).reasons[0] == "motion"


def test_default_efficiency_includes_suppression_and_keeps_the_level_of_references():
    given, assumed = (
        measure_data(simulate_scan().data, LabelingEfficiency=efficiency, BackgroundSuppressionNumberPulses=2)
        for efficiency in (0.85, None)
    )
    assert assumed.metrics["gm_cbf"] == pytest.approx(given.metrics["gm_cbf"] / 0.95**2, rel=1e-4)
    assert assumed.metrics["gm_level"] == pytest.approx(given.metrics["gm_level"], rel=1e-4)
    assert "0.77 is assumed" in assumed.diagnostics[-1].message


@pytest.mark.parametrize(
    ("plds_s", "options"),
    [
        ([0.5, 0.9, 1.3, 1.7, 2.1, 2.5], {"label_t1_s": 1.5, "slice_time_s": 0.02}),
        ([0.3 * step for step in range(1, 11)], {"is_pulsed": True}),
    ],
    ids=["2D pCASL", "PASL"],
)
def test_kinetic_fit_recovers_cbf_and_att(plds_s, options):
    head = SimulatedHead(3, voxel_mm=(6, 6, 6))
    series, att_s = simulate_multi_pld(head, plds_s, **options)
    measurement, maps = measure_series(series)
    mask = (head.cbf > 0.7 * head.grey_cbf) & np.isfinite(maps.att.data)
    assert np.median(maps.perfusion.data[mask] / head.cbf[mask]) == pytest.approx(1, abs=0.05)
    assert np.median(np.abs(maps.att.data[mask] / att_s[mask] - 1)) < 0.05
    assert score_measurement(measurement).reasons == ()


def test_pld_without_label_is_named_and_excluded():
    head = SimulatedHead(3, voxel_mm=(6, 6, 6))
    series, _ = simulate_multi_pld(head, [0.5, 0.9, 1.3, 1.7, 2.1, 2.5])
    series.image.data[..., 4] = head.rng.normal(0, 0.5, head.m0.shape)
    measurement, maps = measure_series(series)
    assert score_measurement(measurement).reasons == ("poor labelling",)
    assert "PLD of 1.7 s" in measurement.defects[0].message
    assert measurement.exclusions == {4: "no label"}
    mask = head.cbf > 0.7 * head.grey_cbf
    assert np.nanmedian(maps.perfusion.data[mask] / head.cbf[mask]) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("slice_count", [1, 7])
def test_rodent_is_scored_without_the_template(slice_count):
    series = simulate_rat(slice_count)
    measurement, maps = measure_series(series)
    assert score_measurement(measurement).reasons == ()
    assert measurement.metrics["gm_cbf"] == pytest.approx(120, rel=0.07)
    assert maps.perfusion_mni is None
    np.testing.assert_array_equal(maps.perfusion.affine, series.image.affine)


@pytest.mark.parametrize(("options", "reason"), [({"shift_mm": 0.9}, "motion"), ({"cbf": 15}, "poor labelling")])
def test_rodent_artefact_is_named(options, reason):
    assert score_measurement(measure_series(simulate_rat(7, **options))[0]).reasons[0] == reason


def test_flag_from_the_network_alone_is_an_unusual_appearance():
    measurement = measure_data(simulate_scan().data)
    quality = score_measurement(measurement, cohort_evidence=np.full(len(COHORT_CHECKS), 0.3), latent_z_score=12)
    assert quality.reasons == ("unusual appearance",)
