"""Compatibility with format 1.

The fixture was written by `asl-train --epochs 20` at commit 27a6acb from nine simulated CBF maps, with the hidden
channels reduced to (2, 3, 4) to keep it small. The expected values are those of `asl --model` at the same commit.
"""

import lzma
from pathlib import Path

import numpy as np
import pytest
from Unit.asl.heads import SimulatedHead

from spinscout.io.asl.reference import FORMAT_VERSION, read_references, write_references
from spinscout.io.images.nifti import open_nifti, write_nifti
from spinscout.io.results.weights import ASL_REFERENCE, open_weights
from spinscout.workflows.asl import check_asl_scans


@pytest.fixture
def reference_path(tmp_path):
    path = tmp_path / "reference.safetensors"
    path.write_bytes(lzma.decompress(Path(__file__).with_name("simulated-format-1.safetensors.xz").read_bytes()))
    return path


def test_format_1_reference_gives_the_released_scores(reference_path, tmp_path):
    paths = [tmp_path / "normal_cbf.nii", tmp_path / "noisy_cbf.nii"]
    for path, seed, artefact in zip(paths, (40, 41), ("", "low signal"), strict=True):
        write_nifti(
            path, SimulatedHead(seed, artefact, 0.5, (5, 5, 6), variability=0.6).simulate_cbf_map(pairs=1, noise=0.3)
        )
    table = check_asl_scans(paths, output_directory=tmp_path / "qc", model=reference_path)
    assert table["judged_by"].tolist() == ["model", "model"]
    assert table["reasons"].tolist() == ["", "low signal"]
    assert table["score"].tolist() == pytest.approx([0.591178, 3.138387], rel=2e-3)
    assert table["metric_score"].tolist() == pytest.approx([0.370245, 3.137741], rel=2e-3)
    assert table["network_score"].tolist() == pytest.approx([0.661138, 1.161661], rel=2e-3)
    deviations = [open_nifti(tmp_path / "qc" / name / "deviation_mni.nii.gz").load().data for name in table["folder"]]
    assert [np.nanstd(deviation) for deviation in deviations] == pytest.approx([0.860071, 1.211942], rel=2e-3)


def test_rewritten_reference_has_the_released_keys_and_values(reference_path, tmp_path):
    with open_weights(reference_path, ASL_REFERENCE, FORMAT_VERSION) as stored:
        expected_arrays, expected_description = stored
    write_references(tmp_path / "copy", read_references(reference_path), expected_description["training"])
    with open_weights(tmp_path / "copy", ASL_REFERENCE, FORMAT_VERSION) as stored:
        arrays, description = stored
    assert description["protocols"] == expected_description["protocols"]
    np.testing.assert_equal(arrays, expected_arrays)
