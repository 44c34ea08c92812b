import numpy as np
import pytest
from Unit.io import phantom as ph

from spinscout.core.image import LPS_TO_RAS
from spinscout.errors import InputError
from spinscout.io.scan import Role

POSITIONS = ph.build_phantom().to_ras(np.outer(range(3), [0, 0, 1])) @ LPS_TO_RAS[:3, :3]


def test_crlf_and_non_ascii_headers_are_parsed(tmp_path):
    directory = ph.write_bruker(tmp_path / "5", acqp={"ACQ_scan_name": "<Souris âgée>"})
    for name in ("method", "acqp", "pdata/1/visu_pars"):
        ph.replace_bytes(directory / name, b"\n", b"\r\n")
    scan = ph.open_scan(directory)
    assert scan.title == "Souris âgée"
    np.testing.assert_allclose(scan.saturation.offsets_ppm, ph.OFFSETS_PPM)
    ph.assert_equal_in_ras(scan.load(), ph.build_phantom())


def test_run_length_encoding_inside_array_is_expanded(tmp_path):
    directory = ph.write_sweep(tmp_path / "5", [1, 2, 2, 2, -1, 0])
    ph.replace_bytes(directory / "method", b"600 600 600", b"@3*(600)")
    assert ph.open_scan(directory).saturation.offsets_ppm.tolist() == [1, 2, 2, 2, -1, 0]


def test_multiline_array_is_parsed(tmp_path):
    offsets = np.linspace(-6, 6, 97)
    np.testing.assert_allclose(ph.open_scan(ph.write_sweep(tmp_path / "5", offsets)).saturation.offsets_ppm, offsets)


def test_per_plane_slope_and_intercept_are_applied(tmp_path):
    slopes = np.arange(1.0, 19)
    directory = ph.write_bruker_pixels(
        tmp_path / "5", np.full((10, 7, 18), 2), VisuCoreDataSlope=slopes, VisuCoreDataOffs=100 * slopes
    )
    np.testing.assert_allclose(ph.open_scan(directory).load().data[4, 4], 102 * slopes.reshape(6, 3).T)


def test_complex_images_become_magnitudes(tmp_path):
    parts = ph.build_phantom().with_data(
        np.concatenate([0.6 * ph.build_phantom().data, -0.8 * ph.build_phantom().data], axis=3)
    )
    directory = ph.write_bruker(tmp_path / "5", parts, groups=[("FG_SLICE", 3), ("FG_CYCLE", 6), ("FG_COMPLEX", 2)])
    ph.assert_equal_in_ras(ph.open_scan(directory).load_series().image, ph.build_phantom())


@pytest.mark.parametrize("kind", ["Biped", "Quadruped"])
@pytest.mark.parametrize("position", ["Head_Prone", "Head_Supine", "Foot_Prone", "Foot_Supine"])
def test_subject_position_sets_dorsal_direction_but_not_affine(tmp_path, kind, position):
    scan = ph.open_scan(
        ph.write_bruker(tmp_path / "5", visu={"VisuSubjectType": kind, "VisuSubjectPosition": position})
    )
    np.testing.assert_allclose(scan.affine, ph.AFFINE, atol=1e-6)
    assert np.array_equal(scan.dorsal_ras, [0, -1, 0]) == position.endswith("Prone")


def test_parallel_packages_form_one_stack(tmp_path):
    directory = ph.write_bruker(
        tmp_path / "5", visu={"VisuCoreSlicePacksSlices": [(0, 1), (1, 1), (2, 1)], "VisuCoreFrameThickness": [1]}
    )
    ph.assert_equal_in_ras(ph.open_scan(directory).load(), ph.build_phantom())


def test_single_slice_spacing_equals_thickness(tmp_path):
    directory = ph.write_bruker(tmp_path / "5", ph.build_phantom(slices=1), visu={"VisuCoreSlicePacksSliceDist": [4]})
    assert ph.open_scan(directory).load().spacing_mm[2] == pytest.approx(1.5)


def test_derived_maps_require_explicit_path_and_keep_scaling(tmp_path):
    maps = ph.build_phantom(2).with_data(ph.build_phantom(2).data * [1e3, 1e-7])
    derived = ph.write_bruker(tmp_path / "x", maps, groups=[("FG_ISA", 2), ("FG_SLICE", 3)])
    directory = ph.write_bruker(tmp_path / "5")
    (derived / "pdata/1").rename(directory / "pdata/2")
    assert ph.open_scan(directory).role is Role.CEST
    scan = ph.open_scan(directory / "pdata/2")
    assert scan.role is Role.OTHER
    np.testing.assert_allclose(scan.load().data, maps.data, rtol=2e-4)


@pytest.mark.parametrize(
    ("visu", "cause"),
    [
        ({"VisuCoreOrientation": np.array([np.roll(np.eye(3), shift, 0).ravel() for shift in range(3)])}, "localiser"),
        ({"VisuCorePosition": POSITIONS + np.outer([0, 0, 1], [0, 0, 2])}, "not evenly spaced"),
        ({"VisuCorePosition": np.outer(range(3), (LPS_TO_RAS @ ph.AFFINE)[:3, 0])}, "geometry is degenerate"),
        ({"VisuCoreDimDesc": ["spectroscopic", "spatial"]}, "spectrum, not an image"),
    ],
)
def test_irregular_geometry_is_rejected(tmp_path, visu, cause):
    with pytest.raises(InputError, match=cause):
        ph.open_scan(ph.write_bruker(tmp_path / "5", visu=visu)).load()


@pytest.mark.parametrize("is_study_input", [False, True])
@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda scan: (file := scan / "pdata/1/2dseq").write_bytes(file.read_bytes()[:1000]), "2dseq is truncated"),
        (lambda scan: (scan / "pdata/1/2dseq").write_bytes(b""), "2dseq is empty"),
        (lambda scan: ph.replace_bytes(scan / "method", b"00\n##END=", b""), "it is truncated"),
        (lambda scan: (scan / "pdata/1/2dseq").unlink(), "no image"),
        (lambda scan: (scan / "pdata/1/visu_pars").unlink(), "no visu_pars"),
        (lambda scan: ph.write_bruker(scan, method=ph.build_mag_trans_method(switch="Off")), "CEST scan"),
    ],
)
def test_corrupted_or_unsaturated_scan_fails_without_output(tmp_path, capsys, is_study_input, corrupt, cause):
    scan = ph.write_bruker(tmp_path / "study/5")
    ph.write_bruker(tmp_path / "study/1", ph.build_phantom(1), {"Method": "<Bruker:FLASH>"})
    corrupt(scan)
    input_path = scan.parent if is_study_input else scan
    line = ph.run_failing_command(capsys, "cest", input_path, "-o", tmp_path / "out")
    assert cause in line
    assert str(input_path) in line
    assert [path.name for path in tmp_path.iterdir()] == ["study"]


def test_missing_method_file_is_reported(tmp_path):
    (ph.write_bruker(tmp_path / "5") / "method").unlink()
    with pytest.raises(InputError, match="no method file"):
        ph.open_scan(tmp_path / "5").load_series()


def test_archive_with_two_studies_is_rejected(tmp_path):
    for name in "ab":
        ph.write_bruker(tmp_path / "all" / name / "5")
    with pytest.raises(InputError, match="it contains 2 studies"):
        ph.open_scan(ph.write_archive(tmp_path / "all", tmp_path / "a.PvDatasets", prefix=""))
