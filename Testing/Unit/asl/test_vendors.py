"""The files that scanners and pipelines write for one acquisition count as one scan."""

import numpy as np
import pytest
from Unit.asl.heads import write_scan

from spinscout.core.image import Image
from spinscout.io.asl.discovery import find_scans


def write_image(path, volume_count=1, value=1.0, **fields):
    image = Image(np.full((4, 4, 4, volume_count), value, np.float32), np.diag([50.0, 50, 50, 1]))
    return write_scan(path.with_name(f"{path.name}.nii"), image, **fields)


def list_scans(directory):
    return {scan.image.stem: scan.m0 and scan.m0.stem for scan in find_scans([directory])[0]}


@pytest.mark.parametrize(("difference", "m0"), [("asl_5", "asl_5a"), ("asl_5a", "asl_5"), ("asl_pw", "asl_pd")])
def test_ge_difference_and_m0_are_one_scan(tmp_path, difference, m0):
    fields = {"Manufacturer": "GE", "SeriesNumber": 5}
    write_image(tmp_path / difference, value=2, ImageType=["DERIVED", "PRIMARY", "ASL", "PERFUSION"], **fields)
    write_image(tmp_path / m0, ImageType=["ORIGINAL", "PRIMARY", "ASL"], **fields)
    write_image(tmp_path / "CBF_550", ImageType=["DERIVED", "SECONDARY"], Manufacturer="GE", SeriesNumber=550)
    assert list_scans(tmp_path) == {difference: m0}


def test_ge_multi_delay_images_are_one_scan(tmp_path):
    write_image(tmp_path / "easl_real", 2, Manufacturer="GE")
    write_image(tmp_path / "easl_reala", 4, Manufacturer="GE")
    assert list_scans(tmp_path) == {"easl_reala": "easl_real"}


def test_derived_maps_are_scans_only_without_their_series(tmp_path):
    write_image(tmp_path / "5_asl", 6, ProtocolName="asl", ImageType=["ORIGINAL"])
    write_image(tmp_path / "7_relCBF", ProtocolName="asl", ImageType=["DERIVED"])
    write_image(tmp_path / "9_relCBF", ProtocolName="other", ImageType=["DERIVED"])
    write_image(tmp_path / "401_pcasl", Manufacturer="Philips", SeriesNumber=401, ImageType=["ORIGINAL", "PERFUSION"])
    write_image(tmp_path / "402_pcasl", 6, Manufacturer="Philips", SeriesNumber=402, ImageType=["ORIGINAL"])
    assert list_scans(tmp_path).keys() == {"5_asl", "9_relCBF", "402_pcasl"}


def test_later_echo_files_are_not_scans(tmp_path):
    for name in ("asl_e1", "asl_e2", "asl_m0_e1", "asl_m0_e2"):
        write_image(tmp_path / name, 2)
    assert list_scans(tmp_path) == {"asl_e1": "asl_m0_e1"}


def test_oxford_asl_result_is_one_scan(tmp_path):
    for space in ("native_space", "native_space/pvcorr", "std_space"):
        for name in ("perfusion", "perfusion_calib", "perfusion_var_calib", "perfusion_wm", "arrival", "pvgm_inasl"):
            write_image(tmp_path / space / name)
    (scan,), _ = find_scans([tmp_path])
    assert scan.image == tmp_path / "native_space/perfusion_calib.nii"


@pytest.mark.parametrize("intended_for", [None, "perf/sub-1_asl.nii"])
def test_m0_with_the_same_phase_encoding_is_selected(tmp_path, intended_for):
    write_image(tmp_path / "sub-1_asl", 2, PhaseEncodingDirection="j")
    for label, direction in (("AP", "j-"), ("PA", "j")):
        write_image(tmp_path / f"sub-1_dir-{label}_m0scan", PhaseEncodingDirection=direction, IntendedFor=intended_for)
    assert list_scans(tmp_path) == {"sub-1_asl": "sub-1_dir-PA_m0scan"}


def test_m0_is_matched_by_its_series_description(tmp_path):
    for number, description in enumerate(("pcasl_2d", "pcasl_2d_M0", "pcasl_3d", "pasl", "pasl", "pasl_m0")):
        write_image(tmp_path / f"{number}_{description}", 2, SeriesDescription=description)
    assert list_scans(tmp_path) == {"0_pcasl_2d": "1_pcasl_2d_M0", "2_pcasl_3d": None, "3_pasl": None, "4_pasl": None}
