from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, stats
from Unit.anomaly import toy

from spinscout.anomaly.metrics import compute_detection_metrics
from spinscout.anomaly.protocol import Protocol, Sample
from spinscout.anomaly.region_search.search import RegionCandidate
from spinscout.anomaly.stroke_prior import evidence, fusion
from spinscout.anomaly.stroke_prior.gaussian_field import ResidualSample
from spinscout.anomaly.stroke_prior.slice_cells import Ellipses, planes
from spinscout.anomaly.stroke_prior.spatial_basis import Waves
from spinscout.anomaly.training import train_detector
from spinscout.numerics.smoothing import compute_local_mean

PROTOCOL = Protocol.of(toy.exam(0))
LESION = toy.disc(0.45, 0.1, 0.45)


def patchy(seed, loss=0.0, **options):
    """With healthy amide patches that are nearly as strong as a faint lesion, but have no edge."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=toy.X.shape), (3, 3, 0))[toy.MASK]
    return toy.sample(PROTOCOL, toy.exam(seed, loss + 0.08 * field / field.std(), **options))


@pytest.fixture(scope="module")
def model():
    return train_detector([patchy(seed) for seed in range(6)], PROTOCOL, "gmm")


def as_exam(sample):
    return ResidualSample(sample, np.zeros_like(sample.values), np.ones(len(sample.values), np.float32))


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 2))
def test_bands_share_out_all_of_a_shape_and_ignore_cells_of_no_weight(seed, side):
    random = np.random.default_rng(seed)
    (plane,) = planes(ndimage.gaussian_filter(random.normal(size=(30, 24, 1)), 2) > -0.03, side)
    shape, weights, nuisance = np.float32(random.random((3, plane.cells.sum())))
    weights[::7] = 0
    waves = Waves(plane, weights, nuisance)
    energies = waves.energies(shape[None])[0]
    line = np.polynomial.Polynomial.fit(nuisance, shape, 1, w=np.sqrt(weights))
    assert energies.sum() == pytest.approx(weights @ (shape - line(nuisance)) ** 2, rel=1e-3)
    np.testing.assert_allclose(
        energies, waves.scatters((shape + 100 * (weights == 0) + nuisance)[:, None]).ravel(), atol=1e-3
    )


def test_a_gradient_that_runs_into_the_rim_has_no_edge():
    (plane,) = planes(toy.MASK, 1)
    waves, ramp = Waves(plane, np.ones(len(LESION)), np.zeros(len(LESION))), np.float32(toy.X + toy.Y)[toy.MASK]
    gradient, edge = (row[-2:].sum() / row.sum() for row in waves.energies(np.stack([ramp, np.sign(ramp)])))
    assert gradient < 1e-3 < 0.05 < edge


def test_the_closed_form_is_the_ratio_of_two_gaussian_densities(model):
    inside, texture = toy.disc(0.2, 0, 0.55), model.known_lesions.textures[0]
    noise, excesses, steps = texture.noise[:3, :3], texture.excesses[:, :3, :3], texture.steps[:, :3]
    texture = replace(texture, basis=texture.basis[:, :3], noise=noise, excesses=excesses, steps=steps)
    sample, shape = patchy(10, 0.3 * LESION).take(inside), np.float32(LESION[inside])
    one = texture.slice(as_exam(sample), *texture.planes(sample)[0])
    lesion, border, _ = evidence._Scales(texture, one, texture.precisions(one)).log_odds(shape[None])

    roots = np.sqrt(one.waves.weights.astype(float))
    broad = one.waves.amplitudes(np.diag(1 / roots)).T
    rest = np.linalg.svd(np.c_[broad, roots])[0][:, broad.shape[1] + 1 :]
    basis, bands = np.c_[broad, rest] * roots[:, None], np.r_[one.waves.bands, np.full(rest.shape[1], -1)]
    covariances = np.linalg.inv(texture.precisions(one))
    healthy = sum(np.kron(np.diag(bands == band), covariances[band]) for band in set(bands))
    seen, expected = (basis.T @ one.components).ravel(), []
    for step in steps:
        added = np.kron((shape @ basis)[:, None], step)
        sick = stats.multivariate_normal.logpdf(seen, added[:, 0], healthy + added[:, 1:] @ added[:, 1:].T)
        expected.append(sick - stats.multivariate_normal.logpdf(seen, cov=healthy))
    assert lesion[0] == pytest.approx(np.logaddexp.reduce(expected[:-1] + np.log(texture.shares)), abs=0.02)
    assert border[0] == pytest.approx(expected[-1], abs=0.02)


def test_the_border_leaves_the_ellipses_to_follow_the_lesion(model):
    lobed = (np.hypot(toy.X - 0.3, toy.Y) < 0.5 + 0.15 * np.cos(3 * np.arctan2(toy.Y, toy.X - 0.3)))[toy.MASK]
    (found,) = fusion.candidates(model.known_lesions.textures[0], as_exam(patchy(10, 0.4 * lobed)))
    best_ellipse = max(
        compute_detection_metrics(2 * one, lobed)["dice"] for one in Ellipses(planes(toy.MASK, 1)[0]).shapes[::3]
    )
    assert compute_detection_metrics(2 * found.shares, lobed)["dice"] > 0.92 > best_ellipse


def test_two_faint_lesions_in_one_slice_are_both_drawn(model):
    both = toy.disc(0.5, 0.1, 0.35) | toy.disc(-0.5, -0.2, 0.35)
    (found,) = fusion.candidates(model.known_lesions.textures[0], as_exam(patchy(11, 0.35 * both)), 0)
    assert compute_detection_metrics(2 * found.shares, both)["dice"] > 0.9


def test_an_exam_that_is_smoother_than_the_controls_is_left_to_the_open_search(model):
    exam = patchy(20)
    smoothed = replace(exam, measured=compute_local_mean(exam.measured, exam.mask, 0.7))
    assert [model.detect(one).knows_lesions for one in (exam, smoothed)] == [True, False]


def test_a_nucleus_that_every_control_has_is_no_lesion():
    nucleus = toy.disc(-0.3, 0, 0.4)
    model = train_detector([patchy(seed, 0.35 * nucleus) for seed in range(6)], PROTOCOL, "gmm")
    assert max(model.detect(patchy(seed, 0.35 * nucleus)).score.max() for seed in range(20, 24)) < 1


def test_its_edge_tells_a_faint_lesion_from_healthy_patches(model):
    exams = [patchy(seed, 0.22 * LESION) for seed in range(10, 15)]
    ours, alone = (
        np.mean([compute_detection_metrics(one.detect(exam).score, LESION)["dice"] for exam in exams])
        for one in (model, replace(model, known_lesions=None))
    )
    assert ours > 0.85 > 0.6 > alone


@pytest.mark.parametrize("noise", [0.004, 0.012])
def test_healthy_patches_stay_unmarked(model, noise):
    assert max(model.detect(patchy(seed, noise=noise)).score.max() for seed in range(20, 26)) < 1


def test_each_slice_of_a_finer_volume_gets_its_own_border(model):
    def finer(values):
        grid = np.zeros((*toy.MASK.shape, *values.shape[1:]), values.dtype)
        grid[toy.MASK] = values
        return grid.repeat(3, axis=0).repeat(3, axis=1)

    slices = patchy(20), patchy(10, 0.3 * LESION)
    mask = np.concatenate([finer(np.ones(len(LESION), bool))] * 2, axis=2)
    values, noise = (
        np.concatenate([finer(getattr(one, name)) for one in slices], axis=2)[mask] for name in ("values", "noise")
    )
    texture = replace(model.known_lesions.textures[0], side=np.array([3]))
    quiet, marked = fusion.candidates(texture, as_exam(Sample(values, noise, mask, values)))
    assert quiet.log_odds < model.known_lesions.least_log_odds < marked.log_odds
    assert compute_detection_metrics(2 * marked.shares, finer(LESION)[mask[..., :1]])["dice"] > 0.85


def test_a_training_exam_is_scored_by_parts_that_did_not_see_it(model):
    others = train_detector([patchy(seed + 50 * (seed % 3 == 1)) for seed in range(6)], PROTOCOL, "gmm")
    ours, theirs = (one.unseen_by(4) for one in (model, others))
    np.testing.assert_array_equal(ours.members[0].metric, theirs.members[0].metric)
    np.testing.assert_array_equal(ours.known_lesions.textures[0].basis, theirs.known_lesions.textures[0].basis)
    assert not np.allclose(model.known_lesions.textures[0].basis, others.known_lesions.textures[0].basis)


@pytest.mark.parametrize(("strength", "winner"), [(1.5, "candidate"), (3, "open")])
def test_the_kinds_decide_the_side_of_a_boundary_unless_the_open_search_is_far_surer(strength, winner):
    sides = {"candidate": LESION, "open": toy.disc(-0.45, 0, 0.45)}
    opened = RegionCandidate(sides["open"], np.ones(3), np.float32(sides["open"]), strength)
    candidate = fusion.Candidate(np.arange(len(LESION)), np.float32(LESION), log_odds=13)
    (finding,), drawn = fusion.fuse_detections([opened], 1, [candidate], least_log_odds=5)
    marked = np.any([finding.likeness > 0.5, *(one.shares > 0.5 for one, _ in drawn)], axis=0)
    np.testing.assert_array_equal(marked, sides[winner])


@pytest.mark.parametrize(("x", "is_marked"), [(0.45, True), (-0.45, False)])
def test_two_tests_that_each_fall_short_pass_only_where_they_agree(x, is_marked):
    opened = RegionCandidate(toy.disc(x, 0.1, 0.45), np.ones(3), np.float32(toy.disc(x, 0.1, 0.45)), 0.9)
    candidate = fusion.Candidate(np.arange(len(LESION)), np.float32(LESION), log_odds=4)
    ((_, strength),) = fusion.fuse_detections([opened], 1, [candidate], least_log_odds=5)[1]
    assert (strength >= 1) == is_marked


def test_a_sick_control_is_named_and_does_not_teach_that_its_lesion_is_healthy():
    model = train_detector([*map(patchy, range(5)), patchy(5, 0.9 * LESION)], PROTOCOL, "gmm")
    assert [one > model.threshold for one in model.held_out] == [False] * 5 + [True]
    assert compute_detection_metrics(model.detect(patchy(10, 0.3 * LESION)).score, LESION)["dice"] > 0.8


def test_it_is_off_for_two_exams_and_for_smoothed_ones():
    exams = [patchy(seed) for seed in range(3)]
    smoothed = [replace(one, measured=compute_local_mean(one.measured, one.mask, 1)) for one in exams]
    is_on = [bool(train_detector(some, PROTOCOL, "mahalanobis").known_lesions) for some in (exams, exams[:2], smoothed)]
    assert is_on == [True, False, False]
