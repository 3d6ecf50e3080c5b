"""Every way of saving one small table gives its numbers, or a message with the place and cause."""

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from femphys import InputError
from femphys.core.tables import read_table

EXPECTED = [[1, 0.5], [2, -1250.25], [3, 3e-5]]
SAVED = {
    "plain": "x,value\n1,0.5\n2,-1250.25\n3,3e-5\n",
    "windows": "\ufeffx,value\r\n1,0.5\r\n2,-1250.25\r\n3,3E-05",
    "old mac": "x,value\r1,0.5\r2,-1250.25\r3,3e-5\r",
    "semicolons": "sep=;\nX;VALUE\n1;0,5\n2;-1.250,25\n3;3,0E-5\n",
    "tabs": "x\tValue (mm)\n1\t0,5\n2\t\u22121 250,25\n3\t0,00003\n",
    "quoted": '"x","value"\n"1","0.5"\n"2","-1,250.25"\n"3","3e-5"\n',
    "title": "Test 3, by A; B,,\nDate,2026\n\nx, value,\n1, 0.5,\n,,\n2, -1250.25,\n\n3, 3e-5,\n",
    "aligned": "# x     value\n  1   0.5\n  2  -1.25025D+03\n# paused\n  3\t3e-5\n",
    "notes": 'x,note,value\n1,"a; b, c",0.5\n2,"two\nlines",-1250.25\n3,,3e-5,check\n',
    "units": "x,value\n[s],(mm)\n1,0.5\n2,-1250.25\n3,3e-5\n",
    "bare units": "x,value\ns,N/mm²\n1,0.5\n2,-1250.25\n3,3e-5\n",
    "joined": "x,value\n1,0.5\nx,value\n2,-1250.25\n3,3e-5\n",
}


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        return tmp_path / "data.csv"

    return save


@pytest.mark.parametrize("form", SAVED)
def test_forms_of_one_table(saved, form):
    assert read_table(saved(SAVED[form]), ["value"]).matrix(["x", "value"]).tolist() == EXPECTED


@pytest.mark.parametrize("form", sorted(set(SAVED) - {"title"}))
def test_header_is_found_without_a_hint(saved, form):
    assert read_table(saved(SAVED[form])).matrix(["x", "value"]).tolist() == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_encodings(saved, encoding):
    table = read_table(saved("Prüfung\n" + SAVED["plain"], encoding))
    assert table.matrix().tolist() == EXPECTED


def test_one_column_with_decimal_commas(saved):
    table = read_table(saved("Run 3, left\nvalue\n1,5\n\n2,25\n"), ["value"])
    assert table.numbers("value").tolist() == [1.5, 2.25]


@pytest.mark.parametrize("text", ["1,2\n3,4\n", "1 2\n3 4\n", "1,0;2,0\n3,0;4,0\n"])
def test_no_header(saved, text):
    table = read_table(saved(text))
    assert (table.names, table.matrix().tolist()) == ([], [[1, 2], [3, 4]])


@pytest.mark.parametrize("first", ["A,", ",N/A", ",nA"])
def test_a_label_or_a_gap_that_is_spelt_like_a_unit_keeps_its_row(saved, first):
    assert len(read_table(saved(f"sensor,value\n{first}\nB,2\n"), ["value"])) == 2


def test_an_empty_value_keeps_its_place(saved):
    table = read_table(saved("value,x\n,1\n5,2\n#N/A,3\nNaN,4\n"), ["value"])
    np.testing.assert_equal(table.numbers("value", allow_missing=True), [np.nan, 5, np.nan, np.nan])
    with pytest.raises(InputError, match="row 2, column 'value': an empty cell"):
        table.numbers("value")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x,value\n1,"1,250"\n', "row 2.*could be 1.250 or 1250"),
        ("x;value\n1;1.250\n", "row 2.*could be 1.250 or 1250"),
        ("x,value\n1,0,5\n", "row 2: 3 cells for 2 columns.*decimal commas"),
        ("x,value\n\n1,5 mm\n", "row 3.*'5 mm' is not a number"),
        ("x,VALUE,Value\n1,2,3\n", "2 columns named 'value'"),
        ("x,reading\n1,2\n", "no column 'value'. Its columns are: x, reading"),
        ("x y value\n1 2 3\n1 3\n", "row 3: 2 cells for 3 columns"),
        ("name,value\na,1\nb,2\nTotal,3\n", "row 4 sums up"),
        ("x,value\n", "no rows of data"),
        ("", "no rows of data"),
    ],
)
def test_what_is_unclear_is_refused(saved, text, message):
    with pytest.raises(InputError, match=f"data.csv.*{message}"):
        read_table(saved(text), ["value"]).numbers("value")


def test_workbook(tmp_path):
    path, book = tmp_path / "data.xlsx", openpyxl.Workbook()
    book.active.append(["Notes on the test"])
    sheet = book.create_sheet("left")
    for row in [["Test 3"], [], [None, "X", "Value"], *([None, *row] for row in EXPECTED)]:
        sheet.append(row)
    book.save(path)
    assert read_table(path, ["value"]).matrix(["x", "value"]).tolist() == EXPECTED

    book.copy_worksheet(sheet)["C5"] = "=B5*2"  # saved without its result
    book.save(path)
    with pytest.raises(InputError, match="sheets left, left Copy"):
        read_table(path, ["value"])
    with pytest.raises(InputError, match=r"row 5.*'=B5\*2' is not a number"):
        read_table(path, ["value"], "left Copy").numbers("value", allow_missing=True)


@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1),
    st.sampled_from([",.", ";,", ";.", "\t.", "\t,", " ."]),
)
def test_any_numbers_survive(tmp_path_factory, rows, marks):
    path = tmp_path_factory.mktemp("table") / "data.csv"
    lines = [marks[0].join(f"{x:.17e}".replace(".", marks[1]) for x in row) for row in rows]
    path.write_text("\n".join([f"a{marks[0]}b", *lines]))
    assert read_table(path).matrix().tolist() == [list(row) for row in rows]


@pytest.mark.parametrize("marks", [",.", ";,", ";.", "\t.", "\t,", " ."])
@pytest.mark.parametrize("style", [".3f", ".17e", ".0f"])
@pytest.mark.parametrize("last", ["", "7{}", "# done", "1.250{}1,250", "Total{}3", "1{}1e999"])
def test_a_long_table_reads_as_it_does_cell_by_cell(saved, marks, style, last):
    """A comment at its end sends a table the slow way, which is the reference."""

    def outcome(text):
        try:
            table = read_table(saved(text))
            return table.matrix().tolist(), table.where(250), table.text("a")[250]
        except InputError as error:
            return str(error)

    rows = np.random.default_rng(0).normal(0, 300, (300, 2))
    lines = [marks[0].join(f"{x:{style}}".replace(".", marks[1]) for x in row) for row in rows]
    text = "\n".join([f"a{marks[0]}b", *lines[:99], "", *lines[99:], last.format(marks[0])])
    assert outcome(text) == outcome(text + "\n# end")
