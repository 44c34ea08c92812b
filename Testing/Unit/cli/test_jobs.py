"""The commands that train, detect, denoise and evaluate, run through the command line."""

import json
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest

from spinscout.cli.main import run
from spinscout.errors import InputError
from spinscout.settings import EvaluateSettings
from spinscout.workflows.evaluate import evaluate
from spinscout.workflows.info import info


def run_command(*arguments):
    return run([str(argument) for argument in arguments])


def read_voxels(path):
    return nibabel.load(path).get_fdata()


def run_evaluate(capsys, *arguments):
    capsys.readouterr()
    assert run_command("evaluate", *arguments, "--json") == 0
    return json.loads(capsys.readouterr().out)


def run_rejected_command(capsys, output, *arguments):
    assert run_command(*arguments, "-o", output) == 2
    assert not output.exists()
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_bruker_study_yields_lesion_map(cohort, stroke_result, capsys):
    metrics = run_evaluate(capsys, stroke_result, "--truth", cohort / "truth/stroke-2h-01_lesion.nii.gz")["mean"]
    assert metrics["auc"] > 0.95
    assert metrics["dice"] > 0.75
    mask, score, lesion = (read_voxels(stroke_result / f"{name}.nii.gz") for name in ("mask", "anomaly", "lesion"))
    np.testing.assert_array_equal(np.isnan(score), mask == 0)
    np.testing.assert_array_equal(lesion == 1, score > 1)
    summary = json.loads((stroke_result / "summary.json").read_text())
    assert summary["lesion_mm3"] == pytest.approx(lesion.sum() * 34 / 94 * 28 / 64)
    assert abs(summary["detection"]["regions"][0]["drivers"][0]["offset_ppm"] - 3.5) < 0.3


def test_expected_spectrum_has_amide_dip_missing_in_lesion(stroke_result):
    amide = np.array(json.loads((stroke_result / "expected.json").read_text())["OffsetsPpm"]) == 3.5
    excess = (read_voxels(stroke_result / "zspectrum.nii.gz") - read_voxels(stroke_result / "expected.nii.gz"))[
        ..., amide
    ]
    lesion = read_voxels(stroke_result / "lesion.nii.gz") == 1
    assert excess[lesion].mean() > 0.005
    assert abs(np.nanmean(excess[~lesion])) < 0.002


def test_evaluate_accepts_one_truth_per_result(cohort, stroke_result, capsys):
    truths = [cohort / f"truth/{name}_lesion.nii.gz" for name in ("stroke-2h-01", "healthy-01")]
    stroke, healthy = run_evaluate(capsys, stroke_result, stroke_result, "--truth", *truths)["animals"]
    assert healthy["dice"] is None
    assert healthy["specificity"] < stroke["specificity"]


def test_scoring_uses_denoising_method_of_model(cohort, model_file, stroke_result, tmp_path):
    arguments = "--model", model_file, "--denoise", "none", "--pools", "none", "--device", "cpu"
    assert run_command("cest", cohort / "stroke-2h-01", "-o", tmp_path, *arguments) == 0
    np.testing.assert_allclose(
        read_voxels(tmp_path / "anomaly.nii.gz"), read_voxels(stroke_result / "anomaly.nii.gz"), atol=1e-4
    )


def test_model_with_different_protocol_is_rejected(cohort, model_file, tmp_path, capsys):
    line = run_rejected_command(
        capsys, tmp_path / "out", "cest", cohort / "healthy-01", "--scans", "5", "--model", model_file
    )
    assert "0.7 uT, not 0.7 uT, 1 uT, 2 uT" in line
    assert str(model_file) in line


def test_truncated_model_is_rejected(cohort, model_file, tmp_path, capsys):
    (tmp_path / "cut").write_bytes(model_file.read_bytes()[:-100])
    line = run_rejected_command(capsys, tmp_path / "out", "cest", cohort / "healthy-01", "--model", tmp_path / "cut")
    assert "cut: " in line
    assert "be read as a SpinScout model" in line


def test_truncated_2dseq_is_rejected(cohort, tmp_path, capsys):
    scan = shutil.copytree(cohort / "healthy-01/5", tmp_path / "5")
    (scan / "pdata/1/2dseq").write_bytes(b"\0" * 5000)
    assert "2dseq" in run_rejected_command(capsys, tmp_path / "out", "cest", scan)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["--mask", "a", "--mask", "b", "--mask", "c"], "3 times for 2 inputs"),
        (["--preset", "paper", "--detector", "gmm"], "--preset"),
        (["--detector", "magic"], "magic"),
        (["--seed", "-1"], "--seed"),
    ],
)
def test_usage_error_is_one_line(cohort, tmp_path, capsys, arguments, expected_text):
    assert expected_text in run_rejected_command(
        capsys, tmp_path / "model", "train", cohort / "healthy-01", cohort / "healthy-02", *arguments
    )


def test_denoise_preserves_frames_units_geometry_and_offsets(cohort, tmp_path):
    assert run_command("convert", cohort / "healthy-01/5", "-o", tmp_path / "raw.nii.gz") == 0
    brain = cohort / "truth/healthy-01_brain.nii.gz"
    assert run_command("denoise", tmp_path / "raw.nii.gz", "-o", tmp_path / "clean.nii.gz", "--mask", brain) == 0
    raw, clean = (nibabel.load(tmp_path / f"{name}.nii.gz") for name in ("raw", "clean"))
    np.testing.assert_array_equal(clean.affine, raw.affine)
    inside = read_voxels(brain) > 0
    removed = raw.get_fdata() - clean.get_fdata()
    assert not removed[~inside].any()
    assert 0.006 < removed[inside].std() / raw.get_fdata()[inside].max(axis=1).mean() < 0.012
    before, after = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("raw", "clean"))
    assert after["OffsetsPpm"] == before["OffsetsPpm"]
    assert after["Denoising"]["noise_removed"] == pytest.approx(removed[inside].std(), rel=0.02)


def test_model_trained_on_real_baseline_detects_stroke(real_data, tmp_path, capsys):
    rat = real_data / "stroke-rat"
    outputs = [tmp_path / f"stroke-{number}" for number in (1, 2, 3)]
    assert run_command("train", rat / "baseline", "-o", tmp_path / "model") == 0
    for output in outputs:
        assert run_command("cest", rat / output.name, "-o", output, "--model", tmp_path / "model") == 0
    masks = "--truth", rat / "lesion.nii.gz", "--within", rat / "contralateral.nii.gz"
    animals = run_evaluate(capsys, *outputs, *masks)["animals"]
    assert min(animal["auc"] for animal in animals) > 0.95
    assert min(animal["dice"] for animal in animals) > 0.9


def test_demo_detects_simulated_lesion(tmp_path):
    process = subprocess.run([sys.executable, "-m", "spinscout", "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    result = tmp_path / "spinscout-demo/result"
    lesion = read_voxels(result / "lesion.nii.gz")
    truth = read_voxels(result / "../simulated-rats/truth/stroke-2h-01_lesion.nii.gz")
    assert 2 * (lesion * truth).sum() / (lesion.sum() + truth.sum()) > 0.85
    assert (result / "overlay.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_accepts_single_path_and_rejects_empty_list(cohort, stroke_result):
    settings = EvaluateSettings(truth=cohort / "truth/stroke-2h-01_lesion.nii.gz")
    assert evaluate(str(stroke_result), settings) == evaluate([stroke_result], settings)
    with pytest.raises(InputError, match="no input is given"):
        evaluate([], settings)


def test_result_directory_is_not_drafted_as_exams(stroke_result):
    assert "sheet" not in info(stroke_result)


def test_info_imports_no_heavy_library(cohort):
    script = "import sys; from spinscout.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", script, "info", cohort / "healthy-01"], capture_output=True, text=True
    )
    modules = set(process.stdout.split())
    assert "brukerapi" in modules
    assert not modules & {"torch", "numba", "scipy", "pandas", "matplotlib", "SimpleITK"}


@pytest.mark.parametrize(
    ("job", "name"), [("train", "notes.txt"), ("denoise", "raw.nii.gz"), ("convert", "raw.nii.gz")]
)
def test_unrelated_file_is_not_overwritten(cohort, tmp_path, capsys, job, name):
    (tmp_path / name).write_text("mine")
    assert run_command(job, cohort / "healthy-01/5", "-o", tmp_path / name) == 2
    assert name in capsys.readouterr().err
    assert (tmp_path / name).read_text() == "mine"


def test_retraining_replaces_model_file(cohort, model_file, tmp_path):
    path = shutil.copy(model_file, tmp_path / "model")
    assert (
        run_command("train", cohort / "healthy-01", "-o", path, "--detector", "mahalanobis", "--denoise", "none") == 0
    )
    assert path.read_bytes() != model_file.read_bytes()


def test_denoise_preserves_nan_in_result_spectra(stroke_result, tmp_path):
    assert run_command("denoise", stroke_result / "measured.nii.gz", "-o", tmp_path / "clean.nii.gz") == 0
    before = read_voxels(stroke_result / "measured.nii.gz")
    after = read_voxels(tmp_path / "clean.nii.gz")
    np.testing.assert_array_equal(np.isnan(after), np.isnan(before))
    assert 0.004 < np.nanstd(after - before) < 0.012
