from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from Unit.anomaly import toy

import spinscout as ss
from spinscout.anomaly import model as models
from spinscout.anomaly.metrics import compute_detection_metrics
from spinscout.anomaly.protocol import Protocol, Sample
from spinscout.anomaly.region_search import ensemble
from spinscout.anomaly.region_search.grid import Grid
from spinscout.anomaly.training import assign_folds, train_detector
from spinscout.compute.device import CPU
from spinscout.errors import InputError
from spinscout.lesions.model import LesionModel, read_model, write_model

PROTOCOL = Protocol.of(toy.exam(0))
LESION = toy.disc(0.5, 0.1, 0.35)
STROKE = toy.sample(PROTOCOL, toy.exam(10, amide_loss=0.5 * LESION))


def trained(detector="autoencoder", animals=4, epochs=8, seed=0, **options):
    protocol = Protocol.of(toy.exam(0, **options))
    samples = [toy.sample(protocol, toy.exam(index, **options)) for index in range(animals)]
    return train_detector(samples, protocol, detector, epochs, seed=seed)


@pytest.fixture(scope="module")
def model():
    return trained("mamba")


def dice(model, lesion, spectra, **options):
    return compute_detection_metrics(model.detect(toy.sample(model.protocol, spectra), **options).score, lesion)["dice"]


@pytest.mark.parametrize("detector", ["mahalanobis", "gmm", "autoencoder"])
def test_each_classical_detector_finds_a_clear_lesion(detector):
    assert compute_detection_metrics(trained(detector).detect(STROKE).score, LESION)["dice"] > 0.9


def test_mamba_finds_the_lesion_and_names_its_offset(model):
    detection, offsets = model.detect(STROKE), np.array(PROTOCOL.offsets_ppm[0])
    assert compute_detection_metrics(detection.score, LESION)["dice"] > 0.9
    (region,) = detection.regions
    assert offsets[region.drivers.argmax()] == offsets[detection.residual[LESION].mean(axis=0).argmax()] == 3.5


@pytest.mark.parametrize("noise", [0.004, 0.008])
def test_unseen_healthy_animals_stay_unmarked(model, noise):
    assert (
        max(model.detect(toy.sample(PROTOCOL, toy.exam(seed, noise=noise))).score.max() for seed in range(20, 25)) < 1
    )


def test_a_stronger_lesion_scores_higher_on_the_same_scale(model):
    weak, strong = (
        model.detect(toy.sample(PROTOCOL, toy.exam(10, loss * LESION))).score[LESION].mean() for loss in (0.4, 0.9)
    )
    assert strong > 1.3 * weak


def test_two_lesions_of_different_kinds_are_both_found(model):
    other = toy.disc(-0.5, -0.2, 0.3)
    assert dice(model, LESION | other, toy.exam(11, amide_loss=0.6 * LESION, noe_loss=0.6 * other)) > 0.9


def test_a_lesion_larger_than_the_healthy_rest_is_not_inverted(model):
    most = (toy.X > -0.15)[toy.MASK]
    assert dice(model, most, toy.exam(12, amide_loss=0.8 * most)) > 0.9


def test_a_failed_voxel_is_nan_and_a_missing_end_marks_nothing(model):
    healthy = toy.sample(PROTOCOL, toy.exam(20))
    values = healthy.values.copy()
    values[7], values[toy.disc(0.5, 0, 0.6), :2] = np.nan, np.nan
    score = model.detect(replace(healthy, values=values)).score
    assert np.flatnonzero(np.isnan(score)).tolist() == [7]
    assert np.nanmax(score) < 1


@pytest.mark.parametrize("options", [{"offsets": np.arange(0, 6.1, 0.25)}, {"powers": (0.5, 1.0, 2.0, 3.0)}])
def test_one_sided_spectra_and_any_number_of_powers_work(options):
    assert dice(trained("mamba", epochs=3, **options), LESION, toy.exam(10, 0.5 * LESION, **options)) > 0.9


def test_a_healthy_region_of_the_same_exam_is_enough():
    healthy = (toy.X < 0)[toy.MASK]
    own = train_detector([STROKE.take(healthy)], PROTOCOL, "autoencoder")
    assert compute_detection_metrics(own.detect(STROKE, healthy=healthy).score, LESION)["dice"] > 0.85


def test_folds_hold_out_whole_animals_or_blocks():
    assert [set(folds) for folds in assign_folds([STROKE] * 4)] == [{0}, {1}, {2}, {0}]
    grid = np.full(toy.MASK.shape, np.nan)
    (grid[toy.MASK],) = assign_folds([STROKE])
    steps = np.diff(grid, axis=0)
    assert set(grid[toy.MASK]) == {0, 1, 2}
    assert np.mean(steps[np.isfinite(steps)] == 0) > 0.85


def test_too_few_voxels_are_refused():
    with pytest.raises(InputError, match="larger mask"):
        train_detector([STROKE.take(toy.disc(0, 0, 0.2))], PROTOCOL)


def test_the_paper_preset_learns_to_rebuild_spectra():
    first, later = (trained(models.PAPER_DETECTOR, animals=2, epochs=epochs) for epochs in (1, 5))
    assert np.abs(later.detect(STROKE).residual).mean() < 0.6 * np.abs(first.detect(STROKE).residual).mean()
    assert (later.detect(toy.sample(PROTOCOL, toy.exam(0))).score > 1).mean() < 0.01


@pytest.mark.parametrize("detector", ["mamba", "gmm", "mahalanobis", "autoencoder", models.PAPER_DETECTOR])
def test_the_same_seed_gives_the_same_file_which_scores_as_the_model_did(detector, tmp_path):
    for name in "ab":
        original = trained(detector, animals=3, epochs=1)
        write_model(tmp_path / name, LesionModel(original, "iris", "brain", {}))
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    np.testing.assert_allclose(
        read_model(tmp_path / "a").detector.detect(STROKE).score, original.detect(STROKE).score, atol=1e-4
    )


def test_a_model_of_format_1_still_finds_its_lesion():
    stored = read_model(Path(__file__).with_name("simulated-format-1.safetensors"))
    assert (stored.denoising, stored.mask_kind, stored.detector.protocol) == ("none", "user", PROTOCOL)
    assert compute_detection_metrics(stored.detector.detect(STROKE).score, LESION)["dice"] > 0.9


def test_many_small_lesions_do_not_turn_the_tissue_between_them_into_one(model):
    spots = np.any([toy.disc(0.55 * np.cos(angle), 0.55 * np.sin(angle), 0.2) for angle in range(6)], axis=0)
    found = compute_detection_metrics(
        model.detect(toy.sample(PROTOCOL, toy.exam(13, amide_loss=0.9 * spots))).score, spots
    )
    assert found["specificity"] > 0.97
    assert found["sensitivity"] > 0.6


def test_one_spoilt_frame_is_left_out_and_marks_nothing():
    offsets = np.arange(-6, 6.1, 0.25)
    fine, spectra = trained(offsets=offsets), toy.exam(20, offsets=offsets)
    spectra.powers[0].values[:, offsets == 3.5] += 0.04 * np.sign(np.sin(5 * toy.X))[toy.MASK, None]
    assert fine.detect(toy.sample(fine.protocol, spectra)).score.max() < 1


def test_a_band_one_voxel_wide_counts_for_little_and_a_lesions_border_in_full():
    band = np.zeros(toy.MASK.shape, bool)
    band[6, 6:16] = True
    band, residuals = band[toy.MASK], np.random.default_rng(0).normal(size=(len(LESION), 20))
    weights = Grid(toy.MASK, CPU).steadiness(torch.tensor(residuals + 5 * (band | LESION)[:, None])).numpy()
    assert weights[band].max() < 0.05
    assert np.quantile(weights[LESION], 0.1) > 0.9


def test_finer_voxels_are_binned_to_those_of_training(model):
    def finer(values):
        grid = np.zeros((*toy.MASK.shape, *values.shape[1:]), values.dtype)
        grid[toy.MASK] = values
        return grid.repeat(2, axis=0).repeat(2, axis=1)[mask]

    mask = toy.MASK.repeat(2, axis=0).repeat(2, axis=1)
    fine = Sample(finer(STROKE.values), 2 * finer(STROKE.noise), mask, finer(STROKE.measured))
    found, expected = model.detect(fine, side=2), model.detect(STROKE)
    np.testing.assert_allclose(found.score, finer(expected.score), atol=0.01)
    np.testing.assert_array_equal(found.regions[0].voxels, found.score > 1)


def test_a_card_too_small_for_the_residuals_leaves_the_search_to_the_cpu(model, monkeypatch):
    def chunked(function, rows, device, home):
        if home != CPU:
            raise torch.OutOfMemoryError
        return original(function, rows, device, home)

    original, expected = ensemble.apply_in_chunks, model.detect(STROKE).score
    monkeypatch.setattr(ensemble, "apply_in_chunks", chunked)
    np.testing.assert_array_equal(model.detect(STROKE, torch.device("cpu", 0)).score, expected)


def test_a_model_of_format_2_still_finds_its_lesion():
    stored = read_model(Path(__file__).with_name("simulated-format-2.safetensors"))
    assert (stored.in_plane_spacing_mm, stored.detector.slices, len(stored.detector.known_lesions.textures)) == (
        0.4,
        1,
        4,
    )
    assert dice(stored.detector, LESION, toy.exam(10, amide_loss=0.25 * LESION)) > 0.9


def test_damaged_weights_are_refused(model, tmp_path):
    write_model(tmp_path / "model", LesionModel(model, "iris", "brain", {}))
    (tmp_path / "model").write_bytes((tmp_path / "model").read_bytes()[:-400] + bytes(400))
    with pytest.raises(InputError, match="corrupted"):
        read_model(tmp_path / "model")


@pytest.mark.parametrize("version", [1, 2])
def test_stored_keys_match_the_released_files(version):
    path = Path(__file__).with_name(f"simulated-format-{version}.safetensors")
    expected = load_file(path)
    actual, _ = read_model(path).detector.stored()
    assert actual.keys() == expected.keys()
    assert all(np.array_equal(actual[key], expected[key]) for key in expected)


def test_voxels_ten_times_larger_than_the_models_are_rejected():
    model = read_model(Path(__file__).with_name("simulated-format-2.safetensors"))
    frames = np.zeros((*toy.MASK.shape, len(toy.OFFSETS)), np.float32)
    frames[toy.MASK] = toy.exam(1).values
    exam = ss.Exam.from_arrays(frames, toy.OFFSETS, mask=toy.MASK, normalized=True, affine=np.diag([4.0, 4, 1, 1]))
    with pytest.raises(InputError, match="10 times larger"):
        ss.detect_lesions(ss.correct_spectra(exam, denoise="none"), model)
