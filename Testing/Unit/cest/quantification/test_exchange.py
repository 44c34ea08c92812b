"""The exchange fit, on tubes that BMCTool simulates."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from bmctool.parameters.MTPool import MTPool
from Unit.cest.quantification.tubes import (
    HZ_PER_UT,
    Protocol,
    Tube,
    add_noise,
    create_exam,
    create_fingerprinting,
    create_sweeps,
    simulate_signal,
)

import spinscout as ss
from spinscout.cest.quantification.fitting import fit_voxels
from spinscout.cest.quantification.model import ExchangeModel, FieldMaps
from spinscout.cest.quantification.solutes import Solute, parse_solutes
from spinscout.errors import InputError
from spinscout.physics.schedule import Schedule

CREATINE = ["creatine:1.9:4"]
TUBES = [Tube(30, 150, water_ppm=0.08), Tube(80, 700, t1_s=2.2, t2_s=0.5, water_ppm=-0.05, solute_t2_s=0.02)]
TISSUE = Tube(t1_s=1.8, t2_s=0.05, mt=MTPool(t1=1.8, t2=4e-5, k=30, f=0.08, dw=-2, lineshape="Lorentzian"))
ALL_MAPS = ("t1_map_s", "t2_map_s", "b0_map_ppm", "b1_map")


def assert_medians(exchange, tubes, prefix="creatine", tolerance=0.05):
    for quantity, attribute in (("rate", "rate_per_s"), ("mm", "concentration_mm")):
        values = exchange[f"{prefix}_{quantity}"].data[..., 0]
        assert np.isfinite(values).mean() > 0.9
        expected = [getattr(tube, attribute) for tube in tubes]
        np.testing.assert_allclose(np.nanmedian(values, axis=1), expected, rtol=tolerance)


@pytest.fixture(scope="module")
def sweep_fit():
    return ss.quantify_exchange(create_exam(TUBES, create_sweeps(), voxel_count=200), solutes=CREATINE)


@pytest.mark.parametrize(
    "maps",
    [
        ["t1_map_s"],
        pytest.param([], marks=pytest.mark.xfail(strict=True, reason="without T1, the slow tube is 5.2% too high")),
    ],
)
def test_multi_power_spectra_give_the_concentration(maps):
    assert_medians(
        ss.quantify_exchange(create_exam(TUBES, create_sweeps(), voxel_count=200, maps=maps), CREATINE), TUBES
    )


def test_multi_power_spectra_give_rate_and_b0(sweep_fit):
    np.testing.assert_allclose(np.median(sweep_fit["creatine_rate"].data[..., 0], axis=1), [150, 700], rtol=0.05)
    np.testing.assert_allclose(np.median(sweep_fit["b0"].data[..., 0], axis=1), [0.08, -0.05], atol=0.003)
    np.testing.assert_allclose(sweep_fit["creatine_fraction"].values * 111e3 / 4, sweep_fit["creatine_mm"].values)


@pytest.mark.parametrize(("name", "expected"), [("creatine_rate", [[150], [700]]), ("creatine_mm", [[30], [80]])])
def test_intervals_cover_the_truth(sweep_fit, name, expected):
    errors = np.abs(sweep_fit[name].data[..., 0] - expected)
    assert 0.9 <= (errors <= 1.96 * sweep_fit[f"{name}_se"].data[..., 0]).mean() <= 0.98


@pytest.mark.parametrize("method", ["quesp", "omega"])
def test_analytic_methods_agree_with_the_truth(method):
    tubes = [Tube(40, 300, shift_ppm=4.2, proton_count=2), Tube(60, 900, shift_ppm=4.2, proton_count=2)]
    protocol = create_sweeps((0.75, 1.5, 2.25, 3, 4.5, 6), [-4.2, 4.2], time_s=6.0)
    exchange = ss.quantify_exchange(create_exam(tubes, protocol, maps=["t1_map_s"]), ["agent:4.2:2:50"])
    assert_medians(exchange, tubes, f"agent_{method}")


def test_quesp_is_withheld_where_the_offsets_miss_a_narrow_line():
    exchange = ss.quantify_exchange(create_exam([Tube(rate_per_s=120)], create_sweeps(), maps=ALL_MAPS), CREATINE)
    assert "creatine_rate" in exchange and "on its line" in exchange.omitted["creatine_quesp_rate"]


def test_b1_map_removes_the_bias_of_the_rate():
    tubes = [Tube(relative_b1=0.8)]
    assert_medians(ss.quantify_exchange(create_exam(tubes, create_sweeps(), maps=ALL_MAPS), CREATINE), tubes)
    uncorrected = ss.quantify_exchange(create_exam(tubes, create_sweeps()), CREATINE)
    assert np.nanmedian(uncorrected["creatine_mm"].values) != pytest.approx(50, rel=0.1)


def test_fingerprinting_without_a_reference_frame():
    tubes = [Tube(50, 250, 3, 3, solute_t2_s=0.04), Tube(100, 500, 3, 3, solute_t2_s=0.04)]
    exchange = ss.quantify_exchange(create_exam(tubes, create_fingerprinting(3), maps=ALL_MAPS), ["arginine:3:3"])
    assert_medians(exchange, tubes, "arginine")


def test_several_saturation_times():
    protocol = create_sweeps((2, 2, 2), time_s=np.repeat([0.6, 1.5, 4], 34))
    exchange = ss.quantify_exchange(create_exam(TUBES, protocol), CREATINE)
    slow_rates, fast_rates = exchange["creatine_rate"].data[..., 0]
    assert np.isnan(slow_rates).all()  # one power labels a slow pool fully, which leaves its rate undetermined
    assert np.median(fast_rates) == pytest.approx(700, rel=0.05)
    assert np.median(exchange["creatine_mm"].data[1]) == pytest.approx(80, rel=0.05)


def test_block_pulse_train():
    protocol = create_sweeps((1.5, 4), np.linspace(-3, 3, 13), duty_cycle=0.5, pulse_count=20)
    exchange = ss.quantify_exchange(create_exam(TUBES[1:], protocol, voxel_count=30, maps=ALL_MAPS), CREATINE)
    assert_medians(exchange, TUBES[1:])
    assert exchange.solver == "matrix exponential"
    without_maps = ss.quantify_exchange(create_exam(TUBES[1:], protocol, voxel_count=4), CREATINE)
    assert "need a B0 map" in without_maps.omitted["creatine_rate"]


def test_tissue_needs_the_mt_pool():
    exam = create_exam([TISSUE], create_sweeps(offsets_ppm=np.r_[-30, -10, np.linspace(-5, 5, 31), 10, 30]))
    assert "add --mt" in ss.quantify_exchange(exam, CREATINE).omitted["creatine_rate"]
    exchange = ss.quantify_exchange(exam, CREATINE, mt="lorentzian")
    assert_medians(exchange, [TISSUE])
    assert np.nanmedian(exchange["mt_fraction"].values) == pytest.approx(0.08, rel=0.1)


def test_normalised_frames_and_a_blank_frame():
    protocol = create_sweeps()
    is_saturated = protocol.offsets_ppm < 50
    z = add_noise([simulate_signal(TUBES[0], protocol)], 30, 0.003, 0)[..., is_saturated] / 1000
    z[..., 5] = np.nan
    options = {"b1_ut": protocol.b1_ut[is_saturated], "saturation_time_s": 4, "field_strength_t": 9.4}
    exam = ss.Exam.from_arrays(z, protocol.offsets_ppm[is_saturated], mask=z[..., 0], normalized=True, **options)
    assert_medians(ss.quantify_exchange(exam, CREATINE), TUBES[:1])


def test_one_power_at_one_offset_identifies_nothing():
    protocol = Protocol(np.tile([300, -1.9, 1.9], 4), np.full(12, 2.0))
    exchange = ss.quantify_exchange(create_exam([Tube()], protocol, maps=ALL_MAPS), CREATINE)
    assert {"creatine_rate", "creatine_fraction", "creatine_mm"} <= exchange.omitted.keys()
    with pytest.raises(KeyError, match="does not determine"):
        exchange["creatine_rate"]


def test_tube_without_the_solute_has_no_values():
    exchange = ss.quantify_exchange(create_exam([Tube(), Tube(1e-6)], create_sweeps()), CREATINE)
    for name in ("creatine_rate", "creatine_mm"):
        assert np.isfinite(exchange[name].data[0]).mean() > 0.9
        assert np.isnan(exchange[name].data[1]).all()


def test_unstated_short_repetition_time_withholds_the_maps():
    protocol = create_sweeps(time_s=2.0, repetition_time_s=3.0, flip_angle_degrees=90)
    signals = [simulate_signal(tube, protocol) for tube in TUBES]
    exam = create_exam(TUBES, replace(protocol, repetition_time_s=None), signals=signals, maps=["t1_map_s"])
    assert "--repetition-time" in ss.quantify_exchange(exam, CREATINE).omitted["creatine_mm"]
    assert_medians(ss.quantify_exchange(exam, CREATINE, repetition_time_s=3), TUBES)


def test_tensor_operations_give_the_kernels_fit():
    protocol = create_sweeps()
    signals = add_noise([simulate_signal(TUBES[1], protocol)], 8, 0.003, 0)[0]
    rad_s_per_ut = 2 * np.pi * HZ_PER_UT
    schedule = Schedule.create_continuous(protocol.offsets_ppm * rad_s_per_ut * 9.4, protocol.b1_ut * rad_s_per_ut, 4)
    kernel_fit, tensor_fit = (
        fit_voxels(
            signals,
            ExchangeModel(parse_solutes(CREATINE), None, schedule, rad_s_per_ut * 9.4, use_kernel),
            scale_groups=np.zeros(schedule.frame_count, int),
            maps=FieldMaps(),
            device=torch.device("cpu"),
        )
        for use_kernel in (True, False)
    )
    np.testing.assert_allclose(tensor_fit.parameters, kernel_fit.parameters, atol=1e-3)
    np.testing.assert_allclose(tensor_fit.errors, kernel_fit.errors, rtol=1e-2)


def test_typed_solute_variants():
    assert parse_solutes(" NOE : \N{MINUS SIGN}3,5 : 1 : 2 ") == (Solute("NOE", -3.5, 1, 0.002),)


@pytest.mark.parametrize(
    ("solutes", "message"),
    [
        ([], "0 solutes"),
        (["creatine:1.9"], "2 part"),
        (["../x:1.9:4"], "not a valid name"),
        (["a:nan:4"], "outside"),
        (["a:1.9:0"], "proton count"),
        (["a:2:1", "A:3:1"], "same name"),
        (["a:30:1"], "no frame saturates a at 30 ppm"),
    ],
)
def test_invalid_solutes_are_rejected(solutes, message):
    with pytest.raises(InputError, match=message):
        ss.quantify_exchange(create_exam([Tube()], create_sweeps((1,)), voxel_count=2), solutes)


@pytest.mark.parametrize(
    ("missing", "message"),
    [("b1_ut", "power is unknown"), ("saturation_time_s", "time is unknown"), ("field_strength_t", "field strength")],
)
def test_unknown_protocol_is_rejected(missing, message):
    options = {"b1_ut": 2, "saturation_time_s": 3, "field_strength_t": 7} | {missing: None}
    exam = ss.Exam.from_arrays(
        np.random.default_rng(0).random((3, 3, 9)), range(-4, 5), mask=np.ones((3, 3)), **options
    )
    with pytest.raises(InputError, match=message):
        ss.quantify_exchange(exam, CREATINE)


def test_real_arginine_tubes_agree_with_the_authors(real_data):
    exchange = ss.quantify_exchange(ss.read_exam(real_data / "arginine"), ["arginine:3:3"])
    for name, expected in (("arginine_rate", [220, 370, 170]), ("arginine_mm", [55, 55, 50])):
        medians = [np.nanmedian(exchange[name].values[exchange.frames.labels == label]) for label in (1, 2, 3)]
        np.testing.assert_allclose(medians, expected, rtol=0.25)
