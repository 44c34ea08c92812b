"""An asymmetric, oblique phantom, and writers for it that share no code with the readers."""

import json
import zipfile
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pydicom
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy.spatial.transform import Rotation

from spinscout.cli.main import run
from spinscout.core.image import LPS_TO_RAS, Image
from spinscout.io.exam.selection import open_single_scan
from spinscout.settings import ReadSettings
from spinscout.simulate.cest.paravision import build_scan_files

CARRIER_MHZ = 300.0
OFFSETS_PPM = np.array([-300, 3.5, -3.5, 0, 1.25, -6])
OFFSETS_HZ = OFFSETS_PPM * CARRIER_MHZ
AFFINE = np.eye(4)
AFFINE[:3, :3] = Rotation.from_euler("xyz", [12, -8, 20], degrees=True).as_matrix() * [0.4, 0.6, 1.5]
AFFINE[:3, 3] = -2, -1, 5
MARKER = (8, 1, 0)  # the brightest voxel, on the subject's right
PULSE = (2000, 0.5, 90, "No", 3, 1280, 1, 1, 0, 50, 0, "<bp32.exc>")


def build_phantom(frames=6, slices=3, affine=AFFINE):
    """Build an image with distinct voxel values, so that any flip or transposition is detected."""
    data = 1000.0 + np.arange(10 * 7 * slices * frames).reshape(10, 7, slices, frames)
    data[MARKER] += 5000
    return Image(data.astype(np.float32), affine)


def assert_equal_in_ras(image, expected, atol=0.3):
    """Assert that both images have equal values at equal RAS positions, in any storage order."""
    indices = np.indices(expected.grid_shape).reshape(3, -1).T
    stored = (expected.to_ras(indices) - image.affine[:3, 3]) @ np.linalg.inv(image.affine[:3, :3]).T
    np.testing.assert_allclose(stored, np.clip(stored.round(), 0, None), atol=2e-3)
    assert image.frames.size == expected.frames.size
    np.testing.assert_allclose(
        image.frames[*stored.round().astype(int).T], expected.frames[*indices.T], atol=atol, rtol=1e-6
    )


def open_scan(path, **settings):
    return open_single_scan(Path(path), ReadSettings(**settings))


def run_failing_command(capsys, *arguments):
    """Run the command, assert exit status 2, and return its one-line error message."""
    status = run([str(argument) for argument in arguments])
    (line,) = capsys.readouterr().err.splitlines()
    assert status == 2
    return line


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def build_mag_trans_method(offsets_ppm=None, b1_ut=1.5, switch="On", **overrides):
    """Build method parameters with ParaVision's MT module and its default offsets."""
    method = {
        "Method": "<User:cest>",
        "PVM_MagTransOnOff": switch,
        "PVM_MagTransPower": b1_ut,
        "PVM_MagTransPulse1": PULSE,
        "PVM_MagTransPulsNumb": 1,
        "PVM_MagTransFL": [0],
        "PVM_MagTransOffset": 0,
    }
    offsets = {} if offsets_ppm is None else {"MT_Offsets_NoM0": np.multiply(offsets_ppm, CARRIER_MHZ)}
    return method | offsets | overrides


def write_bruker(directory, image=None, method=None, acqp=None, visu=None, groups=None):
    acqp = {"BF1": CARRIER_MHZ, "RG": 64, "ACQ_scan_name": f"<scan {directory.name}>", **(acqp or {})}
    visu = {"VisuStudyUid": "<1.2.3>", "VisuAcqEchoTime": [5], "VisuAcqRepetitionTime": [5000], **(visu or {})}
    return write_files(
        directory,
        build_scan_files(image or build_phantom(), method or build_mag_trans_method(OFFSETS_PPM), acqp, visu, groups),
    )


def write_sweep(directory, offsets_ppm, b1_ut=1.5, **options):
    return write_bruker(
        directory, build_phantom(len(offsets_ppm)), build_mag_trans_method(offsets_ppm, b1_ut), **options
    )


def write_bruker_pixels(directory, stored, dtype="<i2", **visu):
    """Write the phantom's header with these stored values, fastest axis first, and no scaling."""
    write_bruker(directory, visu={"VisuCoreDataSlope": [1], "VisuCoreDataOffs": [0], **visu})
    (directory / "pdata/1/2dseq").write_bytes(stored.astype(dtype).tobytes(order="F"))
    return directory


def replace_bytes(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new))


def write_archive(directory, path, prefix="study/"):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in directory.rglob("*"):
            if file.is_file():
                archive.write(file, prefix + file.relative_to(directory).as_posix())
    return path


def write_nifti(path, image=None, **sidecar):
    image = image or build_phantom()
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(image.data, image.affine), path)
    if sidecar:
        path.with_name(path.name.split(".")[0] + ".json").write_text(json.dumps(sidecar, default=list))
    return path


def write_offset_list(path, values=OFFSETS_PPM, header="ppm"):
    path.write_text("\n".join([header, *map(str, values)]))
    return str(path)


def write_nrrd(path, image, frames_first=False, space="left-posterior-superior"):
    affine = LPS_TO_RAS @ image.affine if space.startswith("left") else image.affine
    *directions, origin = ("({},{},{})".format(*column) for column in affine[:3].T)
    step = -1 if frames_first else 0
    data = np.moveaxis(image.frames, 3, 0) if frames_first else image.frames
    directions = [*directions, "none"]
    kinds = ["domain"] * 3 + ["list"]
    header = (
        f"NRRD0005\ntype: float\ndimension: 4\nspace: {space}\nsizes: {' '.join(map(str, data.shape))}\n"
        f"space directions: {' '.join(directions[step:] + directions[:step])}\n"
        f"kinds: {' '.join(kinds[step:] + kinds[:step])}\nendian: little\nencoding: raw\nspace origin: {origin}\n\n"
    )
    path.write_bytes(header.encode() + data.astype("<f4").tobytes(order="F"))
    return path


def write_mat73(path, variables):
    """Write HDF5 in MATLAB's -v7.3 layout: a 512-byte preamble, and the axes reversed."""

    def add_variables(group, members):
        for name, value in members.items():
            if isinstance(value, dict):
                add_variables(group.create_group(name), value)
                group[name].attrs["MATLAB_class"] = np.bytes_("struct")
            else:
                array = np.atleast_2d(value)
                group[name] = array.T.astype(np.uint8) if array.dtype == bool else array.T
                kind = {"bool": "logical", "float64": "double", "float32": "single"}.get(array.dtype.name)
                group[name].attrs["MATLAB_class"] = np.bytes_(kind or array.dtype.name)

    with h5py.File(path, "w", userblock_size=512) as file:
        add_variables(file, variables)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def _build_dataset(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


def _format_decimals(values):
    return [f"{value:.7f}" for value in values]


def write_dicom(directory, image=None, enhanced=False, series=1, **attributes):
    """Write classic files or one enhanced file, in shuffled order and with per-frame slopes."""
    image = image or build_phantom()
    directory.mkdir(exist_ok=True)
    lps = LPS_TO_RAS @ image.affine
    spacing = image.spacing_mm
    width, height, slices, frames = image.frames.shape
    common = {
        "SOPClassUID": EnhancedMRImageStorage if enhanced else MRImageStorage,
        "SeriesInstanceUID": f"1.2.3.{series}",
        "SeriesNumber": series,
        "Rows": height,
        "Columns": width,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
    }
    measures = {"PixelSpacing": _format_decimals(spacing[1::-1]), "SliceThickness": f"{spacing[2]:.5f}"}
    orientation = {"ImageOrientationPatient": _format_decimals((lps[:3, :2] / spacing[:2]).T.ravel())}
    planes = []
    for number in np.random.default_rng(0).permutation(slices * frames).tolist():
        frame, index = divmod(number, slices)
        slope = 0.5 ** (frame % 3)
        pixels = np.round((image.frames[:, :, index, frame].T - 100) / slope).astype("<u2").tobytes()
        position = {"ImagePositionPatient": _format_decimals(lps[:3] @ [0, 0, index, 1])}
        planes.append((number, position, {"RescaleSlope": slope, "RescaleIntercept": 100}, pixels))

    def save_instance(name, **instance_attributes):
        dataset = _build_dataset(**(common | instance_attributes | attributes), SOPInstanceUID=generate_uid())
        dataset.file_meta = pydicom.dataset.FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.save_as(directory / name, enforce_file_format=True)
        return directory / name

    if not enhanced:
        for name, (number, position, scale, pixels) in enumerate(planes):
            instance_attributes = measures | orientation | position | scale
            save_instance(
                f"IM{series}_{name}",
                InstanceNumber=number + 1,
                ImagingFrequency=CARRIER_MHZ,
                PixelData=pixels,
                **instance_attributes,
            )
        return directory
    shared = _build_dataset(
        PixelMeasuresSequence=[_build_dataset(**measures)],
        PlaneOrientationSequence=[_build_dataset(**orientation)],
        MRImagingModifierSequence=[_build_dataset(TransmitterFrequency=CARRIER_MHZ)],
    )
    per_frame_groups = [
        _build_dataset(
            PlanePositionSequence=[_build_dataset(**position)],
            PixelValueTransformationSequence=[_build_dataset(**scale)],
            FrameContentSequence=[_build_dataset(DimensionIndexValues=[number % slices + 1, number // slices + 1])],
        )
        for number, position, scale, _ in planes
    ]
    return save_instance(
        "enhanced.dcm",
        NumberOfFrames=len(planes),
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=per_frame_groups,
        PixelData=b"".join(plane[3] for plane in planes),
    )
