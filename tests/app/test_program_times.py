"""A program's table is read at the data's times. Here y = k t / 60, and the data are for k = 2."""

import pytest

STUDY = """
parameters.k = { distribution = "normal", mean = 2, std = 1 }
fields.y = { data = "data.csv", std = 1 }
analysis.workers = 1

[model]
command = ["cp", "deck.csv", "out.csv"]
templates = ["deck.csv"]
outputs.y = "out.csv"
"""


@pytest.mark.parametrize(
    ("data", "status", "words"),
    [
        ("Time,value\n30,1\n15,0.5\n45,1.5", 0, "0.5 to 1.5 (3,)"),
        ("time (min),value\n0,0\n1,2", 0, "0 to 2"),
        ("time,value\n10:00,0\n10:01,2", 0, "0 to 2"),
        ("time,value\n60,2\n120,4", 1, "from 0 to 60, and the data's from 60 to 120"),
        ("time (min),value\n0.5,1", 0, "y (1,) 1 "),
        ("time (ms),value\n0,0\n60,0.002", 0, "(2,) 0 to 0.002"),
        ("time (mm),value\n0.5,1", 1, "'s' cannot be converted to 'mm'"),
        ("time,value (kN)\n60,0.002", 1, "writes y in N, not in kN"),
    ],
)
def test_rows_meet_by_their_times(femphys, tmp_path, data, status, words):
    (tmp_path / "deck.csv").write_text("time (s),y (N)\n0,0\n60,{{k}}\n")
    (tmp_path / "data.csv").write_text(data)
    (tmp_path / "study.toml").write_text(STUDY)
    result = femphys("study", tmp_path / "study.toml", "--check")
    assert result.exit_code == status
    assert words in " ".join(result.output.split())


def test_data_are_converted_to_the_unit_stated_for_the_program(femphys, tmp_path):
    (tmp_path / "deck.csv").write_text("y (N)\n{{k}}\n")
    (tmp_path / "data.csv").write_text("value (kN),std (N)\n0.003,1")
    (tmp_path / "study.toml").write_text(
        STUDY.replace(", std = 1 }\nan", " }\nan") + 'units.y = "N"'
    )
    result = femphys("study", tmp_path / "study.toml", "--check")
    assert "y (1,) 2 (1,) 3 " in " ".join(result.output.split())


def test_a_misspelt_name_in_units_is_refused(femphys, tmp_path):
    (tmp_path / "deck.csv").write_text("{{k}}")
    (tmp_path / "data.csv").write_text("value\n1")
    (tmp_path / "study.toml").write_text(STUDY + 'units.yy = "N"')
    assert "Did you mean 'y'" in femphys("study", tmp_path / "study.toml", "--check").stderr
