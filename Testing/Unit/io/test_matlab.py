import numpy as np
import pytest
import scipy.io
from Unit.io import phantom as ph

from spinscout.errors import InputError
from spinscout.io.exam.reader import read_exam
from spinscout.io.exam.selection import list_scans
from spinscout.settings import ReadSettings

SERIES = ph.build_phantom(slices=1).data
S0 = SERIES[:, :, 0, 0]


@pytest.fixture(params=["v5", "v7.3"])
def write_mat(request, tmp_path):
    def write(**variables):
        (scipy.io.savemat if request.param == "v5" else ph.write_mat73)(tmp_path / "a.mat", variables)
        return tmp_path / "a.mat"

    return write


def read_roles(path, *variable_options):
    return {scan.name: scan.role for scan in list_scans(path, ReadSettings(variable=variable_options))}


@pytest.mark.parametrize("stored", [SERIES, SERIES[:, :, 0], SERIES.astype(np.uint16), SERIES * (0.6 + 0.8j)])
def test_single_slice_is_read_with_or_without_slice_axis(write_mat, stored):
    series = ph.open_scan(write_mat(img=stored, w=ph.OFFSETS_PPM)).load_series()
    np.testing.assert_allclose(series.image.data, SERIES, rtol=1e-6)
    np.testing.assert_array_equal(series.saturation.offsets_ppm, ph.OFFSETS_PPM)


def test_variables_are_identified_by_shape_including_struct_fields(write_mat):
    path = write_mat(a=SERIES, b=S0, c=S0 > 1200, T1map=S0 / 1e3, n=np.arange(1.0, 7), P={"SEQ": {"w": ph.OFFSETS_PPM}})
    assert read_roles(path) == {"a": "cest", "b": "m0", "c": "mask"}
    assert ph.open_scan(path).offset_origin == "P.SEQ.w"
    assert read_roles(path, "t1map=T1map", "m0=none") == {"a": "cest", "c": "mask", "T1map": "t1"}


def test_per_frame_s0_is_identified_by_name(write_mat):
    assert read_roles(write_mat(Mz=SERIES, M0=SERIES + 1, w=ph.OFFSETS_PPM)) == {"Mz": "cest", "M0": "m0"}


def test_ambiguous_series_requires_variable_option(write_mat):
    path = write_mat(post=SERIES, pre=SERIES + 1, w=ph.OFFSETS_PPM)
    with pytest.raises(InputError, match=r"pre, post could each be the series.*--variable series=NAME"):
        ph.open_scan(path)
    assert ph.open_scan(path, variable=("series=pre",)).load().data[0, 0, 0, 0] == 1001
    with pytest.raises(InputError, match="no numeric array 'Pre'"):
        ph.open_scan(path, variable=("series=Pre",))


def test_z_spectrum_vector_is_not_identified_as_offsets(write_mat):
    path = write_mat(img=SERIES, z=np.array([1, 0.7, 0.6, 0.01, 0.3, 0.8]))
    with pytest.raises(InputError, match="no variable was identified as the offsets"):
        ph.open_scan(path).load_series()


def test_hz_offsets_require_unit_and_field_strength(write_mat):
    path = write_mat(img=SERIES, w=ph.OFFSETS_HZ.astype(np.int32))
    with pytest.raises(InputError, match="could be Hz"):
        ph.open_scan(path).load_series()
    scan = ph.open_scan(path, offset_unit="hz", field_strength=7.046)
    np.testing.assert_allclose(scan.saturation.offsets_ppm, ph.OFFSETS_PPM, rtol=1e-4)


def test_geometry_requires_voxel_size_option(write_mat):
    path = write_mat(img=SERIES)
    assert not ph.open_scan(path).has_geometry
    np.testing.assert_allclose(ph.open_scan(path, voxel_size="0.2x0,3x1").load().spacing_mm, [0.2, 0.3, 1])
    with pytest.raises(InputError, match="not three sizes"):
        ph.open_scan(path, voxel_size="0.2")


@pytest.mark.parametrize("slice_count", [1, 3])
@pytest.mark.parametrize(
    ("option", "attribute"), [("t1", "t1"), ("mask", "mask"), ("b0map", "b0_map"), ("b1map", "b1_source")]
)
def test_map_is_read_from_separate_file(write_mat, tmp_path, slice_count, option, attribute):
    series = ph.build_phantom(slices=slice_count).data
    scipy.io.savemat(tmp_path / "exam.mat", {"img": series, "w": ph.OFFSETS_PPM})
    expected = series[..., 0] / 1000
    exam = read_exam(tmp_path / "exam.mat", **{option: write_mat(values=expected.squeeze())})
    np.testing.assert_allclose(getattr(exam, attribute).data, expected)


def test_map_among_several_is_identified_by_name(write_mat, tmp_path):
    scipy.io.savemat(tmp_path / "exam.mat", {"img": SERIES, "w": ph.OFFSETS_PPM})
    path = write_mat(T1map=S0 / 1000, dB0=S0 * 0, rel=S0 * 0 + 0.9)
    exam = read_exam(tmp_path / "exam.mat", t1=path, b0map=path, b1map=path / "rel")
    assert [image.data[0, 0, 0] for image in (exam.t1, exam.b0_map, exam.b1_source)] == pytest.approx([1, 0, 0.9])
    with pytest.raises(InputError, match=r"0 of its images .* match the b1map"):
        read_exam(tmp_path / "exam.mat", b1map=path)
    with pytest.raises(InputError, match=r"has shape \(7, 10\), but the series' grid"):
        read_exam(tmp_path / "exam.mat", t1=write_mat(T1map=S0.T))


def test_single_image_is_readable_but_is_no_series(write_mat):
    scan = ph.open_scan(write_mat(T1map=S0))
    np.testing.assert_array_equal(scan.load().data[..., 0], S0)
    with pytest.raises(InputError, match="it contains no series"):
        scan.load_series()
