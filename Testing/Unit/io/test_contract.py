"""Every format yields the same voxel values, RAS positions and offsets for one phantom."""

import json
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import scipy.io
from Unit.io import phantom as ph

from spinscout.cli.main import run
from spinscout.core.image import LPS_TO_RAS, Image

EXPECTED = ph.build_phantom()
# Runs in a subprocess, because VTK and torch cannot safely share a process.
SLICER_PYTHON = Path(__file__).parents[3] / ".venv-slicer" / Path(sys.executable).relative_to(sys.prefix)
SLICER_SEQUENCE_SCRIPT = """
import sys, numpy as np, slicer, vtk
from vtk.util.numpy_support import numpy_to_vtk
saved, scene = np.load(sys.argv[1]), slicer.vtkMRMLScene()
sequence = scene.AddNewNodeByClass("vtkMRMLSequenceNode")
for index, frame in enumerate(saved["data"].T):
    volume, voxels, matrix = slicer.vtkMRMLScalarVolumeNode(), vtk.vtkImageData(), vtk.vtkMatrix4x4()
    voxels.SetDimensions(*frame.shape[::-1])
    voxels.GetPointData().SetScalars(numpy_to_vtk(frame.ravel(), deep=True))
    matrix.DeepCopy(saved["affine"].ravel())
    volume.SetAndObserveImageData(voxels)
    volume.SetIJKToRASMatrix(matrix)
    sequence.SetDataNodeAtValue(volume, str(index))
storage = scene.AddNewNodeByClass("vtkMRMLVolumeSequenceStorageNode")
storage.SetFileName(sys.argv[2])
assert storage.WriteData(sequence)
"""


def write_study(directory):
    return ph.write_bruker(directory / "study/5").parent


def write_bruker_3d(directory, **overrides):
    lps = LPS_TO_RAS @ EXPECTED.affine
    stored = EXPECTED.data[:, :, ::-1] if overrides else EXPECTED.data
    return ph.write_bruker_pixels(
        directory / "5",
        stored,
        VisuCoreDim=3,
        VisuCoreFrameCount=6,
        VisuCoreSize=[10, 7, 3],
        VisuCoreDimDesc=["spatial"] * 3,
        VisuCoreExtent=EXPECTED.spacing_mm * (10, 7, 3),
        VisuCoreFrameThickness=[4.5],
        VisuCoreUnits=np.array(["<mm>"] * 3),
        VisuCoreOrientation=(lps[:3, :3] / EXPECTED.spacing_mm).T.reshape(1, 9),
        VisuCorePosition=lps[None, :3, 3],
        VisuFGOrderDescDim=1,
        VisuFGOrderDesc=[(6, "<FG_CYCLE>", "<>", 0, 0)],
        **overrides,
    )


def reorder_axes(axes, flipped_axis=None):
    """Return the phantom with another storage order and unchanged RAS positions."""
    data = EXPECTED.data.transpose(*axes, 3)
    affine = EXPECTED.affine[:, [*axes, 3]]
    if flipped_axis is not None:
        data = np.flip(data, flipped_axis)
        affine[:, 3] += affine[:, flipped_axis] * (data.shape[flipped_axis] - 1)
        affine[:, flipped_axis] *= -1
    return Image(data, affine)


def write_reversed_bruker(directory):
    visu = {"VisuCoreDiskSliceOrder": "disk_reverse_slice_order"}
    return ph.write_bruker(directory / "5", reorder_axes((0, 1, 2), flipped_axis=2), visu=visu)


def write_nifti_in_microns(directory):
    file = nibabel.Nifti1Image(EXPECTED.data, np.diag([1000, 1000, 1000, 1]) @ EXPECTED.affine)
    file.header.set_xyzt_units("micron")
    nibabel.save(file, directory / "a.nii")
    return directory / "a.nii"


def write_qform_only_nifti(directory):
    file = nibabel.Nifti2Image(EXPECTED.data[:, :, :, None].astype(np.int16), None)
    file.set_qform(EXPECTED.affine, code="scanner")
    nibabel.save(file, directory / "a.nii")
    return directory / "a.nii"


def write_slicer_sequence(directory):
    """Write a sequence with Slicer's storage node, which is installed in the Slicer tests' environment only."""
    np.savez(directory / "a.npz", data=EXPECTED.data, affine=EXPECTED.affine)
    subprocess.run(
        [SLICER_PYTHON, "-c", SLICER_SEQUENCE_SCRIPT, directory / "a.npz", directory / "a.seq.nrrd"], check=True
    )
    return directory / "a.seq.nrrd"


def write_mat5(path, variables):
    scipy.io.savemat(path, variables, do_compression=True)
    return path


WRITERS_WITH_OFFSETS = {
    "bruker study": write_study,
    "bruker scan": lambda directory: write_study(directory) / "5",
    "bruker pdata": lambda directory: write_study(directory) / "5/pdata",
    "bruker pdata/1": lambda directory: write_study(directory) / "5/pdata/1",
    "bruker 2dseq": lambda directory: write_study(directory) / "5/pdata/1/2dseq",
    "bruker method": lambda directory: write_study(directory) / "5/method",
    "bruker by ..": lambda directory: write_study(directory) / "5/pdata/..",
    "bruker archive": lambda directory: ph.write_archive(write_study(directory), directory / "a.PvDatasets"),
    "bruker archive's scan": lambda directory: (
        ph.write_archive(write_study(directory), directory / "a.PvDatasets") / "5"
    ),
    "bruker zipped scan": lambda directory: ph.write_archive(
        write_study(directory) / "5", directory / "a.zip", prefix=""
    ),
    "bruker renamed": lambda directory: ph.write_bruker(directory / "Mäuse 鼠/CEST, 1.5 µT"),
    "bruker slices slowest": lambda directory: ph.write_bruker(
        directory / "5", groups=[("FG_MOVIE", 6), ("FG_SLICE", 3)]
    ),
    "bruker 3D": write_bruker_3d,
    "bruker 3D reversed on disk": lambda directory: write_bruker_3d(
        directory, VisuCoreDiskSliceOrder="disk_reverse_slice_order"
    ),
    "bruker reversed on disk": write_reversed_bruker,
    "bruker read and phase swapped": lambda directory: ph.write_bruker(directory / "5", reorder_axes((1, 0, 2))),
    "bruker transposed on disk": lambda directory: ph.write_bruker_pixels(
        directory / "5", EXPECTED.data.swapaxes(0, 1), VisuCoreTransposition=[1] * 18
    ),
    "bruker big-endian": lambda directory: ph.write_bruker_pixels(
        directory / "5", EXPECTED.data, ">i4", VisuCoreByteOrder="bigEndian", VisuCoreWordType="_32BIT_SGN_INT"
    ),
    "bruker float": lambda directory: ph.write_bruker_pixels(
        directory / "5", EXPECTED.data, "<f4", VisuCoreWordType="_32BIT_FLOAT"
    ),
    "nifti": lambda directory: ph.write_nifti(directory / "a.nii", OffsetsPpm=ph.OFFSETS_PPM),
    "nifti exam": lambda directory: ph.write_nifti(directory / "rat/cest.nii.gz", OffsetsPpm=ph.OFFSETS_PPM).parent,
}
WRITERS_WITHOUT_OFFSETS = {
    "bruker lone reconstruction": lambda directory: (write_study(directory) / "5/pdata/1").rename(directory / "copied"),
    "nifti left-handed": lambda directory: ph.write_nifti(
        directory / "a.nii.gz", reorder_axes((0, 1, 2), flipped_axis=0)
    ),
    "nifti in microns": write_nifti_in_microns,
    "nifti-2, qform, frames fifth": write_qform_only_nifti,
    "nrrd": lambda directory: ph.write_nrrd(directory / "a.nrrd", EXPECTED),
    "nrrd in RAS": lambda directory: ph.write_nrrd(directory / "a.nrrd", EXPECTED, space="right-anterior-superior"),
    "seq.nrrd, frames first": lambda directory: ph.write_nrrd(directory / "a.seq.nrrd", EXPECTED, frames_first=True),
    "seq.nrrd from Slicer": write_slicer_sequence,
    "dicom": lambda directory: ph.write_dicom(directory / "dicom"),
    "dicom left-handed": lambda directory: ph.write_dicom(directory / "dicom", reorder_axes((1, 0, 2))),
    "dicom enhanced": lambda directory: ph.write_dicom(directory / "dicom", enhanced=True),
}
UNORIENTED_WRITERS = {
    "mat v5": lambda directory: write_mat5(directory / "a.mat", {"img": EXPECTED.data, "w": ph.OFFSETS_PPM}),
    "mat v7.3": lambda directory: ph.write_mat73(directory / "a.mat", {"img": EXPECTED.data, "w": ph.OFFSETS_PPM}),
}
WRITERS = WRITERS_WITH_OFFSETS | WRITERS_WITHOUT_OFFSETS | UNORIENTED_WRITERS


@pytest.mark.parametrize("name", WRITERS)
def test_convert_preserves_voxels_orientation_and_offsets(name, tmp_path, capfd):
    options = ["--offsets", ph.write_offset_list(tmp_path / "list.txt")] if name in WRITERS_WITHOUT_OFFSETS else []
    assert run(["convert", str(WRITERS[name](tmp_path)), "-o", str(tmp_path / "out/a.nii.gz"), *options]) == 0

    file = nibabel.load(tmp_path / "out/a.nii.gz")
    image = Image(file.get_fdata(), file.affine)
    if name in UNORIENTED_WRITERS:  # as imagesc shows it: the first column is on the viewer's left, the subject's right
        np.testing.assert_array_equal(image.data, EXPECTED.data)
        assert nibabel.aff2axcodes(image.affine) == ("P", "L", "S")
    else:
        ph.assert_equal_in_ras(image, EXPECTED)
        brightest = np.array(np.unravel_index(image.data[..., 0].argmax(), image.grid_shape))
        assert image.to_ras(brightest)[0] > image.to_ras((np.array(image.grid_shape) - 1) / 2)[0] + 1
    np.testing.assert_allclose(json.loads((tmp_path / "out/a.json").read_text())["OffsetsPpm"], ph.OFFSETS_PPM)
    assert not capfd.readouterr().err


GEOMETRY_WRITERS = {
    "bruker": lambda directory, image: ph.write_bruker(directory / "5", image),
    "nifti": lambda directory, image: ph.write_nifti(directory / "a.nii", image),
    "nrrd": lambda directory, image: ph.write_nrrd(directory / "a.nrrd", image),
    "seq.nrrd": lambda directory, image: ph.write_nrrd(directory / "a.seq.nrrd", image, frames_first=True),
    "dicom": lambda directory, image: ph.write_dicom(directory, image),
    "dicom enhanced": lambda directory, image: ph.write_dicom(directory, image, enhanced=True),
}


@pytest.mark.parametrize("name", GEOMETRY_WRITERS)
@pytest.mark.parametrize(("frames", "slices"), [(6, 1), (1, 3)])
def test_slices_and_frames_are_never_swapped(name, frames, slices, tmp_path):
    expected = ph.build_phantom(frames, slices)
    scan = ph.open_scan(GEOMETRY_WRITERS[name](tmp_path, expected))
    assert scan.shape == (10, 7, slices, frames)
    np.testing.assert_allclose(scan.affine, expected.affine, atol=1e-4)
    ph.assert_equal_in_ras(scan.load(), expected)
