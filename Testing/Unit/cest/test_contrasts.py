import numpy as np
import pytest
from Unit.cest.phantom import LINES, OFFSETS, compute_z

from spinscout.cest.contrasts.evaluation import compute_contrasts
from spinscout.cest.contrasts.formulas import compute_mtr_asymmetry
from spinscout.cest.contrasts.lorentzian import Pool, get_standard_pools
from spinscout.cest.contrasts.validity import find_failed_regions
from spinscout.cest.corrections.uncertainty import SpectrumErrors, estimate_spectral_noise
from spinscout.cest.series import SpectrumSet, ZSpectra

BRAIN_LINES = LINES | {"guanidinium": (0.03, 0.8, 2), "amine": (0.04, 3, 2.6)}


def compute_test_contrasts(values, offsets=OFFSETS, pools=4, relative=False, measured=None, **options):
    def create_spectra(rows):
        rows = np.atleast_2d(rows).astype(np.float32)
        mask = np.zeros((10 * len(rows), 1, 1), bool)
        mask[::10] = True  # no voxel has neighbours
        return SpectrumSet((ZSpectra(rows, np.asarray(offsets, float)),), mask, relative=relative)

    spectra = create_spectra(values)
    measured = spectra if measured is None else create_spectra(measured)
    noise_sd = estimate_spectral_noise(measured.powers[0])
    errors = SpectrumErrors(noise_sd[:, None], np.zeros(len(noise_sd)))
    pools = get_standard_pools(pools) if isinstance(pools, int) else pools
    return compute_contrasts(spectra, measured, errors, pools, **options)


def simulate_spectra(lines, offsets=OFFSETS, noise=0.003, count=200):
    return compute_z(offsets, lines=lines) + np.random.default_rng(0).normal(0, noise, (count, len(offsets)))


def test_a_symmetric_spectrum_has_no_asymmetry():
    assert compute_mtr_asymmetry(
        ZSpectra(compute_z(OFFSETS, [0], {"water": LINES["water"]}), OFFSETS)
    ) == pytest.approx(0)


def test_every_map_follows_its_formula():
    maps = compute_test_contrasts(compute_z(OFFSETS), t1_s=np.array([2.0]), asymmetry_ppm=(2, 1.25))
    low, label, high, opposite = compute_z([3, 3.5, 4, -3.5])
    (background,) = compute_z([3.5], lines={name: LINES[name] for name in ("water", "mt")})
    inverse = 1 / label - 1 / (label + 0.04)
    expected = {name: line[0] for name, line in LINES.items()} | {
        "mtrasym": opposite - label,
        "mtrasym_2ppm": np.subtract(*compute_z([-2, 2])),
        "mtrasym_1.25ppm": np.subtract(*compute_z([-1.25, 1.25])),
        "amide_fwhm": 1.2,
        "amide_centre": 3.5,
        "apt": (low + high) / 2 - label,
        "ld_amide": background - label,
        "mtrrex_amide": inverse,
        "arex_amide": inverse / 2,
        "fit_residual": 0,
        "fit_at_bound": 0,
    }
    assert {name: maps.values[name].item() for name in expected} == pytest.approx(expected, abs=1e-4)


def test_six_pools_are_separated():
    lines = LINES | {"guanidinium": (0.03, 1.0, 2), "noe16": (0.02, 0.8, -1.6)}
    maps = compute_test_contrasts(compute_z(OFFSETS, lines=lines), pools=6)
    assert [maps.values[name].item() for name in lines] == pytest.approx([a for a, _, _ in lines.values()], abs=2e-4)


def test_amine_signal_does_not_compensate_reduced_amide_peak():
    amplitudes = np.r_[np.full(30, 0.04), np.full(10, 0.02)]
    other_lines = LINES | {"guanidinium": (0.05, 1.2, 2), "amine": (0.04, 4, 2.9)}
    values = np.array(
        [compute_z(OFFSETS, lines=other_lines | {"amide": (amplitude, 0.8, 3.5)}) for amplitude in amplitudes]
    )
    amide = compute_test_contrasts(values + np.random.default_rng(0).normal(0, 0.002, values.shape), pools=5).values[
        "amide"
    ]
    assert amide[:30].mean() - amide[30:].mean() == pytest.approx(0.02, abs=0.005)


@pytest.mark.parametrize("width", [0.8, 2.5])
def test_priors_yield_to_a_spectrum_that_the_lines_describe_exactly(width):
    maps = compute_test_contrasts(compute_z(OFFSETS, lines=LINES | {"amide": (0.04, width, 3.5)}), pools=5)
    assert (maps.values["amide"].item(), maps.values["amide_fwhm"].item()) == pytest.approx((0.04, width), rel=0.02)


def test_a_voxel_does_not_depend_on_the_others():
    values = np.vstack([simulate_spectra(BRAIN_LINES | {"amide": (0.04, width, 3.5)}, count=5) for width in (0.8, 2.5)])
    together, alone = (compute_test_contrasts(rows, pools=5).values["amide"][:5] for rows in (values, values[:5]))
    np.testing.assert_array_equal(together, alone)


@pytest.mark.parametrize("name", ["guanidinium", "plof_guanidinium"])
def test_narrow_peak_is_not_confounded_with_broad_amine_signal(name):
    lesion = BRAIN_LINES | {"guanidinium": (0.045, 0.8, 2), "amine": (0.02, 3, 2.6)}
    means = [
        np.mean(compute_test_contrasts(simulate_spectra(lines), pools=5).values[name])
        for lines in (lesion, BRAIN_LINES)
    ]
    assert means[0] - means[1] == pytest.approx(0.015, abs=0.005)


@pytest.mark.parametrize(("scale", "max_offset_ppm"), [(1.03, 20), (0.97, 20), (1, 5)])
def test_solutes_are_stable_under_an_s0_error_and_without_far_offsets(scale, max_offset_ppm):
    values = simulate_spectra(BRAIN_LINES)
    is_kept = np.abs(OFFSETS) <= max_offset_ppm
    expected = compute_test_contrasts(values, pools=5).values
    maps = compute_test_contrasts(scale * values[:, is_kept], OFFSETS[is_kept], pools=5).values
    for name in ("amide", "guanidinium", "noe"):
        assert maps[name].mean() == pytest.approx(expected[name].mean(), rel=0.1)


def test_plof_recovers_peaks_that_add_in_inverse_z():
    def compute_inverse_z(offsets, amide=0.05):
        return 1.3 - 0.02 * offsets + 0.4 / (offsets**2 + 1e-6) + amide / (1 + (2 * (offsets - 3.55)) ** 2)

    maps = compute_test_contrasts(1 / compute_inverse_z(OFFSETS), pools=()).values
    assert maps["plof_amide"].item() == pytest.approx(
        1 / compute_inverse_z(3.55, 0) - 1 / compute_inverse_z(3.55), rel=1e-3
    )
    assert maps["plof_guanidinium"].item() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("name", ["mtrasym", "apt", "plof_amide", "plof_guanidinium", "amide", "mtrrex_amide"])
def test_standard_error_matches_the_scatter(name):
    maps = compute_test_contrasts(simulate_spectra(BRAIN_LINES, noise=0.01, count=400), pools=5).values
    assert np.nanmedian(maps[f"{name}_se"]) == pytest.approx(np.nanstd(maps[name]), rel=0.25)


def test_an_amplitude_at_its_upper_bound_sets_its_bit_and_is_no_measurement():
    maps = compute_test_contrasts([compute_z(OFFSETS), compute_z(OFFSETS, lines=LINES | {"amide": (0.22, 1.2, 3.5)})])
    assert maps.values["fit_at_bound"][:, 0].tolist() == [0, 4]
    for name in ("amide", "amide_se", "mtrrex_amide"):
        assert np.isnan(maps.values[name][:, 0]).tolist() == [False, True]


def test_values_that_remain_in_a_failed_or_negative_region_are_excluded():
    amplitudes = np.r_[np.tile([np.nan, np.nan, 0.1], 10), np.full(30, -0.1), np.tile([-0.02, 0.03], 15)]
    has_failed = find_failed_regions(amplitudes, np.full(90, 0.02), np.ones(90, bool), np.ones((90, 1, 1), bool))
    assert has_failed[np.r_[0:25, 35:55]].all()
    assert not has_failed[65:].any()


def test_absent_agent_does_not_absorb_mt_that_the_pools_lack():
    pools = (
        Pool("water", (0.9, 0, 1), (1.4, 0.1, 10), (0, -1, 1)),
        Pool("iopamidol", (0.1, 0, 1), (1, 0.3, 5), (4.2, 4, 4.5)),
    )
    values = simulate_spectra({"water": (0.35, 4, 0), "mt": (0.6, 50, 0)})
    maps = compute_test_contrasts(values, pools=pools).values
    assert np.nanmean(maps["iopamidol"]) < 0.01
    assert not [name for name in maps if name.startswith(("mt_", "background"))]


def test_omission_names_the_gap():
    offsets = OFFSETS[(OFFSETS <= -6) | (OFFSETS >= -3)]
    assert "between the offsets -6 and -3 ppm" in compute_test_contrasts(compute_z(offsets), offsets).omitted["mtrasym"]


def test_standard_errors_take_their_noise_from_the_measured_spectra():
    clean = np.tile(compute_z(OFFSETS), (400, 1))
    noisy = clean + np.random.default_rng(0).normal(0, 0.003, clean.shape)
    undenoised, denoised = compute_test_contrasts(noisy), compute_test_contrasts((clean + noisy) / 2, measured=noisy)
    for maps in (undenoised, denoised):
        assert np.median(maps.values["amide_se"]) == pytest.approx(undenoised.values["amide"].std(), rel=0.15)


@pytest.mark.parametrize(
    ("offsets", "expected_maps", "expected_omissions"),
    [
        (np.arange(-1, 6.1, 0.25), {"amide", "apt"}, {"noe", "mtrasym"}),
        (np.arange(-2, 2.1, 0.1), {"water"}, {"amide", "mt", "apt", "mtrasym"}),
        (np.arange(-9, 9.1, 1.0), {"noe"}, {"apt", "mtrasym", "amide", "plof_amide"}),
        (np.arange(-6.5, 6.6, 1.0), {"mtrasym"}, {"amide", "guanidinium"}),
        ([-4, -3.5, -3, 3, 3.5, 4], {"mtrasym", "apt"}, {"amide", "water"}),
    ],
)
def test_unsupported_maps_are_omitted_with_a_cause(offsets, expected_maps, expected_omissions):
    maps = compute_test_contrasts(compute_z(offsets), offsets, pools=5)
    assert expected_maps <= maps.values.keys() - maps.omitted.keys()
    assert expected_omissions <= maps.omitted.keys() - maps.values.keys()


def test_unsampled_pool_has_no_amplitude_in_that_voxel():
    values = np.tile(compute_z(OFFSETS), (3, 1))
    values[0, OFFSETS > 3] = np.nan
    maps = compute_test_contrasts(values)
    assert np.isnan([maps.values[name][0] for name in ("amide", "amide_se", "mtrrex_amide", "ld_amide")]).all()
    assert maps.values["noe"][0] == pytest.approx(0.06, abs=1e-3)


def test_relative_spectra_have_no_inverse_metrics():
    maps = compute_test_contrasts(compute_z(OFFSETS) / 0.95, t1_s=np.array([2.0]), relative=True)
    assert maps.values["amide"].item() == pytest.approx(0.04 / 0.95, abs=1e-4)
    assert not [name for name in maps.values if "rex" in name]
    assert {"mtrrex", "arex"} <= maps.omitted.keys()


def test_mt_is_omitted_if_confounded_with_the_baseline():
    offsets = np.arange(-5, 5.1, 0.1)
    values = compute_z(offsets) / 0.9 + np.random.default_rng(0).normal(0, 0.002, (300, len(offsets)))
    maps = compute_test_contrasts(values, offsets, pools=5, relative=True)
    assert "mt" in maps.omitted.keys() - maps.values.keys()
    assert np.median(maps.values["amide"]) == pytest.approx(0.04 / 0.9, abs=0.003)
    assert np.nanmax(maps.values["amide_se"]) < 10
