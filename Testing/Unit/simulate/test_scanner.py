import numpy as np
import pytest

from spinscout.io.exam.companions import add_companion
from spinscout.io.exam.selection import open_scan_selection
from spinscout.io.scan import Role
from spinscout.settings import ReadSettings
from spinscout.simulate.cest.scanner import OFFSETS_PPM, WASSR_PPM, simulate_exam


@pytest.fixture(scope="module")
def stroke():
    return simulate_exam(3, "24h", noise=0, b0_spread_ppm=0.15)


def test_the_wassr_dip_follows_the_true_field(stroke):
    depth = 1 / (stroke.wassr.image.data[stroke.brain.data] + 50) ** 2
    assert np.corrcoef(depth @ WASSR_PPM / depth.sum(axis=1), stroke.b0_ppm.data[stroke.brain.data])[0, 1] > 0.98


def test_the_lesion_lies_in_one_hemisphere_and_shows_on_t2w_and_dwi(stroke):
    lesion = stroke.lesion.data
    brain = stroke.brain.data
    sides = np.sign(np.argwhere(lesion)[:, 0] - np.argwhere(brain)[:, 0].mean())
    assert abs(sides.mean()) > 0.9
    for image in (stroke.t2w, stroke.dwi):
        values = image.resample_to_grid(stroke.brain).frames[..., -1]
        assert np.median(values[lesion]) > 1.05 * np.median(values[brain & ~lesion])


def test_a_stroke_changes_nothing_far_from_its_lesion(stroke):
    healthy = simulate_exam(3, None, noise=0, b0_spread_ppm=0.15)
    changed = np.abs(stroke.cest[0].image.data - healthy.cest[0].image.data).max(axis=3) > 1
    assert changed[stroke.lesion.data].all()
    assert changed.sum() < 1.6 * stroke.lesion.data.sum()


def test_the_noise_is_rician_at_the_stated_level():
    exam = simulate_exam(4, noise=0.02)
    air = exam.cest[0].image.data[:5, :5] / exam.m0.image.data[exam.brain.data].mean()
    assert air.mean() == pytest.approx(0.02 * np.sqrt(np.pi / 2), rel=0.06)


def test_written_study_is_read_without_options(cohort):
    exam = open_scan_selection([cohort / "healthy-01"], ReadSettings())
    assert [scan.saturation.b1_ut[0] for scan in exam.cest] == [0.7, 1, 2]
    assert [
        add_companion(exam, role, None).companions[role].name for role in (Role.T2W, Role.DWI, Role.WASSR, Role.M0)
    ] == list("1234")
    np.testing.assert_allclose(exam.grid.saturation.offsets_ppm, OFFSETS_PPM, atol=1e-9)
    original = simulate_exam((5, 0, 0)).cest[0].image
    np.testing.assert_allclose(exam.grid.load().data, original.data, atol=0.05)
    np.testing.assert_allclose(exam.grid.affine, original.affine, atol=1e-9)
