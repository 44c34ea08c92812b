import shutil

import gdcm
import numpy as np
import pydicom
import pytest
from Unit.io import phantom as ph

from spinscout.errors import InputError
from spinscout.io.exam.selection import list_scans
from spinscout.settings import ReadSettings


def remove_middle_slice(directory):
    for file in list(directory.iterdir()):
        if pydicom.dcmread(file).InstanceNumber % 4 == 2:
            file.unlink()


def update_first_file(directory, **attributes):
    dataset = pydicom.dcmread(directory / "IM1_0")
    dataset.update(attributes)
    dataset.save_as(directory / "IM1_0")


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda directory: (directory / "IM1_0").unlink(), "files are missing"),
        (remove_middle_slice, "not evenly spaced"),
        (lambda directory: [shutil.copy(file, f"{file} copy") for file in list(directory.iterdir())], "duplicate"),
        (
            lambda directory: (file := directory / "IM1_0").write_bytes(file.read_bytes()[:-20]),
            "IM1_0: .* be read as DICOM",
        ),
        (lambda directory: update_first_file(directory, ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"]), "dcm2niix"),
        (lambda directory: update_first_file(directory, ImageType=["ORIGINAL", "PRIMARY", "P"]), "files are missing"),
        (
            lambda directory: update_first_file(directory, ImageOrientationPatient=[1, 0, 0, 0, 0, 1]),
            "differ in size or orientation",
        ),
    ],
)
def test_corrupted_series_is_rejected(tmp_path, corrupt, cause):
    corrupt(ph.write_dicom(tmp_path, ph.build_phantom(2, 4)))
    with pytest.raises(InputError, match=cause):
        ph.open_scan(tmp_path).load()


def test_series_is_selected_by_number(tmp_path):
    ph.write_dicom(tmp_path, ph.build_phantom(2), series=3)
    ph.write_dicom(tmp_path, ph.build_phantom(4), series=12)
    with pytest.raises(InputError, match=r"several scans \(3, 12\)"):
        ph.open_scan(tmp_path)
    assert ph.open_scan(tmp_path / "12").frame_count == 4


def test_dicom_directory_may_contain_mask_and_text_files(tmp_path):
    ph.write_nifti(ph.write_dicom(tmp_path) / "mask.nii", ph.build_phantom(1))
    scans = list_scans(tmp_path, ReadSettings(offsets=ph.write_offset_list(tmp_path / "offsets.txt")))
    assert [scan.role for scan in scans] == ["cest", "mask"]


@pytest.mark.parametrize("component", ["P", "R", "I", "REAL"])
def test_only_magnitude_images_are_read(tmp_path, component):
    ph.write_dicom(tmp_path / "other", ph.build_phantom(3), ImageType=["ORIGINAL", "PRIMARY", "M_SE", component])
    with pytest.raises(InputError, match="images, but no magnitudes"):
        ph.open_scan(tmp_path).load()
    expected = ph.open_scan(ph.write_dicom(tmp_path / "magnitude", ph.build_phantom(2))).load()
    np.testing.assert_array_equal(ph.open_scan(tmp_path).load().data, expected.data)


def test_philips_values_are_precise_values(tmp_path):
    display_values = ph.open_scan(ph.write_dicom(tmp_path, ph.build_phantom(1))).load().data
    for path in tmp_path.iterdir():
        dataset = pydicom.dcmread(path)
        dataset.private_block(0x2005, "Philips MR Imaging DD 001", create=True).add_new(0x0E, "FL", 0.25)
        dataset.RescaleSlope = 2
        dataset.RescaleIntercept = 0
        dataset.save_as(path)
    stored_values = display_values - 100
    np.testing.assert_allclose(ph.open_scan(tmp_path).load().data, stored_values / 0.25)


@pytest.mark.parametrize("syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless"])
def test_lossless_compression_is_decoded(tmp_path, syntax):
    expected = ph.open_scan(ph.write_dicom(tmp_path, ph.build_phantom(2))).load()
    for path in tmp_path.iterdir():
        reader = gdcm.ImageReader()
        reader.SetFileName(str(path))
        assert reader.Read()
        change = gdcm.ImageChangeTransferSyntax()
        change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer = gdcm.ImageWriter()
        writer.SetFileName(str(tmp_path / "compressed"))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
        compressed = pydicom.dcmread(tmp_path / "compressed")
        (tmp_path / "compressed").unlink()
        dataset = pydicom.dcmread(path)
        dataset.file_meta.TransferSyntaxUID = compressed.file_meta.TransferSyntaxUID
        dataset["PixelData"] = compressed["PixelData"]
        dataset.save_as(path)
        assert dataset.file_meta.TransferSyntaxUID.is_compressed
    np.testing.assert_array_equal(ph.open_scan(tmp_path).load().data, expected.data)


def test_subdirectories_of_one_study_are_searched(tmp_path):
    (tmp_path / "DICOM").mkdir()
    for series in (3, 12):
        ph.write_dicom(tmp_path / f"DICOM/SE{series}", ph.build_phantom(2), series=series, StudyInstanceUID="1.2")
    assert [scan.name for scan in list_scans(tmp_path, ReadSettings())] == ["3", "12"]
    assert ph.open_scan(tmp_path / "12").frame_count == 2
    ph.write_dicom(tmp_path / "other", series=4, StudyInstanceUID="1.3")
    with pytest.raises(InputError, match="several DICOM studies"):
        list_scans(tmp_path, ReadSettings())
