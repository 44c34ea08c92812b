"""Public scans."""

import numpy as np
import pytest
from pymatreader import read_mat
from Unit.cest.phantom import read_result_image
from Unit.cest.scipy_fit import compute_scipy_costs

from spinscout.cest.contrasts.lorentzian import build_parameter_bounds, fit_pools_independently, get_standard_pools
from spinscout.cest.series import ZSpectra
from spinscout.settings import CestSettings
from spinscout.workflows.cest import cest


def run_cest(path, output_directory, **options):
    return cest(path, output_directory, CestSettings(**{"denoise": "none", "device": "cpu", **options}))


def test_a_still_mouse_is_not_moved(real_data, tmp_path):
    summary = run_cest(real_data / "bruker/pv6-mouse-cest", tmp_path)
    assert (summary["moved_frames"], summary["unsettled_frames"]) == (0, {})
    assert summary["registration"]["t2w"]["moved_mm"] == 0


def test_bright_first_frame_of_the_lemon_is_excluded(real_data, tmp_path):
    summary = run_cest(real_data / "bruker/pv5-lemon-cest", tmp_path, pools="none")
    assert (summary["moved_frames"], list(summary["unsettled_frames"].values()), summary["relative"]) == (0, [1], True)


def test_b0_of_a_human_brain_agrees_with_its_authors(real_data, tmp_path):
    path = real_data / "matlab/human-7t.mat"
    run_cest(
        path, tmp_path, variable=("series=Mz_stack", "m0=M0_stack", "offsets=P.SEQ.w"), offset_unit="ppm", pools="none"
    )
    assert np.nanmedian(np.abs(read_result_image(tmp_path, "b0").data[..., 0] - read_mat(path)["dB0_stack_ext"])) < 0.02


@pytest.mark.parametrize("exam", ["stroke-1", "stroke-2", "stroke-3"])
def test_amide_is_lower_and_guanidinium_higher_in_a_stroke(real_data, tmp_path, exam):
    run_cest(real_data / "stroke-rat" / exam, tmp_path)
    amide = read_result_image(tmp_path, "amide").data
    lesion, contralateral = (
        amide[read_result_image(real_data / "stroke-rat", name).data > 0] for name in ("lesion", "contralateral")
    )
    assert lesion.mean() < contralateral.mean() - contralateral.std()
    guanidinium = read_result_image(tmp_path, "guanidinium").data
    lesion, contralateral = (
        guanidinium[read_result_image(real_data / "stroke-rat", name).data > 0] for name in ("lesion", "contralateral")
    )
    assert lesion.mean() > 1.2 * contralateral.mean()


def test_fits_of_a_mouse_brain_cost_no_more_than_scipys(real_data):
    file = read_mat(real_data / "matlab/mouse-brain.mat")
    pools = get_standard_pools(4)
    inside = file["brainMask"] > 0
    values = (file["zImg"][inside] / file["m0Img"][inside, None])[::3]
    costs = fit_pools_independently(ZSpectra(values, file["offs"]), pools).cost
    assert (
        np.mean(costs <= compute_scipy_costs(values, file["offs"], *build_parameter_bounds(pools)) * (1 + 1e-6)) >= 0.99
    )
