"""Readers convert or reject what they would otherwise misread."""

import json

import numpy as np
import pytest
from Unit.io import phantom as ph

import spinscout as ss
from spinscout.errors import InputError
from spinscout.io.images.sidecar import build_sidecar, parse_saturation, read_sidecar
from spinscout.settings import DenoiseSettings
from spinscout.workflows.denoise import denoise

OFFSETS = '"OffsetsPpm": [-3.5, 0, 3.5]'


def parse_sidecar_text(directory, members):
    (directory / "cest.json").write_text(f"{{{members}}}", encoding="utf-8")
    return parse_saturation(read_sidecar(directory / "cest.json"), 3)


def test_no_bit_flip_changes_the_voxels_of_a_compressed_nifti(tmp_path):
    path = ph.write_nifti(tmp_path / "image.nii.gz")
    content = path.read_bytes()
    expected = ph.open_scan(path).load()
    causes = []
    for bit in np.random.default_rng(0).choice(8 * len(content), 100, replace=False):
        corrupted = bytearray(content)
        corrupted[bit // 8] ^= 1 << bit % 8
        path.write_bytes(corrupted)
        try:
            np.testing.assert_array_equal(ph.open_scan(path).load().data, expected.data)
        except InputError as error:
            causes.append(error.cause)
    assert len(causes) > 90
    assert all("corrupted" in cause for cause in causes)


def test_checksum_of_a_large_nifti_is_verified_on_loading(tmp_path):
    voxels = np.random.default_rng(0).random((64, 64, 10, 10), np.float32)
    path = ph.write_nifti(tmp_path / "image.nii.gz", ph.Image(voxels, ph.AFFINE))
    content = bytearray(path.read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)
    scan = ph.open_scan(path)
    with pytest.raises(InputError, match="gzip checksum"):
        scan.load()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ('"SaturationB1uT": 1500', "SaturationB1uT is 1500"),
        ('"SaturationTime": 3', "'saturationtime' is unknown, and SaturationTimeS is missing"),
        ('"B1": 2', "SaturationB1uT is missing"),
        ('"SaturatonB1uT": 2', "SaturationB1uT is missing"),
        ('"FieldStrength": 7', "MagneticFieldStrength is missing"),
        ('"SaturationB1uT": 1, "saturation_b1_ut": 2', "'saturation_b1_ut' appears twice"),
        ('"RepetitionTime": [3500, 3500, 3500]', "RepetitionTime is 3500"),
        ('"RepetitionTime": [3.5, 3.5]', "RepetitionTime has 2 values for 3 frames"),
        ('"DutyCycle": 50', "DutyCycle is"),
    ],
)
def test_misspelt_duplicate_or_implausible_key_is_rejected(tmp_path, members, message):
    with pytest.raises(InputError, match=message):
        parse_sidecar_text(tmp_path, f"{OFFSETS}, {members}")


def test_micro_sign_and_converter_keys_are_accepted(tmp_path):
    converter_keys = '"B0FieldIdentifier": "a", "RepetitionTimeExcitation": 0.005, "SAR": 1, "InversionTime": 1'
    saturation = parse_sidecar_text(tmp_path, f'{OFFSETS}, "SaturationB1\u00b5T": 2, {converter_keys}')
    assert saturation.b1_ut.tolist() == [2, 2, 2]


def test_schedule_keys_survive_a_round_trip(tmp_path):
    members = f'{OFFSETS}, "DutyCycle": 0.5, "PulseCount": 30, "RepetitionTime": [3.5, 4, 5], "FlipAngle": 60'
    expected = json.loads(f"{{{members}}}") | {"Normalized": False}
    assert build_sidecar(parse_sidecar_text(tmp_path, members)) == expected


def test_pulse_train_includes_its_delays(tmp_path):
    train = {"PVM_MagTransPulse1": (100, *ph.PULSE[1:]), "PVM_MagTransPulsNumb": 30, "PVM_MagTransInterDelay": 100}
    saturation = ph.open_scan(ph.write_bruker(tmp_path, method=ph.build_mag_trans_method(**train))).saturation
    assert (saturation.time_s, saturation.duty_cycle, saturation.pulse_count) == pytest.approx((5.9, 3 / 5.9, 30))


@pytest.mark.parametrize(
    ("visu", "message"),
    [
        ({"VisuCoreFrameType": "PHASE_IMAGE"}, "PHASE_IMAGE, not magnitudes"),
        ({"VisuCoreFrameType": "REAL_IMAGE"}, "REAL_IMAGE, not magnitudes"),
        ({"VisuCoreDataSlope": [np.inf]}, "VisuCoreDataSlope, is not a finite number"),
    ],
)
def test_paravision_frames_that_are_no_magnitudes_are_rejected(tmp_path, visu, message):
    with pytest.raises(InputError, match=message):
        ph.open_scan(ph.write_bruker(tmp_path, visu=visu)).load()


def test_t1_series_with_several_echoes_uses_the_first(tmp_path):
    ph.write_nifti(tmp_path / "cest.nii", OffsetsPpm=ph.OFFSETS_PPM)
    t1_series = ph.build_phantom(6)
    ph.write_nifti(tmp_path / "t1map.nii", t1_series, EchoTime=[0.01, 0.03] * 3, RepetitionTime=[1, 1, 2, 2, 5, 5])
    t1 = ss.read_exam(tmp_path).t1
    assert t1.times_ms.tolist() == [1000, 2000, 5000]
    np.testing.assert_array_equal(t1.data, t1_series.data[..., ::2])


def test_denoised_series_is_marked(tmp_path):
    path = ph.write_nifti(tmp_path / "cest.nii", OffsetsPpm=ph.OFFSETS_PPM)
    denoise(path, tmp_path / "denoised.nii", DenoiseSettings(method="svd", device="cpu"))
    assert [ss.read_exam(tmp_path / name).series[0].denoising for name in ("cest.nii", "denoised.nii")] == [None, "svd"]


def test_series_at_one_offset_is_an_exam(tmp_path):
    ph.write_nifti(tmp_path / "cest.nii", ph.build_phantom(4), OffsetsPpm=[3] * 4, SaturationB1uT=[1, 2, 3, 4])
    ph.write_nifti(tmp_path / "labels.nii", ph.build_phantom(1))
    assert ss.read_exam(tmp_path).series[0].frame_count == 4
