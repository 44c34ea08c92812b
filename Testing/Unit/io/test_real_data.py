"""Public scans, compared with the scanner's DICOM export and with their headers."""

import json
import re
import shutil

import nibabel
import numpy as np
import pydicom
import pytest
from Unit.io import phantom as ph

from spinscout.cli.main import run
from spinscout.core.image import Image
from spinscout.io.exam.selection import open_scan_selection
from spinscout.io.scan import Role
from spinscout.settings import ReadSettings
from spinscout.workflows.info import info


def read_method_offsets_ppm(scan):
    text = (scan / "method").read_text("latin-1")
    offset_text = re.search(r"MT_Offsets_NoM0=\( 44 \)\n([^#$]+)", text)[1]
    return np.tile(np.array(offset_text.split(), float), 4) / 300.319057478109


@pytest.mark.parametrize("number", ["2", "3", "4"])
def test_pv6_equals_the_scanners_dicom_export(real_data, tmp_path, number):
    scan = real_data / "bruker/pv6-mouse-cest" / number
    assert run(["convert", str(scan), "-o", str(tmp_path / "a.nii")]) == 0
    file = nibabel.load(tmp_path / "a.nii", mmap=False)
    image = Image(file.get_fdata(), file.affine)
    export = sorted(map(pydicom.dcmread, (scan / "pdata/1/dicom").iterdir()), key=lambda header: header.InstanceNumber)
    assert len(export) == np.prod(image.frames.shape[2:])
    for index, plane in enumerate(export):
        frame, slice_index = divmod(index, image.grid_shape[2])
        pixels = plane.pixel_array.T * float(plane.RescaleSlope) + float(plane.RescaleIntercept)
        np.testing.assert_allclose(image.frames[:, :, slice_index, frame], pixels, rtol=1e-5)
        steps = np.reshape(plane.ImageOrientationPatient, (2, 3)) * np.array(plane.PixelSpacing)[::-1, None]
        for voxel in ((0, 0), (50, 0), (0, 50)):
            lps = plane.ImagePositionPatient + voxel @ steps
            np.testing.assert_allclose(image.to_ras(np.array([*voxel, slice_index])), lps * [-1, -1, 1], atol=1e-3)
    assert image.spacing_mm[2] == pytest.approx(export[0].SliceThickness)
    ph.assert_equal_in_ras(ph.open_scan(scan / "pdata/1/dicom").load(), image, atol=1e-5 * image.data.max())


def test_pv6_saturation_equals_the_method_file(real_data):
    scan = ph.open_scan(real_data / "bruker/pv6-mouse-cest")
    np.testing.assert_allclose(
        scan.saturation.offsets_ppm, read_method_offsets_ppm(real_data / "bruker/pv6-mouse-cest/4")
    )
    assert (scan.saturation.b1_ut == 3.5).all()
    assert scan.saturation.time_s == pytest.approx(6)
    assert scan.saturation.is_reference.sum() == 12
    assert (scan.gain.value, scan.gain.in_pixels) == (101, True)


def test_pv6_result_matches_dicom_grid_and_method_offsets(real_data, tmp_path):
    study = real_data / "bruker/pv6-mouse-cest"
    options = ["--denoise", "none", "--pools", "none", "--no-motion", "--no-register"]
    assert run(["cest", str(study), "-o", str(tmp_path), *options]) == 0
    export = ph.open_scan(study / "4/pdata/1/dicom")
    np.testing.assert_allclose(nibabel.load(tmp_path / "zspectrum.nii.gz").affine, export.affine, atol=1e-3)
    offsets = json.loads((tmp_path / "zspectrum.json").read_text())["OffsetsPpm"]
    np.testing.assert_allclose(offsets, np.unique(read_method_offsets_ppm(study / "4"))[1:], atol=1e-5)


@pytest.mark.parametrize(
    ("path", "roles"),
    [
        ("bruker/pv6-mouse-cest", {"1": "localiser", "2": "t2w", "3": "t2w", "4": "cest"}),
        ("bruker/pv5-lemon-cest", {"9": "t2", "CEST": "cest", "T1": "t1"}),
        ("bruker/pv360-mouse-t2", {"1": "localiser", "2": "2dseq is empty", "5": "t2w"}),
        ("bruker/pv360-headers", {"DTI_EPI_seg_30dir_sat": "no image", "T2_TurboRARE": "no image"}),
        ("bruker/pv5-banana", {"1": "other", "2": "geometry is degenerate"}),
        ("matlab/mouse-brain.mat", {"zImg": "cest", "m0Img": "m0", "brainMask": "mask"}),
        ("matlab/mouse-epi-3t.mat", {"img_all": "cest"}),
        ("matlab/human-7t.mat", {"Mz_stack": "cest", "M0_stack": "m0"}),
    ],
)
def test_every_scan_has_expected_role_or_error(real_data, path, roles):
    actual = {scan["name"]: scan.get("problem", scan["role"]) for scan in info(real_data / path)["scans"]}
    assert actual.keys() == roles.keys()
    assert all(roles[name] in actual[name] for name in roles)


@pytest.mark.parametrize(
    "path",
    [
        "bruker/pv6-mouse-cest",
        "bruker/pv5-lemon-cest",
        *(f"matlab/{name}.mat" for name in ("mouse-brain", "mouse-epi-3t", "human-7t")),
    ],
)
def test_sorted_frames_form_smooth_z_spectrum(real_data, path):
    series = open_scan_selection([real_data / path], ReadSettings()).grid.load_series()
    order = 1 + np.argsort(series.saturation.offsets_ppm[1:])  # a first frame is not in steady state
    spectrum = np.nanmean(series.image.frames, axis=(0, 1, 2))[order]
    assert series.saturation.offsets_ppm[order][spectrum.argmin()] == pytest.approx(0, abs=0.6)
    assert np.abs(np.diff(spectrum)).sum() < 3 * np.ptp(spectrum)  # down and up once would be 2


def test_pv5_b1_derives_from_flip_angle_and_pixels_are_anisotropic(real_data):
    series = ph.open_scan(real_data / "bruker/pv5-lemon-cest").load_series()
    np.testing.assert_allclose(series.saturation.offsets_ppm, np.linspace(-1500, 1500, 101) / 300.243854, atol=1e-6)
    assert series.saturation.b1_ut[0] == pytest.approx(103856.93 / 360 / 3 / 42.577, rel=1e-4)
    assert series.saturation.time_s == 3
    np.testing.assert_allclose(series.image.spacing_mm, [60 / 128, 50 / 128, 1])


def test_pv5_relaxation_series_rise_with_tr_and_fall_with_te(real_data):
    t1, t2 = (ph.open_scan(real_data / "bruker/pv5-lemon-cest" / name) for name in ("T1", "9"))
    assert (t1.repetition_times_ms[[0, -1]].tolist(), t2.echo_times_ms[[0, -1]].tolist()) == ([150, 5000], [10, 310])
    assert (np.diff(t1.load().data.mean(axis=(0, 1, 2))) > 0).all()
    assert (np.diff(t2.load().data.mean(axis=(0, 1, 2))[1::2]) < 0).all()


def copy_writable(source, target):
    shutil.copytree(source, target, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns("dicom"))
    for directory in (target, *target.rglob("*/")):
        directory.chmod(0o700)
    return target


def test_pv360_diffusion_header_is_read_with_synthetic_pixels(real_data, tmp_path):
    directory = copy_writable(real_data / "bruker/pv360-headers/DTI_EPI_seg_30dir_sat", tmp_path / "7")
    (directory / "pdata/1/2dseq").write_bytes(np.repeat(np.arange(1, 176), 128 * 128).astype("<i2").tobytes())
    scan = ph.open_scan(directory)
    assert (scan.role, scan.shape) == (Role.DWI, (128, 128, 5, 35))
    assert (scan.b_values[:5] < 50).all()
    np.testing.assert_allclose(scan.b_values[5:], 2000, rtol=0.05)
    planes = scan.load().data[0, 0]
    np.testing.assert_allclose(planes / planes[0, 0], np.arange(1, 176).reshape(35, 5).T, rtol=1e-5)


def test_pv360_offsets_are_read_when_saturation_module_is_enabled(real_data, tmp_path):
    directory = copy_writable(real_data / "bruker/pv360-mouse-t2/5", tmp_path / "5")
    assert not ph.open_scan(directory).has_offsets
    ph.replace_bytes(directory / "method", b"PVM_SatTransOnOff=Off", b"PVM_SatTransOnOff=On")
    saturation = ph.open_scan(directory).saturation
    assert saturation.offsets_ppm == pytest.approx([1500 / 400.307744])
    assert (saturation.b1_ut[0], saturation.time_s) == pytest.approx((10.001764, 0.00182667), rel=1e-5)


def test_pv6_archive_matches_directory(real_data, tmp_path):
    study = copy_writable(real_data / "bruker/pv6-mouse-cest", tmp_path / "study")
    archived = ph.open_scan(ph.write_archive(study, tmp_path / "a.PvDatasets"))
    np.testing.assert_array_equal(archived.load().data, ph.open_scan(study).load().data)
