import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from Unit.asl.heads import write_scan

from spinscout.asl.series import cbf
from spinscout.asl.series.acquisition import VolumeType, pair_volumes
from spinscout.asl_results import write_verdict
from spinscout.core.image import Image
from spinscout.errors import InputError
from spinscout.io.asl.context import read_context
from spinscout.io.asl.discovery import find_scans
from spinscout.io.asl.labels import read_labels
from spinscout.io.asl.series import read_series
from spinscout.io.asl.sidecar import merge_sidecars, parse_acquisition
from spinscout.io.images.nifti import write_nifti
from spinscout.io.images.sidecar import normalise_key

C, L, M, X = VolumeType.CONTROL, VolumeType.LABEL, VolumeType.M0, VolumeType.UNUSED


def make_blank_image(volumes=4, slices=4):
    return Image(np.ones((4, 4, slices, volumes), np.float32), np.diag([3.0, 3, 3, 1]))


def find_single_scan(path, context=None):
    (files,), _ = find_scans([path], default_context=context)
    return files


def parse_fields(count=4, volume_types=None, **fields):
    return parse_acquisition(
        {normalise_key(key): value for key, value in fields.items()}, (4, 4, 3, count), volume_types
    )


def test_sidecars_and_context_are_inherited_and_the_nearest_overrides(tmp_path):
    root = tmp_path / "set"
    scan = root / "sub-1/ses-a/perf/sub-1_ses-a_acq-x_asl.nii"  # not .nii.gz
    scan.parent.mkdir(parents=True)
    write_nifti(scan, make_blank_image())
    for path, fields in {
        tmp_path / "asl.json": {"LabelingEfficiency": 0.1},  # above the data set
        root / "dataset_description.json": {},
        root / "asl.json": {"PostLabelingDelay": 1.0, "LabelingDuration": 1.1, "MagneticFieldStrength": 3},
        root / "acq-x_asl.json": {"LabelingDuration": 1.2},
        root / "acq-y_asl.json": {"MagneticFieldStrength": 7},
        root / "sub-1/sub-1_asl.json": {"PostLabelingDelay": 2.0},
    }.items():
        path.write_text(json.dumps(fields))
    (root / "aslcontext.tsv").write_text("volume_type\nlabel\ncontrol\nlabel\ncontrol\n")
    series = read_series(find_single_scan(root))
    acquisition = series.acquisition
    assert (
        acquisition.plds_s[0],
        acquisition.labelling_durations_s[0],
        acquisition.field_strength_t,
        acquisition.labelling_efficiency,
    ) == (2.0, 1.2, 3, None)
    assert series.acquisition.volume_types == (L, C, L, C)


def test_raw_bids_scans_are_found_with_their_m0(tmp_path):
    names = ["sub-1/perf/sub-1_run-1_asl", "sub-1/perf/sub-1_run-1_m0scan", "sub-1/perf/sub-1_run-10_asl"]
    names += ["sub-1/perf/sub-1_run-10_m0scan", "sub-1/anat/sub-1_T1w", "derivatives/x/sub-1/perf/sub-1_asl"]
    names += ["sub-2/perf/sub-2_acq-a_asl", "sub-2/perf/sub-2_acq-a_cbf", "sub-2/perf/sub-2_acq-b_asl"]
    for name in names:
        write_scan(tmp_path / f"{name}.nii.gz", make_blank_image())
    write_scan(
        tmp_path / "sub-2/perf/sub-2_dir-ap_m0scan.nii.gz",
        make_blank_image(1),
        IntendedFor=["perf/sub-2_acq-a_asl.nii.gz"],
    )
    scans, _ = find_scans([tmp_path, tmp_path / f"{names[0]}.nii.gz"])
    assert {scan.image.name[:-7]: scan.m0 and scan.m0.name[:-7] for scan in scans} == {
        "sub-1_run-1_asl": "sub-1_run-1_m0scan",
        "sub-1_run-10_asl": "sub-1_run-10_m0scan",
        "sub-2_acq-a_asl": "sub-2_dir-ap_m0scan",
        "sub-2_acq-b_asl": None,
    }


def test_dcm2niix_directory_gives_asl_series_and_reports_skipped_images(tmp_path):
    other = {"ArterialSpinLabelingType": None, "PostLabelingDelay": None}
    write_scan(tmp_path / "5_head.nii", make_blank_image(1), SeriesDescription="t1_mprage", **other)
    write_scan(tmp_path / "9_series.nii", make_blank_image())
    write_scan(tmp_path / "10_pcasl_M0.nii", make_blank_image(1))
    (scan,), (diagnostic,) = find_scans([tmp_path])
    assert (scan.image.name, scan.m0.name) == ("9_series.nii", "10_pcasl_M0.nii")
    assert "5_head.nii" in diagnostic.message
    assert find_scans([scan.image, scan.m0])[0] == [scan]


def test_derived_map_does_not_compete_for_m0(tmp_path):
    write_scan(tmp_path / "7_pcasl.nii", make_blank_image())
    write_scan(tmp_path / "8_pcasl_M0.nii", make_blank_image(1))
    write_scan(tmp_path / "9_Perfusion_Weighted.nii", make_blank_image(1), ImageType=["DERIVED", "PRIMARY", "ASL"])
    (series,) = find_scans([tmp_path])[0]
    assert series.m0.name == "8_pcasl_M0.nii"
    assert not read_series(find_single_scan(tmp_path / "9_Perfusion_Weighted.nii")).diagnostics


def test_calibrated_map_is_cbf_and_not_m0(tmp_path):
    write_scan(tmp_path / "perfusion_calib.nii", make_blank_image(1))
    assert read_series(find_single_scan(tmp_path)).acquisition.volume_types == (VolumeType.CBF,)


def test_unassigned_m0_image_is_reported(tmp_path):
    for month in (0, 6, 12):
        write_scan(tmp_path / f"anna_M{month}_asl.nii", make_blank_image())
    scans, (diagnostic,) = find_scans([tmp_path])
    assert len(scans) == 2
    assert "anna_M0_asl.nii" in diagnostic.message


def test_label_with_an_invalid_path_matches_no_scan(tmp_path):
    (tmp_path / "labels.csv").write_text("scan,outlier\na,yes\nb\0c,no")
    labels, diagnostics = read_labels(tmp_path / "labels.csv", [tmp_path / "a.nii"])
    assert labels == {tmp_path / "a.nii": True}
    assert "match no scan: 1" in diagnostics[0].message


def test_ambiguous_m0_is_not_used(tmp_path):
    for name in ("anna_asl", "ben_asl", "ben_m0"):
        write_scan(tmp_path / f"{name}.nii", make_blank_image())
    anna, ben = find_scans([tmp_path])[0]
    assert (anna.m0, ben.m0.name) == (None, "ben_m0.nii")
    assert "is ambiguous" in read_series(anna).diagnostics[0].message


@pytest.mark.parametrize(
    ("name", "fields", "volume_type"),
    [
        ("a_cbf", {}, VolumeType.CBF),
        ("a", {"Units": "mL/100g/min"}, VolumeType.CBF),
        ("a_deltam", {}, VolumeType.DIFFERENCE),
        ("a", {}, VolumeType.MAP),
        ("a_cbf", {"Units": "arbitrary"}, VolumeType.MAP),
    ],
)
def test_precomputed_map_is_cbf_only_if_declared(tmp_path, name, fields, volume_type):
    assert read_series(
        find_single_scan(write_scan(tmp_path / f"{name}.nii", make_blank_image(1), **fields))
    ).acquisition.volume_types == (volume_type,)


def test_default_context_applies_only_to_scans_without_one(tmp_path):
    context = tmp_path / "given.tsv"
    context.write_text("volume_type\nlabel\ncontrol\n")
    with_context = write_scan(tmp_path / "a_asl.nii", make_blank_image(2), ["control", "label"])
    without_context = write_scan(tmp_path / "b_asl.nii", make_blank_image(2))
    assert [
        read_series(find_single_scan(path, context)).acquisition.volume_types
        for path in (with_context, without_context)
    ] == [
        (C, L),
        (L, C),
    ]
    with pytest.raises(InputError, match=r"given.tsv: it lists 2 volumes, but c_asl.nii has 4"):
        read_series(find_single_scan(write_scan(tmp_path / "c_asl.nii", make_blank_image()), context))


@given(
    st.lists(st.sampled_from([("control", C), ("Label", L), ("moscan", M), ("noRF", X), ("n/a", X)]), min_size=1),
    st.sampled_from(["", "volume_type", "Volume Type", "my scan\n\nvolume_type"]),
    st.sampled_from(["\n", "\r\n", " \n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_context_is_independent_of_encoding_and_header(tmp_path, rows, header, end, encoding):
    path = tmp_path / "aslcontext.tsv"
    path.write_bytes(end.join([header, *(word for word, _ in rows), ""]).encode(encoding))
    assert read_context(path) == tuple(volume_type for _, volume_type in rows)


def test_unknown_volume_type_is_reported_with_its_line(tmp_path):
    (tmp_path / "c.tsv").write_text("volume_type\ncontrol\nlable\n")
    with pytest.raises(InputError, match="'lable' in line 3"):
        read_context(tmp_path / "c.tsv")


def test_pairs_share_a_pld_and_exclude_an_extra_label():
    acquisition, _ = parse_fields(7, (M, C, C, L, L, X, L), PostLabelingDelay=[0, 1, 2, 2, 1, 0, 1])
    assert pair_volumes(acquisition).tolist() == [[1, 4], [2, 3]]


def test_plds_in_ms_are_converted_and_reported():
    acquisition, diagnostics = parse_fields(PostLabelingDelay=[0, 500, 1800, 1800], LabelingDuration=1.8)
    assert acquisition.plds_s.tolist() == [0, 0.5, 1.8, 1.8]
    assert "only in ms" in diagnostics[0].message


@pytest.mark.parametrize("delay", [50, -1])
def test_implausible_pld_is_ignored(delay):
    acquisition, diagnostics = parse_fields(PostLabelingDelay=delay)
    assert np.isnan(acquisition.plds_s).all()
    assert "ignored" in diagnostics[0].message


def test_slice_times_follow_the_slice_direction():
    acquisition, _ = parse_fields(SliceTiming=[0, 0.1, 0.2], SliceEncodingDirection="k-")
    assert acquisition.slice_times_s.tolist() == [[[0.2, 0.1, 0]]]


@pytest.mark.parametrize(
    ("directory", "labelling", "repeats", "plds", "duration_s", "has_m0_file"),
    [
        ("2d_mb_pcasl", "PCASL", 43, 5, 1.5, False),
        ("asl001", "PCASL", 1, 1, 1.45, False),
        ("asl002", "PCASL", 35, 1, 1.8, True),
        ("asl003", "PASL", 10, 10, 0.7, True),
        ("asl004", "PCASL", 48, 6, 1.4, True),
        ("asl005", "PCASL", 8, 1, 1.8, True),
    ],
)
def test_real_bids_sidecars_meet_the_cbf_requirements(
    real_data, tmp_path, directory, labelling, repeats, plds, duration_s, has_m0_file
):
    root = shutil.copytree(
        real_data / "asl/bids-sidecars" / directory, tmp_path / directory, copy_function=shutil.copyfile
    )
    count = len(read_context(next(root.rglob("*aslcontext.tsv"))))
    for sidecar in root.glob("sub-*/*/*.json"):
        sidecar.parent.chmod(0o755)
        slices = len(merge_sidecars([sidecar]).get("slicetiming", range(4)))
        write_nifti(
            sidecar.with_suffix(".nii.gz"), make_blank_image(count if sidecar.stem.endswith("asl") else 1, slices)
        )
    series = read_series(find_single_scan(root))
    acquisition = series.acquisition
    volumes = acquisition.find_volumes(C, VolumeType.DIFFERENCE)
    assert (acquisition.labelling_type, len(volumes), len(set(acquisition.plds_s[volumes]))) == (
        labelling,
        repeats,
        plds,
    )
    assert set(acquisition.labelling_durations_s[volumes]) == {duration_s}
    assert (series.m0 is not None, M in series.acquisition.volume_types) == (has_m0_file, not has_m0_file)
    assert (acquisition.slice_times_s is not None) == (acquisition.readout == "2D")
    assert cbf.list_unmet_requirements(acquisition, volumes) == []
    assert not series.diagnostics


def test_labels_match_path_suffixes_and_verdicts_override(tmp_path):
    scans = [tmp_path / f"set/sub-{number}/perf/sub-{number}_asl.nii.gz" for number in range(5)]
    rows = ["sub-0;TRUE;", "sub-1_asl;no;", r"sub-2\perf\sub-2_asl.nii.gz;1;accept", f"{scans[3]};n/a;", "other;0;"]
    (tmp_path / "labels.csv").write_text("\n".join(["Scan;Outlier;Verdict", *rows]))
    labels, diagnostics = read_labels(tmp_path / "labels.csv", scans)
    assert labels == {scans[0]: True, scans[1]: False, scans[2]: False}
    assert "'other'" in diagnostics[0].message


def test_verdict_file_overrides_the_table(tmp_path):
    scan = tmp_path / "asl.nii"
    (tmp_path / "qc.tsv").write_text(f"scan\toutlier\tverdict\n{scan}\ttrue\t\n")
    write_verdict(tmp_path, str(scan), "accept")
    assert read_labels(tmp_path / "qc.tsv", [scan])[0] == {scan: False}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("asl.nii\ttrue", "matches 2 scans"),
        ("a/asl\tmaybe", "line 2 has 'maybe'"),
        ("a/asl\t1\na/asl.nii\t0", "contradicts"),
    ],
)
def test_invalid_labels_are_rejected(tmp_path, rows, message):
    (tmp_path / "labels.tsv").write_text(f"scan\toutlier\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path / "labels.tsv", [tmp_path / "a/asl.nii", tmp_path / "b/asl.nii"])
