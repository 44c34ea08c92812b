"""Property tests: for any file content, a reader returns a correct result or raises InputError."""

import shutil

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from Unit.io import phantom as ph

from spinscout.errors import InputError
from spinscout.io.tables.offsets import read_offsets

SMALL_IMAGE = ph.build_phantom(6, 2)
INPUTS_BY_FILE = {
    "5/method": "5",
    "5/acqp": "5",
    "5/pdata/1/visu_pars": "5",
    "a.PvDatasets": "a.PvDatasets",
    "a.nii.gz": "a.nii.gz",
    "a.json": "a.nii.gz",
    "a.nrrd": "a.nrrd",
    "a.mat": "a.mat",
    "b.mat": "b.mat",
    "d/enhanced.dcm": "d",
}


@pytest.fixture(scope="module")
def intact_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("originals")
    ph.write_archive(ph.write_bruker(directory / "5", SMALL_IMAGE), directory / "a.PvDatasets", "study/5/")
    ph.write_nifti(directory / "a.nii.gz", SMALL_IMAGE, OffsetsPpm=ph.OFFSETS_PPM)
    ph.write_nrrd(directory / "a.nrrd", SMALL_IMAGE)
    scipy.io.savemat(directory / "a.mat", {"img": SMALL_IMAGE.data})
    ph.write_mat73(directory / "b.mat", {"img": SMALL_IMAGE.data})
    ph.write_dicom(directory / "d", SMALL_IMAGE, enhanced=True)
    return directory


@pytest.mark.parametrize("name", INPUTS_BY_FILE)
@given(kept_permille=st.integers(0, 1000))
def test_truncated_file_is_read_correctly_or_reported(intact_directory, tmp_path, name, kept_permille):
    shutil.copytree(intact_directory, tmp_path, dirs_exist_ok=True)
    content = (intact_directory / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) * kept_permille // 1000])
    try:
        scan = ph.open_scan(tmp_path / INPUTS_BY_FILE[name])
        voxels = scan.load().data
    except InputError as error:
        assert str(tmp_path) in str(error)
    else:
        np.testing.assert_allclose(voxels, SMALL_IMAGE.data, atol=0.3)
        if scan.has_offsets:
            np.testing.assert_allclose(scan.saturation.offsets_ppm, ph.OFFSETS_PPM)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*'\n\n\n,;\t "-.#[]', "1", "0", "250", "3.5", "ppm", "Hz", "frame", "e"])).map("".join)
)
def test_arbitrary_text_yields_finite_offsets_or_specific_error(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    try:
        assert np.isfinite(read_offsets(tmp_path / "a.txt").values).all()
    except InputError as error:
        assert "be read as" not in error.cause


@pytest.mark.parametrize("write", [ph.write_bruker, ph.write_dicom], ids=["bruker", "dicom"])
@settings(max_examples=15)
@given(
    angles=st.tuples(*[st.integers(-180, 180)] * 3),
    spacing=st.tuples(*[st.floats(0.05, 5)] * 3),
    slice_sign=st.sampled_from([1, -1]),
    frames=st.integers(1, 3),
    slices=st.integers(1, 3),
)
def test_arbitrary_orientation_preserves_voxel_positions(
    tmp_path_factory, write, angles, spacing, slice_sign, frames, slices
):
    affine = ph.AFFINE.copy()
    affine[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * spacing * [1, 1, slice_sign]
    expected = ph.build_phantom(frames, slices, affine)
    ph.assert_equal_in_ras(ph.open_scan(write(tmp_path_factory.mktemp("scan"), expected)).load(), expected)
