"""Any input to a parser of femphys gives its value or an `InputError`, and never a traceback."""

import contextlib
import math
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from femphys import InputError
from femphys.core.numerals import is_numeral, to_number
from femphys.core.tables import read_table
from femphys.models.case.formula import Formula
from femphys.runs.outcomes import Outcome
from femphys.runs.programs import templates
from femphys.runs.storage.records import Header, Reader, Writer

many = settings(max_examples=150)
numbers = st.floats(allow_nan=False, allow_infinity=False)


def soup(*pieces, most=12):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@many
@given(soup(*"0159.,+-eEd_ '\u2212\u00a0\u0663\u00b2", "000", "nan", most=7), st.sampled_from(".,"))
def test_a_numeral_has_a_value(cell, mark):
    try:
        to_number(cell, lambda _: mark)
    except ValueError as cause:
        message = str(cause)
    else:
        return
    assert message.endswith("is not a number.")
    assert not is_numeral(cell)


@many
@given(st.integers(-(10**14), 10**14), st.integers(0, 5), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_grouped_digits_keep_their_value(digits, decimals, marks):
    plain = f"{digits / 10**decimals:,.{decimals}f}"
    cell = plain.translate(str.maketrans(".,", marks))
    assert to_number(cell, lambda _: marks[0]) == float(plain.replace(",", ""))


@many
@given(soup(*'\n\n\r,;\t "#()-|\ufeff\0', "value", "x", "1", "2.5", "3,5", "sum", "```", most=20))
def test_any_text_is_a_table_or_is_refused(folder, text):
    (path := folder / "any.csv").write_bytes(text.encode())
    for expect in ((), ("value",)):
        with contextlib.suppress(InputError):
            table = read_table(path, expect)
            assert len(table.matrix(allow_missing=True)) == len(table) > 0


@many
@given(
    st.lists(st.none() | numbers, min_size=1, max_size=6),
    st.sampled_from([",.", ";,", "\t.", "\t,"]),
    st.sampled_from(["", "Trial 3, left lung\n", "# exported\n\n"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_table_keeps_its_values_and_gaps(folder, values, marks, title, end, encoding):
    cells = ["" if x is None else f"{x:.17e}".replace(".", marks[1]) for x in values]
    rows = [f"Sensor{marks[0]}VALUE", *(f"s{at}{marks[0]}{c}" for at, c in enumerate(cells))]
    (path := folder / "saved.csv").write_bytes((title + end.join(rows)).encode(encoding))
    found = read_table(path, ["value"]).numbers("value", allow_missing=True)
    np.testing.assert_array_equal(found, np.array(values, dtype=float))


@many
@given(soup(*"t12.,()+-*/^%<e ", "==", " if ", " else ", " not ", " or ", "min", "sin", "1e999"))
def test_any_text_is_a_formula_or_is_refused(text):
    with contextlib.suppress(InputError):
        assert np.isrealobj(np.asarray(Formula(text, ["t"])({"t": -0.5}), dtype=float))


def compound(inner):
    signs = st.sampled_from(["+", "-", "*", "/", "%", ", "])
    calls = st.sampled_from(["min", "max"])
    return st.builds(lambda f, a, s, b: f"{f * (s == ', ')}({a}{s}{b})", calls, inner, signs, inner)


@many
@given(st.recursive(st.sampled_from(["t", "-t", "2", "0.3", "t^2", "cos(t)"]), compound))
def test_a_formula_agrees_with_python(text):
    with contextlib.suppress(ZeroDivisionError), np.errstate(all="ignore"):
        expected = eval(text.replace("^", "**"), {"t": 0.7, "cos": np.cos})
        assert not math.isfinite(expected) or Formula(text, ["t"])({"t": 0.7}) == expected


@pytest.mark.parametrize("count", [300, 990])
@pytest.mark.parametrize("piece", ["-", "1+", "9", "9^"])
def test_an_extreme_formula_is_refused_or_computed(piece, count):
    with contextlib.suppress(InputError):
        assert Formula(piece * count + "1", ["t"])({"t": 1}) >= 1


@many
@given(st.binary().filter(lambda text: b"{" not in text), numbers)
def test_a_template_keeps_every_other_byte_and_every_digit(text, value):
    filled = templates.fill(text + b"{{ k }}" + text, {"k": value})
    assert float(filled.removeprefix(text).removesuffix(text)) == value


@many
@given(soup(*"0179.,_<=+#edfgscx% \u00e9", most=4), numbers)
def test_any_format_fills_a_template_or_is_refused(style, value):
    with contextlib.suppress(InputError):
        text = f"{{{{k:{style}}}}}".encode()
        assert templates.names(text) == ["k"]
        assert b"{" not in templates.fill(text, {"k": value})


@many
@given(st.integers(0, 300), st.integers(0, 40), st.binary(max_size=40))
def test_a_damaged_store_file_gives_only_true_records(folder, start, length, junk):
    fields = (("y", (2,)),)
    runs = [(struct.pack("<d", a), Outcome(fields, struct.pack("<2d", a, -a))) for a in range(6)]
    writer = Writer(folder, Header((("a", ()),), fields, {}, []))
    writer.append(runs)
    writer.close()
    [path] = folder.glob("*.runs")
    whole = path.read_bytes()
    path.write_bytes(whole[:start] + junk + whole[start + length :])
    try:
        if reader := Reader.open(path):
            found = list(reader.read(list(range(len(reader.new_inputs())))))
            assert all(run in runs for run in found)
            before = min(max(0, (start - whole.index(b"\n") - 1) // 32), len(runs))
            assert found[:before] == runs[:before]
    except InputError:  # the damage made it look like a later format
        assert start <= len(b"femphys-runs 1")
    finally:
        path.unlink()
