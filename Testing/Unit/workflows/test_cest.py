"""Whole exams, from NIfTI directories to result files."""

import json

import numpy as np
import pandas as pd
import pytest
from Unit.cest import phantom
from Unit.cest.phantom import (
    LINES,
    OFFSETS,
    add_rician_noise,
    compute_b0_field,
    compute_positions,
    compute_z,
    make_core_mask,
    make_grid,
    make_rigid_matrix,
    read_result_image,
    render_body,
    simulate_frames,
    write_scan,
)

from spinscout.errors import InputError
from spinscout.settings import CestSettings
from spinscout.workflows import cest as workflow

FRAMES = np.r_[300, OFFSETS]
SPARSE = [300, -4, -3.5, -3, 3, 3.5, 4]
SWEEP = np.linspace(-1, 1, 21)
CORE = make_core_mask(make_grid())
POSITIONS = compute_positions(make_grid())
VOLUME = make_grid((64, 64, 5), (0.3, 0.3, 1))
POOL = {"amplitude": [0.1, 0, 1], "fwhm_ppm": [1, 0.3, 5], "centre_ppm": [0, -1, 1]}


@pytest.fixture
def exam(tmp_path):
    write_scan(tmp_path / "exam", "cest", simulate_frames(FRAMES), offsets=FRAMES, SaturationB1uT=1)
    return tmp_path / "exam"


@pytest.fixture
def run_cest(exam, monkeypatch):
    """The summary, and a reader of the result's images. The report has its own tests, and takes the most time."""
    monkeypatch.setattr("spinscout.workflows.exam_steps.result.write_report", lambda *_: None)

    def run_cest(**options):
        settings = CestSettings(**{"denoise": "none", "device": "cpu", "pools": "4", **options})
        return workflow.cest(exam, exam.parent / "out", settings), lambda name: read_result_image(
            exam.parent / "out", name
        )

    return run_cest


def test_maps_equal_phantom_values_and_are_nan_outside_the_mask(run_cest):
    summary, read_result = run_cest()
    assert read_result("b0").data[CORE] == pytest.approx(compute_b0_field(POSITIONS)[CORE], abs=1e-3)
    assert read_result("mtrasym").data[CORE] == pytest.approx((compute_z([-3.5]) - compute_z([3.5])).item(), abs=5e-4)
    for name, (amplitude, _, _) in LINES.items():
        assert read_result(name).data[CORE] == pytest.approx(amplitude, abs=1e-3)
    for name in (*summary["maps"], "zspectrum", "measured", "fitted"):
        assert np.isnan(read_result(name).data[read_result("mask").data == 0]).all()
    assert {"adc", "arex", "anomaly", "t1map", "t2map"} == summary["left_out"].keys()


def test_denoising_lowers_the_scatter_and_keeps_the_mean(exam, run_cest):
    write_scan(exam, "cest", simulate_frames(FRAMES, noise=10))
    undenoised, denoised = (run_cest(denoise=method)[1]("mtrasym").data[CORE] for method in ("none", "iris"))
    assert denoised.std() < undenoised.std() / 2
    assert denoised.mean() == pytest.approx((compute_z([-3.5]) - compute_z([3.5])).item(), abs=0.002)


def test_region_mean_of_a_small_lesion_has_no_denoising_bias(exam, run_cest):
    lesion = np.linalg.norm(POSITIONS - [1, -1, 0], axis=-1) < 0.9
    healthy, acidic = (
        simulate_frames(FRAMES, lines=LINES | {"amide": (amide, 1.2, 3.5)}, noise=10) for amide in (0.04, 0.02)
    )
    write_scan(exam, "cest", np.where(lesion[..., None], acidic, healthy))
    write_scan(exam, "labels", lesion)
    means = []
    for method in ("none", "iris"):
        run_cest(denoise=method)
        means.append(
            pd.read_csv(exam.parent / "out/regions.csv").set_index(["region", "map"])["mean"]["label 1", "mtrasym"]
        )
    assert means[1] == pytest.approx(means[0], abs=0.001)


def test_denoised_series_is_not_denoised_again(exam, run_cest):
    write_scan(exam, "cest", simulate_frames(FRAMES, noise=3), offsets=FRAMES, Denoising={"method": "mppca"})
    summary, read_result = run_cest(denoise="iris")
    assert (summary["denoising"]["method"], summary["quality"]["snr"]["value"]) == ("mppca", None)
    np.testing.assert_array_equal(read_result("zspectrum").data, read_result("measured").data)


def test_asymmetry_is_mapped_at_the_requested_offsets(run_cest):
    summary, read_result = run_cest(asymmetry="2,3")
    for ppm in (2, 3):
        assert read_result(f"mtrasym_{ppm}ppm").data[CORE] == pytest.approx(
            np.subtract(*compute_z([-ppm, ppm])), abs=5e-4
        )
    assert summary["map_quality"]["mtrasym_2ppm"]["failed_share"] == 0
    for text in ("two", "-2", "nan"):
        with pytest.raises(InputError, match="--asymmetry"):
            run_cest(asymmetry=text)


def test_apt_is_nan_where_b0_moves_the_amide_peak_between_coarse_offsets(exam, run_cest):
    offsets = np.r_[300, -6:6.1:0.5]
    write_scan(exam, "cest", simulate_frames(offsets, b0=lambda at: 0.25 * (at[..., 0] > 0)), offsets=offsets)
    np.testing.assert_array_equal(np.isnan(run_cest(pools="none")[1]("apt").data[CORE]), POSITIONS[CORE][:, 0] > 0)


def test_contrasts_need_b0_correction_unless_it_is_declined(exam, run_cest):
    write_scan(exam, "cest", simulate_frames(SPARSE), offsets=SPARSE)
    assert "B0 map" in run_cest()[0]["left_out"]["mtrasym"]
    assert "mtrasym" in run_cest(wassr="none")[0]["maps"]


def test_oblique_slices_keep_their_geometry(exam, run_cest):
    scan_grid = make_grid((40, 36, 3), pose=make_rigid_matrix((1, 0, 0), 30, about=0) @ make_rigid_matrix(degrees=20))
    write_scan(exam, "cest", simulate_frames(FRAMES, scan_grid), scan_grid)
    b0 = run_cest()[1]("b0")
    np.testing.assert_allclose(b0.affine, scan_grid.affine, atol=1e-5)
    assert b0.data[make_core_mask(scan_grid)] == pytest.approx(
        compute_b0_field(compute_positions(scan_grid))[make_core_mask(scan_grid)], abs=1e-3
    )


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("method", ["none", "iris"])
def test_nonfinite_voxel_is_nan_and_does_not_affect_neighbours(exam, run_cest, value, method):
    data = simulate_frames(FRAMES, noise=1)
    data[20, 18, 0, 5] = value
    write_scan(exam, "cest", data)
    write_scan(exam, "mask", CORE)
    summary, read_result = run_cest(denoise=method)
    assert summary["failed_voxels"] == 1
    assert np.argwhere(CORE & ~(np.abs(read_result("amide").data - 0.04) < 0.01)).tolist() == [[20, 18, 0]]


def test_a_results_own_spectra_can_be_read_again(exam, run_cest):
    write_scan(exam, "cest", run_cest()[1]("zspectrum").data, offsets=OFFSETS, Normalized=True)
    assert run_cest()[1]("amide").data[CORE] == pytest.approx(0.04, abs=1e-3)


def test_wassr_on_another_grid_corrects_a_sparse_protocol(exam, run_cest):
    scan_grid = make_grid((26, 26, 3), (0.9, 0.9, 1), make_rigid_matrix(degrees=90))
    write_scan(exam, "cest", simulate_frames(SPARSE), offsets=SPARSE)
    write_scan(
        exam, "wassr", simulate_frames(SWEEP, scan_grid, lines={"water": (0.9, 0.4, 0)}, noise=5), scan_grid, SWEEP
    )
    summary, read_result = run_cest()
    assert summary["b0_source"] == "WASSR"
    assert read_result("b0").data[CORE] == pytest.approx(compute_b0_field(POSITIONS)[CORE], abs=0.005)
    assert read_result("mtrasym").data[CORE] == pytest.approx((compute_z([-3.5]) - compute_z([3.5])).item(), abs=0.003)


def test_a_given_b0_map_is_used_as_it_is(exam, run_cest):
    write_scan(exam, "b0map", compute_b0_field(compute_positions(VOLUME)) + 0.01, VOLUME)
    assert run_cest()[1]("b0").data[CORE] == pytest.approx(compute_b0_field(POSITIONS)[CORE] + 0.01, abs=1e-5)


@pytest.mark.parametrize("source", ["b1map", "wasabi"])
def test_b1_correction_recovers_nominal_powers(exam, run_cest, source):
    b1 = 1 + 0.03 * POSITIONS[..., 0]
    (exam / "cest.nii.gz").unlink()
    for power in (2.0, 0.5, 1.0):
        data = render_body(POSITIONS)[..., None] * phantom.compute_steady_state_z(FRAMES, power * b1)
        write_scan(exam, f"cest{power * 10:02.0f}", data, offsets=FRAMES, SaturationB1uT=power)
    sweep = np.linspace(-1.5, 1.5, 31)
    rabi = phantom.simulate_wasabi(sweep, 0 * b1.ravel(), 3.7 * b1.ravel(), 7).reshape(*b1.shape, -1)
    fields = {"SaturationB1uT": 3.7, "SaturationTimeS": 0.005, "MagneticFieldStrength": 7}
    if source == "wasabi":
        write_scan(exam, source, render_body(POSITIONS)[..., None] * rabi, offsets=sweep, **fields)
    else:
        write_scan(exam, source, b1)
    summary, read_result = run_cest()
    assert summary["b1_ut"] == [0.5, 1, 2]
    assert read_result("b1").data[CORE] == pytest.approx(b1[CORE], abs=0.002)
    for index, power in enumerate((0.5, 1)):
        corrected_z = read_result("zspectrum").data[CORE][:, index * len(OFFSETS) + np.flatnonzero(OFFSETS == 2)]
        assert corrected_z == pytest.approx(
            phantom.compute_steady_state_z([2], power).item(), abs=0.005
        )  # 0.07 uncorrected
    np.testing.assert_array_equal(np.isnan(read_result("mtrasym").data[CORE][:, 2]), b1[CORE] < 1)


def test_a_pool_file_names_its_own_maps(exam, run_cest):
    lines = {"water": (0.8, 1.2, 0), "iopamidol": (0.15, 0.9, 4.2), "semisolid": (0.1, 30, 0)}
    write_scan(exam, "cest", simulate_frames(FRAMES, lines=lines))
    pools = {"water": POOL, "iopamidol": POOL | {"centre_ppm": [4.2, 4, 4.5]}}
    pools["semisolid"] = POOL | {"fwhm_ppm": [20, 10, 90]}
    (exam / "pools.json").write_text(json.dumps(pools))
    summary, read_result = run_cest(pools=str(exam / "pools.json"))
    assert summary["pools"] == list(lines)
    for name in ("iopamidol", "ld_iopamidol"):
        assert read_result(name).data[CORE] == pytest.approx(0.15, abs=0.003)


def test_arex_is_mtrrex_over_a_t1_map_on_another_grid(exam, run_cest):
    write_scan(exam, "t1map", 2 + 0.05 * compute_positions(VOLUME)[..., 0], VOLUME)
    _, read_result = run_cest()
    expected = read_result("mtrrex_amide").data / (2 + 0.05 * POSITIONS[..., 0])
    assert read_result("arex_amide").data[CORE] == pytest.approx(expected[CORE], rel=1e-4)


def test_mask_and_labels_follow_the_registered_anatomy(exam, run_cest):
    misplaced_grid = make_grid(VOLUME.grid_shape, VOLUME.spacing_mm, make_rigid_matrix((1, 0, 0)))
    anatomy = render_body(compute_positions(VOLUME), -0.8)
    side = compute_positions(VOLUME)[..., 0] > 0
    write_scan(exam, "t2w", add_rician_noise(anatomy, 10), misplaced_grid)
    write_scan(
        exam,
        "dwi",
        add_rician_noise(anatomy[..., None] * np.exp(-np.where(side, 0.4, 0.8)[..., None] * [0, 1]), 3),
        misplaced_grid,
    )
    (exam / "dwi.bval").write_text("0 1000")
    write_scan(exam, "mask", make_core_mask(VOLUME), misplaced_grid)
    write_scan(exam, "labels", 3 + 4 * side, misplaced_grid)
    summary, read_result = run_cest()
    for name in ("t2w", "dwi", "adc"):
        np.testing.assert_allclose(read_result(name).affine, VOLUME.affine, atol=0.06)
    assert summary["registration"]["t2w"]["moved_mm"] == pytest.approx(1, abs=0.05)
    assert np.mean((read_result("mask").data > 0) != CORE) < 0.01
    adc = pd.read_csv(exam.parent / "out/regions.csv").query("map == 'adc'").set_index("region")["median"]
    assert adc[["label 3", "label 7"]].tolist() == pytest.approx([0.8e-3, 0.4e-3], rel=0.03)
    np.testing.assert_allclose(run_cest(register=False)[1]("t2w").affine, misplaced_grid.affine, atol=1e-5)


def test_region_tables_agree_with_the_maps(exam, run_cest):
    write_scan(exam, "labels", 5 * (CORE & (POSITIONS[..., 0] > 2)))
    _, read_result = run_cest()
    region = read_result_image(exam, "labels").data > 0
    row = pd.read_csv(exam.parent / "out/regions.csv").set_index(["region", "map"]).loc["label 5", "b0"]
    b0 = read_result("b0").data[region]
    expected = [region.sum() / 4, b0.mean(), b0.std(ddof=1), np.median(b0)]
    assert row[["volume_mm3", "mean", "sd", "median"]].tolist() == pytest.approx(expected, rel=1e-4)
    spectrum = pd.read_csv(exam.parent / "out/region_spectra.csv").query("region == 'label 5' and offset_ppm < 20")
    assert spectrum["zspectrum"].to_numpy() == pytest.approx(compute_z(spectrum["offset_ppm"]), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("b0map", np.full(CORE.shape, 30), "Convert it from Hz"),
        ("b1map", np.full(CORE.shape, 100), "not in percent"),
        ("b1map", np.full(CORE.shape, 1.45), "it is in uT"),
        ("t1map", np.full(CORE.shape, 1800), "not in seconds"),
        ("labels", POSITIONS[..., 0], "distinct integers"),
        ("dwi", np.ones((*CORE.shape, 2)), "no b-values"),
        ("mask", np.zeros(CORE.shape), "empty"),
        ("m0", np.full(CORE.shape, np.nan), "does not overlap"),
    ],
)
def test_a_bad_companion_is_named_and_leaves_no_result(exam, run_cest, name, data, message):
    write_scan(exam, "cest", simulate_frames(OFFSETS), offsets=OFFSETS, SaturationB1uT=1.5)
    write_scan(exam, name, data)
    with pytest.raises(InputError, match=rf"{name}\.nii\.gz: .*{message}"):
        run_cest()
    assert not list((exam.parent / "out").glob("*"))


def test_a_caller_can_add_files_to_the_result(exam):
    def write_extra_file(staging_directory, images, sidecar):
        (staging_directory / "extra.txt").write_text(
            f"{images['zspectrum'].data.shape[3]} {len(sidecar['OffsetsPpm'])}"
        )

    workflow.cest(
        exam, exam.parent / "out", CestSettings(denoise="none", device="cpu"), write_extra_files=write_extra_file
    )
    assert (exam.parent / "out/extra.txt").read_text() == f"{len(OFFSETS)} {len(OFFSETS)}"
