import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spinscout.errors import InputError
from spinscout.io.tables.offsets import read_offsets

PPM = [-300, 3.5, -3.5, 0, 1.25]
EQUIVALENT_LAYOUTS = [
    "-300\n3.5\n-3.5\n0\n1.25",
    "-300 3.5  -3.5 0 1.25\n",
    "-300,3.5,-3.5,0,1.25,\n",
    "-300, 3.5, -3.5, 0, 1.25",
    "-300;3,5;-3,5;0;1,25",
    "-300 3,5 -3,5 0 1,25",
    "ppm\r\n-300\r\n3,5\r\n-3,5\r\n0\r\n1,25\r\n\r\n",
    "ppm\r-300\r3.5\r-3.5\r0\r1.25",
    "\u2212300\n+3.5\n\u22123.5\n0\n1.25",
    "-3.0000000e+02\n 3.5e0\n-3.5E+00\n0.0\n1.25",
    "-300 ppm\n3.5 ppm\n-3.5 ppm\n0 ppm\n1.25 ppm",
    "offsets = [-300, 3.5, -3.5, 0, 1.25];",
    "w = [\n-300\n3.5\n-3.5\n0\n1.25\n];",
    "[-300 3.5 -3.5 0 1.25]",
    "# rat 5, B1 = 100 Hz, 300 MHz\n-300\n3.5\n# second half\n-3.5\n0\n1.25",
    "Scan 5\nOffset list in ppm\n\n-300\n3.5\n-3.5\n0\n1.25",
    "offset (ppm),-300,3.5,-3.5,0,1.25",
    "frame\t1\t2\t3\t4\t5\nppm\t-300\t3.5\t-3.5\t0\t1.25",
    "1 -300\n2 3.5\n3 -3.5\n4 0\n5 1.25",
    ",0\n0,-300\n1,3.5\n2,-3.5\n3,0\n4,1.25",
    "offset (ppm)  Z\n-300 1\n3.5 0.7\n-3.5 0.6\n0 0.01\n1.25 0.3",
    'sep=,\n"Hz","ppm"\n"-90000","-300"\n"1050","3,5"\n"-1050","-3,5"\n"0","0"\n"375","1,25"',
    "Rat;5\n\nOffset;B1\nppm;Hz\n-300;60\n3,5;60\n-3,5;90\n0;90\n1,25;90\n;\n",
    "name,offset\nref,-300\na,3.5\nb,-3.5\nc,0\nd,1.25",
    "ppm,B0 shift\n-300,0.01\n3.5,-0.02\n-3.5,0.03\n0,0.0\n1.25,0.01",
    "B0 offset (ppm);Hz;ppm\n0,1;-90000;-300\n0;1050;3,5\n-0,1;-1050;-3,5\n0;0;0\n0;375;1,25",
    "-300 3.5 -3.5\n0 1.25",
    "ppm note\n-300 reference frame\n3.5 amide\n-3.5 NOE\n0 water\n1.25 hydroxyl",
    "#offset,note\n-300,a\n#spectrum\n3.5,b\n-3.5,c\n0,d\n1.25,e",
    "[[-300.  ]\n [   3.5 ]\n [  -3.5 ]\n [   0.  ]\n [   1.25]]",
    "w,water shift\n-300,0.1\n3.5,0.2\n-3.5,0.1\n0,0.0\n1.25,0.1",
    "Offset at B1 1.5 uT,MTRasym at offset\n-300,0.1\n3.5,0.2\n-3.5,0.1\n0,0.0\n1.25,0.1",
    "ppm\n-300, 3.5, -3.5, 0,\n1.25",
    "[-300.      3.5    -3.5\n    0.      1.25]",
    "array([-300.  ,    3.5 ,   -3.5 ,\n   0.  ,    1.25], dtype=float32)",
    "w = [-300 3.5 ...\n -3.5 0 1.25]; % rat 5",
    "w =\n\n  Columns 1 through 4\n\n -300.0000 3.5000 -3.5000 0\n\n  Column 5\n\n 1.2500",
    "[1] -300.00 3.50 -3.50\n[4] 0.00 1.25",
    "-300 # reference; 2 uT, 3 s\n3.5\t# amide\n-3.5# NOE\n0\n1.25",
    "# frame\t1; 2, 3\n-300\n3.5\n# 1,2;3\n-3.5\n0\n1.25",
    "# ppm Z\n-300 1\n3.5 0.7\n-3.5 0.6\n0 0.01\n1.25 0.3",
    "ppm,note\n-300,a;b\n3.5,c\td\n-3.5,e|f\n0,g;2\n1.25,#3",
    '"Offset\n(ppm)",note\n-300,"first\n7\nframe"\n3.5,"a ""b"";c"\n-3.5,\n0,\n1.25,',
    '"Rat 5" offsets\nppm;note\n-300;a, b\n3,5;1, 2\n-3,5;\n0;\n1,25;',
]


@pytest.fixture
def parse_offsets(tmp_path):
    def read(text, unit="stated", encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        offsets = read_offsets(tmp_path / "list.csv", offset_unit=unit)
        return offsets.values.tolist(), offsets.unit

    return read


@pytest.mark.parametrize("text", EQUIVALENT_LAYOUTS)
def test_offsets_are_independent_of_layout(parse_offsets, text):
    assert parse_offsets(text) == (PPM, "ppm")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_offsets_are_independent_of_encoding(parse_offsets, encoding):
    assert parse_offsets("Décalage (Hz);B1 (µT)\n-900;1\n0;1\n37,5;2", encoding=encoding) == ([-900, 0, 37.5], "Hz")


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        ("-3 -2 -1\n1 2 3", "stated", ([-3, -2, -1, 1, 2, 3], "ppm")),
        ("ppm,B1 (Hz)\n3.5,40\n3.5,80\n3.5,60", "stated", ([3.5, 3.5, 3.5], "ppm")),
        ("0\n1\n2\n3", "stated", ([0, 1, 2, 3], "ppm")),
        ("3.5\n3.5\n2\n3.5", "stated", ([3.5, 3.5, 2, 3.5], "ppm")),
        ("-900\n0\n900", "hz", ([-900, 0, 900], "Hz")),
        ("-90\n0\n90", "ppm", ([-90, 0, 90], "ppm")),
        ("offsetHz\n-9\n0\n9", "stated", ([-9, 0, 9], "Hz")),
        ("Offsets in Hz at 300 MHz\n-9 0 9", "stated", ([-9, 0, 9], "Hz")),
        ("frame,Hz\n1,0\n2,150\n3,900", "stated", ([0, 150, 900], "Hz")),
        ("Offset (Hz),frame\n-900,1\n0,2\n900,3", "stated", ([-900, 0, 900], "Hz")),
        ('"frame","Hz"\n"1","-900"\n"2","0"\n"3","900"', "stated", ([-900, 0, 900], "Hz")),
        ("ppm\n-1,125\n1,125\n3,375", "stated", ([-1.125, 1.125, 3.375], "ppm")),
    ],
)
def test_units_repeats_and_one_sided_lists_are_parsed(parse_offsets, text, unit, expected):
    assert parse_offsets(text, unit) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "contains no numbers"),
        ("w =\n\n   1.0e+03 *\n\n  -0.3000\n   0.0035\n", r"common factor 1\.0e\+03"),
        ("offset,shift\n-3.0,-2.9\n0.0,0.1\n3.0,3.1", r"rows \('offset'; 'shift'\) could"),
        ("ppm,Hz\n-3.0,900\n0.0,0\n3.0,-900", "2 of its columns or rows"),
        ("B0 shift,Z\n-0.1,0.5\n0.0,0.1\n0.1,0.6", "none of its columns"),
        ("3.5 1.0\n3.5 2.5\n3.5 1.5", "2 of its columns or rows"),
        ("-3 0 3\n0.7 0.1 0.8", "2 of its columns or rows"),
        ('ppm,note\n-3.5,"a\n0,b\n3.5,c', "quotes from line 2"),
        ('x,Hz\n0.5,"-1,050.5"\n0.1,0\n0.7,"1,050.5"\n0.8,"2,000.0"', "line 2 contains '-1,050.5'"),
        ("#,1", "no numbers outside comments"),
        ("-900\n0\n900", "state no unit and could be Hz"),
        ("kHz\n-1\n0\n1", "in kHz"),
        ("1 ppm\n300 Hz\n2 ppm", "mixes ppm and Hz"),
        ("ppm\n" + "\n".join(map(str, range(-1500, 1501, 30))), "appear to be in Hz"),
        ("ppm\nNaN\n1\n2\n3", "line 2 contains 'NaN'"),
        ("ppm\n(3)\n1\n2\n3", r"line 2 contains '\(3\)'"),
        ("ppm\n1\n2\nM0\n3", "line 4 contains 'M0'"),
        ("ppm\n1\n1e999\n3", "not a finite number"),
        ("-1,,1,2.5", "line 1, cell 2 has no offset"),
        ("frame,ppm\n1,\n2,-1\n3,0.5\n4,1", "line 2 has no offset"),
        ("frame\n1\n2\n3", "frame numbers, but no offsets"),
        ("frame,ppm,x\n1,,0.5\n2,,0.2\n3,,0.1", "line 2 has no offset"),
        ("w = 1.0e+03 *\n-0.3 0 0.3", "common factor"),
        ("Hz\n-1,500\n0\n1,500", "decimals or thousands"),
        ("Hz\n-1.500\n750\n1.500", "decimals or thousands"),
        ("Hz\n-1,801.8\n375.4\n1,801.8", "'-1,801.8', not a number"),
        ("1,5\n2,5\n3,5", "one number or two columns"),
        ("offset, ppm\n-3,50\n0,00\n3,50", "one number or two columns"),
        ("-3 0.7\n0 0.1\n3 0.8", "2 of its columns or rows"),
        ("0 0.1\n1 0.5\n2 0.8", "2 of its columns or rows"),
    ],
)
def test_ambiguous_or_malformed_list_is_rejected(parse_offsets, text, cause):
    with pytest.raises(InputError, match=rf"list\.csv: .*{cause}"):
        parse_offsets(text)


def test_unit_option_conflicting_with_file_is_rejected(parse_offsets):
    with pytest.raises(InputError, match="states Hz, but --offset-unit is ppm"):
        parse_offsets("Hz\n1\n-1\n5", "ppm")


@pytest.mark.parametrize("is_row", [False, True])
def test_xlsx_title_margin_and_text_worksheet_are_ignored(tmp_path, is_row):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    table = [["frame", "Offset (Hz)"], [1, -900], [2, "37,5"], [3, 900.25]]
    for row in [["CEST protocol"], [], *([None, *row] for row in (zip(*table, strict=True) if is_row else table))]:
        sheet.append(row)
    workbook.save(tmp_path / "a.xlsx")
    offsets = read_offsets(tmp_path / "a.xlsx")
    assert (offsets.values.tolist(), offsets.unit) == ([-900, 37.5, 900.25], "Hz")
    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="2 of its sheets"):
        read_offsets(tmp_path / "a.xlsx")


def test_xlsx_number_format_gives_unit_without_rounding(tmp_path):
    workbook = openpyxl.Workbook()
    for row, value in enumerate([-9.25, 0, 9.25], 1):
        workbook.active.cell(row, 1, value).number_format = '+0 "Hz";-0 "Hz"'
    workbook.save(tmp_path / "a.xlsx")
    offsets = read_offsets(tmp_path / "a.xlsx")
    assert (offsets.values.tolist(), offsets.unit) == ([-9.25, 0, 9.25], "Hz")


@given(
    values=st.lists(st.integers(-2000, 2000).map(lambda value: value / 100), min_size=3, max_size=30),
    style=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", "."), (" ", "."), (" ", ",")]),
    number_format=st.sampled_from(["g", ".2f", ".4e"]),
    unit=st.sampled_from(["ppm", "Hz"]),
    is_row=st.booleans(),
    has_index=st.booleans(),
)
def test_arbitrary_list_round_trips(tmp_path, values, style, number_format, unit, is_row, has_index):
    delimiter, decimal_mark = style
    vectors = [[f"offset_{unit}", *(format(value, number_format).replace(".", decimal_mark) for value in values)]]
    vectors += [["frame", *map(str, range(1, len(values) + 1))]] * has_index
    (tmp_path / "a.txt").write_text("\n".join(map(delimiter.join, vectors if is_row else zip(*vectors, strict=True))))
    offsets = read_offsets(tmp_path / "a.txt")
    np.testing.assert_allclose(offsets.values, values)
    assert offsets.unit == unit
