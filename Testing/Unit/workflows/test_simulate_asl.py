import json

import nibabel
import pandas as pd
import pytest

from spinscout.cli.main import run
from spinscout.simulate.asl.artefacts import REASONS


def run_simulation(directory, *options):
    return run(["simulate", "asl", "-o", str(directory), *options])


def test_a_mixed_cohort_is_consistent_bids(tmp_path):
    assert run_simulation(tmp_path, "--scans", "4", "--outliers", "0.5", "--protocol", "mixed") == 0
    labels = pd.read_csv(tmp_path / "labels.tsv", sep="\t")
    assert labels.outlier.sum() == 2
    assert labels.reasons.notna().equals(labels.outlier)
    assert set(",".join(labels.reasons.dropna()).split(",")) <= set(REASONS)
    assert labels.severity[labels.outlier].between(0, 1).all()
    assert sorted(tmp_path.glob("sub-*/perf/*_asl.nii.gz")) == [tmp_path / scan for scan in labels.scan]
    assert json.loads((tmp_path / "dataset_description.json").read_bytes())["BIDSVersion"]
    for scan in labels.scan:
        stem = scan.removesuffix("asl.nii.gz")
        shape, sidecar = nibabel.load(tmp_path / scan).shape, json.loads((tmp_path / f"{stem}asl.json").read_bytes())
        kinds = list(pd.read_csv(tmp_path / f"{stem}aslcontext.tsv", sep="\t").volume_type)
        assert len(kinds) == shape[3]
        assert kinds.count("label") == kinds.count("control") == sidecar["TotalAcquiredPairs"]
        assert ("m0scan" in kinds) == (sidecar["M0Type"] == "Included")
        assert (tmp_path / f"{stem}m0scan.nii.gz").exists() == (sidecar["M0Type"] == "Separate")
        assert len(sidecar.get("SliceTiming", [])) == (shape[2] if sidecar["MRAcquisitionType"] == "2D" else 0)
        for name in ("PostLabelingDelay", "RepetitionTimePreparation"):
            assert isinstance(sidecar[name], float) or len(sidecar[name]) == shape[3]


def test_the_seed_decides_the_bytes(tmp_path):
    def simulate_bytes(seed):
        assert run_simulation(tmp_path, "--scans", "1", "--seed", seed) == 0
        return next(tmp_path.rglob("*_asl.nii.gz")).read_bytes()

    assert simulate_bytes("1") == simulate_bytes("1") != simulate_bytes("2")


@pytest.mark.parametrize("option", [("--scans", "0"), ("--scans", "5001"), ("--outliers", "15"), ("--outliers", "nan")])
def test_impossible_cohorts_are_rejected(tmp_path, capsys, option):
    assert run_simulation(tmp_path / "cohort", *option) == 2
    assert option[0] in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
