"""The block statistics, and the score from their norms."""

import numpy as np
import pytest
from scipy import ndimage
from Unit.asl.heads import SimulatedHead, list_volume_types, write_scan

from spinscout.asl.metrics.texture import compute_block_statistics
from spinscout.asl.scoring.texture_norms import MIN_TEXTURE_SCANS, TextureNorms
from spinscout.workflows.asl import check_asl_scans

SHAPE = (40, 48, 32)
AFFINE = np.array([[5, 0, 0, -98], [0, 5, 0, -136], [0, 0, 6, -84], [0, 0, 0, 1.0]])
BRAIN = (((np.moveaxis(np.indices(SHAPE), 0, -1) - np.array(SHAPE) / 2) / (14, 17, 11)) ** 2).sum(axis=-1) < 1


def simulate_volumes(seed):
    generator = np.random.default_rng(seed)
    return [np.abs(BRAIN + sd * generator.standard_normal(SHAPE)) for sd in (0.02, 0.3, 0.1)]


def compute_texture(volumes):
    return compute_block_statistics(volumes, BRAIN, AFFINE).data


def add_ghost(volume):
    return volume + 0.1 * np.roll(volume, volume.shape[1] // 2, axis=1)


def test_statistics_ignore_gain_and_storage_order():
    volumes = simulate_volumes(0)
    stored_to_original = np.array([[0, -1, 0, SHAPE[0] - 1], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    stored = [volume[::-1].transpose(1, 0, 2) for volume in (*volumes, BRAIN)]
    actual = compute_block_statistics([7 * volume for volume in stored[:3]], stored[3], AFFINE @ stored_to_original)
    np.testing.assert_allclose(actual.data, compute_texture(volumes), atol=1e-5)


def test_artefact_in_a_quarter_of_the_cohort_is_excluded_from_the_norms():
    volumes = {f"{seed:02}": simulate_volumes(seed) for seed in range(24)}
    textures = {
        digest: compute_texture([add_ghost(static) if digest < "06" else static, *others])
        for digest, (static, *others) in volumes.items()
    }
    norms = TextureNorms.fit(textures)
    deviations = {digest: norms.compute_deviation(digest, texture) for digest, texture in textures.items()}
    assert [digest for digest in textures if deviations[digest].strength > 1] == list(textures)[:6]
    assert deviations["00"].image_name == "static tissue"


def test_blur_is_attributed_to_its_axis_and_absent_images_are_ignored():
    textures = {str(seed): compute_texture([None, simulate_volumes(seed)[1], None]) for seed in range(20)}
    blurred = ndimage.gaussian_filter1d(simulate_volumes(99)[1], 1, axis=2)
    deviation = TextureNorms.fit(textures).compute_deviation("new", compute_texture([None, blurred, None]))
    assert deviation.strength > 1
    assert (deviation.image_name, deviation.feature_name) == ("perfusion signal", "superior-inferior detail")
    assert TextureNorms.fit(dict(list(textures.items())[: MIN_TEXTURE_SCANS - 1])) is None


def test_ghost_is_flagged_in_a_cohort_and_by_its_saved_reference(tmp_path):
    for seed in range(16):
        pairs = 24 if seed == 1 else 8  # a longer scan is not an artefact
        series = SimulatedHead(seed, voxel_mm=(6, 6, 7), variability=0.6).simulate_series(pairs=pairs, noise=0.5)
        series = series.with_data(add_ghost(series.data)) if seed == 0 else series
        write_scan(
            tmp_path / "scans" / f"sub-{seed:02}_asl.nii", series, list_volume_types(series), PostLabelingDelay=1.8
        )
    table = check_asl_scans(tmp_path / "scans", output_directory=tmp_path / "qc", jobs=1).sort_values("scan")
    assert table["reasons"].iloc[0] == "unusual appearance"
    assert (table["texture_score"] > 1).tolist() == [True] + [False] * 15
    assert "The texture score is" in (tmp_path / "qc" / table["folder"].iloc[0] / "report.html").read_text()

    model = tmp_path / "qc/reference.safetensors"
    rerun = check_asl_scans(
        sorted((tmp_path / "scans").glob("*.nii"))[:2], output_directory=tmp_path / "qc2", model=model, jobs=1
    )
    assert rerun.sort_values("scan")["texture_score"].tolist() == pytest.approx(table["texture_score"].tolist()[:2])
