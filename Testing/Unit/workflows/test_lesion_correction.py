"""Supplied lesions and named labels, in one exam and over time, on a phantom with a known lesion."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from Unit.cest.phantom import (
    LINES,
    OFFSETS,
    apply_inverse_pose,
    compute_positions,
    make_grid,
    make_rigid_matrix,
    simulate_frames,
    write_scan,
)

from spinscout.errors import InputError
from spinscout.io.tables.label_names import read_label_names
from spinscout.settings import CestSettings, StudySettings
from spinscout.workflows.cest import cest
from spinscout.workflows.exam_steps import result
from spinscout.workflows.study import study

FRAMES = np.r_[300, OFFSETS]
OPTIONS = {"denoise": "none", "motion": False, "device": "cpu", "pools": "none"}
GRID = make_grid()
AMIDE_LOSS = 0.03


def select_disc(centre, radius=2.0, pose=None):
    positions = compute_positions(GRID) if pose is None else apply_inverse_pose(compute_positions(GRID), pose)
    return np.linalg.norm(positions[..., :2] - centre, axis=-1) < radius


LESION = select_disc((3.5, 1))


def write_exam(directory, lesion=None, pose=None, seed=0):
    """Write the phantom at `pose`, with less amide in `lesion`."""
    poses = None if pose is None else [pose] * len(FRAMES)
    healthy, injured = (
        simulate_frames(FRAMES, b0=0.0, lines=LINES | {"amide": (amide, 1.2, 3.5)}, poses=poses, noise=2, seed=seed)
        for amide in (0.04, 0.04 - AMIDE_LOSS)
    )
    write_scan(
        directory, "cest", healthy if lesion is None else np.where(lesion[..., None], injured, healthy), offsets=FRAMES
    )
    return directory


def write_segmentation(path, layers, segments):
    """Write (x, y, slice, layer) voxels as Slicer does, with (name, layer, value) segments."""
    image = sitk.GetImageFromArray(np.transpose(layers, (2, 1, 0, 3)).astype(np.uint8), isVector=True)
    image.SetSpacing(GRID.spacing_mm.tolist())
    image.SetDirection(np.diag([-1.0, -1, 1]).ravel().tolist())
    image.SetOrigin((GRID.affine[:3, 3] * [-1, -1, 1]).tolist())
    for index, values in enumerate(segments):
        for key, value in zip(("Name", "Layer", "LabelValue"), values, strict=True):
            image.SetMetaData(f"Segment{index}_{key}", str(value))
    sitk.WriteImage(image, path)
    return path


def read_means(directory, map_name="mtrasym"):
    table = pd.read_csv(directory / "regions.csv")
    return table[table["map"] == map_name].set_index("region")["mean"]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("correction")
    write_exam(directory / "exam", LESION)
    write_scan(directory, "drawn", LESION)
    write_scan(directory, "atlas", select_disc((-3, -1)) * 7)
    cest(directory / "exam", directory / "out", CestSettings(**OPTIONS, labels=directory / "atlas.nii.gz"))
    return directory


@pytest.fixture
def directory(first_run, tmp_path, monkeypatch):
    """A copy of the first run, in which fitting fails."""
    monkeypatch.setattr(result, "fit_maps", None)
    return shutil.copytree(first_run, tmp_path / "copy")


def test_lesion_updates_tables_and_report_as_a_new_run_would(directory, monkeypatch):
    settings = CestSettings(**OPTIONS, lesion=directory / "drawn.nii.gz")
    summary = cest(directory / "exam", directory / "out", settings)
    means = read_means(directory / "out")
    assert (summary["lesion_source"], summary["lesion_mm3"]) == ("supplied", LESION.sum() * 0.25)
    assert means["mirrored lesion"] - means["lesion"] == pytest.approx(AMIDE_LOSS, rel=0.1)
    assert "supplied mask drawn.nii.gz" in (directory / "out/report.html").read_text(encoding="utf-8")
    assert str(directory) not in json.dumps(summary)
    texts = "".join(ElementTree.parse(directory / "out/figures/spectra.svg").getroot().itertext())
    assert "Contralateral" in texts
    curves = pd.read_csv(directory / "out/figures/spectra.csv").query("offset_ppm == 3.5").set_index("region")
    assert curves.loc["lesion", "mtrasym (%)"] == pytest.approx(100 * means["lesion"], abs=0.05)

    monkeypatch.undo()
    cest(directory / "exam", directory / "new", settings)
    for name in ("regions.csv", "region_spectra.csv"):
        pd.testing.assert_frame_equal(*(pd.read_csv(directory / run / name) for run in ("out", "new")))


@pytest.mark.parametrize("change", ["setting", "scan"])
def test_other_scans_or_settings_are_refitted(directory, change):
    settings = CestSettings(**OPTIONS, lesion=directory / "drawn.nii.gz")
    if change == "scan":
        write_exam(directory / "exam", seed=1)
    with pytest.raises(TypeError, match="NoneType"):
        cest(directory / "exam", directory / "out", replace(settings, seed=int(change == "setting")))


def test_result_is_updated_without_its_exam_or_torch_and_keeps_its_labels(directory):
    shutil.rmtree(directory / "exam")
    label_mean = read_means(directory / "out")["label 7"]
    script = "import sys; from spinscout.cli.main import run; print(run(sys.argv[1:]), 'torch' in sys.modules)"
    arguments = ["cest", "out", "-o", "out", "--lesion", "drawn.nii.gz"]
    process = subprocess.run([sys.executable, "-c", script, *arguments], cwd=directory, capture_output=True, text=True)
    assert process.stdout.splitlines()[-1] == "0 False"
    assert read_means(directory / "out")["label 7"] == label_mean

    write_scan(directory / "out", "lesion", 0 * LESION)
    summary = cest(directory / "out", directory / "out")
    assert (summary["lesion_voxels"], list(summary["volumes_mm3"])) == (0, ["mask", "lesion", "label 7"])
    assert sum("supplied mask" in note for note in summary["notes"]) == 1


def test_overlapping_segments_give_their_names_and_the_lesion(directory):
    layers = np.stack([LESION + 2 * select_disc((-3, -1)), select_disc((3, 1), 1)], axis=-1)
    segments = [("Lesion", 0, 1), ("=Großhirn", 0, 2), ("NA", 1, 1), ("empty", 1, 2)]
    path = write_segmentation(directory / "all.seg.nrrd", layers, segments)
    summary = cest(directory / "out", directory / "out", CestSettings(lesion=path, labels=path))
    volumes = {name: volume / 0.25 for name, volume in summary["volumes_mm3"].items()}
    assert list(volumes)[1:5] == ["label Lesion", "=Großhirn", "NA", "lesion"]
    assert (volumes["lesion"], volumes["NA"]) == (LESION.sum(), layers[..., 1].sum())
    assert "\n'=Großhirn," in (directory / "out/regions.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("slicer.ctbl", "# Color table\n0 Background 0 0 0 0\n7 left_cortex 128 174 128 255\n"),
        ("snap.txt", '# ITK-SnAP\n    7   255    0    0        1  1  1    "left_cortex"\r\n'),
        ("plain.txt", "7\tleft_cortex"),
        ("dseg.tsv", "index\tname\n7\tleft_cortex\n"),
        ("slicer.csv", "LabelValue,Name,Color_R\n7,left_cortex,128\n"),
    ],
)
def test_lookup_tables_are_read(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_label_names(tmp_path / name)[7] == "left_cortex"


def test_lookup_table_names_the_labels(directory):
    (directory / "names.txt").write_text("7 Left cortex")
    settings = CestSettings(labels=directory / "atlas.nii.gz", label_names=directory / "names.txt")
    assert list(cest(directory / "out", directory / "out", settings)["volumes_mm3"]) == ["mask", "Left cortex"]


@pytest.mark.parametrize(
    ("data", "grid", "message"),
    [
        (LESION, make_grid(pose=make_rigid_matrix((0, 0, 9))), "does not overlap"),
        (0.3 * LESION, GRID, "fractional values"),
        (np.stack([LESION] * 2, axis=-1), GRID, "series of 2 frames"),
    ],
)
def test_invalid_lesion_is_rejected_and_the_result_is_unchanged(directory, data, grid, message):
    before = (directory / "out/summary.json").read_bytes()
    with pytest.raises(InputError, match=message):
        cest(directory / "out", directory / "out", CestSettings(lesion=write_scan(directory, "bad", data, grid)))
    assert (directory / "out/summary.json").read_bytes() == before


def test_final_lesion_is_measured_at_baseline_after_repositioning(tmp_path, monkeypatch):
    monkeypatch.setattr(result, "write_report", lambda *_: None)
    pose = make_rigid_matrix((-1.5, 1, 0), 9)
    early_lesion = select_disc((3.5, 1), 1.4, pose)
    write_exam(tmp_path / "baseline", pose=make_rigid_matrix((1, 0, 0), -6), seed=1)
    write_exam(tmp_path / "early", early_lesion, pose, seed=2)
    write_exam(tmp_path / "final", LESION)
    write_scan(tmp_path, "early", early_lesion)
    write_scan(tmp_path, "final", LESION)
    rows = [
        "subject,path,timepoint,lesion",
        f"r,final,24h,{tmp_path}/final.nii.gz",
        "r,early,2h,early.nii.gz",
        "r,baseline,pre,",
    ]
    (tmp_path / "sheet.csv").write_text("\n".join(rows))
    settings = StudySettings(**OPTIONS, jobs=1)
    summary = study(tmp_path / "sheet.csv", tmp_path / "out", settings)

    table = pd.read_csv(tmp_path / "out/statistics.csv")
    contrasts = table.query("comparison == 'regions' and measure == 'mtrasym' and region == 'tracked lesion'")
    expected = -AMIDE_LOSS * np.array([0, early_lesion.sum() / LESION.sum(), 1])
    assert list(contrasts["timepoint"]) == ["pre", "2h", "24h"]
    assert list(contrasts["difference"]) == pytest.approx(expected, abs=0.003)
    timecourse = pd.read_csv(tmp_path / "out/timecourse.csv")
    assert list(timecourse["rotation_degrees"]) == pytest.approx([6, 9, 0], abs=1.5)
    assert timecourse["growth_mm3"][2] == 0.25 * (LESION.sum() - early_lesion.sum())
    assert timecourse["recovered_mm3"][2] == 0
    assert "tracked through its other exams" in summary["methods"]
    assert str(tmp_path) not in (tmp_path / "out/results.csv").read_text()

    summary = study(tmp_path / "sheet.csv", tmp_path / "out", replace(settings, track="2h"))
    assert (summary["processed"], set(pd.read_csv(tmp_path / "out/timecourse.csv")["tracked_from"])) == (0, {"2h"})
    with pytest.raises(InputError, match="no time point '3h'"):
        study(tmp_path / "sheet.csv", tmp_path / "out", replace(settings, track="3h"))
