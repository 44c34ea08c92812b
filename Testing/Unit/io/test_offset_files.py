"""Offsets from Pulseq and .mat files, and one list per series."""

import json

import numpy as np
import pytest
import scipy.io
from Unit.io import phantom as ph

from spinscout.cli.main import run
from spinscout.errors import InputError
from spinscout.io.exam.reader import read_exam
from spinscout.io.pulseq import load_pulseq
from spinscout.io.results.paths import InputRoot
from spinscout.settings import CestSettings
from spinscout.workflows.provenance import hash_settings, record_settings
from spinscout.workflows.study_steps.sheet import read_study_sheet

WASABI_PPM = [-300, -1.5, -1, -0.5, 0, 0.5, 1, 1.5]


def write_pulseq(path, **definitions):
    import pypulseq

    sequence = pypulseq.Sequence()
    sequence.add_block(pypulseq.make_delay(1))
    for name, value in definitions.items():
        sequence.set_definition(name, value)
    sequence.write(str(path))
    return path


def write_exam(directory, wasabi_ppm=WASABI_PPM, wasabi_title="wasabi"):
    ph.write_dicom(directory / "d", ph.build_phantom(frames=len(wasabi_ppm)), series=4, SeriesDescription=wasabi_title)
    ph.write_dicom(directory / "d", series=5)
    return [ph.write_offset_list(directory / "apt.txt"), ph.write_offset_list(directory / "wasabi.txt", wasabi_ppm)]


def test_pulseq_definitions_give_saturation(tmp_path):
    definitions = {"B1pa": 2.5, "B1rms": 2, "DCsat": 0.5, "Tsat": 1.95, "n_pulses": 20, "B0": 3}
    path = write_pulseq(tmp_path / "a.seq", offsets_ppm=ph.OFFSETS_PPM, **definitions)
    saturation = ph.open_scan(ph.write_nifti(tmp_path / "a.nii"), offsets=path).saturation
    np.testing.assert_allclose(saturation.offsets_ppm, ph.OFFSETS_PPM)
    np.testing.assert_allclose(saturation.b1_ut, 2 * np.sqrt(2))
    assert (saturation.time_s, saturation.duty_cycle, saturation.pulse_count, saturation.field_t) == (1.95, 0.5, 20, 3)
    assert load_pulseq(path).block_durations == {1: pytest.approx(1)}


def test_pulseq_definitions_can_vary_between_frames(tmp_path):
    b1_ut = np.arange(6.0)
    path = write_pulseq(tmp_path / "a.seq", offsets_ppm=ph.OFFSETS_PPM, b1=b1_ut, b1rms=5, tsat=b1_ut + 1)
    saturation = ph.open_scan(ph.write_nifti(tmp_path / "a.nii"), offsets=path).saturation
    assert (saturation.b1_ut.tolist(), saturation.time_s) == (b1_ut.tolist(), None)


@pytest.mark.parametrize(
    ("definitions", "cause"),
    [({"Tsat": 2}, "no offsets_ppm"), ({"offsets_ppm": ph.OFFSETS_PPM, "FREQ": 123.2}, r"written for 123\.2 MHz")],
)
def test_unsuitable_pulseq_file_is_rejected(tmp_path, definitions, cause):
    with pytest.raises(InputError, match=rf"a\.seq: .*{cause}"):
        ph.open_scan(ph.write_dicom(tmp_path / "d"), offsets=write_pulseq(tmp_path / "a.seq", **definitions))


def test_sidecar_as_offset_list_provides_pulse_train_and_readout(tmp_path):
    fields = {"DutyCycle": 0.5, "PulseCount": 20, "RepetitionTime": 4, "FlipAngle": 15}
    (tmp_path / "b.json").write_text(json.dumps({"OffsetsPpm": ph.OFFSETS_PPM.tolist(), **fields}))
    saturation = ph.open_scan(ph.write_nifti(tmp_path / "a.nii"), offsets=tmp_path / "b.json").saturation
    assert (saturation.duty_cycle, saturation.pulse_count, saturation.flip_angle_degrees) == (0.5, 20, 15)
    assert saturation.repetition_times_s.tolist() == [4] * 6


@pytest.mark.parametrize("write", [scipy.io.savemat, ph.write_mat73])
def test_offsets_are_read_from_separate_mat_file(tmp_path, write):
    write(tmp_path / "a.mat", {"img": ph.build_phantom().data})
    write(tmp_path / "w.mat", {"w": ph.OFFSETS_PPM, "wassr": np.linspace(-1, 1, 9)})
    assert ph.open_scan(tmp_path / "a.mat", offsets=tmp_path / "w.mat").saturation.offsets_ppm[1] == 3.5
    write(tmp_path / "w.mat", {"w": ph.OFFSETS_PPM, "v": -ph.OFFSETS_PPM})
    with pytest.raises(InputError, match=r"w\.mat: v, w could each be the offsets"):
        ph.open_scan(tmp_path / "a.mat", offsets=tmp_path / "w.mat")
    scan = ph.open_scan(tmp_path / "a.mat", offsets=tmp_path / "w.mat", variable="offsets=v")
    assert scan.saturation.offsets_ppm[1] == -3.5


@pytest.mark.parametrize("options", [{}, {"scans": "5"}])
@pytest.mark.parametrize(
    ("wasabi_ppm", "title"), [(WASABI_PPM, "wasabi"), (WASABI_PPM, "gre"), (WASABI_PPM[:6], "WASABI_3T")]
)
def test_each_dicom_series_gets_its_list(tmp_path, wasabi_ppm, title, options):
    exam = read_exam(tmp_path / "d", offsets=write_exam(tmp_path, wasabi_ppm, title), **options)
    assert [series.saturation.offsets_ppm.tolist() for series in exam.series] == [ph.OFFSETS_PPM.tolist()]
    assert (exam.wasabi.name, exam.wasabi.saturation.offsets_ppm.tolist()) == ("4", wasabi_ppm)


def test_list_without_series_is_rejected(tmp_path):
    paths = [*write_exam(tmp_path), ph.write_offset_list(tmp_path / "b.txt", [-1, 0, 1])]
    with pytest.raises(InputError, match=r"b\.txt: 0 series have 3 frames"):
        read_exam(tmp_path / "d", offsets=paths)


def test_offsets_option_can_be_repeated(tmp_path, capsys):
    first, second = write_exam(tmp_path)
    assert run(["info", str(tmp_path / "d"), "--offsets", str(first), "--offsets", str(second)]) == 0
    output = capsys.readouterr().out
    assert "apt.txt" in output
    assert "wasabi.txt" in output


def test_each_list_is_recorded_without_its_directory_and_hashed(tmp_path):
    settings = CestSettings(offsets=write_exam(tmp_path))
    assert record_settings(settings, InputRoot(None, ()))["offsets"] == "apt.txt|wasabi.txt"
    digests = hash_settings(settings)
    ph.write_offset_list(tmp_path / "wasabi.txt", WASABI_PPM[::-1])
    assert hash_settings(settings) != digests


def test_study_sheet_cell_names_one_list_per_series(tmp_path):
    write_exam(tmp_path)
    (tmp_path / "study.csv").write_text("subject,path,offsets\nR1,d,apt.txt | wasabi.txt\n")
    (entry,) = read_study_sheet(tmp_path / "study.csv", CestSettings()).entries
    assert read_exam(entry.path, offsets=entry.settings.offsets).wasabi.name == "4"
