import csv
import datetime

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spinscout.errors import InputError
from spinscout.io.tables.sheets import read_sheet
from spinscout.io.tables.writing import escape_formula, unguarded, write_table

PLAIN_CSV = "subject,path,group\n007,a b,NA\nMüller,c,\n"
ROWS = [("007", "a b", "NA"), ("Müller", "c", "")]
SPECIAL_TEXTS = ["007", "NA", "=1+1", "'=1+1", "-2h", "-1", "@x", "<b>", "../x", "1e3", 'a,"b";\tc', "鼠", "'a", "#1"]


def read_rows(path):
    sheet = read_sheet(path, ["subject", "path"], ["group"])
    return [(row.cells["subject"], row.cells["path"], row.cells["group"]) for row in sheet.rows]


def write_csv(directory, text, encoding="utf-8"):
    (directory / "sheet.csv").write_bytes(text.encode(encoding))
    return directory / "sheet.csv"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        PLAIN_CSV,
        PLAIN_CSV.replace("\n", "\r"),
        "sep=;\r\n" + PLAIN_CSV.replace(",", ";").replace("\n", "\r\n"),
        'Stroke study, "2024\n\n' + PLAIN_CSV.replace(",", "\t") + "\t\t\n# the end\n",
        ', Group , PATH,Subject ,\n,NA, "a b" ,007,\n,,,,\n,,c,Müller',
        "subject,path,group\n007,a b,NA\nsubject,path,group\nMüller,c",
    ],
)
def test_table_is_independent_of_dialect_and_encoding(tmp_path, text, encoding):
    assert read_rows(write_csv(tmp_path, text, encoding)) == ROWS


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("name,path\na,b", "utf-8", "no line names the columns subject and path"),
        ("", "utf-8", "no line names"),
        ("subject,path,Path\na,b,c", "utf-8", "two columns called path"),
        ("subject,path\na,b\nc,d,e", "utf-8", "line 3 has more cells"),
        ('subject,path\na,"b\nc,d', "utf-8", "quotes from line 2"),
        ("subject,path\nмышь,b", "cp1251", "line 2 has characters"),
        ("subject,path\nM\ufffdller,b", "utf-8", "line 2 has characters"),
    ],
)
def test_ambiguous_or_malformed_table_is_rejected(tmp_path, text, encoding, message):
    with pytest.raises(InputError, match=f"sheet.csv: .*{message}"):
        read_rows(write_csv(tmp_path, text, encoding))


def test_workbook_cells_are_read_as_displayed(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("rats")
    for row in (["Title"], [], ["Subject", "Path", "Group"], [7, 12.0, "a"], ["=1+1", datetime.datetime(2024, 3, 1)]):
        sheet.append(row)
    sheet["A4"].number_format = sheet["Z1000000"].number_format = "000"
    sheet.merge_cells("C4:C5")
    workbook.save(tmp_path / "sheet.xlsx")
    assert read_rows(tmp_path / "sheet.xlsx") == [("007", "12", "a"), ("=1+1", "2024-03-01", "a")]
    workbook.copy_worksheet(workbook.create_sheet("more")).append(["subject", "path"])
    workbook.save(tmp_path / "sheet.xlsx")
    with pytest.raises(InputError, match="each contain the required columns"):
        read_rows(tmp_path / "sheet.xlsx")


def test_number_formats_distinguish_subjects(tmp_path):
    cases = [
        (7, '"R"000', "R007"),
        (7, r"[Red]\M\-000_);@", "M-007"),
        (1.1, "0.0", "1.1"),
        (1.1, "0.00", "1.10"),
        (1.14, "0.0", "1.14"),
        (24007, "00-000", "24-007"),
        (2, 'General" h"', "2 h"),
        (-2, '0.#"h"', "-2h"),
        (0.07, "0%", "7%"),
        (1234, "#,##0", "1234"),
        (1200, "0.0E+00", "1200"),
        (7, "@", "7"),
        ("a", '"rat "@', "rat a"),
    ]
    workbook = openpyxl.Workbook()
    workbook.active.append(["subject", "path"])
    for row, (value, number_format, _) in enumerate(cases, 2):
        workbook.active.cell(row, 1, value).number_format = number_format
    workbook.save(tmp_path / "sheet.xlsx")
    assert [row[0] for row in read_rows(tmp_path / "sheet.xlsx")] == [expected for _, _, expected in cases]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_text_cells_round_trip(tmp_path, suffix):
    names = [name for name in SPECIAL_TEXTS if suffix != "xlsx" or name != "'=1+1"]
    write_table(tmp_path / f"a.{suffix}", ["subject", "path"], [{"subject": name, "path": "x"} for name in names])
    assert [row[0] for row in read_rows(tmp_path / f"a.{suffix}")] == names


def test_formulas_are_escaped_and_numbers_keep_their_type(tmp_path):
    rows = [{"a": "=1+1", "b": np.float32(-0.1), "c": np.nan, "d": np.True_}, {"a": "007", "b": np.int64(1234567)}]
    for name in ("a.csv", "a.tsv", "a.xlsx"):
        write_table(tmp_path / name, "abcd", rows)
    written = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))
    assert written[1:] == [["'=1+1", "-0.1", "", "true"], ["007", "1234567", "", ""]]
    assert (tmp_path / "a.tsv").read_text().endswith("007\t1234567\tn/a\tn/a\n")
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A2:B2"][0]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=1+1", "s"), (-0.1, "n")]


@given(st.text("'=+-@ \t1a.", max_size=4))
def test_formula_escaping_is_invertible(text):
    assert unguarded(escape_formula(text)) == text


def test_non_unicode_file_reports_assumed_encoding(tmp_path):
    assert not read_sheet(write_csv(tmp_path, PLAIN_CSV), ["subject"]).diagnostics
    (diagnostic,) = read_sheet(write_csv(tmp_path, PLAIN_CSV, "cp1252"), ["subject"]).diagnostics
    assert diagnostic.code == "encoding-assumed"
    assert "Müller" in diagnostic.message


def test_hidden_worksheet_is_ignored(tmp_path):
    workbook = openpyxl.Workbook()
    for worksheet in (workbook.active, workbook.create_sheet("backup")):
        worksheet.append(["subject", "path"])
        worksheet.append([worksheet.title, "a"])
    workbook["backup"].sheet_state = "hidden"
    workbook.save(tmp_path / "sheet.xlsx")
    assert read_rows(tmp_path / "sheet.xlsx") == [("Sheet", "a", "")]
