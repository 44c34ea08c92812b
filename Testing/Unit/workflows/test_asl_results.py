"""The layout of an ASL result, DICOM input, and what a later run keeps."""

import json
import shutil

import numpy as np
import pydicom
import pytest
from Unit.asl.heads import SimulatedHead, list_volume_types, simulate_rat, write_scan

from spinscout import asl_results
from spinscout.errors import InputError
from spinscout.io.images.nifti import open_nifti, write_nifti
from spinscout.io.results.staging import compute_sha256
from spinscout.settings import AslSettings
from spinscout.workflows.asl import asl

SERIAL = AslSettings(jobs=1)
NAMES = [f"sub-{subject}/perf/sub-{subject}_asl.nii" for subject in "abc"]


def simulate_series(seed, pair_count=2):
    return SimulatedHead(seed, voxel_mm=(6, 6, 6)).simulate_series(pair_count, noise=0.5)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A data set with a good scan, a clipped one and one with a short aslcontext, and its result."""
    directory = tmp_path_factory.mktemp("finished")
    root = directory / "Surname/bids"
    series = simulate_series(1)
    write_scan(root / NAMES[0], series, list_volume_types(series))
    write_scan(root / NAMES[1], series.with_data(np.minimum(series.data, 850)), list_volume_types(series))
    write_scan(root / NAMES[2], simulate_series(2), ["control", "label"])
    (root / "dataset_description.json").write_text("{}")
    asl(root, directory / "qc", SERIAL)
    return directory


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def test_incomplete_description_has_its_own_status(finished):
    row = asl_results.read_table(finished / "qc")[2]
    assert [row[name] for name in ("status", "outlier", "score", "reasons")] == ["uninterpreted", "n/a", "n/a", "n/a"]
    assert row["error"].startswith("sub-c/perf/sub-c_aslcontext.tsv: it lists 2 volumes")
    assert "Could not be interpreted" in (finished / "qc/report.html").read_text()


def test_no_file_has_a_path_above_the_input(finished):
    assert [row["scan"] for row in asl_results.read_table(finished / "qc")] == NAMES
    for path in (finished / "qc").rglob("*.*"):
        assert b"Surname" not in path.read_bytes(), path


def test_bids_input_gives_derivatives(finished):
    output = finished / "qc"
    assert json.loads((output / "dataset_description.json").read_text())["DatasetType"] == "derivative"
    assert json.loads((output / "sub-a/perf/sub-a_cbf.json").read_text())["Units"] == "mL/100g/min"
    (directory,) = output.glob("scans/sub-a_asl-*")
    assert (output / "sub-a/perf/sub-a_cbf.nii.gz").read_bytes() == (directory / "cbf.nii.gz").read_bytes()


def test_page_of_a_scan_gives_its_evidence(finished):
    directory = asl_results.read_table(finished / "qc")[1]["folder"]
    page = (finished / "qc" / directory / asl_results.SCAN_REPORT).read_text()
    assert "Clipped fraction of grey matter: 0." in page
    assert page.count("<polyline") == 6
    assert page.count("data:image/jpeg") == 3
    report = (finished / "qc/report.html").read_text()
    assert f'href="{directory}/report.html"' in report
    assert "standard deviations" not in report


def test_subset_keeps_the_other_scans(copy):
    before = set((copy / "qc").rglob("*"))
    summary = asl(copy / "Surname/bids/sub-b", copy / "qc", SERIAL)
    assert ([row["scan"] for row in summary["rows"]], summary["measured"]) == ([NAMES[1]], 0)
    assert set((copy / "qc").rglob("*")) == before


def test_verdict_follows_its_scan_and_no_other(copy):
    asl_results.write_verdict(str(copy / "qc"), str(copy / "Surname/bids" / NAMES[0]), "reject")
    asl_results.write_verdict(copy / "qc", NAMES[2], "accept")
    root = (copy / "Surname").rename(copy / "renamed")
    write_nifti(root / "bids" / NAMES[2], simulate_series(3))
    (root / "bids").rename(root / "set")
    rows = asl(root, copy / "qc", SERIAL)["rows"]
    assert [row["verdict"] for row in rows] == ["reject", "", ""]
    assert asl_results.read_verdicts(copy / "qc")[f"set/{NAMES[0]}"] == "reject"
    asl_results.write_verdict(copy / "qc", f"set/{NAMES[0]}", None)
    assert list(asl_results.read_verdicts(copy / "qc").values()) == ["accept"]


def test_released_verdicts_are_migrated_after_a_renaming(copy):
    old_path = "/data/Surname/sub-a_asl.nii"
    (summary_path,) = copy.glob("qc/scans/sub-a*/summary.json")
    inputs = {old_path: compute_sha256(copy / "Surname/bids" / NAMES[0])}
    summary_path.write_text(json.dumps(json.loads(summary_path.read_text()) | {"inputs": inputs}))
    verdicts_path = copy / "qc/verdicts.json"
    verdicts_path.write_text(json.dumps({old_path: "reject", str(copy / "Surname/bids" / NAMES[1]): "accept"}))
    rows = asl(copy / "Surname/bids", copy / "qc", SERIAL)["rows"]
    assert [row["verdict"] for row in rows] == ["reject", "accept", ""]
    assert "Surname" not in verdicts_path.read_text()


def test_maps_of_different_origin_form_no_cohort(tmp_path):
    head = SimulatedHead(4, voxel_mm=(6, 6, 6))
    (tmp_path / "maps").mkdir()
    for index in range(8):
        image = head.simulate_cbf_map(pairs=1, noise=0.3)
        data = np.where(head.cbf > 0, image.data, np.nan) if index < 2 else image.data
        write_nifti(tmp_path / f"maps/{index}_{'mean' * (index > 5)}cbf.nii", image.with_data(data))
    summary = asl(tmp_path / "maps", tmp_path / "qc", SERIAL)
    assert {row["judged_by"] for row in summary["rows"]} == {"limits"}
    assert "No cohort is assumed for 4" in summary["notes"][-1]


def test_rodents_form_a_cohort_without_template_maps(tmp_path):
    for seed in range(9):
        image = simulate_rat(1, cbf=120 + 3 * seed if seed else 60, seed=seed).image
        fields = {"MagneticFieldStrength": 9.4, "LabelingDuration": 3, "PostLabelingDelay": 0.3}
        write_scan(tmp_path / f"rats/{seed}_asl.nii", image, list_volume_types(image), **fields)
    rows = asl(tmp_path / "rats", tmp_path / "qc", SERIAL)["rows"]
    assert [(row["judged_by"], row["reasons"]) for row in rows] == [("cohort", "poor labelling")] + [("cohort", "")] * 8
    assert not list(tmp_path.rglob("*_mni.nii.gz"))


def write_dicom_series(directory, image, study_uid, number, description):
    """Write one file per slice and volume, with the slices' rows and columns along RAS x and y."""
    directory.mkdir(parents=True)
    series_uid = pydicom.uid.generate_uid()
    for instance, (volume, index) in enumerate(np.ndindex(image.data.shape[:1:-1]), 1):
        dataset = pydicom.Dataset()
        pixels = np.round(20 * image.data[:, :, index, volume].T).clip(0).astype(np.uint16)
        dataset.set_pixel_data(pixels, "MONOCHROME2", 16)
        position = image.to_ras(np.array([0, 0, index])) * (-1, -1, 1)
        dataset.update(
            {
                "SOPClassUID": pydicom.uid.MRImageStorage,
                "Modality": "MR",
                "PatientName": "Surname",
                "StudyInstanceUID": study_uid,
                "SeriesInstanceUID": series_uid,
                "SeriesNumber": number,
                "SeriesDescription": description,
                "InstanceNumber": instance,
                "AcquisitionNumber": volume + 1,
                "ImageOrientationPatient": [-1, 0, 0, 0, -1, 0],
                "ImagePositionPatient": position.tolist(),
                "PixelSpacing": [6, 6],
                "SliceThickness": 6,
                "RepetitionTime": 6000,
            }
        )
        dataset.save_as(directory / f"{instance}", enforce_file_format=True)


def test_dicom_directory_is_converted(tmp_path):
    series = simulate_series(1, 3)
    study_uid = pydicom.uid.generate_uid()
    write_dicom_series(tmp_path / "dicom/a/2", series.with_data(series.data[..., :1]), study_uid, 2, "t1")
    with pytest.raises(InputError, match="no ASL scan; DICOM series skipped"):
        asl(tmp_path / "dicom", tmp_path / "qc", SERIAL)
    write_dicom_series(tmp_path / "dicom/a/3", series.with_data(series.data[..., 1:]), study_uid, 3, "pcasl")
    write_dicom_series(tmp_path / "dicom/a/4", series.with_data(series.data[..., :1]), study_uid, 4, "pcasl_M0")
    (row,) = asl(tmp_path / "dicom", tmp_path / "qc", SERIAL)["rows"]
    assert (row["scan"], row["outlier"]) == ("a/3_pcasl.nii", "false")
    assert row["signal_percent_of_m0"] == pytest.approx(0.55, rel=0.3)
    difference = open_nifti(tmp_path / "qc" / row["folder"] / "difference.nii.gz").load()
    expected = 20 * (series.data[..., 1::2] - series.data[..., 2::2]).mean(axis=3)
    assert np.corrcoef(difference.resample_to_grid(series).data.ravel(), expected.ravel())[0, 1] > 0.99
    assert not any(b"Surname" in path.read_bytes() for path in (tmp_path / "qc").rglob("*.*"))
    assert asl(tmp_path / "dicom", tmp_path / "qc", SERIAL)["measured"] == 0
