import numpy as np
import pandas as pd
import pytest
from Unit.cest.phantom import OFFSETS, simulate_frames, write_scan

from spinscout.errors import InputError
from spinscout.settings import DenoiseSettings
from spinscout.workflows.denoise import denoise


def test_denoising_report_shows_the_removed_noise_and_replaces_no_other_file(tmp_path):
    offsets = np.r_[300, OFFSETS]
    path = write_scan(tmp_path, "cest", simulate_frames(offsets, b0=0.0, noise=2), offsets=offsets)
    settings = DenoiseSettings(method="svd", device="cpu", report=True)
    denoise(path, tmp_path / "clean.nii.gz", settings)
    table = pd.read_csv(tmp_path / "clean_report.csv")
    assert table["sd_residual"].median() == pytest.approx(2, rel=0.15)
    assert "data:image/svg" in (tmp_path / "clean_report.html").read_text(encoding="utf-8")
    (tmp_path / "other_report.csv").write_text("mine")
    with pytest.raises(InputError, match="did not write it"):
        denoise(path, tmp_path / "other.nii.gz", settings)
