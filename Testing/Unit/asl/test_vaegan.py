import json

import numpy as np
import pytest
import torch

from spinscout.asl.vaegan.latent_distribution import LatentGaussian
from spinscout.asl.vaegan.model import PRESETS, VaeGan
from spinscout.errors import InputError
from spinscout.io.asl.vaegan_serialisation import deserialise_vaegan, serialise_vaegan

X, Y, Z = np.meshgrid(*[np.linspace(-1, 1, 64)] * 3, indexing="ij")
BRAIN = X**2 + Y**2 + Z**2 < 0.7
LEFT = BRAIN & (X < 0)


def simulate_maps(count, seed):
    """Simulate spheres with random linear gradients and noise."""
    rng = np.random.default_rng(seed)
    volumes = np.empty((count, 64, 64, 64), np.float32)
    for volume in volumes:
        front, top, side = rng.normal(0, [0.15, 0.15, 0.04])
        volume[:] = BRAIN * (1 + front * Y + top * Z + side * X) + rng.normal(0, rng.uniform(0.15, 0.2), X.shape)
    return volumes


def reduce_perfusion(volumes, mask):
    gain = np.where(mask, 0.6, 1)
    return (volumes * gain / gain[BRAIN].mean()).astype(np.float32)


@pytest.fixture(scope="module")
def model():
    cohort = simulate_maps(16, 0)
    cohort[:4] = reduce_perfusion(cohort[:4], LEFT)
    return VaeGan.fit(cohort.astype(np.float16), epochs=110)


@pytest.fixture(scope="module")
def held_out():
    return simulate_maps(6, 1)


def test_artefacts_are_detected_with_a_quarter_of_outliers_in_training(model, held_out):
    noisy = held_out + np.random.default_rng(0).normal(0, 0.4, held_out.shape)
    cropped = np.where(Z > 0.3, np.nan, held_out)
    for corrupted in (reduce_perfusion(held_out, LEFT), reduce_perfusion(held_out, X > 0), noisy, cropped):
        assert model.compute_distances(corrupted).min() > model.compute_distances(held_out).max()


def test_distance_is_invariant_to_a_left_right_flip(model, held_out):
    assert model.compute_distances(held_out[:, ::-1]) == pytest.approx(model.compute_distances(held_out), rel=1e-3)


def test_paper_preset_uses_and_learns_only_the_central_slice(held_out):
    first, later = (VaeGan.fit(held_out[:4], preset="paper", epochs=epochs) for epochs in (8, 64))
    central_slices = np.full_like(held_out, np.nan)
    central_slices[..., 32] = held_out[..., 32]
    assert later.distribution.mean.shape == (1024,)
    assert np.array_equal(later.compute_distances(central_slices), later.compute_distances(held_out))
    images = later.transform.extract_images(held_out)
    with torch.no_grad():
        before, after = (
            (network.decoder(network.encode_images(images)) - images).square().mean()
            for network in (first.network, later.network)
        )
    assert after < 0.85 * before


@pytest.mark.parametrize("preset", PRESETS)
def test_training_is_deterministic_and_serialisation_is_lossless(preset, held_out):
    state = torch.get_rng_state()
    first, again, other = (VaeGan.fit(held_out[:3], preset=preset, epochs=2, seed=seed) for seed in (1, 1, 2))
    arrays, description = serialise_vaegan(first)
    assert all(value.tobytes() == arrays[name].tobytes() for name, value in serialise_vaegan(again)[0].items())
    assert not np.array_equal(first.compute_distances(held_out[:1]), other.compute_distances(held_out[:1]))
    restored = deserialise_vaegan(arrays, json.loads(json.dumps(description)))
    assert np.array_equal(restored.compute_distances(held_out), first.compute_distances(held_out))
    torch.testing.assert_close(restored.network.state_dict(), first.network.state_dict(), rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_maps_give_finite_distances(model, value):
    empty = np.full((3, 64, 64, 64), value, np.float32)
    assert np.isfinite(model.compute_distances(empty)).all()
    assert np.isfinite(VaeGan.fit(empty, epochs=1).compute_distances(empty)).all()


def test_too_few_scans_or_epochs_are_rejected(held_out):
    with pytest.raises(InputError, match="too few"):
        VaeGan.fit(held_out[:2])
    with pytest.raises(InputError, match="--epochs"):
        VaeGan.fit(held_out, epochs=0)


def test_robust_fit_separates_a_cluster_of_outliers():
    codes = np.random.default_rng(0).standard_normal((200, 1, 12))
    codes[:60, :, 0] += 12
    plain, robust = (fit(codes).compute_distances(codes) for fit in (LatentGaussian.fit, LatentGaussian.fit_robustly))
    assert plain[:60].min() < plain[60:].max() < robust[:60].min()
    assert np.mean(robust[60:] ** 2) == pytest.approx(12, rel=0.1)
