"""Reading and drafting a study's sheet."""

import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spinscout.cli.main import run
from spinscout.io.exam.sources import list_source_files
from spinscout.io.tables.writing import write_table
from spinscout.settings import StudySettings
from spinscout.workflows.info import info
from spinscout.workflows.study_steps.sheet import read_study_sheet

NAMES = st.sampled_from(["a", "A", "a_b", "b", "../x", "..", "x", "CON", "鼠", "猫", "a b", "a-b", "a" * 300, "/", "é"])


def parse_sheet(directory, text):
    (directory / "sheet.csv").write_text(text, encoding="utf-8")
    return read_study_sheet(directory / "sheet.csv", StudySettings(mask="shared.nii"))


@given(st.lists(st.tuples(NAMES, st.sampled_from(["", "b"]), st.sampled_from("pq")), min_size=1, unique=True))
def test_subdirectories_are_safe_unique_and_independent_of_row_order(tmp_path, rows):
    def get_subdirectories(rows):
        columns = ("subject", "timepoint", "path")
        write_table(tmp_path / "sheet.csv", columns, [dict(zip(columns, row, strict=True)) for row in rows])
        return [
            entry.result_subdirectory for entry in read_study_sheet(tmp_path / "sheet.csv", StudySettings()).entries
        ]

    subdirectories = get_subdirectories(rows)
    assert len({directory.lower() for directory in subdirectories}) == len(rows)
    assert subdirectories == get_subdirectories(rows[::-1])[::-1]
    for parent, name in (directory.split("/") for directory in subdirectories):
        assert (parent, name.isascii(), "." in name, name == "CON", len(name) < 80) == (
            "exams",
            True,
            False,
            False,
            True,
        )


def test_paths_and_row_settings_are_relative_to_sheet(tmp_path):
    text = 'subject,path,mask,wassr,truth\na,rats\\a,masks/a.nii,3,n/a\nb,"""/data/b""",,none,t.nii'
    first, second = parse_sheet(tmp_path, text).entries
    assert (first.path, first.truth, second.truth) == (tmp_path / "rats/a", None, tmp_path / "t.nii")
    assert second.path.as_posix().endswith("/data/b")
    assert (first.settings.mask, first.settings.wassr) == (str(tmp_path / "masks/a.nii"), "3")
    assert (second.settings.mask, second.settings.wassr) == ("shared.nii", "none")


def test_incomplete_and_duplicate_rows_fail_and_similar_names_are_reported(tmp_path):
    sheet = parse_sheet(tmp_path, "subject,path,group,Time\na,p,AA\n,p\nb,,Aa\na,p,AA")
    entries = sheet.entries
    assert not entries[0].error
    for entry, cause in zip(entries[1:], ("3 has no subject", "4 has no path", "5 repeats line 2"), strict=True):
        assert cause in entry.error
    assert "Did you mean timepoint?" in sheet.diagnostics[0].message
    assert "'AA' and 'Aa' count as two groups" in sheet.diagnostics[1].message


def test_subject_in_two_groups_and_missing_group_are_reported(tmp_path):
    several_groups, missing_group = parse_sheet(tmp_path, "subject,path,group\n1,p,sham\n2,q,\n1,r,stroke").diagnostics
    assert "one animal: 1." in several_groups.message
    assert "no other group: 2." in missing_group.message
    sheet = parse_sheet(tmp_path, "subject,path,timepoint\nrat 1,p,30 min\nrat 1,q,2h")
    assert (sheet.entries[0].result_subdirectory, sheet.diagnostics) == ("exams/rat-1_30-min", [])


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("nifti", {"cest.nii.gz", "CEST.json", "dwi.bval"}),
        ("nifti/cest.nii.gz", {"cest.nii.gz", "CEST.json"}),
        ("study", {"method", "2dseq"}),
        ("study/1", {"method", "2dseq"}),
        ("study.zip/5", {"study.zip"}),
        ("absent", set()),
    ],
)
def test_source_files_are_exactly_the_readable_files(tmp_path, path, expected):
    names = ["cest.nii.gz", "CEST.json", "dwi.bval", "lesion.nii.gz", "notes.txt"]
    for name in (
        *(f"nifti/{name}" for name in names),
        "study/1/method",
        "study/1/fid",
        "study/2/pdata/1/2dseq",
        "study.zip",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert {file.name for file in list_source_files(tmp_path / path).values()} == expected


def test_info_drafts_sheet_without_guessing_or_overwriting(cohort, tmp_path, capsys):
    shutil.copytree(cohort / "healthy-01", tmp_path / "data/controls/20240301_1")
    shutil.make_archive(tmp_path / "data/stroke", "zip", cohort, "stroke-2h-01")
    shutil.copytree(cohort / "healthy-02/1", tmp_path / "data/anatomy/1")
    arguments = ["info", str(tmp_path / "data"), "-o", str(tmp_path / "sheet.xlsx")]
    assert run(arguments) == 0
    assert re.search(r"anatomy \w+ no CEST scan", capsys.readouterr().err)
    entries = read_study_sheet(tmp_path / "sheet.xlsx", StudySettings()).entries
    assert [(entry.subject, entry.cells["path"]) for entry in entries] == [
        ("healthy-01", "data/controls/20240301_1"),
        ("stroke-2h-01", "data/stroke.zip"),
    ]
    assert not any(entry.cells[name] for entry in entries for name in ("group", "timepoint", "role", "truth"))
    assert run(arguments) == 2
    assert "sheet" not in info(tmp_path / "data/anatomy")
