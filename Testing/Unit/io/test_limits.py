"""Small files whose headers exceed the limits are rejected before any large allocation."""

import gzip
import tracemalloc
import zipfile

import h5py
import nibabel
import openpyxl
import pytest
from Unit.io import phantom as ph

from spinscout.errors import InputError
from spinscout.io import limits
from spinscout.io.results.weights import CEST_MODEL, open_weights
from spinscout.io.tables.offsets import read_offsets
from spinscout.io.tables.sheets import read_sheet


def write_oversized_nifti(directory, shape=(4096, 4096, 512, 200)):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_offset(352)
    (directory / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    return directory / "a.nii.gz"


def write_oversized_nrrd(directory):
    ph.replace_bytes(ph.write_nrrd(directory / "a.nrrd", ph.build_phantom()), b"10 7 3 6", b"4096 4096 512 200")
    return directory / "a.nrrd"


def write_oversized_mat(directory):
    with h5py.File(ph.write_mat73(directory / "a.mat", {}), "r+") as file:
        file.create_dataset("img", (200, 512, 4096, 4096), "f4", chunks=True)
    return directory / "a.mat"


def write_oversized_repeat_count(directory):
    ph.replace_bytes(ph.write_bruker(directory / "5") / "method", b"-90000", b"@9000000000*(0)")
    return directory / "5"


def write_oversized_sidecar(directory):
    with (directory / "a.json").open("wb") as file:
        file.truncate(limits.MAX_TEXT_BYTES + 1)
    return ph.write_nifti(directory / "a.nii")


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (write_oversized_nifti, "limit"),
        (lambda directory: write_oversized_nifti(directory, (256, 256, 64, 200)), "it is truncated"),
        (write_oversized_nrrd, "limit"),
        (write_oversized_mat, "limit"),
        (write_oversized_repeat_count, "limit"),
        (write_oversized_sidecar, "limit"),
        (lambda directory: ph.write_bruker(directory / "5", visu={"VisuCoreSize": [99999, 99999]}), "limit"),
        (lambda directory: ph.write_bruker(directory / "5", visu={"VisuCoreFrameCount": 10**7}), "limit"),
        (lambda directory: ph.write_dicom(directory, enhanced=True, NumberOfFrames=10**7), "limit"),
        (lambda directory: ph.write_dicom(directory, Rows=60000, Columns=60000), "limit"),
    ],
)
def test_oversized_input_is_rejected_without_large_allocation(tmp_path, write, cause):
    path = write(tmp_path)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            ph.open_scan(path).load()
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()


def test_oversized_offset_list_is_rejected(tmp_path):
    (tmp_path / "a.txt").write_text("1.5 " * 2 * limits.MAX_CELL_COUNT)
    with pytest.raises(InputError, match="limit"):
        read_offsets(tmp_path / "a.txt")


def write_workbook(path, *, rows_xml="", trailer_xml=""):
    workbook = openpyxl.Workbook()
    for row in (["ppm"], [-1], [1]):
        workbook.active.append(row)
    workbook.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(b"</sheetData>", f"{rows_xml}</sheetData>{trailer_xml}".encode()))
    return path


@pytest.mark.parametrize("read", [read_offsets, lambda path: read_sheet(path, ["ppm"])])
def test_workbook_that_inflates_is_rejected(tmp_path, read):
    with pytest.raises(InputError, match="decompressed size, 32 MiB, exceeds"):
        read(write_workbook(tmp_path / "a.xlsx", rows_xml=" " * limits.MAX_TEXT_BYTES))


def test_merged_column_allocates_no_cells(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", trailer_xml='<mergeCells><mergeCell ref="D1:D1048576"/></mergeCells>')
    tracemalloc.start()
    try:
        assert [row.cells["ppm"] for row in read_sheet(path, ["ppm"]).rows] == ["-1", "1"]
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


def test_oversized_model_is_rejected(tmp_path):
    with (tmp_path / "a.safetensors").open("wb") as file:
        file.truncate(limits.MAX_WEIGHTS_BYTES + 1)
    with pytest.raises(InputError, match="exceeds the limit"), open_weights(tmp_path / "a.safetensors", CEST_MODEL, 1):
        pass


def test_large_realistic_series_is_accepted(tmp_path):
    path = write_oversized_nifti(tmp_path, (256, 256, 64, 800))
    with path.open("ab") as file:
        file.truncate(2**24)
    assert ph.open_scan(path).shape == (256, 256, 64, 800)
