import numpy as np
import pytest
from Unit.io import phantom as ph

from spinscout.cest.corrections.stacking import stack_scans
from spinscout.errors import InputError
from spinscout.io.exam.companions import add_companion
from spinscout.io.exam.reader import load_mask, read_exam
from spinscout.io.exam.selection import list_scans, open_scan_selection
from spinscout.io.scan import Role
from spinscout.settings import ReadSettings

WIDE = [-6, -3.5, -1, 0, 1, 3.5, 6]
NARROW = [-1, -0.5, 0, 0.5, 1]
RARE = {"Method": "<Bruker:RARE>", "PVM_MagTransOnOff": "Off", "PVM_MagTransFL": [0]}


def write_t2w(directory, slices=3):
    ph.write_bruker(directory, ph.build_phantom(1, slices), RARE, visu={"VisuAcqEchoTime": [40]})


def write_s0(directory):
    ph.write_bruker(directory, ph.build_phantom(1), ph.build_mag_trans_method(WIDE, switch="Off"))


@pytest.fixture
def study(tmp_path):
    def write_series(number, method, kind, **visu):
        ph.write_bruker(tmp_path / number, ph.build_phantom(3), method, None, visu, [(kind, 3), ("FG_SLICE", 3)])

    write_t2w(tmp_path / "1")
    write_series("2", {"Method": "<Bruker:DtiEpi>", "PVM_DwEffBval": [5, 500, 1000]}, "FG_DIFFUSION")
    ph.write_sweep(tmp_path / "3", NARROW, 0.3)
    write_s0(tmp_path / "4")
    ph.write_sweep(tmp_path / "5", WIDE, 1)
    ph.write_sweep(tmp_path / "6", WIDE, 2)
    write_series("7", RARE, "FG_MOVIE", VisuAcqRepetitionTime=[300, 1000, 5000])
    write_series("8", {"Method": "<Bruker:MSME>"}, "FG_ECHO", VisuAcqEchoTime=[10, 20, 30])
    write_series("9", {"Method": "<Bruker:MGE>"}, "FG_ECHO", VisuAcqEchoTime=[3, 6, 9])
    (ph.write_sweep(tmp_path / "10", WIDE, 1) / "pdata/1/2dseq").write_bytes(b"")
    return tmp_path


def open_selection(*paths, scans=None, **settings):
    return open_scan_selection(paths, ReadSettings(**settings), scans)


def find_companion(selection, role, choice):
    return add_companion(selection, role, choice).companions.get(role)


def list_cest_names(selection):
    return [scan.name for scan in selection.cest]


@pytest.mark.parametrize("option", [None, "MT_Offsets_NoM0:Hz"])
def test_study_roles_are_assigned_without_options(study, option):
    roles = [scan.role for scan in list_scans(study, ReadSettings(offset_parameter=option))]
    assert roles == ["t2w", "dwi", "wassr", "m0", "cest", "cest", "t1", "t2", "other", "unreadable"]
    selection = open_selection(study)
    assert list_cest_names(selection) == ["5", "6"]
    assert find_companion(selection, Role.DWI, None).b_values.tolist() == [5, 500, 1000]
    assert "Scan 10 was skipped" in selection.diagnostics[0].message


def test_offset_parameter_does_not_change_other_roles(tmp_path):
    write_t2w(tmp_path / "1")
    ph.write_bruker(tmp_path / "2", method=ph.build_mag_trans_method(switch="Off", PVM_MagTransFL=ph.OFFSETS_HZ))
    assert [scan.role for scan in list_scans(tmp_path, ReadSettings(offset_parameter="PVM_MagTransFL:Hz"))] == [
        "t2w",
        "cest",
    ]


def test_aborted_cest_scan_is_skipped_unless_requested(study):
    ph.write_bruker(study / "11", ph.build_phantom(4), ph.build_mag_trans_method(WIDE, 1))
    selection = open_selection(study)
    assert list_cest_names(selection) == ["5", "6"]
    assert "Scan 11 was skipped" in selection.diagnostics[1].message
    with pytest.raises(InputError, match="early stop"):
        open_selection(study, scans="5,11")


def test_a_saturated_scan_with_unknown_offsets_is_never_the_s0(tmp_path):
    ph.write_sweep(tmp_path / "1", WIDE)
    ph.write_bruker(tmp_path / "2", ph.build_phantom(1), ph.build_mag_trans_method(WIDE))
    assert find_companion(open_selection(tmp_path), Role.M0, None) is None


def test_repeated_scans_are_merged_only_on_request(study):
    ph.write_sweep(study / "12", WIDE, 1)
    with pytest.raises(InputError, match=r"scans 5 and 12 repeat .* --scans"):
        open_selection(study)
    selection = open_selection(study, scans="12, 6")
    assert list_cest_names(selection) == ["12", "6"]
    assert find_companion(selection, Role.WASSR, None).name == "3"
    with pytest.raises(InputError, match="no scan '44'"):
        open_selection(study, scans="44")


@pytest.mark.parametrize(
    ("role", "write"), [(Role.WASSR, lambda directory: ph.write_sweep(directory, NARROW, 0.3)), (Role.M0, write_s0)]
)
def test_two_scans_for_a_role_that_changes_the_numbers_are_listed(study, role, write):
    write(study / "12")
    selection = open_selection(study)
    with pytest.raises(InputError, match=rf"scans \d, 12 could each be the {role}\. Choose one with --{role}"):
        find_companion(selection, role, None)
    assert find_companion(selection, role, "12").name == find_companion(selection, role, str(study / "12")).name == "12"
    assert find_companion(selection, role, "none") is None
    assert find_companion(open_selection(study / "5", study / "12"), role, None).name == "12"


def test_t2w_with_more_slices_is_chosen_with_a_diagnostic(study):
    write_t2w(study / "12", slices=5)
    selection = open_selection(study)
    assert find_companion(selection, Role.T2W, None).name == "12"
    assert (
        "Scans 1, 12 could each be the t2w; 12 is shown"
        in add_companion(selection, Role.T2W, None).diagnostics[-1].message
    )


def test_companions_must_have_the_same_study_id(study):
    assert find_companion(open_selection(study / "5"), Role.WASSR, None).name == "3"
    ph.write_sweep(study / "3", NARROW, 0.3, visu={"VisuStudyUid": "<9.9>"})
    assert find_companion(open_selection(study / "5"), Role.WASSR, None) is None


def test_a_choice_of_scans_is_not_ignored_beside_the_path_of_another(study):
    assert list_cest_names(open_scan_selection([study / "5"], ReadSettings(), "5")) == ["5"]
    with pytest.raises(InputError, match="it has no scan '6'"):
        open_scan_selection([study / "5"], ReadSettings(), "6")


def test_directory_of_exams_is_rejected_with_a_remedy(tmp_path):
    ph.write_bruker(tmp_path / "rat/5")
    with pytest.raises(InputError, match="If its subdirectories are exams"):
        open_selection(tmp_path)


def test_a_split_spectrum_is_joined_in_the_order_of_acquisition(tmp_path):
    for name, minute, offsets in (("1", 30, [-6, -4, -2]), ("2", 10, NARROW), ("3", 20, [2, 4, 6])):
        ph.write_sweep(tmp_path / name, offsets, 0.5, visu={"VisuAcqDate": f"10:{minute}:00  1 Apr 2017".join("<>")})
    assert list_cest_names(open_selection(tmp_path)) == ["2", "3", "1"]


def test_one_scan_per_offset_makes_one_spectrum(tmp_path):
    offsets = [3.5, -3.5, 0, 2, -2, 300]
    z = {offset: 1 - 0.9 / (1 + offset**2) for offset in offsets}
    tissue = np.pad(np.full((6, 5, 3, 1), 1000.0), ((2, 2), (1, 1), (0, 0), (0, 0)))
    for number, offset in enumerate(offsets, 1):
        method = ph.build_mag_trans_method(PVM_MagTransOffset=offset * ph.CARRIER_MHZ)
        ph.write_bruker(tmp_path / str(number), ph.build_phantom().with_data(tissue * z[offset]), method)
    selection = open_selection(tmp_path)
    assert list_cest_names(selection) == list_cest_names(open_selection(tmp_path, scans="1-4,5")) == list("12345")
    loaded = read_exam(tmp_path)
    stack = stack_scans(loaded.series, loaded.s0, correct_motion=False)
    (spectra,) = stack.compute_spectra(stack.image.data, tissue[..., 0] > 0)
    np.testing.assert_allclose(spectra.values[0], [z[offset] for offset in sorted(offsets[:5])], atol=1e-3)


def test_a_lone_mt_image_is_not_a_spectrum(study):
    ph.write_bruker(study / "12", ph.build_phantom(1), ph.build_mag_trans_method(b1_ut=10, PVM_MagTransOffset=1500))
    assert list_cest_names(open_selection(study)) == ["5", "6"]


def test_a_short_strong_sweep_is_wasabi(study):
    method = ph.build_mag_trans_method(NARROW, 3.7, PVM_MagTransPulse1=(5, *ph.PULSE[1:]))
    ph.write_bruker(study / "12", ph.build_phantom(5), method)
    assert find_companion(open_selection(study), Role.WASABI, None).name == "12"


@pytest.mark.parametrize(
    ("image", "method", "difference"),
    [
        (ph.build_phantom(7, slices=2), ph.build_mag_trans_method(WIDE, 3), "slices or voxels"),
    ],
)
def test_incompatible_scans_are_rejected(study, image, method, difference):
    ph.write_bruker(study / "12", image, method)
    with pytest.raises(InputError, match=f"5 and 12 differ in their {difference}"):
        open_selection(study)


def test_exam_directory_roles_follow_file_names(tmp_path):
    ph.write_nifti(tmp_path / "CEST_1uT.nii.gz", OffsetsPpm=ph.OFFSETS_PPM, SaturationB1uT=1)
    ph.write_nifti(tmp_path / "cest_2uT.nii", OffsetsPpm=ph.OFFSETS_PPM, SaturationB1uT=2)
    for name in ("cest_mean.nii", "M0.nii.gz", "t2w.nii", "unrelated.nii"):
        ph.write_nifti(tmp_path / name, ph.build_phantom(1))
    ph.write_nrrd(tmp_path / "mask.seg.nrrd", ph.build_phantom(1))
    (tmp_path / "._cest_2uT.nii").write_bytes(b"macOS")
    assert [scan.role for scan in list_scans(tmp_path, ReadSettings())] == [
        "cest",
        "cest",
        "other",
        "m0",
        "mask",
        "t2w",
    ]
    assert len(open_selection(tmp_path).cest) == 2

    (tmp_path / "M0.nii.gz").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"M0\.nii\.gz"):
        find_companion(open_selection(tmp_path), Role.M0, None).load()
    (tmp_path / "cest_2uT.json").unlink()
    with pytest.raises(InputError, match=r"cest_2uT\.nii: it has no saturation offsets"):
        open_selection(tmp_path)


def test_mask_is_resampled_by_its_affine(tmp_path):
    grid = ph.open_scan(ph.write_nifti(tmp_path / "a.nii"))
    expected = np.zeros((10, 7, 3), np.uint8)
    expected[ph.MARKER] = 1
    flip = np.diag([-1.0, 1, 1, 1])
    flip[0, 3] = 9
    mask = ph.open_scan(ph.write_nifti(tmp_path / "m.nii", ph.Image(expected[::-1], ph.AFFINE @ flip)))
    np.testing.assert_array_equal(load_mask(mask, grid), expected)
    flip[0, 3] = 500
    with pytest.raises(InputError, match="does not overlap"):
        load_mask(ph.open_scan(ph.write_nifti(tmp_path / "m.nii", ph.Image(expected, ph.AFFINE @ flip))), grid)
