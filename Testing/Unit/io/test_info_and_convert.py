import json
import subprocess
import sys

import numpy as np
import pytest
from Unit.io import phantom as ph

from spinscout.cli.main import run
from spinscout.workflows.convert import convert


def test_info_reports_offsets_origin_and_ambiguous_roles(tmp_path, capsys):
    for name in "12":
        ph.write_bruker(tmp_path / name)
    for name in "34":
        ph.write_sweep(tmp_path / name, [-1, 0, 1], 0.3)
    assert run(["info", str(tmp_path), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    expected = {"role": "cest", "offset_origin": "MT_Offsets_NoM0", "offset_unit": "Hz", "reference_frames": 1}
    assert summary["scans"][0].items() >= expected.items()
    assert summary["scans"][0]["OffsetsPpm"] == ph.OFFSETS_PPM.tolist()
    repeats, wassr = summary["notes"]
    assert "--scans" in repeats
    assert "3, 4 could each be the wassr" in wassr


def test_info_does_not_import_heavy_libraries(tmp_path):
    ph.write_bruker(tmp_path / "5")
    code = "import sys; from spinscout.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    output_words = subprocess.check_output([sys.executable, "-c", code, "info", tmp_path], text=True).split()
    assert "MT_Offsets_NoM0" in output_words
    assert not {"torch", "numba", "scipy", "pandas", "nibabel", "pydicom", "SimpleITK", "matplotlib"} & set(
        output_words
    )


@pytest.mark.parametrize(
    ("method", "visu", "kind", "attribute"),
    [
        ({"PVM_DwEffBval": [10, 500, 1000]}, {}, "FG_DIFFUSION", "b_values"),
        ({}, {"VisuAcqEchoTime": [10, 500, 1000]}, "FG_ECHO", "echo_times_ms"),
        ({}, {"VisuAcqRepetitionTime": [10, 500, 1000]}, "FG_MOVIE", "repetition_times_ms"),
    ],
)
def test_convert_preserves_b_values_and_times(tmp_path, method, visu, kind, attribute):
    groups = [("FG_SLICE", 3), (kind, 3)]
    scan = ph.write_bruker(tmp_path / "5", ph.build_phantom(3), {"Method": "x", **method}, None, visu, groups)
    np.testing.assert_allclose(getattr(ph.open_scan(convert(scan, tmp_path / "a.nii")), attribute), [10, 500, 1000])


@pytest.mark.parametrize(
    ("source", "output", "cause"),
    [
        ("a.nii", "a.nii", "it is an input"),
        ("a.nii", "a.nii.gz", "a.json: it is an input"),
        ("a.nii", "b.nrrd", "not a NIfTI name"),
        ("missing.nii", "b.nii", "no such file"),
        ("a.json", "b.nii", "contains no scan"),
    ],
)
def test_convert_rejects_invalid_paths_without_writing(tmp_path, capsys, source, output, cause):
    ph.write_nifti(tmp_path / "a.nii", OffsetsPpm=ph.OFFSETS_PPM)
    assert cause in ph.run_failing_command(capsys, "convert", tmp_path / source, "-o", tmp_path / output)
    assert {path.name for path in tmp_path.iterdir()} == {"a.nii", "a.json"}


def test_convert_rejects_stale_bval_file(tmp_path, capsys):
    (tmp_path / "a.bval").write_text("0 0 0 0 0 1000")
    assert "a.bval" in ph.run_failing_command(
        capsys, "convert", ph.write_bruker(tmp_path / "5"), "-o", tmp_path / "a.nii"
    )
    assert not (tmp_path / "a.nii").exists()
