import nibabel
import numpy as np
import pytest
from Unit.io import phantom as ph

from spinscout.errors import InputError
from spinscout.io.exam.reader import load_mask
from spinscout.io.exam.selection import open_scan_selection
from spinscout.io.images.nifti import write_nifti
from spinscout.settings import ReadSettings


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_truncated_file_is_rejected(tmp_path, name):
    path = ph.write_nifti(tmp_path / name)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match=name):
        ph.open_scan(path).load()


def test_nan_is_preserved_and_uncompressed_sibling_is_ignored(tmp_path):
    image = ph.build_phantom()
    ph.write_nifti(tmp_path / "a.nii", image)
    image.data[0, 0, 0, 0] = np.nan
    write_nifti(tmp_path / "a.nii.gz", image)
    np.testing.assert_array_equal(ph.open_scan(tmp_path / "a.nii.gz").load().data, image.data)


def test_integer_scaling_is_applied(tmp_path):
    nibabel.save(nibabel.Nifti1Image(ph.build_phantom().data / 1e4, ph.AFFINE, dtype=np.int16), tmp_path / "a.nii")
    np.testing.assert_allclose(ph.open_scan(tmp_path / "a.nii").load().data, ph.build_phantom().data / 1e4, atol=1e-4)


def test_conflicting_qform_and_sform_handedness_is_rejected(tmp_path):
    file = nibabel.Nifti1Image(ph.build_phantom().data, ph.AFFINE)
    file.set_qform(np.diag([-1, 1, 1, 1]) @ ph.AFFINE, code="scanner")
    nibabel.save(file, tmp_path / "a.nii")
    with pytest.raises(InputError, match="disagree on left and right"):
        ph.open_scan(tmp_path / "a.nii")


def test_unoriented_file_is_matched_by_index_and_reported(tmp_path):
    inside = ph.build_phantom(1).data[..., 0] > 1100
    nibabel.save(nibabel.Nifti1Image(inside.astype(np.uint8), None), tmp_path / "m.nii")
    grid = ph.open_scan(ph.write_nifti(tmp_path / "a.nii"))
    np.testing.assert_array_equal(load_mask(ph.open_scan(tmp_path / "m.nii"), grid), inside)

    path = ph.write_nifti(tmp_path / "b.nii", ph.build_phantom(affine=None), OffsetsPpm=ph.OFFSETS_PPM)
    selection = open_scan_selection([path], ReadSettings())
    assert not selection.grid.has_geometry
    assert "left and right" in selection.diagnostics[0].message


def test_two_frame_axes_are_rejected(tmp_path):
    with pytest.raises(InputError, match="5 dimensions"):
        ph.open_scan(ph.write_nifti(tmp_path / "a.nii", ph.Image(np.ones((4, 4, 2, 3, 2)), ph.AFFINE)))
