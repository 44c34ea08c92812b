"""The commands `quantify`, `dynamic` and `ph`, from files to result directories."""

import json

import nibabel
import numpy as np
import pandas as pd
import pytest
from Unit.cest.dynamics.test_ph import PROTOCOL, create_tube
from Unit.cest.quantification import tubes

import spinscout as ss
from spinscout.cli.main import run


def read_map(directory, name):
    return nibabel.load(directory / f"{name}.nii.gz").get_fdata()


def test_quantify_writes_the_librarys_maps(tmp_path, capsys):
    exam = tubes.write_exam(
        tubes.create_exam([tubes.Tube(), tubes.Tube(20, 800)], tubes.create_sweeps()), tmp_path / "in"
    )
    output = tmp_path / "out"
    assert run(["quantify", str(exam), "-o", str(output), "--solute", "creatine:1.9:4"]) == 0
    assert "Median in label 2: creatine_rate" in capsys.readouterr().out
    expected = ss.quantify_exchange(ss.read_exam(exam), solutes=["creatine:1.9:4"])
    for name in ("creatine_rate", "creatine_fraction", "creatine_mm", "creatine_rate_se", "creatine_mm_se"):
        np.testing.assert_allclose(read_map(output, name), expected[name].data, rtol=1e-5)
    table = pd.read_csv(output / "regions.csv").set_index(["region", "map"])
    assert table.loc[("label 1", "creatine_mm"), "median"] == pytest.approx(50, rel=0.05)
    for name in ("summary.json", "report.html"):
        assert str(tmp_path) not in (output / name).read_text()


def test_scans_of_different_saturation_times_form_one_fit(tmp_path):
    (tmp_path / "in").mkdir()
    for time_s in (0.6, 1.5, 4):
        exam = tubes.create_exam([tubes.Tube()], tubes.create_sweeps((2,), time_s=time_s), seed=int(10 * time_s))
        for path in tubes.write_exam(exam, tmp_path / str(time_s)).iterdir():
            path.replace(tmp_path / "in" / path.name.replace("cest", f"cest_{10 * time_s:.0f}"))
    assert run(["quantify", str(tmp_path / "in"), "-o", str(tmp_path / "out"), "--solute", "cr:1.9:4"]) == 0
    assert np.nanmedian(read_map(tmp_path / "out", "cr_rate")) == pytest.approx(300, rel=0.05)


def test_dynamic_writes_region_time_courses(tmp_path):
    signals = [np.repeat([0.6, 0.6 - change], 6) for change in (0.01, 0.04)]
    protocol = tubes.Protocol(np.full(12, 1.2), 2)
    exam = tubes.write_exam(tubes.create_exam(signals, protocol, signals=signals), tmp_path / "in")
    assert run(["dynamic", str(exam), "-o", str(tmp_path / "out"), "--baseline", "6", "--interval", "30"]) == 0
    table = pd.read_csv(tmp_path / "out/time_courses.csv").set_index(["region", "time"])
    assert table.loc[("label 2", 180), "change"] == pytest.approx(0.04 / 0.6, abs=0.003)


def test_calibration_of_a_phantom_applies_to_another_exam(tmp_path):
    phantom = tubes.write_exam(
        tubes.create_exam(list(map(create_tube, (6.3, 6.6, 6.9))), PROTOCOL), tmp_path / "phantom"
    )
    sample = tubes.write_exam(tubes.create_exam([create_tube(6.8)], PROTOCOL), tmp_path / "sample")
    assert (
        run(["ph", str(phantom), "-o", str(tmp_path / "a"), "--peaks", "4.2,5.5", "--label-ph", "6.3, 6.6, 6.9"]) == 0
    )
    calibration = tmp_path / "a/calibration.json"
    assert json.loads(calibration.read_text())["Ph"] == [6.3, 6.6, 6.9]
    assert run(["ph", str(sample), "-o", str(tmp_path / "b"), "--calibration", str(calibration)]) == 0
    assert np.nanmedian(read_map(tmp_path / "b", "ph")) == pytest.approx(6.8, abs=0.05)


@pytest.mark.parametrize(
    ("command", "option"), [("quantify", "--solute"), ("dynamic", "--baseline"), ("ph", "--calibration")]
)
def test_nothing_is_assumed_for_a_missing_option(tmp_path, capsys, command, option):
    assert run([command, str(tmp_path), "-o", str(tmp_path / "out")]) == 2
    assert option in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
