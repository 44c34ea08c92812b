import nibabel
import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from spinscout.compute import kernels
from spinscout.core.progress import ignore_progress
from spinscout.denoising.iris.pipeline import denoise_iris_paper
from spinscout.denoising.iris.subspace import estimate_signal_subspace
from spinscout.denoising.methods import denoise_frames, denoise_series
from spinscout.denoising.noise import estimate_noise, remove_rician_floor
from spinscout.errors import InputError
from spinscout.numerics import smoothing
from spinscout.numerics.pca import compute_second_moments
from spinscout.workflows.denoise import denoise

OFFSETS = np.arange(-6, 6.1, 0.25)
X, Y = np.mgrid[-1:1:44j, -1:1:40j][..., None]
TISSUE = np.hypot(X, Y) < 0.9
FULL_MASK = np.ones(X.shape, bool)


def make_phantom(lesion=False):
    """Two tissues under 0.1 ppm of B0 spread; a lesion has lost 1.5% of S0 from its amide line."""
    distance = OFFSETS - 0.2 * X[..., None]
    lines = [(0.8, 1.6, 0), (0.08 + 0.05 * (abs(Y) < 0.2), 30, -1), (0.03 - 0.015 * lesion + 0 * X, 1.0, 3.5)]
    depth = sum(
        np.asarray(amplitude)[..., None] / (1 + (2 * (distance - centre) / width) ** 2)
        for amplitude, width, centre in lines
    )
    return (1 - depth) * TISSUE[..., None]


CLEAN = make_phantom()


def draw_noise(sd, seed=0, shape=CLEAN.shape):
    return sd * np.random.default_rng(seed).normal(size=shape)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize(("method", "max_error"), [("iris", 0.17), ("mppca", 0.35), ("mlsvd", 0.3), ("svd", 0.3)])
def test_removes_most_of_the_noise_and_reports_its_rms(method, max_error):
    result = denoise_frames(CLEAN + draw_noise(0.05), method)
    assert compute_rms(result.frames - CLEAN) < max_error * 0.05
    assert result.noise_removed == pytest.approx(0.05, rel=0.08)
    assert abs(result.residual_structure) < 0.05


@pytest.mark.parametrize(("radius", "min_contrast"), [(0.35, 0.85), (0.127, 0.6)])
def test_iris_keeps_a_faint_lesion_even_of_two_percent_of_the_tissue(radius, min_contrast):
    lesion = np.hypot(X - 0.1, Y - 0.5) < radius
    frame = np.flatnonzero(OFFSETS == 3.5)[0]
    lesioned = make_phantom(lesion)
    contrasts = []
    for seed in range(3):
        before, after = (
            denoise_frames(clean + draw_noise(0.01, seed), offsets_ppm=OFFSETS).frames for clean in (CLEAN, lesioned)
        )
        contrasts.append((after - before)[lesion, frame].mean() / (lesioned - CLEAN)[lesion, frame].mean())
    assert np.mean(contrasts) > min_contrast


def test_iris_leaves_clean_data_nearly_untouched():
    assert np.abs(denoise_frames(CLEAN).frames - CLEAN).max() < 1e-3


def test_iris_removes_the_rician_floor():
    magnitude = np.hypot(CLEAN + draw_noise(0.1), draw_noise(0.1, 1))
    dip = TISSUE[..., None] & (CLEAN < 0.15)
    assert (magnitude - CLEAN)[dip].mean() > 0.04
    assert abs((denoise_frames(magnitude).frames - CLEAN)[dip].mean()) < 0.015


def test_noise_is_mapped_over_space_and_frames():
    sd = (0.03 + 0.02 * X)[..., None] * np.where(OFFSETS > 3, 2, 1)
    noise = estimate_noise(np.float32(CLEAN + draw_noise(sd))[FULL_MASK], FULL_MASK)
    assert compute_rms(noise.per_voxel[:, None] * noise.per_frame / sd[FULL_MASK] - 1) < 0.1


def test_the_subspace_includes_a_spot_that_principal_components_miss_but_no_noise():
    shape = np.random.default_rng(1).normal(size=len(OFFSETS))
    spot = np.hypot(X, Y)[FULL_MASK] < 0.1
    shape /= np.linalg.norm(shape)
    whitened = np.float32(10 + draw_noise(1)[FULL_MASK])
    assert estimate_signal_subspace(whitened, FULL_MASK, compute_second_moments(whitened)).shape[1] == 1
    whitened += 4 * np.outer(spot, shape)
    assert np.linalg.norm(shape @ estimate_signal_subspace(whitened, FULL_MASK, compute_second_moments(whitened))) > 0.8


@given(shape=st.tuples(st.integers(1, 40), st.integers(1, 40), st.integers(1, 3)), sigma=st.floats(0.5, 4))
def test_sums_over_neighbours_are_those_of_ndimage(shape, sigma):
    mask = np.random.default_rng(0).random(shape) < 0.6
    volume = np.float32(draw_noise(1, shape=(*shape, 3)) * mask[..., None])
    weights = smoothing.make_gaussian_kernel(sigma, radius_sds=2.5)
    expected = ndimage.correlate(volume, np.outer(weights, weights)[..., None, None], mode="constant")
    np.testing.assert_allclose(smoothing.sum_neighbours(volume[mask], mask, weights), expected[mask], atol=1e-4)


def test_the_mean_of_a_magnitude_determines_its_signal():
    signal = np.array([2, 5, 15, 30, 100])[:, None]
    magnitudes = np.hypot(signal + draw_noise(1, shape=(1, 10**5)), draw_noise(1, 1, (1, 10**5)))
    mean = magnitudes.mean(axis=1, keepdims=True)
    sd = magnitudes.std(axis=1, keepdims=True)
    np.testing.assert_allclose(remove_rician_floor(np.float32(mean / sd)) * sd, signal, atol=0.02)
    assert remove_rician_floor(np.float32([[-1, 0, 1]])).tolist() == [[0, 0, 0]]


def test_units_do_not_matter_and_the_seed_fixes_the_result():
    frames = np.float32(CLEAN + draw_noise(0.03))
    np.testing.assert_array_equal(denoise_frames(frames * 2**30).frames / 2**30, denoise_frames(frames).frames)


def test_iris_gives_the_same_bytes_on_any_number_of_threads(monkeypatch):
    frames = np.tile(CLEAN[10:30, 10:30], (1, 1, 3, 1)) + draw_noise(0.03, shape=(20, 20, 3, len(OFFSETS)))
    results = []
    for threads in 1, 2:
        monkeypatch.setattr(kernels, "THREAD_COUNT", threads)
        results.append(denoise_frames(frames).frames)
    np.testing.assert_array_equal(*results)


def test_slices_stay_separate_along_any_axis():
    volume = np.concatenate([CLEAN, 0.5 * CLEAN[::-1], 0 * CLEAN], axis=2).transpose(2, 0, 1, 3)
    assert compute_rms(denoise_frames(volume + draw_noise(0.05, shape=volume.shape)).frames - volume) < 0.01


@pytest.mark.parametrize("method", ["iris", "mppca", "mlsvd", "svd"])
@settings(max_examples=8)
@given(shape=st.tuples(st.integers(8, 20), st.integers(6, 20), st.integers(1, 2), st.integers(3, 70)))
def test_any_shape_works_and_only_whole_voxels_in_the_mask_change(method, shape):
    frames = np.float32(np.linspace(1, 2, shape[3]) + draw_noise(0.05, shape=shape))
    frames[0, 0, 0, 1] = np.nan
    mask = np.random.default_rng(0).random(shape[:3]) < 0.8
    result = denoise_frames(frames, method, mask).frames
    inside = mask & np.isfinite(frames).all(axis=3)
    np.testing.assert_array_equal(result[~inside], frames[~inside])
    assert compute_rms(result[inside] - np.linspace(1, 2, shape[3])) < 0.045


def test_too_few_frames_are_rejected():
    with pytest.raises(InputError, match="at least 3 frames"):
        denoise_frames(CLEAN[..., :2])


def test_the_published_network_converges_on_its_rank_4_projection():
    mask = TISSUE & (abs(X) < 0.25) & (abs(Y) < 0.25)
    torch.manual_seed(0)
    result, rank = denoise_iris_paper(
        np.float32(CLEAN[mask]), mask, device=torch.device("cpu"), progress=ignore_progress, step_count=200
    )
    assert np.linalg.matrix_rank(result, tol=1e-3) == rank == 4
    assert compute_rms(result - CLEAN[mask]) < 0.03


def test_iris_beats_the_best_peer_on_a_real_mouse(real_data):
    clean = scipy.io.loadmat(real_data / "matlab/mouse-brain.mat")["zImg"][:, :, None]
    clean /= clean.max()
    svd_and_bm3d_db = 40.4
    assert (
        -20 * np.log10(compute_rms(denoise_frames(clean + draw_noise(0.1, shape=clean.shape)).frames - clean))
        > svd_and_bm3d_db
    )


@pytest.mark.parametrize("method", ["iris", "mlsvd"])
def test_the_air_in_a_normalised_series_does_not_corrupt_the_tissue(method):
    s0 = np.hypot(TISSUE + draw_noise(0.01, 2, X.shape), draw_noise(0.01, 3, X.shape))
    ratio = np.hypot(CLEAN + draw_noise(0.01), draw_noise(0.01, 1)) / s0[..., None]
    assert compute_rms((denoise_frames(ratio, method).frames - CLEAN)[TISSUE]) < 0.8 * compute_rms(
        (ratio - CLEAN)[TISSUE]
    )


def test_duplicate_and_nan_frames_do_not_affect_the_others():
    frames = np.tile(CLEAN + draw_noise(0.05), 2)
    frames[..., 3] = np.nan
    result = denoise_frames(frames).frames
    assert np.isnan(result[..., 3]).all()
    assert np.sqrt(np.nanmean((result - np.tile(CLEAN, 2)) ** 2)) < 0.012


def test_denoise_series_equals_the_workflow(tmp_path):
    frames = np.float32(CLEAN + draw_noise(0.05))
    nibabel.save(nibabel.Nifti1Image(frames, np.eye(4)), tmp_path / "in.nii")
    denoise(tmp_path / "in.nii", tmp_path / "out.nii")
    expected = nibabel.load(tmp_path / "out.nii").get_fdata()
    np.testing.assert_array_equal(denoise_series(frames), expected)
    np.testing.assert_array_equal(denoise_series(frames[:, :, 0], mask=FULL_MASK[..., 0]), expected[:, :, 0])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("frames", CLEAN[0, 0]),
        ("frames", CLEAN[:0]),
        ("frames", CLEAN * 1j),
        ("frames", "scan.nii"),
        ("frames", [[1], [1, 2]]),
        ("mask", TISSUE[1:]),
        ("offsets_ppm", OFFSETS[1:]),
        ("offsets_ppm", OFFSETS * np.nan),
        ("method", "none"),
        ("device", "gpu"),
        ("seed", -1),
    ],
)
def test_denoise_series_names_the_invalid_argument(name, value):
    with pytest.raises(InputError, match=f"^{name}: "):
        denoise_series(**{"frames": CLEAN, name: value})
